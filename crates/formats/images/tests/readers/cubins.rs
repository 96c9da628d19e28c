//! Line tables, parameters and machine code, on every architecture, optimised and with `-G`.

use crate::support::{KERNELS, builds, line_of, optimised_builds};
use culprit_dump_synth::{first_global_load, first_global_store};
use culprit_images::cubin::{Cubin, Parameter};
use culprit_images::sass::{AccessKind, Code, MemoryAccess, Space};

/// Each memory instruction of a kernel, with its origin.
fn accesses(cubin: &Cubin<'_>, kernel: &str) -> Vec<(MemoryAccess, Option<u32>)> {
    let (function, layout) = (cubin.function(kernel).unwrap(), cubin.parameters(kernel).unwrap());
    let code = Code::around(cubin, function.address).unwrap();
    let addresses = (0..function.code.len() as u64).step_by(16).map(|offset| function.address + offset);
    addresses.filter_map(|address| Some((code.access(address)?, code.origin(address, &layout)))).collect()
}

#[test]
fn lines_follow_inlining() {
    for build in optimised_builds() {
        let cubin = Cubin::parse(&build.cubin).unwrap();
        assert_eq!(cubin.architecture().sm, build.sm);
        let start = cubin.function("nested").unwrap().address;
        let frames = cubin.frames(start + first_global_load(&build.cubin, "nested").unwrap().offset);
        let chain: Vec<_> = frames.iter().map(|frame| (frame.function.as_str(), frame.line, frame.inlined)).collect();
        let line = |marker| line_of(KERNELS, marker);
        let expected = [
            ("_Z5innerPKfi", line("inner"), true),
            ("_Z5outerPKfi", line("outer"), true),
            ("nested", line("nested"), false),
        ];
        assert_eq!(chain, expected, "{}", build.name);
        assert!(frames.iter().all(|frame| frame.file.as_ref().unwrap().ends_with("programs/kernels.cu")));
    }
}

#[test]
fn each_kernel_has_its_own_lines() {
    for build in builds() {
        let cubin = Cubin::parse(&build.cubin).unwrap();
        for (kernel, marker) in [("scatter", "scatter"), ("nested", "after_nested")] {
            let store = first_global_store(&build.cubin, kernel).unwrap();
            let frames = cubin.frames(cubin.function(kernel).unwrap().address + store.offset);
            let chain: Vec<_> = frames.iter().map(|frame| (frame.function.as_str(), frame.line)).collect();
            assert_eq!(chain, [(kernel, line_of(KERNELS, marker))], "{}", build.name);
        }
    }
}

#[test]
fn parameters_are_laid_out_as_in_c() {
    for build in builds() {
        let cubin = Cubin::parse(&build.cubin).unwrap();
        let expected = [Parameter { offset: 0, size: 1 }, Parameter { offset: 8, size: 16 }];
        assert_eq!(cubin.parameters("member").unwrap().parameters, expected, "{}", build.name);
        assert_eq!(cubin.parameters("_Z7descendi"), None);
    }
}

#[test]
fn a_write_is_traced_to_its_parameter() {
    let cases = [
        ("scatter", 0, 4),
        ("nested", 16, 4),
        ("wide_index", 8, 8),
        ("bytes", 0, 1),
        ("strided", 8, 4),
        ("walk", 8, 2),
    ];
    let optimised_cases = [("direct", 8, 16), ("count", 8, 4), ("member", 16, 4)];
    for build in builds() {
        let cubin = Cubin::parse(&build.cubin).unwrap();
        for &(kernel, origin, bytes) in cases.iter().chain(optimised_cases.iter().filter(|_| !build.is_debug)) {
            let mut writes = accesses(&cubin, kernel);
            writes.retain(|(access, _)| access.kind != AccessKind::Read);
            assert!(!writes.is_empty());
            for (access, found) in writes {
                assert_eq!((found, access.bytes), (Some(origin), bytes), "{kernel} on {}", build.name);
            }
        }
    }
}

#[test]
fn a_doubtful_origin_is_not_given() {
    for build in builds() {
        let cubin = Cubin::parse(&build.cubin).unwrap();
        for kernel in ["byte_offset", "rows", "loaded_plus_offset", "either", "ping_pong", "variable"] {
            let mut writes = accesses(&cubin, kernel);
            writes.retain(|(access, _)| access.kind == AccessKind::Write);
            let origins: Vec<_> = writes.into_iter().map(|(_, origin)| origin).collect();
            assert_eq!(origins, [None], "{kernel} on {}", build.name);
        }
    }
}

#[test]
fn spaces_and_widths_are_decoded() {
    use AccessKind::{Read, Write};
    for build in optimised_builds() {
        let found = accesses(&Cubin::parse(&build.cubin).unwrap(), "spaces");
        let expected = [
            (Write, Space::Local, 2),
            (Read, Space::Local, 2),
            (Write, Space::Shared, 8),
            (Read, Space::Shared, 8),
            (Read, Space::Constant, 4),
        ];
        for wanted in expected {
            let is_wanted = |(access, origin): &(MemoryAccess, Option<u32>)| {
                (access.kind, access.space, access.bytes) == wanted && origin.is_none()
            };
            assert!(found.iter().any(is_wanted), "{wanted:?} on {}", build.name);
        }
    }
}

#[test]
fn asynchronous_copies_and_atomics_with_results_are_decoded() {
    for build in optimised_builds() {
        let cubin = Cubin::parse(&build.cubin).unwrap();
        for (kernel, kind) in [("staged", AccessKind::Read), ("ticket", AccessKind::Atomic)] {
            let (access, origin) =
                accesses(&cubin, kernel).into_iter().find(|(access, _)| access.space == Space::Global).unwrap();
            assert_eq!((access.kind, access.bytes, origin), (kind, 8, Some(8)), "{kernel} on {}", build.name);
        }
    }
}
