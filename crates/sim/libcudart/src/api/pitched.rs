//! Memory of two and three dimensions, and copies of it.

use super::array::texel_bytes;
use super::copy::{INVALID_DIRECTION, Linear, kind};
use super::memory::allocate;
use crate::boundary::{In, Out};
use crate::{Result, context, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{
    Address, Copy2D, Copy3D, Handle, MEMORY_TYPE_ARRAY as ARRAY, MEMORY_TYPE_DEVICE as DEVICE,
    MEMORY_TYPE_HOST as HOST, Ordinal, Plane, Volume,
};

const INVALID_PITCH: Code = Code(12);
const UNIFIED: u32 = 4;
/// The narrowest element that the driver will align rows for.
const ELEMENT_BYTES: u32 = 4;

/// The memory types of the source and the destination, by kind.
const DIRECTIONS: [[u32; 2]; 5] = [[HOST, HOST], [HOST, DEVICE], [DEVICE, HOST], [DEVICE, DEVICE], [UNIFIED, UNIFIED]];

/// `cudaPitchedPtr`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Pitched {
    pub address: Address,
    pub pitch: u64,
    width: u64,
    /// Rows in a layer.
    pub height: u64,
}

/// `cudaExtent`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Extent {
    pub width: u64,
    pub height: u64,
    pub depth: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct End {
    array: Handle,
    origin: [u64; 3],
    memory: Pitched,
}

/// `cudaMemcpy3DParms`, whose widths count texels if it names an array. Those of a 2D copy always count bytes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Transfer {
    source: End,
    destination: End,
    extent: Extent,
    kind: u32,
}

/// `cudaMemcpy3DPeerParms`.
#[repr(C)]
#[derive(Clone, Copy)]
struct PeerTransfer {
    source: End,
    source_device: Ordinal,
    destination: End,
    destination_device: Ordinal,
    extent: Extent,
}

impl Extent {
    pub fn is_empty(self) -> bool {
        [self.width, self.height, self.depth].contains(&0)
    }
}

impl End {
    pub fn in_array(array: Handle, x: u64, y: u64) -> Self {
        Self { array, origin: [x, y, 0], ..Self::default() }
    }

    pub fn rows(address: Address, pitch: u64, height: u64) -> Self {
        Self { memory: Pitched { address, pitch, width: pitch, height }, ..Self::default() }
    }

    fn volume(self, memory_type: u32, extent: Extent) -> Result<Volume> {
        let (Pitched { address, pitch, height, .. }, [x_bytes, y, z]) = (self.memory, self.origin);
        let bare =
            Volume { x_bytes, y, z, level: 0, memory_type, host: 0, device: 0, array: 0, reserved: 0, pitch, height };
        if self.array != 0 {
            require(address == 0)?;
            let volume = Volume { memory_type: ARRAY, array: self.array, ..bare };
            return if memory_type == HOST { Err(INVALID_DIRECTION) } else { Ok(volume) };
        }
        let rows_overlap = extent.height.max(extent.depth) > 1 && pitch < extent.width;
        if rows_overlap || (extent.depth > 1 && height < extent.height) {
            return Err(INVALID_PITCH);
        }
        let (host, device) = if memory_type == HOST { (address, 0) } else { (0, address) };
        Ok(Volume { host, device, ..bare })
    }
}

impl From<Linear> for Transfer {
    fn from(Linear { to, from, bytes, kind }: Linear) -> Self {
        let [destination, source] = [to, from].map(|address| End::rows(address, bytes as u64, 1));
        Self { source, destination, extent: Extent { width: bytes as u64, height: 1, depth: 1 }, kind }
    }
}

impl From<Copy3D> for Transfer {
    fn from(Copy3D { source, destination, width_bytes: width, height, depth }: Copy3D) -> Self {
        let end = |Volume { x_bytes, y, z, memory_type, host, device, array, pitch, height, .. }| match memory_type {
            ARRAY => End { array, origin: [x_bytes, y, z], ..End::default() },
            HOST => End { origin: [x_bytes, y, z], ..End::rows(host, pitch, height) },
            _ => End { origin: [x_bytes, y, z], ..End::rows(device, pitch, height) },
        };
        let types = [source, destination].map(|end| if end.memory_type == ARRAY { DEVICE } else { end.memory_type });
        let kind = DIRECTIONS.iter().position(|known| *known == types).map_or(kind::DEFAULT, |kind| kind as u32);
        let extent = Extent { width, height, depth };
        let in_bytes = Self { source: end(source), destination: end(destination), extent, kind };
        in_bytes.rescaled(|bytes, texel| bytes / texel).unwrap_or(in_bytes)
    }
}

impl Transfer {
    /// Applies `scale` to each width that concerns an array, with the bytes of a texel.
    fn rescaled(mut self, scale: fn(u64, u64) -> u64) -> Result<Self> {
        let width = self.extent.width;
        for end in [&mut self.source, &mut self.destination].into_iter().filter(|end| end.array != 0) {
            let texel = texel_bytes(end.array)?;
            (end.origin[0], self.extent.width) = (scale(end.origin[0], texel), scale(width, texel));
        }
        Ok(self)
    }

