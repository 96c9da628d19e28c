//! The contexts that have run kernels, and what we keep in each.

use crate::driver::{self, cuda};
use crate::process::Process;
use culprit_cuda_abi::answer;
use culprit_cuda_abi::launch::Stream;
use culprit_cuda_abi::types::*;
use culprit_os::sync::RwLock;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

#[derive(Default)]
pub struct Contexts {
    all: RwLock<Vec<Arc<Context>>>,
    /// The first that the program made, and whether it has made another.
    first: AtomicU64,
    are_several: AtomicBool,
}

#[derive(Default)]
pub struct Context {
    pub handle: Handle,
    pub device: Ordinal,
    pub launches: AtomicU64,
    /// How many of `launches` are known to have finished without a fault.
    pub cleared: AtomicU64,
    /// When a fault was last ruled out, in nanoseconds of the clock in [`crate::fault::ErrorCodes`].
    pub checked_at: AtomicU64,
    markers: Lazy,
    own_stream: Lazy,
    watch_kernel: Lazy,
}

impl Contexts {
    pub fn note_made(&self, handle: Handle) {
        let first = self.first.compare_exchange(0, handle, Ordering::Relaxed, Ordering::Relaxed);
        if first.is_err_and(|first| first != handle) {
            self.are_several.store(true, Ordering::Relaxed);
        }
    }

    /// Runs `launch` in the context that its kernel will run in. A library's kernel belongs to none, and goes by its stream.
    pub fn in_context_of<T>(&self, kernel: Handle, stream: Handle, launch: impl FnOnce() -> T) -> T {
        // SAFETY: the driver is about to look at the same handles, the pointers are to locals, and the pop undoes the push.
        unsafe {
            let enter = || {
                let own = answer(|context| cuda().cuStreamGetCtx(stream, context)).ok()?;
                (own != driver::current_context()).then_some(())?;
                answer(|name| cuda().cuKernelGetName(name, kernel)).and_then(|_| cuda().cuCtxPushCurrent_v2(own)).ok()
            };
            let has_entered = self.are_several.load(Ordering::Relaxed) && enter().is_some();
            let result = launch();
            if has_entered {
                let _ = cuda().cuCtxPopCurrent_v2(&mut 0);
            }
            result
        }
    }

    pub fn find(&self, handle: Handle) -> Option<Arc<Context>> {
        self.all.read().iter().find(|context| context.handle == handle).cloned()
    }

    /// The calling thread's context, which is about to run a kernel.
    pub fn enter(&self) -> Option<Arc<Context>> {
        let handle = driver::current_context();
        self.find(handle).or_else(|| {
            let device = driver::current_device()?;
            crate::fault::wait_at_exit();
            let mut contexts = self.all.write();
            if !contexts.iter().any(|context| context.handle == handle) {
                contexts.push(Arc::new(Context { handle, device, ..Context::default() }));
            }
            drop(contexts);
            self.find(handle)
        })
    }

    /// Whether no other context has run a kernel.
    pub fn is_only(&self, handle: Handle) -> bool {
        self.all.read().iter().all(|context| context.handle == handle)
    }

    pub fn all(&self) -> Vec<Arc<Context>> {
        self.all.read().clone()
    }

    pub fn remove(&self, handle: Handle) {
        let mut contexts = self.all.write();
        contexts.retain(|context| context.handle != handle);
        // The markers may have been registered through that context, and gone with it.
        contexts.iter().for_each(|context| context.markers.reset());
    }
}

/// These make driver calls in the context, which must be current.
impl Context {
    /// Whether some launch may still be running, or may have faulted.
    pub fn is_busy(&self) -> bool {
        self.launches.load(Ordering::Relaxed) != self.cleared.load(Ordering::Relaxed)
    }

    /// The journal's markers, as the GPU addresses them. Host memory, so that the program has all of the GPU's.
    pub fn markers(&self, process: &Process) -> Option<Address> {
        self.markers.get(|| driver::relaxed(|| driver::map_journal(process.recorder.journal.markers())).ok())
    }

    /// The kernel of `--watch`, which `load` gives the first time.
    pub fn watch_kernel(&self, load: impl FnOnce() -> Option<Handle>) -> Option<Handle> {
        self.watch_kernel.get(load)
    }

    /// A stream that waits for none of the program's, and goes ahead of them.
    pub fn own_stream(&self) -> Option<Handle> {
        // SAFETY: the pointers are to locals.
        self.own_stream.get(|| unsafe {
            let highest = answer(|highest| cuda().cuCtxGetStreamPriorityRange(&mut 0, highest)).ok()?;
            answer(|stream| cuda().cuStreamCreateWithPriority(stream, STREAM_NON_BLOCKING, highest)).ok()
        })
    }
}

/// A stream's identity, for a handle that [`crate::invocation::Invocation::stream`] has spelt out.
pub fn stream(context: Handle, handle: Handle) -> Stream {
    Stream { context, handle, thread: if handle == STREAM_PER_THREAD { culprit_os::threads::id() } else { 0 } }
}

/// A handle made on first use, without a lock. Two threads may both make one; the spare goes with the context.
#[derive(Default)]
struct Lazy {
    value: AtomicU64,
    failed: AtomicBool,
}

impl Lazy {
    fn get(&self, make: impl FnOnce() -> Option<u64>) -> Option<u64> {
        match self.value.load(Ordering::Acquire) {
            0 if self.failed.load(Ordering::Relaxed) => None,
            0 => {
                let made = make();
                self.value.store(made.unwrap_or_default(), Ordering::Release);
                self.failed.store(made.is_none(), Ordering::Relaxed);
                made
            }
            value => Some(value),
        }
    }

    fn reset(&self) {
        self.value.store(0, Ordering::Release);
    }
}
