//! Decodes loads, stores and the instructions that work on addresses.
//!
//! A vector moves as one access of its whole size, and is packed or unpacked in registers.

use super::formula::{lanes, scalar};
use super::{asynchronous, call, control, moves, transfer};
use crate::address::WINDOW_BYTES;
use crate::code::{Argument, Bank, BlockRow, Class};
use crate::decode::{Action, Address, Binding, Decoder, Home, Kind, Limit, Lowered, Type, Value, require};
use crate::machine::Via;
use culprit_ptx::OperandKind;

pub const SCOPES: &[&str] = &["cta", "cluster", "gpu", "sys"];

pub fn lower(d: &mut Decoder, name: &str) -> Lowered {
    match name {
        "ld" | "ldu" => lower_load(d),
        "st" if d.has("bulk") => asynchronous::lower_zeroing(d),
        "st" => lower_store(d),
        "cvta" => convert_address(d),
        "isspacep" => test_space(d),
        "createpolicy" => {
            d.modifiers.clear();
            let policy = d.constant(Class::Wide, 0);
            d.output(policy, Type::B64)
        }
        // The rest are hints to caches.
        _ => {
            d.modifiers.clear();
            Ok(())
        }
    }
}

/// Takes the first state space among the modifiers. A block is a cluster of its own.
pub fn space(d: &mut Decoder) -> Via {
    let named = |word: &str| match word {
        "global" => Some(Via::Global),
        "const" => Some(Via::Constant),
        "shared" | "shared::cta" | "shared::cluster" => Some(Via::Shared),
        "local" => Some(Via::Local),
        "param" | "param::entry" | "param::func" => Some(Via::Parameter),
        _ => None,
    };
    d.take(named).unwrap_or(Via::Generic)
}

pub fn ignore_hints(d: &mut Decoder) {
    d.modifiers.retain(|word| !word.starts_with("L1::") && !word.starts_with("L2::"));
    d.ignore(&["weak", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "mmio"]);
}

/// The type of the parts that an access is made of, and how many there are.
pub fn shape(d: &mut Decoder) -> Lowered<(Type, usize)> {
    let count = d.choice(&["v2", "v4", "v8"]).map_or(1, |index| 2 << index);
    match d.ty()? {
        Type::Pred => Err(Limit::Instruction),
        Type::B128 if count == 1 => Ok((Type::B64, 2)),
        Type::B128 => Err(Limit::Instruction),
        ty => Ok((ty, count)),
    }
}

/// If an operand is a call's parameter that lives in registers: its first one, its size, and the operand's offset.
fn in_registers(d: &Decoder, index: usize) -> Option<(Value, u32, i64)> {
    let OperandKind::Address { base: Some(name), offset } = d.operands.get(index)?.kind else { return None };
    let Binding::Parameter { first, bytes } = d.names.find(&d.source[name])? else { return None };
    Some((first, bytes, offset))
}

fn lower_load(d: &mut Decoder) -> Lowered {
    let polls = d.choice(&["volatile", "relaxed", "acquire", "cv"]);
    ignore_hints(d);
    d.ignore(SCOPES);
    let (via, (ty, count)) = (space(d), shape(d)?);
    let size = ty.bits() / 8;
    let offsets = |start: i64| (0..count as i64).map(move |part| start.wrapping_add(part * i64::from(size)));
    let mut zero_extended = count == 1;
    let mut parts = if let Some((first, bytes, offset)) = in_registers(d, 1) {
        zero_extended = false;
        offsets(offset).map(|offset| call::read_parameter(d, first, bytes, offset, ty)).collect::<Lowered<_>>()?
    } else {
        let address = d.address(1, via)?;
        match d.known(address.base).filter(|_| address.via == Via::Parameter && d.function.is_kernel) {
            Some(base) => offsets(address.offset.wrapping_add(base as i64))
                .map(|offset| argument(d, offset, size))
                .collect::<Lowered<_>>()?,
            None => {
                let words = load(d, address, size * count as u32);
                moves::unpack(d, &words, count, ty.bits())
            }
        }
    };
    if let Some(kind) = polls {
        control::note_poll(d, kind == 0);
    }
    if ty.is_signed() || !zero_extended {
        parts.iter_mut().for_each(|part| *part = moves::extend(d, *part, ty));
    }
    d.write_parts(d.operand(0)?, &parts, ty)
}

