//! Has the interpreter list its arrays when the supervisor asks, whatever the program's threads are doing.
//!
//! That takes the GIL, so a new thread asks for it. But the thread that has it may be stuck in a driver call until the
//! rescue is over, as Taichi's always is. That thread gets a signal, and takes the array scan itself.

use crate::process::Process;
use crate::{driver, interpreter};
use culprit_cuda_abi::{Call, Role};
use culprit_journal::link::LONGEST_ARRAY_SCAN;
use culprit_os::signals::{Interrupted, interrupts};
use culprit_os::threads;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

/// How long an array scan may wait for the GIL, or for a lock of a framework's.
const PATIENCE: Duration = Duration::from_secs(4);
/// Several of the interpreter's switch intervals: a thread that can give up the GIL has done so by then.
const INTERRUPT_INTERVAL: Duration = Duration::from_millis(30);
const SLOTS: usize = 256;
/// In a slot, beside the id of a thread that may be compiling. It then makes system calls from inside `malloc`.
const COMPILING: u32 = 1 << 31;
const UNMARKED: u32 = u32::MAX;

/// Takes the GIL, and takes the array scan of this number unless another thread has.
type Callback = extern "C" fn(*mut c_void) -> *mut c_void;

static CALLBACK: AtomicUsize = AtomicUsize::new(0);
/// The number of the last array scan that was asked for, and of the last that is over.
static ASKED: AtomicUsize = AtomicUsize::new(0);
static OVER: AtomicUsize = AtomicUsize::new(0);
/// The CPU clock of the thread that is taking the array scan, or zero.
static SCANNING_CLOCK: AtomicI32 = AtomicI32::new(0);
static DRIVER_CODE: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

#[repr(align(64))]
struct Slot(AtomicU32);

/// The ids of the threads that are waiting, each in the slot that its id picks.
static WAITING: [Slot; SLOTS] = [const { Slot(AtomicU32::new(0)) }; SLOTS];

/// `callback` is null when the interpreter is about to shut down.
#[unsafe(no_mangle)]
extern "C" fn culprit_on_array_scan(callback: Option<Callback>) {
    interpreter::look();
    CALLBACK.store(callback.map_or(0, |callback| callback as usize), Release);
}

/// Whether the supervisor is still waiting for this array scan, which the calling thread then takes.
#[unsafe(no_mangle)]
extern "C" fn culprit_array_scan_is_due(number: usize) -> c_int {
    let is_due = OVER.load(Acquire) < number;
    if is_due && let Some(clock) = threads::own_clock() {
        SCANNING_CLOCK.store(clock, Relaxed);
    }
    is_due.into()
}

#[unsafe(no_mangle)]
extern "C" fn culprit_array_scan_done(number: usize) {
    OVER.fetch_max(number, Release);
}

fn callback() -> Option<Callback> {
    // SAFETY: it is zero or came from a `Callback`.
    unsafe { std::mem::transmute::<usize, Option<Callback>>(CALLBACK.load(Acquire)) }
}

/// Runs `wait`, which may block until a rescue is over, and holds no lock of ours or of the C library while it does.
#[inline]
pub fn while_waiting<T>(wait: impl FnOnce() -> T) -> T {
    waiting_as(false, wait)
}

#[inline]
fn waiting_as<T>(may_compile: bool, wait: impl FnOnce() -> T) -> T {
    let before = begin_wait(may_compile);
    let result = wait();
    end_wait(before);
    result
}

/// Gives what [`end_wait`] needs.
#[inline]
pub fn begin_wait(may_compile: bool) -> u32 {
    if CALLBACK.load(Relaxed) == 0 {
        return UNMARKED;
    }
    let thread = culprit_os::threads::id();
    let slot = &WAITING[thread as usize % SLOTS].0;
    let before = slot.load(Relaxed);
    slot.store(thread | if may_compile { COMPILING } else { 0 }, Relaxed);
    if before & !COMPILING == thread { before } else { 0 }
}

#[inline]
pub fn end_wait(before: u32) {
    if before != UNMARKED {
        WAITING[culprit_os::threads::id() as usize % SLOTS].0.store(before, Relaxed);
    }
}

/// Makes a driver call. Even one that compiles waits for the GPU, to load what it has compiled.
#[inline]
pub fn while_in<T>(call: Call, make: impl FnOnce() -> T) -> T {
    waiting_as(matches!(call.role(), Role::LoadImage | Role::LoadFile), make)
}

/// For the agent's thread. Says whether the array scan was taken, or there was none to take.
pub fn take(process: &Process) -> bool {
    let is_running = interpreter::get().is_some_and(|python| python.is_running());
    let Some(callback) = callback().filter(|_| is_running) else { return true };
    SCANNING_CLOCK.store(0, Relaxed);
    let number = ASKED.fetch_add(1, Release) + 1;
    // An interpreter that shuts down ends a thread that is waiting for it. This one inherits our blocked signals.
    threads::spawn_foreign(callback, number);
    let (start, mut interrupted_at) = (Instant::now(), Instant::now());
    let (mut worked, mut worked_at) = (None, start);
    while OVER.load(Acquire) < number && worked_at.elapsed() < PATIENCE && start.elapsed() < LONGEST_ARRAY_SCAN {
        std::thread::sleep(Duration::from_millis(1));
        // An array scan that is slow, as on a busy machine, is not stuck.
        if std::mem::replace(&mut worked, threads::read_clock(SCANNING_CLOCK.load(Relaxed))) != worked {
            worked_at = Instant::now();
        }
        if interrupted_at.elapsed() > INTERRUPT_INTERVAL {
            interrupt_waiting(process);
            interrupted_at = Instant::now();
        }
    }
    OVER.fetch_max(number, Release) >= number
}

fn interrupt_waiting(process: &Process) {
    let waiting = || WAITING.iter().map(|slot| slot.0.load(Relaxed) & !COMPILING).filter(|thread| *thread != 0);
    if waiting().next().is_none() {
        return;
    }
    let inside = driver::function(Call::cuInit).map_or(0, |function| function as usize as u64);
    if let Some(driver) = process.recorder.unwinder.objects().1.iter().find(|it| (it.start..it.end).contains(&inside)) {
        DRIVER_CODE[0].store(driver.start, Relaxed);
        DRIVER_CODE[1].store(driver.end, Relaxed);
    }
    interrupts::interrupt(waiting(), scan_if_idle);
}

fn scan_if_idle(interrupted: &Interrupted) {
    let (thread, number) = (culprit_os::threads::id(), ASKED.load(Acquire));
    let (Some(python), Some(callback)) = (interpreter::get(), callback()) else { return };
    // A handler waits for the rescue too, and may have interrupted the interpreter anywhere.
    if interrupted.may_be_handler() {
        return;
    }
    let slot = WAITING[thread as usize % SLOTS].0.load(Relaxed);
    let is_waiting = slot & !COMPILING == thread;
    // Asleep in the kernel or spinning in the driver, it is not halfway through `malloc`.
    let is_in_kernel = || interrupted.is_at_system_call() && (slot & COMPILING == 0 || interrupted.was_asleep());
    let is_idle = || {
        (DRIVER_CODE[0].load(Relaxed)..DRIVER_CODE[1].load(Relaxed)).contains(&interrupted.address()) || is_in_kernel()
    };
    if OVER.load(Acquire) < number && is_waiting && python.is_gil_ours() && is_idle() {
        // SAFETY: this thread holds the GIL.
        unsafe { python.aside(|| _ = callback(number as _)) };
    }
}
