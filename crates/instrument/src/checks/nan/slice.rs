//! Follows a stored value back to the instructions that can have made it a NaN or an Inf.

use super::idioms::{self, is_special};
use super::{arithmetic, types};
use crate::analysis::trace::{Fixed, Flow};
use crate::emit::function::Writer;
use crate::ir::access::Access;
use crate::ir::code::{Action, Instruction, Operand, Register};
use culprit_check_abi::{Arithmetic, Operation, Real, Root};
use std::collections::HashSet;

/// Instructions through which a NaN or an Inf can pass.
const CARRIERS: [&str; 15] =
    ["mov", "selp", "slct", "min", "max", "abs", "neg", "copysign", "prmt", "and", "or", "xor", "shl", "shr", "cvt"];

/// Values in a long chain share most of their history. Once a kernel's stores have been followed through this many
/// registers in all, each further one is followed through only a few, and may then have come from any site.
const MOST_FOLLOWED: [usize; 2] = [100_000, 64];

/// What a stored value can have been made from.
#[derive(Default)]
pub struct Slice {
    /// A bit for the low bits of each site whose result can reach it.
    pub sites: u64,
    /// A [`sure_bit`] for those with no divisor, clamp or choice on the way, which could make a NaN or an Inf harmless.
    pub sure_sites: u64,
    /// It can come through a call or memory of the thread's own, and so from any site.
    pub is_open: bool,
    /// It can come through shared memory or a shuffle, where it was tested on the way in.
    pub is_relayed: bool,
    /// It can be a constant that is not finite.
    pub is_deliberate: bool,
}

/// Whether a load is sure to be of a buffer or of the launch's arguments.
fn is_input(writer: &Writer, load: &Instruction) -> bool {
    let is_argument = |access: &Access| matches!(writer.flow_of(access), Flow::Fixed(Fixed::Parameter { .. }));
    load.has("global") || load.has("const") || (writer.is_kernel && writer.body.accesses(load).iter().all(is_argument))
}

/// A site is a whole line, so this tells its sorts of operation apart. `device/nan.h` does the same.
fn sure_bit(site: u32, made: Arithmetic) -> u32 {
    (site + 11 * (made.code() >> 10)) % 64
}

fn sure_sites(writer: &mut Writer, value: Register, most: usize) -> u64 {
    let (body, plan) = (writer.body, writer.plan);
    let (mut sites, mut seen, mut pending) = (0, HashSet::from([value]), vec![value]);
    while let Some(register) = pending.pop().filter(|_| seen.len() <= most) {
        for &index in &plan.trace.setters[register.0] {
            let Action::Instruction(setter) = &body.steps[index].action else { continue };
            let own = arithmetic(setter);
            if let Some(made) = idioms::recognise(writer, index, setter).map(|it| it.arithmetic).or(own) {
                sites |= 1 << sure_bit(writer.site(index, Operation::Call, Root::Various), made);
            }
            let is_between_reals = || setter.modifiers().filter_map(Real::named).count() == 2 && !setter.has("sat");
            let passing = match setter.name() {
                "add" | "sub" | "mul" | "fma" | "mad" | "sqrt" | "lg2" | "sin" | "cos" if own.is_some() => usize::MAX,
                "cvt" if is_between_reals() => usize::MAX,
                "div" if own.is_some() => 1,
                "mov" | "neg" | "abs" => 1,
                _ => 0,
            };
            let inputs = setter.operands.iter().skip(1).take(passing).flat_map(Operand::registers);
            pending.extend(inputs.filter(|input| seen.insert(*input)));
        }
    }
    sites
}

pub fn slice(writer: &mut Writer, value: Register) -> Slice {
    let (body, plan) = (writer.body, writer.plan);
    let (mut slice, mut seen, mut pending) = (Slice::default(), HashSet::from([value]), vec![value]);
    let (mut deliberate, mut libraries) = (Vec::new(), Vec::new());
    let most = MOST_FOLLOWED[0].saturating_sub(writer.whole.nan_followed).max(MOST_FOLLOWED[1]);
    while let Some(register) = pending.pop() {
        if seen.len() > most {
            slice.is_open = true;
            break;
        }
        for &index in &plan.trace.setters[register.0] {
            let Action::Instruction(setter) = &body.steps[index].action else {
                slice.is_open = true;
                continue;
            };
            let made = arithmetic(setter);
            let is_idiom = idioms::recognise(writer, index, setter).is_some();
            if made.is_some() || is_idiom {
                slice.sites |= 1 << (writer.site(index, Operation::Call, Root::Various) % 64);
            }
            let specials = setter.operands[1..].iter().filter(|operand| is_special(writer, operand)).count();
            match (made, specials) {
                _ if is_idiom && made.is_none() => libraries.push(&body.steps[index].frames),
                (_, 0) => {}
                (Some(_), 2..) => libraries.push(&body.steps[index].frames),
                _ => deliberate.push(&body.steps[index].frames),
            }
            match setter.name() {
                "ld" if is_input(writer, setter) => {}
                "ld" if types::shared(writer, setter).is_none() => slice.is_open = true,
                "ld" | "ldmatrix" | "shfl" => slice.is_relayed = true,
                "atom" => {}
                name if made.is_some() || CARRIERS.contains(&name) || types::result(setter).is_some() => {
                    // A tensor core mixes the values of a whole warp, and may take them from shared memory.
                    slice.is_relayed |= name.ends_with("mma");
                    pending.extend(setter.inputs().into_iter().filter(|it| body.bytes(*it) > 0 && seen.insert(*it)));
                }
                _ => {}
            }
        }
    }
    writer.whole.nan_followed += seen.len();
    // The library's functions have constants of their own. Its logarithm also multiplies by an Inf and adds one.
    slice.is_deliberate = deliberate.iter().any(|frames| !libraries.contains(frames));
    Slice { sure_sites: sure_sites(writer, value, most), ..slice }
}
