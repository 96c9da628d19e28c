//! The one table of driver calls: every exported name that culprit wraps, grouped by [`Role`](crate::Role).
//!
//! [`unknown`](crate::unknown) says what becomes of a name that is not listed. The unversioned memory calls
//! (`cuMemAlloc`, ...) take 32-bit pointers and no 64-bit program uses them, so they have no role of their own.

/// Hands the table, as `Role: name name ...;` rows, to the macro `$consumer`.
#[macro_export]
macro_rules! with_calls {
    ($consumer:ident) => {
        $consumer! {
            Init: cuInit;
            GetProcAddress: cuGetProcAddress cuGetProcAddress_v2;
            DestroyContext: cuCtxDestroy cuCtxDestroy_v2;
            ReleasePrimary: cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2;
            ResetPrimary: cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2;
            EnablePeer: cuCtxEnablePeerAccess;
            Alloc: cuMemAlloc_v2;
            AllocPitch: cuMemAllocPitch_v2;
            AllocManaged: cuMemAllocManaged;
            AllocHost: cuMemAllocHost_v2 cuMemHostAlloc;
            RegisterHost: cuMemHostRegister cuMemHostRegister_v2;
            AllocAsync: cuMemAllocAsync cuMemAllocAsync_ptsz;
            AllocFromPool: cuMemAllocFromPoolAsync cuMemAllocFromPoolAsync_ptsz;
            CreatePhysical: cuMemCreate;
            Map: cuMemMap;
            Import: cuExternalMemoryGetMappedBuffer cuIpcOpenMemHandle cuIpcOpenMemHandle_v2 cuMemPoolImportPointer;
            Free: cuMemFree_v2;
            FreeHost: cuMemFreeHost cuMemHostUnregister;
            FreeAsync: cuMemFreeAsync cuMemFreeAsync_ptsz;
            Unmap: cuMemUnmap;
            CloseImport: cuIpcCloseMemHandle;
            CreatePool: cuMemPoolCreate;
            DestroyPool: cuMemPoolDestroy;
            ConfigurePool: cuMemPoolSetAccess cuMemPoolSetAttribute cuMemPoolTrimTo;
            ReadPool: cuMemPoolGetAttribute;
            CopyToDevice: cuMemcpyHtoD_v2 cuMemcpyHtoD_v2_ptds;
            CopyToHost: cuMemcpyDtoH_v2 cuMemcpyDtoH_v2_ptds;
            CopyOnDevice: cuMemcpyDtoD_v2 cuMemcpyDtoD_v2_ptds;
            CopyUnified: cuMemcpy cuMemcpy_ptds;
            CopyToDeviceAsync: cuMemcpyHtoDAsync_v2 cuMemcpyHtoDAsync_v2_ptsz;
            CopyToHostAsync: cuMemcpyDtoHAsync_v2 cuMemcpyDtoHAsync_v2_ptsz;
            CopyOnDeviceAsync: cuMemcpyDtoDAsync_v2 cuMemcpyDtoDAsync_v2_ptsz;
            CopyUnifiedAsync: cuMemcpyAsync cuMemcpyAsync_ptsz;
            CopyWithAttributes: cuMemcpyWithAttributesAsync cuMemcpyWithAttributesAsync_ptsz;
            CopyPeer: cuMemcpyPeer cuMemcpyPeer_ptds;
            CopyPeerAsync: cuMemcpyPeerAsync cuMemcpyPeerAsync_ptsz;
            Copy2D: cuMemcpy2DUnaligned_v2 cuMemcpy2DUnaligned_v2_ptds cuMemcpy2D_v2 cuMemcpy2D_v2_ptds;
            Copy2DAsync: cuMemcpy2DAsync_v2 cuMemcpy2DAsync_v2_ptsz;
            Copy3D: cuMemcpy3D_v2 cuMemcpy3D_v2_ptds;
            Copy3DAsync: cuMemcpy3DAsync_v2 cuMemcpy3DAsync_v2_ptsz;
            Fill8: cuMemsetD8Async cuMemsetD8Async_ptsz cuMemsetD8_v2 cuMemsetD8_v2_ptds;
            Fill16: cuMemsetD16Async cuMemsetD16Async_ptsz cuMemsetD16_v2 cuMemsetD16_v2_ptds;
            Fill32: cuMemsetD32Async cuMemsetD32Async_ptsz cuMemsetD32_v2 cuMemsetD32_v2_ptds;
            OtherCopy: cuFabricCpyBatchAsync cuFabricCpyBatchAsync_ptsz cuMemcpy2D cuMemcpy2DAsync
                cuMemcpy2DUnaligned cuMemcpy3D cuMemcpy3DAsync cuMemcpy3DBatchAsync cuMemcpy3DBatchAsync_ptsz
                cuMemcpy3DBatchAsync_v2 cuMemcpy3DBatchAsync_v2_ptsz cuMemcpy3DPeer cuMemcpy3DPeerAsync
                cuMemcpy3DPeerAsync_ptsz cuMemcpy3DPeer_ptds cuMemcpy3DWithAttributesAsync
                cuMemcpy3DWithAttributesAsync_ptsz cuMemcpyAtoA cuMemcpyAtoA_v2 cuMemcpyAtoA_v2_ptds cuMemcpyAtoD
                cuMemcpyAtoD_v2 cuMemcpyAtoD_v2_ptds cuMemcpyAtoH cuMemcpyAtoHAsync cuMemcpyAtoHAsync_v2
                cuMemcpyAtoHAsync_v2_ptsz cuMemcpyAtoH_v2 cuMemcpyAtoH_v2_ptds cuMemcpyBatchAsync
                cuMemcpyBatchAsync_ptsz cuMemcpyBatchAsync_v2 cuMemcpyBatchAsync_v2_ptsz cuMemcpyDtoA
                cuMemcpyDtoA_v2 cuMemcpyDtoA_v2_ptds cuMemcpyDtoD cuMemcpyDtoDAsync cuMemcpyDtoH cuMemcpyDtoHAsync
                cuMemcpyHtoA cuMemcpyHtoAAsync cuMemcpyHtoAAsync_v2 cuMemcpyHtoAAsync_v2_ptsz cuMemcpyHtoA_v2
                cuMemcpyHtoA_v2_ptds cuMemcpyHtoD cuMemcpyHtoDAsync cuMemsetD16 cuMemsetD2D16 cuMemsetD2D16Async
                cuMemsetD2D16Async_ptsz cuMemsetD2D16_v2 cuMemsetD2D16_v2_ptds cuMemsetD2D32 cuMemsetD2D32Async
                cuMemsetD2D32Async_ptsz cuMemsetD2D32_v2 cuMemsetD2D32_v2_ptds cuMemsetD2D8 cuMemsetD2D8Async
                cuMemsetD2D8Async_ptsz cuMemsetD2D8_v2 cuMemsetD2D8_v2_ptds cuMemsetD32 cuMemsetD8;
            LoadFile: cuLibraryLoadFromFile cuModuleLoad;
            LoadImage: cuLibraryLoadData cuModuleLoadData cuModuleLoadDataEx cuModuleLoadFatBinary;
            Unload: cuLibraryUnload cuModuleUnload;
            GetFunction: cuLibraryGetKernel cuModuleGetFunction;
            GetVariable: cuLibraryGetGlobal cuLibraryGetManaged cuModuleGetGlobal_v2;
            Launch: cuLaunchKernel cuLaunchKernel_ptsz;
            LaunchCooperative: cuLaunchCooperativeKernel cuLaunchCooperativeKernel_ptsz;
            LaunchEx: cuLaunchKernelEx cuLaunchKernelEx_ptsz;
            BeginCapture: cuStreamBeginCapture cuStreamBeginCaptureToGraph cuStreamBeginCaptureToGraph_ptsz
                cuStreamBeginCapture_ptsz cuStreamBeginCapture_v2 cuStreamBeginCapture_v2_ptsz
                cuStreamBeginRecaptureToGraph cuStreamBeginRecaptureToGraph_ptsz;
            EndCapture: cuStreamEndCapture cuStreamEndCapture_ptsz;
            BeginGraphicsCapture: cuStreamBeginCaptureToCig cuStreamBeginCaptureToCig_ptsz;
            EndGraphicsCapture: cuStreamEndCaptureToCig cuStreamEndCaptureToCig_ptsz;
            AddKernelNode: cuGraphAddKernelNode cuGraphAddKernelNode_v2;
            Instantiate: cuGraphInstantiate cuGraphInstantiateWithFlags cuGraphInstantiateWithParams
                cuGraphInstantiateWithParams_ptsz cuGraphInstantiate_v2;
            UpdateGraph: cuGraphExecUpdate cuGraphExecUpdate_v2;
            UpdateKernelNode: cuGraphExecKernelNodeSetParams cuGraphExecKernelNodeSetParams_v2;
            DestroyGraph: cuGraphExecDestroy;
            LaunchGraph: cuGraphLaunch cuGraphLaunch_ptsz;
            WaitContext: cuCtxSynchronize;
            WaitGivenContext: cuCtxSynchronize_v2;
            WaitStream: cuStreamQuery cuStreamQuery_ptsz cuStreamSynchronize cuStreamSynchronize_ptsz;
            WaitEvent: cuEventQuery cuEventSynchronize;
            RecordEvent: cuEventRecord cuEventRecordWithFlags cuEventRecordWithFlags_ptsz cuEventRecord_ptsz;
            Query: cuCoredumpGetAttribute cuCoredumpGetAttributeGlobal cuCtxGetApiVersion cuCtxGetCacheConfig
                cuCtxGetCurrent cuCtxGetDevResource cuCtxGetDevice cuCtxGetDevice_v2 cuCtxGetExecAffinity
                cuCtxGetFlags cuCtxGetId cuCtxGetLimit cuCtxGetSharedMemConfig cuCtxGetStreamPriorityRange
                cuDeviceCanAccessPeer cuDeviceComputeCapability cuDeviceGet cuDeviceGetAttribute
                cuDeviceGetByPCIBusId cuDeviceGetCliqueCount cuDeviceGetCliqueInfo cuDeviceGetCount
                cuDeviceGetDefaultMemPool cuDeviceGetDevResource cuDeviceGetExecAffinitySupport
                cuDeviceGetFabricClusterUuid cuDeviceGetGraphMemAttribute cuDeviceGetHostAtomicCapabilities
                cuDeviceGetLuid cuDeviceGetMemPool cuDeviceGetName cuDeviceGetNvSciSyncAttributes
                cuDeviceGetP2PAtomicCapabilities cuDeviceGetP2PAttribute cuDeviceGetPCIBusId cuDeviceGetProperties
                cuDeviceGetTexture1DLinearMaxWidth cuDeviceGetUuid cuDeviceGetUuid_v2 cuDevicePrimaryCtxGetState
                cuDeviceTotalMem cuDeviceTotalMem_v2 cuFuncGetAttribute cuFuncGetName cuFuncGetParamCount
                cuFuncGetParamInfo cuFuncIsLoaded cuGLGetDevices cuGLGetDevices_v2 cuGraphExecGetId cuGraphGetId
                cuGraphNodeFindInClone cuGraphNodeGetContainingGraph cuGraphNodeGetLocalId cuGraphNodeGetToolsId
                cuGraphNodeGetType cuKernelGetAttribute cuKernelGetName cuKernelGetParamCount cuKernelGetParamInfo
                cuLogicalEndpointGetLimits cuLogicalEndpointQuery cuMemGetAccess cuMemGetAddressRange
                cuMemGetAddressRange_v2 cuMemGetAllocationGranularity cuMemGetAllocationPropertiesFromHandle
                cuMemGetDefaultMemPool cuMemGetHandleForAddressRange cuMemGetLocationInfo cuMemGetMemPool
                cuMemHostGetFlags cuMemRangeGetAttribute cuMemRangeGetAttributes cuMemRetainAllocationHandle
                cuModuleGetLoadingMode cuMulticastGetGranularity cuOccupancyAvailableDynamicSMemPerBlock
                cuOccupancyMaxActiveBlocksPerMultiprocessor cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
                cuOccupancyMaxActiveClusters cuOccupancyMaxPotentialBlockSize
                cuOccupancyMaxPotentialBlockSizeWithFlags cuOccupancyMaxPotentialClusterSize cuPointerGetAttribute
                cuPointerGetAttributes cuStreamGetCaptureInfo cuStreamGetCaptureInfo_ptsz cuStreamGetCaptureInfo_v2
                cuStreamGetCaptureInfo_v2_ptsz cuStreamGetCaptureInfo_v3 cuStreamGetCaptureInfo_v3_ptsz
                cuStreamGetDevResource cuStreamGetDevResource_ptsz cuStreamGetGreenCtx cuStreamIsCapturing
                cuStreamIsCapturing_ptsz cuVDPAUGetDevice;
            Other: cuArray3DCreate cuArray3DCreate_v2 cuArray3DGetDescriptor cuArray3DGetDescriptor_v2 cuArrayCreate
                cuArrayCreate_v2 cuArrayDestroy cuArrayGetDescriptor cuArrayGetDescriptor_v2
                cuArrayGetMemoryRequirements cuArrayGetPlane cuArrayGetSparseProperties cuCoredumpSetAttribute
                cuCoredumpSetAttributeGlobal cuCtxAttach cuCtxCreate cuCtxCreate_v2 cuCtxCreate_v3 cuCtxCreate_v4
                cuCtxDetach cuCtxDisablePeerAccess cuCtxFromGreenCtx cuCtxPopCurrent cuCtxPopCurrent_v2
                cuCtxPushCurrent cuCtxPushCurrent_v2 cuCtxRecordEvent cuCtxResetPersistingL2Cache
                cuCtxSetCacheConfig cuCtxSetCurrent cuCtxSetFlags cuCtxSetLimit cuCtxSetSharedMemConfig
                cuCtxWaitEvent cuDestroyExternalMemory cuDestroyExternalSemaphore cuDevResourceGenerateDesc
                cuDevSmResourceSplit cuDevSmResourceSplitByCount cuDeviceGraphMemTrim cuDevicePrimaryCtxRetain
                cuDevicePrimaryCtxSetFlags cuDevicePrimaryCtxSetFlags_v2 cuDeviceRegisterAsyncNotification
                cuDeviceSetGraphMemAttribute cuDeviceSetMemPool cuDeviceUnregisterAsyncNotification cuEventCreate
                cuEventDestroy cuEventDestroy_v2 cuEventElapsedTime cuEventElapsedTime_v2
                cuExternalMemoryGetMappedMipmappedArray cuFlushGPUDirectRDMAWrites cuFuncGetModule cuFuncLoad
                cuFuncSetAttribute cuFuncSetBlockShape cuFuncSetCacheConfig cuFuncSetSharedMemConfig
                cuFuncSetSharedSize cuGLCtxCreate cuGLCtxCreate_v2 cuGLInit cuGraphAddBatchMemOpNode
                cuGraphAddChildGraphNode cuGraphAddDependencies cuGraphAddDependencies_v2 cuGraphAddEmptyNode
                cuGraphAddEventRecordNode cuGraphAddEventWaitNode cuGraphAddExternalSemaphoresSignalNode
                cuGraphAddExternalSemaphoresWaitNode cuGraphAddHostNode cuGraphAddMemAllocNode cuGraphAddMemFreeNode
                cuGraphAddMemcpyNode cuGraphAddMemsetNode cuGraphAddNode cuGraphAddNode_v2 cuGraphAddNode_v3
                cuGraphBatchMemOpNodeGetParams cuGraphBatchMemOpNodeSetParams cuGraphChildGraphNodeGetGraph
                cuGraphClone cuGraphConditionalHandleCreate cuGraphCreate cuGraphDebugDotPrint cuGraphDestroy
                cuGraphDestroyNode cuGraphEventRecordNodeGetEvent cuGraphEventRecordNodeSetEvent
                cuGraphEventWaitNodeGetEvent cuGraphEventWaitNodeSetEvent cuGraphExecBatchMemOpNodeSetParams
                cuGraphExecChildGraphNodeSetParams cuGraphExecEventRecordNodeSetEvent
                cuGraphExecEventWaitNodeSetEvent cuGraphExecExternalSemaphoresSignalNodeSetParams
                cuGraphExecExternalSemaphoresWaitNodeSetParams cuGraphExecGetFlags cuGraphExecHostNodeSetParams
                cuGraphExecMemcpyNodeSetParams cuGraphExecMemsetNodeSetParams cuGraphExecNodeSetParams
                cuGraphExternalSemaphoresSignalNodeGetParams cuGraphExternalSemaphoresSignalNodeSetParams
                cuGraphExternalSemaphoresWaitNodeGetParams cuGraphExternalSemaphoresWaitNodeSetParams
                cuGraphGetEdges cuGraphGetEdges_v2 cuGraphGetNodes cuGraphGetRootNodes cuGraphHostNodeGetParams
                cuGraphHostNodeSetParams cuGraphKernelNodeCopyAttributes cuGraphKernelNodeGetAttribute
                cuGraphKernelNodeGetParams cuGraphKernelNodeGetParams_v2 cuGraphKernelNodeSetAttribute
                cuGraphKernelNodeSetParams cuGraphKernelNodeSetParams_v2 cuGraphMemAllocNodeGetParams
                cuGraphMemFreeNodeGetParams cuGraphMemcpyNodeGetParams cuGraphMemcpyNodeSetParams
                cuGraphMemsetNodeGetParams cuGraphMemsetNodeSetParams cuGraphNodeGetDependencies
                cuGraphNodeGetDependencies_v2 cuGraphNodeGetDependentNodes cuGraphNodeGetDependentNodes_v2
                cuGraphNodeGetEnabled cuGraphNodeGetParams cuGraphNodeSetEnabled cuGraphNodeSetParams
                cuGraphNodeSetParams_v2 cuGraphReleaseUserObject cuGraphRemoveDependencies
                cuGraphRemoveDependencies_v2 cuGraphRetainUserObject cuGraphUpload cuGraphUpload_ptsz
                cuGraphicsEGLRegisterImage cuGraphicsGLRegisterBuffer cuGraphicsGLRegisterImage
                cuGraphicsMapResources cuGraphicsMapResources_ptsz cuGraphicsResourceGetMappedEglFrame
                cuGraphicsResourceGetMappedMipmappedArray cuGraphicsResourceGetMappedPointer
                cuGraphicsResourceGetMappedPointer_v2 cuGraphicsResourceSetMapFlags cuGraphicsResourceSetMapFlags_v2
                cuGraphicsSubResourceGetMappedArray cuGraphicsUnmapResources cuGraphicsUnmapResources_ptsz
                cuGraphicsUnregisterResource cuGraphicsVDPAURegisterOutputSurface
                cuGraphicsVDPAURegisterVideoSurface cuGreenCtxCreate cuGreenCtxDestroy cuGreenCtxGetDevResource
                cuGreenCtxGetId cuGreenCtxRecordEvent cuGreenCtxStreamCreate cuGreenCtxWaitEvent
                cuImportExternalMemory cuImportExternalSemaphore cuIpcGetEventHandle cuIpcGetMemHandle
                cuIpcOpenEventHandle cuKernelGetFunction cuKernelGetLibrary cuKernelSetAttribute
                cuKernelSetCacheConfig cuLaunch cuLaunchCooperativeKernelMultiDevice cuLaunchGrid cuLaunchGridAsync
                cuLaunchHostFunc cuLaunchHostFunc_ptsz cuLaunchHostFunc_v2 cuLaunchHostFunc_v2_ptsz
                cuLibraryEnumerateKernels cuLibraryGetKernelCount cuLibraryGetModule cuLibraryGetUnifiedFunction
                cuLinkAddData cuLinkAddData_v2 cuLinkAddFile cuLinkAddFile_v2 cuLinkComplete cuLinkCreate
                cuLinkCreate_v2 cuLinkDestroy cuLogicalEndpointAddDevice cuLogicalEndpointBindAddr
                cuLogicalEndpointBindMem cuLogicalEndpointCreate cuLogicalEndpointDestroy cuLogicalEndpointExport
                cuLogicalEndpointIdRelease cuLogicalEndpointIdReserve cuLogicalEndpointImport
                cuLogicalEndpointUnbind cuMemAddressFree cuMemAddressReserve cuMemAdvise cuMemAdvise_v2 cuMemAlloc
                cuMemAllocHost cuMemAllocPitch cuMemBatchDecompressAsync cuMemBatchDecompressAsync_ptsz
                cuMemDiscardAndPrefetchBatchAsync cuMemDiscardAndPrefetchBatchAsync_ptsz cuMemDiscardBatchAsync
                cuMemDiscardBatchAsync_ptsz cuMemExportToShareableHandle cuMemFree cuMemGetInfo cuMemGetInfo_v2
                cuMemHostGetDevicePointer cuMemHostGetDevicePointer_v2 cuMemImportFromShareableHandle
                cuMemMapArrayAsync cuMemMapArrayAsync_ptsz cuMemPoolExportPointer cuMemPoolExportToShareableHandle
                cuMemPoolGetAccess cuMemPoolImportFromShareableHandle cuMemPrefetchAsync cuMemPrefetchAsync_ptsz
                cuMemPrefetchAsync_v2 cuMemPrefetchAsync_v2_ptsz cuMemPrefetchBatchAsync
                cuMemPrefetchBatchAsync_ptsz cuMemRelease cuMemSetAccess cuMemSetMemPool cuMipmappedArrayCreate
                cuMipmappedArrayDestroy cuMipmappedArrayGetLevel cuMipmappedArrayGetMemoryRequirements
                cuMipmappedArrayGetSparseProperties cuModuleEnumerateFunctions cuModuleGetFunctionCount
                cuModuleGetGlobal cuModuleGetSurfRef cuModuleGetTexRef cuMulticastAddDevice cuMulticastBindAddr
                cuMulticastBindAddr_v2 cuMulticastBindMem cuMulticastBindMem_v2 cuMulticastCreate cuMulticastUnbind
                cuParamSetSize cuParamSetTexRef cuParamSetf cuParamSeti cuParamSetv cuPointerSetAttribute
                cuProfilerInitialize cuProfilerStart cuProfilerStop cuSignalExternalSemaphoresAsync
                cuSignalExternalSemaphoresAsync_ptsz cuStreamAddCallback cuStreamAddCallback_ptsz
                cuStreamAttachMemAsync cuStreamAttachMemAsync_ptsz cuStreamBatchMemOp cuStreamBatchMemOp_ptsz
                cuStreamBatchMemOp_v2 cuStreamBatchMemOp_v2_ptsz cuStreamCopyAttributes cuStreamCopyAttributes_ptsz
                cuStreamCreate cuStreamCreateWithPriority cuStreamDestroy cuStreamDestroy_v2 cuStreamGetAttribute
                cuStreamGetAttribute_ptsz cuStreamGetCtx cuStreamGetCtx_ptsz cuStreamGetCtx_v2
                cuStreamGetCtx_v2_ptsz cuStreamGetDevice cuStreamGetDevice_ptsz cuStreamGetFlags
                cuStreamGetFlags_ptsz cuStreamGetId cuStreamGetId_ptsz cuStreamGetPriority cuStreamGetPriority_ptsz
                cuStreamSetAttribute cuStreamSetAttribute_ptsz cuStreamUpdateCaptureDependencies
                cuStreamUpdateCaptureDependencies_ptsz cuStreamUpdateCaptureDependencies_v2
                cuStreamUpdateCaptureDependencies_v2_ptsz cuStreamWaitEvent cuStreamWaitEvent_ptsz
                cuStreamWaitValue32 cuStreamWaitValue32_ptsz cuStreamWaitValue32_v2 cuStreamWaitValue32_v2_ptsz
                cuStreamWaitValue64 cuStreamWaitValue64_ptsz cuStreamWaitValue64_v2 cuStreamWaitValue64_v2_ptsz
                cuStreamWriteValue32 cuStreamWriteValue32_ptsz cuStreamWriteValue32_v2 cuStreamWriteValue32_v2_ptsz
                cuStreamWriteValue64 cuStreamWriteValue64_ptsz cuStreamWriteValue64_v2 cuStreamWriteValue64_v2_ptsz
                cuSurfObjectCreate cuSurfObjectDestroy cuSurfObjectGetResourceDesc cuSurfRefGetArray
                cuSurfRefSetArray cuTensorMapEncodeIm2col cuTensorMapEncodeIm2colWide cuTensorMapEncodeTiled
                cuTensorMapReplaceAddress cuTensorMapSetAllocationClass cuTexObjectCreate cuTexObjectDestroy
                cuTexObjectGetResourceDesc cuTexObjectGetResourceViewDesc cuTexObjectGetTextureDesc cuTexRefCreate
                cuTexRefDestroy cuTexRefGetAddress cuTexRefGetAddressMode cuTexRefGetAddress_v2 cuTexRefGetArray
                cuTexRefGetBorderColor cuTexRefGetFilterMode cuTexRefGetFlags cuTexRefGetFormat
                cuTexRefGetMaxAnisotropy cuTexRefGetMipmapFilterMode cuTexRefGetMipmapLevelBias
                cuTexRefGetMipmapLevelClamp cuTexRefGetMipmappedArray cuTexRefSetAddress cuTexRefSetAddress2D
                cuTexRefSetAddress2D_v2 cuTexRefSetAddress2D_v3 cuTexRefSetAddressMode cuTexRefSetAddress_v2
                cuTexRefSetArray cuTexRefSetBorderColor cuTexRefSetFilterMode cuTexRefSetFlags cuTexRefSetFormat
                cuTexRefSetMaxAnisotropy cuTexRefSetMipmapFilterMode cuTexRefSetMipmapLevelBias
                cuTexRefSetMipmapLevelClamp cuTexRefSetMipmappedArray cuThreadExchangeStreamCaptureMode
                cuUserObjectCreate cuUserObjectRelease cuUserObjectRetain cuVDPAUCtxCreate cuVDPAUCtxCreate_v2
                cuWaitExternalSemaphoresAsync cuWaitExternalSemaphoresAsync_ptsz;
        }
    };
}
