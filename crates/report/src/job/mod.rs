//! Jobs of many processes, where one rank's fault takes the others with it.

mod fold;
mod merge;
mod read;

use crate::{Exit, Process, words};
pub use fold::fold;
pub use merge::{Member, merge};
pub use read::read;
use serde::{Deserialize, Serialize};

/// A rank's subfolder is this and its number.
pub const RANK_FOLDER: &str = "rank-";

/// A report's place in a job whose launcher started one culprit for each rank.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Rank {
    #[serde(flatten)]
    pub process: Process,
    /// How many ranks the job has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u32>,
    /// When the program ended, in seconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<f64>,
    /// It was told to stop, as a launcher tells all ranks when one has failed.
    pub stopped: bool,
}

/// What another process went through, folded into the finding that explains it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Echo {
    pub process: Process,
    /// To follow "rank 3".
    pub what: String,
}

/// `rank 3`, `ranks 0-2, 4 and 6-999`.
fn ranks(numbers: impl IntoIterator<Item = u32>) -> String {
    const MOST_RUNS: usize = 8;
    let mut numbers: Vec<u32> = numbers.into_iter().collect();
    numbers.sort_unstable();
    numbers.dedup();
    let runs: Vec<&[u32]> = numbers.chunk_by(|a, b| b - a == 1).collect();
    let spell = |run: &&[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let mut parts: Vec<String> = runs.iter().take(MOST_RUNS).map(spell).collect();
    let rest: usize = runs.iter().skip(MOST_RUNS).map(|run| run.len()).sum();
    parts.extend((rest > 0).then(|| format!("{} more", words::grouped(rest as u64))));
    let last = parts.pop().unwrap_or_default();
    let list = if parts.is_empty() { last } else { format!("{} and {last}", parts.join(", ")) };
    format!("rank{} {list}", if numbers.len() == 1 { "" } else { "s" })
}

/// How a rank failed, to follow "rank 3". Absent if it did not.
fn failure(exit: Option<Exit>, stopped: bool) -> Option<String> {
    match exit {
        Some(Exit { code: Some(0), .. }) => None,
        _ if stopped => Some("got a signal to stop".into()),
        None => Some("recorded no end (killed, or still running)".into()),
        Some(Exit { signal: Some(signal), .. }) => Some(format!("died of signal {signal}")),
        Some(Exit { code, .. }) => Some(format!("exited with status {}", code.unwrap_or_default())),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn ranks_read_as_ranges() {
        assert_eq!(super::ranks([3, 3]), "rank 3");
        assert_eq!(super::ranks([4, 0, 1, 2, 7, 6]), "ranks 0-2, 4 and 6-7");
        assert!(super::ranks((0..100).map(|n| 2 * n)).ends_with("12, 14 and 92 more"));
    }
}
