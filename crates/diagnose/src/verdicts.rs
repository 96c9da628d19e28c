//! A run's findings, and how the program's fate settles the doubtful ones.

use crate::library;
use culprit_report::{Datum, Effect, Finding, Kind, Process, Severity, Topic};

/// A program that fails in a thousand different places gains nothing from a longer report.
const MOST_FINDINGS: usize = 1000;

#[derive(Clone, Debug)]
pub struct Verdict {
    pub finding: Finding,
    /// The program may cope with it: a warning, unless the program then fails. Otherwise its severity stands.
    pub is_doubtful: bool,
}

impl Verdict {
    pub fn settled(finding: Finding) -> Self {
        Self { finding, is_doubtful: false }
    }

    pub fn doubtful(finding: Finding) -> Self {
        Self { finding: finding.warning(), is_doubtful: true }
    }
}

/// What a finding has done to an earlier one of the same line, which has this number.
#[derive(Debug, PartialEq)]
pub enum Merge {
    Counted(usize),
    NowAnError(usize),
}

/// In the order in which they were found.
#[derive(Default)]
pub struct Verdicts {
    all: Vec<Verdict>,
    /// How many did not fit.
    pub dropped: u64,
}

impl Verdicts {
    /// Gives the verdict's number, and whether it is new. A call that fails again at the same line is not.
    pub fn add(&mut self, verdict: Verdict) -> Option<(usize, bool)> {
        let same = |old: &Verdict| {
            let (old, new) = (&old.finding, &verdict.finding);
            let located = new.details.call.as_ref().is_some_and(|call| call.location.is_some());
            old.kind == new.kind
                && new.details.call.is_some()
                && (&old.details.call, &old.details.process) == (&new.details.call, &new.details.process)
                && (located || old.message == new.message)
        };
        // Where CUDA cannot be used at all, every call fails of the one cause. It is as grave as the gravest of them.
        let same_setup = |old: &Verdict| {
            let (old, new) = (&old.finding, &verdict.finding);
            [&old.kind, &new.kind] == [&Kind::Setup; 2]
                && (&old.message, &old.details.process) == (&new.message, &new.details.process)
        };
        if let Some(number) = self.all.iter().position(same_setup)
            && self.all[number].is_doubtful
            && !verdict.is_doubtful
        {
            self.all[number] = verdict;
            return Some((number, true));
        }
        if let Some(number) = self.all.iter().position(|old| same(old) || same_setup(old)) {
            self.repeat(number);
            return Some((number, false));
        }
        if self.all.len() >= MOST_FINDINGS {
            self.dropped += 1;
            return None;
        }
        Some((self.insert(verdict), true))
    }

    /// The number of a finding that says the same of the same line.
    pub fn number_of(&self, finding: &Finding) -> Option<usize> {
        let key = |it: &Finding| (it.kind.clone(), it.details.location.clone(), it.details.process.clone());
        self.all.iter().position(|old| old.finding.message == finding.message && key(&old.finding) == key(finding))
    }

    /// Adds a verdict that must not be merged or dropped, and gives its number.
    pub fn insert(&mut self, verdict: Verdict) -> usize {
        self.all.push(verdict);
        self.all.len() - 1
    }

    /// The copies of a line, and its read and its write, are one finding. Absent if this one is new.
    pub fn merge(&mut self, finding: &Finding) -> Option<Merge> {
        let number = self.of_same_site(finding)?;
        let old = self.finding(number);
        if (&old.severity, &finding.severity) == (&Severity::Warning, &Severity::Error) {
            old.clone_from(finding);
            return Some(Merge::NowAnError(number));
        }
        let is =
            |it: &Finding, operation| it.details.access.as_ref().is_some_and(|access| access.operation == operation);
        let note = "it wrote there too".into();
        if is(old, "read") && is(finding, "write") && !old.details.notes.contains(&note) {
            old.details.notes.insert(0, note);
        }
        Some(Merge::Counted(number))
    }

    /// Folds an error into an earlier one that has the same line and buffer, or whose data it may come of, and gives
    /// that one's number. `is_independent` says that its index is known to come from no array.
    pub fn fold(&mut self, later: &Finding, is_independent: bool) -> Option<usize> {
        let number = self.all.iter().position(|earlier| follows(&earlier.finding, later, is_independent))?;
        let effect = Effect { message: later.message.clone(), location: later.details.location.clone() };
        let earlier = self.finding(number);
        if (&earlier.message, &earlier.details.location) != (&effect.message, &effect.location) {
            earlier.details.later.push(effect);
        }
        Some(number)
    }

