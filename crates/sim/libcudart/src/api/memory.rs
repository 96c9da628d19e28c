//! Device and host allocations, and what is known about a pointer.

use crate::boundary::{Out, Word};
use crate::{Result, context, registry};
use culprit_cuda_abi::types::{Address, Ordinal, ShareToken};

const MEMORY_TYPE_MANAGED: u32 = 3;

/// Values of `CUpointer_attribute`: memory type, device, device pointer, host pointer, and whether it is managed.
const POINTER_ATTRIBUTES: [i32; 5] = [2, 9, 3, 4, 8];

/// `cudaPointerAttributes`, without the padding that CUDA 13 added.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct PointerAttributes {
    memory_type: u32,
    device: Ordinal,
    device_pointer: Address,
    host_pointer: Address,
}

/// The driver refuses to allocate nothing, where the runtime gives a null pointer.
pub fn allocate(out: Out<Address>, bytes: usize, call: impl FnOnce() -> Result) -> Result {
    context::bind()?;
    out.set(0)?;
    if bytes == 0 { Ok(()) } else { call() }
}

/// Freeing a null pointer is the customary way to start a context.
pub fn free(address: Address, call: impl FnOnce() -> Result) -> Result {
    context::bind()?;
    if address == 0 { Ok(()) } else { call() }
}

exports! {
    fn [cudaMalloc](out: Out<Address>, bytes: usize) {
        allocate(out, bytes, || cu!(cuMemAlloc_v2(out, bytes)))
    }

    fn [cudaMallocHost](out: Out<Address>, bytes: usize) {
        allocate(out, bytes, || cu!(cuMemHostAlloc(out, bytes, 0)))
    }

    fn [cudaHostAlloc](out: Out<Address>, bytes: usize, flags: u32) {
        allocate(out, bytes, || cu!(cuMemHostAlloc(out, bytes, flags)))
    }

    fn [cudaFree](address: Address) {
        free(address, || cu!(cuMemFree_v2(address)))
    }

    fn [cudaFreeHost](address: Address) {
        free(address, || cu!(cuMemFreeHost(address)))
    }

    fn [cudaGetSymbolAddress](out: Out<Address>, symbol: Address) {
        out.set(registry::variable(symbol)?.address)
    }

    fn [cudaGetSymbolSize](out: Out<usize>, symbol: Address) {
        out.set(registry::variable(symbol)?.bytes)
    }

    /// The plural driver call gives zeros for memory that it does not know, where the singular one fails.
    fn [cudaPointerGetAttributes](out: Out<PointerAttributes>, address: Address) {
        context::bind()?;
        let (mut found, mut is_managed) = (PointerAttributes::default(), 0_u32);
        let places: [*mut (); 5] = [
            (&raw mut found.memory_type).cast(),
            (&raw mut found.device).cast(),
            (&raw mut found.device_pointer).cast(),
            (&raw mut found.host_pointer).cast(),
            (&raw mut is_managed).cast(),
        ];
        cu!(cuPointerGetAttributes(places.len(), &POINTER_ATTRIBUTES, &places, address))?;
        if is_managed != 0 {
            found.memory_type = MEMORY_TYPE_MANAGED;
        }
        out.set(found)
    }

    fn [cudaIpcOpenMemHandle](out: Word, token: ShareToken, flags: u32) {
        context::bind()?;
        cu!(cuIpcOpenMemHandle_v2(out, token, flags))
    }
}

forward! {
    [cudaMemGetInfo] = cuMemGetInfo_v2(free, total);
    [cudaHostRegister] = cuMemHostRegister_v2(address, bytes, flags);
    [cudaHostUnregister] = cuMemHostUnregister(address);
    [cudaHostGetDevicePointer] = cuMemHostGetDevicePointer_v2(out, address, flags);
    [cudaHostGetFlags] = cuMemHostGetFlags(out, address);
    [cudaIpcGetMemHandle] = cuIpcGetMemHandle(out, address);
    [cudaIpcCloseMemHandle] = cuIpcCloseMemHandle(address);
}
