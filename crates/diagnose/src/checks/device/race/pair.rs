//! The two accesses of a race: what they are, and how much it matters.

use culprit_check_abi::{
    CommonScope, Conflict, Guard, MissingSync, MissingWait, Operation, Purpose, Race, RaceUsage, Surroundings, Update,
};
use culprit_report::Site;
use culprit_report::words::triple;

pub fn operation(usage: RaceUsage) -> Operation {
    match usage {
        RaceUsage::Read | RaceUsage::VolatileRead | RaceUsage::Poll => Operation::Read,
        RaceUsage::Write | RaceUsage::VolatileWrite => Operation::Write,
        _ => Operation::Atomic,
    }
}

/// As a noun, and as what a thread did.
pub fn spell(usage: RaceUsage) -> (&'static str, &'static str) {
    match operation(usage) {
        Operation::Read => ("read", "read it"),
        Operation::Write => ("write", "wrote it"),
        _ => ("atomic", "updated it atomically"),
    }
}

/// A block, and a thread in it.
pub type Who = ([u32; 3], [u32; 3]);

/// One of the two accesses.
pub struct Side {
    pub usage: RaceUsage,
    /// Innermost first, and empty if its site is not known.
    pub stack: Vec<Site>,
    pub line: Option<Site>,
    pub who: Option<Who>,
    pub purpose: Option<Purpose>,
    pub surroundings: Option<Surroundings>,
}

fn is_in_header(site: &Site) -> bool {
    site.file.as_deref().is_some_and(crate::library::is_header)
}

impl Side {
    fn describe(&self, is_copy: bool) -> String {
        let who = self.who.map_or("another thread".into(), |(block, thread)| {
            format!("thread {} of block {}", triple(thread), triple(block))
        });
        let deed = match (is_copy || self.is_copy(), self.operation()) {
            (true, Operation::Read) => "started a copy from it",
            (true, _) => "started a copy to it",
            _ => spell(self.usage).1,
        };
        let place = self.line.as_ref().filter(|it| it.line.is_some()).map(|it| format!(" {}", it.at()));
        format!("{who} {deed}{}", place.unwrap_or_default())
    }

    pub fn operation(&self) -> Operation {
        operation(self.usage)
    }

    pub fn is_a_librarys(&self) -> bool {
        self.stack.first().is_some_and(is_in_header)
    }

    fn is_copy(&self) -> bool {
        self.purpose == Some(Purpose::Copy)
    }

    fn update(&self) -> Option<Update> {
        if let Some(Purpose::Update(update)) = self.purpose { Some(update) } else { None }
    }

    /// Its file and line.
    pub fn position(&self) -> Option<(&str, u32)> {
        self.line.as_ref().and_then(|site| Some((site.file.as_deref()?, site.line?)))
    }

    /// A race is shown at the same access whichever came first: the write, or the later line.
    fn weight(&self) -> impl Ord {
        let rank = [Operation::Read, Operation::Atomic, Operation::Write].iter().position(|it| *it == self.operation());
        (!self.stack.is_empty(), rank, self.line.as_ref().map(|it| it.line))
    }
}

pub struct Pair {
    pub race: Race,
    /// In this run.
    pub earlier: Side,
    pub later: Side,
    pub is_shared: bool,
}

impl Pair {
    pub fn sides(&self) -> [&Side; 2] {
        [&self.earlier, &self.later]
    }

    /// The read, if just one of them is, and then the other.
    fn read_first(&self) -> Option<[&Side; 2]> {
        match self.sides().map(|side| side.operation() == Operation::Read) {
            [true, false] => Some([&self.earlier, &self.later]),
            [false, true] => Some([&self.later, &self.earlier]),
            _ => None,
        }
    }

    /// In the order of their lines, if those are two of one file.
    pub fn by_line(&self) -> Option<[&Side; 2]> {
        let (one, other) = (self.earlier.position()?, self.later.position()?);
        let sides = if one < other { [&self.earlier, &self.later] } else { [&self.later, &self.earlier] };
        (one.0 == other.0 && one != other).then_some(sides)
    }