    /// A model's first NaN or Inf soon spreads to all its tensors. Says whether this comes after that one.
    /// A warning stands as the first for other warnings only.
    pub fn fold_non_finite(&mut self, later: &Finding) -> bool {
        let is_pytorchs = match &later.details.kernel {
            Some(kernel) => library::is_pytorchs(kernel),
            None => later.details.operator.is_some(),
        };
        let may_follow = is_pytorchs || later.help.iter().any(|help| help.is(Topic::PassedOn));
        let is_first = |Verdict { finding: it, .. }: &Verdict| {
            may_follow
                && [&it.kind, &later.kind] == [&Kind::NonFinite; 2]
                && it.details.process == later.details.process
                && (it.severity == Severity::Error || later.severity != Severity::Error)
        };
        let Some(number) = self.all.iter().position(is_first) else { return false };
        let effect = Effect { message: later.message.clone(), location: later.details.location.clone() };
        let details = &mut self.finding(number).details;
        let is_new =
            details.location != effect.location && details.later.iter().all(|it| it.location != effect.location);
        if later.severity == Severity::Error && is_new {
            details.later.push(effect);
        }
        true
    }

    /// A line that has run the heap dry needs no warning about its leak.
    pub fn has_heap_run_dry_at(&self, leak: &Finding) -> bool {
        self.in_order().any(|it| it.kind == Kind::HeapExhausted && it.details.location == leak.details.location)
    }

    /// The number of a finding of the same kind, kernel, place and buffer.
    fn of_same_site(&self, finding: &Finding) -> Option<usize> {
        fn key(it: &Finding) -> impl PartialEq {
            let details = &it.details;
            let own_line = details.location.as_ref().filter(|site| details.stack.contains(site));
            let place = own_line.map_or(&details.stack[..], std::slice::from_ref);
            let buffer = details.buffer.as_ref().map(|buffer| (&buffer.name, &buffer.allocated));
            let kernel = details.kernel.as_ref().map(|kernel| &kernel.name);
            // Operators share their kernels.
            let operator = details.operator.as_ref().and_then(|operator| operator.stack.first());
            (&it.kind, &details.process, kernel, place, buffer, details.call.is_some(), operator)
        }
        self.all.iter().position(|old| key(&old.finding) == key(finding))
    }

    /// Makes a doubtful finding an error, and says whether it was not one before.
    pub fn promote(&mut self, number: usize) -> bool {
        let verdict = &mut self.all[number];
        verdict.is_doubtful = false;
        std::mem::replace(&mut verdict.finding.severity, Severity::Error) != Severity::Error
    }

    pub fn repeat(&mut self, number: usize) {
        let count = &mut self.all[number].finding.details.count;
        *count = Some(count.unwrap_or(1) + 1);
    }

    /// By number.
    pub fn in_order(&self) -> impl Iterator<Item = &Finding> {
        self.all.iter().map(|verdict| &verdict.finding)
    }

    pub fn errors_of(&self, process: &Process) -> Vec<usize> {
        let is_it = |it: &Finding| it.severity == Severity::Error && it.details.process.as_ref() == Some(process);
        (0..self.all.len()).filter(|number| is_it(&self.all[*number].finding)).collect()
    }

    pub fn finding(&mut self, number: usize) -> &mut Finding {
        &mut self.all[number].finding
    }

    /// The program has failed. In each process, the last doubtful failure is the one that it did not get over, unless
    /// a GPU fault explains its end. A null pointer does not: a failed allocation leads to one.
    /// Gives the findings that have become errors.
    pub fn program_failed(&mut self) -> Vec<Finding> {
        let (mut seen, mut promoted) = (Vec::new(), Vec::new());
        for verdict in self.all.iter_mut().rev() {
            let Finding { kind, details, severity, .. } = &mut verdict.finding;
            let is_fault = *severity == Severity::Error
                && details.call.is_none()
                && !matches!(kind, Kind::NullPointer | Kind::HostCrash | Kind::Setup);
            let is_doubtful = verdict.is_doubtful;
            if (is_fault || is_doubtful) && !seen.contains(&details.process) {
                seen.push(details.process.clone());
                *severity = Severity::Error;
                details.survivable = is_doubtful;
                promoted.extend(is_doubtful.then(|| verdict.finding.clone()));
            }
        }
        // Of a job's ranks, most fail only because one did.
        let standing = self.findings();
        promoted.retain(|it| {
            standing.iter().any(|kept| kept.severity == Severity::Error && kept.details.time == it.details.time)
        });
        promoted
    }

