//! What a replay learns of a kernel's use of the heap.

use culprit_instrument::Program;

fn unguarded(more: &str) -> Vec<u32> {
    let ptx = format!(
        ".version 7.0\n.target sm_70\n.address_size 64\n.extern .func (.param .b64 r) malloc(.param .b64 n);\n\
            .entry k(.param .u64 p) {{ .reg .u64 %a<4>; .reg .pred %p; ld.param.u64 %a0, [p];\n\
            {{ .param .b64 n; .param .b64 r; st.param.b64 [n], 16; call (r), malloc, (n); ld.param.b64 %a1, [r]; }}\n{more}\n\
            .loc 1 7 0\n add.s64 %a2, %a1, 8; st.u32 [%a2], 0;\n.loc 1 8 0\n ld.u64 %a3, [%a0]; st.u64 [%a2], %a3; }}\n\
            .file 1 \"k.cu\""
    );
    Program::parse(vec![ptx]).unwrap().needs("k").unwrap().unguarded.into_iter().map(|(_, line)| line).collect()
}

#[test]
fn a_line_counts_if_all_its_accesses_use_an_untested_result() {
    assert_eq!(unguarded(""), [7]);
    assert!(unguarded("setp.eq.s64 %p, %a1, 0; @%p ret;").is_empty());
}
