//! The calls that the simulator has nothing behind. Each ends the process with its name, as culprit's limit.

use crate::{boundary, driver};

macro_rules! unsupported {
    ($($name:ident)+) => {
        exports! {
            fn [$($name)+]() {
                // Even as the program's first call, this is a use of CUDA, which the interposer should see.
                driver::start()?;
                driver::unsupported(boundary::current_call())
            }
        }
    };
}

unsupported! {
    // Texture references and views, and sparse and planar arrays.
    cudaArrayGetMemoryRequirements cudaArrayGetPlane cudaArrayGetSparseProperties cudaBindSurfaceToArray cudaBindTexture
    cudaBindTexture2D cudaBindTextureToArray cudaBindTextureToMipmappedArray cudaGetSurfaceReference
    cudaGetTextureAlignmentOffset cudaGetTextureObjectResourceViewDesc cudaGetTextureReference
    cudaMipmappedArrayGetMemoryRequirements cudaMipmappedArrayGetSparseProperties cudaUnbindTexture

    // Graphics and other APIs.
    cudaDestroyExternalMemory cudaDestroyExternalSemaphore cudaDeviceFlushGPUDirectRDMAWrites
    cudaDeviceGetNvSciSyncAttributes cudaEGLStreamConsumerAcquireFrame cudaEGLStreamConsumerConnect
    cudaEGLStreamConsumerConnectWithFlags cudaEGLStreamConsumerDisconnect cudaEGLStreamConsumerReleaseFrame
    cudaEGLStreamProducerConnect cudaEGLStreamProducerDisconnect cudaEGLStreamProducerPresentFrame
    cudaEGLStreamProducerReturnFrame cudaEventCreateFromEGLSync cudaExternalMemoryGetMappedBuffer
    cudaExternalMemoryGetMappedMipmappedArray cudaGLGetDevices cudaGLMapBufferObject cudaGLMapBufferObjectAsync
    cudaGLRegisterBufferObject cudaGLSetBufferObjectMapFlags cudaGLSetGLDevice cudaGLUnmapBufferObject
    cudaGLUnmapBufferObjectAsync cudaGLUnregisterBufferObject cudaGraphAddExternalSemaphoresSignalNode
    cudaGraphAddExternalSemaphoresWaitNode cudaGraphExecExternalSemaphoresSignalNodeSetParams
    cudaGraphExecExternalSemaphoresWaitNodeSetParams cudaGraphExternalSemaphoresSignalNodeGetParams
    cudaGraphExternalSemaphoresSignalNodeSetParams cudaGraphExternalSemaphoresWaitNodeGetParams
    cudaGraphExternalSemaphoresWaitNodeSetParams cudaGraphicsEGLRegisterImage cudaGraphicsGLRegisterBuffer
    cudaGraphicsGLRegisterImage cudaGraphicsMapResources cudaGraphicsResourceGetMappedEglFrame
    cudaGraphicsResourceGetMappedMipmappedArray cudaGraphicsResourceGetMappedPointer cudaGraphicsResourceSetMapFlags
    cudaGraphicsSubResourceGetMappedArray cudaGraphicsUnmapResources cudaGraphicsUnregisterResource
    cudaGraphicsVDPAURegisterOutputSurface cudaGraphicsVDPAURegisterVideoSurface cudaImportExternalMemory
    cudaImportExternalSemaphore cudaSignalExternalSemaphoresAsync cudaSignalExternalSemaphoresAsync_ptsz
    cudaSignalExternalSemaphoresAsync_v2 cudaSignalExternalSemaphoresAsync_v2_ptsz cudaVDPAUGetDevice
    cudaVDPAUSetVDPAUDevice cudaWaitExternalSemaphoresAsync cudaWaitExternalSemaphoresAsync_ptsz
    cudaWaitExternalSemaphoresAsync_v2 cudaWaitExternalSemaphoresAsync_v2_ptsz

    // The rest.
    __cudaGetProcAddress __cudaRegisterHostVar __cudaRegisterUnifiedTable cudaDeviceGetHostAtomicCapabilities
    cudaDeviceGetP2PAtomicCapabilities cudaDeviceRegisterAsyncNotification cudaDeviceUnregisterAsyncNotification
    cudaGetExportTable cudaLaunchCooperativeKernelMultiDevice cudaMemcpy3DBatchAsync cudaMemcpy3DBatchAsync_ptsz
    cudaProfilerInitialize cudaSetDoubleForDevice cudaSetDoubleForHost
}
