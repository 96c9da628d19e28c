//! The loaded executable and libraries, with their unwind tables.

use culprit_journal::event::Object;
use culprit_os::objects;
use framehop::{Module, MustNotAllocateDuringUnwind, Unwinder, UnwinderNative};
use std::ops::Range;

#[derive(Default)]
pub struct Loaded {
    pub generation: u64,
    pub objects: Vec<Object>,
    /// The tables are borrowed from the libraries, and are valid only while the generation is current.
    pub unwinder: UnwinderNative<&'static [u8], MustNotAllocateDuringUnwind>,
    pub own_code: Range<u64>,
}

/// Grows whenever a library is loaded or unloaded.
pub fn generation() -> u64 {
    objects::find_map(|object| Some(object.loads + object.unloads)).unwrap_or_default()
}

impl Loaded {
    pub fn now() -> Self {
        let mut loaded = Self::default();
        objects::for_each(|object| {
            loaded.generation = object.loads + object.unloads;
            let Some(code) = object.code_range() else { return };
            if code.contains(&(generation as fn() -> u64 as usize as u64)) {
                loaded.own_code = code.clone();
            }
            let path = object.full_path().into_os_string().into_encoded_bytes();
            loaded.objects.push(Object { path, bias: object.bias, start: code.start, end: code.end });
            if let Some(tables) = object.unwind_tables() {
                loaded.unwinder.add_module(Module::new(String::new(), code, object.bias, tables));
            }
        });
        loaded
    }
}
