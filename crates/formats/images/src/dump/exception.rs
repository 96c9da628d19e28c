//! The exception codes of NVIDIA's debugger interface.

use std::fmt;

const UNKNOWN: &str = "unknown exception";

/// What the GPU objected to. Several raw codes share a variant; see [`Fault::code`](super::Fault::code).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Exception {
    /// A global address that is not mapped.
    #[default]
    IllegalAddress,
    /// An address in a space that the instruction cannot reach. A wild global pointer can cause this too.
    InvalidAddressSpace,
    /// An address that is not a multiple of the access's width.
    Misaligned,
    /// A shared, local or constant address outside its allocation.
    OutOfRange,
    /// The hardware or driver itself reported a stack overflow. Most show as [`Self::OutOfRange`] instead.
    StackOverflow,
    /// A failed `assert`.
    Assertion,
    /// `__trap()`, which has no code of its own and is recognised by its instruction.
    Trap,
    /// An instruction that cannot be executed.
    IllegalInstruction,
    /// A jump or call to an address that holds no code.
    InvalidPc,
    /// A barrier that can never complete. Only the simulator reports it, where a GPU would hang.
    Deadlock,
    /// Any other code.
    Other(u32),
}

impl Exception {
    /// Classifies a `CUDBGException_t`.
    pub fn from_code(code: u32) -> Self {
        match code {
            1 | 10 | 14 | 30 => Self::IllegalAddress,
            2 | 3 | 9 | 33 | 35 => Self::StackOverflow,
            4 | 25..=28 => Self::IllegalInstruction,
            5 | 17 | 29 => Self::OutOfRange,
            6 | 11 => Self::Misaligned,
            7 => Self::InvalidAddressSpace,
            8 | 23 | 24 => Self::InvalidPc,
            12 => Self::Assertion,
            other => Self::Other(other),
        }
    }

    /// A short lower-case phrase for a report.
    pub fn text(self) -> &'static str {
        match self {
            Self::IllegalAddress => "illegal address",
            Self::InvalidAddressSpace => "invalid address space",
            Self::Misaligned => "misaligned address",
            Self::OutOfRange => "out-of-range shared or local address",
            Self::StackOverflow => "stack overflow",
            Self::Assertion => "failed assertion",
            Self::Trap => "trap",
            Self::IllegalInstruction => "illegal instruction",
            Self::InvalidPc => "invalid program counter",
            Self::Deadlock => "deadlock at a barrier",
            Self::Other(13) => "error inside a device-side system call",
            Self::Other(15 | 16) => "system-wide atomic on memory that does not support it",
            Self::Other(18 | 34) => "access to a cluster block that is not running",
            Self::Other(19) => "overwritten stack canary",
            Self::Other(20) => "access outside the allocated tensor memory",
            Self::Other(21) => "tensor memory left allocated",
            Self::Other(22) => "call that needs a newer driver",
            Self::Other(31) => "arrival at an mbarrier that does not expect it",
            Self::Other(32) => "uncorrectable error in an access to a cluster's shared memory",
            Self::Other(36) => "error in a copy through a tensor map",
            Self::Other(_) => UNKNOWN,
        }
    }

    /// Whether the code says anything. A later driver's may not.
    pub fn is_known(self) -> bool {
        self.text() != UNKNOWN
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Other(code) => write!(f, "{} (code {code})", self.text()),
            _ => f.write_str(self.text()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_of_the_debuggers_header_is_known() {
        assert!((1..=36).map(Exception::from_code).all(Exception::is_known));
        assert!(!Exception::from_code(37).is_known());
        let expected = [Exception::OutOfRange, Exception::IllegalAddress, Exception::StackOverflow];
        assert_eq!([29, 30, 35].map(Exception::from_code), expected);
    }
}
