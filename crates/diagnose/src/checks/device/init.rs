//! Reads of memory that nothing wrote.

use super::Reported;
use crate::{Diagnoser, library};
use culprit_check_abi::Owner;
use culprit_report::{Finding, Kind, Site, words};

impl Diagnoser<'_> {
    /// `first` is the first address that nothing wrote.
    pub(super) fn unwritten(
        &self,
        seen: &Reported,
        stack: &[Site],
        first: u64,
        may_be_unused: bool,
    ) -> Option<Finding> {
        // CUB's merge, for one, reads a key ahead in its own tile. Nothing that the user can do would change that.
        // `wmma`'s functions only wrap an instruction, and the memory is their caller's.
        let wraps = |site: &&Site| site.function.as_deref().is_some_and(|name| name.starts_with("nvcuda::wmma::"));
        let is_a_librarys = stack.iter().find(|site| !wraps(site)).is_some_and(|site| {
            site.file.as_deref().is_some_and(library::is_header)
                || site.function.as_deref().and_then(library::of_function).is_some()
        });
        let is_laid_out = is_a_librarys || seen.prebuilt_by.is_some() || seen.site_table.is_tritons;
        if may_be_unused && is_laid_out && seen.bounds().owner() == Owner::Shared {
            return None;
        }
        let block = self.block_referent(seen);
        let is_block = block.is_some();
        let referent = block.or_else(|| self.referent(seen)).filter(|referent| !referent.range.is_empty());
        let (memory, help) = match seen.bounds().owner() {
            Owner::Shared => (
                "shared memory",
                "shared memory starts with leftovers: have the block write each element, and then call __syncthreads()",
            ),
            _ if is_block => (
                "an array",
                "an array that is made by `empty` holds leftovers: make it by `zeros`, or fill it before this line",
            ),
            _ => (
                "a buffer",
                "cudaMalloc does not clear memory: fill it with cudaMemset or a copy, and check that a copy's size is in bytes",
            ),
        };
        let place = super::memory::to(seen, referent.as_ref().map_or(memory, |it| &it.words));
        let what = format!("{place} before anything wrote there");
        let mut finding = self.about(seen, Kind::UninitializedRead, &what, referent.as_ref()).help(help);
        if let Some(into) = first.checked_sub(seen.address()).filter(|into| *into > 0) {
            finding = finding.note(format!("the first {} of the read had been written", words::bytes(into)));
        }
        let doubt = "the kernel may not go on to use the value, and then no harm is done";
        Some(if may_be_unused { finding.note(doubt).warning() } else { finding })
    }
}
