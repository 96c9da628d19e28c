//! An array as the user knows it: a name, a type and a shape over some of a buffer's bytes.

use culprit_cuda_abi::types::Address;
use culprit_report::Stored;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// Where an array's elements are. Row by row, they come from each lane in turn: most arrays have one lane, and a field
/// of vectors has one for each component, since those may lie anywhere.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub stored: Stored,
    pub lanes: Vec<Lane>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lane {
    pub address: Address,
    /// Each axis's extent and its stride in bytes, outermost first. A tiled dimension has an axis for each level.
    pub axes: Vec<(u64, i64)>,
}

impl Lane {
    /// Row by row with no gaps, unless there are `strides`.
    pub fn new(address: Address, shape: &[u64], strides: Option<&[i64]>, element_bytes: u64) -> Self {
        let packed = |axis: usize| shape[axis + 1..].iter().fold(element_bytes, |bytes, n| bytes.saturating_mul(*n));
        let stride = |axis| strides.and_then(|strides| strides.get(axis).copied()).unwrap_or(packed(axis) as i64);
        Self { address, axes: shape.iter().enumerate().map(|(axis, extent)| (*extent, stride(axis))).collect() }
    }

    fn elements(&self) -> Option<u64> {
        product(self.axes.iter().map(|(extent, _)| *extent))
    }

    /// The address of the element that is `index` places from its first.
    #[inline]
    pub fn locate(&self, mut index: u64) -> Address {
        self.axes.iter().rev().fold(self.address, |address, &(extent, stride)| {
            let along = index % extent;
            index /= extent;
            address.wrapping_add_signed((along as i64).wrapping_mul(stride))
        })
    }

    /// How many places from its first the element is that holds `address`.
    fn index_of(&self, address: Address, element_bytes: u64) -> Option<u64> {
        let mut rest = address.checked_sub(self.span(element_bytes)?.start)?;
        let mut widest_first: Vec<usize> = (0..self.axes.len()).collect();
        widest_first.sort_by_key(|axis| std::cmp::Reverse(self.axes[*axis].1.unsigned_abs()));
        let mut along = vec![0; self.axes.len()];
        for axis in widest_first {
            let (last, stride) = (self.axes[axis].0.checked_sub(1)?, self.axes[axis].1);
            let steps = rest.checked_div(stride.unsigned_abs()).unwrap_or_default().min(last);
            rest -= steps * stride.unsigned_abs();
            along[axis] = if stride < 0 { last - steps } else { steps };
        }
        let flat = || along.iter().zip(&self.axes).fold(0, |flat, (along, (extent, _))| flat * extent + along);
        (rest < element_bytes).then(flat)
    }

    fn span(&self, element_bytes: u64) -> Option<Range<Address>> {
        let (mut start, mut end) = (self.address, self.address.checked_add(element_bytes)?);
        for &(extent, stride) in &self.axes {
            let reach = extent.saturating_sub(1).checked_mul(stride.unsigned_abs())?;
            (start, end) = if stride < 0 { (start.checked_sub(reach)?, end) } else { (start, end.checked_add(reach)?) };
        }
        Some(start..end)
    }
}

fn product(mut numbers: impl Iterator<Item = u64>) -> Option<u64> {
    numbers.try_fold(1, u64::checked_mul)
}

impl Layout {
    /// From the lowest byte of any element to the highest. Absent if that does not fit in an address.
    pub fn span(&self) -> Option<Range<Address>> {
        let spans = self.lanes.iter().map(|lane| lane.span(self.stored.bytes()));
        spans.reduce(|a, b| Some(a.as_ref()?.start.min(b.as_ref()?.start)..a?.end.max(b?.end)))?
    }

    /// Which element holds `address`, counted row by row.
    pub fn element_at(&self, address: Address) -> Option<u64> {
        let (lanes, bytes) = (self.lanes.len() as u64, self.stored.bytes());
        (0..)
            .zip(&self.lanes)
            .find_map(|(number, lane)| lane.index_of(address, bytes)?.checked_mul(lanes)?.checked_add(number))
    }

