//! Stands in front of NVRTC, for programs that compile their kernels from strings.
//!
//! Each kernel gets line tables, the supervisor gets the text that they refer to, and the interposer gets the PTX of
//! any machine code. Every other call goes straight to the real library.

#![allow(non_snake_case)]

use culprit_os::library::Library;
use culprit_os::names::NVRTC_ALIAS;
use culprit_os::sync::Mutex;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};

type Program = *mut c_void;
type Text = *const c_char;

const SUCCESS: c_int = 0;
const INTERNAL_ERROR: c_int = 11;
/// The journal takes no record over a mebibyte.
const LONGEST_MESSAGE: usize = 900_000;
/// With one of these there are line tables already.
const LINE_OPTIONS: [&CStr; 4] = [c"-lineinfo", c"--generate-line-info", c"-G", c"--device-debug"];

/// Calls a function of a library by name, giving `None` if it has none. The arguments must follow its C signature.
macro_rules! call {
    ($library:expr, $name:literal($($argument:expr => $type:ty),*) -> $result:ty) => {
        $library.and_then(|library| library.function::<unsafe extern "C" fn($($type),*) -> $result>($name)).map(|function| function($($argument),*))
    };
}

/// The launcher links this name to the real library.
fn nvrtc() -> Option<Library> {
    Library::open(NVRTC_ALIAS).ok()
}

fn interposer() -> Option<Library> {
    Library::open(std::env::var_os("CULPRIT_LIBRARY")?).ok()
}

/// Line tables know a text only by its name, and many programs give all their texts the same one, or none.
fn name_for(wanted: &str, text: &str) -> String {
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
fn keep_text(name: &str, text: &str) -> Option<()> {
    let path = std::path::absolute(name).ok()?;
    let message = serde_json::json!({"source": {"path": path.to_str()?, "text": text}}).to_string();
    let message = CString::new(message).ok().filter(|message| message.count_bytes() < LONGEST_MESSAGE)?;
    // SAFETY: this is the interposer's signature.
    unsafe { call!(interposer(), c"culprit_tell"(message.as_ptr() => Text, 0 => c_int) -> ()) }
}

/// # Safety
/// As for NVRTC's function of this name, here and below.
#[unsafe(no_mangle)]
unsafe extern "C" fn nvrtcCreateProgram(
    program: *mut Program,
    source: Text,
    name: Text,
    count: c_int,
    headers: *const Text,
    header_names: *const Text,
) -> c_int {
    // SAFETY: each text is null or a C string, and each list is null or has `count` of them.
    unsafe {
        let read = |text: Text| (!text.is_null()).then(|| CStr::from_ptr(text).to_str().ok()).flatten();
        let wanted = if name.is_null() { Some("") } else { read(name) };
        let renamed = wanted.zip(read(source)).and_then(|(wanted, text)| {
            let name = name_for(if wanted.is_empty() { "default_program" } else { wanted }, text);
            keep_text(&name, text);
            CString::new(name).ok()
        });
        let listed = if headers.is_null() || header_names.is_null() { 0 } else { count.max(0) as usize };
        for index in 0..listed {
            if let Some((name, text)) = read(*header_names.add(index)).zip(read(*headers.add(index))) {
                keep_text(name, text);
            }
        }
        let name = renamed.as_ref().map_or(name, |name| name.as_ptr());
        call!(nvrtc(), c"nvrtcCreateProgram"(
            program => *mut Program, source => Text, name => Text, count => c_int, headers => *const Text,
            header_names => *const Text
        ) -> c_int)
        .unwrap_or(INTERNAL_ERROR)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvrtcCompileProgram(program: Program, count: c_int, options: *const Text) -> c_int {
    // SAFETY: the list is null or has `count` texts, each null or a C string.
    unsafe {
        let compile = |count, options| {
            call!(nvrtc(), c"nvrtcCompileProgram"(program => Program, count => c_int, options => *const Text) -> c_int)
                .unwrap_or(INTERNAL_ERROR)
        };
        let theirs = match count {
            0 => &[],
            1.. if !options.is_null() => std::slice::from_raw_parts(options, count as usize),
            _ => return compile(count, options),
        };
        if theirs.iter().any(|option| option.is_null() || LINE_OPTIONS.contains(&CStr::from_ptr(*option))) {
            return compile(count, options);
        }
        compile(count + 1, [theirs, &[LINE_OPTIONS[0].as_ptr()]].concat().as_ptr())
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvrtcGetCUBIN(program: Program, cubin: *mut c_char) -> c_int {
    // SAFETY: each buffer has the size that NVRTC gave for it, and the PTX's counts its null.
    unsafe {
        let result = call!(nvrtc(), c"nvrtcGetCUBIN"(program => Program, cubin => *mut c_char) -> c_int);
        let (mut cubin_bytes, mut ptx_bytes) = (0, 0);
        if result == Some(SUCCESS) {
            call!(nvrtc(), c"nvrtcGetCUBINSize"(program => Program, &mut cubin_bytes => *mut usize) -> c_int);
            call!(nvrtc(), c"nvrtcGetPTXSize"(program => Program, &mut ptx_bytes => *mut usize) -> c_int);
        }
        let mut ptx: Vec<c_char> = vec![0; ptx_bytes];
        if cubin_bytes > 0
            && ptx_bytes > 1
            && call!(nvrtc(), c"nvrtcGetPTX"(program => Program, ptx.as_mut_ptr() => *mut c_char) -> c_int)
                == Some(SUCCESS)
        {
            call!(interposer(), c"culprit_attach_ptx"(cubin => Text, cubin_bytes => usize, ptx.as_ptr() => Text) -> ());
        }
        result.unwrap_or(INTERNAL_ERROR)
    }
}
