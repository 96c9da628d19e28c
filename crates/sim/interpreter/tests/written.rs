//! PTX written by hand, for what nvcc does not emit on request. These tests need no toolkit.

mod common;

use common::{Device, Shape, line};
use culprit_sim_interpreter::{FaultKind, KernelId, Parameter, Program, Stop};

const HEADER: &str = ".version 8.0\n.target sm_80\n.address_size 64\n";

/// A text whose kernel `k` has a pointer to its thread's word in `%out`, and stores `%r0` there at its end.
fn kernel(outside: &str, body: &str) -> String {
    format!(
        "{HEADER}{outside}
        .visible .entry k(.param .u64 out) {{
            .reg .b32 %r<8>, %t; .reg .b64 %rd<4>, %out; .reg .pred %p<4>;
            ld.param.u64 %out, [out];
            mov.u32 %t, %tid.x;
            mad.wide.u32 %out, %t, 4, %out;
            mov.u32 %r0, 0;
            {body}
            st.u32 [%out], %r0;
        }}"
    )
}

fn run(texts: &[&str], threads: u32) -> Result<Vec<u32>, Stop> {
    let device = Device::default();
    let out = device.zeroed(4 * threads as usize);
    device.run(&device.load(texts), "k", line(1, threads), &[out]).map(|()| device.read(out, threads as usize))
}

fn unsupported(outside: &str, body: &str) -> String {
    match run(&[&kernel(outside, body)], 1) {
        Err(Stop::Unsupported(limit)) => limit.what,
        other => panic!("{other:?}"),
    }
}

#[test]
fn texts_link_by_their_linkage() {
    let function = |linkage: &str, name: &str, body: &str| {
        format!("{linkage} .func (.param .b32 r) {name}() {{ .reg .b32 %a; {body}; st.param.b32 [r], %a; ret; }}\n")
    };
    let call =
        |name: &str| format!("{{ .param .b32 r; call (r), {name}; ld.param.b32 %r1, [r]; add.u32 %r0, %r0, %r1; }}");
    let declarations = [
        ".extern .global .u32 exported; .global .u32 private = 1; .extern .func (.param .b32 r) theirs();",
        &function(".weak", "overridden", "mov.u32 %a, 20"),
    ];
    let body = format!(
        "ld.global.u32 %r0, [private]; {} {} ld.u32 %r1, [exported]; add.u32 %r0, %r0, %r1;",
        call("overridden"),
        call("theirs")
    );
    let second = [
        HEADER,
        ".visible .global .u32 exported = 4000; .global .u32 private = 300;",
        &function(".visible", "overridden", "mov.u32 %a, 50"),
        &function(".visible", "theirs", "ld.global.u32 %a, [private]"),
    ];
    assert_eq!(run(&[&kernel(&declarations.concat(), &body), &second.concat()], 1), Ok(vec![4351]));
}

#[test]
fn a_kernel_is_described() {
    let text = format!(
        "{HEADER} .shared .align 8 .b8 used[100]; .shared .b8 unused[999]; .extern .shared .align 16 .b8 dynamic[];
        .global .attribute(.managed) .align 16 .f32 grid[2][3]; .const .u16 table[] = {{1, 2, 3}};
        .func helper() {{ st.shared.u8 [used], 1; ret; }}
        .entry k(.param .u8 a, .param .u64 .ptr .global .align 1 b, .param .align 16 .b8 c[20]) .maxntid 64, 2 {{
            .shared .u32 own; .local .b8 frame[24]; st.shared.u8 [dynamic], 1; call helper; }}"
    );
    let program = Program::link(vec![text]).unwrap();
    let kernel = &program.kernels()[0];
    assert_eq!(kernel.parameters, [(0, 1), (8, 8), (16, 20)].map(|(offset, bytes)| Parameter { offset, bytes }));
    assert_eq!((kernel.parameter_bytes, kernel.max_threads, kernel.target), (36, Some([64, 2, 1]), 80));
    let resources = program.resources(KernelId(0));
    assert_eq!((resources.static_shared_bytes, resources.local_bytes), (104, 24));
    let variables: Vec<_> =
        program.variables().iter().map(|it| (&it.name[..], it.bytes, it.managed, it.constant)).collect();
    assert_eq!(variables, [("grid", 24, true, false), ("table", 6, false, true)]);
}

