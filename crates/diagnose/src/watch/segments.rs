//! The float arrays that a process has now, as the segments that the GPU is to look at.

use crate::annotations::{Lane, Layout, View};
use crate::process_state::Buffer;
use crate::{Diagnoser, Wanted};
use culprit_check_abi::{Float, WatchSegment};
use culprit_cuda_abi::types::Address;
use culprit_images::signature::{Element, Number};
use culprit_journal::event::{Allocation, Memory};
use culprit_report::{Dtype, Stored};
use std::rc::Rc;

/// An array that needs more has a layout that is not worth following.
const MOST_SEGMENTS: usize = 16;

/// An array of floats.
pub struct Watched {
    pub view: Rc<View>,
    pub float: Float,
    /// Empty if it cannot be followed.
    pub segments: Vec<WatchSegment>,
    /// The allocation from CUDA that it starts in.
    pub allocation: Allocation,
    /// The block or buffer that it ends with. Absent where nothing says when its memory goes to another array.
    pub buffer: Option<Buffer>,
}

impl Watched {
    /// A buffer keeps the first name that it gets, and a fault may give a better one. So this is for reports only.
    pub fn name(&self, diagnoser: &Diagnoser) -> String {
        let unnamed = self.buffer.as_ref().filter(|_| self.view.name.is_empty());
        unnamed.map_or_else(|| self.view.name.clone(), |buffer| diagnoser.name(buffer))
    }

    /// A variable can get a better name, or another array.
    pub fn is_same(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|it| it.buffer.as_ref().map(|buffer| buffer.number).ok_or(&it.view.name));
        own == others && self.view.layout == other.view.layout
    }
}

impl Diagnoser<'_> {
    /// The smaller ones first. Managed memory cannot be followed unless `takes_managed`.
    pub(super) fn watchable(&self, takes_managed: bool) -> Vec<Watched> {
        let (buffers, mut all) = (&self.state.buffers, Vec::new());
        for buffer in buffers.live().chain(buffers.blocks().take_while(|block| block.freed.is_none())) {
            let Some(allocation) = buffers.live_at(buffer.start()).map(|whole| &whole.allocation) else { continue };
            let is_readable = match allocation.memory {
                Memory::Device { .. } | Memory::Pool { .. } | Memory::Virtual { .. } => true,
                memory => memory == Memory::Managed && takes_managed,
            };
            let is_plain = buffer.views.is_empty()
                && !buffers.is_found(buffer)
                && buffer.internal.is_none()
                && !buffers.has_blocks(buffer);
            for view in buffer.views.iter().cloned().chain(is_plain.then(|| self.typed(buffer)).flatten()) {
                let Some(float) = float_of(view.layout.stored) else { continue };
                let fills_it = 2 * (view.span.end - view.span.start) > buffer.allocation.bytes;
                let stays = !buffers.is_found(buffer) && (!view.found || buffer.internal.is_some() || fills_it);
                let segments = segments(&view.layout, float).filter(|_| is_readable).unwrap_or_default();
                all.push(Watched {
                    view,
                    float,
                    segments,
                    allocation: allocation.clone(),
                    buffer: stays.then(|| buffer.clone()),
                });
            }
        }
        all.sort_by_key(|it| (it.allocation.device, it.allocation.context, it.view.elements));
        all
    }

    /// The whole buffer, if kernels say that it holds floats.
    fn typed(&self, buffer: &Buffer) -> Option<Rc<View>> {
        let element = buffer.element?;
        let bytes = buffer.allocation.bytes;
        let (dtype, shape) = match element {
            Element::Number(Number::Bf16) => ("bfloat16", vec![bytes / 2]),
            _ => Some(Wanted::shape(crate::fault::layout(element), bytes, buffer.allocation.pitch))
                .map(|(dtype, shape)| (dtype.name(), shape))?,
        };
        let lane = Lane::new(buffer.start(), &shape, None, Stored::named(dtype)?.bytes());
        View::new(String::new(), dtype, shape, vec![lane], false).ok().filter(|view| view.elements > 0).map(Rc::new)
    }
}

