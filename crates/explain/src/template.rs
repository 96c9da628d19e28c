//! Fills in the texts of the knowledge files, for the system and framework that a log came from.

use crate::evidence::Evidence;
use crate::knowledge::knowledge;
use crate::pattern::Values;
use crate::value;
use culprit_report::words;

pub struct Scope<'a> {
    pub evidence: &'a Evidence,
    /// Where the error is. Of several values, the nearest counts.
    pub position: u64,
    pub values: Values,
}

impl Scope<'_> {
    /// A value of the cause's own clues, or else of `@facts`.
    pub fn value(&self, name: &str) -> Option<&str> {
        let own = self.values.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str());
        own.or_else(|| self.evidence.hits("@facts", self.position).iter().find_map(|hit| hit.value(name)))
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        match self.value(name) {
            Some(text) => value::number(name, text),
            None => value::evaluate(knowledge().context.derived.get(name)?, &|name| self.number(name)),
        }
    }

    /// Absent if the text's `[conditions]` do not hold, or it needs a value that the log lacks.
    pub fn fill(&self, template: &str) -> Option<String> {
        let (conditions, mut rest) =
            template.strip_prefix('[').and_then(|rest| rest.split_once("] ")).unwrap_or(("", template));
        conditions.split_whitespace().all(|condition| self.evidence.holds(condition)).then_some(())?;
        let mut text = String::new();
        while let Some((before, (optional, after))) =
            rest.split_once("[[").and_then(|(before, rest)| Some((before, rest.split_once("]]")?)))
        {
            text += &self.substitute(before)?;
            text += &optional.split("||").find_map(|choice| self.substitute(choice)).unwrap_or_default();
            rest = after;
        }
        Some(text + &self.substitute(rest)?)
    }

    fn substitute(&self, template: &str) -> Option<String> {
        let mut parts = template.split('{');
        let mut text = parts.next()?.to_owned();
        for part in parts {
            let (field, after) = part.split_once('}')?;
            text += &match field.split_once(' ') {
                Some(("bytes", name)) => words::bytes(self.number(name)? as u64),
                Some(("count", name)) => words::grouped(self.number(name)? as u64),
                Some(("file", name)) => words::file_name(self.value(name)?).to_owned(),
                Some(("fix", name)) => match knowledge().causes.get(name) {
                    Some(cause) => self.fill(cause.fix.as_ref()?)?,
                    None => self.fill(knowledge().errors[knowledge().named(name)?].step?)?,
                },
                Some((phrase, argument)) => {
                    let (name, value) = argument.split_once('=')?;
                    let values = vec![("name".into(), name.into()), ("value".into(), value.into())];
                    Scope { values, ..*self }.phrase(phrase)?
                }
                None => self.value(field).map(str::to_owned).or_else(|| self.phrase(field))?,
            };
            text += after;
        }
        Some(text)
    }

    /// The first wording of a phrase that suits this log.
    pub fn phrase(&self, name: &str) -> Option<String> {
        knowledge().context.phrases.get(name)?.iter().find_map(|wording| self.fill(wording))
    }
}
