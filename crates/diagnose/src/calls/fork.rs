//! CUDA in a child that was forked after its parent had started it.

use crate::process_state::Stack;
use crate::{Diagnoser, FailedCall, Verdict};
use culprit_journal::event::{HostThread, StackId};
use culprit_report::{Finding, Kind};

impl Diagnoser<'_> {
    /// Absent for a child that only tidies up what it inherited, as its exit handlers do.
    pub(super) fn after_fork(&self, failed: &FailedCall, parent: &HostThread) -> Option<Verdict> {
        let (trace, name) = (self.trace(&failed.origin), self.call_name(&failed.origin));
        let is = |verbs: &[&str]| verbs.iter().any(|verb| name.contains(verb));
        let releases = is(&["Free", "Destroy", "Release", "Unload", "Unregister"]);
        if releases || (trace.internal && trace.runtime_call.is_some()) {
            return None;
        }
        let stack = Stack::new(StackId::default(), parent.frames.clone(), &parent.python, self.state.objects.clone());
        let start = self.read_stack(&stack);
        let call = start.runtime_call.as_ref().map(|call| format!(" with `{call}`")).unwrap_or_default();
        let place = start.site().map(|site| format!(" {}", site.at())).unwrap_or_default();
        let known = culprit_explain::advice("forked-child", &[]);
        let message = "CUDA cannot be used in a child that was forked after CUDA was initialised";
        let other_fixes =
            "or fork before the first CUDA call, which may be one that only counts the GPUs; or `exec` in the child";
        let note = format!("its parent, process {}, had started CUDA{call}{place}", parent.id);
        let finding = Finding::new(Kind::Setup, message).note(note).note(known.why).help(known.fix).help(other_fixes);
        // A child may ask whether it has a GPU and do without. Work that it gave the GPU is lost.
        Some(if is(&["Launch", "Memcpy", "Memset"]) { Verdict::settled(finding) } else { Verdict::doubtful(finding) })
    }
}
