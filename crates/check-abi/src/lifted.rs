//! How the checks know PTX that was lifted from machine code.

/// The first line of such a module.
pub const HEADER: &str = "// Lifted from machine code by culprit.";

/// All of a lifted kernel's shared memory. It is declared with the static size, and the dynamic part follows that.
pub const SHARED: &str = "__culprit_shared";

pub const HOW_TO_GET_DECODER: &str =
    "run `pip install nvidia-cuda-nvdisasm`, or put the CUDA toolkit's nvdisasm on PATH";

pub fn is_lifted(ptx: &str) -> bool {
    ptx.starts_with(HEADER)
}
