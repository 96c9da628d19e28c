//! Walks a function's statements, and builds its graph.

use super::graph::{Action, Block, Graph, Home, Operation, Value};
use super::names::{Binding, Names};
use crate::address::STACK_TOP;
use crate::code::Class;
use crate::instructions::{self, call, control};
use crate::program::FunctionId;
use crate::{KernelId, Module};
use culprit_ptx::{self as ptx, Instruction, Linkage, Operand, OperandKind, StateSpace, Statement, StatementKind};
use std::collections::HashSet;

const MAX_VALUES: u64 = 1 << 24;

/// The most local memory that a GPU gives a thread.
const MAX_LOCAL_BYTES: u64 = 512 << 10;

/// Why something cannot be executed.
pub enum Limit {
    /// The instruction, or this form of it, is not known.
    Instruction,
    /// A noun phrase.
    Feature(String),
}

pub type Lowered<T = ()> = Result<T, Limit>;

/// Refuses a form of an instruction for which the condition does not hold.
pub fn require(condition: bool) -> Lowered {
    if condition { Ok(()) } else { Err(Limit::Instruction) }
}

pub struct Decoder<'a> {
    pub module: &'a Module,
    pub kernel: KernelId,
    pub text: usize,
    pub source: &'a str,
    pub function: &'a ptx::Function,
    pub graph: Graph,
    pub names: Names<'a>,
    pub statements: &'a [Statement],
    /// What is left of the current instruction's.
    pub modifiers: Vec<&'a str>,
    pub operands: &'a [Operand],
    /// The local address of the function's frame.
    pub frame: Value,
    pub calls: call::Convention,
    pub carry: Value,
    /// Parameters whose address is taken, and which therefore live in local memory.
    addressed: HashSet<&'a str>,
    block: usize,
    placed: usize,
    origin: u32,
}

impl<'a> Decoder<'a> {
    pub fn new(module: &'a Module, kernel: KernelId, id: FunctionId) -> Self {
        let (text, source, function) = module.program().function(id);
        let mut graph = Graph { blocks: vec![Block::default()], ..Graph::default() };
        let (frame, carry) = (graph.value(Class::Narrow, Home::Register), graph.value(Class::Narrow, Home::Register));
        Self {
            module,
            kernel,
            text,
            source,
            function,
            graph,
            names: Names::default(),
            statements: &[],
            modifiers: Vec::new(),
            operands: &[],
            frame,
            calls: call::Convention::default(),
            carry,
            addressed: HashSet::new(),
            block: 0,
            placed: 0,
            origin: function.span.start,
        }
    }

    /// A function that does nothing but say what it is.
    pub fn refuse(mut self, what: String) -> Graph {
        self.graph = Graph { blocks: vec![Block::default()], ..Graph::default() };
        self.block = 0;
        self.unsupported(what);
        self.graph
    }

    pub fn lower(self) -> Graph {
        let statements = match self.function.statements(self.source).collect::<Result<Vec<_>, _>>() {
            Ok(statements) => statements,
            Err(error) => return self.refuse(format!("PTX that cannot be read ({error})")),
        };
        let mut decoder = Decoder { statements: &statements, ..self };
        match decoder.body() {
            Ok(()) => decoder.graph,
            Err(Limit::Feature(what)) => decoder.refuse(what),
            Err(Limit::Instruction) => decoder.refuse("a declaration of an unknown form".into()),
        }
    }

    fn body(&mut self) -> Lowered {
        if self.function.body.is_none() {
            return call::missing_body(self);
        }
        let cluster = self.function.tuning(self.source, ".reqnctapercluster");
        if cluster.is_some_and(|extent| extent.iter().any(|&axis| axis > 1)) {
            return Err(Limit::Feature("thread block clusters".into()));
        }
        let mut labels = self.prescan().into_iter();
        call::receive_parameters(self)?;
        // The prologue needs the frame's size, so it is added to the entry block last.
        let first = self.new_block();
        self.begin(first);
        self.declare_labels(labels.next());
        for statement in self.statements {
            self.origin = statement.span.start;
            match &statement.kind {
                StatementKind::Open => {
                    self.names.scopes.open();
                    self.declare_labels(labels.next());
                }
                StatementKind::Close => self.names.scopes.close(),
                StatementKind::Label(name) => {
                    if let Some(Binding::Label(block)) = self.names.find(&self.source[*name]) {
                        if self.graph.blocks[block].position != 0 {
                            return Err(Limit::Feature(format!("two labels named `{}`", &self.source[*name])));
                        }
                        self.go_to(block);
                    }
                }
                StatementKind::Variables(variables) => {
                    variables.iter().try_for_each(|variable| self.declare(variable).map(drop))?;
                }
                StatementKind::Instruction(instruction) => self.instruction(instruction),
                _ => {}
            }
        }
        call::leave(self)?;

        (self.block, self.origin) = (0, self.function.span.start);
        self.graph.local_bytes = self.graph.local_bytes.next_multiple_of(16);
        if self.function.is_kernel {
            let base = (STACK_TOP - self.graph.local_bytes) & !(self.calls.alignment.max(16) - 1);
            self.graph.local_bytes = STACK_TOP - base;
            self.graph.values[self.frame.0 as usize].1 = Home::Constant(base.into());
        }
        call::prologue(self)?;
        self.graph.blocks[0].successors = vec![first];
        Ok(())
    }

