//! Shows `device/copies.h` the asynchronous copies, the waits for them, and the accesses that may come too early.

use super::pattern::Pattern;
use super::phases::Role;
use super::{blamed_site, state};
use crate::Result;
use crate::checks::{Calls, CheckPass};
use crate::emit::function::Writer;
use crate::ir::access::{Access, Space};
use crate::ir::code::{Code, Instruction, Operand};
use culprit_check_abi::CopyQueue::{self, *};
use culprit_check_abi::{Copier, Operation, RaceUsage};

pub const STATE_BYTES: usize = size_of::<Copier>();

/// The sorts of copy that are followed in a kernel.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Copying {
    /// `cp.async`.
    loads: bool,
    bulk_loads: bool,
    bulk_stores: bool,
}

impl Copying {
    pub fn of(code: &Code) -> Self {
        let has = |is_wanted: fn(&Instruction) -> bool| code.instructions().any(is_wanted);
        // Then a copy may go to another block, and be waited for there.
        let reaches_cluster = has(|it| it.name() == "mapa" || it.has("multicast::cluster"));
        Self {
            loads: has(|it| it.name() == "cp" && it.has_any(&["ca", "cg"])),
            bulk_loads: has(|it| it.copies_in_bulk() && !it.has("bulk_group")) && !reaches_cluster,
            bulk_stores: has(|it| it.copies_in_bulk() && it.has("bulk_group")),
        }
    }

    pub fn has_any(self) -> bool {
        self != Self::default()
    }

    /// What it depends on whether a wait is missed. A copy outlasts barriers, so every access to shared memory counts.
    pub(super) fn pattern(self, roles: &[Role]) -> Option<Pattern> {
        let patterns = roles.iter().filter_map(|role| if let Role::Access(_, it) = role { Some(*it) } else { None });
        patterns.chain(self.bulk_stores.then_some(Pattern::Varying)).max().filter(|_| self.has_any())
    }

    fn queues(self) -> impl Iterator<Item = CopyQueue> {
        [Loads, Sources, Stores].into_iter().filter(move |it| if *it == Loads { self.loads } else { self.bulk_stores })
    }
}

pub struct Copies;

/// Calls a function that takes the thread's state first, and then numbers.
fn call(writer: &mut Writer, function: &str, numbers: &[(u32, &str)], result: Option<&str>) {
    let state = state(writer);
    let all = Vec::from_iter([(64, &*state)].into_iter().chain(numbers.iter().copied()).map(|it| [it]));
    let result = Vec::from_iter(result.map(|result| (32, result)));
    writer.call_runtime(function, &Vec::from_iter(all.iter().map(|it| &it[..])), &result);
}

/// Runs what `write` prints only if the predicate `when` holds, in a thread that watches anything.
fn if_watching(writer: &mut Writer, when: Option<&str>, write: impl FnOnce(&mut Writer) -> Result<()>) -> Result<()> {
    let both = writer.watches_races.clone().map(|watches| writer.emitter.and(watches, when));
    writer.only_if(both.as_deref().or(when), write)
}

fn copier(writer: &mut Writer) -> String {
    writer.state_address("copier", STATE_BYTES)
}

/// A register with the generic address of the mbarrier that is an instruction's last address.
fn mbarrier(writer: &mut Writer, instruction: &Instruction) -> Result<String> {
    let operand = instruction.operands.iter().rposition(|it| matches!(it, Operand::Address(..)));
    let place = operand.and_then(|operand| instruction.place(operand, Operation::Atomic, Operand::Integer(8)));
    place.map_or(Ok("0".into()), |place| writer.address(&place))
}

/// Calls a function that says whether it has left the thread a finding about an access, and reports that.
fn judge(writer: &mut Writer, index: usize, access: &Access, function: &str, numbers: &[(u32, &str)]) -> Result<()> {
    let found = writer.emitter.narrow();
    call(writer, function, numbers, Some(&found));
    let is_found = writer.emitter.value(1, "setp.ne.u32", &format!("{found}, 0"));
    writer.rarely(&is_found, |writer| {
        let usage = match access.operation {
            Operation::Read => RaceUsage::Read,
            Operation::Write => RaceUsage::Write,
            _ => RaceUsage::Update,
        };
        // A bulk copy is judged word by word.
        let bytes = if let Operand::Integer(bytes @ ..=32) = access.bytes { bytes } else { 4 };
        let (state, address, root) = (state(writer), writer.address(access)?, writer.root(access));
        let bounds = writer.bounds(&writer.flow_of(access), Some(&address))?;
        let (form, place) = ((bytes << 16 | usage as i64).to_string(), writer.place(index, access.operation, root, 0));
        let arguments = [&[(64, &*state)][..], &[(32, &form)], &bounds.fields(), &place.fields()];
        writer.call_runtime("__culprit_tell_race", &arguments, &[]);
        Ok(())
    })
}

fn bulk_copy(writer: &mut Writer, index: usize, instruction: &Instruction) -> Result<()> {
    let accesses = writer.body.all_accesses(instruction);
    let of = |operation| accesses.iter().find(|it| it.operation == operation);
    let (Some(source), Some(target)) = (of(Operation::Read), of(Operation::Write)) else { return Ok(()) };
    let (to, bytes, site) =
        (writer.address(target)?, writer.operand(&target.bytes)?, blamed_site(writer, index, target));
    let copier = copier(writer);
    if instruction.has("bulk_group") {
        let (from, source_site) = (writer.address(source)?, blamed_site(writer, index, source));
        let numbers = [(64, &*copier), (64, &from), (32, &bytes), (32, &source_site), (64, &to), (32, &site)];
        return judge(writer, index, source, "__culprit_copy_out", &numbers);
    }
    let mbarrier = mbarrier(writer, instruction)?;
    judge(
        writer,
        index,
        target,
        "__culprit_copy_in",
        &[(64, &copier), (64, &to), (32, &bytes), (32, &site), (64, &mbarrier)],
    )
}

