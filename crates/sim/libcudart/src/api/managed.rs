//! Managed memory, and hints about it. CUDA 13 gave the plain names to the calls that take a location.

use super::memory::allocate;
use crate::boundary::{Out, Word};
use crate::context;
use crate::release::{self, Release};
use culprit_cuda_abi::types::Address;

exports! {
    fn [cudaMallocManaged](out: Out<Address>, bytes: usize, flags: u32) {
        allocate(out, bytes, || cu!(cuMemAllocManaged(out, bytes, flags)))
    }

    /// A `cudaMemLocation` travels in one register, as a device's ordinal does.
    fn [cudaMemAdvise](address: Address, bytes: usize, advice: u32, place: Word) {
        context::bind()?;
        if release::since(Release::Cuda13) {
            cu!(cuMemAdvise_v2(address, bytes, advice, place))
        } else {
            cu!(cuMemAdvise(address, bytes, advice, place))
        }
    }

    fn [cudaMemPrefetchAsync cudaMemPrefetchAsync_ptsz](
        address: Address, bytes: usize, place: Word, flags_or_stream: Word, stream: Word,
    ) {
        context::bind()?;
        if release::since(Release::Cuda13) {
            cu!(cuMemPrefetchAsync_v2(address, bytes, place, flags_or_stream, stream))
        } else {
            cu!(cuMemPrefetchAsync(address, bytes, place, flags_or_stream))
        }
    }
}

forward! {
    [cudaMemAdvise_v2] = cuMemAdvise_v2(address, bytes, advice, location);
    [cudaMemPrefetchAsync_v2 cudaMemPrefetchAsync_v2_ptsz] =
        cuMemPrefetchAsync_v2(address, bytes, location, flags, stream);
    [cudaMemPrefetchBatchAsync cudaMemPrefetchBatchAsync_ptsz] =
        cuMemPrefetchBatchAsync(addresses, sizes, count, locations, firsts, location_count, flags, stream);
    [cudaMemDiscardBatchAsync cudaMemDiscardBatchAsync_ptsz] =
        cuMemDiscardBatchAsync(addresses, sizes, count, flags, stream);
    [cudaMemDiscardAndPrefetchBatchAsync cudaMemDiscardAndPrefetchBatchAsync_ptsz] =
        cuMemDiscardAndPrefetchBatchAsync(addresses, sizes, count, locations, firsts, location_count, flags, stream);
    [cudaMemRangeGetAttribute] = cuMemRangeGetAttribute(out, capacity, attribute, address, bytes);
    [cudaMemRangeGetAttributes] = cuMemRangeGetAttributes(outs, capacities, attributes, count, address, bytes);
    [cudaStreamAttachMemAsync cudaStreamAttachMemAsync_ptsz] = cuStreamAttachMemAsync(stream, address, bytes, flags);
}
