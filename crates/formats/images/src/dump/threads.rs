//! Which threads of the faulting warps made the access, and at which addresses.

use super::sections::{Kind, Sections};
use super::sites::{FaultingWarp, Site};
use super::{Dim3, Exception, LaneAddress, MAX_ADDRESSES};
use crate::sass::{Code, MemoryAccess, Registers};
use std::collections::HashMap;

#[derive(Default)]
pub(super) struct Candidates {
    /// The first warp's.
    pub threads: Vec<Dim3>,
    pub certain: Option<Dim3>,
    pub count: usize,
    pub addresses: Vec<LaneAddress>,
}

pub(super) fn find(sections: &Sections, site: &Site, code: Option<&Code>, block_dim: Option<Dim3>) -> Candidates {
    let (Some(first), Some(pc)) = (site.warps.first(), site.place.pc) else { return Candidates::default() };
    let mut candidates = Candidates {
        threads: first.threads.iter().map(|thread| thread.index).collect(),
        count: site.warps.iter().map(|hit| hit.threads.len()).sum(),
        ..Candidates::default()
    };
    // Only the threads that failed an assertion go on to report it.
    if matches!(site.place.exception, Exception::Assertion) || block_dim == Some([1; 3]) {
        candidates.certain = candidates.threads.first().copied();
    }
    let Some((code, access)) = code.and_then(|code| Some((code, code.access(pc)?))) else { return candidates };
    let mut survives = HashMap::new();
    let mut first_is_known = false;
    for (position, hit) in site.warps.iter().enumerate() {
        if candidates.addresses.len() + hit.threads.len() > MAX_ADDRESSES {
            break;
        }
        let mut survive_to = |stopped| *survives.entry(stopped).or_insert_with(|| code.operands_survive(pc, stopped));
        let intact = hit.threads.iter().all(|thread| survive_to(thread.pc));
        let Some(addresses) = intact.then(|| addresses(sections, hit, &access)).flatten() else { continue };
        candidates.count -= hit.threads.len() - addresses.len();
        if position == 0 {
            first_is_known = true;
            candidates.threads = addresses.iter().map(|lane| lane.thread).collect();
            let is_misaligned = |lane: &&LaneAddress| !lane.address.is_multiple_of(access.bytes.into());
            let misaligned =
                addresses.iter().find(is_misaligned).filter(|_| site.place.exception == Exception::Misaligned);
            candidates.certain = candidates.certain.or(misaligned.map(|lane| lane.thread));
        }
        candidates.addresses.extend(addresses);
    }
    // A lone thread may merely be left over after the faulting one branched away or exited.
    if let [only] = candidates.threads[..]
        && (first_is_known || !access.is_guarded())
        && first.threads.iter().all(|thread| code.threads_stay_together(pc, thread.pc))
    {
        candidates.certain = Some(only);
    }
    candidates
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
            let address = access.address(&registers)?;
            addresses.push(LaneAddress { block: hit.warp.block, thread: thread.index, address });
        }
    }
    Some(addresses).filter(|addresses| !addresses.is_empty())
}
