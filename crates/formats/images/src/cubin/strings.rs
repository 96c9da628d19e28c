//! String literals in device code.

use super::Cubin;
use crate::bytes::Bytes;

impl<'a> Cubin<'a> {
    /// The text of the string literal that a symbol names.
    ///
    /// The loader overwrites each variable's offset in its section with an unrelated address. In a loaded cubin only the
    /// size is left to go by, so there is an answer only if all strings of that size are the same.
    pub(crate) fn string(&self, symbol: u32) -> Option<&'a str> {
        let symbol = self.symbols.get(symbol)?;
        let section = self.elf.section(symbol.section)?;
        if symbol.value < section.size {
            return section.data.range(symbol.value, symbol.size)?.str_at(0);
        }
        let runs = section.data.split_inclusive(|&byte| byte == 0).map(|run| {
            // Another variable may come just before a string, with no NUL between them.
            let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
            let start = run[..run.len() - 1].iter().rposition(is_binary).map_or(0, |last| last + 1);
            &run[start..]
        });
        let candidates: Vec<_> = runs.filter(|run| run.len() as u64 == symbol.size).collect();
        let is_literal = |name: &str| name.contains("$str") || name.contains("__unnamed_");
        let peers = self.symbols.iter().filter(|peer| {
            (peer.section, peer.size) == (symbol.section, symbol.size)
                && (peer.index == symbol.index || is_literal(peer.name))
        });
        let first = *candidates.first()?;
        let settled = candidates.len() >= peers.count() && candidates.iter().all(|run| *run == first);
        first.str_at(0).filter(|_| settled)
    }

    /// The device address and size of a variable in a loaded cubin.
    pub(crate) fn variable(&self, symbol: u32) -> Option<(u64, u64)> {
        self.symbols.get(symbol).map(|symbol| (symbol.value, symbol.size))
    }
}
