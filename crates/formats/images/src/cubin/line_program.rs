//! DWARF 2 to 4 line programs with NVIDIA's extension for inlining.
//!
//! A general DWARF reader hides the two things needed here: the vendor opcode, and where in the section each address is
//! kept, which is how its relocation is found.

use crate::bytes::Cursor;

const END_SEQUENCE: u8 = 1;
const SET_ADDRESS: u8 = 2;
const INLINED_CALL: u8 = 0x90;
const SET_FUNCTION_NAME: u8 = 0x91;

/// The header of one compilation unit's program.
#[derive(Default)]
pub(super) struct Unit<'a> {
    instruction_size: u64,
    line_base: i8,
    line_range: u8,
    opcode_base: u8,
    operand_counts: &'a [u8],
    directories: Vec<&'a [u8]>,
    files: Vec<(&'a [u8], u64)>,
    /// Added to a function name's offset in `.debug_str`.
    names_base: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Row {
    pub address: u64,
    pub file: u64,
    pub line: u32,
    /// The row of this sequence, counted from 1, that holds the call which was inlined here. Zero if there is none.
    pub caller: u64,
    /// The inlined function's name, as an offset in `.debug_str`.
    pub name: u64,
}

impl<'a> Unit<'a> {
    /// Reads the header from a unit's contents and leaves the cursor at its program.
    pub fn parse(unit: &mut Cursor<'a>) -> Option<Self> {
        let version = unit.u16().filter(|version| (2..=4).contains(version))?;
        let header_size = unit.u32()?;
        let mut header = unit.split(header_size.into())?;
        let instruction_size = header.u8()?.into();
        // Operations per instruction, from version 4, and the default for `is_stmt`.
        header.take(if version == 4 { 2 } else { 1 })?;
        let (line_base, line_range, opcode_base) = (header.u8()? as i8, header.u8().filter(|&n| n > 0)?, header.u8()?);
        let mut parsed = Self { instruction_size, line_base, line_range, opcode_base, ..Self::default() };
        parsed.operand_counts = header.take(opcode_base.checked_sub(1)?.into())?;
        parsed.directories = std::iter::from_fn(|| header.string().filter(|name| !name.is_empty())).collect();
        while let Some(name) = header.string().filter(|name| !name.is_empty()) {
            let (directory, _modified, _size) = (header.uleb()?, header.uleb()?, header.uleb()?);
            parsed.files.push((name, directory));
        }
        parsed.names_base = header.u32().unwrap_or(0).into();
        Some(parsed)
    }

    pub fn path(&self, file: u64) -> Option<String> {
        let position = |number: u64| usize::try_from(number).ok()?.checked_sub(1);
        let &(name, directory) = self.files.get(position(file)?)?;
        let name = String::from_utf8_lossy(name);
        Some(match position(directory).and_then(|directory| self.directories.get(directory)) {
            Some(directory) if !name.starts_with('/') => {
                format!("{}/{name}", String::from_utf8_lossy(directory).trim_end_matches('/'))
            }
            _ => name.into_owned(),
        })
    }

    /// Runs one sequence and returns the address at which it ends. `relocate` gets an address's position and value.
    pub fn run_sequence(
        &self,
        program: &mut Cursor<'_>,
        relocate: impl Fn(usize, u64) -> u64,
        mut emit: impl FnMut(Row),
    ) -> Option<u64> {
        let mut row = Row { file: 1, line: 1, ..Row::default() };
        let advance = |row: &mut Row, steps: u64| {
            row.address = row.address.wrapping_add(steps.wrapping_mul(self.instruction_size));
        };
        loop {
            match program.u8()? {
                opcode if opcode >= self.opcode_base => {
                    let special = opcode - self.opcode_base;
                    advance(&mut row, (special / self.line_range).into());
                    row.line =
                        row.line.wrapping_add_signed(i32::from(self.line_base) + i32::from(special % self.line_range));
                    emit(row);
                }
                0 => {
                    let len = program.uleb()?;
                    let mut operands = program.split(len)?;
                    match operands.u8()? {
                        END_SEQUENCE => return Some(row.address),
                        SET_ADDRESS => row.address = relocate(operands.position(), operands.u64()?),
                        INLINED_CALL => {
                            row.caller = operands.uleb()?;
                            row.name = operands.uleb()?.wrapping_add(self.names_base);
                        }
                        SET_FUNCTION_NAME => row.name = operands.uleb()?.wrapping_add(self.names_base),
                        _ => {}
                    }
                }
                opcode => match gimli::DwLns(opcode) {
                    gimli::DW_LNS_copy => emit(row),
                    gimli::DW_LNS_advance_pc => advance(&mut row, program.uleb()?),
                    gimli::DW_LNS_advance_line => row.line = row.line.wrapping_add(program.sleb()? as u32),
                    gimli::DW_LNS_set_file => row.file = program.uleb()?,
                    gimli::DW_LNS_const_add_pc => {
                        advance(&mut row, ((255 - self.opcode_base) / self.line_range).into())
                    }
                    gimli::DW_LNS_fixed_advance_pc => row.address = row.address.wrapping_add(program.u16()?.into()),
                    _ => {
                        for _ in 0..*self.operand_counts.get(usize::from(opcode) - 1)? {
                            program.uleb()?;
                        }
                    }
                },
            }
        }
    }
}
