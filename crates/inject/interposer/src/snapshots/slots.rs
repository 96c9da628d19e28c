//! The shared memory that snapshots go into. It is host memory, so that the program has all of the GPU's.

use crate::contexts::Context;
use crate::driver::cuda;
use crate::process::Process;
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::HOST_REGISTER_PORTABLE;
use culprit_journal::snapshot::Piece;
use culprit_os::descriptors::Kept;
use culprit_os::sync::Mutex;
use culprit_os::{pages, shared_memory};
use std::ffi::c_void;
use std::fs::File;
use std::sync::Arc;

#[derive(Default)]
pub struct Slots(Mutex<Vec<Option<Arc<Slot>>>>);

struct Slot {
    file: Kept<File>,
    map: memmap2::MmapRaw,
}

impl Slot {
    fn at(&self, offset: usize) -> *mut c_void {
        self.map.as_mut_ptr().wrapping_add(offset).cast()
    }
}

impl Slots {
    fn get(&self, number: u64) -> Result<Arc<Slot>, Code> {
        self.0.lock().get(number as usize).cloned().flatten().ok_or(Code::INVALID_VALUE)
    }

    pub fn open(&self, bytes: u64) -> Result<(u64, File), Code> {
        let create = || {
            let file = shared_memory::sized("culprit-snapshot", bytes)?;
            let slot = Slot { map: shared_memory::map_privately(&file)?, file: Kept::new(file.try_clone()?)? };
            std::io::Result::Ok((slot, file))
        };
        let (slot, theirs) = create().or(Err(Code::OUT_OF_MEMORY))?;
        let mut slots = self.0.lock();
        slots.push(Some(Arc::new(slot)));
        Ok((slots.len() as u64 - 1, theirs))
    }

    /// Does the slow part of a slot's first use while the program still runs. Pinning goes with its context, so this
    /// is asked for each time. Copies are only slower where it fails.
    pub fn pin(&self, process: &Process, number: u64) -> Result<(), Code> {
        let slot = self.get(number)?;
        shared_memory::populate(slot.file.get().ok_or(Code::INVALID_VALUE)?, &slot.map).or(Err(Code::OUT_OF_MEMORY))?;
        // SAFETY: the slot is unregistered before it is unmapped.
        in_any_context(process, || unsafe {
            cuda().cuMemHostRegister_v2(slot.at(0), slot.map.len(), HOST_REGISTER_PORTABLE)
        })
    }

    pub fn close(&self, process: &Process, number: u64) -> Result<(), Code> {
        let slot = self.get(number)?;
        // SAFETY: the address is ours.
        in_any_context(process, || unsafe { cuda().cuMemHostUnregister(slot.at(0)) })?;
        self.0.lock()[number as usize] = None;
        Ok(())
    }

    pub fn copy(&self, process: &Process, number: u64, count: u64) -> Result<(), Code> {
        let (slot, contexts) = (self.get(number)?, process.contexts.all());
        (count as usize <= slot.map.len() / size_of::<Piece>()).then_some(()).ok_or(Code::INVALID_VALUE)?;
        // SAFETY: the table is in the slot, any bytes are a valid piece, and the supervisor leaves it alone meanwhile.
        let pieces = unsafe { std::slice::from_raw_parts_mut(slot.at(0).cast::<Piece>(), count as usize) };
        let fits = |piece: &&mut Piece| piece.offset.saturating_add(piece.bytes) <= slot.map.len() as u64;
        for piece in pieces.iter_mut().filter(fits) {
            let owner = contexts.iter().find(|context| context.handle == piece.context);
            let context = owner.or(contexts.iter().find(|context| context.device == piece.device)).or(contexts.first());
            let begun = match piece.on_host {
                0 => context.is_some_and(|context| queue_copy(context, &slot, piece).is_ok()),
                _ => copy_host(&slot, piece),
            };
            piece.copied = begun.into();
        }
        contexts.iter().try_for_each(|context| {
            // SAFETY: the gate holds back the calls that end a context, and the stream is ours.
            unsafe {
                cuda().cuCtxSetCurrent(context.handle)?;
                context.own_stream().map_or(Ok(()), |stream| cuda().cuStreamSynchronize(stream))
            }
        })
    }
}

/// Fails only during a capture, when the call is not made.
fn in_any_context(process: &Process, call: impl FnOnce() -> Result<(), Code>) -> Result<(), Code> {
    let Some(context) = process.contexts.all().pop() else { return Ok(()) };
    // SAFETY: a context leaves the list before it is destroyed.
    let enter = || unsafe { cuda().cuCtxSetCurrent(context.handle) };
    process.captures.while_none(|| _ = enter().and_then(|()| call())).ok_or(Code::CAPTURE_UNSUPPORTED)
}

fn queue_copy(context: &Context, slot: &Slot, piece: &Piece) -> Result<(), Code> {
    // SAFETY: the destination is in the slot, and the driver checks the source.
    unsafe {
        cuda().cuCtxSetCurrent(context.handle)?;
        let stream = context.own_stream().ok_or(Code::NOT_SUPPORTED)?;
        cuda().cuMemcpyDtoHAsync_v2(slot.at(piece.offset as usize).cast(), piece.address, piece.bytes as usize, stream)
    }
}

/// A program can unmap memory that it has registered.
fn copy_host(slot: &Slot, piece: &Piece) -> bool {
    slot.file.get().is_some_and(|file| pages::copy_to_file(piece.address, piece.bytes, file, piece.offset))
}
