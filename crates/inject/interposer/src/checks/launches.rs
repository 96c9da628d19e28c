//! Launches an instrumented kernel in place of the program's, with the bounds of its arguments.

use super::kernels::Loaded;
use super::memory::regions::captured::Given;
use super::state::{self, CheckState};
use super::{CheckedCall, Checker, repeats};
use crate::driver;
use crate::process::Process;
use crate::record::hooks::launches;
use crate::torch::quiet;
use culprit_check_abi::{Bounds, Check, Gap, InstrumentedKernel, Owner, SharedPlan, serials_of};
use culprit_cuda_abi::launch::Parameter;
use culprit_cuda_abi::types::{Address, KernelNode, LaunchConfig, pointer_attribute};
use culprit_cuda_abi::{Code, Role};
use culprit_journal::coverage::Refusal;
use culprit_journal::launch_id::launch_id_at;
use std::ffi::c_void;
use std::sync::Arc;

/// The driver puts no memory below this, so a smaller argument is a number or a null.
pub const LOWEST_MEMORY: Address = 1 << 32;

/// `CUlaunchConfig`, with its list of attributes.
#[repr(C)]
#[derive(Clone, Copy)]
struct WholeConfig(LaunchConfig, [u64; 2]);

/// Where each of a launch's arguments is.
pub struct Arguments(pub Vec<*const c_void>);

/// An instrumented kernel, as one launch or one node of a graph runs it.
#[derive(Clone)]
pub struct Prepared {
    pub state: Arc<CheckState>,
    pub loaded: Arc<Loaded>,
    pub shared: SharedPlan,
    /// How many serial numbers it takes.
    pub serials: u64,
    pub pointers: Vec<Address>,
    /// Under `--for race`, it is the same for launches whose arguments lead to the same accesses.
    pub pattern: Option<u64>,
    /// For a graph's node, which has only these of an allocator's blocks.
    pub captured: Option<Given>,
}

impl Prepared {
    pub fn context_bytes(&self) -> usize {
        let ranges = self.loaded.kernel.precomputed_ranges.iter().map(|range| range.size());
        24 + self.pointers.len() * size_of::<Bounds>() + ranges.sum::<usize>()
    }
}

impl Arguments {
    /// Absent when the launch lacks some.
    ///
    /// # Safety
    /// `node`'s pointers are null or as the driver requires them, and outlive the result.
    unsafe fn of(process: &Process, node: &KernelNode, kernel: &InstrumentedKernel) -> Option<Self> {
        let count = kernel.parameters.len();
        // SAFETY: the caller's promise.
        let all: Vec<*const c_void> = unsafe {
            match (node.parameters.is_null(), node.extra.is_null()) {
                _ if count == 0 => Vec::new(),
                (false, true) => std::slice::from_raw_parts(node.parameters, count).to_vec(),
                (true, false) => {
                    // Only the driver knows how it lays out parameters of a very large alignment.
                    let (packed, layout) =
                        (launches::packed_arguments(node.extra), process.kernels.layout(process, node.function));
                    let layout = if layout.len() == count { &layout } else { &kernel.parameters[..] };
                    let place = |it: &Parameter| packed.get(it.offset as usize..)?.get(..it.bytes as usize);
                    layout.iter().map(|parameter| Some(place(parameter)?.as_ptr().cast())).collect::<Option<_>>()?
                }
                _ => return None,
            }
        };
        (!all.contains(&std::ptr::null())).then_some(Self(all))
    }

    /// The value in each of the instrumented kernel's slots.
    fn pointers(&self, kernel: &InstrumentedKernel) -> Vec<Address> {
        let read = |slot: &culprit_check_abi::Slot| {
            let (index, offset) = (slot.parameter as usize, slot.offset as usize);
            let is_inside = offset + 8 <= kernel.parameters[index].bytes as usize;
            // SAFETY: the argument has its parameter's size.
            is_inside.then(|| unsafe { self.0[index].byte_add(offset).cast::<u64>().read_unaligned() })
        };
        kernel.slots.iter().map(|slot| read(slot).unwrap_or_default()).collect()
    }
}

