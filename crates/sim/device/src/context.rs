//! Contexts, each thread's stack of them, and the faults that end them.

use crate::boundary::{Ignored, Out};
use crate::engine::{EngineData, engine};
use crate::settings::Limits;
use crate::state::{Sim, State, new_handle};
use crate::work::stream::GREATEST_PRIORITY;
use crate::{Result, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Handle, Ordinal};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

const PEER_ACCESS_NOT_ENABLED: Code = Code(705);

#[derive(Default)]
pub struct Context {
    pub device: Ordinal,
    pub legacy_stream: Handle,
    pub limits: Limits,
    /// What has been set aside for in-kernel `malloc`, which happens on its first use.
    pub heap_bytes: usize,
    pub shared: Arc<Shared>,
    pub flags: u32,
    /// Other devices whose plain allocations kernels may use.
    pub peers: BTreeSet<Ordinal>,
    /// What stopped the context, whether or not the program has been told.
    pub fault: Option<Code>,
    /// The fault, once the program has been told.
    pub sticky: Option<Code>,
    /// Work is dropped, yet waits succeed.
    pub abandoned: bool,
    /// How many launches are keeping kernels and memsets from starting.
    pub lingering: u32,
    /// Its users from `cuCtxAttach`, besides the one that made it.
    attachments: u32,
}

/// The part of a context that running kernels use without the lock.
#[derive(Default)]
pub struct Shared {
    halted: AtomicBool,
    /// The engine's allocator for in-kernel `malloc`.
    pub heap: OnceLock<Option<EngineData>>,
}

impl Shared {
    /// Tells running work to give up, and keeps any other from starting or finishing. False if that was so already.
    pub fn halt(&self) -> bool {
        !self.halted.swap(true, Ordering::Relaxed)
    }

    pub fn is_halted(&self) -> bool {
        self.halted.load(Ordering::Relaxed)
    }
}

impl State {
    pub fn context(&mut self, handle: Handle) -> Result<&mut Context> {
        let missing = if handle == 0 { Code::INVALID_CONTEXT } else { Code::CONTEXT_IS_DESTROYED };
        self.contexts.get_mut(&handle).ok_or(missing)
    }

    /// The top of the thread's stack, or null.
    pub fn current(&mut self) -> Handle {
        self.thread().contexts.last().copied().unwrap_or(0)
    }

    /// The context, unless the program has been told of its fault.
    pub fn usable(&mut self, handle: Handle) -> Result<&mut Context> {
        let context = self.context(handle)?;
        context.sticky.map_or(Ok(context), Err)
    }

    /// The current context and its device, if it is usable.
    pub fn working(&mut self) -> Result<(Handle, Ordinal)> {
        let handle = self.current();
        Ok((handle, self.usable(handle)?.device))
    }

    /// For calls that need no context, but that fail like any other once the current one has faulted.
    pub fn check_sticky(&mut self) -> Result {
        let handle = self.current();
        self.contexts.get(&handle).and_then(|context| context.sticky).map_or(Ok(()), Err)
    }

    pub fn fault(&mut self, handle: Handle, code: Code) {
        if let Some(context) = self.contexts.get_mut(&handle) {
            context.fault.get_or_insert(code);
            context.shared.halt();
            self.devices[context.device as usize].fault.get_or_insert(code);
        }
        self.drop_work(handle);
        self.program_waited();
    }

    pub fn given_or_current(&mut self, handle: Handle) -> Handle {
        if handle == 0 { self.current() } else { handle }
    }

    fn context_or_current(&mut self, handle: Handle) -> Result<&mut Context> {
        let handle = self.given_or_current(handle);
        self.context(handle)
    }

    fn open_context(&mut self, handle: Handle, device: Ordinal, flags: u32) -> Result {
        self.device(device)?.fault.map_or(Ok(()), Err)?;
        let legacy_stream = self.add_stream(handle, 0, 0);
        self.contexts.insert(handle, Context { device, legacy_stream, flags, ..Context::default() });
        Ok(())
    }