/// A piece of the kernel's arguments, which costs nothing to read.
fn argument(d: &mut Decoder, offset: i64, bytes: u32) -> Lowered<Value> {
    let offset = u32::try_from(offset).map_err(|_| Limit::Instruction)?;
    let arguments = &mut d.graph.arguments;
    let row = match arguments.iter().find(|known| (known.offset, known.bytes) == (offset, bytes)) {
        Some(known) => known.row,
        None => {
            let after = |last: &Argument| last.row.checked_add(1 + u16::from(last.bytes == 8));
            let row = arguments.last().map_or(Some(BlockRow::Arguments as u16), after).ok_or(Limit::Instruction)?;
            arguments.push(Argument { offset, bytes, row });
            row
        }
    };
    Ok(d.graph.value(if bytes == 8 { Class::Wide } else { Class::Narrow }, Home::Fixed(Bank::Block, row)))
}

fn lower_store(d: &mut Decoder) -> Lowered {
    let releases = d.choice(&["volatile", "relaxed", "release"]) == Some(2);
    ignore_hints(d);
    d.ignore(SCOPES);
    let (via, (ty, count)) = (space(d), shape(d)?);
    let parts = d.read_parts(d.operand(1)?, ty)?;
    require(parts.len() == count)?;
    let size = ty.bits() / 8;
    if let Some((first, bytes, offset)) = in_registers(d, 0) {
        let mut placed = (0..).map(|part| offset.wrapping_add(part * i64::from(size))).zip(parts);
        return placed.try_for_each(|(offset, part)| call::write_parameter(d, first, bytes, offset, ty, part));
    }
    let (address, words) = (d.address(0, via)?, moves::pack(d, &parts, ty.bits()));
    if releases {
        super::atomic::fence(d, false);
    }
    store(d, address, size * count as u32, &words);
    Ok(())
}

/// An action on memory, whose address input is `address.base`.
pub fn at(action: Action, address: Address) -> Action {
    Action { mode: action.mode | address.via as u32, immediate: address.offset, ..action }
}

/// Gives one narrow value for up to 4 bytes, zero-extended, and wide ones for more.
pub fn load(d: &mut Decoder, mut address: Address, bytes: u32) -> Vec<Value> {
    let class = if bytes <= 4 { Class::Narrow } else { Class::Wide };
    let words: Vec<_> = (0..bytes.div_ceil(8)).map(|_| d.temporary(class)).collect();
    for piece in words.chunks(2) {
        let handlers = transfer::loader(d.graph.class(address.base), bytes.min(16));
        d.emit(at(Action::new(Kind::Effect, handlers), address), piece, &[address.base]);
        address.offset = address.offset.wrapping_add(16);
    }
    words
}

/// The words are as [`load`] gives them.
pub fn store(d: &mut Decoder, mut address: Address, bytes: u32, words: &[Value]) {
    for piece in words.chunks(2) {
        let handlers = transfer::storer(d.graph.class(address.base), bytes.min(16));
        d.emit(at(Action::new(Kind::Effect, handlers), address), &[], &[&[address.base], piece].concat());
        address.offset = address.offset.wrapping_add(16);
    }
}

fn convert_address(d: &mut Decoder) -> Lowered {
    let (to_space, via) = (d.has("to"), space(d));
    let ty = d.ty_among(&[Type::U64])?;
    let window = d.actual_space(via).window() as i64;
    let [address] = d.inputs([ty])?;
    let converted = moves::displace(d, address, if to_space { -window } else { window });
    d.output(converted, ty)
}

fn test_space(d: &mut Decoder) -> Lowered {
    let via = space(d);
    let [address] = d.inputs([Type::U64])?;
    let mut within = |start: u64, bytes: u64| {
        let inputs = [address, d.constant(Class::Wide, start), d.constant(Class::Wide, bytes)];
        d.apply(lanes!(|address: u64, start: u64, bytes: u64| -> bool { address.wrapping_sub(start) < bytes }), &inputs)
    };
    let result = match via {
        Via::Generic => return Err(Limit::Instruction),
        Via::Shared | Via::Local | Via::Parameter => within(via.window(), WINDOW_BYTES),
        // As on a GPU, constants and parameters are global too.
        Via::Global => {
            let [shared, local] = [Via::Shared, Via::Local].map(|via| within(via.window(), WINDOW_BYTES));
            d.apply(scalar(Class::Predicate, |[shared, local, ..], _| 1 ^ (shared | local)), &[shared, local])
        }
        Via::Constant => {
            let mut found = d.constant(Class::Predicate, 0);
            let variables = d.module.program().variables().iter().zip(d.module.addresses());
            for (variable, &start) in variables.filter(|(variable, _)| variable.constant) {
                let inputs = [address, d.constant(Class::Wide, start), d.constant(Class::Wide, variable.bytes), found];
                let test = scalar(Class::Predicate, |[address, start, bytes, found], _| {
                    found | u64::from(address.wrapping_sub(start) < bytes)
                });
                found = d.apply(test, &inputs);
            }
            found
        }
    };
    d.output(result, Type::Pred)
}
