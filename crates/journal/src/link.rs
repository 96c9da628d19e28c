//! How a process finds the supervisor, and what the supervisor may ask of it.

use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Address, Handle};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Holds the name of the supervisor's socket.
pub const SOCKET_VARIABLE: &str = "CULPRIT_SOCKET";
/// Set when the interposer should use markers instead of core dumps.
pub const NO_DUMP_VARIABLE: &str = "CULPRIT_NO_CORE_DUMP";
/// Holds the path of a file through which a process can reach the supervisor when it has no journal.
pub const INBOX_VARIABLE: &str = "CULPRIT_INBOX";
/// Turns the debug log on, and filters it as `RUST_LOG` would.
pub const LOG_VARIABLE: &str = "CULPRIT_LOG";

/// How long a process works on a [`Request::ArrayScan`] at most.
pub const LONGEST_ARRAY_SCAN: Duration = Duration::from_secs(30);

/// A process's first message. It carries the journal, the file for a core dump, a channel for [`Request`]s, and
/// one for [`InstrumentRequest`](crate::instrumenter::InstrumentRequest)s.
/// After it the socket carries only wake-ups, and its closing tells either side that the other is gone.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub rank: Option<u32>,
}

/// What only the process itself can do. Sent with a number that the [`Reply`] repeats.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Puts off the signals that would end the process, until the supervisor releases it.
    Hold,
    /// Looks for a sticky error, without waiting for the GPU.
    Probe,
    /// Has the interpreter record the arrays in its variables. Fails if it did not in time.
    ArrayScan,
    /// The reply carries a file with as much of this host memory as could be read.
    ReadHost { address: Address, bytes: u64 },
    /// Succeeds if the driver knows the address.
    Identify { address: Address },
    /// The reply carries the pool's descriptor.
    ExportPool { pool: Handle },
    /// The reply holds a token for a pointer from a pool that has been exported.
    ExportPointer { address: Address },
    /// The reply carries the descriptor of the physical memory mapped at this address.
    ExportVirtual { address: Address },
    /// Records what each thread is doing. The reply's first word is not zero if SIGQUIT ends the process.
    Threads,
    /// The reply carries a file with the images that hold the kernel's PTX, each after its size, if they are known.
    Images { kernel: Handle },
    /// The arrays to sample from now on.
    Watch(Vec<crate::watch::Group>),
    /// One step of a snapshot.
    Snapshot(crate::snapshot::Step),
}

pub type Reply = Result<[u64; 8], Code>;
