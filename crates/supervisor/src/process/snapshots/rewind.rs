//! `--rewind`: a snapshot every so often, and which ones to keep.

use super::capture::{Capture, Slot, capture, close_slot, fit, open_slot, pin, while_frozen};
use crate::process::context::ProcessContext;
use anyhow::{Result, ensure};
use culprit_images::signature::Number;
use culprit_journal::event::Position;
use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const MOST_KEPT: usize = 5;
/// The budget holds at least this many: the two around the first NaN, and the latest.
const FEWEST_KEPT: u64 = 3;
const RETRY: Duration = Duration::from_millis(100);
/// How long the program may be held while its queued work drains. The GPU is busy meanwhile, so nothing is lost,
/// unless that work waits for a call that is being held back.
const PATIENCE: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(10);

/// Whether each buffer seems to hold a NaN or an Inf.
type NonFinite = HashMap<u64, bool>;

#[derive(Default)]
pub struct SnapshotHistory {
    /// Oldest first, with their numbers.
    frames: Vec<(u64, Capture)>,
    /// For each frame but perhaps the last.
    non_finite: Vec<NonFinite>,
    scan: Option<JoinHandle<NonFinite>>,
    spare: Option<Slot>,
    taken: u64,
    /// The frames up to this number are in the case already.
    saved_up_to: u64,
    due: Option<Instant>,
    last_launch: Option<Position>,
    /// Attempts in a row that held the program up in vain.
    failures: u32,
    /// Why the last attempt failed.
    pub trouble: Option<String>,
}

impl SnapshotHistory {
    pub fn is_empty(&self) -> bool {
        self.taken == self.saved_up_to && self.trouble.is_none()
    }

    /// The frames that are not in the case yet, the most telling first.
    pub fn take_unsaved(&mut self) -> Vec<(u64, Capture)> {
        self.non_finite.extend(self.scan.take().map(|scan| scan.join().unwrap_or_default()));
        let onset = onset(&self.non_finite);
        let known = std::mem::replace(&mut self.saved_up_to, self.taken);
        let mut frames: Vec<_> = self.frames.iter().cloned().enumerate().rev().collect();
        frames.sort_by_key(|(index, _)| !onset.is_some_and(|first| (first - 1..=first).contains(index)));
        frames.into_iter().map(|(_, frame)| frame).filter(|(number, _)| *number > known).collect()
    }

    fn bytes(&self) -> u64 {
        self.frames.iter().map(|(_, capture)| capture.slot.bytes()).sum()
    }

    /// The oldest frame goes, but the crash may come long after the first NaN, so the two around that stay.
    fn evict(&mut self) -> Option<Slot> {
        let index = if onset(&self.non_finite) == Some(1) && self.frames.len() > 2 { 2 } else { 0 };
        self.frames.get(index)?;
        self.non_finite.remove(index);
        Some(self.frames.remove(index).1.slot)
    }

    pub fn poll(&mut self, process: &mut ProcessContext, interval: Duration) {
        if let Some(scan) = self.scan.take_if(|scan| scan.is_finished()) {
            self.non_finite.push(scan.join().unwrap_or_default());
        }
        // The first comes with the first launch, so that there is always one from before the trouble.
        let is_due = self.due.is_none_or(|due| Instant::now() >= due) && self.scan.is_none();
        if !is_due || process.state.last_launch() == self.last_launch || process.gone {
            return;
        }
        if self.due.is_none() {
            process.run.rewinding.fetch_add(1, Ordering::Relaxed);
        }
        let limit = process.run.config.hang_after.unwrap_or(Duration::MAX);
        let (start, patience) = (Instant::now(), interval.min(limit).clamp(*PATIENCE.start(), *PATIENCE.end()));
        let result = self.take_frame(process, patience);
        let wait = match &result {
            Ok(()) => interval,
            Err(_) if start.elapsed() < patience => RETRY.max(start.elapsed() * 50).min(interval),
            // Ever more rarely, so that a program whose GPU is never idle loses little.
            Err(_) => {
                self.failures += 1;
                interval.max(patience) * 4u32.pow(self.failures.min(6))
            }
        };
        self.due = Some(Instant::now() + wait);
        self.trouble = result.err().map(|error| format!("{error:#}")).filter(|_| self.frames.is_empty());
    }

