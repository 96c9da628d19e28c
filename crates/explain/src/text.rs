//! An explanation for a terminal.

use crate::{Blame, Cause, Confidence, Error, Explanation, Quote};
use culprit_report::text::{Page, Style};
use culprit_report::words;

impl Explanation {
    pub fn to_text(&self, colour: bool) -> String {
        let mut page = Page::new(colour);
        match &self.error {
            Some(error) => heading(&mut page, error),
            None => {
                let read = self.lines.map(|lines| format!(" in this log ({})", words::counted(lines, "line")));
                page.line(&[(Style::Strong, &format!("no CUDA failure{}", read.unwrap_or_default()))]);
            }
        }
        for (echo, label) in [(true, "its echoes"), (false, "also in this log")] {
            let others = self.others.iter().filter(|other| other.echo == echo);
            let others: Vec<_> = others.map(|other| format!("{} (line {})", other.title, other.line)).collect();
            if !others.is_empty() {
                fact(&mut page, &format!("{label}: {}", others.join(", ")));
            }
        }
        self.notes.iter().for_each(|note| fact(&mut page, note));
        let mut shown: Vec<&Quote> = self.error.iter().flat_map(|error| &error.quote).collect();
        for (index, cause) in self.causes.iter().enumerate() {
            page.plain("");
            let is_meaning = self.error.as_ref().is_some_and(|error| cause.table_meaning == Some(error.meaning));
            let message = if is_meaning && index == 0 { "as above" } else { &cause.message };
            page.line(&[(Style::Strong, &label(cause, index)), (Style::Plain, &format!(": {message}"))]);
            let covers = |it: &Quote, clue: &Quote| it == clue || (it.line == clue.line && !it.is_cut);
            for clue in cause.clues.iter().filter(|clue| !shown.iter().any(|it| covers(it, clue))) {
                quote(&mut page, clue);
            }
            shown.extend(&cause.clues);
            for help in if index == 0 { &self.help } else { &cause.help[..cause.help.len().min(1)] } {
                step(&mut page, help);
            }
        }
        if self.causes.is_empty() {
            self.help.iter().for_each(|help| step(&mut page, help));
        }
        page.finish()
    }
}

fn heading(page: &mut Page, error: &Error) {
    page.line(&[(Style::Error, &format!("error[{}]", error.title)), (Style::Strong, &format!(": {}", error.meaning))]);
    error.quote.iter().for_each(|line| quote(page, line));
    if let Some(code) = error.code {
        let runtime =
            error.runtime_name.filter(|name| *name != error.title).map(|name| format!("{name} in the runtime"));
        let driver = error.name.filter(|name| *name != error.title).map(|name| format!("{name} in the driver"));
        let names = runtime.or(driver).map(|name| format!(", {name}")).unwrap_or_default();
        fact(page, &format!("code {code}{names}"));
    }
    if let Some(rank) = error.rank {
        fact(page, &format!("rank {rank} reported it first"));
    }
    if error.count > 1 {
        fact(page, &format!("it is repeated on {}", words::counted(error.count - 1, "more line")));
    }
    let call = match (&error.call, &error.location) {
        (Some(call), Some(location)) => format!("`{call}`, reached from {location},"),
        (Some(call), None) => format!("`{call}`"),
        (None, Some(location)) => format!("the call at {location}"),
        (None, None) => "the call that reports it".into(),
    };
    match error.messenger {
        Some(true) => fact(page, &format!("{call} is only the messenger: the failure is in earlier work on the GPU")),
        Some(false) if error.sticky => fact(page, &format!("launches were blocking, so {call} ran the faulty kernel")),
        Some(false) if error.call.is_some() || error.location.is_some() => {
            fact(page, &format!("{call} is where it failed"));
        }
        _ => error.location.iter().for_each(|location| fact(page, &format!("it was reported at {location}"))),
    }
    if error.sticky {
        fact(page, "the process must restart: its CUDA context is dead, and every later call fails too");
    } else if error.code.is_some() {
        fact(page, "it is not sticky: it does not by itself kill a CUDA context");
    }
}

fn label(cause: &Cause, index: usize) -> String {
    let strength = match (cause.confidence, index) {
        (Confidence::Shown, 0) => "cause",
        (Confidence::Likely, 0) => "likely cause",
        (Confidence::Possible, 0) => "usual cause",
        (Confidence::Shown, _) => "also",
        _ => "or",
    };
    match cause.blame {
        Blame::Program => format!("{strength} (in the program)"),
        Blame::Setup => format!("{strength} (in the set-up)"),
        Blame::Hardware => format!("{strength} (in the hardware)"),
        Blame::Unknown => strength.into(),
    }
}

fn quote(page: &mut Page, quote: &Quote) {
    page.line(&[(Style::Margin, &format!("{:>4} | ", quote.line)), (Style::Plain, &quote.text)]);
}

fn fact(page: &mut Page, text: &str) {
    page.line(&[(Style::Margin, "     = "), (Style::Plain, text)]);
}

fn step(page: &mut Page, text: &str) {
    page.line(&[(Style::Strong, "help"), (Style::Plain, &format!(": {text}"))]);
}
