//! From a code address to the cubin that holds it.

use super::sections::{Entry, Kind, Sections};
use crate::cubin::{Cubin, Function};
use crate::elf::Elf;
use crate::sass::Code;
use std::cell::OnceCell;
use std::ops::Range;

/// One device's modules. Only those that hold an address of interest are ever parsed.
pub(super) struct Modules<'a> {
    images: Vec<(&'a [u8], OnceCell<Option<Cubin<'a>>>)>,
    /// Each loaded code section and its image, in address order.
    code: Vec<(Range<u64>, usize)>,
}

impl<'a> Modules<'a> {
    pub fn new(sections: &Sections<'a>, device: Entry<'_>) -> Self {
        let modules =
            sections.children(device, Kind::Contexts).flat_map(|context| sections.children(context, Kind::Modules));
        let images = modules.filter_map(|module| sections.child(module, Kind::LoadedImage));
        let images: Vec<_> = images.map(|image| (image.data, OnceCell::new())).collect();
        let mut code = Vec::new();
        for (index, (image, _)) in images.iter().enumerate() {
            let Ok(elf) = Elf::parse(image) else { continue };
            let loaded =
                elf.sections().filter(|section| section.is_code() && section.address != 0 && section.size != 0);
            code.extend(loaded.map(|section| (section.address..section.address.saturating_add(section.size), index)));
        }
        code.sort_by_key(|(range, _)| range.start);
        Self { images, code }
    }

    /// A number that is the same for all addresses in one module.
    pub fn module_at(&self, address: u64) -> Option<usize> {
        let (range, index) = self.code[..self.code.partition_point(|(range, _)| range.start <= address)].last()?;
        range.contains(&address).then_some(*index)
    }

    pub fn cubin_at(&self, address: u64) -> Option<&Cubin<'a>> {
        let (image, cubin) = &self.images[self.module_at(address)?];
        cubin.get_or_init(|| Cubin::parse(image).ok()).as_ref()
    }

    pub fn function_at(&self, address: u64) -> Option<&Function<'a>> {
        self.cubin_at(address)?.function_at(address)
    }

    pub fn code_at(&self, address: u64) -> Option<Code<'_, 'a>> {
        Code::around(self.cubin_at(address)?, address)
    }
}
