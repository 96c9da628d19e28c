//! What the checks keep in each context's GPU memory.  [`State`] has its layout.

use super::Checker;
use super::race::Serials;
use super::shadows::Shadow;
use crate::contexts::Context;
use crate::driver::{self, cuda};
use crate::process::Process;
use culprit_check_abi::{
    Block, HOLDINGS, HeapUsage, PARTITIONS, SCRATCH_AT, ShadowMap, State, TABLE_AT, TABLE_BYTES, scratch_bytes,
};
use culprit_cuda_abi::types::*;
use culprit_cuda_abi::{Code, answer};
use culprit_journal::coverage::Note;
use culprit_journal::event::Event;
use culprit_os::sync::Mutex;
use std::collections::{BTreeMap, HashMap};
use std::mem::offset_of;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

/// In nanoseconds: how long a kernel waits for the supervisor where a display's watchdog would end it.
const WATCHED_WAIT: u64 = 1_000_000_000;
const WATCHDOG_ATTRIBUTE: i32 = 17;

/// How long a kernel may wait for the supervisor, in nanoseconds.
pub fn longest_wait(device: culprit_cuda_abi::types::Ordinal) -> u64 {
    if driver::device_attribute(device, WATCHDOG_ATTRIBUTE).is_ok_and(|has| has != 0) { WATCHED_WAIT } else { u64::MAX }
}
const STACK_LIMIT: u32 = 0;
const HEAP_LIMIT: u32 = 2;

type Slot = Arc<OnceLock<Result<Arc<CheckState>, Code>>>;

#[derive(Default)]
pub struct CheckStates(Mutex<HashMap<Handle, Slot>>);

#[derive(Default)]
pub struct CheckState {
    pub context: Arc<Context>,
    pub address: Address,
    pub multiprocessors: u64,
    /// Its kernels may use ordinary host memory.
    pub reaches_host_memory: bool,
    pub stream: Handle,
    /// Where its kernels find that.
    pub mailbox: AtomicU64,
    /// The kernel that changes the bits of `--for init`.
    pub marker: OnceLock<Result<Handle, Code>>,
    pub serials: Mutex<Serials>,
    pub shadows: [Mutex<Option<Shadow>>; ShadowMap::ALL.len()],
    /// The epoch that the device's table has reached. Its lock keeps uploads in order.
    uploaded: (AtomicU32, Mutex<()>),
    /// The mailbox may have gone with the context that registered it.
    is_cut_off: AtomicBool,
    heap_bytes: OnceLock<Result<u64, Code>>,
    /// The stack's limit as the program had it, and as it has been raised.
    stack: Mutex<(usize, usize)>,
}

impl CheckStates {
    pub fn find(&self, context: Handle) -> Option<Arc<CheckState>> {
        self.0.lock().get(&context)?.get()?.clone().ok()
    }

    pub fn end_context(&self, context: Handle) {
        let mut all = self.0.lock();
        all.remove(&context);
        let others = all.values().flat_map(|slot| slot.get()).flatten();
        others.for_each(|state| state.is_cut_off.store(true, Ordering::Relaxed));
    }
}

impl Checker {
    /// The current context's.
    pub(super) fn state(&self, process: &Process) -> Result<Arc<CheckState>, Code> {
        let context = process.contexts.enter().ok_or(Code::INVALID_CONTEXT)?;
        let place = Arc::clone(self.states.0.lock().entry(context.handle).or_default());
        let open = || {
            let state = driver::relaxed(|| self.retry_without_quarantine(|| CheckState::open(process, &context)))?;
            self.regions.lock().open_table(context.handle, context.device, TABLE_BYTES, process.mailbox());
            Ok(Arc::new(state))
        };
        place.get_or_init(open).clone()
    }