#[test]
fn malformed_text_is_refused_with_its_line() {
    let error = Program::link(vec![format!("{HEADER}\n.global .u33 x;")]).err().unwrap();
    assert_eq!(error.to_string(), "PTX line 5: `.u33` is no type");
}

#[test]
fn a_packed_initialiser_takes_an_address_byte_by_byte() {
    let bytes: Vec<_> = (0..8).map(|byte| format!("{:#x}(generic(target)+4)", 0xffu64 << (8 * byte))).collect();
    let outside =
        format!(".global .u32 target[2] = {{5, 6}}; .global .align 8 .u8 packed[8] = {{{}}};", bytes.join(", "));
    assert_eq!(run(&[&kernel(&outside, "ld.global.u64 %rd0, [packed]; ld.u32 %r0, [%rd0];")], 1), Ok(vec![6]));
}

#[test]
fn lanes_reconverge_although_the_text_puts_the_join_first() {
    let body = "setp.lt.u32 %p0, %t, 5; @%p0 bra cold;
        join: activemask.b32 %r0; bra end;
        cold: add.u32 %r1, %t, 1; bra join;
        end:";
    assert_eq!(run(&[&kernel("", body)], 32), Ok(vec![u32::MAX; 32]));
}

#[test]
fn a_loop_with_two_entries_runs() {
    let body = "mov.u32 %r1, %t; and.b32 %r2, %t, 1; setp.eq.u32 %p0, %r2, 1; @%p0 bra second;
        first: add.u32 %r0, %r0, 100;
        second: add.u32 %r0, %r0, 1; sub.s32 %r1, %r1, 1; setp.gt.s32 %p1, %r1, 0; @%p1 bra first;";
    assert_eq!(run(&[&kernel("", body)], 40), Ok((0..40).map(|t| 101 * t.max(1) - 100 * (t % 2)).collect()));
}

#[test]
fn a_copy_keeps_the_value_of_the_iteration_before() {
    let body = "mov.u32 %r1, 0;
        again: add.u32 %r1, %r1, 1; mul.lo.u32 %r2, %r1, 7; setp.eq.u32 %p0, %r1, 3; @%p0 bra done;
        mov.u32 %r3, %r2; bra again;
        done: mov.u32 %r0, %r3;";
    assert_eq!(run(&[&kernel("", body)], 1), Ok(vec![14]));
}

#[test]
fn inner_scopes_hide_registers_and_labels() {
    let inner = "{ .reg .b32 %r1; mov.u32 %r1, 0; loop: add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 4; @%p0 bra loop; add.u32 %r0, %r0, %r1; }";
    let body = format!("mov.u32 %r1, 100; {inner} {inner} add.u32 %r0, %r0, %r1;");
    assert_eq!(run(&[&kernel("", &body)], 1), Ok(vec![108]));
}

#[test]
fn parameters_can_be_registers_or_have_their_address_taken() {
    let outside = ".func (.reg .b32 r) pick(.param .align 4 .b8 words[12], .reg .b32 i) {
        .reg .b64 %a; mov.u64 %a, words; mad.wide.u32 %a, i, 4, %a; ld.local.u32 r, [%a]; ret; }";
    let body = "{ .param .align 4 .b8 p[12]; st.param.b32 [p+8], 30; st.param.b32 [p+4], 20; st.param.b32 [p], 10; call (%r0), pick, (p, %t); }";
    assert_eq!(run(&[&kernel(outside, body)], 3), Ok(vec![10, 20, 30]));
}

