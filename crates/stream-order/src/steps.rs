//! What the program did that orders its GPU work. A [`StreamOrder`](super::StreamOrder) makes sense of these.

use super::Usage;
use culprit_cuda_abi::Call;
use culprit_cuda_abi::launch::Stream;
use culprit_cuda_abi::types::{Address, Handle};
use serde::{Deserialize, Serialize};

/// A stream, and whether it and its context's legacy stream wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkQueue {
    pub stream: Stream,
    pub blocking: bool,
}

/// Work that goes into a capture makes no step: it is read from the graph once that is instantiated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// The launch that this thread recorded last.
    Kernel(WorkQueue),
    /// `waits` says that the call returned only once the stream's work had finished.
    Move {
        queue: WorkQueue,
        movement: Movement,
        waits: bool,
    },
    /// It is about to be queued, and its kernels then only [pass](Self::Pass).
    Product(WorkQueue, Product),
    /// A stream-ordered free that is about to be made.
    Free {
        queue: WorkQueue,
        address: Address,
    },
    /// The host is about to free memory in a way that is not sure to wait for the GPU.
    Release(Address),
    /// Work that matters only for its place in the stream.
    Pass(WorkQueue),
    /// The stream writes a value or signals a semaphore, by which the host can learn how far it has got.
    Signal(WorkQueue),
    StreamDestroyed(Stream),

    Record {
        queue: WorkQueue,
        event: Handle,
    },
    Await {
        queue: WorkQueue,
        event: Handle,
    },
    EventDestroyed(Handle),

    ContextFinished(Handle),
    StreamFinished(WorkQueue),
    EventFinished(Handle),
    /// A free has waited for the GPU, which CUDA does not promise, or a copy between devices has come between all their
    /// earlier work and all their later.
    Drained,

    CallbackQueued {
        queue: WorkQueue,
        callback: u64,
    },
    CallbackBegan(u64),
    CallbackEnded(u64),

    /// Forgets an executable graph's nodes. Its new ones follow, each after those that it depends on.
    GraphCleared(Handle),
    GraphNode {
        graph: Handle,
        node: GraphNode,
    },
    /// The node no longer does what it did when it was read.
    NodeChanged {
        graph: Handle,
        node: Handle,
    },
    Graph {
        queue: WorkQueue,
        graph: Handle,
    },

    /// The call orders work in a way that steps cannot express, so nothing is known from here on.
    Unfollowable(Call),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GraphNode {
    pub handle: Handle,
    /// The nodes that it depends on, by their place in the graph's list.
    pub after: Vec<u32>,
    pub work: NodeWork,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum NodeWork {
    Kernel,
    Move(Movement),
    /// A function on the host.
    Host,
    Record(Handle),
    Await(Handle),
    /// Waits for, or signals, a value or a semaphore.
    Opaque,
    Nothing,
}

/// The memory that a copy or a fill touches, as far as it is known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Movement {
    pub written: Option<Extent>,
    pub read: Option<Extent>,
    /// What a fill writes, repeated to four bytes.
    pub pattern: Option<u32>,
}

impl Movement {
    pub fn sides(&self) -> impl Iterator<Item = (Extent, Usage)> + use<> {
        let sides = [(self.written, Usage::Write), (self.read, Usage::Read)];
        sides.into_iter().filter_map(|(extent, usage)| Some((extent?, usage)))
    }
}

/// One of cuBLAS's matrix products.
#[derive(Clone, Debug, Hash, PartialEq, Serialize, Deserialize)]
pub struct Product {
    pub call: String,
    /// Each with its name in the call. One that is both read and written comes twice.
    pub matrices: Vec<(String, Extent, Usage)>,
}

/// Layers of rows of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Extent {
    pub start: Address,
    pub width: u64,
    pub rows: Repeat,
    pub layers: Repeat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Repeat {
    pub count: u64,
    /// Bytes from one to the next.
    pub pitch: u64,
}

impl Repeat {
    pub const ONCE: Self = Self { count: 1, pitch: 0 };

    /// From the first one's start to the last one's.
    fn reach(self) -> u64 {
        self.count.saturating_sub(1).saturating_mul(self.pitch)
    }

    /// The first of them that ends after `offset`, if each is `bytes` long.
    fn first_past(self, offset: u64, bytes: u64) -> u64 {
        offset.checked_sub(bytes).map_or(0, |past| past / self.pitch.max(1) + 1)
    }
}

