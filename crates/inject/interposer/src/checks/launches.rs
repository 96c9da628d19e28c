//! Launches a kernel's instrumented kernel, with the bounds of its arguments.

use super::kernels::Loaded;
use super::state::{self, CheckState};
use super::{CheckedCall, Checker};
use crate::driver::{self, cuda};
use crate::process::Process;
use crate::record::hooks::launches;
use culprit_check_abi::{
    Bounds, Gap, InstrumentedKernel, Owner, PrecomputedRange, SERIAL_WORD, SharedPlan, serials_of,
};
use culprit_cuda_abi::types::{Address, KernelNode, LaunchConfig, pointer_attribute};
use culprit_cuda_abi::{Code, Role, answer};
use culprit_journal::coverage::Refusal;
use culprit_journal::launch_id::launch_id_at;
use std::ffi::c_void;

/// The driver puts no memory below this, so a smaller argument is a number or a null.
const LOWEST_MEMORY: Address = 1 << 32;

/// `CUlaunchConfig`, with its list of attributes.
#[repr(C)]
#[derive(Clone, Copy)]
struct WholeConfig(LaunchConfig, [u64; 2]);

/// Where each of a launch's arguments is.
pub struct Arguments(pub Vec<*const c_void>);

impl Arguments {
    /// Absent when the launch lacks some.
    ///
    /// # Safety
    /// `node`'s pointers are null or as the driver requires them, and outlive the result.
    pub unsafe fn of(process: &Process, node: &KernelNode, instrumented: &InstrumentedKernel) -> Option<Self> {
        let count = instrumented.parameters.len();
        // SAFETY: the caller's promise.
        let all: Vec<*const c_void> = unsafe {
            match (node.parameters.is_null(), node.extra.is_null()) {
                _ if count == 0 => Vec::new(),
                (false, true) => std::slice::from_raw_parts(node.parameters, count).to_vec(),
                (true, false) => {
                    // Only the driver knows how it lays out parameters of a very large alignment.
                    let (packed, layout) =
                        (launches::packed_arguments(node.extra), process.kernels.layout(process, node.function));
                    let layout = if layout.len() == count { &layout } else { &instrumented.parameters[..] };
                    let place = |it: &culprit_cuda_abi::launch::Parameter| {
                        packed.get(it.offset as usize..)?.get(..it.bytes as usize)
                    };
                    layout.iter().map(|parameter| Some(place(parameter)?.as_ptr().cast())).collect::<Option<_>>()?
                }
                _ => return None,
            }
        };
        (!all.contains(&std::ptr::null())).then_some(Self(all))
    }

    /// The value in each of the instrumented kernel's slots.
    pub fn pointers(&self, instrumented: &InstrumentedKernel) -> Vec<Address> {
        let read = |slot: &culprit_check_abi::Slot| {
            let is_inside = u64::from(slot.offset) + 8 <= instrumented.parameters[slot.parameter as usize].bytes.into();
            // SAFETY: the argument has its parameter's size.
            is_inside.then(|| unsafe {
                self.0[slot.parameter as usize].byte_add(slot.offset as usize).cast::<u64>().read_unaligned()
            })
        };
        instrumented.slots.iter().map(|slot| read(slot).unwrap_or_default()).collect()
    }
}

impl Checker {
    /// The instrumented kernel's own argument, as yet without a serial number, and the epoch that it is of.
    pub(super) fn context(
        &self,
        check_state: &CheckState,
        (launch_id, shared): (u32, SharedPlan),
        (pointers, precomputed_ranges): (&[Address], &[PrecomputedRange]),
        with_blocks: bool,
    ) -> (Vec<u64>, u32) {
        let regions = self.regions.lock();
        let look_up = |&pointer: &Address| {
            regions.bounds(pointer, check_state.context.device, with_blocks).ok_or_else(|| regions.gone(pointer))
        };
        let (found, epoch): (Vec<_>, _) = (pointers.iter().map(look_up).collect(), regions.epoch);
        drop(regions);
        let mut words = Vec::with_capacity(context_bytes(pointers.len(), precomputed_ranges) / 8);
        words.extend(
            [(launch_id, epoch), (0, 0), (shared.own, shared.span)]
                .map(|(low, high)| u64::from(high) << 32 | u64::from(low)),
        );
        let settle = |(&pointer, found): (&Address, Result<_, _>)| {
            let is_valid = || {
                pointer >= LOWEST_MEMORY
                    && !state::is_own(pointer)
                    && (check_state.reaches_host_memory || driver_knows(pointer))
            };
            match found {
                Ok(bounds) => bounds,
                // The host may have used the address again. A pool keeps what is freed into it.
                Err(Some((range, is_pooled))) if is_pooled || !(check_state.reaches_host_memory && is_valid()) => {
                    Bounds::new(Owner::FreedBuffer, range, 0)
                }
                Err(_) if is_valid() => Bounds::UNBOUNDED,
                Err(_) => Bounds::ownerless(pointer),
            }
        };
        let bounds: Vec<Bounds> = pointers.iter().zip(found).map(settle).collect();
        let is_inner = |(pointer, it): (&Address, &Bounds)| it.owner() == Owner::Buffer && *pointer > it.low as u64;
        if pointers.iter().zip(&bounds).any(is_inner) {
            Process::existing()
                .iter()
                .for_each(|process| process.recorder.journal.mailbox().note_gap(Gap::InnerPointer));
        }
        words.extend(bounds.iter().flat_map(|bounds| bounds.words()));
        words.extend(
            precomputed_ranges.iter().flat_map(|it| it.words(pointers[it.slot as usize], bounds[it.slot as usize])),
        );
        (words, epoch)
    }

