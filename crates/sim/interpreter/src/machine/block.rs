//! One block: its warps, its shared memory and its barriers.

use super::grid::Grid;
use super::warp::{Arrival, Pause, Warp};
use super::{Context, Halt};
use crate::FaultKind;
use crate::address::{GRID_WORKSPACE, GROUP_SCRATCH};
use crate::code::{BlockRow, LANES, Row, ThreadRow, each_lane, first_lane};
use crate::instructions::{barrier, collective};

/// How a block's turn ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    Finished,
    Busy,
    /// It seems to wait for something outside itself.
    Polling,
}

#[derive(Clone, Copy, Default)]
struct Barrier {
    arrived_warps: u32,
    /// A mask of warps.
    waiting: u32,
    /// Those of them that did not come by [`Pause::Synchronised`], and so have strands to release.
    parked: u32,
    /// Zero for the whole block.
    threads: u32,
    voters: u32,
    votes: u32,
}

/// Its storage is reused for one block after another, and across launches.
#[derive(Default)]
pub struct Block {
    /// The position in the order in which blocks start.
    pub number: u64,
    pub index: [u32; 3],
    pub halt: Option<Halt>,
    warps: Vec<Warp>,
    /// The extent that the warps' thread rows were filled for.
    extent: [u32; 3],
    rows: Vec<Row>,
    shared: Vec<Row>,
    barriers: [Barrier; 16],
    /// Masks of warps.
    alive: u32,
    runnable: u32,
    /// The warps that have ended a turn since the block last did.
    served: u32,
}

impl Block {
    /// Fills in what is the same for every block of a launch.
    pub fn prepare(&mut self, grid: &Grid) {
        let launch = grid.launch;
        let count = grid.threads.div_ceil(LANES as u32) as usize;
        if self.warps.len() < count {
            self.warps.resize_with(count, Warp::default);
        }
        if std::mem::replace(&mut self.extent, launch.block) != launch.block {
            self.number_threads(count);
        }
        let rows = (grid.shared_bytes as usize).div_ceil(size_of::<Row>());
        self.shared.resize(rows.max(self.shared.len()), Row::default());
        self.barriers = Default::default();
        self.halt = None;

        self.rows.resize(BlockRow::Arguments as usize, Row::default());
        self.fill(BlockRow::Index, &[0; 3]);
        self.index = [0; 3];
        self.fill(BlockRow::Extent, &launch.block);
        self.fill(BlockRow::GridExtent, &launch.grid);
        self.fill(BlockRow::Multiprocessors, &[grid.multiprocessors]);
        self.fill(BlockRow::DynamicShared, &[launch.dynamic_shared_bytes]);
        self.fill(BlockRow::TotalShared, &[grid.shared_bytes - crate::address::RESERVED_SHARED]);
        let workspace = if launch.cooperative { GRID_WORKSPACE } else { 0 };
        self.fill(BlockRow::WorkspaceHigh, &[(workspace >> 32) as u32]);
        self.fill(BlockRow::WorkspaceLow, &[workspace as u32]);
        self.fill(BlockRow::GridId, &[grid.id]);
        for argument in &grid.kernel.arguments {
            let mut bytes = [0; 8];
            let given = launch.arguments.iter().skip(argument.offset as usize).take(argument.bytes as usize);
            bytes.iter_mut().zip(given).for_each(|(byte, given)| *byte = *given);
            let value = u64::from_le_bytes(bytes);
            if argument.bytes == 8 {
                self.rows.extend([Row(std::array::from_fn(|word| (value >> (word % 2 * 32)) as u32)); 2]);
            } else {
                self.rows.push(Row([value as u32; LANES]));
            }
        }
        for warp in &mut self.warps[..count] {
            warp.prepare(grid.kernel);
        }
    }

    fn number_threads(&mut self, warps: usize) {
        let [width, height, _] = self.extent;
        for (number, warp) in self.warps[..warps].iter_mut().enumerate() {
            let threads: [u32; LANES] = std::array::from_fn(|lane| (number * LANES + lane) as u32);
            let mut set = |row: usize, values| warp.registers.set_thread_row(row, values);
            set(ThreadRow::Index as usize, threads.map(|thread| thread % width));
            set(ThreadRow::Index as usize + 1, threads.map(|thread| thread / width % height));
            set(ThreadRow::Index as usize + 2, threads.map(|thread| thread / width / height));
            set(ThreadRow::Lane as usize, std::array::from_fn(|lane| lane as u32));
            set(ThreadRow::Warp as usize, [number as u32; LANES]);
        }
    }

    #[inline]
    fn fill(&mut self, first: BlockRow, values: &[u32]) {
        for (row, &value) in self.rows[first as usize..].iter_mut().zip(values) {
            *row = Row([value; LANES]);
        }
    }

