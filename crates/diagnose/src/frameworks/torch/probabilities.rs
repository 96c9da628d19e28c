//! A failed assert in PyTorch's `binary_cross_entropy`, which takes probabilities and is often given logits.

use crate::Diagnoser;
use crate::fault::{Saved, Suspect};
use culprit_report::{Finding, words};

impl Diagnoser<'_> {
    pub(crate) fn explain_probabilities(&self, finding: &mut Finding, suspects: &[Suspect], saved: &[Saved]) {
        // The kernel takes its output, its input and its target, in that order.
        let (place, role, help) = match finding.details.assertion.as_deref() {
            Some("input_val >= zero && input_val <= one") => (
                1,
                "input",
                "give the raw scores to binary_cross_entropy_with_logits or BCEWithLogitsLoss, which apply the sigmoid themselves",
            ),
            Some("target_val >= zero && target_val <= one") => {
                (2, "target", "targets must be 0, 1 or between them: look at how the labels are encoded")
            }
            _ => return,
        };
        let tensor = || {
            let [only] = suspects else { return None };
            let tensors: Vec<_> = only.pointers.iter().filter(|pointer| pointer.target.buffer().is_some()).collect();
            let address = words::address(tensors.get(place).filter(|_| tensors.len() == 3)?.address);
            let mut arrays = saved.iter().map(|saved| &saved.array);
            arrays.find(|array| array.address == address && array.dtype.starts_with("float"))
        };
        let subject = tensor().map_or(format!("the {role}"), |array| format!("`{}`", array.name));
        let message = format!("{subject} is outside [0, 1], which binary_cross_entropy needs of its {role}");
        let assertion = std::mem::replace(&mut finding.message, message);
        let range = tensor().and_then(|array| array.range());
        let is_within = |value: &serde_json::Number| value.as_f64().is_some_and(|value| (0.0..=1.0).contains(&value));
        finding.details.notes.push(assertion);
        finding.help.replace_first([help]);
        match (tensor().and_then(|array| array.non_finite()), range) {
            (Some(bad), _) if range.is_none_or(|(min, max)| is_within(min) && is_within(max)) => {
                finding.details.label = format!("{subject} holds {bad}");
                finding.help.replace_first([
                    "a NaN fails this test too: to find where it starts, use `culprit check --for nan`",
                ]);
            }
            (_, Some((min, max))) => finding.details.label = format!("{subject} ranges from {min} to {max}"),
            _ => {}
        }
    }
}
