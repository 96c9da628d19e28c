//! A sleeping thread that does for the supervisor what only this process can, whatever the program's threads are doing.

use crate::api::array_scan;
use crate::driver::{self, cuda};
use crate::fault;
use crate::process::Process;
use crate::record::driver_log;
use culprit_cuda_abi::types::*;
use culprit_cuda_abi::{Code, answer};
use culprit_journal::link::{Reply, Request};
use culprit_os::signals::crashes::Deferred;
use culprit_os::{descriptors, pages, shared_memory};
use std::fs::File;
use std::time::Duration;

const RELEASE_POLL: Duration = Duration::from_millis(10);

pub fn start(process: &'static Process) {
    let _ = culprit_os::threads::spawn_without_signals(move || {
        serve(process);
        process.mailbox().abandon();
    });
}

/// Returns when the supervisor is out of reach.
fn serve(process: &'static Process) -> Option<()> {
    let mut deferred: Option<Deferred> = None;
    loop {
        if fault::is_released(process) {
            deferred = None;
        }
        if !process.requests.get()?.has_news_within(deferred.as_ref().map(|_| RELEASE_POLL)) {
            continue;
        }
        // Got again, since the program may have taken the descriptor over while we slept.
        let ((number, request), _) = process.requests.get()?.receive::<(u64, Request)>(Some(Duration::ZERO)).ok()?;
        if matches!(request, Request::Hold) && deferred.is_none() {
            deferred = Some(Deferred::until(|| Process::existing().into_iter().for_each(fault::hold)));
        }
        process.spare.lend(|| {
            let (reply, descriptor): (Reply, _) =
                match driver_log::discard(|| driver::relaxed(|| carry_out(process, request))) {
                    Ok((token, descriptor)) => (Ok(token.0), descriptor),
                    Err(code) => (Err(code), None),
                };
            process.requests.get()?.send(&(number, reply), descriptor.as_ref().as_slice()).ok()
        })?;
    }
}

fn carry_out(process: &'static Process, request: Request) -> Result<(ShareToken, Option<File>), Code> {
    use Request::*;
    let nothing = ShareToken::default();
    let needs_context =
        !matches!(request, Hold | Probe | ArrayScan | ReadHost { .. } | Threads | Snapshot(_) | Watch(_));
    // SAFETY: the handles come from this process's own journal, the other pointers are to locals, and an exported
    // descriptor is ours to close.
    unsafe {
        if needs_context && let Some(context) = process.contexts.all().first() {
            let _ = cuda().cuCtxSetCurrent(context.handle);
        }
        let descriptor = match request {
            Hold => return Ok((nothing, None)),
            Probe => {
                fault::probe(process);
                return Ok((nothing, None));
            }
            ArrayScan => return array_scan::take(process).then_some((nothing, None)).ok_or(Code::NOT_READY),
            ReadHost { address, bytes } => {
                return Ok((nothing, process.protection.suspended(|| copy_to_file(address, bytes))));
            }
            Images { kernel } => return Ok((nothing, process.images.export(kernel))),
            Threads => {
                crate::fault::threads::record(process);
                return Ok((ShareToken([culprit_os::signals::interrupts::quit_is_fatal().into(); 8]), None));
            }
            Watch(groups) => {
                process.watcher.as_ref().ok_or(Code::NOT_SUPPORTED)?.replace(groups);
                return Ok((nothing, None));
            }
            Snapshot(step) => {
                let (word, file) = process.snapshots.as_ref().ok_or(Code::NOT_SUPPORTED)?.carry_out(process, step)?;
                return Ok((ShareToken([word; 8]), file));
            }
            Identify { address } if process.checker.as_ref().is_some_and(|checker| checker.hides(address)) => {
                return Err(Code::INVALID_VALUE);
            }
            Identify { address } => {
                driver::pointer_attribute(address, pointer_attribute::MEMORY_TYPE)?;
                return Ok((nothing, None));
            }
            ExportPointer { address } => {
                return Ok((answer(|token| cuda().cuMemPoolExportPointer(token, address))?, None));
            }
            ExportPool { pool } => {
                answer(|out| cuda().cuMemPoolExportToShareableHandle(out, pool, HANDLE_TYPE_FILE_DESCRIPTOR, 0))?
            }
            ExportVirtual { address } => {
                let physical = answer(|physical| cuda().cuMemRetainAllocationHandle(physical, address))?;
                let exported =
                    answer(|out| cuda().cuMemExportToShareableHandle(out, physical, HANDLE_TYPE_FILE_DESCRIPTOR, 0));
                let _ = cuda().cuMemRelease(physical);
                exported?
            }
        };
        Ok((nothing, Some(descriptors::from_number(descriptor))))
    }
}

/// An address that is not mapped ends the copy.
fn copy_to_file(address: Address, bytes: u64) -> Option<File> {
    shared_memory::new("culprit-host-memory").ok().inspect(|file| _ = pages::copy_to_file(address, bytes, file, 0))
}
