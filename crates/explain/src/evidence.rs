//! What a log showed: its errors and its clues.

use crate::Quote;
use crate::knowledge::{Error, Rank, knowledge};
use crate::pattern::Values;
use std::collections::HashMap;

/// The first time that one sign showed one error.
pub struct Mention {
    pub error: usize,
    pub rank: Rank,
    /// In the squeezed text of the whole log.
    pub position: u64,
    /// Absent when there is no log, only a question.
    pub quote: Option<Quote>,
    pub from_device: bool,
    pub when: Vec<String>,
    /// The number that gave it away, if nothing else did.
    pub number: Option<u32>,
    pub process_rank: Option<u32>,
}

impl Mention {
    pub fn error(&self) -> &'static Error {
        &knowledge().errors[self.error]
    }
}

pub struct Hit {
    pub position: u64,
    pub quote: Quote,
    pub values: Values,
    pub process_rank: Option<u32>,
}

impl Hit {
    pub fn value(&self, name: &str) -> Option<&str> {
        self.values.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

#[derive(Default)]
pub struct Evidence {
    pub mentions: Vec<Mention>,
    /// For each error, how many lines show it, and the last of them.
    pub repeats: HashMap<usize, (u64, u64)>,
    pub clues: HashMap<&'static str, Vec<Hit>>,
    /// Clues that are known without a log.
    pub assumed: Vec<String>,
}

impl Evidence {
    /// The hits of a clue, or of any of `@a|@b`, nearest to `position` first.
    pub fn hits(&self, clue: &str, position: u64) -> Vec<&Hit> {
        let names = if clue.starts_with('@') { clue.split('|').collect() } else { vec![clue] };
        let mut hits: Vec<&Hit> = names.iter().filter_map(|name| self.clues.get(*name)).flatten().collect();
        hits.sort_by_key(|hit| hit.position.abs_diff(position));
        hits
    }

    /// Whether a clue is there, or with `!` before it, is not.
    pub fn holds(&self, condition: &str) -> bool {
        let is_there = |clue: &str| {
            !self.hits(clue, 0).is_empty() || clue.split('|').any(|name| self.assumed.iter().any(|it| it == name))
        };
        condition.strip_prefix('!').map_or_else(|| is_there(condition), |clue| !is_there(clue))
    }
}
