//! Schedules the lanes of one warp.
//!
//! Lanes that are at the same op of the same call form a strand. The deepest call's lowest strand runs until it
//! reaches the next, and there they merge. A strand that spins yields, so every lane makes progress.

use super::Context;
use super::local::Local;
use super::registers::{Offsets, Registers};
use crate::code::{Lanes, Op, Routine, Step};
use std::cmp::Reverse;
use std::ptr::NonNull;
use std::time::Instant;

/// A warp's turn, in loop iterations and calls.
const FUEL: i32 = 2048;

/// How strongly an op suggests that its lanes wait for another thread, as the fuel that it costs.
#[derive(Clone, Copy)]
pub enum Hint {
    /// An atomic load, an atomic that changed nothing, a clock or a sleep.
    Strong = FUEL as isize / 8,
    /// A volatile load. Older code also uses a few in a row while counting on its lanes staying together.
    Fair = FUEL as isize / 64,
    /// A fence, or an atomic that did something.
    Weak = FUEL as isize / 256,
}

/// After this many turns a strand yields even though it does not seem to wait for anything.
const MAX_TURNS: u32 = 256;

/// Above every op's address, and below where [`Step::LEAVE`] leads.
const NO_LIMIT: usize = Step::LEAVE.0 as usize;

#[derive(Clone, Copy)]
pub struct Strand {
    /// An op of its frame's routine.
    pub next: *const Op,
    pub mask: u32,
    pub frame: u32,
}

/// One execution of a call, shared by all the lanes that made it together.
#[derive(Clone, Copy, Default)]
pub struct CallFrame {
    /// It belongs to the module, which outlives the launch.
    routine: *const Routine,
    pub offsets: Offsets,
    pub parent: u32,
    /// The call op. It is null for the kernel.
    pub call: *const Op,
    pub depth: u32,
    /// The lanes that have not returned from it.
    pub lanes: u32,
    /// The local variables of this frame and those below it.
    pub local_bytes: u32,
    /// What counts against the stack limit: every frame since the first recursive one.
    pub charged_bytes: u32,
}

/// A warp's contribution to a block barrier.
#[derive(Clone, Copy, Default)]
pub struct Arrival {
    pub barrier: usize,
    /// Zero for the whole block.
    pub threads: u32,
    pub waits: bool,
    pub lanes: u32,
    pub votes: u32,
}

/// Why a warp stopped running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    Finished,
    /// All its lanes have reached a block barrier.
    Arrived,
    /// The same, for the usual case: they came together to barrier 0, without a count or a vote. They are ready to go
    /// on past it whenever the warp next runs.
    Synchronised,
    /// Its lanes wait for each other in different places.
    Stuck,
    /// Its turn is over.
    Busy,
    /// Its turn is over, and went on waiting.
    Polling,
    /// The block cannot go on.
    Halted,
}

/// It can run after [`Warp::prepare`] and [`Warp::start`].
#[derive(Default)]
pub struct Warp {
    pub registers: Registers,
    /// The running strand stops on reaching this address, where another waits.
    limit: usize,
    fuel: i32,
    polled: i32,
    /// The running strand's frame, which is the bound one.
    pub frame: u32,
    /// The lanes that have not exited.
    pub alive: u32,
    /// Where all the live lanes go on, if they paused as one. Their frame is still bound.
    together: Option<NonNull<Op>>,
    /// Sorted so that the last runs next.
    ready: Vec<Strand>,
    yielded: Vec<Strand>,
    turns: u32,
    pub pause: Option<Pause>,
    pub asleep_until: Option<Instant>,
    pub frames: Vec<CallFrame>,
    free_frames: Vec<u32>,
    /// Strands whose next op is the block barrier that they wait at.
    pub at_barrier: Vec<Strand>,
    pub arrival: Arrival,
    /// Strands whose next op is a warp-level one that needs more lanes.
    pub at_collective: Vec<Strand>,
    /// What each of their lanes brought, and which lanes it waits for.
    pub offers: Lanes<(u64, u32)>,
    /// The comparand of a 128-bit `atom.cas`.
    pub expected: Lanes<u128>,
    pub local: Local,
}

impl Strand {
    pub fn op<'a>(&self) -> &'a Op {
        // SAFETY: a strand exists only during a launch, and points at an op of the module.
        unsafe { &*self.next }
    }

