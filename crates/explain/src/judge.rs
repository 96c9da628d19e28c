//! Picks the first real error among its echoes, and says what follows from it.

use crate::evidence::{Evidence, Hit, Mention};
use crate::knowledge::{Rank, knowledge};
use crate::template::Scope;
use crate::{Blame, Confidence, Error, Explanation, Other, causes};
use culprit_cuda_abi::Code;
use culprit_report::words;

/// How far from an error, in squeezed bytes, the name of its call and the end of its traceback may be.
const CALL_REACH: u64 = 260;
const TRACEBACK_REACH: u64 = 1500;
const FRAME_GAP: u64 = 600;
const MOST_OTHERS: usize = 8;

pub fn judge(evidence: &Evidence, lines: u64) -> Explanation {
    let counts = |mention: &&Mention| mention.when.iter().all(|condition| evidence.holds(condition));
    let (asides, mentions): (Vec<_>, Vec<_>) =
        evidence.mentions.iter().filter(counts).partition(|mention| mention.rank == Rank::Aside);
    let explanation = match first_real(&mentions) {
        Some(first) => explain(evidence, first, &mentions),
        None => no_failure(evidence, asides),
    };
    Explanation { lines: Some(lines), ..explanation }
}

fn first_real<'a>(mentions: &[&'a Mention]) -> Option<&'a Mention> {
    let order = |mention: &&Mention| {
        let error = mention.error();
        // CUDA's own code comes first: a library has no word for a dead context, and reports anything.
        let rank = if error.code.is_none() { mention.rank.max(Rank::Vague) } else { mention.rank };
        // An Xid is the cause of what the program saw, and stands in for it only when the log has nothing else.
        let xid = error.is_xid().then_some((mention.rank, error.blame != Blame::Hardware));
        (rank, xid, mention.position)
    };
    let best = mentions.iter().copied().min_by_key(order)?;
    // The GPU's own words may be flushed after the host's, which can be as vague as "unspecified launch failure".
    let is_unspecified = matches!(best.error().code, Some(Code::LAUNCH_FAILED));
    let exact = |it: &&Mention| is_unspecified && it.from_device && it.rank == Rank::Real && it.error().code.is_some();
    let best = mentions.iter().copied().find(exact).unwrap_or(best);
    // A vaguer sign of the same error may have come first.
    mentions.iter().copied().find(|it| it.error == best.error && (it.rank < Rank::Mild || it.rank == best.rank))
}

fn title(mention: &Mention) -> String {
    match mention.number.filter(|_| mention.error().is_xid()) {
        Some(number) => format!("Xid {number}"),
        None => mention.error().title().into(),
    }
}

pub fn explain(evidence: &Evidence, first: &Mention, all: &[&Mention]) -> Explanation {
    let (known, causes) = (first.error(), causes::rank(evidence, first));
    let scope = Scope { evidence, position: first.position, values: Vec::new() };
    let lost_gpu = causes.first().is_some_and(|cause| cause.blame == Blame::Hardware && !cause.clues.is_empty());
    let sticky = known.sticky || (lost_gpu && all.iter().any(|it| it.error().is_xid() && it.error().sticky));
    let follows = |it: &Mention| it.position >= first.position || it.rank < Rank::Mild;
    let reporter = all.iter().find(|it| !it.from_device && follows(it) && (sticky || it.error == first.error));
    let is_call = known.has_real_name() && !known.is_xid();
    let messenger = match known.rank {
        _ if !is_call || (first.quote.is_some() && reporter.is_none()) => None,
        _ if sticky => Some(!evidence.holds("@launch_blocking")),
        Rank::Vague | Rank::Echo => None,
        _ => Some(false),
    };
    let mut error = Error {
        // Only the runtime tells impossible dimensions from other bad arguments.
        name: known.code.and_then(|code| match code {
            Code::INVALID_CONFIGURATION => Code::INVALID_VALUE.driver_name(),
            code => code.driver_name(),
        }),
        sticky,
        title: title(first),
        code: known.code.map(|code| code.0),
        runtime_name: known.code.and_then(Code::runtime_name),
        meaning: known.meaning,
        messenger,
        call: reporter.filter(|_| is_call).and_then(|it| call(evidence, it.position)),
        location: reporter.and_then(|it| location(evidence, it)),
        rank: first.process_rank,
        quote: first.quote.clone(),
        count: evidence.repeats.get(&first.error).map_or(0, |(count, _)| *count),
    };

    let mut help = causes.first().map(|cause| cause.help.clone()).unwrap_or_default();
    let is_settled =
        causes.first().is_some_and(|cause| cause.confidence == Confidence::Shown && !cause.clues.is_empty());
    let general = match causes.first().map(|cause| cause.blame) {
        Some(Blame::Program) if sticky && !evidence.holds("@access_site") => Some("find_kernel"),
        Some(Blame::Program) if !is_settled && known.is_among(&["@refused".into()]) => Some("find_call"),
        Some(Blame::Setup) if known.is_among(&["@installation".into()]) => Some("check_setup"),
        _ => None,
    };
    help.extend(general.and_then(|phrase| scope.phrase(phrase)));
    if help.is_empty() {
        help.extend(causes.iter().flat_map(|cause| cause.help.first()).take(1).cloned());
    }
    let is_named = all.iter().any(|it| it.error == first.error && it.number.is_none());
    let number = first.number.filter(|_| known.code.is_some() && !is_named);
    let mut notes = Vec::from_iter(number.and_then(|number| numbering(number, first.error)));
    notes.extend(scope.phrase("survived").filter(|_| first.rank == Rank::Mild && first.rank != known.rank));
    if !sticky && error.call.as_ref().is_some_and(|call| call.ends_with("LastError")) {
        error.messenger = None;
        notes.extend(scope.phrase("last_error"));
    }
    Explanation { others: others(first, all, sticky), error: Some(error), causes, help, notes, lines: None }
}

