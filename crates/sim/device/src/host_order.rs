//! The order that CUDA puts on the program's host code, for ThreadSanitizer. It learns that from the locks of NVIDIA's
//! driver, and cannot see ours. Other calls order nothing, so that they hide no race between the program's threads.

use culprit_os::sanitizer::Order;

static CALLS: Order = Order::new();
static HOST_FUNCTIONS: Order = Order::new();
/// One thread may be given the addresses that another has freed.
static HOST_MEMORY: Order = Order::new();

/// Whether the call can lead to one of a host function, or of a user object's destructor.
fn passes_a_function(name: &str) -> bool {
    ["cuLaunchHostFunc", "cuStreamAddCallback", "cuGraph", "cuUserObject"].iter().any(|start| name.starts_with(start))
}

pub fn before_call(name: &str) {
    if passes_a_function(name) {
        CALLS.release();
    }
    if matches!(name, "cuMemFreeHost" | "cuMemFree" | "cuMemFree_v2") {
        HOST_MEMORY.release();
    }
}

pub fn after_call(name: &str) {
    if !passes_a_function(name) {
        HOST_FUNCTIONS.acquire();
    }
    if matches!(name, "cuMemHostAlloc" | "cuMemAllocHost" | "cuMemAllocHost_v2" | "cuMemAllocManaged") {
        HOST_MEMORY.acquire();
    }
}

/// Calls a function that the program has put in a stream.
pub fn call_program(function: impl FnOnce()) {
    CALLS.acquire();
    HOST_FUNCTIONS.acquire();
    let shown = culprit_os::sanitizer::show();
    function();
    drop(shown);
    HOST_FUNCTIONS.release();
}
