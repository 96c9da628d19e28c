use culprit_check_abi::{Check, Variant};
use culprit_instrument::{Options, Program};

/// A load that did not happen leaves anything in its register, and that may pass a test.
#[test]
fn a_load_through_a_loaded_pointer_waits_for_the_test_of_the_first() {
    let text = ".version 8.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 rows) {\n\
        .reg .b64 %rows, %row; .reg .b32 %value;\nld.param.u64 %rows, [rows];\n\
        ld.u64 %row, [%rows]; ld.u32 %value, [%row]; st.u32 [%rows+8], %value;\nret;\n}";
    let variant = Variant { kernel: "k".into(), ..Variant::default() };
    let options = Options { variant: &variant, checks: [Check::Memory].into_iter().collect(), is_header: |_| false };
    let (instrumented, _) = Program::parse(vec![text.into()]).unwrap().instrumented(&options).unwrap();
    let kernel = instrumented.ptx.split_once(".entry k").unwrap().1;
    let guard = |opcode: &str| {
        let load = kernel.lines().find(|line| line.starts_with("\t@") && line.contains(opcode)).unwrap();
        load[2..].split(' ').next().unwrap()
    };
    let joined = format!("and.pred {}, {}, ", guard(" ld.u32 "), guard(" ld.u64 "));
    assert!(kernel.contains(&joined), "{kernel}");
}