    pub(super) fn record_refused(&self, process: &Process, node: &KernelNode, instrumented: &Loaded, code: Code) {
        let why = format!("the driver would not launch its checked form ({code})");
        let refusal = Refusal::new(why, instrumented.kernel.uses_heap);
        self.record_unchecked(process, &process.kernels.name(node.function), &refusal);
    }
}

pub fn context_bytes(slots: usize, precomputed_ranges: &[PrecomputedRange]) -> usize {
    24 + slots * size_of::<Bounds>() + precomputed_ranges.iter().map(PrecomputedRange::size).sum::<usize>()
}

fn driver_knows(pointer: Address) -> bool {
    // SAFETY: the pointer is to a local.
    let ask =
        |kind: *mut u64| unsafe { cuda().cuPointerGetAttribute(kind.cast(), pointer_attribute::MEMORY_TYPE, pointer) };
    driver::relaxed(|| answer(ask)).is_ok()
}

impl CheckedCall<'_> {
    /// Such a call does not carry the kernel's arguments, so no instrumented kernel can take its place.
    pub(super) fn launch_by_old_call(self) -> Code {
        let code = self.forward();
        if code.is_ok() {
            let why = format!("they were launched with `{}`, which CUDA has deprecated", self.invocation.call.name());
            self.checker.record_unchecked(self.process, "", &Refusal::new(why, false));
            self.process.recorder.journal.mailbox().count_launches(1, 0);
        }
        code
    }

    pub(super) fn launch(self) -> Code {
        let Self { process, checker, invocation, .. } = self;
        let (launch_id, mailbox) = (launch_id_at(process.recorder.last_launch()), process.recorder.journal.mailbox());
        // A captured launch gets its instrumented kernel when its graph is made executable.
        let Some((node, stream)) =
            launches::decode(invocation).filter(|(_, stream)| !process.captures.includes(*stream))
        else {
            return self.forward();
        };
        let counted = |code: Code, checked| {
            mailbox.count_launches(code.is_ok().into(), checked);
            code
        };
        self.learn_types(&node);
        let run_as_it_is = || {
            self.trust_arguments(&node);
            // SAFETY: the driver is about to read the same pointers.
            checker.let_go_of(|| unsafe { launches::read(process, &node) });
            counted(self.launch_unchecked(&node, stream), 0)
        };
        let Some((check_state, instrumented, shared)) =
            checker.instrumented(process, node.function, launches::shape(&node), false)
        else {
            return run_as_it_is();
        };
        if instrumented.kernel.writes_unseen {
            self.trust_all();
        }
        if instrumented.kernel.stores_addresses {
            self.note_stored_arguments(&node);
        }
        // SAFETY: the driver is about to read the same pointers.
        let Some(mut arguments) = (unsafe { Arguments::of(process, &node, &instrumented.kernel) }) else {
            return run_as_it_is();
        };
        let pointers = arguments.pointers(&instrumented.kernel);
        let (mut context, epoch) = checker.context(
            &check_state,
            (launch_id, shared),
            (&pointers, &instrumented.kernel.precomputed_ranges),
            true,
        );
        context[SERIAL_WORD] = checker.number(process, &check_state, &[serials_of(launches::shape(&node))], stream)[0];
        arguments.0.push(context.as_ptr().cast());
        let (pointers, config) =
            (arguments.0.as_ptr() as u64, (invocation.call.role() == Role::LaunchEx).then(|| invocation.pointee(0)));
        let config = config.flatten().map(|WholeConfig(start, attributes)| {
            WholeConfig(LaunchConfig { shared_bytes: shared.total, ..start }, attributes)
        });
        let changes = match &config {
            Some(config) => [(0, std::ptr::from_ref(config) as u64), (1, instrumented.function), (2, pointers), (3, 0)],
            None => [(0, instrumented.function), (7, shared.total.into()), (9, pointers), (10, 0)],
        };
        // SAFETY: the instrumented kernel takes these arguments, which outlast the call.
        match checker.upload(process, &check_state, epoch).and_then(|()| unsafe { self.forward_with(&changes) }.ok()) {
            Ok(()) => counted(Code::SUCCESS, 1),
            Err(code) if code.is_sticky() => code,
            Err(refused) => {
                invocation.log.take();
                self.trust_arguments(&node);
                let code = self.forward();
                if code.is_ok() {
                    checker.record_refused(process, &node, &instrumented, refused);
                }
                counted(code, 0)
            }
        }
    }
}
