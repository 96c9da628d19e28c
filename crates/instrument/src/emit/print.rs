//! The program's own declarations and instructions, as the instrumented kernel spells them.

use super::function::Writer;
use super::symbols::Reached;
use crate::ir::code::{Declared, Guard, Instruction, Name, Operand, Register};
use crate::ir::program::{FUNCTION_TABLE, Symbol};
use crate::{Result, Unsupported};
use culprit_check_abi::CONSTANTS;
use culprit_ptx::{StateSpace, Type, Variable};

fn type_name(element: Type, vector: u8) -> String {
    let lanes = if vector > 1 { format!(".v{vector} ") } else { String::new() };
    match element {
        Type::Predicate => ".pred".into(),
        Type::Float(bytes) => format!("{lanes}.f{}", u32::from(bytes) * 8),
        other => format!("{lanes}.b{}", other.bytes() * 8),
    }
}

pub fn declaration(variable: &Variable, name: &str) -> String {
    let space = match variable.space {
        StateSpace::Register => ".reg",
        StateSpace::Global | StateSpace::Texture => ".global",
        StateSpace::Constant => ".const",
        StateSpace::Shared => ".shared",
        StateSpace::Local => ".local",
        StateSpace::Parameter => ".param",
    };
    let alignment = variable.align.map(|bytes| format!(" .align {bytes}")).unwrap_or_default();
    let extent = |extent: &u64| if *extent == 0 { "[]".into() } else { format!("[{extent}]") };
    let extents: String = variable.dimensions.iter().map(extent).collect();
    format!("{space}{alignment} {} {name}{extents}", type_name(variable.element, variable.vector))
}

/// Names the registers of all scopes apart, and declares those that are not parameters.
pub fn registers(declared: &[Declared], locals: &[String]) -> (Vec<String>, String) {
    let mut families: Vec<(String, usize)> = Vec::new();
    let name = |register: &Declared| {
        if let Some(local) = register.local {
            return locals[local].clone();
        }
        let kind = type_name(register.element, register.vector);
        let family = families.iter().position(|(known, _)| *known == kind).unwrap_or(families.len());
        families.extend((family == families.len()).then_some((kind, 0)));
        families[family].1 += 1;
        format!("%r{family}_{}", families[family].1)
    };
    let names = declared.iter().map(name).collect();
    let declare =
        |(family, (kind, count)): (usize, &(String, usize))| format!("\t.reg {kind} %r{family}_<{}>;\n", count + 1);
    (names, families.iter().enumerate().map(declare).collect())
}

impl Writer<'_, '_> {
    pub fn register(&self, register: Register) -> String {
        self.registers[register.0].clone()
    }

    /// `p` or `!p`.
    pub fn condition(&self, guard: Guard) -> String {
        format!("{}{}", if guard.negated { "!" } else { "" }, self.register(guard.predicate))
    }

    /// The condition of its guard, if it has one.
    pub fn guard(&self, instruction: &Instruction) -> Option<String> {
        instruction.guard.map(|guard| self.condition(guard))
    }

    /// `@p `, or nothing.
    pub fn prefix(&self, guard: Option<Guard>) -> String {
        guard.map(|guard| format!("@{} ", self.condition(guard))).unwrap_or_default()
    }

    /// The spelling of a name, and whether it had to become a register. This may emit what fills that register.
    pub fn name(&mut self, name: &Name) -> Result<(String, bool)> {
        let spelt = match name {
            Name::Register(register) => self.register(*register),
            Name::Part(register, part) => format!("{}.{part}", self.register(*register)),
            Name::Local(index) => self.locals[*index].clone(),
            Name::Label(number) => format!("$L{number}"),
            Name::Passed => self.passing.clone(),
            Name::Special(text) if text == "%dynamic_smem_size" => self.dynamic_shared_bytes(),
            Name::Special(text) => text.clone(),
            Name::Symbol(symbol @ Symbol::Variable { .. }) => match self.whole.symbols.variable(*symbol)? {
                Reached::Named(name) => name,
                Reached::Borrowed(place) => return Ok((self.emitter.value(64, "ld.const.u64", &place), true)),
            },
            Name::Symbol(function) => return Ok((self.function_address(*function)?, true)),
        };
        Ok((spelt, false))
    }

