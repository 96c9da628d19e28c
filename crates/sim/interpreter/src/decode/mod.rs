//! Turns a function's PTX into a [`Routine`].
//!
//! Statements are lowered to a graph of operations on virtual values. The passes then run in the order below.

mod allocate;
mod emit;
mod graph;
mod layout;
mod lower;
mod names;
mod opcode;
mod operands;
mod simplify;

use crate::code::Routine;
use crate::program::FunctionId;
use crate::{KernelId, Module};
pub use graph::{Action, Home, Kind, Value};
pub use lower::{Decoder, Limit, Lowered, require};
pub use names::Binding;
pub use opcode::Type;
pub use operands::Address;

/// It cannot fail: whatever is not understood becomes an op that says so when it is reached.
pub fn routine(module: &Module, kernel: KernelId, function: FunctionId) -> Routine {
    let finish = |mut graph| {
        layout::order_blocks(&mut graph);
        simplify::simplify(&mut graph);
        let allocation = allocate::allocate(&graph)?;
        emit::emit(graph, &allocation, function, module.vectors)
    };
    let decoder = || Decoder::new(module, kernel, function);
    finish(decoder().lower())
        .or_else(|| finish(decoder().refuse("a function with too many registers or constants".into())))
        .expect("a refusal needs no registers")
}
