//! The one way in to every view of a report.

use crate::{CaseFiles, Recording, Report, html, text};
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum View {
    Text { colour: bool, verbose: bool },
    Json,
    Html,
}

/// `folder` is the case folder that the report's arrays and recordings are in, if there is one.
pub fn render(report: &Report, folder: Option<&Path>, view: View) -> String {
    match view {
        View::Text { colour, verbose } => text::report(report, folder.map(display_folder).as_deref(), colour, verbose),
        View::Json => harmless_json(&report.to_json()),
        View::Html => html::page(report, folder.and_then(|folder| CaseFiles::new(folder).ok()).as_ref()),
    }
}

pub fn render_calls(recordings: &[Recording], view: View) -> String {
    #[derive(serde::Serialize)]
    struct Listing<'a> {
        processes: &'a [Recording],
    }
    match view {
        View::Text { colour, .. } => text::calls(recordings, colour),
        View::Json => {
            let json = serde_json::to_string_pretty(&Listing { processes: recordings });
            harmless_json(&(json.expect("a recording has only string keys") + "\n"))
        }
        View::Html => html::calls_page(recordings),
    }
}

/// A folder's path as a report shows it.
pub fn display_folder(folder: &Path) -> String {
    match folder.to_string_lossy() {
        path if path.is_empty() => "./".into(),
        path => format!("{}/", path.trim_end_matches('/')),
    }
}

/// The same JSON, safe to print. JSON escapes only the first 32 control characters, and terminals obey others too.
pub fn harmless_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if c > '~' && text::is_harmful(c) {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}
