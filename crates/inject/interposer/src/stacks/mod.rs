//! Host stacks, as raw return addresses. The supervisor turns them into lines when it needs one.

mod objects;
pub mod python;
mod walker;
mod x86_64;

pub use x86_64::{interrupted_by_write, interrupted_registers, is_at_system_call, was_asleep};

use culprit_journal::MAX_FRAMES;
use culprit_journal::event::{Object, StackId};
use framehop::UnwindRegsNative;
use objects::Loaded;
use std::cell::Cell;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use walker::Walker;

/// Threads share this many walkers, so memory does not grow with their number.
const WALKERS: usize = 8;

pub struct Stack {
    frames: [u64; MAX_FRAMES],
    depth: usize,
    /// Which list of loaded objects the addresses belong to.
    pub generation: u64,
    pub id: StackId,
}

impl Default for Stack {
    fn default() -> Self {
        Self { frames: [0; MAX_FRAMES], depth: 0, generation: 0, id: StackId(0) }
    }
}

impl Stack {
    pub fn frames(&self) -> &[u64] {
        &self.frames[..self.depth]
    }

    fn seal(&mut self, generation: u64) {
        let mix = |hash: u64, word: &u64| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (self.generation, self.id) = (generation, StackId(self.frames().iter().fold(generation, mix) | 1));
    }

    /// Adds a frame, and says whether there is room for another.
    fn push(&mut self, address: u64) -> bool {
        self.frames[self.depth] = address;
        self.depth += 1;
        self.depth < MAX_FRAMES
    }
}

#[derive(Default)]
pub struct Unwinder {
    newest: Mutex<Arc<Loaded>>,
    walkers: [Mutex<Walker>; WALKERS],
}

impl Unwinder {
    /// Calls `visit` with the calling thread's stack, less the interposer's own frames.
    #[inline(never)]
    pub fn capture(&self, visit: impl FnOnce(&Stack)) {
        let registers = x86_64::registers();
        // Asked every time, because the unwind tables of a library that has been unloaded are unmapped.
        let generation = objects::generation();
        let free = self.walkers.iter().find_map(|walker| walker.try_lock().ok());
        let mut walker = free.unwrap_or_else(|| {
            self.walkers[thread_id() as usize % WALKERS].lock().unwrap_or_else(PoisonError::into_inner)
        });
        if walker.generation() < generation {
            walker.reload(self.at_least(generation));
        }
        visit(walker.recall_or_walk(registers, own_stack(registers.sp())));
    }

    /// The stack that a signal interrupted. Takes no lock that it would have to wait for, and allocates nothing.
    pub fn capture_interrupted(&self, registers: UnwindRegsNative, stack: &mut Stack) {
        // One past the instruction, so that it reads like the return addresses after it.
        stack.push(registers.ip() + 1);
        let walkers = self.walkers.iter().filter_map(|walker| walker.try_lock().ok());
        if let Some(mut walker) = walkers.max_by_key(|walker| walker.generation()) {
            // The process is dying anyway, so a stack whose end is unknown may be read at some risk.
            let (start, end) = STACK.get();
            let end = if (start..end).contains(&registers.sp()) { end } else { registers.sp().saturating_add(1 << 20) };
            walker.walk(registers, &(registers.sp()..end), stack, |_, _| {});
        }
    }

    pub fn objects(&self) -> (u64, Vec<Object>) {
        let loaded = self.newest.lock().unwrap_or_else(PoisonError::into_inner);
        (loaded.generation, loaded.objects.clone())
    }

    #[cold]
    fn at_least(&self, generation: u64) -> Arc<Loaded> {
        let mut newest = self.newest.lock().unwrap_or_else(PoisonError::into_inner);
        if newest.generation < generation {
            *newest = Arc::new(Loaded::now());
        }
        newest.clone()
    }
}

thread_local! {
    // No destructors, so that these work in the program's static destructors.
    static THREAD_ID: Cell<u32> = const { Cell::new(0) };
    static STACK: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
}

pub fn thread_id() -> u32 {
    if THREAD_ID.get() == 0 {
        // SAFETY: no preconditions. The system call, because glibc's wrapper is recent.
        THREAD_ID.set(unsafe { libc::syscall(libc::SYS_gettid) } as u32);
    }
    THREAD_ID.get()
}

/// For the thread that survives a `fork`.
pub fn forget_thread() {
    THREAD_ID.set(0);
}

/// The part of this thread's stack above `pointer`. Empty on a coroutine's stack, whose end nothing tells.
fn own_stack(pointer: u64) -> Range<u64> {
    if STACK.get().1 == 0 {
        let (mut start, mut bytes) = (std::ptr::null_mut(), 1);
        // SAFETY: the attributes are initialised before they are read, and destroyed once.
        unsafe {
            let mut attributes = std::mem::zeroed();
            if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
                libc::pthread_attr_getstack(&attributes, &mut start, &mut bytes);
                libc::pthread_attr_destroy(&mut attributes);
            }
        }
        STACK.set((start as u64, start as u64 + bytes as u64));
    }
    let (start, end) = STACK.get();
    if (start..end).contains(&pointer) { pointer..end } else { pointer..pointer }
}
