//! A function as basic blocks of operations on virtual values.

use crate::code::{Argument, Bank, Class, Scalar};
use crate::vectors::Handlers;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    Register,
    Constant(u64),
    /// A row of a bank that the machine fills.
    Fixed(Bank, u16),
}

/// What the passes need to know about an operation.
#[derive(Clone, Copy)]
pub enum Kind {
    /// It only computes its outputs.
    Pure,
    Copy,
    /// A 64-bit sum.
    Sum,
    /// Something that these handlers can do along with a [`Kind::Sum`], taking the other addend as a last input.
    Addend(&'static Handlers),
    /// A comparison that these handlers can do along with a [`Kind::Branch`] on its result.
    Test(&'static Handlers),
    Effect,
    /// These handlers do the same more cheaply when nobody reads the output.
    Atomic(&'static Handlers),
    /// It receives the parameters, and emits nothing.
    Entry,
    /// A call or a return, whose operands go in a [`Transfer`](crate::code::Transfer).
    Transfer,
    /// It ends a block, and goes to the first successor where its condition, XORed with its mode, is true.
    Branch,
    /// It ends a block, and goes to the successor that its input numbers.
    Switch,
}

/// An operation without its operands.
#[derive(Clone, Copy)]
pub struct Action {
    pub handlers: Handlers,
    pub kind: Kind,
    pub immediate: i64,
    pub mode: u32,
    pub scalar: Scalar,
}

impl Action {
    pub fn new(kind: Kind, handlers: Handlers) -> Self {
        Self { handlers, kind, immediate: 0, mode: 0, scalar: |[value, ..], _| value }
    }

    pub fn mode(self, mode: u32) -> Self {
        Self { mode, ..self }
    }
}

pub struct Operation {
    pub action: Action,
    /// Outputs, then inputs.
    pub operands: Vec<Value>,
    pub outputs: usize,
    /// Where its statement starts in the text.
    pub origin: u32,
}

impl Operation {
    pub fn outputs(&self) -> &[Value] {
        &self.operands[..self.outputs]
    }

    pub fn inputs(&self) -> &[Value] {
        &self.operands[self.outputs..]
    }
}

/// One without successors ends in an operation that does not go on.
#[derive(Default)]
pub struct Block {
    pub operations: Vec<Operation>,
    pub successors: Vec<usize>,
    /// Its rank in the text.
    pub position: usize,
    pub in_loop: bool,
}

/// The first block is the entry, and has no predecessor.
#[derive(Default)]
pub struct Graph {
    pub blocks: Vec<Block>,
    pub values: Vec<(Class, Home)>,
    pub limits: Vec<String>,
    pub arguments: Vec<Argument>,
    pub local_bytes: u32,
}

impl Graph {
    pub fn value(&mut self, class: Class, home: Home) -> Value {
        self.values.push((class, home));
        Value(self.values.len() as u32 - 1)
    }

    pub fn class(&self, value: Value) -> Class {
        self.values[value.0 as usize].0
    }

    pub fn home(&self, value: Value) -> Home {
        self.values[value.0 as usize].1
    }
}
