//! How much stack the functions of a recursive kernel take. Only its machine code tells.

use super::architecture;
use crate::invocation::Invocation;
use crate::process::Process;
use crate::record::images::{Image, Source};
use culprit_check_abi::Variant;
use culprit_cuda_abi::Call;
use culprit_journal::instrumenter::{Answer, RequestKind};

const PTX_INPUT: u64 = 1;

/// Empty where no machine code can be had.
pub fn of(process: &Process, source: &Source, variant: &Variant) -> Vec<(String, u32)> {
    let ask = |source: &Source| process.instrumenter.ask(source, architecture(), RequestKind::Frames(variant.clone()));
    let answer = match ask(source) {
        Answer::Ptx(ptx) => compile(ptx).map(|cubin| ask(&vec![cubin])),
        answer => Some(answer),
    };
    if let Some(Answer::Frames(frames)) = answer { frames } else { Vec::new() }
}

/// The machine code that the driver makes of a module that has only PTX.
fn compile(mut ptx: String) -> Option<Image> {
    let call = |call, given: &[u64]| {
        let mut words = [0; 16];
        words[..given.len()].copy_from_slice(given);
        // SAFETY: each use below follows `cuda.h`, with pointers to locals.
        unsafe { Invocation::new(call, words, [0.0; 2]) }.finish().is_ok()
    };
    ptx.push('\0');
    let (mut linker, mut start, mut bytes) = (0u64, std::ptr::null::<u8>(), 0usize);
    call(Call::cuLinkCreate_v2, &[0, 0, 0, &raw mut linker as u64]).then_some(())?;
    let input = [linker, PTX_INPUT, ptx.as_ptr() as u64, ptx.len() as u64, c"".as_ptr() as u64];
    let is_linked = call(Call::cuLinkAddData_v2, &input)
        && call(Call::cuLinkComplete, &[linker, &raw mut start as u64, &raw mut bytes as u64]);
    // SAFETY: the linker owns that many bytes until it is destroyed.
    let cubin = is_linked.then(|| Image::Copied(unsafe { std::slice::from_raw_parts(start, bytes) }.into()));
    call(Call::cuLinkDestroy, &[linker]);
    cubin
}
