//! `--for race`: shows `device/race.h` each access, and `device/order.h` all that can order two of them.

mod brief;
mod copies;
mod pattern;
mod phases;
pub mod purposes;
pub mod surroundings;
pub mod usage;
mod watched;

use super::survey::Survey;
use super::{Calls, CheckPass, Setting};
use crate::Result;
use crate::emit::emitter::Argument;
use crate::emit::function::Writer;
use crate::ir::access::{Access, Space};
use crate::ir::code::{Instruction, Operand};
use brief::Brief;
pub use copies::{Copies, Copying};
use culprit_check_abi::{
    ANY_DIGEST, Check, DIGEST_BITS, GROUP_AT, GUARDS, HAS_POLLED, IN_SHARED, MOST_WORDS, Operation, Purpose, RELEASES,
    RaceThread, RaceUsage, STAMP_BITS, Scope, ShadowMap,
};
use usage::Usages;
use watched::{Watched, When};

pub const STATE_BYTES: usize = size_of::<RaceThread>() + watched::STATE_BYTES + copies::STATE_BYTES;
const TICK_BITS_BESIDE_PHASES: u32 = 6;

#[derive(Default)]
pub struct Race {
    watched: Watched,
    /// For after the instruction: the address of the lock that it tries, or whether its lanes have clocks to compare.
    pending: Option<String>,
    brief: Option<Brief>,
}

fn state(writer: &mut Writer) -> String {
    writer.state_address("race", size_of::<RaceThread>())
}

fn call_with_scope(writer: &mut Writer, function: &'static str, scope: Scope) {
    let state = state(writer);
    writer.call_runtime(function, &[&[(64, &state)], &[(32, &(scope as u32).to_string())]], &[]);
}

fn usages<'s>(survey: &'s Survey, writer: &Writer) -> &'s Usages {
    &survey.usages[writer.whole.code.numbers[&writer.body.symbol]]
}

/// With whether it is an atomic for its own block only.
fn usage_of(writer: &mut Writer, index: usize, access: &Access) -> (RaceUsage, bool) {
    let plain = if access.operation == Operation::Read { RaceUsage::Read } else { RaceUsage::Write };
    let usage = usages(&writer.survey(), writer).at(index).unwrap_or(plain);
    (usage, writer.body.steps[index].action.instruction().is_some_and(|it| it.scope() == Scope::OfBlock))
}

/// Whether the same lanes have just met, with no access since.
fn has_just_met(writer: &Writer, index: usize, mask: &Operand) -> bool {
    let before = (0..index).rev().map_while(|at| writer.body.steps[at].action.instruction());
    let mut quiet = before.take_while(|it| writer.body.accesses(it).is_empty() && it.name() != "bra");
    let lanes = writer.constant(mask);
    lanes.is_some()
        && quiet.any(|it| it.guard.is_none() && it.meeting_mask().and_then(|it| writer.constant(it)) == lanes)
}

/// The bits that a store puts into each word.
fn stored_words(writer: &mut Writer, instruction: &Instruction) -> Result<Option<Vec<String>>> {
    let (bytes, mut words) = (instruction.element_bytes(), Vec::<String>::new());
    for (index, (element, _)) in instruction.elements().into_iter().enumerate() {
        let (text, held) =
            (writer.operand(element)?, element.register().map_or(bytes.max(4), |it| writer.body.bytes(it)));
        let emitter = &mut writer.emitter;
        let (low, high) = match held {
            2 if bytes <= 2 => (emitter.narrow(), None),
            4 if bytes <= 4 && text != "_" => (emitter.copy(32, &text), None),
            8 if bytes <= 8 && text != "_" => (emitter.narrow(), Some(emitter.narrow())),
            _ => return Ok(None),
        };
        match &high {
            Some(high) => {
                let whole = emitter.copy(64, &text);
                emit!(emitter, "mov.b64 {{{low}, {high}}}, {whole};");
            }
            None if held == 2 => emit!(emitter, "mov.b32 {low}, {{{text}, {text}}};"),
            None => {}
        }
        if bytes >= 4 {
            words.extend([low].into_iter().chain(high.filter(|_| bytes == 8)));
            continue;
        }
        let at = index as u32 * bytes % 4 * 8;
        let so_far = if at == 0 { "0".into() } else { words.pop().unwrap_or_default() };
        words.push(emitter.value(32, "bfi.b32", &format!("{low}, {so_far}, {at}, {}", bytes * 8)));
    }
    Ok(Some(words))
}

