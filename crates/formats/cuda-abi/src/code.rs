//! `CUresult`, with its names in the driver and runtime APIs.

use serde::{Deserialize, Serialize};

/// A driver or runtime status. It is a number, not an enum, because newer drivers return codes that we do not know.
/// The two APIs have shared their numbers since CUDA 10.1.
#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Code(pub u32);

/// Rows of number, driver name, runtime name and the text that CUDA gives; `-` where an API lacks the error.
const ERRORS: &str = include_str!("errors.tsv");

impl Code {
    pub const SUCCESS: Code = Code(0);
    pub const INVALID_VALUE: Code = Code(1);
    pub const OUT_OF_MEMORY: Code = Code(2);
    pub const NOT_INITIALIZED: Code = Code(3);
    pub const DEINITIALIZED: Code = Code(4);
    /// What runtimes before CUDA 13 report for a launch with impossible dimensions.
    pub const INVALID_CONFIGURATION: Code = Code(9);
    pub const STUB_LIBRARY: Code = Code(34);
    pub const NO_DEVICE: Code = Code(100);
    pub const INVALID_DEVICE: Code = Code(101);
    pub const INVALID_IMAGE: Code = Code(200);
    pub const INVALID_CONTEXT: Code = Code(201);
    pub const NO_BINARY_FOR_GPU: Code = Code(209);
    pub const ECC_UNCORRECTABLE: Code = Code(214);
    pub const INVALID_PTX: Code = Code(218);
    pub const NVLINK_UNCORRECTABLE: Code = Code(220);
    pub const UNSUPPORTED_PTX_VERSION: Code = Code(222);
    pub const CONTAINED: Code = Code(226);
    pub const INVALID_HANDLE: Code = Code(400);
    pub const NOT_FOUND: Code = Code(500);
    pub const NOT_READY: Code = Code(600);
    pub const ILLEGAL_ADDRESS: Code = Code(700);
    pub const LAUNCH_OUT_OF_RESOURCES: Code = Code(701);
    pub const LAUNCH_TIMEOUT: Code = Code(702);
    pub const PEER_ACCESS_ALREADY_ENABLED: Code = Code(704);
    pub const PRIMARY_CONTEXT_ACTIVE: Code = Code(708);
    pub const CONTEXT_IS_DESTROYED: Code = Code(709);
    pub const ASSERT: Code = Code(710);
    pub const HOST_MEMORY_ALREADY_REGISTERED: Code = Code(712);
    pub const HOST_MEMORY_NOT_REGISTERED: Code = Code(713);
    pub const HARDWARE_STACK_ERROR: Code = Code(714);
    pub const ILLEGAL_INSTRUCTION: Code = Code(715);
    pub const MISALIGNED_ADDRESS: Code = Code(716);
    pub const INVALID_ADDRESS_SPACE: Code = Code(717);
    pub const INVALID_PC: Code = Code(718);
    pub const LAUNCH_FAILED: Code = Code(719);
    pub const COOPERATIVE_LAUNCH_TOO_LARGE: Code = Code(720);
    pub const TENSOR_MEMORY_LEAK: Code = Code(721);
    pub const NOT_PERMITTED: Code = Code(800);
    pub const NOT_SUPPORTED: Code = Code(801);
    pub const CAPTURE_UNSUPPORTED: Code = Code(900);
    pub const CAPTURE_INVALIDATED: Code = Code(901);
    pub const CAPTURE_UNJOINED: Code = Code(904);

    pub fn is_ok(self) -> bool {
        self == Self::SUCCESS
    }

    pub fn ok(self) -> Result<(), Code> {
        if self.is_ok() { Ok(()) } else { Err(self) }
    }

    /// Whether the error comes from earlier work on the GPU and leaves the context unusable.
    pub fn is_sticky(self) -> bool {
        self.is_hardware()
            || matches!(self, Self::ILLEGAL_ADDRESS | Self::LAUNCH_TIMEOUT | Self::ASSERT | Self::TENSOR_MEMORY_LEAK)
            || (Self::HARDWARE_STACK_ERROR.0..=Self::LAUNCH_FAILED.0).contains(&self.0)
    }

    pub fn is_hardware(self) -> bool {
        matches!(self, Self::ECC_UNCORRECTABLE | Self::NVLINK_UNCORRECTABLE | Self::CONTAINED)
    }

    /// Whether the code reports a state ("not yet", "already so") rather than a failure.
    pub fn is_status(self) -> bool {
        matches!(
            self,
            Self::NOT_READY
                | Self::PEER_ACCESS_ALREADY_ENABLED
                | Self::PRIMARY_CONTEXT_ACTIVE
                | Self::HOST_MEMORY_ALREADY_REGISTERED
        )
    }

    /// Whether the error means that the GPU cannot run the code in a module.
    pub fn is_unloadable(self) -> bool {
        matches!(
            self,
            Self::NO_BINARY_FOR_GPU | Self::UNSUPPORTED_PTX_VERSION | Self::INVALID_PTX | Self::INVALID_IMAGE
        )
    }

    pub fn driver_name(self) -> Option<&'static str> {
        self.column(1)
    }

    pub fn runtime_name(self) -> Option<&'static str> {
        self.column(2)
    }

    /// What `cudaGetErrorString` says.
    pub fn text(self) -> Option<&'static str> {
        self.column(3)
    }

    fn column(self, column: usize) -> Option<&'static str> {
        let row = ERRORS.lines().find(|row| row.split('\t').next().and_then(|n| n.parse().ok()) == Some(self.0))?;
        row.split('\t').nth(column).filter(|cell| *cell != "-")
    }
}

impl std::fmt::Display for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.driver_name().or(self.runtime_name()) {
            Some(name) => write!(f, "{name} ({})", self.0),
            None => write!(f, "CUDA error {}", self.0),
        }
    }
}

impl std::fmt::Debug for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Code {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_have_both_names() {
        assert_eq!(Code::OUT_OF_MEMORY.driver_name(), Some("CUDA_ERROR_OUT_OF_MEMORY"));
        assert_eq!(Code::OUT_OF_MEMORY.runtime_name(), Some("cudaErrorMemoryAllocation"));
        assert_eq!(Code::INVALID_CONFIGURATION.driver_name(), None);
    }

    #[test]
    fn a_newer_drivers_code_is_shown_by_number() {
        assert_eq!(Code(4242).to_string(), "CUDA error 4242");
        assert!(!Code(4242).is_sticky());
    }
}
