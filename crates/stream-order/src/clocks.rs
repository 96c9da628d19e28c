//! Which GPU work is sure to come before which, and which the host knows to have finished: vector clocks over streams.
//!
//! What one host thread has waited for counts as finished for all of them, since their own locks cannot be seen.

use super::{Step, WorkQueue};
use culprit_cuda_abi::launch::Stream;
use culprit_cuda_abi::types::{Handle, STREAM_LEGACY};
use std::collections::{BTreeMap, HashMap, VecDeque};

/// Names a stream for as long as it has unfinished work. Unlike a handle, it is never reused.
pub type TrackId = u64;

/// One operation: the `tick`th of its stream.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    pub track: TrackId,
    pub tick: u64,
}

/// The operations that come before some point, less some that have finished.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Clock(BTreeMap<TrackId, u64>);

impl Clock {
    pub fn tick(&self, track: TrackId) -> u64 {
        self.0.get(&track).copied().unwrap_or_default()
    }

    pub fn covers(&self, stamp: Stamp) -> bool {
        self.tick(stamp.track) >= stamp.tick
    }

    pub fn join(&mut self, other: &Clock) {
        for (track, tick) in &other.0 {
            self.0.entry(*track).and_modify(|own| *own = (*own).max(*tick)).or_insert(*tick);
        }
    }
}

struct Track {
    queue: WorkQueue,
    ticks: u64,
    finished: u64,
    clock: Clock,
    /// The ticks of its host callbacks that have yet to return.
    callbacks: VecDeque<u64>,
}

#[derive(Default)]
pub struct StreamOrder {
    /// Only those with something unfinished, so that the cost of a step does not grow with idle streams.
    tracks: HashMap<TrackId, Track>,
    ids: HashMap<Stream, TrackId>,
    last_id: TrackId,
    events: HashMap<Handle, Clock>,
    /// With what comes before each.
    callbacks: HashMap<u64, (Clock, Stamp)>,
}

impl StreamOrder {
    /// Takes in the steps that only order work. Those that are work are the caller's to [`push`](Self::push).
    pub fn apply(&mut self, step: &Step) {
        match *step {
            Step::Pass(queue) | Step::Signal(queue) => _ = self.enter(queue),
            Step::StreamDestroyed(stream) => _ = self.ids.remove(&stream),
            Step::Record { queue, event } => {
                let clock = self.clock(queue);
                self.events.insert(event, clock);
            }
            Step::Await { queue, event } => self.follow(queue, &self.events.get(&event).cloned().unwrap_or_default()),
            Step::EventDestroyed(event) => _ = self.events.remove(&event),
            Step::ContextFinished(context) => self.finish(&self.joined(|queue| queue.stream.context == context)),
            Step::StreamFinished(queue) => {
                let clock = self.clock(queue);
                self.finish(&clock);
            }
            Step::EventFinished(event) => self.finish(&self.events.get(&event).cloned().unwrap_or_default()),
            Step::CallbackQueued { queue, callback } => {
                let (before, stamp) = (self.clock(queue), self.push(queue));
                self.enter(queue).1.callbacks.push_back(stamp.tick);
                self.callbacks.insert(callback, (before, stamp));
            }
            Step::CallbackBegan(callback) => {
                self.finish(&self.callbacks.get(&callback).map(|(before, _)| before.clone()).unwrap_or_default());
            }
            Step::CallbackEnded(callback) => {
                if let Some((before, Stamp { track, tick })) = self.callbacks.remove(&callback) {
                    self.tracks.entry(track).and_modify(|track| track.callbacks.retain(|queued| *queued != tick));
                    // A callback that could not be queued ends without having begun.
                    if self.has_finished(&before) {
                        self.finish(&Clock([(track, tick)].into()));
                    }
                }
            }
            _ => {}
        }
    }

    /// Queues an operation.
    pub fn push(&mut self, queue: WorkQueue) -> Stamp {
        let (id, track) = self.enter(queue);
        track.ticks += 1;
        track.clock.0.insert(id, track.ticks);
        Stamp { track: id, tick: track.ticks }
    }

    /// What an operation queued now would wait for.
    pub fn clock(&mut self, queue: WorkQueue) -> Clock {
        self.enter(queue).1.clock.clone()
    }

    /// Makes the queue's later work wait for `clock`.
    pub fn follow(&mut self, queue: WorkQueue, clock: &Clock) {
        self.enter(queue).1.clock.join(clock);
    }