    pub fn advanced(self) -> Self {
        Self { next: self.next.wrapping_add(1), ..self }
    }
}

impl CallFrame {
    pub fn routine<'a>(&self) -> &'a Routine {
        // SAFETY: frames are used only during the launch that made them.
        unsafe { &*self.routine }
    }

    /// The frame that a call from this one makes. Its stack charge is the caller's to work out.
    pub fn callee(&self, parent: u32, call: &Op, routine: &Routine, lanes: u32) -> Self {
        let below = self.routine().registers;
        Self {
            routine,
            offsets: std::array::from_fn(|class| self.offsets[class] + below[class]),
            parent,
            call: self.routine().ops.as_ptr().with_addr(std::ptr::from_ref(call).addr()),
            depth: self.depth + 1,
            lanes,
            local_bytes: self.local_bytes + routine.local_bytes,
            charged_bytes: self.charged_bytes,
        }
    }
}

impl Warp {
    /// Forgets any earlier launch.
    pub fn prepare(&mut self, kernel: &Routine) {
        self.ready.clear();
        self.yielded.clear();
        self.at_barrier.clear();
        self.at_collective.clear();
        self.free_frames.clear();
        self.frames.clear();
        self.frames.push(CallFrame { routine: kernel, local_bytes: kernel.local_bytes, ..CallFrame::default() });
        (self.arrival, self.pause, self.asleep_until) = (Arrival::default(), None, None);
        self.registers.reserve(kernel, [0; 3]);
        self.bind(0);
    }

    /// Starts the kernel, on a warp that is freshly prepared or has finished it.
    #[inline]
    pub fn start(&mut self, lanes: u32) {
        (self.alive, self.fuel, self.polled, self.turns) = (lanes, FUEL, 0, 0);
        (self.registers.mask, self.limit) = (lanes, NO_LIMIT);
        if self.frame != 0 {
            self.bind(0);
        }
        self.together = NonNull::new(self.frames[0].routine().ops.as_ptr().cast_mut());
    }

    #[inline]
    pub fn bind(&mut self, frame: u32) {
        self.frame = frame;
        let frame = &self.frames[frame as usize];
        self.registers.bind(frame.routine(), frame.offsets);
    }

    #[inline]
    pub fn current(&self) -> &CallFrame {
        &self.frames[self.frame as usize]
    }

    /// Some of the running lanes, a step away from `op`.
    #[inline(always)]
    pub fn strand(&self, op: &Op, step: Step, mask: u32) -> Strand {
        let address = std::ptr::from_ref(op).addr().wrapping_add_signed(step.0);
        Strand { next: self.current().routine().ops.as_ptr().with_addr(address), mask, frame: self.frame }
    }

    #[inline]
    pub fn run(&mut self, context: &mut Context) -> Pause {
        if let Some(time) = self.asleep_until {
            if Instant::now() < time {
                return Pause::Polling;
            }
            self.asleep_until = None;
        }
        // Lanes that never diverge never go through the queue.
        if let Some(next) = self.together.take() {
            let next = self.execute(next.as_ptr(), context);
            if let Some(pause) = self.stopped(next) {
                return pause;
            }
        }
        self.run_queue(context)
    }

    fn run_queue(&mut self, context: &mut Context) -> Pause {
        loop {
            let Some(Strand { next, mask, frame }) = self.ready.pop() else {
                match self.alive {
                    0 => return Pause::Finished,
                    alive if alive == self.arrival.lanes => return Pause::Arrived,
                    _ if self.yielded.is_empty() => return Pause::Stuck,
                    _ => self.resume_yielded(),
                }
                continue;
            };
            if frame != self.frame {
                self.bind(frame);
            }
            self.registers.mask = mask;
            self.limit =
                self.ready.last().filter(|other| other.frame == frame).map_or(NO_LIMIT, |other| other.next.addr());
            let next = self.execute(next, context);
            if let Some(pause) = self.stopped(next) {
                return pause;
            }
        }
    }

