//! `--for init`: keeps a bit for each byte of global and shared memory, and tests it at each read.
//!
//! Reads are tested together, as late as can be: before the next write or branch. So their loads are all under way by
//! then, and reads that share a base share the search for their bits. If any seems unwritten, the runtime looks at
//! each.

mod addresses;
mod needs;
mod shadow;

use super::{CheckPass, Setting};
use crate::Result;
use crate::analysis::trace::{DOUBTFUL, Fixed, Flow};
use crate::emit::bounds::Held;
use crate::emit::function::Writer;
use crate::ir::access::{Access, Space};
use crate::ir::code::{Action, Body, Code, Instruction, Name, Operand, Register};
pub use addresses::stores_addresses;
use culprit_check_abi::{Operation, tag};
use culprit_ptx::StateSpace;
use needs::{Need, Needs};
use shadow::{BitAddress, Bits};
use std::collections::{BTreeMap, BTreeSet};

/// Each run that waits for its test holds registers.
const MOST_RUNS: usize = 6;
const LONGEST_RUN: i64 = 4096;
/// The runs' bases wait in the frame during the slow calls. One instruction can start two runs.
pub const STATE_BYTES: usize = 8 * (MOST_RUNS + 2);
/// Instructions that write shared memory unseen.
const SHARED_WRITERS: [&str; 6] = ["st.bulk", "cp.async.bulk", "cp.reduce", "mbarrier", "mapa", "tcgen05"];
/// And global memory.
const GLOBAL_WRITERS: [&str; 4] = ["cp.async.bulk.global", "cp.reduce", "multimem", "tensormap"];

#[derive(Default)]
pub struct Init {
    follows_shared: bool,
    needs: Needs,
    due: Vec<Run>,
    scanned: BTreeSet<Register>,
}

/// Reads at constant offsets from one base, which are yet to be tested.
struct Run {
    /// The program's own registers for the base and the guard, while they keep the values that `spots` was made from.
    key: Option<(Option<Name>, Space, Option<String>)>,
    /// The generic address of the base.
    base: String,
    /// Where it may lead, each with the predicate under which it does.
    spots: Vec<(BitAddress, Option<String>)>,
    /// The argument that it was made from, if it cannot leave that one's buffer unnoticed.
    argument: Option<Fixed>,
    reads: Vec<Read>,
}

struct Read {
    index: usize,
    access: Access,
    bytes: i64,
    need: Need,
    when: Option<String>,
}

/// Whether it has one of these instructions, or a store of a matrix that is as hidden.
fn has_any(code: &Code, opcodes: &[&str]) -> bool {
    code.bodies.iter().any(Body::hides_matrix_stores)
        || code.instructions().any(|it| opcodes.iter().any(|opcode| it.opcode.starts_with(opcode)))
}

pub fn writes_unseen(code: &Code) -> bool {
    let copies_tensor = |it: &Instruction| it.has("tensor") && it.opcode.contains(".global.shared");
    let stores_later = |it: &Instruction| matches!(it.name(), "st" | "red") && it.has("async") && it.has("global");
    has_any(code, &GLOBAL_WRITERS) || code.instructions().any(|it| copies_tensor(it) || stores_later(it))
}

/// The values that go into a scan over a warp. That passes them to higher lanes only, so its last lanes may be spare.
fn scanned(body: &Body) -> BTreeSet<Register> {
    let upward = body.instructions().filter(|(_, it)| it.name() == "shfl" && it.has("up"));
    upward.flat_map(|(_, shuffle)| shuffle.inputs()).collect()
}

pub(super) fn has_shared(writer: &Writer) -> bool {
    let is_shared = |name: &Name| {
        matches!(name, Name::Symbol(_)) && writer.declared(name).is_some_and(|(it, _)| it.space == StateSpace::Shared)
    };
    writer.whole.code.bodies.iter().any(|body| {
        body.locals.iter().any(|local| local.space == StateSpace::Shared)
            || body.instructions().flat_map(|(_, it)| &it.operands).flat_map(Operand::names).any(is_shared)
    })
}

