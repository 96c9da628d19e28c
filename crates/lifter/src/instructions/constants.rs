//! The constant banks, the special registers, and the addresses that the loader fills in.

use super::memory::Size;
use crate::Result;
use crate::architecture::{DriverWord, Window};
use crate::graph::{Form, Op, RANK, Type, Value};
use crate::machine::Machine;
use crate::syntax::{Kind, Operand};
use culprit_images::cubin::{Reference, Referent, Variable};

/// The copy of bank 2. The name marks it as the compiler's own.
pub const LITERALS: &str = "__cudart_literals";
/// The printer knows where that is once all has been lifted.
pub const STACK_TOP: &str = "stack top";
/// `R_CUDA_64`, `R_CUDA_G64`, `R_CUDA_ABS32_LO_32` and `R_CUDA_ABS32_HI_32`.
const ADDRESS: u32 = 2;
const GENERIC_ADDRESS: u32 = 4;
const LOWER_WORD: u32 = 56;
const UPPER_WORD: u32 = 57;
/// An index into bank 3 is tried against each variable there.
const MOST_CONSTANTS: usize = 32;
/// From sm_100 on, some of the driver's words are in a table by the cluster's size.
const CLUSTER_SIZE: &str = "the size of a cluster";

const SPECIAL: [(&str, &str); 17] = [
    ("SR_TID.X", "%tid.x"),
    ("SR_TID.Y", "%tid.y"),
    ("SR_TID.Z", "%tid.z"),
    ("SR_CTAID.X", "%ctaid.x"),
    ("SR_CTAID.Y", "%ctaid.y"),
    ("SR_CTAID.Z", "%ctaid.z"),
    ("SR_LANEID", "%laneid"),
    ("SR_EQMASK", "%lanemask_eq"),
    ("SR_LTMASK", "%lanemask_lt"),
    ("SR_LEMASK", "%lanemask_le"),
    ("SR_GTMASK", "%lanemask_gt"),
    ("SR_GEMASK", "%lanemask_ge"),
    ("SR_CgaCtaId", RANK),
    // Those that change.
    ("SR_VIRTUALSMID", "%smid"),
    ("SR_CLOCKLO", "%clock"),
    ("SR_CLOCKHI", "%clock_hi"),
    ("SR_GLOBALTIMERLO", "%globaltimer_lo"),
];
const STEADY: usize = 13;

pub fn parameter_name(index: usize) -> String {
    format!("param_{index}")
}

impl<'a> Machine<'a> {
    pub fn stack_top(&self) -> Value {
        self.name(Type::B32, STACK_TOP)
    }

    pub fn unprintable(&self, ty: Type, what: &str) -> Value {
        self.make(Op::Unprintable(what.into()), ty, &[])
    }

    fn half_of(&self, wide: Value, is_upper: bool) -> Value {
        if is_upper { self.high(wide) } else { self.low(wide) }
    }

    /// A variable's address in its own space.
    fn variable(&self, variable: &Variable<'a>) -> Value {
        let is_own = ["$str", "__unnamed_"].iter().any(|prefix| variable.name.starts_with(prefix));
        let name = if is_own { format!("{}${}", variable.name, variable.number) } else { variable.name.to_owned() };
        match *self.needs.borrow_mut().variables.entry(name.clone()).or_insert(*variable) == *variable {
            true => self.name(Type::B64, &name),
            false => self.unprintable(Type::B64, &format!("two variables named `{name}`")),
        }
    }

    fn generic_address(&self, variable: &Variable<'a>) -> Value {
        let opcode = if variable.is_constant { "cvta.const.u64" } else { "cvta.global.u64" };
        self.ptx(opcode, Type::B64, &[self.variable(variable)])
    }

    pub(super) fn referent(&self, reference: &Reference<'a>) -> Value {
        let addend = reference.addend.unwrap_or(0);
        match reference.to {
            Some(Referent::Variable(variable)) if !variable.is_constant || reference.kind == GENERIC_ADDRESS => {
                self.offset(self.generic_address(&variable), addend as i64)
            }
            Some(Referent::External(name)) if addend == 0 => self.make(Op::Function(name.into()), Type::B64, &[]),
            // It is where a call is to return to.
            Some(Referent::Function(_)) if addend != 0 => self.undefined(Type::B64),
            Some(Referent::Function(_)) => self.unprintable(Type::B64, "the address of a function"),
            _ => self.unprintable(Type::B64, "an address that the loader fills in"),
        }
    }

