//! How much may still be saved.

use anyhow::{Result, bail, ensure};
use culprit_diagnose::Wanted;
use culprit_report::words;

/// Each array is a file and a few driver calls, and the program waits meanwhile.
const MOST_ARRAYS: u64 = 4096;

const USUAL_LIMIT: u64 = 8 << 30;

/// What the user has asked of a case.
#[derive(Clone)]
pub struct Saving {
    /// The folder, which is then written even if there is nothing to keep.
    pub out: Option<std::path::PathBuf>,
    /// The most bytes of arrays.
    pub limit: Option<u64>,
}

impl Saving {
    pub fn saves_nothing(&self) -> bool {
        self.limit == Some(0)
    }
}

pub struct Budget {
    limit: u64,
    is_given: bool,
    bytes: u64,
    arrays: u64,
}

impl Budget {
    pub fn new(limit: Option<u64>) -> Self {
        Self { limit: limit.unwrap_or(USUAL_LIMIT), is_given: limit.is_some(), bytes: 0, arrays: 0 }
    }

    /// Only a user who gives a limit gets the arrays that seldom help.
    pub fn admit(&self, wanted: &Wanted) -> Result<()> {
        match wanted.spare.filter(|_| !self.is_given) {
            Some(spare) => bail!("it is {}, and is saved only when --save-limit is given", spare.description()),
            None => Ok(()),
        }
    }

    /// Takes an array's bytes from the budget and from `room`, the free disk space, or says why not.
    pub fn take(&mut self, bytes: u64, room: &mut u64) -> Result<()> {
        ensure!(self.arrays < MOST_ARRAYS, "at most {} are saved", words::counted(MOST_ARRAYS, "array"));
        self.take_bytes(bytes, room).inspect(|()| self.arrays += 1)
    }

    /// For an array that is in our memory already.
    pub fn take_bytes(&mut self, bytes: u64, room: &mut u64) -> Result<()> {
        let on_disk = bytes.saturating_add(2 * super::BLOCK_BYTES as u64);
        ensure!(bytes <= self.limit - self.bytes, "it does not fit in --save-limit ({})", words::bytes(self.limit));
        ensure!(on_disk <= *room, "the disk has too little free space");
        (self.bytes, *room) = (self.bytes + bytes, *room - on_disk);
        Ok(())
    }
}