fn float_of(stored: Stored) -> Option<Float> {
    match stored {
        Stored::Bf16 => Some(Float::Bf16),
        Stored::Plain(Dtype::F16) => Some(Float::F16),
        Stored::Plain(Dtype::F32 | Dtype::Complex64) => Some(Float::F32),
        Stored::Plain(Dtype::F64 | Dtype::Complex128) => Some(Float::F64),
        _ => None,
    }
}

/// The order of the elements does not matter, so axes are sorted and joined until two are left.
fn segments(layout: &Layout, float: Float) -> Option<Vec<WatchSegment>> {
    let first = layout.lanes.first()?;
    let step = layout.lanes.get(1).map_or(0, |second| second.address.wrapping_sub(first.address) as i64);
    let is_even = |(index, lane): (i64, &Lane)| {
        lane.axes == first.axes && lane.address == first.address.wrapping_add_signed(index.wrapping_mul(step))
    };
    let mut lanes = layout.lanes.clone();
    if (0..).zip(&layout.lanes).all(is_even) {
        lanes.truncate(1);
        lanes[0].axes.push((layout.lanes.len() as u64, step));
    }
    let mut all = Vec::new();
    for Lane { mut address, mut axes } in lanes {
        axes.push((layout.stored.bytes() / float.bytes(), float.bytes() as i64));
        axes.retain(|(extent, stride)| *extent > 1 && *stride != 0);
        for (extent, stride) in axes.iter_mut().filter(|(_, stride)| *stride < 0) {
            (address, *stride) =
                (address.checked_sub((*extent - 1).checked_mul(stride.unsigned_abs())?)?, stride.checked_neg()?);
        }
        axes.sort_by_key(|(_, stride)| *stride);
        axes.dedup_by(|outer, inner| {
            let joins = inner.0.checked_mul(inner.1 as u64) == Some(outer.1 as u64);
            inner.0 = if joins { inner.0.saturating_mul(outer.0) } else { inner.0 };
            joins
        });
        let outer = Lane { address, axes: axes.split_off(axes.len().min(2)) };
        let [(row, stride), (rows, row_stride)] = [0, 1].map(|axis| axes.get(axis).copied().unwrap_or((1, 0)));
        let copies = outer.axes.iter().try_fold(1, |all: u64, (extent, _)| all.checked_mul(*extent))?;
        for start in (0..copies.min(MOST_SEGMENTS as u64 + 1)).map(|index| outer.locate(index)) {
            all.push(segment(start, float, [row.checked_mul(rows)?, row, stride as u64, row_stride as u64])?);
        }
    }
    (all.len() <= MOST_SEGMENTS).then_some(all)
}

fn segment(start: Address, float: Float, numbers: [u64; 4]) -> Option<WatchSegment> {
    let is_aligned = [start, numbers[2], numbers[3]].iter().all(|it| it.is_multiple_of(float.bytes().min(4)));
    let [count, row, stride, row_stride] =
        numbers.map(|it| u32::try_from(it).ok().filter(|it| is_aligned && *it < 0xff00_0000));
    let (address, is_half) = (start + float.bytes().saturating_sub(4), (float.bytes() == 2).into());
    Some(WatchSegment {
        address,
        count: count?,
        row: row?,
        stride: stride?,
        row_stride: row_stride?,
        first_block: 0,
        is_half,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segments_hold_each_element_once() {
        let members = |step: u64, axes: &[(u64, i64)]| {
            (0..3).map(|lane| Lane { address: 4096 + step * lane, axes: axes.into() }).collect()
        };
        let tiled = [(2, 512), (4, 8), (3, 128)];
        for (lanes, count) in [(members(4, &[(5, 12)]), 1), (members(4, &[(5, -40)]), 1), (members(2048, &tiled), 6)] {
            let layout = Layout { stored: Stored::Plain(Dtype::F32), lanes };
            let segments = segments(&layout, Float::F32).unwrap();
            let addresses = segments.iter().flat_map(|it| (0..it.count).map(|index| it.locate(index)));
            let mut elements = Vec::from_iter(addresses.map(|address| layout.element_at(address).unwrap()));
            elements.sort_unstable();
            assert_eq!(segments.len(), count);
            assert!(elements.into_iter().eq(0..3 * layout.lanes[0].axes.iter().map(|it| it.0).product::<u64>()));
        }
    }
}
