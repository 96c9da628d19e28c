//! A kernel's attributes and occupancy, and libraries that the program loads itself.

use crate::boundary::{Out, Word};
use crate::release::{self, Release};
use crate::{Result, context, registry};
use culprit_cuda_abi::answer;
use culprit_cuda_abi::types::{Address, Handle, Ordinal};

/// The fields of `cudaFuncAttributes`, by `CUfunction_attribute`: three sizes, then integers.
const SIZES: [i32; 3] = [1, 2, 3];
const INTEGERS: [i32; 7] = [0, 4, 5, 6, 7, 8, 9];
/// The integers that CUDA 12 added.
const CLUSTERS: [i32; 6] = [10, 11, 12, 13, 15, 14];

fn attribute(attribute: i32, function: Handle) -> Result<i32> {
    answer(|out| cu!(cuFuncGetAttribute(out, attribute, function)))
}

exports! {
    fn [cudaFuncGetAttributes](out: Out<u8>, host: Address) {
        let (function, mut bytes) = (registry::function(host)?, Vec::new());
        for which in SIZES {
            bytes.extend((attribute(which, function)? as usize).to_ne_bytes());
        }
        let clusters: &[i32] = if release::oldest() >= Release::Cuda12 { &CLUSTERS } else { &[] };
        for &which in INTEGERS.iter().chain(clusters) {
            bytes.extend(attribute(which, function)?.to_ne_bytes());
        }
        out.set_all(&bytes)
    }

    fn [cudaFuncSetAttribute](host: Address, attribute: i32, value: i32) {
        cu!(cuFuncSetAttribute(registry::function(host)?, attribute, value))
    }

    fn [cudaFuncSetCacheConfig](host: Address, preference: u32) {
        cu!(cuFuncSetCacheConfig(registry::function(host)?, preference))
    }

    fn [cudaFuncSetSharedMemConfig](host: Address, banks: u32) {
        cu!(cuFuncSetSharedMemConfig(registry::function(host)?, banks))
    }

    fn [cudaFuncGetName](out: Word, host: Address) {
        cu!(cuFuncGetName(out, registry::function(host)?))
    }

    fn [cudaFuncGetParamInfo](host: Address, index: usize, offset: Word, bytes: Word) {
        cu!(cuFuncGetParamInfo(registry::function(host)?, index, offset, bytes))
    }

    fn [cudaGetFuncBySymbol](out: Out<Handle>, host: Address) {
        out.set(registry::function(host)?)
    }

    fn [cudaGetKernel](out: Out<Handle>, host: Address) {
        // Only a real kernel has a function.
        registry::function(host)?;
        out.set(registry::kernel(host)?)
    }

    fn [cudaKernelSetAttributeForDevice](kernel: Handle, attribute: i32, value: i32, device: Ordinal) {
        context::bind()?;
        cu!(cuKernelSetAttribute(attribute, value, kernel, device))
    }

    fn [cudaOccupancyMaxActiveBlocksPerMultiprocessor](out: Word, host: Address, threads: i32, shared: usize) {
        cu!(cuOccupancyMaxActiveBlocksPerMultiprocessor(out, registry::function(host)?, threads, shared))
    }

    fn [cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags](
        out: Word, host: Address, threads: i32, shared: usize, flags: u32,
    ) {
        let function = registry::function(host)?;
        cu!(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(out, function, threads, shared, flags))
    }

    fn [cudaOccupancyAvailableDynamicSMemPerBlock](out: Word, host: Address, blocks: i32, threads: i32) {
        cu!(cuOccupancyAvailableDynamicSMemPerBlock(out, registry::function(host)?, blocks, threads))
    }
}

forward! {
    [cudaLibraryLoadData] = cuLibraryLoadData(out, image, jit_options, jit_values, jit_count, options, values, count);
    [cudaLibraryLoadFromFile] =
        cuLibraryLoadFromFile(out, path, jit_options, jit_values, jit_count, options, values, count);
    [cudaLibraryUnload] = cuLibraryUnload(library);
    [cudaLibraryGetKernel] = cuLibraryGetKernel(out, library, name);
    [cudaLibraryGetKernelCount] = cuLibraryGetKernelCount(out, library);
    [cudaLibraryEnumerateKernels] = cuLibraryEnumerateKernels(out, count, library);
    [cudaLibraryGetGlobal] = cuLibraryGetGlobal(address, bytes, library, name);
    [cudaLibraryGetManaged] = cuLibraryGetManaged(address, bytes, library, name);
    [cudaLibraryGetUnifiedFunction] = cuLibraryGetUnifiedFunction(out, library, name);
}
