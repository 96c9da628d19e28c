//! `--for nan`: notes where a thread makes a NaN or an Inf, and reports that if it then stores one.

mod absorbed;
mod idioms;
mod origins;
mod slice;
mod types;

use self::idioms::{Idiom, is_special};
use self::slice::slice;
use self::types::Typed;
use super::CheckPass;
use crate::Result;
use crate::emit::function::Writer;
use crate::ir::access::{Access, Space};
use crate::ir::code::{Action, Instruction, Operand, Register};
use culprit_check_abi::{Arithmetic, Operation, Real, Root, nan_origin};
pub use origins::STATE_BYTES;
use origins::{clear, note};
use std::collections::HashSet;

/// How many instructions share one test. Their operands stay in registers until then.
const LONGEST_CHAIN: usize = 12;
/// How many results and operands they may have, which the frame has room for.
const MOST_VALUES: usize = 28;

#[derive(Default)]
pub struct Nan {
    untested: Vec<Made>,
    /// The operands of the instruction at hand, as they were before it.
    operands: Vec<String>,
    absorbed: HashSet<Register>,
}

struct Made {
    index: usize,
    arithmetic: Arithmetic,
    result: Register,
    operands: Vec<String>,
    reads: Vec<Register>,
    /// One of its operands is an Inf by design.
    from_constant: bool,
    /// A later result is sure to show whatever this one does.
    is_covered: bool,
    /// An Inf does no harm here, so only a NaN counts.
    is_absorbed: bool,
}

fn arithmetic(instruction: &Instruction) -> Option<Arithmetic> {
    let mut types = instruction.modifiers().filter_map(Real::named);
    let result = types.next().filter(|_| instruction.guard.is_none() && !instruction.has("sat"))?;
    let is_conversion = instruction.name() == "cvt";
    let operands = if is_conversion { types.next().filter(|source| source.range() > result.range())? } else { result };
    Arithmetic::new(instruction.name(), result, operands, instruction.operands.len().checked_sub(1)?)
}

/// The instructions that set a register, in their order, each with its step.
fn setters<'a>(writer: &Writer<'_, 'a>, register: Register) -> impl Iterator<Item = (usize, &'a Instruction)> {
    writer.plan.trace.setters[register.0].iter().flat_map(|&step| writer.instructions(step..step + 1))
}

/// A predicate that holds if `value` is a NaN, or with `or_infinite` is not finite.
fn test(writer: &mut Writer, value: &str, real: Real, or_infinite: bool) -> String {
    let (emitter, (bits, exponent)) = (&mut writer.emitter, real.layout());
    if matches!(real, Real::F32 | Real::F64) {
        let value = emitter.copy(bits, value);
        let found =
            emitter.value(1, &format!("testp.{}.f{bits}", if or_infinite { "finite" } else { "notanumber" }), &value);
        return if or_infinite { emitter.value(1, "not.pred", &found) } else { found };
    }
    // Integer instructions refuse a register that is declared as a float, and a move takes any.
    let word = emitter.copy(32, &if real.is_pair() { value.to_owned() } else { format!("{{{value}, {value}}}") });
    let comparison = if or_infinite { "ge" } else { "gt" };
    let low = emitter.value(32, "and.b32", &format!("{word}, 32767"));
    let found = emitter.value(1, &format!("setp.{comparison}.u32"), &format!("{low}, {exponent}"));
    let high = emitter.value(32, "bfe.u32", &format!("{word}, 16, 15"));
    emitter.value(1, &format!("setp.{comparison}.or.u32"), &format!("{high}, {exponent}, {found}"))
}

/// The same of a result. The library's power and logarithm may choose their NaN first, and only then look at the sign.
fn test_result(writer: &mut Writer, made: &Made, or_infinite: bool) -> String {
    let Arithmetic { opcode, result: real, .. } = made.arithmetic;
    let found = test(writer, &writer.register(made.result), real, or_infinite);
    let comparison = match opcode {
        "pow" => "lt",
        "log" => "le",
        _ => return found,
    };
    let (bits, base) = (real.layout().0, &made.operands[0]);
    writer.emitter.value(1, &format!("setp.{comparison}.and.f{bits}"), &format!("{base}, 0.0, {found}"))
}

