//! Tells the public functions of NVIDIA's runtime from a program's own.

use crate::release::Release;
use culprit_os::executable::{Executable, Function, Symbols};
use culprit_os::names::CUDART;

/// Every runtime defines this, and nothing else has reason to.
const ANCHOR: &str = "__cudaRegisterFatBinary";

/// The entry points of the runtime in this file, if it holds one and has kept their names.
pub fn find<'a>(file: &Executable<'a>) -> Option<Vec<Function<'a>>> {
    linked_in(file).or_else(|| exported(file))
}

/// A static runtime is one object file, so its code is one run of functions, and the program's lie outside that run.
fn linked_in<'a>(file: &Executable<'a>) -> Option<Vec<Function<'a>>> {
    file.mentions(Symbols::All, ANCHOR).then_some(())?;
    let mut functions: Vec<Function> = file.functions(Symbols::All).collect();
    functions.sort_by_key(|function| function.address);
    let mut runs = functions.split(|function| !is_public(function) && !is_internal(function));
    let run = runs.find(|run| run.iter().any(is_anchor))?;
    let run = &run[run.iter().position(is_internal)?..=run.iter().rposition(is_internal)?];
    Some(run.iter().copied().filter(is_public).collect())
}

/// NVIDIA's shared runtime, which a program may open by its path .
fn exported<'a>(file: &Executable<'a>) -> Option<Vec<Function<'a>>> {
    (file.mentions(Symbols::Dynamic, ANCHOR) && file.mentions(Symbols::Dynamic, CUDART[0])).then_some(())?;
    let functions: Vec<Function> = file.functions(Symbols::Dynamic).filter(is_public).collect();
    functions.iter().any(is_anchor).then_some(functions)
}

pub fn release(entries: &[Function]) -> Release {
    let has = |name: &str| entries.iter().any(|entry| entry.name == name.as_bytes());
    if has("cudaGetDeviceProperties_v2") {
        Release::Cuda12
    } else if has("cudaBindTexture") {
        Release::Cuda11
    } else {
        Release::Cuda13
    }
}

fn is_anchor(function: &Function) -> bool {
    function.name == ANCHOR.as_bytes()
}

fn is_public(function: &Function) -> bool {
    let name = function.name;
    let rest = name.strip_prefix(b"__").unwrap_or(name).strip_prefix(b"cuda");
    rest.and_then(<[u8]>::first).is_some_and(u8::is_ascii_uppercase)
}

/// NVIDIA hides the names of the rest behind hashes or numbers.
fn is_internal(function: &Function) -> bool {
    ["libcudart_static_", "__cudart"].iter().any(|prefix| function.name.starts_with(prefix.as_bytes()))
}
