//! Turns the program's calls into the steps that order its GPU work, for the checks that need them.

mod callbacks;
mod graphs;
mod moves;

use super::{claims, managed, products, protection};
use crate::contexts;
use crate::driver::{self, cuda};
use crate::invocation::Invocation;
use crate::process::Process;
pub use callbacks::is_in_callback;
use culprit_check_abi::Check;
use culprit_cuda_abi::types::{
    Address, Handle, LaunchConfig, STREAM_NON_BLOCKING, STREAM_PER_THREAD, pointer_attribute,
};
use culprit_cuda_abi::{Argument, Call, Code, Role, answer};
use culprit_journal::event::Event;
use culprit_journal::host_checks::HostEvent;
use culprit_stream_order::{Step, WorkQueue};
pub use moves::{is_within_host, movement};

/// The rest of a call's way to the driver.
pub type Proceed<'a> = &'a dyn Fn(&Invocation) -> Code;

#[inline]
pub fn follow(process: &'static Process, invocation: &Invocation, proceed: impl Fn(&Invocation) -> Code) -> Code {
    if !process.managed.is_wanted() {
        return proceed(invocation);
    }
    let proceed = |invocation: &Invocation| managed::intercept(process, invocation, &proceed);
    if process.selected.has(Check::Memory) {
        graphs::note_captured(process, invocation);
    }
    if process.managed.follows_work() || process.selected.has(Check::Race) {
        let proceed = |invocation: &Invocation| claims::intercept(process, invocation, &proceed);
        let call = || protection::in_driver(process, || observe(process, invocation, &proceed));
        if needs_open_pages(process, invocation) { process.protection.suspended(call) } else { call() }
    } else if invocation.call.name().starts_with("cuGraph") {
        // Every check follows what graphs copy.
        observe(process, invocation, &proceed)
    } else {
        proceed(invocation)
    }
}

fn needs_open_pages(process: &Process, invocation: &Invocation) -> bool {
    match invocation.call.role() {
        // The driver may use the pages for something else as soon as they are freed, and cannot pin a closed one.
        Role::DestroyContext | Role::ReleasePrimary | Role::ResetPrimary | Role::RegisterHost => true,
        Role::Query | Role::Launch | Role::LaunchEx => false,
        _ => process.claims.would_block_driver(process, invocation),
    }
}

fn observe(process: &'static Process, invocation: &Invocation, proceed: Proceed) -> Code {
    let [first, second, ..] = invocation.words;
    // These come before the call: what they name is gone after it, and another thread may get the same handle.
    let early = match invocation.call.name() {
        "cuLaunchHostFunc" | "cuStreamAddCallback" => return callbacks::queue(process, invocation, proceed),
        "cuMemFreeAsync" => queue(process, invocation, second).map(|queue| Step::Free { queue, address: first }),
        "cuMemFree" if is_pooled(first) => {
            take(process, Some(invocation.call), Step::Release(first));
            return proceed(invocation);
        }
        "cuMemFreeHost" | "cuMemHostUnregister" => Some(Step::Release(first)),
        "cuStreamDestroy" => queue(process, invocation, first).map(|queue| Step::StreamDestroyed(queue.stream)),
        "cuEventDestroy" => Some(Step::EventDestroyed(first)),
        "cuGraphExecDestroy" => Some(Step::GraphCleared(first)),
        _ => None,
    };
    early.into_iter().for_each(|step| take(process, Some(invocation.call), step));
    let code = proceed(invocation);
    if code.is_ok() {
        graphs::note_added(process, invocation);
        describe(process, invocation).into_iter().for_each(|step| take(process, Some(invocation.call), step));
    }
    code
}

pub fn take(process: &Process, call: Option<Call>, step: Step) {
    process.managed.take(process, &step);
    let is_about_nodes = matches!(step, Step::GraphCleared(_) | Step::GraphNode { .. } | Step::NodeChanged { .. });
    if process.selected.has(if is_about_nodes { Check::Memory } else { Check::Race }) {
        let step = match step {
            Step::Kernel(queue) if products::is_under_way() => Step::Pass(queue),
            step => step,
        };
        process.claims.take(process, &step);
        let has_line = matches!(step, Step::Move { .. } | Step::Free { .. } | Step::Release(_));
        let event = Event::HostEvent(HostEvent::Step(step));
        if has_line { process.recorder.record(call, event) } else { process.recorder.note(call, event) }
    }
}

fn is_pooled(address: Address) -> bool {
    driver::relaxed(|| driver::pointer_attribute(address, pointer_attribute::POOL)).is_ok_and(|pool| pool != 0)
}

