//! A kernel reduced to what it takes to evaluate one of its threads, with its calls inlined.

mod float;
pub mod thread;
pub mod value;

use crate::analysis::gather;
use crate::ir::access::Space;
use crate::ir::code::{self, Action, Body, Call, Callee, Code, Instruction, Name, Operand, Passed};
use crate::ir::program::Symbol;
use crate::{Program, Result};
use culprit_check_abi::{Frame, Operation};
use culprit_cuda_abi::launch::Parameter;
use culprit_stream_order::Usage;
pub use float::FloatOperation;
use std::collections::HashMap;
use std::rc::Rc;
use value::{Half, Operator, Type};

/// Made-up addresses, above all real ones: the kernel's arguments, and then each parameter and local variable.
pub const ARGUMENTS: u64 = 1 << 60;
pub const PRIVATE: u64 = 1 << 61;
const VARIABLE_ROOM: u64 = 1 << 24;
const DEEPEST: usize = 12;
const LONGEST: usize = 100_000;
pub const SPECIALS: [&str; 14] = [
    "%tid.x",
    "%tid.y",
    "%tid.z",
    "%ntid.x",
    "%ntid.y",
    "%ntid.z",
    "%ctaid.x",
    "%ctaid.y",
    "%ctaid.z",
    "%nctaid.x",
    "%nctaid.y",
    "%nctaid.z",
    "%laneid",
    "WARP_SZ",
];

#[derive(Default)]
pub struct KernelSlice {
    pub(crate) items: Vec<SliceStep>,
    /// The first are the [`SPECIALS`].
    pub(crate) registers: usize,
    /// For each step that starts a call of Taichi's assert, the addresses of that call's arguments.
    pub(crate) asserts: HashMap<usize, Vec<u64>>,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) truncates_floats: bool,
    pub(crate) lines: Vec<Rc<[(String, u32)]>>,
    pub(crate) regions: std::cell::RefCell<HashMap<usize, Rc<thread::Region>>>,
}

pub struct SliceStep {
    /// A predicate, and the value that it must have.
    pub guard: Option<(usize, bool)>,
    pub effect: Effect,
    /// Each is unknown afterwards unless the effect says more. The sink has none.
    pub results: Vec<Option<usize>>,
    /// The registers that an effect of `Other` reads.
    pub inputs: Vec<usize>,
    pub line: usize,
}

#[derive(Clone, Copy)]
pub enum Source {
    Register(usize),
    Constant(u64),
    Unknown,
}

pub enum Effect {
    Compute(Operator, Type, [Source; 3]),
    Float(FloatOperation, [Source; 3]),
    Access(Access),
    Jump(usize),
    /// To one of these, by a table.
    Switch(Vec<usize>),
    /// A call that is not followed may do anything through these.
    Escape(Vec<Source>),
    /// An asynchronous copy from this base and offset, which may read fewer bytes than its size, or none.
    MayRead(Source, i64),
    Trap,
    Other,
}

pub struct Access {
    pub usage: Usage,
    pub base: Source,
    pub offset: i64,
    pub element: Type,
    pub bytes: u64,
    pub stored: Vec<Source>,
    /// It is sure not to be to the thread's own variables.
    pub is_global: bool,
    /// It reads in a way that sees another kernel's or the host's writes.
    pub is_fresh: bool,
    /// Libraries round asynchronous copies out to whole words, and use only what they need.
    pub may_overshoot: bool,
}

struct Writer<'a> {
    code: &'a Code,
    slice: KernelSlice,
    program: &'a Program,
    variables: &'a HashMap<Symbol, u64>,
    next_variable: u64,
    lines: HashMap<Rc<[(String, u32)]>, usize>,
}

/// One inlined copy of a function.
struct Scope<'a> {
    variables: &'a HashMap<Symbol, u64>,
    body: &'a Body,
    first_register: usize,
    /// The addresses of its locals.
    locals: Vec<u64>,
    /// What [`Name::Passed`] means.
    passed: u64,
    callers: Vec<(String, u32)>,
}

