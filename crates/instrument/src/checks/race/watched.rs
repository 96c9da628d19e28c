//! Decides which accesses are watched, and in which launches and blocks.
//!
//! The accesses through one pointer are a group, and those to shared memory are two. A thread works out at its start which
//! groups it watches, and keeps a bit for each.

use super::pattern::{Pattern, Patterns};
use super::phases::{self, Role};
use super::usage_of;
use crate::Result;
use crate::analysis::trace::{DOUBTFUL, Fixed, Flow};
use crate::checks::Calls;
use crate::emit::function::Writer;
use crate::ir::access::{Access, Space};
use crate::ir::code::{Instruction, Name};
use culprit_check_abi::{CONSTANTS, Constants, DOUBTED, GROUPS, RaceUsage, State};
use std::collections::HashMap;
use std::mem::offset_of;

pub const STATE_BYTES: usize = 8;
/// With how many other pointers one is compared.
const MOST_COMPARED: usize = 12;
/// Where all blocks have one pattern, this many are watched, and then each one whose number is a multiple of this. One would do,
/// but for stores whose values are equal in some blocks only.
const SAMPLED_BLOCKS: u32 = 64;
/// The groups of shared memory are numbered as their patterns are.
const SHARED_GROUPS: u32 = Pattern::Varying as u32;

/// What is done to some memory, a bit for each sort.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uses(u8);

impl Uses {
    const READS: Self = Self(1);
    const WRITES: Self = Self(2);
    const ATOMICS: Self = Self(4);

    fn of(writer: &mut Writer, index: usize, access: &Access) -> Self {
        match usage_of(writer, index, access) {
            (RaceUsage::Read | RaceUsage::VolatileRead, _) => Self::READS,
            (RaceUsage::Write | RaceUsage::VolatileWrite, _) | (_, true) => Self::WRITES,
            _ => Self::ATOMICS,
        }
    }

    fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn conflict_with(self, other: Self) -> bool {
        self.0 != 0 && other.0 != 0 && !matches!(self.with(other), Self::READS | Self::ATOMICS)
    }
}

/// When an access is watched.
#[derive(Clone, Copy, PartialEq)]
pub enum When {
    Never,
    /// If the thread's bit for this group is set.
    InGroup(u32),
    Always,
}

/// A pointer of the kernel's, with all that is done through it.
struct Pointer {
    fixed: Fixed,
    uses: Uses,
    depends_on_data: bool,
}

/// By default, every access always is.
#[derive(Default)]
pub struct Watched {
    /// The steps that may access shared memory and can race there.
    shared: Option<HashMap<usize, Pattern>>,
    pointers: HashMap<Fixed, When>,
    /// A register with a bit for each group.
    bits: String,
    /// Those of the groups that can race only if two pointers lead to one buffer.
    rare: u32,
    /// A predicate that says whether the thread watches anything. There is none if it always does.
    pub is_active: Option<String>,
}

fn accesses(writer: &Writer, instruction: &Instruction, spaces: [Space; 2]) -> Vec<Access> {
    let mut all = writer.body.all_accesses(instruction);
    all.retain(|access| spaces.contains(&writer.space_of(access)));
    all
}

fn role_of(writer: &mut Writer, patterns: &Patterns, index: usize) -> Role {
    let Some(instruction) = writer.body.steps[index].action.instruction() else { return Role::Other };
    if instruction.barrier().is_some_and(|barrier| writer.survey().is_whole(&barrier)) {
        return Role::Barrier { is_guarded: instruction.guard.is_some() };
    }
    let all = accesses(writer, instruction, [Space::Shared, Space::Generic]);
    let uses = all.iter().map(|access| Uses::of(writer, index, access)).reduce(Uses::with);
    uses.map_or(Role::Other, |uses| Role::Access(uses, patterns.at(index)))
}

/// The pointer whose buffer an access is sure to be in.
fn origin(writer: &Writer, access: &Access) -> Option<Fixed> {
    let may_stray = matches!(access.base, Some(Name::Register(it)) if writer.plan.trace.marks[it.0] & DOUBTFUL != 0);
    let Flow::Fixed(fixed) = writer.flow_of(access) else { return None };
    (fixed != Fixed::Unbounded && !may_stray).then_some(fixed)
}

