//! The journal's records.

use culprit_cuda_abi::launch::{Parameter, Shape, Stream};
use culprit_cuda_abi::texture_rules::TextureMemory;
use culprit_cuda_abi::types::{Address, Handle, Ordinal};
use culprit_cuda_abi::{Call, Code};
use serde::{Deserialize, Serialize};

/// A place in one process's journal. It only grows, so it orders that process's events.
pub type Position = u64;

/// A hash of a host stack. Zero is "no stack".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StackId(pub u64);

impl StackId {
    pub fn slot(self) -> usize {
        (self.0 >> 32) as usize % crate::STACK_SLOTS
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The driver call that the program made. Absent for the interposer's own announcements, and for failures that
    /// the CUDA runtime caught before they reached the driver.
    pub call: Option<Call>,
    pub thread: u32,
    pub stack: StackId,
    pub event: Event,
}

/// A call's effect is recorded after it succeeds, except that launches are recorded before, since a blocking launch
/// returns only after its own fault. Where another thread's event could slip in between the call and its record,
/// `since` is the journal's position before the call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// The executable and libraries that are loaded now. Later stacks refer to these.
    Objects(Vec<Object>),
    /// Return addresses, innermost first.
    Stack(StackId, Vec<u64>),
    Started(Session),
    Kernel(Kernel),
    ModuleLoaded {
        /// The absolute path, unless the image was in memory.
        file: Option<String>,
    },
    PeerEnabled {
        device: Ordinal,
    },
    ContextEnded {
        context: Handle,
        since: Position,
    },

    Allocated(Allocation),
    /// `bytes` is zero unless the call releases a range, which may span several mappings.
    Freed {
        address: Address,
        bytes: u64,
        since: Position,
        /// The stream that a stream-ordered free was queued in.
        stream: Option<Stream>,
    },
    /// A call of `cuCtxSetLimit`.
    LimitSet {
        limit: u32,
        value: u64,
    },
    /// A texture or surface object. `memory` is where it reads from, unless that is an array.
    TextureCreated {
        handle: u64,
        memory: Option<Address>,
    },
    /// The object has been destroyed, or else the array that it reads from.
    TextureDestroyed {
        handle: u64,
    },
    /// Says whether the launches from now on are preceded by a copy of a variable.
    Mirrored(Mirror),
    Copied(Transfer),
    /// What the last copy put in a small buffer that had just been allocated on a stream.
    Uploaded {
        address: Address,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },

    Launched {
        launch: Launch,
        queue: Queue,
    },
    /// This marker could not be queued, so its absence says nothing.
    MarkerLost(u32),
    /// A launch that went into a graph instead of onto the GPU.
    Captured(Launch),
    /// Forgets the kernels of an executable graph. Its `GraphKernel`s follow.
    GraphDefined {
        graph: Handle,
    },
    GraphKernel {
        graph: Handle,
        node: Handle,
        launch: Launch,
    },
    GraphDestroyed {
        graph: Handle,
    },
    GraphLaunched {
        graph: Handle,
        queue: Queue,
    },

    EventRecorded {
        event: Handle,
        stream: Stream,
        since: Position,
    },
    /// Work queued before `since` has finished.
    Waited {
        scope: Scope,
        since: Position,
    },

    HostEvent(crate::host_checks::HostEvent),
    Checked(crate::coverage::Note),

