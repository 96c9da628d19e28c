//! Kernel launches: the hot path.

use crate::contexts;
use crate::driver::cuda;
use crate::invocation::Invocation;
use crate::process::Process;
use culprit_cuda_abi::launch::Shape;
use culprit_cuda_abi::types::{Handle, KernelNode, LaunchConfig, function_attribute, launch_extra};
use culprit_cuda_abi::{Code, Role, answer};
use culprit_journal::event::{Detail, Event, KernelNeeds, Launch, Queue};
use std::sync::atomic::Ordering;

/// The most argument bytes that a kernel can take.
const MAX_ARGUMENT_BYTES: usize = 32 << 10;

pub fn launch(process: &'static Process, invocation: &Invocation) -> Code {
    let Some((node, stream)) = decode(invocation) else { return invocation.forward() };
    // SAFETY: the driver is about to read the same pointers.
    let launch = unsafe { read(process, &node) };
    crate::torch::locals::name(process, || launch.words());
    if process.captures.includes(stream) {
        process.recorder.record(Some(invocation.call), Event::Captured(launch));
        return invocation.forward();
    }
    process.contexts.in_context_of(node.function, stream, || {
        submit(process, invocation, stream, |queue| Event::Launched { launch, queue })
    })
}

/// Records work, queues it, and follows it with a marker.
pub fn submit(process: &Process, invocation: &Invocation, stream: Handle, event: impl FnOnce(Queue) -> Event) -> Code {
    let context = process.contexts.enter();
    let marker = context.as_ref().and_then(|context| process.markers.next(process, context));
    let (number, header) = (marker.as_ref().map(|marker| marker.number), process.recorder.journal.header());
    let announce_submission = || {
        let later = |known: u32| number.filter(|number| number.wrapping_sub(known) as i32 > 0);
        let _ = header.submitted.fetch_update(Ordering::Relaxed, Ordering::Relaxed, later);
    };
    if process.markers.launches_block {
        announce_submission();
    }
    let queue = Queue {
        stream: contexts::stream(context.as_ref().map_or(0, |context| context.handle), stream),
        device: context.as_ref().map_or(0, |context| context.device),
        marker: marker.as_ref().map_or(0, |marker| marker.number),
    };
    let event = event(queue);
    match &event {
        Event::Launched { launch, .. } => {
            process.mirrors.before_launch(process, queue.stream.context, launch, stream);
            process.full_card.before_launch(process, launch, queue.stream, stream);
        }
        Event::GraphLaunched { graph, .. } => process.mirrors.before_graph(process, *graph, stream),
        _ => {}
    }
    process.recorder.record(Some(invocation.call), event);
    let code = invocation.forward();
    if let Some(context) = context {
        // Counted once it is queued, so that a wait that began earlier cannot take it for finished.
        context.launches.fetch_add(1, Ordering::Relaxed);
    }
    announce_submission();

    if let Some(marker) = marker
        && code.is_ok()
        && !marker.queue(stream)
    {
        process.recorder.note(None, Event::MarkerLost(marker.number));
    }
    code
}

/// A launch call's arguments, in the form that graph nodes have, and its stream.
pub fn decode(invocation: &Invocation) -> Option<(KernelNode, Handle)> {
    let role = invocation.call.role();
    let (function, config, parameters, extra) = if role == Role::LaunchEx {
        let [_, function, parameters, extra, ..] = invocation.words;
        (function, invocation.pointee::<LaunchConfig>(0)?, parameters, extra)
    } else {
        let [function, gx, gy, gz, x, y, z, shared_bytes, stream, parameters, extra, ..] = invocation.words;
        let [grid, block] = [[gx, gy, gz], [x, y, z]].map(|sizes| sizes.map(|size| size as u32));
        let config = LaunchConfig { grid, block, shared_bytes: shared_bytes as u32, stream };
        (function, config, parameters, if role == Role::Launch { extra } else { 0 })
    };
    let LaunchConfig { grid, block, shared_bytes, stream } = config;
    let node = KernelNode { function, grid, block, shared_bytes, parameters: parameters as _, extra: extra as _ };
    (function != 0).then_some((node, invocation.stream(stream)))
}