/// What else a bare number may mean.
fn numbering(number: u32, taken: usize) -> Option<String> {
    let old = knowledge().numbered("old", number)?;
    let error = &knowledge().errors[old];
    Some(match old == taken {
        true => format!("{number} is this error's number in runtimes before CUDA 10.1"),
        false => format!("in runtimes before CUDA 10.1, {number} meant {}: {}", error.title(), error.meaning),
    })
}

fn others(first: &Mention, all: &[&Mention], sticky: bool) -> Vec<Other> {
    let mut others: Vec<Other> = Vec::new();
    for mention in all.iter().filter(|it| it.error != first.error || (it.error().is_xid() && it.number != first.number))
    {
        let (title, is_later) = (title(mention), mention.position > first.position);
        let is_separate = mention.error().is_xid() && mention.rank == Rank::Real;
        let is_weak = matches!(mention.rank, Rank::Vague | Rank::Echo);
        let echo = !is_separate && (is_weak || (sticky && (is_later || mention.rank != Rank::Mild)));
        if mention.rank != Rank::Blank && others.len() < MOST_OTHERS && others.iter().all(|other| other.title != title)
        {
            others.extend(mention.quote.as_ref().map(|quote| Other { title, line: quote.line, echo }));
        }
    }
    others
}

fn call(evidence: &Evidence, position: u64) -> Option<String> {
    let hits = evidence.hits("@call", position);
    let is_name = |name: &&str| {
        name.starts_with(char::is_lowercase) && name.contains(char::is_uppercase) && !name.contains("Error")
    };
    let near = hits.iter().take_while(|hit| hit.position.abs_diff(position) < CALL_REACH);
    near.filter_map(|hit| hit.value("call")).find(is_name).map(str::to_owned)
}

/// The line that a checking macro printed, or the last of the program's own frames in the traceback beside the error.
fn location(evidence: &Evidence, &Mention { position, process_rank, .. }: &Mention) -> Option<String> {
    let place = |hit: &Hit| {
        let file = words::file_name(hit.value("path_text").or(hit.value("path"))?);
        file.contains('.').then_some(format!("{file}:{}", hit.value("line")?))
    };
    let mut frames = evidence.hits("@frame", position);
    frames.retain(|frame| frame.process_rank == process_rank || frame.process_rank.is_none());
    let Some(nearest) = frames.first().map(|hit| hit.position).filter(|at| at.abs_diff(position) < TRACEBACK_REACH)
    else {
        let checks = evidence.hits("@check_macro", position);
        return checks.first().filter(|hit| hit.position.abs_diff(position) < CALL_REACH).and_then(|hit| place(hit));
    };
    frames.sort_by_key(|hit| hit.position);
    // A traceback comes before its error, unless the framework logged the error first.
    let before = frames.iter().map(|hit| hit.position).rfind(|&at| at < position && position - at < TRACEBACK_REACH);
    let together =
        |a: &&Hit, b: &&Hit| b.position - a.position < FRAME_GAP && (a.position < position) == (b.position < position);
    let traceback =
        frames.chunk_by(together).find(|run| run.iter().any(|hit| hit.position == before.unwrap_or(nearest)))?;
    let is_own = |path: &str| {
        let path = path.to_lowercase().replace('\\', "/");
        path.ends_with(".py")
            && !["-packages/", "/lib/python", "/lib/", "torchinductor_"].iter().any(|it| path.contains(it))
    };
    traceback.iter().rfind(|hit| hit.value("path_text").is_some_and(is_own)).and_then(|hit| place(hit))
}

fn no_failure(evidence: &Evidence, mut asides: Vec<&Mention>) -> Explanation {
    let mut explanation = Explanation::default();
    asides.sort_by_key(|aside| aside.error);
    asides.dedup_by_key(|aside| aside.error);
    for aside in asides {
        let line = aside.quote.as_ref().map(|quote| format!("line {}: ", quote.line)).unwrap_or_default();
        explanation.notes.push(format!("{line}{}", aside.error().meaning));
        let scope = Scope { evidence, position: aside.position, values: Vec::new() };
        explanation.help.extend(aside.error().step.and_then(|step| scope.fill(step)));
    }
    explanation
}
