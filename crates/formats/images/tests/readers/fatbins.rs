//! Listing and unpacking device code.

use crate::support::compile;
use culprit_images::Error;
use culprit_images::cubin::Cubin;
use culprit_images::fatbin::{self, Compression, Kind, MAX_PLAIN_BYTES};

const PTX: &[u8] = b".version 8.0\n.target sm_80\n.address_size 64\n";

/// A fatbin with one LZ4-compressed PTX entry that claims to unpack to `plain_size` bytes.
fn packed_ptx(plain_size: Option<u64>) -> Vec<u8> {
    let payload = lz4_flex::block::compress(PTX);
    let stored = payload.len() as u64;
    let header = [0x0010_0001_ba55_ed50, 64 + stored];
    let entry =
        [1 | 64 << 32, stored, stored, 8 << 16 | 80 << 32, 0, 0x2000, 0, plain_size.unwrap_or(PTX.len() as u64)];
    header.into_iter().chain(entry).flat_map(u64::to_le_bytes).chain(payload).collect()
}

#[test]
fn a_false_size_is_an_error() {
    let unpack = |size| fatbin::entries(&packed_ptx(size)).unwrap()[0].contents().map(Vec::from);
    assert_eq!(unpack(None).unwrap(), PTX);
    assert!(matches!(unpack(Some(5)), Err(Error::Malformed(_))));
    assert!(matches!(unpack(Some(MAX_PLAIN_BYTES)), Err(Error::Malformed(_))));
    assert!(matches!(unpack(Some(MAX_PLAIN_BYTES + 1)), Err(Error::TooLarge { .. })));
}

#[test]
fn bare_ptx_ends_at_its_nul() {
    let image = [PTX, b"\0rest"].concat();
    let entry = fatbin::entries(&image).unwrap()[0];
    assert_eq!((entry.kind, entry.architecture.sm, entry.ptx_version), (Kind::Ptx, 80, Some((8, 0))));
    assert_eq!(entry.contents().unwrap(), PTX);
    assert!(matches!(fatbin::entries(b"hello"), Err(Error::WrongFormat { .. })));
}

#[test]
fn every_entry_unpacks_to_what_its_header_says() {
    for (mode, compression) in [("none", Compression::None), ("speed", Compression::Lz4), ("size", Compression::Zstd)] {
        let targets =
            ["-gencode=arch=compute_90a,code=[sm_90a,compute_90a]", "-gencode=arch=compute_100f,code=compute_100f"];
        let options = [
            "-fatbin",
            &format!("--compress-mode={mode}"),
            targets[0],
            targets[1],
            "-gencode=arch=compute_75,code=sm_75",
        ];
        let Some(image) = compile("kernels.cu", &options) else { return };
        let entries = fatbin::entries(&image).unwrap();
        let mut listed: Vec<_> =
            entries.iter().map(|entry| format!("{:?} {}", entry.kind, entry.architecture)).collect();
        listed.sort();
        assert_eq!(listed, ["Cubin sm_75", "Cubin sm_90a", "Ptx sm_100f", "Ptx sm_90a"]);
        assert!(entries.iter().any(|entry| entry.compression == compression), "{mode}: {entries:?}");
        for entry in entries {
            let contents = entry.contents().unwrap();
            let bare = fatbin::entries(&contents).unwrap()[0];
            assert_eq!(
                (bare.kind, bare.architecture, bare.ptx_version),
                (entry.kind, entry.architecture, entry.ptx_version)
            );
            assert!(entry.kind == Kind::Ptx || Cubin::parse(&contents).unwrap().function("scatter").is_some());
        }
    }
}
