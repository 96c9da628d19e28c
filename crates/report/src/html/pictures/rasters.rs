//! The pictures that are drawn as pixels. Their colours show on both a light page and a dark one.

use super::file::{ArrayFile, magnitude};
use super::scale::{Scale, label};
use super::{Sample, WHOLE};
use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{Markup, html};
use std::io;

const SIDE: usize = 128;
/// Of a row that is too long to read, a heat map reads this many cells for each pixel.
const CELLS_ACROSS: u64 = 32;

/// The palette starts with these, and goes on with `SHADES` steps of a ramp.
const CLEAR: u8 = 0;
const NAN: u8 = 1;
const INF: u8 = 2;
const FAR: u8 = 3;
/// As in the style sheet.
const MARKS: [[u8; 3]; 4] = [[0, 0, 0], [240, 50, 160], [255, 130, 20], [150, 110, 255]];
const SHADES: usize = 32;
const HEAT: [[u8; 3]; 4] = [[22, 42, 92], [32, 118, 160], [72, 190, 160], [232, 244, 170]];
const DENSITY: [[u8; 3]; 2] = [[66, 140, 226], [20, 205, 190]];

fn shade(step: usize) -> u8 {
    (MARKS.len() + step) as u8
}

fn mark(value: f64) -> Option<u8> {
    (!value.is_finite()).then_some(if value.is_nan() { NAN } else { INF })
}

struct Raster {
    width: usize,
    pixels: Vec<u8>,
}

impl Raster {
    fn height(&self) -> usize {
        self.pixels.len() / self.width
    }

    /// Colours a pixel and those around it, since one alone is easily missed.
    fn blot(&mut self, x: usize, y: usize, radius: usize, colour: u8) {
        for y in y.saturating_sub(radius)..self.height().min(y + radius + 1) {
            for x in x.saturating_sub(radius)..self.width.min(x + radius + 1) {
                self.pixels[y * self.width + x] = colour;
            }
        }
    }

    /// A ring to lay over the picture, around a pixel.
    fn ring(&self, pixel: Option<(usize, usize)>) -> Markup {
        let percent = |at: usize, size: usize| 100.0 * (at as f64 + 0.5) / size as f64;
        let style = |(x, y)| format!("left:{:.1}%;top:{:.1}%", percent(x, self.width), percent(y, self.height()));
        html! { @if let Some(pixel) = pixel { i.ring style=(style(pixel)) {} } }
    }

    fn data_url(&self, ramp: &[[u8; 3]]) -> String {
        let blend = |step: usize| {
            let at = step as f64 / SHADES as f64 * (ramp.len() - 1) as f64;
            let (from, to) = (ramp[at as usize], ramp[at as usize + 1]);
            [0, 1, 2].map(|part| (f64::from(from[part]) * (1.0 - at.fract()) + f64::from(to[part]) * at.fract()) as u8)
        };
        let palette: Vec<u8> = MARKS.into_iter().chain((0..SHADES).map(blend)).flatten().collect();
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, self.width as u32, self.height() as u32);
        encoder.set_color(png::ColorType::Indexed);
        encoder.set_palette(palette);
        encoder.set_trns(vec![0]);
        let written = encoder.write_header().and_then(|mut writer| writer.write_image_data(&self.pixels));
        written.expect("a raster is not empty, and memory takes every write");
        format!("data:image/png;base64,{}", BASE64_STANDARD.encode(bytes))
    }
}

/// Rows as points: the second column against the first, and the third too if there is one.
pub fn scatter(sample: &Sample, lanes: usize, most_plots: usize, marked: Option<u64>) -> Markup {
    let rows = || sample.segments.iter().flat_map(|it| (it.start / lanes as u64..).zip(it.values.chunks_exact(lanes)));
    let marked = marked.and_then(|index| rows().find(|(row, _)| *row == index / lanes as u64)).map(|(_, point)| point);
    let points = || sample.segments.iter().flat_map(|segment| segment.values.chunks_exact(lanes));
    let scale = |lane: usize| Scale::of(points().map(move |point| point[lane]));
    let (across, radius) = (scale(0), usize::from(points().count() < 600));
    let plot = |lane: usize| {
        let up = scale(lane);
        // A coordinate that is NaN puts its point on the edge.
        let step = |scale: &Scale, value: f64| if value.is_nan() { 0 } else { 2 + scale.step(value, SIDE - 4) };
        let pixel = |point: &[f64]| (step(&across, point[0]), SIDE - 1 - step(&up, point[lane]));
        let oddity = |point: &[f64]| {
            mark(magnitude(point)).or((!across.holds(point[0]) || !up.holds(point[lane])).then_some(FAR))
        };
        let mut counts = vec![0u32; SIDE * SIDE];
        for (x, y) in points().filter(|point| oddity(point).is_none()).map(pixel) {
            counts[y * SIDE + x] += 1;
        }
        let density = Scale::whole([0.0, 1.0, f64::from(counts.iter().copied().max().unwrap_or(0)).ln()].into_iter());
        let mut raster = Raster { width: SIDE, pixels: vec![CLEAR; SIDE * SIDE] };
        for (at, count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
            raster.blot(at % SIDE, at / SIDE, radius, shade(density.step(f64::from(*count).ln(), SHADES)));
        }
        for (colour, (x, y)) in points().filter_map(|point| Some((oddity(point)?, pixel(point)))) {
            raster.blot(x, y, 2, colour);
        }
        let name = format!("[:, {lane}] by [:, 0]");
        html! {
            figure.plot.scatter {
                (up)
                div.frame { img src=(raster.data_url(&DENSITY)) alt={ "scatter plot of " (name) }; (raster.ring(marked.map(pixel))) }
                figcaption.axis title=(name) {
                    span { (label(across.low)) } span { (["", "x–y", "x–z"][lane]) } span { (label(across.high)) }
                }
            }
        }
    };
    html! { @for lane in (1..lanes).take(most_plots) { (plot(lane)) } }
}

