//! Answers a process's requests for instrumented kernels.

mod ahead;
mod cache;
pub mod compiler;
mod footprints;
mod forms;
mod frames;
mod lifting;
mod linked;
mod source;

use crate::config::Config;
use culprit_check_abi::{Check, Variant};
use culprit_cuda_abi::types::Handle;
use culprit_journal::coverage::{Obstacle, Refusal};
use culprit_journal::instrumenter::{Answer, InstrumentRequest, RequestKind, Urgency};
use culprit_replay::variables;
pub use footprints::Footprints;
use forms::{Made, Module};
pub use lifting::ptx_for_replay;
use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

/// The thread that answers also keeps the heartbeat, so a process that has to wait for longer asks again.
const LONGEST_WAIT: Duration = Duration::from_millis(400);

/// Unpacking one of PyTorch's takes a tenth of a second, and tens of megabytes.
const MODULES_KEPT: usize = 12;

/// An instrumented kernel that a thread is making.
struct Order {
    result: mpsc::Receiver<Made>,
    thread: JoinHandle<()>,
}

pub struct Instrumenter {
    config: &'static Config,
    pid: u32,
    footprints: Footprints,
    /// The last modules that were asked about, the latest first. Their other kernels tend to come next.
    latest: VecDeque<Arc<Module>>,
    linked: linked::Linked,
    /// By a hash of the module and the variant, and whether it is for the tuned form.
    orders: HashMap<(u128, bool), Order>,
}

fn refused(why: impl Into<String>, uses_heap: bool) -> Answer {
    Answer::Refused(Refusal::new(why, uses_heap))
}

fn catching(make: impl FnOnce() -> Made) -> Made {
    let failed = |_| (refused("culprit failed while rewriting it; please report this", true), None);
    catch_unwind(AssertUnwindSafe(make)).unwrap_or_else(failed)
}

impl Instrumenter {
    pub fn new(config: &'static Config, pid: u32, footprints: Footprints) -> Self {
        let (linked, orders) = Default::default();
        let new = Self { config, pid, footprints, latest: VecDeque::new(), linked, orders };
        new.looks_ahead().then(|| ahead::compile_executable(config, pid, None));
        new
    }

    /// An instrumented kernel comes with its site table.
    pub fn answer(&mut self, request: InstrumentRequest) -> Made {
        log::debug!("request for sm_{}: {:?}", request.architecture, request.kind);
        catching(|| self.try_answer(request))
    }

    /// A replay makes one launch.
    fn looks_ahead(&self) -> bool {
        self.config.checks().has(Check::Memory)
            && self.config.replay_report.is_none()
            && forms::has_compiler(self.config)
    }

    fn try_answer(&mut self, request: InstrumentRequest) -> Made {
        let answer = match &request.kind {
            RequestKind::Frames(variant) => frames::answer(&request, variant).unwrap_or(Answer::Frames(Vec::new())),
            RequestKind::Signature(kernel) => Answer::Signature(culprit_diagnose::HostChecker::declared(kernel)),
            RequestKind::SystemAtomics => Answer::SystemAtomics(source::has_system_atomics(self.pid) == Some(true)),
            RequestKind::Marker => culprit_instrument::marker().map_or(refused("", false), Answer::Ptx),
            RequestKind::Outline(kernel, launch, variables, buffer) => {
                let footprint = self.footprints.of(kernel, launch, variables, None);
                footprint.map_or(refused("it has no PTX", false), |it| Answer::Outline(it.outline(buffer)))
            }
            RequestKind::Started => {
                self.looks_ahead()
                    .then(|| ahead::compile_executable(self.config, self.pid, Some(request.architecture)));
                Answer::Pending
            }
            _ if self.linked.is_nvidias(&request) => {
                Answer::Refused(Obstacle::NvidiasLibrary.because("it is NVIDIA's"))
            }
            RequestKind::Variables => Answer::Variables(match &source::usable_texts(&request)[..] {
                [] if !self.config.is_simulated() || lifting::FORCED.is_some() => lifting::variables(&request),
                texts => variables::by_kernel(texts),
            }),
            RequestKind::Replacement => self.replacement(request),
            RequestKind::InstrumentedKernel(variant, urgency, handle) => {
                let (variant, urgency, handle) = (variant.clone(), *urgency, *handle);
                return self.kernel(request, variant, urgency, handle);
            }
        };
        (answer, None)
    }

    fn replacement(&self, request: InstrumentRequest) -> Answer {
        let Some(ptx) = source::replacement(&request) else {
            self.looks_ahead().then(|| ahead::compile_module(self.config, request));
            return refused("", false);
        };
        let has_machine_code =
            request.images.iter().any(|image| source::machine_code(image, request.architecture).is_some());
        Answer::Replacement { ptx, has_machine_code }
    }

    fn kernel(&mut self, request: InstrumentRequest, variant: Variant, urgency: Urgency, handle: Handle) -> Made {
        let new = Module::new(self.config, request, variant.compiled_for);
        let known = self
            .latest
            .iter()
            .position(|it| (it.hash, it.request.architecture) == (new.hash, new.request.architecture));
        let module = known.and_then(|index| self.latest.remove(index)).unwrap_or_else(|| Arc::new(new));
        self.latest.truncate(MODULES_KEPT - 1);
        self.latest.push_front(module.clone());
        let is_checked = self.config.checking.as_ref().is_some_and(|it| it.leaves_out(&variant.kernel).is_none());
        let keeper = (is_checked && self.config.checks().has(Check::Race)).then(|| self.footprints.modules.clone());
        let is_tuned = urgency == Urgency::Tuned;
        let key = (cache::hash(&(module.hash, module.request.architecture, &variant)), is_tuned);
        if !self.orders.contains_key(&key) {
            let busy = self.orders.values().filter(|order| !order.thread.is_finished()).count();
            if urgency != Urgency::Now && !self.looks_ahead() {
                return (refused("", false), None);
            } else if urgency != Urgency::Now && busy >= compiler::spare_cores() {
                return (Answer::Pending, None);
            }
            let make = move || {
                catching(|| {
                    keeper.inspect(|keeper| keeper.keep(&module, &variant.kernel, handle));
                    if is_tuned { module.tuned(&variant) } else { module.soonest(&variant) }
                })
            };
            let ((sender, result), here) = (mpsc::channel(), make.clone());
            match std::thread::Builder::new().spawn(move || _ = sender.send(make())) {
                Ok(thread) => self.orders.insert(key, Order { result, thread }),
                Err(_) => return here(),
            };
        }
        let made = match urgency {
            Urgency::Now => self.orders[&key].result.recv_timeout(LONGEST_WAIT).ok(),
            Urgency::Tuned => self.orders[&key].result.try_recv().ok(),
            Urgency::Soon => None,
        };
        made.inspect(|_| _ = self.orders.remove(&key)).unwrap_or((Answer::Pending, None))
    }
}
