//! `layout.h` is this crate's constants and layouts in CUDA C++. To make it again, run this with `CULPRIT_BLESS=1`, and
//! then the tests of the device code that includes it.

use cbindgen::{Builder, Config, RenameRule};
use std::path::Path;

/// These and what they hold.
const TYPES: &str = "Bounds CommonScope Conflict Constants DivergenceKind Float FrameHeader Gap MissingSync NanOrigin \
                     Copier CopyQueue MissingWait \
                     NanStep Owner ProbeJob Problem RaceThread RaceUsage Region Scope SyncThread Texture WatchJob";

const START: &str = "// Generated from this crate's Rust source by tests/header.rs. Do not edit it.
#pragma once

using u8 = unsigned char;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;
";

/// The device code has its own names for the integers, and counts in 32 bits. Each item gets one line.
const EDITS: [(&str, &str); 14] = [
    ("uint32_t", "u32"),
    ("uintptr_t", "u32"),
    ("AtomicU32", "u32"),
    ("uint64_t", "u64"),
    ("AtomicU64", "u64"),
    ("int64_t", "i64"),
    ("int32_t", "int"),
    ("uint8_t", "u8"),
    ("AtomicU8", "char"),
    ("constexpr static const", "constexpr"),
    ("(1 << 62)", "(1LL << 62)"),
    ("\n  ", " "),
    ("\n};", " };"),
    ("\n\n", "\n"),
];

fn header(folder: &Path) -> String {
    let mut config = Config { no_includes: true, documentation: false, ..Config::default() };
    config.export.include = TYPES.split(' ').map(Into::into).collect();
    config.export.exclude = vec!["ShadowMap".into()];
    config.layout.aligned_n = Some("alignas".into());
    config.enumeration.enum_class = false;
    config.enumeration.rename_variants = RenameRule::ScreamingSnakeCase;
    let mut bytes = Vec::new();
    Builder::new().with_config(config).with_src(folder.join("src/lib.rs")).generate().unwrap().write(&mut bytes);
    let edit = |text: String, (from, to): (&str, &str)| text.replace(from, to);
    let text = EDITS.into_iter().fold(String::from_utf8(bytes).unwrap(), edit);
    // Associated constants, such as `Float_ALL`, are the host's own.
    let is_associated =
        |line: &str| line.starts_with("constexpr") && line.split(' ').nth(2).unwrap().contains(char::is_lowercase);
    text.lines().filter(|line| !is_associated(line)).fold(START.to_owned(), |header, line| header + line + "\n")
}

#[test]
fn the_committed_header_is_current() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("CULPRIT_BLESS").is_some() {
        std::fs::write(folder.join("layout.h"), header(folder)).unwrap();
    }
    assert!(std::fs::read_to_string(folder.join("layout.h")).unwrap() == header(folder), "run with CULPRIT_BLESS=1");
}
