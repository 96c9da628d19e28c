//! The supervisor: starts the program, gives each of its CUDA processes a monitor, and outlives them.

mod agent;
mod annotations;
mod bypass;
mod children;
mod coverage;
mod device_reports;
mod echoes;
mod hang;
mod host_checks;
mod incident;
mod limits;
mod monitor;
mod outcome;
mod recipes;
mod recording;
mod replays;
mod signals;
mod slow_compile;
mod snapshots;
mod survivors;
mod test_runner;

pub use agent::Agent;
pub use children::tie_to_this_thread;
pub use signals::{Signals, die_of};

use crate::arguments::RunOptions;
use crate::console;
use crate::install::{Environment, Installation};
use annotations::PythonInbox;
use anyhow::{Context, Result};
use bypass::Lookout;
use culprit_journal::link::{self, Listener};
use culprit_report::Exit;
use limits::Limits;
use outcome::{Conclusion, Outcome};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Resource, getrlimit};
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::ScopedJoinHandle;
use std::time::{Duration, Instant};
use survivors::Survivors;
use test_runner::TestRunnerSocket;

/// culprit could not start or simulate the program, or `check` saw too little of it.
pub const CANNOT_START: u8 = 125;
const FEWEST_DESCRIPTORS: u64 = 24;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;
/// How long a rescue may go on after SIGTERM. Slurm and Kubernetes wait 30 seconds before they kill.
const GRACE: Duration = Duration::from_secs(10);
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

pub struct Plan {
    pub program: Vec<OsString>,
    /// For the case folder's name.
    pub name: OsString,
    pub options: RunOptions,
    /// Or why the program runs unrecorded.
    pub installation: Result<Installation, String>,
}

impl Plan {
    fn is_simulated(&self) -> bool {
        self.installation.as_ref().is_ok_and(|installation| installation.simulated)
    }
}

/// How culprit itself should end.
pub enum Ending {
    Program(u8),
    Signal(i32),
    /// The program could not be run, or not to its end.
    Unable(u8),
}

/// What the main thread and the monitors share.
struct Run {
    plan: Arc<Plan>,
    /// The program's own process.
    root: u32,
    status: OnceLock<ExitStatus>,
    /// When we were last asked to stop, and how long a rescue may go on after that.
    stop: Mutex<Option<(Instant, Duration)>>,
    outcome: Mutex<Outcome>,
    alarm: hang::Alarm,
    snapshots: snapshots::Shared,
    inbox: PythonInbox,
    test_runner_socket: TestRunnerSocket,
    limits: Limits,
}

impl Run {
    fn outcome(&self) -> MutexGuard<'_, Outcome> {
        self.outcome.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a rescue that began at `start` must give up. A signal from long before it was not meant for it.
    fn must_stop(&self, start: Instant) -> bool {
        let stop = *self.stop.lock().unwrap_or_else(PoisonError::into_inner);
        stop.is_some_and(|(asked, grace)| asked + grace >= start && asked.elapsed() >= grace)
    }
}

pub fn supervise(plan: Plan, signals: &Signals) -> Result<Ending> {
    let socket = format!("culprit-{}-{}", std::process::id(), crate::unique_word());
    let listener = Listener::bind(&socket).context("cannot open a socket for the program to report to")?;
    let plan = Arc::new(plan);
    let mut outcome = Outcome::new(&plan);
    let limits = Limits::new()?;
    let inbox = PythonInbox::new()?;
    let test_runner_socket = TestRunnerSocket::open(format!("{socket}-tests"))?;
    let mut environment = Environment::default();
    inbox.add_to(&mut environment, &mut outcome);
    let (name, value) = test_runner_socket.environment();
    environment.set(name, value);
    let child = match start(&plan, &socket, &limits, environment, signals) {
        Ok(child) => child,
        Err(error) => {
            console::say(format!("cannot run {}: {error}", plan.program[0].display()));
            return Ok(Ending::Unable(match error.raw_os_error() {
                Some(libc::ENOENT) => NOT_FOUND,
                Some(libc::EMFILE | libc::ENFILE | libc::EAGAIN | libc::ENOMEM) => CANNOT_START,
                _ => CANNOT_EXECUTE,
            }));
        }
    };
    let run = Run {
        plan: plan.clone(),
        root: child.id(),
        status: OnceLock::new(),
        stop: Mutex::new(None),
        outcome: Mutex::new(outcome),
        alarm: Default::default(),
        snapshots: Default::default(),
        inbox,
        test_runner_socket,
        limits,
    };
    run.outcome().note_rank(run.root, false, None);
    run.outcome().open_given_folder();
    let status = watch(&run, &listener, &socket, signals).context("lost track of the program")?;

    let limits = run.limits.met();
    if !limits.is_empty() {
        run.outcome().cut_short(limits);
        return Ok(Ending::Unable(CANNOT_START));
    }
    run.report_missed_stops();
    run.outcome().note_rank(run.root, false, Some(outcome::now()));
    let conclusion = run.outcome().finish(Exit { code: status.code(), signal: status.signal() });
    Ok(match (status.code(), status.signal()) {
        (Some(0), _) if conclusion == Conclusion::Errors => Ending::Program(plan.options.error_exitcode),
        (Some(0), _) if conclusion == Conclusion::Inconclusive => Ending::Unable(CANNOT_START),
        (_, Some(_)) if run.alarm.ended_the_program() => Ending::Program(plan.options.error_exitcode),
        (_, Some(signal)) => Ending::Signal(signal),
        (code, None) => Ending::Program(code.unwrap_or(1) as u8),
    })
}

