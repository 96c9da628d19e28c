//! Keeps ptxas from taking a warp to be whole after a call.
//!
//! It makes sure that the lanes are together only before the first warp operation of a basic block, and a call does not
//! end a block. But a lane that reports a finding lets the others go ahead, so a later operation would run without it,
//! count its warp twice, or wait for ever.

use super::emitter::Emitter;

fn opcode(line: &str) -> &str {
    line.split_whitespace().find(|word| !word.starts_with('@')).unwrap_or_default()
}

fn is_call(line: &str) -> bool {
    opcode(line).split('.').next() == Some("call")
}

/// The compiler always gathers a warp before an aligned barrier, and treats the other barriers like warp operations.
fn is_warp_operation(line: &str) -> bool {
    let has = |modifier| opcode(line).split('.').any(|it| it == modifier);
    match (has("bar"), has("barrier")) {
        (true, _) => has("warp"),
        (_, true) => !has("aligned"),
        _ => has("sync"),
    }
}

/// A barrier of the block at which a warp's lanes may arrive apart, as cooperative groups emit.
fn is_unaligned_barrier(line: &str) -> bool {
    opcode(line).starts_with("barrier.") && is_warp_operation(line) && !opcode(line).contains(".cluster")
}

impl Emitter {
    /// Starts a new basic block at each warp operation that may otherwise share one with an earlier call. A label counts
    /// as a call, since the compiler may unroll a loop or join two blocks.
    pub fn separate_warp_operations(&mut self) {
        if !self.text.lines().any(is_call) {
            return;
        }
        let mut is_due = false;
        for line in std::mem::take(&mut self.text).lines() {
            is_due |= is_call(line) || line.ends_with(':');
            if is_warp_operation(line) && std::mem::take(&mut is_due) {
                // No GPU is without multiprocessors, but the compiler does not know that.
                let count = self.value(32, "mov.u32", "%nsmid");
                let never = self.value(1, "setp.eq.u32", &format!("{count}, 0"));
                emit!(self, "@{never} trap;");
            }
            // The barrier is to wait for the whole warp anyway. But on an H100, once calls have kept a warp's lanes apart, it
            // can let other warps through early unless the lanes have been gathered first.
            if is_unaligned_barrier(line) {
                let guard = line.split_whitespace().next().filter(|word| word.starts_with('@'));
                emit!(self, "{}bar.warp.sync -1;", guard.map(|it| format!("{it} ")).unwrap_or_default());
            }
            self.text.extend([line, "\n"]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warp_is_gathered_before_each_barrier_that_does_not_do_so_itself() {
        let gathering = |barrier: &str| {
            let mut emitter = Emitter::default();
            ["call f, ();", barrier].into_iter().for_each(|line| emitter.line(line));
            emitter.separate_warp_operations();
            let before = emitter.text.lines().nth_back(1).unwrap().trim();
            before.contains("bar.warp").then(|| before.to_owned())
        };
        assert_eq!(gathering("barrier.sync 0;").unwrap(), "bar.warp.sync -1;");
        assert_eq!(gathering("@!%p barrier.cta.red.popc.u32 %r, 1, 64, %q;").unwrap(), "@!%p bar.warp.sync -1;");
        for other in ["bar.sync 0;", "barrier.sync.aligned 0;", "barrier.cluster.wait;"] {
            assert_eq!(gathering(other), None);
        }
    }
}
