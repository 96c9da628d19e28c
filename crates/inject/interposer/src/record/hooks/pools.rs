//! Stream-ordered allocations.
//!
//! Only a pool created as exportable can be read from another process, and such a pool cannot be used in a capture.
//! So each of the program's pools gets an exportable pool with the same settings, which serves it outside captures.
//! An exportable pool gives memory back like any pool until it is exported, and that happens only after a fault.

use super::memory;
use crate::driver::{self, cuda};
use crate::invocation::Invocation;
use crate::process::Process;
use culprit_cuda_abi::types::*;
use culprit_cuda_abi::{Argument, Call, Code, Role, answer};
use culprit_journal::event::{Allocation, Event, Memory};
use culprit_os::sync::Mutex;
use std::collections::HashMap;

#[derive(Default)]
pub struct Pools(Mutex<HashMap<Handle, Pool>>);

#[derive(Clone, Copy, Default)]
struct Pool {
    device: Option<Ordinal>,
    /// Only a GPU writes its memory. The host writes that of a pool of host memory or of managed memory.
    is_on_device: bool,
    exportable: Option<Handle>,
    /// The exportable pool refused a setting that the pool took, so it serves no more allocations.
    diverged: bool,
}

impl Pools {
    /// For a pool of the program's, or an exportable pool.
    pub fn is_on_device(&self, handle: Handle) -> bool {
        self.0.lock().iter().any(|(own, pool)| pool.is_on_device && (*own == handle || pool.exportable == Some(handle)))
    }

    /// Default pools are never created by the program, so they are met here first.
    fn get(&self, handle: Handle) -> Pool {
        if let Some(pool) = self.0.lock().get(&handle) {
            return *pool;
        }
        // SAFETY: the pointers are to locals.
        let device = unsafe {
            let count = answer(|count| cuda().cuDeviceGetCount(count)).unwrap_or_default();
            let owns = |device: &Ordinal| answer(|pool| cuda().cuDeviceGetDefaultMemPool(pool, *device)) == Ok(handle);
            // The current device first, so that the others are not woken to be asked.
            driver::current_device().into_iter().chain(0..count).find(owns)
        };
        let Some(device) = device else { return Pool::default() };
        let location = Location::device(device);
        self.add(handle, PoolProperties { kind: ALLOCATION_TYPE_PINNED, location, ..Default::default() })
    }

    fn add(&self, handle: Handle, properties: PoolProperties) -> Pool {
        let device = (properties.location.kind == LOCATION_DEVICE).then_some(properties.location.id);
        let is_on_device = properties.kind == ALLOCATION_TYPE_PINNED
            && matches!(properties.location.kind, LOCATION_DEVICE | LOCATION_PART_OF_DEVICE);
        // A size limit would hold for each of the two apart.
        let wanted = is_on_device && device.is_some() && properties.handle_types == 0 && properties.max_bytes == 0;
        let settings = PoolProperties { handle_types: HANDLE_TYPE_FILE_DESCRIPTOR, ..properties };
        // SAFETY: the pointers are to locals.
        let create = || driver::relaxed(|| answer(|out| unsafe { cuda().cuMemPoolCreate(out, &settings) }).ok());
        let exportable = wanted.then(create).flatten();
        *self.0.lock().entry(handle).or_insert(Pool { device, is_on_device, exportable, diverged: false })
    }
}

pub fn allocate(process: &'static Process, invocation: &Invocation) -> Code {
    let [out, bytes, third, fourth, ..] = invocation.words;
    let names_pool = invocation.call.role() == Role::AllocFromPool;
    let stream = invocation.stream(if names_pool { fourth } else { third });
    let record = |memory, device: Option<Ordinal>| {
        // A pool's memory outlives contexts.
        let allocation = memory::here(invocation.output(), bytes, memory);
        let allocation = Allocation { context: 0, device: device.unwrap_or(allocation.device), ..allocation };
        if allocation.address != 0 {
            process.recorder.record(Some(invocation.call), Event::Allocated(allocation));
        }
    };
    let capturing = process.captures.includes(stream);
    let named = names_pool.then_some(third);
    let handle = if capturing { None } else { named.or_else(|| current_pool(stream)) };
    let pool = handle.map(|handle| process.pools.get(handle)).unwrap_or_default();
    if let Some(exportable) = pool.exportable.filter(|_| !pool.diverged)
        && from_pool(out, bytes, exportable, stream).is_ok()
    {
        record(Memory::Pool { pool: exportable }, pool.device);
        return Code::SUCCESS;
    }
    let memory = if capturing { Memory::Graph } else { Memory::Pool { pool: handle.unwrap_or_default() } };
    invocation.forward_then(|| record(memory, pool.device))
}