impl Checker {
    /// The instrumented kernel's own argument, as yet without a serial number, and the epoch that it is of.
    pub(super) fn context(&self, prepared: &Prepared, launch_id: u32) -> (Vec<u64>, u32) {
        let Prepared { state, loaded, shared, pointers, captured, .. } = prepared;
        let regions = self.regions.lock();
        let look_up = |&pointer: &Address| {
            let now = regions
                .bounds(pointer, state.context.device, captured.is_none())
                .ok_or_else(|| regions.gone(pointer))?;
            let block = captured.iter().flatten().find(|(own, _)| *own == pointer && now.owner() == Owner::Buffer);
            Ok(block.map_or(now, |(_, block)| *block))
        };
        let (found, epoch): (Vec<_>, _) = (pointers.iter().map(look_up).collect(), regions.epoch);
        drop(regions);
        let mut words = Vec::with_capacity(prepared.context_bytes() / 8);
        let header = [(launch_id, epoch), (0, 0), (shared.own, shared.span)];
        words.extend(header.map(|(low, high)| u64::from(high) << 32 | u64::from(low)));
        let settle = |(&pointer, found): (&Address, Result<_, _>)| {
            let is_valid = || {
                pointer >= LOWEST_MEMORY
                    && !state::is_own(pointer)
                    && (state.reaches_host_memory || driver_knows(pointer))
            };
            match found {
                Ok(bounds) => bounds,
                // The host may have used the address again. A pool keeps what is freed into it.
                Err(Some((range, is_pooled))) if is_pooled || !(state.reaches_host_memory && is_valid()) => {
                    Bounds::new(Owner::FreedBuffer, range, 0)
                }
                Err(_) if is_valid() => Bounds::UNBOUNDED,
                Err(_) => Bounds::ownerless(pointer),
            }
        };
        let bounds: Vec<Bounds> = pointers.iter().zip(found).map(settle).collect();
        let is_inner = |(pointer, it): (&Address, &Bounds)| it.owner() == Owner::Buffer && *pointer > it.low as u64;
        if pointers.iter().zip(&bounds).any(is_inner) {
            Process::existing().inspect(|process| process.mailbox().note_gap(Gap::InnerPointer));
        }
        words.extend(bounds.iter().flat_map(|bounds| bounds.words()));
        let ranges = loaded.kernel.precomputed_ranges.iter();
        words.extend(ranges.flat_map(|it| it.words(pointers[it.slot as usize], bounds[it.slot as usize])));
        (words, epoch)
    }
}

fn driver_knows(pointer: Address) -> bool {
    driver::relaxed(|| driver::pointer_attribute(pointer, pointer_attribute::MEMORY_TYPE)).is_ok()
}

