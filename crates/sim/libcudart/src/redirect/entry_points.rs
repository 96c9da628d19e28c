//! Tells the public functions of NVIDIA's runtime from a program's own.

use super::elf::{File, Function, Table};
use crate::release::Release;

/// Every runtime defines this, and nothing else has reason to.
const ANCHOR: &str = "__cudaRegisterFatBinary";

/// The entry points of the runtime in this file, if it holds one and has kept their names.
pub fn find(file: &File) -> Option<Vec<Function<'_>>> {
    linked_in(file).or_else(|| exported(file))
}

/// A static runtime is one object file, so its code is one run of functions, and the program's lie outside that run.
fn linked_in(file: &File) -> Option<Vec<Function<'_>>> {
    file.mentions(Table::Full, ANCHOR).then_some(())?;
    let mut functions: Vec<Function> = file.functions(Table::Full).collect();
    functions.sort_by_key(|function| function.address);
    let mut runs = functions.split(|function| !is_public(function) && !is_internal(function));
    let run = runs.find(|run| run.iter().any(is_anchor))?;
    let run = &run[run.iter().position(is_internal)?..=run.iter().rposition(is_internal)?];
    Some(run.iter().copied().filter(is_public).collect())
}

/// NVIDIA's `libcudart.so`, which a program may open by its path and search with `dlsym`.
fn exported(file: &File) -> Option<Vec<Function<'_>>> {
    (file.mentions(Table::Dynamic, ANCHOR) && file.mentions(Table::Dynamic, "libcudart.so")).then_some(())?;
    let functions: Vec<Function> = file.functions(Table::Dynamic).filter(is_public).collect();
    functions.iter().any(is_anchor).then_some(functions)
}

pub fn release(entries: &[Function]) -> Release {
    let has = |name| entries.iter().any(|entry| entry.name == name);
    if has(c"cudaGetDeviceProperties_v2") {
        Release::Cuda12
    } else if has(c"cudaBindTexture") {
        Release::Cuda11
    } else {
        Release::Cuda13
    }
}

fn is_anchor(function: &Function) -> bool {
    function.name.to_bytes() == ANCHOR.as_bytes()
}

fn is_public(function: &Function) -> bool {
    let name = function.name.to_bytes();
    let rest = name.strip_prefix(b"__").unwrap_or(name).strip_prefix(b"cuda");
    rest.and_then(<[u8]>::first).is_some_and(u8::is_ascii_uppercase)
}

/// NVIDIA hides the names of the rest behind hashes or numbers.
fn is_internal(function: &Function) -> bool {
    ["libcudart_static_", "__cudart"].iter().any(|prefix| function.name.to_bytes().starts_with(prefix.as_bytes()))
}
