//! Follows a model's calls, and ties each node of a backward pass to the launch that it is the gradient of.

use crate::process_state::{Origin, push_bounded};
use culprit_journal::torch::{self, AutogradNode};
use serde::Deserialize;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

/// Of each thread. The largest models make some tens of thousands in a step.
const NODES_KEPT: usize = 1 << 16;
/// A table starts again at this size.
const TABLE_LIMIT: usize = 1 << 16;
const MOST_THREADS: usize = 256;

/// Where in a model a call was made.
#[derive(Debug, Default)]
pub struct Scope {
    /// Python's `id`s. Outside a module this is zero, and `model` is the last that was called.
    pub module: u64,
    pub model: u64,
    pub call: Option<u64>,
    pub backward_passes: u64,
    pub is_backward: bool,
    pub forward: Option<Forward>,
}

/// The launches around the making of an autograd node.
#[derive(Debug)]
pub struct Forward {
    pub before: Option<Origin>,
    pub after: Origin,
    /// No other node was made before the launch after it.
    pub is_next: bool,
}

/// The launches that a thread made while this node was its newest.
struct Launches {
    node: u64,
    first: Origin,
    last: Origin,
}

#[derive(Deserialize)]
pub struct Module {
    pub id: u64,
    pub path: String,
    pub class: String,
}

#[derive(Default)]
pub struct Scopes {
    /// With its thread, and that thread's newest node.
    current: Option<(u32, Rc<Scope>, Option<AutogradNode>)>,
    /// By model: the tag of its last call, and how many it has had.
    calls: HashMap<u64, (u64, u64)>,
    last_model: u64,
    backward_passes: u64,
    /// Since the last was counted. Tracing makes passes that launch nothing.
    has_run_backward: bool,
    launches: HashMap<u64, VecDeque<Launches>>,
    /// As the last array scan found them.
    pub modules: HashMap<u64, Module>,
}

impl Scopes {
    pub fn enter(&mut self, thread: u32, scope: torch::Scope) {
        if self.calls.len() > TABLE_LIMIT {
            self.calls.clear();
        }
        if scope.model != 0 && scope.call_tag != 0 {
            let (tag, count) = self.calls.entry(scope.model).or_default();
            *count += u64::from(std::mem::replace(tag, scope.call_tag) != scope.call_tag);
        }
        // A loss is often a module too, and its calls say less than the model's.
        let has_children = scope.module != scope.model;
        if scope.running_node.is_none() && (has_children || self.last_model == 0) {
            self.last_model = scope.model;
        }
        let model = if scope.model == 0 { self.last_model } else { scope.model };
        let entered = Scope {
            module: scope.module,
            model,
            call: self.calls.get(&model).map(|(_, count)| *count),
            backward_passes: self.backward_passes,
            // Checkpointing calls modules again inside the backward pass, and that is forward work.
            is_backward: scope.running_node.is_some() && scope.module == 0,
            forward: scope.running_node.and_then(|node| self.forward_of(node)),
        };
        self.current = Some((thread, Rc::new(entered), scope.newest_node));
    }

    pub fn end_backward_pass(&mut self) {
        self.backward_passes += u64::from(std::mem::take(&mut self.has_run_backward));
    }

    pub fn of(&self, thread: u32) -> Option<Rc<Scope>> {
        self.current.as_ref().filter(|(own, ..)| *own == thread).map(|(_, scope, _)| scope.clone())
    }

    /// For a launch or a copy.
    pub fn note_work(&mut self, origin: &Origin) {
        let Some((_, scope, Some(newest))) = self.current.as_ref().filter(|_| origin.scope.is_some()) else { return };
        self.has_run_backward |= scope.is_backward;
        // Each would keep the one before it alive, if the gradients of gradients were followed.
        let origin = || Origin { scope: origin.scope.clone().filter(|_| scope.forward.is_none()), ..origin.clone() };
        if self.launches.len() > MOST_THREADS {
            self.launches.clear();
        }
        let all = self.launches.entry(newest.thread).or_default();
        match all.back_mut().filter(|last| last.node == newest.number) {
            Some(same) => same.last = origin(),
            None => {
                _ = push_bounded(all, NODES_KEPT, Launches { node: newest.number, first: origin(), last: origin() })
            }
        }
    }

    fn forward_of(&self, node: AutogradNode) -> Option<Forward> {
        let all = self.launches.get(&node.thread)?;
        let at = all.partition_point(|launches| launches.node < node.number);
        let after = all.get(at).filter(|after| at > 0 || after.node == node.number || all.len() < NODES_KEPT)?;
        let before = at.checked_sub(1).map(|before| all[before].last.clone());
        Some(Forward { before, after: after.first.clone(), is_next: after.node == node.number })
    }

    pub fn name_modules(&mut self, modules: Vec<Module>) {
        if self.modules.len() > TABLE_LIMIT {
            self.modules.clear();
        }
        self.modules.extend(modules.into_iter().map(|module| (module.id, module)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(scopes: &mut Scopes, position: u64, scope: torch::Scope) -> Rc<Scope> {
        scopes.enter(1, scope);
        scopes.note_work(&Origin { position, call: None, thread: 1, stack: None, scope: scopes.of(1) });
        scopes.of(1).unwrap()
    }

    #[test]
    fn calls_are_counted_by_their_tags_and_a_loss_does_not_take_the_models_place() {
        let mut scopes = Scopes::default();
        let mut call = |model, module, call_tag| {
            let scope = launch(&mut scopes, 0, torch::Scope { model, module, call_tag, ..Default::default() });
            (scope.model, scope.call)
        };
        assert_eq!([call(7, 8, 50), call(7, 9, 50), call(7, 8, 51)], [(7, Some(1)), (7, Some(1)), (7, Some(2))]);
        assert_eq!([call(3, 3, 52), call(0, 0, 0)], [(3, Some(1)), (7, Some(2))]);
    }

    #[test]
    fn a_node_that_launched_nothing_lies_between_two_launches() {
        let (mut scopes, node) = (Scopes::default(), |number| Some(AutogradNode { thread: 4, number }));
        for (position, number) in [(10, 0), (11, 0), (12, 2), (13, 2)] {
            launch(&mut scopes, position, torch::Scope { newest_node: node(number), ..Default::default() });
        }
        let mut forward = |number| {
            let scope = launch(&mut scopes, 20, torch::Scope { running_node: node(number), ..Default::default() });
            scope.forward.as_ref().map(|it| (it.before.as_ref().map(|it| it.position), it.after.position, it.is_next))
        };
        assert_eq!([forward(0), forward(1)], [Some((None, 10, true)), Some((Some(11), 12, false))]);
        assert_eq!([forward(2), forward(3)], [Some((Some(11), 12, true)), None]);
    }
}
