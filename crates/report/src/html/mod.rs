//! A report as one web page. It has no script and fetches nothing, so it can be attached to a bug report.

mod arrays;
mod calls;
mod fields;
mod finding;
mod map;
mod pictures;
mod prose;
mod snapshots;

use crate::{CaseFiles, Finding, Process, Recording, Report, Severity, text, words};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use prose::{clip, prose};
use std::collections::HashSet;
use std::hash::Hash;

const STYLE: &str = include_str!("style.css");
/// A second line of defence, behind the escaping.
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'";
const FINDINGS_SHOWN: usize = 100;
/// The rest are folded to their headings, as are warnings when there is an error.
const FINDINGS_OPEN: usize = 3;
const PROCESSES_SHOWN: usize = 3;
const RANGES_SHOWN: usize = 12;
const GAPS_SHOWN: usize = 200;
/// The report's fields that have a section of their own.
const SECTIONS: [&str; 6] = ["findings", "ranges", "arrays", "unsaved", "snapshots", "unchecked"];
/// Those that are in the overview, or not shown.
const OVERVIEW: [&str; 6] = ["command", "device", "coverage", "exit", "format", "rank"];

pub fn page(report: &Report, files: Option<&CaseFiles>) -> String {
    let recordings = files.map(|files| recordings(report, files)).unwrap_or_default();
    let several = report.findings.iter().any(|finding| finding.details.process != report.findings[0].details.process);
    let several = several || recordings.len() > 1;
    let maps = map::maps(report, &recordings, several);
    let rest = fields::others(report, &[&SECTIONS[..], &OVERVIEW].concat());
    let sections = [
        ("ranges", "Ranges", !report.ranges.is_empty()),
        ("calls", "Timeline", !recordings.is_empty()),
        ("buffers", "Buffers", !maps.is_empty()),
        ("arrays", "Arrays", !report.arrays.is_empty() || !report.unsaved.is_empty()),
        ("snapshots", "Snapshots", !report.snapshots.is_empty()),
        ("unchecked", "Not checked", !report.unchecked.is_empty()),
    ];
    let [has_ranges, has_calls, has_maps, has_arrays, has_snapshots, has_gaps] = sections.map(|(.., present)| present);
    let body = html! {
        header {
            p.brand { "culprit" }
            nav {
                a href="#findings" { "Findings" }
                @for (id, name, present) in sections { @if present { a href={ "#" (id) } { (name) } } }
            }
        }
        main {
            (overview(report))
            section #findings {
                @if report.findings.is_empty() {
                    @if report.lacks_coverage() { p.card { (crate::text::harmless(&report.all_clear())) } }
                    @else { p.card.clean { "No findings." } }
                }
                @for (index, each) in report.findings.iter().enumerate().take(FINDINGS_SHOWN) {
                    @let is_gravest = each.severity == report.findings[0].severity;
                    (finding::finding(each, &recordings, several, index < FINDINGS_OPEN && is_gravest))
                }
                (more(report.findings.len(), FINDINGS_SHOWN, "finding"))
            }
            @for (name, value) in &rest {
                section { h2 { (prose::heading(name)) } div.card { (fields::value(name, value, &recordings)) } }
            }
            @if has_ranges { section #ranges { h2 { "Ranges over time" } (ranges(report)) } }
            @if has_calls {
                section #calls { h2 { "Timeline" } @for each in &recordings { (calls::card(each, several, false)) } }
            }
            @if has_maps { section #buffers { h2 { "Buffers" } @for each in &maps { (each) } } }
            @if has_arrays { section #arrays { h2 { "Arrays" } (arrays::arrays(report, files)) } }
            @if has_snapshots { section #snapshots { h2 { "Snapshots" } (snapshots::snapshots(report, files)) } }
            @if has_gaps {
                section #unchecked {
                    h2 { "Not checked" }
                    ul.card.gaps {
                        @for gap in report.unchecked.iter().take(GAPS_SHOWN) {
                            li { strong { (prose(&gap.what)) } ": " (prose(&gap.why)) }
                        }
                    }
                    (more(report.unchecked.len(), GAPS_SHOWN, "gap"))
                }
            }
        }
    };
    let title = report.findings.first().map_or(report.all_clear(), |first| first.message.replace('`', ""));
    document(&title, body)
}

/// The calls alone, all of them.
pub fn calls_page(recordings: &[Recording]) -> String {
    let body = html! {
        header { p.brand { "culprit" } }
        main { section #calls { h2 { "Timeline" } @for each in recordings { (calls::card(each, true, true)) } } }
    };
    document("recorded calls", body)
}

/// Every piece of the program's text passes through here. The templates escape markup, and this spells out the rest.
fn document(title: &str, body: Markup) -> String {
    let harmless = |markup: Markup| PreEscaped(text::harmless(&markup.into_string()));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                (harmless(html! { title { "culprit: " (clip(title, 120)) } }))
                style { (PreEscaped(STYLE)) }
            }
            body { (harmless(body)) }
        }
    };
    page.into_string() + "\n"
}

