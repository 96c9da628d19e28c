//! Core dumps, with the timing and the wrong answers that they bring on the real driver.

use crate::fault::Fault;
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::core_dump::{SKIP_ABORT, SKIP_GLOBAL_MEMORY};
use culprit_sim_device::{Control, DUMP_SETTINGS, DeviceMemory, DumpSettings, Launch, Outcome};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::thread::sleep;
use std::time::Duration;

/// How long the GPU stalls on a bad store before its kernel seems to finish.
const STALL: Duration = Duration::from_millis(5);
/// How long the driver takes to notice a fault in a kernel that seemed to finish.
const UNNOTICED: Duration = Duration::from_millis(70);
/// How long calls still succeed after a dump.
const UNREPORTED: Duration = Duration::from_millis(30);

/// Only the first fault is dumped. Later ones wait for that dump.
static DUMP_BEGUN: AtomicBool = AtomicBool::new(false);
static DUMP_WRITTEN: OnceLock<()> = OnceLock::new();

static DELAYS_ALLOWED: AtomicU32 = AtomicU32::new(u32::MAX);
static DELAYS_BEGUN: AtomicU32 = AtomicU32::new(0);

/// Lets only the first `count` of those two delays end, so that a test can look at what happens meanwhile.
#[unsafe(no_mangle)]
extern "C" fn cuTestAllowDelays(count: u32) {
    DELAYS_ALLOWED.store(count, Ordering::Relaxed);
}

fn delay(time: Duration) {
    let earlier = DELAYS_BEGUN.fetch_add(1, Ordering::Relaxed);
    sleep(time);
    while earlier >= DELAYS_ALLOWED.load(Ordering::Relaxed) {
        sleep(Duration::from_millis(1));
    }
}

#[derive(PartialEq)]
pub enum Variation {
    Whole,
    NoWarps,
    Truncated,
    Silent,
    Unsupported,
}

pub fn variation() -> Variation {
    match std::env::var("CULPRIT_TEST_DUMP").unwrap_or_default().as_str() {
        "" => Variation::Whole,
        "no-warps" => Variation::NoWarps,
        "truncated" => Variation::Truncated,
        "silent" => Variation::Silent,
        "unsupported" => Variation::Unsupported,
        other => panic!("CULPRIT_TEST_DUMP has no variation `{other}`"),
    }
}

/// How a launch that faulted ends.
pub fn handle(fault: &Fault, launch: &Launch, grid_id: u64, memory: &DeviceMemory) -> Outcome {
    let (DumpSettings { enabled, file, flags }, variation) = (DUMP_SETTINGS.lock().clone(), variation());
    if !enabled || variation == Variation::Silent {
        return Outcome::Faulted(fault.code);
    }
    let mut crash = fault.crash(launch, grid_id);
    if flags & SKIP_GLOBAL_MEMORY == 0 {
        crash.memory = memory.allocations().into_iter().map(|(address, span)| (address, span.to_vec())).collect();
    }
    if variation == Variation::NoWarps {
        (crash.grid, crash.warps) = (None, Vec::new());
    }
    let mut bytes = crash.to_bytes();
    if variation == Variation::Truncated {
        bytes.truncate(bytes.len() / 2);
    }
    let code = if fault.code == Code::ASSERT { Code::LAUNCH_FAILED } else { fault.code };
    let is_first = !DUMP_BEGUN.swap(true, Ordering::Relaxed);
    let write = move |control: &Control| {
        if is_first {
            let file = file.unwrap_or_else(|| format!("core_{}.nvcudmp", std::process::id()).into());
            if let Err(error) = std::fs::write(&file, bytes) {
                eprintln!("coredump: cannot write {}: {error}", file.display());
            }
            let _ = DUMP_WRITTEN.set(());
        }
        DUMP_WRITTEN.wait();
        if flags & SKIP_ABORT == 0 {
            std::process::abort();
        }
        control.abandon();
        delay(UNREPORTED);
        control.fail(code);
    };
    if variation != Variation::NoWarps {
        return Outcome::Running(Box::new(write));
    }
    sleep(STALL);
    Outcome::Lingering(Box::new(|control| {
        delay(UNNOTICED);
        write(control);
    }))
}
