//! One finding, laid out like a compiler's diagnostic.

use super::{Page, Style};
use crate::{Argument, Call, Details, Evidence, Finding, Launch, Severity, Site, words};

const MOST_FRAMES: usize = 8;
const MOST_CANDIDATES: usize = 6;
const MOST_ARGUMENTS: usize = 16;

/// `with_process` adds which process it was, for runs with several.
pub fn finding(finding: &Finding, with_process: bool, colour: bool) -> String {
    let details = &finding.details;
    let line = details.location.as_ref().and_then(|site| site.line);
    let mut layout = Layout {
        page: Page::new(colour),
        margin: " ".repeat(line.map_or(2, |line| line.to_string().len().max(2))),
        accent: if finding.severity == Severity::Error { Style::Error } else { Style::Warning },
    };
    let heading = format!("{}[{}]", finding.severity.as_str(), finding.kind.as_str());
    let guess = if finding.evidence == Evidence::Inferred { " (inferred)" } else { "" };
    let message = format!(": {}", finding.message);
    layout.page.line(&[(layout.accent, &heading), (Style::Strong, &message), (Style::Plain, guess)]);

    layout.location(details);
    if let Some(process) = details.process.as_ref().filter(|process| with_process || process.rank.is_some()) {
        let rank = process.rank.map(|rank| format!(" (rank {rank})")).unwrap_or_default();
        layout.fact(&format!("in process {}{rank} on {}", process.pid, process.host));
    }
    details.operator.iter().flat_map(|operator| operator.describe()).for_each(|fact| layout.fact(&fact));
    if let Some(kernel) = &details.kernel
        && let Some(library) = &kernel.library
    {
        layout.fact(&format!("`{}` belongs to {library}{}", kernel.name, finding.about_library()));
    }
    if let Some(call) = &details.call {
        layout.call(call);
    }
    if let Some(exception) = &details.exception {
        layout.fact(&format!("the GPU reported: {exception}"));
    }
    details.notes.texts().for_each(|note| layout.fact(note));
    // A kernel's own frames say more than its launch's.
    let callers = details
        .operator
        .as_ref()
        .map(|operator| &operator.stack)
        .filter(|stack| stack.first() == details.location.as_ref());
    layout.stack(callers.filter(|stack| !stack.is_empty()).unwrap_or(&details.stack));
    layout.launches(details);
    layout.history(details);
    if let Some(call) = &details.surfaced {
        layout.surfaced(call);
    }
    layout.later(details);
    if let Some(count) = details.count {
        layout.fact(&format!("this happened {}", words::times(count)));
    }
    for help in finding.help.texts() {
        layout.page.line(&[(Style::Strong, "help"), (Style::Plain, &format!(": {help}"))]);
    }
    layout.page.text
}

/// What a finding that has been shown already has learnt since: where its error surfaced.
pub fn surfaced(call: &Call, colour: bool) -> String {
    let mut layout = Layout { page: Page::new(colour), margin: "  ".into(), accent: Style::Error };
    layout.surfaced(call);
    layout.page.text
}

struct Layout {
    page: Page,
    /// As wide as the line number.
    margin: String,
    accent: Style,
}

impl Layout {
    fn fact(&mut self, text: &str) {
        self.page.line(&[(Style::Margin, &format!("{} = ", self.margin)), (Style::Plain, text)]);
    }

    fn item(&mut self, text: &str) {
        self.page.plain(&format!("{}     {text}", self.margin));
    }

    fn items(&mut self, items: impl ExactSizeIterator<Item = String>, most: usize) {
        let count = items.len();
        items.take(most).for_each(|item| self.item(&item));
        if count > most {
            self.item(&format!("and {} more", count - most));
        }
    }

    fn location(&mut self, details: &Details) {
        let margin = self.margin.clone();
        if let Some(Site { file: Some(file), line: Some(line), source, .. }) = &details.location {
            self.page.line(&[(Style::Margin, &format!("{margin}--> ")), (Style::Plain, &format!("{file}:{line}"))]);
            if let Some(source) = source {
                let source = source.trim().replace('\t', " ");
                let code = source.split(" //").next().unwrap_or_default().trim_end();
                let carets = format!("{} {}", "^".repeat(code.chars().count()), details.label);
                let (bar, number) = (format!("{margin} |"), format!("{line:>0$} | ", margin.len()));
                self.page.line(&[(Style::Margin, &bar)]);
                self.page.line(&[(Style::Margin, &number), (Style::Plain, &source)]);
                self.page.line(&[(Style::Margin, &bar), (Style::Plain, " "), (self.accent, carets.trim_end())]);
                return self.page.line(&[(Style::Margin, &bar)]);
            }
        }
        if !details.label.is_empty() {
            self.fact(&details.label);
        }
    }

