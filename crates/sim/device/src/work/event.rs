//! Events.

use super::Work;
use super::capture::{CAPTURED_EVENT, ILLEGAL_STATE, Membership};
use super::queue::Ticket;
use crate::boundary::Out;
use crate::memory::ipc::Token;
use crate::memory::shared_event::SharedEvent;
use crate::state::{Sim, State, is_closed, new_handle};
use crate::{Result, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::Handle;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;
const ALL_FLAGS: u32 = 7;
/// Asks a capture for an event node, instead of an edge.
const EXTERNAL: u32 = 1;

pub struct Event {
    pub context: Handle,
    flags: u32,
    record: Record,
    shared: Option<Arc<SharedEvent>>,
}

#[derive(Clone)]
enum Record {
    Never,
    Queued(Ticket, Arc<OnceLock<Instant>>),
    Captured(Membership),
}

impl State {
    fn event(&mut self, handle: Handle) -> Result<&mut Event> {
        let context = self.events.get(&handle).ok_or(Code::INVALID_HANDLE)?.context;
        self.usable(context)?;
        self.events.get_mut(&handle).ok_or(Code::INVALID_HANDLE)
    }

    /// The event's context and the work that the host would wait for.
    fn event_to_wait_for(&mut self, handle: Handle) -> Result<(Handle, Option<Ticket>)> {
        let event = self.event(handle)?;
        let (context, record) = (event.context, event.record.clone());
        let ticket = match record {
            Record::Never => None,
            Record::Queued(ticket, _) => Some(ticket),
            Record::Captured(place) => return Err(self.invalidate(place.graph, CAPTURED_EVENT)),
        };
        self.check_unsafe_call()?;
        Ok((context, ticket))
    }

    /// Records an event in a stream that is not capturing.
    pub fn record_in_stream(&mut self, handle: Handle, stream: Handle) -> Result {
        if let Some(shared) = self.event(handle)?.shared.clone() {
            let record = shared.record();
            self.enqueue(stream, Work::Signal(shared, record), None);
        }
        let time = Arc::<OnceLock<Instant>>::default();
        self.event(handle)?.record = Record::Queued(self.enqueue(stream, Work::Timestamp(time.clone()), None), time);
        Ok(())
    }

    /// Makes a stream that is not capturing wait for an event.
    pub fn wait_in_stream(&mut self, handle: Handle, stream: Handle) -> Result {
        if let Some((shared, record)) = self.shared_record(handle)? {
            self.enqueue(stream, Work::AwaitSignal(shared, record), None);
        } else if let Record::Queued(ticket, _) = self.event(handle)?.record {
            self.enqueue(stream, Work::Nothing, Some(ticket));
        }
        Ok(())
    }

    /// The latest record that any process has made of an event that is shared.
    fn shared_record(&mut self, handle: Handle) -> Result<Option<(Arc<SharedEvent>, u64)>> {
        Ok(self.event(handle)?.shared.as_ref().map(|shared| (shared.clone(), shared.latest())))
    }

    fn add_event(&mut self, flags: u32, shared: Option<Arc<SharedEvent>>) -> Result<Handle> {
        let (handle, (context, _)) = (new_handle(), self.working()?);
        self.events.insert(handle, Event { context, flags, record: Record::Never, shared });
        Ok(handle)
    }

    fn capture_event_node(&mut self, stream: Handle, work: Work) -> Result {
        self.capture(stream, work)?.map_or(Ok(()), |_| Err(ILLEGAL_STATE))
    }

    fn time_of(&mut self, handle: Handle) -> Result<Instant> {
        match self.event(handle)? {
            Event { flags, record: Record::Queued(_, time), .. } if *flags & DISABLE_TIMING == 0 => {
                time.get().copied().ok_or(Code::NOT_READY)
            }
            _ => Err(Code::INVALID_HANDLE),
        }
    }
}

impl Sim {
    fn record(&mut self, handle: Handle, given: Handle, flags: u32) -> Result {
        let (stream, context) = self.stream(given)?;
        if self.event(handle)?.context != context {
            return Err(Code::INVALID_HANDLE);
        }
        match self.capturing(stream)? {
            _ if flags == EXTERNAL => self.capture_event_node(stream, Work::Record(handle))?,
            Some(place) => self.event(handle)?.record = Record::Captured(place),
            None => self.record_in_stream(handle, stream)?,
        }
        self.advance();
        Ok(())
    }
}

exports! {
    fn [cuEventCreate](sim, out: Out<Handle>, flags: u32) {
        let (_, device) = sim.working()?;
        require(flags <= ALL_FLAGS && flags & (INTERPROCESS | DISABLE_TIMING) != INTERPROCESS)?;
        let shared = (flags & INTERPROCESS != 0).then(|| SharedEvent::create(device)).transpose()?;
        out.fill(|| sim.add_event(flags, shared))
    }

    fn [cuIpcGetEventHandle](sim, out: Out<Token>, handle: Handle) {
        out.set(sim.event(handle)?.shared.as_ref().ok_or(Code::INVALID_HANDLE)?.token())
    }

    fn [cuIpcOpenEventHandle](sim, out: Out<Handle>, token: Token) {
        out.fill(|| sim.add_event(INTERPROCESS | DISABLE_TIMING, Some(SharedEvent::open(token)?)))
    }

    fn [cuEventDestroy cuEventDestroy_v2](sim, handle: Handle) {
        sim.event(handle)?;
        sim.events.remove(&handle);
        Ok(())
    }

    fn [cuEventRecord cuEventRecord_ptsz](sim, handle: Handle, given: Handle) {
        sim.record(handle, given, 0)
    }

    fn [cuEventRecordWithFlags cuEventRecordWithFlags_ptsz](sim, handle: Handle, given: Handle, flags: u32) {
        require(flags <= EXTERNAL)?;
        sim.record(handle, given, flags)
    }

    fn [cuEventQuery](sim, handle: Handle) {
        let (context, ticket) = sim.event_to_wait_for(handle)?;
        sim.query(context, ticket.as_slice())?;
        let is_pending = sim.shared_record(handle)?.is_some_and(|(shared, record)| !shared.has_reached(record));
        if is_pending { Err(Code::NOT_READY) } else { Ok(()) }
    }

    fn [cuEventSynchronize](sim, handle: Handle) {
        let (context, ticket) = sim.event_to_wait_for(handle)?;
        let shared = sim.shared_record(handle)?;
        sim.wait(context, ticket.as_slice())?;
        if let Some((shared, record)) = shared {
            sim.unlocked(|| shared.wait(record, is_closed));
        }
        Ok(())
    }

    fn [cuEventElapsedTime cuEventElapsedTime_v2](sim, milliseconds: Out<f32>, start: Handle, end: Handle) {
        let (start, end) = (sim.time_of(start)?, sim.time_of(end)?);
        milliseconds.set(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1000.0)
    }

    fn [cuStreamWaitEvent cuStreamWaitEvent_ptsz](sim, given: Handle, handle: Handle, flags: u32) {
        let (stream, _) = sim.stream(given)?;
        require(flags <= EXTERNAL)?;
        match sim.event(handle)?.record.clone() {
            _ if flags == EXTERNAL => sim.capture_event_node(stream, Work::WaitFor(handle)),
            Record::Never if sim.event(handle)?.shared.is_none() => Ok(()),
            Record::Captured(place) => sim.join_capture(stream, place),
            Record::Never | Record::Queued(..) => {
                sim.check_may_wait_outside_capture(stream)?;
                sim.wait_in_stream(handle, stream)?;
                sim.advance();
                Ok(())
            }
        }
    }
}