impl Program {
    /// `variable` gives the address of a module's variable, if it is known.
    pub fn slice(&self, kernel: &str, variable: impl Fn(&str) -> Option<u64>) -> Result<KernelSlice> {
        let code = gather::gather(self, kernel)?;
        let parameters = crate::emit::layout(&code.bodies[0].locals[..code.bodies[0].parameters]);
        let operands = code.bodies.iter().flat_map(Body::instructions).flat_map(|(_, it)| &it.operands);
        let place =
            |name: &Name| if let Name::Symbol(it) = name { Some((*it, variable(self.name(*it))?)) } else { None };
        let variables = &operands.flat_map(Operand::names).filter_map(place).collect();
        let slice = KernelSlice { registers: SPECIALS.len(), parameters: parameters.clone(), ..KernelSlice::default() };
        let mut writer =
            Writer { program: self, variables, code: &code, slice, next_variable: PRIVATE, lines: HashMap::new() };
        let mut scope = writer.scope(&code.bodies[0], Vec::new());
        let offsets = parameters.iter().map(|parameter| ARGUMENTS + u64::from(parameter.offset));
        scope.locals.iter_mut().take(code.bodies[0].parameters).zip(offsets).for_each(|(local, at)| *local = at);
        writer.function(&scope, 0);
        Ok(writer.slice)
    }
}

impl<'a> Writer<'a> {
    fn scope(&mut self, body: &'a Body, callers: Vec<(String, u32)>) -> Scope<'a> {
        let locals = body.locals.iter().map(|variable| {
            self.next_variable += VARIABLE_ROOM;
            // Other threads write to shared memory, so what this one put there says nothing.
            if variable.space == culprit_ptx::StateSpace::Shared { 0 } else { self.next_variable }
        });
        let (locals, first_register) = (locals.collect(), self.slice.registers);
        let scope = Scope { variables: self.variables, body, first_register, locals, passed: 0, callers };
        self.slice.registers += body.registers.len();
        scope
    }

    fn line(&mut self, scope: &Scope, frames: &[Frame]) -> usize {
        let own = frames.iter().filter_map(|frame| frame.file.clone().zip(frame.line));
        *self.lines.entry(own.chain(scope.callers.iter().cloned()).collect()).or_insert_with_key(|lines| {
            self.slice.lines.push(lines.clone());
            self.slice.lines.len() - 1
        })
    }

    /// A jump to the end of the kernel slice ends the thread.
    fn function(&mut self, scope: &Scope, depth: usize) {
        let (mut labels, mut tables, mut jumps) = (HashMap::new(), HashMap::new(), Vec::new());
        for step in &scope.body.steps {
            let (line, here) = (self.line(scope, &step.frames), self.slice.items.len());
            match &step.action {
                Action::Label(label) => _ = labels.insert(*label, here),
                Action::Targets { label, targets } => _ = tables.insert(*label, targets),
                Action::Verbatim(_) => {}
                Action::Call(call) => self.call(scope, call, line, depth),
                Action::Instruction(instruction) => {
                    self.slice.items.push(scope.item(instruction, line));
                    let mut types = instruction.modifiers().filter(|it| it.ends_with(char::is_numeric));
                    let is_truncation = types.next().is_some_and(|to| integer_type(to).is_some())
                        && types.any(|from| from.contains('f'));
                    self.slice.truncates_floats |= instruction.name() == "cvt" && is_truncation;
                    if matches!(instruction.name(), "bra" | "brx" | "ret") {
                        jumps.push((here, instruction));
                    }
                }
            }
        }
        let end = self.slice.items.len();
        let place = |label: &usize| labels.get(label).copied().unwrap_or(end);
        for (at, instruction) in jumps {
            self.slice.items[at].effect = match instruction.operands.last() {
                Some(Operand::Name(Name::Label(label), _)) => match tables.get(label) {
                    Some(targets) => Effect::Switch(targets.iter().map(place).collect()),
                    None => Effect::Jump(place(label)),
                },
                _ => Effect::Jump(end),
            };
        }
    }

    fn call(&mut self, scope: &Scope, call: &Call, line: usize, depth: usize) {
        let by_variable =
            call.arguments.iter().chain(&call.result).all(|passed| matches!(passed, Passed::Parameter(..)));
        let body = match call.callee {
            Callee::Function(symbol) if by_variable && depth < DEEPEST && self.slice.items.len() < LONGEST => {
                &self.code.bodies[self.code.numbers[&symbol]]
            }
            _ => {
                let given = call.arguments.iter().flat_map(Passed::registers).map(|it| scope.register(it));
                let inputs = given.clone().collect();
                let effect = match call.callee {
                    Callee::System(..) => Effect::Other,
                    _ => Effect::Escape(given.map(Source::Register).collect()),
                };
                let results =
                    call.result.iter().flat_map(Passed::registers).map(|it| Some(scope.register(it))).collect();
                return self.slice.items.push(SliceStep {
                    guard: scope.guard(call.guard),
                    effect,
                    results,
                    inputs,
                    line,
                });
            }
        };
        let step = |guard, effect| SliceStep { guard, effect, results: Vec::new(), inputs: Vec::new(), line };
        let (skip, inner) = (self.slice.items.len(), self.scope(body, self.slice.lines[line].to_vec()));
        self.slice.items.push(step(None, Effect::Other));
        let pass = |this: &mut Self, passed: &Passed, local: Option<&u64>| {
            let address = local.copied().unwrap_or_default();
            let scope = Scope { passed: address, locals: scope.locals.clone(), callers: Vec::new(), ..*scope };
            if let Passed::Parameter(_, moves) = passed {
                this.slice.items.extend(moves.iter().map(|instruction| scope.item(instruction, line)));
            }
        };
        call.arguments.iter().enumerate().for_each(|(index, passed)| pass(self, passed, inner.locals.get(index)));
        if crate::taichi::is_assert(self.program.name(body.symbol)) {
            self.slice.asserts.insert(self.slice.items.len(), inner.locals[..body.parameters].to_vec());
        }
        self.function(&inner, depth + 1);
        call.result.iter().for_each(|passed| pass(self, passed, inner.locals.get(body.parameters)));
        if let Some((predicate, wanted)) = scope.guard(call.guard) {
            let effect = Effect::Jump(self.slice.items.len());
            self.slice.items[skip] = step(Some((predicate, !wanted)), effect);
        }
    }
}

impl Scope<'_> {
    fn register(&self, register: code::Register) -> usize {
        self.first_register + register.0
    }