    fn take_frame(&mut self, process: &mut ProcessContext, patience: Duration) -> Result<()> {
        let slot = self.spare_slot(process)?;
        pin(process, &slot)?;
        let capture = while_frozen(process, patience, |process| capture(process, &slot, process.state.portions()))?;
        let copy = capture.clone();
        let judge = move || {
            copy.pieces.iter().map(|piece| (piece.0.buffer, seems_bad(piece.0.number, copy.contents(piece)))).collect()
        };
        self.scan = Some(std::thread::Builder::new().spawn(judge)?);
        (self.taken, self.spare, self.failures, self.last_launch) = (self.taken + 1, None, 0, capture.last_launch);
        self.frames.push((self.taken, capture));
        Ok(())
    }

    /// A slot for the buffers that are live now: a new one while the budget lasts, and then an old frame's.
    fn spare_slot(&mut self, process: &mut ProcessContext) -> Result<Slot> {
        let run = process.run;
        let share = run.config.rewind_memory / run.rewinding.load(Ordering::Relaxed).max(1);
        let held = self.bytes() + self.spare.as_ref().map_or(0, Slot::bytes);
        let budget = share.min(held.saturating_add(culprit_os::machine::spare_memory()));
        let (portions, needed) = fit(process.state.portions(), budget / FEWEST_KEPT);
        ensure!(!portions.is_empty(), "no buffer fits in a third of --rewind-memory, or of the memory that is free");
        // With some room for what the program allocates next, since a new slot is slow to make.
        let bytes = (needed + needed / 16 + (1 << 20)).min(budget / FEWEST_KEPT);
        loop {
            match self.spare.clone() {
                Some(slot) if slot.bytes() >= needed && self.bytes() + slot.bytes() <= budget => return Ok(slot),
                Some(slot) => {
                    close_slot(process, &slot)?;
                    self.spare = None;
                }
                None if self.frames.len() >= MOST_KEPT || self.bytes() + bytes > budget => self.spare = self.evict(),
                None => self.spare = Some(open_slot(process, bytes)?),
            }
        }
    }
}

/// The first frame in which a buffer went bad and from which it stayed so.
fn onset(non_finite: &[NonFinite]) -> Option<usize> {
    let bad = non_finite.last()?.iter().filter(|(_, bad)| **bad);
    let last_good = |buffer| non_finite.iter().rposition(|frame| frame.get(buffer) == Some(&false));
    bad.filter_map(|(buffer, _)| last_good(buffer)).min().map(|at| at + 1)
}

/// This decides only which snapshots stay. So where the type is unknown, it is enough to look for the words that
/// arithmetic gives.
fn seems_bad(number: Option<Number>, bytes: &[u8]) -> bool {
    let any = |is_bad: fn(u32) -> bool, stride: usize| {
        let in_block = |block: &[u8]| {
            let words = block.as_chunks().0.iter().skip(stride - 1).step_by(stride);
            words.fold(false, |found, word| found | is_bad(u32::from_le_bytes(*word)))
        };
        bytes.chunks(1 << 16).any(in_block)
    };
    match number {
        Some(Number::F32) => any(|word| !word & 0x7f80_0000 == 0, 1),
        Some(Number::F64) => any(|word| !word & 0x7ff0_0000 == 0, 2),
        Some(Number::F16) => any(|word| !word & 0x7c00 == 0 || !word & 0x7c00_0000 == 0, 1),
        Some(Number::Bf16) => any(|word| !word & 0x7f80 == 0 || !word & 0x7f80_0000 == 0, 1),
        Some(_) => false,
        None => any(|word| word == 0x7fff_ffff || matches!(word << 1 >> 1, 0x7fc0_0000 | 0x7ff8_0000 | 0x7fff_7fff), 1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lasting_nan_is_an_onset() {
        let frames =
            |states: &[[bool; 2]]| -> Vec<NonFinite> { states.iter().map(|it| (0..).zip(*it).collect()).collect() };
        assert_eq!(onset(&frames(&[[false, false], [true, false], [false, true], [false, true]])), Some(2));
        assert_eq!(onset(&frames(&[[true, false], [true, false]])), None);
    }

    #[test]
    fn each_float_type_shows_its_nan() {
        let doubles = |value: f64| [1.5, f64::from_bits(0x3ff0_0000_7ff0_0000), value].map(f64::to_le_bytes).concat();
        assert!(seems_bad(Some(Number::F64), &doubles(f64::INFINITY)) && !seems_bad(Some(Number::F64), &doubles(2.0)));
        assert!(seems_bad(None, &f32::NAN.to_le_bytes()) && !seems_bad(None, &(-1i32).to_le_bytes()));
        assert!(!seems_bad(Some(Number::I32), &i32::MAX.to_le_bytes()));
    }
}