    /// Brings the device's table up to `epoch` at least.
    pub(super) fn upload(&self, process: &Process, state: &CheckState, epoch: u32) -> Result<(), Code> {
        if state.is_cut_off.swap(false, Ordering::Relaxed) {
            driver::relaxed(|| state.connect(process))?;
        }
        if state.uploaded.0.load(Ordering::Acquire) == epoch {
            return Ok(());
        }
        let _turn = state.uploaded.1.lock();
        let mut regions = self.regions.lock();
        let (changes, reached) = (regions.take_changes(state.context.handle), regions.epoch);
        drop(regions);
        if !changes.is_empty() {
            let copies = changes.iter().map(|(offset, words)| (state.address + *offset as u64, &words[..]));
            driver::relaxed(|| state.write(copies))?;
        }
        state.uploaded.0.store(reached, Ordering::Release);
        Ok(())
    }

    /// Records what is left on the heap of a context that has finished its work for good.
    pub(super) fn record_heap(&self, process: &Process, context: Handle) {
        let Some(state) = self.states.find(context) else { return };
        let Some(&Ok(heap_bytes)) = state.heap_bytes.get() else { return };
        let mut holdings = vec![HeapUsage::default(); HOLDINGS];
        // SAFETY: there is room for the copy, which is waited for, and the pop undoes the push.
        let read = driver::relaxed(|| unsafe {
            cuda().cuCtxPushCurrent_v2(context)?;
            let (to, bytes) = (holdings.as_mut_ptr().cast(), size_of_val(&holdings[..]));
            let from = state.address + offset_of!(State, holdings) as u64;
            let copied = cuda().cuMemcpyDtoHAsync_v2(to, from, bytes, state.stream);
            let copied = copied.and_then(|()| cuda().cuStreamSynchronize(state.stream));
            cuda().cuCtxPopCurrent_v2(&mut 0).and(copied)
        });
        holdings.retain(|holding| holding.blocks as i64 > 0);
        if read.is_ok() && !holdings.is_empty() {
            process.recorder.note(None, Event::Checked(Note::HeapLeft { holdings, heap_bytes }));
        }
    }
}

/// These make driver calls in the context, which must be current, with captures relaxed.
impl CheckState {
    fn open(process: &Process, context: &Arc<Context>) -> Result<Self, Code> {
        let stream = context.own_stream().ok_or(Code::NOT_SUPPORTED)?;
        let attribute = |which| driver::device_attribute(context.device, which).unwrap_or_default();
        let state = Self {
            context: context.clone(),
            address: zeroed(SCRATCH_AT as usize + scratch_bytes(process.selected), stream)?,
            multiprocessors: attribute(device_attribute::MULTIPROCESSORS).max(1) as u64,
            reaches_host_memory: attribute(device_attribute::PAGEABLE_MEMORY_ACCESS) != 0,
            stream,
            uploaded: (AtomicU32::new(u32::MAX), Mutex::new(())),
            ..Self::default()
        };
        let longest_wait = longest_wait(context.device);
        let partition = context.device as u64 % PARTITIONS as u64;
        state.set([(offset_of!(State, partition), partition), (offset_of!(State, longest_wait), longest_wait)])?;
        state.connect(process).map(|()| state)
    }

    fn connect(&self, process: &Process) -> Result<(), Code> {
        let mailbox = driver::map_journal(process.mailbox())?;
        self.mailbox.store(mailbox, Ordering::Release);
        self.set([(offset_of!(State, mailbox), mailbox)])
    }

    /// Writes fields of the state, by their offsets.
    fn set<const N: usize>(&self, fields: [(usize, u64); N]) -> Result<(), Code> {
        self.write(fields.iter().map(|(at, value)| (self.address + *at as u64, std::slice::from_ref(value))))
    }

