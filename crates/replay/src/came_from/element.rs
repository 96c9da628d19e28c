//! One element of a saved array, beside the rest of that array.

use super::arrays::{SavedArray, SavedMemory, number};
use culprit_instrument::Load;
use culprit_report::shape::{rows, unravel};
use culprit_report::{Datum, Dtype, words};
use serde_json::Value;

/// A value is far from the rest if it lies outside their range by this many times that range's size.
const FAR: f64 = 10.0;
const NEAR: f64 = 0.05;

pub struct Element {
    pub datum: Datum,
    pub dtype: Dtype,
    pub values: Vec<f64>,
    /// The shape of the array, less a vector's components.
    pub shape: Vec<u64>,
    /// Counts along that shape.
    pub row: u64,
}

fn is_float(dtype: Dtype) -> bool {
    matches!(dtype, Dtype::F16 | Dtype::F32 | Dtype::F64 | Dtype::Complex64 | Dtype::Complex128)
}

fn json(dtype: Dtype, bits: u64) -> Value {
    let (value, unused) = (number(dtype, bits), 64 - 8 * dtype.bytes().min(8));
    match dtype {
        _ if !value.is_finite() => value.to_string().into(),
        // As few digits as a float of that size needs.
        Dtype::F16 | Dtype::F32 => (value as f32).to_string().parse::<f64>().unwrap_or(value).into(),
        _ if is_float(dtype) => value.into(),
        _ if value < 0.0 => ((bits << unused) as i64 >> unused).into(),
        _ => bits.into(),
    }
}

impl Element {
    /// Absent for a framework's own memory, and for a good pointer, which only says where an array is.
    pub fn loaded(memory: &SavedMemory, load: &Load) -> Option<Self> {
        let (array, offset) = memory.find(load.address).filter(|(array, _)| !array.is_internal)?;
        if load.bytes == 8 && load.is_float != Some(true) && memory.is_mapped(memory.load(load.address, 8)?) {
            return None;
        } else if array.dtype != Dtype::U8 || load.bytes == 1 {
            return Self::holding(array, offset);
        }
        // The array has no type, so the kernel's own arithmetic gives one.
        let dtype = match (load.is_float?, load.bytes) {
            (true, 4) => Dtype::F32,
            (true, _) => Dtype::F64,
            (false, 2) => Dtype::I16,
            (false, 4) => Dtype::I32,
            (false, _) => Dtype::I64,
        };
        let fits = |stride: &u64| *stride > load.bytes && array.array.bytes.is_multiple_of(*stride);
        let stride = load.stride.filter(fits).unwrap_or(load.bytes);
        let mut element =
            Self::new(array, dtype, vec![array.array.bytes / stride], &[offset % stride], offset / stride)?;
        element.datum.member_offset = (stride > load.bytes).then_some(offset % stride);
        Some(element)
    }

    /// The element, or the vector, at this offset of a typed array's data.
    pub fn holding(array: &SavedArray, offset: u64) -> Option<Self> {
        let (shape, components) = array.rows();
        let offsets: Vec<u64> = (0..components).map(|component| component * array.dtype.bytes()).collect();
        Self::new(array, array.dtype, shape.to_vec(), &offsets, offset / (components * array.dtype.bytes()))
    }

    fn new(array: &SavedArray, dtype: Dtype, shape: Vec<u64>, offsets: &[u64], row: u64) -> Option<Self> {
        let row_bytes =
            array.array.bytes.checked_div(shape.iter().try_fold(1, |all: u64, it| all.checked_mul(*it))?)?;
        let read = |offset: &u64| array.read(row.checked_mul(row_bytes)? + offset, dtype.bytes().min(8));
        let bits: Vec<u64> = offsets.iter().map(read).collect::<Option<_>>()?;
        let index = unravel(row, &shape);
        let value =
            if let [only] = bits[..] { json(dtype, only) } else { bits.iter().map(|it| json(dtype, *it)).collect() };
        let usual = array.usual(dtype, row_bytes, offsets, row);
        let datum = Datum { array: array.array.name.clone(), index, value, usual, ..Datum::default() };
        let mut element =
            Self { datum, dtype, values: bits.into_iter().map(|it| number(dtype, it)).collect(), shape, row };
        element.datum.is_outlier = !element.is_finite() || element.is_far_out();
        Some(element)
    }

    pub fn is_float(&self) -> bool {
        is_float(self.dtype)
    }

    /// Whether it and nearly all the rest, read as floats, are between a millionth and a million in size.
    pub fn has_the_bits_of_floats(&self) -> bool {
        let is_ordinary = |value: &f64| (1e-6..1e6).contains(&f32::from_bits(*value as i64 as u32).abs());
        let is_word = matches!(self.dtype, Dtype::I32 | Dtype::U32);
        is_word && self.datum.usual.is_some_and(|usual| usual.iter().chain(&self.values).all(is_ordinary))
    }

    pub fn is_finite(&self) -> bool {
        self.values.iter().all(|value| value.is_finite())
    }

    pub fn is_far_out(&self) -> bool {
        self.is_outside_by(FAR)
    }

    pub fn is_among_the_rest(&self) -> bool {
        !self.is_outside_by(NEAR)
    }

    fn is_outside_by(&self, sizes: f64) -> bool {
        let is_outside = |[low, high]: [f64; 2]| {
            let margin = sizes * (high - low).max(low.abs()).max(high.abs());
            self.values.iter().any(|value| *value < low - margin || *value > high + margin)
        };
        self.datum.usual.is_some_and(is_outside)
    }

    /// `` `x[105]` ``.
    pub fn name(&self) -> String {
        let member = self.datum.member_offset.map(|offset| format!("the member at byte {offset} of "));
        format!("{}`{}{:?}`", member.unwrap_or_default(), self.datum.array, self.datum.index)
    }

    /// `` `x[105]` = (-19, 1.1, 48.6); 99% of the rest lies within 0 to 0.4 ``.
    pub fn describe(&self) -> String {
        let spell = |value: f64| if self.is_float() { words::float(value) } else { value.to_string() };
        let values = Vec::from_iter(self.values.iter().map(|value| spell(*value))).join(", ");
        let rest = match self.datum.usual.map(|range| range.map(spell)) {
            Some([low, high]) if low == high => format!("; 99% of the rest is {low}"),
            Some([low, high]) => format!("; 99% of the rest lies within {low} to {high}"),
            None => String::new(),
        };
        format!("{} = {}{rest}", self.name(), if self.values.len() > 1 { format!("({values})") } else { values })
    }
}

impl SavedArray<'_> {
    /// Its shape less a vector's components, and how many of those there are.
    pub fn rows(&self) -> (&[u64], u64) {
        rows(&self.array.shape)
    }
}
