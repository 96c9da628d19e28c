//! What a program did with managed memory that a device without `concurrentManagedAccess` does not allow.

use super::NOW;
use crate::Diagnoser;
use crate::arguments::Sort;
use crate::process_state::{Buffer, Origin, Queued};
use culprit_cuda_abi::Role;
use culprit_journal::event::Memory;
use culprit_journal::host_checks::{Attachment, Touch};
use culprit_report::{Access, Finding, Kind, words};

pub const HINT: &str = "this program uses managed memory: add `--for managed` to find the host accesses that would \
    crash on a Jetson, under WSL or on a card older than Pascal";
pub const CRASH_HINT: &str = "this device has no concurrentManagedAccess, so the signal may have come from a host access \
    to managed memory: `culprit check --for managed` finds those";
const DEVICES: &str = "a device without concurrentManagedAccess (Jetson, WSL, cards before Pascal)";
const SIGBUS: i32 = 7;

impl<'a> Diagnoser<'a> {
    /// Absent when it was one of the driver's own threads, making a copy.
    pub(super) fn managed_access(&self, origin: &Origin, touch: &Touch) -> Option<Finding> {
        let trace = self.trace(origin);
        if !touch.in_callback && touch.signal.is_none() && is_drivers(*self, origin) {
            return None;
        }
        let (buffer, work) = (self.state.buffers.find(touch.address, NOW), self.marked(touch.launch));
        self.name_arguments(work.and_then(|work| work.nodes().first()));
        let name = buffer.map_or("managed memory".into(), |buffer| format!("managed `{}`", self.name(buffer)));
        let kernel = match work.map(Queued::nodes) {
            Some([node]) => format!("`{}`", node.kernel.short_name()),
            Some(_) => "a graph".into(),
            None => "a launch".into(),
        };
        let who = if touch.in_callback { "a stream callback" } else { "the host" };
        let verb = if touch.wrote { "wrote" } else { "read" };
        let what = format!("{who} {verb} {name} before {kernel} had been synchronised");
        let mut finding = match touch.signal {
            None => {
                Finding::new(Kind::ManagedAccess, what).note(format!("on {DEVICES}, this is a SIGBUS or a SIGSEGV"))
            }
            Some(signal) => {
                let signal = if signal == SIGBUS { "SIGBUS" } else { "SIGSEGV" };
                Finding::new(Kind::ManagedAccess, format!("the program died of {signal}: {what}"))
                    .note("this device has no concurrentManagedAccess; most desktop cards do, and allow the access")
            }
        };
        finding = finding.note(match touch.attachment {
            Attachment::Stream(_) => {
                "the buffer is attached to the kernel's stream, and is the GPU's from each launch \
                there until the host has waited for it"
            }
            _ => {
                "all managed memory is the GPU's from a launch until the host has waited for it, even if the kernel \
                has finished or never uses this buffer"
            }
        });
        if touch.is_reattached {
            finding = finding.note("its new attachment takes effect only once the stream's earlier work has finished");
        }
        if let Some(work) = work {
            finding.details.notes.extend(self.since_launch(work, buffer));
            match work.nodes() {
                [node] => self.concerning(&mut finding, work, node),
                _ => finding.details.notes.push(format!("it is {}", self.launched(work))),
            }
        }
        finding.help.set(fixes(touch, buffer));
        finding.details.label = format!("{verb} here, with the GPU still active");
        finding.details.buffer = buffer.map(|buffer| self.describe_buffer(buffer));
        finding.details.access = Some(Access {
            offset: buffer.map(|buffer| buffer.offset_of(touch.address)),
            operation: if touch.wrote { "write" } else { "read" }.into(),
            address: Some(words::address(touch.address)),
            ..Access::default()
        });
        self.place(&mut finding, &trace.sites);
        Some(finding)
    }

    /// The calls since the launch that a reader may have taken to make the access safe.
    fn since_launch(&self, work: &Queued, buffer: Option<&Buffer>) -> Vec<String> {
        let later = |origin: &&Origin| origin.position > work.origin.position;
        let last = |roles: &[Role]| {
            let mut calls = self.state.recent_calls.iter().map(|(origin, _)| origin).filter(later);
            calls.rfind(|origin| origin.call.is_some_and(|call| roles.contains(&call.role())))
        };
        let describe = |origin| self.call(origin, None, "").describe();
        let fresh = buffer.filter(|buffer| buffer.allocation.memory == Memory::Managed && later(&&buffer.allocated));
        let waits = [Role::WaitStream, Role::WaitEvent, Role::WaitContext, Role::WaitGivenContext];
        let notes = [
            fresh.map(|buffer| {
                let name = self.name(buffer);
                format!("`{name}` was allocated after that launch; CUDA leaves it unspecified whether that saves it")
            }),
            last(&waits).map(|wait| format!("{} came in between, and does not wait for that launch", describe(wait))),
            last(&[Role::Free]).map(|free| {
                format!("{} came in between, but CUDA does not count a free as synchronisation", describe(free))
            }),
        ];
        notes.into_iter().flatten().collect()
    }