/// Whether an access may be to shared memory that a copy has, and whether to global memory.
fn may_meet_copy(writer: &Writer, access: &Access) -> [bool; 2] {
    let copying = writer.whole.survey.as_ref().map(|survey| survey.copying).unwrap_or_default();
    let may_be = |space| [space, Space::Generic].contains(&writer.space_of(access));
    let reads = access.operation != Operation::Write;
    [copying.has_any() && may_be(Space::Shared), copying.bulk_stores && reads && may_be(Space::Global)]
}

impl CheckPass for Copies {
    fn calls_at(&self, writer: &Writer, _: usize, access: &Access) -> Calls {
        if may_meet_copy(writer, access).contains(&true) { Calls::Often } else { Calls::Never }
    }

    fn enter(&mut self, writer: &mut Writer) -> Result<()> {
        let copying = writer.survey().copying;
        if !writer.is_kernel || !copying.has_any() {
            return Ok(());
        }
        if_watching(writer, None, |writer| {
            let (copier, queues) = (copier(writer), copying.queues().map(|it| 1 << it as u32).sum::<u32>());
            call(writer, "__culprit_start_copies", &[(64, &copier), (32, &queues.to_string())], None);
            Ok(())
        })
    }

    fn before(&mut self, writer: &mut Writer, _: usize, instruction: &Instruction) -> Result<()> {
        let copying = writer.survey().copying;
        let is_unfollowed = instruction.copies_in_bulk() && !instruction.has("bulk_group") && !copying.bulk_loads;
        writer.whole.skipped.extend(is_unfollowed.then_some("races with bulk copies within a cluster"));
        let makes_mbarrier = instruction.opcode.starts_with("mbarrier.init");
        let ties = instruction.opcode.starts_with("cp.async.mbarrier") && copying.loads;
        let counts = instruction.name() == "cp" && instruction.has_any(&["commit_group", "wait_group", "wait_all"]);
        if !copying.has_any() || !(makes_mbarrier || ties || counts) {
            return Ok(());
        }
        let guard = writer.guard(instruction);
        if_watching(writer, guard.as_deref(), |writer| {
            let copier = copier(writer);
            if !counts {
                let address = mbarrier(writer, instruction)?;
                match ties {
                    true => call(writer, "__culprit_tie_copies", &[(64, &copier), (64, &address)], None),
                    false => call(writer, "__culprit_make_mbarrier", &[(64, &address)], None),
                }
                return Ok(());
            }
            let is_meant = |it: &CopyQueue| {
                (*it != Loads) == instruction.has("bulk") && !(*it == Stores && instruction.has("read"))
            };
            for queue in copying.queues().filter(is_meant).map(|it| (it as u32).to_string()) {
                if !instruction.has("wait_group") {
                    call(writer, "__culprit_commit_copies", &[(64, &copier), (32, &queue)], None);
                }
                if !instruction.has("commit_group") {
                    let spared = instruction.operands.first().map_or(Ok("0".into()), |it| writer.operand(it))?;
                    call(writer, "__culprit_await_copies", &[(64, &copier), (32, &queue), (32, &spared)], None);
                }
            }
            Ok(())
        })
    }

    fn access(&mut self, writer: &mut Writer, index: usize, access: &Access, when: Option<&str>) -> Result<()> {
        let (Some(instruction), copying) = (writer.body.steps[index].action.instruction(), writer.survey().copying)
        else {
            return Ok(());
        };
        if instruction.copies_in_bulk() {
            // Every bulk copy has its source among its accesses, and only some their destination.
            let is_due = access.operation == Operation::Read && (instruction.has("bulk_group") || copying.bulk_loads);
            return if is_due {
                if_watching(writer, when, |writer| bulk_copy(writer, index, instruction))
            } else {
                Ok(())
            };
        }
        let [in_shared, in_global] = may_meet_copy(writer, access);
        if !in_shared && !in_global {
            return Ok(());
        }
        if_watching(writer, when, |writer| {
            let (copier, address, bytes) = (copier(writer), writer.address(access)?, writer.operand(&access.bytes)?);
            let (modifies, is_copy) = (access.operation != Operation::Read, instruction.name() == "cp");
            if in_global {
                judge(writer, index, access, "__culprit_use_global", &[(64, &address)])?;
            }
            if in_shared && (!is_copy || copying.bulk_stores) {
                let [modifies, is_copy] = [modifies, is_copy].map(|it| u8::from(it).to_string());
                let numbers = [(64, &*copier), (64, &address), (32, &bytes), (32, &modifies), (32, &is_copy)];
                judge(writer, index, access, "__culprit_use_shared", &numbers)?;
            }
            if is_copy && modifies {
                let site = blamed_site(writer, index, access);
                call(writer, "__culprit_copy", &[(64, &copier), (64, &address), (32, &bytes), (32, &site)], None);
            }
            Ok(())
        })
    }

    fn after(&mut self, writer: &mut Writer, _: usize, instruction: &Instruction) -> Result<()> {
        if instruction.name() != "mbarrier" || !instruction.awaits() || !writer.survey().copying.has_any() {
            return Ok(());
        }
        let Some(&has_passed) = instruction.results().first() else { return Ok(()) };
        let (has_passed, guard) = (writer.register(has_passed), writer.guard(instruction));
        let when = writer.emitter.and(has_passed, guard.as_deref());
        if_watching(writer, Some(&when), |writer| {
            let address = mbarrier(writer, instruction)?;
            call(writer, "__culprit_pass_mbarrier", &[(64, &address)], None);
            Ok(())
        })
    }
}
