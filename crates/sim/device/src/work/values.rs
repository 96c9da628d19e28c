//! The values that a stream writes to memory, and those that it waits for.

use super::Work;
use crate::boundary::In;
use crate::context::Shared;
use crate::state::Sim;
use crate::{Result, Span, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Address, Handle};
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

/// Values of `CUstreamWaitValue_flags`.
const AT_LEAST: u32 = 0;
const EQUAL: u32 = 1;
const AND: u32 = 2;
const NOR: u32 = 3;
const FLUSH: u32 = 1 << 30;

/// Values of `CUstreamBatchMemOpType`.
const WAIT_32: u32 = 1;
const WRITE_32: u32 = 2;
const FLUSH_REMOTE_WRITES: u32 = 3;
const WAIT_64: u32 = 4;
const WRITE_64: u32 = 5;
const BARRIER: u32 = 6;

const POLL_INTERVAL: Duration = Duration::from_micros(50);

#[derive(Clone)]
pub struct Condition {
    span: Span,
    value: u64,
    comparison: u32,
    context: Arc<Shared>,
}

/// `CUstreamBatchMemOpParams`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Operation {
    kind: u32,
    address: Address,
    value: u64,
    flags: u32,
    unused: [u64; 2],
}

impl Condition {
    fn holds(&self) -> bool {
        let (mut bytes, width) = ([0; 8], self.span.as_ptr().len());
        self.span.read(0, &mut bytes[..width]);
        fence(Ordering::Acquire);
        // With both at the top of 64 bits, one comparison serves either width.
        let [found, value, ones] = [u64::from_le_bytes(bytes), self.value, !0].map(|word| word << (64 - 8 * width));
        match self.comparison {
            AT_LEAST => found.wrapping_sub(value) as i64 >= 0,
            EQUAL => found == value,
            AND => found & value != 0,
            _ => found | value != ones,
        }
    }

    pub fn wait(&self) {
        while !self.holds() && !self.context.is_halted() {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Sim {
    fn write_value(&mut self, given: Handle, address: Address, value: u64, bytes: usize) -> Result {
        let (stream, _) = self.stream(given)?;
        let fill = self.fill(address, &value.to_le_bytes()[..bytes], 1, 1, 0)?;
        self.submit(stream, Work::Write(fill))
    }

    fn await_value(&mut self, given: Handle, address: Address, value: u64, bytes: usize, flags: u32) -> Result {
        let (stream, context) = self.stream(given)?;
        let (comparison, context) = (flags & !FLUSH, self.context(context)?.shared.clone());
        require(comparison <= NOR && address.is_multiple_of(bytes as u64))?;
        let span = self.memory.device_span(address, bytes)?;
        self.submit(stream, Work::Await(Condition { span, value, comparison, context }))
    }
}

exports! {
    fn [cuStreamWriteValue32 cuStreamWriteValue32_ptsz cuStreamWriteValue32_v2 cuStreamWriteValue32_v2_ptsz](
        sim, given: Handle, address: Address, value: u32, _flags: u32,
    ) {
        sim.write_value(given, address, value.into(), 4)
    }

    fn [cuStreamWriteValue64 cuStreamWriteValue64_ptsz cuStreamWriteValue64_v2 cuStreamWriteValue64_v2_ptsz](
        sim, given: Handle, address: Address, value: u64, _flags: u32,
    ) {
        sim.write_value(given, address, value, 8)
    }

    fn [cuStreamWaitValue32 cuStreamWaitValue32_ptsz cuStreamWaitValue32_v2 cuStreamWaitValue32_v2_ptsz](
        sim, given: Handle, address: Address, value: u32, flags: u32,
    ) {
        sim.await_value(given, address, value.into(), 4, flags)
    }

    fn [cuStreamWaitValue64 cuStreamWaitValue64_ptsz cuStreamWaitValue64_v2 cuStreamWaitValue64_v2_ptsz](
        sim, given: Handle, address: Address, value: u64, flags: u32,
    ) {
        sim.await_value(given, address, value, 8, flags)
    }

    fn [cuStreamBatchMemOp cuStreamBatchMemOp_ptsz cuStreamBatchMemOp_v2 cuStreamBatchMemOp_v2_ptsz](
        sim, given: Handle, count: u32, operations: In<Operation>, _flags: u32,
    ) {
        let submit = |Operation { kind, address, value, flags, .. }| match kind {
            WAIT_32 => sim.await_value(given, address, value, 4, flags),
            WAIT_64 => sim.await_value(given, address, value, 8, flags),
            WRITE_32 => sim.write_value(given, address, value, 4),
            WRITE_64 => sim.write_value(given, address, value, 8),
            // A stream's writes are in order already.
            FLUSH_REMOTE_WRITES | BARRIER => Ok(()),
            _ => Err(Code::INVALID_VALUE),
        };
        operations.all(count as usize)?.into_iter().try_for_each(submit)
    }
}
