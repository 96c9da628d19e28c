//! Two threads of one launch whose accesses nothing orders.

use super::Reported;
use crate::Diagnoser;
use culprit_check_abi::{
    CommonScope, Conflict, ConflictingAccess, MissingSync, Operation, Owner, Problem, Race, RaceUsage, SiteTable,
};
use culprit_report::words::{self, triple};
use culprit_report::{Finding, Kind, Site};

fn operation(usage: RaceUsage) -> Operation {
    match usage {
        RaceUsage::Read | RaceUsage::VolatileRead | RaceUsage::Poll => Operation::Read,
        RaceUsage::Write | RaceUsage::VolatileWrite => Operation::Write,
        _ => Operation::Atomic,
    }
}

/// As a noun, and as what a thread did.
fn spell(usage: RaceUsage) -> (&'static str, &'static str) {
    match operation(usage) {
        Operation::Read => ("read", "read it"),
        Operation::Write => ("write", "wrote it"),
        _ => ("atomic", "updated it atomically"),
    }
}

/// A block, and a thread in it.
type Who = ([u32; 3], [u32; 3]);

/// One of the two accesses.
struct Side {
    usage: RaceUsage,
    /// Innermost first, and empty if its site is not known.
    stack: Vec<Site>,
    line: Option<Site>,
    who: Option<Who>,
}

impl Side {
    fn describe(&self) -> String {
        let who = self.who.map_or("another thread".into(), |(block, thread)| {
            format!("thread {} of block {}", triple(thread), triple(block))
        });
        let place = self.line.as_ref().filter(|it| it.line.is_some()).map(|it| format!(" {}", it.at()));
        format!("{who} {}{}", spell(self.usage).1, place.unwrap_or_default())
    }

    fn is_a_librarys(&self) -> bool {
        self.stack.first().and_then(|site| site.file.as_deref()).is_some_and(crate::library::is_header)
    }

    /// A race is shown at the same access whichever came first: the write, or the later line.
    fn weight(&self) -> impl Ord {
        let rank =
            [Operation::Read, Operation::Atomic, Operation::Write].iter().position(|it| *it == operation(self.usage));
        (!self.stack.is_empty(), rank, self.line.as_ref().map(|it| it.line))
    }
}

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

    /// `stack` is that of the later access, and becomes that of the one that the finding is shown at.
    pub(super) fn data_race(&self, seen: &Reported, stack: &mut Vec<Site>, race: Race) -> Option<Finding> {
        let report = seen.report;
        let line = self.reported_line(seen);
        let later = Side { usage: race.usage, stack: stack.clone(), line, who: Some((report.block, report.thread)) };
        let site = race.other.as_ref().and_then(|other| self.conflicting_access_site(seen, other, race.other_usage));
        let earlier = Side {
            usage: race.other_usage,
            stack: site.map(|site| self.device_frames(seen.site_tables, site)).unwrap_or_default(),
            line: site.and_then(|site| self.device_site(seen.site_tables, site)),
            who: race.other.as_ref().map(|other| (other.block, other.thread)),
        };
        // Cooperative groups, for one, have all of a warp's lanes store a result that one could.
        let may_be_equal = matches!(race.conflict, Conflict::SameValue | Conflict::Uncompared);
        let is_shared = seen.bounds().owner() == Owner::Shared;
        let is_doubtful = report.problem == Problem::DoubtfulRace || race.common_scope == CommonScope::SameWarp;
        // Triton lays out shared memory by itself. The lanes that have summed the same terms, each in its own order, store
        // sums that differ in their rounding, and any of them will do.
        let is_tritons = is_shared && self.referent(seen).is_some_and(|it| it.described.name == "global_smem");
        let is_one_store = site == Some(report.site) && [race.usage, race.other_usage] == [RaceUsage::Write; 2];
        if (is_tritons && is_one_store)
            || (may_be_equal && later.is_a_librarys() && earlier.is_a_librarys())
            || (seen.prebuilt_by.is_some() && (may_be_equal || (is_shared && is_doubtful)))
        {
            return None;
        }
        let shows_earlier = match race.missing_sync {
            MissingSync::Unacquired => false,
            MissingSync::OtherUnacquired => !earlier.stack.is_empty(),
            _ => earlier.weight() > later.weight(),
        };
        let (shown, other) = if shows_earlier { (&earlier, &later) } else { (&later, &earlier) };

        let referent = self.referent(seen).filter(|referent| referent.range.contains(&seen.address()));
        let referent = referent.map(|whole| whole.narrowed_to(seen.address()));
        let memory = referent.as_ref().map_or("memory", |referent| &referent.words);
        let threads = match race.common_scope {
            CommonScope::SameThread | CommonScope::SameWarp => "two threads of one warp",
            CommonScope::SameBlock => "two warps of one block",
            CommonScope::SameGrid => "two blocks",
        };
        let mut finding = self.about(seen, Kind::DataRace, "", referent.as_ref());
        finding.message = match (race.missing_sync, race.conflict) {
            (MissingSync::Unacquired | MissingSync::OtherUnacquired, _) => {
                format!("{} hands {memory} over between {threads} without an acquire fence", seen.subject)
            }
            (_, Conflict::SameValue) => format!("in {}, {threads} write the same value to {memory}", seen.subject),
            (_, Conflict::Uncompared) => format!("in {}, {threads} write to the same place in {memory}", seen.subject),
            _ => format!("in {}, {threads} race on {memory}", seen.subject),
        };
        let details = &mut finding.details;
        details.access.iter_mut().for_each(|access| access.operation = spell(shown.usage).0.into());
        let order = [format!("first, {}", earlier.describe()), format!("then, {}", later.describe())];
        details.notes.splice(0..0, order.map(Into::into));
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
        } else if report.problem == Problem::DoubtfulRace {
            finding = finding.warning().note(format!("this is only a warning: {}", doubt(&race)));
        } else if seen.site_table.is_lifted && is_shared && race.common_scope == CommonScope::SameWarp {
            let doubt = "machine code does not say whether both are `volatile`, as in code that counts on lanes running in step";
            finding = finding.warning().note(format!("this is only a warning: {doubt}"));
        }
        // Such a kernel's author writes loops, and no barriers.
        let label = seen.suspect.and_then(|suspect| suspect.node.kernel.labelled.as_ref());
        if label.is_some_and(|it| it.label.loops.is_some()) && !may_be_equal {
            let help = "a parallel loop's iterations run in any order: write to a second field, or update it with `+=` or an atomic";
            return Some(finding.help(help));
        }
        if let Some(unread) = shown.who.zip(other.who).and_then(|(one, two)| unread_axes(seen.site_table, one, two)) {
            let help = format!("use {unread} in the index, or launch with a size of 1 there");
            let note = format!("the two differ only in {unread}, which the kernel never reads");
            return Some(finding.note(note).help(help));
        }
        Some(finding.help(fix(&race, shown, other, is_shared)))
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

