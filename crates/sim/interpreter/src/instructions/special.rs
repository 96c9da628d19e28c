//! Special registers. A block is a cluster of its own, as it is on a GPU when a launch asks for no clusters.

use super::control::effect;
use super::formula::{lanes, scalar};
use super::moves;
use crate::address::{GROUP_SCRATCH, RESERVED_SHARED};
use crate::code::{Bank, BlockRow, Class, LANES, Op, Step, ThreadRow};
use crate::decode::{Decoder, Home, Limit, Lowered, Value};
use crate::machine::{Context, Hint, Warp};
use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

/// An H100's, in MHz.
const CLOCK_RATE: u128 = 1980;

pub fn thread_row(d: &mut Decoder, row: ThreadRow, axis: u16) -> Value {
    d.graph.value(Class::Narrow, Home::Fixed(Bank::Thread, row as u16 + axis))
}

fn block_row(d: &mut Decoder, row: BlockRow, axis: u16) -> Value {
    d.graph.value(Class::Narrow, Home::Fixed(Bank::Block, row as u16 + axis))
}

pub fn register(d: &mut Decoder, full_name: &str) -> Lowered<Value> {
    let unknown = || Limit::Feature(format!("the register `{full_name}`"));
    let (name, axis) = match full_name[1..].split_once('.') {
        None => (&full_name[1..], 0),
        Some((name, axis)) => (name, ["x", "y", "z"].iter().position(|&each| each == axis).ok_or_else(unknown)? as u16),
    };
    Ok(match name {
        "tid" => thread_row(d, ThreadRow::Index, axis),
        "laneid" => thread_row(d, ThreadRow::Lane, 0),
        "warpid" => thread_row(d, ThreadRow::Warp, 0),
        "ntid" => block_row(d, BlockRow::Extent, axis),
        "ctaid" | "clusterid" => block_row(d, BlockRow::Index, axis),
        "nctaid" | "nclusterid" => block_row(d, BlockRow::GridExtent, axis),
        "smid" => block_row(d, BlockRow::Multiprocessor, 0),
        "nsmid" => block_row(d, BlockRow::Multiprocessors, 0),
        "gridid" => block_row(d, BlockRow::GridId, 0),
        "dynamic_smem_size" => block_row(d, BlockRow::DynamicShared, 0),
        "total_smem_size" => block_row(d, BlockRow::TotalShared, 0),
        "aggr_smem_size" => {
            let own = block_row(d, BlockRow::TotalShared, 0);
            moves::displace(d, own, RESERVED_SHARED.into())
        }
        "envreg1" => block_row(d, BlockRow::WorkspaceHigh, 0),
        "envreg2" => block_row(d, BlockRow::WorkspaceLow, 0),
        "nwarpid" => d.narrow(64),
        "cluster_nctaid" | "cluster_nctarank" => d.narrow(1),
        "cluster_ctaid" | "cluster_ctarank" | "current_graph_exec" => d.narrow(0),
        "is_explicit_cluster" => d.constant(Class::Predicate, 0),
        "reserved_smem_offset_begin" | "reserved_smem_offset_0" => d.narrow(0),
        "reserved_smem_offset_1" => d.narrow(GROUP_SCRATCH.start as u32),
        "reserved_smem_offset_end" | "reserved_smem_offset_cap" => d.narrow(RESERVED_SHARED),
        "lanemask_eq" => lane_mask(d, 0b010),
        "lanemask_lt" => lane_mask(d, 0b001),
        "lanemask_le" => lane_mask(d, 0b011),
        "lanemask_gt" => lane_mask(d, 0b100),
        "lanemask_ge" => lane_mask(d, 0b110),
        "clock" | "clock64" | "clock_hi" | "globaltimer" | "globaltimer_lo" | "globaltimer_hi" => {
            let action = effect(read_time).mode(name.starts_with("clock").into());
            let time = d.compute(action, Class::Wide, &[]);
            let upper_word = scalar(Class::Narrow, |[time, ..], _| time >> 32);
            if name.ends_with("_hi") { d.apply(upper_word, &[time]) } else { time }
        }
        _ if name.starts_with("envreg") || name.starts_with("pm") => d.narrow(0),
        _ => return Err(unknown()),
    })
}

/// The bits of `sides` stand for the lanes below, the lane itself, and those above.
fn lane_mask(d: &mut Decoder, sides: u32) -> Value {
    let formula = lanes!(sides, |lane: u32| -> u32 {
        let (own, side) = (1u32 << (lane & 31), |bit: u32| 0u32.wrapping_sub(sides >> bit & 1));
        (own - 1) & side(0) | own & side(1) | !(own | (own - 1)) & side(2)
    });
    let lane = thread_row(d, ThreadRow::Lane, 0);
    d.apply(formula.mode(sides), &[lane])
}

/// Both clocks follow real time, so a kernel that waits for one takes as long as it would on a GPU.
fn read_time(warp: &mut Warp, op: &Op, _: &mut Context) -> Step {
    static ORIGIN: LazyLock<(Instant, u128)> =
        LazyLock::new(|| (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos()));
    let nanoseconds = ORIGIN.0.elapsed().as_nanos();
    let time = if op.mode == 1 { nanoseconds * CLOCK_RATE / 1000 } else { ORIGIN.1 + nanoseconds };
    warp.registers.set_each(op.slots[0], &[time as u64; LANES]);
    warp.poll(Hint::Strong);
    Step::NEXT
}