pub fn shape(node: &KernelNode) -> Shape {
    Shape { grid: node.grid, block: node.block, shared_bytes: node.shared_bytes }
}

/// Copies a launch's arguments.
///
/// # Safety
/// `node`'s pointers are null or as the driver requires them.
pub unsafe fn read(process: &Process, node: &KernelNode) -> Launch {
    let layout = process.kernels.layout(process, node.function);
    let mut arguments = Vec::new();
    if !node.parameters.is_null() {
        arguments.reserve_exact(layout.last().map_or(0, |last| (last.offset + last.bytes) as usize));
        for (index, parameter) in layout.iter().enumerate() {
            // SAFETY: there is a pointer for each of the kernel's parameters, to a value of its size.
            unsafe {
                let value = node.parameters.add(index).read().cast::<u8>();
                if value.is_null() {
                    break;
                }
                arguments.resize(parameter.offset as usize, 0);
                arguments.extend_from_slice(std::slice::from_raw_parts(value, parameter.bytes as usize));
            }
        }
    } else if !node.extra.is_null() {
        // SAFETY: the caller's promise.
        arguments.extend_from_slice(unsafe { packed_arguments(node.extra) });
    }
    Launch { kernel: node.function, shape: shape(node), arguments }
}

/// # Safety
/// `extra` is a list of keys and values that ends as the driver requires, and outlives the result.
pub unsafe fn packed_arguments<'a>(mut extra: *const usize) -> &'a [u8] {
    let (mut start, mut length) = (std::ptr::null::<u8>(), std::ptr::null::<usize>());
    // SAFETY: the caller's promise.
    unsafe {
        loop {
            match extra.read() {
                launch_extra::BUFFER_POINTER => start = extra.add(1).read() as _,
                launch_extra::BUFFER_SIZE => length = extra.add(1).read() as _,
                _ => break,
            }
            extra = extra.add(2);
        }
        match length.as_ref() {
            Some(&length) if !start.is_null() && length <= MAX_ARGUMENT_BYTES => {
                std::slice::from_raw_parts(start, length)
            }
            _ => &[],
        }
    }
}

/// What a launch that the driver refused asked for, and what its kernel needs.
pub fn rejected(invocation: &Invocation) -> Option<Detail> {
    let (node, _) = decode(invocation)?;
    Some(Detail::Launch { kernel: node.function, shape: shape(&node), needs: needs(&node) })
}

fn needs(node: &KernelNode) -> Option<KernelNeeds> {
    use function_attribute::*;
    // SAFETY: the driver has just looked at this handle, and the pointers are to locals.
    unsafe {
        let function = answer(|out| cuda().cuKernelGetFunction(out, node.function)).unwrap_or(node.function);
        let get = |attribute| answer(|out| cuda().cuFuncGetAttribute(out, attribute, function)).ok().map(|n| n as u32);
        let threads = node.block.iter().try_fold(1i32, |threads, size| threads.checked_mul(i32::try_from(*size).ok()?));
        let resident_blocks = threads.and_then(|threads| {
            let shared = node.shared_bytes as usize;
            answer(|out| cuda().cuOccupancyMaxActiveBlocksPerMultiprocessor(out, function, threads, shared)).ok()
        });
        Some(KernelNeeds {
            registers: get(REGISTERS)?,
            max_threads: get(MAX_THREADS_PER_BLOCK)?,
            static_shared_bytes: get(STATIC_SHARED_BYTES)?,
            max_dynamic_shared_bytes: get(MAX_DYNAMIC_SHARED_BYTES)?,
            resident_blocks: resident_blocks.map(|blocks| blocks as u32),
        })
    }
}
