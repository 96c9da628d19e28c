//! Under `check`, what comes of an earlier finding is no finding of its own. A refused load gives zero, which can lead
//! to a null pointer, a bad index, a NaN or a failed assert. A full heap gives null.

use super::SiteTables;
use crate::Incident;
use culprit_check_abi::{DeviceReport, Owner, Problem, RecordId};
use culprit_report::{Finding, Kind, Unchecked};

/// A device report that has been read.
pub struct Taken {
    pub record: RecordId,
    pub report: DeviceReport,
    pub incident: Incident,
    pub disposition: Disposition,
}

/// What became of a device report. The numbers are those of findings.
#[derive(Clone, Copy, PartialEq)]
pub enum Disposition {
    Ignored,
    Suppressed,
    Counted(usize),
    Echo(usize),
}

impl Disposition {
    pub fn finding(self) -> Option<usize> {
        if let Self::Counted(number) | Self::Echo(number) = self { Some(number) } else { None }
    }
}

/// The finding of a full heap, which a null pointer makes an error.
#[derive(Debug, PartialEq)]
pub struct NullFromHeap {
    pub number: usize,
    /// Whether this null is the one that the heap gave.
    pub is_sure: bool,
    pub consequence: String,
}

#[derive(Debug, PartialEq)]
pub enum Cause {
    /// With a note for it.
    Finding(usize, Option<String>),
    Suppressed(Unchecked),
}

fn place_of(finding: &Finding) -> String {
    finding.details.location.as_ref().or(finding.details.stack.first()).map(|site| site.at()).unwrap_or_default()
}

fn account_of(finding: &Finding) -> String {
    format!("{} {}", finding.message, place_of(finding)).trim_end().into()
}

fn blame_the_zero(finding: &Finding) -> String {
    format!("the zero that culprit gave for this read may be why {}", account_of(finding))
}

/// `finding` is what `report` would be reported as. If it is not sure to come of the heap, it gets a note.
pub fn failed_malloc(earlier: &[Taken], report: &DeviceReport, finding: &mut Finding) -> Option<NullFromHeap> {
    let is_argument = finding.details.access.as_ref().is_some_and(|access| access.argument_offset.is_some());
    (finding.kind == Kind::NullPointer && !is_argument).then_some(())?;
    let (failed, number) = earlier.iter().rev().find_map(|it| match (it.report.problem, it.disposition) {
        (Problem::HeapExhausted, Disposition::Counted(number)) => Some((&it.report, number)),
        _ => None,
    })?;
    if report.access.bounds.owner() == Owner::FailedMalloc || failed.launch_id == report.launch_id {
        let consequence = format!("the null was then used {}", place_of(finding));
        return Some(NullFromHeap { number, is_sure: true, consequence });
    }
    finding.details.notes.push("before this, a `malloc` or `new` in a kernel returned null");
    Some(NullFromHeap { number, is_sure: false, consequence: "a null pointer was then used".into() })
}

/// `shares_buffers` says whether an earlier launch was given a buffer that this report's launch was given too.
pub fn refused_load(
    earlier: &[Taken],
    site_tables: &SiteTables,
    report: &DeviceReport,
    finding: &Finding,
    shares_buffers: impl Fn(&Incident) -> bool,
) -> Option<Cause> {
    let is_it = |earlier: &&Taken| {
        site_tables.may_come_of(report, finding, &earlier.report)
            || (SiteTables::is_nan_from_zero(report)
                && site_tables.is_refused_load(&earlier.report)
                && earlier.report.launch_id != report.launch_id
                && shares_buffers(&earlier.incident))
    };
    let is_own = |it: &&Taken| matches!(it.disposition, Disposition::Counted(_) | Disposition::Suppressed);
    Some(match earlier.iter().filter(is_own).find(is_it)?.disposition.finding() {
        Some(number) => Cause::Finding(number, (finding.kind != Kind::NullPointer).then(|| blame_the_zero(finding))),
        None => Cause::Suppressed(Unchecked::new(
            format!("whether it matters that {}", account_of(finding)),
            "that may come of the zero that culprit gave for a suppressed read",
        )),
    })
}

/// The finding that explains a fault already, with a note for it: the trap itself, or the refused load that an assert then
/// failed on. `is_running` says whether a launch may be the one that has faulted.
pub fn of_fault(
    earlier: &[Taken],
    site_tables: &SiteTables,
    fault: &Finding,
    is_running: impl Fn(&Incident) -> bool,
) -> Option<(usize, Option<String>)> {
    let mut earlier = earlier.iter().filter(|it| is_running(&it.incident));
    let cause = match fault.kind {
        Kind::KernelFault => earlier.find(|it| it.report.problem == Problem::Trap)?,
        Kind::DeviceAssert => earlier.find(|it| site_tables.may_have_failed_assert(&it.report, fault))?,
        _ => return None,
    };
    Some((cause.disposition.finding()?, (fault.kind == Kind::DeviceAssert).then(|| blame_the_zero(fault))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use culprit_check_abi::{LoadDependencies, Site, SiteTable};

    fn report(problem: Problem, site: u32, launch_id: u32) -> DeviceReport {
        let ((access, detail), [block, thread]) = (problem.decode(0, [0; 8]).unwrap(), [[0; 3]; 2]);
        DeviceReport { problem, site, caller: 0, launch_id, block, thread, count: 1, access, detail }
    }

    fn taken(problem: Problem, disposition: Disposition) -> [Taken; 1] {
        [Taken { record: (0, 0), report: report(problem, 1, 7), incident: Incident::default(), disposition }]
    }

    #[test]
    fn a_null_is_the_heaps_only_in_the_launch_that_ran_it_dry() {
        let earlier = taken(Problem::HeapExhausted, Disposition::Counted(3));
        let judge = |kind, launch| {
            let mut finding = Finding::new(kind, "");
            let cause = failed_malloc(&earlier, &report(Problem::BadAccess, 2, launch), &mut finding)?;
            Some((cause.number, cause.is_sure, finding.details.notes.len()))
        };
        assert_eq!(
            [judge(Kind::NullPointer, 7), judge(Kind::NullPointer, 8)],
            [Some((3, true, 0)), Some((3, false, 1))]
        );
        assert_eq!(judge(Kind::OutOfBounds, 7), None);
    }

    #[test]
    fn only_an_index_that_a_refused_load_gave_is_its_echo() {
        let dependencies =
            [(1, 0), (0, 1), (0, 0)].map(|(own, inputs)| LoadDependencies { own, inputs, steers: false });
        let mut tables = SiteTables::default();
        tables.add(SiteTable {
            sites: vec![Site::default(); 3],
            dependencies: dependencies.into(),
            ..Default::default()
        });
        let judge = |disposition, site, launch| {
            let (later, finding) =
                (report(Problem::BadAccess, site, launch), Finding::new(Kind::OutOfBounds, "it wrote"));
            refused_load(&taken(Problem::BadAccess, disposition), &tables, &later, &finding, |_| true)
        };
        let first = Disposition::Counted(0);
        assert!(matches!(judge(first, 2, 7), Some(Cause::Finding(0, Some(_)))));
        assert!(matches!(judge(Disposition::Suppressed, 2, 7), Some(Cause::Suppressed(_))));
        assert_eq!([judge(first, 3, 7), judge(first, 2, 8)], [None, None]);
    }
}
