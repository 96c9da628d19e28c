//! Follows launches with the kernel in `watch.cu`, in their own streams, as often as a small share of the time pays for.

use crate::driver::{self, cuda};
use crate::fault;
use crate::invocation::Invocation;
use crate::process::Process;
use crate::record::driver_log;
use crate::record::hooks::launches;
use culprit_check_abi::{WATCH_SAMPLES, WATCH_SEGMENTS, WATCH_THREADS, WatchJob, WatchSegment};
use culprit_cuda_abi::types::{Address, Handle, device_attribute};
use culprit_cuda_abi::{Argument, Call, Code, Role, answer};
use culprit_journal::watch::{FOR_NAMES, FOR_NEWS, FOR_THE_END, Group, VARIABLE};
use culprit_os::sync::Mutex;
use std::collections::HashSet;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

const PTX: &str = concat!(include_str!("watch.ptx"), "\0");

/// In seconds: what a sample takes apart from its reading, and the least that a card reads in one.
const LAUNCH_COST: f64 = 6e-6;
const SLOWEST_MEMORY: f64 = 5e10;

/// The supervisor is also asked after this many launches, and then after each eight times as many.
const FIRST_REVIEW: u64 = 8;
const LAST_FOR_NAMES: u64 = 512;
/// How long a free waits for the samples in flight.
const PATIENCE: Duration = Duration::from_secs(10);
/// Stands for all memory.
const EVERYTHING: Address = 0;

/// Seconds that may be spent. They come back at a share of the time that passes.
struct Budget {
    left: f64,
    most: f64,
    share: f64,
    at: Instant,
}

impl Budget {
    fn new(most: f64, share: f64) -> Self {
        Self { left: most, most, share, at: Instant::now() }
    }

    fn has_any(&mut self) -> bool {
        let passed = std::mem::replace(&mut self.at, Instant::now()).elapsed();
        self.left = self.most.min(self.left + passed.as_secs_f64() * self.share);
        self.left > 0.0
    }
}

pub struct Watcher(Mutex<State>);

struct State {
    groups: Vec<Group>,
    /// Where the GPU finds the ring of samples, once it has been mapped for these groups.
    ring: Option<Address>,
    /// Bytes a second.
    bandwidth: f64,
    issued: u64,
    sampling: Budget,
    asking: Budget,
    kernels: HashSet<Handle>,
    launches: u64,
    next_review: u64,
    /// Why the supervisor is to be asked.
    occasion: Option<u32>,
    /// The frees that are under way, and those that have ended while the supervisor is being asked.
    freeing: Vec<Address>,
    freed_meanwhile: Option<Vec<Address>>,
}

impl Watcher {
    pub fn if_wanted() -> Option<Self> {
        std::env::var_os(VARIABLE)?;
        let (groups, kernels, freeing) = Default::default();
        Some(Self(Mutex::new(State {
            groups,
            kernels,
            freeing,
            ring: None,
            bandwidth: SLOWEST_MEMORY,
            issued: 0,
            sampling: Budget::new(0.01, 0.004),
            asking: Budget::new(3.0, 0.01),
            launches: 0,
            next_review: FIRST_REVIEW,
            occasion: None,
            freed_meanwhile: None,
        })))
    }

    pub fn around(&self, process: &Process, invocation: &Invocation, call: impl FnOnce() -> Code) -> Code {
        use Role::*;
        let launched = match invocation.call.role() {
            Free | FreeAsync => return self.free(process, invocation.get(Argument::Address), call),
            Unmap | DestroyContext | ReleasePrimary | ResetPrimary => return self.free(process, EVERYTHING, call),
            Other if invocation.call == Call::cuCtxDetach => return self.free(process, EVERYTHING, call),
            Alloc | AllocAsync | AllocFromPool | AllocManaged
                if crate::api::is_scratch(invocation.get(Argument::Bytes)) =>
            {
                None
            }
            Alloc | AllocAsync | AllocFromPool | AllocManaged | AllocPitch | Map => {
                self.0.lock().occasion.get_or_insert(FOR_NEWS);
                None
            }
            Launch | LaunchCooperative | LaunchEx => launches::decode(invocation).map(|(node, on)| (node.function, on)),
            LaunchGraph => Some((invocation.executable(), invocation.own_stream())),
            _ => None,
        };
        let Some((kernel, stream)) = launched.filter(|(_, stream)| !process.captures.includes(*stream)) else {
            return call();
        };
        // Loading a module can wait for the GPU, so that comes before the first launch.
        let load = || driver_log::discard(|| driver::relaxed(load));
        let context = process.contexts.enter().and_then(|it| Some((it.watch_kernel(load)?, it)));
        let code = call();
        if let (true, Some((function, context))) = (code.is_ok(), context) {
            self.count_launch(process, kernel);
            let is_here =
                |group: &Group| group.device == context.device && [0, context.handle].contains(&group.context);
            driver_log::discard(|| self.0.lock().sample(process, function, stream, is_here));
        }
        code
    }

    fn count_launch(&self, process: &Process, kernel: Handle) {
        let mut state = self.0.lock();
        state.launches += 1;
        if state.launches == state.next_review {
            state.occasion = Some(if state.launches <= LAST_FOR_NAMES { FOR_NAMES } else { FOR_NEWS });
            state.next_review *= 8;
        } else if state.kernels.insert(kernel) {
            state.occasion.get_or_insert(FOR_NEWS);
        }
        if let Some(occasion) = state.occasion
            && state.asking.has_any()
        {
            drop(state);
            self.ask(process, occasion);
        }
    }

    pub fn conclude(&self, process: &Process) {
        self.ask(process, FOR_THE_END);
    }

