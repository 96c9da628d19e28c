//! CUDA arrays, and copies of their rows.

use super::memory::free;
use super::pitched::{End, Extent, copy_rows};
use crate::boundary::{self, In, Out};
use crate::{Result, context, driver, require};
use culprit_cuda_abi::textures::{ArrayShape, FORMATS, Format};
use culprit_cuda_abi::types::{Address, Handle, Ordinal};
use culprit_cuda_abi::{Code, answer};

const INVALID_CHANNEL_DESCRIPTOR: Code = Code(20);

/// `cudaChannelFormatKindNone`. The compressed and packed kinds follow it.
const NO_KIND: i32 = 3;

/// `cudaChannelFormatDesc`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Channels {
    bits: [i32; 4],
    kind: i32,
}

impl Channels {
    pub fn for_driver(self) -> Result<Format> {
        if self.kind > NO_KIND {
            driver::unsupported(&format!("{} with a compressed or packed format", boundary::current_call()));
        }
        let channels = self.bits.iter().take_while(|&&bits| bits == self.bits[0]).count();
        let is_regular = channels != 3 && self.bits[channels..].iter().all(|&bits| bits == 0);
        let found =
            FORMATS.iter().find(|&&(_, bytes, kind)| (8 * bytes as i32, kind as i32) == (self.bits[0], self.kind));
        let (format, ..) = *found.filter(|_| is_regular).ok_or(INVALID_CHANNEL_DESCRIPTOR)?;
        Ok(Format { format, channels: channels as u32 })
    }
}

impl From<Format> for Channels {
    fn from(format: Format) -> Self {
        let (bits, kind) = format.channel().map_or((0, NO_KIND), |(bytes, kind)| (8 * bytes as i32, kind as i32));
        Self { bits: [0, 1, 2, 3].map(|channel| if channel < format.channels { bits } else { 0 }), kind }
    }
}

/// This only fills in a struct, and constructors call it in programs that may never use a texture.
#[unsafe(no_mangle)]
extern "C" fn cudaCreateChannelDesc(x: i32, y: i32, z: i32, w: i32, kind: i32) -> Channels {
    Channels { bits: [x, y, z, w], kind }
}

pub fn shape_of(array: Handle) -> Result<ArrayShape> {
    context::bind()?;
    answer(|out| cu!(cuArray3DGetDescriptor_v2(out, array)))
}

pub fn texel_bytes(array: Handle) -> Result<u64> {
    shape_of(array)?.format.texel_bytes().ok_or(Code::INVALID_VALUE)
}

/// Makes an array, or one with `levels`. One of no width is null.
fn allocate(out: Out<Handle>, channels: In<Channels>, extent: Extent, flags: u32, levels: Option<u32>) -> Result {
    context::bind()?;
    out.set(0)?;
    let (Extent { width, height, depth }, format) = (extent, channels.get()?.for_driver()?);
    let shape = &ArrayShape { extent: [width, height, depth], format, flags };
    match levels {
        _ if width == 0 => Ok(()),
        Some(levels) => cu!(cuMipmappedArrayCreate(out, shape, levels)),
        None => cu!(cuArray3DCreate_v2(out, shape)),
    }
}

/// One end of a copy that counts bytes, and runs on from one row of an array into the next.
#[derive(Clone, Copy)]
enum Cursor {
    Memory(Address),
    Array { array: Handle, row_bytes: u64, offset: u64 },
}

impl Cursor {
    fn in_array(array: Handle, x_bytes: u64, y: u64) -> Result<Self> {
        let row_bytes = shape_of(array)?.extent[0] * texel_bytes(array)?;
        require(x_bytes < row_bytes)?;
        Ok(Self::Array { array, row_bytes, offset: y.saturating_mul(row_bytes).saturating_add(x_bytes) })
    }

    /// The bytes left in the row, `done` bytes on, and the bytes of a whole one.
    fn room(self, done: u64) -> Option<(u64, u64)> {
        let Self::Array { row_bytes, offset, .. } = self else { return None };
        Some((row_bytes - offset.saturating_add(done) % row_bytes, row_bytes))
    }

    fn end(self, done: u64, [width, height]: [u64; 2]) -> End {
        match self {
            Self::Memory(address) => End::rows(address.wrapping_add(done), width, height),
            Self::Array { array, row_bytes, offset } => {
                let at = offset.saturating_add(done);
                End::in_array(array, at % row_bytes, at / row_bytes)
            }
        }
    }
}

/// Copies whole rows together, and the rest a piece at a time.
fn copy_run(ends: [Cursor; 2], bytes: u64, kind: u32, stream: Option<Handle>) -> Result {
    let mut done = 0;
    while done < bytes {
        let rooms = || ends.iter().filter_map(|end| end.room(done));
        let width = rooms().fold(bytes - done, |width, (left, _)| width.min(left));
        let size = [width, if rooms().all(|(_, whole)| whole == width) { (bytes - done) / width } else { 1 }];
        copy_rows(ends.map(|end| end.end(done, size)), size, kind, stream)?;
        done += size[0] * size[1];
    }
    Ok(())
}