    /// Finds the parameters whose address is taken. Returns the labels of each scope that something goes to, by the
    /// index of their statement: a label can be used before its place, and -G labels every few lines for the debugger.
    fn prescan(&mut self) -> Vec<Vec<(&'a str, usize)>> {
        let (mut scopes, mut open, mut targets) = (vec![Vec::new()], vec![0], HashSet::new());
        for (index, statement) in self.statements.iter().enumerate() {
            match &statement.kind {
                StatementKind::Open => {
                    open.push(scopes.len());
                    scopes.push(Vec::new());
                }
                StatementKind::Close => open.truncate(open.len().max(2) - 1),
                StatementKind::Label(label) => scopes[open[open.len() - 1]].push((&self.source[*label], index)),
                StatementKind::Targets { label, targets: listed } => {
                    scopes[open[open.len() - 1]].push((&self.source[*label], index));
                    targets.extend(listed.iter().chain([label]).map(|&name| &self.source[name]));
                }
                StatementKind::Instruction(Instruction { opcode, operands, .. }) => {
                    match (&self.source[*opcode], &operands[..]) {
                        (opcode, [target]) if opcode.starts_with("bra") => targets.extend([&self.source[target.span]]),
                        (opcode, [_, Operand { kind: OperandKind::Name { name, .. }, .. }])
                            if (opcode.starts_with("mov") || opcode.starts_with("cvta"))
                                && !self.source[*name].starts_with('%') =>
                        {
                            self.addressed.insert(&self.source[*name]);
                        }
                        _ => {}
                    }
                }
                _ => {}
            }
        }
        scopes.iter_mut().for_each(|labels| labels.retain(|(name, _)| targets.contains(name)));
        scopes
    }

