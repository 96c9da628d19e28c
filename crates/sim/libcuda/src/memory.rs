//! Device memory, as the engine sees it.

use culprit_cuda_abi::types::Address;
use culprit_sim_device::{Mapping, Span};
use culprit_sim_interpreter as engine;
use std::collections::BTreeMap;

/// By their start. Holding them keeps the memory in this process even if the program frees it meanwhile.
#[derive(Default)]
pub struct Mappings(pub BTreeMap<Address, Mapping>);

impl Mappings {
    /// A module's variables while they are being set.
    pub fn of_variables(places: &[(Address, Span)]) -> Self {
        Self(places.iter().cloned().map(|(start, span)| (start, Mapping { start, span, writable: true })).collect())
    }
}

// SAFETY: every span given out is held, and so stays mapped, for as long as `self` lives.
unsafe impl engine::Memory for Mappings {
    fn span(&self, address: u64) -> Option<engine::Span> {
        let (_, &Mapping { start, ref span, writable }) = self.0.range(..=address).next_back()?;
        let (host, bytes) = (span.as_ptr().cast(), span.as_ptr().len() as u64);
        (address - start < bytes).then_some(engine::Span { start, bytes, host, writable })
    }
}
