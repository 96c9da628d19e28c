//! Tests a tensor core's load or store. Each lane answers for one row, and the warp makes all of it or none.

use super::function::Writer;
use super::groups::Group;
use crate::Result;
use crate::access::{Access, Space};
use crate::code::{Action, Instruction, Operand, Register};
use crate::matrix::{Matrix, Placing};

/// In steps. It keeps the search from growing with the square of a function's length.
const FARTHEST_REPEAT: usize = 2000;

impl Writer<'_, '_> {
    pub fn matrix(&mut self, index: usize, instruction: &Instruction, matrix: &Matrix) -> Result<()> {
        if !self.has_bounds(&matrix.access) {
            return self.plain(index, instruction);
        }
        if let Some(allowed) = self.earlier_verdict(index, instruction, matrix) {
            self.matrices_allowed.insert(index, allowed.clone());
            return self.if_allowed(index, instruction, allowed);
        }
        // The whole warp is sure to be here only if the guard holds.
        let guard = instruction.guard.map(|guard| self.condition(guard));
        self.only_if(guard.as_deref(), |this| {
            let allowed = this.test_rows(index, instruction, matrix)?;
            this.matrices_allowed.extend(guard.is_none().then(|| (index, allowed.clone())));
            this.if_allowed(index, instruction, allowed)
        })
    }

    /// A predicate that is the same in all lanes.
    fn test_rows(&mut self, index: usize, instruction: &Instruction, matrix: &Matrix) -> Result<String> {
        let extent = self.extent(matrix)?;
        let allowed = self.test(&Group::new(extent, None, index))?;
        self.rarely(&format!("!{allowed}"), |this| {
            let lane = this.pen.value(32, "mov.u32", "%laneid");
            let row = Access { unless: Some(this.is_spare(matrix)), ..matrix.access.clone() };
            let pitch = this.pitch(matrix)?;
            let further = pitch.map(|pitch| this.pen.value(64, "mul.wide.u32", &format!("{lane}, {pitch}")));
            this.ask_further(index, instruction, &row, further.as_deref())?;
            let verdict = this.judge();
            emit!(this.pen, "setp.ne.u32 {allowed}, {verdict}, 0;");
            Ok(())
        })?;
        Ok(self.pen.value(1, "vote.sync.all.pred", &format!("{allowed}, -1")))
    }

    /// That of a step that is sure to have made the same access to shared memory, on the same line. An unrolled loop has
    /// the same few tiles a thousand times, and a test of each would take ptxas many minutes.
    fn earlier_verdict(&self, index: usize, instruction: &Instruction, matrix: &Matrix) -> Option<String> {
        let steps = &self.body.steps;
        let stride = instruction.operands.get(2);
        let base = matrix.access.base.clone().map(|base| Operand::Name(base, 0));
        let inputs: Vec<Register> = base.iter().chain(stride).flat_map(Operand::registers).collect();
        let keeps_inputs = |at: &usize| {
            !matches!(steps[*at].action, Action::Label(_))
                && !inputs.iter().any(|input| self.plan.trace.setters[input.0].contains(at))
        };
        let is_same = |at: &usize| {
            matches!(&steps[*at].action, Action::Instruction(other) if other.opcode == instruction.opcode
                && other.operands.get(2) == stride
                && steps[*at].frames == steps[index].frames
                && self.body.matrix(other).is_some_and(|it| it.access == matrix.access))
        };
        let is_repeatable = matrix.access.space == Space::Shared && instruction.guard.is_none();
        let before = (0..index).rev().take(FARTHEST_REPEAT).take_while(|at| is_repeatable && keeps_inputs(at));
        before.filter(is_same).find_map(|at| self.matrices_allowed.get(&at).cloned())
    }

    /// Whether the lane has no row.
    fn is_spare(&mut self, matrix: &Matrix) -> Operand {
        let lane = self.pen.value(32, "mov.u32", "%laneid");
        Operand::Literal(self.pen.value(1, "setp.ge.u32", &format!("{lane}, {}", matrix.rows)))
    }

    /// The bytes from one row to the next.
    fn pitch(&mut self, matrix: &Matrix) -> Result<Option<String>> {
        let Placing::Strided { stride, element_bits } = &matrix.placing else { return Ok(None) };
        let (stride, by) = (self.operand(stride)?, element_bits.ilog2().abs_diff(3));
        Ok(Some(self.pen.value(32, if *element_bits < 8 { "shr.b32" } else { "shl.b32" }, &format!("{stride}, {by}"))))
    }

    /// All that the lane's address leads to.
    fn extent(&mut self, matrix: &Matrix) -> Result<Access> {
        let first = matrix.access.clone();
        let Some(pitch) = self.pitch(matrix)? else {
            return Ok(Access { unless: (matrix.rows < 32).then(|| self.is_spare(matrix)), ..first });
        };
        let row = self.operand(&first.bytes)?;
        let bytes = self.pen.value(32, "mad.lo.u32", &format!("{pitch}, {}, {row}", matrix.rows - 1));
        Ok(Access { bytes: Operand::Literal(bytes), ..first })
    }
}
