//! Shows how far a long rescue has got. Whole lines, since the program writes to the same stderr.

use culprit_console as console;
use culprit_report::words;
use std::time::{Duration, Instant};

pub struct Progress {
    total: u64,
    done: u64,
    started: Instant,
    next: Duration,
}

impl Progress {
    pub fn new(total: u64) -> Self {
        Self { total, done: 0, started: Instant::now(), next: Duration::from_secs(1) }
    }

    pub fn advance(&mut self, bytes: u64) {
        self.done += bytes;
        let elapsed = self.started.elapsed();
        if elapsed >= self.next && self.done < self.total {
            self.next = elapsed + (elapsed / 2).clamp(Duration::from_secs(1), Duration::from_secs(15));
            let percent = u128::from(self.done) * 100 / u128::from(self.total);
            console::say(format!("saving arrays: {percent}% of {} (Ctrl-C skips the rest)", words::bytes(self.total)));
        }
    }
}
