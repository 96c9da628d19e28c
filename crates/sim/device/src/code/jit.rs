//! The compiler's options, of which only the logs mean anything here.

use crate::Result;
use crate::boundary::{In, Out};
use crate::engine::Rejection;

/// Values of `CUjit_option`: a buffer, and its size.
const INFO_LOG: [u32; 2] = [3, 4];
const ERROR_LOG: [u32; 2] = [5, 6];

/// Where the program wants the compiler's complaints.
#[derive(Clone, Copy, Default)]
pub struct Log(Option<(Out<u8>, usize)>);

// SAFETY: the program keeps the buffer for as long as a linker has it, and it is used only under the simulator's lock.
unsafe impl Send for Log {}

impl Log {
    /// Empties both logs among the options, and gives the one for errors.
    pub fn from_options(count: u32, keys: In<u32>, values: In<Out<u8>>) -> Self {
        let index = |key| (0..count as usize).find(|&index| keys.at(index) == Ok(key));
        let find = |[buffer, size]: [u32; 2]| {
            // The size is a number in a pointer's place.
            Some((values.at(index(buffer)?).ok()?, values.cast::<u64>().at(index(size)?).ok()? as u32 as usize))
        };
        Log(find(INFO_LOG)).write("");
        let errors = Log(find(ERROR_LOG));
        errors.write("");
        errors
    }

    fn write(self, text: &str) {
        if let Some((out, capacity)) = self.0 {
            let _ = out.set_text(capacity, text);
        }
    }

    /// Passes on a result's code, and its reason to the log, or else to stderr.
    pub fn explain<T>(self, result: std::result::Result<T, Rejection>) -> Result<T> {
        result.map_err(|Rejection { code, reason }| {
            match (reason, self.0) {
                (Some(reason), Some(_)) => self.write(&reason),
                (Some(reason), None) => {
                    eprintln!("culprit: the simulator rejected the PTX: {}", crate::limit::harmless(&reason))
                }
                (None, _) => {}
            }
            code
        })
    }
}
