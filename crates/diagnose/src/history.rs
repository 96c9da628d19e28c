//! What the GPU was given before something went wrong.

use crate::Diagnoser;
use crate::process_state::{Origin, Queued, Task};
use culprit_journal::event::Position;
use culprit_report::{Activity, words};

const SHOWN: usize = 5;

impl Diagnoser<'_> {
    /// The last launches before `time`.
    pub(crate) fn launches_before(&self, time: Position) -> Vec<Activity> {
        let earlier = self.state.work.queued().rev().filter(|work| work.origin.position < time);
        self.fold(earlier.map(|work| (&work.origin, self.launch_of(work))))
    }

    /// The last launches, copies, waits, allocations and frees.
    pub(crate) fn recent_activity(&self) -> Vec<Activity> {
        let calls = &self.state.recent_calls;
        let launches = self.state.work.queued().rev().take(1000).map(|work| (&work.origin, self.launch_of(work)));
        let others = calls.iter().map(|(origin, bytes)| {
            let size = bytes.map(|bytes| format!(" of {}", words::bytes(bytes))).unwrap_or_default();
            (origin, format!("`{}`{size}", self.call_name(origin)))
        });
        let mut all: Vec<_> = launches.chain(others).collect();
        all.sort_by_key(|(origin, _)| std::cmp::Reverse(origin.position));
        self.fold(all.into_iter())
    }

    pub(crate) fn launch_of(&self, work: &Queued) -> String {
        match &work.task {
            Task::Kernel(node) => format!("`{}`", node.kernel.short_name()),
            Task::Graph(nodes) => format!("a graph of {}", words::counted(nodes.len() as u64, "kernel")),
        }
    }

    /// Takes newest first, joins repeats, and gives oldest first.
    fn fold<'o>(&self, newest_first: impl Iterator<Item = (&'o Origin, String)>) -> Vec<Activity> {
        let mut runs: Vec<(&Origin, String, u64)> = Vec::new();
        for (origin, what) in newest_first {
            match runs.last_mut() {
                Some(last) if last.0.stack_id() == origin.stack_id() && last.1 == what => last.2 += 1,
                _ => runs.push((origin, what, 1)),
            }
            if runs.len() > SHOWN {
                runs.pop();
                break;
            }
        }
        let describe = |(origin, what, count)| {
            let location = self.site_of(origin);
            Activity { what, location, count: (count > 1).then_some(count) }
        };
        runs.into_iter().rev().map(describe).collect()
    }
}
