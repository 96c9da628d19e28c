//! Code that this GPU or this driver cannot run.

use crate::{CodeSource, Diagnoser, FailedCall, Verdict};
use culprit_cuda_abi::Code;
use culprit_explain::advice;
use culprit_images::fatbin::{Architecture, Kind as Form};
use culprit_journal::event::Detail;
use culprit_report::{Finding, Kind};
use std::collections::BTreeSet;

impl Diagnoser<'_> {
    pub(super) fn unloadable(&self, failed: &FailedCall, code: Code) -> Verdict {
        let trace = self.trace(&failed.origin);
        // The runtime loads lazily, so there the failure comes at some use, and the code is in the calling object.
        let source = match &failed.failure.detail {
            Detail::Image { address } => Some(CodeSource::Memory(*address)),
            Detail::File { path } => Some(CodeSource::File(path)),
            _ => trace.caller.as_ref().map(CodeSource::Object),
        };
        let held = source.map(|source| self.environment.code(source)).unwrap_or_default();
        let device = self.state.device(failed.failure.device.unwrap_or_default());
        let card = device
            .map_or("this GPU".into(), |device| format!("this GPU ({}, sm_{})", device.name, device.architecture));
        let target = device.map_or("native".into(), |device| format!("sm_{}", device.architecture));
        let version = self.state.session.as_ref().map_or(0, |session| session.driver_version);
        let driver = format!("{}.{}", version / 1000, version % 1000 / 10);
        let fix = |cause| advice(cause, &[("architecture", &target), ("driver_version", &driver)]).fix;

        let setup = |message: String| Finding::new(Kind::Setup, message);
        let mut finding = match code {
            Code::NO_BINARY_FOR_GPU => {
                setup(format!("the program has no code that {card} can run")).help(fix("no-code-for-gpu"))
            }
            Code::UNSUPPORTED_PTX_VERSION => {
                setup(format!("the program's PTX is newer than this driver, which supports CUDA {driver}"))
                    .help(fix("ptx-too-new"))
            }
            _ => {
                let reason = super::reason(failed, code);
                Finding::new(Kind::ApiError, format!("a module could not be loaded on {card}{reason}"))
            }
        };
        if !held.is_empty() {
            finding = finding.note(holds(&held, Form::Cubin, "machine code")).note(holds(&held, Form::Ptx, "PTX"));
        }
        // A program may try one image after another, but a kernel that was launched and did not run is lost.
        let launched = trace.runtime_call.as_ref().is_some_and(|call| call.contains("Launch"));
        let is_lost = launched || matches!(failed.failure.detail, Detail::Launch { .. });
        if is_lost { Verdict::settled(finding) } else { Verdict::doubtful(finding) }
    }
}

/// A note on the architectures for which a module has code in this form.
fn holds(held: &[crate::Code], form: Form, what: &str) -> String {
    let targets = held.iter().filter(|code| code.kind == form).map(|code| (code.architecture, code.ptx_version));
    let describe = |(architecture, version): (Architecture, _)| match version {
        Some((major, minor)) => format!("{architecture} (ISA {major}.{minor})"),
        None => architecture.to_string(),
    };
    let list = Vec::from_iter(BTreeSet::from_iter(targets).into_iter().map(describe)).join(", ");
    if list.is_empty() { format!("it holds no {what}") } else { format!("it holds {what} for {list}") }
}
