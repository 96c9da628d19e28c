//! One report from the reports of a job's ranks.

use super::fold::{attach, likeness, may_follow, order, rank, take_echoes};
use super::{Echo, Rank, failure, ranks};
use crate::{Finding, Process, Report, Severity, Unchecked};
use std::collections::{BTreeMap, HashMap, HashSet};

/// A job's gaps are mostly the same few, but for a process id in each.
const MOST_GAPS: usize = 50;

pub struct Member {
    /// The name of the rank's subfolder.
    pub folder: String,
    pub number: u32,
    /// Or why it cannot be read.
    pub report: Result<Report, String>,
}

struct Part {
    folder: String,
    number: u32,
    rank: Rank,
    report: Report,
}

pub fn merge(members: Vec<Member>) -> Report {
    let (mut parts, mut gaps) = (Vec::new(), Vec::new());
    for Member { folder, number, report } in members {
        match report {
            Ok(mut report) => {
                let mut rank = report.rank.take().unwrap_or_default();
                rank.process.rank = Some(number);
                for finding in &mut report.findings {
                    finding.details.process.get_or_insert_with(|| rank.process.clone()).rank.get_or_insert(number);
                    finding.details.replay.iter_mut().for_each(|file| *file = format!("{folder}/{file}"));
                }
                gaps.extend(std::mem::take(&mut report.unchecked).into_iter().map(|gap| (gap, number)));
                parts.push(Part { folder, number, rank, report });
            }
            Err(why) => gaps.push((Unchecked::new("everything", format!("its report cannot be read: {why}")), number)),
        }
    }
    parts.sort_by_key(|part| part.number);

    // A rank may itself be a tree of processes with ranks of their own, as under `srun culprit run -- torchrun`.
    let (mut findings, mut owners) = (Vec::new(), HashMap::new());
    for (index, part) in parts.iter_mut().enumerate() {
        for finding in std::mem::take(&mut part.report.findings) {
            owners.insert(finding.details.process.clone().unwrap_or_default(), index);
            findings.push(finding);
        }
    }
    let owner = |process: &Process| owners.get(process).copied();
    let owner_of = |finding: &Finding| owner(finding.details.process.as_ref()?);
    order(&mut findings, |process| Some(&parts[owner(process)?].rank).filter(|rank| !rank.stopped)?.ended);
    let mut echoes = take_echoes(&mut findings);
    let errors = findings.iter().filter(|finding| finding.severity == Severity::Error);
    let explained: HashSet<usize> =
        errors.filter_map(owner_of).chain(echoes.iter().filter_map(|echo| owner(&echo.process))).collect();
    let mut merged = Report { findings: join_alike(findings), unchecked: join_gaps(gaps, &parts), ..Report::default() };

    let mut failed: Vec<(&Part, String)> = (parts.iter().enumerate())
        .filter(|(index, _)| !explained.contains(index))
        .filter_map(|(_, part)| Some((part, failure(part.report.exit, part.rank.stopped)?)))
        .collect();
    if let Some(cause) = merged.findings.first_mut().filter(|first| first.severity == Severity::Error) {
        let later = failed.extract_if(.., |(part, _)| part.rank.ended.is_none_or(|ended| may_follow(cause, ended)));
        echoes.extend(later.map(|(part, what)| Echo { process: part.rank.process.clone(), what }));
        attach(cause, echoes);
    }
    merged.unchecked.extend(unexplained(&failed));
    merged.coverage = parts.iter().filter_map(|part| part.report.coverage).reduce(|all, one| crate::Coverage {
        launches: all.launches.saturating_add(one.launches),
        checked: all.checked.saturating_add(one.checked),
        inconclusive: all.inconclusive || one.inconclusive,
    });
    let limits: std::collections::BTreeSet<&String> = parts.iter().flat_map(|part| &part.report.limits).collect();
    merged.limits = limits.into_iter().take(MOST_GAPS).cloned().collect();

    let shown: Vec<usize> = merged.findings.iter().filter_map(owner_of).collect();
    if let Some(Part { report, .. }) = parts.get(shown.first().copied().unwrap_or_default()) {
        (merged.command, merged.device, merged.exit) = (report.command.clone(), report.device.clone(), report.exit);
    }
    let mut watched: Vec<usize> = shown.clone();
    watched.dedup();
    merged.ranges = watched.into_iter().flat_map(|index| std::mem::take(&mut parts[index].report.ranges)).collect();
    take_arrays(&mut merged, &mut parts, shown);
    merged
}

/// Keeps the first of the findings that several ranks share.
fn join_alike(findings: Vec<Finding>) -> Vec<Finding> {
    let (mut joined, mut places) = (Vec::<Finding>::new(), HashMap::new());
    for finding in findings {
        let place = *places.entry((likeness(&finding), finding.severity.clone())).or_insert(joined.len());
        match joined.get_mut(place) {
            Some(first) if rank(first) != rank(&finding) => first.details.also_in.extend(finding.details.process),
            _ => joined.push(finding),
        }
    }
    for details in joined.iter_mut().map(|finding| &mut finding.details).filter(|details| !details.also_in.is_empty()) {
        let others = ranks(details.also_in.iter().filter_map(|process| process.rank));
        details.notes.push(format!("the same happened in {others}"));
    }
    joined
}

