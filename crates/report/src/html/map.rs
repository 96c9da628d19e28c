//! A process's buffers in address order, with the bad address among them.

use super::finding::describe_access;
use super::prose::{clip, place, prose};
use super::{more, process};
use crate::{Details, MappedBuffer, Process, Recording, Report, Severity, recipe, words};
use maud::{Markup, html};

const BUFFERS_DRAWN: usize = 10;
const ROWS_SHOWN: usize = 200;
/// A longer table starts folded.
const ROWS_OPEN: usize = 12;

struct Placed {
    start: u64,
    end: u64,
    buffer: MappedBuffer,
    /// Whether it is the finding's.
    blamed: bool,
}

impl Placed {
    fn new(buffer: MappedBuffer) -> Option<Self> {
        let start = recipe::address(&buffer.address)?;
        Some(Self { start, end: start.saturating_add(buffer.bytes), buffer, blamed: false })
    }

    fn distance(&self, address: u64) -> u64 {
        self.start.saturating_sub(address).max(address.saturating_add(1).saturating_sub(self.end))
    }
}

/// A map for each recording. With none, as for a core dump, one from the arrays.
pub fn maps(report: &Report, recordings: &[Recording], with_process: bool) -> Vec<Markup> {
    let trouble = |which: Option<&Process>| {
        let errors = report.findings.iter().filter(|finding| finding.severity == Severity::Error);
        let mut own =
            errors.map(|finding| &finding.details).filter(|it| which.is_none() || it.process.as_ref() == which);
        own.find(|details| details.address().is_some())
    };
    if recordings.is_empty() {
        let Some(details) = trouble(None) else { return Vec::new() };
        let pid = details.process.as_ref().map(|process| process.pid);
        let arrays = report.arrays.iter().filter(|array| array.pid.is_none() || array.pid == pid).map(|array| {
            let (name, address, allocated) = (array.name.clone(), array.address.clone(), array.allocated.clone());
            MappedBuffer { name, address, bytes: array.bytes, live: true, allocated, ..MappedBuffer::default() }
        });
        return Vec::from_iter(map(arrays.collect(), 0, Some(details), None));
    }
    let each = |recording: &Recording| {
        let which = Some(&recording.process);
        map(recording.buffers.clone(), recording.more_buffers, trouble(which), which.filter(|_| with_process))
    };
    recordings.iter().filter_map(each).collect()
}

fn map(
    buffers: Vec<MappedBuffer>,
    unlisted: u64,
    details: Option<&Details>,
    which: Option<&Process>,
) -> Option<Markup> {
    let mut buffers: Vec<Placed> = buffers.into_iter().filter_map(Placed::new).collect();
    let own = details.and_then(|details| details.buffer.clone()).and_then(|buffer| {
        let crate::Buffer { name, bytes, address, allocated, freed, .. } = buffer;
        let live = freed.is_none();
        Placed::new(MappedBuffer { name, bytes, address, live, allocated, freed, ..Default::default() })
    });
    if let Some(mut own) = own {
        if let Some(at) = buffers.iter().position(|it| (it.start, it.end) == (own.start, own.end)) {
            own.buffer.memory = buffers.remove(at).buffer.memory;
        }
        buffers.push(Placed { blamed: true, ..own });
    }
    buffers.sort_by_key(|it| (it.start, std::cmp::Reverse(it.end)));
    let bad = details.and_then(Details::bad_address);
    let focus = details.and_then(Details::address);
    let access = details.and_then(|details| details.access.as_ref()).map(describe_access).unwrap_or_default();
    let live = || buffers.iter().filter(|it| it.buffer.live);
    let count = (live().count() as u64).saturating_add(unlisted);
    let rows = nearest(&buffers, focus, ROWS_SHOWN);
    // A framework's array lies inside its allocator's block, and only one of the two can be drawn.
    let blamed = buffers.iter().find(|it| it.blamed);
    let mut drawn = nearest(&buffers, focus, BUFFERS_DRAWN);
    drawn.retain(|it| it.blamed || blamed.is_none_or(|blamed| it.end <= blamed.start || it.start >= blamed.end));
    drawn.dedup_by(|later, earlier| later.start < earlier.end);
    let markup = html! {
        div.card {
            p.lead {
                @if let Some(which) = which { strong { (process(which)) } ". " }
                @match bad {
                    Some(bad) => { "The " (access) " at " code { (words::address(bad)) } " " (prose(&describe_place(&buffers, bad))) ". " }
                    None => { @if blamed.is_some() && details.is_some_and(|it| it.kernel.is_some()) { "The address that was touched is not known. " } }
                }
            }
            p.caption {
                @if (drawn.iter().filter(|it| it.buffer.live).count() as u64) < count {
                    "Only the " @if focus.is_some() { "nearest" } @else { "largest" } " are drawn. "
                }
                "Low addresses are on the left. Sizes and gaps are not to scale."
            }
            (strip(&drawn, bad))
            details open[rows.len() <= ROWS_OPEN] {
                summary.dim { (words::counted(count, "live buffer")) }
                (table(&rows))
                (more(rows.len().saturating_add(unlisted as usize).saturating_add(buffers.len() - rows.len()), rows.len(), "buffer"))
            }
        }
    };
    (!buffers.is_empty()).then_some(markup)
}

