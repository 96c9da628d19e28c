//! What the rewriter can tell of an access from the code around it. That decides how grave a race is, and what cures it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Purpose {
    /// The read or the store of a thread that reads a word, and stores there what it makes of that.
    Update(Update),
    /// A store under the test of a running minimum or maximum, such as that of its index.
    Companion,
    /// A read that leads to an atomic on the same word, or that atomic.
    Guard(Guard),
    /// A read whose value is stored, and goes into no atomic.
    Output,
    /// An asynchronous copy's write to shared memory.
    Copy,
}

/// The atomic that would do the work of a read and a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Update {
    Add,
    /// An addition that is made only if the old value passes a test.
    TestedAdd,
    Minimum {
        is_float: bool,
    },
    Maximum {
        is_float: bool,
    },
    And,
    Or,
    Xor,
    /// A store that is made only if the word has, or lacks, some value.
    Claim,
    Other,
}

/// What can come of an old value in such a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Guard {
    /// An atomic that changes nothing, such as a maximum.
    Harmless,
    /// One addition too many.
    Add,
    /// Several threads take themselves for the first.
    Claim,
    /// What is computed from the old value replaces a newer one, or is dropped.
    Replace,
}

/// Where a site lies among its function's barriers, branches and loops.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Surroundings {
    /// A bit for each barrier that can be a thread's last before it, and the lowest for none.
    pub after: u64,
    /// Some threads of a block may come here without the others.
    pub may_diverge: bool,
    pub is_in_loop: bool,
}

impl Surroundings {
    /// Adds those of another instruction of the same site.
    pub fn merge(&mut self, other: Self) {
        self.after |= other.after;
        self.may_diverge |= other.may_diverge;
        self.is_in_loop |= other.is_in_loop;
    }

    /// Whether a barrier lies on every way from here to there. If none did, each of its own would be the other's too.
    pub fn is_parted_from(self, later: Self) -> bool {
        self.after & !later.after != 0
    }
}
