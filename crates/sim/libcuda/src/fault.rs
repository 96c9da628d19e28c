//! What follows a kernel's fault: the context stops, a dump is written if one is wanted, and the error surfaces.

use crate::dump;
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::core_dump::SKIP_ABORT;
use culprit_os::sync::Mutex;
use culprit_sim_device::limit::kernel_phrase;
use culprit_sim_device::{Control, DUMP_SETTINGS, DumpSettings, Launch, console};
use culprit_sim_interpreter::{Fault, FaultKind};
use std::time::Duration;

/// For this long only a wait reveals the fault, so that the calls right after a launch do not race with the kernel.
const UNNOTICED: Duration = Duration::from_millis(50);

pub struct Crash<'a> {
    pub fault: &'a Fault,
    pub launch: &'a Launch,
    /// The launch's place among all that have run.
    pub number: u64,
    /// How many threads are known to have faulted.
    pub threads: usize,
}

fn code(kind: &FaultKind) -> Code {
    match kind {
        FaultKind::IllegalAddress | FaultKind::OutOfRange | FaultKind::StackOverflow => Code::ILLEGAL_ADDRESS,
        FaultKind::Misaligned => Code::MISALIGNED_ADDRESS,
        FaultKind::InvalidAddressSpace => Code::INVALID_ADDRESS_SPACE,
        FaultKind::Assert(_) => Code::ASSERT,
        FaultKind::InvalidFunctionPointer { .. } => Code::INVALID_PC,
        FaultKind::Trap | FaultKind::Deadlock => Code::LAUNCH_FAILED,
    }
}

pub fn raise(crash: &Crash, control: &Control) {
    // When kernels fault at once, the first speaks for the context.
    if !crash.launch.halt_context() {
        return;
    }
    if crash.fault.kind == FaultKind::Deadlock {
        let (kernel, [x, y, z]) = (kernel_phrase(&crash.launch.kernel().name.to_string_lossy()), crash.fault.block);
        console::print_error(&format!(
            "culprit: block [{x},{y},{z}] of {kernel} waits at a barrier that cannot complete: a GPU would hang\n"
        ));
    }
    control.until_awaited(UNNOTICED);
    let settings = DUMP_SETTINGS.lock().clone();
    if settings.enabled {
        write_dump(crash, settings);
    }
    control.fail(code(&crash.fault.kind));
}

/// The file may be a pipe, so this can take as long as its reader likes.
fn write_dump(crash: &Crash, DumpSettings { file, flags, .. }: DumpSettings) {
    // Contexts that fault at once must not mix their dumps.
    static WRITING: Mutex<()> = Mutex::new(());
    let _writing = WRITING.lock();
    let file = file.unwrap_or_else(|| format!("core_{}.nvcudmp", std::process::id()).into());
    if let Err(error) = std::fs::write(&file, dump::text(crash)) {
        eprintln!("culprit: cannot write the simulator's dump to {}: {error}", file.display());
    }
    if flags & SKIP_ABORT == 0 {
        std::process::abort();
    }
}
