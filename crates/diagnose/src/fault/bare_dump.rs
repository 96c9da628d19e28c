//! A core dump that comes with no journal.

use super::{DumpEvidence, Incident, inventory};
use crate::{Diagnoser, Environment, Memo, ProcessState};
use culprit_images::dump::{Fault, Region};
use culprit_report::{Array, Dtype, Finding, words};

/// An array in a dump.
pub struct Piece<'a> {
    pub array: Array,
    pub dtype: Dtype,
    pub bytes: &'a [u8],
}

fn diagnose_dump<T>(faults: &[Fault], environment: &dyn Environment, ask: impl FnOnce(Diagnoser, &Incident) -> T) -> T {
    let incident = Incident { dump: DumpEvidence::Faults(faults.to_vec()), ..Incident::default() };
    ask(Diagnoser { state: &ProcessState::default(), environment, memo: &Memo::default() }, &incident)
}

pub fn dump_findings(faults: &[Fault], environment: &dyn Environment) -> Vec<Finding> {
    if faults.is_empty() {
        Vec::new()
    } else {
        diagnose_dump(faults, environment, |diagnoser, incident| diagnoser.fault(incident, &[]))
    }
}

/// The dump's memory as arrays. A dump has the driver's blocks, not the program's allocations, so a block is cut
/// where an argument of the faulting launch points into it, and the piece takes that argument's name and type. It runs
/// to the next cut, and so may include other buffers.
pub fn dump_pieces<'a>(faults: &[Fault], regions: &[Region<'a>], environment: &dyn Environment) -> Vec<Piece<'a>> {
    let mut cuts = diagnose_dump(faults, environment, |diagnoser, incident| {
        let stack = diagnoser.device_stack(faults.first());
        let suspects = diagnoser.suspects(incident, faults.first(), stack.last());
        let pointers = suspects.iter().flat_map(|suspect| &suspect.pointers);
        let typed = pointers.filter_map(|pointer| {
            let layout = inventory::layout(pointer.element()?);
            Some((pointer.address, pointer.label.replace('`', "").replace(' ', "_"), layout))
        });
        typed.collect::<Vec<_>>()
    });
    cuts.sort_by_key(|(address, ..)| std::cmp::Reverse(*address));

    let (mut pieces, mut unnamed) = (Vec::new(), Vec::new());
    for region in regions {
        let mut rest = region.bytes;
        for (address, name, layout) in &cuts {
            if let Some(at) = address.checked_sub(region.address).filter(|at| *at < rest.len() as u64) {
                let (before, bytes) = rest.split_at(at as usize);
                pieces.push(piece(name.clone(), *address, *layout, bytes));
                rest = before;
            }
        }
        if !rest.is_empty() {
            unnamed.push(piece(format!("memory_{}", words::address(region.address)), region.address, None, rest));
        }
    }
    pieces.append(&mut unnamed);
    pieces
}

fn piece(name: String, address: u64, layout: Option<(Dtype, u64)>, bytes: &[u8]) -> Piece<'_> {
    let (length, address) = (bytes.len() as u64, words::address(address));
    let (dtype, shape) = crate::Wanted::shape(layout, length, None);
    let array = Array { name, dtype: dtype.name().into(), shape, bytes: length, address, ..Array::default() };
    Piece { array, dtype, bytes }
}
