//! The calls that culprit makes itself, with their C signatures.

use crate::Code;
use crate::types::*;
use std::ffi::{CStr, c_char, c_void};

pub type LogCallback = extern "C" fn(user: *mut c_void, level: i32, message: *const u8, length: usize);

/// Makes a call that answers through a pointer, and returns the answer.
pub fn answer<T: Default>(call: impl FnOnce(*mut T) -> Result<(), Code>) -> Result<T, Code> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

/// Many callers can do without a call, and drop its error.
#[cold]
fn log_failure(call: &str, code: Code) {
    log::debug!("culprit's own {call} gave {code}");
}

macro_rules! driver {
    ($($name:ident($($argument:ident: $type:ty),*);)+) => {
        /// A loaded driver. A call that this driver is too old to have returns [`Code::NOT_SUPPORTED`].
        ///
        /// Each method is the C function of its name, and is as safe as the CUDA documentation says.
        #[allow(non_snake_case)]
        pub struct Driver {
            /// Is given each call's name before it is made, and gives a value for the second to be given after it.
            pub around: (fn(&str) -> u32, fn(u32)),
            $($name: Option<unsafe extern "C" fn($($type),*) -> Code>,)+
        }

        #[allow(non_snake_case, clippy::missing_safety_doc, clippy::too_many_arguments)]
        impl Driver {
            /// # Safety
            /// `resolve` gives null or the driver's function of that name, which stays loaded.
            pub unsafe fn new(resolve: impl Fn(&CStr) -> *mut c_void) -> Self {
                let find = |name: &str| CStr::from_bytes_with_nul(name.as_bytes()).map_or(std::ptr::null_mut(), &resolve);
                Self {
                    around: (|_| 0, |_| {}),
                    // SAFETY: the caller answers for the address, and null becomes `None`.
                    $($name: unsafe {
                        std::mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($type),*) -> Code>>(
                            find(concat!(stringify!($name), "\0")),
                        )
                    },)+
                }
            }

            $(#[inline] pub unsafe fn $name(&self, $($argument: $type),*) -> Result<(), Code> {
                let before = self.around.0(stringify!($name));
                // SAFETY: the caller keeps the C function's contract.
                let code = self.$name.map_or(Code::NOT_SUPPORTED, |call| unsafe { call($($argument),*) });
                self.around.1(before);
                code.ok().inspect_err(|code| log_failure(stringify!($name), *code))
            })+
        }
    };
}