fn start(
    plan: &Plan,
    socket: &str,
    limits: &Limits,
    mut environment: Environment,
    signals: &Signals,
) -> std::io::Result<Child> {
    // A check that could not watch the program would only waste its time.
    if plan.options.checking.is_some()
        && getrlimit(Resource::Nofile).maximum.is_some_and(|most| most < FEWEST_DESCRIPTORS)
    {
        return Err(std::io::Error::from_raw_os_error(libc::EMFILE));
    }
    let mut command = Command::new(&plan.program[0]);
    command.args(&plan.program[1..]);
    let mut settings = Vec::from_iter(plan.options.moments.environment());
    if let Ok(installation) = &plan.installation {
        installation.add_to(&mut environment);
        environment.set(link::SOCKET_VARIABLE, socket);
        settings.push(plan.options.checks().environment());
        settings.extend(installation.simulated.then(|| limits.environment()));
        // The simulator's dump is how it tells of a fault. It takes no time, and cannot hang.
        if plan.options.core_dump || (installation.simulated && !plan.options.no_core_dump) {
            command.env_remove(link::NO_DUMP_VARIABLE);
        } else {
            environment.set(link::NO_DUMP_VARIABLE, "1");
        }
    }
    settings.into_iter().for_each(|(name, value)| environment.set(name, value));
    environment.apply(&mut command);
    if plan.options.replay_report.is_some() {
        tie_to_this_thread(&mut command);
    }
    signals.hand_back_to(&mut command);
    command.spawn()
}

/// Runs until the program has ended and every monitor has finished.
fn watch(run: &Run, listener: &Listener, socket: &str, signals: &Signals) -> std::io::Result<ExitStatus> {
    let mut lookout =
        Lookout::new(run.root, run.plan.installation.as_ref().ok().map(|installation| installation.driver.as_path()));
    let most_monitors = signals::raise_descriptor_limit();
    std::thread::scope(|scope| {
        let (mut monitors, mut ended, mut survivors) = (Vec::new(), None, Survivors::new(socket));
        let running = |all: &[ScopedJoinHandle<()>]| all.iter().filter(|monitor| !monitor.is_finished()).count();
        loop {
            // Looked at before accepting, so that a process that connected just before the end is still read.
            if ended.is_none() {
                // The monitors end once there is a status.
                ended = children::reap(run.root).inspect_err(|_| _ = run.status.set(ExitStatus::default()))?;
            }
            if let Some(status) = ended.filter(|_| run.status.get().is_none()) {
                // They matter to an all-clear, and to saying that CUDA was never used.
                let could_pass = run.plan.options.checking.is_some() && status.success();
                let matter = run.plan.options.replay_report.is_none() && (could_pass || !run.outcome().used_cuda);
                if let Some(left) = if matter { survivors.settled() } else { Some(Vec::new()) } {
                    left.iter().for_each(|(pid, name)| run.outcome().outlived(*pid, name));
                    let _ = run.status.set(status);
                }
            }
            // Taken first, so that an answer covers the processes that connected before its question.
            let question = run.test_runner_socket.listener.accept();
            let mut accepting = if question.is_ok() { PollFlags::IN } else { PollFlags::empty() };
            while let Some(accepted) = listener.accept().transpose() {
                let monitor = accepted.and_then(|(link, pid)| {
                    lookout.trust(pid);
                    if monitors.len() >= most_monitors && running(&monitors) >= most_monitors {
                        return Err(std::io::Error::other("it has too few file descriptors (ulimit -n)"));
                    }
                    let registration = run.test_runner_socket.registration(pid);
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
                        outcome.lose("some of the program's processes", why, monitor::RAISE_LIMITS);
                        accepting = PollFlags::empty();
                        break;
                    }
                }
            }
            for finished in monitors.extract_if(.., |monitor| monitor.is_finished()) {
                if finished.join().is_err() {
                    run.outcome().lose(
                        "one of the program's processes",
                        "culprit failed while watching it",
                        "please report this",
                    );
                }
            }
            run.inbox.empty_into(run);
            if let Ok(Some((channel, pid))) = question {
                let _ = std::thread::Builder::new()
                    .spawn_scoped(scope, move || run.test_runner_socket.answer(run, channel, pid));
            }
            let tick = match run.status.get() {
                Some(status) if monitors.is_empty() => return Ok(*status),
                Some(_) => Timespec { tv_sec: 0, tv_nsec: 1_000_000 },
                None if ended.is_some() => Timespec { tv_sec: 0, tv_nsec: 5_000_000 },
                None => {
                    lookout.look().into_iter().for_each(|(pid, name)| run.outcome().bypassed(pid, &name));
                    run.alarm.attend(run);
                    TICK
                }
            };
            let _ = rustix::event::poll(
                &mut [
                    PollFd::new(listener, accepting),
                    PollFd::new(&run.test_runner_socket.listener, accepting),
                    PollFd::new(signals, PollFlags::IN),
                ],
                Some(&tick),
            );
            for signal in signals.pending() {
                if let Some(pass_on) = signal.quits() {
                    run.alarm.ring(hang::Cause::Quit { pass_on });
                } else if ended.is_none() {
                    signal.forward_to(run.root);
                }
                if let Some(urgent) = signal.asks_to_stop() {
                    run.outcome().note_rank(run.root, true, None);
                    let grace = if urgent { Duration::ZERO } else { GRACE };
                    *run.stop.lock().unwrap_or_else(PoisonError::into_inner) = Some((Instant::now(), grace));
                }
            }
        }
    })
}
