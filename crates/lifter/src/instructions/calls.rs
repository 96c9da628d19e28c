//! The calls that stay calls: those of the driver's functions, and divisions and roots.

use crate::Result;
use crate::flow::Division;
use crate::graph::{Op, Type};
use crate::machine::Machine;
use crate::syntax::{Kind, Operand, Register};
use std::fmt::Write;

/// A function's arguments are in the registers from this one on, and so is its result.
const FIRST_ARGUMENT: usize = 4;

/// The driver's functions, with their results and their parameters.
pub const SYSTEM: [(&str, Option<Type>, &[Type]); 4] = {
    use Type::{B32, B64};
    [
        ("__assertfail", None, &[B64, B64, B32, B64, B64]),
        ("vprintf", Some(B32), &[B64, B64]),
        ("malloc", Some(B64), &[B64]),
        ("free", None, &[B64]),
    ]
};

impl<'a> Machine<'a> {
    /// It serves only to return, and a copy of a function knows where to.
    pub(super) fn program_counter(&self, operands: &[Operand<'a>]) -> Result<()> {
        let ([result] | [result, _]) = operands else { return self.unknown() };
        self.set(result, self.undefined(Type::B64))
    }

    pub(super) fn call(&self, operands: &[Operand<'a>]) -> Result<()> {
        self.require(self.take_any(&["REL", "ABS"]).is_some() && self.take("NOINC"))?;
        if let Some(division) = self.flow.divisions.get(&self.at) {
            return self.divide(division);
        }
        let callee = match (self.kernel.references.get(&self.at), operands) {
            (Some(reference), _) => self.referent(reference),
            (None, [pointer]) => self.wide(pointer)?,
            _ => refuse!("a call through a pointer"),
        };
        let Op::Function(name) = &self.node(callee).op else { refuse!("a call through a pointer") };
        let Some((_, result, parameters)) = SYSTEM.iter().find(|(known, ..)| *known == &**name) else {
            refuse!("a call of `{name}`")
        };
        let (mut text, mut arguments, mut slot) = (String::from("{"), Vec::new(), FIRST_ARGUMENT);
        for (index, ty) in parameters.iter().enumerate() {
            let (words, bits) = (ty.bits() as usize / 32, ty.bits());
            slot = slot.next_multiple_of(words) + words;
            let last = self.slot(slot - 1);
            arguments.push(if words == 2 { self.pack(self.slot(slot - 2), last, false) } else { last });
            let _ = write!(text, " .param .b{bits} a{index}; st.param.b{bits} [a{index}], ?{index};");
        }
        let list = Vec::from_iter((0..parameters.len()).map(|index| format!("a{index}"))).join(", ");
        let _ = match result.map(Type::bits) {
            Some(bits) => write!(text, " .param .b{bits} r; call (r), {name}, ({list}); ld.param.b{bits} #0, [r]; }}"),
            None => write!(text, " call {name}, ({list}); }}"),
        };
        self.needs.borrow_mut().functions.insert(name.clone());
        let register =
            Operand::plain(Kind::Register(Register { is_uniform: false, number: Some(FIRST_ARGUMENT as u8) }));
        self.text(text, &arguments, result.as_slice()).into_iter().try_for_each(|value| self.set(&register, value))
    }

    /// The function has a calling convention of its own. The quotient is in one of the registers that it sets, and nothing
    /// reads the others.
    fn divide(&self, division: &Division) -> Result<()> {
        let Some(guard) = &self.instructions[division.branch].guard else { return self.unknown() };
        let operands = match division.argument {
            Some(register) => vec![self.bits(&Operand::plain(Kind::Register(register)))?],
            None => match self.made_by::<2>(self.not(self.predicate(guard)?), Op::NeedsSlowDivision) {
                Some(both) => both.into(),
                None => return self.unknown(),
            },
        };
        let quotient = self.ptx(division.opcode, Type::B32, &operands);
        let own = self.instructions.get(division.function.clone()).unwrap_or_default();
        let results = own.iter().filter(|instruction| instruction.name() != "RET").filter_map(|it| it.operands.first());
        results.filter(|it| matches!(it.kind, Kind::Register(_))).try_for_each(|result| self.set(result, quotient))
    }
}
