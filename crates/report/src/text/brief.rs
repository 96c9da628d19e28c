//! What a terminal shows unless it is asked for everything.

use crate::{Finding, Topic, words};

pub const ARRAYS_LISTED: usize = 8;
const MOST_NOTES: usize = 6;
const MOST_FRAMES: usize = 4;

impl Finding {
    /// Less how culprit came to know it, the launch's arguments, what came before, and a library's inner frames.
    pub fn brief(&self) -> Self {
        let mut brief = self.clone();
        let details = &mut brief.details;
        (details.exception, details.history) = (None, Vec::new());
        details.launch.iter_mut().for_each(|launch| launch.arguments.clear());
        if self.operator_name().is_some() {
            // Its user knows the operator, and not its kernels.
            (details.kernel, details.launch, details.candidates) = (None, None, Vec::new());
        }
        // Once the data is known, only its own writer matters.
        let is_dated = details.notes.iter().any(|note| note.is(Topic::Runaway));
        details.notes.retain(|note| !is_dated || !note.is(Topic::Writer));
        let source = details.came_from.first().filter(|datum| !datum.is_argument).map(|datum| &datum.array);
        details.notes.retain(|note| !note.is(Topic::Writer) || source.is_none_or(|array| *array == note.subject));
        details.notes.forget(&[Topic::Replayed]);
        details.notes.truncate(MOST_NOTES);
        if let later @ [_, ..] = &std::mem::take(&mut details.later)[..] {
            let places = later.iter().filter_map(|it| it.location.as_ref()?.known_line());
            let mut places = Vec::from_iter(places.map(|(file, line)| format!("{}:{line}", words::file_name(file))));
            let mut seen = std::collections::HashSet::new();
            places.retain(|place| seen.len() < MOST_FRAMES && seen.insert(place.clone()));
            let at = if places.is_empty() { String::new() } else { format!(", as at {}", places.join(", ")) };
            details.notes.push(format!("{} may follow from it{at}", words::counted(later.len() as u64, "later error")));
        }
        let inner = details.stack.iter().position(|site| Some(site) == details.location.as_ref()).unwrap_or(0);
        details.stack.drain(..inner);
        let frames: usize = details.stack.chunk_by(|a, b| a == b).take(MOST_FRAMES).map(<[_]>::len).sum();
        details.stack.truncate(frames);
        details.operator.iter_mut().for_each(|operator| operator.stack.truncate(MOST_FRAMES));
        brief
    }
}
