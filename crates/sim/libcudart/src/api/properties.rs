//! `cudaDeviceProp`, which is the driver's attributes laid end to end.

use crate::boundary::{In, Out};
use crate::release::{self, Release};
use crate::{Result, driver};
use culprit_cuda_abi::answer;
use culprit_cuda_abi::types::{Ordinal, device_attribute};

/// Fields, by `CUdevice_attribute`.
enum Fields {
    Ints(&'static [i32]),
    Sizes(&'static [i32]),
    /// An `int` that CUDA 13 dropped.
    Dropped(i32),
}
use Fields::{Dropped, Ints, Sizes};

/// What follows `totalGlobalMem`.
const LAYOUT: &[Fields] = &[
    Sizes(&[8]),                  // sharedMemPerBlock
    Ints(&[12, 10]),              // regsPerBlock, warpSize
    Sizes(&[11]),                 // memPitch
    Ints(&[1, 2, 3, 4, 5, 6, 7]), // maxThreadsPerBlock, maxThreadsDim, maxGridSize
    Dropped(13),                  // clockRate
    Sizes(&[9]),                  // totalConstMem
    Ints(&[75, 76]),              // major, minor
    Sizes(&[14, 51]),             // textureAlignment, texturePitchAlignment
    Dropped(15),                  // deviceOverlap
    Ints(&[16]),                  // multiProcessorCount
    Dropped(17),                  // kernelExecTimeoutEnabled
    Ints(&[18, 19]),              // integrated, canMapHostMemory
    Dropped(20),                  // computeMode
    Ints(&[21, 77]),              // maxTexture1D, maxTexture1DMipmap
    Dropped(69),                  // maxTexture1DLinear
    // maxTexture2D to maxTextureCubemapLayered
    Ints(&[22, 23, 73, 74, 70, 71, 72, 45, 46, 24, 25, 26, 47, 48, 49, 52, 42, 43, 27, 28, 29, 53, 54]),
    // maxSurface1D to maxSurfaceCubemapLayered
    Ints(&[55, 56, 57, 58, 59, 60, 61, 62, 63, 64, 65, 66, 67, 68]),
    Sizes(&[30]),                            // surfaceAlignment
    Ints(&[31, 32, 33, 34, 50, 35, 40, 41]), // concurrentKernels to unifiedAddressing
    Dropped(36),                             // memoryClockRate
    Ints(&[37, 38, 108, 39, 78, 79, 80]),    // memoryBusWidth to localL1CacheSupported
    Sizes(&[81]),                            // sharedMemPerMultiprocessor
    Ints(&[82, 83, 84, 85, 86]),             // regsPerMultiprocessor to hostNativeAtomicSupported
    Dropped(87),                             // singleToDoublePrecisionPerfRatio
    Ints(&[88, 89, 90, 91, 95]),             // pageableMemoryAccess to cooperativeLaunch
    Dropped(96),                             // cooperativeMultiDeviceLaunch
    Sizes(&[97]),                            // sharedMemPerBlockOptin
    Ints(&[100, 101, 106, 109]),             // pageableMemoryAccessUsesHostPageTables to accessPolicyMaxWindowSize
    Sizes(&[111]),                           // reservedSharedMemPerBlock, where CUDA 11 ends
    // hostRegisterSupported to unifiedFunctionPointers, where CUDA 12 ends
    Ints(&[99, 112, 113, 114, 115, 116, 117, 118, 119, 121, 125, 120, 129]),
    Ints(&[130, 131, 133, 134, 139, 140, 143]), // deviceNumaConfig to hostNumaMultinodeIpcSupported
];

/// The offset of `major` and `minor`, in every release.
const CAPABILITY: usize = 360;

pub fn attribute(attribute: i32, device: Ordinal) -> Result<i32> {
    answer(|out| cu!(cuDeviceGetAttribute(out, attribute, device)))
}

fn describe(out: Out<u8>, device: Ordinal, release: Release) -> Result {
    out.check()?;
    driver::start()?;
    let (mut name, mut uuid, no_luid) = ([0_u8; 256], [0_u8; 16], [0_u8; 16]);
    cu!(cuDeviceGetName(&mut name, 256, device))?;
    cu!(cuDeviceGetUuid_v2(&mut uuid, device))?;
    let total: usize = answer(|out| cu!(cuDeviceTotalMem_v2(out, device)))?;
    let mut bytes = [&name[..], &uuid, &no_luid, &total.to_ne_bytes()].concat();
    for fields in LAYOUT {
        let (attributes, width) = match fields {
            Dropped(_) if release == Release::Cuda13 => continue,
            Dropped(one) => (std::slice::from_ref(one), 4),
            Ints(attributes) => (*attributes, 4),
            Sizes(attributes) => (*attributes, 8),
        };
        bytes.resize(bytes.len().next_multiple_of(width), 0);
        for &which in attributes {
            bytes.extend(&i64::from(attribute(which, device)?).to_le_bytes()[..width]);
        }
    }
    let size = match release {
        Release::Cuda11 => 728,
        Release::Cuda12 => 1032,
        Release::Cuda13 => 1008,
    };
    bytes.resize(size, 0);
    out.set_all(&bytes)
}

exports! {
    /// CUDA 12's headers rename this call, so there the plain name keeps CUDA 11's layout.
    fn [cudaGetDeviceProperties](out: Out<u8>, device: Ordinal) {
        let is_new = release::newest() == Release::Cuda13 && release::since(Release::Cuda12);
        describe(out, device, if is_new { Release::Cuda13 } else { Release::Cuda11 })
    }

    fn [cudaGetDeviceProperties_v2](out: Out<u8>, device: Ordinal) {
        describe(out, device, Release::Cuda12)
    }

    /// The first device with the compute capability that is asked for, or else the first of all.
    fn [cudaChooseDevice](out: Out<Ordinal>, wanted: In<u8>) {
        wanted.get()?;
        driver::start()?;
        let wanted: [i32; 2] = wanted.member(CAPABILITY).get()?;
        let capability = [device_attribute::CAPABILITY_MAJOR, device_attribute::CAPABILITY_MINOR];
        let fits = |device: &Ordinal| capability.map(|part| attribute(part, *device).unwrap_or(0)) >= wanted;
        out.set((0..answer(|out| cu!(cuDeviceGetCount(out)))?).find(fits).unwrap_or(0))
    }
}
