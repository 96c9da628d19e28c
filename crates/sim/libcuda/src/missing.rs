//! The driver's calls that are not simulated. Each ends the program and says so, since an error code from one would
//! pass for the program's own mistake.

use culprit_cuda_abi::Code;
use culprit_sim_device::limit::{USE_A_GPU, unsupported};
use std::ffi::{CStr, c_char, c_void};

/// For culprit's CUDA runtime, which has limits of its own. `what` may end in a colon and its own advice.
///
/// # Safety
/// `what` is a terminated string.
#[unsafe(no_mangle)]
unsafe extern "C" fn culprit_sim_unsupported(what: *const c_char) -> ! {
    // SAFETY: the caller's promise.
    let what = unsafe { CStr::from_ptr(what) }.to_string_lossy();
    let (what, advice) = what.split_once(": ").unwrap_or((&what, USE_A_GPU));
    unsupported(what, advice)
}

/// NVIDIA's compilers ask for the driver's cache of compiled code, and do without it.
const COMPILERS: [&str; 3] = ["nvrtc", "nvJitLink", "nvvm"];

fn is_called_by_compiler() -> bool {
    let mut names = culprit_os::library::callers().filter_map(|file| file.file_name()?.to_str());
    names.any(|file| COMPILERS.iter().any(|name| file.contains(name)))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetExportTable() -> Code {
    if is_called_by_compiler() {
        return Code::NOT_SUPPORTED;
    }
    unsupported(
        "NVIDIA's own CUDA runtime or a library such as cuBLAS, which this program uses (cuGetExportTable)",
        "if it is a stripped static build, link it with `-cudart shared` or keep its symbols; \
         otherwise run it on a real GPU",
    )
}

macro_rules! missing {
    ($($feature:literal: $($name:ident)+;)+) => {
        $($(
            #[unsafe(no_mangle)]
            extern "C" fn $name() -> ! {
                unsupported(concat!($feature, " (", stringify!($name), ")"), USE_A_GPU)
            }
        )+)+

        const SYMBOLS: &[(&str, *const c_void)] =
            &[("cuGetExportTable", cuGetExportTable as _), $($((stringify!($name), $name as _)),+),+];
    };
}

pub fn symbol(name: &str) -> Option<*const c_void> {
    SYMBOLS.iter().find(|(symbol, _)| *symbol == name).map(|&(_, function)| function)
}

missing! {
    "sharing with a graphics API": cuDestroyExternalMemory cuDestroyExternalSemaphore cuDeviceGetNvSciSyncAttributes
        cuEGLStreamConsumerAcquireFrame cuEGLStreamConsumerConnect cuEGLStreamConsumerConnectWithFlags
        cuEGLStreamConsumerDisconnect cuEGLStreamConsumerReleaseFrame cuEGLStreamProducerConnect
        cuEGLStreamProducerDisconnect cuEGLStreamProducerPresentFrame cuEGLStreamProducerReturnFrame
        cuEventCreateFromEGLSync cuExternalMemoryGetMappedBuffer cuExternalMemoryGetMappedMipmappedArray cuGLCtxCreate
        cuGLCtxCreate_v2 cuGLGetDevices cuGLGetDevices_v2 cuGLInit cuGLMapBufferObject cuGLMapBufferObjectAsync
        cuGLMapBufferObjectAsync_v2 cuGLMapBufferObject_v2 cuGLRegisterBufferObject cuGLSetBufferObjectMapFlags
        cuGLUnmapBufferObject cuGLUnmapBufferObjectAsync cuGLUnregisterBufferObject
        cuGraphAddExternalSemaphoresSignalNode cuGraphAddExternalSemaphoresWaitNode
        cuGraphExecExternalSemaphoresSignalNodeSetParams cuGraphExecExternalSemaphoresWaitNodeSetParams
        cuGraphExternalSemaphoresSignalNodeGetParams cuGraphExternalSemaphoresSignalNodeSetParams
        cuGraphExternalSemaphoresWaitNodeGetParams cuGraphExternalSemaphoresWaitNodeSetParams cuGraphicsEGLRegisterImage
        cuGraphicsGLRegisterBuffer cuGraphicsGLRegisterImage cuGraphicsMapResources cuGraphicsMapResources_ptsz
        cuGraphicsResourceGetMappedEglFrame cuGraphicsResourceGetMappedMipmappedArray cuGraphicsResourceGetMappedPointer
        cuGraphicsResourceGetMappedPointer_v2 cuGraphicsResourceSetMapFlags cuGraphicsResourceSetMapFlags_v2
        cuGraphicsSubResourceGetMappedArray cuGraphicsUnmapResources cuGraphicsUnmapResources_ptsz
        cuGraphicsUnregisterResource cuGraphicsVDPAURegisterOutputSurface cuGraphicsVDPAURegisterVideoSurface
        cuImportExternalMemory cuImportExternalSemaphore cuSignalExternalSemaphoresAsync
        cuSignalExternalSemaphoresAsync_ptsz cuVDPAUCtxCreate cuVDPAUGetDevice cuWaitExternalSemaphoresAsync
        cuWaitExternalSemaphoresAsync_ptsz;
    "texture references and views": cuModuleGetSurfRef cuModuleGetTexRef cuParamSetTexRef cuSurfRefGetArray
        cuSurfRefSetArray cuTexObjectGetResourceViewDesc cuTexRefCreate cuTexRefDestroy cuTexRefGetAddress
        cuTexRefGetAddressMode cuTexRefGetAddress_v2 cuTexRefGetArray cuTexRefGetBorderColor cuTexRefGetFilterMode
        cuTexRefGetFlags cuTexRefGetFormat cuTexRefGetMaxAnisotropy cuTexRefGetMipmapFilterMode
        cuTexRefGetMipmapLevelBias cuTexRefGetMipmapLevelClamp cuTexRefGetMipmappedArray cuTexRefSetAddress
        cuTexRefSetAddress2D cuTexRefSetAddress2D_v2 cuTexRefSetAddress2D_v3 cuTexRefSetAddressMode
        cuTexRefSetAddress_v2 cuTexRefSetArray cuTexRefSetBorderColor cuTexRefSetFilterMode cuTexRefSetFlags
        cuTexRefSetFormat cuTexRefSetMaxAnisotropy cuTexRefSetMipmapFilterMode cuTexRefSetMipmapLevelBias
        cuTexRefSetMipmapLevelClamp cuTexRefSetMipmappedArray;
    "this use of a CUDA array": cuArray3DCreate cuArray3DGetDescriptor cuArrayCreate cuArrayGetDescriptor
        cuArrayGetMemoryRequirements cuArrayGetPlane cuArrayGetSparseProperties cuMemMapArrayAsync
        cuMemMapArrayAsync_ptsz cuMemcpyAtoA cuMemcpyAtoD cuMemcpyAtoH cuMemcpyAtoHAsync cuMemcpyDtoA cuMemcpyHtoA
        cuMemcpyHtoAAsync cuMipmappedArrayGetMemoryRequirements cuMipmappedArrayGetSparseProperties;
    "tensor maps": cuTensorMapEncodeIm2col cuTensorMapEncodeIm2colWide cuTensorMapEncodeTiled cuTensorMapReplaceAddress;
    "thread block clusters": cuOccupancyMaxActiveClusters cuOccupancyMaxPotentialClusterSize;
    "multicast memory": cuMulticastAddDevice cuMulticastBindAddr cuMulticastBindMem cuMulticastCreate
        cuMulticastGetGranularity cuMulticastUnbind;
    "partitions of a device": cuCtxFromGreenCtx cuCtxGetDevResource cuCtxGetExecAffinity cuDevResourceGenerateDesc
        cuDevSmResourceSplitByCount cuDeviceGetDevResource cuGreenCtxCreate cuGreenCtxDestroy cuGreenCtxGetDevResource
        cuGreenCtxGetId cuGreenCtxRecordEvent cuGreenCtxStreamCreate cuGreenCtxWaitEvent;
    "checkpoints": cuCheckpointProcessCheckpoint cuCheckpointProcessGetRestoreThreadId cuCheckpointProcessGetState
        cuCheckpointProcessLock cuCheckpointProcessRestore cuCheckpointProcessUnlock;
    "graphs with memory operation nodes": cuGraphAddBatchMemOpNode cuGraphBatchMemOpNodeGetParams
        cuGraphBatchMemOpNodeSetParams cuGraphExecBatchMemOpNodeSetParams;
    "batched memory operations": cuMemBatchDecompressAsync cuMemBatchDecompressAsync_ptsz
        cuMemDiscardAndPrefetchBatchAsync cuMemDiscardAndPrefetchBatchAsync_ptsz cuMemDiscardBatchAsync
        cuMemDiscardBatchAsync_ptsz cuMemPrefetchBatchAsync cuMemPrefetchBatchAsync_ptsz cuMemcpy3DBatchAsync
        cuMemcpy3DBatchAsync_ptsz cuMemcpy3DBatchAsync_v2 cuMemcpy3DBatchAsync_v2_ptsz;
    "one launch on several devices": cuLaunchCooperativeKernelMultiDevice;
    "the 32-bit interface": cuCtxCreate cuDeviceTotalMem cuMemAlloc cuMemAllocHost cuMemAllocPitch cuMemFree
        cuMemGetAddressRange cuMemGetInfo cuMemHostGetDevicePointer cuMemcpy2D cuMemcpy2DAsync cuMemcpy2DUnaligned
        cuMemcpy3D cuMemcpy3DAsync cuMemcpyDtoD cuMemcpyDtoDAsync cuMemcpyDtoH cuMemcpyDtoHAsync cuMemcpyHtoD
        cuMemcpyHtoDAsync cuMemsetD16 cuMemsetD2D16 cuMemsetD2D32 cuMemsetD2D8 cuMemsetD32 cuMemsetD8 cuModuleGetGlobal;
    "this driver call": cuCoredumpGetAttribute cuCoredumpGetAttributeGlobal cuCoredumpSetAttribute
        cuCtxRecordEvent cuCtxWaitEvent cuDeviceGetHostAtomicCapabilities cuDeviceGetP2PAtomicCapabilities
        cuDeviceUnregisterAsyncNotification cuLibraryGetUnifiedFunction cuLogsCurrent cuLogsDumpToFile
        cuLogsDumpToMemory cuProfilerInitialize;
}
