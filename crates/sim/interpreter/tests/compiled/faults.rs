use crate::common::*;
use culprit_sim_interpreter::{Access, AccessKind, Fault, FaultKind, Space, Stop};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

static BUILDS: LazyLock<[Option<String>; 2]> = LazyLock::new(|| builds("tests/compiled/programs/faults.cu"));

fn fault(outcome: Result<(), Stop>) -> Fault {
    match outcome {
        Err(Stop::Fault(fault)) => *fault,
        other => panic!("expected a fault, and got {other:?}"),
    }
}

fn marked(marker: &str) -> u32 {
    include_str!("programs/faults.cu").lines().position(|line| line.ends_with(&format!("// {marker}"))).unwrap() as u32
        + 1
}

/// The lines of the frames that are in the program's own file.
fn lines(fault: &Fault) -> Vec<u32> {
    let sources = fault.stack.iter().filter_map(|frame| frame.source.as_ref());
    sources.filter(|source| source.file.ends_with("faults.cu")).map(|source| source.line).collect()
}

#[test]
fn the_lowest_faulting_thread_is_named_with_its_calls() {
    on_each_build(&*BUILDS, |device, module| {
        let values = device.zeroed(4 * 100_003);
        let fault = fault(device.run(module, "overrun_in_call", line(2000, 100), &[values]));
        assert_eq!((&fault.kind, fault.block, fault.thread), (&FaultKind::IllegalAddress, [1000, 0, 0], [3, 0, 0]));
        let (kind, space, address) = (AccessKind::Write, Space::Global, values + 4 * 100_003);
        assert_eq!(fault.access, Some(Access { kind, space, bytes: 4, address, parameter: None }));
        let frames: Vec<_> = fault.stack.iter().map(|frame| (&frame.function[..], frame.inlined)).collect();
        // A debug build describes inlining in DWARF alone, and is the one for the older target.
        if module.program().kernels()[0].target == 90 {
            assert_eq!(lines(&fault), ["put", "put_twice", "overrun_in_call"].map(marked));
            assert_eq!(frames, [("_Z3putPfi", true), ("_Z9put_twicePfi", false), ("overrun_in_call", false)]);
        } else {
            assert_eq!(lines(&fault), ["put", "overrun_in_call"].map(marked));
            assert_eq!(frames, [("_Z9put_twicePfi", false), ("overrun_in_call", false)]);
        }
    });
}

#[test]
fn an_address_is_traced_to_its_parameter() {
    on_each_build(&*BUILDS, |device, module| {
        let (out, input) = (device.zeroed(128), device.zeroed(128));
        let fault = fault(device.run(module, "overrun_source", line(1, 32), &[u64::MAX, out, input]));
        let access = fault.access.unwrap();
        assert_eq!((access.kind, access.address, access.parameter), (AccessKind::Read, input - 4, Some(16)));
        assert_eq!(lines(&fault), [marked("overrun_source")]);
    });
}

#[test]
fn a_misaligned_atomic_faults() {
    on_each_build(&*BUILDS, |device, module| {
        let fault = fault(device.run(module, "misalign", line(1, 8), &[device.zeroed(64)]));
        assert_eq!((&fault.kind, fault.thread), (&FaultKind::Misaligned, [1, 0, 0]));
        assert_eq!((fault.access.unwrap().kind, lines(&fault)), (AccessKind::Atomic, vec![marked("misalign")]));
    });
}

#[test]
fn shared_and_local_accesses_fault_only_outside_the_whole_allocation() {
    on_each_build(&*BUILDS, |device, module| {
        for (kernel, space, far) in
            [("index_shared", Space::Shared, 5000), ("index_local", Space::Local, -5000i64 as u64)]
        {
            let out = device.zeroed(4);
            device.run(module, kernel, line(1, 8), &[9, out]).unwrap();
            let fault = fault(device.run(module, kernel, line(1, 8), &[far, out]));
            assert_eq!((&fault.kind, fault.access.unwrap().space), (&FaultKind::OutOfRange, space));
            assert_eq!(lines(&fault), [marked(kernel)]);
        }
    });
}

