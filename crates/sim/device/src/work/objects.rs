//! User objects: the program's own resources, which live for as long as it or a graph refers to them.

use super::HostCall;
use super::workers::{self, Job};
use crate::boundary::Out;
use crate::state::new_handle;
use crate::{Result, Table, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::Handle;
use std::sync::Arc;

/// The owner of the references that are no graph's.
const PROGRAM: Handle = 0;
const NO_DESTRUCTOR_SYNC: u32 = 1;
const MOVE: u32 = 1;

/// References, by owner and object.
#[derive(Default)]
pub struct Objects(Table<(Handle, Handle), References>);

#[derive(Clone)]
struct References {
    object: Arc<Object>,
    count: u32,
}

pub struct Object(HostCall);

impl Drop for Object {
    fn drop(&mut self) {
        let destructor = self.0;
        workers::start(Job(Box::new(move || {
            destructor.call();
            None
        })));
    }
}

impl Objects {
    fn retain(&mut self, owner: Handle, handle: Handle, count: u32) -> Result {
        let (_, known) = self.0.iter().find(|((_, other), _)| *other == handle).ok_or(Code::INVALID_VALUE)?;
        let none = References { object: known.object.clone(), count: 0 };
        require(count > 0)?;
        let references = self.0.entry((owner, handle)).or_insert(none);
        references.count = references.count.checked_add(count).ok_or(Code::INVALID_VALUE)?;
        Ok(())
    }

    fn release(&mut self, owner: Handle, handle: Handle, count: u32) -> Result {
        let references = self.0.get_mut(&(owner, handle)).ok_or(Code::INVALID_VALUE)?;
        references.count = references.count.checked_sub(count).ok_or(Code::INVALID_VALUE)?;
        if references.count == 0 {
            self.0.remove(&(owner, handle));
        }
        Ok(())
    }

    pub fn of(&self, graph: Handle) -> impl Iterator<Item = Arc<Object>> {
        self.0.iter().filter(move |((owner, _), _)| *owner == graph).map(|(_, references)| references.object.clone())
    }

    pub fn copy(&mut self, from: Handle, to: Handle) {
        let all = self.0.iter().filter(|((owner, _), _)| *owner == from);
        let copies: Vec<_> = all.map(|(&(_, handle), references)| ((to, handle), references.clone())).collect();
        self.0.extend(copies);
    }

    pub fn forget(&mut self, graph: Handle) {
        self.0.retain(|&(owner, _), _| owner != graph);
    }
}

exports! {
    fn [cuUserObjectCreate](
        sim, out: Out<Handle>, user: usize, destructor: Option<extern "C" fn(usize)>, count: u32, flags: u32,
    ) {
        require(count > 0 && flags == NO_DESTRUCTOR_SYNC)?;
        let (handle, destructor) = (new_handle(), HostCall::new(destructor, user)?);
        out.set(handle)?;
        sim.graphs.objects.0.insert((PROGRAM, handle), References { object: Arc::new(Object(destructor)), count });
        Ok(())
    }

    fn [cuUserObjectRetain](sim, handle: Handle, count: u32) {
        sim.graphs.objects.retain(PROGRAM, handle, count)
    }

    fn [cuUserObjectRelease](sim, handle: Handle, count: u32) {
        sim.graphs.objects.release(PROGRAM, handle, count)
    }

    fn [cuGraphRetainUserObject](sim, graph: Handle, handle: Handle, count: u32, flags: u32) {
        sim.graphs.members(graph)?;
        sim.graphs.objects.retain(graph, handle, count)?;
        if flags == MOVE { sim.graphs.objects.release(PROGRAM, handle, count) } else { Ok(()) }
    }

    fn [cuGraphReleaseUserObject](sim, graph: Handle, handle: Handle, count: u32) {
        sim.graphs.members(graph)?;
        sim.graphs.objects.release(graph, handle, count)
    }
}
