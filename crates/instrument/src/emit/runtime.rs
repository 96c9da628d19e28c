//! The part of `device/runtime.ptx` that an instrumented kernel calls.

use super::symbols::Symbols;
use crate::Program;
use crate::ir::program::Unit;
use std::collections::BTreeSet;

/// `can_sleep` says that the instrumented kernel's target has `nanosleep`.
pub fn text(program: &Program, called: &BTreeSet<String>, symbols: &mut Symbols, can_sleep: bool) -> String {
    let Unit { text, module, .. } = &program.units[program.runtime()];
    let (mut reached, mut pending) = (BTreeSet::new(), Vec::from_iter(called.iter().map(String::as_str)));
    while let Some(name) = pending.pop() {
        let Some(function) = module.functions.iter().rfind(|function| &text[function.name] == name) else { continue };
        match (function.body, program.resolve(program.runtime(), name)) {
            (Some(body), _) if reached.insert(name) => {
                let words = text[body].split(|c: char| !c.is_ascii_alphanumeric() && !"_$".contains(c));
                let is_function =
                    |word: &&str| word.starts_with("__culprit") || matches!(*word, "malloc" | "free" | "vprintf");
                pending.extend(words.filter(is_function));
            }
            (None, Some(system)) => _ = symbols.system(system),
            _ => {}
        }
    }
    let kept = module.functions.iter().filter(|function| reached.contains(&text[function.name]));
    let bare =
        |it: &culprit_ptx::Function| text[it.span].trim_start_matches(if it.is_kernel { "" } else { ".visible " });
    kept.map(|function| for_target(bare(function), can_sleep)).collect()
}

/// A part of the runtime, less what an older target refuses.
pub fn for_target(text: &str, can_sleep: bool) -> String {
    // The mask is only a hint, which PTX before 8.3 refuses.
    let is_kept = |line: &&str| !line.contains("used_bytes_mask") && (can_sleep || !line.contains("nanosleep"));
    text.lines().filter(is_kept).flat_map(|line| [line, "\n"]).collect()
}
