//! A report as JUnit XML, which CI services show as test results.

use crate::{Finding, Report, Severity, text, words};
use maud::{Markup, PreEscaped, html};
use std::collections::HashMap;

/// Makes one suite. The program is a test, as is each finding; a warning passes, and a gap is a skipped test.
pub fn junit(report: &Report, folder: Option<&str>, seconds: f64) -> String {
    let program = text::harmless(report.command.first().map_or("program", |path| words::file_name(path)));
    let class = format!("culprit.{program}");
    let has_error = report.has_error();
    let trouble = match report.exit.map(|exit| (exit.code, exit.signal)) {
        Some((Some(0), _)) => report.coverage.filter(|it| it.inconclusive).and(report.coverage_line()),
        Some((Some(code), _)) => Some(format!("the program exited with status {code}")),
        Some((None, signal)) => Some(format!("the program was killed by signal {}", signal.unwrap_or_default())),
        None => Some("the program did not run to its end".into()),
    };
    // An error finding is the better account of a bad end, so then the program is no test of its own.
    let trouble = trouble.filter(|_| !has_error);
    let failures = report.findings.iter().filter(|finding| finding.severity == Severity::Error).count();
    let tests = usize::from(!has_error) + report.findings.len() + report.unchecked.len();
    let (errors, skipped, time) = (usize::from(trouble.is_some()), report.unchecked.len(), format!("{seconds:.3}"));
    let summary = text::limits(&report.limits).into_iter().chain(report.coverage_line().map(|it| text::harmless(&it)));
    let summary: Vec<String> = summary.collect();
    // Services merge tests that share a name.
    let mut uses: HashMap<String, usize> = HashMap::new();
    let mut unique = |name: String| match *uses.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1) {
        1 => text::harmless(&name),
        count => text::harmless(&format!("{name} ({count})")),
    };
    let xml = html! {
        (PreEscaped("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"))
        testsuites name="culprit" tests=(tests) failures=(failures) errors=(errors) time=(time) {
            testsuite name=(class) tests=(tests) failures=(failures) errors=(errors) skipped=(skipped) time=(time) {
                @if !has_error {
                    testcase classname=(class) name=(unique(words::command(&report.command))) time=(time) {
                        @if let Some(trouble) = &trouble { error message=(text::harmless(trouble)) {} }
                        @if !summary.is_empty() { system-out { (summary.join("\n")) } }
                    }
                }
                @for finding in &report.findings { (test_of(finding, &class, &unique(name(finding)), folder)) }
                @for gap in &report.unchecked {
                    testcase classname=(class) name=(unique(format!("not checked: {}", gap.what))) {
                        skipped message=(text::harmless(&gap.why)) {}
                    }
                }
            }
        }
    };
    xml.into_string() + "\n"
}

/// The same from run to run, so that a service can follow a finding's history: no address, count or process id.
fn name(finding: &Finding) -> String {
    let details = &finding.details;
    let subject = details.kernel.as_ref().map(|kernel| &kernel.name).or(details.call.as_ref().map(|call| &call.name));
    let subject = subject.map(|subject| format!(" in {subject}")).unwrap_or_default();
    let line = details.location.as_ref().and_then(|site| site.file.as_deref().zip(site.line));
    let line = line.map(|(file, line)| format!(" at {}:{line}", words::file_name(file))).unwrap_or_default();
    format!("{}{subject}{line}", finding.kind.as_str())
}

fn test_of(finding: &Finding, class: &str, name: &str, folder: Option<&str>) -> Markup {
    let site = finding.details.location.as_ref();
    let (file, line) =
        (site.and_then(|site| site.file.as_deref()).map(text::harmless), site.and_then(|site| site.line));
    let case = folder.map(|folder| format!("the case is in {}\n", text::harmless(folder))).unwrap_or_default();
    let whole = text::finding(finding, true, false) + &case;
    html! {
        testcase classname=(class) name=(name) file=[file] line=[line] {
            @if finding.severity == Severity::Error {
                failure type=(text::harmless(finding.kind.as_str())) message=(text::harmless(&finding.message)) { (whole) }
            } @else {
                system-out { (whole) }
            }
        }
    }
}
