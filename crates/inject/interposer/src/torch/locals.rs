//! Names a launch's tensors after the local variables that hold them. By the time that its kernel runs, the function has
//! often returned, and an array scan would find nothing.

use super::{LAYOUT, Layout};
use crate::process::Process;
use crate::record::stacks::python::{Frame, PythonStack, field, type_of};
use culprit_check_abi::Check;
use culprit_cuda_abi::types::Address;
use culprit_journal::annotation::Annotation;
use culprit_journal::event::Event;
use culprit_journal::torch::{DTYPES, Local};

/// A tensor with more keeps its sizes elsewhere.
const INLINE_AXES: usize = 5;
/// How many of the innermost are looked at.
const FUNCTIONS: usize = 2;
const GENERATED: &[u8] = b"/torchinductor_";

/// A part of PyTorch's `TensorImpl`. The adapter has found one like this in a tensor of its own.
#[repr(C)]
struct Sizes {
    axes: usize,
    extents: [u64; INLINE_AXES],
    strides: [i64; INLINE_AXES],
    offset: u64,
    elements: u64,
    dtype: u16,
}

/// For work that is about to be recorded, and that is given these addresses.
pub fn name<I: Iterator<Item = Address>>(process: &Process, addresses: impl Fn() -> I) {
    let is_wanted = [Check::Nan, Check::Race, Check::Init].into_iter().any(|check| process.selected.has(check));
    let Some(layout) = LAYOUT.get().filter(|_| is_wanted) else { return };
    let Some(python) = PythonStack::current() else { return };
    // SAFETY: the adapter keeps the string alive.
    let home = unsafe { python.characters(layout.home) }.0;
    let is_callers = |frame: &Frame| {
        let file = python.file(frame);
        !file.starts_with(home) && !file.windows(GENERATED.len()).any(|part| part == GENERATED)
    };
    for (name, object) in python.frames().filter(is_callers).take(FUNCTIONS).flat_map(|frame| python.locals(frame)) {
        // SAFETY: the frame keeps the object alive.
        if let Some((span, sizes, dtype)) = unsafe { read(layout, object) }
            && addresses().any(|address| span.contains(&address))
        {
            let axes = sizes.extents.into_iter().zip(sizes.strides).take(sizes.axes).collect();
            // SAFETY: the frame's code keeps its names alive.
            let local = Local { name: unsafe { python.text(name) }, address: span.start, dtype, axes };
            process.recorder.note(None, Event::Annotation(Annotation::Local(local)));
        }
    }
}

/// # Safety
/// `object` is alive.
unsafe fn read(layout: &Layout, object: usize) -> Option<(std::ops::Range<Address>, Sizes, u16)> {
    // SAFETY: the caller's promise. A tensor keeps its implementation alive, and that its storage.
    unsafe {
        layout.tensor_types.contains(&type_of(object)).then_some(())?;
        let follow = |from: usize, offset| Some(field::<usize>(from, offset)).filter(|to| *to != 0);
        let implementation = follow(object, layout.implementation)?;
        let data = follow(follow(implementation, layout.storage)?, layout.data)? as Address;
        let sizes: Sizes = field(implementation, layout.sizes);
        (sizes.axes <= INLINE_AXES && sizes.elements > 0).then_some(())?;
        let dtype = DTYPES.iter().position(|(number, ..)| *number == sizes.dtype)?;
        let mut axes = sizes.extents.iter().zip(sizes.strides).take(sizes.axes);
        let reach = axes.try_fold(1u64, |reach, (extent, stride)| {
            reach.checked_add(extent.checked_sub(1)?.checked_mul(stride.try_into().ok()?)?)
        })?;
        let start = data.checked_add(sizes.offset.checked_mul(DTYPES[dtype].2)?)?;
        Some((start..start.checked_add(reach.checked_mul(DTYPES[dtype].2)?)?, sizes, dtype as u16))
    }
}
