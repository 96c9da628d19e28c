//! Which variant of a call `cuGetProcAddress` gives a program that was built for some version of CUDA.

use crate::Call;

/// The table has every variant up to this version of CUDA.
pub const NEWEST_KNOWN: u32 = 13050;

/// The `_v2` calls that are not listed came with 64-bit pointers.
const WIDE_POINTERS: u32 = 3020;

/// The version of CUDA that brought each later variant, as `cudaTypedefs.h` has it.
const INTRODUCED: &[(u32, &str)] = &[
    (4000, "cuCtxDestroy_v2 cuCtxPopCurrent_v2 cuCtxPushCurrent_v2 cuEventDestroy_v2 cuStreamDestroy_v2"),
    (4010, "cuTexRefSetAddress2D_v3"),
    (6050, "cuGLGetDevices_v2 cuGraphicsResourceSetMapFlags_v2 cuMemHostRegister_v2"),
    (6050, "cuLinkAddData_v2 cuLinkAddFile_v2 cuLinkCreate_v2"),
    (10010, "cuStreamBeginCapture_v2"),
    (11000, "cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxReset_v2 cuDevicePrimaryCtxSetFlags_v2"),
    (11000, "cuGraphInstantiate_v2 cuIpcOpenMemHandle_v2"),
    (11030, "cuStreamGetCaptureInfo_v2"),
    (11040, "cuCtxCreate_v3 cuDeviceGetUuid_v2"),
    (11070, "cuStreamBatchMemOp_v2 cuStreamWaitValue32_v2 cuStreamWaitValue64_v2"),
    (11070, "cuStreamWriteValue32_v2 cuStreamWriteValue64_v2"),
    (12000, "cuGetProcAddress_v2 cuGraphAddKernelNode_v2 cuGraphExecKernelNodeSetParams_v2 cuGraphExecUpdate_v2"),
    (12000, "cuGraphKernelNodeGetParams_v2 cuGraphKernelNodeSetParams_v2"),
    (12020, "cuMemAdvise_v2 cuMemPrefetchAsync_v2"),
    (12030, "cuGraphAddDependencies_v2 cuGraphAddNode_v2 cuGraphGetEdges_v2 cuGraphRemoveDependencies_v2"),
    (12030, "cuGraphNodeGetDependencies_v2 cuGraphNodeGetDependentNodes_v2"),
    (12030, "cuStreamGetCaptureInfo_v3 cuStreamUpdateCaptureDependencies_v2"),
    (12050, "cuCtxCreate_v4 cuStreamGetCtx_v2"),
    (12080, "cuEventElapsedTime_v2"),
    (13000, "cuCtxGetDevice_v2 cuCtxSynchronize_v2 cuMemcpy3DBatchAsync_v2 cuMemcpyBatchAsync_v2"),
    (13010, "cuLaunchHostFunc_v2 cuMulticastBindAddr_v2 cuMulticastBindMem_v2"),
    (13040, "cuGraphAddNode_v3 cuGraphNodeSetParams_v2"),
];

impl Call {
    /// The first version of CUDA in which its name means this variant. Zero for a call's first variant.
    pub fn since(self) -> u32 {
        let plain = self.symbol().trim_end_matches("_ptsz").trim_end_matches("_ptds");
        let listed = INTRODUCED.iter().find(|(_, symbols)| symbols.split(' ').any(|symbol| symbol == plain));
        listed.map_or(if plain == self.name() { 0 } else { WIDE_POINTERS }, |(version, _)| *version)
    }

    /// The last version of CUDA in which its name is known to mean this variant.
    pub fn until(self) -> u32 {
        let later = named(self.name()).map(Call::since).filter(|since| *since > self.since());
        later.min().map_or(NEWEST_KNOWN, |since| since - 1)
    }
}

/// The variants of the call that a program's source names so.
pub fn named(name: &str) -> impl Iterator<Item = Call> {
    Call::all().filter(move |call| call.symbol().starts_with(name) && call.name() == name)
}

/// The variant that a look-up means, of those that the driver `has`.
pub fn choose(name: &str, version: u32, per_thread_stream: bool, has: impl Fn(Call) -> bool) -> Option<Call> {
    let suits = |call: &Call| call.since() <= version && (per_thread_stream || !call.per_thread_stream()) && has(*call);
    named(name).filter(suits).max_by_key(|call| (call.since(), call.per_thread_stream()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_look_up_means_the_newest_variant_that_the_program_knows() {
        let any = |name, version, per_thread| choose(name, version, per_thread, |_| true);
        assert_eq!(any("cuLaunchHostFunc", 13000, true), Some(Call::cuLaunchHostFunc_ptsz));
        assert_eq!(any("cuLaunchHostFunc", 13010, false), Some(Call::cuLaunchHostFunc_v2));
        assert_eq!(any("cuMemAlloc", 12000, true), Some(Call::cuMemAlloc_v2));
        assert_eq!(any("cuMemAlloc_v2", 12000, false), None);
        assert_eq!([Call::cuCtxCreate_v3, Call::cuCtxCreate_v4].map(Call::until), [12049, NEWEST_KNOWN]);
    }
}
