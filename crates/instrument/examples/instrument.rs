//! Prints the instrumented kernel of each kernel in a PTX file, or of those whose names hold a word:
//! `instrumented_kernels FILE [WORD [CHECKS [N [X,Y,Z,SHARED]]]]`. N is how many registers the original takes, which decides how many
//! the instrumented kernel may. Then come the block and the dynamic shared memory to rely on.
//! With `compact` among the CHECKS it prints that form. CHECKS adds to those of memory, as in `race,nan` or `all`. With `graph` among them the
//! instrumented kernels are for a graph, and with `tight` they have the fewest registers that a launch can leave them.
//! A `.version` that is too new for the `ptxas` on PATH is lowered, as it would be for a driver.

use culprit_check_abi::{BlockShape, Check, Variant};
use culprit_cuda_abi::{Code, ptx};
use culprit_instrument::{Options, Program};
use std::process::Command;

fn for_ptxas(instrumented: &str) -> String {
    let try_version = |instrumented: &str| {
        let header = format!("{}\n.target sm_75\n", instrumented.lines().next().unwrap_or_default());
        let output = Command::new("ptxas").args(["-o", "/dev/null", "--input-as-string", &header]).output();
        match output.map(|output| String::from_utf8_lossy(&output.stderr).into_owned()) {
            Ok(log) if log.contains("Unsupported .version") => Err((Code::UNSUPPORTED_PTX_VERSION, log)),
            _ => Ok(instrumented.to_owned()),
        }
    };
    ptx::load_for_driver(instrumented, try_version).expect("ptxas takes some version")
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let text = std::fs::read_to_string(arguments.first().expect("a PTX file")).expect("the file can be read");
    let parse = |text| Program::parse(vec![text]).expect("the file holds PTX");
    let program = parse(text);
    let program = program.with_function_table().map_or(program, parse);
    let is_wanted =
        |kernel: &&str| !kernel.starts_with("__culprit") && arguments.get(1).is_none_or(|word| kernel.contains(word));
    for kernel in program.kernels().filter(is_wanted) {
        let is_listed = |name: &str| arguments.get(2).is_some_and(|list| list.split(',').any(|it| it == name));
        let (for_graph, registers) = (is_listed("graph"), is_listed("tight").then_some(32));
        let original_registers = arguments.get(3).map_or(0, |count| count.parse().expect("a number of registers"));
        let sizes =
            arguments.get(4).map(|sizes| Vec::from_iter(sizes.split(',').map(|it| it.parse().expect("a size"))));
        let shape = sizes.map(|it| BlockShape { block: [it[0], it[1], it[2]], shared_bytes: it[3] });
        let variant = Variant {
            kernel: kernel.to_owned(),
            for_graph,
            registers,
            original_registers,
            shape,
            is_compact: is_listed("compact"),
            ..Variant::default()
        };
        let more = [("init", Check::Init), ("nan", Check::Nan), ("race", Check::Race), ("sync", Check::Sync)];
        let more = more.into_iter().filter(|(name, _)| is_listed(name) || is_listed("all")).map(|(_, check)| check);
        let checks = more.chain([Check::Memory]).collect();
        match program.instrumented(&Options { variant: &variant, checks, is_header: |file| file.contains("/include/") })
        {
            Ok((instrumented, _)) => print!("{}", for_ptxas(&instrumented.ptx)),
            Err(unsupported) => eprintln!("{kernel}: {}", unsupported.0),
        }
    }
}