    pub fn finish(&mut self, clock: &Clock) {
        for (id, tick) in &clock.0 {
            self.tracks.entry(*id).and_modify(|track| track.finished = track.finished.max(*tick));
        }
        let finished: HashMap<TrackId, u64> = self.tracks.iter().map(|(id, track)| (*id, track.finished)).collect();
        self.tracks.retain(|_, track| {
            track.clock.0.retain(|id, tick| finished.get(id).is_some_and(|finished| *finished < *tick));
            !track.clock.0.is_empty()
        });
        self.ids.retain(|_, id| self.tracks.contains_key(id));
    }

    pub fn is_finished(&self, stamp: Stamp) -> bool {
        self.tracks.get(&stamp.track).is_none_or(|track| track.finished >= stamp.tick)
    }

    pub fn has_finished(&self, clock: &Clock) -> bool {
        clock.0.iter().all(|(&track, &tick)| self.is_finished(Stamp { track, tick }))
    }

    pub fn has_callbacks(&self) -> bool {
        !self.callbacks.is_empty()
    }

    /// Whether a host callback that has yet to return comes before this point.
    pub fn is_behind_callback(&self, clock: &Clock) -> bool {
        let oldest = |id| self.tracks.get(id).and_then(|track| track.callbacks.front());
        clock.0.iter().any(|(id, tick)| oldest(id).is_some_and(|callback| callback <= tick))
    }

    /// All that has been queued in the chosen streams.
    pub fn joined(&self, chosen: impl Fn(&WorkQueue) -> bool) -> Clock {
        let mut clock = Clock::default();
        self.tracks.values().filter(|track| chosen(&track.queue)).for_each(|track| clock.join(&track.clock));
        clock
    }

    /// Anything that is queued in the legacy stream waits for the blocking ones, and the other way round.
    fn enter(&mut self, queue: WorkQueue) -> (TrackId, &mut Track) {
        let Stream { context, handle, .. } = queue.stream;
        let implied = if handle == STREAM_LEGACY {
            self.joined(|other| other.blocking && other.stream.context == context)
        } else {
            let legacy = self.ids.get(&Stream { context, handle: STREAM_LEGACY, thread: 0 }).filter(|_| queue.blocking);
            legacy.and_then(|id| self.tracks.get(id)).map(|track| track.clock.clone()).unwrap_or_default()
        };
        let id = *self.ids.entry(queue.stream).or_insert_with(|| {
            self.last_id += 1;
            self.last_id
        });
        let new = || Track { queue, ticks: 0, finished: 0, clock: Clock::default(), callbacks: VecDeque::new() };
        let track = self.tracks.entry(id).or_insert_with(new);
        track.clock.join(&implied);
        (id, track)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue(handle: Handle, blocking: bool) -> WorkQueue {
        WorkQueue { stream: Stream { context: 7, handle, thread: 0 }, blocking }
    }

    #[test]
    fn the_legacy_stream_orders_only_blocking_streams() {
        let mut order = StreamOrder::default();
        let (blocking, apart) = (order.push(queue(10, true)), order.push(queue(11, false)));
        assert!(!order.clock(queue(12, true)).covers(blocking));
        order.apply(&Step::Pass(queue(STREAM_LEGACY, true)));
        let clock = order.clock(queue(12, true));
        assert!(clock.covers(blocking) && !clock.covers(apart));
    }

    #[test]
    fn a_wait_finishes_what_its_stream_waited_for_and_no_more() {
        let (mut order, one, other) = (StreamOrder::default(), queue(10, false), queue(11, false));
        let before = order.push(one);
        order.apply(&Step::Record { queue: one, event: 5 });
        let after = order.push(one);
        order.apply(&Step::Await { queue: other, event: 5 });
        order.apply(&Step::StreamFinished(other));
        assert!(order.is_finished(before) && !order.is_finished(after));
    }

    #[test]
    fn a_reused_handle_is_another_stream_and_idle_streams_are_forgotten() {
        let (mut order, one) = (StreamOrder::default(), queue(10, false));
        let old = order.push(one);
        order.apply(&Step::StreamDestroyed(one.stream));
        assert!(!order.clock(one).covers(old) && !order.is_finished(old));
        order.apply(&Step::ContextFinished(7));
        assert!(order.is_finished(old) && order.tracks.is_empty() && order.ids.is_empty());
    }
}
