//! On a full card, copies the start of an indexing kernel's tensors to the host before it runs.
//!
//! After a fault the arrays are read through a context of culprit's own, for which a full card has no room, and nothing can
//! be freed by then. A fault stops the copies that are queued behind it, so each stream needs only one place.

use super::LAYOUT;
use crate::driver::{self, cuda};
use crate::process::Process;
use culprit_cuda_abi::answer;
use culprit_cuda_abi::launch::Stream;
use culprit_cuda_abi::types::{Address, HOST_ALLOC_PORTABLE, Handle};
use culprit_journal::annotation::Annotation;
use culprit_journal::event::{Event, Launch, Memory};
use culprit_os::sync::Mutex;
use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// A context takes 526 MiB on an H100.
const ROOM_FOR_A_CONTEXT: usize = 640 << 20;
const COPY_BYTES: u64 = 256 << 10;
const COPIES: usize = 6;
const MOST_STREAMS: usize = 16;
const INDEXING: [&str; 6] = ["index", "gather", "scatter", "Embedding", "embedding", "nll_loss"];

#[derive(Default)]
pub struct FullCard {
    has_changed: AtomicBool,
    is_full: AtomicBool,
    places: Mutex<HashMap<Stream, Option<Address>>>,
}

impl FullCard {
    pub fn observe(&self, event: &Event) {
        match event {
            Event::Allocated(it) if !matches!(it.memory, Memory::Pool { .. }) => self.has_changed.store(true, Relaxed),
            Event::Freed { stream: None, .. } => self.has_changed.store(true, Relaxed),
            Event::ContextEnded { context, .. } => self.places.lock().retain(|stream, _| stream.context != *context),
            _ => {}
        }
    }

    pub fn before_launch(&self, process: &Process, launch: &Launch, stream: Stream, handle: Handle) {
        if LAYOUT.get().is_none() || !self.is_full() {
            return;
        }
        let name = process.kernels.name(launch.kernel);
        let is_pytorchs = name.starts_with("_ZN2at6native") || name.starts_with("triton_");
        let is_indexing = is_pytorchs && INDEXING.iter().any(|part| name.contains(part));
        let Some(place) = is_indexing.then(|| self.place(stream)).flatten() else { return };
        let mut copies: Vec<(Address, u64, Address)> = Vec::new();
        for address in launch.words().filter(|word| (1 << 32..1 << 57).contains(word)) {
            if copies.len() == COPIES || copies.iter().any(|(own, ..)| *own == address) {
                continue;
            }
            let (mut start, mut bytes, to) = (0, 0, place + copies.len() as u64 * COPY_BYTES);
            // SAFETY: the pointers are to locals, the place has the room, and the program has named the stream.
            let mut copy = || unsafe {
                cuda().cuMemGetAddressRange_v2(&mut start, &mut bytes, address)?;
                let bytes = (start + bytes as u64 - address).min(COPY_BYTES);
                cuda().cuMemcpyDtoHAsync_v2(to as _, address, bytes as usize, handle).map(|()| bytes)
            };
            copies.extend(driver::relaxed(&mut copy).map(|bytes| (address, bytes, to)));
        }
        process.recorder.note(None, Event::Annotation(Annotation::CopiedAhead(copies)));
    }

    fn is_full(&self) -> bool {
        if self.has_changed.load(Relaxed) && self.has_changed.swap(false, Relaxed) {
            // SAFETY: the pointers are to locals.
            let free = driver::relaxed(|| answer(|free| unsafe { cuda().cuMemGetInfo_v2(free, &mut 0) }));
            self.is_full.store(free.is_ok_and(|free| free < ROOM_FOR_A_CONTEXT), Relaxed);
        }
        self.is_full.load(Relaxed)
    }

    fn place(&self, stream: Stream) -> Option<Address> {
        let places = self.places.lock();
        if places.contains_key(&stream) || places.len() == MOST_STREAMS {
            return *places.get(&stream)?;
        }
        drop(places);
        // SAFETY: the pointer is to a local.
        let take =
            || answer(|out| unsafe { cuda().cuMemHostAlloc(out, COPIES * COPY_BYTES as usize, HOST_ALLOC_PORTABLE) });
        let place = driver::relaxed(take).ok();
        *self.places.lock().entry(stream).or_insert(place)
    }
}
