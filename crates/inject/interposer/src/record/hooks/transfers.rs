//! Copies and fills.

use super::waits;
use crate::invocation::Invocation;
use crate::process::Process;
use crate::{contexts, driver};
use culprit_cuda_abi::types::{self, Address, MEMORY_TYPE_ARRAY, MEMORY_TYPE_DEVICE, MEMORY_TYPE_HOST, Plane, Volume};
use culprit_cuda_abi::{Code, Role};
use culprit_journal::event::{Event, Region, Scope, Side, Transfer};

pub fn copy(process: &'static Process, invocation: &Invocation) -> Code {
    let since = process.recorder.position();
    let code = invocation.forward();
    if !code.is_ok() {
        return code;
    }
    let role = invocation.call.role();
    if matches!(role, Role::CopyToHost | Role::CopyToDevice | Role::CopyUnified | Role::Copy2D | Role::Copy3D) {
        // These wait for the default stream, so a fault must come out here. Only a copy to the host is sure to wait.
        let context = driver::current_context();
        if let Err(code) = waits::confirm(process, context, None) {
            return code;
        }
        if role == Role::CopyToHost {
            let scope = Scope::Stream(contexts::stream(context, invocation.stream(0)));
            process.recorder.note(None, Event::Waited { scope, since });
        }
    }
    if let Some(transfer) = describe(invocation) {
        process.recorder.record(Some(invocation.call), Event::Copied(transfer));
    }
    code
}

/// What a copy or a fill was asked to move. Absent for other calls.
pub fn describe(invocation: &Invocation) -> Option<Transfer> {
    use Role::*;
    let [first, second, third, _, fifth, ..] = invocation.words;
    let linear = |to: Address, to_side, from: Address, from_side, bytes| Transfer {
        destination: Some(Region { address: to, span: bytes, declared: to_side }),
        source: Some(Region { address: from, span: bytes, declared: from_side }),
        bytes,
    };
    let (host, device) = (Some(Side::Host), Some(Side::Device));
    let fill = |width: u64| Transfer { source: None, ..linear(first, device, 0, None, third.saturating_mul(width)) };
    Some(match invocation.call.role() {
        CopyToDevice | CopyToDeviceAsync => linear(first, device, second, host, third),
        CopyToHost | CopyToHostAsync => linear(first, host, second, device, third),
        CopyOnDevice | CopyOnDeviceAsync => linear(first, device, second, device, third),
        CopyUnified | CopyUnifiedAsync | CopyWithAttributes => linear(first, None, second, None, third),
        CopyPeer | CopyPeerAsync => linear(first, device, third, device, fifth),
        Fill8 => fill(1),
        Fill16 => fill(2),
        Fill32 => fill(4),
        Copy2D | Copy2DAsync => {
            let copy: types::Copy2D = invocation.pointee(0)?;
            boxes(volume(copy.destination), volume(copy.source), [copy.width_bytes, copy.height, 1])
        }
        Copy3D | Copy3DAsync => {
            let copy: types::Copy3D = invocation.pointee(0)?;
            boxes(copy.destination, copy.source, [copy.width_bytes, copy.height, copy.depth])
        }
        _ => return None,
    })
}

/// Which argument of a copy or a fill is the stream. A synchronous call has none.
pub fn stream_index(invocation: &Invocation) -> Option<usize> {
    let newer = usize::from(invocation.call.symbol().contains("_v2"));
    Some(match invocation.call.name().strip_suffix("Async")? {
        "cuMemcpy2D" | "cuMemcpy3D" | "cuMemcpy3DPeer" => 1,
        "cuMemcpy3DWithAttributes" => 2,
        "cuMemcpyAtoH" | "cuMemcpyHtoA" | "cuMemcpyWithAttributes" => 4,
        "cuMemcpyPeer" | "cuMemsetD2D8" | "cuMemsetD2D16" | "cuMemsetD2D32" => 5,
        "cuMemcpy3DBatch" => 4 - newer,
        "cuMemcpyBatch" => 8 - newer,
        _ => 3,
    })
}

pub fn volume(Plane { x_bytes, y, memory_type, host, device, array, pitch }: Plane) -> Volume {
    Volume { x_bytes, y, z: 0, level: 0, memory_type, host, device, array, reserved: 0, pitch, height: 0 }
}

fn boxes(destination: Volume, source: Volume, [width, height, depth]: [u64; 3]) -> Transfer {
    let region = |side: Volume| {
        let offset = |x: u64, y: u64, z: u64| {
            z.saturating_mul(side.height).saturating_add(y).saturating_mul(side.pitch).saturating_add(x)
        };
        let (start, declared) = match side.memory_type {
            MEMORY_TYPE_ARRAY => return None,
            MEMORY_TYPE_HOST => (side.host, Some(Side::Host)),
            MEMORY_TYPE_DEVICE => (side.device, Some(Side::Device)),
            _ => (side.device, None),
        };
        let address = start.wrapping_add(offset(side.x_bytes, side.y, side.z));
        Some(Region { address, span: offset(width, height.saturating_sub(1), depth.saturating_sub(1)), declared })
    };
    let bytes = width.saturating_mul(height).saturating_mul(depth);
    Transfer { destination: region(destination), source: region(source), bytes }
}
