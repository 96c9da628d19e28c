//! Gives a new program the variables through which culprit follows it.
//!
//! `CULPRIT_FOLLOW` has a line for each: a sign, and then `NAME=value`. With `=` the variable is set if it is absent. With
//! `<` and `>` it is a list, which must start with the value or hold it. A line with `?` names the driver.

use crate::notices::report_unrecorded;
use crate::text::{Text, bytes};
use core::cell::UnsafeCell;
use core::ffi::c_char;

pub type List = *const *const c_char;

const VARIABLE: &[u8] = b"CULPRIT_FOLLOW";
const MOST_VARIABLES: usize = 4096;

/// A copy, since programs clear their environment, and some write their title over it.
struct Remembered(UnsafeCell<Text<16_384>>);
// SAFETY: it is written once, while the library is being loaded.
unsafe impl Sync for Remembered {}
static REMEMBERED: Remembered = Remembered(UnsafeCell::new(Text::new()));

unsafe extern "C" {
    pub static mut environ: List;
}

pub fn remember() {
    // SAFETY: nothing else reads or writes either yet.
    unsafe {
        if let Some(rules) = value_in(environ, VARIABLE) {
            (*REMEMBERED.0.get()).push(rules);
        }
    }
}

fn remembered() -> &'static [u8] {
    // SAFETY: see `Remembered`.
    unsafe { &*REMEMBERED.0.get() }.as_bytes()
}

fn split(entry: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = entry.splitn(2, |byte| *byte == b'=');
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

/// Each one's sign, name and value.
fn rules() -> impl Iterator<Item = (u8, &'static [u8], &'static [u8])> {
    let rule = |(sign, entry): (&u8, &'static [u8])| (*sign, split(entry).0, split(entry).1);
    remembered().split(|byte| *byte == b'\n').filter_map(<[u8]>::split_first).map(rule)
}

/// What culprit gave a variable.
pub fn setting(wanted: &[u8]) -> Option<&'static [u8]> {
    rules().find(|(_, name, _)| *name == wanted).map(|(.., value)| value)
}

/// # Safety
/// `list` is null or an environment that outlives the result.
unsafe fn entries(list: List) -> impl Iterator<Item = *const c_char> {
    // SAFETY: the caller's promise.
    (0..)
        .map_while(move |index| (!list.is_null()).then(|| unsafe { *list.add(index) }).filter(|entry| !entry.is_null()))
}

/// # Safety
/// As for [`entries`].
unsafe fn value_in<'a>(list: List, wanted: &[u8]) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    unsafe { entries(list).map(|entry| split(bytes(entry))).find(|(name, _)| *name == wanted).map(|(_, value)| value) }
}

fn items(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|byte| *byte == b':')
}

fn file(parts: [&[u8]; 2]) -> Option<(u64, u64)> {
    let mut path = Text::<1024>::new();
    // SAFETY: the path is terminated, and zeroes are a valid `stat`.
    unsafe {
        let mut about: libc::stat = core::mem::zeroed();
        (libc::stat(path.string(parts)?, &mut about) == 0).then_some((about.st_dev, about.st_ino))
    }
}

/// As the real user, and without the capabilities that a process loses when it starts a program.
fn can_read(file: &[u8]) -> bool {
    // SAFETY: the path is terminated.
    Text::<1024>::new().string([file]).is_some_and(|path| unsafe { libc::access(path, libc::R_OK) } == 0)
}

/// Whether the program has put another driver than the system's ahead of culprit, as `cuda-compat` asks. It keeps that one.
fn chooses_driver(theirs: &[u8], ours: &[u8]) -> bool {
    let ahead = items(theirs).take_while(|folder| Some(*folder) != items(ours).next());
    let found = || ahead.filter(|folder| !folder.is_empty()).find_map(|folder| file([folder, b"/libcuda.so.1"]));
    setting(b"driver").is_some_and(|driver| found().is_some_and(|found| Some(found) != file([driver, b""])))
}