    fn declare_labels(&mut self, labels: Option<Vec<(&'a str, usize)>>) {
        for (name, index) in labels.into_iter().flatten() {
            let binding = match self.statements[index].kind {
                StatementKind::Label(_) => Binding::Label(self.new_block()),
                _ => Binding::Targets(index),
            };
            self.names.scopes.declare(name, None, binding);
        }
    }

    pub fn declare(&mut self, variable: &ptx::Variable) -> Lowered<Binding> {
        let name = &self.source[variable.name];
        let count = u64::from(variable.count.unwrap_or(1));
        let binding = match variable.space {
            StateSpace::Register => match (variable.element, variable.vector.into()) {
                (ptx::Type::Predicate, _) => Binding::Register(self.registers(Class::Predicate, count)?),
                (ptx::Type::Bits(16), _) => Binding::Quad(self.registers(Class::Wide, 2 * count)?),
                (element, length) => {
                    let class = if element.bytes() == 8 { Class::Wide } else { Class::Narrow };
                    let first = self.registers(class, count * u64::from(length))?;
                    if length == 1 { Binding::Register(first) } else { Binding::Vector(first, length) }
                }
            },
            _ if variable.count.is_some() => return Err(Limit::Instruction),
            StateSpace::Parameter if !self.addressed.contains(name) => self.parameter(variable.bytes())?,
            StateSpace::Parameter | StateSpace::Local => {
                // A parameter is copied in and out in whole registers.
                let unit = if variable.space == StateSpace::Local { 1 } else { 8 };
                let alignment = variable.alignment().max(unit);
                let offset = u64::from(self.graph.local_bytes).next_multiple_of(alignment.into());
                let end = offset + variable.bytes().min(1 << 32).next_multiple_of(unit.into());
                if end.max(alignment.into()) > MAX_LOCAL_BYTES {
                    return Err(Limit::Feature("more local memory than a GPU allows".into()));
                }
                (self.graph.local_bytes, self.calls.alignment) = (end as u32, self.calls.alignment.max(alignment));
                Binding::Local(offset as u32)
            }
            StateSpace::Shared => {
                let footprint = self.module.program().footprint(self.kernel);
                let dynamic = (variable.linkage == Linkage::Extern).then_some(footprint.dynamic_shared_offset);
                Binding::Shared(footprint.shared_offset(self.text, variable).or(dynamic).ok_or(Limit::Instruction)?)
            }
            _ => return Err(Limit::Feature(format!("the variable `{name}`, which is declared inside a function"))),
        };
        self.names.scopes.declare(name, variable.count, binding);
        Ok(binding)
    }

    pub fn parameter(&mut self, bytes: u64) -> Lowered<Binding> {
        let first = self.registers(if bytes <= 4 { Class::Narrow } else { Class::Wide }, bytes.div_ceil(8))?;
        Ok(Binding::Parameter { first, bytes: bytes as u32 })
    }

    fn registers(&mut self, class: Class, count: u64) -> Lowered<Value> {
        let first = self.graph.values.len();
        if first as u64 + count > MAX_VALUES {
            return Err(Limit::Feature("a function with too many registers".into()));
        }
        self.graph.values.resize(first + count as usize, (class, Home::Register));
        Ok(Value(first as u32))
    }

    fn instruction(&mut self, instruction: &'a Instruction) {
        let opcode = &self.source[instruction.opcode];
        let mut words = opcode.split('.').map(str::trim);
        let name = words.next().unwrap_or_default();
        self.modifiers.clear();
        self.modifiers.extend(words);
        self.operands = &instruction.operands;
        let after = instruction.guard.map(|_| self.new_block());
        let lowered = match instruction.guard.zip(after) {
            Some((guard, after)) => self.guarded(name, guard, after),
            None => instructions::lower(self, name),
        };
        if let Err(limit) = lowered.and(require(self.modifiers.is_empty())) {
            // What was emitted for it so far must not run first.
            let (origin, block) = (self.origin, &mut self.graph.blocks[self.block]);
            block.operations.retain(|operation| operation.origin != origin);
            self.unsupported(match limit {
                Limit::Instruction => instructions::describe(opcode),
                Limit::Feature(what) => what,
            });
        }
        after.inspect(|&after| self.go_to(after));
    }

    /// Any guarded instruction is a branch around it, and the lanes meet again right after.
    fn guarded(&mut self, name: &str, guard: ptx::Guard, after: usize) -> Lowered {
        let Some(Binding::Register(predicate)) = self.names.find(&self.source[guard.predicate]) else {
            return Err(Limit::Instruction);
        };
        require(self.graph.class(predicate) == Class::Predicate)?;
        let target = if name == "bra" { control::label(self)? } else { self.new_block() };
        self.emit(control::branch(), &[], &[predicate]);
        self.end_block(if guard.negated { vec![after, target] } else { vec![target, after] });
        if name == "bra" {
            return Ok(());
        }
        self.begin(target);
        instructions::lower(self, name)
    }

    fn unsupported(&mut self, what: String) {
        self.emit(control::unsupported(self.graph.limits.len()), &[], &[]);
        self.graph.limits.push(what);
        self.end_block(Vec::new());
    }

    pub fn new_block(&mut self) -> usize {
        self.graph.blocks.push(Block::default());
        self.graph.blocks.len() - 1
    }

    fn begin(&mut self, block: usize) {
        self.placed += 1;
        (self.block, self.graph.blocks[block].position) = (block, self.placed);
    }

    /// Ends the current block by falling into another.
    pub fn go_to(&mut self, block: usize) {
        self.graph.blocks[self.block].successors = vec![block];
        self.begin(block);
    }

    /// What follows is unreachable until the next label.
    pub fn end_block(&mut self, successors: Vec<usize>) {
        self.graph.blocks[self.block].successors = successors;
        let unreachable = self.new_block();
        self.begin(unreachable);
    }

    pub fn emit(&mut self, action: Action, outputs: &[Value], inputs: &[Value]) {
        let operation =
            Operation { action, operands: [outputs, inputs].concat(), outputs: outputs.len(), origin: self.origin };
        self.graph.blocks[self.block].operations.push(operation);
    }

    /// Emits an operation whose one output is a new register.
    pub fn compute(&mut self, action: Action, class: Class, inputs: &[Value]) -> Value {
        let output = self.temporary(class);
        self.emit(action, &[output], inputs);
        output
    }

    pub fn temporary(&mut self, class: Class) -> Value {
        self.graph.value(class, Home::Register)
    }
}
