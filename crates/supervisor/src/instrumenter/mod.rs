//! Answers a process's requests for instrumented kernels.

mod cache;
mod footprints;
mod frames;
mod linked;
mod source;

use crate::config::Checking;
use culprit_check_abi::{Check, SiteTable, Variant};
use culprit_instrument::{Options, Program};
use culprit_journal::coverage::Refusal;
use culprit_journal::instrumenter::{Answer, InstrumentRequest, RequestKind};
use culprit_replay::variables;
pub use footprints::Footprints;
pub use source::newest_ptx;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub struct Instrumenter<'a> {
    checking: &'a Checking,
    modules: footprints::SharedModules,
    /// The last module that was read, by its hash. Its other kernels tend to come next.
    latest: Option<(u128, Program)>,
    linked: linked::Linked,
}

fn refused(why: impl Into<String>, uses_heap: bool) -> Answer {
    Answer::Refused(Refusal::new(why, uses_heap))
}

impl<'a> Instrumenter<'a> {
    pub fn new(checking: &'a Checking, footprints: &Footprints) -> Self {
        Self { checking, modules: footprints.modules.clone(), latest: None, linked: Default::default() }
    }

    /// An instrumented kernel comes with its site table.
    pub fn answer(&mut self, request: &InstrumentRequest) -> (Answer, Option<SiteTable>) {
        log::debug!("request for sm_{}: {:?}", request.architecture, request.kind);
        let failed = |_| (refused("culprit failed while rewriting it; please report this", true), None);
        catch_unwind(AssertUnwindSafe(|| self.try_answer(request))).unwrap_or_else(failed)
    }

    fn try_answer(&mut self, request: &InstrumentRequest) -> (Answer, Option<SiteTable>) {
        let answer = match &request.kind {
            RequestKind::Frames(variant) => frames::answer(request, variant).unwrap_or(Answer::Frames(Vec::new())),
            RequestKind::Signature(kernel) => Answer::Signature(culprit_diagnose::HostChecker::declared(kernel)),
            RequestKind::Marker => culprit_instrument::marker().map_or(refused("", false), Answer::Ptx),
            _ if self.linked.is_nvidias(request) => refused("it is NVIDIA's", false),
            RequestKind::Variables => Answer::Variables(variables::by_kernel(&source::usable_texts(request))),
            RequestKind::Replacement => {
                let has_machine_code =
                    request.images.iter().any(|image| source::machine_code(image, request.architecture).is_some());
                let replacement = |ptx| Answer::Replacement { ptx, has_machine_code };
                source::replacement(request).map_or(refused("", false), replacement)
            }
            RequestKind::InstrumentedKernel(variant) => {
                let module = cache::hash(&(&request.images, request.architecture, variant.compiled_for));
                let left_out = self.checking.leaves_out(&variant.kernel);
                if left_out.is_none() && self.checking.checks.has(Check::Race) {
                    self.modules.keep(module, request, variant);
                }
                let key = cache::hash(&(module, variant, self.checking.checks, left_out));
                return cache::remembering(key, || self.instrumented(request, module, variant, left_out));
            }
        };
        (answer, None)
    }

    fn instrumented(
        &mut self,
        request: &InstrumentRequest,
        module: u128,
        variant: &Variant,
        left_out: Option<&str>,
    ) -> (Answer, Option<SiteTable>) {
        let parse = |texts| Program::parse(texts).map_err(|why| Refusal::new(why.0, false));
        let known = self.latest.take().filter(|(hash, _)| *hash == module).map(|(_, program)| Ok(program));
        let program = match known.unwrap_or_else(|| source::texts(request, variant).and_then(parse)) {
            Ok(program) => &self.latest.insert((module, program)).1,
            Err(refusal) => return (Answer::Refused(refusal), None),
        };
        let options = Options { variant, checks: self.checking.checks, is_header: culprit_diagnose::is_header };
        let instrument = || program.instrumented(&options).map_err(|why| why.0);
        match left_out.map_or_else(instrument, |option| Err(format!("{option} leaves it out"))) {
            Ok((instrumented, site_table)) => (Answer::InstrumentedKernel(Box::new(instrumented)), Some(site_table)),
            Err(why) => (refused(why, program.uses_heap(&variant.kernel)), None),
        }
    }
}