impl Extent {
    pub fn linear(start: Address, width: u64) -> Self {
        Self { start, width, rows: Repeat::ONCE, layers: Repeat::ONCE }
    }

    /// Runs of `width` bytes that repeat in two ways, in either order.
    pub fn repeated(start: Address, mut width: u64, mut repeats: [Repeat; 2]) -> Self {
        repeats.sort_by_key(|repeat| repeat.pitch);
        for repeat in &mut repeats {
            if repeat.count == 1 || repeat.pitch <= width {
                width = width.saturating_add(std::mem::replace(repeat, Repeat::ONCE).reach());
            }
        }
        repeats.sort_by_key(|repeat| (*repeat == Repeat::ONCE, repeat.pitch));
        Self { start, width, rows: repeats[0], layers: repeats[1] }
    }

    pub fn contains(&self, address: Address) -> bool {
        self.first_within(address, address.saturating_add(1)).is_some()
    }

    pub fn is_empty(&self) -> bool {
        [self.width, self.rows.count, self.layers.count].contains(&0)
    }

    pub fn end(&self) -> Address {
        [self.layers.reach(), self.rows.reach(), self.width].into_iter().fold(self.start, u64::saturating_add)
    }

    /// Its first range of bytes within `start..end`.
    pub fn first_within(&self, start: Address, end: Address) -> Option<(Address, Address)> {
        let layer_bytes = self.rows.reach().saturating_add(self.width);
        let layer = self.layers.first_past(start.saturating_sub(self.start), layer_bytes);
        let layer_start = self.start.saturating_add(layer.saturating_mul(self.layers.pitch));
        let row = self.rows.first_past(start.saturating_sub(layer_start), self.width);
        let row_start = layer_start.saturating_add(row.saturating_mul(self.rows.pitch));
        let (from, to) = (row_start.max(start), row_start.saturating_add(self.width).min(end));
        (layer < self.layers.count && row < self.rows.count && from < to).then_some((from, to))
    }

    /// The first range of bytes that both hold.
    pub fn first_shared(&self, other: &Self) -> Option<(Address, Address)> {
        let mut from = other.start;
        loop {
            let (start, end) = self.first_within(from, other.end())?;
            if let Some(shared) = other.first_within(start, end) {
                return Some(shared);
            }
            (from, _) = other.first_within(end, self.end())?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    fn bytes(extent: &Extent) -> BTreeSet<u64> {
        let steps = |repeat: Repeat| (0..repeat.count).map(move |index| index * repeat.pitch);
        let rows = steps(extent.layers).flat_map(|layer| steps(extent.rows).map(move |row| extent.start + layer + row));
        rows.flat_map(|row| row..row + extent.width).collect()
    }

    #[test]
    fn repeats_in_any_order_hold_the_same_bytes() {
        let repeats = [(1, 0), (1, 99), (3, 0), (2, 4), (3, 3), (2, 8), (3, 12), (2, 40)];
        let repeats = repeats.map(|(count, pitch)| Repeat { count, pitch });
        for (rows, layers) in repeats.iter().flat_map(|rows| repeats.iter().map(move |layers| (*rows, *layers))) {
            let (wanted, made) = (Extent { start: 9, width: 4, rows, layers }, Extent::repeated(9, 4, [rows, layers]));
            assert_eq!(bytes(&made), bytes(&wanted), "{wanted:?}");
            assert!((0..200).all(|address| !made.contains(address) || bytes(&wanted).contains(&address)));
        }
        assert_eq!(Extent::repeated(0, 4, [repeats[5], repeats[3]]), Extent::linear(0, 16));
    }

    #[test]
    fn boxes_share_exactly_the_bytes_that_both_hold() {
        let mut all = Vec::new();
        for (start, width) in [(0, 1), (2, 2), (3, 4), (9, 3), (20, 4)] {
            all.push(Extent::linear(start, width * 5));
            for (rows, pitch, layers) in [(2, 4, 1), (3, 7, 1), (2, 5, 3), (1, 0, 2)] {
                let (rows, layers) = (Repeat { count: rows, pitch }, Repeat { count: layers, pitch: 17 });
                all.push(Extent { start, width, rows, layers });
            }
        }
        for (one, other) in all.iter().flat_map(|one| all.iter().map(move |other| (one, other))) {
            let first = bytes(one).intersection(&bytes(other)).next().copied();
            assert_eq!(one.first_shared(other).map(|(start, _)| start), first, "{one:?} {other:?}");
        }
    }
}
