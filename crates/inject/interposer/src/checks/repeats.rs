//! Tells the race check when a launch equals one that it has watched, so that it can pass over the accesses that do not
//! depend on the data.

use super::launches::Arguments;
use culprit_check_abi::{InstrumentedKernel, REPEATED, SERIAL_WORD};
use culprit_cuda_abi::launch::Shape;
use culprit_os::sync::Mutex;
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Has every launch watched as if it were the first, for tests and benchmarks.
const TEST_VARIABLE: &str = "CULPRIT_TEST_NO_REPEATS";
/// For one kernel. Past this all are forgotten.
const MOST_KEPT: usize = 4096;

static IS_OFF: LazyLock<bool> = LazyLock::new(|| std::env::var_os(TEST_VARIABLE).is_some());
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// A graph's node that was taken to have run may have been switched off.
pub fn forget_all() {
    GENERATION.fetch_add(1, Relaxed);
}

/// Stands for all that a launch's pattern of accesses rests on, but for its buffers' bounds.
pub fn pattern_of(kernel: &InstrumentedKernel, shape: Shape, arguments: &Arguments) -> u64 {
    let mut hasher = DefaultHasher::new();
    (shape.grid, shape.block, shape.shared_bytes).hash(&mut hasher);
    for part in &kernel.pattern_arguments {
        // SAFETY: each argument has its parameter's size, and the part lies within that.
        hasher.write(unsafe {
            let start = arguments.0[part.parameter as usize].cast::<u8>().add(part.offset as usize);
            std::slice::from_raw_parts(start, part.bytes as usize)
        });
    }
    hasher.finish()
}

/// Those of one instrumented kernel.
#[derive(Default)]
pub struct WatchedLaunches(Mutex<HashSet<u64>>);

impl WatchedLaunches {
    /// Puts a launch's first serial number into the kernel's own argument, with whether an equal launch has had one.
    pub fn number(&self, context: &mut [u64], serial: u64, pattern: Option<impl Hash>) {
        context[SERIAL_WORD] = serial;
        let Some(pattern) = pattern.filter(|_| serial != 0 && !*IS_OFF) else { return };
        let mut hasher = DefaultHasher::new();
        (GENERATION.load(Relaxed), pattern, &context[SERIAL_WORD + 1..]).hash(&mut hasher);
        let mut all = self.0.lock();
        if all.len() == MOST_KEPT {
            all.clear();
        }
        if !all.insert(hasher.finish()) {
            context[SERIAL_WORD] += REPEATED;
        }
    }
}
