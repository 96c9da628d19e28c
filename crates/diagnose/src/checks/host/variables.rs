//! The `__device__` and `__constant__` variables, which kernels use without being given them.
//!
//! NVIDIA's runtime finds a variable with no call that culprit sees, so it becomes a buffer only when a kernel that names it
//! is first launched. The copies that came before that are kept here.

use super::timeline::Use;
use crate::process_state::{Buffer, push_bounded};
use culprit_cuda_abi::types::Handle;
use culprit_journal::host_checks::NamedVariable;
use culprit_stream_order::StreamOrder;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

const STRAYS_KEPT: usize = 256;

/// Those that one kernel names.
pub type Named = Rc<[NamedVariable]>;

#[derive(Default)]
pub struct Variables {
    /// By context and kernel handle, with the kernel's name, since handles are reused.
    named: HashMap<(Handle, Handle), (String, Named)>,
    /// Copies and fills that have a side in no known buffer, each with an earlier one that it races with.
    strays: VecDeque<(Use, Option<Use>)>,
}

impl Variables {
    pub fn define(&mut self, context: Handle, kernel: Handle, name: String, variables: Vec<NamedVariable>) {
        self.named.insert((context, kernel), (name, variables.into()));
    }

    pub fn of(&self, context: Handle, kernel: Handle, name: &str) -> Named {
        self.named
            .get(&(context, kernel))
            .filter(|(own, _)| own == name)
            .map(|(_, all)| all.clone())
            .unwrap_or_default()
    }

    pub fn add_stray(&mut self, new: &Use, order: &StreamOrder) {
        let earlier = self.strays.iter().rev().map(|(earlier, _)| earlier);
        let mut unordered = earlier.filter(|it| !order.is_finished(it.stamp) && !new.clock.covers(it.stamp));
        let rival = unordered.find(|it| it.operation.overlaps(&new.operation)).cloned();
        push_bounded(&mut self.strays, STRAYS_KEPT, (new.clone(), rival));
    }

    /// Gives up those that were in this variable, oldest first.
    pub fn take_strays(&mut self, variable: &Buffer) -> Vec<(Use, Option<Use>)> {
        let is_inside = |stray: &Use| stray.operation.addresses().into_iter().any(|it| variable.contains(it));
        let mut inside = Vec::new();
        self.strays.retain(|stray| is_inside(&stray.0).then(|| inside.push(stray.clone())).is_none());
        inside
    }
}
