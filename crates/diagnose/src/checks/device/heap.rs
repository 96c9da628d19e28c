//! In-kernel `malloc` and `free`.

use super::{Reported, SiteTables};
use crate::{Diagnoser, Verdict};
use culprit_check_abi::{HeapExhaustion, HeapUsage, Owner};
use culprit_report::words::{self, address as hex, bytes, counted};
use culprit_report::{Finding, Kind, Remark, Site, Topic};

/// If a block for each thread would come to more than this, only some of the threads can be allocating.
const LARGEST_ADVISED: u64 = 16 << 30;

impl Diagnoser<'_> {
    /// `stack` becomes that of the line that holds the most, which is the one that ran the heap dry.
    pub(super) fn heap_exhausted(&self, seen: &Reported, stack: &mut Vec<Site>, heap: HeapExhaustion) -> Finding {
        let HeapExhaustion { asked, limit, live, most } = heap;
        let (most_bytes, blocks, holder) = (most.bytes, most.blocks, most.site as u32);
        let [wanted, taken, size] = [asked, live, limit].map(bytes);
        let mut finding = Finding::new(Kind::HeapExhausted, format!("the device heap ran dry in {}", seen.subject))
            .note(format!("a `malloc` or `new` of {wanted} returned null, with {taken} live in a heap of {size}"));
        match self.device_site(seen.site_tables, holder).filter(|_| most_bytes >= asked) {
            Some(site) => {
                finding.details.label =
                    format!("this line holds {} in {}", bytes(most_bytes), counted(blocks, "block"));
                if let Some(failed) = self.reported_line(seen).filter(|failed| *failed != site) {
                    finding = finding.note(format!("the one that failed is {}", failed.at()));
                    *stack = self.device_frames(seen.site_tables, holder);
                }
                let help = "if these blocks are no longer needed, `free` or `delete` them: they outlive their kernel";
                finding.help.push(help);
            }
            None => finding.details.label = format!("asked for {wanted}"),
        }
        if live.saturating_add(asked) <= limit {
            finding = finding.note(
                "each block also takes some of the heap for bookkeeping, and the gaps between them may be too small",
            );
        }
        // When threads allocate side by side, those that have yet to start will ask too.
        let threads = seen.suspect.map_or(1, |suspect| suspect.node.launch.shape.threads());
        let is_per_thread = (blocks > 1 || seen.report.count > 1) && asked.saturating_mul(threads) <= LARGEST_ADVISED;
        let (more, counted_for) = match is_per_thread {
            true => (
                asked * threads,
                format!("one more such block for each of this launch's {}", counted(threads, "thread")),
            ),
            false => (asked, "this block".into()),
        };
        // A GPU's allocator can waste as much again.
        let larger = (live.saturating_add(more).max(limit).saturating_mul(2) >> 20).max(1).next_power_of_two();
        finding.help(format!("to raise the limit, call cudaDeviceSetLimit(cudaLimitMallocHeapSize, {larger}ull << 20) before the first launch; that has room for {counted_for}, but culprit cannot count what is allocated after that"))
    }

    pub(super) fn bad_free(&self, seen: &Reported) -> Finding {
        let (subject, referent) = (&seen.subject, self.referent(seen));
        let only = "free only what `malloc` or `new` returned in a kernel, and only once";
        let (what, help) = match (seen.bounds().owner(), &referent) {
            (Owner::FreedHeapBlock, Some(block)) => {
                (format!("{} twice", block.words), "free each block once, in one thread")
            }
            (Owner::HeapBlock, Some(block)) => {
                let into = bytes(seen.address().wrapping_sub(block.range.start));
                (format!("a pointer {into} into {}", block.words), "free the pointer that `malloc` or `new` returned")
            }
            (Owner::Shared, _) => ("a pointer to shared memory".into(), only),
            (Owner::Local, _) => ("a pointer to a local variable".into(), only),
            (_, Some(buffer)) => (
                format!("{}, which is not from the device heap", buffer.words),
                "what the host allocated, the host must free",
            ),
            _ => (format!("{}, which no `malloc` or `new` returned", hex(seen.address())), only),
        };
        let mut finding = Finding::new(Kind::InvalidFree, format!("{subject} freed {what}")).help(help);
        let is_window = matches!(seen.bounds().owner(), Owner::Shared | Owner::Local);
        if let Some(described) = referent.map(|referent| referent.described).filter(|_| !is_window) {
            let origins = [("it was allocated", &described.allocated), ("it was first freed", &described.freed)];
            let topic = matches!(seen.bounds().owner(), Owner::Buffer | Owner::FreedBuffer).then_some(Topic::HostCode);
            let notes = origins.into_iter().filter_map(|(what, site)| Some(format!("{what} {}", site.as_ref()?.at())));
            finding.details.notes.extend(notes.map(|note| Remark { topic: topic.clone(), ..note.into() }));
            finding.details.buffer = Some(described);
        }
        finding
    }

    /// One warning for each line, the largest first.
    pub fn heap_leaks(&self, holdings: &[HeapUsage], heap_bytes: u64, site_tables: &SiteTables) -> Vec<Verdict> {
        // A line can be in several instrumented kernels.
        let mut lines: Vec<(Site, u32, u64, u64)> = Vec::new();
        for holding in holdings {
            let Some(site) = self.device_site(site_tables, holding.site as u32) else { continue };
            let (blocks, held) = ((holding.blocks as i64).max(0) as u64, (holding.bytes as i64).max(0) as u64);
            match lines.iter_mut().find(|(known, ..)| *known == site) {
                Some(line) => (line.2, line.3) = (line.2 + blocks, line.3 + held),
                None => lines.push((site, holding.site as u32, blocks, held)),
            }
        }
        lines.sort_by_key(|(.., held)| std::cmp::Reverse(*held));
        let describe = |(site, number, blocks, held): (Site, u32, u64, u64)| {
            let kernel =
                site_tables.site(number).and_then(|(site_table, _)| self.describe_kernel(&site_table.kernel, None));
            let name = kernel.as_ref().map_or("", |kernel| &kernel.name);
            let message =
                format!("`{name}` never freed {} that it took from the device heap", counted(blocks, "block"));
            let help = "`free` or `delete` them: blocks outlive their kernel";
            let label = format!("{} still live at the end", bytes(held));
            let mut finding = Finding::new(Kind::HeapLeak, message).warning().label(label).help(help);
            if let Some(factor) = heap_bytes.checked_div(held).filter(|factor| *factor > 1) {
                let (limit, factor) = (bytes(heap_bytes), words::grouped(factor));
                finding = finding
                    .note(format!("the heap has {limit}, and would run dry at {factor} times this much, or sooner"));
            }
            if site.line.is_none() {
                finding.help.push(format!("the kernel has no line tables: {}", crate::fault::BUILD_WITH_LINES));
            }
            finding.details.kernel = kernel;
            finding.details.location = site.line.is_some().then_some(site);
            finding.details.stack = self.device_frames(site_tables, number);
            Verdict::settled(finding)
        };
        lines.into_iter().map(describe).collect()
    }
}
