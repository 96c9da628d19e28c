use culprit_check_abi::{Check, Variant};
use culprit_instrument::{Options, Program};

/// Why a kernel gets no instrumented kernel, if it makes this many pointers and then stores through each.
fn refusal(pointers: usize) -> Option<String> {
    let made: String = (1..=pointers).map(|n| format!("mad.wide.u32 %a{n}, %r, {n}, %a0;\n")).collect();
    let used: String = (1..=pointers).map(|n| format!("st.global.u32 [%a{n}], 0;\n")).collect();
    let text = format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 p) {{\n.reg .b64 %a<9999>; .reg .b32 %r;\n\
         ld.param.u64 %a0, [p]; mov.u32 %r, %tid.x;\n{made}done:\n{used}}}"
    );
    let (variant, checks) =
        (Variant { kernel: "k".into(), ..Variant::default() }, [Check::Memory].into_iter().collect());
    let instrumented =
        Program::parse(vec![text]).unwrap().instrumented(&Options { variant: &variant, checks, is_header: |_| false });
    instrumented.err().map(|why| why.0)
}

#[test]
fn a_kernel_that_would_fill_the_memory_is_refused() {
    assert_eq!(refusal(20), None);
    assert_eq!(refusal(2100).as_deref(), Some("it would be too large with checks"));
}

#[test]
fn taichis_own_reporter_gets_no_checks() {
    let lookups = |name: &str| {
        let text = format!(
            ".version 8.0\n.target sm_80\n.address_size 64\n.global .u64 place;\n\
             .func {name}() {{\n.reg .b64 %a;\nld.global.u64 %a, [place]; st.u32 [%a], 1;\nret;\n}}\n\
             .entry k() {{\ncall {name};\nret;\n}}"
        );
        let variant = Variant { kernel: "k".into(), ..Variant::default() };
        let options =
            Options { variant: &variant, checks: [Check::Memory].into_iter().collect(), is_header: |_| false };
        let (instrumented, _) = Program::parse(vec![text]).unwrap().instrumented(&options).unwrap();
        instrumented.ptx.matches("__culprit_bounds,").count()
    };
    assert!(lookups("report") > 0);
    assert_eq!(lookups("taichi_assert_format"), 0);
}

#[test]
fn a_slow_path_is_marked_as_rare_where_the_language_allows() {
    let marks = |version: &str, call: &str| {
        let text = format!(
            ".version {version}\n.target sm_80\n.address_size 64\n.func again() {{\ncall again;\nret;\n}}\n\
             .entry k(.param .u64 p) {{\n.reg .b64 %a<2>; .reg .b32 %r;\n{call}\n\
             ld.param.u64 %a0, [p]; ld.global.u32 %r, [%a0]; mad.wide.u32 %a1, %r, 4, %a0; st.global.u32 [%a1], 0;\n}}"
        );
        let variant = Variant { kernel: "k".into(), ..Variant::default() };
        let options =
            Options { variant: &variant, checks: [Check::Memory].into_iter().collect(), is_header: |_| false };
        let (instrumented, _) = Program::parse(vec![text]).unwrap().instrumented(&options).unwrap();
        ["frequency 1000\"", "frequency 1\""].map(|mark| instrumented.ptx.contains(mark))
    };
    assert_eq!((marks("9.0", ""), marks("8.8", "")), ([true; 2], [false; 2]));
    assert_eq!(marks("9.0", "call again;"), [false; 2], "ptxas miscompiles a recursion that has the marks");
}
