//! CUDA arrays. Each is rows of device memory at an address that the program never learns.

use super::Kind;
use crate::boundary::{In, Out};
use crate::limit::{USE_A_GPU, unsupported};
use crate::state::{Sim, State, new_handle};
use crate::{Result, Table, device, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::textures::{ArrayShape, Format};
use culprit_cuda_abi::types::{Address, Handle};

/// The flags for sparse arrays, for those that are mapped later, and for video.
const MAPPED_BY_PROGRAM: u32 = 0x1c0;

#[derive(Default)]
pub struct Arrays {
    all: Table<Handle, Array>,
    /// The arrays that are each mipmapped array's levels.
    mipmaps: Table<Handle, Vec<Handle>>,
}

#[derive(Clone, Copy)]
pub struct Array {
    pub shape: ArrayShape,
    pub rows: Rows,
    context: Handle,
}

/// Texels in device memory.
#[derive(Clone, Copy)]
pub struct Rows {
    pub address: Address,
    pub pitch: u64,
    /// None is zero.
    pub extent: [u64; 3],
}

/// `CUDA_ARRAY_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy)]
struct FlatShape {
    extent: [u64; 2],
    format: Format,
}

pub fn texel_bytes(format: Format) -> Result<u64> {
    require(format.format != 0 && matches!(format.channels, 1 | 2 | 4))?;
    Ok(format.texel_bytes().unwrap_or_else(|| unsupported("textures of compressed or packed formats", USE_A_GPU)))
}

/// Whether the device has arrays of this shape.
fn is_possible(ArrayShape { extent, flags, .. }: ArrayShape) -> bool {
    let [width, height, depth] = extent;
    let (layered, cube) = (flags & ArrayShape::LAYERED != 0, flags & ArrayShape::CUBEMAP != 0);
    let within = |attributes: &[i32], sizes: &[u64]| {
        attributes.iter().zip(sizes).all(|(&most, size)| (1..=device::attribute(most, 0).into()).contains(size))
    };
    match (cube, layered, height, depth) {
        (true, ..) if width != height => false,
        (true, true, ..) => depth.is_multiple_of(6) && within(&[53, 54], &[width, depth]),
        (true, false, ..) => depth == 6 && within(&[52], &[width]),
        (_, true, 0, _) => within(&[42, 43], &[width, depth]),
        (_, true, ..) => within(&[27, 28, 29], &extent),
        (.., 0, 0) => within(&[21], &extent),
        (.., 0) => within(&[22, 23], &extent),
        _ => within(&[24, 25, 26], &extent) || within(&[47, 48, 49], &extent),
    }
}

impl Arrays {
    pub fn get(&self, handle: Handle) -> Result<Array> {
        self.all.get(&handle).copied().ok_or(Code::INVALID_HANDLE)
    }

    pub fn levels(&self, mipmap: Handle) -> Result<&[Handle]> {
        self.mipmaps.get(&mipmap).map(Vec::as_slice).ok_or(Code::INVALID_HANDLE)
    }

    pub fn forget_context(&mut self, context: Handle) {
        self.all.retain(|_, array| array.context != context);
        self.mipmaps.retain(|_, levels| levels.iter().all(|level| self.all.contains_key(level)));
    }
}

impl State {
    fn create_array(&mut self, shape: ArrayShape) -> Result<Handle> {
        let (context, device) = self.working()?;
        self.check_unsafe_call()?;
        if shape.flags & MAPPED_BY_PROGRAM != 0 {
            unsupported("sparse and video arrays", USE_A_GPU);
        }
        require(is_possible(shape))?;
        let extent = shape.extent.map(|size| size.max(1));
        let pitch = extent[0] * texel_bytes(shape.format)?;
        let address = self.allocate(Kind::Plain, context, device, (pitch * extent[1] * extent[2]) as usize)?;
        let handle = new_handle();
        self.memory.arrays.all.insert(handle, Array { shape, rows: Rows { address, pitch, extent }, context });
        Ok(handle)
    }

    fn create_mipmap(&mut self, shape: ArrayShape, count: u32) -> Result<Handle> {
        let halved = if shape.flags & (ArrayShape::LAYERED | ArrayShape::CUBEMAP) == 0 { 3 } else { 2 };
        let most = shape.extent[..halved].iter().filter_map(|size| size.checked_ilog2()).max().unwrap_or(0) + 1;
        let mut levels = Vec::new();
        for level in 0..count.clamp(1, most) {
            let mut shape = shape;
            shape.extent[..halved].iter_mut().for_each(|size| *size = (*size >> level).max(1).min(*size));
            let made = self.create_array(shape).inspect_err(|_| self.remove_arrays(&levels))?;
            levels.push(made);
        }
        let handle = new_handle();
        self.memory.arrays.mipmaps.insert(handle, levels);
        Ok(handle)
    }

    fn remove_arrays(&mut self, handles: &[Handle]) {
        for handle in handles {
            if let Some(array) = self.memory.arrays.all.remove(handle) {
                self.free(array.rows.address);
            }
        }
    }
}

impl Sim {
    /// Like a free, this waits for the kernels that may use them.
    fn destroy_arrays(&mut self, handles: &[Handle]) -> Result {
        self.working()?;
        self.check_unsafe_call()?;
        let context = self.memory.arrays.get(handles[0])?.context;
        self.drain_context(context)?;
        self.remove_arrays(handles);
        Ok(())
    }
}

exports! {
    fn [cuArrayCreate_v2](sim, out: Out<Handle>, shape: In<FlatShape>) {
        let FlatShape { extent: [width, height], format } = shape.get()?;
        out.fill(|| sim.create_array(ArrayShape { extent: [width, height, 0], format, flags: 0 }))
    }

    fn [cuArray3DCreate_v2](sim, out: Out<Handle>, shape: In<ArrayShape>) {
        out.fill(|| sim.create_array(shape.get()?))
    }

    fn [cuArrayGetDescriptor_v2](sim, out: Out<FlatShape>, array: Handle) {
        let ArrayShape { extent: [width, height, depth], format, .. } = sim.memory.arrays.get(array)?.shape;
        require(depth == 0)?;
        out.set(FlatShape { extent: [width, height], format })
    }

    fn [cuArray3DGetDescriptor_v2](sim, out: Out<ArrayShape>, array: Handle) {
        out.set(sim.memory.arrays.get(array)?.shape)
    }

    fn [cuArrayDestroy](sim, array: Handle) {
        sim.destroy_arrays(&[array])
    }

    fn [cuMipmappedArrayCreate](sim, out: Out<Handle>, shape: In<ArrayShape>, levels: u32) {
        out.fill(|| sim.create_mipmap(shape.get()?, levels))
    }

    fn [cuMipmappedArrayGetLevel](sim, out: Out<Handle>, mipmap: Handle, level: u32) {
        out.set(*sim.memory.arrays.levels(mipmap)?.get(level as usize).ok_or(Code::INVALID_VALUE)?)
    }

    fn [cuMipmappedArrayDestroy](sim, mipmap: Handle) {
        let levels = sim.memory.arrays.levels(mipmap)?.to_vec();
        sim.destroy_arrays(&levels)?;
        sim.memory.arrays.mipmaps.remove(&mipmap);
        Ok(())
    }
}
