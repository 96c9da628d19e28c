//! What each instruction means. One that works on uniform registers has a `U` in front, and means the same.

mod calls;
mod constants;
mod convert;
mod float;
mod half;
mod integer;
mod logic;
mod matrix;
mod memory;
mod warp;

use crate::Result;
use crate::machine::Machine;
pub use calls::SYSTEM;
pub use constants::{LITERALS, STACK_TOP, parameter_name};

impl Machine<'_> {
    /// For an instruction that stays in its block.
    pub fn execute(&self) -> Result<()> {
        let (name, operands) = (self.instruction().name(), &self.instruction().operands[..]);
        match name.strip_prefix('U').unwrap_or(name) {
            // These only say when to wait, and the compiler of the lifted code works that out anew.
            "YIELD" | "ERRBAR" | "CGAERRBAR" => self.require(operands.is_empty()),
            // The branches that are left are never taken.
            "BRA" => self.require(self.take("CONV") || operands.len() == 1),
            "CALL" => self.call(operands),
            "LEPC" => self.program_counter(operands),

            "IADD3" | "IADD" | "VIADD" => self.integer_add(operands),
            "IMAD" => self.integer_multiply(operands),
            "LEA" => self.shift_and_add(operands),
            "ISETP" => self.integer_compare(operands),
            "IMNMX" | "VIMNMX" | "VIMNMX3" => self.integer_extreme(operands, false),
            "VIADDMNMX" => self.integer_extreme(operands, true),
            "IABS" | "IDP" | "VABSDIFF" | "VABSDIFF4" => self.other_integer(operands),

            "MOV" | "R2UR" => self.copy(operands),
            "SEL" => self.choose_integer(operands),
            "LOP3" => self.bitwise_table(operands),
            "PLOP3" => self.predicate_table(operands),
            "P2R" | "P2UR" => self.predicates_to_bits(operands),
            "R2P" | "R2UP" => self.bits_to_predicates(operands),
            "SHF" => self.funnel_shift(operands),
            "PRMT" => self.permute(operands),
            "POPC" | "BREV" | "FLO" | "BMSK" | "SGXT" => self.other_bits(operands),

            "FADD" | "FMUL" | "FFMA" | "DADD" | "DMUL" | "DFMA" => self.float_arithmetic(operands),
            "FSETP" | "DSETP" | "FSET" => self.float_compare(operands),
            "FMNMX" | "FMNMX3" => self.float_extreme(operands),
            "FSEL" => self.choose_float(operands),
            "MUFU" => self.special_function(operands),
            "FCHK" => self.check_division(operands),
            "HADD2" | "HMUL2" | "HFMA2" => self.half_arithmetic(operands),
            "HSETP2" | "HSET2" => self.half_compare(operands),
            "HMNMX2" => self.half_extreme(operands),

            "F2F" | "FRND" | "F2I" | "I2F" | "I2FP" | "I2I" => self.convert(operands),
            "F2FP" => self.pack_floats(operands),
            "I2IP" => self.pack_integers(operands),

            "LDC" | "LDCU" => self.load_constant(operands),
            "S2R" | "S2UR" | "CS2R" | "CS2UR" => self.special_register(operands),
            "LD" | "LDG" | "LDS" | "LDL" => self.load(operands),
            "ST" | "STG" | "STS" | "STL" => self.store(operands),
            "ATOM" | "ATOMG" | "ATOMS" | "RED" | "REDG" => self.atomic(operands),
            "LDGSTS" | "LDGDEPBAR" | "DEPBAR" => self.asynchronous_copy(operands),
            "MEMBAR" | "CCTL" => self.fence(operands),
            "QSPC" => self.query_space(operands),

            "BSSY" | "BSYNC" | "BREAK" | "BMOV" | "ENDCOLLECTIVE" => self.convergence(operands),
            "WARPSYNC" | "NOP" => self.warp_sync(operands),
            "SHFL" | "ELECT" | "VOTE" | "VOTEU" | "MATCH" | "REDUX" | "CREDUX" => self.warp_operation(operands),
            "BAR" | "B2R" => self.barrier(operands),
            "NANOSLEEP" | "ACQBULK" | "PREEXIT" => self.scheduling(operands),

            "HMMA" | "IMMA" | "DMMA" => self.matrix_product(operands),
            "LDSM" | "STSM" | "MOVM" => self.move_matrix(operands),
            _ => self.unknown(),
        }
    }

    /// The instruction's name without the `U` of the uniform one.
    fn general_name(&self) -> &str {
        let name = self.instruction().name();
        name.strip_prefix('U').unwrap_or(name)
    }
}
