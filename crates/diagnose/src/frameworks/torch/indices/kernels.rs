//! Where PyTorch's indexing kernels keep their indices and their limit, among their arguments.
//!
//! The layouts are those of PyTorch 2.11. A kernel whose parameters have other sizes is not read at all.

use super::Valid;
use crate::Lane;
use crate::process_state::Node;
use culprit_images::signature::{Class, Element, Number};

/// The most dimensions that a `TensorInfo` or an `OffsetCalculator` has room for.
const DIMENSIONS: usize = 25;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Index,
    /// A loss's class label.
    Target,
}

/// A tensor of indices that a launch checks.
#[derive(Clone, Debug, PartialEq)]
pub struct Indices {
    pub lane: Lane,
    pub element_bytes: u64,
    pub valid: Valid,
    pub role: Role,
}

/// A part of a kernel's mangled name, parts of which its assertion's text has one, and how to read it.
type Form = (&'static str, &'static [&'static str], fn(&Node) -> Option<Vec<Indices>>);

const IN_BOUNDS: &[&str] = &["index out of bounds"];
const IN_CLASSES: &[&str] = &["< n_classes", "< input.size(1)"];

const FORMS: [Form; 16] = [
    ("indexSelectSmallIndex", &["srcSelectDimSize"], |node| described(node, 6)),
    ("indexSelectLargeIndex", &["srcSelectDimSize"], |node| described(node, 7)),
    ("indexFuncSmallIndex", &["dstAddDimSize"], |node| described(node, 6)),
    ("indexFuncLargeIndex", &["dstAddDimSize"], |node| described(node, 7)),
    ("vectorized_gather_kernel", IN_BOUNDS, |node| {
        let valid = Valid { wraps: integer(node, 8)? != 0, ..Valid::below(integer(node, 5)?) };
        flat(node, 9, 2, integer(node, 3)?, valid, Role::Index)
    }),
    ("EmbeddingBag_updateOutputKernel_sum_mean", &["numRows"], |node| {
        flat(node, 16, 0, integer(node, 5)?, Valid::below(integer(node, 15)?), Role::Index)
    }),
    ("nll_loss_forward_reduce_cuda_kernel_1d", IN_CLASSES, |node| targets(node, 8, 3, 1, 6)),
    ("nll_loss_forward_reduce_cuda_kernel_2d", IN_CLASSES, |node| targets(node, 10, 3, integer(node, 6)?, 8)),
    ("nll_loss_forward_no_reduce_cuda_kernel", IN_CLASSES, |node| targets(node, 7, 2, integer(node, 0)?, 5)),
    ("nll_loss2d_forward_kernel", IN_CLASSES, |node| {
        let samples = i64::from(node.launch.shape.grid[0]).checked_div(integer(node, 7)?)?;
        targets(node, 9, 3, samples.checked_mul(integer(node, 6)?)?, 5)
    }),
    ("nll_loss2d_forward_no_reduce_kernel", IN_CLASSES, image_targets),
    ("gpu_index_kernel", IN_BOUNDS, subscripts),
    ("scatter_gather_internal_kernel", IN_BOUNDS, |node| scattered(node, 664, (2, 3), 608)),
    ("scatter_fill_internal_kernel", IN_BOUNDS, |node| scattered(node, 560, (1, 2), 504)),
    ("index_copy_kernel_impl", IN_BOUNDS, |node| {
        let closure = closure(node, 648)?;
        Some(vec![iterated(closure, (1, 3), 616, Valid::below(read(closure, 632, 8)?))?])
    }),
    ("index_fill_kernel_impl", IN_BOUNDS, |node| {
        let closure = closure(node, 544)?;
        Some(vec![iterated(closure, (1, 2), 512, Valid::wrapping(read(closure, 520, 8)?))?])
    }),
];

/// Empty for any other kernel, and when `assertion` is about something else.
pub fn indices(node: &Node, assertion: Option<&str>) -> Vec<Indices> {
    let fits = |(name, clues, _): &&Form| {
        node.kernel.name.starts_with("_ZN2at6native")
            && node.kernel.name.contains(name)
            && assertion.is_none_or(|text| clues.iter().any(|clue| text.contains(clue)))
    };
    FORMS.iter().find(fits).and_then(|(_, _, read)| read(node)).unwrap_or_default()
}

/// A little-endian number of one, four or eight bytes.
fn read(bytes: &[u8], offset: usize, size: usize) -> Option<i64> {
    match bytes.get(offset..offset + size)? {
        &[byte] => Some(byte.into()),
        &[a, b, c, d] => Some(u32::from_le_bytes([a, b, c, d]).into()),
        bytes => Some(i64::from_le_bytes(bytes.try_into().ok()?)),
    }
}

pub fn integer(node: &Node, parameter: usize) -> Option<i64> {
    let bytes = node.argument(parameter)?;
    read(bytes, 0, bytes.len())
}

/// `count` indices in a row, for a kernel of this many `parameters`.
fn flat(node: &Node, parameters: usize, pointer: usize, count: i64, valid: Valid, role: Role) -> Option<Vec<Indices>> {
    (node.kernel.parameters.len() == parameters).then_some(())?;
    // The demangler gives up on some of these names, and the template's last argument says the same.
    let element_bytes = match node.kernel.class(pointer) {
        Some(Class::Pointer { to: Element::Number(number @ (Number::I64 | Number::I32 | Number::U8)), .. }) => {
            number.bytes() as u64
        }
        None if node.kernel.name.contains("lEEv") => 8,
        _ => return None,
    };
    let lane = Lane::new(node.pointer(pointer)?, &[count.try_into().ok()?], None, element_bytes);
    Some(vec![Indices { lane, element_bytes, valid, role }])
}

/// A loss's last parameter is its `ignore_index`.
fn targets(node: &Node, parameters: usize, pointer: usize, count: i64, classes: usize) -> Option<Vec<Indices>> {
    let valid = Valid { ignored: Some(integer(node, parameters - 1)?), ..Valid::below(integer(node, classes)?) };
    flat(node, parameters, pointer, count, valid, Role::Target)
}

/// The input and the target are accessors: a pointer, the sizes, and the strides.
fn image_targets(node: &Node) -> Option<Vec<Indices>> {
    let input = node.argument(1).filter(|input| input.len() == 72)?;
    let target = node.argument(2).filter(|target| target.len() == 56)?;
    let axis =
        |axis: usize| Some((read(target, 8 + 8 * axis, 8)? as u64, read(target, 32 + 8 * axis, 8)?.checked_mul(8)?));
    let lane = Lane { address: read(target, 0, 8)? as u64, axes: (0..3).map(axis).collect::<Option<_>>()? };
    let valid = Valid { ignored: Some(integer(node, 5)?), ..Valid::below(read(input, 16, 8)?) };
    Some(vec![Indices { lane, element_bytes: 8, valid, role: Role::Target }])
}

/// The third parameter is a `TensorInfo`: a pointer, the sizes, the strides, and how many of each there are.
fn described(node: &Node, limit: usize) -> Option<Vec<Indices>> {
    let (info, (_, of)) = (node.argument(2)?, node.kernel.signature.get(2)?.text.split_once("TensorInfo<")?);
    let width = [4, 8].into_iter().find(|width| info.len() == 16 + 2 * DIMENSIONS * width)?;
    let (_, element_bytes) = [("long", 8), ("int", 4)].into_iter().find(|(name, _)| of.starts_with(name))?;
    let count = read(info, 8 + 2 * DIMENSIONS * width, 4).filter(|count| *count <= DIMENSIONS as i64)?;
    let word = |index: usize| read(info, 8 + index * width, width);
    let axis = |axis| Some((word(axis)? as u64, word(DIMENSIONS + axis)?.checked_mul(element_bytes)?));
    let lane = Lane { address: read(info, 0, 8)? as u64, axes: (0..count as usize).map(axis).collect::<Option<_>>()? };
    let valid = Valid::below(node.pointer(limit)? as i64);
    Some(vec![Indices { lane, element_bytes: element_bytes as u64, valid, role: Role::Index }])
}

/// The lambda that an elementwise kernel calls.
fn closure(node: &Node, bytes: usize) -> Option<&[u8]> {
    node.argument(1).filter(|closure| closure.len() == bytes)
}

/// A closure starts with an `OffsetCalculator` over some `operands`: the number of axes, twelve bytes for each that
/// start with its extent, and then each axis's stride in each operand. Its first axis is the innermost.
fn iterated(closure: &[u8], (operand, operands): (usize, usize), pointer: usize, valid: Valid) -> Option<Indices> {
    let count = read(closure, 0, 4).filter(|count| *count <= DIMENSIONS as i64)?;
    let axis = |axis: usize| {
        let stride = read(closure, 4 + 12 * DIMENSIONS + 4 * (axis * operands + operand), 4)?;
        Some((read(closure, 4 + 12 * axis, 4)? as u64, stride))
    };
    let mut axes: Vec<(u64, i64)> = (0..count as usize).map(axis).collect::<Option<_>>()?;
    // Along the other axes the kernel uses the same index again.
    axes.retain(|(_, stride)| *stride != 0);
    axes.sort_by_key(|(_, stride)| std::cmp::Reverse(*stride));
    let lane = Lane { address: read(closure, pointer, 8)? as u64, axes };
    Some(Indices { lane, element_bytes: 8, valid, role: Role::Index })
}

/// `x[i, j]`: a pointer and a limit for each subscript.
fn subscripts(node: &Node) -> Option<Vec<Indices>> {
    let closure = closure(node, 1240)?;
    let count = read(closure, 624, 1).filter(|count| *count <= DIMENSIONS as i64)?;
    let one = |at: usize| iterated(closure, (2, 3), 632 + 8 * at, Valid::wrapping(read(closure, 832 + 8 * at, 8)?));
    (0..count as usize).map(one).collect()
}

fn scattered(node: &Node, bytes: usize, operand: (usize, usize), pointer: usize) -> Option<Vec<Indices>> {
    let closure = closure(node, bytes)?;
    let mut indices = iterated(closure, operand, pointer, Valid::below(read(closure, pointer + 8, 8)?))?;
    // The template's last argument is `int`. That is the indices' type, but before they had one it was the values'.
    if node.kernel.name.contains("iEclI") {
        indices.lane.axes.iter().any(|(_, stride)| stride % 8 != 0).then_some(())?;
        indices.element_bytes = 4;
    }
    Some(vec![indices])
}
