//! Unpacks `gpu_culprit`, with the `sitecustomize` that loads it into any interpreter.

use super::Environment;
use super::cache::{self, Entry};
use anyhow::Result;

/// The files under `python/`, by their paths there.
static FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/python.rs"));

pub fn add_to(environment: &mut Environment) -> Result<()> {
    let entries: Vec<_> = FILES.iter().map(|(name, bytes)| (*name, Entry::File(bytes))).collect();
    cache::folder_with(&entries).map(|folder| environment.prepend("PYTHONPATH", &[folder]))
}
