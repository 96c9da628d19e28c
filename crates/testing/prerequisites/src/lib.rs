//! What a test needs from the machine. `docs/testing.md` lists the variables.

use std::io::Write;
use std::path::PathBuf;

/// The path in `variable`. Without one the test should return, and in strict mode it fails.
pub fn needed(variable: &str) -> Option<PathBuf> {
    let (path, is_strict) = (recorded(variable), std::env::var_os("CULPRIT_TEST_STRICT").is_some_and(|it| it == "1"));
    assert!(path.is_some() || !is_strict, "{variable} is not set, and CULPRIT_TEST_STRICT allows no skip");
    path
}

/// The same for recordings that are kept outside the repository, which even strict mode can do without.
pub fn recorded(variable: &str) -> Option<PathBuf> {
    let path = std::env::var_os(variable).filter(|value| !value.is_empty());
    if let (None, Some(test)) = (&path, std::thread::current().name()) {
        // Not `eprintln!`, which the test harness would hide.
        let _ = writeln!(std::io::stderr(), "skipped {test}: {variable} is not set");
    }
    path.map(PathBuf::from)
}
