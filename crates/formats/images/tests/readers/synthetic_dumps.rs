//! Faults that no real sample shows, written by `culprit-dump-synth`.

use crate::support::{Build, KERNELS, builds, line_of, optimised_builds};
use culprit_dump_synth::{
    Crash, Grid, STACK_LIMIT, Thread, Warp, exception, first_global_load, first_global_store, instruction_offsets,
};
use culprit_images::cubin::Cubin;
use culprit_images::dump::{Dump, Exception, Fault, LaneAddress, MAX_ADDRESSES};

const ADDRESS: u64 = 0x7f12_3456_7800;
const CALL_OUT: u16 = 0x143;
const TRAP: u16 = 0x15c;
const STORE_LOCAL: u16 = 0x187;

fn only_fault(crash: &Crash) -> Fault {
    let [fault] = <[Fault; 1]>::try_from(Dump::parse(&crash.to_bytes()).unwrap().faults()).unwrap();
    fault
}

fn running(build: &Build, kernel: &str, offset: u64, exception: u32, registers: Vec<u32>) -> Crash {
    Crash {
        grid: Some(Grid { id: 7, grid_dim: [4, 1, 1], block_dim: [64, 1, 1], parameters: Some(vec![1, 2, 3]) }),
        warps: vec![Warp::one_thread([3, 0, 0], [9, 0, 0], registers)],
        ..Crash::new(&build.cubin, kernel, offset, exception)
    }
}

fn wild_store(build: &Build, kernel: &str) -> Crash {
    let store = first_global_store(&build.cubin, kernel).unwrap();
    running(build, kernel, store.offset, exception::ILLEGAL_ADDRESS, store.registers_for(ADDRESS))
}

fn failed_assertion(build: &Build, which: usize) -> Crash {
    running(
        build,
        "checked",
        instruction_offsets(&build.cubin, "checked", &[CALL_OUT])[which],
        exception::ASSERT,
        Vec::new(),
    )
}

#[test]
fn a_store_is_read_back_in_old_and_new_formats() {
    for (build, oldest_format) in builds().iter().flat_map(|build| [(build, false), (build, true)]) {
        let fault = only_fault(&Crash { oldest_format, ..wild_store(build, "wide_index") });
        assert_eq!((fault.kernel.as_deref(), fault.thread), (Some("wide_index"), Some([9, 0, 0])), "{}", build.name);
        assert_eq!(fault.grid.unwrap().parameter_bytes, Some(vec![1, 2, 3]));
        let access = fault.access.unwrap();
        assert_eq!(
            access.addresses,
            [LaneAddress { block: [3, 0, 0], thread: [9, 0, 0], address: ADDRESS }],
            "{}",
            build.name
        );
        assert_eq!(access.origin, Some(8));
    }
}

#[test]
fn a_warp_that_inherited_the_error_is_not_blamed() {
    for build in optimised_builds() {
        let mut crash = wild_store(build, "wide_index");
        // It has only just started, so it cannot have made the store.
        crash.warps[0].stopped_at = Some(0);
        let fault = only_fault(&crash);
        assert_eq!(
            (fault.kernel.as_deref(), fault.block, fault.grid),
            (Some("wide_index"), None, None),
            "{}",
            build.name
        );
    }
}

#[test]
fn the_kernel_is_found_without_warps_or_grids() {
    for build in builds() {
        let fault = only_fault(&Crash { warps: Vec::new(), grid: None, ..wild_store(build, "scatter") });
        assert_eq!(
            (fault.kernel.as_deref(), fault.frames[0].line),
            (Some("scatter"), line_of(KERNELS, "scatter")),
            "{}",
            build.name
        );
    }
}

#[test]
fn a_separate_device_function_is_traced_to_its_only_kernel() {
    for build in builds().iter().filter(|build| build.is_debug) {
        let fault = only_fault(&Crash::new(&build.cubin, "_Z7descendi", 0, exception::OUT_OF_RANGE_ADDRESS));
        assert_eq!((fault.kernel.as_deref(), fault.frames[0].function.as_str()), (Some("recurse"), "_Z7descendi"));
    }
}

#[test]
fn registers_in_a_loop_are_not_trusted() {
    for build in builds() {
        assert_eq!(only_fault(&wild_store(build, "ping_pong")).access.unwrap().addresses, [], "{}", build.name);
    }
}

#[test]
fn registers_that_were_overwritten_are_not_trusted() {
    for build in builds().iter().filter(|build| build.is_debug) {
        let load = first_global_load(&build.cubin, "scatter").unwrap();
        let mut crash = running(build, "scatter", load.offset, exception::ILLEGAL_ADDRESS, load.registers_for(ADDRESS));
        crash.warps[0].stopped_at = Some(first_global_store(&build.cubin, "scatter").unwrap().offset);
        assert_eq!(only_fault(&crash).access.unwrap().addresses, [], "{}", build.name);
    }
}

#[test]
fn misalignment_singles_out_a_thread() {
    for build in optimised_builds() {
        let store = first_global_store(&build.cubin, "scatter").unwrap();
        let thread =
            |x| Thread { index: [x, 0, 0], registers: store.registers_for(ADDRESS + u64::from(x == 7)), predicates: 0 };
        let mut crash = wild_store(build, "scatter");
        crash.warps[0].threads = (0..32).map(thread).collect();
        assert_eq!(only_fault(&crash).thread, None);
        crash.exception = exception::MISALIGNED_ADDRESS;
        assert_eq!(only_fault(&crash).thread, Some([7, 0, 0]), "{}", build.name);
    }
}

