//! How much stack a kernel's functions take.

use super::source;
use culprit_check_abi::Variant;
use culprit_images::cubin::Cubin;
use culprit_journal::instrumenter::{Answer, InstrumentRequest};

pub fn answer(request: &InstrumentRequest, variant: &Variant) -> Option<Answer> {
    let cubins: Vec<_> =
        request.images.iter().filter_map(|image| source::machine_code(image, request.architecture)).collect();
    if cubins.is_empty() {
        let [text] = source::texts(request, variant.compiled_for, &variant.kernel).ok()?.try_into().ok()?;
        return Some(Answer::Ptx(text));
    }

    let frames = cubins.iter().filter_map(|cubin| Cubin::parse(cubin).ok()).flat_map(|cubin| cubin.frame_sizes());
    Some(Answer::Frames(frames.map(|(name, bytes)| (name.to_owned(), bytes)).collect()))
}
