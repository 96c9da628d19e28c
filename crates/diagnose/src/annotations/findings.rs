//! The program's own findings, and what its word adds to a fault.

use crate::process_state::{Node, Origin};
use crate::{Diagnoser, Incident, Saved};
use culprit_report::{Finding, Kind, Launch, Site, Topic, words};

/// A finding that the program made.
pub struct ProgramFinding {
    pub(crate) finding: Finding,
    pub(crate) origin: Origin,
}

impl Diagnoser<'_> {
    pub fn program_finding(&self, program_finding: ProgramFinding) -> Finding {
        let ProgramFinding { mut finding, origin } = program_finding;
        let details = &mut finding.details;
        if details.location.is_none() {
            details.stack = self.trace(&origin).sites.clone();
            details.location = details.stack.first().filter(|site| site.line.is_some()).cloned();
        }
        self.quote(&mut finding);
        if finding.kind == Kind::OutOfMemory {
            finding.details.notes.extend(self.holders(None, false).1.into_iter().skip(1));
            finding.details.notes.extend(self.other_holders(self.state.main_device()).1);
        }
        finding
    }

    /// A failed check of a framework's own, and the launches that it may be in.
    pub fn framework_failure(&self, mut failure: ProgramFinding, reached: impl Fn(u32) -> bool) -> (Finding, Incident) {
        let details = &mut failure.finding.details;
        let name = details.kernel.as_ref().map_or("", |kernel| &kernel.name);
        let running = self.state.running(reached).into_iter().flatten().filter(|_| details.thread.is_some());
        let labelled = running.flat_map(|work| work.nodes().iter().map(move |node| (work, node)));
        let labelled = labelled.filter_map(|(work, node)| Some((work, node, &node.kernel.labelled.as_ref()?.label)));
        let Some((work, node, _)) = labelled.min_by_key(|(.., label)| label.kernel != name) else {
            let incident = self.state.latest_launches_of(name);
            return (self.program_finding(failure), incident);
        };
        details.launch = Some(Launch { arguments: Vec::new(), ..self.describe_queued(work, node) });
        failure.origin = work.origin.clone();
        (self.program_finding(failure), Incident::about(vec![work.origin.position]))
    }

    /// A place that the program gave.
    pub(crate) fn annotated_site(&self, file: &str, line: u32, function: &str) -> Site {
        self.site(Some(self.state.annotations.title(file)), Some(line), function, false)
    }

    /// Adds the text of the lines that an adapter gave.
    fn quote(&self, finding: &mut Finding) {
        for site in finding.details.location.iter_mut().chain(&mut finding.details.stack) {
            if let (Some(file), Some(line)) = (&site.file, site.line) {
                *site = self.annotated_site(file, line, site.function.as_deref().unwrap_or_default());
            }
        }
    }

    /// What the program called the kernel of this name when it made this launch.
    pub(crate) fn label_of(&self, mangled: &str, launched_by: Option<&Origin>) -> Option<String> {
        let position = launched_by?.position;
        let work = self.state.work.queued().rfind(|work| work.origin.position == position)?;
        let node = work.nodes().iter().find(|node| node.kernel.name == mangled)?;
        Some(node.kernel.labelled.as_ref()?.label.kernel.clone())
    }

    /// Puts a fault in the terms of the framework that made its kernel. `nodes` are the launches that it may be.
    pub(crate) fn translate(&self, finding: &mut Finding, nodes: &[&Node], saved: &[Saved]) {
        self.point_at_label(finding, nodes, saved);
        self.doubt_names(finding, nodes);
        let assertion = finding.details.assertion.as_ref().or(self.state.assertion.as_ref());
        let mut meanings = self.state.annotations.meanings.iter();
        let Some((_, meaning)) = assertion.and_then(|text| meanings.find(|(part, _)| text.contains(part))) else {
            return;
        };
        (finding.kind, finding.message) = (meaning.kind.clone(), meaning.message.clone());
        (finding.help, finding.details.notes) = (meaning.help.clone(), meaning.details.notes.clone());
        // The assert is in the framework's own code, and which thread came last is chance.
        (finding.details.stack, finding.details.label) = (Vec::new(), meaning.details.label.clone());
        if finding.kind == Kind::PoolExhausted {
            // How the last kernel came to ask is beside the point.
            (finding.details.history, finding.details.exception) = (Vec::new(), None);
            finding.details.launch.iter_mut().for_each(|launch| launch.arguments.clear());
            finding.details.notes.extend(self.other_holders(self.state.main_device()).1);
        }
    }

    /// An array scan sees the allocator as it is at the fault, and the program may have run on since the launch.
    fn doubt_names(&self, finding: &mut Finding, nodes: &[&Node]) {
        let (details, last) = (&mut finding.details, self.state.work.queued().next_back());
        let ran_on = nodes.first().zip(last).is_some_and(|(node, last)| node.origin.position < last.origin.position);
        let launches = || details.launch.iter().chain(&details.candidates);
        let has_names = launches().flat_map(|launch| &launch.arguments).any(|argument| !argument.meaning.is_empty());
        if ran_on && has_names && self.state.buffers.has_found_blocks() {
            let note = "these are the names at the time of the fault: a later array may have taken a temporary's place";
            details.notes.push(note);
        }
    }

    fn point_at_label(&self, finding: &mut Finding, nodes: &[&Node], saved: &[Saved]) {
        let all: Option<Vec<_>> = nodes.iter().map(|node| node.kernel.labelled.as_ref()).collect();
        let Some((all, first)) = all.as_ref().and_then(|all| Some((all, *all.first()?))) else { return };
        let label = &first.label;
        if label.file.is_empty() || all.iter().any(|other| other.label != *label) {
            return;
        }
        let site = |file: &str, line| self.annotated_site(file, line, &label.kernel);
        let mut loops: Vec<&(String, u32)> = all.iter().flat_map(|labelled| &labelled.loops).collect();
        loops.sort();
        loops.dedup();
        let in_loop = all.iter().all(|labelled| !labelled.loops.is_empty());
        let details = &mut finding.details;
        // A line of the kernel itself is better than that of its start.
        let has_own_line = details.location.as_ref().is_some_and(|site| details.stack.contains(site));
        if !has_own_line || label.loops.is_some() {
            details.location = Some(match loops[..] {
                [(file, line)] if in_loop => site(file, *line),
                _ => site(&label.file, label.line),
            });
        }
        if label.loops.is_none() {
            return;
        }
        match loops[..] {
            [_] if in_loop => {
                let comma = if details.label.is_empty() { "" } else { ", " };
                (details.in_loop, details.label) = (true, format!("in this loop{comma}{}", details.label));
            }
            [] => details.notes.push("it happened outside the kernel's parallel loops"),
            _ => {
                let name = |file| words::file_name(self.state.annotations.title(file));
                let places: Vec<String> = loops.iter().map(|(file, line)| format!("{}:{line}", name(file))).collect();
                let or_outside = if in_loop { "" } else { ", or outside them" };
                details.notes.push(format!("it happened in one of the loops at {}{or_outside}", places.join(", ")));
            }
        }
        // The frames are the compiler's, and so is the one argument. The arrays that such a kernel uses are not
        // arguments, so any of them may be the cause.
        details.stack.clear();
        details.launch.iter_mut().chain(&mut details.candidates).for_each(|launch| launch.arguments.clear());
        let is_index = matches!(finding.kind, Kind::IllegalAccess | Kind::OutOfBounds | Kind::NullPointer);
        if is_index {
            let help = "if an index is bad, `culprit check` gives the field, the index and the line";
            finding.help.set([Topic::RunCheck.says(help)]);
            Saved::mention_non_finite(saved, finding);
        } else {
            finding.help.forget(&[Topic::BuildOptions]);
        }
    }
}