/// The two axes of an array that a heat map shows.
struct Plane {
    start: u64,
    rows: u64,
    columns: u64,
    /// A short last axis is taken as a vector in each cell.
    lanes: u64,
    /// `[3, :, :]`, if the plane is not the whole array.
    slice: Option<String>,
}

impl Plane {
    /// The plane that holds `wanted`, or else the middle one. `shape` has at least two axes longer than 1.
    fn new(shape: &[u64], wanted: Option<u64>) -> Self {
        let mut long: Vec<usize> = (0..shape.len()).filter(|axis| shape[*axis] > 1).collect();
        let has_lanes = long.len() > 2 && shape[long[long.len() - 1]] <= 4;
        let lanes = if has_lanes { long.pop().map_or(1, |axis| shape[axis]) } else { 1 };
        let (down, across) = (long[long.len() - 2], long[long.len() - 1]);
        let (planes, size): (u64, u64) = (shape[..down].iter().product(), shape[down..].iter().product());
        let number = wanted.map_or(planes / 2, |index| index / size);
        let slice = (planes > 1).then(|| {
            let leading = crate::words::index(number, &shape[..down]);
            format!("{}{}]", leading.trim_end_matches(']'), ", :".repeat(shape.len() - down))
        });
        Self { start: number * size, rows: shape[down], columns: shape[across], lanes, slice }
    }
}

/// Each pixel is the mean of its cells, or of some of them; a NaN or an Inf among them takes the pixel.
pub fn heat_map(file: &mut ArrayFile, first_bad: Option<u64>, marked: Option<u64>) -> io::Result<Markup> {
    let plane = Plane::new(&file.shape, marked.or(first_bad));
    let (width, height) = (plane.columns.min(SIDE as u64), plane.rows.min(SIDE as u64));
    // The first cell of a pixel, and the pixel of a cell.
    let cell =
        |pixel: u64, pixels: u64, cells: u64| (u128::from(pixel) * u128::from(cells)).div_ceil(pixels.into()) as u64;
    let pixel = |cell: u64, pixels: u64, cells: u64| (u128::from(cell) * u128::from(pixels) / u128::from(cells)) as u64;
    let is_whole = plane.rows * plane.columns * plane.lanes <= WHOLE;
    let is_narrow = is_whole || plane.columns <= width * CELLS_ACROSS;
    let most_rows = if is_whole { plane.rows } else { (WHOLE / (height * plane.columns * plane.lanes)).max(1) };
    let mut means = Vec::new();
    for y in 0..height {
        let (top, bottom) = (cell(y, height, plane.rows), cell(y + 1, height, plane.rows));
        let mut row_means = vec![(0.0, 0.0); width as usize];
        for row in (top..bottom).step_by((bottom - top).div_ceil(most_rows) as usize) {
            let spans: Vec<(u64, u64)> = match is_narrow {
                true => vec![(0, plane.columns)],
                false => (0..width).map(|x| (cell(x, width, plane.columns), CELLS_ACROSS)).collect(),
            };
            for (first, count) in spans {
                let values =
                    file.read(plane.start + (row * plane.columns + first) * plane.lanes, count * plane.lanes)?;
                for (parts, column) in values.chunks_exact(plane.lanes as usize).zip(first..) {
                    let (mean, count): &mut (f64, f64) = &mut row_means[pixel(column, width, plane.columns) as usize];
                    let value = magnitude(parts);
                    *count += 1.0;
                    *mean = match mean.is_finite() && value.is_finite() {
                        true => (*mean - *mean / *count + value / *count).clamp(f64::MIN, f64::MAX),
                        false => magnitude(&[*mean, value]),
                    };
                }
            }
        }
        means.extend(row_means.into_iter().map(|(mean, _)| mean));
    }
    let pixel_of = |index: u64| {
        let at = Some(index.checked_sub(plane.start)? / plane.lanes).filter(|at| *at < plane.rows * plane.columns)?;
        Some((
            pixel(at % plane.columns, width, plane.columns) as usize,
            pixel(at / plane.columns, height, plane.rows) as usize,
        ))
    };
    if let Some((index, (x, y))) = first_bad.zip(first_bad.and_then(pixel_of)) {
        means[y * width as usize + x] = file.read(index, 1)?[0];
    }

    let scale = Scale::of(means.iter().copied());
    let colour = |mean: &f64| shade(scale.step(*mean, SHADES));
    let mut raster = Raster { width: width as usize, pixels: means.iter().map(colour).collect() };
    let odd = || {
        means.iter().enumerate().filter_map(|(at, it)| Some((at, mark(*it).or((!scale.holds(*it)).then_some(FAR))?)))
    };
    let radius = usize::from(width.min(height) > 64 && odd().count() < 100);
    for (at, colour) in odd() {
        raster.blot(at % raster.width, at / raster.width, radius, colour);
    }
    let mut caption = plane.slice.unwrap_or(format!("{} × {}", plane.rows, plane.columns));
    if plane.lanes > 1 {
        caption += ", lengths";
    }
    Ok(html! {
        figure.heat-map {
            div.frame { img src=(raster.data_url(&HEAT)) alt="heat map"; (raster.ring(marked.and_then(pixel_of))) }
            figcaption {
                span.axis { span { (label(scale.low)) } i.ramp {} span { (label(scale.high)) } }
                span.axis.middle { (caption) }
            }
        }
    })
}