    /// The supervisor calls [`Self::replace`] meanwhile, through the agent.
    fn ask(&self, process: &Process, occasion: u32) {
        let mut state = self.0.lock();
        if state.freed_meanwhile.is_some() {
            return;
        }
        (state.occasion, state.freed_meanwhile) = (None, Some(Vec::new()));
        drop(state);
        let (journal, start) = (&process.recorder.journal, Instant::now());
        journal.samples().asked.store(occasion, Release);
        fault::wait_until(process, || journal.samples().asked.load(Acquire) == 0 || journal.header().has_fault());
        let mut state = self.0.lock();
        state.freed_meanwhile = None;
        state.asking.left -= start.elapsed().as_secs_f64();
    }

    /// An answer that comes too late may list memory that has been freed, and is dropped.
    pub fn replace(&self, groups: Vec<Group>) {
        let mut state = self.0.lock();
        if let Some(freed) = state.freed_meanwhile.clone() {
            (state.groups, state.ring) = (groups, None);
            freed.into_iter().chain(state.freeing.clone()).for_each(|address| _ = state.forget(address));
        }
    }

    /// No sample may read what is freed, so those in flight finish first.
    fn free(&self, process: &Process, address: Address, call: impl FnOnce() -> Code) -> Code {
        let mut state = self.0.lock();
        state.freeing.push(address);
        let (was_watched, issued, start) = (state.forget(address), state.issued, Instant::now());
        drop(state);
        let (samples, header) = (process.recorder.journal.samples(), process.recorder.journal.header());
        let is_over = |number: u64| samples.ring[number as usize % WATCH_SAMPLES].number.load(Acquire) >= number;
        let are_over = || (samples.read.load(Acquire) + 1..=issued).all(is_over);
        if was_watched {
            fault::wait_until(process, || are_over() || header.has_fault() || start.elapsed() > PATIENCE);
        }
        let code = call();
        let mut state = self.0.lock();
        state.freeing.iter().position(|it| *it == address).map(|at| state.freeing.swap_remove(at));
        state.freed_meanwhile.iter_mut().for_each(|freed| freed.push(address));
        code
    }
}

impl State {
    /// Gives whether any of it was being watched.
    fn forget(&mut self, address: Address) -> bool {
        if address == EVERYTHING {
            self.occasion.get_or_insert(FOR_NEWS);
            return !std::mem::take(&mut self.groups).is_empty();
        }
        let own = self.groups.iter_mut().flat_map(|group| &mut group.segments).filter(|(_, owner)| *owner == address);
        own.map(|(segment, owner)| (segment.count, *owner) = (0, EVERYTHING)).count() > 0
    }

    fn sample(
        &mut self,
        process: &Process,
        function: Handle,
        stream: Handle,
        is_here: impl Fn(&Group) -> bool,
    ) -> Option<()> {
        let samples = process.recorder.journal.samples();
        let unread = self.issued.saturating_sub(samples.read.load(Acquire)) as usize;
        (!self.groups.is_empty() && unread + self.groups.len() < WATCH_SAMPLES && self.sampling.has_any())
            .then_some(())?;
        if self.ring.is_none() {
            self.ring = Some(driver::relaxed(|| driver::map_journal(&samples.ring)).ok()?);
            self.bandwidth = bandwidth().unwrap_or_default().max(SLOWEST_MEMORY);
        }
        for group in self.groups.iter().filter(|group| is_here(group)) {
            let (number, unused) = (self.issued + 1, WatchSegment { first_block: u32::MAX, ..Default::default() });
            let (mut job, mut blocks, mut bytes) =
                (WatchJob { results: self.ring? as _, number, segments: [unused; WATCH_SEGMENTS] }, 0, 0);
            for (place, (segment, _)) in job.segments.iter_mut().zip(&group.segments) {
                *place = WatchSegment { first_block: blocks, ..*segment };
                blocks += segment.blocks();
                // Memory is read in sectors of 32 bytes.
                let row_bytes = u64::from(segment.row) * u64::from(segment.stride.min(32));
                bytes += row_bytes.next_multiple_of(32) * u64::from(segment.count / segment.row.max(1));
            }
            let sample = &samples.ring[number as usize % WATCH_SAMPLES];
            sample.position.store(process.recorder.position(), Relaxed);
            sample.group.store(group.number, Release);
            let (arguments, extra) = ([(&raw const job).cast()], std::ptr::null());
            // SAFETY: the kernel takes a job, and a segment is forgotten before its memory is freed.
            let launch = || unsafe {
                cuda().cuLaunchKernel(function, blocks, 1, 1, WATCH_THREADS, 1, 1, 0, stream, arguments.as_ptr(), extra)
            };
            if blocks > 0 && launch().is_ok() {
                self.issued = number;
                self.sampling.left -= LAUNCH_COST + bytes as f64 / self.bandwidth;
            }
        }
        Some(())
    }
}

fn load() -> Option<Handle> {
    // SAFETY: the text ends in a null, and the pointers are to locals.
    unsafe {
        let module = answer(|out| cuda().cuModuleLoadData(out, PTX.as_ptr().cast())).ok()?;
        answer(|out| cuda().cuModuleGetFunction(out, module, c"culprit_watch".as_ptr())).ok()
    }
}

/// Memory moves data on both edges of its clock, and a kernel gets about two thirds of that.
fn bandwidth() -> Option<f64> {
    let get = |which| driver::device_attribute(driver::current_device()?, which).ok().map(f64::from);
    Some(get(device_attribute::MEMORY_KILOHERTZ)? * 2e3 * get(device_attribute::MEMORY_BUS_BITS)? / 8.0 * 2.0 / 3.0)
}