/// Whether it loads a tile whose last rows may be unwritten on purpose, since their results are dropped. At the edge of a
/// matrix, a library's product or one with asynchronous copies does not fetch them.
fn may_be_edge_tile(writer: &Writer, index: usize, access: &Access) -> bool {
    let copies =
        || writer.space_of(access) != Space::Global && writer.body.instructions().any(|(_, it)| it.name() == "cp");
    writer.instructions(index..index + 1).any(|(_, it)| it.moves_matrix()) && (copies() || writer.is_in_library(index))
}

fn argument_of(writer: &Writer, access: &Access) -> Option<Fixed> {
    let is_plain = matches!(access.base, Some(Name::Register(base)) if writer.plan.trace.marks[base.0] == 0);
    match writer.flow_of(access) {
        Flow::Fixed(argument @ Fixed::Parameter { .. }) if is_plain && writer.is_kernel => Some(argument),
        _ => None,
    }
}

/// Runs what `write` prints unless the host knows that all of the argument's buffer has been written.
fn unless_filled(writer: &mut Writer, argument: Option<&Fixed>, write: impl FnOnce(&mut Writer)) -> Result<()> {
    let mut may_be_unwritten = None;
    if let Some(argument) = argument {
        let own = writer.bounds(&Flow::Fixed(argument.clone()), None)?.tag;
        let flag = writer.emitter.value(32, "and.b32", &format!("{own}, {}", tag::FILLED));
        may_be_unwritten = Some(writer.emitter.value(1, "setp.eq.u32", &format!("{flag}, 0")));
    }
    writer.only_if(may_be_unwritten.as_deref(), |writer| {
        write(writer);
        Ok(())
    })
}

impl Run {
    /// Makes the register `found` other than zero if a read may be of unwritten bytes.
    fn test(&self, writer: &mut Writer, found: &str) {
        let Some(first) = self.reads.iter().map(|read| &read.access).min_by_key(|it| it.offset) else { return };
        let mut masks = BTreeMap::<i64, u32>::new();
        for read in &self.reads {
            // A copy counts only if all its bytes are unwritten, so one of them will do.
            let wanted = read.need.used | u32::from(read.need.span != (0, 0));
            for byte in (0..read.bytes).filter(|byte| wanted >> byte & 1 != 0) {
                let place = read.access.offset - first.offset + byte;
                *masks.entry(place / 32).or_default() |= 1 << (place % 32);
            }
        }
        let Some((&last, mask)) = masks.last_key_value() else { return };
        let is_one_word = last == 0 && mask.ilog2() < first.alignment;
        for (spot, when) in &self.spots {
            let mut bits = Bits::at(writer, spot, first.offset, when.as_deref());
            if matches!(spot, BitAddress::Global(_)) && !is_one_word {
                let leaves = bits.leaves_page(writer, 32 * last);
                emit!(writer.emitter, "@{leaves} mov.b32 {found}, 1;");
                bits = bits.unless(writer, &leaves);
            }
            let unwritten = bits.test(writer, &masks, first.alignment);
            emit!(writer.emitter, "or.b32 {found}, {found}, {unwritten};");
        }
    }

    /// Has the runtime look at one read. `room` and `span` are those of shared memory's shadow.
    fn ask(
        &self,
        writer: &mut Writer,
        read: &Read,
        base: String,
        scanned: &BTreeSet<Register>,
        [room, span]: [&str; 2],
    ) -> Result<()> {
        let &Read { index, ref access, need, .. } = read;
        let results = writer.instructions(index..index + 1).flat_map(|(_, load)| load.results()).collect();
        let is_used = access.operation == Operation::Atomic
            || !may_be_edge_tile(writer, index, access)
                && scanned.is_disjoint(&results)
                && writer.liveness.is_sure_to_use(index, results);
        let root = writer.root(access);
        let place = writer.place(index, access.operation, root, if is_used { 0 } else { DOUBTFUL });
        let address = writer.emitter.offset(64, base, access.offset);
        let array = match writer.flow_of(access) {
            flow @ Flow::Fixed(Fixed::Variable(_)) => writer.bounds(&flow, None)?,
            _ => Held::ownerless("0"),
        };
        let numbers = [need.used.into(), need.span.0, need.span.1, read.bytes].map(|number| number.to_string());
        let numbers: Vec<(u32, &str)> = numbers.iter().map(|it| &**it).chain([room, span]).map(|it| (32, it)).collect();
        let arguments = [&[(64, &*address)], &numbers[..], &array.fields(), &place.fields()];
        writer.call_runtime("__culprit_unwritten", &arguments, &[]);
        Ok(())
    }
}

