//! What this system calls NVIDIA's libraries, culprit's own, and the variables that the loader reads.

pub const SYSTEM: &str = "Linux";

/// The name that programs are linked to.
pub const DRIVER: &str = "libcuda.so.1";
/// Taichi opens only this name.
pub const DRIVER_UNVERSIONED: &str = "libcuda.so";
/// The name under which the interposer needs the real driver.
pub const DRIVER_ALIAS: &str = "libculprit-driver.so";
/// NVIDIA's driver has this library write its core dumps.
pub const DEBUGGER: &str = "libcudadebugger.so.1";
/// And this one compile PTX.
pub const PTX_COMPILER: &str = "libnvidia-ptxjitcompiler.so.1";
pub const NVML: &str = "libnvidia-ml.so.1";
pub const NVML_UNVERSIONED: &str = "libnvidia-ml.so";
/// The first has no version. The others add one to it.
pub const CUDART: [&str; 4] = ["libcudart.so", "libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0"];
/// How the names of NVRTC's files begin. A wheel may add a hash.
pub const NVRTC: &str = "libnvrtc";
/// The library that wraps NVRTC's functions. `crates/inject/preload` opens it by this name.
pub const NVRTC_WRAPPER: &str = "libculprit_nvrtc.so";
/// The name of the driver's thread that handles the GPU's events.
pub const DRIVER_EVENT_THREAD: &str = "cuda-EvtHandlr";

pub const SEARCH_VARIABLE: &str = "LD_LIBRARY_PATH";
pub const PRELOAD_VARIABLE: &str = "LD_PRELOAD";
pub const LIST_SEPARATOR: &str = ":";

/// How the paths begin of the libraries that come with the system or the toolkit.
pub const INSTALLED: [&str; 6] =
    ["/usr/lib", "/lib/", "/lib64/", "/usr/local/cuda", "/usr/local/nvidia", "/usr/local/lib/"];
/// How the names begin of the libraries through which a thread sleeps.
pub const C_LIBRARIES: [&str; 3] = ["libc.so", "libpthread", "linux-vdso"];

/// How the names begin of the libraries that give a program's buffers to the kernel in ways of their own.
pub const DIRECT_IO_LIBRARIES: [&str; 5] = ["libmpi", "libucp", "libfabric", "libaio", "liburing"];

/// Whether a file of this name is the driver, or the interposer in its place.
pub fn is_driver(file: &str) -> bool {
    file.starts_with(DRIVER_UNVERSIONED) || file == DRIVER_ALIAS
}

/// Whether a file of this name is one of culprit's libraries, or of the C library's.
pub fn is_own_or_systems(file: &str) -> bool {
    ["libculprit", "ld-linux"].iter().chain(&C_LIBRARIES).any(|start| file.starts_with(start))
}

/// The file of the library `name`.
pub fn library(name: &str) -> String {
    format!("lib{name}.so")
}

pub fn is_library(path: &str) -> bool {
    path.contains(".so")
}

/// The reverse, of a path whose file may have a version too.
pub fn library_stem(path: &str) -> Option<&str> {
    Some(path.rsplit('/').next()?.strip_prefix("lib")?.split_once(".so")?.0)
}
