//! Reports for a terminal.

mod arrays;
mod brief;
mod calls;
mod finding;
mod snapshots;

use crate::{Finding, Kind, Report, Severity, Unchecked};
pub use arrays::arrays;
pub(crate) use arrays::brief;
pub use brief::ARRAYS_LISTED;
pub(crate) use calls::calls;
pub(crate) use finding::describe_launch;
pub use finding::{finding, surfaced};
pub use snapshots::snapshots;

/// Builds lines of text. Everything passes through [`Page::line`], which keeps names from the program (kernels, paths,
/// assert messages) from acting as terminal commands.
pub struct Page {
    text: String,
    colour: bool,
}

#[derive(Clone, Copy)]
pub enum Style {
    Plain,
    Strong,
    Error,
    Warning,
    Margin,
}

impl Page {
    pub fn new(colour: bool) -> Self {
        Self { text: String::new(), colour }
    }

    pub fn line(&mut self, parts: &[(Style, &str)]) {
        for (style, part) in parts {
            let code = match style {
                Style::Plain => None,
                Style::Strong => Some("1"),
                Style::Error => Some("1;31"),
                Style::Warning => Some("1;33"),
                Style::Margin => Some("1;34"),
            };
            match code.filter(|_| self.colour) {
                Some(code) => self.text += &format!("\x1b[{code}m{}\x1b[0m", harmless(part)),
                None => self.text += &harmless(part),
            }
        }
        self.text.push('\n');
    }

    pub fn plain(&mut self, text: &str) {
        self.line(&[(Style::Plain, text)]);
    }

    pub fn finish(self) -> String {
        self.text
    }
}

/// Control characters, those that break or reorder a line, and the two that XML forbids.
pub(crate) fn is_harmful(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        || matches!(c, '\u{fffe}' | '\u{ffff}')
}

/// `text` with the characters that would do more than show spelt out.
pub fn harmless(text: &str) -> String {
    let mut spelt = String::with_capacity(text.len());
    for c in text.chars() {
        if is_harmful(c) { spelt.extend(c.escape_default()) } else { spelt.push(c) }
    }
    spelt
}

pub fn unchecked(gaps: &[Unchecked], colour: bool) -> String {
    let mut page = Page::new(colour);
    for gap in gaps {
        page.line(&[(Style::Strong, "not checked"), (Style::Plain, &format!(": {}: {}", gap.what, gap.why))]);
    }
    page.text
}

/// One line for all that the checks cannot see in this run.
pub fn limits(limits: &[String]) -> Option<String> {
    (!limits.is_empty()).then(|| harmless(&format!("the checks cannot see {}", limits.join("; "))))
}

/// A whole report. `folder` is where its arrays are.
pub fn report(report: &Report, folder: Option<&str>, colour: bool, verbose: bool) -> String {
    let first_process = report.findings.first().map(|first| &first.details.process);
    let several = report.findings.iter().any(|finding| Some(&finding.details.process) != first_process);
    // An error says in a note what ran away before it.
    let is_folded = |warning: &&Finding| {
        let mentions = |it: &Finding| {
            it.details.process == warning.details.process
                && it.details.notes.iter().any(|note| note.is(crate::Topic::Runaway))
        };
        warning.kind == Kind::Runaway && report.findings.iter().any(|it| it.severity == Severity::Error && mentions(it))
    };
    let shown = report
        .findings
        .iter()
        .filter(|it| verbose || !is_folded(it))
        .map(|each| if verbose { each.clone() } else { each.brief() });
    let mut parts: Vec<String> = shown.map(|each| finding(&each, several, colour)).collect();
    if parts.is_empty() {
        parts.push(harmless(&report.all_clear()) + "\n");
    }
    parts.push(arrays(
        &report.arrays,
        &report.unsaved,
        folder,
        if verbose { usize::MAX } else { ARRAYS_LISTED },
        colour,
    ));
    parts.push(snapshots(&report.snapshots, folder, true, colour));
    let limits = limits(&report.limits).map(|line| line + "\n").unwrap_or_default();
    parts.push(unchecked(&report.unchecked, colour) + &limits);
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Array, Finding, Kind};

    #[test]
    fn the_programs_text_cannot_command_the_terminal() {
        let hostile = "\x1b]0;owned\x07\r\nerror";
        let whole = Report {
            findings: vec![Finding::new(Kind::DeviceAssert, hostile).note(hostile).help(hostile)],
            arrays: vec![Array { name: hostile.into(), ..Array::default() }],
            unchecked: vec![Unchecked::new(hostile, hostile)],
            ..Report::default()
        };
        let text = report(&whole, Some(hostile), false, true);
        assert!(!text.contains(['\x1b', '\x07', '\r']), "{text:?}");
        assert_eq!(text.lines().filter(|line| line.starts_with("error")).count(), 1);
    }
}
