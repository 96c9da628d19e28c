//! The answer, as `--format json` gives it.

use serde::{Deserialize, Serialize};

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Explanation {
    /// The first real error. Absent when there is no CUDA failure.
    pub error: Option<Error>,
    /// The likeliest first.
    pub causes: Vec<Cause>,
    pub help: Vec<String>,
    pub notes: Vec<String>,
    /// The log's other errors.
    pub others: Vec<Other>,
    /// How many lines were read. Absent for a code or a name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<u64>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Error {
    /// The driver's name. A library's status, an Xid and some of the runtime's errors have none.
    pub name: Option<&'static str>,
    /// Whether the process must restart before it can use the GPU again.
    pub sticky: bool,
    /// The name that it goes by, whoever reported it.
    pub title: String,
    pub code: Option<u32>,
    pub runtime_name: Option<&'static str>,
    pub meaning: &'static str,
    /// Whether the call that reported it only passed on the failure of earlier work. Absent if that cannot be told.
    pub messenger: Option<bool>,
    /// The call that reported it.
    pub call: Option<String>,
    /// The program's line that made that call.
    pub location: Option<String>,
    pub rank: Option<u32>,
    pub quote: Option<Quote>,
    /// How many lines report it.
    pub count: u64,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Cause {
    pub id: String,
    pub message: String,
    pub blame: Blame,
    pub confidence: Confidence,
    /// The lines that point to it.
    pub clues: Vec<Quote>,
    /// The meaning in the table of errors, if that is all that the message says.
    #[serde(skip)]
    pub table_meaning: Option<&'static str>,
    pub help: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Other {
    pub title: String,
    pub line: u64,
    /// Whether it follows from the first error.
    pub echo: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Quote {
    pub line: u64,
    pub text: String,
    /// It is only a part of its line.
    #[serde(skip)]
    pub is_cut: bool,
}

/// Where the fault lies.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Blame {
    /// The program, its input or its options.
    Program,
    /// The machine's software and settings.
    Setup,
    Hardware,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    /// The log says so.
    Shown,
    /// The log has clues that point to it.
    Likely,
    /// It is a usual cause of this error, and the log has no clue either way.
    Possible,
}

impl Explanation {
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("an explanation is plain data") + "\n"
    }
}