    Failed(Box<Failure>),
    /// A call met a sticky error; with no call, the wait at the program's exit did. `refused` says that the call
    /// was a launch, and that it never reached the GPU.
    Faulted {
        code: Code,
        refused: bool,
    },
    /// The interposer has found a sticky error while the program was busy elsewhere.
    Noticed(Code),
    /// The first line that the driver printed for a failed assert.
    Asserted(String),
    /// The program is exiting, and the interposer gave up waiting for its GPU work.
    Abandoned,
    /// The failure that follows is of a child that was forked after its parent had started CUDA. This is the parent's
    /// process id, and the stack on which it did.
    Forked(HostThread),
    /// What the threads are doing now, the main one first.
    Threads(Vec<HostThread>),
    /// The thread waits for a snapshot, before or after this kernel's launch of this number.
    Paused {
        launch: Launch,
        number: u64,
        after: bool,
    },
    Annotation(crate::annotation::Annotation),
    /// A line for the debug log.
    Log(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostThread {
    pub id: u32,
    pub name: String,
    /// The driver call that it is in.
    pub call: Option<Call>,
    /// Return addresses, innermost first.
    pub frames: Vec<u64>,
    pub python: Vec<crate::annotation::PythonFrame>,
}

/// An ELF file loaded at `bias`, with code in `start..end`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    #[serde(with = "serde_bytes")]
    pub path: Vec<u8>,
    pub bias: u64,
    pub start: u64,
    pub end: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Session {
    /// As `cuDriverGetVersion` gives it: 13000 is CUDA 13.0.
    pub driver_version: u32,
    pub devices: Vec<Device>,
    /// Why a fault will leave no core dump.
    pub no_dump: Option<NoDump>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum NoDump {
    SwitchedOff,
    /// The user has set up core dumps of their own.
    UsersOwn,
    Unsupported,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    pub uuid: [u8; 16],
    /// Compute capability times ten: 90 is `sm_90`.
    pub architecture: u32,
    pub multiprocessors: u32,
    pub max_threads: u32,
    pub max_block: [u32; 3],
    pub max_grid: [u32; 3],
    pub max_registers: u32,
    pub max_shared_bytes: u32,
    /// Kernels may use ordinary host memory.
    pub reaches_host_memory: bool,
    /// The host and kernels may use managed memory at the same time.
    pub shares_managed_memory: bool,
    /// The process is a client of an MPS server, whose clients all get each other's faults.
    pub is_under_mps: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    pub handle: Handle,
    /// Mangled; empty when the driver cannot tell.
    pub name: String,
    /// Absent when the driver is too old to tell.
    pub parameters: Option<Vec<Parameter>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allocation {
    pub address: Address,
    pub bytes: u64,
    pub memory: Memory,
    pub context: Handle,
    pub device: Ordinal,
    /// Bytes from one row to the next, for a pitched allocation.
    pub pitch: Option<u64>,
    /// A variable's mangled name.
    pub name: Option<String>,
}

/// A `__device__` or `__constant__` variable, and the host memory that holds what it held before the latest launch to
/// use it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mirror {
    pub symbol: String,
    pub address: Address,
    pub bytes: u64,
    /// Absent while the copy is not kept up to date.
    pub copy: Option<Address>,
}

/// A kind of memory, with what another process needs to read it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Memory {
    /// The IPC handle cannot be taken after a fault, so it is taken at once.
    Device {
        token: Option<[u64; 8]>,
    },
    Pinned,
    Managed,
    Pool {
        pool: Handle,
    },
    /// Allocated during a stream capture: it exists only while the graph says so.
    Graph,
    Virtual {
        offset: u64,
    },
    /// Another process's or API's memory.
    Imported,
    /// A `__device__` or `__constant__` variable.
    Variable,
}

/// A copy or a fill.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    pub destination: Option<Region>,
    pub source: Option<Region>,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub address: Address,
    /// From the first byte touched to the last, with the gaps between rows.
    pub span: u64,
    /// The side that the call says it is on, if it says.
    pub declared: Option<Side>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Side {
    Host,
    Device,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Launch {
    pub kernel: Handle,
    pub shape: Shape,
    #[serde(with = "serde_bytes")]
    pub arguments: Vec<u8>,
}

impl Launch {
    /// Each eight bytes of the arguments. Any of them may be a pointer.
    pub fn words(&self) -> impl Iterator<Item = u64> {
        self.arguments.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))
    }
}

/// Where work was queued.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    pub stream: Stream,
    pub device: Ordinal,
    /// What the GPU writes to the journal's markers once the work has finished, or zero.
    pub marker: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    Context(Handle),
    Stream(Stream),
    Event(Handle),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// Unknown for a failure that shows only in the driver's log.
    pub code: Option<Code>,
    /// What `cuGetErrorString` says.
    pub text: String,
    /// What the driver logged during the call.
    pub log: Vec<String>,
    pub device: Option<Ordinal>,
    /// The newest CUDA version that the process has asked entry points for.
    pub api_version: u32,
    pub detail: Detail,
}

/// The numbers behind a failure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Detail {
    None,
    Launch {
        kernel: Handle,
        shape: Shape,
        needs: Option<KernelNeeds>,
    },
    Transfer(Transfer),
    Free {
        address: Address,
    },
    /// `free` and `total` are the device's bytes, or zero when unknown.
    Allocation {
        bytes: u64,
        free: u64,
        total: u64,
    },
    /// A module's image, in the process's memory.
    Image {
        address: u64,
    },
    File {
        path: String,
    },
    Lookup {
        name: String,
    },
    Texture(TextureMemory),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelNeeds {
    pub registers: u32,
    pub max_threads: u32,
    pub static_shared_bytes: u32,
    pub max_dynamic_shared_bytes: u32,
    /// How many blocks of this launch fit on one multiprocessor.
    pub resident_blocks: Option<u32>,
}
