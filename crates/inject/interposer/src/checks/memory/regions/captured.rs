//! The blocks that a captured launch was given, which are its bounds whenever its graph runs.
//!
//! By then the allocator says nothing of them: a graph goes on using blocks that were freed during its capture, and several
//! take turns at each address.

use culprit_check_abi::Bounds;
use culprit_cuda_abi::types::Address;
use std::collections::{HashMap, HashSet};

/// Of the launches' arguments. Past this all are forgotten, and a graph that is made from them gets whole buffers' bounds.
const MOST_BYTES: usize = 64 << 20;

/// Each pointer among a launch's arguments that is in a live block, with that block's bounds.
pub type Given = Vec<(Address, Bounds)>;

/// By the launch's arguments, which is all that its node is sure to have in common with it.
#[derive(Default)]
pub struct Captured {
    launches: HashMap<Vec<u8>, Given>,
    /// For the launches of cuBLAS's products: where the matrices start.
    matrices: HashMap<Vec<u8>, Vec<Address>>,
    /// Those whose NaNs and Infs are by design.
    quiet: HashSet<Vec<u8>>,
    bytes: usize,
}

impl Captured {
    pub fn add(&mut self, arguments: Vec<u8>, given: Given) {
        if self.bytes > MOST_BYTES {
            *self = Self::default();
        }
        let bytes = arguments.len() + size_of_val(&given[..]);
        // Two launches that cannot be told apart keep only the bounds that they agree on.
        self.launches.entry(arguments).and_modify(|old| old.retain(|it| given.contains(it))).or_insert_with(|| {
            self.bytes += bytes;
            given.clone()
        });
    }

    pub fn add_matrices(&mut self, arguments: Vec<u8>, starts: Vec<Address>) {
        self.bytes += arguments.len();
        self.matrices.insert(arguments, starts);
    }

    pub fn add_quiet(&mut self, arguments: Vec<u8>) {
        self.bytes += arguments.len();
        self.quiet.insert(arguments);
    }

    pub fn is_quiet(&self, arguments: &[u8]) -> bool {
        self.quiet.contains(arguments)
    }

    pub fn matrices_of(&self, arguments: &[u8]) -> Vec<Address> {
        self.matrices.get(arguments).cloned().unwrap_or_default()
    }

    pub fn of(&self, arguments: &[u8]) -> Given {
        self.launches.get(arguments).cloned().unwrap_or_default()
    }
}
