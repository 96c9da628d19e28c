//! The source lines of instructions, with the calls that were inlined to reach them.

use crate::ir::program::Unit;
use culprit_check_abi::Frame;
use culprit_ptx::{Location, Position};
use std::collections::HashMap;
use std::rc::Rc;

/// No compiler inlines deeper, and a chain that loops must end.
const DEEPEST: usize = 64;

pub struct Lines<'a> {
    unit: &'a Unit,
    function: &'a str,
    /// The frames of the latest `.loc` at each position.
    seen: HashMap<Position, Rc<[Frame]>>,
    inlined_names: HashMap<(&'a str, u32), String>,
    current: Rc<[Frame]>,
    /// The latest position in the file of the function's first line.
    home: Option<Position>,
}

impl<'a> Lines<'a> {
    pub fn new(unit: &'a Unit, function: &'a str) -> Self {
        let current = Rc::new([Frame { function: function.to_owned(), ..Frame::default() }]);
        Self { unit, function, seen: HashMap::new(), inlined_names: HashMap::new(), current, home: None }
    }

    pub fn frames(&self) -> Rc<[Frame]> {
        self.current.clone()
    }

    pub fn move_to(&mut self, location: &Location) {
        if location.position.line == 0 {
            let nearby = |frame: &Frame| Frame { is_nearby: frame.line.is_some(), ..frame.clone() };
            self.current = self.current.iter().map(nearby).collect();
            return;
        }
        let Unit { text, module, .. } = self.unit;
        let frame = |position: Position, function: String| Frame {
            file: module.file(text, position.file).filter(|_| position.line != 0),
            line: (position.line != 0).then_some(position.line),
            function,
            is_nearby: false,
        };
        let function = location.function.map_or(self.function.to_owned(), |(label, offset)| {
            let read = || module.string(text, &text[label], offset).unwrap_or_default();
            self.inlined_names.entry((&text[label], offset)).or_insert_with(read).clone()
        });
        let mut frames = vec![frame(location.position, function)];
        match location.inlined_at.map(|position| (position, self.seen.get(&position))) {
            Some((_, Some(outer))) => frames.extend(outer.iter().take(DEEPEST).cloned()),
            Some((position, None)) => frames.push(frame(position, self.function.to_owned())),
            // A debug build does not say where it inlined, but keeps the source's order.
            None => match self.home.filter(|home| home.file != location.position.file) {
                Some(home) => frames.push(frame(home, self.function.to_owned())),
                None => self.home = Some(location.position),
            },
        }
        self.current = frames.into();
        self.seen.insert(location.position, self.current.clone());
    }
}
