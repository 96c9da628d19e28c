//! Linear copies. The `kind` chooses the driver call, and the driver judges whether the pointers suit it.

use crate::boundary::{In, Word};
use crate::release::{self, Release};
use crate::{Result, context, registry, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Address, Handle, Ordinal};

pub const INVALID_DIRECTION: Code = Code(21);

/// `cudaMemcpyKind`.
pub mod kind {
    pub const HOST_TO_HOST: u32 = 0;
    pub const HOST_TO_DEVICE: u32 = 1;
    pub const DEVICE_TO_HOST: u32 = 2;
    pub const DEVICE_TO_DEVICE: u32 = 3;
    pub const DEFAULT: u32 = 4;
}

#[derive(Clone, Copy, Default)]
pub struct Linear {
    pub to: Address,
    pub from: Address,
    pub bytes: usize,
    pub kind: u32,
}

impl Linear {
    pub fn to_symbol(symbol: Address, from: Address, bytes: usize, offset: usize, kind: u32) -> Result<Self> {
        Ok(Self { to: within(symbol, bytes, offset, kind, kind::HOST_TO_DEVICE)?, from, bytes, kind })
    }

    pub fn from_symbol(to: Address, symbol: Address, bytes: usize, offset: usize, kind: u32) -> Result<Self> {
        Ok(Self { to, from: within(symbol, bytes, offset, kind, kind::DEVICE_TO_HOST)?, bytes, kind })
    }

    /// With no stream, the copy is synchronous.
    fn run(self, stream: Option<Handle>) -> Result {
        let Self { to, from, bytes, kind } = self;
        context::bind()?;
        match (kind, stream) {
            (5.., _) => Err(INVALID_DIRECTION),
            _ if bytes == 0 => Ok(()),
            (kind::HOST_TO_DEVICE, None) => cu!(cuMemcpyHtoD_v2(to, from, bytes)),
            (kind::DEVICE_TO_HOST, None) => cu!(cuMemcpyDtoH_v2(to, from, bytes)),
            (kind::DEVICE_TO_DEVICE, None) => cu!(cuMemcpyDtoD_v2(to, from, bytes)),
            (kind::HOST_TO_HOST | kind::DEFAULT, None) => cu!(cuMemcpy(to, from, bytes)),
            (kind::HOST_TO_DEVICE, Some(stream)) => cu!(cuMemcpyHtoDAsync_v2(to, from, bytes, stream)),
            (kind::DEVICE_TO_HOST, Some(stream)) => cu!(cuMemcpyDtoHAsync_v2(to, from, bytes, stream)),
            (kind::DEVICE_TO_DEVICE, Some(stream)) => cu!(cuMemcpyDtoDAsync_v2(to, from, bytes, stream)),
            (kind::HOST_TO_HOST | kind::DEFAULT, Some(stream)) => cu!(cuMemcpyAsync(to, from, bytes, stream)),
        }
    }
}

/// The address at `offset` in a variable. A copy that starts inside it and runs over is left for the driver to refuse.
fn within(symbol: Address, bytes: usize, offset: usize, kind: u32, with_host: u32) -> Result<Address> {
    let place = registry::variable(symbol)?;
    require(bytes == 0 || offset < place.bytes)?;
    if ![with_host, kind::DEVICE_TO_DEVICE, kind::DEFAULT].contains(&kind) {
        return Err(INVALID_DIRECTION);
    }
    Ok(place.address.wrapping_add(offset as Address))
}

fn between_devices(to: (Address, Ordinal), from: (Address, Ordinal), bytes: usize, stream: Option<Handle>) -> Result {
    context::bind()?;
    let (to_context, from_context) = (context::primary(to.1)?, context::primary(from.1)?);
    match stream {
        _ if bytes == 0 => Ok(()),
        None => cu!(cuMemcpyPeer(to.0, to_context, from.0, from_context, bytes)),
        Some(stream) => cu!(cuMemcpyPeerAsync(to.0, to_context, from.0, from_context, bytes, stream)),
    }
}

exports! {
    fn [cudaMemcpy cudaMemcpy_ptds](to: Address, from: Address, bytes: usize, kind: u32) {
        Linear { to, from, bytes, kind }.run(None)
    }

    fn [cudaMemcpyAsync cudaMemcpyAsync_ptsz](to: Address, from: Address, bytes: usize, kind: u32, stream: Handle) {
        Linear { to, from, bytes, kind }.run(Some(stream))
    }

    fn [cudaMemcpyToSymbol cudaMemcpyToSymbol_ptds](
        symbol: Address, from: Address, bytes: usize, offset: usize, kind: u32,
    ) {
        Linear::to_symbol(symbol, from, bytes, offset, kind)?.run(None)
    }

    fn [cudaMemcpyToSymbolAsync cudaMemcpyToSymbolAsync_ptsz](
        symbol: Address, from: Address, bytes: usize, offset: usize, kind: u32, stream: Handle,
    ) {
        Linear::to_symbol(symbol, from, bytes, offset, kind)?.run(Some(stream))
    }

    fn [cudaMemcpyFromSymbol cudaMemcpyFromSymbol_ptds](
        to: Address, symbol: Address, bytes: usize, offset: usize, kind: u32,
    ) {
        Linear::from_symbol(to, symbol, bytes, offset, kind)?.run(None)
    }

    fn [cudaMemcpyFromSymbolAsync cudaMemcpyFromSymbolAsync_ptsz](
        to: Address, symbol: Address, bytes: usize, offset: usize, kind: u32, stream: Handle,
    ) {
        Linear::from_symbol(to, symbol, bytes, offset, kind)?.run(Some(stream))
    }

    fn [cudaMemcpyPeer](to: Address, to_device: Ordinal, from: Address, from_device: Ordinal, bytes: usize) {
        between_devices((to, to_device), (from, from_device), bytes, None)
    }

    fn [cudaMemcpyPeerAsync](
        to: Address, to_device: Ordinal, from: Address, from_device: Ordinal, bytes: usize, stream: Handle,
    ) {
        between_devices((to, to_device), (from, from_device), bytes, Some(stream))
    }

    /// The attributes allow freedoms that copying one by one does not take. CUDA 12 has a parameter before the stream.
    fn [cudaMemcpyBatchAsync cudaMemcpyBatchAsync_ptsz](
        to: In<Address>, from: In<Address>, sizes: In<usize>, count: usize, _attributes: Word, _firsts: Word,
        _attribute_count: usize, stream: Handle, older_stream: Handle,
    ) {
        let stream = if release::since(Release::Cuda13) { stream } else { older_stream };
        (0..count).try_for_each(|index| {
            let (to, from, bytes) = (to.at(index)?, from.at(index)?, sizes.at(index)?);
            Linear { to, from, bytes, kind: kind::DEFAULT }.run(Some(stream))
        })
    }
}
