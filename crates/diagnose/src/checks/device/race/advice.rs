//! What cures a race. The tests follow each of these.

use super::pair::Pair;
use culprit_check_abi::{CommonScope, Conflict, Guard, MissingSync, MissingWait, Operation, Purpose, Update};
use culprit_report::words::file_name;

const GROUP_WAIT: &str = "__pipeline_wait_prior(0), cp.async.wait_group 0 or the pipeline's consumer_wait()";
const SWAP_LOOP: &str =
    "update it in a loop with atomicCAS, which stores only if the value is still the one that was read";
const TEST_THE_SUM: &str = "let the atomic decide: test the old value that atomicAdd or atomicSub returns, and \
    take the change back if that fails";

fn atomic_for(update: Update) -> String {
    let name = match update {
        Update::Add => "atomicAdd",
        Update::Minimum { is_float: false } => "atomicMin",
        Update::Maximum { is_float: false } => "atomicMax",
        Update::Minimum { is_float: true } => "cuda::atomic_ref's fetch_min, since atomicMin takes no floats",
        Update::Maximum { is_float: true } => "cuda::atomic_ref's fetch_max, since atomicMax takes no floats",
        Update::And => "atomicAnd",
        Update::Or => "atomicOr",
        Update::Xor => "atomicXor",
        Update::Claim => "atomicCAS, and go on only if it returns the value that was tested for",
        Update::TestedAdd => return TEST_THE_SUM.into(),
        Update::Other => return SWAP_LOOP.into(),
    };
    format!("make the read and the store one step with {name}")
}

fn wait_for(missing: MissingWait) -> String {
    let others = "if other threads use the data, put __syncthreads() after that wait";
    match missing {
        MissingWait::NoCommit => {
            format!("have the copying thread call __pipeline_commit() and then wait with {GROUP_WAIT}; {others}")
        }
        MissingWait::NoGroupWait => format!(
            "have the copying thread wait first, with {GROUP_WAIT} (a count of N leaves the latest N groups under way); {others}"
        ),
        MissingWait::NoMbarrierWait => {
            "wait on the copy's barrier first, with its arrive_and_wait(), mbarrier.try_wait or the pipeline's consumer_wait(); \
             if only some threads wait, put __syncthreads() after that".into()
        }
        MissingWait::NoBarrierAfterWait => {
            "put __syncthreads() after the wait, where every thread of the block reaches it: a wait holds only its own thread".into()
        }
        MissingWait::Overtaking => {
            "keep no more stages under way than there are buffers: copy into one only once its last copy has \
                been waited for and read".into()
        }
        MissingWait::NoSourceWait => {
            format!("have the copying thread commit the copy and wait with cp.async.bulk.wait_group.read 0; {others}")
        }
        MissingWait::NoStoreWait => {
            format!("have the copying thread commit the copy and wait with cp.async.bulk.wait_group 0, with no `.read`; {others}")
        }
    }
}

impl Pair {
    /// Nothing unless the threads are updating one word, which no barrier would cure.
    pub fn atomic_advice(&self) -> Option<String> {
        let is_companion = self.sides().iter().all(|side| side.purpose == Some(Purpose::Companion));
        Some(match self.guard() {
            Some(Guard::Harmless) => {
                "call the atomic without the test, or read the word with cuda::atomic_ref's load(memory_order_relaxed)"
                    .into()
            }
            Some(Guard::Add) => TEST_THE_SUM.into(),
            Some(Guard::Claim) => {
                "let the atomic decide: go on only if the old value that it returns passes the test, as with atomicCAS"
                    .into()
            }
            Some(Guard::Replace) => format!("use atomicAdd, atomicMin or atomicMax if one fits; if not, {SWAP_LOOP}"),
            None if is_companion => {
                "pack the tested value and this one into one 64-bit word, the tested one on top, and use \
                    atomicMax or atomicMin on that"
                    .into()
            }
            None => atomic_for(self.update()?),
        })
    }

    fn is_one_line(&self) -> bool {
        self.earlier.position().is_some() && self.earlier.position() == self.later.position()
    }

