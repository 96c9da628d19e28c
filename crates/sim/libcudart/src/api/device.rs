//! Choosing, configuring and resetting devices.

use crate::boundary::{In, LAST_ERROR, Out};
use crate::{Result, context, driver, require};
use culprit_cuda_abi::types::Ordinal;
use culprit_cuda_abi::{Code, answer};

/// `cudaDeviceMapHost`, which is always in force, and which a primary context does not take.
const MAP_HOST: u32 = 8;
const ALL_FLAGS: u32 = 0xff;
const SCHEDULE_MASK: u32 = 7;
const INIT_FLAGS_ARE_VALID: u32 = 1;

fn set_flags(device: Ordinal, flags: u32) -> Result {
    require(flags <= ALL_FLAGS && (flags & SCHEDULE_MASK).count_ones() <= 1)?;
    cu!(cuDevicePrimaryCtxSetFlags_v2(device, flags & !MAP_HOST))
}

exports! {
    fn [cudaGetDeviceCount](out: Out<i32>) {
        out.set(0)?;
        driver::start()?;
        cu!(cuDeviceGetCount(out))
    }

    fn [cudaGetDevice](out: Out<Ordinal>) {
        out.set(context::device()?)
    }

    fn [cudaSetDevice](device: Ordinal) {
        context::select(device).map(drop)
    }

    fn [cudaInitDevice](device: Ordinal, device_flags: u32, flags: u32) {
        require(flags <= INIT_FLAGS_ARE_VALID)?;
        context::primary(device)?;
        if flags == INIT_FLAGS_ARE_VALID { set_flags(device, device_flags) } else { Ok(()) }
    }

    /// No simulated device is ever busy, so the first of the list is the one.
    fn [cudaSetValidDevices](devices: In<Ordinal>, count: i32) {
        require(count >= 0)?;
        driver::start()?;
        (0..count as usize).try_for_each(|index| cu!(cuDeviceGet(&mut 0, devices.at(index)?)))?;
        context::PREFERRED.set(if count == 0 { 0 } else { devices.get()? });
        Ok(())
    }

    fn [cudaSetDeviceFlags](flags: u32) {
        set_flags(context::device()?, flags)
    }

    fn [cudaGetDeviceFlags](out: Out<u32>) {
        let device = context::device()?;
        out.set(answer::<u32>(|flags| cu!(cuDevicePrimaryCtxGetState(device, flags, &mut 0)))? | MAP_HOST)
    }

    fn [cudaDeviceReset cudaThreadExit]() {
        context::reset()?;
        LAST_ERROR.set(Code::SUCCESS);
        Ok(())
    }

    fn [cudaDeviceEnablePeerAccess](peer: Ordinal, flags: u32) {
        context::bind()?;
        cu!(cuCtxEnablePeerAccess(context::primary(peer)?, flags))
    }

    fn [cudaDeviceDisablePeerAccess](peer: Ordinal) {
        context::bind()?;
        cu!(cuCtxDisablePeerAccess(context::primary(peer)?))
    }
}

forward! {
    after driver::start:
    [cudaDeviceGetAttribute] = cuDeviceGetAttribute(out, attribute, device);
    [cudaDeviceGetPCIBusId] = cuDeviceGetPCIBusId(out, capacity, device);
    [cudaDeviceGetByPCIBusId] = cuDeviceGetByPCIBusId(out, id);
    [cudaDeviceCanAccessPeer] = cuDeviceCanAccessPeer(out, device, peer);
    [cudaDeviceGetP2PAttribute] = cuDeviceGetP2PAttribute(out, attribute, device, peer);
}

forward! {
    [cudaDeviceSynchronize cudaThreadSynchronize] = cuCtxSynchronize();
    [cudaDeviceGetLimit cudaThreadGetLimit] = cuCtxGetLimit(out, limit);
    [cudaDeviceSetLimit cudaThreadSetLimit] = cuCtxSetLimit(limit, value);
    [cudaDeviceGetCacheConfig cudaThreadGetCacheConfig] = cuCtxGetCacheConfig(out);
    [cudaDeviceSetCacheConfig cudaThreadSetCacheConfig] = cuCtxSetCacheConfig(preference);
    [cudaDeviceGetSharedMemConfig] = cuCtxGetSharedMemConfig(out);
    [cudaDeviceSetSharedMemConfig] = cuCtxSetSharedMemConfig(banks);
    [cudaDeviceGetStreamPriorityRange] = cuCtxGetStreamPriorityRange(least, greatest);
    [cudaCtxResetPersistingL2Cache] = cuCtxResetPersistingL2Cache();
}
