//! The arrays as they were at other times, side by side.

use super::arrays::{kind, own_name, values};
use super::more;
use super::pictures::{self, Size};
use super::prose::{clip, prose};
use crate::{Array, CaseFiles, Report, text, words};
use maud::{Markup, html};
use std::collections::HashSet;

const ARRAYS_PICTURED: usize = 6;
const TIMES_PICTURED: usize = 8;
const ROWS_SHOWN: usize = 100;

pub fn snapshots(report: &Report, files: Option<&CaseFiles>) -> Markup {
    let changes = report.findings.iter().flat_map(|finding| &finding.details.changes);
    let changed: HashSet<&str> = changes.map(|change| change.array.as_str()).collect();
    let mut seen = HashSet::new();
    let all = report.snapshots.iter().flat_map(|snapshot| snapshot.arrays.iter().map(|array| (snapshot.pid, array)));
    let arrays: Vec<(u32, &Array)> = all.filter(|(pid, array)| seen.insert((*pid, &array.name))).collect();
    let mut series: Vec<_> =
        arrays.iter().take(10 * ROWS_SHOWN).map(|(pid, array)| times(report, *pid, array)).collect();
    series.retain(|times| !times.iter().all(|(_, it)| it.is_constant() && it.summary == times[0].1.summary));
    series.sort_by_key(|times| {
        let is_still = times.iter().all(|(_, array)| array.summary == times[0].1.summary);
        (!changed.contains(own_name(times[0].1)), is_still)
    });
    html! {
        @for times in series.iter().take(ARRAYS_PICTURED) { (sequence(times, files)) }
        (more(arrays.len(), series.len().min(ARRAYS_PICTURED), "array"))
        div.card.scroll { table {
            tr { th { "Snapshot" } th { "Taken" } th { "Launch" } th.right { "Arrays" } }
            @for snapshot in report.snapshots.iter().take(ROWS_SHOWN) {
                tr {
                    td.mono { (clip(&snapshot.name, 100)) }
                    td { (prose(&snapshot.when)) }
                    td { @if let Some(launch) = &snapshot.launch { (prose(&text::describe_launch(launch))) } }
                    td.right {
                        (words::grouped(snapshot.arrays.len() as u64))
                        @if !snapshot.unsaved.is_empty() { ", and " (snapshot.unsaved.len()) " not saved" }
                    }
                }
            }
        } }
        (more(report.snapshots.len(), ROWS_SHOWN, "snapshot"))
    }
}

/// An array in each snapshot that has it, and at the end. Never empty, since `array` is from a snapshot of `pid`.
fn times<'a>(report: &'a Report, pid: u32, array: &Array) -> Vec<(&'a str, &'a Array)> {
    let own = report.snapshots.iter().filter(|snapshot| snapshot.pid == pid);
    let earlier = own.filter_map(|it| Some((it.name.as_str(), it.arrays.iter().find(|it| it.name == array.name)?)));
    let last = report.arrays.iter().find(|it| it.name == array.name && it.pid.is_none_or(|own| own == pid));
    earlier.chain(last.map(|last| ("at the end", last))).collect()
}

fn sequence(times: &[(&str, &Array)], files: Option<&CaseFiles>) -> Markup {
    // From a little before the first NaN, if that is not among the latest.
    let first_bad = times.iter().position(|(_, array)| array.non_finite().is_some()).unwrap_or(times.len());
    let start = times.len().saturating_sub(TIMES_PICTURED).min(first_bad.saturating_sub(2));
    html! {
        article.card.series {
            h3 { span.mono { (clip(&times[0].1.name, 100)) } " " span.mono.dim { (kind(times[0].1)) } }
            div.sequence {
                @for (name, array) in times.iter().skip(start).take(TIMES_PICTURED) {
                    div {
                        p.caption { (clip(name, 100)) }
                        (pictures::or_reason(array, files, Size::Small, None))
                        p.values { (values(array)) }
                    }
                }
            }
            (more(times.len(), TIMES_PICTURED, "snapshot"))
        }
    }
}
