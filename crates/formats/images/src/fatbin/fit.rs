//! Where an entry's code can run, and how it was built.

use super::{Entry, Kind};
use crate::Error;
use crate::cubin::Cubin;
use crate::elf::Elf;

/// How nvcc and ptxas name their version, in a PTX file's first comment and in a newer cubin's notes.
const RELEASE: &[u8] = b"Cuda compilation tools, release ";

/// What only an entry's contents show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Build {
    /// The linker adds to every program a fatbin with no kernels.
    pub has_kernels: bool,
    /// Whether it was built with `-lineinfo` or `-G`.
    pub has_line_tables: bool,
    /// The major and minor version of the toolkit that built it.
    pub toolkit: Option<(u32, u32)>,
}

impl Entry<'_> {
    /// Whether a GPU of architecture `sm` can run it, given a driver that is new enough.
    pub fn runs_on(&self, sm: u32) -> bool {
        let own = self.architecture.sm;
        match (self.kind, self.architecture.suffix) {
            (_, Some('a')) => own == sm,
            (Kind::Ptx, None) => own <= sm,
            _ => own <= sm && own / 10 == sm / 10,
        }
    }

    /// The oldest CUDA version whose driver can compile it, if it is PTX.
    pub fn oldest_driver(&self) -> Option<(u32, u32)> {
        Some(match self.ptx_version? {
            // CUDA 12.6 brought no new version of PTX.
            (8, minor @ 6..) => (12, minor + 1),
            (major @ 7.., minor) => (major.saturating_add(4), minor),
            (6, minor @ 3..) => (10, minor - 3),
            _ => (9, 0),
        })
    }

    /// Unpacks the entry.
    pub fn build(&self) -> Result<Build, Error> {
        let contents = self.contents()?;
        let find = |text: &[u8]| memchr::memmem::find(&contents, text);
        let toolkit = find(RELEASE).and_then(|at| {
            let mut parts = contents[at + RELEASE.len()..].split(|byte| !byte.is_ascii_digit());
            let mut number = || str::from_utf8(parts.next()?).ok()?.parse().ok();
            number().zip(number())
        });
        let (has_kernels, has_line_tables) = match self.kind {
            Kind::Ptx => (find(b".entry").is_some(), find(b".loc\t").or(find(b".loc ")).is_some()),
            Kind::Cubin => (
                Cubin::parse(&contents)?.functions().iter().any(|function| function.is_kernel),
                Elf::parse(&contents)?.named(".debug_line").is_some_and(|section| !section.data.is_empty()),
            ),
        };
        Ok(Build { has_kernels, has_line_tables, toolkit })
    }
}

#[cfg(test)]
mod tests {
    use crate::fatbin::entries;

    #[test]
    fn ptx_runs_on_later_gpus_unless_it_is_tied_to_one() {
        let gpus = |target: &str| {
            let text = format!(".version 8.7\n.target {target}\n");
            let entry = entries(text.as_bytes()).unwrap()[0];
            assert_eq!(entry.oldest_driver(), Some((12, 8)));
            [90, 100, 103, 120].into_iter().filter(|&sm| entry.runs_on(sm)).collect::<Vec<_>>()
        };
        assert_eq!(["sm_100", "sm_100f", "sm_100a"].map(gpus), [&[100, 103, 120][..], &[100, 103], &[100]]);
    }
}
