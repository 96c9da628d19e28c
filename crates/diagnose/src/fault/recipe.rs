//! What a replay needs of the evidence.

use super::{Incident, Saved, Suspect, Wanted};
use crate::process_state::{Buffer, Node, Origin};
use crate::{Diagnoser, Lane, Layout};
use culprit_cuda_abi::Role;
use culprit_cuda_abi::types::Handle;
use culprit_images::signature;
use culprit_journal::event::{Allocation, Memory, Mirror, Position};
use culprit_report::recipe::{Held, Recipe, Trial};
use culprit_report::{Dtype, Stored, words};
use std::collections::{HashMap, HashSet};

const MOST_TRIALS: usize = 128;
const MOST_FREED: usize = 1024;
/// Taichi's runtime has its fields' addresses and its tasks' temporaries here, and random states after.
const INTERNAL_BYTES: u64 = 2 << 20;

impl<'a> Diagnoser<'a> {
    /// The launches that may be at fault, and the time of the first and the last.
    fn suspects_and_times(&self, incident: &Incident) -> (Vec<Suspect<'a>>, Position, Position) {
        let faults = self.faults(incident);
        let mut suspects = self.suspects(incident, faults.first(), self.device_stack(faults.first()).last());
        suspects.retain(|suspect| suspect.first.is_some() && !suspect.node.kernel.name.is_empty());
        suspects.truncate(MOST_TRIALS);
        let first = suspects.iter().map(|suspect| suspect.times().0).min().unwrap_or(Position::MAX);
        let last = suspects.iter().map(|suspect| suspect.times().1).max().unwrap_or(Position::MAX);
        (suspects, first, last)
    }

    /// The symbol of each kernel that may be at fault, with its handles.
    pub fn kernels_in_question(&self, incident: &Incident) -> Vec<(String, Vec<Handle>)> {
        // No buffer keeps a name from this look, since their PTX may then lead to the kernels' parameter names.
        let names = self.memo.names.borrow().clone();
        let (mut suspects, mut seen) = (self.suspects_and_times(incident).0, HashSet::new());
        self.memo.names.replace(names);
        suspects.retain(|suspect| seen.insert(suspect.node.kernel.name.clone()));
        let handles = |node: &Node| self.state.work.aliases(node.launch.kernel, &node.kernel.name);
        suspects.iter().map(|suspect| (suspect.node.kernel.name.clone(), handles(&suspect.node))).collect()
    }

    pub fn locate_kernel(&self, symbol: &str, file: &str, line: u32) {
        self.memo.kernel_sites.borrow_mut().insert(symbol.into(), self.site(Some(file), Some(line), "", false));
    }

    /// What no user wants and a replay needs: the copies of variables, and the start of each of a framework's own
    /// buffers, through which its kernels find their way.
    pub fn internals(&self, incident: &Incident) -> Vec<Wanted> {
        let variable = |mirror: &Mirror| {
            let (address, memory, name) = (mirror.address, Memory::Variable, Some(mirror.symbol.clone()));
            let allocation =
                Allocation { address, bytes: mirror.bytes, memory, context: 0, device: 0, pitch: None, name };
            let copy =
                Allocation { address: mirror.copy.unwrap_or_default(), memory: Memory::Pinned, ..allocation.clone() };
            let origin = Origin { position: 0, call: None, thread: 0, stack: None, scope: None };
            let mut wanted = self.want(&Buffer::new(number_of(mirror), allocation, origin), vec![copy], true);
            wanted.array.name = signature::short_name(&mirror.symbol);
            Wanted { is_untyped: false, ..wanted }
        };
        let variables = self.state.resources.mirrors(self.suspects_and_times(incident).2).into_iter().map(variable);
        let want = |buffer: &Buffer| {
            let mut wanted = self.want(buffer, vec![buffer.allocation.clone()], true);
            let bytes = buffer.allocation.bytes.min(INTERNAL_BYTES);
            let lanes = vec![Lane::new(buffer.start(), &[bytes], None, 1)];
            (wanted.dtype, wanted.layout) = (Dtype::U8, Some(Layout { stored: Stored::Plain(Dtype::U8), lanes }));
            (wanted.array.dtype, wanted.array.shape, wanted.array.bytes) =
                (Dtype::U8.name().into(), vec![bytes], bytes);
            wanted
        };
        let is_opaque = |buffer: &&Buffer| buffer.is_opaque() && buffer.allocation.bytes > 0;
        self.state.buffers.live().filter(is_opaque).map(want).chain(variables).collect()
    }

