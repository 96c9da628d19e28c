//! A copy or a fill that the driver refused.

use crate::pointers::Target;
use crate::{Diagnoser, FailedCall};
use culprit_journal::event::{Memory, Region, Side, Transfer};
use culprit_report::{Access, Finding, Kind, words};

struct End {
    /// `destination` or `source`.
    role: &'static str,
    /// What the call does there: `writes` or `reads`.
    verb: &'static str,
    region: Region,
    target: Target,
}

impl End {
    fn side(&self) -> Option<Side> {
        match &self.target {
            Target::Host => Some(Side::Host),
            Target::Live(buffer) => match buffer.allocation.memory {
                Memory::Pinned => Some(Side::Host),
                Memory::Managed => self.region.declared,
                _ => Some(Side::Device),
            },
            _ => None,
        }
    }

    /// Pinned memory can be reached from both sides.
    fn is_misplaced(&self) -> bool {
        let pinned = self.target.buffer().is_some_and(|buffer| buffer.allocation.memory == Memory::Pinned);
        !pinned && self.side().zip(self.region.declared).is_some_and(|(real, declared)| real != declared)
    }
}

impl Diagnoser<'_> {
    pub(super) fn invalid_copy(&self, failed: &FailedCall, transfer: &Transfer) -> Finding {
        let name = self.call_name(&failed.origin);
        let end = |role, verb, region: Option<Region>| {
            region.map(|region| End { role, verb, region, target: self.target(region.address, failed.origin.position) })
        };
        let ends = [end("destination", "writes", transfer.destination), end("source", "reads", transfer.source)];
        let ends: Vec<End> = ends.into_iter().flatten().collect();
        let known = ends.iter().find_map(|end| self.dead_end(&name, end)).or_else(|| wrong_direction(&name, &ends));
        let known = known.or_else(|| ends.iter().find_map(|end| self.too_long(&name, end)));
        let reason = super::reason(failed, failed.failure.code.unwrap_or_default());
        let unknown = format!("`{name}` of {} failed{reason}", words::bytes(transfer.bytes));
        let mut finding = known.unwrap_or(Finding::new(Kind::InvalidCopy, unknown)).label("nothing was written");
        let is_all_on_host = ends.iter().all(|end| end.side() == Some(Side::Host));
        for end @ End { role, region, target, .. } in &ends {
            let what = self.describe_target(region.address, target);
            finding = finding.note(format!("the {role}, {}, is {what}", words::address(region.address)));
            if matches!(target, Target::Host) && end.is_misplaced() && is_all_on_host {
                finding = self.name_host_memory(finding, region.address);
            }
        }
        if ends.iter().any(|end| matches!(end.target, Target::Null)) {
            finding.details.notes.extend(self.failed_allocation(failed.origin.position));
        }
        finding
    }

    fn dead_end(&self, name: &str, end: &End) -> Option<Finding> {
        let problem = match &end.target {
            Target::Null => "a null pointer".to_owned(),
            Target::Freed(buffer) => format!("`{}`, which has been freed", self.name(buffer)),
            _ => return None,
        };
        let mut finding = Finding::new(Kind::InvalidCopy, format!("the {} of `{name}` is {problem}", end.role));
        finding.details.buffer = end.target.buffer().map(|buffer| self.describe_buffer(buffer));
        Some(finding)
    }

    fn too_long(&self, name: &str, end: &End) -> Option<Finding> {
        let (buffer, Region { address, span, .. }) = (end.target.buffer()?, end.region);
        let offset = address - buffer.start();
        let excess = span.checked_sub(buffer.end() - address).filter(|excess| *excess > 0)?;
        let [moved, size, excess] = [span, buffer.allocation.bytes, excess].map(|count| words::counted(count, "byte"));
        let from = if offset == 0 { String::new() } else { format!(" from offset {}", words::grouped(offset)) };
        let message = format!("`{name}` {} {moved}{from} of `{}`, which has {size}", end.verb, self.name(buffer));
        let help =
            format!("that is {excess} too many: sizes are in bytes, so check the sizeof here and in the allocation");
        let mut finding = Finding::new(Kind::InvalidCopy, message).help(help);
        finding.details.buffer = Some(self.describe_buffer(buffer));
        finding.details.access = Some(Access { offset: Some(offset as i64), bytes: Some(span), ..Access::default() });
        Some(finding)
    }
}

fn wrong_direction(name: &str, ends: &[End]) -> Option<Finding> {
    let misplaced = ends.iter().find(|end| end.is_misplaced())?;
    let word = |side| if side == Side::Host { "Host" } else { "Device" };
    if let [to, from] = ends
        && let (Some(declared), Some(real)) = (from.region.declared.zip(to.region.declared), from.side().zip(to.side()))
    {
        let [says, goes] =
            [declared, real].map(|(from, to)| format!("from {} to {}", word(from), word(to)).to_lowercase());
        let message = format!("`{name}` has the wrong direction: it says {says}, but its pointers go {goes}");
        let kind = if name.starts_with("cuda") {
            format!("pass cudaMemcpy{}To{} or cudaMemcpyDefault", word(real.0), word(real.1))
        } else {
            "use the call for that direction, or cuMemcpy".into()
        };
        let swap =
            if (real.1, real.0) == declared { "; or swap the pointers, since the destination comes first" } else { "" };
        return Some(Finding::new(Kind::InvalidCopy, message).help(format!("{kind}{swap}")));
    }
    let side = word(misplaced.side()?).to_lowercase();
    let message = format!("the {} of `{name}` is on the {side}, the wrong side for this call", misplaced.role);
    Some(Finding::new(Kind::InvalidCopy, message))
}
