//! `vprintf`.

use crate::code::{LANES, Op, Step, each_lane};
use crate::machine::{Context, Via, Warp};
use culprit_os::printf::{self, Arguments, LIMIT};

pub fn run(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    let mut results = [u64::MAX; LANES];
    for lane in each_lane(warp.registers.mask) {
        let [format, next] = [1, 2].map(|slot| warp.registers.get(op.slots[slot], lane));
        if format == 0 {
            continue;
        }
        let Some(format) = context.string(warp, op, lane, format, LIMIT) else { return Step::LEAVE };
        let mut call = Call { warp, op, context, lane, next, taken: 0 };
        let Some(text) = printf::format(&format, &mut call) else { return Step::LEAVE };
        results[lane] = call.taken;
        context.grid.host.print(&text);
    }
    warp.registers.set_each(op.slots[0], &results);
    Step::NEXT
}

/// One thread's call. Its methods give `None` once they have recorded a fault.
struct Call<'a, 'b> {
    warp: &'a mut Warp,
    op: &'a Op,
    context: &'a mut Context<'b>,
    lane: usize,
    /// Where the arguments go on. Each is aligned to its size.
    next: u64,
    taken: u64,
}

impl Arguments for Call<'_, '_> {
    /// A missing argument prints as garbage on a GPU and does not fault.
    fn number(&mut self, bytes: u32) -> Option<u64> {
        if self.next == 0 {
            return Some(0);
        }
        let address = self.next.wrapping_add(u64::from(bytes) - 1) & u64::from(bytes).wrapping_neg();
        (self.next, self.taken) = (address.wrapping_add(bytes.into()), self.taken + 1);
        self.context.read(self.warp, self.op, self.lane, (Via::Generic, address), bytes).map(|value| value as u64)
    }

    fn text(&mut self, limit: usize) -> Option<Vec<u8>> {
        let address = self.number(8)?;
        self.context.string(self.warp, self.op, self.lane, address, limit)
    }
}
