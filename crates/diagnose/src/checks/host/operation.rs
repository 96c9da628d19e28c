//! One piece of GPU work, as the race checks compare it.

use super::variables::{Named, Variables};
use crate::process_state::{Node, Origin};
use culprit_cuda_abi::launch::Stream;
use culprit_cuda_abi::types::{Address, Handle};
use culprit_stream_order::{Movement, Product};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

/// One operation in a stream or a graph.
pub struct Operation {
    /// The call that queued it, or that launched its graph.
    pub origin: Origin,
    pub stream: Stream,
    pub graph: Option<Handle>,
    pub action: Action,
    /// The call that put a graph's copy or fill there.
    added: Option<Origin>,
    /// Those that a kernel names.
    pub variables: Named,
    /// Equal for operations that do the same.
    pub identity: u64,
}

pub enum Action {
    Kernel(Node),
    Move(Movement),
    Product(Product),
    Free(Address),
}

impl Operation {
    pub fn new(origin: Origin, stream: Stream, graph: Option<Handle>, action: Action) -> Self {
        let mut hasher = DefaultHasher::new();
        match &action {
            Action::Kernel(node) => (&node.kernel.name, node.launch.shape, &node.launch.arguments).hash(&mut hasher),
            Action::Move(movement) => (movement.written, movement.read, movement.pattern).hash(&mut hasher),
            Action::Product(product) => product.hash(&mut hasher),
            Action::Free(address) => address.hash(&mut hasher),
        }
        Self { origin, stream, graph, action, added: None, variables: Rc::default(), identity: hasher.finish() }
    }

    pub fn added_by(self, origin: Option<&Origin>) -> Self {
        Self { added: origin.cloned(), ..self }
    }

    pub fn naming(self, variables: &Variables) -> Self {
        let Some(node) = self.node() else { return self };
        let variables = variables.of(self.stream.context, node.launch.kernel, &node.kernel.name);
        // Each device has the variables at addresses of its own.
        let identity = variables.iter().fold(self.identity, |identity, it| identity.rotate_left(7) ^ it.address);
        Self { variables, identity, ..self }
    }

    /// Something that the host does, in a form that can be compared with this.
    pub fn beside(&self, origin: &Origin, action: Action) -> Self {
        Self::new(origin.clone(), self.stream, None, action)
    }

    /// Whether both are copies or fills, and one writes what the other touches.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (Action::Move(one), Action::Move(other)) = (&self.action, &other.action) else { return false };
        one.sides().any(|(extent, usage)| {
            other.sides().any(|theirs| usage.conflicts_with(theirs.1) && extent.first_shared(&theirs.0).is_some())
        })
    }

    pub fn is_free(&self) -> bool {
        matches!(self.action, Action::Free(_))
    }

    pub fn node(&self) -> Option<&Node> {
        if let Action::Kernel(node) = &self.action { Some(node) } else { None }
    }

    /// The call that the user would look for: for a graph's node, the one that put it there.
    pub fn source(&self) -> &Origin {
        self.added().unwrap_or(&self.origin)
    }

    pub fn added(&self) -> Option<&Origin> {
        self.node().map(|node| &node.origin).or(self.added.as_ref()).filter(|origin| origin.stack.is_some())
    }

    /// Whatever it was given that could be an address.
    pub fn addresses(&self) -> Vec<Address> {
        match &self.action {
            Action::Kernel(node) => node.launch.words().chain(self.variables.iter().map(|it| it.address)).collect(),
            Action::Move(movement) => movement.sides().map(|(extent, _)| extent.start).collect(),
            Action::Product(product) => product.matrices.iter().map(|(_, extent, _)| extent.start).collect(),
            Action::Free(address) => vec![*address],
        }
    }
}
