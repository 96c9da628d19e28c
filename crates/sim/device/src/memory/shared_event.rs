//! What processes share of an event: how often it has been recorded, and the latest record that a stream has reached.

use super::ipc::Token;
use super::space::{Backing, Space};
use super::{GRANULARITY, Span};
use crate::Result;
use culprit_cuda_abi::types::Ordinal;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

const PURPOSE: &str = "event";
const POLL_INTERVAL: Duration = Duration::from_micros(100);

pub struct SharedEvent {
    backing: Backing,
    counts: Span,
}

impl SharedEvent {
    pub fn create(device: Ordinal) -> Result<Arc<Self>> {
        Self::over(Backing::create(PURPOSE, device, GRANULARITY)?)
    }

    pub fn open(token: Token) -> Result<Arc<Self>> {
        Self::over(token.open(PURPOSE)?)
    }

    fn over(backing: Backing) -> Result<Arc<Self>> {
        crate::require(backing.bytes == GRANULARITY)?;
        let space = Arc::new(Space::over(&backing)?);
        Ok(Arc::new(Self { counts: space.span(space.base, size_of::<[AtomicU64; 2]>()), backing }))
    }

    pub fn token(&self) -> Token {
        Token::of_whole(&self.backing)
    }

    fn counts(&self) -> &[AtomicU64; 2] {
        // SAFETY: the span holds both at the start of a page and keeps them mapped, and all that use them are atomic.
        unsafe { &*self.counts.as_ptr().cast() }
    }

    /// Numbers a new record.
    pub fn record(&self) -> u64 {
        self.counts()[0].fetch_add(1, Ordering::AcqRel) + 1
    }

    pub fn latest(&self) -> u64 {
        self.counts()[0].load(Ordering::Acquire)
    }

    pub fn reach(&self, record: u64) {
        self.counts()[1].fetch_max(record, Ordering::AcqRel);
    }

    pub fn wait(&self, record: u64, gives_up: impl Fn() -> bool) {
        while !self.has_reached(record) && !gives_up() {
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    pub fn has_reached(&self, record: u64) -> bool {
        self.counts()[1].load(Ordering::Acquire) >= record
    }
}
