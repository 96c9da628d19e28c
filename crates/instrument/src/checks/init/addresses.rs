//! Whether a kernel may build a table of addresses, through which an unchecked kernel could then write.

use crate::ir::code::{Body, Code, Instruction, Operand, Passed, Register};
use std::collections::BTreeSet;

/// Whether an address that the code is given, or that it loads, may end up in memory that other kernels can read.
pub fn stores_addresses(code: &Code) -> bool {
    code.bodies.iter().any(|body| {
        let addresses = possible_addresses(body);
        let stores = body.instructions().map(|(_, it)| it).filter(|it| is_lasting_store(it));
        stores.flat_map(stored).flat_map(Operand::registers).any(|value| addresses.contains(&value))
    })
}

fn is_lasting_store(it: &Instruction) -> bool {
    let is_store = it.name() == "st" || (it.name() == "atom" && (it.has("exch") || it.has("cas")));
    is_store && it.element_bytes() >= 8 && !it.has("local") && !it.has("shared") && !it.is_in_parameters()
}

/// The operands after the address.
fn stored(instruction: &Instruction) -> impl Iterator<Item = &Operand> {
    instruction.operands.iter().skip_while(|it| !matches!(it, Operand::Address(..))).skip(1)
}

/// The wide registers that come from memory or from a caller, by anything but arithmetic on floats.
fn possible_addresses(body: &Body) -> BTreeSet<Register> {
    let parameters = body.registers.iter().enumerate().filter(|(_, it)| it.local.is_some()).map(|(at, _)| Register(at));
    let returned = body.calls().flat_map(|call| &call.result).flat_map(Passed::registers);
    let mut addresses: BTreeSet<Register> = parameters.chain(returned).collect();
    loop {
        let known = addresses.len();
        for (_, it) in body.instructions().filter(|(_, it)| !it.has("f64")) {
            if it.name() == "ld" || it.inputs().iter().any(|input| addresses.contains(input)) {
                addresses.extend(it.results().into_iter().filter(|result| body.bytes(*result) >= 8));
            }
        }
        if addresses.len() == known {
            return addresses;
        }
    }
}
