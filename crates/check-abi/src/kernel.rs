//! An instrumented kernel is a kernel with checks, in a module of its own. The interposer asks the
//! supervisor for one at a kernel's first launch, and launches it in the original's place with one more argument.
//!
//! That argument is a launch id, an epoch, a [serial number](super::SERIAL_WORD) of two words and a [`SharedPlan`], of
//! four bytes a word, then the [`Bounds`](super::Bounds) of each [`Slot`], and then the words of each
//! [`PrecomputedRange`]. An instrumented kernel for graphs is given the address of those instead, so that they can
//! change between launches.

use super::PrecomputedRange;
use culprit_cuda_abi::launch::Parameter;
use serde::{Deserialize, Serialize};

/// The symbol of an instrumented kernel's [`Constants`].
pub const CONSTANTS: &str = "__culprit_instrumented";

/// The interposer fills these in. The address of each of [`InstrumentedKernel::variables`] follows them.
#[repr(C)]
pub struct Constants {
    pub state: *mut crate::State,
    pub first_site: u64,
    pub init_table: *const u64,
    race_table: *const u64,
}

/// The kernel that sets or clears the bits of `--for init`, given the shadow map's table, an address, a length and a
/// bool. Given a place and a number too, it changes no bit, and writes that number there if any is set.
pub const MARK: &str = "__culprit_mark";

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Variant {
    /// Mangled.
    pub kernel: String,
    /// The virtual architecture that the driver says the original was compiled for, if the instrumented kernel must be
    /// for the same.
    pub compiled_for: Option<u32>,
    pub for_graph: bool,
    /// Written to compile quickly, and not to run quickly.
    pub is_compact: bool,
    pub original_registers: u32,
    /// Of the launches that it is for, if it need not suit others.
    pub shape: Option<BlockShape>,
    /// The most registers that it may use, when the launch does not fit otherwise.
    pub registers: Option<u32>,
    /// Variables that the original module turned out not to have, because its compiler did without them.
    pub absent: Vec<String>,
    /// The bytes of stack that the original's functions take, by their symbols, as far as they are known.
    pub frames: Vec<(String, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BlockShape {
    pub block: [u32; 3],
    /// Dynamic.
    pub shared_bytes: u32,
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InstrumentedKernel {
    pub ptx: String,
    /// Empty if the driver must compile the PTX.
    #[serde(with = "serde_bytes")]
    pub machine_code: Vec<u8>,
    pub form: Form,
    /// It checks only launches of this shape fully.
    pub shape: Option<BlockShape>,
    pub is_compact: bool,
    /// The original's.
    pub parameters: Vec<Parameter>,
    pub slots: Vec<Slot>,
    pub precomputed_ranges: Vec<PrecomputedRange>,
    /// The original module's variables that it uses, by their symbols.
    pub variables: Vec<String>,
    /// What to add to its own site numbers, which count from one.
    pub first_site: u32,
    /// A bit for each [`ShadowMap`](super::ShadowMap) that it uses.
    pub shadow_maps: u32,
    /// The race check has found that it writes global memory only through its slots, so no other buffer needs a shadow.
    pub writes_only_slots: bool,
    /// For the race check, two launches of one shape are equal if these and their pointers' bounds are.
    pub pattern_arguments: Vec<ArgumentBytes>,
    pub shared: SharedNeed,
    /// Without that it is only slower.
    pub can_spare_shared: bool,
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Form {
    #[default]
    Final,
    /// A tuned form would run faster.
    Provisional,
}

/// The shared memory that an instrumented kernel's checks want, after the program's own.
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

/// A part of one of a kernel's arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ArgumentBytes {
    pub parameter: u32,
    pub offset: u32,
    pub bytes: u32,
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
