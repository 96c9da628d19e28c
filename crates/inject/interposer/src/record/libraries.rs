//! Which modules NVIDIA's libraries have loaded.

use crate::process::Process;
use culprit_cuda_abi::types::{Address, Handle};
use culprit_journal::nvidia;
use culprit_os::sync::Mutex;
use std::collections::HashMap;

#[derive(Default)]
pub struct Libraries(Mutex<HashMap<Handle, &'static str>>);

impl Libraries {
    /// The library that loaded this module.
    pub fn of(&self, module: Handle) -> Option<&'static str> {
        self.0.lock().get(&module).copied()
    }

    pub fn note_load(&self, process: &Process, module: Handle, image: Address) {
        match loader_of(process, image) {
            Some(library) => self.0.lock().insert(module, library),
            None => self.0.lock().remove(&module),
        };
    }
}

/// The library that holds the image which this thread is loading. One that was unpacked or compiled just now is the caller's.
pub fn loader_of(process: &Process, image: Address) -> Option<&'static str> {
    if let Some(file) = file_at(image) {
        return nvidia::of_file(&file);
    }
    let mut caller = None;
    process.recorder.unwinder.capture(|stack| {
        let is_cuda = |file: &str| ["/libcuda", "/libculprit"].iter().any(|name| file.contains(name));
        caller = stack.frames().iter().filter_map(|frame| file_at(*frame)).find(|file| !is_cuda(file));
    });
    nvidia::of_file(&caller?)
}

fn file_at(address: Address) -> Option<String> {
    culprit_os::objects::find_map(|object| object.holds(address).then(|| object.file.to_string_lossy().into_owned()))
}
