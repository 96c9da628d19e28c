//! `--save-at`: one launch's buffers, before and after it.

use super::capture::{Capture, fit};
use super::memory;
use crate::moments::Stop;
use crate::supervise::Run;
use crate::supervise::monitor::ProcessMonitor;
use anyhow::Result;
use culprit_diagnose::{Incident, Pause};
use std::collections::HashSet;
use std::sync::PoisonError;
use std::sync::atomic::Ordering;
use std::time::Duration;

/// How long the launch, and the work before it, may take.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Halfway {
    pub pause: Pause,
    pub before: Capture,
}

impl ProcessMonitor<'_> {
    pub(super) fn attend_pauses(&mut self) {
        let (run, header) = (self.subject.run, self.subject.journal.header());
        for pause in self.state.take_pauses() {
            let (mangled, short) = pause.names();
            let means = |stop: &&Stop| stop.number == pause.number && stop.names(mangled, &short);
            let stops: Vec<Stop> = run.plan.options.moments.save_at.iter().filter(means).cloned().collect();
            if !stops.is_empty() && !self.gone && !header.has_fault() {
                run.snapshots.reached.lock().unwrap_or_else(PoisonError::into_inner).extend(stops);
                let moment = if pause.after { "after" } else { "before" };
                let what = format!("the arrays {moment} launch {} of `{short}`", pause.number);
                // After a fault, the case's own arrays are the ones after the launch.
                if let Err(error) = self.with_heartbeat(|this| this.save_at(pause))
                    && !header.has_fault()
                {
                    run.outcome().gap(what, format!("{error:#}"));
                }
            }
            header.resumed.fetch_add(1, Ordering::Release);
        }
    }

    fn save_at(&mut self, pause: Pause) -> Result<()> {
        let limit = self.subject.run.plan.options.moments.hang_after.unwrap_or(PATIENCE);
        let capture = self.while_frozen(limit, |this| this.shoot_reach(&pause))?;
        if !pause.after {
            self.snapshots.halfway.insert(pause.thread(), Halfway { pause, before: capture });
        } else if let Some(halfway) = self.snapshots.halfway.remove(&pause.thread()) {
            let incident = Incident::about(Vec::from_iter(self.state.launch_after(&halfway.pause)));
            self.take_array_scan();
            self.write_stop(&incident, &halfway, Some(&capture));
            self.announce_snapshots();
            self.close_slot(&halfway.before.slot)?;
            self.close_slot(&capture.slot)?;
        }
        Ok(())
    }

    /// A table's rows are known only once it has been read, so the copy is made again for each level of them.
    fn shoot_reach(&mut self, pause: &Pause) -> Result<Capture> {
        let room = (self.subject.run.plan.options.moments.rewind_memory / 2).min(memory::spare());
        let (mut portions, mut tables) = self.state.reach(pause);
        loop {
            let slot = self.open_slot(fit(portions.clone(), room).1)?;
            let capture = self.capture(&slot, portions.clone())?;
            let known: HashSet<u64> = portions.iter().map(|portion| portion.buffer).collect();
            let mut visited = HashSet::new();
            for table in std::mem::take(&mut tables).into_iter().filter(|table| visited.insert(table.address)) {
                let words = capture.from(table.address).unwrap_or_default().as_chunks().0;
                let rows: Vec<u64> = words.iter().copied().map(u64::from_le_bytes).collect();
                let (more, deeper) = self.state.follow(&table, &rows);
                portions.extend(more);
                tables.extend(deeper);
            }
            if tables.is_empty() && portions.iter().all(|portion| known.contains(&portion.buffer)) {
                return Ok(capture);
            }
            self.close_slot(&slot)?;
        }
    }
}

impl Run {
    /// Says which of the launches that `--save-at` names never came.
    pub fn report_missed_stops(&self) {
        let reached = self.snapshots.reached.lock().unwrap_or_else(PoisonError::into_inner);
        for stop in self.plan.options.moments.save_at.iter().filter(|stop| !reached.contains(stop)) {
            let why = "no kernel of that name was launched so often, outside a graph";
            self.outcome().gap(format!("--save-at {}:{}", stop.kernel, stop.number), why);
        }
    }
}
