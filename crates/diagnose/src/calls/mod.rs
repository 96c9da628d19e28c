//! Calls that failed: one file for each sort of failure.

mod copy;
mod fork;
mod free;
mod launch;
mod memory;
mod module;
mod texture;

use crate::{Diagnoser, FailedCall, Verdict, library};
use culprit_cuda_abi::{Code, Role};
use culprit_explain::{advice, step_for, step_to_start};
use culprit_journal::event::Detail;
use culprit_report::{Finding, Kind};

/// Runtimes before this version have a code of their own for a launch with impossible dimensions.
const CUDA_13: u32 = 13_000;

impl Diagnoser<'_> {
    /// Absent when the failure is an answer rather than a mistake.
    pub fn failed_call(&self, failed: &FailedCall) -> Option<Verdict> {
        let FailedCall { origin, failure } = failed;
        let (trace, name) = (self.trace(origin), self.call_name(origin));
        let role = origin.call.map(|call| call.role());
        let mut code = failure.code;
        if role.is_none() {
            code = logged_code(&failure.log);
            let is_query = name.is_empty() || ["Get", "Can", "Query"].iter().any(|verb| name.contains(verb));
            if is_query || code.is_some_and(|code| code.is_sticky() || code.is_status()) {
                return None;
            }
        }

        let in_library =
            trace.caller.as_ref().is_none_or(|object| library::is_object(&String::from_utf8_lossy(&object.path)));
        // The runtime and the libraries tidy up after the driver has, in every program. They also try for features.
        let is_routine = match code {
            Some(Code::DEINITIALIZED) => {
                trace.internal || in_library || (trace.sites.is_empty() && trace.runtime_call.is_none())
            }
            Some(Code::NOT_SUPPORTED | Code::NOT_PERMITTED) => {
                trace.library.is_some() && !role.is_some_and(Role::launches)
            }
            // NCCL asks about each of its kernels, and has no code for some of them on any one GPU.
            Some(code) if code.is_unloadable() && self.nvidia_library(origin).is_some() => {
                !role.is_some_and(Role::launches) && !name.contains("Launch")
            }
            Some(Code::OUT_OF_MEMORY) if matches!(role, Some(Role::Alloc | Role::CreatePhysical)) => {
                let mut files = self.state.annotations.self_reporting.iter();
                trace.caller.as_ref().is_some_and(|object| files.any(|file| object.path.ends_with(file.as_bytes())))
            }
            _ => false,
        };
        if is_routine {
            return None;
        }

        let mut verdict = match (&failure.detail, code.unwrap_or_default()) {
            (_, Code::NOT_INITIALIZED) if let Some(parent) = &self.state.forked => self.after_fork(failed, parent)?,
            (_, Code::DEINITIALIZED) => Verdict::settled(after_shutdown(&name)),
            (_, code) if role == Some(Role::Init) => Verdict::doubtful(cannot_start(code)),
            (_, code) if code.is_unloadable() => self.unloadable(failed, code),
            (&Detail::Allocation { bytes, free, total }, Code::OUT_OF_MEMORY) => {
                Verdict::doubtful(self.out_of_memory(failed, bytes, free, total))
            }
            (&Detail::Launch { kernel, shape, needs }, _) => {
                let (finding, dimensions) = self.invalid_launch(failed, kernel, shape, needs);
                if dimensions && trace.runtime_call.is_some() && (1..CUDA_13).contains(&failure.api_version) {
                    code = Some(Code::INVALID_CONFIGURATION);
                }
                Verdict::settled(finding)
            }
            (Detail::Transfer(transfer), Code::INVALID_VALUE) => Verdict::settled(self.invalid_copy(failed, transfer)),
            (&Detail::Free { address }, Code::INVALID_VALUE | Code::HOST_MEMORY_NOT_REGISTERED) => {
                Verdict::settled(self.invalid_free(failed, address))
            }
            (Detail::Texture(memory), Code::INVALID_VALUE) => Verdict::settled(self.invalid_texture(failed, memory)),
            (Detail::Lookup { name: symbol }, Code::NOT_FOUND) => Verdict::doubtful(
                Finding::new(Kind::ApiError, format!("the module has nothing named `{symbol}`"))
                    .help(advice("mangled-name", &[]).fix),
            ),
            (_, code) => {
                let kind = match role {
                    Some(Role::OtherCopy) => Kind::InvalidCopy,
                    Some(role) if role.launches() => Kind::InvalidLaunch,
                    _ => Kind::ApiError,
                };
                let mut finding = Finding::new(kind, format!("`{name}` failed{}", reason(failed, code)));
                finding.help.extend(step_for(code));
                // An exported pointer does not say which pool it is from, so a program with several tries each.
                let is_attempt = name.ends_with("MemPoolImportPointer");
                if is_misuse(code) && !is_attempt { Verdict::settled(finding) } else { Verdict::doubtful(finding) }
            }
        };
        if trace.library.is_some() && code != Some(Code::DEINITIALIZED) {
            verdict = Verdict::doubtful(verdict.finding);
        }

        let finding = &mut verdict.finding;
        let call = self.call(origin, code, &failure.text);
        finding.details.location = call.location.clone().filter(|site| site.line.is_some());
        if finding.details.location.is_none() && call.library.is_none() {
            finding.help.push("build with -g to get the line of this call");
        }
        finding.details.call = Some(call);
        finding.details.stack.clone_from(&trace.sites);
        Some(verdict)
    }
}

/// `: reason`, for the end of a message. It is the driver's own explanation, if it logged one.
fn reason(failed: &FailedCall, code: Code) -> String {
    let logged = failed.failure.log.iter().map(String::as_str).find(|message| !message.starts_with("Returning "));
    logged.or(code.text()).map(|reason| format!(": {reason}")).unwrap_or_default()
}

/// The code of a failure that shows only in the driver's log, where the message gives it away.
fn logged_code(log: &[String]) -> Option<Code> {
    let message = log.first()?;
    if let Some(rest) = message.strip_prefix("Returning ") {
        return rest.split(' ').next()?.parse().ok().map(Code);
    }
    [("Invalid device number", Code::INVALID_DEVICE), ("cannot be NULL", Code::INVALID_VALUE)]
        .into_iter()
        .find_map(|(clue, code)| message.contains(clue).then_some(code))
}

/// Whether the code means that the call was wrong, not that this machine cannot do what it asked.
fn is_misuse(code: Code) -> bool {
    const CAPTURE_ERRORS: std::ops::RangeInclusive<u32> = 900..=908;
    matches!(code, Code::INVALID_VALUE | Code::INVALID_HANDLE | Code::INVALID_DEVICE | Code::CONTEXT_IS_DESTROYED)
        || CAPTURE_ERRORS.contains(&code.0)
}

fn after_shutdown(name: &str) -> Finding {
    let known = advice("after-shutdown", &[]);
    let message = format!("`{name}` was called after CUDA had shut down, while the program was exiting");
    Finding::new(Kind::ApiError, message).warning().note(known.why).help(known.fix)
}

fn cannot_start(code: Code) -> Finding {
    let why = code.text().unwrap_or("the driver refused");
    Finding::new(Kind::Setup, format!("CUDA could not start: {why}")).help(step_to_start(&[], code))
}