/// The fields of a `Stored`, for an ordinary store.
fn known_value(writer: &mut Writer, index: usize) -> Result<Option<Vec<String>>> {
    let instruction = writer.body.steps[index].action.instruction();
    let Some(store) = instruction.filter(|it| it.name() == "st" && !it.has("async")) else { return Ok(None) };
    let words = stored_words(writer, store)?.filter(|words| words.len() <= MOST_WORDS);
    Ok(words.map(|words| words.into_iter().chain(std::iter::repeat("0".into())).take(MOST_WORDS).collect()))
}

/// A register with a digest of each word that an instruction stores, and in its high half that word if there is only one. A
/// copy's source stands for its value.
fn digests(writer: &mut Writer, instruction: &Instruction) -> Result<String> {
    let words = match &writer.body.accesses(instruction)[..] {
        [_, source] => Some(vec![writer.base(source, 32).map(|it| writer.emitter.offset(32, it, source.offset))?; 4]),
        _ => stored_words(writer, instruction)?,
    };
    let Some(words) = words else { return Ok("-1".into()) };
    let mut all = match &words[..] {
        [only] => {
            let zero = writer.emitter.copy(32, "0");
            writer.emitter.copy(64, &format!("{{{zero}, {only}}}"))
        }
        _ => "0".to_owned(),
    };
    for (index, word) in words.iter().enumerate() {
        let digest = writer.emitter.value(32, "rem.u32", &format!("{word}, {ANY_DIGEST}"));
        let digest = writer.emitter.value(64, "cvt.u64.u32", &digest);
        all = writer.emitter.value(64, "mad.lo.u64", &format!("{digest}, {}, {all}", 1u64 << (index * DIGEST_BITS)));
    }
    Ok(all)
}

/// A mark has room for one site, so it is the user's own line.
fn blamed_site(writer: &mut Writer, index: usize, access: &Access) -> String {
    let root = writer.root(access);
    let place = writer.place(index, access.operation, root, 0);
    let [_, _, (_, site), (_, caller)] = place.fields();
    let has_caller = (caller != "0").then(|| writer.emitter.value(1, "setp.ne.u32", &format!("{caller}, 0")));
    has_caller.map_or(site.into(), |it| writer.emitter.value(32, "selp.b32", &format!("{caller}, {site}, {it}")))
}

/// Before the lanes in `mask` meet. The register `must_compare` then says whether [`finish_meeting`] has work to do.
fn start_meeting(writer: &mut Writer, mask: &str, must_compare: &str) {
    let (state, here) = (state(writer), writer.lanes_here());
    let arguments: [Argument; 3] = [&[(64, &state)], &[(32, mask)], &[(32, &here)]];
    writer.call_runtime("__culprit_meet", &arguments, &[(32, must_compare)]);
}

fn finish_meeting(writer: &mut Writer, must_compare: &str) -> Result<()> {
    let must_compare = writer.emitter.value(1, "setp.ne.u32", &format!("{must_compare}, 0"));
    writer.rarely(&must_compare, |writer| {
        let state = state(writer);
        writer.call_runtime("__culprit_met", &[&[(64, &state)]], &[]);
        Ok(())
    })
}

