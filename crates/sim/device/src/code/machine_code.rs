//! Describes the kernels and variables of a cubin.

use crate::device::{ARCHITECTURE, SHARED_BYTES_RESERVED};
use crate::{Kernel, Program, Resources, Result, Variable};
use culprit_cuda_abi::Code;
use culprit_images::cubin::Cubin;
use culprit_images::fatbin::{Entry, Kind};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use std::ffi::CString;

/// Attributes in a cubin's `.nv.info` sections.
const MAX_THREADS: u8 = 0x05;
const STACK_BYTES: u8 = 0x12;
const REGISTERS: u8 = 0x2f;

impl Program {
    /// Takes the newest cubin that the device can run. An image with usable PTX alone is not supported.
    pub fn from_machine_code(entries: &[Entry]) -> Result<Self> {
        let not_newer = || entries.iter().filter(|entry| entry.architecture.sm <= ARCHITECTURE);
        let runs = |entry: &&Entry| entry.kind == Kind::Cubin && entry.architecture.sm / 10 == ARCHITECTURE / 10;
        let Some(entry) = not_newer().filter(runs).max_by_key(|entry| entry.architecture) else {
            let has_ptx = not_newer().any(|entry| entry.kind == Kind::Ptx);
            return Err(if has_ptx { Code::NOT_SUPPORTED } else { Code::NO_BINARY_FOR_GPU });
        };
        Self::from_cubin(entry)
    }

    pub(crate) fn from_cubin(entry: &Entry) -> Result<Self> {
        let bytes = entry.contents().map_err(|_| Code::INVALID_IMAGE)?.into_owned();
        let (kernels, variables) = describe(&bytes).ok_or(Code::INVALID_IMAGE)?;
        Ok(Self { code: Box::new(bytes), architecture: entry.architecture.sm, kernels, variables, obstacle: None })
    }
}

fn describe(bytes: &[u8]) -> Option<(Vec<Kernel>, Vec<Variable>)> {
    let (cubin, elf) = (Cubin::parse(bytes).ok()?, object::File::parse(bytes).ok()?);
    let info = |name: &str| elf.section_by_name(name).and_then(|section| section.data().ok()).unwrap_or_default();
    // The system's share is counted in each kernel's section, in cubins that have this one.
    let reserved = elf.section_by_name(".nv.shared.reserved.0").map_or(0, |_| SHARED_BYTES_RESERVED);
    let kernel = |name: &str| {
        let symbol = elf.symbol_by_name(name)?.index().0 as u32;
        let of_symbol = |wanted| attributes(info(".nv.info"), wanted).find(|words| words.first() == Some(&symbol));
        let number = |wanted| of_symbol(wanted).and_then(|words| words.get(1).copied()).unwrap_or(0);
        let shared = elf.section_by_name(&format!(".nv.shared.{name}")).map_or(0, |section| section.size() as u32);
        let bounds = attributes(info(&format!(".nv.info.{name}")), MAX_THREADS).next();
        let resources = Resources {
            registers: number(REGISTERS),
            static_shared_bytes: shared.saturating_sub(reserved),
            local_bytes: number(STACK_BYTES),
        };
        Some(Kernel {
            name: CString::new(name).ok()?,
            parameters: cubin.parameters(name).map(|layout| layout.parameters).unwrap_or_default(),
            max_threads: bounds.map(|dims| dims.into_iter().fold(1, u32::saturating_mul)),
            required_block: None,
            resources: Resources::later(move || resources),
        })
    };
    let variable = |symbol: object::Symbol| {
        let section = elf.section_by_index(symbol.section_index()?).ok()?;
        let is_variable = matches!(section.name().ok()?, ".nv.global" | ".nv.global.init" | ".nv.constant3");
        let (start, bytes) = (symbol.address() as usize, symbol.size() as usize);
        let initial = section.data().ok()?.get(start..start.checked_add(bytes)?).unwrap_or_default().to_vec();
        let name = CString::new(symbol.name().ok()?).ok()?;
        let variable = Variable { name, bytes, initial, ..Variable::default() };
        (is_variable && symbol.kind() != SymbolKind::Section && bytes > 0).then_some(variable)
    };
    let kernels = cubin.functions().iter().filter(|function| function.is_kernel).map(|function| kernel(function.name));
    Some((kernels.collect::<Option<_>>()?, elf.symbols().filter_map(variable).collect()))
}

/// The values of each `wanted` attribute. A record is a format, an attribute, and two bytes that format 4 uses as the
/// length of what follows.
fn attributes(mut section: &[u8], wanted: u8) -> impl Iterator<Item = Vec<u32>> {
    std::iter::from_fn(move || {
        loop {
            let (&[format, attribute, low, high], rest) = section.split_first_chunk()?;
            let length = if format == 4 { u16::from_le_bytes([low, high]).into() } else { 0 };
            let value;
            (value, section) = rest.split_at_checked(length)?;
            if attribute == wanted {
                return Some(value.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect());
            }
        }
    })
}
