//! One finding.

use super::prose::{clip, place, prose, source};
use super::{fields, more, process};
use crate::{Access, Buffer, Call, Evidence, Finding, Launch, Recording, Severity, Site, text, words};
use maud::{Markup, html};

const ITEMS_SHOWN: usize = 32;
const CANDIDATES_SHOWN: usize = 10;
/// In the order of the page. Any other field is laid out by its shape, between the last two rows.
const LAID_OUT: [&[&str]; 3] = [
    &["severity", "kind", "evidence", "count", "process", "message", "location", "label", "notes", "help"],
    &["kernel", "call", "exception", "assertion", "buffer", "access", "thread", "block"],
    &["stack", "launch", "candidates", "writers", "threads", "history", "replay", "surfaced"],
];
/// These are for programs to read: the notes say the same in words.
const UNSHOWN: [&str; 12] = [
    "iteration",
    "came_from",
    "beside",
    "topics",
    "in_loop",
    "signal",
    "pointer_origin",
    "time",
    "survivable",
    "also_in",
    "echoes",
    "changes",
];

pub fn finding(finding: &Finding, recordings: &[Recording], with_process: bool, open: bool) -> Markup {
    let details = &finding.details;
    let is_error = finding.severity == Severity::Error;
    let doubt = match &finding.evidence {
        Evidence::Inferred => "Something did go wrong, but this account of it is a likely guess",
        _ => "How this is known",
    };
    html! {
        details.card.finding.is-error[is_error].is-warning[!is_error] open[open] {
            summary {
                span.badges {
                    span.badge.severity { (clip(finding.severity.as_str(), 40)) }
                    span.badge.kind { (clip(finding.kind.as_str(), 40)) }
                    span.badge title=(doubt) { (clip(finding.evidence.as_str(), 40)) }
                    @if let Some(count) = details.count { span.badge { (words::times(count)) } }
                    @if let Some(which) = details.process.as_ref().filter(|it| with_process || it.rank.is_some()) {
                        span.badge { (process(which)) }
                    }
                }
                h3 { (prose(&finding.message)) }
            }
            @match &details.location {
                Some(site) => { (source(site, &details.label, recordings)) }
                None => { @if !details.label.is_empty() { p.where { (prose(&details.label)) } } }
            }
            @if !details.notes.is_empty() {
                ul.notes { @for note in details.notes.texts().take(ITEMS_SHOWN) { li { (prose(note)) } } }
                (more(details.notes.len(), ITEMS_SHOWN, "note"))
            }
            @if !finding.help.is_empty() {
                div.help {
                    strong { "Help" }
                    ul { @for help in finding.help.texts().take(ITEMS_SHOWN) { li { (prose(help)) } } }
                }
            }
            dl { (facts(finding, recordings)) }
        }
    }
}

fn facts(finding: &Finding, recordings: &[Recording]) -> Markup {
    let details = &finding.details;
    html! {
        @if let Some(operator) = &details.operator {
            dt { "Operator" }
            dd {
                @if let Some(name) = &operator.name { code { (clip(name, 300)) } }
                @for fact in operator.describe() { div { (prose(&fact)) } }
                @if operator.stack.len() > 1 { (stack(&operator.stack)) }
            }
        }
        @if let Some(kernel) = &details.kernel {
            dt { "Kernel" }
            dd {
                code { (clip(if kernel.signature.is_empty() { &kernel.name } else { &kernel.signature }, 300)) }
                @if let Some(library) = &kernel.library {
                    div { "It belongs to " (clip(library, 100)) (finding.about_library()) }
                }
                (extras(kernel, &["name", "signature", "library"], recordings))
            }
        }
        @if let Some(failed) = &details.call { dt { "Call" } dd { (call(failed, "returned")) } }
        @if let Some(exception) = &details.exception { dt { "GPU reported" } dd { (prose(exception)) } }
        @if let Some(assertion) = &details.assertion { dt { "Assertion" } dd { code { (clip(assertion, 2000)) } } }
        @if let Some(it) = &details.buffer { dt { "Buffer" } dd { (buffer(it, recordings)) } }
        @if let Some(it) = &details.access { dt { "Access" } dd { (access(it, recordings)) } }
        @if details.block.is_some() || details.thread.is_some() {
            dt { "Thread" }
            dd {
                @if let Some(thread) = details.thread { (words::triple(thread)) } @else { "unknown" }
                @if let Some(block) = details.block { ", in block " (words::triple(block)) }
            }
        }
        (fields::rows(&fields::others(finding, &[&LAID_OUT.concat()[..], &UNSHOWN].concat()), recordings))
        @if details.stack.len() > 1 { dt { "Reached through" } dd { (stack(&details.stack)) } }
        @if let Some(it) = &details.launch { dt { "Launch" } dd { (launch(it)) } }
        @if !details.candidates.is_empty() {
            dt { "One of these launches" }
            dd {
                @for it in details.candidates.iter().take(CANDIDATES_SHOWN) {
                    details { summary { (prose(&text::describe_launch(it))) } (arguments(it)) }
                }
                (more(details.candidates.len(), CANDIDATES_SHOWN, "launch"))
            }
        }
        @if !details.writers.is_empty() {
            dt { "Last writers" }
            dd { ul.plain {
                @for writer in details.writers.iter().take(ITEMS_SHOWN) {
                    li {
                        code { (clip(&writer.buffer, 100)) } ": " (prose(&writer.what))
                        @if let Some(site) = &writer.location { span.dim { " · " } (place(site)) }
                    }
                }
            } }
        }
        @if !details.threads.is_empty() {
            dt { "Host threads" }
            dd {
                @for thread in details.threads.iter().take(ITEMS_SHOWN) {
                    details open[thread.call.is_some() && thread.stack.len() > 1] {
                        summary {
                            (thread.id) " " code { (clip(&thread.name, 100)) }
                            @if let Some(waiting) = &thread.call { ", in " (prose(&waiting.describe())) }
                        }
                        (stack(&thread.stack))
                    }
                }
                (more(details.threads.len(), ITEMS_SHOWN, "thread"))
            }
        }
        // A timeline says the same at greater length.
        @if !details.history.is_empty() && !recordings.iter().any(|it| Some(&it.process) == details.process.as_ref()) {
            dt { "Before that" }
            dd { ol.plain {
                @for activity in details.history.iter().take(ITEMS_SHOWN) {
                    li {
                        (prose(&activity.what))
                        @if let Some(site) = &activity.location { span.dim { " · " } (place(site)) }
                        @if let Some(count) = activity.count { span.dim { " · " (words::counted(count, "time")) } }
                    }
                }
            } }
        }
        @if details.replay.is_some() {
            dt { "Replay" }
            dd { code { "culprit replay" } " runs this launch again from the case, with no need of the program" }
        }
        @if let Some(innocent) = &details.surfaced {
            dt { "Surfaced in" }
            dd {
                @if innocent.name.is_empty() { "a wait that culprit made, since the program made none" }
                @else { (call(innocent, "as")) div.dim { "That call is not the cause." } }
            }
        }
    }
}

