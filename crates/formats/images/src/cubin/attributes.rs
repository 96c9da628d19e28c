//! The tagged records of `.nv.info` and `.nv.compat`.

use super::{Cubin, Function, Parameter, ParameterLayout};
use crate::bytes::{Bytes, Cursor};
use crate::elf::Elf;
use std::collections::HashMap;

const INFO_SECTION: u32 = 0x7000_0000;
const FORMAT_SIZED: u8 = 4;
const PARAMETER_BANK: u8 = 0x0a;
const PARAMETER: u8 = 0x17;
const INDIRECT_BRANCH_TARGETS: u8 = 0x34;
/// Replaces [`PARAMETER`] in kernels with over 4 KiB of parameters.
const LARGE_PARAMETER: u8 = 0x45;
const COMPAT_ARCHITECTURE_SPECIFIC: u8 = 0x09;

/// Each record's tag and value.
fn records(data: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let mut cursor = Cursor::new(data);
    std::iter::from_fn(move || {
        let (format, tag) = (cursor.u8()?, cursor.u8()?);
        let len = if format == FORMAT_SIZED { cursor.u16()? } else { 2 };
        Some((tag, cursor.take(len.into())?))
    })
}

pub(super) fn is_architecture_specific(elf: &Elf<'_>) -> bool {
    let marked = |(tag, value): (u8, &[u8])| tag == COMPAT_ARCHITECTURE_SPECIFIC && value.first() == Some(&1);
    elf.named(".nv.compat").is_some_and(|section| records(section.data).any(marked))
}

impl<'a> Cubin<'a> {
    /// The tag and value of each record in `.nv.info` that is about a function's section.
    pub fn attributes(&self, function: &Function<'_>) -> impl Iterator<Item = (u8, &'a [u8])> {
        let info = self.elf.sections().find(|section| section.kind == INFO_SECTION && section.info == function.section);
        records(info.map_or(&[], |section| section.data))
    }

    /// The parameter block of the kernel with this mangled name. It is empty, with base 0, if there are no parameters.
    pub fn parameters(&self, kernel: &str) -> Option<ParameterLayout> {
        let kernel = self.function(kernel).filter(|function| function.is_kernel)?;
        let mut layout = ParameterLayout::default();
        for (tag, value) in self.attributes(kernel) {
            match tag {
                PARAMETER_BANK => layout.base = value.u16_at(4)?.into(),
                PARAMETER | LARGE_PARAMETER => {
                    let size = if tag == PARAMETER { value.u32_at(8)? >> 18 } else { value.u16_at(8)?.into() };
                    layout.parameters.push(Parameter { offset: value.u16_at(6)?.into(), size });
                }
                _ => {}
            }
        }
        layout.parameters.sort_by_key(|parameter| parameter.offset);
        Some(layout)
    }

    /// The targets of each jump table in a function's section, by the jump's offset.
    pub fn jump_tables(&self, function: &Function<'_>) -> HashMap<u32, Vec<u32>> {
        let tables = |value| {
            let mut cursor = Cursor::new(value);
            std::iter::from_fn(move || {
                let (jump, _, count) = (cursor.u32()?, cursor.u32()?, cursor.u32()?);
                let targets = cursor.take(u64::from(count) * 4)?.as_chunks().0;
                Some((jump, targets.iter().copied().map(u32::from_le_bytes).collect()))
            })
        };
        let records = self.attributes(function).filter(|(tag, _)| *tag == INDIRECT_BRANCH_TARGETS);
        records.flat_map(|(_, value)| tables(value)).collect()
    }
}
