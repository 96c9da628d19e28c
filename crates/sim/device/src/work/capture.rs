//! Stream capture, and the rules on what may be called during one.

use super::Work;
use crate::boundary::{Ignored, In, Out};
use crate::state::{Sim, State, thread_id};
use crate::{Result, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{CAPTURE_MODE_RELAXED, Handle};

pub const ILLEGAL_STATE: Code = Code(401);
const MERGE: Code = Code(902);
const UNMATCHED: Code = Code(903);
const ISOLATION: Code = Code(905);
const IMPLICIT: Code = Code(906);
pub const CAPTURED_EVENT: Code = Code(907);
const WRONG_THREAD: Code = Code(908);

const MODE_GLOBAL: i32 = 0;
const REPLACE_DEPENDENCIES: u32 = 1;

pub struct Capture {
    pub context: Handle,
    /// The stream that began it, and must end it.
    pub origin: Handle,
    thread: u64,
    mode: i32,
    invalid: bool,
    /// The nodes that the graph had before, if it is the program's own.
    earlier: Option<Vec<Handle>>,
}

/// Where a stream or an event stands in a capture.
#[derive(Clone)]
pub struct Membership {
    pub graph: Handle,
    /// The nodes that the next one will depend on.
    tails: Vec<Handle>,
}

impl State {
    /// Spoils a capture, and passes on the code of the call that did it.
    pub fn invalidate(&mut self, graph: Handle, code: Code) -> Code {
        if let Some(capture) = self.captures.get_mut(&graph) {
            capture.invalid = true;
        }
        code
    }

    /// Fails if any capture is in the way, and spoils those that are.
    pub fn forbid_captures(&mut self, in_the_way: impl Fn(&Capture) -> bool) -> Result {
        let mut result = Ok(());
        for capture in self.captures.values_mut().filter(|capture| in_the_way(capture)) {
            capture.invalid = true;
            result = Err(Code::CAPTURE_UNSUPPORTED);
        }
        result
    }

    pub fn forbid_capture_of(&mut self, stream: Handle) -> Result {
        self.capturing(stream)?.map_or(Ok(()), |place| Err(self.invalidate(place.graph, Code::CAPTURE_UNSUPPORTED)))
    }

    /// For calls that a graph would not replay, which CUDA calls potentially unsafe.
    pub fn check_unsafe_call(&mut self) -> Result {
        let (thread, mode) = (thread_id(), self.thread().capture_mode);
        self.forbid_captures(|capture| match capture.thread == thread {
            true => mode != CAPTURE_MODE_RELAXED && capture.mode != CAPTURE_MODE_RELAXED,
            false => mode == MODE_GLOBAL && capture.mode == MODE_GLOBAL,
        })
    }

    /// A capture that work in `stream` would wait for, because that is the legacy stream.
    fn implicit_capture(&self, stream: Handle) -> Option<Handle> {
        let context = self.streams[&stream].context;
        if self.captures.is_empty() || self.contexts[&context].legacy_stream != stream {
            return None;
        }
        let mut blocking = self.streams.values().filter(|other| other.context == context && other.is_blocking());
        blocking.find_map(|other| Some(other.capture.as_ref()?.graph))
    }

    /// Where work given to `stream` would go in a capture, if into one.
    pub fn capturing(&mut self, stream: Handle) -> Result<Option<Membership>> {
        if let Some(graph) = self.implicit_capture(stream) {
            return Err(self.invalidate(graph, IMPLICIT));
        }
        match &self.streams[&stream].capture {
            Some(place) if self.captures[&place.graph].invalid => Err(Code::CAPTURE_INVALIDATED),
            place => Ok(place.clone()),
        }
    }

    /// Makes a node of the work, or hands it back if the stream is not capturing.
    pub fn capture(&mut self, stream: Handle, work: Work) -> Result<Option<Work>> {
        let Some(Membership { graph, tails }) = self.capturing(stream)? else { return Ok(Some(work)) };
        let node = self.graphs.add(graph, tails, work)?;
        self.place(stream, Membership { graph, tails: vec![node] });
        Ok(None)
    }

    /// Makes `stream` wait for a captured event, which draws it into the capture.
    pub fn join_capture(&mut self, stream: Handle, mut event: Membership) -> Result {
        require(self.captures.contains_key(&event.graph))?;
        if self.contexts[&self.streams[&stream].context].legacy_stream == stream {
            return Err(self.invalidate(event.graph, IMPLICIT));
        }
        if let Some(own) = self.capturing(stream)? {
            if own.graph != event.graph {
                self.invalidate(own.graph, MERGE);
                return Err(self.invalidate(event.graph, MERGE));
            }
            event.tails.extend(own.tails);
            event.tails.sort_unstable();
            event.tails.dedup();
        }
        self.place(stream, event);
        Ok(())
    }

    pub fn check_may_wait_outside_capture(&mut self, stream: Handle) -> Result {
        self.capturing(stream)?.map_or(Ok(()), |place| Err(self.invalidate(place.graph, ISOLATION)))
    }

    /// Takes every stream out of the capture.
    pub fn stop_capture(&mut self, graph: Handle) {
        self.captures.remove(&graph);
        for stream in self.streams.values_mut() {
            stream.capture.take_if(|place| place.graph == graph);
        }
    }

    fn place(&mut self, stream: Handle, place: Membership) {
        self.streams.entry(stream).and_modify(|stream| stream.capture = Some(place));
    }
}

impl Sim {
    /// Continues a graph after some of its nodes, or else starts one.
    fn begin_capture(&mut self, given: Handle, mode: i32, place: Option<Membership>) -> Result {
        let (origin, context) = self.stream(given)?;
        require((MODE_GLOBAL..=CAPTURE_MODE_RELAXED).contains(&mode))?;
        if self.context(context)?.legacy_stream == origin {
            return Err(Code::CAPTURE_UNSUPPORTED);
        }
        if self.streams[&origin].capture.is_some() {
            return Err(ILLEGAL_STATE);
        }
        let earlier = place.as_ref().map(|place| self.graphs.members(place.graph).map(<[_]>::to_vec)).transpose()?;
        let place = place.unwrap_or_else(|| Membership { graph: self.graphs.create(), tails: Vec::new() });
        require(self.graphs.holds(place.graph, &place.tails) && !self.captures.contains_key(&place.graph))?;
        let capture = Capture { context, origin, thread: thread_id(), mode, invalid: false, earlier };
        self.captures.insert(place.graph, capture);
        self.place(origin, place);
        Ok(())
    }

    fn update_dependencies(&mut self, given: Handle, mut nodes: Vec<Handle>, flags: u32) -> Result {
        let (stream, _) = self.stream(given)?;
        let Membership { graph, tails } = self.capturing(stream)?.ok_or(ILLEGAL_STATE)?;
        require(flags <= REPLACE_DEPENDENCIES && self.graphs.holds(graph, &nodes))?;
        if flags != REPLACE_DEPENDENCIES {
            nodes.retain(|node| !tails.contains(node));
            nodes.extend(tails);
        }
        self.place(stream, Membership { graph, tails: nodes });
        Ok(())
    }

    fn end_capture(&mut self, given: Handle) -> Result<Handle> {
        let (stream, _) = self.stream(given)?;
        let Membership { graph, tails } = self.streams[&stream].capture.clone().ok_or(ILLEGAL_STATE)?;
        let capture = &self.captures[&graph];
        if capture.origin != stream {
            return Err(self.invalidate(graph, UNMATCHED));
        }

        let is_joined = |leaf: &Handle| tails.contains(leaf) || capture.earlier.iter().flatten().any(|old| old == leaf);
        let result = if capture.thread != thread_id() && capture.mode != CAPTURE_MODE_RELAXED {
            Err(WRONG_THREAD)
        } else if capture.invalid {
            Err(Code::CAPTURE_INVALIDATED)
        } else if !self.graphs.leaves(graph).iter().all(is_joined) {
            Err(Code::CAPTURE_UNJOINED)
        } else {
            Ok(graph)
        };
        match result {
            Ok(_) => self.stop_capture(graph),
            Err(_) => self.discard_capture(graph),
        }
        result
    }

    /// A graph that the program gave the capture stays the program's.
    pub(super) fn discard_capture(&mut self, graph: Handle) {
        let is_programs = self.captures[&graph].earlier.is_some();
        self.stop_capture(graph);
        if !is_programs {
            self.graphs.destroy(graph);
        }
    }

    /// Stores the stream's `CUstreamCaptureStatus`.
    fn capture_status(&mut self, given: Handle, status: Out<u32>) -> Result<Option<&Membership>> {
        let (stream, _) = self.stream(given)?;
        if self.implicit_capture(stream).is_some() {
            return Err(IMPLICIT);
        }
        let place = self.streams[&stream].capture.as_ref();
        status.set(place.map_or(0, |place| 1 + u32::from(self.captures[&place.graph].invalid)))?;
        Ok(place)
    }
}

fn describe(place: Option<&Membership>, ids: [Out<Handle>; 2], tails: Out<*const Handle>, count: Out<usize>) {
    if let Some(place) = place {
        ids.iter().for_each(|id| id.offer(place.graph));
        tails.offer(place.tails.as_ptr());
        count.offer(place.tails.len());
    }
}

exports! {
    fn [cuStreamBeginCapture_v2 cuStreamBeginCapture_v2_ptsz](sim, given: Handle, mode: i32) {
        sim.begin_capture(given, mode, None)
    }

    fn [cuStreamBeginCapture cuStreamBeginCapture_ptsz](sim, given: Handle) {
        sim.begin_capture(given, MODE_GLOBAL, None)
    }

    fn [cuStreamBeginCaptureToGraph cuStreamBeginCaptureToGraph_ptsz](
        sim, given: Handle, graph: Handle, after: In<Handle>, _edges: Ignored, count: usize, mode: i32,
    ) {
        sim.begin_capture(given, mode, Some(Membership { graph, tails: after.all(count)? }))
    }

    fn [cuStreamUpdateCaptureDependencies cuStreamUpdateCaptureDependencies_ptsz](
        sim, given: Handle, nodes: In<Handle>, count: usize, flags: u32,
    ) {
        sim.update_dependencies(given, nodes.all(count)?, flags)
    }

    fn [cuStreamUpdateCaptureDependencies_v2 cuStreamUpdateCaptureDependencies_v2_ptsz](
        sim, given: Handle, nodes: In<Handle>, _edges: Ignored, count: usize, flags: u32,
    ) {
        sim.update_dependencies(given, nodes.all(count)?, flags)
    }

    fn [cuStreamGetCaptureInfo cuStreamGetCaptureInfo_ptsz](sim, given: Handle, status: Out<u32>, id: Out<u64>) {
        sim.capture_status(given, status)?.inspect(|place| id.offer(place.graph));
        Ok(())
    }

    fn [cuStreamEndCapture cuStreamEndCapture_ptsz](sim, given: Handle, out: Out<Handle>) {
        let graph = sim.end_capture(given);
        out.offer(graph.unwrap_or(0));
        graph.map(drop)
    }

    fn [cuStreamIsCapturing cuStreamIsCapturing_ptsz](sim, given: Handle, status: Out<u32>) {
        sim.capture_status(given, status).map(drop)
    }

    fn [cuStreamGetCaptureInfo_v2 cuStreamGetCaptureInfo_v2_ptsz](
        sim, given: Handle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>, tails: Out<*const Handle>,
        count: Out<usize>,
    ) {
        describe(sim.capture_status(given, status)?, [id, graph], tails, count);
        Ok(())
    }

    fn [cuStreamGetCaptureInfo_v3 cuStreamGetCaptureInfo_v3_ptsz](
        sim, given: Handle, status: Out<u32>, id: Out<u64>, graph: Out<Handle>, tails: Out<*const Handle>,
        edge_data: Out<usize>, count: Out<usize>,
    ) {
        describe(sim.capture_status(given, status)?, [id, graph], tails, count);
        edge_data.offer(0);
        Ok(())
    }

    fn [cuThreadExchangeStreamCaptureMode](sim, mode: Out<i32>) {
        let wanted = mode.get()?;
        require((MODE_GLOBAL..=CAPTURE_MODE_RELAXED).contains(&wanted))?;
        mode.set(std::mem::replace(&mut sim.thread().capture_mode, wanted))
    }
}
