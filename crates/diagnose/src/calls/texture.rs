//! A texture object that the driver refused to make over linear or pitched memory.

use crate::pointers::Target;
use crate::{Diagnoser, FailedCall};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::texture_rules::{Flaw, TextureMemory};
use culprit_explain::step_for;
use culprit_report::words::{address, counted, grouped};
use culprit_report::{Finding, Kind};

impl Diagnoser<'_> {
    pub(super) fn invalid_texture(&self, failed: &FailedCall, memory: &TextureMemory) -> Finding {
        let (name, target) = (self.call_name(&failed.origin), self.target(memory.address, failed.origin.position));
        // Aligning a pointer would not help if it is to no buffer.
        let matters = |flaw: &Flaw| *flaw != Flaw::MisalignedAddress || matches!(target, Target::Live(_));
        let mut problems = memory.flaws().filter(matters).map(|flaw| explain(memory, flaw));
        let mut finding = match problems.next() {
            Some((problem, fix)) => Finding::new(Kind::ApiError, format!("`{name}` was given {problem}")).help(fix),
            None => {
                let reason = super::reason(failed, Code::INVALID_VALUE);
                let mut finding = Finding::new(Kind::ApiError, format!("`{name}` failed{reason}"));
                finding.help.extend(step_for(Code::INVALID_VALUE));
                finding
            }
        };
        for (problem, fix) in problems {
            finding = finding.note(format!("it was also given {problem}")).help(fix);
        }
        finding.details.buffer = target.buffer().map(|buffer| self.describe_buffer(buffer));
        let height = memory.rows.map(|rows| format!(" × {}", grouped(rows.height))).unwrap_or_default();
        let size = format!("{}{height} texels of {}", grouped(memory.width), counted(memory.texel_bytes, "byte"));
        let place = self.describe_target(memory.address, &target);
        finding.note(format!("the texture has {size}; its pointer, {}, is {place}", address(memory.address)))
    }
}

/// What the call was given, and what to do.
fn explain(memory: &TextureMemory, flaw: Flaw) -> (String, String) {
    let bytes = |count| counted(count, "byte");
    let too_large = |what: &str, count, unit, most| {
        let problem = format!("a {what} of {}, and the limit is {}", counted(count, unit), grouped(most));
        (problem, "split the data among several textures, or read it through a plain pointer".into())
    };
    match flaw {
        Flaw::Empty => {
            let unit = if memory.rows.is_some() { "width and height count texels" } else { "sizeInBytes counts bytes" };
            ("a size that holds no texel".into(), format!("make no texture of empty data; {unit}"))
        }
        Flaw::TooWide => too_large("width", memory.width, "texel", memory.max_width),
        Flaw::TooHigh(rows) => too_large("height", rows.height, "row", rows.max_height),
        Flaw::LongPitch(rows) => too_large("pitch", rows.pitch, "byte", rows.max_pitch),
        Flaw::ShortPitch(rows) => (
            format!("a pitch of {}, and one row takes {}", bytes(rows.pitch), bytes(memory.row_bytes())),
            "give the width in texels and the pitch in bytes, as cudaMallocPitch returns it".into(),
        ),
        Flaw::MisalignedPitch(rows) => {
            let (pitch, alignment) = (bytes(rows.pitch), grouped(rows.pitch_alignment));
            let padded = rows.pitch.checked_next_multiple_of(rows.pitch_alignment).unwrap_or(rows.pitch);
            (
                format!("a pitch of {pitch}, which is not a multiple of {alignment}"),
                format!("allocate with cudaMallocPitch and pass its pitch, or pad each row to {}", bytes(padded)),
            )
        }
        Flaw::MisalignedAddress => {
            let past = bytes(memory.address.checked_rem(memory.alignment).unwrap_or(0));
            (
                format!("an address that is {past} past a multiple of {}", grouped(memory.alignment)),
                "start the texture at an aligned address, such as the allocation's, and add the offset in the kernel"
                    .into(),
            )
        }
    }
}
