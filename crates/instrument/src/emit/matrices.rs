//! Tests a tensor core's load or store. Each lane answers for one row, and the warp makes all of it or none.

use super::function::Writer;
use super::groups::Group;
use crate::Result;
use crate::ir::access::Access;
use crate::ir::code::{Instruction, Operand};
use crate::ir::matrix::{MOST_MATRICES, Matrix, Placing};
use culprit_check_abi::Operation;

/// No thread's own access is longer, so the check passes need know none that is.
const LONGEST_PIECE: i64 = 16;

impl Writer<'_, '_> {
    pub fn matrix(&mut self, index: usize, instruction: &Instruction, matrix: &Matrix) -> Result<()> {
        if !self.has_bounds(&matrix.access) && self.passes.is_empty() {
            return self.plain(index, instruction);
        }
        let so_far = &mut self.matrices_tested[usize::from(matrix.access.operation == Operation::Write)];
        *so_far += 1;
        if *so_far > MOST_MATRICES {
            self.whole.skipped.insert("the later matrix loads and stores of an unrolled loop");
            return self.plain(index, instruction);
        }
        // The whole warp is sure to be here only if the guard holds.
        let guard = self.guard(instruction);
        self.only_if(guard.as_deref(), |this| {
            if !this.has_bounds(&matrix.access) {
                this.show_pieces(index, matrix)?;
                return this.plain(index, instruction);
            }
            let allowed = this.test_rows(index, instruction, matrix)?;
            if !this.passes.is_empty() {
                this.only_if(Some(&allowed), |this| this.show_pieces(index, matrix))?;
            }
            this.if_allowed(index, instruction, allowed)
        })
    }

    /// Shows the check passes each lane's share of the matrix as an access of its own.
    fn show_pieces(&mut self, index: usize, matrix: &Matrix) -> Result<()> {
        self.each_pass(|pass, writer| pass.before_matrix(writer))?;
        let show = |this: &mut Self| {
            let when = match matrix.placing {
                Placing::ByLane if matrix.rows < 32 => Some(this.has_row(matrix)),
                _ => None,
            };
            for piece in this.pieces(matrix)? {
                this.each_pass(|pass, writer| pass.access(writer, index, &piece, when.as_deref()))?;
                this.each_pass(|pass, writer| pass.settle(writer))?;
            }
            Ok(None)
        };
        self.outlined(show).map(drop)
    }

    /// PTX does not say which lane moves which bytes of a strided matrix, so they are dealt out evenly.
    fn pieces(&mut self, matrix: &Matrix) -> Result<Vec<Access>> {
        let first = &matrix.access;
        let (Some(pitch), &Operand::Integer(row_bytes)) = (self.pitch(matrix)?, &first.bytes) else {
            return Ok(vec![first.clone()]);
        };
        let (lanes_to_a_row, emitter) = (32 / matrix.rows, &mut self.emitter);
        let (share, lane) = (row_bytes / i64::from(lanes_to_a_row), emitter.value(32, "mov.u32", "%laneid"));
        let row = emitter.value(32, "div.u32", &format!("{lane}, {lanes_to_a_row}"));
        let column = emitter.value(32, "rem.u32", &format!("{lane}, {lanes_to_a_row}"));
        let within = emitter.value(32, "mul.lo.u32", &format!("{column}, {share}"));
        let further = Some(emitter.value(32, "mad.lo.u32", &format!("{row}, {pitch}, {within}")));
        let piece = |at: i64| {
            let (offset, bytes) = (first.offset.wrapping_add(at), Operand::Integer(share.min(LONGEST_PIECE)));
            Access { offset, bytes, further: further.clone(), ..first.clone() }
        };
        Ok((0..share).step_by(LONGEST_PIECE as usize).map(piece).collect())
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
            let pitch = this.pitch(matrix)?;
            let further = pitch.map(|pitch| this.emitter.value(32, "mul.lo.u32", &format!("{lane}, {pitch}")));
            let row = Access { unless: Some(this.is_spare(matrix)), further, ..matrix.access.clone() };
            this.ask(index, instruction, &row)?;
            let verdict = this.judge();
            emit!(this.emitter, "setp.ne.u32 {allowed}, {verdict}, 0;");
            Ok(())
        })?;
        Ok(allowed)
    }

    fn has_row(&mut self, matrix: &Matrix) -> String {
        let lane = self.emitter.value(32, "mov.u32", "%laneid");
        self.emitter.value(1, "setp.lt.u32", &format!("{lane}, {}", matrix.rows))
    }

    fn is_spare(&mut self, matrix: &Matrix) -> Operand {
        let has_row = self.has_row(matrix);
        Operand::Literal(self.emitter.value(1, "not.pred", &has_row))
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
