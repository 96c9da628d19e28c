//! Calls, their parameters, and the stack.
//!
//! A `.param` lives in registers, so that passing a scalar costs one copy. Only one whose address is taken is moved
//! to local memory.

use super::control::{self, effect};
use super::formula::lanes;
use super::{bits, device_runtime, memory, moves, special, system};
use crate::FaultKind;
use crate::address::{STACK_TOP, WINDOW_BYTES};
use crate::code::{Class, Op, Routine, Step, ThreadRow, each_lane, first_lane};
use crate::decode::{Action, Address, Binding, Decoder, Home, Kind, Limit, Lowered, Type, Value, require};
use crate::machine::{Context, Strand, Via, Warp};
use crate::module::Pointee;
use crate::program::{FunctionId, Symbol};
use crate::vectors::{Handlers, Isa, vectorised};
use culprit_ptx::{Operand, OperandKind, StateSpace};
use std::collections::HashSet;

/// What a GPU's stack holds for any call.
const RETURN_ADDRESS_BYTES: u32 = 8;

/// What decoding a function learns about how it is entered and left.
#[derive(Default)]
pub struct Convention {
    /// The strictest of its local variables'.
    pub alignment: u32,
    /// Each result, and its size.
    results: Vec<(Binding, u64)>,
    /// Parameters to copy to local memory: where to, and what.
    spills: Vec<(u32, Value)>,
    /// The block in which all returning lanes meet.
    exit: usize,
    /// The caller's stack pointer, if this function moves it.
    saved_stack: Option<Value>,
    calls: bool,
    allocates: bool,
    /// Values from this one on were declared in the body.
    first_own: u32,
    written: HashSet<u32>,
}

pub fn lower(d: &mut Decoder, name: &str) -> Lowered {
    d.ignore(&["uni"]);
    match name {
        "call" => return call(d),
        "ret" if d.function.is_kernel => control::end_thread(d),
        "ret" => d.end_block(vec![d.calls.exit]),
        _ => return stack(d, name),
    }
    Ok(())
}

/// The registers that hold a parameter.
fn words(binding: Binding) -> Lowered<Vec<Value>> {
    match binding {
        Binding::Register(value) => Ok(vec![value]),
        Binding::Parameter { first, bytes } => Ok((first.0..first.0 + bytes.div_ceil(8)).map(Value).collect()),
        _ => Err(Limit::Instruction),
    }
}

pub fn receive_parameters(d: &mut Decoder) -> Lowered {
    if d.function.is_kernel {
        let kernel = &d.module.program().kernels()[d.kernel.0];
        for (variable, parameter) in d.function.parameters.iter().zip(&kernel.parameters) {
            d.names.scopes.declare(&d.source[variable.name], None, Binding::Argument(parameter.offset));
        }
    } else {
        let mut incoming = Vec::new();
        for variable in &d.function.parameters {
            match d.declare(variable)? {
                Binding::Local(offset) if variable.space == StateSpace::Parameter => {
                    let registers = words(d.parameter(variable.bytes())?)?;
                    d.calls.spills.extend((offset..).step_by(8).zip(registers.iter().copied()));
                    incoming.extend(registers);
                }
                binding => incoming.extend(words(binding)?),
            }
        }
        d.emit(Action { kind: Kind::Entry, ..effect(control::exit) }, &incoming, &[]);
        for variable in &d.function.results {
            let binding = d.declare(variable)?;
            d.calls.results.push((binding, variable.bytes()));
        }
        d.calls.exit = d.new_block();
    }
    d.calls.first_own = d.graph.values.len() as u32;
    Ok(())
}

fn in_frame(d: &Decoder, offset: u32) -> Address {
    Address { via: Via::Local, base: d.frame, offset: offset.into() }
}

/// It comes after the body has been lowered.
pub fn prologue(d: &mut Decoder) -> Lowered {
    let pointer = special::thread_row(d, ThreadRow::StackPointer, 0);
    if d.function.is_kernel && (d.calls.calls || d.calls.allocates) {
        moves::copy(d, pointer, d.frame);
    } else if let Some(saved) = d.calls.saved_stack {
        moves::copy(d, saved, pointer);
        let (bytes, alignment) = (d.narrow(d.graph.local_bytes), d.calls.alignment.max(16));
        d.graph.local_bytes += alignment - 16;
        let lower =
            lanes!(alignment, |top: u32, bytes: u32| -> u32 { top.wrapping_sub(bytes) & alignment.wrapping_neg() });
        d.emit(lower.mode(alignment).action, &[d.frame], &[saved, bytes]);
        moves::copy(d, pointer, d.frame);
    }
    for (offset, word) in std::mem::take(&mut d.calls.spills) {
        let bytes = if d.graph.class(word) == Class::Wide { 8 } else { 4 };
        memory::store(d, in_frame(d, offset), bytes, &[word]);
    }
    Ok(())
}

