//! Which buffers a snapshot should hold, and what a row of snapshots shows.

use crate::process_state::{Buffer, Node, Origin, ProcessState};
use culprit_cuda_abi::launch::Parameter;
use culprit_cuda_abi::types::Address;
use culprit_images::signature::{self, Class, Element, Number};
use culprit_journal::event::{Allocation, Launch, Memory, Position};
use culprit_report::{Array, Change, Finding, Snapshot};
use std::collections::HashSet;

/// When not all buffers fit, those that these many last launches were given come first.
const RECENT_LAUNCHES: usize = 256;
/// How many times its earlier size a value must be to count as far out of range.
const FAR: f64 = 1000.0;
const CHANGES_MENTIONED: usize = 4;

/// An allocation to copy.
#[derive(Clone)]
pub struct Portion {
    pub buffer: u64,
    pub allocation: Allocation,
    /// What it holds, if a kernel has said.
    pub number: Option<Number>,
}

/// The process waits before or after a launch that `--save-at` may mean.
pub struct Pause {
    pub(crate) node: Node,
    pub number: u64,
    pub after: bool,
}

impl Pause {
    pub fn thread(&self) -> u32 {
        self.node.origin.thread
    }

    /// The kernel's mangled name, and its short one.
    pub fn names(&self) -> (&str, String) {
        (&self.node.kernel.name, self.node.kernel.short_name())
    }
}

/// An array of pointers that a launch can follow.
pub struct Table {
    pub address: Address,
    row: signature::Parameter,
}

impl Table {
    fn new(address: Address, pointer: &signature::Parameter) -> Option<Self> {
        let is_table = matches!(pointer.class, Class::Pointer { to: Element::Pointer, .. });
        Some(Self { address, row: pointer.pointee().filter(|_| is_table)? })
    }
}

fn portion(buffer: &Buffer) -> Option<Portion> {
    let number = match buffer.element {
        Some(Element::Number(number) | Element::Vector(number, _) | Element::Complex(number)) => Some(number),
        _ => None,
    };
    // A graph's memory comes and goes with its launches, and imported memory is another's to change.
    let is_readable =
        !matches!(buffer.allocation.memory, Memory::Graph | Memory::Imported) && buffer.allocation.bytes > 0;
    is_readable.then(|| Portion { buffer: buffer.number, allocation: buffer.allocation.clone(), number })
}

impl ProcessState {
    pub(crate) fn pause(&mut self, launch: Launch, number: u64, after: bool, origin: Origin) {
        let (thread, mut node) = (origin.thread, self.work.node(launch, origin));
        self.annotations.labels.apply(&mut node, thread);
        self.pauses.push(Pause { node, number, after });
    }

    pub fn take_pauses(&mut self) -> Vec<Pause> {
        std::mem::take(&mut self.pauses)
    }

    /// The launch that followed this pause, unless the driver refused it.
    pub fn launch_after(&self, before: &Pause) -> Option<Position> {
        let later = self.work.queued().rev().take_while(|work| work.origin.position > before.node.origin.position);
        later.filter(|work| work.origin.thread == before.thread()).last().map(|work| work.origin.position)
    }

    /// Every live buffer, the most useful first.
    pub fn portions(&self) -> Vec<Portion> {
        let nodes = self.work.queued().rev().flat_map(|work| work.nodes()).take(RECENT_LAUNCHES);
        let mut used: Vec<Address> = nodes.flat_map(|node| node.launch.words()).collect();
        used.sort_unstable();
        let is_used = |it: &Allocation| {
            used.get(used.partition_point(|word| *word < it.address)).is_some_and(|word| word - it.address < it.bytes)
        };
        let mut portions: Vec<Portion> = self.buffers.live().filter_map(portion).collect();
        portions.sort_by_cached_key(|portion| (!is_used(&portion.allocation), portion.allocation.bytes));
        portions
    }

    /// The buffers that the paused launch can reach as far as its arguments tell, and the tables that lead to more.
    pub fn reach(&self, pause: &Pause) -> (Vec<Portion>, Vec<Table>) {
        let (node, kernel) = (&pause.node, &pause.node.kernel);
        let mut portions = self.portions_at(node.launch.words());
        // A struct may hold pointers to anything, and so may the memory that it points to.
        let is_opaque = |(index, parameter): (usize, &Parameter)| match kernel.class(index) {
            Some(Class::Pointer { to, .. }) => matches!(to, Element::Unknown | Element::Void),
            Some(Class::Scalar(_)) => false,
            _ => parameter.bytes as usize > size_of::<Address>(),
        };
        if kernel.parameters.iter().enumerate().any(is_opaque) {
            portions.extend(self.portions());
        }
        let table = |(index, parameter)| Table::new(node.pointer(index)?, parameter);
        (portions, kernel.signature.iter().enumerate().filter_map(table).collect())
    }

