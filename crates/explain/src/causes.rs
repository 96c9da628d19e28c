//! Ranks an error's causes by the clues in the log.

use crate::evidence::{Evidence, Hit, Mention};
use crate::knowledge::{self, Rank, knowledge};
use crate::template::Scope;
use crate::{Blame, Cause, Confidence, value};

/// A cause of this weight settles the matter, and causes with nothing to show for themselves are left out.
const SETTLED: u32 = 90;
const HINT: u32 = 12;
/// A clue this close to the error, in squeezed bytes, counts for more.
const BESIDE: u64 = 200;
/// How far behind the best a cause may be, and still be worth reading.
const MARGIN: u32 = 25;
const MOST_CAUSES: usize = 4;
const MOST_CLUES: usize = 4;
/// The weight of a log's Xid, by whether it blames the machine.
const MACHINE_XID: u32 = 97;
const OTHER_XID: u32 = 55;

pub fn rank(evidence: &Evidence, first: &Mention) -> Vec<Cause> {
    let applies = |(_, cause): &(_, &knowledge::Cause)| first.error().is_among(&cause.errors);
    let known = knowledge().causes.iter().filter(applies);
    let mut weighed: Vec<_> = known.filter_map(|(id, cause)| weigh(id, cause, evidence, first.position)).collect();
    if first.error().is_among(&["@machine".into()]) {
        let mut xids: Vec<_> = evidence.mentions.iter().filter(|it| it.error().is_xid()).collect();
        xids.retain(|xid| xid.rank == Rank::Real && xid.error().step.is_some());
        let weight = |xid: &Mention| if xid.error().blame == Blame::Program { OTHER_XID } else { MACHINE_XID };
        weighed.extend(xids.into_iter().map(|xid| (weight(xid), from_table(evidence, xid))));
    }
    if first.error().step.is_some() && weighed.iter().all(|(_, cause)| cause.id != first.error().name) {
        let has_rivals = weighed.iter().any(|(_, cause)| cause.confidence != Confidence::Possible);
        weighed.push((if has_rivals { 0 } else { 50 }, from_table(evidence, first)));
    }
    weighed.sort_by_key(|(weight, _)| std::cmp::Reverse(*weight));
    let best = weighed.first().map_or(0, |(weight, _)| *weight);
    weighed.retain(|(weight, cause)| {
        weight + MARGIN >= best && (best < SETTLED || (cause.confidence != Confidence::Possible && weight + 5 >= best))
    });
    weighed.into_iter().map(|(_, cause)| cause).take(MOST_CAUSES).collect()
}

/// The error's own meaning, as a cause.
fn from_table(evidence: &Evidence, mention: &Mention) -> Cause {
    let (error, scope) = (mention.error(), Scope { evidence, position: mention.position, values: Vec::new() });
    let xid = mention.number.filter(|_| error.is_xid()).map(|number| format!(" (Xid {number})")).unwrap_or_default();
    Cause {
        id: error.name.into(),
        table_meaning: Some(error.meaning),
        message: format!("{}{xid}", error.meaning),
        blame: error.blame,
        confidence: Confidence::Shown,
        clues: mention.quote.iter().cloned().collect(),
        help: error.step.and_then(|step| scope.fill(step)).into_iter().collect(),
    }
}

fn weigh<'e>(id: &str, cause: &knowledge::Cause, evidence: &'e Evidence, position: u64) -> Option<(u32, Cause)> {
    cause.when.iter().all(|condition| evidence.holds(condition)).then_some(())?;
    let needed: Vec<_> = cause.when.iter().filter(|condition| !condition.starts_with('!')).collect();
    let nearest = |clue: &String| evidence.hits(clue, position).first().copied();
    let hints: Vec<&Hit> = cause.hints.iter().filter_map(nearest).collect();
    let candidates = needed.first().map(|clue| evidence.hits(clue, position)).unwrap_or_default();
    let with = |first: Option<&'e Hit>| {
        let others = needed.iter().skip(1).filter_map(|clue| nearest(clue)).chain(hints.iter().copied());
        let hits: Vec<&Hit> = first.into_iter().chain(others).chain(cause.details.iter().filter_map(nearest)).collect();
        let quotes: Vec<_> = hits.iter().map(|hit| hit.quote.clone()).collect();
        let mut values: Vec<_> = hits.iter().flat_map(|hit| hit.values.clone()).collect();
        let repeats = candidates.iter().filter(|hit| first.is_some_and(|first| first.values == hit.values)).count();
        values.push(("repeats".into(), repeats.to_string()));
        let scope = Scope { evidence, position, values };
        let passes = |test: &String| value::compare(test, |name| scope.number(name)) == Some(true);
        cause.test.iter().all(passes).then_some((scope, quotes))
    };
    // The tests are tried with each hit of the first clue.
    let (scope, mut clues) =
        if needed.is_empty() { with(None) } else { candidates.iter().find_map(|hit| with(Some(hit))) }?;
    clues.truncate(MOST_CLUES);
    clues.sort_by_key(|quote| quote.line);
    clues.dedup_by_key(|quote| quote.line);

    let is_settled = cause.weight >= SETTLED;
    let is_beside = candidates.first().is_some_and(|hit| hit.position.abs_diff(position) < BESIDE);
    let bonus = HINT * hints.len() as u32 + if is_beside { HINT / 2 } else { 0 };
    let weight = if is_settled { cause.weight } else { (cause.weight + bonus).min(SETTLED - 1) };
    let confidence = match is_settled {
        true => Confidence::Shown,
        false if needed.is_empty() && hints.is_empty() => Confidence::Possible,
        false => Confidence::Likely,
    };
    let help = cause.fix.iter().chain(&cause.steps).filter_map(|step| scope.fill(step)).collect();
    let message = scope.fill(&cause.why)?;
    Some((weight, Cause { id: id.into(), message, blame: cause.blame, confidence, clues, help, table_meaning: None }))
}