    /// Whether the array's file holds just what its span does.
    pub fn is_verbatim(&self) -> bool {
        let (bytes, Some(first)) = (self.stored.bytes(), self.lanes.first()) else { return false };
        let is_packed = |(index, lane): (usize, &Lane)| {
            let mut step = bytes * self.lanes.len() as u64;
            let mut axes = lane.axes.iter().rev().filter(|(extent, _)| *extent != 1);
            lane.address == first.address.wrapping_add(index as u64 * bytes)
                && axes.all(|&(extent, stride)| {
                    let next = step.saturating_mul(extent);
                    stride as u64 == std::mem::replace(&mut step, next)
                })
        };
        self.stored.widened_from().is_none() && self.lanes.iter().enumerate().all(is_packed)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub name: String,
    pub shape: Vec<u64>,
    pub layout: Layout,
    pub span: Range<Address>,
    pub elements: u64,
    /// An array scan found it in a variable, so the next array scan replaces it.
    pub found: bool,
    /// It is a model's weights, their gradient, or an optimizer's state.
    pub is_weights: bool,
    /// It is what a function called it at a launch. The variable may be long gone.
    pub is_local: bool,
}

impl View {
    /// The error says what is wrong with the description, which comes from the program.
    pub fn new(name: String, dtype: &str, shape: Vec<u64>, lanes: Vec<Lane>, found: bool) -> Result<Self, String> {
        let stored = Stored::named(dtype).ok_or_else(|| format!("culprit does not know the dtype `{dtype}`"))?;
        let layout = Layout { stored, lanes };
        let elements = product(shape.iter().copied()).filter(|count| count.checked_mul(16).is_some());
        let (elements, span) = elements.zip(layout.span()).ok_or("its shape or strides are impossible")?;
        let has_its_share = |lane: &Lane| lane.elements().and_then(|n| n.checked_mul(layout.lanes.len() as u64));
        if layout.lanes.iter().any(|lane| has_its_share(lane) != Some(elements)) {
            return Err("its shape does not match its layout".into());
        }
        Ok(Self { name, shape, layout, span, elements, found, is_weights: false, is_local: false })
    }

    pub fn element_at(&self, address: Address) -> Option<u64> {
        self.layout.element_at(address)
    }

    /// How many of its buffer's bytes it holds, at most.
    pub fn stored_bytes(&self) -> u64 {
        (self.elements * self.layout.stored.bytes()).min(self.span.end - self.span.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view(shape: &[u64], strides: Option<&[i64]>) -> Result<View, String> {
        View::new("x".into(), "float32", shape.to_vec(), vec![Lane::new(1000, shape, strides, 4)], false)
    }

    #[test]
    fn strides_of_any_sign_give_the_span() {
        let reversed = view(&[3, 2], Some(&[-8, 4])).unwrap();
        assert_eq!((reversed.span.clone(), reversed.layout.lanes[0].locate(5)), (984..1008, 988));
        assert_eq!(view(&[5, 2], Some(&[0, 4])).unwrap().stored_bytes(), 8);
        assert!(view(&[3, 1, 2], Some(&[8, 77, 4])).unwrap().layout.is_verbatim() && !reversed.layout.is_verbatim());
        assert!(view(&[], None).unwrap().layout.is_verbatim());
    }

    #[test]
    fn an_address_gives_its_element() {
        for strides in [[8, 4], [-8, 4], [4, 12], [64, -16]] {
            let view = view(&[3, 2], Some(&strides)).unwrap();
            let found = (0..6).map(|index| view.element_at(view.layout.lanes[0].locate(index) + 3));
            assert!(found.eq((0..6).map(Some)), "{strides:?}");
            assert_eq!((view.element_at(view.span.start - 1), view.element_at(view.span.end)), (None, None));
        }
        assert_eq!(view(&[3], Some(&[8])).unwrap().element_at(1004), None);
    }

    #[test]
    fn impossible_arrays_are_refused() {
        assert!(view(&[u64::MAX, 2], None).is_err() && view(&[2], Some(&[-2000])).is_err());
        assert!(View::new("x".into(), "float32", vec![4], vec![Lane::new(8, &[3], None, 4)], false).is_err());
        assert!(View::new("x".into(), "float32", vec![0], Vec::new(), false).is_err());
    }
}