/// The pointers whose origins are known, and what is done through all others.
fn pointers(writer: &mut Writer, patterns: &Patterns) -> (Vec<Pointer>, Uses) {
    let (mut known, mut unknown) = (Vec::<Pointer>::new(), Uses::default());
    for (index, instruction) in writer.body.instructions() {
        for access in accesses(writer, instruction, [Space::Global, Space::Generic]) {
            let (uses, depends_on_data) = (Uses::of(writer, index, &access), patterns.at(index) == Pattern::Varying);
            match origin(writer, &access) {
                Some(fixed) if let Some(it) = known.iter_mut().find(|it| it.fixed == fixed) => {
                    it.uses = it.uses.with(uses);
                    it.depends_on_data |= depends_on_data;
                }
                Some(fixed) => known.push(Pointer { fixed, uses, depends_on_data }),
                None => unknown = unknown.with(uses),
            }
        }
    }
    (known, unknown)
}

/// A register with a bit for each group in which this kernel has been seen to store equal values. Whether those race does
/// depend on the data.
fn doubted_groups(writer: &mut Writer) -> String {
    let emitter = &mut writer.emitter;
    let [state, first_site] = [offset_of!(Constants, state), offset_of!(Constants, first_site)];
    let state = emitter.value(64, "ld.const.u64", &format!("[{CONSTANTS}+{state}]"));
    let first_site = emitter.value(32, "ld.const.u32", &format!("[{CONSTANTS}+{first_site}]"));
    let slot = emitter.value(32, "and.b32", &format!("{first_site}, {}", DOUBTED - 1));
    let place = emitter.value(64, "mad.wide.u32", &format!("{slot}, 4, {state}"));
    emitter.value(32, "ld.global.b32", &format!("[{place}+{}]", offset_of!(State, doubted)))
}

fn is_sampled_block(writer: &mut Writer) -> String {
    let emitter = &mut writer.emitter;
    let [x, y, z, width, height] =
        ["%ctaid.x", "%ctaid.y", "%ctaid.z", "%nctaid.x", "%nctaid.y"].map(|it| emitter.value(32, "mov.u32", it));
    let row = emitter.value(32, "mad.lo.u32", &format!("{z}, {height}, {y}"));
    let rank = emitter.value(32, "mad.lo.u32", &format!("{row}, {width}, {x}"));
    let rest = emitter.value(32, "and.b32", &format!("{rank}, {}", SAMPLED_BLOCKS - 1));
    let is_early = emitter.value(1, "setp.lt.u32", &format!("{rank}, {SAMPLED_BLOCKS}"));
    emitter.value(1, "setp.eq.or.u32", &format!("{rest}, 0, {is_early}"))
}

/// A predicate that says whether two pointers lead to the same buffer.
fn overlap(writer: &mut Writer, pair: [&Pointer; 2]) -> Result<String> {
    let [one, other] = pair.map(|it| writer.bounds(&Flow::Fixed(it.fixed.clone()), None));
    let (one, other, emitter) = (one?, other?, &mut writer.emitter);
    let is_below = emitter.value(1, "setp.lt.s64", &format!("{}, {}", one.low, other.high));
    Ok(emitter.value(1, "setp.lt.and.s64", &format!("{}, {}, {is_below}", other.low, one.high)))
}

