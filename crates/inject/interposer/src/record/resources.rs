//! What a diagnosis or a replay needs to know of calls that have no hook of their own: textures, limits, contexts and modules.

use crate::invocation::Invocation;
use crate::process::Process;
use culprit_cuda_abi::types::Handle;
use culprit_cuda_abi::{Call, Role};
use culprit_journal::event::Event;
use culprit_os::sync::Mutex;
use std::collections::HashMap;

/// Values of `CUresourcetype`.
const LINEAR: u32 = 2;
const PITCH_2D: u32 = 3;

/// The start of a `CUDA_RESOURCE_DESC`: an address for linear memory, and else an array's handle.
#[repr(C)]
#[derive(Clone, Copy)]
struct Resource {
    kind: u32,
    source: u64,
}

/// The array that each texture or surface object reads from, if it is of that kind.
#[derive(Default)]
pub struct Textures(Mutex<HashMap<u64, Handle>>);

/// Call this after any call that has succeeded.
#[inline]
pub fn observe(process: &Process, invocation: &Invocation) {
    let [first, second, ..] = invocation.words;
    let arrays = || process.textures.0.lock();
    let record = |event| process.recorder.record(Some(invocation.call), event);
    match (invocation.call.role(), invocation.call) {
        (Role::LoadImage, _) => process.libraries.note_load(process, invocation.output(), second),
        (Role::LoadFile, _) => process.libraries.note_load(process, invocation.output(), 0),
        (Role::Unload, _) => process.mirrors.unload(first),
        (Role::OtherCopy, _) => process.mirrors.doubt_all(),
        (_, Call::cuCtxSetLimit) => record(Event::LimitSet { limit: first as u32, value: second }),
        (_, Call::cuCtxCreate | Call::cuCtxCreate_v2 | Call::cuCtxCreate_v3 | Call::cuCtxCreate_v4)
        | (_, Call::cuDevicePrimaryCtxRetain) => process.contexts.note_made(invocation.output()),
        (_, Call::cuTexObjectCreate | Call::cuSurfObjectCreate)
            if let Some(Resource { kind, source }) = invocation.pointee(1) =>
        {
            let (handle, memory) = (invocation.output(), matches!(kind, LINEAR | PITCH_2D).then_some(source));
            match memory {
                Some(_) => arrays().remove(&handle),
                None => arrays().insert(handle, source),
            };
            record(Event::TextureCreated { handle, memory });
        }
        (_, Call::cuTexObjectDestroy | Call::cuSurfObjectDestroy) => {
            arrays().remove(&first);
            record(Event::TextureDestroyed { handle: first });
        }
        (_, Call::cuArrayDestroy | Call::cuMipmappedArrayDestroy) => {
            let orphans: Vec<_> = arrays().extract_if(|_, array| *array == first).collect();
            orphans.into_iter().for_each(|(handle, _)| record(Event::TextureDestroyed { handle }));
        }
        _ => {}
    }
}
