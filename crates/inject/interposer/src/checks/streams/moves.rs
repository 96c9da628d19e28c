//! What a copy or a fill touches, and whether the host waits for it.

use crate::driver;
use crate::invocation::Invocation;
use crate::process::Process;
use crate::record::hooks::transfers;
use culprit_cuda_abi::Role;
use culprit_cuda_abi::types::*;
use culprit_stream_order::{Extent, Movement, Repeat, Step};

const DEVICE_ORDINAL: i32 = 9;

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Pageable,
    Pinned,
    Managed,
    Device(Ordinal),
}

pub fn describe(process: &Process, invocation: &Invocation) -> Option<Step> {
    let name = invocation.call.name();
    if !name.starts_with("cuMemcpy") && !name.starts_with("cuMemset") {
        return None;
    }
    let stream = transfers::stream_index(invocation);
    let queue = super::queue(process, invocation, stream.map_or(0, |index| invocation.words[index]))?;
    let movement = movement(invocation).unwrap_or_default();
    if movement.written.or(movement.read).is_some_and(|extent| extent.is_empty()) {
        return None;
    }
    let place = |extent: Option<Extent>| extent.map(|extent| place(process, extent.start));
    let (to, from) = (place(movement.written), place(movement.read));
    // The driver need not say what a variable's address is.
    let to = to.filter(|to| *to != Place::Pageable || !name.contains("toD"));
    let crosses_devices = matches!((to, from), (Some(Place::Device(to)), Some(Place::Device(from))) if to != from);
    if (crosses_devices && queue.stream.handle == STREAM_LEGACY) || (name.ends_with("Peer") && stream.is_none()) {
        return Some(Step::Drained);
    }
    // As the driver API's manual has it. It lets a copy from pageable memory return once the bytes are staged, but
    // that copy has waited for the stream first.
    let waits = match stream {
        None => [to, from].into_iter().flatten().any(|place| !matches!(place, Place::Device(_))) || name.contains('H'),
        Some(_) => to == Some(Place::Pageable) || (to == Some(Place::Pinned) && from.is_some_and(Place::is_host)),
    };
    // The attributes start with the order of the reads, which may come before the stream gets to the copy.
    let reads_early = invocation.call.role() == Role::CopyWithAttributes
        && invocation.pointee(3).is_some_and(|order: u32| order != SOURCE_ACCESS_IN_STREAM_ORDER);
    Some(Step::Move { queue, movement: Movement { read: movement.read.filter(|_| !reads_early), ..movement }, waits })
}

impl Place {
    fn is_host(self) -> bool {
        matches!(self, Self::Pageable | Self::Pinned)
    }
}

fn place(process: &Process, address: Address) -> Place {
    let get = |attribute| driver::pointer_attribute(address, attribute);
    match get(pointer_attribute::MEMORY_TYPE) {
        Err(_) => Place::Pageable,
        _ if process.managed.holds(address) || get(pointer_attribute::IS_MANAGED).is_ok_and(|is| is != 0) => {
            Place::Managed
        }
        Ok(kind) if kind == u64::from(MEMORY_TYPE_HOST) => Place::Pinned,
        Ok(_) => Place::Device(get(DEVICE_ORDINAL).unwrap_or_default() as Ordinal),
    }
}

/// Whether it is a copy that the driver may make with the processor.
pub fn is_within_host(movement: &Movement) -> bool {
    let kind = |extent: Extent| driver::pointer_attribute(extent.start, pointer_attribute::MEMORY_TYPE);
    let is_host = |extent| !kind(extent).is_ok_and(|kind| kind != u64::from(MEMORY_TYPE_HOST));
    driver::relaxed(|| [movement.written, movement.read].into_iter().all(|side| side.is_some_and(is_host)))
}

pub fn movement(invocation: &Invocation) -> Option<Movement> {
    let [address, second, third, fourth, fifth, ..] = invocation.words;
    let name = invocation.call.name().trim_end_matches("Async");
    if let Some(kind) = name.strip_prefix("cuMemsetD") {
        let element = kind.trim_start_matches("2D").parse::<u64>().ok()? / 8;
        return Some(match kind.starts_with("2D") {
            true => fill(address, third as u32, element, fourth, Repeat { count: fifth, pitch: second }),
            false => fill(address, second as u32, element, third, Repeat::ONCE),
        });
    }
    Some(match invocation.call.role() {
        Role::Copy2D | Role::Copy2DAsync => {
            let Copy2D { source, destination, width_bytes, height } = invocation.pointee(0)?;
            let (source, destination) = (transfers::volume(source), transfers::volume(destination));
            copy(Copy3D { source, destination, width_bytes, height, depth: 1 })
        }
        // `CUDA_MEMCPY3D_PEER` has the same layout.
        Role::Copy3D | Role::Copy3DAsync => copy(invocation.pointee(0)?),
        _ if name == "cuMemcpy3DPeer" => copy(invocation.pointee(0)?),
        _ => {
            let transfer = transfers::describe(invocation)?;
            let [written, read] = [transfer.destination, transfer.source]
                .map(|region| region.map(|region| Extent::linear(region.address, region.span)));
            Movement { written, read, pattern: None }
        }
    })
}

/// `rows` of `count` elements of `element` bytes.
pub fn fill(start: Address, value: u32, element: u64, count: u64, rows: Repeat) -> Movement {
    let pattern = match element {
        1 => u32::from(value as u8) * 0x0101_0101,
        2 => u32::from(value as u16) * 0x0001_0001,
        _ => value,
    };
    let written = Extent { start, width: count.saturating_mul(element), rows, layers: Repeat::ONCE };
    Movement { written: Some(written), read: None, pattern: Some(pattern) }
}

pub fn copy(Copy3D { source, destination, width_bytes, height, depth }: Copy3D) -> Movement {
    let extent = |side: Volume| {
        let base = match side.memory_type {
            MEMORY_TYPE_ARRAY => return None,
            MEMORY_TYPE_HOST => side.host,
            _ => side.device,
        };
        let (rows, layer) = (Repeat { count: height, pitch: side.pitch }, side.pitch.wrapping_mul(side.height));
        let offsets = [side.x_bytes, side.y.wrapping_mul(side.pitch), side.z.wrapping_mul(layer)];
        let start = offsets.into_iter().fold(base, u64::wrapping_add);
        Some(Extent { start, width: width_bytes, rows, layers: Repeat { count: depth, pitch: layer } })
    };
    Movement { written: extent(destination), read: extent(source), pattern: None }
}
