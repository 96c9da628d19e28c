//! An array's range over time.

use super::plots::{HEIGHT, frame, marker};
use super::scale::{Scale, label};
use crate::{ArrayRange, words};
use maud::{Markup, html};

const MOST_POINTS: usize = 512;

/// The band between the least and the greatest value. Where they span many orders of magnitude, the scale is logarithmic
/// on both sides of zero.
pub fn over_time(range: &ArrayRange) -> Markup {
    let points = &range.points[..range.points.len().min(MOST_POINTS)];
    let values = || points.iter().flat_map(|(_, ends)| ends.iter().flatten().copied());
    let mut sizes = Vec::from_iter(values().map(f64::abs).filter(|size| *size > 0.0));
    sizes.sort_by(f64::total_cmp);
    let (unit, largest) = (sizes.get(sizes.len() / 4).copied().unwrap_or(1.0), sizes.last().copied().unwrap_or(1.0));
    let is_logarithmic = largest / unit > 1e3;
    let stretch = |value: f64| if is_logarithmic { (value / unit).clamp(-1e300, 1e300).asinh() } else { value };
    let (ends, scale) = (Scale::whole(values()), Scale::whole(values().map(stretch)));
    let y = |value: f64| 2.0 + (HEIGHT - 4.0) * (1.0 - scale.fraction(stretch(value)));
    let last = points.iter().map(|(launches, _)| *launches).max().unwrap_or(0).max(1);
    let x = |launches: u64| HEIGHT * launches as f64 / last as f64;
    let (mut data, mut bad, mut from) =
        (String::new(), String::new(), points.first().map_or(0.0, |it| x(it.0.saturating_sub(1))));
    for (launches, ends) in points {
        let (left, to) = (std::mem::replace(&mut from, x(*launches)), x(*launches));
        match ends {
            Some([low, high]) => {
                data += &format!("M{left:.2} {:.1}H{to:.2}V{:.1}H{left:.2}z", y(*high) - 0.6, y(*low) + 0.6)
            }
            None => bad += &format!("M{left:.2} 0H{to:.2}V{HEIGHT}H{left:.2}z"),
        }
    }
    let shapes =
        html! { path.data d=(data) {} @if !bad.is_empty() { path.nan d=(bad) {} } (marker(range.runaway.map(x))) };
    html! {
        figure.plot.by-index {
            div.upright { span { (label(ends.high)) } span { (label(ends.low)) } }
            (frame(HEIGHT as u64, "range over time", shapes))
            figcaption.axis {
                span { "0" } span { "launches" @if is_logarithmic { " (log values)" } } span { (words::grouped(last)) }
            }
        }
    }
}
