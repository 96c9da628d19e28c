//! Writes snapshots into the case, as the arrays that the inventory names.

use super::capture::Capture;
use crate::process::context::ProcessContext;
use crate::rescue::gather::Gather;
use crate::rescue::unsaved;
use anyhow::{Context, Result};
use culprit_case::ArrayFile;
use culprit_console as console;
use culprit_diagnose::Wanted;
use culprit_report::{Array, Snapshot, Summary, text};
use std::path::Path;
use std::time::Instant;

const PIECE_BYTES: u64 = 8 << 20;
const UNSAVED_LISTED: usize = 100;

/// Lists the snapshots that have not been listed yet.
pub fn announce(process: &ProcessContext) {
    let mut outcome = process.run.outcome();
    let new = &outcome.report.snapshots[outcome.snapshots_printed..];
    if !new.is_empty() {
        console::print(&text::snapshots(new, outcome.folder_name().as_deref(), false, console::colour()));
        outcome.snapshots_printed = outcome.report.snapshots.len();
        outcome.save();
    }
}

/// `is_missed` says whether the user will look for an array that the snapshot lacks.
pub fn write(
    process: &ProcessContext,
    mut snapshot: Snapshot,
    capture: &Capture,
    wanted: &[Wanted],
    is_missed: fn(&Wanted) -> bool,
) -> Option<Snapshot> {
    let (run, pid, start) = (process.run, process.pid(), Instant::now());
    (snapshot.pid, snapshot.seconds) = (pid, (capture.taken - process.connection.started).as_secs_f64());
    let mut room = {
        let mut outcome = run.outcome();
        let folder = outcome.folder_and_budget().0?;
        snapshot.name = folder.name_snapshot(&snapshot.name);
        folder.room()
    };
    // What was allocated later only shares its address with something in the snapshot.
    for wanted in wanted.iter().filter(|wanted| wanted.since < capture.position) {
        let is_held = capture.covers(wanted.span());
        let mut save = || {
            anyhow::ensure!(is_held, "it did not fit in --rewind-memory, or could not be read");
            anyhow::ensure!(!run.must_stop(start), "culprit was told to stop");
            let mut outcome = run.outcome();
            let (folder, budget) = outcome.folder_and_budget();
            let folder = folder.context("there is no folder to save it in")?;
            budget.admit(wanted)?;
            budget.take_bytes(wanted.array.bytes, &mut room)?;
            let file = folder.name_in_snapshot(&snapshot.name, &wanted.array.name)?;
            let path = folder.path().join(&file);
            drop(outcome);
            let summary = Some(write_array(capture, wanted, &path).context("its file could not be written")?);
            Ok(Array { file, summary, pid: Some(pid), ..wanted.array.clone() })
        };
        match save() {
            Ok(array) => snapshot.arrays.push(array),
            Err(error) if (is_held || is_missed(wanted)) && snapshot.unsaved.len() < UNSAVED_LISTED => {
                snapshot.unsaved.push(unsaved(wanted, &error));
            }
            Err(_) => {}
        }
    }
    Some(snapshot)
}

fn write_array(capture: &Capture, wanted: &Wanted, path: &Path) -> Result<Summary> {
    let Array { shape, bytes, .. } = &wanted.array;
    let file = ArrayFile::create(path, wanted.dtype, shape, *bytes)?;
    let gather = wanted.layout.as_ref().map(Gather::new).transpose()?;
    // Mapped, so that it is aligned for direct writes.
    let (mut buffer, mut summary) = (memmap2::MmapMut::map_anon(PIECE_BYTES as usize)?, Summary::default());
    for offset in (0..*bytes).step_by(PIECE_BYTES as usize) {
        let piece = &mut buffer[..(bytes - offset).min(PIECE_BYTES) as usize];
        match &gather {
            Some(gather) => gather.fill(&|address, bytes| capture.read(address, bytes), offset, piece)?,
            None => capture.read(wanted.span().start + offset, piece)?,
        }
        summary.merge(Summary::of(wanted.dtype, piece, offset));
        file.write(offset, piece)?;
    }
    file.finish()?;
    Ok(summary)
}
