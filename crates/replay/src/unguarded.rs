//! Finds the accesses through a result of `malloc` or `new` that the function never tests.

use super::code::{ALLOCATORS, address, names};
use culprit_ptx::Instruction;
use std::collections::{HashMap, HashSet};

/// Follows one function's instructions in order.
#[derive(Default)]
pub struct Results<'t> {
    calls: usize,
    /// The last instruction was a call of an allocator, whose result the next one takes.
    is_returning: bool,
    /// The call that each register's pointer came from.
    origins: HashMap<&'t str, usize>,
    tested: HashSet<usize>,
    accessed: HashSet<usize>,
    /// The lines with accesses, and the call behind each access, if there is one.
    uses: Vec<((String, u32), Option<usize>)>,
}

impl<'t> Results<'t> {
    pub fn see(&mut self, text: &'t str, instruction: &Instruction, places: &[(String, u32)]) {
        let opcode = &text[instruction.opcode];
        let named: Vec<&str> = instruction.operands.iter().flat_map(names).map(|name| &text[name]).collect();
        let origins: Vec<usize> = named.iter().skip(1).filter_map(|name| self.origins.get(name)).copied().collect();
        let was_returning = std::mem::take(&mut self.is_returning);
        match (opcode.split('.').next().unwrap_or_default(), named.first()) {
            ("call", _) => self.is_returning = named.iter().any(|name| ALLOCATORS.contains(name)),
            ("ld", Some(result)) if was_returning && opcode.contains(".param") => {
                self.calls += 1;
                self.origins.insert(result, self.calls);
            }
            ("setp", _) => self.tested.extend(origins),
            ("mov" | "add" | "mad" | "cvta", Some(result)) => {
                self.origins.extend(origins.first().map(|it| (*result, *it)))
            }
            ("ld" | "st" | "atom" | "red", _) if !opcode.contains(".param") => {
                let origin = address(instruction).and_then(|(base, _)| self.origins.get(&text[base]).copied());
                self.accessed.extend(origin);
                self.uses.extend(places.iter().map(|place| (place.clone(), origin)));
            }
            _ => {}
        }
    }

    pub fn has_any(&self) -> bool {
        !self.accessed.is_subset(&self.tested)
    }

    /// The lines that make no other access.
    pub fn lines(self) -> Vec<(String, u32)> {
        let is_unguarded = |origin: &Option<usize>| origin.is_some_and(|call| !self.tested.contains(&call));
        let (unguarded, others): (Vec<_>, Vec<_>) = self.uses.iter().partition(|(_, origin)| is_unguarded(origin));
        let others: HashSet<_> = others.into_iter().map(|(place, _)| place).collect();
        unguarded.into_iter().map(|(place, _)| place).filter(|it| !others.contains(it)).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use crate::code::Code;

    fn unguarded(more: &str) -> Vec<u32> {
        let ptx = format!(
            ".version 7.0\n.target sm_70\n.address_size 64\n.extern .func (.param .b64 r) malloc(.param .b64 n);\n\
            .entry k(.param .u64 p) {{ .reg .u64 %a<4>; .reg .pred %p; ld.param.u64 %a0, [p];\n\
            {{ .param .b64 n; .param .b64 r; call (r), malloc, (n); ld.param.b64 %a1, [r]; }}\n{more}\n\
            .loc 1 7 0\n add.s64 %a2, %a1, 8; st.u32 [%a2], 0;\n.loc 1 8 0\n ld.u64 %a3, [%a0]; st.u64 [%a2], %a3; }}\n\
            .file 1 \"k.cu\""
        );
        Code::new(vec![ptx], "k").unwrap().survey().unguarded.into_iter().map(|(_, line)| line).collect()
    }

    #[test]
    fn a_line_counts_if_all_its_accesses_use_an_untested_result() {
        assert_eq!(unguarded(""), [7]);
        assert!(unguarded("setp.eq.s64 %p, %a1, 0; @%p ret;").is_empty());
    }
}
