//! Has the first thread that fails each of Taichi's checks tell the supervisor, and wait.
//!
//! Taichi's function writes its record at a fixed offset from the pointer to its runtime. So that thread goes through it
//! twice: with a pointer that puts the record in a slot of the mailbox, and then as it would have.

use super::{Edit, instruction, is_assert};
use crate::ir::program::RUNTIME;
use culprit_check_abi::{ASSERTION_BYTES, FailedAssertion, MAILBOX_VARIABLE};
use culprit_ptx::{Function, Instruction, Module, OperandKind, Statement};
use std::sync::LazyLock;

/// The functions in `device/assertions.h` have names that start so.
pub const HELPER: &str = "__culprit_assertion_";

static HELPERS: LazyLock<String> = LazyLock::new(|| {
    let functions = Module::parse(RUNTIME).map(|module| module.functions).unwrap_or_default();
    let own = functions.iter().filter(|it| it.body.is_some() && RUNTIME[it.name].starts_with(HELPER));
    own.flat_map(|it| [RUNTIME[it.span].trim_start_matches(".visible "), "\n"]).collect()
});

/// `bodies` has the statements of each of the module's functions.
pub fn post(text: &str, module: &Module, bodies: &[Vec<Statement>]) -> Option<Vec<Edit>> {
    let is_it = |(function, _): &(&Function, _)| function.body.is_some() && is_assert(&text[function.name]);
    let (function, statements) = module.functions.iter().zip(bodies).find(is_it)?;
    let (body, name) = (function.body?, &text[function.name]);
    let runtime = &text[function.parameters.first()?.name];
    let (mut edits, mut code_at, mut has_exit) = (Vec::new(), None, false);
    for (statement, it) in statements.iter().filter_map(|it| Some((it, instruction(it)?))) {
        let replace = |new: String| (statement.span.start, statement.span.end, new);
        match loaded(text, it) {
            Some((base, _)) if base == runtime => {
                edits.push(replace(format!("mov.b64 {}, %culprit_runtime;", &text[it.operands[0].span])));
            }
            // It first looks whether there is a record already.
            Some((_, offset)) if offset >= ASSERTION_BYTES as i64 => code_at = code_at.or(Some(offset)),
            _ if &text[it.opcode] == "exit" && it.guard.is_none() => {
                edits.push(replace("bra $culprit_recorded;".into()));
                has_exit = true;
            }
            _ => {}
        }
    }
    let record_at = code_at.filter(|_| has_exit)? + 8 - ASSERTION_BYTES as i64;
    let to_runtime = (size_of::<FailedAssertion>() - ASSERTION_BYTES) as i64 - record_at;

    // LLVM drops each parameter that is the same in every call. The pointers that are left tell the checks apart.
    let (mut test, mut key) = (String::new(), String::new());
    for (index, parameter) in function.parameters.iter().enumerate().skip(1) {
        let name = &text[parameter.name];
        if parameter.bytes() == 8 {
            key += &format!(
                "ld.param.b64 %culprit_word, [{name}]; mad.lo.u64 %culprit_key, %culprit_key, 1000003, %culprit_word;\n"
            );
        } else if index == 1 {
            test = format!(
                "ld.param.u32 %culprit_test, [{name}]; and.b32 %culprit_test, %culprit_test, 1;
                 setp.ne.b32 %culprit_is, %culprit_test, 0; @%culprit_is bra $culprit_own;"
            );
        }
    }
    let keys = 2 * text.matches(name).count();
    let start = format!(
        "
        .reg .b64 %culprit_runtime, %culprit_slot, %culprit_mailbox, %culprit_key, %culprit_word;
        .reg .b32 %culprit_test; .reg .pred %culprit_is;
        {test}
        mov.b64 %culprit_key, 1; {key}
        ld.global.u64 %culprit_mailbox, [{MAILBOX_VARIABLE}];
        cvta.global.u64 %culprit_word, __culprit_seen;
        {{ .param .b64 a; .param .b64 b; .param .b32 c; .param .b64 d; .param .b64 slot;
        st.param.b64 [a], %culprit_mailbox; st.param.b64 [b], %culprit_word; st.param.b32 [c], {keys}; st.param.b64 [d], %culprit_key;
        call (slot), {HELPER}begin, (a, b, c, d); ld.param.b64 %culprit_slot, [slot]; }}
        add.s64 %culprit_runtime, %culprit_slot, {to_runtime};
        setp.ne.b64 %culprit_is, %culprit_slot, 0; @%culprit_is bra $culprit_record;
        $culprit_own: mov.b64 %culprit_slot, 0; ld.param.b64 %culprit_runtime, [{runtime}];
        $culprit_record:
        "
    );
    let end = format!(
        "
        $culprit_recorded: setp.eq.b64 %culprit_is, %culprit_slot, 0; @%culprit_is exit;
        {{ .param .b64 a; .param .b64 b; st.param.b64 [a], %culprit_mailbox; st.param.b64 [b], %culprit_slot;
        call {HELPER}post, (a, b); }}
        bra $culprit_own;
        "
    );

    let helpers = crate::emit::for_target(&HELPERS, module.architecture(text).is_some_and(|it| it >= 70));
    let shared = format!(
        "\n.global .align 8 .u64 {MAILBOX_VARIABLE} = 0;\n.global .align 8 .u64 __culprit_seen[{keys}] = {{0}};\n{helpers}"
    );
    let first = statements.iter().find(|it| instruction(it).is_some())?.span.start;
    let insert = |at: u32, new: String| (at, at, new);
    edits.extend([insert(module.header_end, shared), insert(first, start), insert(body.end, end)]);
    Some(edits)
}

/// A load's base and offset.
fn loaded<'a>(text: &'a str, instruction: &Instruction) -> Option<(&'a str, i64)> {
    match instruction.operands.get(1).filter(|_| text[instruction.opcode].starts_with("ld."))?.kind {
        OperandKind::Address { base: Some(base), offset } => Some((&text[base], offset)),
        _ => None,
    }
}
