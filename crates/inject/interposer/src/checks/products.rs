//! Counts what one of cuBLAS's products reads and writes, for `--for init`, `nan` and `race`.
//!
//! That is known exactly from its arguments, so its kernels are not looked at one by one.

use super::probe::{self, Probing};
use super::{Checker, streams};
use crate::process::Process;
use crate::torch;
use culprit_check_abi::{Check, Float, PROBE_UNWRITTEN, ProbeRange};
use culprit_cuda_abi::types::{Address, Handle};
use culprit_journal::event::Event;
use culprit_journal::host_checks::HostEvent;
use culprit_stream_order::{Extent, Product, Step, Usage};
use std::cell::{Cell, RefCell};

thread_local! {
    /// The matrices of the product whose kernels this thread is launching.
    static UNDER_WAY: RefCell<Vec<Extent>> = const { RefCell::new(Vec::new()) };
    /// Where its matrices start, whether or not it is followed.
    static STARTS: Cell<Option<[Address; 3]>> = const { Cell::new(None) };
}

pub struct Operand {
    pub name: &'static str,
    pub extent: Extent,
    pub usage: Usage,
    pub float: Option<Float>,
}

/// A product that is being queued.
pub struct UnderWay {
    stream: Handle,
    written: Vec<Extent>,
    probing: Option<(Probing, Vec<ProbeRange>)>,
}

/// Says which product this thread's launches are for, if any.
pub fn set_matrices(starts: Option<[Address; 3]>) {
    STARTS.set(starts);
}

pub fn being_captured() -> Option<Vec<Address>> {
    STARTS.get().map(Vec::from)
}

pub fn is_under_way() -> bool {
    UNDER_WAY.try_with(|all| !all.borrow().is_empty()).unwrap_or(false)
}

pub fn is_in_matrix(address: Address) -> bool {
    UNDER_WAY.try_with(|all| all.borrow().iter().any(|extent| extent.contains(address))).unwrap_or(false)
}

pub fn are_followed(process: &Process) -> bool {
    [Check::Init, Check::Nan, Check::Race].into_iter().any(|check| process.selected.has(check))
}

impl Checker {
    /// Whether the host can read this address without touching memory that CUDA knows.
    pub fn is_plain_host_memory(&self, address: Address) -> bool {
        self.regions.lock().around(address).is_none()
    }

    /// `given` says whether its scalars have a NaN, and an Inf. It is absent if not all that goes into the result is known.
    /// A product that is captured is left to be judged by its kernels.
    pub fn begin_product(
        &self,
        process: &Process,
        call: &str,
        stream: Handle,
        operands: &[Operand],
        given: Option<[bool; 2]>,
    ) -> Option<UnderWay> {
        let queue = streams::queue_of(process, stream)?;
        let matrices = operands.iter().map(|it| (it.name.into(), it.extent, it.usage)).collect();
        torch::locals::name(process, || operands.iter().map(|it| it.extent.start));
        let step = Step::Product(queue, Product { call: call.into(), matrices });
        process.claims.take(process, &step);
        process.recorder.record(None, Event::HostEvent(HostEvent::Step(step)));

        let of = |usage| operands.iter().filter(move |it| it.usage == usage);
        let fits = |it: &&Operand| self.probeable(it.extent.start).is_some_and(|buffer| it.extent.end() <= buffer.end);
        let (mut before, mut shadow) = (Vec::new(), 0);
        for operand in of(Usage::Read).filter(|_| process.selected.has(Check::Init)) {
            if let Some(table) = self.note_read(process, operand.extent.start, stream).filter(|_| fits(&operand)) {
                before.push(probe::range(operand.extent, PROBE_UNWRITTEN));
                shadow = table;
            }
        }
        let floats = |usage| {
            let range = |it: &Operand| {
                let float = it.float.filter(|float| it.extent.start.is_multiple_of(float.bytes()) && fits(&it))?;
                Some(probe::range(it.extent, float as u32))
            };
            of(usage).map(range).collect::<Option<Vec<_>>>()
        };
        let scans = given.filter(|_| probe::scans_floats(process));
        let (inputs, after) = scans.and_then(|_| floats(Usage::Read).zip(floats(Usage::Write))).unwrap_or_default();
        before.extend(inputs);
        // SAFETY: each range fits in a live buffer that this device reaches.
        let look = || unsafe { self.probes.before(process, stream, &before, given.unwrap_or_default(), shadow) };
        let probing = (!before.is_empty()).then(look).flatten().map(|probing| (probing, after));
        UNDER_WAY.set(operands.iter().map(|it| it.extent).collect());
        Some(UnderWay { stream, written: of(Usage::Write).map(|it| it.extent).collect(), probing })
    }

    pub fn end_product(&self, process: &Process, UnderWay { stream, written, probing }: UnderWay, is_queued: bool) {
        UNDER_WAY.take();
        if !is_queued {
            return;
        }
        for extent in written.iter().filter(|_| process.selected.has(Check::Init)) {
            self.note_written(process, extent.start..extent.end(), stream);
        }
        if let Some((probing, ranges)) = probing {
            // SAFETY: as above.
            unsafe { probing.after(&ranges) };
        }
    }
}
