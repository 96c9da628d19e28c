//! Dumps that driver 580 wrote on an H100. The expected values are cuda-gdb's, or come from the faulting source.

use crate::support::real_dump;
use culprit_images::dump::{Dump, Exception, Fault};
use culprit_images::sass::{AccessKind, Space};
use culprit_images::{Error, signature};

/// Checks what every dump should say, and returns its only fault.
fn fault(name: &str, kernel: &str, exception: Exception, line: Option<u32>) -> Option<Fault> {
    let bytes = real_dump(name)?;
    let dump = Dump::parse(&bytes).unwrap();
    assert_eq!(dump.damage(), [""; 0]);
    let [device] = dump.devices() else { panic!("{:?}", dump.devices()) };
    assert_eq!((device.name.contains("H100"), device.sm_major, device.sm_minor), (true, 9, 0));
    let [fault] = <[Fault; 1]>::try_from(dump.faults()).unwrap();
    assert_eq!(signature::short_name(fault.kernel.as_ref().unwrap()), kernel);
    assert_eq!((fault.exception, fault.frames[0].line, fault.pc_is_exact), (exception, line, true));
    assert_eq!(fault.stack_overflow, name == "stack");
    Some(fault)
}

fn stack(fault: &Fault) -> Vec<String> {
    let frames = fault.frames.iter();
    frames
        .map(|frame| {
            format!(
                "{}:{}{}",
                signature::short_name(&frame.function),
                frame.line.unwrap(),
                if frame.inlined { " inlined" } else { "" }
            )
        })
        .collect()
}

#[test]
fn a_load_that_overwrote_its_address_gives_only_the_origin() {
    let Some(fault) = fault("load", "gather", Exception::InvalidAddressSpace, Some(48)) else { return };
    assert_eq!(stack(&fault), ["lookup:48 inlined", "gather:51"]);
    assert_eq!((fault.block, fault.thread), (Some([3, 0, 0]), None));
    assert!(fault.candidate_threads.contains(&[777 % 256, 0, 0]));
    let access = fault.access.unwrap();
    assert_eq!((access.kind, access.bytes, access.origin, access.addresses), (AccessKind::Read, 4, Some(0), vec![]));
}

#[test]
fn a_store_gives_each_threads_address() {
    let Some(fault) = fault("host", "fill", Exception::IllegalAddress, Some(12)) else { return };
    let (grid, access) = (fault.grid.unwrap(), fault.access.unwrap());
    assert_eq!((grid.grid_dim, grid.block_dim), ([4, 1, 1], [256, 1, 1]));
    assert_eq!((access.kind, access.space, access.origin), (AccessKind::Write, Space::Global, Some(0)));
    let pointer = u64::from_le_bytes(*grid.parameter_bytes.unwrap().first_chunk().unwrap());
    assert_eq!(access.addresses.len(), fault.warps * 32);
    for lane in access.addresses {
        assert_eq!(lane.address, pointer + 4 * u64::from(lane.block[0] * 256 + lane.thread[0]));
    }
}

#[test]
fn an_assertion_gives_its_arguments_and_thread() {
    let Some(fault) = fault("assert", "require_small", Exception::Assertion, Some(23)) else { return };
    assert_eq!((fault.block, fault.thread, fault.threads), (Some([3, 0, 0]), Some([9, 0, 0]), 1));
    let assertion = fault.assertion.unwrap();
    assert_eq!(assertion.text.as_deref(), Some("index[i] < n"));
    assert_eq!((assertion.file.as_deref(), assertion.line), (Some("faults.cu"), Some(23)));
    assert_eq!(assertion.function.as_deref(), Some("void require_small(const int *, int)"));
}

#[test]
fn an_assertion_needs_no_line_tables() {
    let kernel = "at::native::(anonymous namespace)::indexSelectSmallIndex";
    let Some(fault) = fault("embedding", kernel, Exception::Assertion, None) else { return };
    assert_eq!(signature::parameters(&fault.kernel.unwrap()).unwrap().len(), fault.parameters.len());
    let assertion = fault.assertion.unwrap();
    assert_eq!(assertion.text.as_deref(), Some("srcIndex < srcSelectDimSize"));
    assert!(assertion.file.unwrap().ends_with("Indexing.cu"));
    assert_eq!(assertion.function.as_deref(), Some("indexSelectSmallIndex"));
    assert!(assertion.line.is_some());
}

#[test]
fn a_stack_overflow_gives_every_frame() {
    let Some(fault) = fault("stack", "recurse", Exception::OutOfRange, Some(33)) else { return };
    assert_eq!(stack(&fault), ["descend:33", "descend:34", "descend:34", "descend:34", "descend:34", "recurse:36"]);
}

#[test]
fn a_pointer_from_malloc_has_no_origin() {
    let Some(fault) = fault("heap", "leak", Exception::IllegalAddress, Some(39)) else { return };
    assert_eq!(fault.access.unwrap().origin, None);
}

#[test]
fn an_error_pc_alone_gives_kernel_line_and_origin() {
    let Some(fault) = fault("far", "scatter", Exception::IllegalAddress, Some(16)) else { return };
    assert_eq!((fault.warps, fault.block, fault.grid), (0, None, None));
    assert_eq!(fault.access.unwrap().origin, Some(0));
}

#[test]
fn triton_gives_its_python_line() {
    let Some(fault) = fault("triton_far", "gather", Exception::IllegalAddress, Some(119)) else { return };
    assert!(fault.frames[0].file.as_ref().unwrap().ends_with("frameworks.py"));
    assert_eq!(fault.access.unwrap().origin, Some(0));
}

#[test]
fn taichi_gives_its_kernel_and_block() {
    let kernel = "bin_particles_c80_0_kernel_0_range_for";
    let Some(fault) = fault("taichi", kernel, Exception::IllegalAddress, None) else { return };
    let access = fault.access.unwrap();
    assert_eq!((fault.block, access.kind, access.origin), (Some([6, 0, 0]), AccessKind::Atomic, None));
    assert_eq!(access.addresses, []);
}

#[test]
fn memory_holds_the_programs_buffer() {
    let Some(bytes) = real_dump("with_memory") else { return };
    let dump = Dump::parse(&bytes).unwrap();
    assert_eq!(dump.faults()[0].frames[0].line, Some(12));
    let expected: Vec<u8> = (0..1000u16).flat_map(|i| (f32::from(i) / 2.0).to_le_bytes()).collect();
    let region = dump.memory().into_iter().find(|region| region.bytes.starts_with(&expected)).unwrap();
    assert_eq!(dump.read(region.address, 4000).unwrap(), expected);
}

#[test]
fn a_dump_without_its_index_is_truncated() {
    let Some(bytes) = real_dump("truncated") else { return };
    assert!(matches!(Dump::parse(&bytes), Err(Error::Truncated { have: 68_672, .. })));
}
