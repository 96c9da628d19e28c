//! What there is to say once a process has ended: its crash, and what culprit did not see of it.

use super::connection::Disconnection;
use super::context::ProcessContext;
use culprit_diagnose::{HostCrash, Verdict};
use culprit_os::signals;
use std::sync::atomic::Ordering;

pub fn report_crash(process: &ProcessContext) {
    let (run, recorded) = (process.run, &process.header().crash);
    // A program with a handler of its own records nothing, but its status tells.
    let signal = Some(recorded.signal.load(Ordering::Acquire) as i32).filter(|signal| *signal != 0);
    let signal = signal.or_else(|| run.fatal_signal(process.pid())).unwrap_or_default();
    let Some(name) = signals::crash_name(signal).filter(|_| !process.host_checks.checker.explained_crash) else {
        return;
    };
    if let Some(failure) = process.failed_calls.last.filter(|_| signals::is_abort(signal)) {
        return run.outcome().verdicts.finding(failure).details.notes.push("the process later aborted");
    }
    let frames = recorded.frames.iter().map(|frame| frame.load(Ordering::Relaxed)).take_while(|frame| *frame != 0);
    let frames: Vec<u64> = frames.collect();
    let address =
        Some(recorded.address.load(Ordering::Relaxed)).filter(|address| !frames.is_empty() && *address != u64::MAX);
    let thread = Some(recorded.thread.load(Ordering::Relaxed)).filter(|thread| *thread != 0);
    let crash = HostCrash { signal: name, thread, address, frames };
    let finding = process.diagnose(|diagnoser| diagnoser.host_crash(&crash));
    // A parent may expect its child to die, as a test of an assertion does.
    let verdict = if process.pid() == run.root { Verdict::settled(finding) } else { Verdict::doubtful(finding) };
    process.connection.announce(verdict);
}

pub fn conclude_host_checks(process: &mut ProcessContext) {
    let (run, header, signal) = (process.run, process.header(), process.run.fatal_signal(process.pid()));
    let is_recorded = header.crash.signal.load(Ordering::Acquire) != 0;
    let was_stopped = header.has_fault() || is_recorded || signal.is_some() || run.limits.any_met();
    if !is_recorded && signal.is_some_and(signals::is_memory_fault) {
        process.host_checks.checker.suspect_signal();
    }
    process.host_checks.conclude(process.connection, &process.state, process.gone && !was_stopped);
}

pub fn report_gaps(process: &ProcessContext, disconnection: Option<Disconnection>, has_faulted: bool) {
    let (run, pid) = (process.run, process.pid());
    let mut outcome = run.outcome();
    process.state.annotated_gaps().iter().for_each(|gap| outcome.gap(&gap.what, &gap.why));
    if process.state.incomplete {
        let why = "their records were lost, because culprit was stopped or the journal was overwritten";
        outcome.lose(format!("some calls of process {pid}"), why, "let culprit run for as long as the program does");
    }
    let (last, wait) =
        (format!("the last kernels of process {pid}"), "have the program wait for its kernels before it ends");

    if process.state.abandoned {
        outcome.lose(last, "they were still running ten seconds after it began to exit", wait);
    } else if !process.gone {
        let (why, step) = ("it was still running when the program ended", "have the program wait for its processes");
        outcome.lose(format!("the rest of process {pid}"), why, step);
    } else if disconnection == Some(Disconnection::ClosedDescriptors) {
        let (why, step) = ("it closed culprit's file descriptors", "have it close them before its first CUDA call");
        outcome.lose(format!("the rest of process {pid}"), why, step);
    } else if !has_faulted && !run.alarm.ended_the_program() && !run.limits.any_met() && process.has_unfinished_work() {
        outcome.lose(last, "they had not finished when it ended", wait);
    }
}
