//! The module and the autograd node that a call is made for.

use super::{LAYOUT, Layout};
use crate::process::Process;
use crate::record::stacks::python::PythonStack;
use culprit_check_abi::Check;
use culprit_journal::torch::{AutogradNode, Scope};
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};

static IS_SCALED: AtomicBool = AtomicBool::new(false);

/// The first members of PyTorch's `Node`, after its base's. The adapter compares this with the header that PyTorch ships.
#[repr(C)]
struct Node {
    sequence_number: u64,
    topological_number: u64,
    has_parent: bool,
    thread: u64,
}

/// The start of libstdc++'s count for a `shared_ptr`, and of PyTorch's `intrusive_ptr_target`.
#[repr(C)]
struct Count {
    vtable: usize,
    uses: AtomicI32,
}

/// A pointer to a node, and for a `shared_ptr` one to its count. C++ returns either through memory, as C does only a struct
/// with a third word.
#[repr(C)]
pub struct SharedNode(*const Count, MaybeUninit<*const Count>, MaybeUninit<usize>);

/// Whether an overflow is what a `GradScaler` is prepared for.
pub fn is_scaled() -> bool {
    IS_SCALED.load(Relaxed)
}

/// Absent in a process without PyTorch.
pub fn current(python: Option<PythonStack>) -> Option<Scope> {
    let layout = LAYOUT.get()?;
    let mut scope = Scope::default();
    for frame in python.iter().flat_map(|python| python.frames()) {
        if frame.code == layout.module_call {
            // Its parameters are `self, *args, **kwargs`.
            let python = python?;
            scope.model = python.local(frame, 0) as u64;
            scope.call_tag = python.dictionary_tag(python.local(frame, 2));
            if scope.module == 0 {
                scope.module = scope.model;
            }
        }
    }
    (scope.newest_node, scope.running_node) = (newest_node(layout), running_node(layout));
    if Process::existing().is_some_and(|process| process.selected.has(Check::Nan)) {
        // When gradients are accumulated, another forward pass comes before the scale's update.
        let is_forward = scope.module != 0 && scope.running_node.is_none() && layout.current_node.is_some();
        let news = if is_forward { Some(false) } else { python.and_then(scaling) };
        news.inspect(|is_scaled| IS_SCALED.store(*is_scaled, Relaxed));
    }
    Some(scope)
}

/// Whether gradients are scaled from now on, if the call is a `GradScaler`'s or FSDP's variant's.
fn scaling(python: PythonStack) -> Option<bool> {
    let frame = python.frames().next().filter(|frame| python.file(frame).ends_with(b"grad_scaler.py"))?;
    match python.function(&frame) {
        b"scale" | b"apply_scale" | b"_unscale_grads_" => Some(true),
        b"update" => Some(false),
        _ => None,
    }
}

fn newest_node(layout: &Layout) -> Option<AutogradNode> {
    // SAFETY: both only touch this thread's own variables.
    unsafe { Some(AutogradNode { number: layout.sequence_number?().checked_sub(1)?, thread: layout.thread_number?() }) }
}

fn running_node(layout: &Layout) -> Option<AutogradNode> {
    // SAFETY: the thread holds a reference of its own while it runs the node, so ours is not the last.
    unsafe {
        let SharedNode(start, count, _) = Some(layout.current_node?()).filter(|it| !it.0.is_null())?;
        let (count, base_words) = if layout.is_node_intrusive != 0 { (start, 2) } else { (count.assume_init(), 3) };
        let node = &*start.cast::<usize>().add(base_words).cast::<Node>();
        (*count).uses.fetch_sub(1, Relaxed);
        Some(AutogradNode { thread: node.thread, number: node.sequence_number })
    }
}
