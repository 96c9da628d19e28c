//! Puts a job's first real fault on top, and folds into it what the other ranks only suffered from it.

use super::{Echo, ranks};
use crate::{Finding, Kind, Process, Severity};
use std::collections::BTreeMap;

/// In seconds: how far two hosts' clocks may differ, and how late a fault may be noticed.
const CLOCK_SKEW: f64 = 2.0;

/// Leaves findings alone unless they are of several ranks.
pub fn fold(findings: &mut Vec<Finding>) {
    if findings.iter().any(|finding| rank(finding) != rank(&findings[0])) && findings.iter().all(|f| rank(f).is_some())
    {
        order(findings, |_| None);
        let echoes = take_echoes(findings);
        attach(&mut findings[0], echoes);
    }
}

pub(super) fn rank(finding: &Finding) -> Option<u32> {
    finding.details.process.as_ref()?.rank
}

pub(super) fn time(finding: &Finding) -> f64 {
    finding.details.time.unwrap_or(f64::INFINITY)
}

/// Whether something at time `then` can have followed from `cause`.
pub(super) fn may_follow(cause: &Finding, then: f64) -> bool {
    cause.details.time.is_none_or(|caused| then >= caused - CLOCK_SKEW)
}

/// Equal for one bug in several ranks. Messages differ with the data, so they count only where there is no line.
pub(super) fn likeness(finding: &Finding) -> impl std::hash::Hash + Eq + use<> {
    let details = &finding.details;
    let line = details.location.as_ref().map(|site| (site.file.clone(), site.line));
    let message = line.is_none().then(|| finding.message.clone());
    (finding.kind.clone(), details.kernel.as_ref().map(|kernel| kernel.name.clone()), line, message)
}

/// What the finding amounts to, if it is what happens to a healthy rank when a peer fails.
fn as_echo(finding: &Finding) -> Option<&'static str> {
    let details = &finding.details;
    let libraries = [details.kernel.as_ref().map(|k| &k.library), details.call.as_ref().map(|call| &call.library)];
    let communicates = libraries.into_iter().flatten().flatten().any(|library| library == "NCCL");
    match finding.kind {
        Kind::HostCrash if details.signal.as_deref() == Some("SIGABRT") => Some("aborted"),
        Kind::Hang if communicates => Some("waited in an NCCL kernel"),
        Kind::Hang if details.launch.is_none() && details.candidates.is_empty() => Some("waited on the host"),
        Kind::ApiError if communicates => Some("had a call fail inside NCCL"),
        _ => None,
    }
}

/// Puts the root cause first. `ended` says when a process ended, if that is known.
pub(super) fn order(findings: &mut [Finding], ended: impl Fn(&Process) -> Option<f64>) {
    let is_error = |finding: &Finding| finding.severity == Severity::Error;
    let real = || findings.iter().filter(|finding| is_error(finding) && as_echo(finding).is_none());
    // When a job fails, every rank's last warning looks like its cause of death. The first rank to go was not
    // dragged down, and failing that, the warning that came last is the one that the job did not get over.
    let end = |finding: &Finding| finding.details.process.as_ref().and_then(&ended).unwrap_or(f64::INFINITY);
    let certain = real().filter(|finding| !finding.details.survivable).map(time).min_by(f64::total_cmp);
    let fatal = real()
        .filter(|finding| finding.details.survivable && certain.is_none_or(|first| end(finding) < first))
        .min_by(|a, b| end(a).total_cmp(&end(b)).then(time(b).total_cmp(&time(a))))
        .map(likeness);
    let faulted: Vec<_> = real().filter(|finding| !finding.details.survivable).map(rank).collect();
    for finding in findings.iter_mut().filter(|finding| finding.details.survivable && as_echo(finding).is_none()) {
        if fatal.as_ref() != Some(&likeness(finding)) && !faulted.contains(&rank(finding)) {
            finding.severity = Severity::Warning;
        }
    }
    // An abort is the cause only when it came clearly before every real fault. Waiting never is.
    let weighed = |finding: &Finding| match as_echo(finding) {
        Some(_) if finding.kind == Kind::Hang => f64::INFINITY,
        Some(_) => time(finding) + CLOCK_SKEW,
        None => time(finding).min(f64::MAX),
    };
    findings.sort_by(|a, b| is_error(b).cmp(&is_error(a)).then(weighed(a).total_cmp(&weighed(b))));
}

/// Takes out what the first finding explains in other ranks.
pub(super) fn take_echoes(findings: &mut Vec<Finding>) -> Vec<Echo> {
    let Some(cause) = findings.first().filter(|first| first.severity == Severity::Error).cloned() else {
        return Vec::new();
    };
    let mut echoes = Vec::new();
    findings.retain(|finding| {
        let follows = finding.kind == Kind::Hang || may_follow(&cause, time(finding));
        let echo = as_echo(finding).filter(|_| follows && rank(finding) != rank(&cause));
        let process = || finding.details.process.clone().unwrap_or_default();
        echoes.extend(echo.map(|what| Echo { process: process(), what: what.into() }));
        echo.is_none()
    });
    echoes
}

pub(super) fn attach(cause: &mut Finding, echoes: Vec<Echo>) {
    let mut groups: BTreeMap<&str, Vec<u32>> = BTreeMap::new();
    for echo in &echoes {
        groups.entry(&echo.what).or_default().extend(echo.process.rank);
    }
    for (what, numbers) in groups {
        cause.details.notes.push(format!("{} then {what}, probably only because of this", ranks(numbers)));
    }
    cause.details.echoes.extend(echoes);
}
