use culprit_check_abi::{Check, Variant};
use culprit_instrument::{Options, Program};

fn is_tritons(tuning: &str, file: &str) -> bool {
    let text = format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n.extern .shared .align 16 .b8 global_smem[];\n\
         .entry k()\n{tuning}\n{{\n.loc 1 3 0\nst.shared.u32 [global_smem], 1;\nret;\n}}\n.file 1 \"{file}\"\n"
    );
    let variant = Variant { kernel: "k".into(), ..Variant::default() };
    let options = Options { variant: &variant, checks: [Check::Race].into_iter().collect(), is_header: |_| false };
    Program::parse(vec![text]).unwrap().instrumented(&options).unwrap().1.is_tritons
}

#[test]
fn the_name_of_its_shared_array_does_not_make_a_kernel_tritons() {
    assert!(is_tritons(".reqntid 128", "sums.py"));
    assert!(!is_tritons(".reqntid 128", "sums.cu"), "`__block_size__` in CUDA C++");
    assert!(!is_tritons(".maxntid 128", "sums.py"), "a source string of CuPy's");
}