driver! {
    cuInit(flags: u32);
    cuDriverGetVersion(version: *mut i32);
    cuGetErrorString(code: Code, text: *mut *const c_char);
    cuLogsRegisterCallback(callback: LogCallback, user: *mut c_void, handle: *mut Handle);
    cuCoredumpSetAttributeGlobal(attribute: i32, value: *const c_void, bytes: *mut usize);

    cuDeviceGetCount(count: *mut i32);
    cuDeviceGetName(name: *mut c_char, capacity: i32, device: Ordinal);
    cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: Ordinal);
    cuDeviceGetAttribute(value: *mut i32, attribute: i32, device: Ordinal);
    cuDeviceTotalMem_v2(bytes: *mut u64, device: Ordinal);
    cuDeviceGetMemPool(pool: *mut Handle, device: Ordinal);
    cuDeviceGetDefaultMemPool(pool: *mut Handle, device: Ordinal);
    cuDevicePrimaryCtxRetain(context: *mut Handle, device: Ordinal);
    cuDevicePrimaryCtxRelease_v2(device: Ordinal);
    cuDevicePrimaryCtxGetState(device: Ordinal, flags: *mut u32, active: *mut i32);

    cuCtxGetCurrent(context: *mut Handle);
    cuCtxSetCurrent(context: Handle);
    cuCtxPushCurrent_v2(context: Handle);
    cuCtxPopCurrent_v2(context: *mut Handle);
    cuCtxGetDevice(device: *mut Ordinal);
    cuCtxGetStreamPriorityRange(least: *mut i32, greatest: *mut i32);
    cuCtxSynchronize();

    cuStreamCreateWithPriority(stream: *mut Handle, flags: u32, priority: i32);
    cuStreamGetCtx(stream: Handle, context: *mut Handle);
    cuStreamGetFlags(stream: Handle, flags: *mut u32);
    cuStreamIsCapturing(stream: Handle, status: *mut u32);
    cuStreamQuery(stream: Handle);
    cuStreamSynchronize(stream: Handle);
    cuStreamWriteValue32_v2(stream: Handle, address: Address, value: u32, flags: u32);
    cuThreadExchangeStreamCaptureMode(mode: *mut i32);

    cuCtxGetLimit(bytes: *mut usize, limit: u32);
    cuCtxSetLimit(limit: u32, bytes: usize);
    cuEventCreate(event: *mut Handle, flags: u32);
    cuEventRecord(event: Handle, stream: Handle);
    cuEventQuery(event: Handle);
    cuEventSynchronize(event: Handle);
    cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32);
    cuEventDestroy_v2(event: Handle);

    cuModuleLoadDataEx(module: *mut Handle, image: *const u8, count: u32, options: *const u32, values: *mut usize);
    cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    cuModuleGetGlobal_v2(address: *mut Address, bytes: *mut usize, module: Handle, name: *const c_char);
    cuModuleUnload(module: Handle);
    cuFuncGetModule(module: *mut Handle, function: Handle);
    cuFuncSetAttribute(function: Handle, attribute: i32, value: i32);
    cuLibraryGetKernel(kernel: *mut Handle, library: Handle, name: *const c_char);
    cuKernelGetLibrary(library: *mut Handle, kernel: Handle);
    cuModuleLoadData(module: *mut Handle, image: *const c_void);
    cuLaunchKernel(
        function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32, shared_bytes: u32,
        stream: Handle, arguments: *const *const c_void, extra: *const usize
    );
    cuLaunchCooperativeKernel(
        function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32, shared_bytes: u32,
        stream: Handle, arguments: *const *const c_void
    );
    cuLinkCreate_v2(count: u32, options: *const u32, values: *mut usize, linker: *mut Handle);
    cuLinkAddData_v2(
        linker: Handle, kind: u32, input: *const u8, bytes: usize, name: *const c_char, count: u32,
        options: *const u32, values: *mut usize
    );
    cuLinkComplete(linker: Handle, image: *mut usize, bytes: *mut usize);
    cuFuncGetName(name: *mut *const c_char, function: Handle);
    cuFuncGetParamInfo(function: Handle, index: usize, offset: *mut usize, bytes: *mut usize);
    cuFuncGetAttribute(value: *mut i32, attribute: i32, function: Handle);
    cuKernelGetName(name: *mut *const c_char, kernel: Handle);
    cuKernelGetParamInfo(kernel: Handle, index: usize, offset: *mut usize, bytes: *mut usize);
    cuKernelGetFunction(function: *mut Handle, kernel: Handle);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: *mut i32, function: Handle, threads: i32, shared: usize);

    cuGraphGetNodes(graph: Handle, nodes: *mut Handle, count: *mut usize);
    cuGraphNodeGetType(node: Handle, kind: *mut u32);
    cuGraphKernelNodeGetParams(node: Handle, parameters: *mut KernelNode);
    cuGraphKernelNodeGetParams_v2(node: Handle, parameters: *mut KernelNodeV2);
    cuGraphNodeGetDependencies(node: Handle, nodes: *mut Handle, count: *mut usize);
    cuGraphNodeGetDependencies_v2(node: Handle, nodes: *mut Handle, edges: *mut u64, count: *mut usize);
    cuGraphMemcpyNodeGetParams(node: Handle, parameters: *mut Copy3D);
    cuGraphMemsetNodeGetParams(node: Handle, parameters: *mut FillNode);
    cuGraphEventRecordNodeGetEvent(node: Handle, event: *mut Handle);
    cuGraphEventWaitNodeGetEvent(node: Handle, event: *mut Handle);
    cuGraphKernelNodeSetParams(node: Handle, parameters: *const KernelNode);
    cuGraphKernelNodeSetParams_v2(node: Handle, parameters: *const KernelNodeV2);
    cuGraphChildGraphNodeGetGraph(node: Handle, graph: *mut Handle);

    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemGetAddressRange_v2(start: *mut Address, bytes: *mut usize, address: Address);
    cuMemAlloc_v2(address: *mut Address, bytes: usize);
    cuMemFree_v2(address: Address);
    cuMemcpyHtoDAsync_v2(destination: Address, source: *const u8, bytes: usize, stream: Handle);
    cuMemcpyHtoD_v2(destination: Address, source: *const u8, bytes: usize);
    cuMemcpyDtoD_v2(destination: Address, source: Address, bytes: usize);
    cuMemsetD8_v2(address: Address, value: u8, count: usize);
    cuMemsetD32_v2(address: Address, value: u32, count: usize);
    cuMemcpyDtoH_v2(destination: *mut u8, source: Address, bytes: usize);
    cuMemcpyDtoHAsync_v2(destination: *mut u8, source: Address, bytes: usize, stream: Handle);
    cuMemHostUnregister(start: *mut c_void);
    cuMemsetD32Async(address: Address, value: u32, count: usize, stream: Handle);
    cuMemHostAlloc(address: *mut Address, bytes: usize, flags: u32);
    cuMemFreeHost(address: Address);
    cuMemHostRegister_v2(start: *mut c_void, bytes: usize, flags: u32);
    cuMemHostGetDevicePointer_v2(address: *mut Address, host: *mut c_void, flags: u32);
    cuPointerGetAttribute(value: *mut c_void, attribute: i32, address: Address);

    cuIpcGetMemHandle(token: *mut ShareToken, address: Address);
    cuIpcOpenMemHandle_v2(address: *mut Address, token: ShareToken, flags: u32);

    cuMemAddressReserve(address: *mut Address, bytes: usize, alignment: usize, wanted: Address, flags: u64);
    cuMemMap(address: Address, bytes: usize, offset: usize, physical: Handle, flags: u64);
    cuMemGetAllocationGranularity(bytes: *mut usize, properties: *const PhysicalProperties, option: u32);
    cuMemCreate(physical: *mut Handle, bytes: usize, properties: *const PhysicalProperties, flags: u64);
    cuMemUnmap(address: Address, bytes: usize);
    cuMemAddressFree(address: Address, bytes: usize);
    cuMemSetAccess(address: Address, bytes: usize, access: *const Access, count: usize);
    cuMemRetainAllocationHandle(physical: *mut Handle, address: Address);
    cuMemGetAllocationPropertiesFromHandle(properties: *mut PhysicalProperties, physical: Handle);
    cuMemRelease(physical: Handle);
    cuMemExportToShareableHandle(descriptor: *mut i32, physical: Handle, kind: u32, flags: u64);
    cuMemImportFromShareableHandle(physical: *mut Handle, descriptor: usize, kind: u32);

    cuMemPoolCreate(pool: *mut Handle, properties: *const PoolProperties);
    cuMemPoolGetAttribute(pool: Handle, attribute: u32, value: *mut u64);
    cuMemPoolSetAccess(pool: Handle, access: *const Access, count: usize);
    cuMemAllocFromPoolAsync(address: *mut Address, bytes: usize, pool: Handle, stream: Handle);
    cuMemPoolExportToShareableHandle(descriptor: *mut i32, pool: Handle, kind: u32, flags: u64);
    cuMemPoolImportFromShareableHandle(pool: *mut Handle, descriptor: usize, kind: u32, flags: u64);
    cuMemPoolExportPointer(token: *mut ShareToken, address: Address);
    cuMemPoolImportPointer(address: *mut Address, pool: Handle, token: *const ShareToken);
}