    fn create_context(&mut self, out: Out<Handle>, flags: u32, device: Ordinal) -> Result {
        out.fill(|| {
            let handle = new_handle();
            self.open_context(handle, device, flags)?;
            self.thread().contexts.push(handle);
            Ok(handle)
        })
    }

    /// A primary context can be made current while it is inactive.
    fn check_can_be_current(&self, handle: Handle) -> Result {
        if self.contexts.contains_key(&handle) || self.is_primary(handle) { Ok(()) } else { Err(Code::INVALID_CONTEXT) }
    }

    fn is_primary(&self, handle: Handle) -> bool {
        self.devices.iter().any(|device| device.primary == handle)
    }
}

impl Sim {
    fn close_context(&mut self, handle: Handle) {
        self.let_work_finish(handle, engine().map(|engine| engine.grace()).unwrap_or_default());
        self.drop_work(handle);
        if let Some(context) = self.contexts.remove(&handle) {
            context.shared.halt();
            self.devices[context.device as usize].used_bytes -= context.heap_bytes;
        }
        self.captures.retain(|_, capture| capture.context != handle);
        self.streams.retain(|_, stream| stream.context != handle);
        self.events.retain(|_, event| event.context != handle);
        self.modules.forget_context(handle);
        self.free_context_memory(handle);
        self.advance();
    }

    fn destroy_context(&mut self, handle: Handle) -> Result {
        require(handle != 0)?;
        if self.is_primary(handle) || !self.contexts.contains_key(&handle) {
            return Err(Code::INVALID_CONTEXT);
        }
        self.close_context(handle);
        self.thread().contexts.pop_if(|top| *top == handle);
        Ok(())
    }

    fn synchronize(&mut self, given: Handle) -> Result {
        let handle = self.given_or_current(given);
        self.usable(handle)?;
        self.forbid_captures(|capture| capture.context == handle)?;
        self.check_unsafe_call()?;
        self.wait_for_context(handle)
    }
}

