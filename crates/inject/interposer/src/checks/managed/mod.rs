//! The rules of a device without `concurrentManagedAccess`.
//!
//! `--for managed` enforces them on any device: managed memory is closed to the host whenever such a device would own
//! it. On a device that has them itself they are only followed, to explain the signal when the program breaks one.
//! `--for race` needs the same substitutes for managed buffers, and none of the rules.
//! This is decided here and not by the supervisor, because a system call fails on a closed page instead of trapping.

mod buffers;
mod rules;
pub mod substitute;
mod trap;

use super::protection::{Client, Watched};
use super::streams::{self, Proceed};
use crate::driver;
use crate::invocation::Invocation;
use crate::process::Process;
use crate::record::hooks::launches;
use buffers::{Buffer, Buffers, Origin};
use culprit_check_abi::{Check, Checks};
use culprit_cuda_abi::types::device_attribute::{
    CONCURRENT_MANAGED_ACCESS, DIRECT_MANAGED_ACCESS, PAGEABLE_MEMORY_ACCESS, USES_HOST_PAGE_TABLES,
};
use culprit_cuda_abi::types::*;
use culprit_cuda_abi::{Argument, Code, Role};
use culprit_journal::event::Event;
use culprit_journal::host_checks::{Attachment, HostEvent, LaunchMark};
use culprit_journal::instrumenter::{Answer, RequestKind};
use culprit_os::sync::Mutex;
use culprit_stream_order::Step;
use rules::{Activity, Association};
use std::sync::MutexGuard;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use substitute::Substitute;
pub use trap::explain;

/// Each closed buffer splits the process's memory map, of which Linux allows 65,530 pieces.
const MOST_BUFFERS: usize = 8192;
/// Kernels reach a substitute over the bus. For `--for race` alone, a larger buffer is not worth that.
const LARGEST_FOR_RACES: u64 = 16 << 20;

/// On most machines the GPU's atomics on a substitute are not atomic with the host's.
fn has_system_atomics(process: &Process) -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    let ask = || process.instrumenter.ask(&Vec::new(), 0, RequestKind::SystemAtomics);
    *ANSWER.get_or_init(|| matches!(ask(), Answer::SystemAtomics(true)))
}

pub struct Managed {
    checks: Checks,
    /// Some device has the rules itself.
    strict_device: AtomicBool,
    /// The program has had managed memory.
    used: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    activity: Activity,
    buffers: Buffers,
    /// The gaps that only matter once there is managed memory, and whether each has been told.
    gaps: Vec<(&'static str, String, bool)>,
}

impl State {
    fn protect(&mut self) {
        let limits = self.buffers.limits(&self.activity);
        Process::existing().inspect(|process| process.protection.want(Client::Managed, limits));
    }
}

impl Managed {
    pub fn new(checks: Checks) -> Self {
        Self { checks, strict_device: false.into(), used: false.into(), state: Mutex::default() }
    }

    pub fn meet_device(&self, device: Ordinal) {
        let has = |attribute| driver::device_attribute(device, attribute);
        let is_strict = has(device_attribute::MANAGED_MEMORY) == Ok(1) && has(CONCURRENT_MANAGED_ACCESS) == Ok(0);
        self.strict_device.fetch_or(is_strict, Relaxed);
    }

    fn enforces(&self) -> bool {
        self.checks.has(Check::Managed)
    }

    fn substitutes(&self) -> bool {
        // A substitute would hide the crash that such a device has in store.
        self.enforces() || (self.checks.has(Check::Race) && !self.strict_device.load(Relaxed))
    }

    /// Whether calls should come to [`intercept`].
    pub fn is_wanted(&self) -> bool {
        self.checks.has(Check::Memory) || self.strict_device.load(Relaxed)
    }

    pub fn follows_work(&self) -> bool {
        self.enforces() || self.strict_device.load(Relaxed)
    }

    /// Whether a wait of our own would hand the host memory that the device would otherwise keep, and so hide a crash.
    pub fn forbids_waiting(&self) -> bool {
        self.strict_device.load(Relaxed) && self.used.load(Relaxed) && !self.enforces()
    }

    pub fn holds(&self, address: Address) -> bool {
        self.substitutes() && self.state.lock().buffers.find(address).is_some()
    }

    pub fn take(&self, process: &Process, step: &Step) {
        if !self.follows_work() {
            return;
        }
        let mark = LaunchMark { thread: culprit_os::threads::id(), before: process.recorder.position() };
        let mut state = self.state.lock();
        let State { activity, buffers, .. } = &mut *state;
        for buffer in buffers.all.values_mut() {
            match step {
                Step::Kernel(_) | Step::Graph { .. } => buffer.excused = false,
                Step::StreamDestroyed(stream) => activity.detach(&mut buffer.association, *stream, mark.before),
                _ => break,
            }
        }
        let gap = activity.take(step, mark);
        state.protect();
        self.report_gaps(process, state, gap);
    }

