//! Whether a finding may come of the zero that a refused load gave.

use super::SiteTables;
use crate::{Diagnoser, Incident};
use culprit_check_abi::{DeviceReport, LoadDependencies, Problem};
use culprit_report::{Finding, Kind};
use std::collections::HashSet;

impl SiteTables {
    fn dependencies(&self, site: u32) -> LoadDependencies {
        let known = || self.site(site)?.0.dependencies.get((site - self.first_site(site)? - 1) as usize);
        known().copied().unwrap_or_default()
    }

    pub fn is_refused_load(&self, report: &DeviceReport) -> bool {
        matches!(report.problem, Problem::BadAccess | Problem::Misaligned | Problem::DeadTexture)
            && self.dependencies(report.site).own != 0
    }

    /// Whether it is a refused load on whose value the kernel may branch.
    pub fn steers(&self, report: &DeviceReport) -> bool {
        self.is_refused_load(report) && self.dependencies(report.site).steers
    }

    /// Within one launch. `finding` is what `later` would be reported as.
    pub fn may_come_of(&self, later: &DeviceReport, finding: &Finding, earlier: &DeviceReport) -> bool {
        if later.launch_id != earlier.launch_id
            || !self.is_refused_load(earlier)
            || (later.site, later.problem) == (earlier.site, earlier.problem)
        {
            return false;
        }
        let (inputs, own) = (self.dependencies(later.site).inputs, self.dependencies(earlier.site).own);
        let function = |site| self.site(site).and_then(|(_, site)| site.frames.last()).map(|frame| &frame.function);
        let is_direct = inputs & own != 0 && function(later.site) == function(earlier.site);
        // Of each site's threads only one is known, so the counts must do for the others.
        let is_same_thread = (later.block, later.thread) == (earlier.block, earlier.thread);
        let could_be_theirs = (is_same_thread || earlier.count > 1) && later.count <= earlier.count;
        match later.problem {
            _ if finding.kind == Kind::NullPointer => {
                let is_argument =
                    finding.details.access.as_ref().is_some_and(|access| access.argument_offset.is_some());
                !is_argument && earlier.access.bytes >= 8
            }
            // A function's arguments do not count here, or a helper's second bad call would pass for an echo of its
            // first.
            Problem::BadAccess | Problem::Misaligned | Problem::Unwritten | Problem::Race | Problem::DoubtfulRace => {
                is_direct && could_be_theirs
            }
            Problem::NonFinite => {
                (is_direct && (could_be_theirs || Self::is_nan_from_zero(later)))
                    || (inputs & LoadDependencies::ELSEWHERE != 0 && is_same_thread)
            }
            Problem::Trap | Problem::StackOverflow | Problem::Divergence | Problem::DoubtfulDivergence => {
                let is_their_barrier = later.block == earlier.block && finding.kind == Kind::BarrierDivergence;
                self.steers(earlier) && (is_same_thread || earlier.count > 1 || is_their_barrier)
            }
            _ => false,
        }
    }

    /// For an assert that failed in the same launch.
    pub fn may_have_failed_assert(&self, report: &DeviceReport, assert: &Finding) -> bool {
        let is_same_thread = (assert.details.block, assert.details.thread) == (Some(report.block), Some(report.thread));
        self.steers(report) && (is_same_thread || report.count > 1)
    }
}

impl Diagnoser<'_> {
    /// Whether the launches of two device reports were given a buffer in common.
    pub fn share_buffers(&self, first: &Incident, second: &Incident) -> bool {
        let [first, second] = [first, second].map(|incident| {
            let pointers = self.suspects(incident, None, None).into_iter().flat_map(|suspect| suspect.pointers);
            pointers.filter_map(|pointer| Some(pointer.target.buffer()?.number)).collect::<HashSet<u64>>()
        });
        !first.is_disjoint(&second)
    }

    /// Whether the launch of a device report may be the one that has faulted.
    pub fn is_suspect(&self, reported: &Incident, fault: &Incident) -> bool {
        let suspects = self.suspects(fault, self.faults(fault).first(), None);
        let is_suspect = |launch| suspects.iter().any(|it| (it.times().0..=it.times().1).contains(launch));
        reported.launches.iter().flatten().any(is_suspect)
    }
}
