//! Has a driver compile PTX from a toolkit that is newer than itself.
//!
//! Such a driver runs the toolkit's machine code, but refuses its PTX for the `.version` line alone. Code that really
//! needs the newer version is still refused once that line has been lowered.

use crate::Code;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// Major and minor.
type Version = (u16, u16);

/// The last version of each major one.
const LAST: [Version; 4] = [(6, 5), (7, 8), (8, 8), (9, 5)];
/// What newer toolkits write for ordinary code, the version that brought it, and an older way to say the same.
const RESPELLINGS: [(&str, Version, &str); 4] = [
    // No other thread can change local memory.
    (".volatile.local", (9, 1), ".local"),
    // It is only a hint.
    (".pragma \"frequency", (9, 0), "// "),
    // A block's shared addresses are also its cluster's. The second is a copy through a tensor map, as in `.2d`.
    ("bulk.shared::cta.global", (8, 6), "bulk.shared::cluster.global"),
    ("d.shared::cta.global", (8, 6), "d.shared::cluster.global"),
];
const DIRECTIVE: &str = ".version";
const COMPLAINT: &str = "current version is '";

/// The newest version that the driver takes, with the major one in the upper half, once it has refused another.
static NEWEST: AtomicU32 = AtomicU32::new(u32::MAX);

/// Calls `load` with `ptx`, and again with an older `.version` for as long as the driver objects to that.
///
/// An error has the compiler's log, which may be empty. A null at the end of `ptx` is kept.
pub fn load_for_driver<T>(
    ptx: &str,
    mut load: impl FnMut(&str) -> Result<T, (Code, String)>,
) -> Result<T, (Code, String)> {
    let Some((place, own)) = find_version(ptx) else { return load(ptx) };
    let newest = NEWEST.load(Relaxed);
    let mut version = own.min(((newest >> 16) as u16, newest as u16));
    loop {
        match if version == own { load(ptx) } else { load(&lowered(ptx, &place, version)) } {
            Err((Code::UNSUPPORTED_PTX_VERSION, log)) if let Some(older) = older(version, &log) => version = older,
            result => {
                if version < own && result.is_ok() {
                    NEWEST.store(u32::from(version.0) << 16 | u32::from(version.1), Relaxed);
                }
                return result;
            }
        }
    }
}

/// `place` is that of its version's number.
fn lowered(ptx: &str, place: &Range<usize>, version: Version) -> String {
    let text = format!("{}{}.{}{}", &ptx[..place.start], version.0, version.1, &ptx[place.end..]);
    let due = RESPELLINGS.into_iter().filter(|(_, since, _)| version < *since);
    due.fold(text, |text, (new, _, old)| text.replace(new, old))
}

/// The version that the log names as the driver's own, or else the one before this.
fn older(refused: Version, log: &str) -> Option<Version> {
    let named = log.split_once(COMPLAINT).and_then(|(_, rest)| parse(rest)).map(|(_, version)| version);
    named.filter(|named| *named < refused).or_else(|| match refused {
        (major, 0) => LAST.into_iter().rfind(|last| last.0 < major),
        (major, minor) => Some((major, minor - 1)),
    })
}

/// The version that `text` starts with, and its length.
fn parse(text: &str) -> Option<(usize, Version)> {
    let number = text.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
    let (major, minor) = number.split_once('.')?;
    Some((number.len(), (major.parse().ok()?, minor.parse::<u8>().ok()?.into())))
}

/// Only comments may come before it.
fn find_version(ptx: &str) -> Option<(Range<usize>, Version)> {
    let mut rest = ptx.trim_start();
    while !rest.starts_with(DIRECTIVE) {
        let end = if rest.starts_with("//") { "\n" } else { rest.starts_with("/*").then_some("*/")? };
        rest = rest.split_once(end)?.1.trim_start();
    }
    let number = rest[DIRECTIVE.len()..].trim_start();
    let (start, (length, version)) = (ptx.len() - number.len(), parse(number)?);
    Some((start..start + length, version))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_version_lacks_is_respelt() {
        let ptx = "9.5 st.volatile.local.u32 cp.async.bulk.shared::cta.global cp.async.cg.shared::cta.global";
        let at = |version| lowered(ptx, &(0..3), version);
        assert_eq!(at((9, 0)), "9.0 st.local.u32 cp.async.bulk.shared::cta.global cp.async.cg.shared::cta.global");
        assert_eq!(lowered("9.0 .pragma \"frequency 1\";", &(0..3), (8, 8)), "8.8 //  1\";");
        assert_eq!(at((8, 2)), "8.2 st.local.u32 cp.async.bulk.shared::cluster.global cp.async.cg.shared::cta.global");
    }

    #[test]
    fn the_version_is_lowered_until_the_driver_takes_it_and_is_remembered() {
        let tried = |log: &str, newest: Version| {
            let mut tried = Vec::new();
            let loaded = load_for_driver("// .version 1.0\n/* */ .version 9.1\n.target sm_80\0", |ptx| {
                assert!(ptx.ends_with("\n.target sm_80\0"));
                let (_, version) = find_version(ptx).unwrap();
                tried.push(version);
                if version > newest { Err((Code::UNSUPPORTED_PTX_VERSION, log.into())) } else { Ok(()) }
            });
            (loaded.is_ok(), tried)
        };
        assert_eq!(tried("", (8, 7)), (true, vec![(9, 1), (9, 0), (8, 8), (8, 7)]));
        assert_eq!(tried("Unsupported .version 8.7; current version is '8.2'", (8, 2)), (true, vec![(8, 7), (8, 2)]));
        let (is_loaded, versions) = tried("", (1, 0));
        assert_eq!((is_loaded, versions[0], versions.last()), (false, (8, 2), Some(&(6, 0))));
    }
}