    /// The buffers that a table's rows lie in, which take their type from it, and the rows that are tables too.
    pub fn follow(&mut self, table: &Table, rows: &[Address]) -> (Vec<Portion>, Vec<Table>) {
        if let Class::Pointer { to, .. } = table.row.class {
            rows.iter().for_each(|row| self.buffers.learn_element(*row, to));
        }
        let tables = rows.iter().filter_map(|row| Table::new(*row, &table.row));
        (self.portions_at(rows.iter().copied()), tables.collect())
    }

    fn portions_at(&self, addresses: impl Iterator<Item = Address>) -> Vec<Portion> {
        let mut seen = HashSet::new();
        let buffers = addresses.filter_map(|address| self.buffers.live_at(address)).filter(|it| seen.insert(it.number));
        buffers.flat_map(|buffer| self.buffers.run_of(buffer)).filter_map(portion).collect()
    }
}

/// Says when each array went bad. `snapshots` are oldest first, and `last` are the arrays at the failure.
pub fn mention_changes(finding: &mut Finding, snapshots: &[Snapshot], last: &[Array]) {
    let mut moments: Vec<(Option<&Snapshot>, &[Array])> =
        snapshots.iter().map(|it| (Some(it), &it.arrays[..])).collect();
    moments.push((None, last));
    let mut seen = HashSet::new();
    let names =
        moments.iter().flat_map(|(_, arrays)| *arrays).map(|array| &array.name).filter(|name| seen.insert(*name));
    let indexed: Vec<std::collections::HashMap<_, _>> =
        moments.iter().map(|(_, arrays)| arrays.iter().map(|array| (&array.name, array)).collect()).collect();
    let mut changes = Vec::new();
    for name in names {
        let series = indexed.iter().enumerate().filter_map(|(moment, arrays)| Some((moment, *arrays.get(name)?)));
        // A buffer may get its type late, and its bytes' range says nothing of its numbers'.
        let dtype = series.clone().next_back().map(|(_, array)| &array.dtype);
        let (places, series): (Vec<usize>, Vec<&Array>) = series.filter(|(_, it)| Some(&it.dtype) == dtype).unzip();
        let growth = first_growth(&series).map(|(at, what)| (at, "range", what));
        let bad = first_bad(&series).map(|(at, what)| (at, "non-finite", what));
        for (at, kind, what) in growth.into_iter().chain(bad) {
            let (Some(before), after) = (moments[places[at - 1]].0, moments[places[at]].0) else { continue };
            let then =
                after.map_or("at the end".into(), |after| format!("in snapshot {} ({})", after.name, after.when));
            let note =
                format!("`{name}` {} in snapshot {} ({}), and {} {then}", what.0, before.name, before.when, what.1);
            let snapshot = after.map(|after| after.name.clone());
            let change = Change { array: name.clone(), what: kind.into(), last_good: before.name.clone(), snapshot };
            changes.push((places[at], change, note));
        }
    }
    changes.sort_by_key(|(moment, ..)| *moment);
    finding.details.notes.extend(changes.iter().take(CHANGES_MENTIONED).map(|(.., note)| note.clone()));
    finding.details.changes.retain(|change| change.last_good.is_empty());
    finding.details.changes.extend(changes.into_iter().map(|(_, change, _)| change));
}

/// Where the NaN or Inf that the array ends with began, with words for before and after.
fn first_bad(series: &[&Array]) -> Option<(usize, (String, String))> {
    let at = series.iter().rposition(|array| array.non_finite().is_none())? + 1;
    Some((at, ("held no NaN or Inf".into(), series.get(at)?.non_finite()?)))
}

/// Where the array's values first left their earlier range by far.
fn first_growth(series: &[&Array]) -> Option<(usize, (String, String))> {
    // Bytes are often structs, and 64-bit words pointers.
    let size = |array: &Array| {
        let summary = array.summary.as_ref().filter(|_| !matches!(array.dtype.as_str(), "uint8" | "uint64"))?;
        let ends = [&summary.min, &summary.max].into_iter().flatten().filter_map(|extreme| extreme.value.as_f64());
        ends.max_by(|a, b| a.abs().total_cmp(&b.abs()))
    };
    let mut earlier = 0f64;
    for (at, value) in series.iter().enumerate().filter_map(|(at, array)| Some((at, size(array)?))) {
        // An array of zeroes has not been used yet, and has no range.
        if earlier > 0.0 && value.abs() > FAR * earlier {
            return Some((at, (format!("had stayed within ±{earlier:.3e}"), format!("reached {value:.3e}"))));
        }
        earlier = earlier.max(value.abs());
    }
    None
}