fn doubt(race: &Race) -> &'static str {
    match (race.missing_sync, race.conflict) {
        (MissingSync::Unacquired | MissingSync::OtherUnacquired, _) => {
            "a flag or lock orders them, but with no fence after it the access may be moved up, or read an old cache line"
        }
        (_, Conflict::SameValue) => "the values are equal, so their order does not matter",
        (_, Conflict::Uncompared) => {
            "culprit could not compare the two values; if they differ, either may be the one that stays"
        }
        (_, Conflict::Volatile) => "neither is a plain access, so the race may be meant; but `volatile` orders nothing",
        _ => "the read gets either the old value or the new one, which may be all that it needs",
    }
}

fn fix(race: &Race, shown: &Side, other: &Side, is_shared: bool) -> String {
    let number = |side: &Side| side.line.as_ref().and_then(|site| Some((site.file.clone()?, site.line?)));
    let between = match (number(shown), number(other)) {
        (Some(one), Some(two)) if one.0 == two.0 && one.1 != two.1 => {
            format!("between lines {} and {} of {}", one.1.min(two.1), one.1.max(two.1), words::file_name(&one.0))
        }
        _ => "between the two accesses".into(),
    };
    let usages = [shown, other].map(|side| operation(side.usage));
    let is_one_line = number(shown).is_some() && number(shown) == number(other);
    let fence = if race.common_scope == CommonScope::SameGrid { "__threadfence()" } else { "__threadfence_block()" };
    let barrier = match race.common_scope {
        CommonScope::SameWarp if is_shared => {
            format!("put __syncthreads() {between}, or __syncwarp() if only one warp shares it")
        }
        CommonScope::SameGrid => {
            "__syncthreads() does not order blocks: write to a second buffer, or split the kernel in two".into()
        }
        _ => format!("put __syncthreads() {between}"),
    };
    match (race.missing_sync, race.conflict) {
        (MissingSync::Unacquired | MissingSync::OtherUnacquired, _) => {
            format!("call {fence} after taking the lock or seeing the flag, or read it with memory_order_acquire")
        }
        (_, Conflict::ScopeTooNarrow) => {
            "an atomic with `_block` scope is atomic within its block only: use the device's scope".into()
        }
        (MissingSync::FenceTooNarrow, _) => {
            "__threadfence_block() does not reach other blocks: use __threadfence()".into()
        }
        (_, Conflict::SameValue | Conflict::Uncompared) => "if that is not meant, let only one thread write it".into(),
        (MissingSync::Unreleased, _) => {
            format!(
                "if a flag or lock is meant to order them, call {fence} before setting or releasing it; if not, {barrier}"
            )
        }
        _ if usages == [Operation::Write; 2] && is_one_line => {
            "give each thread an element of its own, or combine their values with an atomic such as atomicAdd".into()
        }
        _ if is_one_line => {
            format!("if threads update one element, use an atomic such as atomicAdd; if one reads another's, {barrier}")
        }
        _ => barrier,
    }
}
