//! How an array's range changed as the program ran, under `--watch`.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ArrayRange {
    pub array: String,
    pub pid: u32,
    /// After how many of the process's launches it began to run away, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runaway: Option<u64>,
    /// Oldest first: a count of the process's launches, and the least and the greatest value that was seen since the
    /// point before. Those are absent where there was a NaN or an Inf.
    pub points: Vec<(u64, Option<[f64; 2]>)>,
}