/// The fields that `whole` has gained since it was given a layout.
fn extras(whole: &impl serde::Serialize, laid_out: &[&str], recordings: &[Recording]) -> Markup {
    let extras = fields::others(whole, laid_out);
    html! { @if !extras.is_empty() { dl.inner { (fields::rows(&extras, recordings)) } } }
}

fn call(call: &Call, verb: &str) -> Markup {
    html! {
        (prose(&call.describe()))
        @if let Some(error) = &call.error {
            " " (verb) " " code { (clip(&error.name, 100)) } " (" (error.code) ")"
            @if !error.text.is_empty() { ": " (clip(&error.text, 400)) }
        }
    }
}

fn buffer(buffer: &Buffer, recordings: &[Recording]) -> Markup {
    html! {
        code { (clip(&buffer.name, 200)) } ", " (words::bytes(buffer.bytes))
        @if !buffer.address.is_empty() { " at " code { (clip(&buffer.address, 40)) } }
        @if let Some(site) = &buffer.allocated { div { span.dim { "allocated: " } (place(site)) } }
        @if let Some(site) = &buffer.freed { div { span.dim { "freed: " } (place(site)) } }
        (extras(buffer, &["name", "bytes", "address", "allocated", "freed"], recordings))
    }
}

pub fn describe_access(access: &Access) -> String {
    let operation = match access.operation.as_str() {
        "" => "access".into(),
        "atomic" => "atomic access".into(),
        operation => clip(operation, 40),
    };
    access.bytes.map_or(operation.to_string(), |bytes| format!("{operation} of {}", words::bytes(bytes)))
}

fn access(access: &Access, recordings: &[Recording]) -> Markup {
    html! {
        (describe_access(access))
        @if let Some(offset) = access.offset {
            ", at byte " @if offset < 0 { "−" } (words::grouped(offset.unsigned_abs())) " of the buffer"
        }
        @if let Some(address) = &access.address { ", address " code { (clip(address, 40)) } }
        (extras(access, &["operation", "bytes", "offset", "address"], recordings))
    }
}

fn stack(stack: &[Site]) -> Markup {
    let runs: Vec<&[Site]> = stack.chunk_by(|a, b| a == b).collect();
    html! {
        ol.plain {
            @for run in runs.iter().take(ITEMS_SHOWN) {
                li {
                    (place(&run[0]))
                    @if run.len() > 1 { span.dim { " (" (words::counted(run.len() as u64, "time")) ")" } }
                    @else if run[0].inlined { span.dim { " (inlined)" } }
                    @if let Some(text) = &run[0].source { span.quote { (clip(text.trim(), 120)) } }
                }
            }
        }
        (more(runs.len(), ITEMS_SHOWN, "frame"))
    }
}

pub fn launch(launch: &Launch) -> Markup {
    html! {
        div { (prose(&text::describe_launch(launch))) }
        (arguments(launch))
        @if launch.stack.len() > 1 { details { summary.dim { "host stack" } (stack(&launch.stack)) } }
    }
}

fn arguments(launch: &Launch) -> Markup {
    html! {
        div.scroll { table.arguments {
            @for argument in launch.arguments.iter().take(ITEMS_SHOWN) {
                tr {
                    td.mono { span.dim { (clip(&argument.type_name, 100)) " " } (clip(&argument.name, 100)) }
                    td.mono.whole { (clip(&argument.value, 100)) }
                    td { (prose(&argument.meaning)) }
                }
            }
        } }
        (more(launch.arguments.len(), ITEMS_SHOWN, "argument"))
    }
}
