//! From a journal and a core dump to findings.
//!
//! The [`ProcessState`] folds one process's records into what was allocated, launched and finished. An [`Diagnoser`]
//! reads it. Everything outside the process state comes through a [`Environment`], so nothing here touches a file or a
//! process.

#![forbid(unsafe_code)]

mod annotations;
mod arguments;
mod calls;
mod checks;
mod diagnoser;
mod environment;
mod fault;
mod frameworks;
mod history;
mod host_crash;
mod library;
mod names;
mod pointers;
mod process_state;
mod recording;
mod snapshots;
mod source;
mod stacks;
mod verdicts;
mod watch;

pub use annotations::{Lane, Layout, Message, ProgramFinding};
pub use checks::coverage::Coverage;
pub use checks::device::echoes::{self, Disposition, NullFromHeap, Taken};
pub use checks::host::{HostChecker, HostFinding, Judgement};
pub use diagnoser::{Diagnoser, Memo};
pub use environment::{Code, CodeSource, Environment, GpuUser};
pub use fault::{
    DumpEvidence, Incident, Invalid, Piece, Saved, SiteTables, Spare, Valid, Wanted, dump_findings, dump_pieces,
};
pub use host_crash::HostCrash;
pub use library::{is_header, is_nvidias, is_object as is_installed};
pub use process_state::{FailedCall, ProcessState};
pub use snapshots::{Pause, Portion, Table, mention_changes};
pub use verdicts::{Merge, Verdict, Verdicts};
pub use watch::Watch;
