//! The main thread: gives each process that connects a monitor, and passes signals on.

use crate::alarm::Cause;
use crate::bypass::BypassDetector;
use crate::inbox::Inbox;
use crate::process::{RAISE_LIMITS, monitor};
use crate::run::Run;
use crate::survivors::Survivors;
use culprit_os::channel::{Listener, wait_for_any};
use culprit_os::signals::forward::Signals;
use std::io;
use std::process::ExitStatus;
use std::thread::ScopedJoinHandle;
use std::time::{Duration, Instant};

/// How long a rescue may go on after SIGTERM. Slurm and Kubernetes wait 30 seconds before they kill.
const GRACE: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(50);
const DESCRIPTORS_FOR_EACH: u64 = 4;
const DESCRIPTORS_FOR_A_RESCUE: u64 = 32;

/// Runs until the program has ended and every monitor has finished. `socket` is the listener's name.
pub fn watch(run: &Run, listener: &Listener, inbox: &Inbox, socket: &str, signals: &Signals) -> io::Result<ExitStatus> {
    let driver = run.config.installation.as_ref().ok().map(|installation| installation.driver.as_path());
    let mut bypasses = BypassDetector::new(run.root, driver);
    // The program has started, and keeps the limit that it was given.
    let descriptors = culprit_os::descriptors::raise_limit().saturating_sub(DESCRIPTORS_FOR_A_RESCUE);
    let most_monitors = (descriptors / DESCRIPTORS_FOR_EACH).max(1) as usize;
    std::thread::scope(|scope| {
        let (mut monitors, mut ended, mut survivors) = (Vec::new(), None, Survivors::new(socket));
        let running = |all: &[ScopedJoinHandle<()>]| all.iter().filter(|monitor| !monitor.is_finished()).count();
        loop {
            // Looked at before accepting, so that a process that connected just before the end is still read.
            if ended.is_none() {
                // The monitors end once there is a status.
                ended =
                    culprit_os::process::reap(run.root).inspect_err(|_| _ = run.status.set(ExitStatus::default()))?;
            }
            if let Some(status) = ended.filter(|_| run.status.get().is_none()) {
                // They matter to an all-clear, and to saying that CUDA was never used.
                let could_pass = run.config.checking.is_some() && status.success();
                let matter = run.config.replay_report.is_none() && (could_pass || !run.outcome().used_cuda);
                if let Some(left) = if matter { survivors.settled() } else { Some(Vec::new()) } {
                    left.iter().for_each(|(pid, name)| run.outcome().outlived(*pid, name));
                    let _ = run.status.set(status);
                }
            }
            // Taken first, so that an answer covers the processes that connected before its question.
            let question = run.test_runner.listener.accept();
            let mut is_accepting = question.is_ok();
            while let Some(accepted) = listener.accept().transpose() {
                let monitor = accepted.and_then(|(link, pid)| {
                    bypasses.trust(pid);
                    if monitors.len() >= most_monitors && running(&monitors) >= most_monitors {
                        return Err(io::Error::other("it has too few file descriptors (ulimit -n)"));
                    }
                    let registration = run.test_runner.register(pid);
                    std::thread::Builder::new().spawn_scoped(scope, move || {
                        monitor::watch(run, link, pid);
                        drop(registration);
                    })
                });
                match monitor {
                    Ok(monitor) => monitors.push(monitor),
                    Err(error) => {
                        let mut outcome = run.outcome();
                        outcome.used_cuda = true;
                        let why = format!("culprit could not watch them: {error}");
                        outcome.lose("some of the program's processes", why, RAISE_LIMITS);
                        is_accepting = false;
                        break;
                    }
                }
            }
            // One that panicked has said so in the inbox.
            monitors.extract_if(.., |monitor| monitor.is_finished()).for_each(|finished| _ = finished.join());
            inbox.empty_into(&run.outcome);
            if let Ok(Some((channel, pid))) = question {
                let _ = std::thread::Builder::new()
                    .spawn_scoped(scope, move || run.test_runner.answer(&run.outcome, channel, pid));
            }
            let tick = match run.status.get() {
                Some(status) if monitors.is_empty() => return Ok(*status),
                Some(_) => Duration::from_millis(1),
                None if ended.is_some() => Duration::from_millis(5),
                None => {
                    bypasses.look().into_iter().for_each(|(pid, name)| run.outcome().bypassed(pid, &name));
                    run.alarm.poll(run.root);
                    TICK
                }
            };
            let sources = [signals as _, listener as _, &run.test_runner.listener as _];
            wait_for_any(if is_accepting { &sources } else { &sources[..1] }, Some(tick));
            for signal in signals.pending() {
                if let Some(pass_on) = signal.quits() {
                    run.alarm.ring(Cause::Quit { pass_on });
                } else if ended.is_none() {
                    signal.forward_to(run.root);
                }
                if let Some(urgent) = signal.asks_to_stop() {
                    run.outcome().note_rank(true, None);
                    let grace = if urgent { Duration::ZERO } else { GRACE };
                    *run.stop.lock() = Some((Instant::now(), grace));
                }
            }
        }
    })
}
