//! Tells a library's code from the user's, so that a report points at a line that the user can change.
//!
//! This decides where a finding points and how sure it is. It never hides one.

use culprit_journal::nvidia;
use culprit_os::names::{C_LIBRARIES, INSTALLED};
use culprit_report::words::file_name;

/// Where `torch.compile` writes the code that it generates.
pub(crate) const INDUCTOR_CACHE: &str = "/torchinductor_";
const PACKAGED: [&str; 5] = ["/site-packages/", "/dist-packages/", "/lib/python", "/.triton/", INDUCTOR_CACHE];
const HEADERS: [&str; 12] = [
    "/usr/include/",
    "/usr/lib/gcc/",
    "/usr/local/cuda",
    "/thrust/",
    "/cub/",
    "/include/cuda",
    "/include/crt/",
    "/targets/x86_64-linux/include/",
    "/targets/sbsa-linux/include/",
    "/targets/aarch64-linux/include/",
    "/rustc/",
    "/.cargo/",
];

pub const PYTORCH: &str = "PyTorch";
/// Namespaces and name prefixes, with the library that each belongs to.
const NAMES: [(&str, &str); 8] = [
    ("thrust::", "Thrust"),
    ("cub::", "CUB"),
    ("at::", PYTORCH),
    ("c10::", PYTORCH),
    ("cutlass::", "CUTLASS"),
    ("cute::", "CUTLASS"),
    ("cudarc::", "cudarc"),
    ("torch", PYTORCH),
];

pub fn is_object(path: &str) -> bool {
    let name = file_name(path);
    INSTALLED.iter().any(|prefix| path.starts_with(prefix))
        || PACKAGED.iter().any(|part| path.contains(part))
        || ["python", "libpython", "libffi", "libcuda", "libstdc++", C_LIBRARIES[0]]
            .iter()
            .any(|prefix| name.starts_with(prefix))
        || name.contains("__triton_launcher")
        || of_object(path).is_some()
}

/// The Python package that this extension module is, wherever it is installed.
pub fn of_extension(path: &str) -> Option<&str> {
    let name = file_name(path);
    let (stem, _) = name.split_once(".cpython-").or_else(|| name.split_once(".abi3."))?;
    Some(installed_package(path).unwrap_or(stem.trim_end_matches("_python")))
}

fn installed_package(path: &str) -> Option<&str> {
    path.rsplit_once("-packages/").and_then(|(_, inside)| inside.split(['/', '.']).next())
}

pub fn package_of(path: &str) -> Option<&str> {
    of_extension(path).or_else(|| installed_package(path))
}

/// The library that a shared object is, if it is one that brings kernels of its own.
pub fn of_object(path: &str) -> Option<&'static str> {
    let name = file_name(path).strip_prefix("lib")?;
    nvidia::of_file(path).or(NAMES.iter().find(|(prefix, _)| name.starts_with(prefix)).map(|(_, library)| *library))
}

/// Whether the kernel is one of NVIDIA's libraries', which are neither rewritten nor replayed.
pub fn is_nvidias(kernel: &culprit_report::Kernel) -> bool {
    kernel.library.as_deref().is_some_and(nvidia::is_library)
}

pub fn is_pytorchs(kernel: &culprit_report::Kernel) -> bool {
    kernel.library.as_deref() == Some(PYTORCH)
}

/// The library that a function with this qualified name belongs to.
pub fn of_function(name: &str) -> Option<&'static str> {
    NAMES.iter().find(|(prefix, _)| prefix.ends_with("::") && name.starts_with(prefix)).map(|(_, library)| *library)
}

pub fn is_header(path: &str) -> bool {
    // The toolkit's own headers can be installed anywhere, but always side by side under these names.
    let toolkit = |name: &str| {
        ["sm_", "device_", "cuda_", "vector_", "cooperative_groups"].iter().any(|prefix| name.starts_with(prefix))
    };
    HEADERS.iter().chain(&PACKAGED).any(|part| path.contains(part))
        || (path.contains("/include/") && path.contains("cu") && toolkit(file_name(path)) && path.contains("/../"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_own_files_are_not_a_librarys() {
        assert!(!is_object("/home/ada/sim/build/sim") && !is_object("/home/ada/sim/libsolver.so"));
        assert!(is_object("/opt/env/lib/python3.12/site-packages/cupy/_core/core.so"));
        assert_eq!(of_object("/opt/cuda/lib64/libcublasLt.so.13"), Some("cuBLAS"));

        assert!(!is_header("/home/ada/cuda-sim/include/device_math.h") && !is_header("/home/ada/sim/main.cu"));
        assert!(is_header("/opt/cuda/bin/../targets/x86_64-linux/include/device_atomic_functions.hpp"));
        assert!(is_header("/opt/envs/ml/bin/../targets/sbsa-linux/include/cooperative_groups/details/async.h"));
        assert!(!is_header("/home/ada/sim-linux/include/grid.h"));
        assert_eq!((of_function("cub::DeviceScanKernel"), of_function("cublas_like_kernel")), (Some("CUB"), None));
    }
}
