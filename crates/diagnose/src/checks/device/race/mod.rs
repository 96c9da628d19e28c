//! Two accesses of one launch that nothing orders.

mod advice;
mod pair;

use super::Reported;
use crate::Diagnoser;
use culprit_check_abi::{
    CommonScope, Conflict, ConflictingAccess, Operation, Owner, Problem, Race, RaceUsage, SiteTable,
};
use culprit_report::{Finding, Kind, Site, words};
use pair::{Pair, Side, Who, operation, spell};

impl Diagnoser<'_> {
    /// A mark keeps only the low bits of its site, so in a very large kernel there may be no telling which it is.
    fn conflicting_access_site(&self, seen: &Reported, other: &ConflictingAccess, usage: RaceUsage) -> Option<u32> {
        let first = seen.site_tables.first_site(seen.report.site)?;
        let is_plain = matches!(usage, RaceUsage::Read | RaceUsage::Write);
        let fits = |&number: &u32| {
            let site = number.checked_sub(1).map(|index| &seen.site_table.sites[index as usize]);
            site.is_some_and(|site| !is_plain || [operation(usage), Operation::Call].contains(&site.operation))
        };
        let mut fitting = (other.site..=seen.site_table.sites.len() as u32)
            .step_by(culprit_check_abi::MARK_SITES as usize)
            .filter(fits);
        let (site, line) = (first + fitting.next()?, |site| self.device_site(seen.site_tables, site));
        fitting.all(|other| line(first + other) == line(site)).then_some(site)
    }

    fn side(&self, seen: &Reported, usage: RaceUsage, site: Option<u32>, who: Option<Who>) -> Side {
        let tables = seen.site_tables;
        Side {
            usage,
            stack: site.map(|site| self.device_frames(tables, site)).unwrap_or_default(),
            line: site.and_then(|site| self.device_site(tables, site)),
            who,
            purpose: site.and_then(|site| tables.site(site)?.1.purpose),
            surroundings: site.and_then(|site| tables.surroundings(site)),
        }
    }

    /// `stack` is that of the later access, and becomes that of the one that the finding is shown at.
    pub(super) fn data_race(&self, seen: &Reported, stack: &mut Vec<Site>, race: Race) -> Option<Finding> {
        let report = seen.report;
        let blamed = if report.caller == 0 { report.site } else { report.caller };
        let later = self.side(seen, race.usage, Some(blamed), Some((report.block, report.thread)));
        let later = Side { stack: stack.clone(), line: self.reported_line(seen), ..later };
        let site = race.other.as_ref().and_then(|other| self.conflicting_access_site(seen, other, race.other_usage));
        let earlier = self.side(seen, race.other_usage, site, race.other.map(|other| (other.block, other.thread)));
        let is_shared = seen.bounds().owner() == Owner::Shared;
        let mut pair = Pair { race, earlier, later, is_shared };

        // Cooperative groups, for one, have all of a warp's lanes store a result that one could.
        let may_be_equal = matches!(race.conflict, Conflict::SameValue | Conflict::Uncompared);
        let is_doubtful = report.problem == Problem::DoubtfulRace || race.common_scope == CommonScope::SameWarp;
        // Triton lays out shared memory by itself. The lanes that have summed the same terms, each in its own order, store
        // sums that differ in their rounding, and any of them will do.
        let is_one_store = site == Some(report.site) && [race.usage, race.other_usage] == [RaceUsage::Write; 2];
        let is_a_librarys = seen.prebuilt_by.is_some() || pair.is_read_by_library();
        if (seen.site_table.is_tritons && is_shared && is_one_store)
            || (may_be_equal && pair.later.is_a_librarys() && pair.earlier.is_a_librarys())
            || (seen.prebuilt_by.is_some() && (may_be_equal || (is_shared && is_doubtful)))
            || (is_a_librarys && pair.guard().is_some())
        {
            return None;
        }
        let changes_outcome = !is_a_librarys && pair.changes_outcome();
        if changes_outcome {
            pair.race.conflict = Conflict::Plain;
        }
        let (race, shown) = (pair.race, pair.shown());

        let referent = self.referent(seen).filter(|referent| referent.range.contains(&seen.address()));
        let referent = referent.map(|whole| whole.narrowed_to(seen.address()));
        let mut finding = self.about(seen, Kind::DataRace, "", referent.as_ref());
        finding.message = pair.message(&seen.subject, referent.as_ref().map_or("memory", |referent| &referent.words));
        let details = &mut finding.details;
        details.access.iter_mut().for_each(|access| access.operation = spell(shown.usage).0.into());
        details.notes.splice(0..0, pair.account().into_iter().map(Into::into));
        (details.block, details.thread) = shown.who.unzip();
        if let Some((block, thread)) = shown.who {
            let verb = ["read", "written", "updated"][operation(shown.usage) as usize];
            details.label += &format!(", {verb} {}", words::by_thread(thread, block));
        }
        *stack = shown.stack.clone();
        if let Some(library) = seen.prebuilt_by.as_ref().filter(|_| is_shared) {
            let note = format!("this is only a warning: the flaw is in {library}'s own code, and not in your program");
            return Some(
                finding
                    .warning()
                    .note(note)
                    .help(format!("if equal runs give different results, report it to {library}")),
            );
        } else if report.problem == Problem::DoubtfulRace && !changes_outcome {
            finding = finding.warning().note(format!("this is only a warning: {}", pair.doubt()));
        } else if seen.site_table.is_lifted
            && is_shared
            && race.common_scope == CommonScope::SameWarp
            && pair.may_count_on_lanes()
        {
            let doubt = "machine code does not say whether both are `volatile`, as in code that counts on lanes running in step";
            finding = finding.warning().note(format!("this is only a warning: {doubt}"));
        }
        if race.missing_wait.is_some() {
            return Some(finding.help(pair.advice()));
        }
        // Such a kernel's author writes loops, and no barriers.
        let label = seen.suspect.and_then(|suspect| suspect.node.kernel.labelled.as_ref());
        if label.is_some_and(|it| it.label.loops.is_some()) && !may_be_equal {
            return Some(finding.help(pair.advice_for_loop()));
        }
        let threads = pair.earlier.who.zip(pair.later.who).filter(|_| pair.guard().is_none());
        if let Some(unread) = threads.and_then(|(one, two)| unread_axes(seen.site_table, one, two)) {
            let mut help = format!("use {unread} in the index, or launch with a size of 1 there");
            help.extend(pair.atomic_advice().map(|atomic| format!("; if all are meant to update it, {atomic}")));
            let note = format!("the two differ only in {unread}, which the kernel never reads");
            return Some(finding.note(note).help(help));
        }
        Some(finding.help(pair.advice()))
    }
}

/// The axes along which two threads differ, if the kernel shares its work out along others only. They do the same work.
fn unread_axes(site_table: &SiteTable, one: Who, two: Who) -> Option<String> {
    let indices = [("threadIdx", one.1, two.1), ("blockIdx", one.0, two.0)].into_iter().zip(site_table.reads_index);
    let mut unread = Vec::new();
    for ((name, one, two), reads) in indices {
        for axis in (0..3).filter(|&axis| one[axis] != two[axis]) {
            unread.push((!reads[axis]).then(|| format!("{name}.{}", ["x", "y", "z"][axis]))?);
        }
    }
    (!unread.is_empty() && site_table.reads_index.as_flattened().contains(&true)).then(|| unread.join(" and "))
}
