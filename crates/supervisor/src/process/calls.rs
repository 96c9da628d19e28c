//! The calls that failed. One that fails again in the same way is only counted.

use super::connection::Connection;
use culprit_cuda_abi::{Call, Code};
use culprit_diagnose::{FailedCall, ProcessState};
use culprit_journal::event::StackId;
use std::collections::HashMap;

const FAILURES_REMEMBERED: usize = 100_000;

#[derive(Default)]
pub struct FailedCalls {
    /// The finding that each distinct failure went to, if any.
    known: HashMap<(StackId, Option<Call>, Option<Code>), Option<usize>>,
    /// The finding of the latest.
    pub last: Option<usize>,
}

impl FailedCalls {
    pub fn report(&mut self, connection: &Connection, state: &ProcessState, failed: &FailedCall) {
        let number = match self.known.get(&failed.identity()) {
            Some(known) => known.inspect(|number| connection.run.outcome().verdicts.repeat(*number)),
            None => connection.diagnose(state, |it| it.failed_call(failed)).and_then(|it| connection.announce(it)),
        };
        if self.known.len() < FAILURES_REMEMBERED {
            self.known.insert(failed.identity(), number);
        }
        self.last = number.or(self.last);
    }
}
