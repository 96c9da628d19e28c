//! Core dumps, fatbins, cubins with their line tables, host objects and mangled names.

use crate::inputs;
use culprit_diagnose::Environment;
use culprit_dump_synth::{Crash, Grid, Warp, exception, first_global_store, instruction_offsets};
use culprit_images::cubin::Cubin;
use culprit_images::dump::{Dump, MAX_ADDRESSES};
use culprit_images::host::HostObject;
use culprit_images::sass::Code;
use culprit_images::{fatbin, signature};
use std::io::Write;
use std::sync::LazyLock;

const KERNELS: &str = "crates/formats/images/tests/programs/kernels.cu";
const LAUNCH: &str = "crates/formats/images/tests/programs/launch.cu";
const INSTRUCTION_BYTES: usize = 16;
const CALL_OUT: u16 = 0x143;

pub struct Nowhere;

impl Environment for Nowhere {}

pub fn dump(bytes: &[u8]) {
    let Ok(dump) = Dump::parse(bytes) else { return };
    let (faults, memory) = (dump.faults(), dump.memory());
    for fault in &faults {
        assert!(fault.device < dump.devices().len());
        assert!(fault.thread.is_none_or(|thread| fault.candidate_threads.contains(&thread)));
        assert!(fault.access.as_ref().is_none_or(|access| access.addresses.len() <= MAX_ADDRESSES));
    }
    assert!(memory.is_sorted_by_key(|region| region.address));
    let pieces = culprit_diagnose::dump_pieces(&faults, &memory, &Nowhere);
    assert!(pieces.iter().map(|piece| piece.bytes.len()).sum::<usize>() <= bytes.len());
    super::show_findings(culprit_diagnose::dump_findings(&faults, &Nowhere));
}

pub fn dumps() -> Vec<Vec<u8>> {
    let mut dumps = vec![inputs::saved("", ".core")];
    for cubin in cubins() {
        let crash = |kernel, offset, exception, registers| Crash {
            grid: Some(Grid { id: 7, grid_dim: [4, 1, 1], block_dim: [64, 1, 1], parameters: Some(vec![16; 24]) }),
            warps: vec![Warp::one_thread([3, 0, 0], [9, 0, 0], registers)],
            memory: vec![(0x1010_1010_1010_1000, vec![1; 64])],
            ..Crash::new(&cubin, kernel, offset, exception)
        };
        let store = first_global_store(&cubin, "strided").unwrap();
        let call = instruction_offsets(&cubin, "checked", &[CALL_OUT])[1];
        dumps.push(crash("strided", store.offset, exception::ILLEGAL_ADDRESS, store.registers_for(1 << 40)).to_bytes());
        dumps.push(crash("checked", call, exception::ASSERT, Vec::new()).to_bytes());
    }
    for name in ["/assert", "/stack", "/load"] {
        for packed in inputs::recorded("CULPRIT_TEST_CORES", &format!("{name}.core.xz")) {
            let mut dump = Vec::new();
            lzma_rs::xz_decompress(&mut packed.as_slice(), &mut dump).unwrap();
            dumps.push(dump);
        }
    }
    dumps
}

pub fn fatbin(bytes: &[u8]) {
    for entry in fatbin::entries(bytes).unwrap_or_default() {
        let _ = (entry.runs_on(90), entry.oldest_driver(), entry.build());
        assert!(entry.contents().unwrap_or_default().len() as u64 <= fatbin::MAX_PLAIN_BYTES);
    }
}

pub fn fatbins() -> Vec<Vec<u8>> {
    let packed = |mode| inputs::compiled(LAUNCH, &["-fatbin", "-arch=sm_80", &format!("--compress-mode={mode}")]);
    let bare = b"/* a */ // b\n.version 8.0\n.target sm_90a, debug\n".to_vec();
    ["speed", "size"].into_iter().filter_map(packed).chain([bare]).collect()
}

pub fn cubin(bytes: &[u8]) {
    let Ok(cubin) = Cubin::parse(bytes) else { return };
    // Each function takes an analysis, and a dump asks for few.
    for function in cubin.functions().iter().take(64) {
        let layout = cubin.parameters(function.name).unwrap_or_default();
        let offsets = (0..function.code.len()).step_by(INSTRUCTION_BYTES);
        let addresses = offsets.map(|offset| function.address.wrapping_add(offset as u64));
        for address in addresses.clone().step_by(7).take(8) {
            assert!(cubin.frames(address).last().is_none_or(|frame| !frame.inlined));
        }
        let Some(code) = Code::around(&cubin, function.address) else { continue };
        let Some(access) = addresses.rev().find(|&address| code.access(address).is_some()) else { continue };
        assert!(code.origin(access, &layout).is_none_or(|origin| origin % 8 == 0));
    }
}

pub fn cubins() -> Vec<Vec<u8>> {
    static CUBINS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
        let builds = [["-arch=sm_75", "-G"], ["-arch=sm_90", "-lineinfo"], ["-arch=sm_120", "-lineinfo"]];
        builds.into_iter().filter_map(|[target, lines]| inputs::compiled(KERNELS, &["-cubin", target, lines])).collect()
    });
    CUBINS.clone()
}

pub fn host(bytes: &[u8]) {
    assert!(fatbin::in_host_file(bytes).unwrap_or_default().len() <= bytes.len() / 16);
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let Ok(object) = HostObject::open(file.path()) else { return };
    for address in (0x1000..0x2000).step_by(37) {
        assert!(object.frames(address).last().is_none_or(|frame| !frame.inlined));
        assert!(object.call_ordinal(address).is_none_or(|it| (1..=it.of).contains(&it.number)));
    }
}

pub fn hosts() -> Vec<Vec<u8>> {
    Vec::from_iter(inputs::compiled(LAUNCH, &["-g", "-shared", "-cudart=none", "-Xcompiler=-fPIC"]))
}

pub fn name(bytes: &[u8]) {
    let name = String::from_utf8_lossy(bytes);
    assert!(name.is_empty() || !signature::demangle(&name).is_empty());
    assert!(signature::short_name(&name).len() <= name.len().max(1 << 16));
    assert!(signature::parameters(&name).into_iter().flatten().all(|parameter| !parameter.text.is_empty()));
}

pub fn names() -> Vec<Vec<u8>> {
    let names: [&[u8]; 3] = [
        b"_ZN2ns12_GLOBAL__N_15applyIdZ4mainEUliiE_EEvPT_T0_PKN3c107complexIdEEP6float3",
        b"__nv_static_20__1a2b_4_a_cu_x__Z4fillPPfRKiPFvvEPA4_h",
        b"_ZN8__main__4stepB2v1B4cw51E5ArrayIfLi1E1C7mutable7alignedE",
    ];
    names.map(<[u8]>::to_vec).into()
}
