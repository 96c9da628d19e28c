//! What a handler sees beyond its warp: the worker, its current block and the launch.

use super::grid::Grid;
use super::spans::{CACHED_REGIONS, KNOWN_SPANS, PARAMETER_ENTRY, Region, SHARED_ENTRY};
use super::tally::Tally;
use super::warp::{Pause, Warp};
use crate::code::{Op, Step, ThreadRow};
use crate::program::FunctionId;
use crate::{Access, FaultKind};

/// Why a block stopped, before anyone has looked up names and lines.
pub enum Halt {
    Fault {
        kind: FaultKind,
        access: Option<Access>,
        thread: [u32; 3],
        /// Each function, innermost first, and where in the text its current statement starts.
        stack: Vec<(FunctionId, u32)>,
    },
    Unsupported(String),
}

pub struct Context<'a> {
    pub grid: &'a Grid<'a>,
    pub(super) regions: [Region; CACHED_REGIONS],
    pub(super) spans: [Region; KNOWN_SPANS],
    pub(super) spans_seen: usize,
    pub tally: Tally,
    pub block: [u32; 3],
    /// Set by anything that may end another thread's wait.
    pub progress: bool,
    /// The first thing that went wrong in this turn of the block.
    pub(super) halt: Option<Halt>,
}

impl<'a> Context<'a> {
    pub(super) fn new(grid: &'a Grid<'a>) -> Self {
        let mut regions = [Region::EMPTY; CACHED_REGIONS];
        regions[PARAMETER_ENTRY] = grid.parameters();
        let (spans, tally) = ([Region::EMPTY; KNOWN_SPANS], Tally::default());
        Self { grid, regions, spans, spans_seen: 0, tally, block: [0; 3], progress: false, halt: None }
    }

    /// Whether a host address is in the block's shared memory, which no other thread of this process touches.
    #[inline(always)]
    pub fn is_shared(&self, host: *mut u8) -> bool {
        let shared = &self.regions[SHARED_ENTRY];
        (host.addr().wrapping_sub(shared.host.addr()) as u64) < shared.bytes
    }

    /// Records a fault and stops the block.
    #[cold]
    pub fn fault(&mut self, warp: &mut Warp, op: &Op, lane: usize, kind: FaultKind, access: Option<Access>) -> Step {
        self.record(warp, op, lane, kind, access);
        warp.pause = Some(Pause::Halted);
        Step::LEAVE
    }

    /// Records a fault, and lets the block's other threads run on.
    #[cold]
    pub fn record(&mut self, warp: &Warp, op: &Op, lane: usize, kind: FaultKind, access: Option<Access>) {
        self.halt.get_or_insert_with(|| {
            let mut at = std::ptr::from_ref(op);
            let frames = warp.stack().map(|frame| {
                let routine = frame.routine();
                let index =
                    (std::mem::replace(&mut at, frame.call).addr() - routine.ops.as_ptr().addr()) / size_of::<Op>();
                (routine.function, routine.origins[index])
            });
            Halt::Fault { kind, access, thread: warp.thread(lane), stack: frames.collect() }
        });
    }

    #[cold]
    pub fn unsupported(&mut self, warp: &mut Warp, what: String) -> Step {
        self.halt.get_or_insert(Halt::Unsupported(what));
        warp.pause = Some(Pause::Halted);
        Step::LEAVE
    }
}

impl Warp {
    pub fn thread(&self, lane: usize) -> [u32; 3] {
        std::array::from_fn(|axis| self.registers.thread_row(ThreadRow::Index as usize + axis)[lane])
    }
}
