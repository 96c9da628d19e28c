//! Values in static single assignment. Equal computations are one value, so a pattern can be tested by building it.

mod bits;
mod sums;

pub use sums::RANK;

use crate::architecture::Window;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Predicate,
    B16,
    B32,
    B64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Constant(u64),
    /// What a register holds before anything has set it.
    Undefined,
    /// One argument for each predecessor of its block.
    Phi,
    Effect(Rc<Effect>),
    /// One of an effect's results. Of a load, it is the one that starts at this word.
    Result(u8),
    /// What the parameters have at this offset.
    Parameter(u32),
    /// A special register's value, or a variable's address in its own space.
    Name(Rc<str>),
    /// Something that may be held in a register, but that no PTX can stand for.
    Unprintable(Rc<str>),
    /// The driver's function of this name.
    Function(Rc<str>),
    /// The generic address of a space's address zero.
    Window(Window),
    /// The sum of several arguments, or of one and this.
    Add(u64),
    Negate,
    /// Whether a sum of 32-bit terms carries more than `above` times. `negated` has a bit for each term that is subtracted.
    Carry {
        constant: u64,
        negated: u8,
        above: u8,
    },
    Multiply,
    MultiplyWide {
        is_signed: bool,
    },
    Not,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight {
        is_signed: bool,
    },
    Extend {
        is_signed: bool,
    },
    Low,
    High,
    /// Two words as one value, the lower first.
    Pack {
        is_float: bool,
    },
    /// The second argument if the first holds, and else the third.
    Select,
    /// One if the predicate holds, and else zero.
    Bit,
    Compare {
        test: &'static str,
        is_signed: bool,
    },
    /// Whether dividing the two arguments needs the slow way. That is exact too, so it always holds.
    NeedsSlowDivision,
    /// Any other PTX instruction that only computes, by its opcode.
    Ptx(Rc<str>),
}

/// An instruction that must stay in its place.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Effect {
    pub form: Form,
    /// Even if nothing reads its results.
    pub is_needed: bool,
    pub guard: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// PTX with the types of its results. In it `#0` is the first result, and `$0` the first argument in a register.
    /// `?0` may be an integer too, and `@0` is an address with its brackets.
    Text(String, Vec<Type>),
    /// Its argument is the address. `used` has a bit for each byte that the source asked for, if that is not all.
    Load { opcode: String, element: &'static str, count: u8, used: Option<u32> },
    /// Its arguments are the address and the data.
    Store { opcode: String, element: &'static str },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: Op,
    pub ty: Type,
    pub arguments: Vec<Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub block: usize,
    pub order: usize,
    /// The instruction whose line it has.
    pub instruction: usize,
}

#[derive(Default)]
pub struct Graph {
    nodes: RefCell<Vec<(Rc<Node>, Place)>>,
    known: RefCell<HashMap<Rc<Node>, Value>>,
    /// Where new values go.
    pub here: Cell<Place>,
}

impl Type {
    pub fn bits(self) -> u32 {
        [1, 16, 32, 64][self as usize]
    }

    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    pub fn signed(self, value: u64) -> i64 {
        (value << (64 - self.bits())) as i64 >> (64 - self.bits())
    }
}

impl Node {
    /// The arguments, and the guard.
    pub fn inputs(&self) -> impl Iterator<Item = Value> {
        self.arguments.iter().copied().chain(self.effect().and_then(|effect| effect.guard))
    }

    pub fn effect(&self) -> Option<&Effect> {
        if let Op::Effect(effect) = &self.op { Some(effect) } else { None }
    }
}

impl Graph {
    pub fn len(&self) -> usize {
        self.nodes.borrow().len()
    }

    pub fn values(&self) -> impl Iterator<Item = Value> + use<> {
        (0..self.len() as u32).map(Value)
    }

    pub fn node(&self, value: Value) -> Rc<Node> {
        self.nodes.borrow()[value.0 as usize].0.clone()
    }

    pub fn ty(&self, value: Value) -> Type {
        self.node(value).ty
    }

    pub fn place(&self, value: Value) -> Place {
        self.nodes.borrow()[value.0 as usize].1
    }

    pub fn move_to(&self, value: Value, place: Place) {
        self.nodes.borrow_mut()[value.0 as usize].1 = place;
    }

    /// The new node has the same value.
    pub fn replace(&self, value: Value, node: Node) {
        self.nodes.borrow_mut()[value.0 as usize].0 = Rc::new(node);
    }

    /// A value that is equal to no other.
    pub fn unique(&self, op: Op, ty: Type, arguments: &[Value]) -> Value {
        self.nodes.borrow_mut().push((Rc::new(Node { op, ty, arguments: arguments.to_vec() }), self.here.get()));
        Value(self.len() as u32 - 1)
    }

    pub fn find(&self, op: Op, ty: Type, arguments: &[Value]) -> Option<Value> {
        self.known.borrow().get(&Node { op, ty, arguments: arguments.to_vec() }).copied()
    }

    /// A value as it is given, with nothing simplified.
    pub fn make(&self, op: Op, ty: Type, arguments: &[Value]) -> Value {
        let node = Rc::new(Node { op, ty, arguments: arguments.to_vec() });
        *self.known.borrow_mut().entry(node.clone()).or_insert_with(|| {
            self.nodes.borrow_mut().push((node, self.here.get()));
            Value(self.len() as u32 - 1)
        })
    }

    /// The arguments of a value that is made by `op`.
    pub fn made_by<const N: usize>(&self, value: Value, op: Op) -> Option<[Value; N]> {
        let node = self.node(value);
        node.arguments[..].try_into().ok().filter(|_| node.op == op)
    }

    pub fn constant(&self, ty: Type, value: u64) -> Value {
        self.make(Op::Constant(value & ty.mask()), ty, &[])
    }

    pub fn word(&self, value: u32) -> Value {
        self.constant(Type::B32, value.into())
    }

    pub fn truth(&self, value: bool) -> Value {
        self.constant(Type::Predicate, value.into())
    }

    pub fn known(&self, value: Value) -> Option<u64> {
        if let Op::Constant(known) = self.node(value).op { Some(known) } else { None }
    }

    pub fn undefined(&self, ty: Type) -> Value {
        self.make(Op::Undefined, ty, &[])
    }

    pub fn name(&self, ty: Type, name: &str) -> Value {
        self.make(Op::Name(name.into()), ty, &[])
    }

    pub fn ptx(&self, opcode: &str, ty: Type, arguments: &[Value]) -> Value {
        self.make(Op::Ptx(opcode.into()), ty, arguments)
    }

    pub fn result(&self, effect: Value, index: usize, ty: Type) -> Value {
        let result = self.make(Op::Result(index as u8), ty, &[effect]);
        self.move_to(result, self.place(effect));
        result
    }
}
