//! `--save-at`: one launch's buffers, before and after it.

use super::capture::{Capture, close_slot, fit, open_slot, while_frozen};
use super::files;
use crate::config::Stop;
use crate::process::context::ProcessContext;
use anyhow::Result;
use culprit_diagnose::{Incident, Pause};
use culprit_report::Snapshot;
use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::time::Duration;

/// How long the launch, and the work before it, may take.
const PATIENCE: Duration = Duration::from_secs(60);

struct Stopped {
    pause: Pause,
    before: Capture,
}

#[derive(Default)]
pub struct Stops {
    /// The launches that have been saved before and not yet after, by thread.
    stopped: HashMap<u32, Stopped>,
}

impl Stops {
    pub fn is_empty(&self) -> bool {
        self.stopped.is_empty()
    }

    /// Writes the launches that will have no snapshot after them.
    pub fn write_unfinished(&mut self, process: &ProcessContext) {
        for stopped in std::mem::take(&mut self.stopped).into_values() {
            self.write(process, &stopped, None);
        }
    }

    fn write(&self, process: &ProcessContext, Stopped { pause, before }: &Stopped, after: Option<&Capture>) {
        let position = process.state.launch_after(pause);
        let wanted = process.diagnose(|diagnoser| diagnoser.inventory(&Incident::about(Vec::from_iter(position))));
        let launch = position.and_then(|at| process.diagnose(|diagnoser| diagnoser.launch_at(at)));
        let (kernel, number) = (pause.names().1, pause.number);
        for (moment, capture) in [("before", Some(before)), ("after", after)] {
            let name = format!("{}-{number}-{moment}", kernel.rsplit("::").next().unwrap_or_default());
            let when = format!("{moment} launch {number} of `{kernel}`");
            let snapshot = Snapshot { name, when, launch: launch.clone(), ..Snapshot::default() };
            let written = capture.and_then(|capture| files::write(process, snapshot, capture, &wanted, |it| it.own));
            process.run.outcome().report.snapshots.extend(written);
        }
    }

    pub fn poll(&mut self, process: &mut ProcessContext) {
        let (run, header) = (process.run, process.header());
        for pause in process.state.take_pauses() {
            let (mangled, short) = pause.names();
            let means = |stop: &&Stop| stop.number == pause.number && stop.names(mangled, &short);
            let stops: Vec<Stop> = run.config.save_at.iter().filter(means).cloned().collect();
            if !stops.is_empty() && !process.gone && !header.has_fault() {
                run.stops_reached.lock().extend(stops);
                let moment = if pause.after { "after" } else { "before" };
                let what = format!("the arrays {moment} launch {} of `{short}`", pause.number);
                // After a fault, the case's own arrays are the ones after the launch.
                if let Err(error) = process.with_heartbeat(|process| self.save_at(process, pause))
                    && !header.has_fault()
                {
                    run.outcome().gap(what, format!("{error:#}"));
                }
            }
            header.resumed.fetch_add(1, Ordering::Release);
        }
    }

    fn save_at(&mut self, process: &mut ProcessContext, pause: Pause) -> Result<()> {
        let limit = process.run.config.hang_after.unwrap_or(PATIENCE);
        let capture = while_frozen(process, limit, |process| self.capture_reach(process, &pause))?;
        if !pause.after {
            self.stopped.insert(pause.thread(), Stopped { pause, before: capture });
        } else if let Some(stopped) = self.stopped.remove(&pause.thread()) {
            process.take_array_scan();
            self.write(process, &stopped, Some(&capture));
            files::announce(process);
            close_slot(process, &stopped.before.slot)?;
            close_slot(process, &capture.slot)?;
        }
        Ok(())
    }

    /// A table's rows are known only once it has been read, so the copy is made again for each level of them.
    fn capture_reach(&mut self, process: &mut ProcessContext, pause: &Pause) -> Result<Capture> {
        let room = (process.run.config.rewind_memory / 2).min(culprit_os::machine::spare_memory());
        let (mut portions, mut tables) = process.state.reach(pause);
        loop {
            let slot = open_slot(process, fit(portions.clone(), room).1)?;
            let capture = super::capture::capture(process, &slot, portions.clone())?;
            let known: HashSet<u64> = portions.iter().map(|portion| portion.buffer).collect();
            let mut visited = HashSet::new();
            for table in std::mem::take(&mut tables).into_iter().filter(|table| visited.insert(table.address)) {
                let words = capture.from(table.address).unwrap_or_default().as_chunks().0;
                let rows: Vec<u64> = words.iter().copied().map(u64::from_le_bytes).collect();
                let (more, deeper) = process.state.follow(&table, &rows);
                portions.extend(more);
                tables.extend(deeper);
            }
            if tables.is_empty() && portions.iter().all(|portion| known.contains(&portion.buffer)) {
                return Ok(capture);
            }
            close_slot(process, &slot)?;
        }
    }
}
