//! What the names inside a function stand for.

use super::Value;
use culprit_ptx::Scopes;

#[derive(Clone, Copy)]
pub enum Binding {
    Register(Value),
    /// A `.b128` register: this wide value and the next.
    Quad(Value),
    /// A vector register: this many values in a row.
    Vector(Value, u32),
    /// An offset in the function's frame.
    Local(u32),
    /// An offset in shared memory.
    Shared(u32),
    /// An offset in the kernel's arguments.
    Argument(u32),
    /// A `.param` of a call, kept in registers: one narrow if it is at most 4 bytes, or else wide ones in a row.
    Parameter {
        first: Value,
        bytes: u32,
    },
    /// A block.
    Label(usize),
    /// A `.branchtargets`: the index of its statement.
    Targets(usize),
}

/// A family is declared with its first member. The others' values follow that.
#[derive(Default)]
pub struct Names<'a> {
    pub scopes: Scopes<'a, Binding>,
}

impl Names<'_> {
    pub fn find(&self, name: &str) -> Option<Binding> {
        let Some((binding, number)) = self.scopes.find(name) else { return self.component(name) };
        Some(match (*binding, number.unwrap_or(0)) {
            (Binding::Register(first), number) => Binding::Register(Value(first.0 + number)),
            (Binding::Quad(first), number) => Binding::Quad(Value(first.0 + 2 * number)),
            (Binding::Vector(first, length), number) => Binding::Vector(Value(first.0 + length * number), length),
            (other, _) => other,
        })
    }

    fn component(&self, name: &str) -> Option<Binding> {
        let (vector, component) = name.split_once('.')?;
        let index = ["x", "y", "z", "w", "r", "g", "b", "a"].iter().position(|&each| each == component)? as u32 % 4;
        match self.find(vector)? {
            Binding::Vector(first, length) if index < length => Some(Binding::Register(Value(first.0 + index))),
            _ => None,
        }
    }
}