#[test]
fn what_is_unknown_is_named_and_never_skipped() {
    assert_eq!(unsupported("", "add.novel.u32 %r0, %r0, 1;"), "the instruction `add.novel.u32`");
    assert_eq!(unsupported("", "barrier.cluster.arrive;"), "the cluster instruction `barrier.cluster.arrive`");
    assert_eq!(unsupported("", "txq.width.b32 %r0, [%rd0];"), "the texture instruction `txq.width.b32`");
    assert_eq!(
        unsupported(".extern .func cudaGraphLaunch();", "call cudaGraphLaunch;"),
        "the device runtime's call `cudaGraphLaunch`"
    );
    assert!(unsupported(".extern .func elsewhere();", "call elsewhere;").starts_with("`elsewhere`"));
    assert_eq!(run(&[&kernel("", "setp.ne.u32 %p0, %t, 0; @%p0 novel %r0;")], 1), Ok(vec![0]));
}

#[test]
fn a_row_of_lanes_never_reaches_past_its_span() {
    for (access, bytes) in [
        ("ld.u32 %r0, [%rd0]", 4),
        ("st.u8 [%rd0], %t", 1),
        ("ld.v2.u64 {%rd1, %rd2}, [%rd0]", 16),
        ("red.add.u32 [%rd0], 1", 4),
    ] {
        // The loop lets each op find its span cached, and additions start their tally, before the last lane leaves it.
        let body = format!(
            "ld.param.u64 %rd3, [out]; mov.u32 %r1, 0;
            again: shr.u32 %r2, %r1, 6; add.u32 %r2, %r2, %t; mad.wide.u32 %rd0, %r2, {bytes}, %rd3; {access};
            add.u32 %r1, %r1, 1; bra again;"
        );
        let device = Device::default();
        let buffer = device.zeroed(32 * bytes);
        let Err(Stop::Fault(fault)) = device.run(&device.load(&[&kernel("", &body)]), "k", line(1, 32), &[buffer])
        else {
            panic!()
        };
        let address = fault.access.unwrap().address;
        assert_eq!(
            (fault.kind, fault.thread, address),
            (FaultKind::IllegalAddress, [31, 0, 0], buffer + 32 * bytes as u64)
        );
        assert!(!access.starts_with("red") || device.read::<u32>(buffer, 32) == [64; 32]);
    }
}

#[test]
fn delayed_additions_are_seen_by_their_own_thread_and_the_host() {
    let count = "ld.param.u64 %rd0, [out]; and.b32 %r1, %t, 3; mad.wide.u32 %rd0, %r1, 4, %rd0; mov.u32 %r2, 0;
        again: red.global.add.u32 [%rd0+1024], 1; add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, 100; @%p0 bra again;";
    for (look, blocks, seen) in [("", 500, 0), ("ld.global.u32 %r0, [%rd0+1024];", 1, 800)] {
        let device = Device::default();
        let out = device.zeroed(2048);
        device.run(&device.load(&[&kernel("", &format!("{count} {look}"))]), "k", line(blocks, 32), &[out]).unwrap();
        assert_eq!(
            (device.read::<u32>(out, 1), device.read::<u32>(out + 1024, 4)),
            (vec![seen], vec![800 * blocks; 4])
        );
    }
}

#[test]
fn every_thread_of_a_three_dimensional_launch_runs_once() {
    let mut body = String::from("mov.u32 %r1, 0;");
    for (extent, index) in [("nctaid", "ctaid"), ("ntid", "tid")] {
        for axis in ["z", "y", "x"] {
            body +=
                &format!("mov.u32 %r2, %{extent}.{axis}; mov.u32 %r3, %{index}.{axis}; mad.lo.u32 %r1, %r1, %r2, %r3;");
        }
    }
    body += "ld.param.u64 %rd0, [out]; mad.wide.u32 %rd0, %r1, 4, %rd0; atom.inc.u32 %r0, [%rd0], 9; exit;";
    let (device, threads) = (Device::default(), 7 * 5 * 3 * 9 * 2 * 4);
    let out = device.zeroed(4 * threads);
    let shape = Shape { grid: [7, 5, 3], block: [9, 2, 4], ..line(1, 1) };
    device.run(&device.load(&[&kernel("", &body)]), "k", shape, &[out]).unwrap();
    assert_eq!(device.read::<u32>(out, threads), vec![1; threads]);
}