fn either(writer: &mut Writer, tests: impl IntoIterator<Item = String>) -> Option<String> {
    tests.into_iter().reduce(|all, next| writer.emitter.value(1, "or.pred", &format!("{all}, {next}")))
}

/// Tests a value that is about to leave the thread, for `access` or else for another thread.
fn leave(
    writer: &mut Writer,
    index: usize,
    value: Register,
    declared: Option<Real>,
    to: Option<(&Access, i64)>,
    when: Option<&str>,
) -> Result<()> {
    let typed = declared.map(|real| Typed { real, is_guess: false }).or_else(|| types::of(writer, value));
    let fits = |typed: &Typed| typed.real.layout().0 == writer.body.bytes(value) * 8;
    let Some(Typed { real, is_guess }) = typed.filter(fits) else { return Ok(()) };
    let (slice, may_reach_buffer) = (slice(writer, value), to.is_some_and(|(access, _)| access.space != Space::Shared));
    if slice.sites == 0 && !slice.is_open && !(slice.is_relayed && may_reach_buffer) {
        return Ok(());
    }
    let value = writer.register(value);
    let is_bad = test(writer, &value, real, true);
    let is_bad = writer.emitter.and(is_bad, when);
    writer.rarely(&is_bad, |writer| {
        writer.start_if_due("nan");
        let address = match to {
            Some((access, offset)) => writer.address(&Access { offset, ..access.clone() })?,
            None => "0".into(),
        };
        let flags = [
            (slice.is_open || slice.is_relayed, nan_origin::MAY_BE_RELAYED),
            (slice.is_open, nan_origin::FROM_ANY_SITE),
            (slice.is_deliberate, nan_origin::MAY_BE_MEANT),
            (is_guess, nan_origin::MAY_BE_NO_FLOAT),
        ];
        let form = flags.iter().filter(|(holds, _)| *holds).fold(real as u32, |form, (_, flag)| form | flag);
        let is_nan = test(writer, &value, real, false);
        let form =
            writer.emitter.value(32, "selp.b32", &format!("{}, {form}, {is_nan}", form | nan_origin::STORES_NAN));
        let [sites, sure] = [slice.sites, slice.sure_sites].map(|bits| (bits as i64).to_string());
        let (frame, place) = (origins::address(writer), writer.place(index, Operation::Write, Root::Various, 0));
        writer.parked(|writer| {
            let numbers = [[(64, &*frame)], [(64, &sites)], [(64, &sure)], [(64, &address)], [(32, &form)]];
            let place = place.fields();
            let arguments: Vec<_> = numbers.iter().map(|it| &it[..]).chain([&place[..]]).collect();
            writer.call_runtime("__culprit_non_finite", &arguments, &[]);
            Ok(())
        })
    })
}

impl Nan {
    /// No fewer than the different results and operands so far.
    fn values(&self) -> usize {
        let operands = HashSet::<&String>::from_iter(self.untested.iter().flat_map(|made| &made.operands));
        let is_read = |made: &Made| self.untested.iter().any(|later| later.reads.contains(&made.result));
        operands.len() + self.untested.iter().filter(|made| !is_read(made)).count()
    }

    /// Whether what has been made so far must be tested before this instruction.
    fn is_due(&self, instruction: &Instruction) -> bool {
        let results = instruction.results();
        let is_lost = |made: &Made| results.iter().any(|result| *result == made.result || made.reads.contains(result));
        matches!(instruction.name(), "st" | "atom" | "red" | "shfl" | "stmatrix")
            || self.untested.len() == LONGEST_CHAIN
            || self.values() + 4 > MOST_VALUES
            || self.untested.iter().any(is_lost)
    }
}

