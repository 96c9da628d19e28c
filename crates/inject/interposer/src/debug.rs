//! Makes the interposer's own failures visible, without a word in the program's output.

use crate::notices;
use crate::process::Process;
use culprit_journal::event::Event;
use culprit_journal::link::LOG_VARIABLE;
use std::sync::atomic::{AtomicU32, Ordering};

const MOST_PANICS_REPORTED: u32 = 16;

/// Hands each record to the supervisor, which filters it and writes the log.
struct ToJournal;

impl log::Log for ToJournal {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        Process::existing().inspect(|process| process.recorder.note(None, Event::Log(record.args().to_string())));
    }

    fn flush(&self) {}
}

/// This library has its own copy of the standard library, so a Rust program keeps its own hook and logger.
fn install() {
    static PANICS: AtomicU32 = AtomicU32::new(0);
    let print = std::panic::take_hook();
    // Not through the journal, whose lock the thread may hold.
    std::panic::set_hook(Box::new(move |panic| {
        if PANICS.fetch_add(1, Ordering::Relaxed) < MOST_PANICS_REPORTED && !notices::report("panicked", panic) {
            print(panic);
        }
    }));
    if std::env::var_os(LOG_VARIABLE).is_some_and(|level| !level.is_empty()) && log::set_logger(&ToJournal).is_ok() {
        log::set_max_level(log::LevelFilter::Debug);
    }
}

culprit_os::at_load!(install());
