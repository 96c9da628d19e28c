//! A launch's arguments, as values and as the buffers that they point into.

use crate::pointers::Target;
use crate::process_state::Node;
use crate::{Diagnoser, source};
use culprit_images::signature::{Class, Element, Number};
use culprit_journal::event::Position;
use culprit_report::{Argument, Site, words};
use std::collections::HashSet;

/// An address among a launch's arguments.
#[derive(Clone, Debug)]
pub struct Pointer {
    /// `out`, or `field at byte 8 of params`.
    pub label: String,
    /// Its place in the argument bytes.
    pub offset: u32,
    pub address: u64,
    pub target: Target,
    pub sort: Sort,
    /// The label of the table that it is a row of.
    pub table: Option<String>,
}

impl Pointer {
    /// One that is not itself an argument.
    pub fn new(label: String, address: u64, target: Target) -> Self {
        Self { label, offset: u32::MAX, address, target, sort: Sort::Untyped, table: None }
    }

    /// What it is declared to point to.
    pub fn element(&self) -> Option<Element> {
        if let Sort::Declared(element) = self.sort { Some(element) } else { None }
    }

    /// A note, unless its address is a multiple of `alignment`.
    pub fn misalignment(&self, alignment: u64) -> Option<String> {
        let note =
            || format!("{} is itself not a multiple of {alignment}: {}", self.label, words::address(self.address));
        (!self.address.is_multiple_of(alignment.max(1))).then(note)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sort {
    /// The signature says that it is a pointer to this.
    Declared(Element),
    /// A whole argument of a pointer's size, of a kernel with no signature.
    Untyped,
    /// A word inside a struct. It may be anything, and structs often carry host addresses that no kernel touches.
    Embedded,
}

impl Diagnoser<'_> {
    /// The kernel's parameter names, from its framework, or from its source if one of `sites` is in the file that
    /// defines it.
    pub(crate) fn parameter_names(&self, node: &Node, inside: Option<&Site>) -> Option<Vec<String>> {
        let count = node.kernel.parameters.len();
        if let Some(declared) = self.state.annotations.parameters.get(&(node.kernel.name.clone(), count)) {
            return declared.clone();
        }
        let find = |site: &Site, line| {
            let file = site.file.as_ref()?;
            let text = self.state.annotations.source(file).or_else(|| self.environment.source(file))?;
            source::parameter_names(&text, &node.kernel.short_name(), count, line)
        };
        let located = self.memo.kernel_sites.borrow().get(&node.kernel.name).cloned();
        inside
            .or(located.as_ref())
            .and_then(|site| find(site, site.line))
            .or_else(|| find(&self.site_of(&node.origin)?, None))
    }

    /// Everything in the arguments that could be an address, as it stood at `time`.
    pub(crate) fn pointers(&self, node: &Node, names: Option<&[String]>, time: Position) -> Vec<Pointer> {
        let mut pointers = Vec::new();
        for (index, parameter) in node.kernel.parameters.iter().enumerate() {
            let Some(bytes) = node.argument(index) else { continue };
            let sort = match node.kernel.class(index) {
                Some(Class::Pointer { to, .. }) => Sort::Declared(to),
                Some(Class::Scalar(_)) => continue,
                None if bytes.len() == size_of::<u64>() => Sort::Untyped,
                _ => Sort::Embedded,
            };
            let name = names.and_then(|names| names.get(index));
            let argument = name.map_or(format!("argument {}", index + 1), |name| format!("`{name}`"));
            let padding = (parameter.offset.next_multiple_of(8) - parameter.offset) as usize;
            for (word, bytes) in bytes.get(padding..).unwrap_or_default().as_chunks().0.iter().enumerate() {
                let (address, at) = (u64::from_le_bytes(*bytes), padding + 8 * word);
                let plausible = sort != Sort::Embedded || address == 0 || (1 << 32..1 << 57).contains(&address);
                let target = if plausible { self.target(address, time) } else { Target::Unknown };
                if let Some(buffer) = target.buffer() {
                    self.name_or(buffer, name.filter(|_| sort != Sort::Embedded).map(String::as_str));
                }
                let label = match sort {
                    Sort::Embedded => format!("the pointer at byte {at} of {argument}"),
                    _ => argument.clone(),
                };
                let offset = parameter.offset + at as u32;
                pointers.push(Pointer { label, offset, address, target, sort, table: None });
            }
        }
        pointers
    }

    pub(crate) fn arguments(&self, node: &Node, names: Option<&[String]>, pointers: &[Pointer]) -> Vec<Argument> {
        let describe = |(index, parameter): (usize, &culprit_cuda_abi::launch::Parameter)| {
            let (bytes, declared) = (node.argument(index)?, node.kernel.signature.get(index));
            let mut argument = Argument {
                name: names.and_then(|names| names.get(index)).cloned().unwrap_or(format!("#{}", index + 1)),
                type_name: declared.map(|parameter| abbreviate(&parameter.text)).unwrap_or_default(),
                value: value(bytes, declared.map(|parameter| parameter.class)),
                ..Argument::default()
            };
            let range = parameter.offset..parameter.offset + parameter.bytes;
            let mut inside = pointers.iter().filter(|pointer| range.contains(&pointer.offset)).peekable();
            if let Some(pointer) = inside.next_if(|pointer| pointer.sort != Sort::Embedded) {
                argument.buffer = pointer.target.buffer().map(|buffer| self.name(buffer));
                argument.offset = pointer.target.buffer().map(|buffer| pointer.address - buffer.start());
                // With no journal, no address is known to be a buffer's.
                let is_telling = match pointer.target {
                    Target::Null => pointer.sort != Sort::Untyped,
                    Target::Unknown => pointer.sort != Sort::Untyped && self.state.session.is_some(),
                    _ => true,
                };
                if is_telling {
                    argument.meaning = self.describe_target(pointer.address, &pointer.target);
                }
            }
            let mut seen = HashSet::new();
            let held: Vec<String> = inside
                .filter(|pointer| pointer.target.buffer().is_some() && seen.insert(pointer.address))
                .map(|pointer| self.describe_target(pointer.address, &pointer.target))
                .take(4)
                .collect();
            if !held.is_empty() {
                argument.meaning = format!("holds {}", held.join("; "));
            }
            Some(argument)
        };
        node.kernel.parameters.iter().enumerate().filter_map(describe).collect()
    }
}

/// Template arguments can run to pages.
fn abbreviate(type_name: &str) -> String {
    match type_name.split_once('<') {
        Some((template, _)) if type_name.len() > 60 => {
            format!("{template}<...>{}", type_name.rsplit('>').next().unwrap_or_default())
        }
        _ => type_name.to_owned(),
    }
}

fn value(bytes: &[u8], class: Option<Class>) -> String {
    let bits = |bytes: &[u8]| bytes.iter().rev().fold(0u64, |bits, byte| bits << 8 | u64::from(*byte));
    let number = |number: Number, bytes: &[u8]| {
        let (bits, unused) = (bits(bytes), 64 - 8 * bytes.len().clamp(1, 8));
        match number {
            Number::Bool => (bits != 0).to_string(),
            Number::I8 | Number::I16 | Number::I32 | Number::I64 => ((bits << unused) as i64 >> unused).to_string(),
            Number::U8 | Number::U16 | Number::U32 | Number::U64 => bits.to_string(),
            Number::F32 => format!("{:?}", f32::from_bits(bits as u32)),
            Number::F64 => format!("{:?}", f64::from_bits(bits)),
            Number::F16 | Number::Bf16 => format!("{bits:#06x}"),
        }
    };
    match class {
        Some(Class::Scalar(Element::Number(kind))) => number(kind, bytes),
        Some(Class::Scalar(Element::Vector(kind, _) | Element::Complex(kind))) => {
            format!("({})", bytes.chunks(kind.bytes()).map(|lane| number(kind, lane)).collect::<Vec<_>>().join(", "))
        }
        _ if bytes.len() > size_of::<u64>() => format!("{{{}}}", words::bytes(bytes.len() as u64)),
        None if bits(bytes) < 1 << 24 => bits(bytes).to_string(),
        _ => words::address(bits(bytes)),
    }
}
