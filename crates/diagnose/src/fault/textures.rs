//! A texture or surface object that was used after its end.

use crate::Diagnoser;
use culprit_journal::event::Position;
use culprit_report::{Finding, Kind};

impl Diagnoser<'_> {
    /// Absent if, as far as the journal tells, the object and its memory were live at `time`. `action` starts the
    /// message.
    pub(crate) fn dead_texture(&self, action: &str, handle: u64, time: Position) -> Option<Finding> {
        let texture = self.state.resources.texture(handle, time)?;
        let destroyed = texture.destroyed.as_ref().filter(|destroyed| destroyed.position < time);
        let buffer =
            texture.memory.and_then(|memory| self.state.buffers.find_segment(memory, texture.created.position));
        let freed =
            buffer.and_then(|buffer| Some((buffer, buffer.freed.as_ref().filter(|freed| freed.position < time)?)));
        let what = match (freed, destroyed) {
            (Some((buffer, _)), _) => format!("a texture over `{}` after that was freed", self.name(buffer)),
            (None, Some(destroyed)) if destroyed.call.is_some_and(|call| call.name().contains("Array")) => {
                "a texture after its array was freed".into()
            }
            (None, Some(_)) => "a texture after it was destroyed".into(),
            (None, None) => return None,
        };
        let mut finding = Finding::new(Kind::UseAfterFree, format!("{action} {what}"))
            .note(format!("the texture was made {}", self.by(&texture.created)))
            .help("keep the texture object and its memory until the last launch that uses them: see whether their owner went out of scope");
        let notes = &mut finding.details.notes;
        notes.extend(destroyed.map(|destroyed| format!("it was ended {}", self.by(destroyed))));
        notes.extend(freed.map(|(buffer, freed)| format!("`{}` was freed {}", self.name(buffer), self.by(freed))));
        finding.details.buffer = freed.map(|(buffer, _)| self.describe_buffer(buffer));
        Some(finding)
    }
}
