//! Makes Taichi's own index checks cheap.
//!
//! Taichi checks an index by storing it on the stack and calling a function, which returns at once if all is well. That
//! costs several times the access that it guards. This branches around the call and the stores, so that a good index
//! costs a compare. A test that does not plainly pass still makes its call.

use super::{Edit, instruction, is_assert, results};
use culprit_ptx::{Instruction, OperandKind, Statement, StatementKind};
use std::collections::HashMap;

/// Which argument says whether the test passed. The last one points to the values for its message.
const TEST: usize = 1;

/// Of one function.
pub fn guard(text: &str, statements: &[Statement], edits: &mut Vec<Edit>) {
    let body = Body { text, slots: stack_slots(text, statements), truths: truths(text, statements), statements };
    (0..statements.len()).for_each(|at| _ = body.guard(at, edits));
}

/// The registers that point into the stack frame, with how far in.
pub fn stack_slots<'a>(text: &'a str, statements: &[Statement]) -> HashMap<&'a str, &'a str> {
    let mut slots = HashMap::new();
    for instruction in statements.iter().filter_map(instruction) {
        let operands: Vec<&str> = instruction.operands.iter().map(|operand| &text[operand.span]).collect();
        match (&text[instruction.opcode], &operands[..]) {
            ("add.u64", [pointer, "%SP" | "%SPL", offset]) => _ = slots.insert(*pointer, *offset),
            ("cvta.local.u64", [generic, local]) => slots.extend(slots.get(local).map(|offset| (*generic, *offset))),
            _ => {}
        }
    }
    slots
}

/// For each register, whether it is only ever zero or odd.
fn truths<'a>(text: &'a str, statements: &[Statement]) -> HashMap<&'a str, bool> {
    let mut truths = HashMap::new();
    for instruction in statements.iter().filter_map(instruction) {
        let operands: Vec<&str> = instruction.operands.iter().map(|operand| &text[operand.span]).collect();
        let is_truth = matches!(
            (text[instruction.opcode].split('.').next(), &operands[..]),
            (Some("selp"), [_, "1" | "-1" | "0", "1" | "-1" | "0", _]) | (Some("mov"), [_, "1" | "-1" | "0"])
        );
        if let Some(result) = operands.first() {
            *truths.entry(*result).or_insert(true) &= is_truth;
        }
    }
    truths
}

struct Body<'a> {
    text: &'a str,
    statements: &'a [Statement],
    slots: HashMap<&'a str, &'a str>,
    truths: HashMap<&'a str, bool>,
}

