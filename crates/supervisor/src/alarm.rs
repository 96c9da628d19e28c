//! On a hang or a SIGQUIT: has every process looked at, and then ends the program.

use crate::on_drop::OnDrop;
use culprit_console as console;
use culprit_os::process::{End, end};
use culprit_os::sync::Mutex;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// How long the program has to end by itself after SIGTERM.
pub const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Overdue,
    /// `pass_on` is false when the program has had the signal too.
    Quit {
        pass_on: bool,
    },
}

#[derive(Default)]
pub struct Alarm(Mutex<State>);

#[derive(Default)]
struct State {
    /// Set until every process has been looked at.
    ringing: Option<Cause>,
    /// Whether each process has been, by its id.
    seen: HashMap<u32, bool>,
    terminated: Option<Instant>,
}

impl Alarm {
    /// Keeps a process on the alarm's list until the result is dropped.
    pub fn register(&self, pid: u32) -> OnDrop<impl FnMut()> {
        self.answer(pid);
        OnDrop(move || _ = self.0.lock().seen.remove(&pid))
    }

    pub fn ring(&self, cause: Cause) {
        let mut state = self.0.lock();
        if state.ringing.is_none() && (state.terminated.is_none() || cause != Cause::Overdue) {
            state.ringing = Some(cause);
            state.seen.values_mut().for_each(|seen| *seen = false);
        }
    }

    /// Why this process is to be looked at, if it has yet to be.
    pub fn due_for(&self, pid: u32) -> Option<Cause> {
        let state = self.0.lock();
        state.ringing.filter(|_| state.seen.get(&pid) == Some(&false))
    }

    pub fn answer(&self, pid: u32) {
        self.0.lock().seen.insert(pid, true);
    }

    pub fn is_ringing(&self) -> bool {
        self.0.lock().ringing.is_some()
    }

    /// Ends one process at once, since its kernel is not to go on, and asks the program to end.
    pub fn end_program(&self, pid: u32, root: u32) {
        self.0.lock().terminated = Some(Instant::now());
        end(pid, End::Kill);
        end(root, End::Terminate);
    }

    /// Whether the program's end is our doing.
    pub fn ended_the_program(&self) -> bool {
        self.0.lock().terminated.is_some()
    }

    /// For the main thread, while the program runs: does what is due once every process has been looked at.
    pub fn poll(&self, root: u32) {
        let mut state = self.0.lock();
        let is_done = state.seen.values().all(|seen| *seen);
        match state.ringing.take_if(|_| is_done) {
            Some(Cause::Quit { pass_on: true }) => end(root, End::Quit),
            Some(Cause::Overdue) => {
                console::say("ending the program, because it hangs");
                state.terminated = Some(Instant::now());
                state.seen.keys().filter(|pid| **pid != root).chain([&root]).for_each(|pid| end(*pid, End::Terminate));
            }
            _ if state.terminated.is_some_and(|at| at.elapsed() > GRACE) => end(root, End::Kill),
            _ => {}
        }
    }
}