/// The parts of the value that a variable should have, if it has another.
fn corrected<'a>((sign, name, ours): (u8, &[u8], &'a [u8]), theirs: Option<&'a [u8]>) -> Option<[&'a [u8]; 3]> {
    let holds =
        |theirs: &[u8]| items(ours).all(|own| theirs.split(|byte| b": ".contains(byte)).any(|item| item == own));
    match (sign, theirs) {
        (b'?', _) | (b'=', Some(_)) => None,
        (_, None | Some([])) => Some([ours, b"", b""]),
        (b'<', Some(theirs)) if name == b"LD_LIBRARY_PATH" => {
            (!theirs.starts_with(ours) && !chooses_driver(theirs, ours)).then_some([ours, b":", theirs])
        }
        (_, Some(theirs)) if holds(theirs) => None,
        (b'<', Some(theirs)) => Some([ours, b":", theirs]),
        (_, Some(theirs)) => Some([theirs, b":", ours]),
    }
}

/// Runs `start` with the environment that a new program should get in place of `given`.
///
/// # Safety
/// `given` is null or an environment.
pub unsafe fn with_ours<T>(given: List, start: impl FnOnce(List) -> T) -> T {
    // SAFETY: the caller's promise.
    let theirs = |name: &[u8]| unsafe { value_in(given, name) };
    if remembered().is_empty() {
        return start(given);
    } else if theirs(VARIABLE).is_some_and(|rules| rules != remembered()) {
        report_unrecorded(format_args!("it is another culprit, which reports on its own program"));
        return start(given);
    }
    let library = setting(b"LD_PRELOAD").and_then(|list| items(list).next());
    let is_reachable = library.is_some_and(can_read);
    if is_reachable && theirs(VARIABLE).is_some() && rules().all(|rule| corrected(rule, theirs(rule.1)).is_none()) {
        return start(given);
    }
    // SAFETY: the caller's promise.
    unsafe { with_copy(given, is_reachable, start) }
}

/// Apart, so that only a start that needs it takes this much stack.
#[inline(never)]
unsafe fn with_copy<T>(given: List, is_reachable: bool, start: impl FnOnce(List) -> T) -> T {
    let (mut list, mut text) = ([core::ptr::null(); MOST_VARIABLES], Text::<32_768>::new());
    let mut fill = || {
        let mut places = list.iter_mut().take(MOST_VARIABLES - 1);
        let mut add = |entry: Option<*const c_char>| places.next().zip(entry).map(|(place, entry)| *place = entry);
        // SAFETY: the caller's promise.
        for (entry, (name, value)) in unsafe { entries(given).map(|entry| (entry, split(bytes(entry)))) } {
            match rules().find(|rule| rule.1 == name && rule.0 != b'?') {
                None if name == VARIABLE => {}
                None => add(Some(entry))?,
                Some(rule) if is_reachable => match corrected(rule, Some(value)) {
                    Some(parts) => add(text.string([name, b"="].into_iter().chain(parts)))?,
                    None => add(Some(entry))?,
                },
                // The loader would complain of a library that it cannot open.
                Some((b'>', _, ours)) => {
                    let kept = items(value).filter(|item| items(ours).all(|own| own != *item));
                    add(text.string([name, b"="].into_iter().chain(kept.flat_map(|item| [&b":"[..], item]).skip(1))))?;
                }
                Some(_) => add(Some(entry))?,
            }
        }
        // SAFETY: the caller's promise.
        let absent = rules().filter(|(sign, name, _)| *sign != b'?' && unsafe { value_in(given, name) }.is_none());
        let mut absent =
            absent.map(|(_, name, value)| (name, value)).chain([(VARIABLE, remembered())]).filter(|_| is_reachable);
        absent.try_for_each(|(name, value)| add(text.string([name, b"=", value])))
    };
    let is_filled = fill().is_some();
    if !is_reachable {
        report_unrecorded(format_args!("it started a program where culprit's libraries cannot be read"));
    } else if !is_filled {
        report_unrecorded(format_args!("it started a program with an environment that is too large to add to"));
    }
    start(if is_filled { list.as_ptr() } else { given })
}
