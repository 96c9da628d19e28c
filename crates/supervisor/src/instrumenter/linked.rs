//! Recognises one of NVIDIA's libraries that a program has linked statically, by the function that the program called.

use culprit_images::host::HostObject;
use culprit_journal::instrumenter::InstrumentRequest;
use culprit_journal::nvidia;
use std::collections::HashMap;

/// Reading a file's symbols takes longer than rewriting a module of less than this.
const SMALL_MODULE: usize = 128 << 10;

#[derive(Default)]
pub struct Linked(HashMap<String, Option<HostObject>>);

impl Linked {
    pub fn is_nvidias(&mut self, request: &InstrumentRequest) -> bool {
        let is_theirs = |(path, address): &(String, u64)| {
            let open = || HostObject::open(path).ok().filter(|_| !culprit_diagnose::is_installed(path));
            let object = self.0.entry(path.clone()).or_insert_with(open);
            let frames = object.iter().flat_map(|object| object.frames(address.wrapping_sub(1)));
            frames.into_iter().any(|frame| frame.line.is_none() && nvidia::of_function(&frame.raw_name).is_some())
        };
        // NVIDIA's machine code must not be lifted, however little there is.
        let is_large = request.images.iter().map(|image| image.len()).sum::<usize>() > SMALL_MODULE;
        (is_large || request.images.iter().all(|image| super::source::newest_with_ptx(image).is_none()))
            && request.callers.iter().any(is_theirs)
    }
}
