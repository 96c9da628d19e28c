//! The shared memory that snapshots go into. It is host memory, so that the program has all of the GPU's.

use crate::contexts::Context;
use crate::descriptors::Kept;
use crate::driver::cuda;
use crate::process::Process;
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::HOST_REGISTER_PORTABLE;
use culprit_journal::snapshot::Piece;
use rustix::fs::{FallocateFlags, MemfdFlags};
use std::ffi::c_void;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Memory is made ready in steps of this size, each of which holds up the program's own page faults only briefly.
const STEP_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Slots(Mutex<Vec<Option<Arc<Slot>>>>);

struct Slot {
    file: Kept<File>,
    start: usize,
    bytes: usize,
}

impl Slot {
    fn at(&self, offset: usize) -> *mut c_void {
        (self.start + offset) as _
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no job is using it.
        unsafe { libc::munmap(self.at(0), self.bytes) };
    }
}

impl Slots {
    fn lock(&self) -> MutexGuard<'_, Vec<Option<Arc<Slot>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get(&self, number: u64) -> Result<Arc<Slot>, Code> {
        self.lock().get(number as usize).cloned().flatten().ok_or(Code::INVALID_VALUE)
    }

    pub fn open(&self, bytes: u64) -> Result<(u64, OwnedFd), Code> {
        let create = || {
            let file = File::from(rustix::fs::memfd_create("culprit-snapshot", MemfdFlags::CLOEXEC).ok()?);
            file.set_len(bytes).ok()?;
            let (theirs, bytes) = (file.try_clone().ok()?, bytes as usize);
            // SAFETY: this makes a new mapping, and advises on that alone.
            unsafe {
                let access = libc::PROT_READ | libc::PROT_WRITE;
                let start = libc::mmap(std::ptr::null_mut(), bytes, access, libc::MAP_SHARED, file.as_raw_fd(), 0);
                (start != libc::MAP_FAILED).then_some(())?;
                libc::madvise(start, bytes, libc::MADV_DONTDUMP);
                libc::madvise(start, bytes, libc::MADV_DONTFORK);
                Some((Slot { file: Kept::new(file).ok()?, start: start as usize, bytes }, theirs))
            }
        };
        let (slot, theirs) = create().ok_or(Code::OUT_OF_MEMORY)?;
        let mut slots = self.lock();
        slots.push(Some(Arc::new(slot)));
        Ok((slots.len() as u64 - 1, theirs.into()))
    }

    /// Does the slow part of a slot's first use while the program still runs. Pinning goes with its context, so this
    /// is asked for each time. Copies are only slower where it fails.
    pub fn pin(&self, process: &Process, number: u64) -> Result<(), Code> {
        let slot = self.get(number)?;
        rustix::fs::fallocate(
            slot.file.get().ok_or(Code::INVALID_VALUE)?,
            FallocateFlags::empty(),
            0,
            slot.bytes as u64,
        )
        .or(Err(Code::OUT_OF_MEMORY))?;
        for offset in (0..slot.bytes).step_by(STEP_BYTES) {
            // SAFETY: the range is in our mapping.
            unsafe { libc::madvise(slot.at(offset), STEP_BYTES.min(slot.bytes - offset), libc::MADV_POPULATE_WRITE) };
        }
        // SAFETY: the slot is unregistered before it is unmapped.
        in_any_context(process, || unsafe {
            cuda().cuMemHostRegister_v2(slot.at(0), slot.bytes, HOST_REGISTER_PORTABLE)
        })
    }

    pub fn close(&self, process: &Process, number: u64) -> Result<(), Code> {
        let slot = self.get(number)?;
        // SAFETY: the address is ours.
        in_any_context(process, || unsafe { cuda().cuMemHostUnregister(slot.at(0)) })?;
        self.lock()[number as usize] = None;
        Ok(())
    }

    pub fn copy(&self, process: &Process, number: u64, count: u64) -> Result<(), Code> {
        let (slot, contexts) = (self.get(number)?, process.contexts.all());
        (count as usize <= slot.bytes / size_of::<Piece>()).then_some(()).ok_or(Code::INVALID_VALUE)?;
        // SAFETY: the table is in the slot, any bytes are a valid piece, and the supervisor leaves it alone meanwhile.
        let pieces = unsafe { std::slice::from_raw_parts_mut(slot.at(0).cast::<Piece>(), count as usize) };
        let fits = |piece: &&mut Piece| piece.offset.saturating_add(piece.bytes) <= slot.bytes as u64;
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

/// Lets the kernel do the reading, since a program can unmap memory that it has registered.
fn copy_host(slot: &Slot, piece: &Piece) -> bool {
    let (Some(file), mut done) = (slot.file.get(), 0) else { return false };
    while done < piece.bytes {
        let (from, to) = (piece.address.wrapping_add(done), piece.offset + done);
        // SAFETY: `pwrite` checks the range itself.
        match unsafe { libc::pwrite(file.as_raw_fd(), from as _, (piece.bytes - done) as _, to as _) } {
            ..=0 => return false,
            written => done += written as u64,
        }
    }
    true
}
