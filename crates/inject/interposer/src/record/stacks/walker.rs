//! Walks a stack, and remembers the walks that it has made.
//!
//! A program makes its calls from a limited number of stacks. If the stack pointer is the same as in an earlier walk,
//! and each return address of that walk is still in its place, the stack is the same. Checking that takes a load for
//! each frame, where unwinding takes a chain of table look-ups that seldom stay in the processor's caches.

use super::Stack;
use super::objects::Loaded;
use culprit_os::arch::{instruction_pointer, return_address_slot};
use framehop::{CacheNative, FrameAddress, MustNotAllocateDuringUnwind, UnwindRegsNative, Unwinder as _};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

const SETS: usize = 512;
/// Walks with one stack pointer share a set: the same operation, reached by different paths of equal depth.
const WAYS: usize = 8;

#[derive(Default)]
pub struct Walker {
    loaded: Arc<Loaded>,
    cache: Option<CacheNative<MustNotAllocateDuringUnwind>>,
    remembered: Vec<VecDeque<Walk>>,
}

struct Walk {
    pointer: u64,
    /// Where each return address was, and what it was.
    slots: Vec<(u64, u64)>,
    stack: Box<Stack>,
}

fn read(readable: &Range<u64>, address: u64) -> Option<u64> {
    let inside = address >= readable.start && address <= readable.end.saturating_sub(8);
    // SAFETY: the address is in the live part of this thread's stack.
    inside.then(|| unsafe { (address as *const u64).read_unaligned() })
}

impl Walker {
    pub fn generation(&self) -> u64 {
        self.loaded.generation
    }

    pub fn reload(&mut self, loaded: Arc<Loaded>) {
        self.loaded = loaded;
        self.cache.get_or_insert_with(Default::default);
        self.remembered.clear();
        self.remembered.resize_with(SETS, VecDeque::new);
    }

    /// The calling thread's stack. Call [`Self::reload`] first.
    pub fn recall_or_walk(&mut self, registers: UnwindRegsNative, readable: Range<u64>) -> &Stack {
        let pointer = registers.sp();
        let set = ((pointer >> 4).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % SETS;
        let is_current = |walk: &Walk| {
            walk.pointer == pointer && walk.slots.iter().all(|(slot, value)| read(&readable, *slot) == Some(*value))
        };
        let way = self.remembered[set].iter().position(is_current).unwrap_or_else(|| {
            let mut walk = Walk { pointer, slots: Vec::new(), stack: Box::default() };
            self.walk(registers, &readable, &mut walk.stack, |slot, value| walk.slots.push((slot, value)));
            self.remembered[set].truncate(WAYS - 1);
            self.remembered[set].push_front(walk);
            0
        });
        &self.remembered[set][way].stack
    }

    /// Adds the callers of `registers` to `stack`, and tells `found` where each was. Allocates nothing itself.
    pub fn walk(
        &mut self,
        mut registers: UnwindRegsNative,
        readable: &Range<u64>,
        stack: &mut Stack,
        mut found: impl FnMut(u64, u64),
    ) {
        let Some(cache) = &mut self.cache else { return };
        let mut read = |address| read(readable, address).ok_or(());
        let mut frame = FrameAddress::from_instruction_pointer(instruction_pointer(&registers));
        while let Ok(Some(caller)) = self.loaded.unwinder.unwind_frame(frame, &mut registers, cache, &mut read)
            && let Some(next) = FrameAddress::from_return_address(caller)
        {
            frame = next;
            found(return_address_slot(&registers), caller);
            if !self.loaded.own_code.contains(&caller) && !stack.push(caller) {
                break;
            }
        }
        stack.seal(self.loaded.generation);
    }
}
