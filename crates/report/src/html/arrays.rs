//! The saved arrays.

use super::pictures::{self, Size};
use super::prose::{clip, place, prose};
use super::{fields, more};
use crate::{Array, CaseFiles, Report, job, text, words};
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
    Blamed,
    Given,
    Bystander,
}

pub fn arrays(report: &Report, files: Option<&CaseFiles>) -> Markup {
    let mut roles: HashMap<(Option<u32>, &str), Role> = HashMap::new();
    for details in report.findings.iter().map(|finding| &finding.details) {
        let arguments = details.launch.iter().flat_map(|launch| &launch.arguments);
        let given = arguments.filter_map(|argument| Some((argument.buffer.as_deref()?, Role::Given)));
        for (name, role) in given.chain(details.buffer.iter().map(|buffer| (buffer.name.as_str(), Role::Blamed))) {
            let known = roles.entry((details.process.as_ref().map(|process| process.pid), name)).or_insert(role);
            *known = role.min(*known);
        }
    }
    let role = |array: &Array| roles.get(&(array.pid, own_name(array))).copied().unwrap_or(Role::Bystander);
    let mut arrays: Vec<&Array> = report.arrays.iter().collect();
    let is_dull = |array: &Array| role(array) != Role::Blamed && is_constant(array);
    arrays.sort_by_cached_key(|array| {
        let (role, is_sound) = (role(array), array.non_finite().is_none());
        (role != Role::Blamed, is_dull(array), is_sound, role, array.dtype == "uint8")
    });
    let (pictured, listed) = arrays.split_at(arrays.partition_point(|array| !is_dull(array)).min(ARRAYS_PICTURED));
    html! {
        div.arrays { @for array in pictured { (card(array, role(array), files)) } }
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

/// A picture of it would say nothing.
pub fn is_constant(array: &Array) -> bool {
    array.range().is_some_and(|(min, max)| min == max) && array.non_finite().is_none()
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

fn card(array: &Array, role: Role, files: Option<&CaseFiles>) -> Markup {
    let extras = fields::others(array, &LAID_OUT);
    html! {
        article.card.array {
            h3 {
                span.mono { (clip(&array.name, 100)) } " "
                span.mono.dim { (kind(array)) }
                @if role == Role::Blamed { " " span.badge { "named in a finding" } }
                @if role == Role::Given { " " span.badge { "given to the launch" } }
            }
            p.values { (values(array)) }
            (pictures::or_reason(array, files, Size::Full))
            @if !extras.is_empty() { dl.inner { (fields::rows(&extras, &[])) } }
            p.caption {
                (words::bytes(array.bytes))
                @if !array.file.is_empty() { " · " span.mono { (clip(&array.file, 200)) } }
                @if let Some(site) = &array.allocated { " · allocated at " (place(site)) }
            }
        }
    }
}