#[test]
fn each_assertion_has_its_own_arguments() {
    let cases = [("index[threadIdx.x] >= 0", "first_assert"), ("index[threadIdx.x] < n", "second_assert")];
    for build in builds() {
        for (which, (text, marker)) in cases.into_iter().enumerate() {
            let fault = only_fault(&failed_assertion(build, which));
            let assertion = fault.assertion.unwrap();
            assert_eq!(
                (assertion.text.as_deref(), assertion.line),
                (Some(text), line_of(KERNELS, marker)),
                "{}",
                build.name
            );
            assert_eq!(fault.frames[0].line, assertion.line);
        }
    }
}

#[test]
fn strings_of_one_length_are_not_guessed_between() {
    for build in optimised_builds() {
        let call = instruction_offsets(&build.cubin, "twins", &[CALL_OUT])[0];
        let assertion = only_fault(&running(build, "twins", call, exception::ASSERT, Vec::new())).assertion.unwrap();
        assert_eq!((assertion.text, assertion.line.is_some()), (None, true), "{}", build.name);
    }
}

#[test]
fn a_trap_is_told_from_an_illegal_instruction() {
    for build in optimised_builds() {
        let trap = instruction_offsets(&build.cubin, "trapping", &[TRAP])[0];
        let at = |offset| {
            only_fault(&running(build, "trapping", offset, exception::ILLEGAL_INSTRUCTION, Vec::new())).exception
        };
        assert_eq!((at(trap), at(0)), (Exception::Trap, Exception::IllegalInstruction), "{}", build.name);
    }
}

#[test]
fn only_a_low_stack_pointer_is_a_stack_overflow() {
    for build in optimised_builds() {
        let cubin = Cubin::parse(&build.cubin).unwrap();
        let start = cubin.function("recurse").unwrap().address;
        let stores = instruction_offsets(&build.cubin, "recurse", &[STORE_LOCAL]);
        let store = *stores
            .iter()
            .find(|&&offset| cubin.frames(start + offset)[0].line == line_of(KERNELS, "descend"))
            .unwrap();
        let with =
            |pointer| only_fault(&running(build, "recurse", store, exception::OUT_OF_RANGE_ADDRESS, vec![0, pointer]));
        assert_eq!((with(STACK_LIMIT - 16).stack_overflow, with(STACK_LIMIT).stack_overflow), (true, false));
        assert_eq!(with(STACK_LIMIT).frames[0].function, "_Z7descendi");
    }
}

#[test]
fn a_full_device_is_one_fault() {
    let Some(build) = optimised_builds().last() else { return };
    let mut crash = wild_store(build, "scatter");
    let threads = vec![crash.warps[0].threads[0].clone(); 32];
    crash.warps =
        (0..1024).rev().map(|x| Warp { block: [x, 0, 0], threads: threads.clone(), ..Warp::default() }).collect();
    let fault = only_fault(&crash);
    assert_eq!((fault.warps, fault.threads, fault.block), (1024, 1024 * 32, Some([0, 0, 0])));
    assert_eq!(fault.access.unwrap().addresses.len(), MAX_ADDRESSES);
}

#[test]
fn a_read_spans_adjacent_regions_only() {
    let Some(build) = builds().first() else { return };
    let memory = vec![(0x1004, vec![5, 6]), (0x1000, vec![1, 2, 3, 4]), (0x1007, vec![8])];
    let bytes = Crash { memory, ..wild_store(build, "scatter") }.to_bytes();
    let dump = Dump::parse(&bytes).unwrap();
    assert_eq!(dump.read(0x1002, 3).as_deref(), Some(&[3, 4, 5][..]));
    assert_eq!((dump.read(0x1002, 5), dump.read(0xfff, 1)), (None, None));
}

#[test]
fn a_dump_cut_inside_its_index_still_gives_the_fault() {
    let Some(build) = builds().first() else { return };
    let bytes = wild_store(build, "scatter").to_bytes();
    let dump = Dump::parse(&bytes[..bytes.len() - 5 * 64]).unwrap();
    assert_eq!(dump.damage(), ["the file is truncated: its last 5 sections are lost"]);
    let fault = dump.faults().remove(0);
    assert_eq!((fault.kernel.as_deref(), fault.access.unwrap().addresses), (Some("scatter"), vec![]));
}

#[test]
fn the_site_with_more_warps_comes_first() {
    let Some(build) = builds().first() else { return };
    let mut crash = failed_assertion(build, 0);
    let second = Warp { stopped_at: Some(failed_assertion(build, 1).error_offset + 16), ..crash.warps[0].clone() };
    crash.warps.extend([second.clone(), second]);
    let faults = Dump::parse(&crash.to_bytes()).unwrap().faults();
    let sites: Vec<_> = faults.iter().map(|fault| (fault.frames[0].line, fault.warps)).collect();
    assert_eq!(sites, [(line_of(KERNELS, "second_assert"), 2), (line_of(KERNELS, "first_assert"), 1)]);
}

#[test]
fn faults_that_share_a_huge_launch_do_not_fill_the_memory() {
    let Some(build) = builds().iter().find(|build| build.is_debug) else { return };
    let mut crash = failed_assertion(build, 0);
    // Each warp stops somewhere else, and so is a fault of its own.
    let warp = |number: u64| Warp { stopped_at: Some(number << 20), ..crash.warps[0].clone() };
    crash.warps = (1..=40).map(warp).collect();
    let count = |crash: &Crash| Dump::parse(&crash.to_bytes()).unwrap().faults().len();
    assert_eq!(count(&crash), 40);
    crash.grid.as_mut().unwrap().parameters = Some(vec![0; 8 << 20]);
    assert_eq!(count(&crash), 8);
}