/// The stream that a call names, unless the driver refuses it or its work goes into a graph.
pub fn queue(process: &Process, invocation: &Invocation, given: Handle) -> Option<WorkQueue> {
    queue_of(process, invocation.stream(given))
}

/// The same for a handle that is not null.
pub fn queue_of(process: &Process, handle: Handle) -> Option<WorkQueue> {
    if process.captures.includes(handle) {
        return None;
    }
    if handle <= STREAM_PER_THREAD {
        return Some(WorkQueue { stream: contexts::stream(driver::current_context(), handle), blocking: true });
    }
    // SAFETY: the program passes the same handle to the driver, and the pointers are to locals.
    let context = answer(|out| unsafe { cuda().cuStreamGetCtx(handle, out) }).ok()?;
    // SAFETY: as above.
    let flags = answer(|out| unsafe { cuda().cuStreamGetFlags(handle, out) }).ok()?;
    Some(WorkQueue { stream: contexts::stream(context, handle), blocking: flags & STREAM_NON_BLOCKING == 0 })
}

/// The stream argument of a kernel launch.
pub fn launch_stream(invocation: &Invocation) -> Option<Handle> {
    match invocation.call.role() {
        Role::Launch | Role::LaunchCooperative => Some(invocation.words[8]),
        Role::LaunchEx => Some(invocation.pointee::<LaunchConfig>(0)?.stream),
        _ => None,
    }
}

/// These order work in ways that the checks do not model.
const UNFOLLOWABLE: &str = "cuStreamWaitValue32 cuStreamWaitValue64 cuStreamBatchMemOp cuWaitExternalSemaphoresAsync \
    cuFabricCpyBatchAsync cuIpcOpenEventHandle cuCtxRecordEvent cuCtxWaitEvent cuGreenCtxCreate \
    cuGraphExecEventRecordNodeSetEvent cuGraphExecEventWaitNodeSetEvent";

/// What a call that has succeeded did.
fn describe(process: &Process, invocation: &Invocation) -> Option<Step> {
    let (call, [first, second, third, ..]) = (invocation.call, invocation.words);
    let queue_at = |index: usize| queue(process, invocation, invocation.words[index]);
    let own_queue = || queue_at(call.position(Argument::Stream)?);
    Some(match call.role() {
        Role::Launch | Role::LaunchCooperative | Role::LaunchEx => {
            Step::Kernel(queue(process, invocation, launch_stream(invocation)?)?)
        }
        Role::LaunchGraph => Step::Graph { queue: own_queue()?, graph: invocation.executable() },
        Role::Instantiate | Role::UpdateGraph => {
            return graphs::define(process, invocation.executable(), invocation.get(Argument::Graph));
        }
        // The process state follows this change, and the kernel stays one.
        Role::UpdateKernelNode => return None,
        Role::WaitGivenContext if first != 0 => Step::ContextFinished(first),
        Role::WaitContext | Role::WaitGivenContext => Step::ContextFinished(driver::current_context()),
        Role::WaitStream => Step::StreamFinished(own_queue()?),
        Role::WaitEvent => Step::EventFinished(first),
        Role::RecordEvent => Step::Record { queue: own_queue()?, event: first },
        Role::Free | Role::FreeHost | Role::Unmap | Role::CloseImport if first != 0 => Step::Drained,
        Role::AllocAsync | Role::AllocFromPool => Step::Pass(own_queue()?),
        Role::Query => return None,
        _ => match call.name() {
            "cuStreamWaitEvent" => Step::Await { queue: queue_at(0)?, event: second },
            "cuEventElapsedTime" => {
                take(process, Some(call), Step::EventFinished(second));
                Step::EventFinished(third)
            }
            "cuStreamWriteValue32" | "cuStreamWriteValue64" => Step::Signal(queue_at(0)?),
            "cuSignalExternalSemaphoresAsync" => Step::Signal(queue_at(3)?),
            "cuStreamAttachMemAsync" => Step::Pass(queue_at(0)?),
            "cuGraphUpload" => Step::Pass(queue_at(1)?),
            "cuGraphicsMapResources" | "cuGraphicsUnmapResources" => Step::Pass(queue_at(2)?),
            "cuMemPrefetchAsync" => Step::Pass(queue_at(if call.symbol().contains("_v2") { 4 } else { 3 })?),
            "cuGraphExecChildGraphNodeSetParams"
            | "cuGraphExecNodeSetParams"
            | "cuGraphExecMemcpyNodeSetParams"
            | "cuGraphExecMemsetNodeSetParams"
            | "cuGraphNodeSetEnabled" => Step::NodeChanged { graph: first, node: second },
            name if UNFOLLOWABLE.split(' ').any(|it| it == name) => Step::Unfollowable(call),
            _ => return moves::describe(process, invocation),
        },
    })
}
