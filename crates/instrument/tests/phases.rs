use culprit_check_abi::{Check, Variant};
use culprit_instrument::{Options, Program};

/// How many reads the race check watches in a kernel of reads (`R`), writes (`W`), atomics (`A`), barriers (`|`),
/// barriers with a guard (`?`) or a count (`#`), and loops (`(` and `)`).
fn watched_reads(sketch: &str) -> usize {
    let line = |letter| match letter {
        'R' => "ld.shared.u32 %value, [%place];\nadd.u32 %sum, %sum, %value;\n",
        'W' => "st.shared.u32 [%place+4], %sum;\n",
        'A' => "red.shared.add.u32 [%place+4], %sum;\n",
        '|' => "bar.sync 0;\n",
        '?' => "@%more bar.sync 0;\n",
        '#' => "bar.sync 1, 64;\n",
        '(' => "again:\n",
        _ => "setp.lt.u32 %more, %sum, 9;\n@%more bra again;\n",
    };
    let body: String = sketch.chars().map(line).collect();
    let text = format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n.entry k() {{\n.shared .align 4 .b8 tile[64];\n\
         .reg .b32 %place, %value, %sum; .reg .pred %more;\nmov.u32 %place, tile; mov.u32 %sum, %tid.x;\n{body}}}"
    );
    let (variant, checks) = (Variant { kernel: "k".into(), ..Variant::default() }, [Check::Memory, Check::Race]);
    let options = Options { variant: &variant, checks: checks.into_iter().collect(), is_header: |_| false };
    let (instrumented, _) = Program::parse(vec![text]).unwrap().instrumented(&options).unwrap();
    instrumented.ptx.lines().filter(|line| line.contains("call") && line.contains("__culprit_read_shared")).count()
}

#[test]
fn reads_are_watched_only_between_barriers_that_also_enclose_a_write() {
    let sketches =
        [("W|RR", 0), ("(W|RR|)", 0), ("RW|RR", 1), ("W|R|RA", 1), ("WRR", 2), ("(W|RR)", 2), ("W?RR", 2), ("W#RR", 2)];
    for (sketch, watched) in sketches {
        assert_eq!(watched_reads(sketch), watched, "{sketch}");
    }
}
