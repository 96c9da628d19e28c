//! From a journal and a core dump to findings.
//!
//! The [`Ledger`] folds one process's records into what was allocated, launched and finished. An [`Enquiry`] reads it.
//! Everything outside the ledger comes through a [`Scene`], so nothing here touches a file or a process.

mod arguments;
mod calls;
mod enquiry;
mod fault;
mod history;
mod host_crash;
mod ledger;
mod library;
mod names;
mod observed;
mod pointers;
mod recording;
mod scene;
mod snapshots;
mod source;
mod stacks;
mod told;
mod verdicts;

pub use enquiry::{Enquiry, Memo};
pub use fault::{
    DumpEvidence, Incident, Invalid, Legends, Piece, Saved, Spare, Valid, Wanted, dump_findings, dump_pieces,
};
pub use host_crash::HostCrash;
pub use ledger::{FailedCall, Ledger};
pub use library::{is_header, is_nvidias, is_object as is_installed};
pub use observed::{Judgement, Observed, Observer};
pub use scene::{Code, CodeSource, GpuUser, Scene};
pub use snapshots::{Pause, Portion, Table, mention_changes};
pub use told::{Lane, Layout, Message, Remark};
pub use verdicts::{Certainty, Verdict, Verdicts};