impl Watched {
    /// At the start of a kernel that calls no function of its own.
    pub fn new(writer: &mut Writer) -> Result<Self> {
        let survey = writer.survey();
        let patterns = Patterns::new(writer, survey.releases || survey.polls);
        let roles = Vec::from_iter((0..writer.body.steps.len()).map(|index| role_of(writer, &patterns, index)));
        let shared = Some(phases::conflicts(&writer.liveness.blocks, &roles));
        let (bits, is_new) = (doubted_groups(writer), writer.is_new_launch());
        let is_unsettled = writer.emitter.value(1, "setp.ne.or.u32", &format!("{bits}, 0, {is_new}"));
        let mut this = Self { shared, bits, ..Self::default() };

        let of_copies = survey.copying.pattern(&roles);
        let is_sampled = is_sampled_block(writer);
        let is_sampled = writer.emitter.and(is_sampled, Some(&is_new));
        for (pattern, when) in [(Pattern::PerThread, &is_sampled), (Pattern::PerBlock, &is_new)] {
            if this.shared.iter().flat_map(HashMap::values).any(|it| *it == pattern) || of_copies == Some(pattern) {
                this.set(writer, pattern as u32, when);
            }
        }
        // Most reads are of buffers that the launch does not write, and most atomics of ones that only atomics touch.
        let ((known, unknown), mut groups) = (pointers(writer, &patterns), SHARED_GROUPS..GROUPS);
        let is_argument = |it: &Pointer| matches!(it.fixed, Fixed::Parameter { .. });
        writer.whole.writes_only_slots = !unknown.conflict_with(Uses::READS)
            && known.iter().all(|it| is_argument(it) || it.uses == Uses::READS)
            && writer.plan.parameters.len() == writer.whole.slots;
        for own in known.iter().filter(|it| !it.uses.conflict_with(unknown)) {
            let races_alone = own.uses.conflict_with(own.uses);
            let matters =
                |other: &&Pointer| other.uses.conflict_with(own.uses) && (other.depends_on_data || !races_alone);
            let others = Vec::from_iter(known.iter().filter(matters));
            if !races_alone && others.is_empty() {
                this.pointers.insert(own.fixed.clone(), When::Never);
            } else if others.len() <= MOST_COMPARED
                && !(races_alone && own.depends_on_data)
                && let Some(group) = groups.next()
            {
                if races_alone {
                    this.set(writer, group, &is_new);
                } else {
                    this.rare |= 1 << group;
                }
                for other in others {
                    let (overlaps, is_fixed) =
                        (overlap(writer, [own, other])?, !own.depends_on_data && !other.depends_on_data);
                    let when = writer.emitter.and(overlaps, is_fixed.then_some(&is_unsettled));
                    this.set(writer, group, &when);
                }
                this.pointers.insert(own.fixed.clone(), When::InGroup(group));
            }
        }
        let is_steady = |(index, it): (usize, &Instruction)| {
            writer.body.all_accesses(it).iter().any(|access| this.when(writer, index, access) == When::Always)
        };
        if !survey.releases && of_copies != Some(Pattern::Varying) && !writer.body.instructions().any(is_steady) {
            this.is_active = Some(writer.emitter.value(1, "setp.ne.u32", &format!("{}, 0", this.bits)));
        }
        writer.whole.pattern_arguments = patterns.arguments;
        Ok(this)
    }

    fn set(&self, writer: &mut Writer, group: u32, when: &str) {
        emit!(writer.emitter, "@{when} or.b32 {0}, {0}, {1};", self.bits, 1u32 << group);
    }

    pub fn when(&self, writer: &Writer, index: usize, access: &Access) -> When {
        let in_shared = self.shared.as_ref().map_or(When::Always, |all| match all.get(&index) {
            None => When::Never,
            Some(Pattern::Varying) => When::Always,
            Some(pattern) => When::InGroup(*pattern as u32),
        });
        let when = match writer.space_of(access) {
            Space::Local | Space::Constant => When::Never,
            Space::Shared => in_shared,
            _ => origin(writer, access).and_then(|it| self.pointers.get(&it).copied()).unwrap_or(When::Always),
        };
        if writer.skips_rare_calls && matches!(self.calls(when), Calls::Rarely(..)) { When::Never } else { when }
    }

    pub fn always_has_shared(&self, writer: &Writer) -> bool {
        let is_watched = self.shared.as_ref().is_none_or(|all| all.values().any(|it| *it == Pattern::Varying));
        is_watched && crate::checks::init::has_shared(writer)
    }

    pub fn calls(&self, when: When) -> Calls {
        match when {
            When::Never => Calls::Never,
            When::InGroup(group) if self.rare >> group & 1 != 0 => Calls::Rarely(self.bits.clone(), 1 << group),
            _ => Calls::Often,
        }
    }

    /// Keeps the bits in the frame during a slow call, so that the compiler does not spill them on the quick path.
    pub fn parked(&self, writer: &mut Writer, call: impl FnOnce(&mut Writer)) {
        if self.bits.is_empty() || writer.is_compact() {
            return call(writer);
        }
        let (frame, at) = (writer.frame(), writer.thread_state("race groups", STATE_BYTES));
        emit!(writer.emitter, "st.local.b32 [{frame}+{at}], {};", self.bits);
        call(writer);
        emit!(writer.emitter, "ld.local.b32 {}, [{frame}+{at}];", self.bits);
    }

    /// A predicate that says whether this thread watches a group.
    pub fn test(&self, writer: &mut Writer, group: u32) -> String {
        let bit = writer.emitter.value(32, "and.b32", &format!("{}, {}", self.bits, 1u32 << group));
        writer.emitter.value(1, "setp.ne.u32", &format!("{bit}, 0"))
    }
}