/// As a call of the program's, so that the checks pad it.
fn from_pool(out: u64, bytes: u64, pool: Handle, stream: Handle) -> Code {
    let mut words = [0; 16];
    words[..4].copy_from_slice(&[out, bytes, pool, stream]);
    // SAFETY: these are the program's own arguments, but for the pool.
    unsafe { Invocation::new(Call::cuMemAllocFromPoolAsync, words, [0.0; 2]) }.forward()
}

/// The pool that `cuMemAllocAsync` would use: the current one of the stream's device.
fn current_pool(stream: Handle) -> Option<Handle> {
    // SAFETY: the program is about to use this stream, and the pointers are to locals.
    unsafe {
        let context = answer(|context| cuda().cuStreamGetCtx(stream, context)).ok()?;
        let device = if context == driver::current_context() {
            driver::current_device()
        } else {
            driver::in_context(context, driver::current_device).ok()?
        };
        answer(|pool| cuda().cuDeviceGetMemPool(pool, device.ok_or(Code::INVALID_CONTEXT)?)).ok()
    }
}

pub fn free(process: &'static Process, invocation: &Invocation) -> Code {
    if process.captures.includes(invocation.own_stream()) {
        invocation.forward()
    } else {
        memory::release(process, invocation)
    }
}

pub fn create(process: &'static Process, invocation: &Invocation) -> Code {
    let code = invocation.forward();
    if let (true, Some(properties)) = (code.is_ok(), invocation.pointee(1)) {
        process.pools.add(invocation.output(), properties);
    }
    code
}

pub fn destroy(process: &'static Process, invocation: &Invocation) -> Code {
    let handle = invocation.get(Argument::Pool);
    // Taken out first, because another thread's next pool may get the same handle.
    let Some(pool) = process.pools.0.lock().remove(&handle) else { return invocation.forward() };
    let code = invocation.forward();
    if !code.is_ok() {
        process.pools.0.lock().insert(handle, pool);
    } else if let Some(exportable) = pool.exportable {
        // SAFETY: the exportable pool is a live pool. The driver keeps it until its last allocation is freed.
        unsafe { invocation.forward_with(0, exportable) };
    }
    code
}

pub fn configure(process: &'static Process, invocation: &Invocation) -> Code {
    let handle = invocation.get(Argument::Pool);
    let code = invocation.forward();
    if code.is_ok()
        && let Some(exportable) = process.pools.get(handle).exportable
        // SAFETY: the exportable pool is a live pool.
        && !unsafe { invocation.forward_with(0, exportable) }.is_ok()
    {
        process.pools.0.lock().entry(handle).and_modify(|pool| pool.diverged = true);
    }
    code
}

/// A pool's statistics include its exportable pool's. What it has in use leaves out what the checks add.
pub fn read(process: &'static Process, invocation: &Invocation) -> Code {
    let [handle, attribute, out, ..] = invocation.words;
    let code = invocation.forward();
    let exportable = process.pools.0.lock().get(&handle).and_then(|pool| pool.exportable);
    if code.is_ok() && pool_attribute::STATISTICS.contains(&(attribute as u32)) {
        // SAFETY: the exportable pool is a live pool.
        let ask = |pool| answer(|value| unsafe { cuda().cuMemPoolGetAttribute(pool, attribute as u32, value) }).ok();
        let checker = process.checker.as_ref().filter(|_| attribute as u32 == pool_attribute::USED_NOW);
        let less = checker.map_or(0, |checker| checker.overhead_in(&[handle, exportable.unwrap_or(handle)]));
        let (more, out) = (exportable.and_then(ask).unwrap_or_default(), out as *mut u64);
        // SAFETY: the driver has just written a 64-bit count there.
        unsafe { out.write_unaligned(out.read_unaligned().saturating_add(more).saturating_sub(less)) };
    }
    code
}
