//! What a NaN or an Inf in one of PyTorch's launches comes of, beyond its instruction.

use crate::Diagnoser;
use crate::fault::{Saved, Suspect};
use crate::process_state::{Buffer, Origin};
use culprit_report::{Array, Finding, words};

const MOST_INPUTS: usize = 4;

impl Diagnoser<'_> {
    /// `given` are the pointers of the work that was queued at `origin`, with their buffers, but for the one that it wrote.
    pub(crate) fn name_inputs(
        &self,
        finding: &mut Finding,
        origin: &Origin,
        given: &[(u64, &Buffer)],
        saved: &[Saved],
    ) {
        let previous = self.state.work.queued().rfind(|work| work.origin.position < origin.position);
        // What was allocated for this very launch is another of its results.
        let is_result = |buffer: &Buffer| {
            previous.is_some_and(|work| work.origin.position < buffer.allocated.position)
                && buffer.views.is_empty()
                && self.site_of(&buffer.allocated) == self.site_of(origin)
        };
        let mut inputs: Vec<String> = Vec::new();
        for (address, buffer) in given.iter().filter(|(_, buffer)| buffer.is_block && !is_result(buffer)) {
            let arrays = saved.iter().filter(|saved| saved.buffer == buffer.number).map(|saved| &saved.array);
            // Several tensors may be parts of one block.
            let starts_there = |array: &&Array| array.address == words::address(*address);
            let is_exact = arrays.clone().any(|array| starts_there(&array));
            let arrays = arrays.filter(|array| !is_exact || starts_there(array));
            for array in arrays.filter(|array| array.dtype.starts_with("float") || buffer.views.is_empty()) {
                let range = array.range().filter(|_| array.dtype.starts_with("float"));
                let contents = array.non_finite().or(range.map(|(min, max)| format!("{min} to {max}")));
                let input = format!("`{}`{}", array.name, contents.map(|it| format!(" ({it})")).unwrap_or_default());
                inputs.extend(Some(input).filter(|input| !inputs.contains(input)));
            }
        }
        if !inputs.is_empty() {
            let more = if inputs.len() > MOST_INPUTS { " and others" } else { "" };
            inputs.truncate(MOST_INPUTS);
            finding.details.notes.push(format!("it was given {}{more}", inputs.join(", ")));
        }
    }

    /// `was_given` says that the kernel got a NaN or an Inf from elsewhere.
    pub(crate) fn explain_value(&self, finding: &mut Finding, suspect: &Suspect, saved: &[Saved], was_given: bool) {
        let result =
            finding.details.access.as_ref().and_then(|it| culprit_report::recipe::address(it.address.as_ref()?));
        let buffers = suspect.pointers.iter().filter_map(|pointer| Some((pointer.address, pointer.target.buffer()?)));
        let inputs = Vec::from_iter(buffers.filter(|(_, buffer)| result.is_none_or(|result| !buffer.contains(result))));
        // The list of inputs says as much, and the result is not yet whole.
        finding.details.notes.forget(&[culprit_report::Topic::PossibleNan]);
        self.name_inputs(finding, &suspect.node.origin, &inputs, saved);
        if was_given {
            let is_bad = |buffer: &&Buffer| {
                let mut own = saved.iter().filter(|saved| saved.buffer == buffer.number);
                saved.is_empty() || own.any(|saved| saved.array.non_finite().is_some())
            };
            let writer = |buffer: &Buffer| {
                Some(format!("`{}` {}", self.name(buffer), self.last_writer(buffer, suspect.times().0)?.1))
            };
            finding
                .details
                .notes
                .extend(inputs.iter().map(|(_, buffer)| *buffer).filter(is_bad).filter_map(writer).take(2));
        }
    }
}