    fn barrier_advice(&self) -> String {
        if self.race.common_scope == CommonScope::SameGrid {
            return "__syncthreads() does not order blocks: write to a second buffer, or split the kernel in two"
                .into();
        }
        let lines = self.by_line().and_then(|[upper, lower]| upper.position().zip(lower.position()));
        let mut advice = match lines.map(|((file, upper), (_, lower))| (file_name(file), upper, lower)) {
            Some((file, upper, lower)) if self.spans_rounds() => {
                format!("put __syncthreads() after line {lower} of {file}, before the loop comes back to line {upper}")
            }
            Some((file, upper, lower)) => format!("put __syncthreads() between lines {upper} and {lower} of {file}"),
            None if self.is_one_line() => {
                "read into a variable, and put __syncthreads() between the read and the write".into()
            }
            None => "put __syncthreads() between the two accesses".into(),
        };
        if self.read_of_copy().is_some() {
            advice += ", after the wait for the copy";
        }
        let known = || self.sides().into_iter().filter_map(|side| side.surroundings);
        if known().all(|it| it.is_in_loop) && !self.spans_rounds() {
            advice += ", and another at the end of the loop's body if it has none";
        }
        if self.race.common_scope == CommonScope::SameWarp && self.is_shared {
            advice += ", or __syncwarp() if only one warp shares it";
        }
        if known().any(|it| it.may_diverge) {
            advice += "; every thread must reach it, so put it outside any branch or loop that only some take, \
                and let none return before it";
        }
        advice
    }

    /// For two accesses that the program does not even try to order.
    fn remedy(&self) -> String {
        let both_write = self.sides().map(|side| side.operation()) == [Operation::Write; 2];
        self.atomic_advice().unwrap_or_else(|| match self.is_one_line() {
            true if both_write => {
                "give each thread an element of its own, or combine their values with an atomic such as atomicAdd"
                    .into()
            }
            true => format!(
                "if threads update one element, use an atomic such as atomicAdd; if one reads another's, {}",
                self.barrier_advice()
            ),
            false => self.barrier_advice(),
        })
    }

    pub fn advice(&self) -> String {
        let race = &self.race;
        let fence =
            if race.common_scope == CommonScope::SameGrid { "__threadfence()" } else { "__threadfence_block()" };
        match (race.missing_sync, race.conflict) {
            _ if let Some(missing) = race.missing_wait => wait_for(missing),
            _ if self.lacks_only_acquire() => {
                format!("call {fence} after taking the lock or seeing the flag, or read it with memory_order_acquire")
            }
            (_, Conflict::ScopeTooNarrow) => {
                "an atomic with `_block` scope is atomic within its block only: use the device's scope".into()
            }
            (MissingSync::FenceTooNarrow, _) => {
                "__threadfence_block() does not reach other blocks: use __threadfence()".into()
            }
            (_, Conflict::SameValue | Conflict::Uncompared) => {
                self.atomic_advice().unwrap_or("if that is not meant, let only one thread write it".into())
            }
            (MissingSync::Unreleased, _) if self.guard().is_none() => format!(
                "if a flag or lock is meant to order them, call {fence} before setting or releasing it; if not, {}",
                self.remedy()
            ),
            _ => self.remedy(),
        }
    }

    /// In the terms of a framework whose kernels are parallel loops.
    pub fn advice_for_loop(&self) -> &'static str {
        match (self.guard(), self.update()) {
            (Some(Guard::Harmless), _) => "call the atomic without the test",
            (Some(_), _) => {
                "a parallel loop's iterations run in any order: drop the test, and test the old value that the atomic returns"
            }
            (_, Some(Update::Minimum { .. })) => {
                "a parallel loop's iterations run in any order: update it with `atomic_min`"
            }
            (_, Some(Update::Maximum { .. })) => {
                "a parallel loop's iterations run in any order: update it with `atomic_max`"
            }
            _ => {
                "a parallel loop's iterations run in any order: write to a second field, or update it with `+=` or an atomic"
            }
        }
    }
}
