//! Follows each register of a function back to the pointer that it was made from.
//!
//! PTX has no pointer type. A register's [`Class`] says whether it can be one, which tells the base of a sum from its
//! offset. Its [`Origin`] says whose bounds hold for it. Both hold for the whole function, since compilers give nearly
//! every value a register of its own; where they do not, the bounds are carried at run time.

use crate::Program;
use crate::ir::access::{self, Space};
use crate::ir::code::{Action, Body, Callee, Instruction, Name, Operand, Passed, Register, System};
use crate::ir::program::Symbol;
use culprit_check_abi::SITE_BITS;
use culprit_ptx::StateSpace;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Unset,
    Integer,
    /// A global or generic address.
    Pointer,
    /// An address within shared or local memory.
    Offset,
    Either,
}

/// A pointer whose bounds stay the same throughout a call of the function.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Fixed {
    Parameter { index: usize, offset: i64 },
    Variable(Name),
    Unbounded,
}

/// Where one instruction gets a register's bounds from.
#[derive(Clone, Debug, PartialEq)]
pub enum Flow {
    /// It is no pointer, as far as this instruction tells.
    Integer,
    Fixed(Fixed),
    Copy(Register),
    /// The sum of two values that could each be the pointer. The one that has an owner is.
    Sum(Box<[Flow; 2]>),
    /// The first if the predicate holds.
    Choice(Box<[Flow; 2]>, Operand),
    /// The value came from memory, or from arithmetic that hides its origin, so its bounds are looked up.
    Lookup,
    Malloc,
    /// The callee's result holds it at this offset.
    Result(Symbol, i64),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Unset,
    Fixed(Fixed),
    /// Its bounds are in registers of their own.
    Carried,
}

/// It was computed from a difference of pointers, so it may have been led from one buffer into another on purpose.
pub const DOUBTFUL: u8 = (culprit_check_abi::DOUBTFUL >> SITE_BITS) as u8;
/// It was rounded down to a word, for the sake of some of that word's bytes.
pub const ROUNDED: u8 = (culprit_check_abi::ROUNDED >> SITE_BITS) as u8;

pub struct Trace {
    pub classes: Vec<Class>,
    pub origins: Vec<Origin>,
    pub marks: Vec<u8>,
    /// For each step, the registers that it sets.
    pub flows: Vec<Vec<(Register, Flow)>>,
    /// For each register, the steps that set it.
    pub setters: Vec<Vec<usize>>,
}

struct Tracer<'a> {
    program: &'a Program,
    body: &'a Body,
    trace: Trace,
}

pub fn trace(program: &Program, body: &Body) -> Trace {
    let count = body.registers.len();
    let mut setters = vec![Vec::new(); count];
    for (index, step) in body.steps.iter().enumerate() {
        step.action.results().into_iter().for_each(|register| setters[register.0].push(index));
    }
    let (classes, origins, marks) = (vec![Class::Unset; count], vec![Origin::Unset; count], vec![0; count]);
    let flows = vec![Vec::new(); body.steps.len()];
    let mut tracer = Tracer { program, body, trace: Trace { classes, origins, marks, flows, setters } };
    // A value that nothing sets, or only a cycle of itself, is undefined or a `.reg` parameter.
    while tracer.classify() {}
    tracer.trace.classes.iter_mut().filter(|class| **class == Class::Unset).for_each(|class| *class = Class::Integer);
    while tracer.classify() {}
    while tracer.find_origins() {}
    tracer.trace
}

