//! Mapped pinned memory in place of a managed allocation: closing its pages stops the host and leaves the GPU alone.
//!
//! The managed allocation is kept, unused, and the calls that take only managed memory or ask what an address is are
//! sent to it. So the driver itself checks their arguments and remembers their advice.

use super::buffers::Origin;
use crate::driver::{self, cuda};
use crate::invocation::Words;
use crate::process::Process;
use culprit_cuda_abi::types::pointer_attribute::{DEVICE_POINTER, HOST_POINTER, RANGE_START};
use culprit_cuda_abi::types::*;
use culprit_cuda_abi::{Call, Code, Role, answer};
use culprit_os::pages::page_bytes;

#[derive(Clone, Copy)]
pub(super) struct Substitute {
    /// What the program is given: the first whole page of `pinned`.
    pub address: Address,
    pinned: Address,
    original: Address,
    pub context: Handle,
}

impl Substitute {
    pub fn new(original: Address, bytes: u64) -> Option<Self> {
        // Small pinned allocations share pages, and these must not.
        let room = bytes.checked_next_multiple_of(page_bytes())?.checked_add(page_bytes())? as usize;
        let flags = HOST_REGISTER_PORTABLE | HOST_REGISTER_DEVICE_MAP;
        // SAFETY: the pointer is to a local.
        let pinned = driver::relaxed(|| answer(|out| unsafe { cuda().cuMemHostAlloc(out, room, flags) })).ok()?;
        let address = pinned.next_multiple_of(page_bytes());
        Some(Self { address, pinned, original, context: driver::current_context() })
    }

    /// Frees the managed allocation with `free`, and then the pinned one.
    pub fn release(&self, free: impl FnOnce(Address) -> Code) -> Code {
        let code = free(self.original);
        if code.is_ok() {
            // SAFETY: the memory is ours, and the program has given it up.
            let _ = driver::relaxed(|| unsafe { cuda().cuMemFreeHost(self.pinned) });
        }
        code
    }

    fn to_original(self, address: Address) -> Address {
        self.original + (address - self.address)
    }
}

fn find(process: &Process, address: Address) -> Option<Substitute> {
    match process.managed.state.lock().buffers.find(address)?.1.origin {
        Origin::Substituted(substitute) => Some(substitute),
        _ => None,
    }
}

/// The address by which the driver knows managed memory. Any other is its own.
pub fn original_of(process: &Process, address: Address) -> Address {
    find(process, address).map_or(address, |substitute| substitute.to_original(address))
}

/// Makes a call in the driver, which knows a substitute only as pinned memory. This is below the memory checks, so they
/// pad a substitute and hold it back like any buffer.
pub fn pass(process: &Process, call: Call, words: Words, driver: impl Fn(Words) -> Code) -> Code {
    let with = |index: usize, value| driver(std::array::from_fn(|at| if at == index { value } else { words[at] }));
    let ([first, second, third, ..], managed) = (words, &process.managed);
    match call.role() {
        Role::AllocManaged => {
            let code = driver(words);
            if code.is_ok() {
                let out = first as *mut Address;
                // SAFETY: the driver has just written there.
                unsafe { out.write_unaligned(managed.adopt(process, out.read_unaligned(), second, third as u32)) };
            }
            return code;
        }
        Role::Free | Role::FreeAsync => return managed.free(first, |address| with(0, address)),
        // So that it shares no page with another buffer, which the host would be trapped in for nothing.
        Role::AllocHost if process.claims.are_on() => {
            return with(1, second.checked_next_multiple_of(page_bytes()).unwrap_or(second));
        }
        _ if !managed.substitutes() => return driver(words),
        _ => {}
    }
    let index = match call.name() {
        "cuMemAdvise" | "cuMemPrefetchAsync" | "cuMemFreeHost" | "cuMemGetLocationInfo" => 0,
        "cuStreamAttachMemAsync" | "cuMemHostGetFlags" => 1,
        "cuPointerGetAttribute" | "cuPointerSetAttribute" | "cuMemGetAddressRange" => 2,
        "cuPointerGetAttributes" | "cuMemRangeGetAttribute" => 3,
        "cuMemRangeGetAttributes" => 4,
        "cuMemPrefetchBatchAsync" | "cuMemDiscardBatchAsync" | "cuMemDiscardAndPrefetchBatchAsync" => {
            // SAFETY: the driver is about to read the same list.
            let given =
                (first != 0).then(|| unsafe { std::slice::from_raw_parts(first as *const Address, third as usize) });
            let translate = |&address| original_of(process, address);
            let addresses: Option<Vec<Address>> = given.map(|given| given.iter().map(translate).collect());
            return with(0, addresses.as_ref().map_or(0, |addresses| addresses.as_ptr() as u64));
        }
        _ => return driver(words),
    };
    let Some(substitute) = find(process, words[index]) else { return driver(words) };
    let code = with(index, substitute.to_original(words[index]));
    if code.is_ok() {
        // SAFETY: the call has succeeded.
        for answer in unsafe { address_answers(call, words) }.into_iter().filter(|answer| !answer.is_null()) {
            // SAFETY: the driver has just written an address there.
            unsafe {
                let offset = answer.read_unaligned().wrapping_sub(substitute.original);
                answer.write_unaligned(substitute.address.wrapping_add(offset));
            }
        }
    }
    code
}

/// Where a call has put addresses.
///
/// # Safety
/// The driver has accepted its arguments.
unsafe fn address_answers(call: Call, [first, second, third, ..]: Words) -> Vec<*mut Address> {
    let is_address = |attribute: i32| [DEVICE_POINTER, HOST_POINTER, RANGE_START].contains(&attribute);
    match call.name() {
        "cuMemGetAddressRange" => vec![first as _],
        "cuPointerGetAttribute" if is_address(second as i32) => vec![first as _],
        // SAFETY: both lists have this many entries.
        "cuPointerGetAttributes" => unsafe {
            let wanted = (0..first as u32 as usize).filter(|at| is_address((second as *const i32).add(*at).read()));
            wanted.map(|at| (third as *const *mut Address).add(at).read()).collect()
        },
        _ => Vec::new(),
    }
}
