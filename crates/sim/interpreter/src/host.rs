//! What the engine needs from whoever runs it.

use crate::{Heap, Texture};
use std::sync::Arc;

/// A run of device addresses that is backed by contiguous host memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    /// The first device address.
    pub start: u64,
    pub bytes: u64,
    /// Where `start` is in this process. It must be congruent to `start` modulo 16.
    pub host: *mut u8,
    pub writable: bool,
}

/// Decides which device addresses exist. Simulated code touches no host memory but these spans.
///
/// # Safety
/// A span must stay readable, and writable if it says so, until the call into the engine that asked for it returns:
/// workers cache spans for the length of a launch. Other threads may use the same memory meanwhile.
pub unsafe trait Memory: Sync {
    /// The span that holds `address`, or `None` if touching it is an illegal access. Larger spans are faster.
    fn span(&self, address: u64) -> Option<Span>;
}

/// The device around a launch. Its methods are called from several threads at once.
pub trait Host: Memory {
    /// Takes the output of one thread's `printf`.
    fn print(&self, text: &[u8]);

    /// Takes the line, newline included, that the driver writes to stderr for one thread's failed `assert`.
    fn print_assertion(&self, line: &str);

    /// The heap behind `malloc` and `free`, whose region [`Memory::span`] must cover. It is asked for only when a
    /// kernel calls them, so it can be made on first use. With `None`, every `malloc` returns null.
    fn heap(&self) -> Option<&Heap>;

    /// The texture or surface object that a handle names. Using one that names none is an illegal access.
    fn texture(&self, _handle: u64) -> Option<Arc<Texture>> {
        None
    }

    /// Bytes of stack that a thread may use for recursion and `alloca`, beyond its statically known need.
    fn stack_limit(&self) -> u32 {
        1024
    }

    fn multiprocessors(&self) -> u32 {
        132
    }

    /// Polled while a kernel runs. Once true, the launch ends with [`Stop::Cancelled`](crate::Stop::Cancelled).
    fn cancelled(&self) -> bool {
        false
    }
}
