//! Reads PyTorch's state from inside its driver calls, where no Python may run. Its adapter says where things are.

mod allocator;
pub mod full_card;
pub mod locals;
pub mod quiet;
pub mod scope;

use std::sync::OnceLock;

/// `Layout` in the adapter's `scope.py` is the other end.
#[repr(C)]
#[derive(Clone, Copy)]
struct Layout {
    /// The code of `Module.__call__`.
    module_call: usize,
    /// Absent if this version's autograd is not as expected.
    sequence_number: Option<unsafe extern "C" fn() -> u64>,
    thread_number: Option<unsafe extern "C" fn() -> u64>,
    current_node: Option<unsafe extern "C" fn() -> scope::SharedNode>,
    /// A node counts its own references. Otherwise a `shared_ptr` does.
    is_node_intrusive: usize,
    /// The classes `Tensor` and `Parameter`. Zero if their instances are not as expected.
    tensor_types: [usize; 2],
    /// Byte offsets: of the `TensorImpl` in such an instance, of its storage and its sizes, and of a storage's data.
    implementation: usize,
    storage: usize,
    sizes: usize,
    data: usize,
    /// The `str` that is the package's folder.
    home: usize,
}

static LAYOUT: OnceLock<Layout> = OnceLock::new();

/// # Safety
/// All that `layout` refers to lives as long as the interpreter.
#[unsafe(no_mangle)]
unsafe extern "C" fn culprit_describe_torch(layout: &Layout) {
    crate::interpreter::look();
    let _ = LAYOUT.set(*layout);
}
