//! The primary context of each device, which the runtime makes current when a thread has none.

use crate::{Result, driver};
use culprit_cuda_abi::answer;
use culprit_cuda_abi::types::{Handle, Ordinal};
use culprit_os::sync::Mutex;
use std::cell::Cell;
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
struct Primary {
    context: Handle,
    /// False after a reset, which leaves the handle current in other threads.
    active: bool,
}

static PRIMARIES: Mutex<BTreeMap<Ordinal, Primary>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// The device of a thread that has no context.
    pub static PREFERRED: Cell<Ordinal> = const { Cell::new(0) };
}

/// The device's primary context, started if need be. The driver refuses a bad ordinal, so the mistake is recorded.
pub fn primary(device: Ordinal) -> Result<Handle> {
    driver::start()?;
    if let Some(known) = PRIMARIES.lock().get(&device).filter(|known| known.active) {
        return Ok(known.context);
    }
    let context = answer(|out| cu!(cuDevicePrimaryCtxRetain(out, device)))?;
    PRIMARIES.lock().insert(device, Primary { context, active: true });
    Ok(context)
}

pub fn select(device: Ordinal) -> Result<Handle> {
    let context = primary(device)?;
    cu!(cuCtxSetCurrent(context))?;
    PREFERRED.set(device);
    Ok(context)
}

enum Current {
    Context(Handle),
    /// The device whose primary context the next call will start.
    Pending(Ordinal),
}

fn current() -> Result<Current> {
    driver::start()?;
    let context: Handle = answer(|out| cu!(cuCtxGetCurrent(out)))?;
    if context == 0 {
        return Ok(Current::Pending(PREFERRED.get()));
    }
    let primaries = PRIMARIES.lock();
    let reset = primaries.iter().find(|(_, primary)| primary.context == context && !primary.active);
    Ok(reset.map_or(Current::Context(context), |(device, _)| Current::Pending(*device)))
}

/// Gives the thread a context. One that the program made current through the driver is used as it is.
pub fn bind() -> Result<Handle> {
    match current()? {
        Current::Context(context) => Ok(context),
        Current::Pending(device) => select(device),
    }
}

/// The thread's device. This starts no context.
pub fn device() -> Result<Ordinal> {
    match current()? {
        Current::Context(_) => answer(|out| cu!(cuCtxGetDevice(out))),
        Current::Pending(device) => Ok(device),
    }
}

pub fn reset() -> Result {
    let device = device()?;
    let result = cu!(cuDevicePrimaryCtxReset_v2(device));
    if let Some(primary) = PRIMARIES.lock().get_mut(&device) {
        primary.active = false;
    }
    result
}
