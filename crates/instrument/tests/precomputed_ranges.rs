use culprit_check_abi::{Check, Index, Variant};
use culprit_instrument::{Options, Program};

/// The index and the alignment of the precomputed range that a load of `[%address]` gets, after these instructions.
fn precomputed_range(instructions: &str) -> Option<(Option<Index>, u32)> {
    let text = format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 p, .param .u64 q) {{\n\
         .reg .b64 %p, %q, %offset, %address; .reg .b32 %i; .reg .pred %odd;\n\
         ld.param.u64 %p, [p]; ld.param.u64 %q, [q]; mov.u32 %i, %tid.x; setp.eq.u32 %odd, %i, 1;\n\
         {instructions}\nld.global.u32 %i, [%address];\n}}"
    );
    let (variant, checks) = (Variant { kernel: "k".into(), ..Variant::default() }, [Check::Memory]);
    let options = Options { variant: &variant, checks: checks.into_iter().collect(), is_header: |_| false };
    let (instrumented, _) = Program::parse(vec![text]).unwrap().instrumented(&options).unwrap();
    instrumented
        .precomputed_ranges
        .first()
        .map(|precomputed_range| (precomputed_range.index, precomputed_range.alignment))
}

const SUM: &str = "add.s64 %address, %p, %offset;";

#[test]
fn an_index_is_tested_as_it_is() {
    let forms = [
        (format!("mul.wide.s32 %offset, %i, 12; {SUM}"), 12, true, 4),
        (format!("cvt.u64.u32 %offset, %i; shl.b64 %offset, %offset, 3; {SUM}"), 8, false, 1),
        (format!("cvt.s64.s32 %q, %i; shl.b64 %offset, %q, 3; {SUM}"), 8, true, 4),
        ("mad.wide.u32 %address, %i, 4, %p;".into(), 4, false, 4),
        ("mad.wide.u32 %address, %i, 2, %p;".into(), 2, false, 1),
    ];
    for (form, scale, is_signed, alignment) in forms {
        assert_eq!(precomputed_range(&form), Some((Some(Index { scale, is_signed }), alignment)), "{form}");
    }
}

#[test]
fn an_index_that_may_not_be_the_one_used_is_not() {
    let scaled = "mul.wide.s32 %offset, %i, 4;";
    for between in
        ["add.s32 %i, %i, 1;", "@%odd bra joined; joined:", "@%odd mov.u64 %offset, 8;", "add.s64 %p, %p, 4;"]
    {
        assert_eq!(precomputed_range(&format!("{scaled} {between} {SUM}")), Some((None, 4)), "{between}");
    }
    assert_eq!(precomputed_range(&format!("{scaled} @%odd mov.u64 %offset, 2; {SUM}")), Some((None, 1)));
    assert_eq!(precomputed_range("selp.b64 %address, %p, %q, %odd;"), None);
}
