//! A `masked_scatter` whose mask selects more elements than its source has.
//!
//! The kernel that asserts this gets pointers to the last of the mask's running sums and to its last element, and then
//! the source's length.

use super::indices::Valid;
use crate::fault::{Saved, Suspect, Wanted};
use crate::{Diagnoser, Lane};
use culprit_report::{Dtype, Finding, Kind, words};

const PARTS: [(&str, Dtype); 2] = [("mask_sum", Dtype::I64), ("mask_end", Dtype::U8)];

fn checker<'s>(suspects: &'s [Suspect]) -> Option<&'s Suspect<'s>> {
    let is_it = |it: &&Suspect| it.node.kernel.name.contains("masked_scatter_size_check");
    suspects.iter().find(is_it).filter(|it| it.node.kernel.parameters.len() == 3)
}

impl Diagnoser<'_> {
    pub(crate) fn want_mask_count(&self, suspects: &[Suspect], wanted: &mut Vec<Wanted>) {
        let Some(suspect) = checker(suspects) else { return };
        for (parameter, (name, dtype)) in PARTS.into_iter().enumerate() {
            let lane = suspect.node.pointer(parameter).map(|address| Lane::new(address, &[], None, dtype.bytes()));
            // With no value valid, the rescue reports the one that there is.
            lane.inspect(|lane| self.want_searched(name, dtype, lane, Valid::NOTHING, suspect.times().1, wanted));
        }
    }

    pub(super) fn explain_masked_scatter(&self, finding: &mut Finding, suspects: &[Suspect], saved: &[Saved]) {
        let Some(Suspect { node, .. }) = checker(suspects).filter(|_| finding.kind == Kind::DeviceAssert) else {
            return;
        };
        let part = |parameter| {
            let address = words::address(node.pointer(parameter)?);
            let own = saved.iter().filter(|saved| saved.array.address == address);
            own.filter_map(|saved| saved.invalid).find_map(|invalid| u64::try_from(invalid.read()?).ok())
        };
        let Some(source) = node.pointer(2) else { return };
        let selected = part(0).zip(part(1)).map(|(sum, last)| sum + last).filter(|selected| *selected > source);
        let [selected, source] = [selected.map_or("more".into(), words::grouped), words::grouped(source)];
        let message = format!("the mask of `masked_scatter` selects {selected} elements, and the source has {source}");
        finding.details.notes.set([std::mem::replace(&mut finding.message, message)]);
        finding.help.set([
            "the source needs an element for each True in the mask, after broadcasting",
            "in a multimodal model, the placeholder tokens must be as many as the image's or the audio's features",
        ]);
    }
}
