//! Copies one array to its file. Several threads each read, summarise and write a piece, which keeps the disk busy.

use super::gather::Gather;
use super::import::{Importer, Source};
use super::protocol::{Job, Update};
use anyhow::{Context, Result, anyhow};
use culprit_case::ArrayFile;
use culprit_cuda_abi::types::HOST_REGISTER_PORTABLE;
use culprit_os::channel::Channel;
use culprit_report::Summary;
use memmap2::MmapMut;
use std::sync::atomic::{AtomicU64, Ordering};

const PIECE_BYTES: u64 = 8 << 20;
const THREADS: usize = 6;

#[derive(Default)]
pub struct Transfer {
    /// One for each thread. Mapped, so that they are aligned for direct writes.
    buffers: Vec<MmapMut>,
    /// How many of the buffers the driver has been asked to pin.
    pinned: usize,
}

impl Transfer {
    pub fn save(&mut self, job: &Job, source: Source, importer: &Importer, supervisor: &Channel) -> Result<Summary> {
        let threads = (job.bytes.div_ceil(PIECE_BYTES) as usize).clamp(1, THREADS);
        while self.buffers.len() < threads {
            self.buffers.push(MmapMut::map_anon(PIECE_BYTES as usize)?);
        }
        if threads > 1 && matches!(source, Source::Device { .. }) {
            for buffer in self.buffers.iter_mut().skip(self.pinned) {
                let (start, bytes) = (buffer.as_mut_ptr().cast(), buffer.len());
                // SAFETY: the buffer lives as long as the process. Copies are only slower if this fails.
                let _ = unsafe { importer.cuda.cuMemHostRegister_v2(start, bytes, HOST_REGISTER_PORTABLE) };
            }
            self.pinned = self.buffers.len();
        }

        let create = if job.is_scratch { ArrayFile::in_memory } else { ArrayFile::create };
        let file = create(job.path.as_ref(), job.dtype, &job.shape, job.bytes).context("its file could not be made")?;
        let next = AtomicU64::new(0);
        let gather = job.layout.as_ref().map(Gather::new).transpose()?;
        let read_at = |address: u64, bytes: &mut [u8]| importer.read(source, address - job.parts[0].address, bytes);
        let read = |offset: u64, piece: &mut [u8]| match &gather {
            Some(gather) => gather.fill(&read_at, offset, piece),
            None => importer.read(source, offset, piece),
        };
        let copy_pieces = |buffer: &mut [u8]| -> Result<Summary> {
            let mut summary = Summary::default();
            while let offset = next.fetch_add(PIECE_BYTES, Ordering::Relaxed)
                && offset < job.bytes
            {
                let piece = &mut buffer[..(job.bytes - offset).min(PIECE_BYTES) as usize];
                read(offset, piece).context("it could not be read")?;
                summary.merge(Summary::of(job.dtype, piece, offset));
                file.write(offset, piece).context("its file could not be written")?;
                supervisor.send(&Update::Copied(piece.len() as u64), &[])?;
            }
            Ok(summary)
        };
        // A failure leaves no piece for the other threads to start.
        let copy = |buffer: &mut [u8]| copy_pieces(buffer).inspect_err(|_| next.store(job.bytes, Ordering::Relaxed));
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
