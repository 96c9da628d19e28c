//! An allocation that did not fit, and who holds the memory.

use crate::process_state::{Buffer, Origin};
use crate::{Diagnoser, FailedCall};
use culprit_cuda_abi::Role;
use culprit_cuda_abi::types::Ordinal;
use culprit_explain::advice;
use culprit_journal::event::{Device, Memory, Position};
use culprit_report::words::{bytes, counted};
use culprit_report::{Finding, Kind, Remark, Topic};
use std::collections::HashMap;

const HOLDERS_SHOWN: usize = 5;

impl Diagnoser<'_> {
    pub(super) fn out_of_memory(&self, failed: &FailedCall, asked: u64, free: u64, total: u64) -> Finding {
        let name = self.call_name(&failed.origin);
        let on_host =
            failed.origin.call.is_some_and(|call| matches!(call.role(), Role::AllocHost | Role::RegisterHost));
        let mut message = match asked {
            0 => format!("`{name}` ran out of memory"),
            _ if on_host => format!("`{name}` could not pin {} of host memory", bytes(asked)),
            _ => format!("`{name}` could not allocate {}", bytes(asked)),
        };
        if total != 0 && !on_host {
            message += &format!(": {} of the card's {} are free", bytes(free), bytes(total));
        }
        let mut finding = Finding::new(Kind::OutOfMemory, message);
        let (held, notes) = self.holders(failed.failure.device, on_host);
        finding.details.notes.set(notes);
        let device = failed.failure.device.and_then(|device| self.state.device(device)).filter(|_| !on_host);
        let (held_by_others, others) = self.other_holders(device);
        finding.details.notes.extend(&others);
        let unexplained = total.saturating_sub(free).saturating_sub(held);
        if others.is_empty() && !on_host && unexplained > 0 {
            let rest = bytes(unexplained);
            finding =
                finding.note(format!("the other {rest} in use belong to the driver, memory pools or other processes"));
        }
        finding.help(if asked as i64 <= -1 {
            format!("that size is {} as a signed number: look for a negative or overflowed count", asked as i64)
        } else if total != 0 && asked > total && !on_host {
            "that is more than the whole card has: check how the size is computed, or split the work".into()
        } else if held_by_others + free >= asked && !others.is_empty() {
            "it would fit without the other processes: stop them, or use another card".into()
        } else {
            advice("too-much-memory", &[]).fix
        })
    }

    /// This process's live bytes, and notes on them by the line that allocated them.
    pub(crate) fn holders(&self, device: Option<Ordinal>, on_host: bool) -> (u64, Vec<String>) {
        let buffers = &self.state.buffers;
        let counts = |buffer: &&Buffer| match buffer.allocation.memory {
            Memory::Imported | Memory::Variable => false,
            Memory::Pinned => on_host,
            _ => !on_host && device.is_none_or(|device| device == buffer.allocation.device),
        };
        let all = buffers.live().filter(counts).map(|buffer| buffer.allocation.bytes).sum();
        // An allocator that tells of its blocks knows better whose they are. One that is only counted does not.
        let is_followed = !buffers.has_found_blocks();
        let whole = buffers.live().filter(|buffer| !(is_followed && buffer.is_cut_up));
        let blocks = buffers.blocks().filter(|block| is_followed && block.freed.is_none());
        let mut by_stack: HashMap<_, (&Origin, u64, u64)> = HashMap::new();
        for buffer in whole.chain(blocks).filter(counts) {
            let holder = by_stack.entry(buffer.allocated.stack_id()).or_insert((&buffer.allocated, 0, 0));
            (holder.1, holder.2) = (holder.1 + buffer.allocation.bytes, holder.2 + 1);
        }
        let mut by_site: HashMap<String, (u64, u64)> = HashMap::new();
        for (origin, held, count) in by_stack.into_values() {
            let holder = by_site.entry(self.by(origin)).or_default();
            *holder = (holder.0 + held, holder.1 + count);
        }
        let mut holders: Vec<_> = by_site.into_iter().map(|(site, (held, count))| (held, count, site)).collect();
        holders.sort_unstable_by(|a, b| b.cmp(a));
        let describe = |(held, count, site): &(u64, u64, String)| {
            format!("{} in {}, allocated {site}", bytes(*held), counted(*count, "buffer"))
        };
        let heading = std::iter::once(format!("this process holds {}", bytes(all)));
        (all, heading.chain(holders.iter().take(HOLDERS_SHOWN).map(describe)).collect())
    }

    /// The bytes that other processes hold on the card, and notes on those that hold the most.
    pub(crate) fn other_holders(&self, device: Option<&Device>) -> (u64, Vec<String>) {
        let mut others = device.map(|device| self.environment.other_users(device)).unwrap_or_default();
        others.sort_by_key(|user| std::cmp::Reverse(user.bytes));
        let note = |user: &crate::GpuUser| {
            let name = user.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
            format!("another process, {}{name}, holds {}", user.pid, bytes(user.bytes))
        };
        (others.iter().map(|user| user.bytes).sum(), others.iter().take(HOLDERS_SHOWN).map(note).collect())
    }

    /// A note on the allocation that failed before `time`, which may be where a null pointer came from.
    pub(crate) fn failed_allocation(&self, time: Position) -> Option<Remark> {
        let origin = self.state.failed_allocation.as_ref().filter(|origin| origin.position < time)?;
        let call = self.call(origin, None, "").describe();
        Some(Topic::HostCode.says(format!("an allocation failed earlier, and may have left it null: {call}")))
    }
}
