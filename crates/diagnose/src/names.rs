//! Gives each buffer one name, for the findings and for its file.

use crate::process_state::Buffer;
use crate::{Diagnoser, source};
use culprit_report::words;
use std::collections::HashMap;

/// How many helpers may stand between an allocation and the code that names it.
const DEEPEST_HELPER: usize = 4;

#[derive(Clone, Default)]
pub struct Names {
    by_buffer: HashMap<u64, String>,
    /// How often each name has been wanted.
    uses: HashMap<String, u64>,
}

impl Diagnoser<'_> {
    pub(crate) fn name(&self, buffer: &Buffer) -> String {
        self.name_or(buffer, None)
    }

    /// The variable that the buffer was allocated into, or else `hint`, or else its number.
    pub(crate) fn name_or(&self, buffer: &Buffer, hint: Option<&str>) -> String {
        if let Some(name) = buffer.annotated_name() {
            return name.to_owned();
        }
        if let Some(name) = self.memo.names.borrow().by_buffer.get(&buffer.number) {
            return name.clone();
        }
        let variable = self.name_after_operator(buffer).map(|name| (name, true)).or_else(|| self.variable(buffer));
        let wanted = match (variable, hint) {
            (Some((name, true)), _) | (Some((name, _)), None) => name,
            (_, Some(hint)) => hint.to_owned(),
            (None, None) => format!("buffer_{}", buffer.number),
        };
        let mut names = self.memo.names.borrow_mut();
        let uses = names.uses.entry(wanted.clone()).or_default();
        *uses += 1;
        // No variable has a dash in its name, so this cannot take another buffer's.
        let name = if *uses == 1 { wanted } else { format!("{wanted}-{uses}") };
        names.by_buffer.insert(buffer.number, name.clone());
        name
    }

    /// With whether it is the program's own word for this buffer, and not a helper's for all that it allocates.
    fn variable(&self, buffer: &Buffer) -> Option<(String, bool)> {
        if let Some(name) = &buffer.allocation.name {
            return Some((culprit_images::signature::short_name(name), true));
        }
        let trace = self.trace(&buffer.allocated);
        let call = self.call_name(&buffer.allocated);
        let mut name = source::allocated_variable(trace.sites.first()?.source.as_ref()?, &call);
        for (depth, site) in trace.sites.iter().enumerate().take(DEEPEST_HELPER) {
            let is_returned = |name: &str| {
                let text = self.environment.source(site.file.as_ref()?)?;
                Some(source::is_returned(&text, site.line?, name))
            };
            let caller = trace.sites.get(depth + 1).and_then(|caller| caller.source.as_ref());
            let better = caller.zip(site.function.as_ref()).and_then(|(line, helper)| match &name {
                Some(name) if is_returned(name) == Some(true) => source::assigned_variable(line, helper),
                Some(name) if source::is_generic(name) => source::owner(line, helper),
                Some(_) => None,
                None => source::allocated_variable(line, helper.rsplit("::").next()?),
            });
            if better.is_none() {
                let name = name?;
                let is_member = site.function.as_deref().is_some_and(source::is_constructor);
                let is_own = is_returned(&name) != Some(true) && !(is_member && source::is_generic(&name));
                return Some((name, is_own));
            }
            name = better;
        }
        name.map(|name| (name, true))
    }

    pub(crate) fn describe_buffer(&self, buffer: &Buffer) -> culprit_report::Buffer {
        culprit_report::Buffer {
            name: self.name(buffer),
            bytes: buffer.allocation.bytes,
            address: words::address(buffer.start()),
            allocated: self.site_of(&buffer.allocated),
            freed: buffer.freed.as_ref().and_then(|freed| self.site_of(freed)),
        }
    }

    /// ``by `cudaFree` at main.cu:12 in `main` ``.
    pub(crate) fn by(&self, origin: &crate::process_state::Origin) -> String {
        match self.call(origin, None, "") {
            // A block of the program's own allocator comes from no call.
            call if call.name.is_empty() => call.location.map_or("by the program's allocator".into(), |site| site.at()),
            call => format!("by {}", call.describe()),
        }
    }
}
