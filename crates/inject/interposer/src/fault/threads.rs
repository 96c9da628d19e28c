//! What the program's threads are doing, for a report on a hang. Each is interrupted, and walks its own stack.

use crate::fault;
use crate::process::Process;
use crate::record::stacks::Stack;
use crate::record::stacks::python::PythonStack;
use culprit_cuda_abi::Call;
use culprit_journal::event::{Event, HostThread};
use culprit_journal::{QUIT_ANSWERED, QUIT_ASKED};
use culprit_os::signals::{Interrupted, interrupts};
use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_micros(200);
const PATIENCE: Duration = Duration::from_millis(500);
const ALL_PATIENCE: Duration = Duration::from_secs(3);

thread_local! {
    // No destructor, so that this works in the program's static destructors.
    static CALL: Cell<Option<Call>> = const { Cell::new(None) };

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
    let _hidden = culprit_os::sanitizer::hide();
    CALL.with(|current| {
        let outer = current.replace(Some(call));
        let result = work();
        current.set(outer);
        result
    })
}

/// The program must live until it has been looked at.
pub fn catch_quit() {
    interrupts::catch_quit(|| {
        if let Some(process) = Process::existing() {
            let quit = &process.recorder.journal.header().quit;
            quit.fetch_max(QUIT_ASKED, SeqCst);
            fault::wait_until(process, || quit.load(SeqCst) == QUIT_ANSWERED);
        }
    });
}

/// Records every thread that answers.
pub fn record(process: &Process) {
    // Brings the unwind tables up to date, which a handler cannot do.
    process.recorder.unwinder.capture(|_| ());
    let (start, mut threads) = (Instant::now(), Vec::new());
    let probed = interrupts::probe_each(answer, |id, name, interrupt| {
        threads.extend((start.elapsed() < ALL_PATIENCE).then(|| ask(id, name, interrupt)).flatten());
    });
    probed.inspect(|()| process.recorder.record(None, Event::Threads(threads)));
}

fn ask(id: u32, name: String, interrupt: &dyn Fn() -> bool) -> Option<HostThread> {
    ASKED.store(id, SeqCst);
    interrupt().then_some(())?;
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
    let thread = HostThread { id, name, call: *call, frames: stack.frames().to_vec(), python };
    ANSWER.store(std::ptr::null_mut(), SeqCst);
    Some(thread)
}

fn answer(interrupted: &Interrupted) {
    let (Some(process), call) = (Process::existing(), CALL.get()) else { return };
    // Anywhere else, the interpreter may be halfway through changing its frames.
    let is_still = call.is_some() || interrupted.is_at_system_call();
    let mut answer = Answer { call, stack: Stack::default(), python: is_still.then(PythonStack::current).flatten() };
    process.recorder.unwinder.capture_interrupted(interrupted, &mut answer.stack);
    if ASKED.compare_exchange(culprit_os::threads::id(), 0, SeqCst, SeqCst).is_ok() {
        ANSWER.store(&raw mut answer, SeqCst);
        while ANSWER.load(SeqCst) == &raw mut answer {
            std::thread::sleep(PAUSE);
        }
    }
}
