//! Copies of one, two and three dimensions.

use super::array::Rows;
use super::{Kind, Span};
use crate::boundary::{Ignored, In};
use crate::state::{Sim, State};
use crate::work::Work;
use crate::{Result, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{
    Address, Copy2D, Copy3D, Handle, MEMORY_TYPE_ARRAY as ARRAY, MEMORY_TYPE_DEVICE as DEVICE,
    MEMORY_TYPE_HOST as HOST, Plane, Volume,
};
use culprit_os::pages::OwnMemory;

const UNIFIED: u32 = 4;

/// A copy as the program describes it.
#[derive(Clone, Copy)]
pub struct Request {
    destination: End,
    source: End,
    /// Bytes in a row, rows, and layers.
    extent: [u64; 3],
}

#[derive(Clone, Copy)]
struct End {
    memory_type: u32,
    /// Or an array.
    address: Address,
    origin: [u64; 3],
    pitch: u64,
    /// Rows in a layer.
    height: u64,
}

/// A checked copy.
#[derive(Clone)]
pub struct Transfer {
    destination: Side,
    source: Side,
    extent: [usize; 3],
}

#[derive(Clone)]
struct Side {
    end: End,
    span: Span,
    row_step: usize,
    layer_step: usize,
    /// Whether it is host memory that the driver does not know.
    pageable: bool,
    host_can_use: bool,
    /// Whether it is the program's own memory, registered. The simulator has no other view of those pages.
    registered: bool,
}

fn linear(destination: (u32, Address), source: (u32, Address), bytes: u64) -> Request {
    along_row((destination.0, destination.1, 0), (source.0, source.1, 0), bytes)
}

/// A copy within the first row of an array, at either end. Each is a type, an address or an array, and an offset.
fn along_row(destination: (u32, u64, u64), source: (u32, u64, u64), bytes: u64) -> Request {
    let end = |(memory_type, address, x)| End { memory_type, address, origin: [x, 0, 0], pitch: 0, height: 0 };
    Request { destination: end(destination), source: end(source), extent: [bytes, 1, 1] }
}

fn chosen(memory_type: u32, host: Address, device: Address, array: Handle) -> u64 {
    match memory_type {
        HOST => host,
        ARRAY => array,
        _ => device,
    }
}

impl From<Copy2D> for Request {
    fn from(copy: Copy2D) -> Self {
        let end = |Plane { x_bytes, y, memory_type, host, device, array, pitch, .. }| {
            let address = chosen(memory_type, host, device, array);
            End { memory_type, address, origin: [x_bytes, y, 0], pitch, height: 0 }
        };
        let extent = [copy.width_bytes, copy.height, 1];
        Self { destination: end(copy.destination), source: end(copy.source), extent }
    }
}

impl From<Copy3D> for Request {
    fn from(copy: Copy3D) -> Self {
        let end = |Volume { x_bytes, y, z, memory_type, host, device, array, pitch, height, .. }| {
            let address = chosen(memory_type, host, device, array);
            End { memory_type, address, origin: [x_bytes, y, z], pitch, height }
        };
        let extent = [copy.width_bytes, copy.height, copy.depth];
        Self { destination: end(copy.destination), source: end(copy.source), extent }
    }
}

impl Transfer {
    pub fn describe(&self) -> Copy3D {
        let volume = |End { memory_type, address, origin: [x_bytes, y, z], pitch, height }| {
            let [host, device, array] = [[address, 0, 0], [0, address, 0], [0, 0, address]]
                .map(|[host, device, array]| chosen(memory_type, host, device, array));
            Volume { x_bytes, y, z, level: 0, memory_type, host, device, array, reserved: 0, pitch, height }
        };
        let [width_bytes, height, depth] = self.extent.map(|size| size as u64);
        let (source, destination) = (volume(self.source.end), volume(self.destination.end));
        Copy3D { source, destination, width_bytes, height, depth }
    }

    pub fn perform(&self) {
        let (Self { destination, source, .. }, [width, rows, layers]) = (self, self.extent);
        let past_protection = (destination.registered || source.registered).then(OwnMemory::open).flatten();
        for (layer, row) in (0..layers).flat_map(|layer| (0..rows).map(move |row| (layer, row))) {
            let offset = |side: &Side| layer * side.layer_step + row * side.row_step;
            let (to, from) = (offset(destination), offset(source));
            let copy = |memory| destination.span.copy_through(memory, to, &source.span, from, width);
            if !past_protection.as_ref().is_some_and(copy) {
                destination.span.copy_from(to, &source.span, from, width);
            }
        }
    }
}

impl State {
    pub fn transfer(&self, Request { destination, source, extent }: Request) -> Result<Transfer> {
        require(!extent.contains(&0))?;
        let (destination, source) = (self.side(destination, extent)?, self.side(source, extent)?);
        Ok(Transfer { destination, source, extent: extent.map(|size| size as usize) })
    }

    fn array_side(&self, end: End, extent: [u64; 3]) -> Result<Side> {
        let Rows { address, pitch, extent: [_, height, depth] } = self.memory.arrays.get(end.address)?.rows;
        require((0..3).all(|axis| end.origin[axis].saturating_add(extent[axis]) <= [pitch, height, depth][axis]))?;
        Ok(Side { end, ..self.side(End { memory_type: DEVICE, address, pitch, height, ..end }, extent)? })
    }

    fn side(&self, end: End, [width, rows, layers]: [u64; 3]) -> Result<Side> {
        if end.memory_type == ARRAY {
            return self.array_side(end, [width, rows, layers]);
        }
        require((rows == 1 && layers == 1) || end.pitch >= end.origin[0].saturating_add(width))?;
        require(layers == 1 || end.height >= end.origin[1].saturating_add(rows))?;
        let layer_step = end.pitch.checked_mul(end.height).ok_or(Code::INVALID_VALUE)?;
        let offset =
            |[x, y, z]: [u64; 3]| x.checked_add(y.checked_mul(end.pitch)?)?.checked_add(z.checked_mul(layer_step)?);
        let address = offset(end.origin).and_then(|start| start.checked_add(end.address)).ok_or(Code::INVALID_VALUE)?;
        let bytes = offset([width, rows - 1, layers - 1]).ok_or(Code::INVALID_VALUE)? as usize;
        let region = self.memory.find(address).map(|(_, region)| region);
        let span = match (end.memory_type, region) {
            (HOST | UNIFIED, None) if end.address != 0 && !self.memory.is_reserved(address) => {
                // SAFETY: the program says that this is its memory, and keeps it until the copy is done.
                unsafe { Span::of_host(address, bytes) }
            }
            (HOST, Some(region)) if region.kind.host_can_use() => self.memory.device_span(address, bytes)?,
            (DEVICE | UNIFIED, _) => self.memory.device_span(address, bytes)?,
            _ => return Err(Code::INVALID_VALUE),
        };
        let (pageable, host_can_use) = (region.is_none(), region.is_none_or(|region| region.kind.host_can_use()));
        let registered = region.is_some_and(|region| region.kind == Kind::Registered);
        let (row_step, layer_step) = (end.pitch as usize, layer_step as usize);
        Ok(Side { end, span, row_step, layer_step, pageable, host_can_use, registered })
    }
}

impl super::Memory {
    /// Whether the address is the driver's, though nothing may be allocated there.
    fn is_reserved(&self, address: Address) -> bool {
        let mut spaces = self.arenas.values().map(|arena| &arena.space).chain(self.reservations.values());
        spaces.any(|space| address.wrapping_sub(space.base) < space.bytes as u64)
    }
}

impl Sim {
    /// Copies in the stream `given`. With none it uses the default stream, and waits if the host is involved.
    fn copy(&mut self, request: Request, given: Option<Handle>) -> Result {
        let (stream, context) = self.stream(given.unwrap_or(0))?;
        if request.extent.contains(&0) {
            return Ok(());
        }
        let mut transfer = self.transfer(request)?;
        if given.is_none() {
            self.forbid_capture_of(stream)?;
        } else if self.capturing(stream)?.is_some() {
            return self.submit(stream, Work::Copy(transfer));
        }
        // Pageable memory is the program's again when the call returns, even from an asynchronous copy.
        let involves_host = transfer.source.host_can_use || transfer.destination.host_can_use;
        let waits = (given.is_none() && involves_host) || transfer.destination.pageable;
        if !waits && transfer.source.pageable && !self.queues.is_empty() {
            transfer.source.span = transfer.source.span.snapshot();
        }
        let ticket = self.enqueue(stream, Work::Copy(transfer), None);
        self.advance();
        if waits { self.wait(context, &[ticket]) } else { Ok(()) }
    }

    fn copy_batch(&mut self, [to, from, bytes]: [In<u64>; 3], count: usize, given: Handle) -> Result {
        (0..count).try_for_each(|index| {
            self.copy(linear((UNIFIED, to.at(index)?), (UNIFIED, from.at(index)?), bytes.at(index)?), Some(given))
        })
    }

    fn copy_peer(&mut self, request: Request, contexts: [Handle; 2], given: Option<Handle>) -> Result {
        contexts.into_iter().try_for_each(|context| self.usable(context).map(drop))?;
        self.copy(request, given)
    }
}

exports! {
    fn [cuMemcpy cuMemcpy_ptds](sim, to: Address, from: Address, bytes: u64) {
        sim.copy(linear((UNIFIED, to), (UNIFIED, from), bytes), None)
    }

    fn [cuMemcpyAsync cuMemcpyAsync_ptsz](sim, to: Address, from: Address, bytes: u64, given: Handle) {
        sim.copy(linear((UNIFIED, to), (UNIFIED, from), bytes), Some(given))
    }

    fn [cuMemcpyHtoD_v2 cuMemcpyHtoD_v2_ptds](sim, to: Address, from: Address, bytes: u64) {
        sim.copy(linear((DEVICE, to), (HOST, from), bytes), None)
    }

    fn [cuMemcpyHtoDAsync_v2 cuMemcpyHtoDAsync_v2_ptsz](sim, to: Address, from: Address, bytes: u64, given: Handle) {
        sim.copy(linear((DEVICE, to), (HOST, from), bytes), Some(given))
    }

    fn [cuMemcpyDtoH_v2 cuMemcpyDtoH_v2_ptds](sim, to: Address, from: Address, bytes: u64) {
        sim.copy(linear((HOST, to), (DEVICE, from), bytes), None)
    }

    fn [cuMemcpyDtoHAsync_v2 cuMemcpyDtoHAsync_v2_ptsz](sim, to: Address, from: Address, bytes: u64, given: Handle) {
        sim.copy(linear((HOST, to), (DEVICE, from), bytes), Some(given))
    }

    fn [cuMemcpyDtoD_v2 cuMemcpyDtoD_v2_ptds](sim, to: Address, from: Address, bytes: u64) {
        sim.copy(linear((DEVICE, to), (DEVICE, from), bytes), None)
    }

    fn [cuMemcpyDtoDAsync_v2 cuMemcpyDtoDAsync_v2_ptsz](sim, to: Address, from: Address, bytes: u64, given: Handle) {
        sim.copy(linear((DEVICE, to), (DEVICE, from), bytes), Some(given))
    }

    fn [cuMemcpyPeer cuMemcpyPeer_ptds](
        sim, to: Address, to_context: Handle, from: Address, from_context: Handle, bytes: u64,
    ) {
        sim.copy_peer(linear((DEVICE, to), (DEVICE, from), bytes), [to_context, from_context], None)
    }

    fn [cuMemcpyPeerAsync cuMemcpyPeerAsync_ptsz](
        sim, to: Address, to_context: Handle, from: Address, from_context: Handle, bytes: u64, given: Handle,
    ) {
        sim.copy_peer(linear((DEVICE, to), (DEVICE, from), bytes), [to_context, from_context], Some(given))
    }

    fn [cuMemcpyHtoA_v2 cuMemcpyHtoA_v2_ptds](sim, to: Handle, at: u64, from: Address, bytes: u64) {
        sim.copy(along_row((ARRAY, to, at), (HOST, from, 0), bytes), None)
    }

    fn [cuMemcpyHtoAAsync_v2 cuMemcpyHtoAAsync_v2_ptsz](
        sim, to: Handle, at: u64, from: Address, bytes: u64, given: Handle,
    ) {
        sim.copy(along_row((ARRAY, to, at), (HOST, from, 0), bytes), Some(given))
    }

    fn [cuMemcpyAtoH_v2 cuMemcpyAtoH_v2_ptds](sim, to: Address, from: Handle, at: u64, bytes: u64) {
        sim.copy(along_row((HOST, to, 0), (ARRAY, from, at), bytes), None)
    }

    fn [cuMemcpyAtoHAsync_v2 cuMemcpyAtoHAsync_v2_ptsz](
        sim, to: Address, from: Handle, at: u64, bytes: u64, given: Handle,
    ) {
        sim.copy(along_row((HOST, to, 0), (ARRAY, from, at), bytes), Some(given))
    }

    fn [cuMemcpyDtoA_v2 cuMemcpyDtoA_v2_ptds](sim, to: Handle, at: u64, from: Address, bytes: u64) {
        sim.copy(along_row((ARRAY, to, at), (DEVICE, from, 0), bytes), None)
    }

    fn [cuMemcpyAtoD_v2 cuMemcpyAtoD_v2_ptds](sim, to: Address, from: Handle, at: u64, bytes: u64) {
        sim.copy(along_row((DEVICE, to, 0), (ARRAY, from, at), bytes), None)
    }

    fn [cuMemcpyAtoA_v2 cuMemcpyAtoA_v2_ptds](sim, to: Handle, to_at: u64, from: Handle, at: u64, bytes: u64) {
        sim.copy(along_row((ARRAY, to, to_at), (ARRAY, from, at), bytes), None)
    }

    fn [cuMemcpy2D_v2 cuMemcpy2D_v2_ptds cuMemcpy2DUnaligned_v2 cuMemcpy2DUnaligned_v2_ptds](sim, copy: In<Copy2D>) {
        sim.copy(copy.get()?.into(), None)
    }

    fn [cuMemcpy2DAsync_v2 cuMemcpy2DAsync_v2_ptsz](sim, copy: In<Copy2D>, given: Handle) {
        sim.copy(copy.get()?.into(), Some(given))
    }

    // `CUDA_MEMCPY3D_PEER` only adds contexts, where the plain struct has reserved fields.
    fn [cuMemcpy3D_v2 cuMemcpy3D_v2_ptds cuMemcpy3DPeer cuMemcpy3DPeer_ptds](sim, copy: In<Copy3D>) {
        sim.copy(copy.get()?.into(), None)
    }

    fn [cuMemcpy3DAsync_v2 cuMemcpy3DAsync_v2_ptsz cuMemcpy3DPeerAsync cuMemcpy3DPeerAsync_ptsz](
        sim, copy: In<Copy3D>, given: Handle,
    ) {
        sim.copy(copy.get()?.into(), Some(given))
    }

    fn [cuMemcpyBatchAsync cuMemcpyBatchAsync_ptsz](
        sim, to: In<Address>, from: In<Address>, bytes: In<u64>, count: usize, _hints: Ignored, _starts: Ignored,
        _hint_count: usize, _failed: Ignored, given: Handle,
    ) {
        sim.copy_batch([to, from, bytes], count, given)
    }

    fn [cuMemcpyBatchAsync_v2 cuMemcpyBatchAsync_v2_ptsz](
        sim, to: In<Address>, from: In<Address>, bytes: In<u64>, count: usize, _hints: Ignored, _starts: Ignored,
        _hint_count: usize, given: Handle,
    ) {
        sim.copy_batch([to, from, bytes], count, given)
    }
}
