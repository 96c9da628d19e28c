//! Spreads a launch's blocks over workers.
//!
//! Blocks start in order, and a worker normally runs one at a time. When all of its blocks seem to wait for something,
//! it starts more, up to as many as a GPU would hold at once: what they wait for may not have started yet.

use super::block::{Block, Turn};
use super::children::Children;
use super::{Context, Halt, Region, pool};
use crate::address::{GRID_WORKSPACE, RESERVED_SHARED, WINDOW_BYTES};
use crate::code::Routine;
use crate::{Child, FaultKind, Host, Launch, Module, Stop, explain};
use culprit_os::arch::rounding;
use culprit_os::sync::Mutex;
use std::cell::RefCell;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

/// A launch runs this long before it is worth waking other threads.
const SOLO: Duration = Duration::from_micros(40);

/// How much work a worker claims at a time.
const CLAIM: Duration = Duration::from_micros(50);

/// How long blocks wait, and how long they run, before more are started beside them.
const STALL: Duration = Duration::from_millis(1);
const LONG_RUN: Duration = Duration::from_secs(2);

/// How long earlier blocks get to reach a fault of their own once a later block has faulted.
const GRACE: Duration = Duration::from_secs(1);

const MAX_THREADS: u64 = 1024;
const MAX_STACK_LIMIT: u32 = 1 << 20;

/// Shared memory is handed to a block in pieces of this size.
const SHARED_GRANULE: u64 = 128;

#[derive(Clone, Copy, Default)]
#[repr(align(16))]
pub(super) struct Aligned(pub [u8; 16]);

#[derive(Default)]
#[repr(align(64))]
struct CacheLine([AtomicU64; 8]);

pub struct Grid<'a> {
    pub module: &'a Module,
    pub launch: &'a Launch<'a>,
    pub host: &'a dyn Host,
    pub kernel: &'a Routine,
    pub id: u32,
    pub threads: u32,
    pub shared_bytes: u32,
    pub stack_limit: u32,
    pub multiprocessors: u32,
    parameters: Vec<Aligned>,
    workspace: CacheLine,
    blocks: u64,
    started: Instant,
    /// Its first word is the lowest block that no worker has claimed.
    unclaimed: CacheLine,
    /// Blocks from this one on are not wanted, because of a fault.
    cutoff: AtomicU64,
    cancelled: AtomicBool,
    halt: Mutex<Option<(u64, [u32; 3], Halt)>>,
    pub children: Mutex<Children>,
}

thread_local! {
    /// Keeps a tiny launch from paying for allocation.
    static SPARE: RefCell<Option<Box<Block>>> = const { RefCell::new(None) };
}

/// Gives the launches that the kernel made, in the order in which they should run.
pub fn run(module: &Module, launch: &Launch, host: &dyn Host) -> Result<Vec<Child>, Stop> {
    static LAUNCHES: AtomicU32 = AtomicU32::new(1);
    let program = module.program();
    let kernel = &program.kernels()[launch.kernel.0];
    let product = |extent: [u32; 3]| extent.iter().fold(1u64, |product, &axis| product.saturating_mul(axis.into()));
    let (threads, blocks) = (product(launch.block), product(launch.grid));
    let shared =
        u64::from(program.footprint(launch.kernel).dynamic_shared_offset) + u64::from(launch.dynamic_shared_bytes);
    if threads > MAX_THREADS || shared > WINDOW_BYTES || blocks > i64::MAX as u64 {
        return Err(explain::unsupported(kernel, "a launch larger than any GPU allows".into()));
    }
    if threads == 0 || blocks == 0 {
        return Ok(Vec::new());
    }
    let mut parameters = vec![Aligned::default(); (kernel.parameter_bytes as usize).div_ceil(16)];
    for (piece, given) in parameters.iter_mut().zip(launch.arguments.chunks(16)) {
        piece.0[..given.len()].copy_from_slice(given);
    }
    let grid = Grid {
        module,
        launch,
        host,
        kernel: module.routine(launch.kernel, kernel.function),
        id: LAUNCHES.fetch_add(1, Relaxed),
        threads: threads as u32,
        shared_bytes: shared.max(RESERVED_SHARED.into()).next_multiple_of(SHARED_GRANULE) as u32,
        stack_limit: host.stack_limit().min(MAX_STACK_LIMIT),
        multiprocessors: host.multiprocessors().max(1),
        parameters,
        workspace: CacheLine::default(),
        blocks,
        started: Instant::now(),
        unclaimed: CacheLine::default(),
        cutoff: AtomicU64::new(u64::MAX),
        cancelled: AtomicBool::new(false),
        halt: Mutex::new(None),
        children: Mutex::default(),
    };
    pool::share(&|| Worker::new(&grid).work(None), |add_workers| Worker::new(&grid).work(Some(add_workers)));
    match grid.halt.into_inner() {
        Some((_, block, halt)) => Err(explain::stop(program, kernel, block, halt)),
        None if grid.cancelled.into_inner() => Err(Stop::Cancelled),
        None => Ok(grid.children.into_inner().in_order()),
    }
}