    /// Whether a barrier already lies between their lines, so that the race is with the next round of a loop.
    pub fn spans_rounds(&self) -> bool {
        let both = self.by_line().and_then(|[upper, lower]| upper.surroundings.zip(lower.surroundings));
        both.is_some_and(|(upper, lower)| upper.is_parted_from(lower) && !lower.is_parted_from(upper))
    }

    /// The read, if it is of what an asynchronous copy on a line above brings.
    pub fn read_of_copy(&self) -> Option<&Side> {
        let [copy, read] = self.by_line()?;
        (copy.is_copy() && read.operation() == Operation::Read && !self.spans_rounds()).then_some(read)
    }

    pub fn shown(&self) -> &Side {
        match self.race.missing_sync {
            _ if self.race.missing_wait.is_some() => &self.later,
            MissingSync::Unacquired => &self.later,
            MissingSync::OtherUnacquired if !self.earlier.stack.is_empty() => &self.earlier,
            MissingSync::OtherUnacquired => &self.later,
            _ if let Some(read) = self.read_of_copy() => read,
            _ if self.earlier.weight() > self.later.weight() => &self.earlier,
            _ => &self.later,
        }
    }

    pub fn lacks_only_acquire(&self) -> bool {
        matches!(self.race.missing_sync, MissingSync::Unacquired | MissingSync::OtherUnacquired)
    }

    /// An atomic is always in a header, so where the read is not known, it is its caller that tells.
    pub fn is_read_by_library(&self) -> bool {
        self.read_first()
            .is_some_and(|[read, other]| read.stack.first().or(other.stack.get(1)).is_some_and(is_in_header))
    }

    /// Of a read that meets an atomic, and that leads to one itself.
    pub fn guard(&self) -> Option<Guard> {
        let [read, atomic] = self.read_first().filter(|[_, other]| other.operation() == Operation::Atomic)?;
        match if read.stack.is_empty() { atomic.purpose } else { read.purpose } {
            // Another line's additions are not harmless to it.
            Some(Purpose::Guard(Guard::Harmless)) if atomic.usage == RaceUsage::Sum => None,
            Some(Purpose::Guard(guard)) => Some(guard),
            _ => None,
        }
    }

    /// What both threads do to the word, if one atomic could do it for both.
    pub fn update(&self) -> Option<Update> {
        let is_open = |side: &Side| side.stack.is_empty() || side.operation() == Operation::Atomic;
        let tests =
            |it| matches!(it, Update::TestedAdd | Update::Claim | Update::Minimum { .. } | Update::Maximum { .. });
        match self.sides().map(Side::update) {
            [Some(one), Some(other)] if one == other => Some(one),
            // Two lines that only compute may be two stages, with a barrier missing between them.
            [Some(one), Some(other)] => {
                (self.by_line().is_none() || tests(one) || tests(other)).then_some(Update::Other)
            }
            [Some(update), None] => is_open(&self.later).then_some(update),
            [None, Some(update)] => is_open(&self.earlier).then_some(update),
            [None, None] => None,
        }
    }

    /// Whether what the code does with the values makes a race matter that the accesses alone leave in doubt.
    pub fn changes_outcome(&self) -> bool {
        let is_output =
            |[read, other]: [&Side; 2]| read.purpose == Some(Purpose::Output) && other.usage == RaceUsage::Update;
        let update = self.update().filter(|_| self.race.missing_sync == MissingSync::Unordered);
        match self.race.conflict {
            _ if self.lacks_only_acquire() => false,
            Conflict::StaleRead if let Some(guard) = self.guard() => guard != Guard::Harmless,
            Conflict::StaleRead => self.read_first().is_some_and(is_output),
            Conflict::Volatile => update.is_some_and(|it| it != Update::Claim),
            // Two threads that both add 1 store the same.
            Conflict::SameValue | Conflict::Uncompared => {
                matches!(update, Some(Update::Add | Update::TestedAdd | Update::Xor))
            }
            _ => false,
        }
    }

