//! `--for sync`: counts who comes to each barrier and warp operation. `device/sync.h` looks into a wrong count.

use super::CheckPass;
use super::meeting::Barrier;
use super::survey::BarrierPlace;
use crate::Result;
use crate::analysis::variation::{Between, Variation};
use crate::emit::function::Writer;
use crate::ir::code::{Instruction, Operand};
use culprit_check_abi::SyncThread;

/// Of `Party`.
const STATE_BYTES: usize = size_of::<SyncThread>();
/// Each bit of a barrier's code costs one more barrier, so places seven apart share a code.
const CODES: usize = 7;
const WARP_OPERATIONS: [&str; 6] = ["bar", "shfl", "vote", "match", "redux", "elect"];

#[derive(Default)]
pub struct Sync {
    /// No thread of a block can miss a barrier that another comes to.
    are_barriers_uniform: bool,
}

fn state(writer: &mut Writer) -> String {
    writer.start_if_due("sync");
    writer.state_address("sync", STATE_BYTES)
}

fn start(writer: &mut Writer) {
    let (state, serial) = (writer.state_address("sync", STATE_BYTES), writer.first_serial());
    emit!(writer.emitter, "st.local.b64 [{state}], {serial};");
    emit!(writer.emitter, "st.local.b64 [{state}+{}], 0;", std::mem::offset_of!(SyncThread, parted_block));
}

fn block_threads(writer: &mut Writer) -> String {
    let [x, y, z] = ["x", "y", "z"].map(|axis| writer.emitter.value(32, "mov.u32", &format!("%ntid.{axis}")));
    let layer = writer.emitter.value(32, "mul.lo.u32", &format!("{x}, {y}"));
    writer.emitter.value(32, "mul.lo.u32", &format!("{layer}, {z}"))
}

/// The threads vote with each bit of their barrier's code. If all are here, each count is none or all of them. Every
/// thread gets the same counts, so they all take the same way.
fn count_block(writer: &mut Writer, index: usize, barrier: &Barrier) -> Result<()> {
    let (survey, place) = (writer.survey(), BarrierPlace::of(writer.body, index));
    let code = survey.barriers.iter().position(|it| *it == place).unwrap_or_default() % CODES + 1;
    let (threads, mut wrong) = (block_threads(writer), "0".to_owned());
    for bit in 0..=survey.barriers.len().clamp(1, CODES).ilog2() {
        let emitter = &mut writer.emitter;
        let vote = emitter.value(1, "setp.ne.u32", &format!("{}, 0", code >> bit & 1));
        let count = emitter.value(32, "barrier.red.popc.u32", &format!("0, {vote}"));
        let rest = emitter.value(32, "sub.u32", &format!("{threads}, {count}"));
        wrong = emitter.value(32, "mad.lo.u32", &format!("{count}, {rest}, {wrong}"));
    }
    let is_wrong = writer.emitter.value(1, "setp.ne.u32", &format!("{wrong}, 0"));
    writer.rarely(&is_wrong, |writer| {
        let (state, place) = (state(writer), writer.call_place(index));
        let (code, is_aligned) = (code.to_string(), u32::from(barrier.is_aligned).to_string());
        let arguments = [&[(64, &*state)], &[(32, &*code)], &[(32, &*is_aligned)], &place.fields()[..]];
        writer.call_runtime("__culprit_miss_barrier", &arguments, &[]);
        Ok(())
    })
}

fn compare_count(writer: &mut Writer, index: usize, wanted: &Operand) -> Result<()> {
    let (wanted, threads) = (writer.operand(wanted)?, block_threads(writer));
    // A short warp counts in full.
    let most = writer.emitter.offset(32, threads, 31);
    let is_wrong = writer.emitter.value(1, "setp.gt.u32", &format!("{wanted}, {most}"));
    writer.rarely(&is_wrong, |writer| {
        let place = writer.call_place(index);
        writer.call_runtime("__culprit_overcount", &[&[(32, &wanted)], &place.fields()], &[]);
        Ok(())
    })
}

/// Runs what `write` prints unless all 32 lanes are here.
fn if_warp_is_short(writer: &mut Writer, write: impl FnOnce(&mut Writer) -> Result<()>) -> Result<()> {
    let here = writer.lanes_here();
    let is_short = writer.emitter.value(1, "setp.ne.u32", &format!("{here}, -1"));
    writer.rarely(&is_short, write)
}

fn count_warp(writer: &mut Writer, index: usize, instruction: &Instruction, mask: &Operand) -> Result<()> {
    let count = |writer: &mut Writer| {
        let operation = WARP_OPERATIONS.iter().position(|it| *it == instruction.name()).unwrap_or_default().to_string();
        let (state, mask) = (state(writer), writer.operand(mask)?);
        let place = writer.call_place(index);
        let here = writer.lanes_here();
        let arguments = [&[(64, &*state)], &[(32, &*mask)], &[(32, &*here)], &[(32, &*operation)], &place.fields()[..]];
        writer.call_runtime("__culprit_muster", &arguments, &[]);
        Ok(())
    };
    if is_full(writer, mask) { if_warp_is_short(writer, count) } else { count(writer) }
}

fn is_full(writer: &Writer, mask: &Operand) -> bool {
    matches!(writer.constant(mask), Some(mask) if mask as u32 == u32::MAX)
}

impl CheckPass for Sync {
    fn waits_for_tests(&self, _: &Instruction, _: bool) -> bool {
        false
    }

    fn enter(&mut self, writer: &mut Writer) -> Result<()> {
        let survey = writer.survey();
        if writer.whole.code.bodies.len() == 1 && !survey.barriers.is_empty() {
            let (body, blocks) = (writer.body, &writer.liveness.blocks);
            let divergent = Variation::new(body, blocks, Between::Threads).blocks;
            let mut barriers = body.instructions().filter(|(_, it)| it.barrier().is_some());
            self.are_barriers_uniform = barriers.all(|(index, it)| it.guard.is_none() && !divergent[blocks.of(index)]);
        }
        if writer.is_kernel && (survey.has_warp_meetings || !survey.barriers.is_empty()) {
            writer.defer_start("sync", start);
        }
        Ok(())
    }

    fn before(&mut self, writer: &mut Writer, index: usize, instruction: &Instruction) -> Result<()> {
        let (survey, guard) = (writer.survey(), writer.guard(instruction));
        let guard = guard.as_deref();
        let ends_thread = instruction.name() == "exit" || (instruction.name() == "ret" && writer.is_kernel);
        match (instruction.barrier(), instruction.member_mask()) {
            (Some(Barrier { threads: Some(wanted), .. }), _) => {
                writer.only_if(guard, |it| compare_count(it, index, wanted))
            }
            (Some(barrier), _)
                if barrier.number == Some(0) && survey.is_whole(&barrier) && !self.are_barriers_uniform =>
            {
                writer.only_if(guard, |writer| count_block(writer, index, &barrier))
            }
            (_, Some(mask)) => writer.only_if(guard, |writer| {
                writer.outlined(|writer| count_warp(writer, index, instruction, mask).map(|()| None)).map(drop)
            }),
            _ if ends_thread && survey.has_warp_meetings => writer.only_if(guard, |writer| {
                if_warp_is_short(writer, |writer| {
                    let (state, here) = (state(writer), writer.lanes_here());
                    writer.call_runtime("__culprit_leave", &[&[(64, &state)], &[(32, &here)]], &[]);
                    Ok(())
                })
            }),
            _ => Ok(()),
        }
    }
}
