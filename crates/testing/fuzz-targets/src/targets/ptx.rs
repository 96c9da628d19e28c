//! PTX, as the parser, the instrumenter and a replay read it.

use crate::inputs;
use culprit_check_abi::{Check, Checks, Variant};
use culprit_cuda_abi::launch::Shape;
use culprit_instrument::{Options, Program};
use culprit_journal::event::Launch;
use culprit_ptx::Module;
use culprit_replay::code::Code;
use culprit_stream_order::Aim;
use std::sync::LazyLock;

pub const BUFFER: u64 = 0x7000_0000_0000;
/// A fault in a longer text is seldom near anything that matters.
const LONGEST_SEED: usize = 16 << 10;

pub fn syntax(bytes: &[u8]) {
    let text = &*String::from_utf8_lossy(bytes);
    let module = match Module::parse(text) {
        Ok(module) => module,
        Err(error) => return assert!(error.offset as usize <= text.len()),
    };
    let _ = (module.architecture(text), module.file(text, 1), module.string(text, "$L__info_string0", 1));
    module.variables.iter().for_each(|variable| _ = variable.initial_values(text, |_, _| {}));
    for statement in module.functions.iter().flat_map(|function| function.statements(text)) {
        assert!(statement.ok().is_none_or(|statement| !text[statement.span].is_empty()));
    }
    let Some(kernel) = module.functions.iter().find(|function| function.is_kernel) else { return };
    let Ok(code) = Code::new(vec![text.to_owned()], &text[kernel.name]) else { return };
    let _ = (code.needs(), code.variables(), code.texts(Some([1, 0, 0])), code.displacement(3));
}

pub fn every_check() -> Checks {
    use Check::*;
    [Memory, Race, Init, Sync, Nan, Leak, Managed, LivePrintf].into_iter().collect()
}

pub fn instrument(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes).into_owned();
    let _ = culprit_instrument::mend_taichi(&text);
    let Ok(program) = Program::parse(vec![text]) else { return };
    let Some(kernel) = program.kernels().find(|kernel| !kernel.starts_with("__culprit")) else { return };
    let _ = (program.with_function_table(), program.uses_heap(kernel));
    let variant = Variant { kernel: kernel.to_owned(), for_graph: bytes.len().is_multiple_of(3), ..Variant::default() };
    let checks = if bytes.len().is_multiple_of(2) { every_check() } else { [Check::Memory].into_iter().collect() };
    let Ok(_) = program.instrumented(&Options { variant: &variant, checks, is_header: culprit_diagnose::is_header })
    else {
        return;
    };
    let Ok(script) = program.slice(kernel, |_| None) else { return };
    let shape = Shape { grid: [2, 1, 1], block: [2, 1, 1], shared_bytes: 0 };
    let launch = Launch { kernel: 1, shape, arguments: (BUFFER + 4).to_le_bytes().repeat(16) };
    for aim in [None, Some(Aim { buffer: BUFFER..BUFFER + 4096, address: BUFFER + 8 })] {
        script.footprint(&launch, aim);
    }
}

pub fn texts() -> Vec<Vec<u8>> {
    static TEXTS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let engine = ["cooperation", "faults", "language"]
            .map(|name| format!("crates/sim/interpreter/tests/compiled/programs/{name}.cu"));
        let programs = engine.into_iter().chain(["tests/programs/memory/tiles.cu".into()]).filter_map(|source| {
            String::from_utf8(inputs::compiled(&source, &["-ptx", "-std=c++17", "-lineinfo", "-arch=sm_90"])?).ok()
        });
        let committed =
            ["crates/demo/particles.ptx", "crates/inject/interposer/src/checks/probe/probe.ptx"].map(inputs::text);
        let kernels: Vec<String> = programs.chain(committed).flat_map(|text| one_for_each_kernel(&text)).collect();
        kernels.into_iter().filter(|text| text.len() < LONGEST_SEED).chain(instruction_forms()).collect()
    });
    TEXTS.iter().map(|text| text.clone().into_bytes()).collect()
}

/// Each without the other kernels.
fn one_for_each_kernel(text: &str) -> Vec<String> {
    let functions = Module::parse(text).unwrap().functions;
    let kernels: Vec<_> = functions.iter().filter(|function| function.is_kernel).map(|it| it.span).collect();
    let only = |kept| {
        let mut text = text.to_owned();
        for span in kernels.iter().rev().filter(|span| *span != kept) {
            text.replace_range(span.start as usize..span.end as usize, "");
        }
        text.lines().filter(|line| !line.is_empty() && !line.starts_with("//")).flat_map(|it| [it, "\n"]).collect()
    };
    kernels.iter().map(only).collect()
}

/// The forms that the engine's differential test knows, some in each kernel.
fn instruction_forms() -> Vec<String> {
    let recording = inputs::text("crates/sim/interpreter/tests/differential/recording.tsv");
    let forms: Vec<&str> = recording.lines().filter_map(|line| Some(line.split_once('\t')?.0)).collect();
    let declare = |kind, size| {
        let names = ["a", "b", "c", "d", "r", "s", "t", "u"].map(|letter| format!("{letter}{size}"));
        format!(".reg .{kind} {};\n", names.join(", "))
    };
    let registers = [declare("b64", "64"), declare("b32", "32"), declare("b16", "16"), declare("pred", "p")].concat();
    let kernel = |forms: &[&str]| {
        let body: String = forms.iter().map(|form| format!("{{ {form}; }}\n")).collect();
        format!(
            ".version 8.7\n.target sm_90\n.address_size 64\n.entry forms(.param .u64 buffer) {{\n{registers}\
             .reg .b64 cell; .reg .b32 slot, lane; .shared .align 16 .b8 slots[64]; .local .align 16 .b8 frame[64];\n\
             ld.param.u64 cell, [buffer]; mov.u32 slot, slots; mov.u32 lane, %laneid; mov.u32 a32, %tid.x;\n\
             {body}st.global.u64 [cell], r64; st.global.u32 [cell+8], r32; st.global.u16 [cell+12], r16;\n}}\n"
        )
    };
    forms.chunks(24).map(kernel).collect()
}