fn join_gaps(gaps: Vec<(Unchecked, u32)>, parts: &[Part]) -> Vec<Unchecked> {
    let present: HashSet<u32> = gaps.iter().map(|(_, number)| *number).chain(parts.iter().map(|p| p.number)).collect();
    let mut groups: BTreeMap<Unchecked, Vec<u32>> = BTreeMap::new();
    for (gap, number) in gaps {
        groups.entry(gap).or_default().push(number);
    }
    let more = groups.len().saturating_sub(MOST_GAPS);
    let describe =
        |(gap, numbers): (Unchecked, _)| Unchecked { what: format!("{}, in {}", gap.what, ranks(numbers)), ..gap };
    let mut joined: Vec<Unchecked> = groups.into_iter().take(MOST_GAPS).map(describe).collect();
    joined
        .extend((more > 0).then(|| Unchecked::new(format!("{more} more things"), "each rank's report lists its own")));

    const LARGEST_JOB: u32 = 1 << 20;
    let size = parts.iter().filter_map(|part| part.rank.size).max().unwrap_or(0).min(LARGEST_JOB);
    let missing: Vec<u32> = (0..size).filter(|number| !present.contains(number)).collect();
    if !missing.is_empty() {
        let why = "there is no report: without --out only a rank with an error leaves one, and --out must be on a \
                   file system that all hosts share";
        joined.push(Unchecked::new(ranks(missing), why));
    }
    joined
}

/// Of the ranks whose failure no finding explains, names the one to look at: the first that was not told to stop.
fn unexplained(failed: &[(&Part, String)]) -> Option<Unchecked> {
    let key = |part: &Part| (part.rank.stopped, part.rank.ended.unwrap_or(f64::INFINITY));
    let (first, how) =
        failed.iter().min_by(|(a, _), (b, _)| key(a).partial_cmp(&key(b)).unwrap_or(std::cmp::Ordering::Equal))?;
    let rest = failed.iter().map(|(part, _)| part.number).filter(|number| *number != first.number);
    let others = if failed.len() > 1 { format!(" before {}", ranks(rest)) } else { String::new() };
    let why = format!("it failed{others}, with no CUDA error; look at its own output");
    Some(Unchecked::new(format!("why rank {} on {} {how}", first.number, first.rank.process.host), why))
}

/// Lists the arrays of the ranks whose findings are shown. The others' stay in their own reports.
fn take_arrays(merged: &mut Report, parts: &mut [Part], mut shown: Vec<usize>) {
    let mut seen = HashSet::new();
    shown.retain(|index| !parts[*index].report.arrays.is_empty() && seen.insert(*index));
    for index in &shown {
        let Part { folder, report, .. } = &mut parts[*index];
        let prefix = if shown.len() > 1 { format!("{folder}/") } else { String::new() };
        let earlier = report.snapshots.iter_mut().flat_map(|snapshot| &mut snapshot.arrays);
        for array in report.arrays.iter_mut().chain(earlier) {
            (array.name, array.file) = (format!("{prefix}{}", array.name), format!("{folder}/{}", array.file));
        }
        report.unsaved.iter_mut().for_each(|array| array.name.insert_str(0, &prefix));
        merged.arrays.append(&mut report.arrays);
        merged.unsaved.append(&mut report.unsaved);
        merged.snapshots.append(&mut report.snapshots);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Exit, Kind};

    fn finding(kind: Kind, message: &str, time: f64, survivable: bool) -> Vec<Finding> {
        let mut finding = Finding::new(kind, message);
        finding.details.signal = (finding.kind == Kind::HostCrash).then(|| message.into());
        (finding.details.time, finding.details.survivable) = (Some(time), survivable);
        vec![finding]
    }

    /// Each rank's findings, and when it exited with status 1.
    fn merged(job: Vec<(Vec<Finding>, f64)>) -> Report {
        let member = |(number, (findings, ended)): (u32, _)| {
            let rank = Some(Rank { ended: Some(ended), ..Rank::default() });
            let report =
                Report { findings, rank, exit: Some(Exit { code: Some(1), signal: None }), ..Report::default() };
            Member { folder: format!("rank-{number}"), number, report: Ok(report) }
        };
        merge((0..).zip(job).map(member).collect())
    }

    fn outline(report: &Report) -> Vec<(&str, u32, &str)> {
        report.findings.iter().map(|each| (&*each.message, rank(each).unwrap(), each.severity.as_str())).collect()
    }

    #[test]
    fn a_fault_beats_an_abort_on_a_slow_clock_and_an_old_warning() {
        let report = merged(vec![
            (finding(Kind::HostCrash, "SIGABRT", 99.5, false), 99.6),
            (finding(Kind::OutOfMemory, "probe", 5.0, true), 102.0),
            (finding(Kind::OutOfBounds, "wild", 100.0, false), 101.0),
            (finding(Kind::OutOfBounds, "wild", 100.5, false), 101.0),
            (Vec::new(), 103.0),
        ]);
        assert_eq!(outline(&report), [("wild", 2, "error"), ("probe", 1, "warning")]);
        let details = &report.findings[0].details;
        assert_eq!(details.echoes.iter().map(|echo| echo.process.rank.unwrap()).collect::<Vec<_>>(), [0, 1, 4]);
        assert_eq!(details.also_in[0].rank, Some(3));
    }

    #[test]
    fn the_first_rank_to_die_of_its_warning_is_the_cause() {
        let report = merged(vec![
            (finding(Kind::ApiError, "probe", 1.0, true), 52.0),
            (finding(Kind::OutOfMemory, "full", 50.0, true), 51.0),
        ]);
        assert_eq!(outline(&report), [("full", 1, "error"), ("probe", 0, "warning")]);
    }

    #[test]
    fn a_rank_that_failed_long_before_the_fault_is_not_blamed_on_it() {
        let report = merged(vec![(Vec::new(), 10.0), (finding(Kind::OutOfBounds, "wild", 100.0, false), 101.0)]);
        assert!(report.findings[0].details.echoes.is_empty());
        assert!(report.unchecked[0].what.starts_with("why rank 0"), "{:?}", report.unchecked);
    }
}
