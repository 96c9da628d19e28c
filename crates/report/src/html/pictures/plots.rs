//! The pictures that are drawn as shapes.

use super::Sample;
use super::scale::{Scale, label};
use crate::words;
use maud::{Markup, html};

const BINS: usize = 40;
const COLUMNS: u64 = 200;
pub const HEIGHT: f64 = 100.0;

/// Which of `columns` the element at `index` falls in.
fn column(index: u64, elements: u64, columns: u64) -> usize {
    (u128::from(index) * u128::from(columns) / u128::from(elements)) as usize
}

/// A drawing that is `width` units across, stretched to fill its frame.
pub fn frame(width: u64, description: &str, shapes: Markup) -> Markup {
    html! {
        div.frame {
            svg viewBox={ "0 0 " (width) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label=(description) {
                (shapes)
            }
        }
    }
}

/// An upright line that points something out.
pub fn marker(x: Option<f64>) -> Markup {
    html! { @if let Some(x) = x { path.marker d=(format!("M{x:.1} 0v{HEIGHT}")) {} } }
}

/// Bands over the columns that hold NaN or Inf.
fn bad_bands(sample: &Sample, columns: u64) -> Markup {
    let (mut nan, mut inf) = (vec![false; columns as usize], vec![false; columns as usize]);
    for (index, value) in sample.indexed().filter(|(_, value)| !value.is_finite()) {
        let marks = if value.is_nan() { &mut nan } else { &mut inf };
        marks[column(index, sample.elements, columns)] = true;
    }
    let path = |marks: &[bool]| -> String {
        marks.iter().enumerate().filter(|(_, marked)| **marked).map(|(x, _)| format!("M{x} 0h1v{HEIGHT}h-1z")).collect()
    };
    html! {
        @if inf.contains(&true) { path.inf d=(path(&inf)) {} }
        @if nan.contains(&true) { path.nan d=(path(&nan)) {} }
    }
}

/// The values from the first element to the last, as the band between the least and the greatest in each column.
pub fn by_index(sample: &Sample, mark: Option<u64>) -> Markup {
    let (columns, scale) = (COLUMNS.min(sample.elements), Scale::whole(sample.values()));
    let mut bands = vec![None::<(f64, f64)>; columns as usize];
    for (index, value) in sample.indexed().filter(|(_, value)| value.is_finite()) {
        let (low, high) = bands[column(index, sample.elements, columns)].get_or_insert((value, value));
        (*low, *high) = (low.min(value), high.max(value));
    }
    let y = |value: f64| 2.0 + (HEIGHT - 4.0) * (1.0 - scale.fraction(value));
    let band = |(x, band): (usize, &Option<(f64, f64)>)| {
        band.map(|(low, high)| format!("M{x} {:.1}h1V{:.1}h-1z", y(high) - 0.6, y(low) + 0.6))
    };
    let path: String = bands.iter().enumerate().filter_map(band).collect();
    html! {
        figure.plot.by-index {
            @if !path.is_empty() { (scale) }
            (frame(columns, "values by index", html! { path.data d=(path) {} (bad_bands(sample, columns)) (marker(mark.map(|it| column(it, sample.elements, columns) as f64 + 0.5))) }))
            figcaption.axis { span { "0" } span { "index" } span { (words::grouped(sample.elements - 1)) } }
        }
    }
}

/// Where the NaN and Inf lie between an array's first element and its last.
pub fn bad_places(sample: &Sample, shape: &[u64]) -> Markup {
    let columns = COLUMNS.min(sample.elements);
    html! {
        figure.bad-places {
            (frame(columns, "where the NaN and Inf are", bad_bands(sample, columns)))
            figcaption.axis {
                span { (words::index(0, shape)) }
                span { "where the NaN and Inf are" }
                span { (words::index(sample.elements - 1, shape)) }
            }
        }
    }
}

/// Heights are logarithmic, so that a lone odd value shows. What has no place on the scale gets a bar beside it.
pub fn histogram(sample: &Sample, scale: &Scale) -> Markup {
    // Few whole numbers get a bar each; otherwise some bars would take two of them and some none.
    let is_whole =
        scale.high - scale.low < BINS as f64 && sample.values().all(|it| !scale.holds(it) || it.fract() == 0.0);
    let is_coarse = is_whole && scale.low < scale.high;
    let mut bins = vec![0u64; if is_coarse { (scale.high - scale.low) as usize + 1 } else { BINS }];
    let mut apart = [("far", "far", 0u64), ("inf", "Inf", 0), ("nan", "NaN", 0)];
    for value in sample.values() {
        match value {
            _ if scale.holds(value) => {
                let bin = scale.step(value, bins.len());
                bins[bin] += 1;
            }
            _ if value.is_nan() => apart[2].2 += 1,
            _ if value.is_infinite() => apart[1].2 += 1,
            _ => apart[0].2 += 1,
        }
    }
    let tallest = bins.iter().copied().chain(apart.map(|(.., count)| count)).max().unwrap_or(0);
    let height = |count: u64| (HEIGHT - 4.0) * (count as f64).ln_1p() / (tallest.max(1) as f64).ln_1p();
    let bar = |(x, count): (usize, &u64)| format!("M{x}.08 {HEIGHT}v-{:.1}h.84V{HEIGHT}z", height(*count));
    let path: String = bins.iter().enumerate().filter(|(_, count)| **count > 0).map(bar).collect();
    html! {
        figure.histogram {
            div.bins {
                (frame(bins.len() as u64, "histogram", html! { path.bars d=(path) {} }))
                figcaption.axis {
                    @if !path.is_empty() { span { (label(scale.low)) } span { "log count" } span { (label(scale.high)) } }
                }
            }
            @for (class, name, count) in apart.into_iter().filter(|(.., count)| *count > 0) {
                div.apart title={ (words::counted(count, "value")) @if class == "far" { " far from the rest" } } {
                    div.frame { i class=(class) style=(format!("height:{:.0}%", height(count))) {} }
                    div.axis { (name) }
                }
            }
        }
    }
}
