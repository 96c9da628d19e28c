//! A twin is a kernel with checks, in a module of its own. The stand-in orders one from the supervisor at a kernel's
//! first launch, and launches it in the original's place with one more argument.
//!
//! That argument is a ticket, an epoch, a [serial number](super::SERIAL_WORD) of two words and a [`SharedPlan`], of four
//! bytes a word, then the [`Bounds`](super::Bounds) of each [`Slot`], and then the words of each [`Gauge`]. A twin for
//! graphs is given the address of those instead, so that they can change between launches.

use super::Gauge;
use crate::event::{Launch, Parameter, Position};
use serde::{Deserialize, Serialize};

/// A twin's constants, which the stand-in fills in: the address of the context's state, [`Twin::first_site`], the table
/// of each [`Plane`](super::Plane), and then the address of each of [`Twin::variables`].
pub const CONSTANTS: &str = "__culprit_twin";

/// The kernel that sets or clears the bits of `--for init`, given the plane's table, an address, a length and a bool.
pub const MARK: &str = "__culprit_mark";

/// Set in the tickets of graphs' nodes.
const IN_GRAPH: u32 = 1 << 31;

/// How a twin names the launch that was recorded at this position.
pub fn ticket_at(position: Position) -> u32 {
    position as u32 & !IN_GRAPH
}

impl Launch {
    /// How a twin names this node of a graph.
    pub fn ticket(&self) -> u32 {
        let shape = self.shape.grid.into_iter().chain(self.shape.block);
        let words = shape.chain(self.arguments.iter().map(|byte| u32::from(*byte)));
        words.fold(0x811c_9dc5, |hash: u32, word| (hash ^ word).wrapping_mul(0x0100_0193)) | IN_GRAPH
    }
}

/// What the stand-in asks of the supervisor. The order and the answer each travel in a file.
#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    /// The fatbins, cubins or PTX texts that were linked into the module.
    pub images: Vec<serde_bytes::ByteBuf>,
    /// Of the device: 90 is `sm_90`.
    pub architecture: u32,
    pub wish: Wish,
    /// The program's own frames of the call: each one's file, and its address there.
    pub callers: Vec<(String, u64)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Wish {
    /// PTX to load in place of these images, if twins will need to know where its functions are.
    Replacement,
    Twin(Variant),
    /// PTX that holds the kernel [`MARK`]. The order needs no images.
    Marker,
    /// What the kernel of this mangled name declares of its parameters. The order needs no images.
    Signature(String),
    /// How each of the module's kernels uses its variables.
    Variables,
    /// The stack that each function of a recursive kernel takes. If the images have no machine code that tells, the answer is
    /// the PTX to make some from.
    Frames(Variant),
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Variant {
    /// Mangled.
    pub kernel: String,
    /// The virtual architecture that the driver says the original was compiled for, if the twin must be for the same.
    pub compiled_for: Option<u32>,
    pub for_graph: bool,
    pub original_registers: u32,
    /// The most registers that it may use, when the launch does not fit otherwise.
    pub registers: Option<u32>,
    /// Variables that the original module turned out not to have, because its compiler did without them.
    pub absent: Vec<String>,
    /// The bytes of stack that the original's functions take, by their symbols, as far as they are known.
    pub frames: Vec<(String, u32)>,
}

/// What a kernel may do with a `__device__` or `__constant__` variable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VariableUse {
    pub symbol: String,
    pub reads: bool,
    pub writes: bool,
    /// Its address goes into memory, so any kernel may write it.
    pub escapes: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Twin(Box<Twin>),
    Replacement {
        ptx: String,
        /// The images would load even if the driver refused their PTX.
        has_machine_code: bool,
    },
    Ptx(String),
    Signature(Vec<super::Declared>),
    /// By the kernel's symbol. One that uses no variable is left out.
    Variables(Vec<(String, Vec<VariableUse>)>),
    Frames(Vec<(String, u32)>),
    /// Leave things as they are, for this reason.
    Refused(Refusal),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub why: String,
    /// The kernel is known to call `malloc` or `free`.
    pub uses_heap: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Twin {
    pub ptx: String,
    /// The original's.
    pub parameters: Vec<Parameter>,
    pub slots: Vec<Slot>,
    pub gauges: Vec<Gauge>,
    /// The original module's variables that it uses, by their symbols.
    pub variables: Vec<String>,
    /// What to add to its own site numbers, which count from one.
    pub first_site: u32,
    /// A bit for each [`Plane`](super::Plane) that it uses.
    pub planes: u32,
    pub shared: SharedNeed,
    pub uses_heap: bool,
    /// It writes global memory in a way that `--for init` does not see.
    pub writes_unseen: bool,
    /// It may put addresses that it is given into memory.
    pub stores_addresses: bool,
    /// It makes heap blocks in a way that is not tracked.
    pub hides_blocks: bool,
    /// It reads memory in a way by which one block can wait for another.
    pub may_wait: bool,
    /// Its stack has no bound that the compiler can know.
    pub recurses: bool,
    /// The least stack that one of the original's recursive calls takes.
    pub smallest_frame: u32,
}

/// The shared memory that a twin's checks want, after the program's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SharedNeed {
    /// For every eight bytes of the program's.
    pub per_eight: u32,
    pub fixed: u32,
}