    /// Errors before warnings. Among errors the earlier is the likelier cause of the later.
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings: Vec<Finding> = self.all.iter().map(|verdict| verdict.finding.clone()).collect();
        findings.sort_by_key(|finding| finding.severity != Severity::Error);
        culprit_report::job::fold(&mut findings);
        findings
    }
}

fn follows(earlier: &Finding, later: &Finding, is_independent: bool) -> bool {
    let (old, new) = (&earlier.details, &later.details);
    let is_about_data = |it: &Finding| matches!(it.kind, Kind::OutOfBounds | Kind::DeviceAssert);
    if !is_about_data(earlier) || !is_about_data(later) || old.process != new.process {
        return false;
    }
    // A function that several of a framework's kernels call has one line in all of them.
    let [old_buffer, new_buffer] = [old, new].map(|it| it.buffer.as_ref().map(|buffer| &buffer.name));
    let has_axes = new.access.as_ref().is_some_and(|access| !access.index.is_empty());
    let is_frameworks = has_axes || new.launch.as_ref().is_some_and(|launch| launch.is_call);
    let is_same_line = is_frameworks && old_buffer == new_buffer && old.location == new.location;

    let is_shared =
        |datum: &Datum| new.came_from.iter().any(|it| it.array == datum.array && (it.is_outlier || is_frameworks));
    let shares_data = old.came_from.iter().filter(|it| it.is_outlier).any(is_shared);
    // An index that was computed from floats goes bad with a simulation's state, and then any array may be wrong.
    let is_state_bad = old.came_from.iter().any(|it| it.is_float() && (it.is_outlier || !it.is_argument))
        || old.notes.iter().any(|note| note.is(Topic::Runaway));
    is_same_line || shares_data || (is_frameworks && is_state_bad && !is_independent)
}

#[cfg(test)]
mod tests {
    use super::*;
    use culprit_report::Call;

    fn failed(kind: Kind, call: &str) -> Verdict {
        let mut finding = Finding::new(kind, call);
        finding.details.call = Some(Call { name: call.into(), ..Call::default() });
        Verdict::doubtful(finding)
    }

    fn after_failure(verdicts: Vec<Verdict>) -> Vec<(String, Severity)> {
        let mut all = Verdicts::default();
        verdicts.into_iter().for_each(|verdict| _ = all.add(verdict));
        all.program_failed();
        all.findings().into_iter().map(|finding| (finding.message, finding.severity)).collect()
    }

    #[test]
    fn a_line_is_one_finding_and_an_error_replaces_its_warning() {
        let access = |operation: &str| {
            let mut finding = Finding::new(Kind::OutOfBounds, operation);
            finding.details.access = Some(culprit_report::Access { operation: operation.into(), ..Default::default() });
            finding
        };
        let mut all = Verdicts::default();
        assert_eq!(all.merge(&access("read")), None);
        all.insert(Verdict::doubtful(access("read")));
        let merges = ["read", "write", "write"].map(|operation| all.merge(&access(operation)).unwrap());
        assert_eq!(merges, [Merge::NowAnError(0), Merge::Counted(0), Merge::Counted(0)]);
        assert_eq!(all.findings(), [access("read").note("it wrote there too")]);
    }

    #[test]
    fn only_the_last_doubtful_failure_is_blamed() {
        let findings = after_failure(vec![failed(Kind::ApiError, "probe"), failed(Kind::OutOfMemory, "malloc")]);
        assert_eq!(findings, [("malloc".into(), Severity::Error), ("probe".into(), Severity::Warning)]);
    }

    #[test]
    fn a_fault_explains_the_failure_unless_it_is_a_null_pointer() {
        let with = |kind| {
            after_failure(vec![failed(Kind::OutOfMemory, "malloc"), Verdict::settled(Finding::new(kind, "fault"))])
        };
        assert_eq!(with(Kind::DeviceAssert), [("fault".into(), Severity::Error), ("malloc".into(), Severity::Warning)]);
        assert_eq!(with(Kind::NullPointer), [("malloc".into(), Severity::Error), ("fault".into(), Severity::Error)]);
    }
}