    /// Absent unless the buffer is a whole argument: a struct often carries pointers that its kernel does not use.
    pub(super) fn misattached(&self, work: &'a Queued, buffer: &Buffer, attachment: Attachment) -> Option<Finding> {
        let node = work.nodes().first()?;
        let pointers = self.pointers(node, self.parameter_names(node, None).as_deref(), NOW);
        pointers.iter().find(|pointer| pointer.sort != Sort::Embedded && buffer.contains(pointer.address))?;
        let (kernel, name) = (node.kernel.short_name(), self.name(buffer));
        let owner = if attachment == Attachment::Host { "the host" } else { "another stream" };
        let message = format!("`{kernel}` was given managed `{name}`, which is attached to {owner}");
        let mut finding = Finding::new(Kind::ManagedAccess, message)
            .warning()
            .note(format!("on {DEVICES}, a kernel that uses it gets undefined results, and no error"))
            .help("attach it to this launch's stream first, with cudaStreamAttachMemAsync(stream, pointer)");
        finding.details.buffer = Some(self.describe_buffer(buffer));
        self.concerning(&mut finding, work, node);
        self.place(&mut finding, &self.trace(&work.origin).sites);
        Some(finding)
    }

    /// Absent for a library's call, which the user cannot change.
    pub(super) fn needs_concurrent_access(&self, origin: &Origin) -> Option<Finding> {
        let trace = Some(self.trace(origin)).filter(|trace| trace.library.is_none())?;
        let mut finding = Finding::new(Kind::ManagedAccess, format!("`{}` fails on {DEVICES}", self.call_name(origin)))
            .warning()
            .note("it returns cudaErrorInvalidDevice there; culprit let it succeed")
            .help("prefetch only if cudaDeviceGetAttribute gives 1 for cudaDevAttrConcurrentManagedAccess");
        self.place(&mut finding, &trace.sites);
        Some(finding)
    }
}

/// Whether an access was made by one of the driver's own threads.
pub(super) fn is_drivers(diagnoser: Diagnoser, origin: &Origin) -> bool {
    diagnoser.trace(origin).sites.is_empty()
        && origin.stack.iter().any(|stack| {
            let is_driver =
                |path: &[u8]| culprit_os::names::is_driver(words::file_name(&String::from_utf8_lossy(path)));
            let mut drivers = stack.objects.iter().filter(|object| is_driver(&object.path));
            drivers.any(|object| stack.frames.iter().take(3).any(|frame| (object.start..=object.end).contains(frame)))
        })
}

fn fixes(touch: &Touch, buffer: Option<&Buffer>) -> Vec<&'static str> {
    let is_variable = buffer.is_some_and(|buffer| buffer.allocation.memory == Memory::Variable);
    let wait = match touch.attachment {
        _ if touch.in_callback => "make the callback's stream wait for that launch, with cudaStreamWaitEvent",
        _ if touch.is_reattached => "call cudaStreamSynchronize after cudaStreamAttachMemAsync",
        Attachment::Stream(_) => "call cudaStreamSynchronize on that stream before this line",
        _ => "call cudaDeviceSynchronize() before this line",
    };
    let attach = match is_variable {
        true => {
            "or, if that kernel does not use it, attach it to the host or to another stream with \
            cudaStreamAttachMemAsync"
        }
        false => {
            "or, if that kernel does not use it, allocate it with cudaMemAttachHost, and attach it to the stream \
            that does with cudaStreamAttachMemAsync"
        }
    };
    let plain = match is_variable {
        true => "or make it a __device__ variable, or use plain cudaMalloc, and copy it with cudaMemcpy",
        false => "or use plain cudaMalloc with cudaMemcpy, or mapped memory from cudaHostAlloc: neither has this rule",
    };
    let may_attach = touch.attachment == Attachment::Global && !touch.is_reattached;
    if may_attach { vec![wait, attach, plain] } else { vec![wait, plain] }
}
