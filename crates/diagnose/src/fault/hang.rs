//! A program that makes no progress: the kernel in flight, and the host threads that wait.

use super::Incident;
use crate::Diagnoser;
use crate::process_state::{Origin, ProcessState, Queued, Stack};
use culprit_cuda_abi::launch::Stream;
use culprit_journal::event::{HostThread, Position, StackId};
use culprit_os::names;
use culprit_report::{Finding, Kind, Thread, words};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::time::Duration;

const THREADS_MENTIONED: usize = 8;
const STREAMS_MENTIONED: usize = 4;

impl ProcessState {
    /// The oldest launch, from `since` on, whose marker shows that it has not finished.
    pub fn oldest_unfinished(&self, since: Position, reached: impl Fn(u32) -> bool) -> Option<Position> {
        let later = self.work.queued().rev().take_while(|work| work.origin.position >= since);
        let open =
            |work: &&Queued| work.queue.marker != 0 && !reached(work.queue.marker) && !self.work.is_finished(work);
        later.filter(open).last().map(|work| work.origin.position)
    }

    pub fn last_launch(&self) -> Option<Position> {
        self.work.queued().next_back().map(|work| work.origin.position)
    }

    /// Whether the launch at this position is known to be over.
    pub fn has_finished(&self, launch: Position, reached: impl Fn(u32) -> bool) -> bool {
        let work = self.work.queued().rev().find(|work| work.origin.position == launch);
        work.is_none_or(|work| work.queue.marker == 0 || reached(work.queue.marker) || self.work.is_finished(work))
    }

    /// Whether some stream's last launch is not known to be over.
    pub fn has_unfinished(&self, reached: impl Fn(u32) -> bool) -> bool {
        !self.running(reached).is_empty()
    }

    /// For each stream with work left, the launches that it may be running. The stream that has waited longest is
    /// first: the others may be waiting for it.
    pub(crate) fn running(&self, reached: impl Fn(u32) -> bool) -> Vec<Vec<&Queued>> {
        let mut streams: HashMap<Stream, Vec<&Queued>> = HashMap::new();
        for work in self.work.queued().filter(|work| !self.work.is_finished(work)) {
            let left = streams.entry(work.queue.stream).or_default();
            if work.queue.marker != 0 && reached(work.queue.marker) {
                left.clear();
            } else if left.last().is_none_or(|last| last.queue.marker == 0) {
                left.push(work);
            }
        }
        let mut running: Vec<_> = streams.into_values().filter(|left| !left.is_empty()).collect();
        running.sort_by_key(|left| left[0].origin.position);
        running
    }
}

