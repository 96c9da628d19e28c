//! Prints a checked kernel's `printf` while it runs. `crates/instrument/device/print.h` packs the lines.

use crate::process::Process;
use culprit_check_abi::Check;
use culprit_os::printf::{self, Arguments};
use culprit_os::sync::Mutex;
use std::ffi::CStr;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(5);
/// While a kernel is printing, it waits for room.
const BUSY_POLL: Duration = Duration::from_micros(50);

#[derive(Default)]
pub struct Printer(Mutex<()>);

pub fn start(process: &'static Process) {
    extern "C" fn at_exit() {
        let _ = std::panic::catch_unwind(|| Process::existing().map(drain));
    }
    if process.selected.has(Check::LivePrintf) {
        culprit_os::process::at_exit(at_exit);
        let _ = culprit_os::threads::spawn_without_signals(move || {
            let mut printed = Instant::now();
            loop {
                printed = if drain(process) { Instant::now() } else { printed };
                std::thread::sleep(if printed.elapsed() < POLL { BUSY_POLL } else { POLL });
            }
        });
    }
}

/// Prints what is waiting, and says whether anything was. After a call that waited for a kernel, that is all of its lines.
#[inline]
pub fn drain(process: &Process) -> bool {
    process.selected.has(Check::LivePrintf) && print(process)
}

fn print(process: &Process) -> bool {
    // A kernel that prints without end must not keep the program's own thread here.
    const MOST_LINES: usize = 256;
    let _turn = process.printer.0.lock();
    let consoles = process.mailbox().consoles.iter();
    let lines = consoles.flat_map(|console| std::iter::from_fn(|| console.take()).take(MOST_LINES));
    let text: Vec<u8> = lines.flat_map(|line| expand(&line).unwrap_or_default()).collect();
    culprit_os::stdio::print(&text);
    !text.is_empty()
}

/// The format, and then each argument: a string's text, or eight bytes.
struct Packed<'a>(&'a [u8]);

impl Arguments for Packed<'_> {
    fn number(&mut self, _: u32) -> Option<u64> {
        Some(u64::from_le_bytes(*self.0.split_off(..8)?.first_chunk()?))
    }

    fn text(&mut self, _: usize) -> Option<Vec<u8>> {
        let text = CStr::from_bytes_until_nul(self.0).ok()?.to_bytes();
        self.0 = &self.0[text.len() + 1..];
        Some(text.into())
    }

    fn skip(&mut self) {
        self.number(8);
    }
}

fn expand(line: &[u8]) -> Option<Vec<u8>> {
    let mut packed = Packed(line);
    printf::format(&packed.text(printf::LIMIT)?, &mut packed)
}
