//! Notices that a process hangs, and looks at it when the alarm rings.

use super::arrays;
use super::context::ProcessContext;
use super::snapshots::Snapshots;
use crate::alarm::{Cause, GRACE};
use culprit_diagnose::Verdict;
use culprit_journal::event::Position;
use culprit_journal::link::Request;
use culprit_journal::{QUIT_ANSWERED, QUIT_ASKED};
use culprit_os::process::{End, end};
use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

/// More than this between two looks means that the job was suspended, or that we held the program up ourselves.
const LONGEST_TICK: Duration = Duration::from_millis(500);
/// The SIGQUIT that asks for the arrays can reach us a moment after it has reached the program. Only a later one
/// means that the saving should stop.
const SAME_SIGNAL: Duration = Duration::from_millis(500);

/// How long one process's oldest launch has not finished.
#[derive(Default)]
pub struct HangDetector {
    launch: Option<Position>,
    /// Every launch before this has finished.
    since: Position,
    time: Duration,
    looked: Option<Instant>,
    /// The process has been looked at, and is about to end.
    is_over: bool,
}

impl HangDetector {
    /// After a fault there is nothing more to learn, and the alarm is only answered.
    pub fn poll(&mut self, process: &mut ProcessContext, snapshots: &mut Snapshots, faulted: bool) {
        let (run, pid, header) = (process.run, process.pid(), process.header());
        let limit = run.config.hang_after.filter(|_| !faulted && !process.gone);
        if limit.is_some_and(|limit| self.time_stall(process) >= limit) {
            run.alarm.ring(Cause::Overdue);
        }
        let was_signalled = header.quit.load(Ordering::Acquire) == QUIT_ASKED;
        let rung = run.alarm.due_for(pid);
        let Some(cause) = rung.or(was_signalled.then_some(Cause::Quit { pass_on: false })) else { return };
        // Ranks that wait for each other all stall at about the same time.
        let is_stalled = limit.is_some_and(|limit| self.launch.is_some() && self.time >= limit / 2);
        if !faulted && !process.gone && !self.is_over && (cause != Cause::Overdue || is_stalled) {
            process.with_heartbeat(|process| self.report(process, snapshots, cause));
        }
        if cause != Cause::Overdue {
            header.quit.store(QUIT_ANSWERED, Ordering::Release);
        }
        if rung.is_some() {
            run.alarm.answer(pid);
        }
    }

    /// A process that hangs and ignores SIGTERM must not keep the GPU after the program has gone.
    pub fn conclude(&mut self, process: &mut ProcessContext) {
        if self.is_over && !process.gone && process.run.alarm.ended_the_program() {
            if !process.connection.link.closes_within(GRACE) {
                end(process.pid(), End::Kill);
            }
            process.gone = true;
        }
    }

    fn time_stall(&mut self, process: &ProcessContext) -> Duration {
        let journal = &process.connection.journal;
        let is_ahead = |marker: u32| marker.wrapping_sub(journal.header().submitted.load(Ordering::Relaxed)) as i32 > 0;
        let oldest = process.state.oldest_unfinished(self.since, |marker| journal.reached(marker) || is_ahead(marker));
        let tick = self.looked.replace(Instant::now()).map_or(Duration::ZERO, |last| last.elapsed().min(LONGEST_TICK));
        self.time = if oldest.is_some() && oldest == self.launch { self.time + tick } else { Duration::ZERO };
        (self.launch, self.since) = (oldest, oldest.or(process.state.last_launch()).unwrap_or_default());
        self.time
    }

    fn report(&mut self, process: &mut ProcessContext, snapshots: &mut Snapshots, cause: Cause) {
        let run = process.run;
        if process.state.session.is_none() {
            return;
        }
        let quit_is_fatal = process.connection.agent.ask(&Request::Threads).is_ok_and(|(reply, _)| reply[0] != 0);
        process.take_array_scan();
        // Read once, so that the finding is of one moment however long it takes to make.
        let reached: HashSet<u32> = process.state.markers().filter(|marker| process.reached(*marker)).collect();
        let stalled = (cause == Cause::Overdue).then_some(self.time);
        let (finding, incident) =
            process.diagnose(|diagnoser| diagnoser.hang(stalled, |marker| reached.contains(&marker)));
        // A program that takes SIGQUIT as a request for its own status may well go on to succeed.
        self.is_over = cause == Cause::Overdue || quit_is_fatal;
        let verdict = if self.is_over { Verdict::settled } else { Verdict::doubtful }(process.connection.own(finding));
        let number = {
            let mut outcome = run.outcome();
            outcome.print(&verdict.finding);
            let number = outcome.verdicts.insert(verdict);
            outcome.save();
            number
        };
        let (saved, unsaved) = arrays::rescue_running(process, &incident, Instant::now() + SAME_SIGNAL);
        arrays::list(process, &saved, unsaved, None);
        snapshots.keep(process, &incident, Some(number));
    }
}
