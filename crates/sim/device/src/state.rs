//! The simulator's one lock, what it guards, and the way in and out of every call.

use crate::code::link::Linker;
use crate::code::module::Modules;
use crate::context::Context;
use crate::device::Device;
use crate::entry::Logger;
use crate::memory::Memory;
use crate::work::capture::Capture;
use crate::work::event::Event;
use crate::work::graph::Graphs;
use crate::work::queue::Queue;
use crate::work::stream::Stream;
use crate::{Result, Table, console, entry, host_order};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::Handle;
use culprit_os::sync::{Mutex, unpoisoned};
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, LazyLock, MutexGuard};
use std::time::Duration;

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);

/// The code that every call gives after `exit` or `fork`, or zero. It is outside the lock, which a child may find held.
static CLOSED: AtomicU32 = AtomicU32::new(0);

#[derive(Default)]
pub struct State {
    /// Empty until `cuInit`.
    pub devices: Vec<Device>,
    pub contexts: Table<Handle, Context>,
    pub streams: Table<Handle, Stream>,
    /// The unfinished work of each stream that has any.
    pub queues: Table<Handle, Queue>,
    pub events: Table<Handle, Event>,
    /// Captures under way, by the graph that they build.
    pub captures: Table<Handle, Capture>,
    pub graphs: Graphs,
    pub modules: Modules,
    pub linkers: Table<Handle, Linker>,
    pub memory: Memory,
    pub loggers: Table<Handle, Logger>,
    /// Not thread-local storage, because `exit` destroys that before the handlers that still make calls.
    threads: Table<u64, Thread>,
    waiters: Table<u64, Waiter>,
}

struct Waiter {
    done: Box<dyn Fn(&State) -> bool + Send>,
    signal: Arc<Condvar>,
}

#[derive(Default)]
pub struct Thread {
    pub contexts: Vec<Handle>,
    pub capture_mode: i32,
    /// The thread's own default stream in each context.
    pub streams: Table<Handle, Handle>,
}

impl State {
    pub fn is_awaited(&self) -> bool {
        !self.waiters.is_empty()
    }

    pub fn thread(&mut self) -> &mut Thread {
        self.threads.entry(thread_id()).or_default()
    }
}

/// A number never given before and larger than all earlier ones, so that a stale handle is always recognised.
pub fn new_handle() -> Handle {
    static NEXT: AtomicU64 = AtomicU64::new(0x5100_0000);
    NEXT.fetch_add(16, Ordering::Relaxed)
}

pub fn thread_id() -> u64 {
    thread_local!(static ID: u64 = new_handle());
    ID.with(|id| *id)
}

/// The locked simulator.
pub struct Sim {
    /// `None` only within the methods that let go of the lock.
    guard: Option<MutexGuard<'static, State>>,
    /// Whether stream 0 is the thread's own, as in `_ptsz` and `_ptds` calls.
    pub per_thread: bool,
    /// Whether what kernels have printed should appear when this call ends.
    pub flush_console: bool,
}

impl Sim {
    pub fn lock() -> Self {
        Self { guard: Some(STATE.lock()), per_thread: false, flush_console: false }
    }

    pub fn unlocked<T>(&mut self, action: impl FnOnce() -> T) -> T {
        self.guard = None;
        let result = action();
        self.guard = Self::lock().guard;
        result
    }

    /// Lets go of the lock until `done`, or until `timeout` runs out.
    pub fn block_until(&mut self, timeout: Duration, done: impl Fn(&State) -> bool + Send + 'static) {
        if done(self) {
            return;
        }
        let (id, signal) = (new_handle(), Arc::new(Condvar::new()));
        self.waiters.insert(id, Waiter { done: Box::new(done), signal: signal.clone() });
        let wait =
            |guard| signal.wait_timeout_while(guard, timeout, |state: &mut State| state.waiters.contains_key(&id));
        self.guard = self.guard.take().map(|guard| unpoisoned(wait(guard)).0);
        self.waiters.remove(&id);
    }

    /// Wakes only those whose wait is over, since a thread switch costs more than a small kernel.
    pub fn wake_waiters(&mut self) {
        while let Some((&id, _)) = self.waiters.iter().find(|(_, waiter)| (waiter.done)(self)) {
            self.waiters.remove(&id).inspect(|waiter| waiter.signal.notify_one());
        }
    }
}

impl Deref for Sim {
    type Target = State;

    fn deref(&self) -> &State {
        self.guard.as_ref().expect("the lock is held")
    }
}

impl DerefMut for Sim {
    fn deref_mut(&mut self) -> &mut State {
        self.guard.as_mut().expect("the lock is held")
    }
}

/// Runs the body of the exported call `name`.
pub fn enter(name: &'static str, needs_init: bool, body: &dyn Fn(&mut Sim) -> Result) -> Code {
    let closed = Code(CLOSED.load(Ordering::Relaxed));
    if !closed.is_ok() {
        return closed;
    }
    let _hidden = culprit_os::sanitizer::hide();
    host_order::before_call(name);
    let mut sim = Sim::lock();
    sim.per_thread = name.ends_with("_ptsz") || name.ends_with("_ptds");
    let result = if needs_init && sim.devices.is_empty() { Err(Code::NOT_INITIALIZED) } else { body(&mut sim) };
    let code = result.err().unwrap_or(Code::SUCCESS);
    let loggers: Vec<Logger> = if code.is_ok() { Vec::new() } else { sim.loggers.values().copied().collect() };
    let flush_console = sim.flush_console || code.is_sticky();
    drop(sim);
    host_order::after_call(name);
    if flush_console {
        console::flush();
    }
    if code == Code::NOT_READY {
        // A program that polls should leave its core to the kernel that it waits for.
        std::thread::yield_now();
    }
    entry::log_failure(&loggers, name, code);
    code
}

/// Whether the process has begun to exit.
pub fn is_closed() -> bool {
    CLOSED.load(Ordering::Relaxed) != 0
}

/// Makes calls fail as the real driver's do once its exit handler has run, and in a forked child.
pub fn close_on_exit_and_fork() {
    extern "C" fn exited() {
        let _ = CLOSED.compare_exchange(0, Code::DEINITIALIZED.0, Ordering::Relaxed, Ordering::Relaxed);
    }
    extern "C" fn forked() {
        CLOSED.store(Code::NOT_INITIALIZED.0, Ordering::Relaxed);
    }
    culprit_os::process::at_exit(exited);
    // SAFETY: the handler only stores to an atomic.
    unsafe { culprit_os::process::in_forked_child(forked) };
}