impl Diagnoser<'_> {
    /// `stalled` is how long the oldest launch has not finished, when that was timed. Also gives the incident whose
    /// buffers are worth saving.
    pub fn hang(&self, stalled: Option<Duration>, reached: impl Fn(u32) -> bool) -> (Finding, Incident) {
        let running = self.state.running(reached);
        let exact = running.iter().flatten().all(|work| work.queue.marker != 0);
        let (own, others) = running.split_at(if exact { running.len().min(1) } else { running.len() });
        let incident = Incident::about(own.iter().flatten().map(|work| work.origin.position).collect());
        let suspects = self.suspects(&incident, None, None);
        let threads: Vec<Thread> = self.state.threads.iter().filter_map(|thread| self.host_thread(thread)).collect();

        let only = super::suspects::of_one_kernel(&suspects);
        let kernel = only.and_then(|only| self.describe_kernel(&only.kernel.name, Some(&only.origin)));
        let subject = kernel.as_ref().map_or("a kernel".into(), |kernel| format!("`{}`", kernel.name));
        // Where a marker could not be queued, only a thread that waits for the GPU shows that it still has work.
        let is_awaited = threads.iter().any(|thread| thread.call.is_some());
        let hang = |message: String| Finding::new(Kind::Hang, message);
        let mut finding = match stalled {
            _ if running.is_empty() => hang("the program had no kernel in flight when it was stopped".into())
                .help("the GPU is not what holds it up: look at where its threads are"),
            Some(time) => hang(format!("{subject} has not finished after {}", words::duration(time))),
            None if exact || is_awaited => hang(format!("{subject} was still running at SIGQUIT")),
            None => hang(format!("{subject} may have been running at SIGQUIT"))
                .inferred()
                .note("no thread was waiting for the GPU, so these launches may all have finished"),
        };
        let is_collective = kernel.as_ref().is_some_and(|kernel| kernel.library.as_deref() == Some("NCCL"));
        if is_collective {
            finding.help.push("a collective ends only when every rank has made the same call: look at the other ranks");
        } else if !running.is_empty() {
            finding = finding.help(
                "look for a loop that the data keeps from ending, a lock or flag that nothing releases, or a barrier \
                 that some threads never reach",
            );
            finding.help.extend(stalled.map(|_| "if it is only slow, raise --hang-after"));
        }
        finding.details.kernel = kernel;
        self.list_launches(&mut finding, &suspects);
        if running.is_empty() {
            finding.details.history = self.recent_activity();
        }
        let launched = only.and_then(|only| self.site_of(&only.origin));
        if launched.as_ref().is_some_and(|site| site.line.is_some()) {
            finding = finding.label("launched here");
        }
        let waiting = || threads.iter().find_map(|thread| thread.stack.first().cloned());
        finding.details.location = launched.or_else(waiting).filter(|site| site.line.is_some());
        for work in others.iter().take(STREAMS_MENTIONED).map(|left| left[0]) {
            let place = self.site_of(&work.origin).map(|site| format!(", made {}", site.at())).unwrap_or_default();
            finding = finding.note(format!("another stream has not finished {}{place}", self.launch_of(work)));
        }
        finding.details.notes.extend(threads.iter().take(THREADS_MENTIONED).map(mention));
        finding.details.threads = threads;
        (finding, incident)
    }

    /// Absent for a library's own worker, which is neither in a CUDA call nor in the user's code.
    fn host_thread(&self, thread: &HostThread) -> Option<Thread> {
        let objects = &self.state.objects;
        let file = |frame: &u64| {
            let object = objects.iter().find(|object| (object.start..=object.end).contains(frame));
            object.map(|object| words::file_name(&String::from_utf8_lossy(&object.path)).to_owned()).unwrap_or_default()
        };
        let is_below_caller = |frame: &u64| {
            names::is_driver(&file(frame)) || names::C_LIBRARIES.iter().any(|name| file(frame).starts_with(name))
        };
        // A stack in a call reads like the recorded ones once the driver's part is gone.
        let frames = thread.frames.iter().copied().skip_while(|frame| thread.call.is_some() && is_below_caller(frame));
        let id = StackId(RandomState::new().hash_one(thread.id));
        let stack = Rc::new(Stack::new(id, frames.collect(), &thread.python, objects.clone()));
        let origin = Origin {
            position: Position::MAX,
            call: thread.call,
            thread: thread.id,
            stack: Some(stack.clone()),
            scope: None,
        };
        let trace = if thread.call.is_some() { self.trace(&origin) } else { Rc::new(self.read_plain_stack(&stack)) };
        let is_main = self.state.threads.first().is_some_and(|first| first.id == thread.id);
        (thread.call.is_some() || !trace.sites.is_empty() || is_main).then(|| Thread {
            id: thread.id,
            name: thread.name.clone(),
            call: thread.call.map(|_| self.call(&origin, None, "")),
            stack: trace.sites.clone(),
        })
    }
}

fn mention(thread: &Thread) -> String {
    let doing = match (&thread.call, thread.stack.first()) {
        (Some(call), _) => format!("waits in {}", call.describe()),
        (None, Some(site)) => format!("is {}, in no CUDA call", site.at()),
        (None, None) => "is in no CUDA call".into(),
    };
    format!("host thread {} ({}) {doing}", thread.id, thread.name)
}
