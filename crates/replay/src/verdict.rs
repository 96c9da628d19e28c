//! Decides whether what a replay found is the fault that the case is about.

use super::code::Code;
use super::translate::{address_of, holder, operation, translate};
use culprit_report::recipe::{Recipe, Trial};
use culprit_report::{Buffer, Evidence, Finding, Kind, Remark, Report, Severity, Topic, Unchecked, words};

const FOR_THE_LINE: &str = "to get the line, run it again with `culprit check`";

const PAGE: u64 = 2 << 20;
/// An access this far outside a shared or local array is outside all of them, most likely.
const FAR_FROM_AN_ARRAY: i64 = 1 << 10;

/// How well a bad access accounts for a fault. The checks also find those that the GPU lets pass.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Fit {
    None,
    /// Of a line's bad accesses only the nearest miss is known, and another may have gone further.
    Possible,
    Sure,
}

pub struct Attempt {
    /// The replay's own account of the original fault.
    same: Option<Finding>,
    fit: Fit,
    trial: Trial,
    pub others: Vec<Finding>,
    /// What the kernel read that the case does not hold. With any, nothing that it did can be trusted.
    pub lacks: Vec<String>,
    pub unchecked: Vec<Unchecked>,
    pub device: culprit_report::Device,
    block: Option<[u32; 3]>,
}

pub fn is_about_an_address(kind: &Kind) -> bool {
    use Kind::*;
    matches!(kind, IllegalAccess | OutOfBounds | NullPointer | HostPointer | UseAfterFree | Misaligned)
}

fn line(finding: &Finding) -> Option<(&str, u32)> {
    let is_sure = !finding.details.notes.iter().any(|note| note.is(Topic::LineUncertain));
    let site = finding.details.stack.first().filter(|_| is_sure)?;
    Some((words::file_name(site.file.as_ref()?), site.line?))
}

impl Attempt {
    pub fn new(
        recipe: &Recipe,
        trial: &Trial,
        code: &Code,
        block: Option<[u32; 3]>,
        report: Report,
        original: &Finding,
    ) -> Self {
        let Report { findings, unchecked, device, .. } = report;
        let (mut lacks, mut others) = (super::lacks(code, recipe), Vec::new());
        for mut finding in findings.into_iter().filter(|finding| finding.details.kernel.is_some()) {
            match translate(&mut finding, recipe, trial, code) {
                Ok(()) => others.push(finding),
                Err(_) if operation(&finding) == Some("write") => {}
                Err(name) => lacks.push(format!("the kernel reads `{name}`, which was not saved")),
            }
        }
        lacks.dedup();
        let fit = |finding: &Finding| fit(original, finding, recipe);
        let is_exact = |finding: &Finding| address_of(original).is_some_and(|it| Some(it) == address_of(finding));
        let ranked = others.iter().enumerate().map(|(index, it)| (fit(it), is_exact(it), std::cmp::Reverse(index)));
        let best = ranked.max().filter(|(fit, ..)| *fit != Fit::None);
        let (fit, same) = (best.map_or(Fit::None, |(fit, ..)| fit), best.map(|(.., index)| others.remove(index.0)));
        Self { same, fit, trial: trial.clone(), others, lacks, unchecked, device, block }
    }

    /// Whether no other launch could account for the fault better.
    pub fn is_sure(&self) -> bool {
        self.fit == Fit::Sure && self.lacks.is_empty()
    }

    /// Whether the launch had all that it needed, and nothing went wrong in it.
    pub fn is_uneventful(&self) -> bool {
        let is_harmless = |finding: &Finding| finding.severity != Severity::Error || finding.kind == Kind::HeapLeak;
        self.same.is_none()
            && self.lacks.is_empty()
            && self.others.iter().all(is_harmless)
            && !self.unchecked.iter().any(|gap| gap.lost)
    }

    /// The launch and the replay's own finding, if that is the fault.
    pub fn confirmation(&self) -> Option<(&Trial, &Finding)> {
        self.same.as_ref().filter(|_| self.objection().is_none()).map(|same| (&self.trial, same))
    }

    pub fn has_recurred(&self) -> bool {
        self.same.is_some()
    }

    /// Why the original finding has to stand as it is, if it does.
    pub fn objection(&self) -> Option<String> {
        let elsewhere = || match (self.others.first(), self.unchecked.iter().find(|gap| gap.lost)) {
            (Some(other), _) => {
                let place = other.details.location.as_ref().map(|site| format!(" {}", site.at())).unwrap_or_default();
                format!("it failed in another way{place} ({})", other.message)
            }
            (None, Some(gap)) => format!("it did not fail, but {} was not checked: {}", gap.what, gap.why),
            (None, None) => {
                "it did not fail; the saved memory already holds some of that launch's writes, and the fault \
                 may also depend on the order of the threads"
                    .into()
            }
        };
        self.lacks.first().cloned().or_else(|| match &self.same {
            None => Some(elsewhere()),
            Some(same) if same.evidence == Evidence::Inferred => Some("it faulted again, and told no more".into()),
            Some(_) => None,
        })
    }