    /// What the loader puts in the place of this instruction's number.
    pub fn relocated_word(&self) -> Result<Option<Value>> {
        let Some(reference) = self.kernel.references.get(&self.at) else { return Ok(None) };
        let is_bare = self.instruction().operands.iter().all(|operand| operand.integer().is_none_or(|it| it == 0));
        if !matches!(reference.kind, LOWER_WORD | UPPER_WORD) || !is_bare {
            refuse!("the relocation {} in `{}`", reference.kind, self.instruction().opcode);
        }
        Ok(Some(self.half_of(self.referent(reference), reference.kind == UPPER_WORD)))
    }

    fn window(&self, window: Window) -> Value {
        let first_parameter = || self.ptx("cvta.param.u64", Type::B64, &[self.name(Type::B64, &parameter_name(0))]);
        match (window, &self.kernel.constants[..]) {
            (Window::Shared | Window::Local, _) => self.make(Op::Window(window), Type::B64, &[]),
            (Window::Parameters, _) => first_parameter(),
            (Window::Bank, _) => self.offset(first_parameter(), -i64::from(self.kernel.architecture.parameters)),
            (Window::Constants, [only]) => self.offset(self.generic_address(only), -(only.offset as i64)),
            (Window::Constants, _) => self.unprintable(Type::B64, "a generic pointer into several constant variables"),
        }
    }

    fn driver_word(&self, offset: u32) -> Value {
        match self.kernel.architecture.word(offset) {
            Some((DriverWord::Special(name), _)) => self.name(Type::B32, name),
            Some((DriverWord::StackTop, _)) => self.stack_top(),
            Some((DriverWord::Descriptor, _)) => self.word(0),
            Some((DriverWord::Window(window), is_upper)) => self.half_of(self.window(window), is_upper),
            None => self.unprintable(Type::B32, &format!("a read of the driver's word c[0x0][{offset:#x}]")),
        }
    }

    /// The word at an offset that is known, and is a multiple of four.
    fn word_at(&self, bank: u32, offset: u32) -> Option<Value> {
        let kernel = self.kernel;
        match bank {
            0 if let Some(offset) = offset.checked_sub(kernel.architecture.parameters) => {
                let end = kernel.parameters.last().map_or(0, |last| last.offset + last.size);
                Some(if offset < end {
                    self.make(Op::Parameter(offset), Type::B32, &[])
                } else {
                    self.undefined(Type::B32)
                })
            }
            0 => Some(self.driver_word(offset)),
            2 => Some(self.word(u32::from_le_bytes(*kernel.literals.get(offset as usize..)?.first_chunk()?))),
            4 => {
                let entry = kernel.addresses.get(&u64::from(offset & !7));
                let entry = entry.filter(|entry| matches!(entry.kind, ADDRESS | GENERIC_ADDRESS))?;
                Some(self.half_of(self.referent(entry), offset & 4 != 0))
            }
            _ => None,
        }
    }

    /// The address of a place in a bank that has to be loaded, and its space.
    fn place_in(&self, bank: u32, place: Value) -> Option<(&'static str, Value)> {
        let kernel = self.kernel;
        let from = |start: Value, first: u64| {
            let (index, constant) = self.split(self.offset(place, -(first as i64)));
            let constant = Type::B32.signed(constant) as u64;
            self.sum(
                Type::B64,
                &Vec::from_iter(index.map(|it| self.extend(it, true)).into_iter().chain([start])),
                constant,
            )
        };
        match (bank, self.known(place)) {
            (0, _) => {
                let within = (self.split(place).1 as u32).wrapping_sub(kernel.architecture.parameters) as i32;
                let index = kernel.parameters.iter().rposition(|it| it.offset as i32 <= within.max(0))?;
                let first = kernel.architecture.parameters + kernel.parameters[index].offset;
                Some(("param", from(self.name(Type::B64, &parameter_name(index)), first.into())))
            }
            (2, _) if !kernel.literals.is_empty() => Some(("const", from(self.name(Type::B64, LITERALS), 0))),
            (3, Some(offset)) => {
                let variable = kernel.constants.iter().rfind(|variable| variable.offset <= offset)?;
                Some(("const", from(self.variable(variable), variable.offset)))
            }
            (3, None) if kernel.constants.len() <= MOST_CONSTANTS => {
                let mut each = kernel.constants.iter().map(|it| (it.offset, from(self.variable(it), it.offset)));
                let is_past = |start: u64| self.compare("ge", true, place, self.word(start as u32));
                let first = each.next()?.1;
                Some(("const", each.fold(first, |before, (start, own)| self.select(is_past(start), own, before))))
            }
            _ => None,
        }
    }

