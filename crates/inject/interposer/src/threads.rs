//! What the program's threads are doing, for a report on a hang. Each is interrupted, and walks its own stack.

use crate::fault::{self, signals};
use crate::process::Process;
use crate::stacks::python::PythonStack;
use crate::stacks::{self, Stack};
use culprit_cuda_abi::Call;
use culprit_journal::event::{Event, HostThread};
use culprit_journal::{QUIT_ANSWERED, QUIT_ASKED};
use libc::{SIGQUIT, SIGURG, SIGWINCH, c_int, c_void, siginfo_t};
use std::cell::Cell;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// By default these are ignored, so one that comes late does no harm.
const PROBES: [c_int; 2] = [SIGURG, SIGWINCH];
const PAUSE: Duration = Duration::from_micros(200);
const PATIENCE: Duration = Duration::from_millis(500);
const ALL_PATIENCE: Duration = Duration::from_secs(3);

thread_local! {
    // No destructors, so that these work in the program's static destructors.
    static CALL: Cell<Option<Call>> = const { Cell::new(None) };
    /// Where the thread was when SIGQUIT came. The walk cannot get past a signal's frame.
    static QUIT_CONTEXT: Cell<*mut c_void> = const { Cell::new(std::ptr::null_mut()) };
}

/// The thread that should answer. Whoever clears this, that thread or the asker, decides whether it does.
static ASKED: AtomicU32 = AtomicU32::new(0);
/// On the answering thread's stack. That thread stands still until this is null again.
static ANSWER: AtomicPtr<Answer> = AtomicPtr::new(std::ptr::null_mut());

struct Answer {
    call: Option<Call>,
    stack: Stack,
    python: Option<PythonStack>,
}

#[inline(always)]
pub fn during<T>(call: Call, work: impl FnOnce() -> T) -> T {
    let _hidden = culprit_sanitizer::hide();
    CALL.with(|current| {
        let outer = current.replace(Some(call));
        let result = work();
        current.set(outer);
        result
    })
}

/// A terminal sends SIGQUIT straight to the program, which must live until it has been looked at.
pub fn catch_quit() {
    if signals::action(SIGQUIT).sa_sigaction == libc::SIG_DFL {
        signals::install(SIGQUIT, on_quit);
    }
}

/// Whether SIGQUIT will end the process.
pub fn quit_is_fatal() -> bool {
    [libc::SIG_DFL, on_quit as signals::Handler as usize].contains(&signals::action(SIGQUIT).sa_sigaction)
}

extern "C" fn on_quit(signal: c_int, _: *mut siginfo_t, context: *mut c_void) {
    if let Some(process) = Process::existing() {
        let quit = &process.recorder.journal.header().quit;
        QUIT_CONTEXT.set(context);
        quit.fetch_max(QUIT_ASKED, SeqCst);
        fault::wait_until(process, || quit.load(SeqCst) == QUIT_ANSWERED);
        QUIT_CONTEXT.set(std::ptr::null_mut());
    }
    // SAFETY: both may be called from a handler.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// Records every thread that answers. One that blocks the signal, as ours and the driver's do, is passed over.
pub fn record(process: &Process) {
    let Some(signal) = PROBES.into_iter().find(|signal| signals::action(*signal).sa_sigaction == libc::SIG_DFL) else {
        return;
    };
    // Brings the unwind tables up to date, which a handler cannot do.
    process.recorder.unwinder.capture(|_| ());
    signals::install(signal, on_probe);
    let (start, mut threads) = (Instant::now(), Vec::new());
    for task in std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten() {
        let status = std::fs::read_to_string(task.path().join("status")).unwrap_or_default();
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let blocked = field("SigBlk:").and_then(|mask| u64::from_str_radix(mask, 16).ok()).unwrap_or(0);
        if let Some(id) = task.file_name().to_str().and_then(|id| id.parse().ok())
            && blocked >> (signal - 1) & 1 == 0
            && start.elapsed() < ALL_PATIENCE
        {
            threads.extend(probe(id, field("Name:").unwrap_or_default(), signal));
        }
    }
    // SAFETY: this is the action that the signal had.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
    process.recorder.record(None, Event::Threads(threads));
}

fn probe(id: u32, name: &str, signal: c_int) -> Option<HostThread> {
    ASKED.store(id, SeqCst);
    // SAFETY: the signal has our handler, and goes to a thread of this process.
    (unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), id, signal) } == 0).then_some(())?;
    let start = Instant::now();
    while ANSWER.load(SeqCst).is_null() {
        if start.elapsed() > PATIENCE && ASKED.swap(0, SeqCst) != 0 {
            return None;
        }
        std::thread::sleep(PAUSE);
    }
    // SAFETY: the thread waits in its handler, so its answer and its Python frames stay as they are.
    let Answer { call, stack, python } = unsafe { &*ANSWER.load(SeqCst) };
    let python = python.map(PythonStack::describe_all).unwrap_or_default();
    let thread = HostThread { id, name: name.to_owned(), call: *call, frames: stack.frames().to_vec(), python };
    ANSWER.store(std::ptr::null_mut(), SeqCst);
    Some(thread)
}

extern "C" fn on_probe(_: c_int, _: *mut siginfo_t, context: *mut c_void) {
    let context = if QUIT_CONTEXT.get().is_null() { context } else { QUIT_CONTEXT.get() };
    // SAFETY: the kernel passed the context to a handler that is still running.
    let context = unsafe { context.cast::<libc::ucontext_t>().as_ref() };
    let (Some(process), Some(context)) = (Process::existing(), context) else { return };
    let (registers, call) = (stacks::interrupted_registers(context), CALL.get());
    // Anywhere else, the interpreter may be halfway through changing its frames.
    let is_still = call.is_some() || stacks::is_at_system_call(registers.ip());
    let mut answer = Answer { call, stack: Stack::default(), python: is_still.then(PythonStack::current).flatten() };
    process.recorder.unwinder.capture_interrupted(registers, &mut answer.stack);
    if ASKED.compare_exchange(stacks::thread_id(), 0, SeqCst, SeqCst).is_ok() {
        ANSWER.store(&raw mut answer, SeqCst);
        while ANSWER.load(SeqCst) == &raw mut answer {
            std::thread::sleep(PAUSE);
        }
    }
}
