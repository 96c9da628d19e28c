//! Closes pages of pinned and managed memory to the host, so that its accesses trap. The GPU does not notice.
//!
//! Two checks say which pages they want closed, and hear of the accesses: [`managed`](super::managed) and
//! [`claims`](super::claims). No code that holds one of their locks, or ours, touches such a page. So a handler may take them.

mod pages;
mod trap;

use culprit_cuda_abi::types::{Address, Handle};
use culprit_os::sync::{Mutex, RwLock};
pub use pages::{Limit, Limits, flatten, limit_at, overlap, pages_around, pages_within};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
pub use trap::{in_driver, keep_catchable, outside_driver, record};

const EVERYTHING: Range<Address> = 0..Address::MAX;

thread_local! {
    /// The thread is using the list of buffers, which a signal handler that interrupts it must then leave alone.
    static IS_IN_LIST: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy)]
pub enum Client {
    Managed,
    Claims,
}

/// A buffer whose pages may be closed.
#[derive(Clone, PartialEq)]
pub struct Watched {
    pub bytes: Range<Address>,
    /// Those that hold nothing of the program's but pinned or managed memory.
    pub pages: Range<Address>,
    pub context: Handle,
}

/// Why a thread keeps some pages open.
#[derive(Clone, Copy, PartialEq)]
enum Reason {
    Suspension,
    Instruction,
    DriverCall,
    SystemCall,
}

#[derive(Default)]
pub struct Protection {
    /// By their starts.
    buffers: RwLock<BTreeMap<Address, Watched>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By client.
    wanted: [Limits; 2],
    /// Each with its thread.
    holds: Vec<(u32, Reason, Range<Address>)>,
    applied: Limits,
    /// Counts the changes to that.
    changes: u64,
}

impl State {
    fn apply(&mut self) {
        let held = self.holds.iter().map(|(.., pages)| (pages.clone(), Limit::KeptOpen));
        let new = flatten(self.wanted.iter().flatten().cloned().chain(held));
        if new != self.applied {
            pages::change(&self.applied, &new, trap::arm);
            (self.applied, self.changes) = (new, self.changes + 1);
        }
    }
}

fn in_list<T>(work: impl FnOnce() -> T) -> Option<T> {
    (!IS_IN_LIST.replace(true)).then(work).inspect(|_| IS_IN_LIST.set(false))
}

impl Protection {
    pub fn watch(&self, buffer: Watched) {
        trap::watch_system_calls();
        in_list(|| self.buffers.write().insert(buffer.bytes.start, buffer));
    }

    pub fn unwatch(&self, start: Address) -> Option<Watched> {
        in_list(|| self.buffers.write().remove(&start))?
    }

    pub fn buffers_of(&self, context: Handle) -> Vec<Address> {
        let starts = || self.buffers.read().iter().filter(|it| it.1.context == context).map(|it| *it.0).collect();
        in_list(starts).unwrap_or_default()
    }

    pub fn buffer_at(&self, address: Address) -> Option<Watched> {
        let before = || Some(self.buffers.read().range(..=address).next_back()?.1.clone());
        in_list(before)?.filter(|buffer| buffer.bytes.contains(&address))
    }

    /// Whether any of these bytes is on a page that may be closed. This allocates nothing.
    fn may_close(&self, bytes: &Range<Address>) -> bool {
        let pages = pages_around(bytes);
        let look = || self.buffers.read().range(..pages.end).next_back().is_some_and(|it| overlap(&it.1.pages, &pages));
        in_list(look) == Some(true)
    }

    pub fn want(&self, client: Client, limits: Limits) {
        let mut state = self.state.lock();
        if state.wanted[client as usize] != limits {
            state.wanted[client as usize] = limits;
            state.apply();
        }
    }

    pub fn is_in_use(&self) -> bool {
        self.state.lock().wanted.iter().any(|limits| !limits.is_empty())
    }

    /// Runs `work` with every page open.
    pub fn suspended<T>(&self, work: impl FnOnce() -> T) -> T {
        self.hold(Reason::Suspension, EVERYTHING);
        let result = work();
        self.release(Reason::Suspension, Some(EVERYTHING));
        result
    }

    /// Until a check next says what it wants. This waits for no lock: it is for a signal handler, or a forked child.
    pub fn open_all(&self) {
        if let Some(mut state) = self.state.try_lock().filter(|state| !state.applied.is_empty()) {
            state.wanted.iter_mut().for_each(Vec::clear);
            state.apply();
        }
    }

    fn hold(&self, reason: Reason, pages: Range<Address>) {
        let mut state = self.state.lock();
        state.holds.push((culprit_os::threads::id(), reason, pages));
        state.apply();
    }

    /// Ends one of this thread's holds, or all that have this reason.
    fn release(&self, reason: Reason, pages: Option<Range<Address>>) {
        let (mut state, thread) = (self.state.lock(), culprit_os::threads::id());
        let is_meant = |hold: &mut (u32, Reason, Range<Address>)| {
            (hold.0, hold.1) == (thread, reason) && pages.as_ref().is_none_or(|pages| *pages == hold.2)
        };
        state.holds.extract_if(.., is_meant).take(if pages.is_some() { 1 } else { usize::MAX }).for_each(drop);
        state.apply();
    }
}
