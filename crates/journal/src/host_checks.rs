//! What the checks that rewrite no kernel tell the supervisor.

use crate::event::Position;
use culprit_check_abi::{Float, PROBE_UNWRITTEN, ProbeSlot};
use culprit_cuda_abi::launch::Stream;
use culprit_cuda_abi::types::{Address, Handle};
use culprit_stream_order::{Movement, Step};
use serde::{Deserialize, Serialize};
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HostEvent {
    Step(Step),
    /// The program has its first managed memory, perhaps on a device without concurrent access to it.
    UsesManaged {
        is_strict: bool,
    },
    /// The record's stack is the one that made the access.
    Touched(Touch),
    /// This thread's last launch was given managed memory that is attached elsewhere.
    Misattached {
        address: Address,
        attachment: Attachment,
    },
    /// The call would have failed on a device without concurrent managed access.
    NeedsConcurrentAccess,
    /// An allocation has been given a guard, and guards now take this much of its device's memory.
    Guarded {
        extra_bytes: u64,
    },
    /// A canary was found changed: before or after a launch, or else at its buffer's end.
    CanaryChanged {
        address: Address,
        launch: Option<LaunchMark>,
        is_after: bool,
    },
    /// The first value of its sort that an unchecked launch, or a product, has left in a buffer.
    NonFinite {
        address: Address,
        float: Float,
        bits: u64,
        launch: LaunchMark,
    },
    /// The first byte of a matrix that a product reads and that nothing has written.
    Unwritten {
        address: Address,
        product: LaunchMark,
    },
    /// The allocator's blocks that each node of a graph is sure to use, by an address in each.
    GraphInputs {
        graph: Handle,
        addresses: Vec<(Handle, Address)>,
    },
    /// A graph is about to be launched.
    Replayed(Handle),
    Hint(String),
    /// Memory that a call describes is not all in `holder`, the buffer or the allocator's block in which it starts.
    Overreach {
        range: std::ops::Range<Address>,
        description: Description,
        holder: std::ops::Range<Address>,
        is_freed: bool,
    },
    /// cuBLAS has refused a product, perhaps for this reason.
    Refused {
        call: String,
        fault: Option<String>,
    },
    Unchecked {
        what: String,
        why: String,
    },
    /// The record's stack is the one that made the access.
    Accessed(HostAccess),
    /// A copy or a fill has gone into a graph.
    CapturedMove(Movement),
    /// The variables that a kernel names, in the context in which this thread is about to use it.
    Variables {
        kernel: Handle,
        context: Handle,
        variables: Vec<NamedVariable>,
    },
}

impl HostEvent {
    /// What the probe has put in a slot that is full.
    pub fn probed(slot: &ProbeSlot) -> Self {
        let launch = LaunchMark { thread: slot.thread.load(Relaxed), before: slot.position.load(Relaxed) };
        let (address, holds) = (slot.address.load(Relaxed), slot.holds.load(Relaxed));
        match Float::from_repr(holds) {
            Some(float) => Self::NonFinite { address, float, bits: slot.bits.load(Relaxed), launch },
            None if holds == PROBE_UNWRITTEN => Self::Unwritten { address, product: launch },
            None => Self::CanaryChanged { address, launch: Some(launch), is_after: slot.is_after.load(Relaxed) != 0 },
        }
    }
}

/// Whose work may use a managed buffer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Attachment {
    Global,
    Host,
    Stream(Stream),
}

/// The last launch, or product, that `thread` recorded before `before`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaunchMark {
    pub thread: u32,
    pub before: Position,
}

/// A host access to managed memory that the GPU owned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Touch {
    pub address: Address,
    pub wrote: bool,
    /// The attachment by which the launch owned it.
    pub attachment: Attachment,
    /// The program has changed that attachment, in a stream that has yet to get to the change.
    pub is_reattached: bool,
    pub launch: LaunchMark,
    pub in_callback: bool,
    /// The signal that it is dying of, when the device itself has these rules.
    pub signal: Option<i32>,
}

/// A host access to pinned or managed memory that unfinished work may use.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostAccess {
    pub address: Address,
    /// Of an instruction's, only the first is known.
    pub bytes: u64,
    pub wrote: bool,
    pub in_callback: bool,
}

/// A `__device__` or `__constant__` variable that a kernel's code names.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NamedVariable {
    pub symbol: String,
    pub address: Address,
    pub may_write: bool,
}

/// Memory that a call describes by its sizes, such as a matrix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub call: String,
    /// What it is in the call, and its sizes, in words.
    pub what: String,
    pub shape: String,
}
