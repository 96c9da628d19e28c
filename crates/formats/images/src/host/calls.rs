//! What a host function's calls and jumps add to a stack.

use super::mapping::ElfFile;
use super::symbols::SymbolTable;
use culprit_os::arch::calls::{ARCHITECTURE, Code, DIRECT_CALL_BYTES, STUB_BYTES};
use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use std::ops::Range;

const LONGEST_CHAIN: usize = 3;

/// Which of its function's direct calls to one target a call is, in the order of the machine code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CallOrdinal {
    /// From 1.
    pub number: usize,
    /// How many there are.
    pub of: usize,
    /// The function looks unoptimised, so that is the source's order too. An optimiser moves, merges and copies calls.
    pub is_sure: bool,
}

fn code_at<'a>(elf: &ElfFile<'a>, range: Range<u64>) -> Option<Code<'a>> {
    let mut sections = elf.sections().filter(|section| section.address() != 0);
    let bytes = sections.find_map(|section| section.data_range(range.start, range.end - range.start).ok()?)?;
    (elf.architecture() == ARCHITECTURE).then_some(Code { start: range.start, bytes })
}

pub(super) fn ordinal(elf: &ElfFile<'_>, function: Range<u64>, return_address: u64) -> Option<CallOrdinal> {
    let code = code_at(elf, function)?;
    let ends = code.calls_like(return_address, |callee| code_at(elf, *callee..callee.saturating_add(1)).is_some())?;
    let number = ends.iter().position(|&end| end == return_address)? + 1;
    Some(CallOrdinal { number, of: ends.len(), is_sure: code.looks_unoptimised() })
}

/// Finds the frames that a stack lacks because functions ended with a jump to the next.
pub(super) struct TailCalls<'a> {
    pub elf: &'a ElfFile<'a>,
    pub symbols: &'a SymbolTable,
    /// The symbol of the next frame that the stack does have.
    pub callee: &'a str,
}

impl TailCalls<'_> {
    /// The ends of the jumps that lead from the call to the callee, innermost first. Absent unless there is just one way.
    pub fn after(&self, return_address: u64) -> Option<Vec<u64>> {
        let call = code_at(self.elf, return_address.checked_sub(DIRECT_CALL_BYTES)?..return_address)?;
        let mut ways = self.ways_from(call.direct_callee(return_address)?, 0);
        ways.pop().filter(|_| ways.is_empty())
    }

    fn ways_from(&self, start: u64, depth: usize) -> Vec<Vec<u64>> {
        let function = self.symbols.containing(start);
        let name = function.as_ref().map(|function| function.name).or_else(|| self.imported(start));
        match function {
            Some(function) if function.range.start != start => Vec::new(),
            _ if name == Some(self.callee) => vec![Vec::new()],
            Some(function) if depth < LONGEST_CHAIN => {
                let Some(code) = code_at(self.elf, function.range.clone()) else { return Vec::new() };
                let onwards = |(end, target)| {
                    self.ways_from(target, depth + 1).into_iter().map(move |way| [way, vec![end]].concat())
                };
                code.jumps().filter(|(_, target)| !function.range.contains(target)).flat_map(onwards).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The function in another library that the linker's stub at this address leads to.
    fn imported(&self, stub: u64) -> Option<&str> {
        let code = code_at(self.elf, stub..stub.checked_add(STUB_BYTES)?)?;
        let slot = code.import_slot()?;
        let (_, relocation) = self.elf.dynamic_relocations()?.find(|(address, _)| *address == slot)?;
        let RelocationTarget::Symbol(index) = relocation.target() else { return None };
        self.elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()
    }
}
