//! Memsets.

use super::pitched::{Extent, Pitched};
use crate::{Result, context, require};
use culprit_cuda_abi::types::{Address, Handle};

fn linear(address: Address, value: u32, bytes: usize, stream: Option<Handle>) -> Result {
    context::bind()?;
    match stream {
        _ if bytes == 0 => Ok(()),
        None => cu!(cuMemsetD8_v2(address, value & 0xff, bytes)),
        Some(stream) => cu!(cuMemsetD8Async(address, value & 0xff, bytes, stream)),
    }
}

fn rows(address: Address, pitch: u64, value: u32, width: u64, height: u64, stream: Option<Handle>) -> Result {
    context::bind()?;
    match stream {
        _ if width == 0 || height == 0 => Ok(()),
        None => cu!(cuMemsetD2D8_v2(address, pitch, value & 0xff, width, height)),
        Some(stream) => cu!(cuMemsetD2D8Async(address, pitch, value & 0xff, width, height, stream)),
    }
}

fn layers(memory: Pitched, value: u32, extent: Extent, stream: Option<Handle>) -> Result {
    let (Pitched { address, pitch, .. }, Extent { width, height, depth }) = (memory, extent);
    if extent.is_empty() || depth == 1 || height == memory.height {
        return rows(address, pitch, value, width, height.saturating_mul(depth), stream);
    }
    require(height < memory.height)?;
    let start = |layer: u64| address.saturating_add(layer.saturating_mul(pitch).saturating_mul(memory.height));
    (0..depth).try_for_each(|layer| rows(start(layer), pitch, value, width, height, stream))
}

exports! {
    fn [cudaMemset cudaMemset_ptds](address: Address, value: u32, bytes: usize) {
        linear(address, value, bytes, None)
    }

    fn [cudaMemsetAsync cudaMemsetAsync_ptsz](address: Address, value: u32, bytes: usize, stream: Handle) {
        linear(address, value, bytes, Some(stream))
    }

    fn [cudaMemset2D cudaMemset2D_ptds](address: Address, pitch: u64, value: u32, width: u64, height: u64) {
        rows(address, pitch, value, width, height, None)
    }

    fn [cudaMemset2DAsync cudaMemset2DAsync_ptsz](
        address: Address, pitch: u64, value: u32, width: u64, height: u64, stream: Handle,
    ) {
        rows(address, pitch, value, width, height, Some(stream))
    }

    fn [cudaMemset3D cudaMemset3D_ptds](memory: Pitched, value: u32, extent: Extent) {
        layers(memory, value, extent, None)
    }

    fn [cudaMemset3DAsync cudaMemset3DAsync_ptsz](memory: Pitched, value: u32, extent: Extent, stream: Handle) {
        layers(memory, value, extent, Some(stream))
    }
}
