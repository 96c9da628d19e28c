//! A process's calls: a timeline with a lane for each stream, and a list with host lines.

use super::prose::{clip, place};
use super::{distinct, process};
use crate::{Blame, CallKind, RecordedCall, Recording, words};
use maud::{Markup, html};

/// Columns before and after the call that is blamed. A run of alike calls takes one.
const COLUMNS_BEFORE: usize = 72;
const COLUMNS_AFTER: usize = 12;
const MOST_LANES: usize = 12;
/// How many of the list's rows show before it is unfolded.
const ROWS_BEFORE: usize = 7;
const ROWS_AFTER: usize = 3;
const ROWS_FOLDED: usize = 120;
/// As many as the style sheet has.
const COLOURS: usize = 8;

/// Calls that follow each other from one line, to one kernel.
type Run<'a> = &'a [RecordedCall];

pub fn card(recording: &Recording, with_process: bool, every_call: bool) -> Markup {
    let alike = |a: &RecordedCall, b: &RecordedCall| {
        (a.title(), &a.stream, &a.location, &a.blame, &a.error)
            == (b.title(), &b.stream, &b.location, &b.blame, &b.error)
            && (a.kind == CallKind::Launch || a.buffer == b.buffer)
    };
    let calls: Vec<RecordedCall> = recording.calls.iter().filter(|call| !call.internal).cloned().collect();
    let runs: Vec<Run> = calls.chunk_by(alike).collect();
    let focus = runs.iter().position(|run| run[0].is_blamed()).unwrap_or(runs.len().saturating_sub(1));
    let around = |before: usize, after: usize| &runs[focus.saturating_sub(before)..runs.len().min(focus + 1 + after)];
    let columns = around(COLUMNS_BEFORE, COLUMNS_AFTER);
    let launches = columns.iter().rev().map(|run| &run[0]).filter(|call| call.kind == CallKind::Launch);
    let kernels: Vec<&str> = distinct(launches.map(RecordedCall::title)).take(COLOURS).collect();
    let (mut brief, longer) = (around(ROWS_BEFORE, ROWS_AFTER).to_vec(), around(ROWS_FOLDED, ROWS_FOLDED / 4));
    // The call that the program's own message blames may come much later.
    brief.extend(runs.iter().skip(focus + 1 + ROWS_AFTER).find(|run| run[0].blame == Some(Blame::Messenger)));
    html! {
        div.card {
            p.caption {
                @if with_process { strong { (process(&recording.process)) } ". " }
                "In the order in which the host made the calls, not to the scale of time."
                @if calls.len() < recording.calls.len() { " The framework's work on its own buffers is not drawn." }
            }
            (timeline(columns, &kernels))
            @if every_call {
                (list(&recording.calls.chunks(1).collect::<Vec<_>>(), &kernels))
            } @else {
                (list(&brief, &kernels))
                @if longer.len() > brief.len() {
                    details {
                        summary.dim { "More calls" }
                        (list(longer, &kernels))
                        p.more { code { "culprit show --calls" } " lists " (recording.extent()) "." }
                    }
                }
            }
        }
    }
}

/// The class that colours a call.
fn paint(call: &RecordedCall, kernels: &[&str]) -> String {
    match (&call.blame, &call.kind) {
        (Some(Blame::Guilty), _) => "guilty".into(),
        (Some(Blame::Suspect), _) => "suspect".into(),
        _ if !call.error.is_empty() => "failed".into(),
        (_, CallKind::Launch) => {
            kernels.iter().position(|kernel| *kernel == call.title()).map_or("k".into(), |index| format!("k{index}"))
        }
        (_, CallKind::Copy | CallKind::Fill) => "copy".into(),
        (_, CallKind::Allocation | CallKind::Free) => "memory".into(),
        (_, CallKind::Wait) => "wait".into(),
        _ => "other".into(),
    }
}

