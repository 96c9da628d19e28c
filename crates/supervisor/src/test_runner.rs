//! Answers a test runner that asks, after each test, what has been found in its process and in those that it started.
//!
//! A connection is the question. The answer waits until each of those processes' monitors has read all that the
//! process had recorded by then.

use crate::on_drop::OnDrop;
use crate::outcome::Outcome;
use culprit_os::channel::{Channel, Listener};
use culprit_os::process::parent_of;
use culprit_os::sync::{Mutex, unpoisoned};
use culprit_report::{Severity, text};
use serde::Serialize;
use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Condvar;
use std::time::Duration;

const VARIABLE: &str = "CULPRIT_TEST_RUNNER_SOCKET";
/// A monitor can be busy for this long only while it saves the arrays of another of the test's processes.
const PATIENCE: Duration = Duration::from_secs(120);
/// An answer is one message, which must fit in the socket's buffer.
const ANSWER_BYTES: usize = 48 << 10;

pub struct TestRunnerSocket {
    pub listener: Listener,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    questions: u64,
    processes: HashMap<u32, Watched>,
    /// How often each finding had happened when it was last in an answer.
    answered: HashMap<usize, u64>,
}

#[derive(Default)]
struct Watched {
    /// Read while the process lives, since a test's subprocess has ended by the time of the question.
    ancestors: Vec<u32>,
    /// The questions up to this one need not wait for it.
    caught_up: u64,
    sticky_errors: u32,
}

#[derive(Serialize)]
struct Answer {
    /// The errors that are new or have happened again, as text.
    findings: Vec<String>,
    /// How many of the asker's own calls have met a dead GPU.
    sticky_errors: u32,
}

impl TestRunnerSocket {
    pub fn open(name: String, environment: &mut culprit_launcher::Environment) -> io::Result<Self> {
        environment.set(VARIABLE, &name);
        Ok(Self { listener: Listener::bind(&name)?, state: Mutex::default(), changed: Condvar::new() })
    }

    fn update(&self, pid: u32, change: impl FnOnce(&mut Watched)) {
        change(self.state.lock().processes.entry(pid).or_default());
        self.changed.notify_all();
    }

    /// Once the result is dropped, no question waits for the process.
    pub fn register(&self, pid: u32) -> OnDrop<impl FnMut()> {
        let ours = std::process::id();
        let ancestors = std::iter::successors(parent_of(pid), |pid| parent_of(*pid)).take_while(|pid| *pid != ours);
        let ancestors = ancestors.take(64).collect();
        self.update(pid, |watched| *watched = Watched { ancestors, ..Watched::default() });
        OnDrop(move || self.update(pid, |watched| watched.caught_up = u64::MAX))
    }

    pub fn questions(&self) -> u64 {
        self.state.lock().questions
    }

    /// The monitor of `pid` has been through a whole round since there were this many `questions`.
    pub fn caught_up(&self, pid: u32, questions: u64, sticky_errors: u32) {
        self.update(pid, |watched| (watched.caught_up, watched.sticky_errors) = (questions, sticky_errors));
    }

    pub fn answer(&self, outcome: &Mutex<Outcome>, mut channel: Channel, asker: u32) {
        let mut state = self.state.lock();
        state.questions += 1;
        let question = state.questions;
        let is_behind = |state: &mut State| {
            let mut behind = state.processes.iter().filter(|(_, watched)| watched.caught_up < question);
            behind.any(|(pid, _)| state.descends_from(*pid, asker))
        };
        let mut state = unpoisoned(self.changed.wait_timeout_while(state, PATIENCE, is_behind)).0;

        let sticky_errors = state.processes.get(&asker).map_or(0, |watched| watched.sticky_errors);
        let (mut answer, mut room) = (Answer { findings: Vec::new(), sticky_errors }, ANSWER_BYTES);
        for (number, finding) in outcome.lock().verdicts.in_order().enumerate() {
            let Some(pid) = finding.details.process.as_ref().map(|process| process.pid) else { continue };
            let count = finding.details.count.unwrap_or(1);
            let is_theirs = finding.severity == Severity::Error && state.descends_from(pid, asker);
            if is_theirs && state.answered.insert(number, count) != Some(count) && room > 0 {
                let mut text = text::finding(finding, pid != asker, false);
                text.truncate(text.floor_char_boundary(room));
                room = room.saturating_sub(text.len().max(256));
                answer.findings.push(text);
            }
        }
        drop(state);
        let _ = channel.0.write(&serde_json::to_vec(&answer).unwrap_or_default());
    }
}

impl State {
    /// Whether `pid` is `asker` or descends from it.
    fn descends_from(&self, pid: u32, asker: u32) -> bool {
        pid == asker || self.processes.get(&pid).is_some_and(|watched| watched.ancestors.contains(&asker))
    }
}