    /// A register with the function's address in the original module.
    pub fn function_address(&mut self, function: Symbol) -> Result<String> {
        let program = self.whole.program;
        let index = program.address_taken().iter().position(|taken| *taken == function);
        let Some((index, table)) = index.zip(program.resolve(0, FUNCTION_TABLE)) else {
            return Err(Unsupported("it uses function pointers that culprit cannot resolve".into()));
        };
        let (table, _) = self.name(&Name::Symbol(table))?;
        Ok(self.emitter.value(64, "ld.global.nc.u64", &format!("[{table}+{}]", 8 * index)))
    }

    pub fn operand(&mut self, operand: &Operand) -> Result<String> {
        let plus = |offset: i64| if offset == 0 { String::new() } else { format!("+{offset}") };
        Ok(match operand {
            Operand::Name(name, offset) => match self.name(name)? {
                (register, true) => self.emitter.offset(64, register, *offset),
                (name, false) => name + &plus(*offset),
            },
            Operand::Integer(value) => value.to_string(),
            Operand::Literal(text) => text.clone(),
            Operand::Not(name) => format!("!{}", self.name(name)?.0),
            Operand::Pair(first, second) => format!("{}|{}", self.name(first)?.0, self.name(second)?.0),
            Operand::Address(Some(base), offset) => format!("[{}{}]", self.name(base)?.0, plus(*offset)),
            Operand::Address(None, address) => format!("[{address}]"),
            Operand::Coordinates(all) => format!("[{}]", self.operands(all)?),
            Operand::Vector(all) => format!("{{{}}}", self.operands(all)?),
        })
    }

    fn operands(&mut self, all: &[Operand]) -> Result<String> {
        Ok(all.iter().map(|operand| self.operand(operand)).collect::<Result<Vec<_>>>()?.join(", "))
    }

    /// The number that an operand always holds. nvcc puts a constant mask into a register first.
    pub fn constant(&self, operand: &Operand) -> Option<i64> {
        let setter = operand.register().and_then(|register| self.plan.trace.only_setter(self.body, register));
        let source = setter.filter(|it| it.name() == "mov").map_or(Some(operand), |it| it.operands.get(1))?;
        if let Operand::Integer(value) = source { Some(*value) } else { None }
    }

    /// Without its guard.
    pub fn instruction(&mut self, instruction: &Instruction) -> Result<String> {
        // ptxas joins the tests of a byte's first seven bits into one instruction that takes every predicate, and can
        // then fail to allocate them in a function that has calls. CUB's radix sort has such tests. So the seventh mask
        // is hidden from it, by adding the top half of the first site's number. (Spelling the test as `lop3` crashes
        // it.)
        if let ("and.b32", [result, value, mask]) = (&*instruction.opcode, &instruction.operands[..])
            && let Some(mask @ (0x40 | 0x4000 | 0x40_0000 | 0x4000_0000)) = self.constant(mask)
        {
            let zero = self.emitter.value(32, "ld.const.b32", &format!("[{CONSTANTS}+12]"));
            let mask = self.emitter.offset(32, zero, mask);
            return Ok(format!("and.b32 {}, {}, {mask};", self.operand(result)?, self.operand(value)?));
        }
        if let ("atom", [result, rest @ ..]) = (instruction.name(), &instruction.operands[..])
            && result.register().is_some_and(|it| self.reductions.contains(&it))
            && !instruction.has_any(&["cas", "exch", "acquire", "acq_rel"])
        {
            return Ok(format!("{} {};", instruction.opcode.replacen("atom", "red", 1), self.operands(rest)?));
        }
        let opcode = match instruction.name() {
            // Machine code does not say which were `volatile`, and the compiler has kept only those that it had to.
            "ld" | "st" if self.whole.program.is_lifted() && instruction.opcode[2..].starts_with(".shared") => {
                instruction.opcode.replacen(".shared", ".volatile.shared", 1)
            }
            _ if !instruction.has("const") => instruction.opcode.clone(),
            "ld" => instruction.opcode.replace(".const", ".global.nc"),
            "cvta" => instruction.opcode.replace(".const", ".global"),
            "prefetch" => instruction.opcode.replace(".const", ""),
            _ => return Err(Unsupported(format!("it uses `{}`", instruction.opcode))),
        };
        Ok(format!("{opcode} {};", self.operands(&instruction.operands)?))
    }
}
