//! The user's names for generated kernels.

use crate::process_state::{Kernel, Node};
use culprit_journal::annotation::{LARGEST_SCRATCH, Label};
use culprit_journal::event::Allocation;
use std::collections::HashMap;
use std::rc::Rc;

/// A table starts again at this size. A program has far fewer kernels.
const TABLE_LIMIT: usize = 32_768;

/// What a launch is, in the user's terms.
#[derive(Debug)]
pub struct Labelled {
    pub label: Rc<Label>,
    /// The loops that it may be, as files and lines. Empty for a launch that is no loop.
    pub loops: Vec<(String, u32)>,
}

#[derive(Default)]
pub struct Labels {
    by_thread: HashMap<u32, Rc<Label>>,
    /// The kernel that stands for a kernel of this name under this label.
    kernels: HashMap<(Rc<Label>, String), Rc<Kernel>>,
    /// For each task that is a loop: how many of its module's loops come before it, and how many there are.
    loops: HashMap<String, (usize, usize)>,
}

impl Labels {
    pub fn set(&mut self, thread: u32, label: Option<Label>) {
        match label {
            Some(label) => self.by_thread.insert(thread, Rc::new(label)),
            None => self.by_thread.remove(&thread),
        };
    }

    /// Whether the thread is calling a kernel of several tasks.
    pub fn is_in_call(&self, thread: u32) -> bool {
        self.by_thread.get(&thread).is_some_and(|label| label.loops.is_some())
    }

    /// The allocation's address, if it is one that a kernel of several tasks makes on each call, for its arguments.
    pub fn scratch(&self, thread: u32, allocation: &Allocation) -> Option<u64> {
        (self.is_in_call(thread) && allocation.bytes <= LARGEST_SCRATCH).then_some(allocation.address)
    }

    /// Taichi calls a kernel's tasks `NAME_kernel_INDEX_KIND`, and each kind of loop ends in `_for`.
    pub fn learn_tasks(&mut self, names: &[String]) {
        let index = |name: &&String| name.rsplit_once("_kernel_")?.1.split('_').next()?.parse::<u32>().ok();
        let mut loops: Vec<&String> = names.iter().filter(|name| name.ends_with("_for")).collect();
        loops.sort_by_key(index);
        if self.loops.len() > TABLE_LIMIT {
            self.loops.clear();
        }
        self.loops.extend(loops.iter().enumerate().map(|(before, name)| ((*name).clone(), (before, loops.len()))));
        // After `ti.init` the same name may be another kernel's.
        self.kernels.retain(|(_, name), _| !names.contains(name));
    }

    /// Gives `node` the label that its thread has set, if any.
    pub fn apply(&mut self, node: &mut Node, thread: u32) {
        let Some(label) = self.by_thread.get(&thread) else { return };
        if self.kernels.len() > TABLE_LIMIT {
            self.kernels.clear();
        }
        let (plain, loops) = (&node.kernel, &self.loops);
        let derive = || {
            let labelled = Labelled { label: label.clone(), loops: candidates(label, loops.get(&plain.name)) };
            let mut kernel = Kernel::new(plain.name.clone(), plain.parameters.clone());
            kernel.labelled = Some(labelled);
            Rc::new(kernel)
        };
        node.kernel = self.kernels.entry((label.clone(), plain.name.clone())).or_insert_with(derive).clone();
    }
}

/// The source's loops that a task may be. The compiler keeps their order, but may drop some or make them serial.
fn candidates(label: &Label, place: Option<&(usize, usize)>) -> Vec<(String, u32)> {
    let (Some(listed), Some(&(before, tasks))) = (&label.loops, place) else { return Vec::new() };
    let parse =
        |entry: &str| entry.split_once(' ').and_then(|(line, file)| Some((file.to_owned(), line.parse().ok()?)));
    let mut loops: Vec<(String, u32)> = listed.lines().filter_map(parse).collect();
    if loops.len() != tasks {
        loops = listed.lines().map(|entry| entry.trim_start_matches('?')).filter_map(parse).collect();
    }
    let mut possible =
        loops.len().checked_sub(tasks).map_or(&loops[..], |lost| &loops[before..=before + lost]).to_vec();
    possible.dedup();
    possible
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_is_named_only_when_the_counts_agree() {
        let label = Label { loops: Some("3 a b.py\n5 a b.py\n9 a b.py".into()), ..Label::default() };
        let lines = |place| candidates(&label, Some(&place)).iter().map(|(_, line)| *line).collect::<Vec<_>>();
        assert_eq!([lines((1, 3)), lines((1, 2)), lines((3, 4))], [vec![5], vec![5, 9], vec![3, 5, 9]]);
        let doubtful = Label { loops: Some("?3 a.py\n5 a.py".into()), ..Label::default() };
        assert_eq!([1, 2].map(|tasks| candidates(&doubtful, Some(&(0, tasks)))[0].1), [5, 3]);
        assert!(candidates(&label, None).is_empty());
    }
}
