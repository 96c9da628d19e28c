//! What the property tests and the fuzzer in `fuzz/` share: for each parser, sound inputs and what must hold of any.
//!
//! A target also runs what consumes the parser's answer, since a lie that parses does its harm there.

mod allocator;
mod damage;
mod inputs;
mod targets;

pub use targets::TARGETS;

pub struct Target {
    pub name: &'static str,
    /// Panics if a promise is broken. Whatever the bytes, it must end soon and take little memory and stack.
    pub read: fn(&[u8]),
    /// Sound inputs. Some need `CULPRIT_TEST_NVCC`, `CULPRIT_TEST_CORES` or `CULPRIT_TEST_LOGS`, and are left out without.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    pub fn named(name: &str) -> Option<&'static Self> {
        TARGETS.iter().find(|target| target.name == name)
    }
}

/// `input` with a few faults, some of them pieces of `seeds`. The same `number` gives the same faults.
pub fn damaged(input: &[u8], seeds: &[Vec<u8>], number: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(number);
    let donor = random.choice(seeds).map_or(input, Vec::as_slice);
    damage::any(input, donor, &mut random)
}
