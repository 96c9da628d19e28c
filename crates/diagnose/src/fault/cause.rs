//! What sort of fault it was. Bad addresses have a file of their own.

use super::{Saved, Suspect};
use crate::Diagnoser;
use culprit_cuda_abi::Code;
use culprit_explain::advice;
use culprit_images::dump::{Assertion, Exception, Fault};
use culprit_images::sass::Space;
use culprit_report::{Evidence, Finding, Kind, words};

impl Diagnoser<'_> {
    /// `subject` names the kernel.
    pub(super) fn cause(&self, subject: &str, fault: Option<&Fault>, suspects: &[Suspect], saved: &[Saved]) -> Finding {
        let code = self.state.sticky_error().unwrap_or_default();
        // Whatever a dump shows a kernel doing at such a time, it is not why the GPU stopped.
        if code.is_hardware() {
            return hardware(code);
        } else if code == Code::LAUNCH_TIMEOUT {
            return watchdog(subject);
        }
        let dumped = fault.map(|fault| fault.exception);
        let exception = dumped.filter(|exception| exception.is_known()).or(match code {
            Code::ILLEGAL_ADDRESS | Code::INVALID_ADDRESS_SPACE => Some(Exception::IllegalAddress),
            Code::MISALIGNED_ADDRESS => Some(Exception::Misaligned),
            Code::ASSERT => Some(Exception::Assertion),
            Code::HARDWARE_STACK_ERROR => Some(Exception::StackOverflow),
            Code::ILLEGAL_INSTRUCTION => Some(Exception::IllegalInstruction),
            Code::INVALID_PC => Some(Exception::InvalidPc),
            _ => dumped,
        });
        let other = |what: &str| Finding::new(Kind::KernelFault, format!("{subject} {what}"));
        let mut finding = match exception {
            Some(Exception::StackOverflow) => stack_overflow(subject),
            _ if fault.is_some_and(|fault| fault.stack_overflow) => stack_overflow(subject).inferred(),
            Some(Exception::Assertion) => assertion(subject, fault.and_then(|fault| fault.assertion.as_ref())),
            Some(Exception::Misaligned) => self.misaligned(subject, fault, suspects),
            Some(Exception::OutOfRange) => out_of_range(subject, fault, suspects),
            Some(Exception::IllegalAddress | Exception::InvalidAddressSpace) => {
                self.bad_address(subject, fault, suspects, saved)
            }
            Some(Exception::Trap) => trap(subject),
            Some(Exception::InvalidPc) => {
                other("jumped to an address that holds no code").help(advice("bad-jump", &[]).fix)
            }
            Some(Exception::IllegalInstruction) if suspects.iter().any(takes_tensor_map) => {
                other("reached an instruction that it cannot execute, most likely a copy through its tensor map (TMA)")
                    .inferred()
                    .note("such a copy faults if its tile starts at a column that is not a multiple of 16 bytes, or if the map is damaged")
.help("check the copy's first coordinate, that its place in shared memory lies on 128 bytes, and that the map is a `__grid_constant__` parameter")
}
Some(Exception::IllegalInstruction) => {
                other("reached an instruction that it cannot execute").help(advice("bad-instruction", &[]).fix)
            }
            Some(exception) => other(&format!("faulted: {exception}")),
            None => other("failed, and the driver does not say how")
                .note("a trap gives this error")
                .note("so can failing hardware, and then `dmesg` shows an Xid line"),
        };
        // The simulator sees the address itself, and that the stack has run out.
        let has_address = finding.details.access.as_ref().is_some_and(|access| access.address.is_some());
        if fault.is_some_and(|fault| fault.observed && (has_address || fault.stack_overflow)) {
            finding.evidence = Evidence::Observed;
        }
        if let Some(routine) = fault.and_then(|fault| fault.inside_driver_call.as_ref()) {
            finding = finding
                .note(format!("the fault is inside the driver's `{routine}`: look at what this line passes to it"));
        }
        finding
    }
}

/// A kernel from a Python compiler has no types in its name, but nothing else of its arguments has a map's size.
fn takes_tensor_map(suspect: &Suspect) -> bool {
    const MAP_BYTES: u32 = 128;
    let kernel = &suspect.node.kernel;
    let has_maps_size = || kernel.parameters.iter().any(|parameter| parameter.bytes == MAP_BYTES);
    ["CUtensorMap", "TMA_"].iter().any(|ty| kernel.name.contains(ty))
        || (!kernel.name.starts_with("_Z") && has_maps_size())
}

fn hardware(code: Code) -> Finding {
    Finding::new(Kind::Hardware, format!("the GPU reported a hardware error: {}", code.text().unwrap_or_default()))
        .note(advice("hardware-error", &[]).why)
        .help(advice("hardware-error", &[]).fix)
}

fn watchdog(subject: &str) -> Finding {
    Finding::new(Kind::Watchdog, format!("{subject} ran for longer than the GPU's watchdog allows, and was stopped"))
        .note(advice("kernel-too-long", &[]).why)
        .help(advice("kernel-too-long", &[]).fix)
}

pub(crate) fn trap(subject: &str) -> Finding {
    Finding::new(Kind::KernelFault, format!("{subject} stopped itself with a trap")).help(advice("trap", &[]).fix)
}

pub(crate) fn stack_overflow(subject: &str) -> Finding {
    Finding::new(Kind::StackOverflow, format!("{subject} overflowed its stack")).help(advice("stack-overflow", &[]).fix)
}

fn assertion(subject: &str, assertion: Option<&Assertion>) -> Finding {
    let text = assertion.and_then(|assertion| assertion.text.clone());
    let which = text.as_ref().map_or("an assertion".into(), |text| format!("the assertion `{text}`"));
    let mut finding = Finding::new(Kind::DeviceAssert, format!("{subject} failed {which}"));
    if let Some(Assertion { file: Some(file), line: Some(line), .. }) = assertion {
        finding = finding.note(format!("the assertion is at {}:{line}", words::file_name(file)));
    }
    if text.is_none() {
        finding = finding.note("the driver prints the assertion's text on stderr");
    }
    finding.details.assertion = text;
    finding.help(advice("assertion", &[]).fix)
}

fn out_of_range(subject: &str, fault: Option<&Fault>, suspects: &[Suspect]) -> Finding {
    let access = fault.and_then(|fault| fault.access.as_ref());
    let space = access.map(|access| access.space);
    let memory = match space {
        Some(Space::Shared) => "its block's shared memory",
        Some(Space::Local) => "its thread's local memory",
        Some(Space::Constant) => "constant memory",
        _ => "its shared or local memory",
    };
    let mut finding =
        Finding::new(Kind::OutOfBounds, format!("{subject} {} outside {memory}", super::access::verb(access)));
    finding.details.access = access.map(super::access::describe);
    let no_dynamic = !suspects.is_empty()
        && suspects.iter().all(|suspect| suspect.first.is_some() && suspect.node.launch.shape.shared_bytes == 0);
    if space == Some(Space::Shared) && no_dynamic {
        finding =
            finding.note("the launch gave no dynamic shared memory, so an `extern __shared__` array would be empty");
    }
    finding.help("check the index against the array's length")
}
