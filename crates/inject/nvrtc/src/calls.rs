//! What stands for NVRTC's functions. `COPY` says which of the process's NVRTCs a call is for.

#![allow(non_snake_case)]

use crate::copies::{Nvrtc, nvrtc};
use crate::texts::{forget_program, is_noted, keep_text, name_for, note_program, restore_name};
use crate::{Program, Text, interposer};
use std::ffi::{CStr, CString, c_char, c_int};

const SUCCESS: c_int = 0;
const INVALID_OPTION: c_int = 5;
const INTERNAL_ERROR: c_int = 11;
/// With one of these there are line tables already.
const LINE_OPTIONS: [&CStr; 4] = [c"-lineinfo", c"--generate-line-info", c"-G", c"--device-debug"];

/// # Safety
/// As for NVRTC's function of this name, here and below.
pub unsafe extern "C" fn nvrtcCreateProgram<const COPY: usize>(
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
        let names = wanted.zip(read(source)).map(|(wanted, text)| {
            let wanted = if wanted.is_empty() { "default_program" } else { wanted };
            let name = name_for(wanted, text);
            keep_text(&name, text);
            (name, wanted.to_owned())
        });
        let renamed = names.as_ref().and_then(|(name, _)| CString::new(name.as_str()).ok());
        let listed = if headers.is_null() || header_names.is_null() { 0 } else { count.max(0) as usize };
        for index in 0..listed {
            if let Some((name, text)) = read(*header_names.add(index)).zip(read(*headers.add(index))) {
                keep_text(name, text);
            }
        }
        let name = renamed.as_ref().map_or(name, |name| name.as_ptr());
        let result = call!(nvrtc(COPY), c"nvrtcCreateProgram"(
            program => *mut Program, source => Text, name => Text, count => c_int, headers => *const Text,
            header_names => *const Text
        ) -> c_int);
        if result == Some(SUCCESS) {
            note_program(*program, names);
        }
        result.unwrap_or(INTERNAL_ERROR)
    }
}

pub unsafe extern "C" fn nvrtcDestroyProgram<const COPY: usize>(program: *mut Program) -> c_int {
    // SAFETY: the pointer is null or to a program.
    unsafe {
        program.as_ref().inspect(|program| forget_program(**program));
        call!(nvrtc(COPY), c"nvrtcDestroyProgram"(program => *mut Program) -> c_int).unwrap_or(INTERNAL_ERROR)
    }
}

pub unsafe extern "C" fn nvrtcCompileProgram<const COPY: usize>(
    program: Program,
    count: c_int,
    options: *const Text,
) -> c_int {
    // SAFETY: the list is null or has `count` texts, each null or a C string.
    unsafe {
        let compile = |count, options| {
            call!(nvrtc(COPY), c"nvrtcCompileProgram"(program => Program, count => c_int, options => *const Text) -> c_int)
                .unwrap_or(INTERNAL_ERROR)
        };
        let theirs = match count {
            0 => &[],
            1.. if !options.is_null() => std::slice::from_raw_parts(options, count as usize),
            _ => return compile(count, options),
        };
        if !is_noted(program)
            || theirs.iter().any(|option| option.is_null() || LINE_OPTIONS.contains(&CStr::from_ptr(*option)))
        {
            return compile(count, options);
        }
        match compile(count + 1, [theirs, &[LINE_OPTIONS[0].as_ptr()]].concat().as_ptr()) {
            INVALID_OPTION => compile(count, options),
            result => result,
        }
    }
}

pub unsafe extern "C" fn nvrtcGetCUBIN<const COPY: usize>(program: Program, cubin: *mut c_char) -> c_int {
    // SAFETY: each buffer has the size that NVRTC gave for it, and the PTX's counts its null.
    unsafe {
        let result = call!(nvrtc(COPY), c"nvrtcGetCUBIN"(program => Program, cubin => *mut c_char) -> c_int);
        let (mut cubin_bytes, mut ptx_bytes) = (0, 0);
        if result == Some(SUCCESS) && is_noted(program) {
            call!(nvrtc(COPY), c"nvrtcGetCUBINSize"(program => Program, &mut cubin_bytes => *mut usize) -> c_int);
            call!(nvrtc(COPY), c"nvrtcGetPTXSize"(program => Program, &mut ptx_bytes => *mut usize) -> c_int);
        }
        let mut ptx: Vec<c_char> = vec![0; ptx_bytes];
        if cubin_bytes > 0
            && ptx_bytes > 1
            && call!(nvrtc(COPY), c"nvrtcGetPTX"(program => Program, ptx.as_mut_ptr() => *mut c_char) -> c_int)
                == Some(SUCCESS)
        {
            call!(interposer(), c"culprit_attach_ptx"(cubin => Text, cubin_bytes => usize, ptx.as_ptr() => Text) -> ());
        }
        result.unwrap_or(INTERNAL_ERROR)
    }
}

/// The log as it would be without culprit, with its null. Absent if NVRTC's own is that already.
///
/// # Safety
/// `program` is one of this NVRTC's.
unsafe fn restored_log(nvrtc: Option<&Nvrtc>, program: Program) -> Option<String> {
    // SAFETY: the buffer has the size that NVRTC gave for it.
    restore_name(program, || unsafe {
        let mut bytes = 0;
        call!(nvrtc, c"nvrtcGetProgramLogSize"(program => Program, &mut bytes => *mut usize) -> c_int);
        let mut log = Some(vec![0; bytes]).filter(|log| !log.is_empty())?;
        let result = call!(nvrtc, c"nvrtcGetProgramLog"(program => Program, log.as_mut_ptr() => *mut u8) -> c_int);
        String::from_utf8(log).ok().filter(|_| result == Some(SUCCESS))
    })
}

pub unsafe extern "C" fn nvrtcGetProgramLogSize<const COPY: usize>(program: Program, bytes: *mut usize) -> c_int {
    // SAFETY: NVRTC has accepted both arguments before they are used here.
    unsafe {
        let result = call!(nvrtc(COPY), c"nvrtcGetProgramLogSize"(program => Program, bytes => *mut usize) -> c_int);
        if result == Some(SUCCESS)
            && let Some(log) = restored_log(nvrtc(COPY), program)
        {
            bytes.write(log.len());
        }
        result.unwrap_or(INTERNAL_ERROR)
    }
}

pub unsafe extern "C" fn nvrtcGetProgramLog<const COPY: usize>(program: Program, out: *mut u8) -> c_int {
    // SAFETY: the buffer is null or has the size that the function above gave.
    unsafe {
        if !out.is_null()
            && let Some(log) = restored_log(nvrtc(COPY), program)
        {
            out.copy_from(log.as_ptr(), log.len());
            return SUCCESS;
        }
        call!(nvrtc(COPY), c"nvrtcGetProgramLog"(program => Program, out => *mut u8) -> c_int).unwrap_or(INTERNAL_ERROR)
    }
}
