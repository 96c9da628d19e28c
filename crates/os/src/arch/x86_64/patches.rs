//! The machine code of a patch. It leaves the stack alone, so the program's return address stays where it was.

pub const JUMP_BYTES: usize = 14;
const FUNCTION_ALIGNMENT: u64 = 16;

/// `jmp [rip]`, followed by the target.
pub fn jump(target: u64) -> Vec<u8> {
    [&[0xff, 0x25, 0, 0, 0, 0][..], &target.to_le_bytes()].concat()
}

/// `mov rdi, argument`, then a jump.
pub fn jump_with(target: u64, argument: u64) -> Vec<u8> {
    [&[0x48, 0xbf][..], &argument.to_le_bytes(), &jump(target)].concat()
}

/// How many bytes of a function may be overwritten. The runtime's are aligned, so a short one is followed by padding.
pub fn room(address: u64, bytes: u64) -> u64 {
    if address.is_multiple_of(FUNCTION_ALIGNMENT) { bytes.next_multiple_of(FUNCTION_ALIGNMENT) } else { bytes }
}
