//! The saved arrays.

use super::pictures::{self, Size};
use super::prose::{clip, place, prose};
use super::{fields, more};
use crate::{Array, CaseFiles, Datum, Report, job, text, words};
use maud::{Markup, html};
use std::collections::HashMap;

/// The rest get a row in a table, so that the page stays small.
const ARRAYS_PICTURED: usize = 24;
const ROWS_SHOWN: usize = 500;
const ROWS_OPEN: usize = 12;
const LAID_OUT: [&str; 10] =
    ["layout", "name", "file", "dtype", "shape", "bytes", "address", "pid", "allocated", "summary"];

/// Why an array matters, the most telling first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    /// The index or the value came from it.
    Source,
    Blamed,
    Given,
    Bystander,
}

pub fn arrays(report: &Report, files: Option<&CaseFiles>) -> Markup {
    let mut roles: HashMap<(Option<u32>, &str), Role> = HashMap::new();
    for details in report.findings.iter().map(|finding| &finding.details) {
        let arguments = details.launch.iter().flat_map(|launch| &launch.arguments);
        let given = arguments.filter_map(|argument| Some((argument.buffer.as_deref()?, Role::Given)));
        let data = details.came_from.iter().chain(&details.beside).map(|datum| (datum.array.as_str(), Role::Source));
        for (name, role) in
            given.chain(data).chain(details.buffer.iter().map(|buffer| (buffer.name.as_str(), Role::Blamed)))
        {
            let known = roles.entry((details.process.as_ref().map(|process| process.pid), name)).or_insert(role);
            *known = role.min(*known);
        }
    }
    let role = |array: &Array| roles.get(&(array.pid, own_name(array))).copied().unwrap_or(Role::Bystander);
    let mut arrays: Vec<&Array> = report.arrays.iter().collect();
    let is_dull = |array: &Array| role(array) > Role::Blamed && array.is_constant();
    arrays.sort_by_cached_key(|array| {
        let (role, is_sound) = (role(array), array.non_finite().is_none());
        (role.min(Role::Given), is_dull(array), is_sound, role, array.dtype == "uint8")
    });
    let (pictured, listed) = arrays.split_at(arrays.partition_point(|array| !is_dull(array)).min(ARRAYS_PICTURED));
    html! {
        div.arrays { @for array in pictured { (card(array, role(array), marked(report, array), files)) } }
        @if !listed.is_empty() {
            details.card open[listed.len() <= ROWS_OPEN] {
                summary { (words::counted(listed.len() as u64, if pictured.is_empty() { "array" } else { "more array" })) }
                div.scroll { table {
                    tr { th { "Array" } th { "Type" } th { "Values" } th { "File" } }
                    @for array in listed.iter().take(ROWS_SHOWN) {
                        tr {
                            td.mono { (clip(&array.name, 100)) }
                            td.mono.dim { (kind(array)) }
                            td { (values(array)) }
                            td.mono.dim { (clip(&array.file, 120)) }
                        }
                    }
                } }
                (more(listed.len(), ROWS_SHOWN, "array"))
            }
        }
        @if !report.unsaved.is_empty() {
            details.card open[report.unsaved.len() <= ROWS_OPEN] {
                summary { (words::counted(report.unsaved.len() as u64, "buffer")) " not saved" }
                div.scroll { table {
                    @for array in report.unsaved.iter().take(ROWS_SHOWN) {
                        tr {
                            td.mono { (clip(&array.name, 100)) }
                            td.right { (words::bytes(array.bytes)) }
                            td { (prose(&clip(&array.why, 300))) }
                        }
                    }
                } }
                (more(report.unsaved.len(), ROWS_SHOWN, "buffer"))
            }
        }
    }
}

/// The name that its own process knows it by. A job's report puts the rank's folder before that.
pub fn own_name(array: &Array) -> &str {
    let folder = array.file.split_inclusive('/').next().filter(|folder| folder.starts_with(job::RANK_FOLDER));
    folder.and_then(|folder| array.name.strip_prefix(folder)).unwrap_or(&array.name)
}

pub fn kind(array: &Array) -> String {
    clip(&format!("{}{:?}", array.dtype, array.shape), 100).into_owned()
}

pub fn values(array: &Array) -> Markup {
    html! {
        @if let Some((min, max)) = array.range() {
            @if min == max { "all " (text::brief(min)) }
            @else { (text::brief(min)) " to " (text::brief(max)) }
        }
        @if let Some(bad) = array.non_finite() { " " span.non-finite { (clip(&bad, 200)) } }
    }
}

/// The element that a finding's index or value came from, and its first number in the array's data.
fn marked<'a>(report: &'a Report, array: &Array) -> Option<(&'a Datum, u64)> {
    let own =
        report.findings.iter().map(|it| &it.details).filter(|it| it.process.as_ref().map(|it| it.pid) == array.pid);
    let mut data = own.flat_map(|it| it.came_from.iter().chain(&it.beside));
    let datum = data.find(|it| it.array == own_name(array) && !it.is_argument && it.member_offset.is_none())?;
    let mut axes = array.shape.iter().zip(datum.index.iter().chain(std::iter::repeat(&0)));
    let first = axes.try_fold(0, |all: u64, (extent, along)| all.checked_mul(*extent)?.checked_add(*along))?;
    // An index into untyped bytes counts in a type that only the kernel gave.
    (array.dtype != "uint8").then_some((datum, first))
}

fn card(array: &Array, role: Role, mark: Option<(&Datum, u64)>, files: Option<&CaseFiles>) -> Markup {
    let extras = fields::others(array, &LAID_OUT);
    html! {
        article.card.array {
            h3 {
                span.mono { (clip(&array.name, 100)) } " "
                span.mono.dim { (kind(array)) }
                @if role == Role::Source { " " span.badge { "the fault came from it" } }
                @if role == Role::Blamed { " " span.badge { "named in a finding" } }
                @if role == Role::Given { " " span.badge { "given to the launch" } }
            }
            p.values { (values(array)) }
            (pictures::or_reason(array, files, Size::Full, mark.map(|(_, first)| first)))
            @if let Some((datum, _)) = mark {
                p.marked { "marked: " code { (clip(&format!("{:?} = {}", datum.index, datum.value), 200)) } }
            }
            @if !extras.is_empty() { dl.inner { (fields::rows(&extras, &[])) } }
            p.caption {
                (words::bytes(array.bytes))
                @if !array.file.is_empty() { " · " span.mono { (clip(&array.file, 200)) } }
                @if let Some(site) = &array.allocated { " · allocated at " (place(site)) }
            }
        }
    }
}