impl Tracer<'_> {
    /// One round. Says whether anything changed.
    fn classify(&mut self) -> bool {
        let mut changed = false;
        for (index, step) in self.body.steps.iter().enumerate() {
            let (set, marks) = match &step.action {
                Action::Instruction(instruction) => (self.results(instruction), self.marks(instruction)),
                Action::Call(call) => (self.returned(&call.callee, call.result.as_ref()), 0),
                _ => continue,
            };
            self.trace.flows[index].clear();
            for (register, class, flow) in set {
                let (old, old_marks) = (self.trace.classes[register.0], self.trace.marks[register.0]);
                let joined = join(old, class);
                changed |= joined != old || marks & !old_marks != 0;
                (self.trace.classes[register.0], self.trace.marks[register.0]) = (joined, old_marks | marks);
                self.trace.flows[index].push((register, flow));
            }
        }
        changed
    }

    fn find_origins(&mut self) -> bool {
        let Trace { flows, origins, classes, .. } = &mut self.trace;
        let mut changed = false;
        for (register, flow) in flows.iter().flatten().filter(|(register, _)| classes[register.0] != Class::Integer) {
            let joined = meet(&origins[register.0], origin(flow, origins, classes));
            changed |= joined != origins[register.0];
            origins[register.0] = joined;
        }
        changed
    }

    fn value(&self, operand: &Operand) -> (Class, Flow) {
        match operand {
            Operand::Name(name, _) => self.trace.named(self.program, self.body, name),
            _ => (Class::Integer, Flow::Integer),
        }
    }

    fn opaque(&self, register: Register, flow: Flow) -> (Register, Class, Flow) {
        if self.body.bytes(register) == 8 { (register, Class::Either, flow) } else { integer(register) }
    }

    fn returned(&self, callee: &Callee, result: Option<&Passed>) -> Vec<(Register, Class, Flow)> {
        let Some(result) = result else { return Vec::new() };
        let words = result.words();
        let set = |register| match (words.iter().find(|(word, _)| word.register() == Some(register)), callee) {
            (None, _) => integer(register),
            (Some(_), Callee::System(System::Malloc, _)) => (register, Class::Pointer, Flow::Malloc),
            (Some(&(_, offset)), &Callee::Function(symbol)) => self.opaque(register, Flow::Result(symbol, offset)),
            (Some(_), _) => self.opaque(register, Flow::Lookup),
        };
        result.registers().into_iter().map(set).collect()
    }

    fn results(&self, instruction: &Instruction) -> Vec<(Register, Class, Flow)> {
        let results = instruction.results();
        let is_wide = instruction.element_bytes() == 8;
        match (instruction.name(), &results[..]) {
            ("ld" | "ldu", _) if is_wide && !instruction.has("f64") => {
                let parameter = self.parameter(instruction);
                let loaded = |(element, offset): (&Operand, i64)| {
                    let fixed = parameter.map(|(index, start)| Fixed::Parameter { index, offset: start + offset });
                    Some(self.opaque(element.register()?, fixed.map_or(Flow::Lookup, Flow::Fixed)))
                };
                instruction.elements().into_iter().filter_map(loaded).collect()
            }
            (_, &[register])
                if matches!(self.body.bytes(register), 4 | 8) && instruction.operands[0].register().is_some() =>
            {
                let (class, flow) = self.computed(instruction, self.body.bytes(register) == 8);
                vec![(register, class, flow)]
            }
            ("mov" | "atom", _) => results.into_iter().map(|register| self.opaque(register, Flow::Lookup)).collect(),
            _ => results.into_iter().map(integer).collect(),
        }
    }

    /// The parameter that a load reads, and the offset of its address's base. Compilers copy a struct's address to a
    /// register first.
    fn parameter(&self, load: &Instruction) -> Option<(usize, i64)> {
        let Some(Operand::Address(Some(base), _)) = load.operands.get(1).filter(|_| load.is_in_parameters()) else {
            return None;
        };
        match self.trace.constant(self.body, base)? {
            (Name::Local(index), offset) if *index < self.body.parameters => Some((*index, offset)),
            _ => None,
        }
    }

    fn computed(&self, instruction: &Instruction, is_wide: bool) -> (Class, Flow) {
        use Class::*;
        let (integer, hidden) = ((Integer, Flow::Integer), (Either, Flow::Lookup));
        let hidden = if is_wide { hidden } else { integer.clone() };
        if instruction.has_any(&["f32", "f64", "f16x2", "bf16x2", "hi", "cc"]) {
            return integer;
        }
        match (instruction.name(), &instruction.operands[1..]) {
            ("mov", [Operand::Vector(_)]) | ("atom" | "bfi" | "lop3" | "ld", _) if instruction.element_bytes() == 8 => {
                hidden
            }
            ("mov", [source]) => self.value(source),
            ("cvta", [source]) => {
                let space = instruction.modifiers().find_map(access::space).flatten();
                let is_window = matches!(space, Some(Space::Shared | Space::Local));
                let class = if is_window && instruction.has("to") { Offset } else { Pointer };
                match (space, self.value(source)) {
                    (_, (Unset, flow)) => (Unset, flow),
                    (None, _) => (Pointer, Flow::Fixed(Fixed::Unbounded)),
                    (_, (Integer, _)) if is_window => (class, Flow::Fixed(Fixed::Unbounded)),
                    (_, (Integer, _)) => (class, Flow::Lookup),
                    (_, (_, flow)) => (class, flow),
                }
            }
            ("mapa" | "alloca" | "stacksave", _) => (Offset, Flow::Fixed(Fixed::Unbounded)),
            ("cvt", [source]) => match self.value(source) {
                offset @ (Offset | Unset, _) if instruction.element_bytes() >= 4 => offset,
                _ => integer,
            },
            ("add", [a, b]) => sum(self.value(a), self.value(b), hidden),
            ("mad", [_, _, base]) => self.value(base),
            ("sub", [a, b]) => match (self.value(a), self.value(b).0) {
                (minuend, Integer) => minuend,
                ((Unset, _), _) | (_, Unset) => (Unset, Flow::Integer),
                ((Integer, _), _) | (_, Pointer | Offset) => integer,
                ((_, flow), Either) => (Either, flow),
            },
            ("and", [value, Operand::Integer(mask)]) => {
                let keeps_top =
                    if is_wide { *mask >> 32 != 0 } else { (*mask as i32) < 0 && *mask as i32 > -(1 << 16) };
                if keeps_top { self.value(value) } else { integer }
            }
            ("or" | "xor", [a, b]) => match (self.value(a), self.value(b)) {
                (value, (Integer, _)) | ((Integer, _), value) => value,
                ((Unset, _), _) | (_, (Unset, _)) => (Unset, Flow::Integer),
                _ => hidden,
            },
            ("and" | "min" | "max", [a, b]) => match (self.value(a).0, self.value(b).0) {
                (Unset, _) | (_, Unset) => (Unset, Flow::Integer),
                (Pointer, _) | (_, Pointer) | (Either, Either) => hidden,
                _ => integer,
            },
            ("selp", [a, b, predicate]) => {
                let ((a, first), (b, second)) = (self.value(a), self.value(b));
                (join(a, b), Flow::Choice(Box::new([first, second]), predicate.clone()))
            }
            _ => integer,
        }
    }

    /// Whether it is a few of some value's lowest bits, as in `p - (p & 3)`.
    fn is_remainder(&self, operand: &Operand) -> bool {
        let setter = operand.register().and_then(|register| self.trace.only_setter(self.body, register));
        match setter.map(|it| (it.name(), &it.operands[1..])) {
            Some(("and", [_, Operand::Integer(1..=15)])) => true,
            Some(("cvt", [narrow])) => {
                setter.is_some_and(|it| it.has_any(&["u64", "s64"]) && it.element_bytes() == 4)
                    && self.is_remainder(narrow)
            }
            _ => false,
        }
    }

    fn marks(&self, instruction: &Instruction) -> u8 {
        let is_pointer = |operand| !matches!(self.value(operand).0, Class::Integer | Class::Unset);
        let inherited = || instruction.inputs().iter().fold(0, |marks, register| marks | self.trace.marks[register.0]);
        match (instruction.name(), instruction.operands.get(1..).unwrap_or_default()) {
            ("ld" | "ldu" | "atom" | "setp" | "set", _) => 0,
            ("sub", [a, b]) if is_pointer(b) && (is_pointer(a) || self.value(b).0 != Class::Either) => {
                inherited() | DOUBTFUL
            }
            ("neg" | "not", [a]) if matches!(self.value(a).0, Class::Pointer | Class::Offset) => inherited() | DOUBTFUL,
            ("xor", [a, b]) if instruction.element_bytes() == 8 && (is_pointer(a) || is_pointer(b)) => {
                inherited() | DOUBTFUL
            }
            ("and", [a, Operand::Integer(-16..=15)]) if is_pointer(a) => inherited() | ROUNDED,
            ("sub", [a, b]) if is_pointer(a) && self.is_remainder(b) => inherited() | ROUNDED,
            _ => inherited(),
        }
    }
}

