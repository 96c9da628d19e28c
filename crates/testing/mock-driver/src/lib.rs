//! A `libcuda.so.1` for tests on machines with no GPU: the simulator's host half, and an engine that acts out the
//! kernels of `kernels.cu`. Any other kernel does nothing.
//!
//! `CULPRIT_TEST_INIT_ERROR=N` makes `cuInit` return N. PTX with no machine code beside it crashes the compiler if
//! `CULPRIT_TEST_COMPILER_CRASHES` is set. `CULPRIT_TEST_DUMP` picks how core dumps go wrong:
//!
//! | Value | Effect |
//! |---|---|
//! | `no-warps` | The kernel seems to finish, and a dump with only the error PC starts 70 ms later |
//! | `truncated` | The dump is cut short |
//! | `silent` | The settings are accepted, but no dump is written |
//! | `unsupported` | The settings are refused with `CUDA_ERROR_NOT_SUPPORTED` |

mod dump;
mod fault;
mod script;

use culprit_cuda_abi::Code;
use culprit_images::fatbin::Entry;
use culprit_sim_device::{DeviceMemory, Engine, Launch, Outcome, Program, Rejection};
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Default)]
struct Scripted {
    launches: AtomicU64,
}

impl Engine for Scripted {
    fn start(&self) -> Result<(), Code> {
        let code = std::env::var("CULPRIT_TEST_INIT_ERROR").map(|text| text.parse().expect("an error number"));
        Code(code.unwrap_or(0)).ok()
    }

    fn load(&self, entries: &[Entry]) -> Result<Program, Rejection> {
        let program = Program::from_machine_code(entries);
        if program.is_err() && std::env::var_os("CULPRIT_TEST_COMPILER_CRASHES").is_some() {
            std::process::abort();
        }
        Ok(program?)
    }

    fn run(&self, launch: &Arc<Launch>, memory: &DeviceMemory) -> Outcome {
        let grid_id = self.launches.fetch_add(1, Ordering::Relaxed) + 1;
        script::run(launch, memory).unwrap_or_else(|fault| {
            fault.print_assertions(launch);
            dump::handle(&fault, launch, grid_id, memory)
        })
    }

    fn supports_dumps(&self) -> bool {
        dump::variation() != dump::Variation::Unsupported
    }

    fn symbol(&self, name: &str) -> Option<*const c_void> {
        (name == "cuTestUnknownCall").then_some(cuTestUnknownCall as *const c_void)
    }
}

culprit_os::at_load!(culprit_sim_device::install(Scripted::default()));

/// Stands for a call from a driver newer than the interposer.
#[unsafe(no_mangle)]
extern "C" fn cuTestUnknownCall(out: Option<&mut i32>) -> Code {
    let Some(out) = out else { return Code::INVALID_VALUE };
    *out = 42;
    Code::SUCCESS
}
