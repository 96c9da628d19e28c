//! From an address to its source line and the calls that were inlined there.

use super::line_program::{Row, Unit};
use super::{Cubin, Frame};
use crate::bytes::{Bytes, Cursor};
use std::collections::HashMap;
use std::ops::Range;

const MAX_INLINE_DEPTH: usize = 256;

/// An index of `.debug_line`. A look-up runs only the sequence that covers its address.
#[derive(Default)]
pub(super) struct LineTable<'a> {
    units: Vec<Unit<'a>>,
    sequences: Vec<Sequence<'a>>,
    /// The relocated value of each address, by its position in the section.
    addresses: HashMap<u64, u64>,
    names: &'a [u8],
}

struct Sequence<'a> {
    covers: Range<u64>,
    unit: usize,
    program: Cursor<'a>,
}

impl<'a> LineTable<'a> {
    pub fn new(cubin: &Cubin<'a>) -> Self {
        let Some(section) = cubin.elf.named(".debug_line") else { return Self::default() };
        let addresses = cubin.relocations(section.index).into_iter().filter_map(|(position, relocation)| {
            let symbol = cubin.symbols.get(relocation.symbol)?;
            let home = cubin.elf.section(symbol.section)?;
            let stored = section.data.range(position, 8)?.u64_at(0)?;
            // For loaded code the driver has applied the relocation already.
            let addend =
                relocation.addend.unwrap_or(if home.address == 0 { stored } else { stored.wrapping_sub(symbol.value) });
            Some((position, symbol.address(&home)?.wrapping_add(addend)))
        });
        let names = cubin.elf.named(".debug_str").map_or(&[][..], |names| names.data);
        let mut table = Self { addresses: addresses.collect(), names, ..Self::default() };
        let mut units = Cursor::new(section.data);
        while let Some(contents) = units.u32().and_then(|len| units.split(len.into())) {
            table.index(contents);
        }
        table.sequences.sort_by_key(|sequence| sequence.covers.start);
        table
    }

    fn relocate(&self, position: usize, stored: u64) -> u64 {
        self.addresses.get(&(position as u64)).copied().unwrap_or(stored)
    }

    fn index(&mut self, mut contents: Cursor<'a>) {
        let Some(unit) = Unit::parse(&mut contents) else { return };
        while !contents.is_empty() {
            let program = contents;
            let mut start = u64::MAX;
            let relocate = |position, stored| self.relocate(position, stored);
            let Some(end) = unit.run_sequence(&mut contents, relocate, |row| start = start.min(row.address)) else {
                break;
            };
            self.sequences.push(Sequence { covers: start..end, unit: self.units.len(), program });
        }
        self.units.push(unit);
    }

    /// The inline chain, innermost first. The table does not name the function that all of it was inlined into.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let Some((unit, rows)) = self.rows(address) else { return Vec::new() };
        // Of several rows at one address the last holds; the others are there to be named as callers.
        let innermost = rows.iter().filter(|row| row.address <= address).max_by_key(|row| row.address);
        self.chain(unit, &rows, innermost)
    }

    /// The same for each row of the sequence that covers an address.
    pub fn all_frames(&self, address: u64) -> Vec<(u64, Vec<Frame>)> {
        let Some((unit, rows)) = self.rows(address) else { return Vec::new() };
        let holding = rows.chunk_by(|a, b| a.address == b.address).filter_map(<[_]>::last);
        holding.map(|row| (row.address, self.chain(unit, &rows, Some(row)))).collect()
    }

    fn rows(&self, address: u64) -> Option<(&Unit<'a>, Vec<Row>)> {
        let before = &self.sequences[..self.sequences.partition_point(|sequence| sequence.covers.start <= address)];
        let sequence = before.iter().rfind(|sequence| sequence.covers.contains(&address))?;
        let (unit, mut rows) = (&self.units[sequence.unit], Vec::new());
        let relocate = |position, stored| self.relocate(position, stored);
        unit.run_sequence(&mut { sequence.program }, relocate, |row| rows.push(row));
        Some((unit, rows))
    }

    fn chain(&self, unit: &Unit<'a>, rows: &[Row], innermost: Option<&Row>) -> Vec<Frame> {
        let chain = std::iter::successors(innermost, |row| rows.get(usize::try_from(row.caller).ok()?.checked_sub(1)?));
        let frames = chain.take(MAX_INLINE_DEPTH).map(|row| {
            let inlined = row.caller != 0;
            Frame {
                function: self.names.str_at(row.name).filter(|_| inlined).unwrap_or_default().to_owned(),
                file: unit.path(row.file).filter(|_| row.line != 0),
                line: Some(row.line).filter(|&line| line != 0),
                inlined,
            }
        });
        frames.collect()
    }
}