fn integer(register: Register) -> (Register, Class, Flow) {
    (register, Class::Integer, Flow::Integer)
}

fn join(a: Class, b: Class) -> Class {
    match (a, b) {
        (Class::Unset, other) | (other, Class::Unset) => other,
        _ if a == b => a,
        _ => Class::Either,
    }
}

fn sum(a: (Class, Flow), b: (Class, Flow), hidden: (Class, Flow)) -> (Class, Flow) {
    use Class::*;
    match (a, b) {
        (value, (Integer, _)) | ((Integer, _), value) => value,
        (value @ (Pointer | Offset, _), (Either | Unset, _)) | ((Either | Unset, _), value @ (Pointer | Offset, _)) => {
            value
        }
        ((Unset, _), _) | (_, (Unset, _)) => (Unset, Flow::Integer),
        ((Either, a), (Either, b)) => (Either, Flow::Sum(Box::new([a, b]))),
        _ => hidden,
    }
}

fn meet(a: &Origin, b: Origin) -> Origin {
    match (a, b) {
        (Origin::Unset, other) => other,
        (other, Origin::Unset) => other.clone(),
        (a, b) if *a == b => b,
        _ => Origin::Carried,
    }
}

fn origin(flow: &Flow, origins: &[Origin], classes: &[Class]) -> Origin {
    match flow {
        Flow::Fixed(fixed) => Origin::Fixed(fixed.clone()),
        Flow::Copy(source) if classes[source.0] != Class::Integer => origins[source.0].clone(),
        Flow::Choice(both, _) => meet(&origin(&both[0], origins, classes), origin(&both[1], origins, classes)),
        _ => Origin::Carried,
    }
}

