//! Threads that did not all come to a barrier or a warp operation.

use super::Reported;
use crate::Diagnoser;
use culprit_check_abi::DivergenceKind::*;
use culprit_check_abi::{Divergence, Problem};
use culprit_report::{Finding, Kind};

const MASK_FIRST: &str = "work the mask out before the branch, with __ballot_sync and the branch's own condition";

/// Such as `lanes 0-3, 8`.
fn lanes(mask: u32) -> String {
    let all: Vec<u32> = (0..32).filter(|lane| mask >> lane & 1 != 0).collect();
    let spell = |run: &[u32]| if let [first, .., last] = run { format!("{first}-{last}") } else { run[0].to_string() };
    let runs: Vec<String> = all.chunk_by(|a, b| a + 1 == *b).map(spell).collect();
    format!("lane{} {}", if all.len() == 1 { "" } else { "s" }, runs.join(", "))
}

impl Diagnoser<'_> {
    pub(super) fn divergence(&self, seen: &Reported, divergence: Divergence) -> Option<Finding> {
        let (Divergence { kind, numbers, site }, subject) = (divergence, &seen.subject);
        let about = |message: String| Finding::new(Kind::BarrierDivergence, message);
        let mismatch = about(format!("a warp mask in {subject} does not match the lanes that arrive"));
        let elsewhere = || self.at_line(seen, site);
        let finding = match (kind, numbers) {
            (OtherBarrier, [came, threads]) => about(format!("only part of a block reaches a barrier in {subject}"))
                .label(format!("{came} of {threads} threads came here"))
                .note(format!("others went to another barrier{}, and each took the other for its own", elsewhere()))
                .help("move the barrier out of the branch or loop, or make its condition the same for the whole block"),
            (ExitedBlock, [came, threads]) => {
                let help =
                    "if the others have work to do before it, guard their accesses and let them reach the barrier too";
                about(format!("part of a block has exited before a barrier in {subject}"))
                    .label(format!("{came} of {threads} threads came here"))
                    .note("this is only a warning: a barrier does not wait for threads that have exited")
                    .help(help)
            }
            (CountTooLarge, [wanted, threads]) => {
                about(format!("a barrier in {subject} waits for more threads than its block has"))
                    .label(format!("it waits for {wanted} threads"))
                    .note(format!("the block has {threads}"))
                    .help("launch larger blocks, or give the barrier the number of threads that use it")
            }
            (OutsideMask, [mask, lane]) => mismatch
                .label(format!("the mask {mask:#010x} leaves out lane {lane}, which came here"))
                .note("each lane that makes the call must be in the mask")
                .help(MASK_FIRST),
            (OtherMask, [mask, other]) => mismatch
                .label(format!("the mask is {mask:#010x}"))
                .note(format!("one of its lanes came with the mask {other:#010x}"))
                .help("give all the lanes of a mask that same mask"),
            (OtherOperation, [mask, others]) => mismatch
                .label(format!("the mask is {mask:#010x}"))
                .note(format!("{} went to another kind of warp operation{}", lanes(others), elsewhere()))
                .help(MASK_FIRST),
            (Absent, [mask, absent]) => mismatch
                .label(format!("the mask is {mask:#010x}"))
                .note(format!("{} did not come, and had not exited: a GPU may wait for ever", lanes(absent)))
                .help(MASK_FIRST),
            // Machine code need not keep a mask that only leaves out lanes which have exited.
            (ExitedWarp, [u32::MAX, _]) if seen.site_table.is_lifted => return None,
            (ExitedWarp, [mask, exited]) => about(format!("a warp mask in {subject} names lanes that have exited"))
                .label(format!("the mask is {mask:#010x}, and {} exited", lanes(exited)))
                .note("this is only a warning: nothing waits for them, but a shuffle from one gets an undefined value")
                .help(MASK_FIRST),
        };
        Some(match kind {
            _ if seen.report.problem == Problem::Divergence => finding,
            OtherBarrier => {
                finding.warning().note("this is only a warning: PTX lets `barrier.sync` be met from several places")
            }
            _ => finding.warning(),
        })
    }
}
