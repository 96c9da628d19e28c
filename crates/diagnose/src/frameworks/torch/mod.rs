//! Findings in PyTorch's terms.

mod full_card;
mod graphs;
pub mod indices;
mod masked_scatter;
mod operators;
mod probabilities;
pub mod scopes;
mod values;

pub use full_card::CopiesAhead;
pub use graphs::GraphInputs;
pub use operators::Calls;

use crate::Diagnoser;
use crate::fault::{Saved, Suspect};
use crate::frameworks::compiled::Failure;
use culprit_report::{Finding, Kind, Site, Topic};

impl Diagnoser<'_> {
    /// For a finding about a kernel, once it has its line.
    pub(crate) fn put_in_frameworks_terms(&self, finding: &mut Finding, suspects: &[Suspect], saved: &[Saved]) {
        let Some((first, rest)) = suspects.split_first() else { return };
        let made = &first.node.origin;
        let submitted = first.first.map_or(made, |work| &work.origin);
        // The kernels of one operator, or of one graph that is compiled code, may all be in question.
        let is_alike = |other: &Suspect| {
            self.operator_name(&other.node.origin) == self.operator_name(made)
                && self.site_of(&other.node.origin) == self.site_of(made)
        };
        if rest.iter().take(64).all(is_alike) {
            self.add_operator(finding, made, submitted);
        }
        if let ([only], false) = (suspects, matches!(finding.kind, Kind::NonFinite | Kind::DeviceAssert)) {
            self.point_into_compiled_code(finding, &only.node, Failure::Other);
        }
        self.explain_probabilities(finding, suspects, saved);
        self.explain_masked_scatter(finding, suspects, saved);
        self.explain_missing_storage(finding);
    }

    /// A tensor whose storage has been resized to nothing gives its kernel a null pointer.
    fn explain_missing_storage(&self, finding: &mut Finding) {
        let all = &self.state.annotations.without_storage;
        let Some(operator) = finding.details.operator.as_ref().filter(|_| !all.is_empty()) else { return };
        if !matches!(finding.kind, Kind::NullPointer | Kind::IllegalAccess) {
            return;
        }
        let is_the_modules = |name: &str| name.rsplit_once('.').map(|(owner, _)| owner) == operator.module.as_deref();
        let lines = [&finding.details.location, &operator.library_line];
        let is_used = |name: &&String| is_the_modules(name) && name.contains('.') || is_named_in(lines, name);
        let used = Vec::from_iter(all.iter().filter(is_used));
        let help = "something has freed its storage with resize_(0), as FSDP and offloading do: keep it until its last use, which may be in the backward pass";
        if let [name] = used[..] {
            let subject = operator.name.as_ref().map_or("a kernel".into(), |name| format!("`{name}`"));
            finding.message = format!("{subject} used `{name}`, which has no storage");
            (finding.kind, finding.details.label) = (Kind::NullPointer, format!("`{name}` has no storage"));
            finding.help.set([help]);
            finding.details.notes.forget(&[Topic::Writer, Topic::LineUnknown]);
        } else {
            let some = if used.is_empty() { Vec::from_iter(all) } else { used };
            let names = Vec::from_iter(some.iter().take(3).map(|name| format!("`{name}`"))).join(", ");
            let more = if some.len() > 3 { " and others" } else { "" };
            finding.details.notes.insert(0, format!("these tensors have no storage: {names}{more}").into());
            finding.help.push(format!("if the operator was given one of them, {help}"));
        }
    }
}

/// Whether one of the lines has the variable, by the last part of its name.
fn is_named_in(lines: [&Option<Site>; 2], variable: &str) -> bool {
    let last = variable.rsplit('.').next().unwrap_or(variable);
    let sources = lines.into_iter().flatten().filter_map(|site| site.source.as_deref()?.split('#').next());
    sources.flat_map(crate::source::words).any(|word| word == last)
}
