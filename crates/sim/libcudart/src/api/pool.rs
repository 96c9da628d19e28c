//! Stream-ordered allocation and its pools.

use super::memory::{allocate, free};
use crate::boundary::Out;
use culprit_cuda_abi::types::{Address, Handle};

exports! {
    fn [cudaMallocAsync cudaMallocAsync_ptsz](out: Out<Address>, bytes: usize, stream: Handle) {
        allocate(out, bytes, || cu!(cuMemAllocAsync(out, bytes, stream)))
    }

    fn [cudaMallocFromPoolAsync cudaMallocFromPoolAsync_ptsz](
        out: Out<Address>, bytes: usize, pool: Handle, stream: Handle,
    ) {
        allocate(out, bytes, || cu!(cuMemAllocFromPoolAsync(out, bytes, pool, stream)))
    }

    fn [cudaFreeAsync cudaFreeAsync_ptsz](address: Address, stream: Handle) {
        free(address, || cu!(cuMemFreeAsync(address, stream)))
    }
}

forward! {
    [cudaDeviceGetDefaultMemPool] = cuDeviceGetDefaultMemPool(out, device);
    [cudaDeviceGetMemPool] = cuDeviceGetMemPool(out, device);
    [cudaDeviceSetMemPool] = cuDeviceSetMemPool(device, pool);
    [cudaMemGetDefaultMemPool] = cuMemGetDefaultMemPool(out, location, kind);
    [cudaMemGetMemPool] = cuMemGetMemPool(out, location, kind);
    [cudaMemSetMemPool] = cuMemSetMemPool(location, kind, pool);
    [cudaMemPoolCreate] = cuMemPoolCreate(out, properties);
    [cudaMemPoolDestroy] = cuMemPoolDestroy(pool);
    [cudaMemPoolTrimTo] = cuMemPoolTrimTo(pool, bytes);
    [cudaMemPoolGetAttribute] = cuMemPoolGetAttribute(pool, attribute, out);
    [cudaMemPoolSetAttribute] = cuMemPoolSetAttribute(pool, attribute, value);
    [cudaMemPoolGetAccess] = cuMemPoolGetAccess(out, pool, location);
    [cudaMemPoolSetAccess] = cuMemPoolSetAccess(pool, access, count);
    [cudaMemPoolExportToShareableHandle] = cuMemPoolExportToShareableHandle(out, pool, kind, flags);
    [cudaMemPoolImportFromShareableHandle] = cuMemPoolImportFromShareableHandle(out, shared, kind, flags);
    [cudaMemPoolExportPointer] = cuMemPoolExportPointer(out, address);
    [cudaMemPoolImportPointer] = cuMemPoolImportPointer(out, pool, token);
}