    pub fn for_driver(self) -> Result<Copy3D> {
        self.rescaled(u64::saturating_mul)?.in_bytes_for_driver()
    }

    fn in_bytes_for_driver(self) -> Result<Copy3D> {
        let [from, to] = *DIRECTIONS.get(self.kind as usize).ok_or(INVALID_DIRECTION)?;
        let (source, destination) = (self.source.volume(from, self.extent)?, self.destination.volume(to, self.extent)?);
        let Extent { width: width_bytes, height, depth } = self.extent;
        Ok(Copy3D { source, destination, width_bytes, height, depth })
    }

    fn run_3d(self, stream: Option<Handle>) -> Result {
        context::bind()?;
        let copy = self.for_driver()?;
        match stream {
            _ if self.extent.is_empty() => Ok(()),
            None => cu!(cuMemcpy3D_v2(&copy)),
            Some(stream) => cu!(cuMemcpy3DAsync_v2(&copy, stream)),
        }
    }
}

/// A 2D copy, to the first end from the second.
pub fn copy_rows(ends: [End; 2], [width, height]: [u64; 2], kind: u32, stream: Option<Handle>) -> Result {
    context::bind()?;
    let ([destination, source], extent) = (ends, Extent { width, height, depth: 1 });
    let Copy3D { source, destination, .. } = Transfer { source, destination, extent, kind }.in_bytes_for_driver()?;
    let plane = |volume| {
        let Volume { x_bytes, y, memory_type, host, device, array, pitch, .. } = volume;
        Plane { x_bytes, y, memory_type, host, device, array, pitch }
    };
    let copy = Copy2D { source: plane(source), destination: plane(destination), width_bytes: width, height };
    match stream {
        _ if extent.is_empty() => Ok(()),
        None => cu!(cuMemcpy2DUnaligned_v2(&copy)),
        Some(stream) => cu!(cuMemcpy2DAsync_v2(&copy, stream)),
    }
}

impl PeerTransfer {
    /// Addresses are unified, so they name their devices themselves.
    fn run(self, stream: Option<Handle>) -> Result {
        let Self { source, source_device, destination, destination_device, extent } = self;
        context::primary(source_device)?;
        context::primary(destination_device)?;
        Transfer { source, destination, extent, kind: kind::DEVICE_TO_DEVICE }.run_3d(stream)
    }
}

exports! {
    fn [cudaMallocPitch](out: Out<Address>, pitch: Out<usize>, width: usize, height: usize) {
        pitch.set(0)?;
        allocate(out, width.min(height), || cu!(cuMemAllocPitch_v2(out, pitch, width, height, ELEMENT_BYTES)))
    }

    fn [cudaMalloc3D](out: Out<Pitched>, extent: Extent) {
        context::bind()?;
        let mut made = Pitched { width: extent.width, height: extent.height, ..Pitched::default() };
        out.set(made)?;
        if !extent.is_empty() {
            let rows = extent.height.saturating_mul(extent.depth);
            cu!(cuMemAllocPitch_v2(&mut made.address, &mut made.pitch, extent.width, rows, ELEMENT_BYTES))?;
        }
        out.set(made)
    }

    fn [cudaMemcpy2D cudaMemcpy2D_ptds](
        to: Address, to_pitch: u64, from: Address, from_pitch: u64, width: u64, height: u64, kind: u32,
    ) {
        let ends = [End::rows(to, to_pitch, height), End::rows(from, from_pitch, height)];
        copy_rows(ends, [width, height], kind, None)
    }

    fn [cudaMemcpy2DAsync cudaMemcpy2DAsync_ptsz](
        to: Address, to_pitch: u64, from: Address, from_pitch: u64, width: u64, height: u64, kind: u32, stream: Handle,
    ) {
        let ends = [End::rows(to, to_pitch, height), End::rows(from, from_pitch, height)];
        copy_rows(ends, [width, height], kind, Some(stream))
    }

    fn [cudaMemcpy3D cudaMemcpy3D_ptds](transfer: In<Transfer>) {
        transfer.get()?.run_3d(None)
    }

    fn [cudaMemcpy3DAsync cudaMemcpy3DAsync_ptsz](transfer: In<Transfer>, stream: Handle) {
        transfer.get()?.run_3d(Some(stream))
    }

    fn [cudaMemcpy3DPeer cudaMemcpy3DPeer_ptds](transfer: In<PeerTransfer>) {
        transfer.get()?.run(None)
    }

    fn [cudaMemcpy3DPeerAsync cudaMemcpy3DPeerAsync_ptsz](transfer: In<PeerTransfer>, stream: Handle) {
        transfer.get()?.run(Some(stream))
    }
}
