//! The names that are declared inside a function, scope by scope.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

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

struct Entry<T> {
    binding: T,
    /// The size of a family.
    count: u32,
    depth: usize,
}

pub struct Scopes<'a, T> {
    visible: HashMap<Key<'a>, Entry<T>, BuildHasherDefault<QuickHasher>>,
    /// What each declaration hid.
    hidden: Vec<(Key<'a>, Option<Entry<T>>)>,
    scopes: Vec<usize>,
}

impl<T> Default for Scopes<'_, T> {
    fn default() -> Self {
        Self { visible: HashMap::default(), hidden: Vec::new(), scopes: Vec::new() }
    }
}

impl<'a, T> Scopes<'a, T> {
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

    /// With a count, the binding stands for a whole family.
    pub fn declare(&mut self, name: &'a str, count: Option<u32>, binding: T) {
        let key = (name, count.is_some());
        let entry = Entry { binding, count: count.unwrap_or(1), depth: self.scopes.len() };
        self.hidden.push((key, self.visible.insert(key, entry)));
    }

    /// With its number, if it is a member of a family.
    pub fn find<'s>(&'s self, name: &'s str) -> Option<(&'s T, Option<u32>)> {
        let exact = self.visible.get(&(name, false));
        // A family's own name may end in digits.
        let digits = name.bytes().rev().take_while(u8::is_ascii_digit).count();
        let member = (name.len() - digits..name.len()).find_map(|split| {
            let (family, number) = (self.visible.get(&(&name[..split], true))?, name[split..].parse::<u32>().ok()?);
            let is_visible = number < family.count && exact.is_none_or(|exact| exact.depth < family.depth);
            is_visible.then_some((&family.binding, Some(number)))
        });
        member.or(exact.map(|entry| (&entry.binding, None)))
    }
}