    /// The recipe less its code, its sources and the process's memory map. `saved` includes the internals.
    pub fn recipe(&self, incident: &Incident, saved: &[&Saved]) -> Recipe {
        let (suspects, first, last) = self.suspects_and_times(incident);
        let trial = |suspect: &Suspect| Trial {
            symbol: suspect.node.kernel.name.clone(),
            code: Vec::new(),
            arguments: suspect.node.launch.arguments.clone(),
            cooperative: suspect.node.origin.call.is_some_and(|call| call.role() == Role::LaunchCooperative),
            launch: self.describe_launch(suspect),
        };
        let mut recipe = Recipe { trials: suspects.iter().map(trial).collect(), ..Recipe::default() };

        let mut arrays: HashMap<u64, Vec<_>> = HashMap::new();
        saved.iter().for_each(|saved| arrays.entry(saved.buffer).or_default().push(saved.array.clone()));
        let mut wanted: HashMap<u64, usize> = HashMap::new();
        self.inventory(incident).iter().for_each(|it| *wanted.entry(it.buffer).or_default() += 1);
        recipe.limits.clone_from(&self.state.resources.limits);
        // A variable goes back to its old address too, since pointers may lead there.
        let mut variables = HashSet::new();
        for mirror in self.state.resources.mirrors(last) {
            let Some(arrays) = arrays.remove(&number_of(mirror)) else { continue };
            let (name, address) = (signature::short_name(&mirror.symbol), words::address(mirror.address));
            let buffer = culprit_report::Buffer { name, address, bytes: mirror.bytes, ..Default::default() };
            variables.insert(mirror.address);
            recipe.variables.insert(mirror.symbol.clone(), recipe.buffers.len());
            recipe.buffers.push(Held { buffer, arrays, ..Held::default() });
        }

        let buffers = &self.state.buffers;
        let mut seen = HashSet::new();
        for part in buffers.all().filter(|buffer| buffer.was_live(first, last) && buffer.allocation.bytes > 0) {
            if seen.contains(&part.number) || variables.contains(&part.start()) {
                continue;
            }
            seen.extend(buffers.run_of(part).iter().map(|part| part.number));
            let whole = self.whole(part);
            let mut held = Held { arrays: arrays.remove(&whole.number).unwrap_or_default(), ..Held::default() };
            let is_saved =
                !held.arrays.is_empty() && held.arrays.len() >= wanted.get(&whole.number).copied().unwrap_or(0);
            if buffers.has_blocks(&whole) {
                continue;
            }
            (held.buffer, held.is_internal) = (self.describe_buffer(&whole), whole.is_opaque());
            if !is_saved {
                held.uploaded = self.state.copies.uploaded(&whole, last).unwrap_or_default().to_vec();
            } else if whole.is_opaque() && whole.allocation.bytes > INTERNAL_BYTES {
                (held.is_partial, held.buffer.bytes) = (true, INTERNAL_BYTES);
            }
            // A framework's scratch memory for one call holds what was copied there, or else nothing yet.
            let is_scratch = whole.internal.is_some()
                && whole.freed.is_some()
                && matches!(whole.allocation.memory, Memory::Pool { .. });
            if is_saved || is_scratch || held.uploaded.len() as u64 == whole.allocation.bytes {
                recipe.buffers.push(held);
            } else {
                recipe.missing.push(held.buffer);
            }
        }
        let gone: Vec<&Buffer> =
            buffers.freed().filter(|it| it.freed.as_ref().is_some_and(|by| by.position < first)).collect();
        recipe.freed = gone.into_iter().rev().take(MOST_FREED).map(|buffer| self.describe_buffer(buffer)).collect();
        recipe
    }
}

/// A variable's number as a buffer, which no allocation has.
fn number_of(mirror: &Mirror) -> u64 {
    mirror.address | 1 << 63
}
