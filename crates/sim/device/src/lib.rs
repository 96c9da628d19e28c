//! A simulated CUDA driver.
//!
//! This crate is the host half: devices, contexts, memory, streams, graphs and modules, exported under the driver's C
//! names. A `cdylib` becomes a `libcuda.so.1` by linking it with `-Bsymbolic` and calling [`install`] from a
//! constructor with the [`Engine`] that runs its kernels.
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `CULPRIT_SIM_DEVICES` | How many devices there are, up to 16 | 1 |
//! | `CULPRIT_SIM_MEMORY` | Bytes of memory on each | 80 GiB |
//! | `CULPRIT_SIM_LIMIT_FILE` | A file that is told, like stderr, what could not be simulated | None |
//! | `CUDA_VISIBLE_DEVICES`, `CUDA_LAUNCH_BLOCKING` | As for NVIDIA's driver, with devices named by number only | |

#[macro_use]
mod boundary;

mod card;
mod code;
pub mod console;
mod context;
mod device;
mod engine;
mod entry;
mod host_order;
pub mod limit;
mod memory;
mod settings;
mod state;
mod work;

pub use code::image::ptx_units;
pub use code::launch::Launch;
pub use code::program::{Instance, Kernel, Obstacle, Program, Resources, Variable};
pub use device::{ARCHITECTURE, MULTIPROCESSORS, NAME as DEVICE_NAME, bus as pci_bus};
pub use engine::{
    Control, DUMP_SETTINGS, DeviceMemory, DumpSettings, Engine, EngineData, Outcome, Rejection, Task, install,
};
pub use entry::symbol;
pub use memory::texture::Texture;
pub use memory::{Mapping, Span};
pub use settings::Limits;

type Result<T = ()> = std::result::Result<T, culprit_cuda_abi::Code>;

/// Quicker to compile than a `BTreeMap`, of which this crate would need thirty kinds. Its keys are not secret, and its
/// order is the same in every run.
type Table<K, V> = std::collections::HashMap<K, V, std::hash::BuildHasherDefault<std::hash::DefaultHasher>>;

/// Fails with `CUDA_ERROR_INVALID_VALUE`, the driver's answer to nearly every bad argument.
fn require(condition: bool) -> Result {
    if condition { Ok(()) } else { Err(culprit_cuda_abi::Code::INVALID_VALUE) }
}
