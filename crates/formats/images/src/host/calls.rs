//! Reads the calls in x86-64 machine code. No disassembler is needed: other bytes are most unlikely to spell a call
//! with exactly the target that is looked for.

use std::ops::Range;

use object::{Architecture, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use super::mapping::ElfFile;
use super::symbols::SymbolTable;
use crate::bytes::Bytes;

const CALL: &[u8] = &[0xe8];
const JUMP: &[u8] = &[0xe9];
const JUMP_THROUGH_TABLE: &[u8] = &[0xff, 0x25];
/// A direct call and a call through the global offset table, each with the jump that replaces it at a function's end.
const ENCODINGS: [[&[u8]; 2]; 2] = [[CALL, JUMP], [&[0xff, 0x15], JUMP_THROUGH_TABLE]];
const BRANCH_TARGET: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
/// `push %rbp; mov %rsp, %rbp`, with which every unoptimised function starts.
const PLAIN_START: &[u8] = &[0x55, 0x48, 0x89, 0xe5];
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

struct Code<'a> {
    start: u64,
    bytes: &'a [u8],
}

impl<'a> Code<'a> {
    fn at(elf: &ElfFile<'a>, range: Range<u64>) -> Option<Self> {
        let mut sections = elf.sections().filter(|section| section.address() != 0);
        let bytes = sections.find_map(|section| section.data_range(range.start, range.end - range.start).ok()?)?;
        (elf.architecture() == Architecture::X86_64).then_some(Self { start: range.start, bytes })
    }

    /// The target of the instruction with this opcode that ends at `end`.
    fn target(&self, opcode: &[u8], end: u64) -> Option<u64> {
        let operand = usize::try_from(end.checked_sub(self.start)?).ok()?.checked_sub(4)?;
        self.bytes.get(..operand)?.ends_with(opcode).then_some(())?;
        Some(end.wrapping_add_signed((self.bytes.u32_at(operand)? as i32).into()))
    }

    fn ends(&self) -> impl Iterator<Item = u64> + use<> {
        self.start..=self.start + self.bytes.len() as u64
    }

    /// Where each jump ends, and its target. The assembler gives a near one a single byte.
    fn jumps(&self) -> impl Iterator<Item = (u64, u64)> {
        let short = |end: u64| match self.bytes[..(end - self.start) as usize] {
            [.., 0xeb, distance] => Some(end.wrapping_add_signed((distance as i8).into())),
            _ => None,
        };
        self.ends().filter_map(move |end| Some((end, self.target(JUMP, end).or_else(|| short(end))?)))
    }
}

pub(super) fn ordinal(elf: &ElfFile<'_>, function: Range<u64>, return_address: u64) -> Option<CallOrdinal> {
    let code = Code::at(elf, function)?;
    let is_mapped = |callee: &u64| Code::at(elf, *callee..callee.saturating_add(1)).is_some();
    let (opcodes, callee) = ENCODINGS
        .into_iter()
        .find_map(|opcodes| Some((opcodes, code.target(opcodes[0], return_address).filter(is_mapped)?)))?;
    let is_one = |end: &u64| opcodes.iter().any(|opcode| code.target(opcode, *end) == Some(callee));
    let ends: Vec<u64> = code.ends().filter(is_one).collect();
    let is_sure = code.bytes.strip_prefix(BRANCH_TARGET).unwrap_or(code.bytes).starts_with(PLAIN_START);
    Some(CallOrdinal { number: ends.iter().position(|&end| end == return_address)? + 1, of: ends.len(), is_sure })
}

/// Finds the frames that a stack lacks because functions ended with a jump to the next.
pub(super) struct Tails<'a> {
    pub elf: &'a ElfFile<'a>,
    pub symbols: &'a SymbolTable,
    /// The symbol of the next frame that the stack does have.
    pub callee: &'a str,
}

impl Tails<'_> {
    /// The ends of the jumps that lead from the call to the callee, innermost first. Absent unless there is just one way.
    pub fn after(&self, return_address: u64) -> Option<Vec<u64>> {
        let call = Code::at(self.elf, return_address.checked_sub(5)?..return_address)?;
        let mut ways = self.ways_from(call.target(CALL, return_address)?, 0);
        ways.pop().filter(|_| ways.is_empty())
    }

    fn ways_from(&self, start: u64, depth: usize) -> Vec<Vec<u64>> {
        let function = self.symbols.containing(start);
        let name = function.as_ref().map(|function| function.name).or_else(|| self.imported(start));
        match function {
            Some(function) if function.range.start != start => Vec::new(),
            _ if name == Some(self.callee) => vec![Vec::new()],
            Some(function) if depth < LONGEST_CHAIN => {
                let Some(code) = Code::at(self.elf, function.range.clone()) else { return Vec::new() };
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
        const STUB_BYTES: u64 = 11;
        let code = Code::at(self.elf, stub..stub.checked_add(STUB_BYTES)?)?;
        let slot = code.ends().find_map(|end| code.target(JUMP_THROUGH_TABLE, end))?;
        let (_, relocation) = self.elf.dynamic_relocations()?.find(|(address, _)| *address == slot)?;
        let RelocationTarget::Symbol(index) = relocation.target() else { return None };
        self.elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()
    }
}