impl Init {
    /// Copies what a later test needs, since the program may have used its registers again by then.
    fn begin_run(&self, writer: &mut Writer, access: &Access, when: Option<&str>) -> Result<Run> {
        let flow = writer.flow_of(access);
        let variable = if let Flow::Fixed(Fixed::Variable(name)) = &flow { writer.declared(name) } else { None };
        let space = variable.map(|(variable, _)| variable.space);
        let base = writer.address(&Access { offset: 0, ..access.clone() })?;
        let (base, mut spots) = (writer.emitter.copy(64, &base), Vec::new());
        let guard = when.map(|when| writer.emitter.value(1, "and.pred", &format!("{when}, {when}")));
        if access.space != Space::Shared && space.is_none() {
            spots.push((BitAddress::Global(base.clone()), guard.clone()));
        }
        let may_be_shared = access.space != Space::Global && space.is_none_or(|space| space == StateSpace::Shared);
        if self.follows_shared && may_be_shared && access.space == Space::Shared {
            let own = writer.base(access, 32)?;
            spots.push((BitAddress::Shared(writer.emitter.copy(32, &own)), guard));
        } else if self.follows_shared && may_be_shared {
            let emitter = &mut writer.emitter;
            let address = emitter.offset(64, base.clone(), access.offset);
            let own = emitter.value(64, "cvta.to.shared.u64", &address);
            let own = emitter.value(32, "cvt.u32.u64", &own);
            let is_shared = emitter.value(1, "isspacep.shared", &address);
            let when = emitter.and(is_shared, guard.as_deref());
            spots.push((BitAddress::Shared(emitter.offset(32, own, access.offset.wrapping_neg())), Some(when)));
        }
        let key = Some((access.base.clone(), access.space, when.map(str::to_owned)));
        Ok(Run { key, base, spots, argument: argument_of(writer, access), reads: Vec::new() })
    }

    fn note_read(&mut self, writer: &mut Writer, mut read: Read) -> Result<()> {
        let key = Some((read.access.base.clone(), read.access.space, read.when.clone()));
        let is_near = |other: &Read| other.access.offset.abs_diff(read.access.offset) <= LONGEST_RUN as u64;
        let number = self.due.iter().position(|run| run.key == key && run.reads.iter().all(is_near));
        let number = number.unwrap_or(self.due.len());
        if number == self.due.len() {
            let mut run = self.begin_run(writer, &read.access, read.when.as_deref())?;
            // Nothing says what the program's other shared addresses are, and the driver fills some of them.
            if matches!(writer.flow_of(&read.access), Flow::Integer | Flow::Fixed(Fixed::Unbounded)) {
                run.spots.retain(|(spot, _)| matches!(spot, BitAddress::Global(_)));
            }
            if run.spots.is_empty() {
                return Ok(());
            }
            self.due.push(run);
        }
        read.when = read.when.map(|when| writer.emitter.value(1, "and.pred", &format!("{when}, {when}")));
        self.due[number].reads.push(read);
        Ok(())
    }
}

impl CheckPass for Init {
    fn waits_for_tests(&self, _: &Instruction, is_plain: bool) -> bool {
        !is_plain || self.due.len() >= MOST_RUNS
    }

    fn enter(&mut self, writer: &mut Writer) -> Result<()> {
        self.scanned = scanned(writer.body);
        self.needs = Needs::new(writer.body, &writer.plan.trace);
        let has_shared = has_shared(writer);
        self.follows_shared = has_shared && !has_any(writer.whole.code, &SHARED_WRITERS);
        if has_shared && !self.follows_shared {
            writer.whole.skipped.insert("unwritten bytes of shared memory");
        }
        if writer.is_kernel && self.follows_shared {
            shadow::make_shared_unwritten(writer);
        }
        Ok(())
    }