/// The runtime has one for each of the commonest accesses.
fn quick_function(usage: RaceUsage, space: Space, bytes: i64) -> String {
    let (verb, space) = match (usage, space) {
        (RaceUsage::Read, Space::Shared) => ("read", "shared"),
        (RaceUsage::Write, Space::Shared) => ("write", "shared"),
        (RaceUsage::Read, Space::Global) => ("read", "global"),
        (RaceUsage::Write, Space::Global) => ("write", "global"),
        _ => return "__culprit_touch".into(),
    };
    format!("__culprit_{verb}_{space}{}", if bytes == 4 { "_word" } else { "" })
}

impl Race {
    /// The predicate under which an instruction is made by a thread that watches anything.
    fn guard(&self, writer: &mut Writer, instruction: &Instruction) -> Option<String> {
        let guard = writer.guard(instruction);
        self.watched.is_active.clone().map(|is_active| writer.emitter.and(is_active, guard.as_deref())).or(guard)
    }

    /// That costs every block room and a barrier, so it is for kernels that watch shared memory in every block.
    fn keep_cells_in_shared(&self, writer: &mut Writer) {
        const BYTES_PER_EIGHT: u32 = 16;
        let (room, span) = (writer.shared_room("race", BYTES_PER_EIGHT, 0), writer.setting(Setting::SharedSpan));
        writer.whole.can_spare_shared = true;
        writer.fill_shared_room(&room, BYTES_PER_EIGHT, 0);
        let has_room = writer.emitter.value(1, "setp.ne.u32", &format!("{span}, 0"));
        let first_cell = writer.emitter.offset(32, room, IN_SHARED.into());
        if let Some(brief) = &self.brief {
            emit!(writer.emitter, "@{has_room} mov.b32 {}, {first_cell};", brief.first_cell());
        } else {
            let (state, at) = (state(writer), std::mem::offset_of!(RaceThread, first_cell));
            emit!(writer.emitter, "@{has_room} st.local.b32 [{state}+{at}], {first_cell};");
        }
    }

    fn touch(&self, writer: &mut Writer, index: usize, access: &Access, bytes: i64) -> Result<()> {
        let (usage, is_narrow) = usage_of(writer, index, access);
        let is_store = matches!(usage, RaceUsage::Write | RaceUsage::VolatileWrite);
        let digests = match writer.body.steps[index].action.instruction() {
            Some(instruction) if is_store => digests(writer, instruction)?,
            _ => "0".into(),
        };
        let (flow, address) = (writer.flow_of(access), writer.address(access)?);
        let root = writer.root(access);
        let blamed = blamed_site(writer, index, access);
        let group = if let When::InGroup(group) = self.watched.when(writer, index, access) { group + 1 } else { 0 };
        let (purpose, _) = writer.race_facts(index, Operation::Read);
        let guards = if usage == RaceUsage::Read && matches!(purpose, Some(Purpose::Guard(_))) { GUARDS } else { 0 };
        let form = (bytes << 16 | i64::from(group << GROUP_AT | guards | u32::from(is_narrow) << 8) | usage as i64)
            .to_string();
        let function = quick_function(usage, access.space, bytes);
        let here = writer.lanes_here();
        let arguments = [[(64, &*address)], [(32, &blamed)], [(32, &form)], [(64, &digests)], [(32, &here)]];
        let (arguments, open) = (arguments.each_ref().map(|it| &it[..]), writer.emitter.narrow());
        if let Some(brief) = &self.brief {
            brief.touch(writer, &function, &arguments, &open);
        } else {
            let own = state(writer);
            writer.call_runtime(&function, &[&[&[(64, &*own)][..]], &arguments[..]].concat(), &[(32, &open)]);
        }
        let is_open = writer.emitter.value(1, "setp.ne.u32", &format!("{open}, 0"));
        writer.rarely(&is_open, |writer| {
            let (state, address) = (state(writer), writer.address(access)?);
            let (bounds, place) =
                (writer.bounds(&flow, Some(&address))?, writer.place(index, access.operation, root, 0));
            let numbers =
                [[(64, &*state)], [(64, &address)], [(32, &form)], [(64, &digests)], [(32, &here)], [(32, &open)]];
            let (bounds, place) = (bounds.fields(), place.fields());
            let words = if is_store { known_value(writer, index)? } else { None };
            let stored: Option<Vec<_>> = words.as_ref().map(|words| words.iter().map(|it| (32, &**it)).collect());
            let arguments = numbers.iter().map(|it| &it[..]).chain([&bounds[..], &place]).chain(stored.as_deref());
            let function = if stored.is_some() { "__culprit_settle_store" } else { "__culprit_settle" };
            writer.parked(|writer| {
                self.watched.parked(writer, |writer| {
                    self.brief.iter().for_each(|brief| brief.unfold(writer, &state));
                    writer.call_runtime(function, &arguments.collect::<Vec<_>>(), &[]);
                });
                Ok(())
            })?;
            self.brief.iter().for_each(|brief| brief.fold(writer, &state));
            Ok(())
        })
    }
}

