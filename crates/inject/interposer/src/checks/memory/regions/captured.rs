//! The blocks that a captured launch was given, which are its bounds whenever its graph runs.
//!
//! By then the allocator says nothing of them: a graph goes on using blocks that were freed during its capture, and several
//! take turns at each address.

use culprit_check_abi::Bounds;
use culprit_cuda_abi::types::Address;
use std::collections::HashMap;

/// Of the launches' arguments. Past this all are forgotten, and a graph that is made from them gets whole buffers' bounds.
const MOST_BYTES: usize = 64 << 20;

/// Each pointer among a launch's arguments that is in a live block, with that block's bounds.
pub type Given = Vec<(Address, Bounds)>;

#[derive(Default)]
struct Launch {
    given: Option<Given>,
    /// For one of cuBLAS's products: where the matrices start.
    matrices: Vec<Address>,
    /// Its NaNs and Infs are by design.
    is_quiet: bool,
}

/// By the launch's arguments, which is all that its node is sure to have in common with it.
#[derive(Default)]
pub struct Captured {
    launches: HashMap<Vec<u8>, Launch>,
    bytes: usize,
}

impl Captured {
    fn launch(&mut self, arguments: Vec<u8>) -> &mut Launch {
        if !self.launches.contains_key(&arguments) {
            if self.bytes > MOST_BYTES {
                *self = Self::default();
            }
            self.bytes += arguments.len() + size_of::<Launch>();
        }
        self.launches.entry(arguments).or_default()
    }

    pub fn add(&mut self, arguments: Vec<u8>, given: Given) {
        match &mut self.launch(arguments).given {
            // Two launches that cannot be told apart keep only the bounds that they agree on.
            Some(old) => old.retain(|it| given.contains(it)),
            first => self.bytes += size_of_val(&first.insert(given)[..]),
        }
    }

    pub fn add_matrices(&mut self, arguments: Vec<u8>, starts: Vec<Address>) {
        self.launch(arguments).matrices = starts;
    }

    pub fn add_quiet(&mut self, arguments: Vec<u8>) {
        self.launch(arguments).is_quiet = true;
    }

    pub fn is_quiet(&self, arguments: &[u8]) -> bool {
        self.launches.get(arguments).is_some_and(|it| it.is_quiet)
    }

    pub fn matrices_of(&self, arguments: &[u8]) -> Vec<Address> {
        self.launches.get(arguments).map(|it| it.matrices.clone()).unwrap_or_default()
    }

    pub fn of(&self, arguments: &[u8]) -> Given {
        self.launches.get(arguments).and_then(|it| it.given.clone()).unwrap_or_default()
    }
}
