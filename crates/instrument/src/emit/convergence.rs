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
            self.text.extend([line, "\n"]);
        }
    }
}