impl CheckedCall<'_> {
    /// Such a call does not carry the kernel's arguments, so no instrumented kernel can take its place.
    pub(super) fn launch_by_old_call(self) -> Code {
        let code = self.forward();
        if code.is_ok() {
            let why = format!("they were launched with `{}`, which CUDA has deprecated", self.invocation.call.name());
            self.record_unchecked("", &why);
            self.process.mailbox().count_launches(1, 0);
        }
        code
    }

    /// Absent if the kernel is to run as it is.
    ///
    /// # Safety
    /// `node`'s pointers are null or as the driver requires them, and outlive the arguments.
    pub(super) unsafe fn prepare(&self, node: &KernelNode, for_graph: bool) -> Option<(Prepared, Arguments)> {
        let shape = launches::shape(node);
        let (state, loaded, shared) = self.checker.instrumented(self.process, node.function, shape, for_graph)?;
        if loaded.kernel.writes_unseen {
            self.trust_all();
        }
        if loaded.kernel.stores_addresses {
            self.note_stored_arguments(node);
        }
        // SAFETY: the caller's promise.
        let arguments = unsafe { Arguments::of(self.process, node, &loaded.kernel) }?;
        let pointers = arguments.pointers(&loaded.kernel);
        self.checker.shadow_for_races(self.process, &state, &loaded.kernel, &pointers);
        let pattern =
            self.process.selected.has(Check::Race).then(|| repeats::pattern_of(&loaded.kernel, shape, &arguments));
        let serials = serials_of(shape);
        Some((Prepared { state, loaded, shared, serials, pointers, pattern, captured: None }, arguments))
    }

    pub(super) fn launch(self) -> Code {
        let Self { process, checker, invocation, .. } = self;
        let (launch_id, mailbox) = (launch_id_at(process.recorder.last_launch()), process.mailbox());
        let Some((node, stream)) = launches::decode(invocation) else { return self.forward() };
        // A captured launch is instrumented when its graph is made executable.
        if process.captures.includes(stream) {
            // SAFETY: the driver is about to read the same pointers.
            let launch = unsafe { launches::read(process, &node) };
            let mut regions = checker.regions.lock();
            if let Some(starts) = super::products::being_captured() {
                regions.captured.add_matrices(launch.arguments.clone(), starts);
            }
            if quiet::is_masked() {
                regions.captured.add_quiet(launch.arguments.clone());
            }
            regions.capture(launch);
            drop(regions);
            return self.forward();
        }
        let counted = |code: Code, checked| {
            mailbox.count_launches(code.is_ok().into(), checked);
            code
        };

        // SAFETY: the driver is about to read the same pointers.
        let Some((prepared, mut arguments)) = (unsafe { self.prepare(&node, false) }) else {
            self.trust_arguments(&node, Some(stream));
            // SAFETY: as above.
            checker.let_go_of(|| unsafe { launches::read(process, &node) });
            return counted(self.launch_unchecked(&node, stream), 0);
        };
        let Prepared { state, loaded, shared, serials, .. } = &prepared;
        if self.tracks_writes() {
            checker.collect_scans(process);
            self.mark_new_arguments(&node, stream);
        }
        let (mut context, epoch) = checker.context(&prepared, launch_id | quiet::launch_flags());
        loaded.watched.number(&mut context, checker.number(process, state, &[*serials], stream)[0], prepared.pattern);
        arguments.0.push(context.as_ptr().cast());
        let (pointers, config) =
            (arguments.0.as_ptr() as u64, (invocation.call.role() == Role::LaunchEx).then(|| invocation.pointee(0)));
        let config = config.flatten().map(|WholeConfig(start, attributes)| {
            WholeConfig(LaunchConfig { shared_bytes: shared.total, ..start }, attributes)
        });
        let changes = match &config {
            Some(config) => [(0, std::ptr::from_ref(config) as u64), (1, loaded.function), (2, pointers), (3, 0)],
            None => [(0, loaded.function), (7, shared.total.into()), (9, pointers), (10, 0)],
        };
        // SAFETY: the instrumented kernel takes these arguments, which outlast the call.
        match checker.upload(process, state, epoch).and_then(|()| unsafe { self.forward_with(&changes) }.ok()) {
            Ok(()) => {
                if self.tracks_writes() {
                    self.scan_arguments(&prepared, stream);
                }
                counted(Code::SUCCESS, 1)
            }
            Err(code) if code.is_sticky() => code,
            Err(refused) => {
                invocation.log.take();
                self.trust_arguments(&node, Some(stream));
                let code = self.forward();
                if code.is_ok() {
                    let why = format!("the driver would not launch its checked form ({refused})");
                    let refusal = Refusal::new(why, loaded.kernel.uses_heap);
                    checker.record_unchecked(process, &process.kernels.name(node.function), &refusal);
                }
                counted(code, 0)
            }
        }
    }
}