    fn report_gaps(&self, process: &Process, mut state: MutexGuard<State>, new: Option<(&'static str, String)>) {
        if let Some((what, why)) = new.filter(|(what, _)| state.gaps.iter().all(|(known, ..)| known != what)) {
            state.gaps.push((what, why, false));
        }
        let mut due = Vec::new();
        for (what, why, is_reported) in state.gaps.iter_mut().filter(|_| self.substitutes() && self.used.load(Relaxed))
        {
            if !std::mem::replace(is_reported, true) {
                due.push(HostEvent::Unchecked { what: (*what).into(), why: why.clone() });
            }
        }
        drop(state);
        due.into_iter().for_each(|gap| process.note_host_event(gap));
    }

    fn add(&self, process: &Process, address: Address, buffer: Buffer, gap: Option<(&'static str, String)>) {
        if !self.used.swap(true, Relaxed) {
            let is_strict = self.strict_device.load(Relaxed);
            process.note_host_event(HostEvent::UsesManaged { is_strict });
        }
        if gap.is_none() && !matches!(buffer.origin, Origin::Untouched { .. }) {
            let (bytes, pages) = (address..address + buffer.bytes, buffer.pages(address));
            process.claims.watch(process, Watched { bytes, pages, context: driver::current_context() });
        }
        let mut state = self.state.lock();
        if (self.follows_work() || self.substitutes()) && gap.is_none() {
            state.buffers.all.entry(address).or_insert(buffer);
            state.protect();
        }
        self.report_gaps(process, state, gap);
    }

    /// Takes on the allocation that `cuMemAllocManaged` has just made. Gives the address for the program.
    fn adopt(&self, process: &Process, original: Address, bytes: u64, flags: u32) -> Address {
        let has_room = self.state.lock().buffers.all.len() < MOST_BUFFERS;
        let is_small = bytes <= LARGEST_FOR_RACES;
        let is_wanted = self.enforces() || (self.substitutes() && is_small && !has_system_atomics(process));
        let substitute = (is_wanted && has_room).then(|| Substitute::new(original, bytes)).flatten();
        let gap = match substitute {
            _ if !has_room => Some("there were more than 8,192 at once"),
            None if is_wanted => Some("there was too little pinned memory to stand in for them"),
            None if self.substitutes() && is_small => Some("the program has atomics that need real managed memory"),
            None if self.substitutes() => Some("they are over 16 MiB; `--for race,managed` takes those too"),
            _ => None,
        };
        let origin = substitute.map_or(Origin::Untouched { context: driver::current_context() }, Origin::Substituted);
        let attachment = if flags == ATTACH_HOST { Attachment::Host } else { Attachment::Global };
        let address = substitute.map_or(original, |substitute| substitute.address);
        let gap = gap.map(|why| ("host accesses to some managed buffers", why.to_owned()));
        self.add(process, address, Buffer::new(bytes, Association::new(attachment), origin), gap);
        address
    }

    /// Frees the memory at `address`, whatever it is, by giving `free` the address that the driver knows it by.
    pub fn free(&self, address: Address, free: impl FnOnce(Address) -> Code) -> Code {
        let take = || {
            let mut state = self.state.lock();
            state.buffers.all.get(&address).filter(|buffer| !matches!(buffer.origin, Origin::Variable(_)))?;
            state.buffers.all.remove(&address).inspect(|_| state.protect())
        };
        // Taken out first, because another thread's next buffer may get the same address.
        let Some((buffer, process)) = self.used.load(Relaxed).then(take).flatten().zip(Process::existing()) else {
            return free(address);
        };
        process.claims.unwatch(process, address);
        let code = match buffer.origin {
            Origin::Substituted(substitute) => substitute.release(free),
            _ => free(address),
        };
        if !code.is_ok() {
            self.add(process, address, buffer, None);
        }
        code
    }

    pub fn end_context(&self, process: &Process, ended: Handle) {
        self.forget(process, |origin| match *origin {
            Origin::Substituted(Substitute { context, .. }) | Origin::Untouched { context } => context == ended,
            // A library's variables outlive contexts, and a module's do not. Forgetting one only leaves it unchecked.
            Origin::Variable(_) => true,
        });
        if self.follows_work() || self.checks.has(Check::Race) {
            streams::take(process, None, Step::ContextFinished(ended));
        }
    }

    fn forget(&self, process: &Process, gone: impl Fn(&Origin) -> bool) {
        let mut state = self.state.lock();
        let starts: Vec<_> =
            state.buffers.all.extract_if(.., |_, it| gone(&it.origin)).map(|(start, _)| start).collect();
        state.protect();
        drop(state);
        starts.into_iter().for_each(|start| _ = process.claims.unwatch(process, start));
    }
}

pub fn intercept(process: &'static Process, invocation: &Invocation, proceed: Proceed) -> Code {
    let (managed, name) = (&process.managed, invocation.call.name());
    let code = match invocation.call.role() {
        _ if !managed.enforces() => proceed(invocation),
        Role::Unload => {
            let module = invocation.get(Argument::Module);
            managed.forget(process, |origin| matches!(*origin, Origin::Variable(own) if own == module));
            proceed(invocation)
        }
        _ if name.starts_with("cuMemcpy") || name.starts_with("cuMemset") => trap::copying(|| proceed(invocation)),
        _ => proceed(invocation),
    };
    if code.is_ok() {
        match invocation.call.role() {
            Role::GetVariable if let Some(address) = invocation.pointee(0) => {
                let bytes = invocation.pointee(1).unwrap_or(1);
                add_variable(process, invocation.get(Argument::Module), address, bytes);
            }
            Role::Launch | Role::LaunchCooperative | Role::LaunchEx if managed.enforces() => {
                _ = check_arguments(process, invocation)
            }
            _ if name == "cuStreamAttachMemAsync" && managed.follows_work() => _ = attach(process, invocation),
            _ if name == "cuDeviceGetAttribute" && managed.enforces() => deny_concurrent_access(invocation),
            _ if name == "cuMemPrefetchAsync" && managed.enforces() => {
                process.recorder.record(Some(invocation.call), Event::HostEvent(HostEvent::NeedsConcurrentAccess));
            }
            _ => {}
        }
    }
    code
}

/// A portable program asks, and then keeps to the rules.
fn deny_concurrent_access(invocation: &Invocation) {
    let denied = [CONCURRENT_MANAGED_ACCESS, PAGEABLE_MEMORY_ACCESS, USES_HOST_PAGE_TABLES, DIRECT_MANAGED_ACCESS];
    if denied.contains(&(invocation.words[1] as i32)) {
        // SAFETY: the driver has just written there.
        unsafe { (invocation.words[0] as *mut i32).write_unaligned(0) };
    }
}

/// Takes on a variable of the module or library `owner`, if it is a managed one.
pub fn add_variable(process: &Process, owner: Handle, address: Address, bytes: u64) -> Option<()> {
    let (managed, bytes) = (&process.managed, bytes.max(1));
    let is_managed = driver::pointer_attribute(address, pointer_attribute::IS_MANAGED).ok()? as u32;
    (is_managed != 0).then_some(())?;
    // Nothing can stand in for a variable, and NVIDIA's driver may keep the GPU from managed pages that are closed.
    let is_left_out = managed.substitutes() && !managed.enforces() && culprit_os::pages::is_devices(address);
    let origin = match managed.substitutes() && !is_left_out && !managed.strict_device.load(Relaxed) {
        true => Origin::Variable(owner),
        false => Origin::Untouched { context: 0 },
    };
    let gap = is_left_out
        .then(|| ("races with the host's accesses to `__managed__` variables", "their pages are the driver's".into()));
    managed.add(process, address, Buffer::new(bytes, Association::new(Attachment::Global), origin), gap);
    Some(())
}

fn attach(process: &Process, invocation: &Invocation) -> Option<()> {
    let [stream, address, _, flags, ..] = invocation.words;
    let queue = streams::queue(process, invocation, stream)?;
    let to = match flags as u32 {
        ATTACH_HOST => Attachment::Host,
        ATTACH_SINGLE => Attachment::Stream(queue.stream),
        _ => Attachment::Global,
    };
    let State { activity, buffers, .. } = &mut *process.managed.state.lock();
    activity.attach(&mut buffers.find(address)?.1.association, queue, to, process.recorder.position());
    Some(())
}

/// Looks for managed memory among a launch's arguments that the program has promised to keep from its stream.
fn check_arguments(process: &Process, invocation: &Invocation) -> Option<()> {
    process.managed.state.lock().buffers.all.values().find(|buffer| buffer.association.now != Attachment::Global)?;
    let (node, stream) = launches::decode(invocation)?;
    let stream = streams::queue(process, invocation, stream)?.stream;
    // SAFETY: the driver has just read the same pointers.
    let arguments = unsafe { launches::read(process, &node) }.arguments;
    for address in arguments.as_chunks().0.iter().map(|word| Address::from_ne_bytes(*word)) {
        let attachment = process.managed.state.lock().buffers.find(address).map(|(_, buffer)| buffer.association.now);
        if let Some(attachment) = attachment.filter(|attachment| !rules::is_visible(*attachment, stream)) {
            process.note_host_event(HostEvent::Misattached { address, attachment });
        }
    }
    Some(())
}
