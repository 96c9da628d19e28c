//! Hangs: noticing one, or being told by SIGQUIT, having every process looked at, and then ending the program.

use super::Run;
use super::monitor::ProcessMonitor;
use crate::console;
use crate::rescue::Rescue;
use culprit_diagnose::{Incident, Saved, Verdict};
use culprit_journal::event::Position;
use culprit_journal::link::Request;
use culprit_journal::{QUIT_ANSWERED, QUIT_ASKED};
use culprit_report::{Unsaved, text};
use rustix::process::{Pid, Signal, kill_process};
use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// More than this between two looks means that the job was suspended, or that we held the program up ourselves.
const LONGEST_TICK: Duration = Duration::from_millis(500);
/// How long the program has to end by itself after SIGTERM.
const GRACE: Duration = Duration::from_secs(5);
/// The SIGQUIT that asks for the arrays can reach us a moment after it has reached the program. Only a later one
/// means that the saving should stop.
const SAME_SIGNAL: Duration = Duration::from_millis(500);
const ARRAYS_PRINTED: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Overdue,
    /// `pass_on` is false when the program has had the signal too.
    Quit {
        pass_on: bool,
    },
}

/// What the main thread and the monitors share.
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

/// Keeps a process on the alarm's list.
pub struct Enrolment<'a>(&'a Alarm, u32);

impl Drop for Enrolment<'_> {
    fn drop(&mut self) {
        self.0.state().seen.remove(&self.1);
    }
}

fn send(signal: Signal, pid: u32) {
    let _ = Pid::from_raw(pid as i32).map(|pid| kill_process(pid, signal));
}

impl Alarm {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn enrol(&self, pid: u32) -> Enrolment<'_> {
        self.state().seen.insert(pid, true);
        Enrolment(self, pid)
    }

    pub fn ring(&self, cause: Cause) {
        let mut state = self.state();
        if state.ringing.is_none() && (state.terminated.is_none() || cause != Cause::Overdue) {
            state.ringing = Some(cause);
            state.seen.values_mut().for_each(|seen| *seen = false);
        }
    }

    /// Ends one process at once, since its kernel is not to go on, and asks the program to end.
    pub fn end_program(&self, pid: u32, root: u32) {
        self.state().terminated = Some(Instant::now());
        send(Signal::KILL, pid);
        send(Signal::TERM, root);
    }

    /// Whether the program's end is our doing.
    pub fn ended_the_program(&self) -> bool {
        self.state().terminated.is_some()
    }

    /// For the main thread, while the program runs: does what is due once every process has been looked at.
    pub fn attend(&self, run: &Run) {
        let mut state = self.state();
        let is_done = state.seen.values().all(|seen| *seen);
        match state.ringing.take_if(|_| is_done) {
            Some(Cause::Quit { pass_on: true }) => send(Signal::QUIT, run.root),
            Some(Cause::Overdue) => {
                console::say("ending the program, because it hangs");
                state.terminated = Some(Instant::now());
                state
                    .seen
                    .keys()
                    .filter(|pid| **pid != run.root)
                    .chain([&run.root])
                    .for_each(|pid| send(Signal::TERM, *pid));
            }
            _ if state.terminated.is_some_and(|at| at.elapsed() > GRACE) => send(Signal::KILL, run.root),
            _ => {}
        }
    }
}

/// How long one process's oldest launch has not finished.
#[derive(Default)]
pub struct Stall {
    launch: Option<Position>,
    /// Every launch before this has finished.
    since: Position,
    time: Duration,
    looked: Option<Instant>,
    /// The process has been looked at, and is about to end.
    is_over: bool,
}