    fn guard(&self, guard: Option<code::Guard>) -> Option<(usize, bool)> {
        guard.map(|guard| (self.register(guard.predicate), !guard.negated))
    }

    fn named(&self, name: &Name, offset: i64) -> Source {
        let at = |address: u64| {
            if address == 0 { Source::Unknown } else { Source::Constant(address.wrapping_add_signed(offset)) }
        };
        match name {
            Name::Register(register) if offset == 0 && self.body.registers[register.0].vector == 1 => {
                Source::Register(self.register(*register))
            }
            Name::Local(local) => at(self.locals[*local]),
            Name::Passed => at(self.passed),
            Name::Symbol(symbol) => at(self.variables.get(symbol).copied().unwrap_or_default()),
            Name::Special(name) => SPECIALS.iter().position(|it| it == name).map_or(Source::Unknown, Source::Register),
            _ => Source::Unknown,
        }
    }

    fn source(&self, operand: &Operand) -> Source {
        match operand {
            Operand::Name(name, offset) => self.named(name, *offset),
            Operand::Integer(value) => Source::Constant(*value as u64),
            Operand::Literal(text) => u64::from_str_radix(&text[2..], 16).map_or(Source::Unknown, Source::Constant),
            _ => Source::Unknown,
        }
    }

    fn item(&self, instruction: &Instruction, line: usize) -> SliceStep {
        let mut results: Vec<_> = instruction.results().into_iter().map(|it| Some(self.register(it))).collect();
        let effect = match instruction.name() {
            "exit" => Effect::Jump(usize::MAX),
            "trap" => Effect::Trap,
            _ => self.access(instruction).or_else(|| self.compute(instruction)).unwrap_or(Effect::Other),
        };
        if let (Effect::Access(_) | Effect::Compute(..), Some(Operand::Vector(all))) =
            (&effect, instruction.operands.first())
        {
            results = all.iter().map(|operand| operand.register().map(|it| self.register(it))).collect();
        }
        let inputs = if matches!(effect, Effect::Other) { instruction.inputs() } else { Vec::new() };
        let inputs = inputs.into_iter().map(|it| self.register(it)).collect();
        SliceStep { guard: self.guard(instruction.guard), effect, results, inputs, line }
    }

