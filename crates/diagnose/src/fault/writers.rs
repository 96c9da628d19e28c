//! Who may have written the faulting launch's inputs last.

use super::Suspect;
use crate::Diagnoser;
use crate::arguments::{Pointer, Sort};
use crate::pointers::Target;
use crate::process_state::{Buffer, Node, Origin, Queued};
use culprit_images::signature::Class;
use culprit_journal::event::Position;
use culprit_report::{Finding, Remark, Topic, Writer};
use std::collections::HashSet;

const MOST_WRITERS: usize = 32;
const WRITERS_MENTIONED: usize = 4;

/// Whether `node` was given a pointer into `buffer` that it may write through.
fn may_write(node: &Node, buffer: &Buffer) -> bool {
    node.kernel.parameters.iter().enumerate().any(|(index, parameter)| {
        let padding = parameter.offset.wrapping_neg() as usize % 8;
        let words = node.argument(index).and_then(|bytes| bytes.get(padding..)).unwrap_or_default().as_chunks().0;
        !matches!(node.kernel.class(index), Some(Class::Pointer { is_const: true, .. } | Class::Scalar(_)))
            && words.iter().any(|word| buffer.contains(u64::from_le_bytes(*word)))
    })
}

impl Diagnoser<'_> {
    pub(super) fn name_writers(&self, finding: &mut Finding, suspects: &[Suspect]) {
        let [suspect @ Suspect { first: Some(_), .. }] = suspects else { return };
        // Only `check` knows which operator made each tensor.
        if self.state.incomplete || (self.operator_name(&suspect.node.origin).is_some() && !self.state.seen.blocks) {
            return;
        }
        let is_const = |pointer: &Pointer| {
            let index = suspect.node.kernel.parameters.iter().position(|parameter| parameter.offset == pointer.offset);
            let class = index.and_then(|index| suspect.node.kernel.class(index));
            matches!(class, Some(Class::Pointer { is_const: true, .. }))
        };
        // A generated kernel's struct leads only to its framework's own bookkeeping.
        let is_telling =
            |pointer: &&Pointer| pointer.sort != Sort::Embedded || !suspect.node.kernel.signature.is_empty();
        let mut inputs: Vec<&Pointer> = suspect.pointers.iter().filter(is_telling).collect();
        inputs.sort_by_key(|pointer| !is_const(pointer));
        let overrun = finding.details.buffer.as_ref().map(|buffer| buffer.name.clone());
        let depends_on_data = super::contents::may_be_an_index(&finding.kind);
        let (mut seen, mut notes) = (HashSet::new(), Vec::new());
        for pointer in inputs.into_iter().take(MOST_WRITERS) {
            let Target::Live(buffer) = &pointer.target else { continue };
            if !seen.insert(buffer.number) {
                continue;
            }
            let (name, writer) = (self.name(buffer), self.last_writer(buffer, suspect.times().0));
            let is_table = pointer.sort == Sort::Declared(culprit_images::signature::Element::Pointer);
            if (depends_on_data || is_table) && overrun.as_ref() != Some(&name) {
                let note = |words| Remark { subject: name.clone(), ..Topic::Writer.says(format!("`{name}` {words}")) };
                notes.extend(writer.as_ref().map(|(_, words)| note(words)));
            }
            finding.details.writers.extend(writer.map(|(writer, _)| Writer { buffer: name, ..writer }));
        }
        finding.details.notes.extend(notes.into_iter().take(WRITERS_MENTIONED));
    }

    /// With words to follow the buffer's name.
    pub(crate) fn last_writer(&self, buffer: &Buffer, time: Position) -> Option<(Writer, String)> {
        let copy: Option<&Origin> = self.state.copies.last_into(buffer, time);
        let since = copy.map_or(buffer.allocated.position, |copy| copy.position);
        let earlier = self.state.work.queued().rev().skip_while(|work| work.origin.position >= time);
        let launch: Option<(&Queued, &Node)> =
            earlier.take_while(|work| work.origin.position > since).find_map(|work| {
                Some((
                    work,
                    work.nodes()
                        .iter()
                        .rfind(|node| may_write(node, buffer) && self.may_have_written(&node.origin, buffer))?,
                ))
            });
        if let Some((work, node)) = launch {
            let (kernel, location) = (node.kernel.short_name(), self.site_of(&node.origin));
            let graph = if work.is_graph() { "a graph with " } else { "" };
            let operator = self.operator_name(&node.origin).map(|operator| format!("{graph}`{operator}`"));
            let what = operator.unwrap_or_else(|| format!("launch {} of {graph}`{kernel}`", work.number));
            let place = location.as_ref().map(|site| format!(", made {}", site.at())).unwrap_or_default();
            let words = format!("may last have been written by {what}{place}");
            return Some((Writer { what, kernel: Some(kernel), location, ..Writer::default() }, words));
        }
        let call = self.call(copy?, None, "");
        let words = format!("may last have been written by {}", call.describe());
        Some((Writer { what: format!("`{}`", call.name), location: call.location, ..Writer::default() }, words))
    }
}
