//! The start of CUDA in a process, and the end of its contexts.

use crate::driver::{self, cuda};
use crate::invocation::Invocation;
use crate::process::Process;
use crate::record::driver_log;
use crate::{agent, fault};
use culprit_cuda_abi::types::device_attribute::*;
use culprit_cuda_abi::types::{Handle, Ordinal};
use culprit_cuda_abi::{Argument, Code, Role, answer};
use culprit_journal::event::{Device, Event, Position, Session};
use culprit_journal::instrumenter::RequestKind;
use std::ffi::CStr;

pub fn initialise(process: &'static Process, invocation: &Invocation) -> Code {
    process.claims.start();
    // Other threads wait here: a context that one of them made now would have no core dumps.
    invocation.forward_then(|| process.started.call_once_force(|_| start(process)))
}

fn start(process: &'static Process) {
    // SAFETY: the pointers are to locals.
    let (version, count) =
        unsafe { (answer(|out| cuda().cuDriverGetVersion(out)), answer(|out| cuda().cuDeviceGetCount(out))) };
    let session = Session {
        driver_version: version.unwrap_or_default() as u32,
        devices: (0..count.unwrap_or_default()).map(describe).collect(),
        no_dump: process.dumps.enable(process).err(),
    };
    let first = session.devices.first().map(|device| device.architecture).filter(|_| process.checker.is_some());
    process.recorder.record(None, Event::Started(session));
    first.map(|architecture| process.instrumenter.ask(&Vec::new(), architecture, RequestKind::Started));
    (0..count.unwrap_or_default()).for_each(|device| process.managed.meet_device(device));
    driver_log::listen();
    fault::assertions::listen();
    fault::catch_crashes();
    crate::fault::threads::catch_quit();
    crate::checks::console::start(process);
    crate::record::fork::note_start(process);
    agent::start(process);
}

fn describe(device: Ordinal) -> Device {
    let get = |attribute| driver::device_attribute(device, attribute).unwrap_or(0) as u32;
    let mut name = [0u8; 256];
    // SAFETY: the pointers are to locals of the sizes that the calls expect.
    let uuid = unsafe {
        let _ = cuda().cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device);
        answer(|out| cuda().cuDeviceGetUuid_v2(out, device))
    };
    Device {
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
        uuid: uuid.unwrap_or_default(),
        architecture: get(CAPABILITY_MAJOR) * 10 + get(CAPABILITY_MINOR),
        multiprocessors: get(MULTIPROCESSORS),
        max_threads: get(MAX_THREADS_PER_BLOCK),
        max_block: MAX_BLOCK_DIMS.map(get),
        max_grid: MAX_GRID_DIMS.map(get),
        max_registers: get(MAX_REGISTERS_PER_BLOCK),
        max_shared_bytes: get(MAX_SHARED_MEMORY_OPT_IN),
        reaches_host_memory: get(PAGEABLE_MEMORY_ACCESS) != 0,
        shares_managed_memory: get(CONCURRENT_MANAGED_ACCESS) != 0,
        is_under_mps: get(MPS_ENABLED) != 0,
    }
}

pub fn enable_peer(process: &'static Process, invocation: &Invocation) -> Code {
    let code = invocation.forward();
    if let (true, Some(device)) = (code.is_ok(), driver::current_device()) {
        process.recorder.note(Some(invocation.call), Event::PeerEnabled { device });
    }
    code
}

pub fn destroy_context(process: &'static Process, invocation: &Invocation) -> Code {
    end_context(process, invocation, invocation.get(Argument::Context))
}

pub fn attach_context(process: &'static Process, invocation: &Invocation) -> Code {
    invocation.forward_then(|| process.attachments.lock().push(invocation.output()))
}

/// The last user to detach from a context destroys it, which is how PyCUDA does that.
pub fn detach_context(process: &'static Process, invocation: &Invocation) -> Code {
    let [context, ..] = invocation.words;
    if context == 0 || context != driver::current_context() {
        return invocation.forward();
    }
    let was_attached = process.attachments.lock().extract_if(.., |attached| *attached == context).next().is_some();
    if was_attached || driver::current_device().and_then(primary_context) == Some(context) {
        return invocation.forward();
    }
    end_context(process, invocation, context)
}

fn end_context(process: &'static Process, invocation: &Invocation, context: Handle) -> Code {
    fault::finish_work(process, Vec::from_iter(process.contexts.find(context)), Some(invocation.call));
    let since = process.recorder.position();
    process.contexts.remove(context);
    invocation.forward_then(|| forget(process, invocation, context, since))
}

pub fn end_primary_context(process: &'static Process, invocation: &Invocation) -> Code {
    let device = invocation.get(Argument::Device) as Ordinal;
    let Some(context) = primary_context(device) else { return invocation.forward() };
    let resets = invocation.call.role() == Role::ResetPrimary;
    if resets {
        fault::finish_work(process, Vec::from_iter(process.contexts.find(context)), Some(invocation.call));
    } else {
        // A release is often not the last, and then the program does not expect to wait for its kernels.
        fault::hold(process);
    }
    let since = process.recorder.position();
    let code = invocation.forward();
    if code.is_ok() && (resets || !is_active(device)) {
        process.contexts.remove(context);
        forget(process, invocation, context, since);
    }
    code
}

fn forget(process: &Process, invocation: &Invocation, context: Handle, since: Position) {
    process.kernels.forget();
    process.attachments.lock().retain(|attached| *attached != context);
    process.managed.end_context(process, context);
    process.recorder.record(Some(invocation.call), Event::ContextEnded { context, since });
}

fn is_active(device: Ordinal) -> bool {
    // SAFETY: the pointers are to locals.
    answer(|active| unsafe { cuda().cuDevicePrimaryCtxGetState(device, &mut 0, active) })
        .is_ok_and(|active| active != 0)
}

/// The device's primary context, if it exists already.
fn primary_context(device: Ordinal) -> Option<Handle> {
    // SAFETY: the pointer is to a local, and the release undoes the retain.
    is_active(device).then(|| unsafe {
        let context = answer(|context| cuda().cuDevicePrimaryCtxRetain(context, device)).ok()?;
        let _ = cuda().cuDevicePrimaryCtxRelease_v2(device);
        Some(context)
    })?
}
