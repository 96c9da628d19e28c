//! Tests a tensor core's load or store. Each lane answers for one row, and the warp makes all of it or none.

use super::function::Writer;
use super::groups::Group;
use crate::Result;
use crate::ir::access::Access;
use crate::ir::code::{Instruction, Operand};
use crate::ir::matrix::{Matrix, Placing};
use culprit_check_abi::Operation;

/// Of a function's loads, and of its stores. An unrolled product has thousands, which would take ptxas many minutes.
const MOST_TESTED: usize = 128;

impl Writer<'_, '_> {
    pub fn matrix(&mut self, index: usize, instruction: &Instruction, matrix: &Matrix) -> Result<()> {
        if !self.has_bounds(&matrix.access) {
            return self.plain(index, instruction);
        }
        let so_far = &mut self.matrices_tested[usize::from(matrix.access.operation == Operation::Write)];
        *so_far += 1;
        if *so_far > MOST_TESTED {
            self.whole.skipped.insert("the later matrix loads and stores of an unrolled loop");
            return self.plain(index, instruction);
        }
        // The whole warp is sure to be here only if the guard holds.
        let guard = self.guard(instruction);
        self.only_if(guard.as_deref(), |this| {
            let allowed = this.test_rows(index, instruction, matrix)?;
            this.if_allowed(index, instruction, allowed)
        })
    }

    /// A predicate that is the same in all lanes.
    fn test_rows(&mut self, index: usize, instruction: &Instruction, matrix: &Matrix) -> Result<String> {
        let allowed = self.outlined(|this| this.test_row(index, instruction, matrix).map(Some))?.unwrap_or_default();
        Ok(self.emitter.value(1, "vote.sync.all.pred", &format!("{allowed}, -1")))
    }

    fn test_row(&mut self, index: usize, instruction: &Instruction, matrix: &Matrix) -> Result<String> {
        let extent = self.extent(matrix)?;
        let allowed = self.test(&Group::new(extent, None, index))?;
        self.rarely(&format!("!{allowed}"), |this| {
            let lane = this.emitter.value(32, "mov.u32", "%laneid");
            let row = Access { unless: Some(this.is_spare(matrix)), ..matrix.access.clone() };
            let pitch = this.pitch(matrix)?;
            let further = pitch.map(|pitch| this.emitter.value(64, "mul.wide.u32", &format!("{lane}, {pitch}")));
            this.ask_further(index, instruction, &row, further.as_deref())?;
            let verdict = this.judge();
            emit!(this.emitter, "setp.ne.u32 {allowed}, {verdict}, 0;");
            Ok(())
        })?;
        Ok(allowed)
    }

    /// Whether the lane has no row.
    fn is_spare(&mut self, matrix: &Matrix) -> Operand {
        let lane = self.emitter.value(32, "mov.u32", "%laneid");
        Operand::Literal(self.emitter.value(1, "setp.ge.u32", &format!("{lane}, {}", matrix.rows)))
    }

    /// The bytes from one row to the next.
    fn pitch(&mut self, matrix: &Matrix) -> Result<Option<String>> {
        let Placing::Strided { stride, element_bits } = &matrix.placing else { return Ok(None) };
        let (stride, by) = (self.operand(stride)?, element_bits.ilog2().abs_diff(3));
        let shift = if *element_bits < 8 { "shr.b32" } else { "shl.b32" };
        Ok(Some(self.emitter.value(32, shift, &format!("{stride}, {by}"))))
    }

    /// All that the lane's address leads to.
    fn extent(&mut self, matrix: &Matrix) -> Result<Access> {
        let first = matrix.access.clone();
        let Some(pitch) = self.pitch(matrix)? else {
            return Ok(Access { unless: (matrix.rows < 32).then(|| self.is_spare(matrix)), ..first });
        };
        let row = self.operand(&first.bytes)?;
        let bytes = self.emitter.value(32, "mad.lo.u32", &format!("{pitch}, {}, {row}", matrix.rows - 1));
        Ok(Access { bytes: Operand::Literal(bytes), ..first })
    }
}