    fn call(&mut self, call: &Call) {
        let outcome = call.error.as_ref().map_or("failed".into(), |error| {
            let text = if error.text.is_empty() { String::new() } else { format!(": {}", error.text) };
            format!("returned {} ({}){text}", error.name, error.code)
        });
        self.fact(&format!("{} {outcome}", call.describe()));
    }

    fn stack(&mut self, stack: &[Site]) {
        if stack.len() < 2 {
            return;
        }
        let runs: Vec<&[Site]> = stack.chunk_by(|a, b| a == b).collect();
        let describe = |run: &&[Site]| match (run.len(), run[0].inlined) {
            (1, false) => run[0].describe(),
            (1, true) => format!("{} (inlined)", run[0].describe()),
            (count, _) => format!("{} ({count} times)", run[0].describe()),
        };
        self.fact("reached through:");
        self.items(runs.iter().map(describe), MOST_FRAMES);
    }

    fn launches(&mut self, details: &Details) {
        if let Some(launch) = &details.launch {
            self.fact(&describe_launch(launch));
            self.items(launch.arguments.iter().map(describe_argument), MOST_ARGUMENTS);
        }
        if !details.candidates.is_empty() {
            self.fact("it was one of these launches:");
            // Only the arguments that tell the candidates apart.
            let shared =
                |argument: &&Argument| details.candidates.iter().all(|other| other.arguments.contains(argument));
            let describe = |launch: &Launch| {
                let distinct = launch.arguments.iter().filter(|argument| !shared(argument)).take(3);
                let brief = |argument: &Argument| match &argument.buffer {
                    Some(buffer) if argument.offset.unwrap_or(0) == 0 => format!("; {} = `{buffer}`", argument.name),
                    _ => format!("; {} = {}", argument.name, argument.value),
                };
                describe_launch(launch) + &distinct.map(brief).collect::<String>()
            };
            self.items(details.candidates.iter().map(describe), MOST_CANDIDATES);
        }
    }

    fn history(&mut self, details: &Details) {
        if !details.history.is_empty() {
            self.fact("before that, oldest first:");
        }
        for activity in &details.history {
            let place = activity.location.as_ref().map(|site| format!(" {}", site.at())).unwrap_or_default();
            let count = activity.count.map(|count| format!(" ({})", words::counted(count, "time"))).unwrap_or_default();
            self.item(&format!("{}{place}{count}", activity.what));
        }
    }

    fn later(&mut self, details: &Details) {
        if !details.later.is_empty() {
            self.fact("later, perhaps because of it:");
        }
        let describe = |it: &crate::Effect| {
            format!("{}{}", it.message, it.location.as_ref().map_or(String::new(), |site| format!(", {}", site.at())))
        };
        self.items(details.later.iter().map(describe), usize::MAX);
    }

    fn surfaced(&mut self, call: &Call) {
        let error = call.error.as_ref().map(|error| format!(" as {} ({})", error.name, error.code)).unwrap_or_default();
        if call.name.is_empty() {
            self.fact(&format!("the program did not wait for this kernel; culprit did, and met the error{error}"));
        } else {
            self.fact(&format!("the error surfaced{error} in {}: that call is not the cause", call.describe()));
        }
    }
}

impl Launch {
    /// ``launch 7 of `step` ``.
    pub fn which(&self) -> String {
        let subject = if self.graph.is_some() { "a graph with " } else { "" };
        let (one, many) = if self.is_call { ("call", "calls") } else { ("launch", "launches") };
        let which = match (self.number, self.last_number) {
            (Some(first), Some(last)) => format!("one of {many} {first} to {last}"),
            (Some(number), None) => format!("{one} {number}"),
            (None, _) => format!("a {one}"),
        };
        format!("{which} of {subject}`{}`", self.kernel)
    }
}

pub fn describe_launch(launch: &Launch) -> String {
    let mut text = launch.which();
    if !launch.is_call {
        text += &words::launch_shape(launch.grid, launch.block, launch.shared_bytes);
    }
    if !matches!(launch.stream.as_str(), "" | "default") {
        text += &format!(" on stream {}", launch.stream);
    }
    if let Some(site) = &launch.location {
        text += &format!(", {} {}", if launch.graph.is_some() { "added" } else { "made" }, site.at());
    }
    if let Some(site) = launch.graph.as_ref().and_then(|graph| graph.location.as_ref()) {
        text += &format!(", launched {}", site.at());
    }
    text
}

fn describe_argument(argument: &Argument) -> String {
    let declaration = format!("{} {}", argument.type_name, argument.name);
    let meaning = if argument.meaning.is_empty() { String::new() } else { format!(": {}", argument.meaning) };
    format!("{} = {}{meaning}", declaration.trim_start(), argument.value)
}
