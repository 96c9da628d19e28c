//! Pictures of an array. A large one is sampled, so the cost of a picture does not grow with the array.

mod file;
mod plots;
mod ranges;
mod rasters;
mod scale;

use crate::{Array, CaseFiles};
use file::ArrayFile;
use maud::{Markup, html};
pub use ranges::over_time;
use scale::Scale;
use std::io;

/// An array of up to this many elements is read whole.
const WHOLE: u64 = 1 << 19;
/// A larger one is read in this many even segments.
const SEGMENTS: u64 = 256;

/// So few values say more as numbers.
const SPELT_OUT: u64 = 16;

/// Neighbouring elements, from the index `start`.
struct Segment {
    start: u64,
    values: Vec<f64>,
}

struct Sample {
    segments: Vec<Segment>,
    /// Of the whole array.
    elements: u64,
}

impl Sample {
    /// Keeps rows of `lanes` elements whole, and takes in each of `landmarks`.
    fn read(file: &mut ArrayFile, lanes: u64, landmarks: &[u64]) -> io::Result<Self> {
        let (elements, rows) = (file.elements, file.elements / lanes);
        let mut ranges = vec![(0, rows)];
        if elements > WHOLE {
            let length = WHOLE / SEGMENTS / lanes;
            let start =
                |number: u64| (u128::from(rows - length) * u128::from(number) / u128::from(SEGMENTS - 1)) as u64;
            ranges = (0..SEGMENTS).map(|number| (start(number), length)).collect();
            for row in landmarks.iter().map(|index| index / lanes).filter(|row| *row < rows) {
                if !ranges.iter().any(|(start, length)| (*start..start + length).contains(&row)) {
                    ranges.push((row, 1));
                }
            }
        }
        let read = |(row, count): (u64, u64)| {
            Ok(Segment { start: row * lanes, values: file.read(row * lanes, count * lanes)? })
        };
        Ok(Self { segments: ranges.into_iter().map(read).collect::<io::Result<_>>()?, elements })
    }

    fn values(&self) -> impl Iterator<Item = f64> + Clone {
        self.segments.iter().flat_map(|segment| segment.values.iter().copied())
    }

    fn indexed(&self) -> impl Iterator<Item = (u64, f64)> {
        self.segments.iter().flat_map(|segment| (segment.start..).zip(segment.values.iter().copied()))
    }

    fn len(&self) -> u64 {
        self.segments.iter().map(|segment| segment.values.len() as u64).sum()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    Full,
    /// One picture, to set beside those of the same array at other times.
    Small,
}

/// The array's pictures, or why there are none. `mark` is the number of an element to point out.
pub fn or_reason(array: &Array, files: Option<&CaseFiles>, size: Size, mark: Option<u64>) -> Markup {
    let files = files.filter(|_| !array.file.is_empty()).ok_or(io::Error::other("it was not written out"));
    let excuse = |why: io::Error| html! { p.missing { "No picture: " (why.to_string()) "." } };
    files.and_then(|files| of(array, files, size, mark)).unwrap_or_else(excuse)
}

fn of(array: &Array, files: &CaseFiles, size: Size, mark: Option<u64>) -> io::Result<Markup> {
    let mut file = ArrayFile::new(files.open(&array.file)?)?;
    if file.elements == 0 {
        return Err(io::Error::other("it is empty"));
    }
    let summary = array.summary.clone().unwrap_or_default();
    let first_bad = summary.first_bad.filter(|index| *index < file.elements);
    let extremes = [summary.min, summary.max].into_iter().flatten().map(|extreme| extreme.index);
    let mark = mark.filter(|index| *index < file.elements);
    let landmarks: Vec<u64> = extremes.chain(first_bad).chain(mark).collect();
    let shape: Vec<u64> = file.shape.iter().copied().filter(|extent| *extent > 1).collect();
    let lanes = match shape[..] {
        [points, lanes @ 2..=4] if points > 4 => lanes,
        _ => 1,
    };
    let sample = Sample::read(&mut file, lanes, &landmarks)?;
    let scale = Scale::of(sample.values());
    let has_bad = sample.values().any(|value| !value.is_finite());
    let main = match shape.len() {
        0 | 1 => plots::by_index(&sample, mark),
        _ if lanes > 1 => rasters::scatter(&sample, lanes as usize, if size == Size::Full { 2 } else { 1 }, mark),
        _ => rasters::heat_map(&mut file, first_bad, mark)?,
    };
    if size == Size::Small {
        return Ok(html! { div.pictures { (main) } });
    }
    Ok(html! {
        @if sample.elements <= SPELT_OUT && !file.is_complex() && sample.values().all(is_exact) {
            p.elements { (sample.values().map(spell).collect::<Vec<_>>().join(", ")) }
        }
        div.pictures { (main) (plots::histogram(&sample, &scale)) }
        @if has_bad && shape.len() > 1 { (plots::bad_places(&sample, &file.shape)) }
        @if file.is_complex() { p.caption { "The pictures show magnitudes." } }
        @if sample.len() < sample.elements {
            p.caption {
                @let percent = 100.0 * sample.len() as f64 / sample.elements as f64;
                "Drawn from a sample of " (scale::label(percent)) "%. The range and the counts are exact."
            }
        }
    })
}

/// Whether it is sure to be the element's own value: a large integer was rounded when it was read.
fn is_exact(value: f64) -> bool {
    !value.is_finite() || value.abs() < 2f64.powi(53)
}

fn spell(value: f64) -> String {
    match value.fract() == 0.0 || !value.is_finite() {
        true => value.to_string(),
        false => format!("{:?}", format!("{value:.5e}").parse().unwrap_or(value)),
    }
}