    fn before(&mut self, writer: &mut Writer, _: usize, _: &Instruction) -> Result<()> {
        if self.due.len() >= MOST_RUNS { self.settle(writer) } else { Ok(()) }
    }

    fn access(&mut self, writer: &mut Writer, index: usize, access: &Access, when: Option<&str>) -> Result<()> {
        let (Action::Instruction(instruction), &Operand::Integer(bytes @ 1..=32), false) =
            (&writer.body.steps[index].action, &access.bytes, matches!(access.space, Space::Local | Space::Constant))
        else {
            return Ok(());
        };
        let reads = access.operation != Operation::Write;
        let need = if reads { self.needs.of(writer.body, instruction, access, bytes) } else { Need::default() };
        if need != Need::default() {
            self.note_read(writer, Read { index, access: access.clone(), bytes, need, when: when.map(str::to_owned) })?;
        }
        if access.operation == Operation::Read {
            return Ok(());
        }
        // The write must not hide an earlier read, such as an atomic's own.
        self.settle(writer)?;
        let run = self.begin_run(writer, access, when)?;
        unless_filled(writer, run.argument.as_ref(), |writer| {
            for (spot, when) in &run.spots {
                Bits::at(writer, spot, access.offset, when.as_deref()).clear(writer, bytes);
                if i64::from(access.alignment) < bytes {
                    Bits::at(writer, spot, access.offset + bytes - 1, when.as_deref()).clear_back(writer, bytes);
                }
            }
        })
    }

    fn after(&mut self, writer: &mut Writer, _: usize, instruction: &Instruction) -> Result<()> {
        for result in instruction.results() {
            let (base, spelt) = (Some(Name::Register(result)), writer.register(result));
            let is_lost = |key: &mut (Option<Name>, Space, Option<String>)| {
                key.0 == base || key.2.as_ref().is_some_and(|when| when.trim_start_matches('!') == spelt)
            };
            self.due.iter_mut().for_each(|run| _ = run.key.take_if(is_lost));
        }
        Ok(())
    }

    fn settle(&mut self, writer: &mut Writer) -> Result<()> {
        let runs = std::mem::take(&mut self.due);
        if runs.is_empty() {
            return Ok(());
        }
        let (found, mut arguments) = (writer.emitter.copy(32, "0"), Vec::new());
        for argument in runs.iter().map(|run| run.argument.as_ref()) {
            if !arguments.contains(&argument) {
                arguments.push(argument);
                let own = runs.iter().filter(|run| run.argument.as_ref() == argument);
                unless_filled(writer, argument, |writer| own.for_each(|run| run.test(writer, &found)))?;
            }
        }
        let is_suspect = writer.emitter.value(1, "setp.ne.u32", &format!("{found}, 0"));
        let at = writer.thread_state("init", STATE_BYTES);
        let place = |writer: &mut Writer, number: usize| format!("[{}+{}]", writer.frame(), at + 8 * number);
        let ask_all = |writer: &mut Writer| {
            for (number, run) in runs.iter().enumerate() {
                let [room, span] = match run.spots.iter().any(|(spot, _)| matches!(spot, BitAddress::Shared(_))) {
                    true => [shadow::room(writer), writer.setting(Setting::SharedSpan)],
                    false => ["0".into(), "0".into()],
                };
                for read in &run.reads {
                    writer.only_if(read.when.as_deref(), |writer| {
                        let place = place(writer, number);
                        let base = writer.emitter.value(64, "ld.local.b64", &place);
                        run.ask(writer, read, base, &self.scanned, [&room, &span])
                    })?;
                }
            }
            Ok(())
        };
        assert!(8 * runs.len() <= STATE_BYTES);
        writer.rarely(&is_suspect, |writer| {
            for (number, run) in runs.iter().enumerate() {
                let place = place(writer, number);
                emit!(writer.emitter, "st.local.b64 {place}, {};", run.base);
            }
            writer.parked(ask_all)
        })
    }
}
