//! One target for each parser.

mod case;
mod engine;
mod images;
mod journal;
mod log;
mod ptx;
mod records;

use crate::Target;
use culprit_report::{Finding, Report, View};
use std::path::Path;

pub const TARGETS: [Target; 14] = [
    Target { name: "dump", read: images::dump, seeds: images::dumps },
    Target { name: "fatbin", read: images::fatbin, seeds: images::fatbins },
    Target { name: "cubin", read: images::cubin, seeds: images::cubins },
    Target { name: "host", read: images::host, seeds: images::hosts },
    Target { name: "name", read: images::name, seeds: images::names },
    Target { name: "ptx", read: ptx::syntax, seeds: ptx::texts },
    Target { name: "instrument", read: ptx::instrument, seeds: ptx::texts },
    Target { name: "engine", read: engine::run, seeds: ptx::texts },
    Target { name: "journal", read: journal::journal, seeds: records::journals },
    Target { name: "log", read: log::log, seeds: log::logs },
    Target { name: "report", read: case::report, seeds: case::reports },
    Target { name: "calls", read: case::calls, seeds: case::recordings },
    Target { name: "array", read: case::array, seeds: case::arrays },
    Target { name: "recipe", read: case::recipe, seeds: case::recipes },
];

/// Nothing from the input may act on a terminal.
fn assert_harmless(text: &str) {
    assert!(!text.chars().any(|c| (c.is_control() && c != '\n') || c == '\u{202e}'), "{text:?}");
}

/// Shows a report in every format.
fn show(report: &Report, folder: Option<&Path>) {
    let [text, json, html] = [View::Text { colour: false, verbose: false }, View::Json, View::Html]
        .map(|view| culprit_report::render(report, folder, view));
    [&text, &json, &html].into_iter().for_each(|output| assert_harmless(output));
    assert!(!html.contains("<script"));
    assert_eq!(Report::from_json(json.as_bytes()).unwrap().findings.len(), report.findings.len());
}

fn show_findings(findings: Vec<Finding>) {
    show(&Report { findings, ..Report::default() }, None);
}
