//! The names of the program's texts, and the supervisor's copy of each.

use crate::{Program, Text, interposer};
use culprit_os::sync::Mutex;
use std::collections::BTreeMap;
use std::ffi::{CString, c_int};

/// The journal takes no record over a mebibyte.
const LONGEST_MESSAGE: usize = 900_000;

/// The programs that were made in the documented way, each with its name and the one that it would have had, if those
/// differ. cuDNN makes its own in another way, and they compile only with the options that it gives.
static PROGRAMS: Mutex<BTreeMap<usize, Option<(String, String)>>> = Mutex::new(BTreeMap::new());

/// Line tables know a text only by its name, and many programs give all their texts the same one, or none.
pub fn name_for(wanted: &str, text: &str) -> String {
    static TEXTS: Mutex<BTreeMap<String, Vec<u64>>> = Mutex::new(BTreeMap::new());
    let hash =
        std::hash::BuildHasher::hash_one(&std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new(), text);
    let mut all = TEXTS.lock();
    let texts = all.entry(wanted.into()).or_default();
    if !texts.contains(&hash) {
        texts.push(hash);
    }
    match texts.iter().position(|known| *known == hash) {
        Some(earlier @ 1..) => format!("{wanted}-{}", earlier + 1),
        _ => wanted.into(),
    }
}

/// NVRTC takes the name for a path from the working folder.
pub fn keep_text(name: &str, text: &str) -> Option<()> {
    let path = std::path::absolute(name).ok()?;
    let message = serde_json::json!({"source": {"path": path.to_str()?, "text": text}}).to_string();
    let message = CString::new(message).ok().filter(|message| message.count_bytes() < LONGEST_MESSAGE)?;
    // SAFETY: this is the interposer's signature.
    unsafe { call!(interposer(), c"culprit_tell"(message.as_ptr() => Text, 0 => c_int) -> ()) }
}

pub fn note_program(program: Program, names: Option<(String, String)>) {
    PROGRAMS.lock().insert(program as usize, names.filter(|(given, wanted)| given != wanted));
}

pub fn forget_program(program: Program) {
    PROGRAMS.lock().remove(&(program as usize));
}

pub fn is_noted(program: Program) -> bool {
    PROGRAMS.lock().contains_key(&(program as usize))
}

/// The compiler's log with the program's own name for its text, if that was changed.
pub fn restore_name(program: Program, log: impl FnOnce() -> Option<String>) -> Option<String> {
    let (given, wanted) = PROGRAMS.lock().get(&(program as usize))?.clone()?;
    Some(log()?.replace(&given, &wanted))
}