impl Trace {
    /// What a name is when it is used as a value.
    pub fn named(&self, program: &Program, body: &Body, name: &Name) -> (Class, Flow) {
        let space = match name {
            Name::Register(register) => match self.classes[register.0] {
                Class::Integer => return (Class::Integer, Flow::Integer),
                class => return (class, Flow::Copy(*register)),
            },
            Name::Local(index) => body.locals[*index].space,
            Name::Symbol(symbol @ Symbol::Variable { .. }) => program.variable(*symbol).space,
            _ => return (Class::Integer, Flow::Integer),
        };
        match space {
            StateSpace::Global | StateSpace::Constant => (Class::Pointer, Flow::Fixed(Fixed::Variable(name.clone()))),
            StateSpace::Shared | StateSpace::Local => (Class::Offset, Flow::Fixed(Fixed::Variable(name.clone()))),
            // A device function's parameter moves to its frame when its address is taken.
            _ => (Class::Offset, Flow::Fixed(Fixed::Unbounded)),
        }
    }

    /// The instruction that sets a register, if nothing else does.
    pub fn only_setter<'a>(&self, body: &'a Body, register: Register) -> Option<&'a Instruction> {
        if let [step] = self.setters[register.0][..] { body.steps[step].action.instruction() } else { None }
    }

    /// The variable and offset that a name always stands for, if it does.
    pub fn constant<'a>(&self, body: &'a Body, mut name: &'a Name) -> Option<(&'a Name, i64)> {
        const LONGEST_CHAIN: usize = 16;
        let mut offset = 0i64;
        for _ in 0..LONGEST_CHAIN {
            let Name::Register(register) = name else { return Some((name, offset)) };
            let setter = self.only_setter(body, *register)?;
            (name, offset) = match (setter.name(), &setter.operands[1..]) {
                ("mov" | "cvta", [Operand::Name(source, more)]) => (source, offset.checked_add(*more)?),
                ("cvt", [Operand::Name(source, 0)]) if setter.opcode == "cvt.u64.u32" => (source, offset),
                ("add", [Operand::Name(source, 0), Operand::Integer(more)]) => (source, offset.checked_add(*more)?),
                _ => return None,
            };
        }
        None
    }

    /// The flow with a copy of a fixed pointer seen through.
    pub fn settled(&self, flow: &Flow) -> Flow {
        match flow {
            Flow::Copy(register) => match &self.origins[register.0] {
                Origin::Fixed(fixed) => Flow::Fixed(fixed.clone()),
                Origin::Carried => flow.clone(),
                Origin::Unset => Flow::Integer,
            },
            _ => flow.clone(),
        }
    }

    /// Each flow into a register.
    pub fn flows_into(&self, register: Register) -> impl Iterator<Item = &Flow> {
        let flows = self.setters[register.0].iter().flat_map(|step| &self.flows[*step]);
        flows.filter(move |(set, _)| *set == register).map(|(_, flow)| flow)
    }
}
