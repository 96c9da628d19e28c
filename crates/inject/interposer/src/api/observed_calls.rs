//! What an adapter needs to know of the driver calls that its framework makes, and cannot ask the framework for.

use crate::interpreter;
use crate::invocation::Invocation;
use crate::process::Process;
use culprit_cuda_abi::{Argument, Role};
use culprit_journal::annotation::Annotation;
use culprit_journal::event::Event;
use std::cell::Cell;
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering};

/// An allocation (`fill` is zero) or a fill of bytes.
#[repr(C)]
struct ObservedCall {
    fill: u64,
    address: u64,
    bytes: u64,
}

#[derive(Clone, Copy)]
struct Listening {
    /// The caller's array, and how many entries it has and has been given.
    room: *mut ObservedCall,
    capacity: usize,
    count: usize,
    tasks: bool,
}

thread_local! {
    static LISTENING: Cell<Listening> =
        const { Cell::new(Listening { room: std::ptr::null_mut(), capacity: 0, count: 0, tasks: false }) };
}

/// Writes this thread's next allocations and fills to `room`, until the next call. Gives how many the last one got.
///
/// # Safety
/// `room` has `capacity` entries until then.
#[unsafe(no_mangle)]
unsafe extern "C" fn culprit_observe_calls(room: *mut ObservedCall, capacity: usize) -> usize {
    LISTENING.replace(Listening { room, capacity, count: 0, ..LISTENING.get() }).count
}

/// Whether to list the kernels of the modules that this thread loads.
pub fn list_tasks(tasks: bool) {
    LISTENING.set(Listening { tasks, ..LISTENING.get() });
}

/// Whether this thread is calling a kernel of several tasks, and so much memory would be for that call's arguments.
pub fn is_scratch(bytes: u64) -> bool {
    bytes <= culprit_journal::annotation::LARGEST_SCRATCH && LISTENING.get().tasks
}

/// Call this after any call that has succeeded.
#[inline]
pub fn observe(process: &Process, invocation: &Invocation) {
    let role = invocation.call.role();
    if matches!(role, Role::Alloc | Role::AllocAsync | Role::Fill8 | Role::LoadImage) {
        static LOOKED: AtomicBool = AtomicBool::new(false);
        if !LOOKED.swap(true, Ordering::Relaxed) {
            miss_adapters(process);
        }
        listen(process, invocation, role);
    }
}

/// Says so if the GPU is used by an interpreter that has not loaded `gpu_culprit`, which puts its process's id here.
/// One that only asks about the GPU, as `torch.compile`'s workers do, has nothing to miss.
#[cold]
fn miss_adapters(process: &Process) {
    let is_loaded = std::env::var("CULPRIT_ADAPTED").is_ok_and(|pid| pid == std::process::id().to_string());
    if !is_loaded && interpreter::get().is_some_and(|python| python.thread_state().is_some()) {
        let why = "Python did not load culprit's adapters: look for -I, -E or -S, or a script that replaces PYTHONPATH";
        let annotation =
            Annotation::NotChecked { what: "Python frameworks' own arrays and kernels".into(), why: why.into() };
        process.recorder.note(None, Event::Annotation(annotation));
    }
}

fn listen(process: &Process, invocation: &Invocation, role: Role) {
    let (listening, bytes) = (LISTENING.get(), invocation.get(Argument::Bytes));
    if role == Role::LoadImage {
        if listening.tasks {
            // SAFETY: the driver took it for an image: PTX text, which ends in a null, or a binary, whose header has
            // one.
            let image = unsafe { CStr::from_ptr(invocation.get(Argument::Image) as _) }.to_string_lossy();
            process.recorder.note(None, Event::Annotation(Annotation::Tasks(entries(&image))));
        }
    } else if listening.count < listening.capacity {
        let observed = match role {
            Role::Fill8 => ObservedCall { fill: 1, address: invocation.get(Argument::Address), bytes },
            _ => ObservedCall { fill: 0, address: invocation.output(), bytes },
        };
        // SAFETY: see `culprit_observe_calls`.
        unsafe { listening.room.add(listening.count).write(observed) };
        LISTENING.set(Listening { count: listening.count + 1, ..listening });
    }
}

fn entries(ptx: &str) -> Vec<String> {
    let name = |rest: &str| Some(rest.split(['(', ' ', '\n']).next()?.to_owned());
    ptx.split(".entry ").skip(1).filter_map(name).collect()
}