    /// Makes the original finding exact, or says in it why not.
    pub fn settle(&self, finding: &mut Finding) {
        finding.details.notes.forget(&[Topic::NotReplayed, Topic::Replayed]);
        let (Some(same), None) = (&self.same, self.objection()) else {
            return finding.details.notes.extend(self.objection().map(Remark::not_replayed));
        };
        // For a bad pointer, the original knows more: which argument or row it was, and who freed it.
        let is_news = same.kind != finding.kind || matches!(same.kind, Kind::OutOfBounds | Kind::KernelFault);
        if is_news {
            (finding.kind, finding.details.buffer) = (same.kind.clone(), same.details.buffer.clone());
            finding.message.clone_from(&same.message);
            finding.name_by_operator();
            // Only Taichi's own checks know the Python line.
            let line = finding.help.first().filter(|help| help.is(Topic::RunCheck)).map(|_| FOR_THE_LINE.into());
            // A full heap has two cures.
            let cures = if same.kind == Kind::HeapExhausted { 2 } else { 1 };
            finding.help.replace_first(same.help.iter().take(cures).cloned().chain(line));
        }
        let lacks_line = line(finding).is_none();
        let (details, found) = (&mut finding.details, &same.details);
        if is_about_an_address(&same.kind) {
            let within = if details.in_loop { "in this loop, " } else { "" };
            details.label = format!("{within}{}", found.label);
            (details.access, details.block, details.thread) = (found.access.clone(), found.block, found.thread);
        } else if is_news {
            (details.label, details.block, details.thread) = (found.label.clone(), found.block, found.thread);
            details.notes.splice(..0, found.notes.iter().cloned());
        }
        if details.kernel.is_none() {
            details.kernel.clone_from(&found.kernel);
        }
        if (lacks_line || same.kind == Kind::HeapExhausted) && found.location.is_some() {
            (details.location, details.stack) = (found.location.clone(), found.stack.clone());
        }
        if !std::mem::take(&mut details.candidates).is_empty() {
            details.launch.clone_from(&found.launch);
        }
        // Who wrote the buffer that was overrun is beside the point.
        let overrun = details.buffer.as_ref().map(|buffer| &buffer.name);
        details.notes.retain(|note| !note.is(Topic::Writer) || Some(&note.subject) != overrun);
        details.notes.forget(&[Topic::LineUnknown, Topic::LineUncertain]);
        let place = if self.device.simulated { " on the simulator" } else { "" };
        let part = self.block.map(|block| format!(", block {} alone,", words::triple(block))).unwrap_or_default();
        let note = format!("the launch was replayed{place}{part} from memory that already holds some of its writes");
        details.notes.push(Topic::Replayed.says(note));
        if self.fit == Fit::Possible {
            let others =
                self.others.iter().filter(|other| is_about_an_address(&other.kind) && line(other) != line(same));
            let places = others.filter_map(|other| Some((&other.message, other.details.location.as_ref()?.at())));
            let notes = places.map(|(message, place)| format!("or the fault was where {message}, {place}"));
            details.notes.extend(notes.take(3));
        }
        finding.evidence = Evidence::Replayed;
    }
}

fn fit(original: &Finding, replayed: &Finding, recipe: &Recipe) -> Fit {
    let sure_if = |holds| if holds { Fit::Sure } else { Fit::None };
    let agrees = replayed.severity == Severity::Error
        && line(original).zip(line(replayed)).is_none_or(|(was, is)| was == is)
        && operation(original).zip(operation(replayed)).is_none_or(|(was, is)| was == is);
    // Without a dump there is only an error code, and a GPU gives "illegal address" for much else.
    let is_bare = original.details.stack.is_empty();
    let (address, access) = (address_of(replayed), replayed.details.access.clone().unwrap_or_default());
    match (&original.kind, &replayed.kind) {
        _ if !agrees => return Fit::None,
        (was, Kind::StackOverflow | Kind::HeapExhausted) if is_bare && is_about_an_address(was) => return Fit::Sure,
        // A call through a bad pointer has no address.
        (Kind::KernelFault | Kind::IllegalAccess | Kind::Misaligned, Kind::KernelFault | Kind::NullPointer)
            if is_bare && address.is_none() =>
        {
            return Fit::Sure;
        }
        (Kind::Misaligned, is) if is_bare && is_about_an_address(is) => {
            return sure_if(
                *is == Kind::Misaligned || address.zip(access.bytes).is_some_and(|(at, bytes)| at % bytes.max(1) != 0),
            );
        }
        (was, is) if !is_about_an_address(was) || [was, is].contains(&&Kind::Misaligned) => return sure_if(was == is),
        (_, is) if !is_about_an_address(is) => return Fit::None,
        _ => {}
    }
    // A pointer to nothing that the case knows of may have been a good one, into the heap or another module's
    // variables.
    if replayed.kind == Kind::IllegalAccess {
        let is_wild =
            || !recipe.reserved.is_empty() && address.is_some_and(|it| holder(&recipe.reserved, it).is_none());
        let is_same = address_of(original).map_or_else(|| is_wild() || !is_bare, |it| Some(it) == address);
        return sure_if(is_same && (original.kind == Kind::IllegalAccess || is_bare));
    }
    let known = || recipe.buffers.iter().map(|held| &held.buffer).chain(&recipe.missing).filter_map(Buffer::range);
    let is_mapped =
        |address: u64| known().any(|range| (range.start / PAGE..range.end.div_ceil(PAGE)).contains(&(address / PAGE)));
    let is_near_an_array =
        replayed.details.buffer.as_ref().filter(|_| replayed.kind == Kind::OutOfBounds).is_some_and(|array| {
            let near = -FAR_FROM_AN_ARRAY..FAR_FROM_AN_ARRAY.saturating_add_unsigned(array.bytes);
            !array.range().is_some_and(|range| is_mapped(range.start))
                && access.offset.is_some_and(|offset| near.contains(&offset))
        });
    match (address.is_some_and(is_mapped), replayed.details.count.is_some_and(|count| count > 1)) {
        _ if address_of(original).is_some_and(is_mapped) => Fit::Sure,
        (true, false) if replayed.kind == Kind::OutOfBounds => Fit::None,
        (true, _) if is_bare => Fit::Possible,
        _ if is_near_an_array && is_bare => Fit::Possible,
        _ => Fit::Sure,
    }
}
