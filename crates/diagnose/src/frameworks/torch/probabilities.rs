//! Failed asserts in the operators of PyTorch's that take probabilities, and are often given logits or NaNs.

use crate::Diagnoser;
use crate::fault::{Saved, Suspect};
use culprit_report::{Array, Finding, Kind, words};

const FOR_A_NAN: &str = "a NaN fails this test too: to find where it starts, use `culprit check --for nan`";

impl Diagnoser<'_> {
    pub(super) fn explain_probabilities(&self, finding: &mut Finding, suspects: &[Suspect], saved: &[Saved]) {
        let operator = finding.details.operator.as_ref().and_then(|operator| operator.name.as_deref());
        if finding.kind == Kind::DeviceAssert && operator == Some("multinomial") {
            return explain_multinomial(finding, saved);
        }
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
        finding.details.notes.push(assertion);
        finding.help.replace_first([help]);
        tensor().inspect(|array| describe_contents(finding, array, 1.0));
    }
}

/// The kernel that asserts gets only a verdict, so the tensor is the one on the line that would fail.
fn explain_multinomial(finding: &mut Finding, saved: &[Saved]) {
    let is_empty = finding.details.assertion.as_ref().is_some_and(|text| text.contains("sum"));
    let (fault, help) = match is_empty {
        true => {
            ("a row that adds up to zero", "leave at least one choice in each row: a mask or a filter may take all")
        }
        false => ("a NaN, an Inf or a value below zero", "it takes probabilities, not logits: apply softmax first"),
    };
    let library_line = finding.details.operator.as_ref().and_then(|operator| operator.library_line.clone());
    let is_it = |array: &&Array| {
        array.dtype.starts_with("float")
            && super::is_named_in([&finding.details.location, &library_line], &array.name)
            && (is_empty || array.non_finite().is_some() || !is_within(array, f64::INFINITY))
    };
    let tensors = Vec::from_iter(saved.iter().map(|saved| &saved.array).filter(is_it));
    let assertion = std::mem::replace(&mut finding.message, format!("the probabilities of `multinomial` have {fault}"));
    finding.details.notes.set([assertion]);
    finding.help.set([help]);
    match tensors[..] {
        [only] => describe_contents(finding, only, f64::INFINITY),
        _ => finding.help.extend((!is_empty).then_some(FOR_A_NAN)),
    }
}

fn is_within(array: &Array, most: f64) -> bool {
    let is_valid = |value: &serde_json::Number| value.as_f64().is_some_and(|value| (0.0..=most).contains(&value));
    array.range().is_none_or(|(min, max)| is_valid(min) && is_valid(max))
}

fn describe_contents(finding: &mut Finding, array: &Array, most: f64) {
    if let Some(bad) = array.non_finite().filter(|_| is_within(array, most)) {
        finding.details.label = format!("`{}` holds {bad}", array.name);
        finding.help.replace_first([FOR_A_NAN]);
    } else if let Some((min, max)) = array.range() {
        finding.details.label = format!("`{}` ranges from {min} to {max}", array.name);
    }
}
