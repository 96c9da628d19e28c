//! Reads single elements of a case's arrays, by their addresses on the GPU or by their numbers.

use crate::case::{self, Case};
use culprit_diagnose::Layout;
use culprit_report::{Array, Dtype, Stored, recipe};
use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

const PAGE_BYTES: u64 = 4096;
const MOST_PAGES: usize = 16_384;
/// How many of an array's elements stand for all of it, and in how many runs they are read.
const SAMPLE: u64 = 1 << 16;
const RUNS: u64 = 256;

pub struct SavedArray<'a> {
    case: &'a Case,

    pub array: &'a Array,
    pub dtype: Dtype,
    pub is_internal: bool,
    pub span: Range<u64>,
    layout: Option<Layout>,
    pages: RefCell<HashMap<u64, Vec<u8>>>,
}

pub struct SavedMemory<'a> {
    case: &'a Case,
    pub arrays: Vec<SavedArray<'a>>,
}

impl<'a> SavedMemory<'a> {
    pub fn new(case: &'a Case) -> Self {
        let open = |(array, is_internal): (&'a Array, bool)| {
            let (layout, start) = (case::layout(array).ok()?, recipe::address(&array.address)?);
            let span = layout.as_ref().map_or(Some(start..start.checked_add(array.bytes)?), Layout::span)?;
            let dtype = Stored::named(&array.dtype)?.saved_as();
            Some(SavedArray { case, array, dtype, is_internal, span, layout, pages: RefCell::default() })
        };
        let all = case
            .recipe
            .buffers
            .iter()
            .flat_map(|held| held.arrays.iter().map(|it| (it, held.is_internal || held.is_partial)));
        let mut arrays: Vec<_> = all.filter_map(open).collect();
        // Bytes that have a name and a type may also lie in a plain copy of their buffer.
        arrays.sort_by_key(|it| (it.dtype == Dtype::U8, it.array.bytes));
        Self { case, arrays }
    }

    /// The array that holds this address, and where in its data.
    pub fn find(&self, address: u64) -> Option<(&SavedArray<'a>, u64)> {
        self.arrays.iter().filter(|it| it.span.contains(&address)).find_map(|it| Some((it, it.offset_of(address)?)))
    }

    pub fn is_mapped(&self, address: u64) -> bool {
        let recipe = &self.case.recipe;
        let mut all = recipe.buffers.iter().map(|held| &held.buffer).chain(&recipe.missing);
        all.any(|buffer| buffer.range().is_some_and(|range| range.contains(&address)))
    }

    pub fn load(&self, address: u64, bytes: u64) -> Option<u64> {
        let Some((array, offset)) = self.find(address) else { return self.uploaded(address, bytes) };
        match array.dtype.bytes() {
            _ if array.array.widened_from.is_some() => None,
            // The next element in memory may be another array's.
            size if size < bytes && (array.layout.is_some() || address.checked_add(bytes)? > array.span.end) => {
                Some(array.read(offset, size)? | self.load(address.checked_add(size)?, bytes - size)? << (8 * size))
            }
            _ => array.read(offset, bytes),
        }
    }

    fn uploaded(&self, address: u64, bytes: u64) -> Option<u64> {
        self.case.recipe.buffers.iter().find_map(|held| {
            let offset = address.checked_sub(held.buffer.range()?.start)?;
            Some(little_endian(held.uploaded.get(offset as usize..)?.get(..bytes as usize)?))
        })
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |all, byte| all << 8 | u64::from(*byte))
}

/// What these bits are worth.
pub fn number(dtype: Dtype, bits: u64) -> f64 {
    let unused = 64 - 8 * dtype.bytes().min(8);
    match dtype {
        Dtype::F16 => half::f16::from_bits(bits as u16).into(),
        Dtype::F32 | Dtype::Complex64 => f32::from_bits(bits as u32).into(),
        Dtype::F64 | Dtype::Complex128 => f64::from_bits(bits),
        Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64 => ((bits << unused) as i64 >> unused) as f64,
        _ => bits as f64,
    }
}

impl SavedArray<'_> {
    fn offset_of(&self, address: u64) -> Option<u64> {
        let Some(layout) = &self.layout else { return Some(address - self.span.start) };
        let (element, lanes) = (layout.element_at(address)?, layout.lanes.len() as u64);
        let within = address.checked_sub(layout.lanes[(element % lanes) as usize].locate(element / lanes))?;
        element.checked_mul(self.dtype.bytes())?.checked_add(within)
    }

    /// Up to eight bytes of its data, which lie in one page.
    pub fn read(&self, offset: u64, bytes: u64) -> Option<u64> {
        let (mut pages, start) = (self.pages.borrow_mut(), offset / PAGE_BYTES * PAGE_BYTES);
        if !pages.contains_key(&start) {
            let ((mut file, header), mut page) = (self.case.open_array(self.array).ok()?, Vec::new());
            file.seek(SeekFrom::Start(header.checked_add(start)?)).ok()?;
            file.take(PAGE_BYTES).read_to_end(&mut page).ok()?;
            if pages.len() >= MOST_PAGES {
                pages.clear();
            }
            pages.insert(start, page);
        }
        Some(little_endian(pages[&start].get((offset - start) as usize..)?.get(..bytes as usize)?))
    }

    /// The range of 99% of the finite values at these offsets of each row, with the row `except` left out.
    pub fn usual(&self, dtype: Dtype, row_bytes: u64, offsets: &[u64], except: u64) -> Option<[f64; 2]> {
        let rows = self.array.bytes.checked_div(row_bytes)?;
        let runs = (0..RUNS).map(|run| (u128::from(rows) * u128::from(run) / u128::from(RUNS)) as u64);
        let ends = runs.clone().skip(1).chain([rows]);
        let sample = runs.zip(ends).flat_map(|(start, end)| start..end.min(start.saturating_add(SAMPLE / RUNS)));
        let places =
            sample.filter(|row| *row != except).flat_map(|row| offsets.iter().map(move |it| row * row_bytes + it));
        let values = places.filter_map(|place| Some(number(dtype, self.read(place, dtype.bytes().min(8))?)));
        let mut values: Vec<f64> = values.filter(|value| value.is_finite()).collect();
        values.sort_by(f64::total_cmp);
        let outside = values.len() / 200;
        Some([*values.get(outside)?, values[values.len() - 1 - outside]])
    }
}