    fn access(&self, instruction: &Instruction) -> Option<Effect> {
        let (name, bytes) = (instruction.name(), instruction.element_bytes());
        let element = Type { bits: (bytes * 8).clamp(1, 64), signed: types(instruction).any(|of| of.signed) };
        let is_fresh = name == "atom" || instruction.has_any(&["volatile", "acquire", "relaxed", "cv"]);
        let (usage, base, offset, bytes, space) = if instruction.is_in_parameters() && matches!(name, "ld" | "st") {
            let (at, usage) = if name == "ld" { (1, Usage::Read) } else { (0, Usage::Write) };
            let Operand::Address(base, offset) = instruction.operands.get(at)? else { return None };
            (usage, base.clone(), *offset, u64::from(bytes) * instruction.elements().len() as u64, Space::Local)
        } else {
            let is_predicate = |it: &Operand| it.register().is_some_and(|it| self.body.bytes(it) == 0);
            let followed = [Space::Generic, Space::Global, Space::Constant, Space::Local];
            let access = instruction.accesses(is_predicate).into_iter().find(|it| followed.contains(&it.space))?;
            let (Operand::Integer(bytes @ 1..), None) = (&access.bytes, &access.unless) else {
                let base = self.named(access.base.as_ref().filter(|_| access.operation == Operation::Read)?, 0);
                return Some(Effect::MayRead(base, access.offset));
            };
            let usage = match access.operation {
                Operation::Read | Operation::Write if is_fresh || instruction.has("release") => Usage::Atomic,
                Operation::Read => Usage::Read,
                Operation::Write => Usage::Write,
                _ => Usage::Atomic,
            };
            (usage, access.base, access.offset, *bytes as u64, access.space)
        };
        let stored =
            instruction.elements().into_iter().filter(|_| name == "st").map(|(it, _)| self.source(it)).collect();
        let base = base.map_or(Source::Unknown, |base| self.named(&base, 0));
        let (is_global, is_fresh) = (space == Space::Global, is_fresh && name != "st" && name != "red");
        let may_overshoot = name == "cp";
        Some(Effect::Access(Access { usage, base, offset, element, bytes, stored, is_global, is_fresh, may_overshoot }))
    }

    fn compute(&self, instruction: &Instruction) -> Option<Effect> {
        use Operator::*;
        // The maths library works on the halves of a double.
        let (wide, none) = (Type { bits: 64, signed: false }, Source::Constant(0));
        match (instruction.opcode.as_str(), &instruction.operands[..]) {
            ("mov.b64", [Operand::Vector(halves), whole]) if halves.len() == 2 => {
                return Some(Effect::Compute(Split, wide, [self.source(whole), none, none]));
            }
            ("mov.b64", [_, Operand::Vector(halves)]) if let [low, high] = &halves[..] => {
                return Some(Effect::Compute(Join, wide, [self.source(low), self.source(high), none]));
            }
            _ => {}
        }
        instruction.operands.first()?.register()?;
        let source = |index: usize| instruction.operands.get(index).map_or(Source::Constant(0), |it| self.source(it));
        if let Some(operation) = FloatOperation::of(instruction) {
            return Some(Effect::Float(operation, [1, 2, 3].map(source)));
        }
        let half = || match () {
            _ if instruction.has("wide") => Half::Both,
            _ if instruction.has("hi") => Half::High,
            _ => Half::Low,
        };
        let operator = match instruction.name() {
            "mov" | "cvta" => Move,
            "selp" => Select,
            _ if instruction.modifiers().any(is_unusual) => return None,
            "cvt" => Convert(types(instruction).next()?),
            "add" => Add,
            "sub" => Subtract,
            "mul" | "mad" => Multiply(half()),
            "div" => Divide,
            "rem" => Remainder,
            "min" => Minimum,
            "max" => Maximum,
            "neg" => Negate,
            "abs" => Absolute,
            "bfe" => ExtractBits,
            "shl" => ShiftLeft,
            "shr" => ShiftRight,
            "and" => And,
            "or" => Or,
            "xor" => Xor,
            "not" => Not,
            "setp" if instruction.operands.len() == 3 => Compare(comparison(instruction.modifiers().next()?)?),
            _ => return None,
        };
        let of = types(instruction).last().unwrap_or(Type { bits: 64, signed: false });
        Some(Effect::Compute(operator, of, [1, 2, 3].map(source)))
    }
}

/// What a test gives for less, equal and greater.
pub fn comparison(test: &str) -> Option<[bool; 3]> {
    Some(match test {
        "lt" | "lo" => [true, false, false],
        "le" | "ls" => [true, true, false],
        "eq" => [false, true, false],
        "ne" => [true, false, true],
        "ge" | "hs" => [false, true, true],
        "gt" | "hi" => [false, false, true],
        _ => return None,
    })
}

/// Floats, packed pairs, and the variants of integer instructions that the analysis does not compute.
fn is_unusual(modifier: &str) -> bool {
    let is_number = ["eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs", "wide", "cc"].contains(&modifier);
    !is_number && integer_type(modifier).is_none()
}

fn integer_type(modifier: &str) -> Option<Type> {
    let bits = match modifier.strip_prefix(['b', 'u', 's']) {
        _ if modifier == "pred" => 1,
        digits => digits?.parse().ok().filter(|bits| [8, 16, 32, 64].contains(bits))?,
    };
    Some(Type { bits, signed: modifier.starts_with('s') })
}

fn types(instruction: &Instruction) -> impl Iterator<Item = Type> {
    instruction.modifiers().filter_map(integer_type)
}
