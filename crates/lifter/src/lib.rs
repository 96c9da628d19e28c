//! Lifts a kernel's machine code to PTX, so that it can be checked like any other. It is exact, or it refuses.
//!
//! The steps, in order:
//!
//! 1. [`code`] gathers the kernel's code, [`decoder`] has `nvdisasm` print it, and [`syntax`] parses that.
//! 2. [`flow`] cuts it into blocks, with a copy of a function for each call.
//! 3. [`ssa`] runs the [`instructions`] on symbolic registers, which gives a [`graph`] of values.
//! 4. [`rejoin`] finds the 64-bit values that the machine handles in halves.
//! 5. [`schedule`] puts the values that are needed in order, and [`print`] writes the module.
//!
//! NVIDIA's licence sets two limits, which the callers keep: its own libraries are never lifted, and lifted code runs only
//! on an NVIDIA GPU.

#![forbid(unsafe_code)]

/// Returns a [`Refusal`].
macro_rules! refuse {
    ($($format:tt)*) => {
        return Err($crate::Refusal(format!($($format)*)))
    };
}

mod architecture;
mod attributes;
mod code;
mod decoder;
mod flow;
mod graph;
mod instructions;
mod machine;
mod print;
mod rejoin;
mod schedule;
mod ssa;
mod syntax;

pub use code::Kernel;
pub use decoder::{Decoder, Listing};

/// What is not understood, in words that follow "its machine code has".
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal(pub String);

type Result<T> = std::result::Result<T, Refusal>;

impl Kernel<'_> {
    /// `listing` is what the [`Decoder`] gave for this kernel, and `version` is of the PTX language, from 8.3 on.
    pub fn lift(&self, listing: &Listing, version: (u32, u32)) -> Result<String> {
        let instructions = syntax::parse(listing, &self.bytes)?;
        let flow = flow::Flow::new(self, &instructions)?;
        let mut body = ssa::build(self, &instructions, &flow)?;
        rejoin::rejoin(&flow, &mut body);
        print::module(self, &flow, &body, version)
    }
}