exports! {
    fn [cudaMallocArray](out: Out<Handle>, channels: In<Channels>, width: u64, height: u64, flags: u32) {
        allocate(out, channels, Extent { width, height, depth: 0 }, flags, None)
    }

    fn [cudaMalloc3DArray](out: Out<Handle>, channels: In<Channels>, extent: Extent, flags: u32) {
        allocate(out, channels, extent, flags, None)
    }

    fn [cudaMallocMipmappedArray](out: Out<Handle>, channels: In<Channels>, extent: Extent, levels: u32, flags: u32) {
        allocate(out, channels, extent, flags, Some(levels))
    }

    fn [cudaFreeArray](array: Handle) {
        free(array, || cu!(cuArrayDestroy(array)))
    }

    fn [cudaFreeMipmappedArray](mipmap: Handle) {
        free(mipmap, || cu!(cuMipmappedArrayDestroy(mipmap)))
    }

    fn [cudaGetChannelDesc](out: Out<Channels>, array: Handle) {
        out.set(shape_of(array)?.format.into())
    }

    /// Each result is optional.
    fn [cudaArrayGetInfo](channels: Out<Channels>, extent: Out<[u64; 3]>, flags: Out<u32>, array: Handle) {
        let shape = shape_of(array)?;
        let _ = [channels.set(shape.format.into()), extent.set(shape.extent), flags.set(shape.flags)];
        Ok(())
    }

    fn [cudaDeviceGetTexture1DLinearMaxWidth](out: Out<u64>, channels: In<Channels>, device: Ordinal) {
        driver::start()?;
        let Format { format, channels } = channels.get()?.for_driver()?;
        cu!(cuDeviceGetTexture1DLinearMaxWidth(out, format, channels, device))
    }

    fn [cudaMemcpy2DToArray cudaMemcpy2DToArray_ptds](
        to: Handle, x: u64, y: u64, from: Address, pitch: u64, width: u64, height: u64, kind: u32,
    ) {
        copy_rows([End::in_array(to, x, y), End::rows(from, pitch, height)], [width, height], kind, None)
    }

    fn [cudaMemcpy2DToArrayAsync cudaMemcpy2DToArrayAsync_ptsz](
        to: Handle, x: u64, y: u64, from: Address, pitch: u64, width: u64, height: u64, kind: u32, stream: Handle,
    ) {
        copy_rows([End::in_array(to, x, y), End::rows(from, pitch, height)], [width, height], kind, Some(stream))
    }

    fn [cudaMemcpy2DFromArray cudaMemcpy2DFromArray_ptds](
        to: Address, pitch: u64, from: Handle, x: u64, y: u64, width: u64, height: u64, kind: u32,
    ) {
        copy_rows([End::rows(to, pitch, height), End::in_array(from, x, y)], [width, height], kind, None)
    }

    fn [cudaMemcpy2DFromArrayAsync cudaMemcpy2DFromArrayAsync_ptsz](
        to: Address, pitch: u64, from: Handle, x: u64, y: u64, width: u64, height: u64, kind: u32, stream: Handle,
    ) {
        copy_rows([End::rows(to, pitch, height), End::in_array(from, x, y)], [width, height], kind, Some(stream))
    }

    fn [cudaMemcpy2DArrayToArray cudaMemcpy2DArrayToArray_ptds](
        to: Handle, to_x: u64, to_y: u64, from: Handle, x: u64, y: u64, width: u64, height: u64, kind: u32,
    ) {
        copy_rows([End::in_array(to, to_x, to_y), End::in_array(from, x, y)], [width, height], kind, None)
    }

    fn [cudaMemcpyToArray cudaMemcpyToArray_ptds](to: Handle, x: u64, y: u64, from: Address, bytes: u64, kind: u32) {
        copy_run([Cursor::in_array(to, x, y)?, Cursor::Memory(from)], bytes, kind, None)
    }

    fn [cudaMemcpyToArrayAsync cudaMemcpyToArrayAsync_ptsz](
        to: Handle, x: u64, y: u64, from: Address, bytes: u64, kind: u32, stream: Handle,
    ) {
        copy_run([Cursor::in_array(to, x, y)?, Cursor::Memory(from)], bytes, kind, Some(stream))
    }

    fn [cudaMemcpyFromArray cudaMemcpyFromArray_ptds](to: Address, from: Handle, x: u64, y: u64, bytes: u64, kind: u32) {
        copy_run([Cursor::Memory(to), Cursor::in_array(from, x, y)?], bytes, kind, None)
    }

    fn [cudaMemcpyFromArrayAsync cudaMemcpyFromArrayAsync_ptsz](
        to: Address, from: Handle, x: u64, y: u64, bytes: u64, kind: u32, stream: Handle,
    ) {
        copy_run([Cursor::Memory(to), Cursor::in_array(from, x, y)?], bytes, kind, Some(stream))
    }

    fn [cudaMemcpyArrayToArray cudaMemcpyArrayToArray_ptds](
        to: Handle, to_x: u64, to_y: u64, from: Handle, x: u64, y: u64, bytes: u64, kind: u32,
    ) {
        copy_run([Cursor::in_array(to, to_x, to_y)?, Cursor::in_array(from, x, y)?], bytes, kind, None)
    }
}

forward! {
    [cudaGetMipmappedArrayLevel] = cuMipmappedArrayGetLevel(out, mipmap, level);
}
