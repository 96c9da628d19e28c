//! The list of snapshots.

use super::{Page, Style, arrays};
use crate::{Snapshot, words};

/// `in_full` gives each its table of arrays.
pub fn snapshots(snapshots: &[Snapshot], folder: Option<&str>, in_full: bool, colour: bool) -> String {
    const ARRAYS_LISTED: usize = 20;
    let mut page = Page::new(colour);
    for snapshot in snapshots {
        let inside = snapshot.arrays.first().and_then(|array| array.file.rsplit_once('/')).map(|(inside, _)| inside);
        let place = inside.map(|inside| format!("{}{inside}/", folder.unwrap_or_default()));
        // One from `--save-at` is described by its launch already.
        let is_at_launch = snapshot.name.split('-').skip(1).any(|part| matches!(part, "before" | "after"));
        let launch = snapshot.launch.as_ref().filter(|_| !is_at_launch);
        let after = launch.and_then(|launch| Some(format!(", after launch {} of `{}`", launch.number?, launch.kernel)));
        let mut text = format!(": {}{}", snapshot.when, after.unwrap_or_default());
        let in_full = in_full || snapshot.name.starts_with("error-");
        if !in_full {
            text += &format!(": {}", words::counted(snapshot.arrays.len() as u64, "array"));
            text += &place.as_ref().map(|place| format!(" in {place}")).unwrap_or_default();
            text += &snapshot.unsaved.first().map(|it| format!("; not `{}`: {}", it.name, it.why)).unwrap_or_default();
        }
        page.line(&[(Style::Strong, &format!("snapshot {}", snapshot.name)), (Style::Plain, &text)]);
        if in_full {
            page.text += &arrays(&snapshot.arrays, &snapshot.unsaved, place.as_deref(), ARRAYS_LISTED, colour);
        }
    }
    page.text
}
