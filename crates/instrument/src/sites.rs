//! Numbers the instructions that can be reported.

use culprit_check_abi::{Frame, LoadDependencies, Site, Surroundings};
use std::collections::HashMap;

pub struct Sites {
    is_header: fn(&str) -> bool,
    numbers: HashMap<Site, u32>,
    pub all: Vec<Site>,
    /// Beside each of those.
    pub dependencies: Vec<LoadDependencies>,
    pub surroundings: Vec<Surroundings>,
}

impl Sites {
    pub fn new(is_header: fn(&str) -> bool) -> Self {
        Self { is_header, numbers: HashMap::new(), all: Vec::new(), dependencies: Vec::new(), surroundings: Vec::new() }
    }

    /// From one. The copies that unrolling makes of an instruction get the same number.
    pub fn number(&mut self, site: Site, dependencies: LoadDependencies, surroundings: Surroundings) -> u32 {
        let number = *self.numbers.entry(site).or_insert_with_key(|site| {
            self.all.push(site.clone());
            self.dependencies.push(LoadDependencies::default());
            self.surroundings.push(Surroundings::default());
            self.all.len() as u32
        });
        self.surroundings[number as usize - 1].merge(surroundings);
        let all = &mut self.dependencies[number as usize - 1];
        all.own |= dependencies.own;
        all.inputs |= dependencies.inputs;
        all.steers |= dependencies.steers;
        number
    }

    /// The innermost frame that is on a line of the user's own.
    pub fn users<'a>(&self, frames: &'a [Frame]) -> Option<&'a Frame> {
        frames.iter().find(|frame| frame.file.as_deref().is_some_and(|file| !(self.is_header)(file)))
    }
}
