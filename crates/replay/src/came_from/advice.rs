//! The one piece of advice that follows from where an index came from.

use super::element::Element;
use culprit_instrument::{Load, Provenance};
use culprit_report::{Finding, words};

/// A note, and the advice. Absent if the evidence shows no more than the finding has said.
pub fn advise(
    finding: &Finding,
    provenance: &Provenance,
    sources: &[(&Load, Element)],
    length: Option<u64>,
) -> Option<(Option<String>, String)> {
    let nearest = || sources.iter().filter(|(load, _)| load.depth == 0);
    let find = |holds: &dyn Fn(&Load, &Element) -> bool| nearest().find(|(load, it)| holds(load, it)).map(|(_, it)| it);
    let help = if let Some(floats) =
        find(&|load, it| load.is_float == Some(false) && (it.is_float() || it.has_the_bits_of_floats()))
    {
        let holds = if floats.is_float() { "holds" } else { "seems to hold" };
        format!(
            "`{}` {holds} floats, and the kernel reads them as integers: check the type of what it is given, and that the pointer is not left over from an array that has been freed",
            floats.datum.array
        )
    } else if let Some(bad) = find(&|_, it| !it.is_finite()) {
        let what = if bad.values.iter().any(|value| value.is_nan()) { "NaN" } else { "Inf" };
        format!("the index is only a symptom: find where that {what} starts, with `culprit check --for nan`")
    } else if let Some(note) = overflow(finding, provenance) {
        return Some((Some(note), "compute the index in 64 bits, with a cast before the multiplication".into()));
    } else if let Some(runaway) = find(&|_, it| it.is_float() && it.is_far_out()) {
        format!(
            "the data went wrong before the index did, and a clamp would hide that: look at what writes `{}`, and in a simulation try a smaller time step",
            runaway.datum.array
        )
    } else if let Some(counter) = find(&|load, _| load.is_atomic) {
        format!(
            "{} hands out slots, and has counted past the room for them: test the slot, or make more room",
            counter.name()
        )
    } else if let Some(last) =
        find(&|_, it| !it.is_float() && length.is_some_and(|length| it.values == [length as f64]))
    {
        format!(
            "{} is one past the last element: indices count from 0, so look at what writes `{}`",
            last.name(),
            last.datum.array
        )
    } else if let Some(marker) = find(&|_, it| !it.is_float() && it.values == [-1.0]) {
        format!("if -1 marks an empty entry of `{}`, test for it before it is used as an index", marker.datum.array)
    } else if let (Some(float), Some(is_near)) = (find(&|_, it| it.is_float()), is_near_miss(finding)) {
        match is_near {
            _ if !float.is_among_the_rest() => format!(
                "{} has left the region that the array covers, and a clamp would hide why: look at what writes `{}`",
                float.name(),
                float.datum.array
            ),
            true => format!(
                "{} is much like the rest, and gives an index just outside: skip such indices or leave a margin, unless --watch shows that a simulation blew up",
                float.name()
            ),
            false => format!(
                "much of `{}` is too large for this index, and a clamp would hide that: check its scale, and in a simulation use --watch to see whether it blew up",
                float.datum.array
            ),
        }
    } else {
        format!(
            "the index is bad in the data already: look at what writes `{}`",
            find(&|_, it| it.is_far_out())?.datum.array
        )
    };
    Some((None, help))
}

/// An assert says for itself what is wrong, unless the data has run away.
pub fn on_assert(sources: &[(&Load, Element)]) -> Option<String> {
    let (_, wild) = sources.first().filter(|(_, it)| it.is_float() && it.datum.is_outlier)?;
    Some(format!("look at what writes `{}`, and in a simulation try a smaller time step", wild.datum.array))
}

/// Whether the access missed its array by no more than two layers of a grid of that size, flattened from three axes.
fn is_near_miss(finding: &Finding) -> Option<bool> {
    let (access, bytes) = (finding.details.access.as_ref()?, finding.details.buffer.as_ref()?.bytes as f64);
    let element = access.bytes.unwrap_or(4) as f64;
    let margin = 2.0 * (bytes / element).powf(2.0 / 3.0) * element;
    Some((-margin..bytes + margin).contains(&(access.offset? as f64)))
}

/// A 32-bit result that wrapped is the cause only if the access would have been in bounds without that.
fn overflow(finding: &Finding, provenance: &Provenance) -> Option<String> {
    let (access, buffer) = (finding.details.access.as_ref()?, finding.details.buffer.as_ref()?);
    let (offset, bytes) = (i128::from(access.offset?), i128::from(buffer.bytes));
    let (a, sign, b, result) = provenance.overflows.iter().find(|(.., result)| {
        let lost = result - i128::from(*result as i32);
        [1, 2, 4, 8, 16].into_iter().any(|element| (0..bytes).contains(&(offset + lost * element)))
    })?;
    let [a, b] = [a, b].map(|operand| words::grouped(*operand as u64));
    let what = if *sign == '+' { "sum" } else { "product" };
    Some(format!(
        "the index has a 32-bit {what} that wrapped: {a} {sign} {b} gave {}, and in 64 bits it would be in bounds",
        *result as i32
    ))
}