impl Grid<'_> {
    pub fn parameters(&self) -> Region {
        let host = self.parameters.as_ptr().cast_mut().cast();
        Region { start: 0, bytes: size_of_val(&self.parameters[..]) as u64, host, writable: false }
    }

    pub fn workspace(&self) -> Region {
        let bytes = if self.launch.cooperative { size_of::<CacheLine>() as u64 } else { 0 };
        Region { start: GRID_WORKSPACE, bytes, host: self.workspace.0.as_ptr().cast_mut().cast(), writable: true }
    }

    fn is_cancelled(&self) -> bool {
        let cancelled = self.host.cancelled();
        if cancelled {
            self.cancelled.store(true, Relaxed);
        }
        cancelled
    }

    fn unclaimed(&self) -> u64 {
        self.blocks.saturating_sub(self.unclaimed.0[0].load(Relaxed))
    }

    /// How many blocks an H100 would hold at once.
    fn capacity(&self) -> usize {
        let each = (2048 / self.threads.next_multiple_of(32)).min((228 << 10) / self.shared_bytes).clamp(1, 32);
        if self.launch.cooperative { usize::MAX } else { each as usize * self.multiprocessors as usize }
    }

    #[cold]
    fn report(&self, block: &Block, halt: Halt) {
        // On a GPU, the blocks that run beside a failed assertion get to print their own.
        let asserted = matches!(halt, Halt::Fault { kind: FaultKind::Assert(_), .. });
        self.cutoff.fetch_min(block.number + if asserted { self.multiprocessors.into() } else { 0 }, Relaxed);
        let mut first = self.halt.lock();
        if first.as_ref().is_none_or(|(number, ..)| block.number < *number) {
            *first = Some((block.number, block.index, halt));
        }
    }
}

/// When a worker's unfinished blocks last made progress, last grew in number, and first outlived a fault.
#[derive(Default)]
struct StallTimer {
    moved: Option<Instant>,
    grown: Option<Instant>,
    faulted: Option<Instant>,
    was_busy: bool,
}

/// Boxed, since a block moves between lists each time one starts or ends.
type Blocks = Vec<Box<Block>>;

struct Worker<'a> {
    grid: &'a Grid<'a>,
    context: Context<'a>,
    claimed: Range<u64>,
    claim_size: u64,
    claimed_at: Instant,
    flushed_at: Instant,
    /// A kernel whose blocks wait for each other is best started one block at a time.
    has_waited: bool,
    running: Blocks,
    /// Prepared for this launch.
    idle: Blocks,
}

impl<'a> Worker<'a> {
    fn new(grid: &'a Grid<'a>) -> Self {
        Self {
            grid,
            context: Context::new(grid),
            claimed: 0..0,
            claim_size: 0,
            claimed_at: grid.started,
            flushed_at: grid.started,
            has_waited: false,
            running: Vec::new(),
            idle: Vec::new(),
        }
    }

    /// The thread that launched is given the means to ask for a number of helpers.
    fn work(mut self, mut add_workers: Option<&dyn Fn(usize)>) {
        let _rounding = rounding::Standard::enter();
        let grid = self.grid;
        let mut parallelise = |now: bool| {
            if add_workers.is_some() && grid.unclaimed() > 0 && (now || grid.started.elapsed() > SOLO) {
                add_workers.take().inspect(|add_workers| add_workers(grid.unclaimed().min(1 << 16) as usize));
            }
        };
        let mut timer = StallTimer::default();
        while !self.running.is_empty() || self.start_block() {
            if self.claimed.is_empty() {
                // One block may take long without ever ending a turn, so a large launch does not wait to find out.
                parallelise(grid.blocks.saturating_mul(grid.threads.into()) >= 1 << 14);
                if grid.is_cancelled() {
                    break;
                }
            }
            match self.run_blocks() {
                Turn::Finished => timer = StallTimer { faulted: timer.faulted, ..StallTimer::default() },
                turn if !grid.is_cancelled() && self.between_turns(turn, &mut timer) => parallelise(false),
                _ => break,
            }
        }
        self.context.tally.flush();
        if let Some(block) = self.idle.pop() {
            // A thread that is being torn down has nowhere to keep it.
            let _ = SPARE.try_with(|spare| spare.replace(Some(block)));
        }
    }

