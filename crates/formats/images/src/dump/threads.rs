//! Which threads of the faulting warps made the access, and at which addresses.

use super::sections::{Kind, Sections};
use super::sites::{FaultingWarp, Site};
use super::{Dim3, Exception, LaneAddress, MAX_ADDRESSES};
use crate::sass::{Code, MemoryAccess, Registers};
use std::collections::HashMap;

#[derive(Default)]
pub(super) struct Suspects {
    /// The first warp's.
    pub candidates: Vec<Dim3>,
    pub certain: Option<Dim3>,
    pub count: usize,
    pub addresses: Vec<LaneAddress>,
}

pub(super) fn suspects(
    sections: &Sections<'_>,
    site: &Site<'_>,
    code: Option<&Code<'_, '_>>,
    block_dim: Option<Dim3>,
) -> Suspects {
    let (Some(first), Some(pc)) = (site.warps.first(), site.place.pc) else { return Suspects::default() };
    let mut suspects = Suspects {
        candidates: first.threads.iter().map(|thread| thread.index).collect(),
        count: site.warps.iter().map(|hit| hit.threads.len()).sum(),
        ..Suspects::default()
    };
    // Only the threads that failed an assertion go on to report it.
    if matches!(site.place.exception, Exception::Assertion) || block_dim == Some([1; 3]) {
        suspects.certain = suspects.candidates.first().copied();
    }
    let Some((code, access)) = code.and_then(|code| Some((code, code.access(pc)?))) else { return suspects };
    let mut survives = HashMap::new();
    let mut first_is_known = false;
    for (position, hit) in site.warps.iter().enumerate() {
        if suspects.addresses.len() + hit.threads.len() > MAX_ADDRESSES {
            break;
        }
        let intact = hit
            .threads
            .iter()
            .all(|thread| *survives.entry(thread.pc).or_insert_with(|| code.operands_survive(pc, thread.pc)));
        let Some(addresses) = intact.then(|| addresses(sections, hit, &access)).flatten() else { continue };
        suspects.count -= hit.threads.len() - addresses.len();
        if position == 0 {
            first_is_known = true;
            suspects.candidates = addresses.iter().map(|lane| lane.thread).collect();
            let is_misaligned = |lane: &&LaneAddress| !lane.address.is_multiple_of(access.bytes.into());
            let misaligned =
                addresses.iter().find(is_misaligned).filter(|_| site.place.exception == Exception::Misaligned);
            suspects.certain = suspects.certain.or(misaligned.map(|lane| lane.thread));
        }
        suspects.addresses.extend(addresses);
    }
    // A lone thread may be a bystander, left over after the guilty one branched away or exited.
    if let [only] = suspects.candidates[..]
        && (first_is_known || !access.is_guarded())
        && first.threads.iter().all(|thread| code.threads_stay_together(pc, thread.pc))
    {
        suspects.certain = Some(only);
    }
    suspects
}

/// `None` if a register is missing, or if no thread that is left made the access.
fn addresses(sections: &Sections<'_>, hit: &FaultingWarp<'_>, access: &MemoryAccess) -> Option<Vec<LaneAddress>> {
    let mut registers =
        Registers { uniform: sections.words(hit.warp.entry, Kind::UniformRegisters), ..Registers::default() };
    let mut addresses = Vec::new();
    for thread in &hit.threads {
        registers.general = sections.words(thread.entry, Kind::Registers);
        registers.predicates = sections.words(thread.entry, Kind::Predicates);
        if access.runs(&registers)? {
            addresses.push(LaneAddress {
                block: hit.warp.block,
                thread: thread.index,
                address: access.address(&registers)?,
            });
        }
    }
    Some(addresses).filter(|addresses| !addresses.is_empty())
}