impl CheckPass for Race {
    fn calls_at(&self, writer: &Writer, index: usize, access: &Access) -> Calls {
        self.watched.calls(self.watched.when(writer, index, access))
    }

    fn enter(&mut self, writer: &mut Writer) -> Result<()> {
        if !writer.is_kernel {
            return Ok(());
        }
        let survey = writer.survey();
        let tick_bits = match survey.releases || survey.has_warp_meetings {
            false => 0,
            true if survey.barriers.is_empty() => STAMP_BITS,
            true => TICK_BITS_BESIDE_PHASES,
        };
        let traits = if survey.releases { RELEASES } else { u32::from(survey.polls) * HAS_POLLED };
        let is_alone = writer.whole.code.bodies.len() == 1;
        if is_alone {
            self.watched = Watched::new(writer)?;
        }
        writer.watches_races = self.watched.is_active.clone();
        let is_active = self.watched.is_active.as_deref();
        if tick_bits == 0 && is_alone && !writer.is_compact() && !survey.copying.has_any() {
            self.brief = Some(Brief::new(writer, traits, is_active)?);
        } else {
            writer.only_if(is_active, |writer| {
                let (state, serial) = (state(writer), writer.first_serial());
                let (ticks, traits) = (((1 << tick_bits) - 1).to_string(), traits.to_string());
                let arguments = [[(64, &*state)], [(64, &serial)], [(32, &ticks)], [(32, &traits)]];
                writer.call_runtime("__culprit_begin", &arguments.each_ref().map(|it| &it[..]), &[]);
                Ok(())
            })?;
        }
        // The other check's room would be lost with this one's, if the two did not fit together.
        if self.watched.always_has_shared(writer) && !writer.whole.options.checks.has(Check::Init) {
            self.keep_cells_in_shared(writer);
        }
        Ok(())
    }

    fn before(&mut self, writer: &mut Writer, index: usize, instruction: &Instruction) -> Result<()> {
        let (survey, guard) = (writer.survey(), writer.guard(instruction));
        self.pending = None;
        // A `__syncwarp` always counts, since other lanes may come to it from accesses elsewhere.
        let always_counts = instruction.name() == "bar" || instruction.moves_matrix();
        let is_repeat = |mask: &Operand| !always_counts && has_just_met(writer, index, mask);
        if let Some(mask) = instruction.meeting_mask().filter(|mask| !is_repeat(mask)) {
            let must_compare = writer.emitter.value(32, "mov.u32", "0");
            let guard = self.guard(writer, instruction);
            let must_compare = self.pending.insert(must_compare);
            return writer.only_if(guard.as_deref(), |writer| {
                let mask = writer.operand(mask)?;
                start_meeting(writer, &mask, must_compare);
                Ok(())
            });
        }
        if let (true, [access]) = (instruction.has_any(&["cas", "exch"]), &writer.body.accesses(instruction)[..]) {
            self.pending = Some(writer.address(access)?);
        }
        let scope = match instruction.barrier() {
            Some(barrier) if !survey.is_whole(&barrier) => Scope::OfBlock,
            None if survey.releases && (instruction.releases() || instruction.is_fence()) => instruction.scope(),
            _ => return Ok(()),
        };
        writer.only_if(guard.as_deref(), |writer| {
            if instruction.is_fence() && instruction.acquires() {
                call_with_scope(writer, "__culprit_acquire", scope);
            }
            if !instruction.is_fence() || instruction.releases() {
                call_with_scope(writer, "__culprit_release", scope);
            }
            Ok(())
        })
    }

