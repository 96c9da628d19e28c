//! The tree of sections. Each names the table that it belongs to (`sh_link`) and the entry in it (`sh_info`).

use crate::elf::{Elf, Section};

const FIRST_KIND: u32 = 0x8000_0000;

/// The section types that are read, less `SHT_LOUSER`.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    ManagedMemory = 1,
    GlobalMemory = 2,
    LocalMemory = 3,
    Registers = 5,
    LoadedImage = 7,
    Backtrace = 8,
    Devices = 9,
    Contexts = 10,
    Sms = 11,
    Grids = 12,
    Blocks = 13,
    Warps = 14,
    Threads = 15,
    Modules = 16,
    Predicates = 17,
    Parameters = 18,
    UniformRegisters = 19,
}

/// One entry of a table. Entries grow with the driver, so a newer field may be missing from `bytes`.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    table: u32,
    index: u32,
    pub bytes: &'a [u8],
}

pub(super) struct Sections<'a> {
    elf: Elf<'a>,
    /// Kind, table, entry and section index, sorted.
    tree: Vec<(u32, u32, u32, u32)>,
    /// How many sections were left out because they do not fit in the file.
    pub misplaced: usize,
}

impl<'a> Sections<'a> {
    pub fn new(elf: Elf<'a>) -> Self {
        let (mut tree, mut misplaced) = (Vec::new(), 0);
        // Sections that share bytes could describe a tree far larger than the file, and real ones never do.
        let mut unclaimed = elf.file_size();
        for section in elf.sections() {
            let Some(kind) = section.kind.checked_sub(FIRST_KIND) else { continue };
            // The index comes last in the file, so a section that runs past the end has a wrong size or offset.
            match unclaimed.checked_sub(section.data.len()).filter(|_| !section.is_cut_short()) {
                Some(left) => {
                    unclaimed = left;
                    tree.push((kind, section.link, section.info, section.index));
                }
                None => misplaced += 1,
            }
        }
        tree.sort_unstable();
        Self { elf, tree, misplaced }
    }

    pub fn strings(&self) -> &'a [u8] {
        self.elf.named(".strtab").map_or(&[], |section| section.data)
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = Section<'a>> {
        let start = self.tree.partition_point(|node| node.0 < kind as u32);
        let nodes = self.tree[start..].iter().take_while(move |node| node.0 == kind as u32);
        nodes.filter_map(|node| self.elf.section(node.3))
    }

    pub fn child(&self, parent: Entry<'_>, kind: Kind) -> Option<Section<'a>> {
        let key = (kind as u32, parent.table, parent.index);
        let found = self.tree.binary_search_by_key(&key, |&(kind, table, entry, _)| (kind, table, entry)).ok()?;
        self.elf.section(self.tree[found].3)
    }

    /// The entries of the table of this kind that belongs to `parent`.
    pub fn children(&self, parent: Entry<'_>, kind: Kind) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        self.child(parent, kind).into_iter().flat_map(entries)
    }

    /// A section of 32-bit words, such as registers.
    pub fn words(&self, parent: Entry<'_>, kind: Kind) -> Vec<u32> {
        const MAX_WORDS: usize = 256;
        let data = self.child(parent, kind).map_or(&[][..], |section| section.data);
        data.as_chunks().0.iter().take(MAX_WORDS).copied().map(u32::from_le_bytes).collect()
    }
}

pub(super) fn entries<'a>(table: Section<'a>) -> impl Iterator<Item = Entry<'a>> {
    table.entries().zip(0..=u32::MAX).map(move |(bytes, index)| Entry { table: table.index, index, bytes })
}
