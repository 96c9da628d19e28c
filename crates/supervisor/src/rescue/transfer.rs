//! Copies one array to its file. Several threads each read, summarise and write a piece, which keeps the disk busy.

use super::gather::Gather;
use super::import::Source;
use super::protocol::{Job, Update};
use crate::agent::Agent;
use anyhow::{Context, Result, anyhow};
use culprit_case::ArrayFile;
use culprit_cuda_abi::Driver;
use culprit_cuda_abi::types::HOST_REGISTER_PORTABLE;
use culprit_os::channel::Channel;
use culprit_report::Summary;
use memmap2::MmapMut;
use std::sync::atomic::{AtomicU64, Ordering};

const PIECE_BYTES: u64 = 8 << 20;
const THREADS: usize = 6;

pub struct Transfer<'a> {
    ends: Ends<'a>,
    /// One for each thread. Mapped, so that they are aligned for direct writes.
    buffers: Vec<MmapMut>,
    /// How many of the buffers the driver has been asked to pin.
    pinned: usize,
}

#[derive(Clone, Copy)]
struct Ends<'a> {
    cuda: &'a Driver,
    agent: &'a Agent,
    supervisor: &'a Channel,
}

impl<'a> Transfer<'a> {
    pub fn new(cuda: &'a Driver, agent: &'a Agent, supervisor: &'a Channel) -> Self {
        Self { ends: Ends { cuda, agent, supervisor }, buffers: Vec::new(), pinned: 0 }
    }

    pub fn save(&mut self, job: &Job, source: Source) -> Result<Summary> {
        let threads = (job.bytes.div_ceil(PIECE_BYTES) as usize).clamp(1, THREADS);
        while self.buffers.len() < threads {
            self.buffers.push(MmapMut::map_anon(PIECE_BYTES as usize)?);
        }
        if threads > 1 && matches!(source, Source::Device { .. }) {
            for buffer in self.buffers.iter_mut().skip(self.pinned) {
                // SAFETY: the buffer lives as long as the process. Copies are only slower if this fails.
                let _ = unsafe {
                    self.ends.cuda.cuMemHostRegister_v2(
                        buffer.as_mut_ptr().cast(),
                        buffer.len(),
                        HOST_REGISTER_PORTABLE,
                    )
                };
            }
            self.pinned = self.buffers.len();
        }

        let create = if job.is_scratch { ArrayFile::in_memory } else { ArrayFile::create };
        let file = create(job.path.as_ref(), job.dtype, &job.shape, job.bytes).context("its file could not be made")?;
        let (ends, next) = (self.ends, AtomicU64::new(0));
        let gather = job.layout.as_ref().map(Gather::new).transpose()?;
        let read = |offset: u64, piece: &mut [u8]| match &gather {
            Some(gather) => {
                gather.fill(&|at, bytes| ends.read(source, at - job.parts[0].address, bytes), offset, piece)
            }
            None => ends.read(source, offset, piece),
        };
        let copy = |buffer: &mut MmapMut| {
            // A failure leaves no piece for the other threads to start.
            ends.copy_pieces(job, read, &file, &next, buffer).inspect_err(|_| next.store(job.bytes, Ordering::Relaxed))
        };
        let mut summary = Summary::default();
        std::thread::scope(|scope| {
            let workers: Vec<_> =
                self.buffers[..threads].iter_mut().map(|buffer| scope.spawn(|| copy(buffer))).collect();
            workers.into_iter().try_for_each(|worker| {
                worker.join().map_err(|_| anyhow!("the copy failed"))?.map(|part| summary.merge(part))
            })
        })?;
        file.finish().context("its file could not be written")?;
        Ok(summary)
    }
}

impl Ends<'_> {
    fn copy_pieces(
        self,
        job: &Job,
        read: impl Fn(u64, &mut [u8]) -> Result<()>,
        file: &ArrayFile,
        next: &AtomicU64,
        buffer: &mut [u8],
    ) -> Result<Summary> {
        let mut summary = Summary::default();
        loop {
            let offset = next.fetch_add(PIECE_BYTES, Ordering::Relaxed);
            let Some(left) = job.bytes.checked_sub(offset).filter(|left| *left > 0) else { return Ok(summary) };
            let piece = &mut buffer[..left.min(PIECE_BYTES) as usize];
            read(offset, piece).context("it could not be read")?;
            summary.merge(Summary::of(job.dtype, piece, offset));
            file.write(offset, piece).context("its file could not be written")?;
            self.supervisor.send(&Update::Copied(piece.len() as u64), &[])?;
        }
    }

    fn read(self, source: Source, offset: u64, piece: &mut [u8]) -> Result<()> {
        match source {
            // SAFETY: the context is ours, and `piece` has room for what is asked.
            Source::Device { context, address } => unsafe {
                self.cuda.cuCtxSetCurrent(context)?;
                Ok(self.cuda.cuMemcpyDtoH_v2(piece.as_mut_ptr(), address + offset, piece.len())?)
            },
            Source::Program { address } => {
                let copied = self.agent.read_host(address + offset, piece.len() as u64)?;
                culprit_os::files::read_at(&copied, piece, 0)
                    .map_err(|_| anyhow!("the program can no longer read it either"))
            }
        }
    }
}
