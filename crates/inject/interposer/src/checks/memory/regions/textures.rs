//! Texture and surface objects, and the table through which kernels learn that one is dead.

use super::Regions;
use culprit_check_abi::{TEXTURES, TEXTURES_AT, Texture};
use culprit_cuda_abi::types::{Address, Handle};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

#[derive(Default)]
pub struct Textures {
    /// The memory of each live object that reads from a buffer, by context and handle.
    memory: HashMap<(Handle, u64), Address>,
    by_memory: BTreeSet<(Address, Handle, u64)>,
    /// The epoch at which each dead one died.
    dead: HashMap<(Handle, u64), u32>,
    /// What each context's table has yet to be told: a handle and its epoch or zero, by entry.
    changes: HashMap<Handle, BTreeMap<u64, (u64, u32)>>,
}

impl Textures {
    fn change(&mut self, context: Handle, handle: u64, died: u32) {
        self.changes.entry(context).or_default().insert(handle % TEXTURES, (handle, died));
    }

    fn forget_memory(&mut self, context: Handle, handle: u64) {
        if let Some(memory) = self.memory.remove(&(context, handle)) {
            self.by_memory.remove(&(memory, context, handle));
        }
    }

    fn kill(&mut self, context: Handle, handle: u64, epoch: u32) {
        self.forget_memory(context, handle);
        let died = *self.dead.entry((context, handle)).or_insert(epoch);
        self.change(context, handle, died);
    }

    /// For memory that the program has freed.
    pub fn kill_within(&mut self, range: Range<Address>, epoch: u32) {
        let within: Vec<_> = self.by_memory.range((range.start, 0, 0)..(range.end, 0, 0)).copied().collect();
        within.into_iter().for_each(|(_, context, handle)| self.kill(context, handle, epoch));
    }

    pub fn end_context(&mut self, context: Handle) {
        self.memory.retain(|(own, _), _| *own != context);
        self.by_memory.retain(|(_, own, _)| *own != context);
        self.dead.retain(|(own, _), _| *own != context);
        self.changes.remove(&context);
    }

    /// Each with its offset in the context's state.
    pub fn take_changes(&mut self, context: Handle) -> impl Iterator<Item = (usize, Vec<u32>)> {
        self.changes.remove(&context).into_iter().flatten().map(|(entry, (handle, died))| {
            (TEXTURES_AT + entry as usize * size_of::<Texture>(), vec![handle as u32, (handle >> 32) as u32, died])
        })
    }
}

impl Regions {
    pub fn create_texture(&mut self, context: Handle, handle: u64, memory: Option<Address>) {
        self.textures.forget_memory(context, handle);
        if self.textures.dead.remove(&(context, handle)).is_some() {
            self.advance();
            self.textures.change(context, handle, 0);
        }
        // A mapping can come back at the same address, and the object is then good again.
        if let Some(memory) = memory.filter(|memory| self.around(*memory).is_some_and(|(_, it)| !it.is_mapping())) {
            self.textures.memory.insert((context, handle), memory);
            self.textures.by_memory.insert((memory, context, handle));
        }
    }

    pub fn destroy_texture(&mut self, context: Handle, handle: u64) {
        let epoch = self.advance();
        self.textures.kill(context, handle, epoch);
    }
}