exports! {
    fn [cuDevicePrimaryCtxRetain](sim, out: Out<Handle>, ordinal: Ordinal) {
        out.fill(|| {
            let device = sim.device(ordinal)?;
            let (handle, flags) = (device.primary, device.primary_flags);
            if !sim.contexts.contains_key(&handle) {
                sim.open_context(handle, ordinal, flags)?;
            }
            sim.device(ordinal)?.primary_users += 1;
            Ok(handle)
        })
    }

    fn [cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2](sim, ordinal: Ordinal) {
        let device = sim.device(ordinal)?;
        device.primary_users = device.primary_users.checked_sub(1).ok_or(Code::INVALID_CONTEXT)?;
        if let (0, handle) = (device.primary_users, device.primary) {
            sim.close_context(handle);
        }
        Ok(())
    }

    fn [cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2](sim, ordinal: Ordinal) {
        let handle = sim.device(ordinal)?.primary;
        sim.close_context(handle);
        Ok(())
    }

    fn [cuDevicePrimaryCtxSetFlags cuDevicePrimaryCtxSetFlags_v2](sim, ordinal: Ordinal, flags: u32) {
        sim.device(ordinal)?.primary_flags = flags;
        Ok(())
    }

    fn [cuDevicePrimaryCtxGetState](sim, ordinal: Ordinal, flags: Out<u32>, active: Out<i32>) {
        let handle = sim.device(ordinal)?.primary;
        flags.set(sim.device(ordinal)?.primary_flags)?;
        active.set(sim.contexts.contains_key(&handle).into())
    }

    fn [cuCtxCreate_v2](sim, out: Out<Handle>, flags: u32, device: Ordinal) {
        sim.create_context(out, flags, device)
    }

    fn [cuCtxCreate_v3](sim, out: Out<Handle>, _affinities: Ignored, _count: i32, flags: u32, device: Ordinal) {
        sim.create_context(out, flags, device)
    }

    fn [cuCtxCreate_v4](sim, out: Out<Handle>, _parameters: Ignored, flags: u32, device: Ordinal) {
        sim.create_context(out, flags, device)
    }

    fn [cuCtxDestroy cuCtxDestroy_v2](sim, handle: Handle) {
        sim.destroy_context(handle)
    }

    fn [cuCtxAttach](sim, out: Out<Handle>, flags: u32) {
        require(flags == 0)?;
        out.fill(|| {
            let handle = sim.current();
            sim.context(handle)?.attachments += 1;
            Ok(handle)
        })
    }

    fn [cuCtxDetach](sim, handle: Handle) {
        if handle != sim.current() {
            return Err(Code::INVALID_CONTEXT);
        }
        let attachments = &mut sim.context(handle)?.attachments;
        let Some(fewer) = attachments.checked_sub(1) else { return sim.destroy_context(handle) };
        *attachments = fewer;
        Ok(())
    }

    fn [cuCtxGetCurrent](sim, out: Out<Handle>) {
        out.set(sim.current())
    }

    fn [cuCtxSetCurrent](sim, handle: Handle) {
        if handle != 0 {
            sim.check_can_be_current(handle)?;
        }
        let stack = &mut sim.thread().contexts;
        stack.pop();
        stack.extend((handle != 0).then_some(handle));
        Ok(())
    }

    fn [cuCtxPushCurrent cuCtxPushCurrent_v2](sim, handle: Handle) {
        require(handle != 0)?;
        sim.check_can_be_current(handle)?;
        sim.thread().contexts.push(handle);
        Ok(())
    }

    fn [cuCtxPopCurrent cuCtxPopCurrent_v2](sim, out: Out<Handle>) {
        out.offer(sim.thread().contexts.pop().ok_or(Code::INVALID_CONTEXT)?);
        Ok(())
    }

    fn [cuCtxGetDevice](sim, out: Out<Ordinal>) {
        out.set(sim.context_or_current(0)?.device)
    }

    fn [cuCtxGetDevice_v2](sim, out: Out<Ordinal>, handle: Handle) {
        out.set(sim.context_or_current(handle)?.device)
    }

    fn [cuCtxGetFlags](sim, out: Out<u32>) {
        out.set(sim.context_or_current(0)?.flags)
    }

    fn [cuCtxGetId](sim, handle: Handle, out: Out<u64>) {
        // Unlike a primary context's handle, its stream's is new after a reset.
        out.set(sim.context_or_current(handle)?.legacy_stream)
    }

    fn [cuCtxGetApiVersion](sim, handle: Handle, out: Out<u32>) {
        sim.context_or_current(handle)?;
        out.set(3020)
    }

    fn [cuCtxGetStreamPriorityRange](sim, least: Out<i32>, greatest: Out<i32>) {
        sim.working()?;
        least.offer(0);
        greatest.offer(GREATEST_PRIORITY);
        Ok(())
    }

    fn [cuCtxEnablePeerAccess](sim, peer: Handle, flags: u32) {
        let (handle, device) = sim.working()?;
        require(flags == 0)?;
        let peer = sim.context(peer)?.device;
        if peer == device {
            return Err(Code::INVALID_DEVICE);
        }
        if sim.context(handle)?.peers.insert(peer) { Ok(()) } else { Err(Code::PEER_ACCESS_ALREADY_ENABLED) }
    }

    fn [cuCtxDisablePeerAccess](sim, peer: Handle) {
        let (handle, _) = sim.working()?;
        let peer = sim.context(peer)?.device;
        if sim.context(handle)?.peers.remove(&peer) { Ok(()) } else { Err(PEER_ACCESS_NOT_ENABLED) }
    }

    fn [cuCtxSynchronize](sim) {
        sim.synchronize(0)
    }

    fn [cuCtxSynchronize_v2](sim, handle: Handle) {
        sim.synchronize(handle)
    }
}
