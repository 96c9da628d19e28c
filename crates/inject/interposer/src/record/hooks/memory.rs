//! Allocations and frees, other than stream-ordered ones.

use crate::driver::{self, cuda};
use crate::invocation::Invocation;
use crate::process::Process;
use crate::{contexts, fault};
use culprit_check_abi::Guarded;
use culprit_cuda_abi::types::*;
use culprit_cuda_abi::{Argument, Code, Role, answer};
use culprit_journal::event::{Allocation, Event, Memory, Scope};

pub fn allocate(process: &'static Process, invocation: &Invocation) -> Code {
    invocation.forward_then(|| {
        if let Some(allocation) = describe(invocation).filter(|allocation| allocation.address != 0) {
            process.recorder.record(Some(invocation.call), Event::Allocated(allocation));
        }
    })
}

/// An allocation in the calling thread's context.
pub fn here(address: Address, bytes: u64, memory: Memory) -> Allocation {
    let (context, device) = (driver::current_context(), driver::current_device().unwrap_or_default());
    Allocation { address, bytes, memory, context, device, pitch: None, name: None }
}

fn describe(invocation: &Invocation) -> Option<Allocation> {
    let [first, second, third, fourth, ..] = invocation.words;
    Some(match invocation.call.role() {
        Role::Alloc => on_device(invocation.output(), second),
        Role::AllocPitch => {
            let pitch: u64 = invocation.pointee(1)?;
            Allocation { pitch: Some(pitch), ..on_device(invocation.output(), pitch.checked_mul(fourth)?) }
        }
        Role::AllocManaged => here(invocation.output(), second, Memory::Managed),
        Role::AllocHost => here(invocation.output(), second, Memory::Pinned),
        Role::RegisterHost => here(first, second, Memory::Pinned),
        Role::GetVariable => Allocation {
            name: invocation.string(3),
            ..here(invocation.output(), invocation.pointee(1)?, Memory::Variable)
        },
        Role::Map => {
            // SAFETY: the driver has just accepted the handle.
            let properties = answer(|out| unsafe { cuda().cuMemGetAllocationPropertiesFromHandle(out, fourth) });
            // A mapping belongs to no context, and outlives them.
            let mapping = Allocation { context: 0, ..here(first, second, Memory::Virtual { offset: third }) };
            match properties.map(|properties| properties.location) {
                Ok(Location { kind: LOCATION_DEVICE, id }) => Allocation { device: id, ..mapping },
                _ => mapping,
            }
        }
        _ => {
            let (address, mut bytes) = (invocation.output(), 0);
            // SAFETY: the pointers are to locals.
            unsafe { cuda().cuMemGetAddressRange_v2(&mut 0, &mut bytes, address) }.ok()?;
            here(address, guarded(address).map_or(bytes as u64, |it| it.bytes), Memory::Imported)
        }
    })
}

fn on_device(address: Address, bytes: u64) -> Allocation {
    // SAFETY: the pointer is to a local.
    let handle = || answer(|token| unsafe { cuda().cuIpcGetMemHandle(token, address) }).ok().map(|token| token.0);
    here(address, bytes, Memory::Device { token: guarded(address).map(Guarded::token).or_else(handle) })
}

fn guarded(address: Address) -> Option<Guarded> {
    Process::existing()?.checker.as_ref()?.guards.at(address)
}

/// Physical memory can be handed to another process only if it was created for that.
pub fn create_physical(_: &'static Process, invocation: &Invocation) -> Code {
    if let Some(asked) = invocation.pointee::<PhysicalProperties>(2)
        && asked.handle_types == 0
        && asked.location.kind == LOCATION_DEVICE
    {
        let exportable = PhysicalProperties { handle_types: HANDLE_TYPE_FILE_DESCRIPTOR, ..asked };
        // SAFETY: the properties outlive the call.
        if unsafe { invocation.forward_with(2, &raw const exportable as u64) }.is_ok() {
            return Code::SUCCESS;
        }
    }
    invocation.forward()
}

/// `cuMemFree` waits for the context's work, and while a fault is being dumped that wait succeeds and the buffer is
/// lost. So the waiting is done here first. Freeing a pool's memory this way does not wait, so neither do we.
pub fn free(process: &'static Process, invocation: &Invocation) -> Code {
    let address = invocation.get(Argument::Address);
    if let Some(context) = process.contexts.find(driver::current_context())
        && context.is_busy()
        && !process.managed.forbids_waiting()
        && driver::pointer_attribute(address, pointer_attribute::POOL) == Ok(0)
    {
        let since = process.recorder.position();
        if let Err(code) = fault::synchronise(process, &context) {
            return code;
        } else if !context.is_busy() {
            process.recorder.note(None, Event::Waited { scope: Scope::Context(context.handle), since });
        }
    }
    release(process, invocation)
}

pub fn release(process: &'static Process, invocation: &Invocation) -> Code {
    let [address, bytes, ..] = invocation.words;
    let since = process.recorder.position();
    let code = invocation.forward();
    if code.is_ok() && address != 0 {
        let bytes = if invocation.call.role() == Role::Unmap { bytes } else { 0 };
        let stream = || contexts::stream(driver::current_context(), invocation.own_stream());
        let stream = (invocation.call.role() == Role::FreeAsync).then(stream);
        process.recorder.record(Some(invocation.call), Event::Freed { address, bytes, since, stream });
    }
    code
}