    /// Runs the bound strand until it reaches its limit or leaves.
    #[inline(always)]
    fn execute(&mut self, mut next: *const Op, context: &mut Context) -> *const Op {
        // Several call sites give the processor's branch predictor more to go on than one.
        macro_rules! step {
            () => {
                // SAFETY: steps lead only to ops of the bound routine, whose handlers were chosen for this processor.
                next = next.wrapping_byte_offset(unsafe { ((*next).run)(self, &*next, context) }.0);
                if next.addr() >= self.limit {
                    return next;
                }
            };
        }
        loop {
            step!();
            step!();
            step!();
            step!();
        }
    }

    #[inline(always)]
    fn stopped(&mut self, next: *const Op) -> Option<Pause> {
        if next.addr() >= NO_LIMIT {
            return self.pause.take();
        }
        self.enqueue(Strand { next, mask: self.registers.mask, frame: self.frame });
        None
    }

    /// Pauses a warp whose live lanes are all running, to go on after `op`.
    #[inline(always)]
    pub fn pause_together(&mut self, op: &Op, pause: Pause) -> Step {
        self.together = NonNull::new(self.strand(op, Step::NEXT, 0).next.cast_mut());
        (self.limit, self.pause) = (NO_LIMIT, Some(pause));
        Step::LEAVE
    }

    #[cold]
    fn resume_yielded(&mut self) {
        while let Some(strand) = self.yielded.pop() {
            self.enqueue(strand);
        }
    }

    /// Makes a strand ready, merging it with any that is in the same place.
    #[inline]
    pub fn enqueue(&mut self, strand: Strand) {
        let mut index = self.ready.len();
        while let Some(other) = index.checked_sub(1).map(|last| &mut self.ready[last]) {
            let runs_earlier = if other.frame == strand.frame {
                if other.next == strand.next {
                    other.mask |= strand.mask;
                    return;
                }
                other.next < strand.next
            } else {
                let rank = |frame: u32| (Reverse(self.frames[frame as usize].depth), frame);
                rank(other.frame) < rank(strand.frame)
            };
            if !runs_earlier {
                break;
            }
            index -= 1;
        }
        if index == self.ready.len() { self.ready.push(strand) } else { self.ready.insert(index, strand) }
    }

    /// Leaves some of the running lanes to wait at an op ahead of the rest.
    #[inline]
    pub fn split_off(&mut self, op: &Op, step: Step, lanes: u32) {
        let strand = self.strand(op, step, lanes);
        self.registers.mask &= !lanes;
        self.limit = self.limit.min(strand.next.addr());
        self.enqueue(strand);
    }

    /// Counts an iteration or a call, and says whether the turn is over.
    #[inline(always)]
    pub fn spend_fuel(&mut self) -> bool {
        self.fuel -= 1;
        self.fuel < 0
    }

    /// Notes that the running lanes may be waiting for another thread.
    #[inline]
    pub fn poll(&mut self, hint: Hint) {
        if self.fuel > 0 {
            self.fuel -= hint as i32;
            self.polled += hint as i32;
        }
    }

    /// Ends the turn, with the running lanes to go on as `strand`.
    #[cold]
    pub fn end_turn(&mut self, strand: Strand) -> Step {
        let polling = self.polled >= FUEL / 2;
        self.turns += 1;
        if polling || self.turns >= MAX_TURNS {
            self.turns = 0;
            self.yielded.push(strand);
        } else {
            self.enqueue(strand);
        }
        (self.fuel, self.polled) = (FUEL, 0);
        self.pause = Some(if polling { Pause::Polling } else { Pause::Busy });
        Step::LEAVE
    }

    /// Adds a frame and binds it.
    pub fn push_frame(&mut self, frame: CallFrame) {
        let index = self.free_frames.pop().unwrap_or_else(|| {
            self.frames.push(frame);
            self.frames.len() as u32 - 1
        });
        self.frames[index as usize] = frame;
        self.bind(index);
    }

    /// Takes lanes out of a call's frame, and returns its parent.
    pub fn leave_frame(&mut self, index: u32, lanes: u32) -> u32 {
        let frame = &mut self.frames[index as usize];
        frame.lanes &= !lanes;
        if frame.lanes == 0 {
            self.free_frames.push(index);
        }
        frame.parent
    }

    /// The running strand's frames, innermost first.
    pub fn stack(&self) -> impl Iterator<Item = &CallFrame> {
        let caller = |frame: &&CallFrame| (frame.depth > 0).then(|| &self.frames[frame.parent as usize]);
        std::iter::successors(Some(self.current()), caller)
    }
}