#[test]
fn recursion_overflows_the_stack_until_the_limit_is_raised() {
    for ptx in BUILDS.iter().flatten() {
        let mut device = Device::default();
        let (module, out) = (device.load(&[ptx]), device.zeroed(4));
        device.run(&module, "recurse", line(1, 1), &[5, out]).unwrap();
        let fault = fault(device.run(&module, "recurse", line(1, 1), &[100, out]));
        assert_eq!((&fault.kind, lines(&fault)[0]), (&FaultKind::StackOverflow, marked("descend")));
        device.stack_limit = Some(16 << 10);
        device.run(&module, "recurse", line(1, 1), &[100, out]).unwrap();
        assert_eq!(device.read::<u32>(out, 1), [100]);
    }
}

#[test]
fn each_failing_thread_prints_its_assertion() {
    on_each_build(&*BUILDS, |device, module| {
        let fault = fault(device.run(module, "insist", line(3, 40), &[70]));
        let FaultKind::Assert(assertion) = &fault.kind else { panic!("{fault:?}") };
        assert_eq!((&assertion.text[..], assertion.line), ("i < limit", marked("insist")));
        assert_eq!((fault.block, fault.thread), ([1, 0, 0], [30, 0, 0]));
        let printed = device.assertions.lock().unwrap();
        let (file, line) = (&assertion.file, assertion.line);
        let first = format!(
            "{file}:{line}: void insist(int): block: [1,0,0], thread: [30,0,0] Assertion `i < limit` failed.\n"
        );
        assert!(printed.len() == 50 && printed.contains(&first), "{printed:?}");
    });
}

#[test]
fn traps_bad_pointers_and_deadlocks_have_their_own_kinds() {
    on_each_build(&*BUILDS, |device, module| {
        let trap = fault(device.run(module, "give_up", Shape { block: [5, 4, 2], ..line(1, 1) }, &[]));
        assert_eq!((&trap.kind, trap.thread, lines(&trap)), (&FaultKind::Trap, [0, 2, 0], vec![marked("give_up")]));
        let call = fault(device.run(module, "call", line(1, 1), &[0x1230]));
        assert_eq!(
            (&call.kind, lines(&call)),
            (&FaultKind::InvalidFunctionPointer { address: 0x1230 }, vec![marked("call")])
        );
        assert_eq!(fault(device.run(module, "wait_apart", line(1, 64), &[])).kind, FaultKind::Deadlock);
    });
}

#[test]
fn an_unsupported_instruction_matters_only_when_reached() {
    on_each_build(&*BUILDS, |device, module| {
        let (matrix, out) = (device.zeroed(512), device.zeroed(4));
        device.run(module, "transpose_if", line(1, 32), &[0, matrix, out]).unwrap();
        assert_eq!(device.read::<f32>(out, 1), [5.0]);
        let Err(Stop::Unsupported(limit)) = device.run(module, "transpose_if", line(1, 32), &[1, matrix, out]) else {
            panic!()
        };
        assert!(
            limit.what.starts_with("the tensor-core instruction `movmatrix") && limit.kernel == "transpose_if",
            "{limit}"
        );
    });
}

#[test]
fn a_fault_ends_the_blocks_that_wait_for_it() {
    on_each_build(&*BUILDS, |device, module| {
        let fault = fault(device.run(module, "fault_while_awaited", line(8, 32), &[device.zeroed(4), 0]));
        assert_eq!((fault.block, fault.access.unwrap().address), ([3, 0, 0], 0));
    });
}

#[test]
fn an_endless_kernel_can_be_cancelled() {
    on_each_build(&*BUILDS, |device, module| {
        std::thread::scope(|scope| {
            let launch = scope.spawn(|| device.run(module, "spin", line(100, 64), &[device.zeroed(8)]));
            std::thread::sleep(Duration::from_millis(20));
            device.cancel.store(true, Relaxed);
            assert_eq!(launch.join().unwrap(), Err(Stop::Cancelled));
        });
    });
}
