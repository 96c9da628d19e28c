//! What kernels depend on besides buffers: the context's limits, texture objects, and variables.

use super::{Origin, push_bounded};
use culprit_cuda_abi::types::Address;
use culprit_journal::event::{Mirror, Position};
use std::collections::{BTreeMap, VecDeque};

/// For each table. A program with more gets less said of the rest.
const MOST_KEPT: usize = 16_384;
/// Of one variable. Few launches are in flight between two changes.
const CHANGES_KEPT: usize = 64;
/// `CUlimit`'s values for the stack, the `printf` buffer and the heap.
const LIMITS_OF_KERNELS: [u32; 3] = [0, 1, 2];

pub struct Texture {
    pub handle: u64,
    pub memory: Option<Address>,
    pub created: Origin,
    pub destroyed: Option<Origin>,
}

#[derive(Default)]
pub struct Resources {
    pub limits: BTreeMap<u32, u64>,
    /// Oldest first.
    textures: VecDeque<Texture>,
    mirrors: BTreeMap<Address, VecDeque<(Position, Mirror)>>,
}

impl Resources {
    pub fn set_limit(&mut self, limit: u32, value: u64) {
        self.limits.extend(LIMITS_OF_KERNELS.contains(&limit).then_some((limit, value)));
    }

    pub fn create_texture(&mut self, handle: u64, memory: Option<Address>, created: Origin) {
        push_bounded(&mut self.textures, MOST_KEPT, Texture { handle, memory, created, destroyed: None });
    }

    pub fn destroy_texture(&mut self, handle: u64, origin: Origin) {
        if let Some(texture) = self.textures.iter_mut().rfind(|texture| texture.handle == handle) {
            texture.destroyed.get_or_insert(origin);
        }
    }

    /// The object that last had this handle before `time`.
    pub fn texture(&self, handle: u64, time: Position) -> Option<&Texture> {
        self.textures.iter().rfind(|texture| texture.handle == handle && texture.created.position < time)
    }

    pub fn note_mirror(&mut self, mirror: Mirror, position: Position) {
        if self.mirrors.len() < MOST_KEPT || self.mirrors.contains_key(&mirror.address) {
            let changes = self.mirrors.entry(mirror.address).or_default();
            push_bounded(changes, CHANGES_KEPT, (position, mirror));
        }
    }

    /// The variables whose copies were kept for the launch at `time`, the latest to be met last.
    pub fn mirrors(&self, time: Position) -> Vec<&Mirror> {
        let then = self.mirrors.values().filter_map(|changes| changes.iter().rfind(|(position, _)| *position < time));
        let mut kept: Vec<_> = then.filter(|(_, mirror)| mirror.copy.is_some() && mirror.bytes > 0).collect();
        kept.sort_by_key(|(position, _)| *position);
        kept.into_iter().map(|(_, mirror)| mirror).collect()
    }
}
