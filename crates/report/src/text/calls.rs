//! The recorded calls, one to a line.

use super::{Page, Style, harmless};
use crate::{Blame, RecordedCall, Recording};

/// A longer call pushes its own line's place to the right, and no other's.
const WIDEST_COLUMN: usize = 88;

pub fn calls(recordings: &[Recording], colour: bool) -> String {
    recordings.iter().map(|recording| listing(recording, colour)).collect::<Vec<_>>().join("\n")
}

fn listing(recording: &Recording, colour: bool) -> String {
    let mut page = Page::new(colour);
    let process = &recording.process;
    let rank = process.rank.map(|rank| format!(" (rank {rank})")).unwrap_or_default();
    let heading = format!("process {}{rank} on {}", process.pid, process.host);
    page.line(&[(Style::Strong, &heading), (Style::Plain, &format!(": {}, oldest first", recording.extent()))]);

    let several_threads = recording.calls.iter().any(|call| call.thread != recording.calls[0].thread);
    let row = |call: &RecordedCall| {
        let thread = if several_threads { format!("thread {}  ", call.thread) } else { String::new() };
        let launch = call.launch.map(|launch| format!(" #{launch}")).unwrap_or_default();
        let what = format!("{}{}{launch}", call.title(), call.details());
        let place = call.location.as_ref().map(|site| site.describe()).unwrap_or_default();
        [call.number.to_string(), thread, call.stream.clone(), what, place].map(|cell| harmless(&cell))
    };
    let rows: Vec<[String; 5]> = recording.calls.iter().map(row).collect();
    let [numbers, threads, streams, whats] = [0, 1, 2, 3].map(|column| {
        rows.iter().map(|row| row[column].chars().count()).filter(|width| *width <= WIDEST_COLUMN).max().unwrap_or(0)
    });
    for (call, [number, thread, stream, what, place]) in recording.calls.iter().zip(&rows) {
        let text = format!("  {number:>numbers$}  {thread:threads$}{stream:streams$}  {what:whats$}  {place}");
        let style = if call.blame == Some(Blame::Guilty) { Style::Error } else { Style::Warning };
        match call.remark().as_str() {
            "" => page.plain(text.trim_end()),
            remark => page.line(&[(Style::Plain, text.trim_end()), (style, &format!("  <== {remark}"))]),
        }
    }
    page.text
}
