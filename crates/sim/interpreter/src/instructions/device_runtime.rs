//! The part of the CUDA runtime that kernels call: to launch kernels, and to steer a graph.

use super::control::effect;
use super::formula::scalar;
use super::{memory, moves, system};
use crate::code::{Class, LANES, Op, Step, each_lane};
use crate::decode::{Address, Decoder, Limit, Lowered, Value};
use crate::machine::{Context, Via, Warp};
use crate::{Child, Kernel};

const OUT_OF_MEMORY: u64 = 2;
const INVALID_CONFIGURATION: u32 = 9;
const INVALID_DEVICE_FUNCTION: u32 = 98;

const MAX_THREADS: u64 = 1024;
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
const MAX_SHARED_BYTES: u32 = 227 << 10;

/// Children run in turn, so one handle serves for all streams and events. It is none of the named streams.
const HANDLE: u64 = 0x100;

/// The call's name without the decoration that the headers give it.
pub fn plain_name(name: &str) -> Option<&str> {
    let rest = ["__cudaCDP2", "cuda", "cnp"].iter().find_map(|prefix| name.strip_prefix(prefix))?;
    Some(rest.trim_end_matches("_ptsz"))
}

/// Whether it is a function of `libcudadevrt`, whose PTX only passes the call on to the driver's private ones.
pub fn is_replaced(name: &str) -> bool {
    name.starts_with("__cudaCDP2")
}

fn store(d: &mut Decoder, pointer: Value, bytes: u32, value: Value) -> Lowered<Value> {
    let base = moves::resize(d, pointer, Class::Wide, false)?;
    let value = moves::resize(d, value, if bytes > 4 { Class::Wide } else { Class::Narrow }, false)?;
    memory::store(d, Address { via: Via::Generic, base, offset: 0 }, bytes, &[value]);
    Ok(d.narrow(0))
}

/// Gives the call's result.
pub fn call(d: &mut Decoder, name: &str, arguments: &[Value]) -> Lowered<Value> {
    Ok(match (plain_name(name).unwrap_or_default(), arguments) {
        ("GetParameterBufferV2", &[function, grid, grid_z, block, block_z, shared]) => {
            let depths = [grid_z, block_z].map(|z| moves::field(d, z, 0, 32));
            let depths = moves::pack(d, &depths, 32)[0];
            d.compute(effect(prepare), Class::Wide, &[function, grid, block, depths, shared])
        }
        ("LaunchDeviceV2", [_, _]) => d.compute(effect(launch), Class::Narrow, arguments),
        ("GetLastError", []) => d.compute(effect(last_error::<true>), Class::Narrow, &[]),
        ("PeekAtLastError", []) => d.compute(effect(last_error::<false>), Class::Narrow, &[]),
        ("StreamCreateWithFlags" | "EventCreateWithFlags", &[out, _]) => {
            let handle = d.constant(Class::Wide, HANDLE);
            store(d, out, 8, handle)?
        }
        ("StreamDestroy" | "StreamWaitEvent" | "EventRecord" | "EventRecordWithFlags" | "EventDestroy", _) => {
            d.narrow(0)
        }
        ("Malloc", &[out, bytes]) => {
            let block = d.compute(effect(system::allocate), Class::Wide, &[bytes]);
            store(d, out, 8, block)?;
            d.apply(scalar(Class::Narrow, |[block, ..], _| OUT_OF_MEMORY * u64::from(block == 0)), &[block])
        }
        ("Free", [_]) => {
            d.compute(effect(system::free), Class::Wide, arguments);
            d.narrow(0)
        }
        // The driver makes a condition's handle the address of its value.
        ("GraphSetConditional", &[handle, value]) => store(d, handle, 4, value)?,
        _ => return Err(Limit::Feature(format!("the device runtime's call `{name}`"))),
    })
}

fn each_thread(warp: &mut Warp, op: &Op, context: &Context, answer: impl Fn([u64; 5], [[u32; 3]; 2]) -> u64) -> Step {
    let mut answers = [0; LANES];
    for lane in each_lane(warp.registers.mask) {
        let inputs = [1, 2, 3, 4, 5].map(|slot| warp.registers.get(op.slots[slot], lane));
        answers[lane] = answer(inputs, [context.block, warp.thread(lane)]);
    }
    warp.registers.set_each(op.slots[0], &answers);
    Step::NEXT
}

/// Gives null for what is no kernel.
fn prepare(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    let module = context.grid.module;
    each_thread(warp, op, context, |[function, grid, block, depths, shared], thread| {
        let mut children = context.grid.children.lock();
        let Some(kernel) = module.kernel_at(function) else {
            children.errors.insert(thread, INVALID_DEVICE_FUNCTION);
            return 0;
        };
        let extent = |both: u64, z: u64| [both as u32, (both >> 32) as u32, z as u32];
        let (grid, block) = (extent(grid, depths), extent(block, depths >> 32));
        let Kernel { parameter_bytes, .. } = module.program().kernels()[kernel.0];
        let child = Child { kernel, grid, block, dynamic_shared_bytes: shared as u32, arguments: Vec::new() };
        children.prepare(child, parameter_bytes as usize)
    })
}

fn is_possible(child: &Child) -> bool {
    let within = |extent: [u32; 3], most: [u32; 3]| (0..3).all(|axis| (1..=most[axis]).contains(&extent[axis]));
    within(child.grid, MAX_GRID)
        && within(child.block, MAX_BLOCK)
        && child.block.map(u64::from).iter().product::<u64>() <= MAX_THREADS
        && child.dynamic_shared_bytes <= MAX_SHARED_BYTES
}

fn launch(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    each_thread(warp, op, context, |[arguments, stream, ..], thread| {
        let mut children = context.grid.children.lock();
        if !children.prepared(arguments).is_some_and(is_possible) {
            children.errors.insert(thread, INVALID_CONFIGURATION);
            return INVALID_CONFIGURATION.into();
        }
        children.launch(arguments, stream);
        0
    })
}

fn last_error<const CLEARS: bool>(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    each_thread(warp, op, context, |_, thread| {
        let errors = &mut context.grid.children.lock().errors;
        if CLEARS { errors.remove(&thread) } else { errors.get(&thread).copied() }.unwrap_or(0).into()
    })
}
