//! How much stack each function takes. `.nv.info` has that too, but gives zero for a function that recurses.

use super::{Cubin, Function};

/// The low twelve bits of `IADD3` and `VIADD` with an immediate, from Volta on.
const ADDITIONS: [u64; 2] = [0x810, 0x836];
/// `R1` as both the result and the first operand.
const STACK_POINTER: u64 = 0x0101;

impl<'a> Cubin<'a> {
    /// By the function's symbol: how far its first move of the stack pointer goes.
    pub fn frame_sizes(&self) -> Vec<(&'a str, u32)> {
        let frame = |function: &Function<'a>| {
            let words = function.code.as_chunks::<16>().0.iter().map(|it| u128::from_le_bytes(*it) as u64);
            let mut moves =
                words.filter(|word| ADDITIONS.contains(&(word & 0xfff)) && word >> 16 & 0xffff == STACK_POINTER);
            let step = (moves.next()? >> 32) as i32;
            (step < 0).then_some((function.name, step.unsigned_abs()))
        };
        self.functions.iter().filter(|function| !function.is_kernel).filter_map(frame).collect()
    }
}
