//! Streams.

use super::attributes::Attributes;
use super::capture::Membership;
use super::{Callback, HostCall, Work};
use crate::boundary::Out;
use crate::state::{Sim, State, new_handle};
use crate::{Result, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Handle, Ordinal, STREAM_LEGACY, STREAM_NON_BLOCKING, STREAM_PER_THREAD};

pub const GREATEST_PRIORITY: i32 = -5;

#[derive(Default)]
pub struct Stream {
    pub context: Handle,
    flags: u32,
    pub priority: i32,
    pub attributes: Attributes,
    pub capture: Option<Membership>,
}

impl Stream {
    pub fn is_blocking(&self) -> bool {
        self.flags & STREAM_NON_BLOCKING == 0
    }
}

impl State {
    pub fn add_stream(&mut self, context: Handle, flags: u32, priority: i32) -> Handle {
        let (handle, priority) = (new_handle(), priority.clamp(GREATEST_PRIORITY, 0));
        self.streams.insert(handle, Stream { context, flags, priority, ..Stream::default() });
        handle
    }

    fn create_stream(&mut self, out: Out<Handle>, flags: u32, priority: i32) -> Result {
        let (context, _) = self.working()?;
        require(flags <= STREAM_NON_BLOCKING)?;
        out.fill(|| Ok(self.add_stream(context, flags, priority)))
    }
}

impl Sim {
    /// The stream that a handle means, with the default ones resolved, and its context, which is usable.
    pub fn stream(&mut self, given: Handle) -> Result<(Handle, Handle)> {
        if given > STREAM_PER_THREAD {
            let context = self.streams.get(&given).ok_or(Code::INVALID_HANDLE)?.context;
            self.usable(context)?;
            return Ok((given, context));
        }
        let (context, _) = self.working()?;
        if given == STREAM_LEGACY || (given == 0 && !self.per_thread) {
            return Ok((self.context(context)?.legacy_stream, context));
        }
        let known = self.thread().streams.get(&context).copied().filter(|own| self.streams.contains_key(own));
        let own = known.unwrap_or_else(|| self.add_stream(context, 0, 0));
        self.thread().streams.insert(context, own);
        Ok((own, context))
    }

    /// Like [`Self::stream`], for a call that waits for the stream, which cannot be captured.
    fn stream_to_wait_for(&mut self, given: Handle) -> Result<(Handle, Handle)> {
        let (stream, context) = self.stream(given)?;
        self.forbid_capture_of(stream)?;
        self.check_unsafe_call()?;
        Ok((stream, context))
    }
}

exports! {
    fn [cuStreamCreate](sim, out: Out<Handle>, flags: u32) {
        sim.create_stream(out, flags, 0)
    }

    fn [cuStreamCreateWithPriority](sim, out: Out<Handle>, flags: u32, priority: i32) {
        sim.create_stream(out, flags, priority)
    }

    fn [cuStreamDestroy cuStreamDestroy_v2](sim, given: Handle) {
        if given <= STREAM_PER_THREAD {
            return Err(Code::INVALID_HANDLE);
        }
        sim.stream(given)?;
        if let Some(graph) = sim.captures.iter().find(|(_, capture)| capture.origin == given).map(|(&graph, _)| graph) {
            sim.discard_capture(graph);
        }
        sim.streams.remove(&given);
        Ok(())
    }

    fn [cuStreamGetCtx cuStreamGetCtx_ptsz](sim, given: Handle, out: Out<Handle>) {
        out.set(sim.stream(given)?.1)
    }

    fn [cuStreamGetCtx_v2 cuStreamGetCtx_v2_ptsz](sim, given: Handle, out: Out<Handle>, green: Out<Handle>) {
        out.offer(sim.stream(given)?.1);
        green.offer(0);
        Ok(())
    }

    fn [cuStreamGetGreenCtx](sim, given: Handle, green: Out<Handle>) {
        sim.stream(given)?;
        green.set(0)
    }

    fn [cuStreamGetDevice cuStreamGetDevice_ptsz](sim, given: Handle, out: Out<Ordinal>) {
        let (_, context) = sim.stream(given)?;
        out.set(sim.context(context)?.device)
    }

    fn [cuStreamGetId cuStreamGetId_ptsz](sim, given: Handle, out: Out<u64>) {
        out.set(sim.stream(given)?.0)
    }

    fn [cuStreamGetFlags cuStreamGetFlags_ptsz](sim, given: Handle, out: Out<u32>) {
        let (stream, _) = sim.stream(given)?;
        out.set(sim.streams[&stream].flags)
    }

    fn [cuStreamGetPriority cuStreamGetPriority_ptsz](sim, given: Handle, out: Out<i32>) {
        let (stream, _) = sim.stream(given)?;
        out.set(sim.streams[&stream].priority)
    }

    fn [cuStreamQuery cuStreamQuery_ptsz](sim, given: Handle) {
        let (stream, context) = sim.stream_to_wait_for(given)?;
        let backlog = sim.backlog(stream);
        sim.query(context, &backlog)
    }

    fn [cuStreamSynchronize cuStreamSynchronize_ptsz](sim, given: Handle) {
        let (stream, context) = sim.stream_to_wait_for(given)?;
        let backlog = sim.backlog(stream);
        sim.wait(context, &backlog)
    }

    fn [cuLaunchHostFunc cuLaunchHostFunc_ptsz](
        sim, given: Handle, function: Option<extern "C" fn(usize)>, user: usize,
    ) {
        let (stream, _) = sim.stream(given)?;
        sim.submit(stream, Work::Host(HostCall::new(function, user)?))
    }

    fn [cuStreamAddCallback cuStreamAddCallback_ptsz](
        sim, given: Handle, function: Option<extern "C" fn(Handle, Code, usize)>, user: usize, flags: u32,
    ) {
        let (stream, _) = sim.stream(given)?;
        let function = function.filter(|_| flags == 0).ok_or(Code::INVALID_VALUE)?;
        sim.forbid_capture_of(stream)?;
        sim.submit(stream, Work::Callback(Callback { function, stream: given, user }))
    }
}