impl CheckPass for Nan {
    fn waits_for_tests(&self, instruction: &Instruction, is_plain: bool) -> bool {
        !is_plain || self.is_due(instruction)
    }

    fn enter(&mut self, writer: &mut Writer) -> Result<()> {
        self.absorbed = absorbed::absorbed(writer);
        if writer.is_kernel {
            writer.defer_start("nan", clear);
        }
        Ok(())
    }

    fn before(&mut self, writer: &mut Writer, index: usize, instruction: &Instruction) -> Result<()> {
        if self.is_due(instruction) {
            self.settle(writer)?;
        }
        self.operands.clear();
        let results = instruction.results();
        if let Some((bits, _)) = arithmetic(instruction).map(|it| it.operands.layout()) {
            for operand in &instruction.operands[1..] {
                let spelt = writer.operand(operand)?;
                let is_kept = operand.register().is_some_and(|register| !results.contains(&register));
                self.operands.push(if is_kept { spelt } else { writer.emitter.copy(bits, &spelt) });
            }
        }
        let handed_over = instruction.operands.get(1).filter(|_| matches!(instruction.name(), "shfl" | "stmatrix"));
        (handed_over.into_iter().flat_map(Operand::registers))
            .try_for_each(|value| leave(writer, index, types::whole(writer, index, value), None, None, None))
    }

    fn access(&mut self, writer: &mut Writer, index: usize, access: &Access, when: Option<&str>) -> Result<()> {
        let Action::Instruction(instruction) = &writer.body.steps[index].action else { return Ok(()) };
        let values = match instruction.name() {
            _ if access.space == Space::Local => Vec::new(),
            "st" | "red" => instruction.elements(),
            "atom" if instruction.has("add") || instruction.has("exch") => {
                Vec::from_iter(instruction.operands.get(2).map(|it| (it, access.offset)))
            }
            _ => Vec::new(),
        };
        for (value, offset) in values.into_iter().filter_map(|(value, offset)| Some((value.register()?, offset))) {
            leave(writer, index, value, instruction.modifiers().find_map(Real::named), Some((access, offset)), when)?;
        }
        Ok(())
    }

    fn after(&mut self, writer: &mut Writer, index: usize, instruction: &Instruction) -> Result<()> {
        let &[result] = &instruction.results()[..] else { return Ok(()) };
        let idiom = idioms::recognise(writer, index, instruction).filter(|it| !it.operands.contains(&result));
        let (arithmetic, operands, reads, from_constant) = if let Some(Idiom { arithmetic, operands: reads }) = idiom {
            (arithmetic, reads.iter().map(|register| writer.register(*register)).collect(), reads, false)
        } else {
            let Some(arithmetic) = arithmetic(instruction) else { return Ok(()) };
            let from_constant = instruction.operands[1..].iter().any(|operand| is_special(writer, operand));
            let mut reads = instruction.inputs();
            reads.retain(|read| *read != result);
            if matches!(instruction.name(), "add" | "sub" | "mul" | "fma" | "mad") && !from_constant {
                self.untested.iter_mut().for_each(|made| made.is_covered |= reads.contains(&made.result));
            }
            (arithmetic, std::mem::take(&mut self.operands), reads, from_constant)
        };
        let (is_covered, is_absorbed) = (false, self.absorbed.contains(&result));
        self.untested.push(Made { index, arithmetic, result, operands, reads, from_constant, is_covered, is_absorbed });
        Ok(())
    }

    fn settle(&mut self, writer: &mut Writer) -> Result<()> {
        let all = std::mem::take(&mut self.untested);
        let test = |made: &Made| test_result(writer, made, !made.from_constant);
        let tests: Vec<String> = all.iter().filter(|made| !made.is_covered).map(test).collect();
        let Some(is_bad) = either(writer, tests) else { return Ok(()) };
        writer.rarely(&is_bad, |writer| {
            writer.start_if_due("nan");
            note(writer, &all)
        })
    }
}