fn timeline(columns: &[Run], kernels: &[&str]) -> Markup {
    // The blamed call's stream must have a lane, and then those that were used last.
    let calls = || columns.iter().map(|run| &run[0]);
    let used = calls().filter(|call| call.is_blamed()).chain(calls().rev()).map(|call| call.stream.as_str());
    let mut streams: Vec<&str> = distinct(used).filter(|stream| !stream.is_empty()).collect();
    let crowded = streams.len() > MOST_LANES;
    streams.truncate(MOST_LANES);
    streams.sort_by_key(|stream| (!stream.starts_with("default"), *stream));
    let row = |call: &RecordedCall| match streams.iter().position(|stream| *stream == call.stream) {
        Some(lane) => lane + 2,
        None if call.stream.is_empty() => 1,
        None => streams.len() + 2,
    };
    let names = streams.iter().map(|stream| match stream.starts_with("default") {
        true => stream.replacen("default", "default stream", 1),
        false => format!("stream {stream}"),
    });
    let lanes: Vec<String> = ["host".into()].into_iter().chain(names).chain(crowded.then(|| "others".into())).collect();
    let first_blamed = calls().position(RecordedCall::is_blamed);
    let width = |(index, call): (usize, &RecordedCall)| match call.kind {
        _ if Some(index) == first_blamed => "fit-content(14em)",
        CallKind::Launch => "minmax(4px,3fr)",
        _ => "minmax(3px,2fr)",
    };
    let widths = calls().enumerate().map(width).collect::<Vec<_>>().join(" ");
    let legend = [("copy", "copy or fill"), ("memory", "allocation or free"), ("wait", "wait"), ("k", "other kernels")];
    let ours = [("guilty", "at fault"), ("suspect", "may be at fault"), ("failed", "returned an error")];
    let is_drawn = |class: &str| calls().any(|call| paint(call, kernels) == class);
    html! {
        div.scroll { div.timeline style={ "grid-template-columns:fit-content(13em) " (widths) } {
            @for (lane, name) in lanes.iter().enumerate() {
                span.lane style={ "grid-area:" (lane + 1) "/1" } { (clip(name, 60)) }
                span.rail style={ "grid-area:" (lane + 1) "/2/auto/-1" } {}
            }
            @for (column, run) in columns.iter().enumerate() {
                @let call = &run[0];
                @let times = if run.len() > 1 { format!(" ×{}", run.len()) } else { String::new() };
                @let at = call.location.as_ref().map(|site| format!(" {}", site.at())).unwrap_or_default();
                span class={ "call " (paint(call, kernels)) @if Some(column) == first_blamed { " named" } }
                    style={ "grid-area:" (row(call)) "/" (column + 2) }
                    title=(clip(&format!("{}{}{times}{at}", call.title(), call.details()), 240))
                { span { (clip(short(call), 40)) (times) } }
            }
        } }
        p.legend {
            @for (index, kernel) in kernels.iter().enumerate().rev() {
                @if is_drawn(&format!("k{index}")) { span { i class={ "k" (index) } {} code { (clip(unqualified(kernel), 48)) } } }
            }
            @for (class, name) in legend.iter().chain(&ours) { @if is_drawn(class) { span { i class=(class) {} (name) } } }
        }
    }
}

/// Libraries keep their kernels several namespaces deep.
fn unqualified(name: &str) -> &str {
    name.rsplit("::").next().unwrap_or_default()
}

/// What fits in a box.
fn short(call: &RecordedCall) -> &str {
    match call.kind {
        CallKind::Launch => unqualified(call.title()),
        CallKind::Allocation => "alloc",
        CallKind::Copy | CallKind::Fill | CallKind::Free | CallKind::Wait => call.kind.as_str(),
        _ => call.title(),
    }
}

fn list(runs: &[Run], kernels: &[&str]) -> Markup {
    html! {
        div.scroll { table.calls {
            tr { th.right { "#" } th { "Call" } th { "Stream" } th { "Host line" } }
            @for (index, run) in runs.iter().enumerate() {
                @let call = &run[0];
                @let previous = runs[..index].last().and_then(|run| run.last());
                @let skipped = previous.map_or(0, |it| call.number.saturating_sub(it.number).saturating_sub(1));
                @if skipped > 0 && call.blame == Some(Blame::Messenger) {
                    tr.dim { td.right { "⋮" } td colspan="3" { (words::counted(skipped, "more call")) } }
                }
                @let remark = call.remark();
                tr.blamed[call.is_blamed()] {
                    td.right.dim { (words::grouped(call.number)) }
                    td {
                        i class=(paint(call, kernels)) {}
                        span.mono {
                            span title=[(unqualified(call.title()) != call.title()).then(|| clip(call.title(), 300))] {
                                (clip(unqualified(call.title()), 100))
                            }
                            span.dim { (clip(&call.details(), 200)) }
                        }
                        @if run.len() > 1 { " " span.badge { (words::counted(run.len() as u64, "time")) } }
                        @if !remark.is_empty() { " " span.remark { (clip(&remark, 200)) } }
                    }
                    td.dim { (clip(&call.stream, 60)) }
                    td { @if let Some(site) = &call.location { (place(site)) } }
                }
            }
        } }
    }
}