/// The dynamic shared memory of one launch.
#[derive(Clone, Copy, Debug, Default)]
pub struct SharedPlan {
    /// What the program asked for.
    pub own: u32,
    /// A multiple of 128 above all of the program's shared addresses, or zero if the checks get no shared memory.
    pub span: u32,
    pub total: u32,
}

impl std::iter::Sum for SharedNeed {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self { per_eight: a.per_eight + b.per_eight, fixed: a.fixed + b.fixed })
    }
}

impl SharedNeed {
    pub fn plan(self, static_bytes: u32, own: u32) -> SharedPlan {
        /// The driver keeps some at the start, and aligns the dynamic part.
        const SLACK: u32 = 2048;
        if self == Self::default() {
            return SharedPlan { own, span: 0, total: own };
        }
        let span = (static_bytes + own + SLACK).next_multiple_of(128);
        SharedPlan { own, span, total: own.next_multiple_of(16) + 16 + span / 8 * self.per_eight + self.fixed }
    }
}

/// Eight bytes of a kernel's arguments that it may use as a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slot {
    pub parameter: u32,
    pub offset: u32,
    /// What the kernel may do through it. It may do more by storing the pointer and loading it again.
    pub reads: bool,
    pub writes: bool,
}

/// An instruction that can be reported. Alike ones on one line share a site.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    /// Innermost first. The last is the function that holds the instruction.
    pub frames: Vec<Frame>,
    pub operation: Operation,
    pub root: Root,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Mangled.
    pub function: String,
    /// The compiler gave the instruction no line, as when it merges two, so this is the last one before it.
    pub is_nearby: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operation {
    Read,
    Write,
    Atomic,
    #[default]
    Call,
}

/// Where a site's pointer comes from, when that is always the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Root {
    #[default]
    Various,
    Argument {
        parameter: u32,
        offset: u32,
    },
    Variable(Variable),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Variable {
    /// Mangled.
    pub name: String,
    /// Zero for dynamic shared memory.
    pub bytes: u64,
    /// Of an element, as far as the alignment tells.
    pub alignment: u32,
    pub is_shared: bool,
}

/// What the supervisor keeps of a twin, to make sense of its reports.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Legend {
    /// Mangled.
    pub kernel: String,
    /// Site `n` is at `n - 1`.
    pub sites: Vec<Site>,
    pub variables: Vec<Variable>,
    /// The instructions that touch memory and are not checked, such as `ldmatrix`.
    pub skipped: Vec<String>,
    /// What its checks cannot see, in words that follow "the checks cannot see".
    pub limits: Vec<String>,
    /// It looks up the bounds of pointers that it loads.
    pub loads_pointers: bool,
    pub uses_heap: bool,
    /// For each site, how it is tied to the kernel's loads.
    pub ties: Vec<Ties>,
    /// Which axes of its thread's index the kernel reads, and then which of its block's.
    pub reads_index: [[bool; 3]; 2],
}

/// Sets of a function's loads, which tell whether a finding may come of the zero that a refused load gave. Each load has a
/// bit, and in a long function several share one.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Ties {
    /// The loads that are at this site.
    pub own: u64,
    /// The loads that its address was computed from, or else its operands.
    pub inputs: u64,
    /// What is loaded here can decide a branch.
    pub steers: bool,
}

impl Ties {
    /// Stands for a value from another function, or from another thread.
    pub const ELSEWHERE: u64 = 1 << 63;
}

/// Why a kernel ran unchecked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Obstacle {
    NoPtx,
    NvidiasLibrary,
    Other,
}

/// What one line of the program holds of the device heap.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    pub site: u64,
    pub blocks: i64,
    pub bytes: i64,
}

/// What the stand-in records of its checks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Note {
    /// Once for each kernel and reason.
    Unchecked { kernel: String, why: String, obstacle: Obstacle },
    /// Something that a check should have covered, and had no room for.
    Lost { what: String, why: String },
    /// Something that a check could not cover.
    LeftOut { what: String, why: String },
    /// The thread is about to have the driver compile the twin of this kernel, or with none has done so.
    Compiling(Option<String>),
    /// The heap of a context that is ending.
    HeapLeft { holdings: Vec<Holding>, heap_bytes: u64 },
}
