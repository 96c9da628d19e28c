//! `replay/PID.json`: what it takes to run a faulting launch again.

use crate::{Array, Buffer, Launch};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Recipe {
    /// The launches that may be at fault, oldest first.
    pub trials: Vec<Trial>,
    /// The buffers to put back.
    pub buffers: Vec<Held>,
    /// The buffers that were live and could not be saved.
    pub missing: Vec<Buffer>,
    pub freed: Vec<Buffer>,
    /// The process's ordinary memory.
    pub host: Vec<Buffer>,
    /// The addresses that the driver had set aside for the GPU's memory, of which the buffers are only a part.
    pub reserved: Vec<Buffer>,
    /// The `__device__` and `__constant__` variables as they were before the launch: each one's symbol in the PTX, and its
    /// place among the buffers.
    pub variables: BTreeMap<String, usize>,
    /// What the program gave `cuCtxSetLimit`, by `CUlimit`.
    pub limits: BTreeMap<u32, u64>,
    /// The lines that the PTX was compiled from, by file.
    pub sources: BTreeMap<String, BTreeMap<u32, String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Trial {
    /// The kernel's name in the PTX.
    pub symbol: String,
    /// The files of PTX that make up its module.
    pub code: Vec<String>,
    pub arguments: Vec<u8>,
    pub cooperative: bool,
    pub launch: Launch,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Held {
    pub buffer: Buffer,
    /// What it held. Anything else in it starts as zero.
    pub arrays: Vec<Array>,
    /// What was copied to its start before the launch, if it was freed too soon to be saved.
    pub uploaded: Vec<u8>,
    /// It is a framework's own, with none of the user's arrays in it.
    pub is_internal: bool,
    /// It is only the start of a framework's own memory.
    pub is_partial: bool,
}

/// Reads an address as a report writes it.
pub fn address(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

impl Buffer {
    pub fn range(&self) -> Option<std::ops::Range<u64>> {
        let start = address(&self.address)?;
        Some(start..start.checked_add(self.bytes)?)
    }
}
