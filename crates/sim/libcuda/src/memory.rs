//! Device memory, as the engine sees it.

use culprit_cuda_abi::types::Address;
use culprit_os::sync::Mutex;
use culprit_sim_device::{DeviceMemory, Mapping, Span};
use culprit_sim_interpreter as engine;
use std::collections::BTreeMap;

/// The memory that one launch has touched. Holding it keeps it in this process even if the program frees it meanwhile.
pub struct Touched {
    memory: DeviceMemory,
    held: Mutex<BTreeMap<Address, Mapping>>,
}

/// A module's variables while they are being set.
pub struct Variables(BTreeMap<Address, Mapping>);

fn find(mappings: &BTreeMap<Address, Mapping>, address: Address) -> Option<engine::Span> {
    let (_, Mapping { start, span, writable }) = mappings.range(..=address).next_back()?;
    let bytes = span.as_ptr().len() as u64;
    (address - start < bytes).then(|| engine::Span {
        start: *start,
        bytes,
        host: span.as_ptr().cast(),
        writable: *writable,
    })
}

impl Touched {
    pub fn new(memory: DeviceMemory) -> Self {
        Self { memory, held: Mutex::default() }
    }

    /// The span stays valid for as long as `self` lives.
    pub fn span(&self, address: Address) -> Option<engine::Span> {
        let mut held = self.held.lock();
        find(&held, address).or_else(|| {
            let mapping = self.memory.mapping(address)?;
            // A larger mapping at the same start lies in the same window, so replacing the old one keeps that too.
            held.insert(mapping.start, mapping);
            find(&held, address)
        })
    }
}

impl Variables {
    pub fn new(places: &[(Address, Span)]) -> Self {
        Self(places.iter().cloned().map(|(start, span)| (start, Mapping { start, span, writable: true })).collect())
    }
}

// SAFETY: every span given out is held, and so stays mapped, for as long as `self` lives.
unsafe impl engine::Memory for Variables {
    fn span(&self, address: u64) -> Option<engine::Span> {
        find(&self.0, address)
    }
}