    pub fn start(&mut self, grid: &Grid, number: u64) {
        let [width, height, _] = grid.launch.grid.map(u64::from);
        let row = number / width;
        self.number = number;
        self.index = [(number % width) as u32, (row % height) as u32, (row / height) as u32];
        self.fill(BlockRow::Index, &{ self.index });
        self.fill(BlockRow::Multiprocessor, &[number as u32 % grid.multiprocessors]);
        self.shared[0].0[GROUP_SCRATCH.start / 4..GROUP_SCRATCH.end / 4].fill(0);
        let count = grid.threads.div_ceil(LANES as u32);
        for (warp, first) in self.warps.iter_mut().zip((0..grid.threads).step_by(LANES)) {
            warp.registers.bind_block(&self.rows);
            warp.start(u32::MAX >> (LANES as u32).saturating_sub(grid.threads - first));
        }
        self.alive = u32::MAX >> (32 - count);
        (self.runnable, self.served) = (self.alive, 0);
    }

    /// Runs until the block ends, or each warp that can run has had a full turn.
    pub fn run(&mut self, context: &mut Context) -> Turn {
        context.use_shared(self.shared.as_mut_ptr().cast());
        context.block = self.index;
        let turn = self.run_warps(context);
        if let Some(halt) = context.halt.take() {
            self.halt.get_or_insert(halt);
        }
        turn
    }

    fn run_warps(&mut self, context: &mut Context) -> Turn {
        let mut turn = Turn::Polling;
        self.served = 0;
        while self.alive != 0 {
            let pending = self.runnable & !self.served;
            if pending == 0 {
                if self.served != 0 {
                    return turn;
                }
                self.report_deadlock(context);
                break;
            }
            for number in each_lane(pending) {
                match self.warps[number].run(context) {
                    Pause::Finished => self.retire(number, context),
                    Pause::Arrived => self.arrive(number),
                    Pause::Synchronised => self.wait(number, 0),
                    Pause::Stuck => collective::force(&mut self.warps[number]),
                    Pause::Polling => self.served |= 1 << number,
                    Pause::Busy => (self.served, turn) = (self.served | 1 << number, Turn::Busy),
                    Pause::Halted => return Turn::Finished,
                }
            }
        }
        Turn::Finished
    }

    fn retire(&mut self, number: usize, context: &mut Context) {
        context.progress = true;
        self.alive &= !(1 << number);
        self.runnable &= !(1 << number);
        if self.alive == 0 {
            // A `bar.arrive` that nobody waited for must not count in the next block.
            if self.barriers.iter().any(|barrier| barrier.arrived_warps != 0) {
                self.barriers = Default::default();
            }
        } else if self.alive != self.runnable {
            (0..self.barriers.len()).for_each(|barrier| self.release_if_complete(barrier));
        }
    }

    fn arrive(&mut self, number: usize) {
        let Arrival { barrier: id, threads, waits, lanes, votes } = std::mem::take(&mut self.warps[number].arrival);
        let barrier = &mut self.barriers[id];
        barrier.threads = threads;
        barrier.votes += votes.count_ones();
        barrier.voters += lanes.count_ones();
        if waits {
            barrier.parked |= 1 << number;
            return self.wait(number, id);
        }
        barrier.arrived_warps += 1;
        barrier::release(&mut self.warps[number], 0, 0);
        self.release_if_complete(id);
    }

    #[inline(always)]
    fn wait(&mut self, number: usize, id: usize) {
        self.barriers[id].arrived_warps += 1;
        self.barriers[id].waiting |= 1 << number;
        self.runnable &= !(1 << number);
        self.release_if_complete(id);
    }

    #[inline(always)]
    fn release_if_complete(&mut self, id: usize) {
        let barrier = self.barriers[id];
        let complete = match barrier.threads {
            0 => barrier.waiting == self.alive,
            threads => barrier.arrived_warps * LANES as u32 >= threads || barrier.waiting == self.alive,
        };
        if complete {
            for number in each_lane(barrier.parked) {
                barrier::release(&mut self.warps[number], barrier.votes, barrier.voters);
            }
            self.runnable |= barrier.waiting;
            self.barriers[id] = Barrier::default();
        }
    }

    #[cold]
    fn report_deadlock(&mut self, context: &mut Context) {
        // Warps cannot all be at the plain barrier, so one of them is parked.
        let parked = self.barriers.iter().fold(0, |warps, barrier| warps | barrier.parked);
        let warp = &mut self.warps[first_lane(parked)];
        let strand = warp.at_barrier[0];
        warp.bind(strand.frame);
        context.record(warp, strand.op(), first_lane(strand.mask), FaultKind::Deadlock, None);
    }
}