impl Body<'_> {
    /// Guards the statement at `at` if it is such a call, in the braces that hold its arguments.
    fn guard(&self, at: usize, edits: &mut Vec<Edit>) -> Option<()> {
        let (text, statements) = (self.text, self.statements);
        let call =
            instruction(&statements[at]).filter(|it| text[it.opcode].starts_with("call") && it.guard.is_none())?;
        let [callee, list] = &call.operands[..] else { return None };
        let (OperandKind::List(parameters), true) = (&list.kind, is_assert(&text[callee.span])) else { return None };
        let close = statements.get(at + 1).filter(|next| next.kind == StatementKind::Close)?;
        let is_preparation = |it: &Statement| {
            matches!(it.kind, StatementKind::Variables(_))
                || instruction(it).is_some_and(|it| text[it.opcode].starts_with("st.param"))
        };
        let open = statements[..at].iter().rposition(|it| !is_preparation(it))?;
        (statements[open].kind == StatementKind::Open).then_some(())?;
        // LLVM drops an argument that is the same in every call. If that was the test, a pointer has its place.
        let argument = |index: usize, opcode: &str| {
            let parameter = &text[parameters.get(index)?.span];
            let stores = statements[open..at].iter().filter_map(instruction).filter(|it| &text[it.opcode] == opcode);
            stores.filter_map(|it| self.store(it)).find(|(base, _)| *base == parameter).map(|(_, value)| value)
        };
        let (test, values) = (argument(TEST, "st.param.b32")?, argument(parameters.len() - 1, "st.param.b64"));

        let label = format!("$culprit_passed_{}", call.opcode.start);
        let mut branch = format!(
            "{{ .reg .b32 %culprit_bit; .reg .pred %culprit_ok; and.b32 %culprit_bit, {test}, 1; \
             setp.ne.b32 %culprit_ok, %culprit_bit, 0; @%culprit_ok bra {label}; }}\n"
        );
        for store in values.map(|values| self.stores_before(open, values)).unwrap_or_default().iter().rev() {
            branch +=
                &self.widened_late(*store, open).unwrap_or_else(|| format!("{}\n", &text[statements[*store].span]));
            edits.push((statements[*store].span.start, statements[*store].span.end, String::new()));
        }
        // Each check has a pointer of its own, which LLVM computes at the start. That takes two registers from every thread.
        let last = &text[parameters.last()?.span];
        let is_last =
            |it: &&Statement| instruction(it).and_then(|it| self.store(it)).is_some_and(|(base, _)| base == last);
        if let Some((offset, store)) =
            values.and_then(|it| self.slots.get(it)).zip(statements[open..at].iter().find(is_last))
        {
            let late = format!(
                "{{ .reg .b64 %culprit_values; add.u64 %culprit_values, %SPL, {offset}; cvta.local.u64 %culprit_values, %culprit_values; \
                   st.param.b64 [{last}+0], %culprit_values; }}"
            );
            edits.push((store.span.start, store.span.end, late));
        }
        let start = statements[open].span.start;
        // Only some of a warp's threads may now make the call.
        edits.extend([(start, start, branch), (call.opcode.start, call.opcode.end, "call".into())]);
        // A failed test ends the thread. Saying so lets the compiler keep values in registers past a test.
        let end = if self.truths.get(test) == Some(&true) { "\nexit;" } else { "" };
        edits.push((close.span.end, close.span.end, format!("{end}\n{label}:\n")));
        Some(())
    }

    /// The store at `at` with the widening of its value, if that can wait until `end` too.
    fn widened_late(&self, at: usize, end: usize) -> Option<String> {
        let (text, store) = (self.text, instruction(&self.statements[at])?);
        let (_, value) = self.store(store)?;
        let mut written = Vec::new();
        for it in self.statements[..end].iter().rev().map_while(instruction) {
            if results(text, it).any(|result| result == value) {
                let (opcode, narrow) = (&text[it.opcode], &text[it.operands.get(1)?.span]);
                (opcode == "cvt.u64.u32" && it.guard.is_none() && !written.contains(&narrow)).then_some(())?;
                let address = &text[store.operands[0].span];
                return Some(format!(
                    "{{ .reg .b64 %culprit_wide; {opcode} %culprit_wide, {narrow}; st.local.u64 {address}, %culprit_wide; }}\n"
                ));
            }
            written.extend(results(text, it));
        }
        None
    }

    /// A plain store's base register and its value.
    fn store(&self, instruction: &Instruction) -> Option<(&str, &str)> {
        let [address, value] = &instruction.operands[..] else { return None };
        let OperandKind::Address { base: Some(base), .. } = address.kind else { return None };
        let is_store = self.text[instruction.opcode].starts_with("st.") && instruction.guard.is_none();
        is_store.then(|| (&self.text[base], &self.text[value.span]))
    }

    /// The stores to `values` that can wait until `end`, latest first.
    fn stores_before(&self, end: usize, values: &str) -> Vec<usize> {
        let (mut stores, mut written) = (Vec::new(), Vec::new());
        let Some(slot) = self.slots.get(values) else { return stores };
        for (at, statement) in self.statements[..end].iter().enumerate().rev() {
            let Some(instruction) = instruction(statement) else { break };
            let opcode = &self.text[instruction.opcode];
            match self.store(instruction) {
                Some((base, value)) if opcode == "st.local.u64" && self.slots.get(base) == Some(slot) => {
                    if written.contains(&value) || written.contains(&base) {
                        break;
                    }
                    stores.push(at);
                }
                Some(_) => {}
                None if ["bra", "brx", "call", "ld.local"].iter().any(|end| opcode.starts_with(end)) => break,
                None => written.extend(results(self.text, instruction)),
            }
        }
        stores
    }
}

#[cfg(test)]
mod tests {

    use crate::mend_taichi;
    use culprit_ptx::Module;

    fn kernel(before: &str) -> String {
        format!(
            ".version 7.1\n.target sm_86\n.address_size 64\n.visible .entry k() {{\n\
             add.u64 %rd2, %SPL, 8; cvta.local.u64 %rd6, %rd2; add.u64 %rd3, %SPL, 16;\n{before}\n\
             {{ .param .b32 b; st.param.b32 [b+0], %r1; .param .b64 e; st.param.b64 [e+0], %rd6;\n\
             call.uni taichi_assert_format, (a, b, c, d, e); }}\nret;\n}}"
        )
    }

    /// What runs whatever the test says, and what runs only if it fails.
    fn halves(before: &str) -> (String, String) {
        let guarded = mend_taichi(&kernel(before)).unwrap();
        Module::parse(&guarded).unwrap();
        let (always, failing) = guarded.split_once("@%culprit_ok bra").unwrap();
        (always.into(), failing.into())
    }

    #[test]
    fn a_passing_test_skips_the_call_and_its_stores() {
        let (always, failing) = halves("st.local.u64 [%rd2], %rd9; st.local.u64 [%rd3], %rd9; mov.u64 %rd20, 1;");
        assert!(always.contains("[%rd3]") && always.contains("%r1, 1; setp") && !always.contains("[%rd2]"));
        assert!(failing.contains("st.local.u64 [%rd2], %rd9;") && failing.contains("call taichi"));
    }

    #[test]
    fn only_a_test_that_is_sure_to_have_failed_ends_the_thread() {
        assert!(halves("selp.u32 %r1, 1, 0, %p1;").1.contains("exit;"));
        assert!(!halves("mov.u32 %r1, 1; add.s32 %r1, %r1, 1;").1.contains("exit;"));
    }

    #[test]
    fn a_store_stays_if_its_value_changes_or_control_may_leave() {
        for between in ["add.s64 %rd9, %rd9, 1;", "ld.global.v2.u64 {%rd8,%rd9}, [%rd1];", "again:", "@%p1 bra away;"] {
            assert!(halves(&format!("st.local.u64 [%rd2], %rd9; {between}")).0.contains("[%rd2]"), "{between}");
        }
        assert_eq!(mend_taichi(&kernel("").replace("taichi", "other")), None);
        assert_eq!(mend_taichi(&kernel("").replace("(a, b, c, d, e)", "(a, e)")), None);
    }
}