/// The recordings of the first processes that have findings, or else of the first that there are.
fn recordings(report: &Report, files: &CaseFiles) -> Vec<Recording> {
    let names = files.recording_names();
    let processes = report.findings.iter().filter_map(|finding| finding.details.process.as_ref());
    let processes: Vec<&Process> = distinct(processes).take(PROCESSES_SHOWN).collect();
    let mut recordings: Vec<Recording> = match processes[..] {
        [] => names.iter().take(PROCESSES_SHOWN).flat_map(|name| files.recording(name)).collect(),
        _ => processes.iter().filter_map(|process| files.recording_of(&names, process)).collect(),
    };
    recordings.retain(|recording| !recording.calls.is_empty());
    recordings
}

fn overview(report: &Report) -> Markup {
    let count = |is_error: bool, noun| {
        let is_one = |finding: &&Finding| (finding.severity == Severity::Error) == is_error;
        Some(report.findings.iter().filter(is_one).count() as u64).filter(|n| *n > 0).map(|n| words::counted(n, noun))
    };
    let device = match (report.device.name.as_str(), report.device.simulated) {
        (name, true) if !name.to_lowercase().contains("simulat") => format!("{name} (simulated)"),
        (name, _) => name.to_owned(),
    };
    let ending = report.exit.and_then(|exit| {
        let killed = exit.signal.map(|signal| format!("killed by signal {signal}"));
        killed.or(exit.code.map(|code| format!("exit status {code}")))
    });
    html! {
        div.overview {
            @if !report.command.is_empty() { h1 { span.dim { "$ " } (clip(&words::command(&report.command), 400)) } }
            p.facts {
                @if let Some(errors) = count(true, "error") { span.error { (errors) } }
                @if let Some(warnings) = count(false, "warning") { span.warning { (warnings) } }
                @if !device.is_empty() { span { (clip(&device, 100)) } }
                @if let Some(coverage) = report.coverage {
                    span { (words::grouped(coverage.checked)) " of " (words::counted(coverage.launches, "launch")) " checked" }
                }
                @if let Some(ending) = ending { span { (ending) } }
            }
        }
    }
}

fn ranges(report: &Report) -> Markup {
    html! {
        div.arrays {
            @for range in report.ranges.iter().take(RANGES_SHOWN) {
                article.card.array {
                    h3 { span.mono { (clip(&range.array, 100)) } @if range.runaway.is_some() { " " span.badge { "ran away" } } }
                    div.pictures { (pictures::over_time(range)) }
                }
            }
        }
        (more(report.ranges.len(), RANGES_SHOWN, "array"))
    }
}

fn process(process: &Process) -> String {
    let rank = process.rank.map(|rank| format!("rank {rank}, ")).unwrap_or_default();
    format!("{rank}process {} on {}", process.pid, clip(&process.host, 100))
}

/// Each item, the first time that it comes.
fn distinct<T: Copy + Eq + Hash>(items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    let mut seen = HashSet::new();
    items.filter(move |item| seen.insert(*item))
}

/// Admits to what a list leaves out.
fn more(count: usize, shown: usize, noun: &str) -> Markup {
    html! {
        @if count > shown { p.more { "and " (words::counted((count - shown) as u64, &format!("more {noun}"))) } }
    }
}
