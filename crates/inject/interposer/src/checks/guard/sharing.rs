//! IPC for guarded memory, which has no handle of the driver's. The handle that the program gets names a socket of its
//! process, from which the interposer of another process fetches the physical memory.

use super::super::CheckedCall;
use super::mapping::Mapping;
use crate::driver::{self, cuda};
use culprit_check_abi::Guarded;
use culprit_cuda_abi::types::*;
use culprit_cuda_abi::{Argument, Code, answer};
use culprit_journal::host_checks::HostEvent;
use culprit_os::channel::{Channel, Listener, wait_for_any};
use culprit_os::descriptors;
use culprit_os::sync::Mutex;
use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Sharing {
    /// Names this process's socket, if it could be opened.
    exporter: OnceLock<Option<u64>>,
    lent: Arc<Mutex<HashMap<Address, File>>>,
    /// By the exporter and its address: the address here, and how often it has been opened.
    borrowed: Mutex<HashMap<(u64, Address), (Address, u32)>>,
}

fn socket_name(exporter: u64) -> String {
    format!("culprit-guarded-{exporter:016x}")
}

impl Sharing {
    pub fn withdraw(&self, address: Address) {
        self.lent.lock().remove(&address);
        self.borrowed.lock().retain(|_, (own, _)| *own != address);
    }

    fn start_exporting(&self) -> Option<u64> {
        let (exporter, lent) = (RandomState::new().hash_one(std::process::id()) | 1, self.lent.clone());
        let listener = Listener::bind(&socket_name(exporter)).ok()?;
        let serve = move || {
            while let Ok(accepted) = listener.accept() {
                let Some((borrower, _)) = accepted else {
                    wait_for_any(&[&listener], None);
                    continue;
                };
                if let Ok((address, _)) = borrower.receive::<Address>(Some(PATIENCE)) {
                    let _ = borrower.send(&address, lent.lock().get(&address).as_slice());
                }
            }
        };
        culprit_os::threads::spawn_without_signals(serve).ok().map(|_| exporter)
    }
}

impl CheckedCall<'_> {
    /// `cuIpcGetMemHandle`.
    pub(super) fn export(self, mapping: Mapping) -> Result<(), Code> {
        let (sharing, out) = (&self.checker.guards.sharing, self.words[0] as *mut [u64; 8]);
        if out.is_null() {
            return Err(Code::INVALID_VALUE);
        }
        let exporter = sharing.exporter.get_or_init(|| sharing.start_exporting()).ok_or(Code::NOT_SUPPORTED)?;
        // SAFETY: the memory is ours, an exported descriptor is ours to close, and the program has room for a handle.
        unsafe {
            let export =
                |out| cuda().cuMemExportToShareableHandle(out, mapping.physical, HANDLE_TYPE_FILE_DESCRIPTOR, 0);
            let descriptor = descriptors::from_number(answer(export)?);
            sharing.lent.lock().insert(mapping.place.address, descriptor);
            out.write_unaligned(Guarded { exporter, ..mapping.place }.token());
        }
        let hint = "with --guard, only a process that is part of this run can open the program's IPC handles";
        self.process.note_host_event(HostEvent::Hint(hint.into()));
        Ok(())
    }

    /// The guarded buffer that `cuIpcOpenMemHandle` was given. A struct of that size is passed on the stack, after
    /// the words that registers hold.
    pub(super) fn handle_to_borrow(&self) -> Option<Guarded> {
        Guarded::from_token(*self.words[culprit_os::arch::ARGUMENT_REGISTERS..].first_chunk()?)
    }

    pub(super) fn borrow(self, theirs: Guarded) -> Result<(), Code> {
        let (guards, key, out) =
            (&self.checker.guards, (theirs.exporter, theirs.address), self.words[0] as *mut Address);
        let device = driver::current_device().filter(|_| guards.sharing.exporter.get() != Some(&Some(theirs.exporter)));
        let device = device.ok_or(Code::INVALID_CONTEXT)?;
        if out.is_null() {
            return Err(Code::INVALID_VALUE);
        }
        let fetch = || {
            let exporter = Channel::connect(&socket_name(theirs.exporter)).ok()?;
            exporter.send(&theirs.address, &[]).ok()?;
            exporter.receive::<Address>(Some(PATIENCE)).ok()?.1.pop()
        };
        let known = guards.sharing.borrowed.lock().get(&key).map(|(address, _)| *address);
        let import = || {
            let fetched = fetch().ok_or(Code::INVALID_VALUE)?;
            let (descriptor, kind) = (descriptors::number(&fetched), HANDLE_TYPE_FILE_DESCRIPTOR);
            // SAFETY: the descriptor is open, and the pointer is to a local.
            let physical = answer(|out| unsafe { cuda().cuMemImportFromShareableHandle(out, descriptor, kind) })?;
            let mapping = Mapping::map(theirs, physical, driver::current_context(), device)?;
            guards.state.lock().live.insert(mapping.place.address, mapping);
            Ok::<_, Code>(mapping.place.address)
        };
        let address = known.map_or_else(import, Ok)?;
        guards.sharing.borrowed.lock().entry(key).or_insert((address, 0)).1 += 1;
        // SAFETY: the program has room for an address.
        unsafe { out.write_unaligned(address) };
        Ok(())
    }

    /// `cuIpcCloseMemHandle`.
    pub(super) fn give_back_borrowed(self, mapping: Mapping) -> Code {
        let mut borrowed = self.checker.guards.sharing.borrowed.lock();
        match borrowed.values_mut().find(|(address, _)| *address == self.invocation.get(Argument::Address)) {
            None => Code::INVALID_VALUE,
            Some((_, times @ 2..)) => {
                *times -= 1;
                Code::SUCCESS
            }
            Some(_) => {
                drop(borrowed);
                self.free_guarded(mapping)
            }
        }
    }
}