impl ProcessMonitor<'_> {
    /// After a fault there is nothing more to learn, and the alarm is only answered.
    pub fn look_for_hang(&mut self, faulted: bool) {
        let subject = self.subject;
        let (run, pid, header) = (subject.run, subject.process.pid, subject.journal.header());
        let limit = run.plan.options.moments.hang_after.filter(|_| !faulted && !self.gone);
        if limit.is_some_and(|limit| self.time_stall() >= limit) {
            run.alarm.ring(Cause::Overdue);
        }
        let was_signalled = header.quit.load(Ordering::Acquire) == QUIT_ASKED;
        let state = run.alarm.state();
        let rung = state.ringing.filter(|_| state.seen.get(&pid) == Some(&false));
        drop(state);
        let Some(cause) = rung.or(was_signalled.then_some(Cause::Quit { pass_on: false })) else { return };
        // Ranks that wait for each other all stall at about the same time.
        let is_stalled = limit.is_some_and(|limit| self.stall.launch.is_some() && self.stall.time >= limit / 2);
        if !faulted && !self.gone && !self.stall.is_over && (cause != Cause::Overdue || is_stalled) {
            self.with_heartbeat(|this| this.report_hang(cause));
        }
        if cause != Cause::Overdue {
            header.quit.store(QUIT_ANSWERED, Ordering::Release);
        }
        if rung.is_some() {
            run.alarm.state().seen.insert(pid, true);
        }
    }

    /// A process that hangs and ignores SIGTERM must not keep the GPU after the program has gone.
    pub fn end_if_hung(&mut self) {
        if self.stall.is_over && !self.gone && self.subject.run.alarm.ended_the_program() {
            if !self.subject.link.closes_within(GRACE) {
                send(Signal::KILL, self.subject.process.pid);
            }
            self.gone = true;
        }
    }

    /// Whether a long wait should be given up, because the process has ended or is to be looked at.
    pub fn is_called_away(&self) -> bool {
        let (run, quit) = (self.subject.run, self.subject.journal.header().quit.load(Ordering::Acquire));
        self.gone || run.status.get().is_some() || quit == QUIT_ASKED || run.alarm.state().ringing.is_some()
    }

    /// Shows a process that waits for us that we are still at work.
    pub fn with_heartbeat<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let (header, (_working, done)) = (self.subject.journal.header(), std::sync::mpsc::channel::<()>());
        std::thread::scope(move |scope| {
            let _working = _working;
            scope.spawn(move || {
                while done.recv_timeout(LONGEST_TICK) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                    header.heartbeat.fetch_add(1, Ordering::Relaxed);
                }
            });
            work(self)
        })
    }

    fn time_stall(&mut self) -> Duration {
        let stall = &mut self.stall;
        let journal = &self.subject.journal;
        let is_ahead = |marker: u32| marker.wrapping_sub(journal.header().submitted.load(Ordering::Relaxed)) as i32 > 0;
        let oldest = self.state.oldest_unfinished(stall.since, |marker| journal.reached(marker) || is_ahead(marker));
        let tick = stall.looked.replace(Instant::now()).map_or(Duration::ZERO, |last| last.elapsed().min(LONGEST_TICK));
        stall.time = if oldest.is_some() && oldest == stall.launch { stall.time + tick } else { Duration::ZERO };
        (stall.launch, stall.since) = (oldest, oldest.or(self.state.last_launch()).unwrap_or_default());
        stall.time
    }

    fn report_hang(&mut self, cause: Cause) {
        let subject = self.subject;
        let run = subject.run;
        if self.state.session.is_none() {
            return;
        }
        let quit_is_fatal = subject.agent.ask(&Request::Threads).is_ok_and(|(reply, _)| reply[0] != 0);
        self.take_array_scan();
        // Read once, so that the finding is of one moment however long it takes to make.
        let reached: std::collections::HashSet<u32> =
            self.state.markers().filter(|marker| subject.journal.reached(*marker)).collect();
        let stalled = (cause == Cause::Overdue).then_some(self.stall.time);
        let (finding, incident) =
            subject.enquire(&self.state, |diagnoser| diagnoser.hang(stalled, |marker| reached.contains(&marker)));
        // A program that takes SIGQUIT as a request for its own status may well go on to succeed.
        self.stall.is_over = cause == Cause::Overdue || quit_is_fatal;
        let verdict = if self.stall.is_over { Verdict::settled } else { Verdict::doubtful }(subject.own(finding));
        let number = {
            let mut outcome = run.outcome();
            outcome.print(&verdict.finding, run.root);
            let number = outcome.verdicts.insert(verdict);
            outcome.save();
            number
        };
        self.save_running(&incident, Instant::now() + SAME_SIGNAL);
        self.keep_snapshots(&incident, Some(number));
    }

    /// The kernel runs on meanwhile, so an array that it writes is not all of one moment.
    pub fn save_running(&mut self, incident: &Incident, start: Instant) -> Vec<Saved> {
        let (saved, unsaved) = self.rescue_running(incident, start);
        self.list_arrays(&saved, unsaved);
        saved
    }

    pub fn rescue_running(&mut self, incident: &Incident, start: Instant) -> (Vec<Saved>, Vec<Unsaved>) {
        let (subject, mut rescue) = (self.subject, Rescue::default());
        let (run, mut wanted) = (subject.run, self.inventory(incident));
        wanted.iter_mut().for_each(|wanted| wanted.array.pid = Some(subject.process.pid));
        {
            let mut outcome = run.outcome();
            let (folder, budget) = outcome.folder_and_budget();
            rescue.plan(wanted, &self.state, folder, budget, self.scratch.for_diagnosis());
        }
        if let Ok(installation) = &run.plan.installation {
            rescue.run(&installation.driver, &subject.agent, |_, _| !run.must_stop(start));
        }
        let (saved, mut unsaved) = rescue.finish();
        unsaved.extend_from_slice(self.state.annotated_unsaved());
        (saved, unsaved)
    }

    pub fn list_arrays(&self, saved: &[Saved], unsaved: Vec<Unsaved>) {
        let (arrays, mut outcome): (Vec<_>, _) = (
            saved.iter().filter(|saved| saved.is_in_case).map(|saved| saved.array.clone()).collect(),
            self.subject.run.outcome(),
        );
        let folder = outcome.folder_name();
        console::print(&text::arrays(&arrays, &unsaved, folder.as_deref(), ARRAYS_PRINTED, console::colour()));
        outcome.report.arrays.extend(arrays);
        outcome.report.unsaved.extend(unsaved);
        outcome.save();
    }
}
