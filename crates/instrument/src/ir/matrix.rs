//! What a tensor core's load or store does to memory. A whole warp makes it together, so it is no plain [`Access`].

use super::access::{self, Access, Space};
use super::code::{Body, Instruction, Operand};
use culprit_check_abi::Operation;

/// Of a function's loads, and of its stores. An unrolled product has thousands, which would take ptxas many minutes.
pub const MOST_MATRICES: usize = 128;

pub struct Matrix {
    /// The first row's.
    pub access: Access,
    /// Columns count as rows where they lie together. There are at most as many as lanes.
    pub rows: u32,
    pub placing: Placing,
}

pub enum Placing {
    /// Each of the first lanes has the address of its own row.
    ByLane,
    /// Every lane has that of the first row, and the next is `stride` elements on.
    Strided { stride: Operand, element_bits: u32 },
}

impl Instruction {
    pub fn moves_matrix(&self) -> bool {
        matches!(self.name(), "ldmatrix" | "stmatrix") || (self.name() == "wmma" && !self.has("mma"))
    }

    /// Rows, and bits in each.
    fn lane_rows(&self) -> Option<(u32, u32)> {
        let count: u32 = self.modifiers().find_map(|modifier| modifier.strip_prefix('x')?.parse().ok())?;
        (self.has("m8n8") && self.has("b16") && count <= 4).then(|| (8 * count, 128))
    }

    /// Rows, elements in each, and an element's bits.
    fn tile(&self) -> Option<(u32, u32, u32)> {
        let shape = self.modifiers().find_map(|modifier| {
            let (m, rest) = modifier.strip_prefix('m')?.split_once('n')?;
            let (n, k) = rest.split_once('k')?;
            Some([m.parse::<u8>().ok()?, n.parse().ok()?, k.parse().ok()?].map(u32::from))
        });
        let [m, n, k] = shape?;
        let (height, width) = match (self.has("a"), self.has("b")) {
            (true, _) => (m, k),
            (_, true) => (k, n),
            _ => (m, n),
        };
        let bits = self.modifiers().last()?.trim_start_matches(char::is_alphabetic).parse::<u8>().ok()?;
        let (rows, length) = if self.has("col") { (width, height) } else { (height, width) };
        ((1..=32).contains(&rows) && bits.is_power_of_two()).then_some((rows, length, bits.into()))
    }
}

impl Body {
    /// Whether it stores a matrix that the checks are not shown.
    pub fn hides_matrix_stores(&self) -> bool {
        let is_store = |it: &&Instruction| it.name() == "stmatrix" || it.opcode.starts_with("wmma.store");
        let mut stores = self.instructions().map(|(_, it)| it).filter(is_store).enumerate();
        stores.any(|(number, store)| number >= MOST_MATRICES || self.matrix(store).is_none())
    }

    pub fn matrix(&self, instruction: &Instruction) -> Option<Matrix> {
        if self.is_trusted || !instruction.moves_matrix() {
            return None;
        }
        let (operation, base, offset) = match &instruction.operands[..] {
            [Operand::Address(base, offset), ..] => (Operation::Write, base.clone(), *offset),
            [_, Operand::Address(base, offset), ..] => (Operation::Read, base.clone(), *offset),
            _ => return None,
        };
        // What alignment `wmma` really needs depends on the loads that ptxas makes of it, so that is left to the GPU.
        let ((rows, bits), alignment, placing) = if instruction.name() == "wmma" {
            let (rows, length, element_bits) = instruction.tile()?;
            let stride = instruction.operands.get(2).cloned().unwrap_or(Operand::Integer(length.into()));
            ((rows, length * element_bits), 1, Placing::Strided { stride, element_bits })
        } else {
            (instruction.lane_rows()?, 16, Placing::ByLane)
        };
        let space = instruction.modifiers().find_map(access::space).unwrap_or(Some(Space::Generic))?;
        let bytes = Operand::Integer((bits / 8).into());
        let access = Access { space, operation, base, offset, bytes, alignment, unless: None, further: None };
        Some(Matrix { access, rows, placing })
    }
}
