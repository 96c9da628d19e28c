//! Which buffers an unchecked kernel can write through pointers that it loads, as a batched cuBLAS call does.
//!
//! It can load only an address that has gone into memory: by a copy, by a kernel that stores addresses, or by the
//! host's own store into memory that the GPU reads. The last cannot be seen, so such memory may hold any address.

use super::report_untracked;
use crate::checks::CheckedCall;
use crate::checks::memory::regions::Regions;
use crate::record::hooks::unknown;
use culprit_check_abi::tag;
use culprit_cuda_abi::types::{Address, KernelNode};
use culprit_journal::event::{Memory, Transfer};
use culprit_os::sync::Mutex;
use std::collections::BTreeSet;
use std::ops::Range;

/// How many words of a copy are looked at in one go.
const CHUNK_WORDS: u64 = 32 << 10;

struct Stored {
    /// The starts of the buffers whose addresses have gone into memory, and that are still tracked.
    buffers: BTreeSet<Address>,
    /// Memory may hold the address of any buffer.
    may_be_any: bool,
    /// A graph has an unchecked kernel, which loads its pointers anew at each launch.
    is_read_by_graph: bool,
    /// That kernel was given memory that the host writes.
    graph_reads_any: bool,
    /// Every allocation lies in here, which most of a copy's words do not.
    span: Option<Range<Address>>,
}

/// Taken after the regions.
static STORED: Mutex<Stored> = Mutex::new(Stored {
    buffers: BTreeSet::new(),
    may_be_any: false,
    is_read_by_graph: false,
    graph_reads_any: false,
    span: None,
});

/// For a new allocation.
pub fn meet(start: Address, bytes: u64) {
    let (mut stored, end) = (STORED.lock(), start.saturating_add(bytes));
    stored.buffers.remove(&start);
    stored.span = Some(stored.span.take().map_or(start..end, |span| span.start.min(start)..span.end.max(end)));
}

fn is_written_by_host(call: &CheckedCall, regions: &Regions, address: Address) -> bool {
    regions.around(address).is_some_and(|(_, region)| match region.memory {
        Memory::Pinned | Memory::Managed => true,
        Memory::Pool { pool } => !call.process.pools.is_on_device(pool),
        _ => false,
    })
}

impl CheckedCall<'_> {
    /// These words are going into memory.
    pub(super) fn note_stored(&self, words: impl IntoIterator<Item = Address>) {
        let mut regions = self.checker.regions.lock();
        let mut stored = STORED.lock();
        for word in words {
            regions.blocks.expose(word);
            stored.buffers.extend(regions.around(word).filter(|(_, it)| it.is_tracked).map(|(start, _)| start));
            stored.may_be_any |= is_written_by_host(self, &regions, word);
        }
    }

    /// For a checked kernel that stores addresses.
    pub(in crate::checks) fn note_stored_arguments(&self, node: &KernelNode) {
        match self.tracks_writes().then(|| self.argument_words(node)) {
            Some(Some(words)) => self.note_stored(words),
            Some(None) => STORED.lock().may_be_any = true,
            None => {}
        }
    }

    /// Before a copy. What the GPU's own memory holds has been noted on its way there.
    pub(super) fn note_copied_addresses(&self, transfer: &Transfer) {
        let span = STORED.lock().span.clone();
        let (Some(to), Some(from), Some(span)) = (transfer.destination, transfer.source, span) else { return };
        let regions = self.checker.regions.lock();
        let is_unknown = |address| regions.around(address).is_none();
        let is_upload =
            !is_unknown(to.address) && (is_unknown(from.address) || is_written_by_host(self, &regions, from.address));
        drop(regions);
        // A pointer is aligned where it lands.
        let skipped = to.address.wrapping_neg() % 8;
        let count = if is_upload { from.span.saturating_sub(skipped) / 8 } else { 0 };
        let mut chunk = vec![0; count.min(CHUNK_WORDS) as usize];
        for first in (0..count).step_by(CHUNK_WORDS as usize) {
            let words = &mut chunk[..(count - first).min(CHUNK_WORDS) as usize];
            let start = from.address.wrapping_add(skipped + 8 * first);
            if !culprit_os::pages::read(start, bytemuck::cast_slice_mut(words)) {
                STORED.lock().may_be_any = true;
                return;
            }
            self.note_stored(Vec::from_iter(words.iter().copied().filter(|word| span.contains(word))));
        }
    }

    /// For an unchecked kernel that has these arguments.
    pub(super) fn trust_stored(&self, arguments: &[Address]) {
        let regions = self.checker.regions.lock();
        let reads_any = arguments.iter().any(|word| is_written_by_host(self, &regions, *word));
        drop(regions);
        if !self.invocation.call.role().launches() {
            let mut stored = STORED.lock();
            (stored.is_read_by_graph, stored.graph_reads_any) = (true, stored.graph_reads_any || reads_any);
        }
        self.trust_loadable(reads_any);
    }

    /// Before a graph is launched.
    pub(super) fn trust_for_graphs(&self) {
        let stored = STORED.lock();
        let reads_any = stored.is_read_by_graph.then_some(stored.graph_reads_any);
        drop(stored);
        reads_any.into_iter().for_each(|reads_any| self.trust_loadable(reads_any));
    }

    fn trust_loadable(&self, reads_any: bool) {
        let (mut regions, mailbox) = (self.checker.regions.lock(), self.process.mailbox());
        let mut stored = STORED.lock();
        let (buffers, may_be_any) = (std::mem::take(&mut stored.buffers), stored.may_be_any);
        drop(stored);
        let why = "an unchecked kernel may write them through pointers that it loads".to_owned();
        if reads_any || may_be_any {
            regions.untrack(0..Address::MAX, mailbox);
            drop(regions);
            return report_untracked(self.process, why);
        }
        // Nothing is lost of a buffer that one copy or fill has written whole.
        let is_lost = |start: &Address| {
            let region = regions.at(*start).filter(|region| region.is_tracked && region.died == 0);
            region.and_then(|it| regions.bounds(*start, it.device, false)).is_some_and(|it| it.tag & tag::FILLED == 0)
        };
        let loses_some = buffers.iter().any(is_lost);
        buffers.into_iter().for_each(|start| regions.untrack(start..start + 1, mailbox));
        drop(regions);
        if loses_some {
            let what = "unwritten bytes of the buffers whose addresses are in memory, for --for init";
            unknown::leave_out(self.process, what.into(), why);
        }
    }
}
