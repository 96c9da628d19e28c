//! Keeps Taichi's index checks from making a correct kernel fault.
//!
//! Taichi hands values from one loop of a kernel to the next in a buffer of temporaries, and does not align the vectors
//! there. That seldom matters until a check's result, of one byte, goes before one. So this moves each misaligned vector to
//! an unused part of that buffer.

use super::{Edit, instruction};
use crate::ir::code::type_bytes;
use culprit_ptx::{Operand, OperandKind, Statement};
use std::collections::HashMap;

/// The buffer has eight of these. What is misaligned by `n` bytes goes to the `n`th.
const ZONE: i64 = 128 << 10;

/// In Taichi's runtime, the pointer to the buffer comes after this many bytes of tables.
const TABLES: i64 = 32 << 10;

/// A pointer that was loaded, and what has been added to it.
#[derive(Clone, Copy)]
struct Derived {
    /// Its offset in the struct that it came from.
    field: i64,
    offset: i64,
    /// An index has been added too.
    is_indexed: bool,
}

struct Use<'a> {
    address: &'a Operand,
    pointer: Derived,
    bytes: i64,
}

fn uses<'a>(text: &str, statements: &'a [Statement]) -> Vec<Use<'a>> {
    let (mut known, mut found) = (HashMap::<&str, Derived>::new(), Vec::new());
    for instruction in statements.iter().filter_map(instruction) {
        let (opcode, operands) = (&text[instruction.opcode], &instruction.operands[..]);
        let bytes = opcode.rsplit('.').find_map(type_bytes).unwrap_or(1).into();
        let derived = |operand: &Operand| known.get(&text[operand.span]).copied();
        for address in operands {
            if let OperandKind::Address { base: Some(base), offset } = address.kind
                && let Some(base) = known.get(&text[base])
            {
                let pointer = Derived { offset: base.offset.wrapping_add(offset), ..*base };
                found.push(Use { address, pointer, bytes });
            }
        }
        let result = match (opcode, operands) {
            (
                "ld.u64" | "ld.global.u64" | "ld.global.nc.u64",
                [_, Operand { kind: OperandKind::Address { offset, .. }, .. }],
            ) => Some(Derived { field: *offset, offset: 0, is_indexed: false }),
            ("mov.u64" | "cvta.to.global.u64", [_, source]) => derived(source),
            ("add.s64", [_, pointer, Operand { kind: OperandKind::Integer(more), .. }]) => {
                derived(pointer).map(|it| Derived { offset: it.offset.wrapping_add(*more), ..it })
            }
            ("add.s64", [_, a, b]) => derived(a).or(derived(b)).map(|it| Derived { is_indexed: true, ..it }),
            _ => None,
        };
        known.extend(result.map(|result| (&text[operands[0].span], result)));
    }
    found
}

pub fn align(text: &str, bodies: &[Vec<Statement>]) -> Vec<Edit> {
    let all: Vec<Use> = bodies.iter().flat_map(|statements| uses(text, statements)).collect();
    // The buffer is known by that byte. Each access that this changes would have faulted.
    let holds_a_byte = all.iter().filter(|it| it.bytes == 1 && !it.pointer.is_indexed && it.pointer.field >= TABLES);
    let buffers: Vec<i64> = holds_a_byte.map(|it| it.pointer.field).collect();
    let edit = |&Use { address, pointer, bytes }: &Use| {
        let (OperandKind::Address { base: Some(base), offset }, excess @ 1..8) =
            (&address.kind, pointer.offset % bytes)
        else {
            return None;
        };
        let moved = format!("[{}+{}]", &text[*base], offset.wrapping_add(excess * (ZONE - 1)));
        let is_temporary = pointer.offset < ZONE && buffers.contains(&pointer.field);
        is_temporary.then_some((address.span.start, address.span.end, moved))
    };
    all.iter().filter_map(edit).collect()
}
