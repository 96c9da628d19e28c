//! Records the line that the driver prints for a failed assert.
//!
//! That line is the only sure account of one. There is no dump where dumps are off, and the driver often gives up on
//! its dump when several warps assert at once; the error code then says "unspecified failure".

use crate::process::Process;
use culprit_journal::event::Event;
use std::sync::atomic::Ordering;

pub fn listen() {
    crate::driver::library().inspect(|driver| culprit_os::stderr::listen(*driver, record));
}

fn record(line: &str) {
    if let Some(Process { recorder, .. }) = Process::existing().filter(|_| line.contains("] Assertion `"))
        && recorder.journal.header().asserted.fetch_add(1, Ordering::AcqRel) == 0
    {
        recorder.note(None, Event::Asserted(line.into()));
    }
}