    fn read_bank(&self, bank: u32, place: Value, size: Size) -> Result<Vec<Value>> {
        let (index, offset) = self.split(place);
        let by_cluster = |index: Value| self.node(index).arguments.contains(&self.unprintable(Type::B32, CLUSTER_SIZE));
        let offset = offset as u32;
        if bank != 3 && index.is_none_or(by_cluster) {
            let words =
                (0..size.count).map(|after| self.word_at(bank, (offset & !3).wrapping_add(4 * u32::from(after))));
            let part = |word| self.field(word, offset % 4 * 8, size.bits(), size.element.starts_with('s'));
            self.require(offset.is_multiple_of(size.bits() / 8))?;
            return words.map(|word| word.map(part).ok_or_else(|| self.not_understood())).collect();
        }
        let Some((space, address)) = self.place_in(bank, place) else { return self.unknown() };
        let (element, count) = (size.element, size.count);
        let form = Form::Load { opcode: format!("ld.{space}"), element, count, used: None };
        let load = self.effect(form, &[address], false, None);
        Ok((0..count.into()).map(|index| self.result(load, index, Type::B32)).collect())
    }

    fn place(&self, terms: &[Operand<'a>]) -> Result<Value> {
        Ok(self.sum(Type::B32, &terms.iter().map(|term| self.bits(term)).collect::<Result<Vec<_>>>()?, 0))
    }

    /// An operand in a bank, or a later word.
    pub fn constant_word(&self, bank: u32, terms: &[Operand<'a>], after: usize) -> Result<Value> {
        Ok(self.read_bank(bank, self.offset(self.place(terms)?, 4 * after as i64), Size::WORD)?[0])
    }

    pub(super) fn load_constant(&self, operands: &[Operand<'a>]) -> Result<()> {
        let [result, source @ Operand { kind: Kind::Constant(bank, terms), .. }] = operands else {
            return self.unknown();
        };
        self.require(source.is_plain())?;
        self.set_words(result, &self.read_bank(*bank, self.place(terms)?, self.size())?)
    }

    pub(super) fn special_register(&self, operands: &[Operand<'a>]) -> Result<()> {
        let [result, Operand { kind: Kind::Name(name), .. }] = operands else { return self.unknown() };
        let is_wide = self.general_name().starts_with('C') && !self.take("32");
        let read = |name: &str, ty: Type| self.text(format!("mov.u{} #0, {name}", ty.bits()), &[], &[ty])[0];
        let value = match (*name, is_wide, SPECIAL.iter().position(|(known, _)| known == name)) {
            ("SRZ", ..) => self.constant(if is_wide { Type::B64 } else { Type::B32 }, 0),
            ("SR_CLOCKLO", true, _) => read("%clock64", Type::B64),
            ("SR_GLOBALTIMERLO", true, _) => read("%globaltimer", Type::B64),
            ("SR_SWINLO", false, _) => self.low(self.window(Window::Shared)),
            ("SR_SWINHI", false, _) => self.high(self.window(Window::Shared)),
            ("SR_CgaSize", false, _) => self.unprintable(Type::B32, CLUSTER_SIZE),
            (_, false, Some(index @ ..STEADY)) => self.name(Type::B32, SPECIAL[index].1),
            (_, false, Some(index)) => read(SPECIAL[index].1, Type::B32),
            _ => refuse!("a read of `{name}`"),
        };
        self.set(result, value)
    }
}
