//! Writes snapshots into the case, as the arrays that the inventory names.

use super::capture::Capture;
use super::stops::Halfway;
use crate::case::ArrayFile;
use crate::console;
use crate::rescue::gather::Gather;
use crate::supervise::monitor::ProcessMonitor;
use anyhow::{Context, Result};
use culprit_diagnose::{Incident, Wanted, mention_changes};
use culprit_report::{Array, Finding, Snapshot, Summary, Unsaved, text, words};
use std::path::Path;
use std::time::Instant;

const PIECE_BYTES: u64 = 8 << 20;
const UNSAVED_LISTED: usize = 100;

impl ProcessMonitor<'_> {
    /// Gives a function that adds what the snapshots show to a finding.
    pub fn write_snapshots(&mut self, incident: &Incident) -> impl Fn(&mut Finding) + use<> {
        let (run, pid, now) = (self.subject.run, self.subject.process.pid, self.snapshots.last_seen);
        for halfway in std::mem::take(&mut self.snapshots.halfway).into_values() {
            self.write_stop(&Incident::about(Vec::from_iter(self.state.launch_after(&halfway.pause))), &halfway, None);
        }
        let frames = self.snapshots.history.unload();
        if let Some(why) = self.snapshots.history.trouble.take().filter(|_| frames.is_empty()) {
            run.outcome()
                .gap(format!("the arrays of process {pid} before the end"), format!("no snapshot was taken: {why}"));
        }
        let wanted = if frames.is_empty() { Vec::new() } else { self.inventory(incident) };
        let mut snapshots = Vec::new();
        for (number, capture) in frames {
            let when = format!("{} earlier", words::duration(now - capture.taken));
            let launch = capture.last_launch.and_then(|at| self.subject.enquire(&self.state, |it| it.launch_at(at)));
            let snapshot = Snapshot { name: format!("rewind-{number}"), when, launch, ..Snapshot::default() };
            snapshots.extend(self.write(snapshot, &capture, &wanted, |_| true));
        }
        snapshots.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let mut outcome = run.outcome();
        outcome.report.snapshots.extend(snapshots.iter().cloned());
        let own = outcome.report.arrays.iter().filter(|array| array.pid == Some(pid) && !snapshots.is_empty());
        let last: Vec<Array> = own.cloned().collect();
        move |finding| mention_changes(finding, &snapshots, &last)
    }

    pub(super) fn write_stop(&mut self, incident: &Incident, halfway: &Halfway, after: Option<&Capture>) {
        let (Halfway { pause, before }, wanted) = (halfway, self.inventory(incident));
        let position = self.state.launch_after(pause);
        let launch = position.and_then(|at| self.subject.enquire(&self.state, |diagnoser| diagnoser.launch_at(at)));
        let (kernel, number) = (pause.names().1, pause.number);
        for (moment, capture) in [("before", Some(before)), ("after", after)] {
            let name = format!("{}-{number}-{moment}", kernel.rsplit("::").next().unwrap_or_default());
            let when = format!("{moment} launch {number} of `{kernel}`");
            let snapshot = Snapshot { name, when, launch: launch.clone(), ..Snapshot::default() };
            let written = capture.and_then(|capture| self.write(snapshot, capture, &wanted, |wanted| wanted.own));
            self.subject.run.outcome().report.snapshots.extend(written);
        }
    }

    /// Lists the snapshots that have not been listed yet.
    pub fn announce_snapshots(&self) {
        let mut outcome = self.subject.run.outcome();
        let new = &outcome.report.snapshots[outcome.snapshots_printed..];
        if !new.is_empty() {
            console::print(&text::snapshots(new, outcome.folder_name().as_deref(), false, console::colour()));
            outcome.snapshots_printed = outcome.report.snapshots.len();
            outcome.save();
        }
    }

    pub fn inventory(&mut self, incident: &Incident) -> Vec<Wanted> {
        self.subject.enquire(&self.state, |diagnoser| diagnoser.inventory(incident))
    }

    /// `is_missed` says whether the user will look for an array that the snapshot lacks.
    fn write(
        &self,
        mut snapshot: Snapshot,
        capture: &Capture,
        wanted: &[Wanted],
        is_missed: fn(&Wanted) -> bool,
    ) -> Option<Snapshot> {
        let (run, pid, start) = (self.subject.run, self.subject.process.pid, Instant::now());
        (snapshot.pid, snapshot.seconds) = (pid, (capture.taken - self.snapshots.started).as_secs_f64());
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
                    let (name, bytes) = (wanted.array.name.clone(), wanted.array.bytes);
                    snapshot.unsaved.push(Unsaved { name, bytes, why: format!("{error:#}") });
                }
                Err(_) => {}
            }
        }
        Some(snapshot)
    }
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
