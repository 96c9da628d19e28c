//! Calls whose effects culprit cannot follow. Whatever one might make a false finding of is given up, and the report
//! says so.

use crate::checks::{managed, streams};
use crate::fault;
use crate::process::Process;
use crate::record::driver_log;
use culprit_check_abi::Gap;
use culprit_cuda_abi::{Call, unknown};
use culprit_journal::coverage::Note;
use culprit_journal::event::Event;
use culprit_journal::host_checks::HostEvent;
use culprit_os::sync::Mutex;
use culprit_stream_order::Step;
use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;

/// The gaps that the journal has been told of.
#[derive(Default)]
pub struct Gaps(Mutex<HashSet<(String, String)>>);

/// Records something that goes unchecked, once.
pub fn leave_out(process: &Process, what: String, why: String) {
    if process.kernels.gaps.0.lock().insert((what.clone(), why.clone())) {
        // The supervisor reads the checks' notes only when there are checks.
        let event = match process.checker {
            Some(_) => Event::Checked(Note::LeftOut { what, why }),
            None => Event::HostEvent(HostEvent::Unchecked { what, why }),
        };
        process.recorder.note(None, event);
    }
}

/// Before a call that the table lacks, with its first arguments.
pub fn before(name: &str, arguments: &mut [u64; 6]) {
    let Some(process) = Process::get() else { return };
    driver_log::discard(|| {
        let _ = fault::await_error(process);
        leave_out(process, format!("what `{name}` does"), "culprit does not know this call of the driver's".into());
        lose_track(process, Call::UNKNOWN, name);
        process.captures.doubt(unknown::may_begin_capture(name));
        if unknown::launches(name) {
            let mailbox = process.mailbox();
            mailbox.count_launches(1, 0);
            mailbox.note_gap(Gap::UncheckedRan);
            process.contexts.enter().inspect(|context| _ = context.launches.fetch_add(1, Relaxed));
        }
        if let Some(checker) = &process.checker {
            checker.forget_buffers(process, if unknown::may_free(name) { &arguments[..] } else { &[] });
        }
        if unknown::may_need_managed_memory(name) {
            arguments.iter_mut().for_each(|word| *word = managed::substitute::original_of(process, *word));
        }
    });
}

/// For a call that may write any buffer, and order any work.
pub fn lose_track(process: &Process, call: Call, name: &str) {
    streams::take(process, None, Step::Unfollowable(call));
    if let Some(checker) = &process.checker {
        checker.trust_all(process, name);
    }
}