/// Ends the function's text.
pub fn leave(d: &mut Decoder) -> Lowered {
    if d.function.is_kernel {
        control::end_thread(d);
        return Ok(());
    }
    d.go_to(d.calls.exit);
    let mut results = Vec::new();
    for (binding, bytes) in std::mem::take(&mut d.calls.results) {
        let Binding::Local(start) = binding else {
            results.extend(words(binding)?);
            continue;
        };
        for offset in (start..start + bytes as u32).step_by(8) {
            results.extend(memory::load(d, in_frame(d, offset), if bytes <= 4 { 4 } else { 8 }));
        }
    }
    if d.graph.local_bytes > 0 || d.calls.allocates {
        let (saved, pointer) = (d.temporary(Class::Narrow), special::thread_row(d, ThreadRow::StackPointer, 0));
        d.calls.saved_stack = Some(saved);
        moves::copy(d, pointer, saved);
    }
    d.emit(Action::new(Kind::Transfer, vectorised!(run_return::<I>)), &[], &results);
    Ok(())
}

/// The routine of a function that no text defines, for when it is called through a pointer.
pub fn missing_body(d: &mut Decoder) -> Lowered {
    receive_parameters(d)?;
    let named = |d: &Decoder, variables: &[culprit_ptx::Variable]| -> Lowered<Vec<Value>> {
        let each =
            variables.iter().map(|variable| words(d.names.find(&d.source[variable.name]).ok_or(Limit::Instruction)?));
        Ok(each.collect::<Lowered<Vec<_>>>()?.concat())
    };
    let (results, arguments) = (named(d, &d.function.results)?, named(d, &d.function.parameters)?);
    system::call(d, &d.source[d.function.name], &results, &arguments)?;
    leave(d)
}

/// The register and bit position of a field of a parameter.
fn locate(first: Value, bytes: u32, offset: i64, ty: Type) -> Lowered<(Value, u32)> {
    let room = if bytes <= 4 { 4 } else { 8 };
    let offset = u32::try_from(offset).map_err(|_| Limit::Instruction)?;
    require(offset < bytes && offset % 8 + ty.bits() / 8 <= room)?;
    Ok((Value(first.0 + offset / 8), offset % 8 * 8))
}

pub fn read_parameter(d: &mut Decoder, first: Value, bytes: u32, offset: i64, ty: Type) -> Lowered<Value> {
    let (word, shift) = locate(first, bytes, offset, ty)?;
    Ok(moves::field(d, word, shift, ty.bits()))
}

pub fn write_parameter(d: &mut Decoder, first: Value, bytes: u32, offset: i64, ty: Type, value: Value) -> Lowered {
    let (word, shift) = locate(first, bytes, offset, ty)?;
    let class = d.graph.class(word);
    // Arguments are stored in straight-line code, so the first store to a word has nothing to preserve.
    let fresh = word.0 >= d.calls.first_own && d.calls.written.insert(word.0);
    let value = if shift == 0 && (fresh || ty.bits() / 8 >= bytes.min(8)) {
        moves::resize(d, value, class, false)?
    } else {
        let old = if fresh { d.constant(class, 0) } else { word };
        bits::deposit(d, old, value, shift, ty.bits())?
    };
    moves::copy(d, word, value);
    Ok(())
}

fn listed(d: &mut Decoder, operands: &[Operand]) -> Lowered<Vec<Value>> {
    let mut values = Vec::new();
    for operand in operands {
        match (&operand.kind, d.names.find(&d.source[operand.span])) {
            (_, Some(binding)) => values.extend(words(binding)?),
            (OperandKind::F32(_), _) => values.push(d.read(operand, Type::F32)?),
            _ => values.push(d.read(operand, Type::B64)?),
        }
    }
    Ok(values)
}

fn call(d: &mut Decoder) -> Lowered {
    let list = |operand: Option<&'_ Operand>| match operand.map(|operand| operand.kind.clone()) {
        Some(OperandKind::List(operands)) => Some(operands),
        _ => None,
    };
    let results = list(d.operands.first());
    let at = usize::from(results.is_some());
    let results = listed(d, &results.unwrap_or_default())?;
    let mut inputs = listed(d, &list(d.operands.get(at + 1)).unwrap_or_default())?;
    require(results.iter().all(|&result| d.graph.home(result) == Home::Register))?;
    let name = &d.source[d.operand(at)?.span];
    let program = d.module.program();
    let action = match (d.names.find(name), program.symbol(d.text, name)) {
        (None, Some(Symbol::Function(function))) => match program.function(function).2 {
            callee if callee.is_kernel => return Err(Limit::Instruction),
            callee if callee.body.is_none() || device_runtime::is_replaced(name) => {
                return system::call(d, name, &results, &inputs);
            }
            _ => Action::new(Kind::Transfer, vectorised!(run_call::<I>)).mode(function.0),
        },
        _ => {
            inputs.push(d.input(at, Type::B64)?);
            Action::new(Kind::Transfer, Handlers::plain(run_indirect))
        }
    };
    d.calls.calls = true;
    d.emit(action, &results, &inputs);
    // Allocation finds what lives across a call at the end of its block.
    let after = d.new_block();
    d.go_to(after);
    Ok(())
}