    /// Copies to the device in order, past whatever the program has queued, and waits for that.
    pub fn write<'a, T: 'a>(&self, copies: impl IntoIterator<Item = (Address, &'a [T])>) -> Result<(), Code> {
        // SAFETY: the sources outlast the wait, and the destinations are ours.
        unsafe {
            let copy = |(to, from): (Address, &[T])| {
                cuda().cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), size_of_val(from), self.stream)
            };
            copies.into_iter().try_for_each(copy).and(cuda().cuStreamSynchronize(self.stream))
        }
    }

    /// For what has been queued in our own stream.
    pub fn wait(&self) -> Result<(), Code> {
        self.write::<u8>([])
    }

    /// Where the arguments of graphs' instrumented kernels go.
    pub fn graph_room(&self) -> Address {
        self.address + (TABLE_AT + TABLE_BYTES) as u64
    }

    /// The race and sync checks' own memory, if they are on.
    pub fn scratch(&self) -> Address {
        self.address + SCRATCH_AT
    }

    /// Makes the table of heap blocks, the first time.
    pub fn track_heap(&self) -> Result<u64, Code> {
        *self.heap_bytes.get_or_init(|| {
            let heap_bytes = limit(HEAP_LIMIT)?;
            let blocks = (heap_bytes / 16).next_power_of_two().clamp(1 << 16, 1 << 20);
            let table = zeroed(blocks * size_of::<Block>(), self.stream)?;
            // The address last, since a kernel that is running may look for it.
            let sizes =
                [(offset_of!(State, block_count), blocks as u64), (offset_of!(State, heap_bytes), heap_bytes as u64)];
            self.set([sizes[0], sizes[1], (offset_of!(State, blocks), table)]).map(|()| heap_bytes as u64)
        })
    }

    /// An instrumented kernel's frames are larger than the original's, so one that recurses needs more stack to get as
    /// deep. It counts what the original would have taken, and holds that to the program's own limit.
    pub fn deepen_stack(&self, smallest_frame: u32) -> Result<(), Code> {
        /// What the checks add to a small frame, at most.
        const ADDED: usize = 128;
        const LARGEST: usize = 500 << 10;
        let growth = (1 + ADDED.div_ceil(smallest_frame.max(1) as usize)).clamp(4, 16);
        let (now, mut stack) = (limit(STACK_LIMIT)?, self.stack.lock());
        let own = if now == stack.1 { stack.0 } else { now };
        let wanted = |growth: usize| (own * growth).min(LARGEST).max(own);
        if now != stack.1 || now < wanted(growth) {
            // SAFETY: no pointers.
            let raise = |growth| unsafe { cuda().cuCtxSetLimit(STACK_LIMIT, wanted(growth)) };
            raise(growth).or_else(|_| raise(4))?;
            self.set([(offset_of!(State, stack_bytes), own as u64)])?;
            *stack = (own, limit(STACK_LIMIT)?);
        }
        Ok(())
    }
}

impl super::CheckedCall<'_> {
    pub(super) fn report_limit(self) -> Code {
        let (code, state) = (self.forward(), self.checker.states.find(driver::current_context()));
        if let (true, Some(state)) = (code.is_ok() && self.words[1] as u32 == STACK_LIMIT, state)
            && let (own, raised) = *state.stack.lock()
            && self.invocation.pointee(0) == Some(raised)
        {
            // SAFETY: the driver has just written a size there.
            unsafe { (self.words[0] as *mut usize).write_unaligned(own) };
        }
        code
    }
}

fn limit(which: u32) -> Result<usize, Code> {
    // SAFETY: the pointer is to a local.
    answer(|bytes| unsafe { cuda().cuCtxGetLimit(bytes, which) })
}

/// The ends of our own allocations, by their starts. One may have taken the place of a buffer that the program freed.
static OWN: Mutex<BTreeMap<Address, Address>> = Mutex::new(BTreeMap::new());

pub fn is_own(address: Address) -> bool {
    OWN.lock().range(..=address).next_back().is_some_and(|(_, end)| address < *end)
}

/// For memory that has gone to the program since.
pub fn disown(range: std::ops::Range<Address>) {
    let mut own = OWN.lock();
    while let Some((&start, _)) = own.range(..range.end).next_back().filter(|(_, end)| **end > range.start) {
        own.remove(&start);
    }
}

/// It is zero once `stream` has got that far.
pub fn zeroed(bytes: usize, stream: Handle) -> Result<Address, Code> {
    // SAFETY: the pointer is to a local, and the memory is ours.
    unsafe {
        let start = answer(|start| cuda().cuMemAlloc_v2(start, bytes))?;
        OWN.lock().insert(start, start + bytes as u64);
        cuda().cuMemsetD32Async(start, 0, bytes / 4, stream).map(|()| start)
    }
}
