//! Reads the calls in machine code. No disassembler is needed: other bytes are most unlikely to spell a call with
//! exactly the target that is looked for.

pub const ARCHITECTURE: object::Architecture = object::Architecture::X86_64;
pub const DIRECT_CALL_BYTES: u64 = 5;
/// Enough of a linker's stub to find where it leads.
pub const STUB_BYTES: u64 = 11;

const CALL: &[u8] = &[0xe8];
const JUMP: &[u8] = &[0xe9];
const JUMP_THROUGH_TABLE: &[u8] = &[0xff, 0x25];
/// A direct call and a call through the global offset table, each with the jump that replaces it at a function's end.
const ENCODINGS: [[&[u8]; 2]; 2] = [[CALL, JUMP], [&[0xff, 0x15], JUMP_THROUGH_TABLE]];
const BRANCH_TARGET: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
/// `push %rbp; mov %rsp, %rbp`, with which every unoptimised function starts.
const PLAIN_START: &[u8] = &[0x55, 0x48, 0x89, 0xe5];

pub struct Code<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Code<'_> {
    /// The target of the instruction with this opcode that ends at `end`.
    fn target(&self, opcode: &[u8], end: u64) -> Option<u64> {
        let (before, operand) =
            self.bytes.get(..usize::try_from(end.checked_sub(self.start)?).ok()?)?.split_last_chunk()?;
        before.ends_with(opcode).then(|| end.wrapping_add_signed(i32::from_le_bytes(*operand).into()))
    }

    fn ends(&self) -> impl Iterator<Item = u64> + use<> {
        self.start..=self.start + self.bytes.len() as u64
    }

    pub fn direct_callee(&self, return_address: u64) -> Option<u64> {
        self.target(CALL, return_address)
    }

    /// Where each call ends that has the same target as the one before `return_address`.
    pub fn calls_like(&self, return_address: u64, is_mapped: impl Fn(&u64) -> bool) -> Option<Vec<u64>> {
        let callee_by = |opcodes: [_; 2]| Some((opcodes, self.target(opcodes[0], return_address).filter(&is_mapped)?));
        let (opcodes, callee) = ENCODINGS.into_iter().find_map(callee_by)?;
        Some(self.ends().filter(|end| opcodes.iter().any(|opcode| self.target(opcode, *end) == Some(callee))).collect())
    }

    /// Where each jump ends, and its target. The assembler gives a near one a single byte.
    pub fn jumps(&self) -> impl Iterator<Item = (u64, u64)> {
        let short = |end: u64| match self.bytes[..(end - self.start) as usize] {
            [.., 0xeb, distance] => Some(end.wrapping_add_signed((distance as i8).into())),
            _ => None,
        };
        self.ends().filter_map(move |end| Some((end, self.target(JUMP, end).or_else(|| short(end))?)))
    }

    /// Of a linker's stub, the address of the word that it jumps through.
    pub fn import_slot(&self) -> Option<u64> {
        self.ends().find_map(|end| self.target(JUMP_THROUGH_TABLE, end))
    }

    pub fn looks_unoptimised(&self) -> bool {
        self.bytes.strip_prefix(BRANCH_TARGET).unwrap_or(self.bytes).starts_with(PLAIN_START)
    }
}
