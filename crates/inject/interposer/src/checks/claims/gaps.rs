//! The host's accesses that go unwatched, and why.

pub enum Gap {
    Neighbours,
    Kernels,
    Many,
    HostNode,
    Cautious,
    Edges,
}

impl Gap {
    /// Which accesses, and why.
    pub fn words(&self) -> (&'static str, &'static str) {
        match self {
            Self::Neighbours => ("on some pages", "the host worked next to the GPU's bytes, so they were left open"),
            Self::Kernels => ("during some launches", "watching their buffers would have made the program slow"),
            Self::Many => ("during some work", "more than 512 copies and launches had not been waited for"),
            Self::HostNode => ("while a graph with a host node runs", "culprit cannot see when that node runs"),
            Self::Cautious => (
                "to a kernel's memory, or to a page that a copy uses only in part",
                "a thread blocks SIGSEGV, or a library such as MPI gives buffers to the system unseen",
            ),
            Self::Edges => (
                "at the ends of registered memory",
                "other data shares those pages, so only a rewritten source shows there",
            ),
        }
    }
}