    /// Whether the two would be in order if their warp's lanes ran in step.
    pub fn may_count_on_lanes(&self) -> bool {
        self.guard().is_none() && matches!(self.race.missing_wait, None | Some(MissingWait::NoBarrierAfterWait))
    }

    pub fn message(&self, subject: &str, memory: &str) -> String {
        let threads = match self.race.common_scope {
            CommonScope::SameThread | CommonScope::SameWarp => "two threads of one warp",
            CommonScope::SameBlock => "two warps of one block",
            CommonScope::SameGrid => "two blocks",
        };
        match self.race.conflict {
            _ if self.race.missing_wait.is_some() => {
                let verb = if self.later.operation() == Operation::Read { "reads" } else { "writes" };
                let way = if self.earlier.operation() == Operation::Read { "from" } else { "to" };
                format!("{subject} {verb} {memory} without waiting for an asynchronous copy {way} it")
            }
            _ if self.lacks_only_acquire() => {
                format!("{subject} hands {memory} over between {threads} without an acquire fence")
            }
            Conflict::SameValue => format!("in {subject}, {threads} write the same value to {memory}"),
            Conflict::Uncompared => format!("in {subject}, {threads} write to the same place in {memory}"),
            _ => format!("in {subject}, {threads} race on {memory}"),
        }
    }

    /// What happened, and why that goes wrong.
    pub fn account(&self) -> Vec<String> {
        let cause = match (self.race.missing_wait, self.guard()) {
            (Some(MissingWait::NoCommit), _) => {
                "that thread had not committed the copy or waited for it, and a barrier does not wait for a copy"
            }
            (Some(MissingWait::NoGroupWait), _) => {
                "no wait by that thread for the copy's group is ordered before this, and a barrier does not wait for a copy"
            }
            (Some(MissingWait::NoMbarrierWait), _) => "no wait on the copy's mbarrier is ordered before this",
            (Some(MissingWait::NoBarrierAfterWait), _) => {
                "that thread did wait for the copy, but nothing orders this access after that wait"
            }
            (Some(MissingWait::NoSourceWait), _) => "no wait for the copy to read its source is ordered before this",
            (Some(MissingWait::NoStoreWait), _) => {
                "no wait for the copy to write its destination is ordered before this"
            }
            (Some(MissingWait::Overtaking), _) => {
                "that copy began before an earlier one to the same place had been waited for, and its own group has not been"
            }
            (_, Some(Guard::Add | Guard::Claim)) => {
                "the test and the atomic are two steps, so several threads can pass the test before any of them makes its atomic"
            }
            (_, Some(Guard::Replace)) => {
                "the read and the atomic are two steps, so an update that comes between them is lost"
            }
            _ => "",
        };
        let first = format!("first, {}", self.earlier.describe(self.race.missing_wait.is_some()));
        let steps = [first, format!("then, {}", self.later.describe(false)), cause.into()];
        steps.into_iter().filter(|it| !it.is_empty()).collect()
    }

    /// Why it is only a warning.
    pub fn doubt(&self) -> &'static str {
        match self.race.conflict {
            _ if self.lacks_only_acquire() => {
                "a flag or lock orders them, but with no fence after it the access may be moved up, or read an old cache line"
            }
            Conflict::SameValue => "the values are equal, so their order does not matter",
            Conflict::Uncompared => {
                "culprit could not compare the two values; if they differ, either may be the one that stays"
            }
            Conflict::Volatile => "neither is a plain access, so the race may be meant; but `volatile` orders nothing",
            _ if self.guard().is_some() => "if the test sees an old value, the atomic that follows it changes nothing",
            _ => "the read gets either the old value or the new one, which may be all that it needs",
        }
    }
}
