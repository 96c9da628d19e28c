//! Gives the rows of a `T**` their type. Which buffers those are shows only once the table has been saved.

use culprit_diagnose::{Saved, Wanted};
use culprit_report::{Array, Dtype, Summary, npy};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The files are read again, while the program is held. Past this, rows stay bytes.
const MOST_BYTES: u64 = 1 << 30;

#[derive(Default)]
pub struct Rows {
    /// What each row's address is said to lead to.
    types: BTreeMap<u64, (Dtype, u64)>,
    /// The arrays that nothing else has given a type: each one's place among the saved, its address and its file.
    untyped: Vec<(usize, u64, PathBuf)>,
}

impl Rows {
    pub fn note(&mut self, place: usize, wanted: &Wanted, pointers: &[u64], path: &Path) {
        self.types.extend(wanted.rows.iter().flat_map(|layout| pointers.iter().map(|row| (*row, *layout))));
        if wanted.is_untyped {
            self.untyped.push((place, wanted.span().start, path.to_owned()));
        }
    }

    pub fn apply(self, saved: &mut [Saved]) {
        let mut budget = MOST_BYTES;
        for (place, start, path) in self.untyped {
            let array = &mut saved[place].array;
            let Some((_, &layout)) = self.types.range(start..start + array.bytes).next() else { continue };
            let Some(rest) = budget.checked_sub(array.bytes) else { continue };
            budget = rest;
            retype(array, layout, &path);
        }
    }
}

/// Changes nothing unless the new header takes just the old one's room.
fn retype(array: &mut Array, layout: (Dtype, u64), path: &Path) -> Option<()> {
    let (dtype, shape) = Wanted::shape(Some(layout), array.bytes, None);
    let file = culprit_os::files::map(path)?;
    let start = file.len().checked_sub(array.bytes as usize)?;
    let header = Some(npy::header(dtype, &shape, start)).filter(|header| header.len() == start)?;
    culprit_os::files::write_at(&std::fs::File::options().write(true).open(path).ok()?, &header, 0).ok()?;
    (array.dtype, array.shape) = (dtype.name().into(), shape);
    array.summary = Some(Summary::of(dtype, &file[start..], 0));
    Some(())
}