    /// Decides what to do about blocks that have not finished. Returns false to abandon them.
    fn between_turns(&mut self, turn: Turn, timer: &mut StallTimer) -> bool {
        let (grid, now) = (self.grid, Instant::now());
        self.context.tally.flush();
        // One busy turn proves nothing: warps that loop around a barrier with a polling one run out of fuel too.
        let busy = std::mem::replace(&mut timer.was_busy, turn == Turn::Busy) && turn == Turn::Busy;
        if std::mem::take(&mut self.context.progress) || busy {
            timer.moved = None;
        }
        let waited = now - *timer.moved.get_or_insert(now);
        if grid.cutoff.load(Relaxed) != u64::MAX {
            // They may be waiting for the block that faulted.
            if waited > 50 * STALL || now - *timer.faulted.get_or_insert(now) > GRACE {
                return false;
            }
        }
        let stalled = !waited.is_zero();
        self.has_waited |= stalled;
        let fair_share = grid.blocks.div_ceil(pool::threads() as u64) as usize;
        let since_grown = now - *timer.grown.get_or_insert(now);
        if grid.launch.cooperative && stalled && self.running.len() < fair_share {
            self.grow(fair_share);
        } else if waited.min(since_grown) > STALL || since_grown > LONG_RUN {
            if self.grow(grid.capacity()) {
                timer.grown = None;
            } else if waited > STALL {
                std::thread::sleep(STALL / 20);
            }
        } else if stalled {
            std::thread::yield_now();
        }
        true
    }

    /// Gives each running block a turn. The result is `Finished` if any block did.
    fn run_blocks(&mut self) -> Turn {
        let mut overall = Turn::Polling;
        let mut index = 0;
        while let Some(block) = self.running.get_mut(index) {
            let mut turn = Turn::Finished;
            let mut clean = block.number < self.grid.cutoff.load(Relaxed);
            if clean {
                turn = block.run(&mut self.context);
            }
            if let Some(halt) = block.halt.take() {
                self.grid.report(block, halt);
            }
            if turn == Turn::Finished {
                clean &= self.grid.cutoff.load(Relaxed) == u64::MAX;
                if !clean {
                    block.prepare(self.grid);
                }
                self.idle.push(self.running.remove(index));
            } else {
                index += 1;
            }
            if overall != Turn::Finished && turn != Turn::Polling {
                overall = turn;
            }
        }
        overall
    }

    /// Doubles the running blocks, up to a limit. Returns whether it started any.
    fn grow(&mut self, limit: usize) -> bool {
        let before = self.running.len();
        while self.running.len() < limit.min(2 * before) && self.start_block() {}
        self.running.len() > before
    }

    fn start_block(&mut self) -> bool {
        if self.claimed.is_empty() {
            self.claim();
        }
        let Some(number) = self.claimed.next().filter(|&number| number < self.grid.cutoff.load(Relaxed)) else {
            return false;
        };
        let mut block = self.idle.pop().unwrap_or_else(|| {
            let mut block = SPARE.try_with(RefCell::take).ok().flatten().unwrap_or_default();
            block.prepare(self.grid);
            block
        });
        block.start(self.grid, number);
        self.running.push(block);
        true
    }

    fn claim(&mut self) {
        let left = self.grid.unclaimed();
        if left == 0 {
            return;
        }
        let wanted = if self.has_waited || self.claim_size == 0 {
            1
        } else {
            let now = Instant::now();
            if now - self.flushed_at > 100 * CLAIM {
                // The host may be watching a counter.
                self.flushed_at = now;
                self.context.tally.flush();
            }
            let quick = now - std::mem::replace(&mut self.claimed_at, now) < CLAIM;
            if quick { self.claim_size * 2 } else { self.claim_size / 2 }
        };
        self.claim_size = wanted.min(left / (4 * pool::threads() as u64)).max(1);
        let first = self.grid.unclaimed.0[0].fetch_add(self.claim_size, Relaxed);
        self.claimed = first..self.grid.blocks.min(first + self.claim_size);
    }
}
