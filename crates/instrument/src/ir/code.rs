//! Functions in the form that the passes work on: every name resolved, no scopes, and each call as one step.

use super::frames::Part;
use super::program::Symbol;
use culprit_check_abi::Frame;
use culprit_ptx::{Type, Variable};
use std::collections::HashMap;
use std::rc::Rc;

/// A kernel, first, and all that it can call.
#[derive(Default)]
pub struct Code {
    pub bodies: Vec<Body>,
    pub numbers: HashMap<Symbol, usize>,
}

pub struct Body {
    pub symbol: Symbol,
    pub registers: Vec<Declared>,
    /// The function's parameters, then its result, then the variables that it declares.
    pub locals: Vec<Variable>,
    /// The locals that lie in its frame, once that has been split.
    pub parts: HashMap<usize, Part>,
    pub parameters: usize,
    pub has_result: bool,
    /// It is there only because of culprit, so its accesses are not checked.
    pub is_trusted: bool,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Declared {
    pub element: Type,
    pub vector: u8,
    /// The parameter or result that it is, by its place among the locals.
    pub local: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Register(pub usize);

pub struct Step {
    pub action: Action,
    /// Innermost first.
    pub frames: Rc<[Frame]>,
}

pub enum Action {
    Label(usize),
    Instruction(Instruction),
    Call(Call),
    /// `.branchtargets`.
    Targets {
        label: usize,
        targets: Vec<usize>,
    },
    /// Such as a `.pragma`.
    Verbatim(String),
}

#[derive(Clone)]
pub struct Instruction {
    pub guard: Option<Guard>,
    /// With its modifiers.
    pub opcode: String,
    pub operands: Vec<Operand>,
    /// Of a load that the compiler has widened: a bit for each byte that the source asked for.
    pub used_bytes: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Guard {
    pub predicate: Register,
    pub negated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Name {
    Register(Register),
    /// A part of a register, such as `%r1.b0`.
    Part(Register, String),
    Local(usize),
    Symbol(Symbol),
    Label(usize),
    /// One of a call's own `.param` variables.
    Passed,
    /// A special register, or the sink.
    Special(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    Name(Name, i64),
    Integer(i64),
    /// Printed as it is: a float as it was written, or a register that the checks have added.
    Literal(String),
    Not(Name),
    Pair(Name, Name),
    Address(Option<Name>, i64),
    /// In square brackets.
    Coordinates(Vec<Operand>),
    Vector(Vec<Operand>),
}

pub struct Call {
    pub guard: Option<Guard>,
    pub is_uniform: bool,
    pub callee: Callee,
    pub arguments: Vec<Passed>,
    pub result: Option<Passed>,
}

pub enum Callee {
    Function(Symbol),
    /// One that the driver provides.
    System(System, Symbol),
    /// With the functions that it may lead to.
    Pointer(Register, Vec<Symbol>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum System {
    Malloc,
    Free,
    /// It makes a heap block that is not tracked.
    AlignedMalloc,
    Other,
}

/// An argument or a result.
pub enum Passed {
    /// A `.param` variable, with the `st.param`s that fill it or the `ld.param`s that read it.
    Parameter(Variable, Vec<Instruction>),
    Direct(Operand),
}

/// Instructions that do nothing but set registers, and need no other thread.
const PURE: [&str; 50] = [
    "abs", "add", "and", "bfe", "bfi", "bfind", "bmsk", "brev", "clz", "cnot", "copysign", "cos", "cvt", "cvta", "div",
    "dp2a", "dp4a", "ex2", "fma", "fns", "isspacep", "lg2", "lop3", "mad", "mad24", "max", "min", "mov", "mul",
    "mul24", "neg", "not", "or", "popc", "prmt", "rcp", "rem", "rsqrt", "sad", "selp", "set", "setp", "shf", "shl",
    "shr", "sin", "sqrt", "sub", "tanh", "xor",
];
/// Instructions whose first operand is a register that they only read.
const WITHOUT_RESULT: [&str; 9] =
    ["bra", "brx", "bar", "barrier", "nanosleep", "stackrestore", "pmevent", "setmaxnreg", "griddepcontrol"];

impl Action {
    pub fn instruction(&self) -> Option<&Instruction> {
        if let Self::Instruction(instruction) = self { Some(instruction) } else { None }
    }

    /// The guard included.
    pub fn inputs(&self) -> Vec<Register> {
        match self {
            Self::Instruction(instruction) => instruction.inputs(),
            Self::Call(call) => call.inputs(),
            _ => Vec::new(),
        }
    }

    pub fn results(&self) -> Vec<Register> {
        match self {
            Self::Instruction(instruction) => instruction.results(),
            Self::Call(call) => call.result.iter().flat_map(Passed::registers).collect(),
            _ => Vec::new(),
        }
    }
}

impl Instruction {
    pub fn is_pure(&self) -> bool {
        PURE.contains(&self.name()) && !self.has("cc")
    }

    pub fn leaves_block(&self) -> bool {
        matches!(self.name(), "bra" | "brx" | "ret" | "exit" | "trap")
    }

    /// The opcode without its modifiers.
    pub fn name(&self) -> &str {
        self.opcode.split('.').next().unwrap_or_default()
    }

    pub fn modifiers(&self) -> impl Iterator<Item = &str> {
        self.opcode.split('.').skip(1)
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers().any(|each| each == modifier)
    }

    pub fn has_any(&self, modifiers: &[&str]) -> bool {
        self.modifiers().any(|each| modifiers.contains(&each))
    }

    pub fn has_float_type(&self) -> bool {
        self.modifiers().any(|it| it.starts_with('f') || it.starts_with("bf"))
    }

    fn has_result(&self) -> bool {
        let is_place = matches!(self.operands.first(), Some(Operand::Address(..) | Operand::Coordinates(_)) | None);
        !is_place && (!WITHOUT_RESULT.contains(&self.name()) || self.has("red"))
    }

    pub fn results(&self) -> Vec<Register> {
        self.operands[..self.has_result().into()].iter().flat_map(Operand::registers).collect()
    }

    /// The guard included.
    pub fn inputs(&self) -> Vec<Register> {
        let operands = self.operands[self.has_result().into()..].iter().flat_map(Operand::registers);
        operands.chain(self.guard.map(|guard| guard.predicate)).collect()
    }

    /// Of a load or a store: each operand that it moves, with its offset from the address's base.
    pub fn elements(&self) -> Vec<(&Operand, i64)> {
        let (offset, data) = match &self.operands[..] {
            [Operand::Address(_, offset), data, ..] | [data, Operand::Address(_, offset), ..] => (*offset, data),
            _ => return Vec::new(),
        };
        let bytes = self.element_bytes();
        let all = if let Operand::Vector(all) = data { &all[..] } else { std::slice::from_ref(data) };
        all.iter().zip((0..).map(|index| offset.wrapping_add(index * i64::from(bytes)))).collect()
    }

    /// The size of one element of its type.
    pub fn element_bytes(&self) -> u32 {
        self.opcode.rsplit('.').find_map(type_bytes).unwrap_or_default()
    }
}

pub fn type_bytes(modifier: &str) -> Option<u32> {
    let digits = modifier.strip_prefix("bf").or_else(|| modifier.strip_prefix(['b', 'u', 's', 'f']))?;
    let (bits, lanes) = digits.strip_suffix("x2").map_or((digits, 1), |bits| (bits, 2));
    bits.parse::<u32>().ok().filter(|bits| matches!(bits, 8 | 16 | 32 | 64 | 128)).map(|bits| bits / 8 * lanes)
}

impl Operand {
    pub fn register(&self) -> Option<Register> {
        match self {
            Self::Name(Name::Register(register), _) => Some(*register),
            _ => None,
        }
    }

    pub fn names(&self) -> Vec<&Name> {
        match self {
            Self::Name(name, _) | Self::Not(name) | Self::Address(Some(name), _) => vec![name],
            Self::Pair(first, second) => vec![first, second],
            Self::Coordinates(all) | Self::Vector(all) => all.iter().flat_map(Self::names).collect(),
            _ => Vec::new(),
        }
    }

    pub fn registers(&self) -> Vec<Register> {
        let register = |name: &Name| match name {
            Name::Register(register) | Name::Part(register, _) => Some(*register),
            _ => None,
        };
        self.names().into_iter().filter_map(register).collect()
    }
}

impl Passed {
    /// The operand that is moved as the eight bytes at `offset`.
    pub fn word(&self, offset: i64) -> Option<&Operand> {
        self.words().into_iter().rfind(|(_, at)| *at == offset).map(|(operand, _)| operand)
    }

    /// Each operand that is moved as eight bytes, with its offset.
    pub fn words(&self) -> Vec<(&Operand, i64)> {
        match self {
            Self::Direct(operand) => vec![(operand, 0)],
            Self::Parameter(_, moves) => {
                moves.iter().filter(|each| each.element_bytes() == 8).flat_map(Instruction::elements).collect()
            }
        }
    }

    pub fn registers(&self) -> Vec<Register> {
        match self {
            Self::Direct(operand) => operand.registers(),
            Self::Parameter(_, moves) => {
                moves.iter().flat_map(|each| &each.operands).flat_map(Operand::registers).collect()
            }
        }
    }
}

impl Call {
    /// The guard included.
    pub fn inputs(&self) -> Vec<Register> {
        let pointer = if let Callee::Pointer(pointer, _) = self.callee { Some(pointer) } else { None };
        let arguments = self.arguments.iter().flat_map(Passed::registers);
        arguments.chain(pointer).chain(self.guard.map(|guard| guard.predicate)).collect()
    }

    /// The program's own functions that it may call.
    pub fn targets(&self) -> &[Symbol] {
        match &self.callee {
            Callee::Function(symbol) => std::slice::from_ref(symbol),
            Callee::System(..) => &[],
            Callee::Pointer(_, targets) => targets,
        }
    }
}

impl Body {
    /// The size of a register that is no vector and no predicate.
    pub fn bytes(&self, register: Register) -> u32 {
        match self.registers[register.0] {
            Declared { element: Type::Bits(bytes) | Type::Float(bytes), vector: 1, .. } => bytes.into(),
            _ => 0,
        }
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.steps.iter().filter_map(|step| if let Action::Call(call) = &step.action { Some(call) } else { None })
    }

    /// Not those that pass a call's arguments.
    pub fn instructions(&self) -> impl Iterator<Item = (usize, &Instruction)> {
        self.steps.iter().enumerate().filter_map(|(index, step)| Some((index, step.action.instruction()?)))
    }

    /// Whether `name` is the function's result.
    pub fn is_result(&self, name: &Name) -> bool {
        self.has_result && *name == Name::Local(self.parameters)
    }
}

impl Code {
    pub fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.bodies.iter().flat_map(Body::instructions).map(|(_, instruction)| instruction)
    }

    pub fn calls_system(&self, body: usize, wanted: &[System]) -> bool {
        let is_wanted = |call: &Call| matches!(call.callee, Callee::System(system, _) if wanted.contains(&system));
        self.reach(body).into_iter().chain([body]).any(|body| self.bodies[body].calls().any(is_wanted))
    }

    pub fn uses_heap(&self) -> bool {
        self.calls_system(0, &[System::Malloc, System::Free, System::AlignedMalloc])
    }

    pub fn may_wait(&self) -> bool {
        let is_fresh = |it: &Instruction| match it.name() {
            "atom" => !it.has("shared"),
            "ld" => it.has_any(&["volatile", "relaxed", "acquire", "cg", "cv"]) && !it.has("shared"),
            name => matches!(name, "membar" | "fence"),
        };
        self.instructions().any(is_fresh)
    }

    /// Which axes it reads of any of these special registers.
    pub fn reads_axes(&self, registers: &[&str]) -> [bool; 3] {
        let operands = self.instructions().flat_map(|it| &it.operands);
        let mut axes = [false; 3];
        for name in operands.flat_map(Operand::names) {
            let Name::Special(name) = name else { continue };
            let (register, part) = name.split_once('.').unwrap_or((name, ""));
            for (is_read, axis) in axes.iter_mut().zip(["x", "y", "z"]) {
                *is_read |= registers.contains(&register) && ["", axis].contains(&part);
            }
        }
        axes
    }

    pub fn recurses(&self) -> bool {
        (0..self.bodies.len()).any(|body| self.is_recursive(body))
    }

    pub fn is_recursive(&self, body: usize) -> bool {
        self.reach(body).contains(&body)
    }

    /// The bodies that one or more calls lead to from `body`.
    fn reach(&self, body: usize) -> Vec<usize> {
        let (mut seen, mut found, mut pending) = (vec![false; self.bodies.len()], Vec::new(), vec![body]);
        while let Some(next) = pending.pop() {
            for callee in self.bodies[next].calls().flat_map(Call::targets).map(|symbol| self.numbers[symbol]) {
                if !std::mem::replace(&mut seen[callee], true) {
                    found.push(callee);
                    pending.push(callee);
                }
            }
        }
        found
    }
}
