//! Host stacks, as raw return addresses. The supervisor turns them into lines when it needs one.

mod objects;
pub mod python;
mod walker;

use culprit_journal::MAX_FRAMES;
use culprit_journal::event::{Object, StackId};
use culprit_os::signals::Interrupted;
use culprit_os::sync::Mutex;
use culprit_os::{arch, threads};
use objects::Loaded;
use std::ops::Range;
use std::sync::Arc;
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
        let registers = arch::registers();
        // Asked every time, because the unwind tables of a library that has been unloaded are unmapped.
        let generation = objects::generation();
        let free = self.walkers.iter().find_map(|walker| walker.try_lock());
        let mut walker = free.unwrap_or_else(|| self.walkers[threads::id() as usize % WALKERS].lock());
        if walker.generation() < generation {
            walker.reload(self.at_least(generation));
        }
        visit(walker.recall_or_walk(registers, own_stack(registers.sp())));
    }

    /// The stack that a signal interrupted. Takes no lock that it would have to wait for, and allocates nothing.
    pub fn capture_interrupted(&self, interrupted: &Interrupted, stack: &mut Stack) {
        let registers = interrupted.registers();
        // One past the instruction, so that it reads like the return addresses after it.
        stack.push(interrupted.address() + 1);
        let walkers = self.walkers.iter().filter_map(|walker| walker.try_lock());
        if let Some(mut walker) = walkers.max_by_key(|walker| walker.generation()) {
            // The process is dying anyway, so a stack whose end is unknown may be read at some risk.
            let known = threads::known_stack();
            let end = if known.contains(&registers.sp()) { known.end } else { registers.sp().saturating_add(1 << 20) };
            walker.walk(registers, &(registers.sp()..end), stack, |_, _| {});
        }
    }

    pub fn objects(&self) -> (u64, Vec<Object>) {
        let loaded = self.newest.lock();
        (loaded.generation, loaded.objects.clone())
    }

    #[cold]
    fn at_least(&self, generation: u64) -> Arc<Loaded> {
        let mut newest = self.newest.lock();
        if newest.generation < generation {
            *newest = Arc::new(Loaded::now());
        }
        newest.clone()
    }
}

/// The part of this thread's stack above `pointer`. Empty on a coroutine's stack, whose end nothing tells.
fn own_stack(pointer: u64) -> Range<u64> {
    let stack = threads::stack();
    if stack.contains(&pointer) { pointer..stack.end } else { pointer..pointer }
}
