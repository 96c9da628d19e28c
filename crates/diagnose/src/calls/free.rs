//! A free that the driver refused.

use crate::pointers::Target;
use crate::{Diagnoser, FailedCall};
use culprit_cuda_abi::Role;
use culprit_explain::advice;
use culprit_journal::event::Memory;
use culprit_report::{Finding, Kind, words};

impl Diagnoser<'_> {
    pub(super) fn invalid_free(&self, failed: &FailedCall, address: u64) -> Finding {
        let name = self.call_name(&failed.origin);
        let target = self.target(address, failed.origin.position);
        let finding = |problem: String| Finding::new(Kind::InvalidFree, format!("`{name}` {problem}"));
        let frees_host = failed.origin.call.is_some_and(|call| call.role() == Role::FreeHost);
        let mut finding = match &target {
            Target::Live(buffer) | Target::Freed(buffer) if address != buffer.start() => {
                let offset = words::bytes(address - buffer.start());
                finding(format!("was given a pointer {offset} into `{}`", self.name(buffer)))
                    .help("free the pointer that the allocation returned")
            }
            Target::Freed(buffer) => {
                finding(format!("frees `{}` a second time", self.name(buffer))).help(advice("bad-free", &[]).fix)
            }
            Target::Live(buffer) if frees_host != (buffer.allocation.memory == Memory::Pinned) => {
                let maker = self.call_name(&buffer.allocated);
                finding(format!("cannot free `{}`, which came from `{maker}`", self.name(buffer)))
                    .help(format!("use the call that goes with `{maker}`"))
            }
            Target::Host => finding("was given ordinary host memory".into()).help("release it with free or delete"),
            _ => finding(format!("failed{}", super::reason(failed, failed.failure.code.unwrap_or_default()))),
        };
        finding.details.buffer = target.buffer().map(|buffer| self.describe_buffer(buffer));
        finding.note(format!("the pointer, {}, is {}", words::address(address), self.describe_target(address, &target)))
    }
}