#[inline(always)]
fn run_call<I: Isa>(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    let callee = context.grid.module.routine(context.grid.launch.kernel, FunctionId(op.mode));
    enter::<I>(warp, op, context, callee);
    Step::LEAVE
}

/// The pointer is the last input.
fn run_indirect(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    let (caller, mut left) = (warp.frame, warp.registers.mask);
    let inputs = &warp.current().routine().transfers[op.immediate as usize].inputs;
    let addresses = *warp.registers.lanes::<u64>(inputs[inputs.len() - 1]);
    while left != 0 {
        let lane = first_lane(left);
        let address = addresses[lane];
        warp.bind(caller);
        warp.registers.mask =
            each_lane(left).filter(|&lane| addresses[lane] == address).fold(0, |lanes, lane| lanes | 1 << lane);
        left &= !warp.registers.mask;
        let callee = match context.grid.module.pointee(address) {
            Pointee::Function(function) => context.grid.module.routine(context.grid.launch.kernel, function),
            Pointee::OtherModule => {
                return context.unsupported(warp, "a pointer to a function of another module".into());
            }
            Pointee::Nothing => {
                return context.fault(warp, op, lane, FaultKind::InvalidFunctionPointer { address }, None);
            }
        };
        if !enter::<crate::vectors::Portable>(warp, op, context, callee) {
            break;
        }
    }
    Step::LEAVE
}

/// Sends the running lanes into a function. Returns false if that overflows the stack.
#[inline(always)]
fn enter<I: Isa>(warp: &mut Warp, op: &Op, context: &mut Context, callee: &Routine) -> bool {
    let (caller, lanes) = (*warp.current(), warp.registers.mask);
    let transfer = &caller.routine().transfers[op.immediate as usize];
    let mut frame = caller.callee(warp.frame, op, callee, lanes);
    // A GPU's compiler sizes the stack for every call that is not recursive.
    if frame.charged_bytes > 0 || warp.stack().any(|outer| std::ptr::eq(outer.routine(), callee)) {
        frame.charged_bytes += callee.local_bytes + (RETURN_ADDRESS_BYTES + transfer.saved_bytes).next_multiple_of(8);
    }
    if frame.charged_bytes > context.grid.stack_limit || u64::from(frame.local_bytes) > WINDOW_BYTES / 2 {
        context.fault(warp, op, first_lane(lanes), FaultKind::StackOverflow, None);
        return false;
    }
    warp.registers.reserve(callee, frame.offsets);
    warp.bind(warp.frame);
    let outside = warp.registers.view();
    warp.push_frame(frame);
    for (&parameter, &argument) in callee.parameters.iter().zip(&transfer.inputs) {
        warp.registers.receive::<I>(parameter, &outside, argument);
    }
    let strand = Strand { next: callee.ops.as_ptr(), mask: lanes, frame: warp.frame };
    if warp.spend_fuel() {
        warp.end_turn(strand);
    } else {
        warp.enqueue(strand);
    }
    true
}

#[inline(always)]
fn run_return<I: Isa>(warp: &mut Warp, op: &Op, _: &mut Context) -> Step {
    let (frame, inside) = (*warp.current(), warp.registers.view());
    let parent = warp.leave_frame(warp.frame, warp.registers.mask);
    let call = Strand { next: frame.call, mask: warp.registers.mask, frame: parent };
    warp.bind(parent);
    let targets = &warp.current().routine().transfers[call.op().immediate as usize].outputs;
    for (&target, &result) in targets.iter().zip(&frame.routine().transfers[op.immediate as usize].inputs) {
        warp.registers.receive::<I>(target, &inside, result);
    }
    warp.enqueue(call.advanced());
    Step::LEAVE
}

fn stack(d: &mut Decoder, name: &str) -> Lowered {
    let ty = d.ty_among(&[Type::U32, Type::U64])?;
    let pointer = special::thread_row(d, ThreadRow::StackPointer, 0);
    d.calls.allocates = true;
    if name == "stackrestore" {
        let saved = d.input(0, Type::U32)?;
        moves::copy(d, pointer, saved);
        return Ok(());
    }
    if name == "alloca" {
        let alignment = if d.operands.len() > 2 { d.input(2, Type::U32)? } else { d.narrow(0) };
        let bytes = d.input(1, ty)?;
        d.emit(effect(allocate), &[pointer], &[pointer, bytes, alignment]);
    }
    d.output(pointer, Type::U32)
}

fn allocate(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    let frame = warp.current();
    let floor = (STACK_TOP - frame.local_bytes + frame.charged_bytes).saturating_sub(context.grid.stack_limit);
    for lane in each_lane(warp.registers.mask) {
        let [top, bytes, alignment] = [1, 2, 3].map(|slot| warp.registers.get(op.slots[slot], lane));
        let lowered = top.saturating_sub(bytes) & alignment.max(16).wrapping_neg();
        if lowered < floor.into() {
            return context.fault(warp, op, lane, FaultKind::StackOverflow, None);
        }
        warp.registers.lanes_mut::<u32>(op.slots[0])[lane] = lowered as u32;
    }
    Step::NEXT
}