    fn access(&mut self, writer: &mut Writer, index: usize, access: &Access, when: Option<&str>) -> Result<()> {
        let is_bulk = writer.body.steps[index].action.instruction().is_some_and(|it| it.has("bulk"));
        let (Operand::Integer(bytes @ 1..), false) = (access.bytes.clone(), is_bulk) else { return Ok(()) };
        let may_race = match self.watched.when(writer, index, access) {
            When::Never => return Ok(()),
            When::InGroup(group) => Some(self.watched.test(writer, group)),
            When::Always => None,
        };
        let may_race = may_race.as_deref();
        writer.whole.shadow_maps |= u32::from(writer.space_of(access) != Space::Shared) << ShadowMap::Race as u32;
        let when = when.map(|when| writer.emitter.and(when.into(), may_race));
        let (when, all) = (when.as_deref().or(may_race), writer.caller.lanes.clone());
        if let Some((when, all)) = when.zip(all.as_ref()) {
            writer.caller.lanes = Some(writer.emitter.value(32, "vote.sync.ballot.b32", &format!("{when}, {all}")));
        }
        writer.only_if(when, |writer| self.touch(writer, index, access, bytes))?;
        writer.caller.lanes = all;
        Ok(())
    }

    /// Any lane may move any of its bytes, so the warp counts as meeting both before and after the accesses.
    fn before_matrix(&mut self, writer: &mut Writer) -> Result<()> {
        let must_compare = writer.emitter.copy(32, "0");
        writer.only_if(self.watched.is_active.as_deref(), |writer| {
            start_meeting(writer, "-1", &must_compare);
            Ok(())
        })?;
        writer.emitter.line("bar.warp.sync -1;");
        finish_meeting(writer, &must_compare)
    }

    fn after(&mut self, writer: &mut Writer, index: usize, instruction: &Instruction) -> Result<()> {
        let (survey, guard) = (writer.survey(), writer.guard(instruction));
        let call = |writer: &mut Writer, function| {
            let state = state(writer);
            writer.call_runtime(function, &[&[(64, &state)]], &[]);
            Ok(())
        };
        let (observes, acquired) = match instruction.barrier() {
            Some(barrier) if survey.is_whole(&barrier) => {
                let guard = if self.brief.is_some() { guard } else { self.guard(writer, instruction) };
                return writer.only_if(guard.as_deref(), |writer| match &self.brief {
                    Some(brief) => brief.next_phase(writer),
                    None => call(writer, "__culprit_next_phase"),
                });
            }
            Some(barrier) => (barrier.waits, Some(Scope::OfBlock)),
            None if instruction.meeting_mask().is_some() => {
                return self.pending.take().map_or(Ok(()), |must_compare| finish_meeting(writer, &must_compare));
            }
            None => {
                let observes = instruction.awaits() || usages(&survey, writer).observes(index);
                (observes, instruction.acquires().then(|| instruction.scope()))
            }
        };
        if !observes || !survey.releases {
            return Ok(());
        }
        let lock = self.pending.take().unwrap_or("0".into());
        writer.only_if(guard.as_deref(), |writer| {
            let state = state(writer);
            writer.call_runtime("__culprit_observe", &[&[(64, &state)], &[(64, &lock)]], &[]);
            acquired.into_iter().for_each(|scope| call_with_scope(writer, "__culprit_acquire", scope));
            Ok(())
        })
    }
}
