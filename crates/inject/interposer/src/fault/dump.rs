//! Has the driver write a core dump on a fault, and takes it in.
//!
//! The GPU stands still while the dump is written. Afterwards it runs whatever was queued behind the faulting kernel
//! for some tens of milliseconds, which overwrites the evidence. So the dump goes through a pipe, and its last page is
//! left unread until the supervisor has saved the arrays. The reader is in this process, so that a killed supervisor
//! cannot leave the driver blocked.

use crate::driver::{self, cuda};
use crate::process::Process;
use culprit_cuda_abi::image;
use culprit_cuda_abi::types::core_dump;
use culprit_journal::event::NoDump;
use culprit_journal::{DumpStage, RescueStage, dumps};
use culprit_os::descriptors::{Kept, NarrowPipe, out_of_the_way};
use std::ffi::c_void;
use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

const ELF_HEADER_BYTES: u64 = image::ELF_HEADER_BYTES as u64;

pub struct Dumps {
    /// The supervisor reads the dump from here. It is memory, so it leaves nothing behind.
    file: Kept<File>,
    enabled: AtomicBool,
    /// Our own writing end of the pipe, which keeps the reader from seeing its end before the driver has opened it.
    idle_writer: OnceLock<Kept<File>>,
}

impl Dumps {
    pub fn new(file: Kept<File>) -> Self {
        Self { file, enabled: false.into(), idle_writer: OnceLock::new() }
    }

    pub fn are_on(&self) -> bool {
        self.enabled.load(Ordering::Relaxed)
    }

    /// Asks for a dump on any fault. Call it after `cuInit`, before the first context.
    pub fn enable(&self, process: &'static Process) -> Result<(), NoDump> {
        dumps::check_possible(|| driver::library().is_some_and(dumps::lacks_back_end))?;
        let path = self.start_reader(process).or(Err(NoDump::Unsupported))? + "\0";
        // Constant banks must be skipped along with global memory, or the driver stops writing halfway.
        let flags = core_dump::SKIP_NONRELOCATED_IMAGES
            | core_dump::SKIP_GLOBAL_MEMORY
            | core_dump::SKIP_CONSTANT_BANKS
            | core_dump::SKIP_SHARED_MEMORY
            | core_dump::SKIP_ABORT;
        let set = |attribute, value: *const c_void, mut bytes: usize| {
            // SAFETY: each call below passes a value of that size.
            unsafe { cuda().cuCoredumpSetAttributeGlobal(attribute, value, &mut bytes) }.or(Err(NoDump::Unsupported))
        };
        let set_flags = |flags: u32| set(core_dump::GENERATION_FLAGS, (&raw const flags).cast(), size_of_val(&flags));
        // CUDA 12.5 has no flag for them.
        set_flags(flags).or_else(|_| set_flags(flags & !core_dump::SKIP_CONSTANT_BANKS))?;
        set(core_dump::FILE, path.as_ptr().cast(), path.len())?;
        set(core_dump::ENABLE_ON_EXCEPTION, std::ptr::from_ref(&true).cast(), size_of::<bool>())?;
        self.enabled.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Gives the path that the driver should write to.
    fn start_reader(&self, process: &'static Process) -> io::Result<String> {
        let NarrowPipe { reader: mut pipe, path, capacity } = NarrowPipe::new()?;
        let _ = self.idle_writer.set(Kept::new(File::options().write(true).open(&path)?)?);
        let reopened = path.clone();
        culprit_os::threads::spawn_without_signals(move || {
            let (header, mut first) = (process.recorder.journal.header(), [0]);
            // The pipe ends, or is another file by now, only if the program has closed our descriptors.
            let is_ours = || process.dumps.idle_writer.get().and_then(Kept::get).is_some();
            if !is_ours() || pipe.read_exact(&mut first).is_err() || !is_ours() {
                return;
            }
            let _ = process.dumps.take_in(process, first.into(), &mut pipe, capacity);
            culprit_os::signals::teardown::guard_exit();
            header.advance_dump(DumpStage::Ended);
            process.recorder.supervisor.ring();
            // Another context may fault too. Its dump is not wanted, but must not block.
            let _writer = File::options().write(true).open(reopened).map(out_of_the_way);
            let _ = io::copy(&mut *pipe, &mut io::sink());
        })?;
        Ok(path)
    }

    /// `start` is the dump's first byte.
    fn take_in(&self, process: &Process, mut start: Vec<u8>, pipe: &mut File, capacity: u64) -> io::Result<()> {
        let header = process.recorder.journal.header();
        header.advance_dump(DumpStage::Begun);
        process.recorder.supervisor.ring();
        self.idle_writer.get().into_iter().for_each(Kept::close);

        let mut file = self.file.get().ok_or(io::ErrorKind::NotFound)?;
        pipe.take(ELF_HEADER_BYTES - 1).read_to_end(&mut start)?;
        file.write_all(&start)?;
        if copy_all_but(capacity + 1, &start, pipe, file).is_some() {
            header.advance_dump(DumpStage::Paused);
            super::wait_for(process, RescueStage::Saved);
        }
        io::copy(pipe, &mut file).map(drop)
    }

    /// For a forked child, whose copy of the pipe's writing end would hide the end of the parent's dump.
    pub fn close(&self) {
        self.idle_writer.get().into_iter().chain([&self.file]).for_each(Kept::close);
    }
}

/// Copies the rest of the dump that begins with `header`, less its last `spare` bytes. The section table comes last.
fn copy_all_but(spare: u64, header: &[u8], pipe: &mut File, mut file: &File) -> Option<()> {
    let number = |bytes: &[u8], at: usize, width: usize| {
        Some(bytes.get(at..at + width)?.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    };
    let copy =
        move |pipe: &mut File, bytes| (io::copy(&mut pipe.take(bytes), &mut { file }).ok()? == bytes).then_some(());
    header.starts_with(&image::ELF_MAGIC).then_some(())?;
    let (table, entry_bytes, count) = (number(header, 40, 8)?, number(header, 58, 2)?, number(header, 60, 2)?);
    let body = table.checked_sub(ELF_HEADER_BYTES)?;
    if count != 0 {
        return copy(pipe, body.checked_add(count * entry_bytes)?.checked_sub(spare)?);
    }
    // A table too long for the header to count gives its length in its first entry.
    copy(pipe, body)?;
    let mut first = Vec::new();
    pipe.take(entry_bytes).read_to_end(&mut first).ok()?;
    let count = number(&first, 32, 8);
    file.write_all(&first).ok()?;
    copy(pipe, count?.checked_sub(1)?.checked_mul(entry_bytes)?.checked_sub(spare)?)
}
