//! Records the line that the driver prints for a failed assert.
//!
//! That line is the only sure account of one. There is no dump where dumps are off, and the driver often gives up on
//! its dump when several warps assert at once; the error code then says "unspecified failure".

use crate::process::Process;
use culprit_journal::event::Event;
use std::sync::OnceLock;
use std::sync::atomic::Ordering;

pub fn listen() {
    crate::driver::library().inspect(|driver| culprit_os::stderr::listen(*driver, record));
}

/// Says whether the line only repeats the first for another thread. Thousands of those would bury the report, which counts them.
fn record(line: &str) -> bool {
    static FIRST: OnceLock<String> = OnceLock::new();
    let (Some(Process { recorder, .. }), Some((_, text))) = (Process::existing(), line.split_once("] Assertion `"))
    else {
        return false;
    };
    let is_first = recorder.journal.header().asserted.fetch_add(1, Ordering::AcqRel) == 0;
    if is_first {
        recorder.note(None, Event::Asserted(line.into()));
    }
    FIRST.get_or_init(|| text.into()) == text && !is_first
}
