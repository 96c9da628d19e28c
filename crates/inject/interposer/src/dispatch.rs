//! Sends each call to the hook for its role, and deals with what the driver answers.

use crate::api;
use crate::fault::{self, threads};
use crate::invocation::Invocation;
use crate::process::Process;
use crate::record::hooks::{entry_points, graphs, launches, lifetime, memory, modules, pools, transfers, waits};
use crate::record::{driver_log, failure, fork};
use culprit_cuda_abi::{Call, Code, Role};
use std::panic::{AssertUnwindSafe, catch_unwind};

#[inline(never)]
pub fn intercept(invocation: &Invocation) -> Code {
    catch_unwind(AssertUnwindSafe(|| threads::during(invocation.call, || driver_log::discard(|| handle(invocation)))))
        .unwrap_or_else(|_| invocation.finish())
}

fn handle(invocation: &Invocation) -> Code {
    let role = invocation.call.role();
    // Looking up entry points is not yet using CUDA: importing a framework does it.
    if role == Role::GetProcAddress {
        crate::notices::report_look_up();
        return entry_points::look_up(invocation);
    }
    let Some(process) = Process::get() else { return invocation.forward() };
    let gated = || match &process.snapshots {
        Some(snapshots) => snapshots.around(process, invocation, || pass_on(process, invocation)),
        None => pass_on(process, invocation),
    };
    // The watcher waits for the supervisor, which for a snapshot waits until no call is inside the gate.
    match &process.watcher {
        Some(watcher) => watcher.around(process, invocation, gated),
        None => gated(),
    }
}

fn pass_on(process: &'static Process, invocation: &Invocation) -> Code {
    let role = invocation.call.role();
    // Nothing may change while the arrays are saved. Afterwards the driver knows which calls should fail.
    let _ = fault::await_error(process);
    let code =
        crate::checks::streams::follow(process, invocation, |invocation| hook(invocation.call)(process, invocation));
    crate::checks::console::drain(process);
    if code.is_ok() {
        process.images.observe(&process.libraries, invocation);
        api::observe(process, invocation);
        crate::record::resources::observe(process, invocation);
        crate::record::uploads::observe(process, invocation);
        code
    } else if code.is_sticky() {
        fault::surface(process, Some(invocation.call), code)
    } else {
        // After the driver has shut down, the runtime gets no further than asking for its context.
        if !code.is_status() && (fork::explains(process, code) || role != Role::Query || code == Code::DEINITIALIZED) {
            failure::record(process, invocation, code);
        }
        code
    }
}

fn hook(call: Call) -> fn(&'static Process, &Invocation) -> Code {
    use Role::*;
    match call.role() {
        Init => lifetime::initialise,
        DestroyContext => lifetime::destroy_context,
        Other if call == Call::cuCtxAttach => lifetime::attach_context,
        Other if call == Call::cuCtxDetach => lifetime::detach_context,
        ReleasePrimary | ResetPrimary => lifetime::end_primary_context,
        EnablePeer => lifetime::enable_peer,

        Alloc | AllocPitch | AllocManaged | AllocHost | RegisterHost | Map | Import | GetVariable => memory::allocate,
        CreatePhysical => memory::create_physical,
        Free => memory::free,
        FreeHost | Unmap | CloseImport => memory::release,

        AllocAsync | AllocFromPool => pools::allocate,
        FreeAsync => pools::free,
        CreatePool => pools::create,
        DestroyPool => pools::destroy,
        ConfigurePool => pools::configure,
        ReadPool => pools::read,

        CopyToDevice | CopyToHost | CopyOnDevice | CopyUnified | CopyPeer | Copy2D | Copy3D => transfers::copy,
        CopyToDeviceAsync | CopyToHostAsync | CopyOnDeviceAsync | CopyUnifiedAsync | CopyPeerAsync => transfers::copy,
        CopyWithAttributes | Copy2DAsync | Copy3DAsync | Fill8 | Fill16 | Fill32 => transfers::copy,

        LoadFile | LoadImage => modules::load,
        Unload => modules::unload,
        GetFunction => modules::get_function,
        Other if call == Call::cuKernelGetFunction => modules::get_kernels_function,
        Other if call == Call::cuFuncSetAttribute => modules::set_attribute,

        Launch | LaunchCooperative | LaunchEx => launches::launch,
        BeginCapture => |process, invocation| process.captures.begin(invocation),
        EndCapture => |process, invocation| process.captures.end(invocation),
        BeginGraphicsCapture => graphs::begin_graphics_capture,
        EndGraphicsCapture => |process, invocation| process.captures.end_for_graphics(invocation),
        AddKernelNode => graphs::add_kernel_node,
        Instantiate | UpdateGraph => graphs::define,
        UpdateKernelNode => graphs::update_kernel_node,
        DestroyGraph => graphs::destroy,
        LaunchGraph => graphs::launch,

        WaitContext | WaitGivenContext | WaitStream | WaitEvent => waits::wait,
        RecordEvent => waits::record_event,

        GetProcAddress | OtherCopy | Query | Other => |_, invocation| invocation.forward(),
    }
}
