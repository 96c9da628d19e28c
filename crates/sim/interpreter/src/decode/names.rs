//! The names that are declared inside a function, scope by scope.

use super::Value;
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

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

/// Lookups are most of decoding, and names are short.
#[derive(Default)]
struct QuickHasher(u64);

impl Hasher for QuickHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    }

    fn finish(&self) -> u64 {
        self.0.rotate_left(26)
    }
}

/// A name, and whether it is the prefix of a numbered family such as `%r<8>`.
type Key<'a> = (&'a str, bool);

#[derive(Clone, Copy)]
struct Entry {
    binding: Binding,
    /// The size of a family.
    count: u32,
    depth: usize,
}

#[derive(Default)]
pub struct Names<'a> {
    visible: HashMap<Key<'a>, Entry, BuildHasherDefault<QuickHasher>>,
    /// What each declaration hid.
    hidden: Vec<(Key<'a>, Option<Entry>)>,
    scopes: Vec<usize>,
}

impl<'a> Names<'a> {
    pub fn open(&mut self) {
        self.scopes.push(self.hidden.len());
    }

    pub fn close(&mut self) {
        let Some(start) = self.scopes.pop() else { return };
        for (key, entry) in self.hidden.drain(start..).rev() {
            match entry {
                Some(entry) => self.visible.insert(key, entry),
                None => self.visible.remove(&key),
            };
        }
    }

    /// With a count, the binding is the first of a family whose values are consecutive.
    pub fn declare(&mut self, name: &'a str, count: Option<u32>, binding: Binding) {
        let key = (name, count.is_some());
        let entry = Entry { binding, count: count.unwrap_or(1), depth: self.scopes.len() };
        self.hidden.push((key, self.visible.insert(key, entry)));
    }

    pub fn find(&self, name: &str) -> Option<Binding> {
        let exact = self.visible.get(&(name, false));
        let digits = name.bytes().rev().take_while(u8::is_ascii_digit).count();
        let member = (name.len() - digits..name.len()).find_map(|split| {
            let (family, number) = (self.visible.get(&(&name[..split], true))?, name[split..].parse::<u32>().ok()?);
            (number < family.count && exact.is_none_or(|exact| exact.depth < family.depth)).then_some((family, number))
        });
        match member {
            Some((family, number)) => Some(match family.binding {
                Binding::Register(first) => Binding::Register(Value(first.0 + number)),
                Binding::Quad(first) => Binding::Quad(Value(first.0 + 2 * number)),
                Binding::Vector(first, length) => Binding::Vector(Value(first.0 + length * number), length),
                other => other,
            }),
            None => exact.map(|entry| entry.binding).or_else(|| self.component(name)),
        }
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
