//! Which of a function's loads each value may have been computed from, whatever the order of its instructions.
//!
//! A refused load gives zero. This tells what that zero can lead to: another finding, or a loop that does not end.

use crate::ir::code::{Action, Body, Instruction, Operand, Register};
use culprit_check_abi::LoadDependencies;

pub struct Sources {
    /// By register, a set of loads as in [`LoadDependencies`].
    of: Vec<u64>,
    /// By step, its own bit if it is a load.
    own: Vec<u64>,
    /// The loads that can decide a branch, here or in another function.
    steering: u64,
}

fn is_load(instruction: &Instruction) -> bool {
    matches!(instruction.name(), "ld" | "ldu" | "atom" | "tex" | "tld4" | "suld") && !instruction.is_in_parameters()
}

impl Sources {
    pub fn new(body: &Body, is_kernel: bool) -> Self {
        let mut own = vec![0; body.steps.len()];
        for (number, (index, _)) in body.instructions().filter(|(_, it)| is_load(it)).enumerate() {
            own[index] = 1 << (number % 63);
        }
        let mut sources = Self { of: vec![0; body.registers.len()], own, steering: 0 };
        // What has been stored where the block can load it again.
        let (mut stored, mut changed) = (0, true);
        while std::mem::take(&mut changed) {
            for (index, step) in body.steps.iter().enumerate() {
                let value = match &step.action {
                    Action::Instruction(it) => {
                        let inputs = sources.any(it.inputs());
                        let is_nearby = !it.has("global") && !it.has("const") && !it.is_in_parameters();
                        if it.name() == "st" && is_nearby && inputs & !stored != 0 {
                            (stored, changed) = (stored | inputs, true);
                        }
                        if matches!(it.name(), "bra" | "brx" | "ret" | "exit") || it.opcode.starts_with("st.param") {
                            sources.steering |= inputs;
                        }
                        let more = match it.name() {
                            "ld" if it.is_in_parameters() && !is_kernel => LoadDependencies::ELSEWHERE,
                            "ld" if is_nearby => stored,
                            _ => 0,
                        };
                        inputs | sources.own[index] | more
                    }
                    Action::Call(call) => {
                        let inputs = sources.any(call.inputs());
                        sources.steering |= if call.targets().is_empty() { 0 } else { inputs };
                        inputs | LoadDependencies::ELSEWHERE
                    }
                    _ => continue,
                };
                for Register(result) in step.action.results() {
                    changed |= value & !sources.of[result] != 0;
                    sources.of[result] |= value;
                }
            }
        }
        sources
    }

    fn any(&self, registers: Vec<Register>) -> u64 {
        registers.into_iter().fold(0, |all, Register(register)| all | self.of[register])
    }

    pub fn dependencies(&self, body: &Body, index: usize) -> LoadDependencies {
        let is_place = |operand: &&Operand| matches!(operand, Operand::Address(..) | Operand::Coordinates(_));
        let inputs = match &body.steps[index].action {
            Action::Instruction(it) if it.operands.iter().any(|operand| is_place(&operand)) => {
                self.any(it.operands.iter().filter(is_place).flat_map(Operand::registers).collect())
            }
            // A branch has led here.
            Action::Instruction(it) if it.results().is_empty() => self.steering | LoadDependencies::ELSEWHERE,
            Action::Instruction(it) => self.any(it.inputs()),
            Action::Call(call) => self.any(call.inputs()) | self.steering,
            _ => 0,
        };
        LoadDependencies { own: self.own[index], inputs, steers: self.own[index] & self.steering != 0 }
    }
}
