//! A process that died of a signal on the host.

use crate::Diagnoser;
use crate::pointers::Target;
use crate::process_state::Stack;
use culprit_journal::event::{Memory, Position, StackId};
use culprit_report::{Finding, Kind, words};

pub struct HostCrash {
    /// `SIGSEGV`, and so on.
    pub signal: &'static str,
    /// Unknown when the program handles the signal itself.
    pub thread: Option<u32>,
    /// The address that the crashing instruction touched.
    pub address: Option<u64>,
    /// Return addresses, innermost first. Empty when the program handles the signal itself.
    pub frames: Vec<u64>,
}

impl Diagnoser<'_> {
    /// The driver compiles an instrumented kernel inside the program, so a fault of its compiler's ends the program.
    fn compiler_crash(&self, crash: &HostCrash) -> Option<Finding> {
        let mut busy = self.state.compiling.iter();
        let (_, kernel) = busy.find(|(thread, _)| crash.thread.is_none_or(|crashed| crashed == **thread))?;
        let name = self.describe_kernel(kernel, None)?.name;
        let message = format!("the driver died of {} while it compiled culprit's checks for `{name}`", crash.signal);
        let finding = Finding::new(Kind::Setup, message)
            .help(format!("leave that kernel out with {}", words::command(&["--skip-kernel", &name])));
        Some(match crash.thread {
            Some(_) => finding.note("this is no fault of the program's"),
            None => {
                finding.inferred().note("unless another thread crashed just then, this is no fault of the program's")
            }
        })
    }

    pub fn host_crash(&self, crash: &HostCrash) -> Finding {
        if let Some(finding) = self.compiler_crash(crash) {
            return finding;
        }
        let stack = Stack::new(StackId::default(), crash.frames.clone(), &[], self.state.objects.clone());
        let trace = self.read_plain_stack(&stack);
        let place = trace.site().and_then(|site| site.function).map(|function| format!(" in `{function}`"));
        let died = format!("the program died of {} on the host{}", crash.signal, place.unwrap_or_default());
        let mut finding = Finding::new(Kind::HostCrash, died);
        finding.details.signal = Some(crash.signal.into());
        if let Some(address) = crash.address {
            let target = self.target(address, Position::MAX);
            finding.details.label = format!("touched address {}", words::address(address));
            if let Some(buffer) = target.buffer() {
                finding.details.buffer = Some(self.describe_buffer(buffer));
                finding = finding.note(format!("that address is {}", self.describe_target(address, &target)));
            }
            if matches!(&target, Target::Live(buffer) if !matches!(buffer.allocation.memory, Memory::Pinned | Memory::Managed))
            {
                finding.message += ": host code used a device pointer";
                finding = finding.help("copy the data to the host with cudaMemcpy, and use the copy");
            }
        }
        finding.details.location = trace.site().filter(|site| site.line.is_some());
        finding.details.history = self.recent_activity();
        finding.details.stack = trace.sites;
        finding
    }
}