/// The finding's buffer and those nearest to `focus`, or else the largest, in address order. Live ones come first.
fn nearest(buffers: &[Placed], focus: Option<u64>, most: usize) -> Vec<&Placed> {
    let mut nearest: Vec<&Placed> = buffers.iter().collect();
    nearest.sort_by_key(|it| {
        let distance = focus.map_or(u64::MAX - it.buffer.bytes, |focus| it.distance(focus));
        (!it.blamed, !it.buffer.live && distance > 0, distance)
    });
    nearest.truncate(most);
    nearest.sort_by_key(|it| it.start);
    nearest
}

/// ``is 256 MiB past the end of `x` ``.
fn describe_place(buffers: &[Placed], bad: u64) -> String {
    let relative = |it: &Placed| {
        let name = format!("`{}`", clip(&it.buffer.name, 100));
        let freed = if it.buffer.live { "" } else { ", which had been freed" };
        match bad {
            _ if bad < it.start => format!("{} before the start of {name}{freed}", words::bytes(it.start - bad)),
            _ if bad == it.end => format!("just past the end of {name}{freed}"),
            _ if bad > it.end => format!("{} past the end of {name}{freed}", words::bytes(bad - it.end)),
            _ if bad == it.start => format!("at the start of {name}{freed}"),
            _ => format!("{} into {name}{freed}", words::bytes(bad - it.start)),
        }
    };
    let blamed = buffers.iter().find(|it| it.blamed);
    let apart = |it: &&Placed| blamed.is_none_or(|blamed| blamed.distance(bad) > 0 && it.distance(blamed.start) > 0);
    match (blamed, buffers.iter().filter(apart).find(|it| it.distance(bad) == 0)) {
        (Some(blamed), Some(holder)) => format!("is {}, and {}", relative(blamed), relative(holder)),
        (Some(only), None) | (None, Some(only)) => format!("is {}", relative(only)),
        (None, None) => "is in none of these buffers".into(),
    }
}

fn strip(buffers: &[&Placed], bad: Option<u64>) -> Markup {
    // In a race, or a read of what nothing wrote, there is nothing wrong with the address itself.
    let is_own = |bad| buffers.iter().any(|it| it.blamed && it.buffer.live && it.distance(bad) == 0);
    let name = if bad.is_some_and(is_own) { "the access" } else { "bad address" };
    let pin = |percent: f64| html! { span.pin style=(format!("left:{percent:.1}%")) { span { (name) } } };
    let holder = bad.and_then(|bad| buffers.iter().position(|it| it.distance(bad) == 0));
    // The segment before each buffer, and the one after the last.
    let gap = |index: usize| {
        let low = buffers[..index].iter().map(|it| it.end).max();
        let high = buffers.get(index).map(|it| it.start);
        let stray = bad
            .filter(|bad| holder.is_none() && low.is_none_or(|low| low <= *bad) && high.is_none_or(|high| *bad < high));
        let space = |low: Option<u64>, high: Option<u64>| {
            let bytes = low.zip(high).map_or(0, |(low, high)| high.saturating_sub(low));
            html! { @if bytes > 0 { span.gap.far[bytes >= 1 << 20] title=(words::bytes(bytes)) { span { (words::bytes(bytes)) } } } }
        };
        html! {
            @if stray.is_some() { (space(low, stray)) span.stray { (pin(50.0)) } (space(stray, high)) }
            @else { (space(low, high)) }
        }
    };
    html! {
        div.scroll { div.strip.pinned[bad.is_some()] {
            @for (index, it) in buffers.iter().enumerate() {
                (gap(index))
                @let size = words::bytes(it.buffer.bytes);
                span.buffer.blamed[it.blamed].freed[!it.buffer.live]
                    style={ "flex-grow:" (it.buffer.bytes.max(2).ilog2()) }
                    title={ (clip(&it.buffer.name, 200)) ": " (size) " at " (words::address(it.start)) }
                {
                    b { (clip(&it.buffer.name, 60)) }
                    small { (size) @if !it.buffer.live { ", freed" } }
                    @if let Some(bad) = bad.filter(|_| holder == Some(index)) {
                        (pin(100.0 * (bad - it.start) as f64 / it.buffer.bytes as f64))
                    }
                }
            }
            (gap(buffers.len()))
        } }
    }
}

fn table(buffers: &[&Placed]) -> Markup {
    html! {
        div.scroll { table {
            tr { th { "Address" } th { "Buffer" } th.right { "Size" } th { "Memory" } th { "Allocated" } }
            @for Placed { start, buffer, blamed, .. } in buffers {
                tr.blamed[*blamed] {
                    td.mono.dim.whole { (words::address(*start)) }
                    td.mono { (clip(&buffer.name, 100)) }
                    td.right { (words::bytes(buffer.bytes)) }
                    td.dim { (clip(&buffer.memory, 20)) }
                    td {
                        @if let Some(site) = &buffer.allocated { (place(site)) }
                        @if !buffer.live {
                            div { span.remark { "freed " } @if let Some(site) = &buffer.freed { (place(site)) } }
                        }
                    }
                }
            }
        } }
    }
}
