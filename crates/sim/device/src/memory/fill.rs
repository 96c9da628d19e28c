//! Memsets.

use super::Span;
use crate::state::{Sim, State};
use crate::work::Work;
use crate::{Result, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Address, FillNode, Handle};

#[derive(Clone)]
pub struct Fill {
    address: Address,
    span: Span,
    element: Vec<u8>,
    row_bytes: usize,
    rows: usize,
    pitch: usize,
}

impl Fill {
    pub fn describe(&self) -> FillNode {
        let Self { address, pitch, rows, ref element, .. } = *self;
        let value = element.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte));
        let (element_bytes, width) = (element.len() as u32, self.row_bytes / element.len());
        FillNode { address, pitch: pitch as u64, value, element_bytes, width: width as u64, height: rows as u64 }
    }

    pub fn perform(&self) {
        if self.rows == 1 && self.element.iter().all(|&byte| byte == 0) {
            return self.span.clear();
        }
        let chunk = self.element.repeat(self.row_bytes.min(1 << 16) / self.element.len());
        for row in 0..self.rows {
            for done in (0..self.row_bytes).step_by(chunk.len()) {
                self.span.write(row * self.pitch + done, &chunk[..chunk.len().min(self.row_bytes - done)]);
            }
        }
    }
}

impl State {
    /// Checks a memset of `rows` rows of `width` elements.
    pub fn fill(&self, address: Address, element: &[u8], width: usize, rows: usize, pitch: usize) -> Result<Fill> {
        let row_bytes = width.checked_mul(element.len()).ok_or(Code::INVALID_VALUE)?;
        require(width > 0 && rows > 0 && address.is_multiple_of(element.len() as u64))?;
        require(rows == 1 || (pitch >= row_bytes && pitch.is_multiple_of(element.len())))?;
        let span = self.memory.device_span(address, (rows - 1).saturating_mul(pitch).saturating_add(row_bytes))?;
        Ok(Fill { address, span, element: element.to_vec(), row_bytes, rows, pitch })
    }
}

impl Sim {
    /// Even a memset without a stream waits for the device only if it is of host or managed memory.
    fn memset(&mut self, address: Address, element: &[u8], shape: [usize; 3], given: Option<Handle>) -> Result {
        let [width, rows, pitch] = shape;
        let (stream, context) = self.stream(given.unwrap_or(0))?;
        if width == 0 || rows == 0 {
            return Ok(());
        }
        let fill = self.fill(address, element, width, rows, pitch)?;
        let waits = given.is_none() && self.memory.find(address).is_some_and(|(_, region)| region.kind.host_can_use());
        let Some(work) = self.capture(stream, Work::Fill(fill))? else { return Ok(()) };
        let ticket = self.enqueue(stream, work, None);
        self.advance();
        if waits { self.wait(context, &[ticket]) } else { Ok(()) }
    }
}

exports! {
    fn [cuMemsetD8_v2 cuMemsetD8_v2_ptds](sim, address: Address, value: u8, count: usize) {
        sim.memset(address, &[value], [count, 1, 0], None)
    }

    fn [cuMemsetD16_v2 cuMemsetD16_v2_ptds](sim, address: Address, value: u16, count: usize) {
        sim.memset(address, &value.to_le_bytes(), [count, 1, 0], None)
    }

    fn [cuMemsetD32_v2 cuMemsetD32_v2_ptds](sim, address: Address, value: u32, count: usize) {
        sim.memset(address, &value.to_le_bytes(), [count, 1, 0], None)
    }

    fn [cuMemsetD8Async cuMemsetD8Async_ptsz](sim, address: Address, value: u8, count: usize, given: Handle) {
        sim.memset(address, &[value], [count, 1, 0], Some(given))
    }

    fn [cuMemsetD16Async cuMemsetD16Async_ptsz](sim, address: Address, value: u16, count: usize, given: Handle) {
        sim.memset(address, &value.to_le_bytes(), [count, 1, 0], Some(given))
    }

    fn [cuMemsetD32Async cuMemsetD32Async_ptsz](sim, address: Address, value: u32, count: usize, given: Handle) {
        sim.memset(address, &value.to_le_bytes(), [count, 1, 0], Some(given))
    }

    fn [cuMemsetD2D8_v2 cuMemsetD2D8_v2_ptds](
        sim, address: Address, pitch: usize, value: u8, width: usize, rows: usize,
    ) {
        sim.memset(address, &value.to_le_bytes(), [width, rows, pitch], None)
    }

    fn [cuMemsetD2D8Async cuMemsetD2D8Async_ptsz](
        sim, address: Address, pitch: usize, value: u8, width: usize, rows: usize, given: Handle,
    ) {
        sim.memset(address, &value.to_le_bytes(), [width, rows, pitch], Some(given))
    }

    fn [cuMemsetD2D16_v2 cuMemsetD2D16_v2_ptds](
        sim, address: Address, pitch: usize, value: u16, width: usize, rows: usize,
    ) {
        sim.memset(address, &value.to_le_bytes(), [width, rows, pitch], None)
    }

    fn [cuMemsetD2D16Async cuMemsetD2D16Async_ptsz](
        sim, address: Address, pitch: usize, value: u16, width: usize, rows: usize, given: Handle,
    ) {
        sim.memset(address, &value.to_le_bytes(), [width, rows, pitch], Some(given))
    }

    fn [cuMemsetD2D32_v2 cuMemsetD2D32_v2_ptds](
        sim, address: Address, pitch: usize, value: u32, width: usize, rows: usize,
    ) {
        sim.memset(address, &value.to_le_bytes(), [width, rows, pitch], None)
    }

    fn [cuMemsetD2D32Async cuMemsetD2D32Async_ptsz](
        sim, address: Address, pitch: usize, value: u32, width: usize, rows: usize, given: Handle,
    ) {
        sim.memset(address, &value.to_le_bytes(), [width, rows, pitch], Some(given))
    }
}
