//! Takes one snapshot, by telling the process each step.

use crate::process::context::ProcessContext;
use anyhow::{Context, Result, anyhow, ensure};
use culprit_cuda_abi::Code;
use culprit_diagnose::Portion;
use culprit_journal::event::{Memory, Position};
use culprit_journal::link::Request;
use culprit_journal::snapshot::{Piece, Step};
use memmap2::MmapRaw;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(1);
/// For pinning and copying, which wait for nothing of the program's.
const JOB_PATIENCE: Duration = Duration::from_secs(120);
const MOST_PIECES: usize = 16_384;
/// Copies run at full speed from such a boundary.
const ALIGNMENT: u64 = 256;

/// Memory that the process and we both map.
#[derive(Clone)]
pub struct Slot {
    number: u64,
    map: Arc<MmapRaw>,
}

impl Slot {
    pub fn bytes(&self) -> u64 {
        self.map.len() as u64
    }
}

#[derive(Clone)]
pub struct Capture {
    pub slot: Slot,
    /// What was copied, by address, and where it is in the slot.
    pub pieces: Vec<(Portion, u64)>,
    pub position: Position,
    pub last_launch: Option<Position>,
    pub taken: Instant,
}

impl Capture {
    pub fn contents(&self, (portion, offset): &(Portion, u64)) -> &[u8] {
        // SAFETY: the piece was laid out inside the slot, which is not copied into while a capture of it is in use.
        unsafe {
            std::slice::from_raw_parts(self.slot.map.as_ptr().add(*offset as usize), portion.allocation.bytes as usize)
        }
    }

    /// What the snapshot has from `address` to the end of its allocation.
    pub fn from(&self, address: u64) -> Option<&[u8]> {
        let before = self.pieces.partition_point(|(portion, _)| portion.allocation.address <= address);
        let piece = self.pieces[..before].last()?;
        self.contents(piece).get((address - piece.0.allocation.address) as usize..).filter(|rest| !rest.is_empty())
    }

    pub fn covers(&self, mut range: Range<u64>) -> bool {
        while let Some(part) = self.from(range.start).filter(|_| !range.is_empty()) {
            range.start += part.len() as u64;
        }
        range.is_empty()
    }

    pub fn read(&self, mut address: u64, mut into: &mut [u8]) -> Result<()> {
        while !into.is_empty() {
            let part = self.from(address).context("it is not in the snapshot")?;
            let count = part.len().min(into.len());
            into[..count].copy_from_slice(&part[..count]);
            (address, into) = (address + count as u64, &mut into[count..]);
        }
        Ok(())
    }
}

/// The portions that fit in `room`, each once and the first ones first, and the size of a slot for them.
pub fn fit(mut portions: Vec<Portion>, room: u64) -> (Vec<Portion>, u64) {
    let (mut seen, mut bytes, mut count) = (HashSet::new(), ALIGNMENT, 0);
    portions.retain(|portion| {
        let more = portion.allocation.bytes.next_multiple_of(ALIGNMENT) + size_of::<Piece>() as u64;
        let fits = bytes + more <= room && count < MOST_PIECES && seen.insert(portion.buffer);
        (bytes, count) = if fits { (bytes + more, count + 1) } else { (bytes, count) };
        fits
    });
    (portions, bytes)
}

pub fn open_slot(process: &mut ProcessContext, bytes: u64) -> Result<Slot> {
    let (reply, file) = process.connection.agent.ask(&Request::Snapshot(Step::Open { bytes }))?;
    let map = MmapRaw::map_raw(&file.context("the program has run out of file descriptors")?)?;
    ensure!(map.len() as u64 == bytes, "the snapshot's memory has the wrong size");
    Ok(Slot { number: reply[0], map: Arc::new(map) })
}

pub fn pin(process: &mut ProcessContext, slot: &Slot) -> Result<()> {
    job(process, Step::Pin { slot: slot.number }, JOB_PATIENCE)
}

pub fn close_slot(process: &mut ProcessContext, slot: &Slot) -> Result<()> {
    job(process, Step::Close { slot: slot.number }, Duration::from_secs(5))
}

/// Runs `work` while the GPU is idle and the program can give it nothing.
pub fn while_frozen<T>(
    process: &mut ProcessContext,
    patience: Duration,
    work: impl FnOnce(&mut ProcessContext) -> Result<T>,
) -> Result<T> {
    let result = job(process, Step::Freeze, patience).and_then(|()| work(process));
    let thawed = process.connection.agent.ask(&Request::Snapshot(Step::Thaw));
    result.and_then(|result| thawed.map(|_| result).context("the program went on before the copy was done"))
}

/// Copies as many of `portions` as fit.
pub fn capture(process: &mut ProcessContext, slot: &Slot, portions: Vec<Portion>) -> Result<Capture> {
    let (position, last_launch) = (process.connection.journal.read(), process.state.last_launch());
    let (portions, _) = fit(portions, slot.bytes());
    let table = slot.map.as_mut_ptr().cast::<Piece>();
    let mut next = ((portions.len() * size_of::<Piece>()) as u64).next_multiple_of(ALIGNMENT);
    // That check puts protected host pages in the place of managed memory, and a driver's copy could touch them.
    let is_guarded = process.run.config.checks().has(culprit_check_abi::Check::Managed);
    let mut pieces = Vec::new();
    for (index, portion) in portions.into_iter().enumerate() {
        let culprit_journal::event::Allocation { address, bytes, context, device, memory, .. } = portion.allocation;
        let on_host = (memory == Memory::Pinned || (memory == Memory::Managed && is_guarded)).into();
        // SAFETY: `fit` left room for the table, and the process looks at it only when asked.
        unsafe { table.add(index).write(Piece { address, bytes, offset: next, context, device, on_host, copied: 0 }) };
        pieces.push((portion, next));
        next += bytes.next_multiple_of(ALIGNMENT);
    }
    job(process, Step::Copy { slot: slot.number, pieces: pieces.len() as u64 }, JOB_PATIENCE)?;
    let mut indices = 0..;
    // SAFETY: as above, and any bytes are a valid piece.
    pieces.retain(|_| indices.next().is_some_and(|index| unsafe { table.add(index).read_volatile() }.copied == 1));
    pieces.sort_by_key(|(portion, _)| portion.allocation.address);
    Ok(Capture { slot: slot.clone(), pieces, position, last_launch, taken: Instant::now() })
}

/// Reads the journal meanwhile, and has read all of it on success.
fn job(process: &mut ProcessContext, step: Step, patience: Duration) -> Result<()> {
    let (header, start) = (process.header(), Instant::now());
    let explain = |error: anyhow::Error| match error.downcast_ref() {
        Some(&Code::CAPTURE_UNSUPPORTED) => anyhow!("a stream was being captured"),
        Some(&Code::NOT_READY) => anyhow!("the GPU was never idle"),
        _ => error,
    };
    process.connection.agent.ask(&Request::Snapshot(step)).map_err(explain)?;
    loop {
        let state = process.connection.agent.ask(&Request::Snapshot(Step::Poll));
        let is_running = state.as_ref().is_err_and(|error| error.downcast_ref() == Some(&Code::NOT_READY));
        process.read_journal(if is_running { POLL } else { Duration::ZERO });
        ensure!(!header.has_fault(), "the GPU faulted");
        if !is_running || start.elapsed() > patience || process.is_interrupted() {
            return state.map(drop).map_err(explain);
        }
    }
}
