//! Moves the checks of an access into a function that all accesses of the same form share.
//!
//! The compiler's time grows faster than a function's length, so a compact kernel has only a call at each access. The
//! checks are printed by the same code as in a tuned kernel, and their text is then made to fit any caller:
//!
//! - A register of the caller's becomes a parameter.
//! - A value that only the caller can name, such as a word of its context, is read from a copy in local memory.
//! - A number that differs between callers, such as an offset or a site, is read from the caller's row of a table.

use super::emitter::Emitter;
use super::function::Writer;
use super::{CONTEXT, FRAME};
use crate::ir::code::Register;
use crate::{Result, Unsupported};
use culprit_check_abi::Check;
use culprit_ptx::Type;
use std::collections::HashMap;

/// A function's copies of the values that only it can name.
const COPIES: &str = "__culprit_copies";
/// Where a number goes, in an outline's text.
const GAP: char = '\0';
/// Instructions whose numbers are all as wide as their type, and may as well be registers.
const TAKE_REGISTERS: [&str; 7] = ["add", "and", "mov", "selp", "setp", "st", "sub"];

/// All of an instrumented kernel's.
#[derive(Default)]
pub struct Outlines {
    numbers: HashMap<Outline, usize>,
    /// For each outline and each of its callers, what goes into the gaps.
    rows: Vec<Vec<Vec<i64>>>,
}

#[derive(Default, Hash, PartialEq, Eq)]
struct Outline {
    /// The bits of each of the caller's registers.
    inputs: Vec<u32>,
    has_result: bool,
    declarations: String,
    lines: Vec<String>,
}

/// What a function keeps for the outlines that it calls.
#[derive(Default)]
pub struct Caller {
    registers: HashMap<String, Register>,
    /// The instruction that makes each copy: its bits, its opcode and its operand.
    copies: Vec<(u32, String, String)>,
    /// While an outline is printed.
    pub is_inside: bool,
    /// The lanes that are sure to reach the code at hand together. An outline must not ask, as `scratch.h` says.
    pub lanes: Option<String>,
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || "%$_".contains(character)
}

/// The names and numbers of a line, and what is between them.
fn pieces(line: &str) -> impl Iterator<Item = &str> {
    let mut rest = line;
    std::iter::from_fn(move || {
        let is_name = is_in_name(rest.chars().next()?);
        let piece;
        (piece, rest) = rest.split_at(rest.find(|it| is_in_name(it) != is_name).unwrap_or(rest.len()));
        Some(piece)
    })
}

/// The bits of the numbers in a line, if they may be replaced by registers.
fn number_bits(line: &str) -> Option<u32> {
    let opcode = line.split(' ').find(|word| !word.starts_with('@'))?;
    let bits = opcode.get(opcode.len().checked_sub(2)?..)?.parse().ok().filter(|bits| matches!(bits, 32 | 64))?;
    (TAKE_REGISTERS.contains(&opcode.split('.').next()?) && !opcode.contains(".f")).then_some(bits)
}

impl Outline {
    /// Adds a line, less its numbers.
    fn push(&mut self, line: String, row: &mut Vec<i64>) {
        let mut gap = |operand: &str| operand.parse().map_or(operand.into(), |it| (row.push(it), GAP.to_string()).1);
        self.lines.push(match line.strip_suffix(';').filter(|line| number_bits(line).is_some()) {
            Some(line) => Vec::from_iter(line.split(", ").map(&mut gap)).join(", ") + ";",
            None => line,
        });
    }

    fn text(&self, number: usize, rows: &[Vec<i64>]) -> String {
        let (mut emitter, mut gaps, mut columns) = (Emitter::default(), 0.., Vec::<Vec<i64>>::new());
        // Nothing may come between the moves of a call, so the loads for them go ahead.
        let mut call = Vec::new();
        for line in &self.lines {
            let mut parts = line.split(GAP);
            let mut filled = parts.next().unwrap_or_default().to_owned();
            for (part, gap) in parts.zip(&mut gaps) {
                let column = Vec::from_iter(rows.iter().map(|row| row[gap]));
                if column.iter().all(|value| *value == column[0]) {
                    filled += &column[0].to_string();
                } else {
                    let at = columns.iter().position(|known| *known == column).unwrap_or(columns.len());
                    columns.extend((at == columns.len()).then_some(column));
                    let bits = number_bits(line).unwrap_or(64);
                    filled += &emitter.value(bits, &format!("ld.global.nc.b{bits}"), &format!("[%row+{}]", 8 * at));
                }
                filled += part;
            }
            call.push(filled);
            if call[0] != "{" || line == "}" {
                call.drain(..).for_each(|line| emitter.line(&line));
            }
        }

        let (name, mut start) = (name_of(number), String::from("\tcvt.u64.u32 %copies, %given_copies;\n"));
        let mut text = String::new();
        if !columns.is_empty() {
            let cells = (0..rows.len()).flat_map(|row| columns.iter().map(move |column| column[row]));
            text += &super::table(&format!("{name}_rows"), cells);
            let width = 8 * columns.len();
            start += &format!("\tmov.u64 %row, {name}_rows;\n\tmad.wide.u32 %row, %given_row, {width}, %row;\n");
        }
        let mut parameters = String::from(".reg .b32 %given_row, .reg .b32 %given_copies");
        for (index, &bits) in self.inputs.iter().enumerate() {
            parameters += &format!(", .reg .b{} %given{index}", bits.max(32));
            start += &match bits {
                1 => format!("\t.reg .pred %input{index};\n\tsetp.ne.u32 %input{index}, %given{index}, 0;\n"),
                16 => format!("\t.reg .b16 %input{index};\n\tcvt.u16.u32 %input{index}, %given{index};\n"),
                _ => format!("\t.reg .b{bits} %input{index};\n\tmov.b{bits} %input{index}, %given{index};\n"),
            };
        }
        let (result, own) = (if self.has_result { "(.reg .b32 %result) " } else { "" }, emitter.declarations());
        let (declarations, body) = (&self.declarations, emitter.text);
        text + &format!(
            ".func {result}{name}({parameters})\n{{\n\t.reg .b64 %row, %copies, %copy;\n{declarations}{own}{start}{body}}}\n\n"
        )
    }
}

fn name_of(number: usize) -> String {
    format!("__culprit_outline{number}")
}

impl Outlines {
    pub fn text(&self) -> String {
        let mut all = Vec::from_iter(&self.numbers);
        all.sort_by_key(|(_, number)| **number);
        all.into_iter().map(|(outline, &number)| outline.text(number, &self.rows[number])).collect()
    }
}

impl Caller {
    pub fn new(registers: &[String]) -> Self {
        Self { registers: registers.iter().cloned().zip((0..).map(Register)).collect(), ..Self::default() }
    }

    /// For the function's start.
    pub fn prologue(&self, emitter: &mut Emitter) -> String {
        let body = std::mem::take(&mut emitter.text);
        if !self.copies.is_empty() {
            emit!(emitter, ".local .align 8 .b8 {COPIES}[{}];", 8 * self.copies.len());
        }
        for (index, (bits, opcode, operand)) in self.copies.iter().enumerate() {
            let value = emitter.value(*bits, opcode, operand);
            emit!(emitter, "st.local.b{bits} [{COPIES}+{}], {value};", 8 * index);
        }
        std::mem::replace(&mut emitter.text, body)
    }
}

impl Writer<'_, '_> {
    /// Runs what `write` prints, which in a compact kernel goes into an outline. It may set none of the registers that
    /// were there before, and of its own only the predicate that it gives may be used later.
    pub fn outlined(&mut self, write: impl FnOnce(&mut Self) -> Result<Option<String>>) -> Result<Option<String>> {
        if !self.is_compact() {
            return write(self);
        }
        let (start, checks) = (self.emitter.text.len(), self.whole.options.checks);
        let lanes = checks.has(Check::Race) || checks.has(Check::Sync);
        (self.caller.lanes, self.caller.is_inside) = (lanes.then(|| self.lanes_here()), true);
        let (outer, cold) = (std::mem::replace(&mut self.emitter, Emitter::inner()), std::mem::take(&mut self.cold));
        let result = write(self)?;
        (self.caller.lanes, self.caller.is_inside) = (None, false);
        let (mut inner, cold) = (std::mem::replace(&mut self.emitter, outer), std::mem::replace(&mut self.cold, cold));
        if inner.text.is_empty() {
            self.emitter.text.truncate(start);
            return Ok(None);
        }
        result.iter().for_each(|result| emit!(inner, "selp.b32 %result, 1, 0, {result};"));
        inner.line("ret;");

        let (declarations, has_result) = (inner.declarations(), result.is_some());
        let mut outline = Outline { declarations, has_result, ..Outline::default() };
        let (mut inputs, mut row) = (Vec::<(&str, u32)>::new(), Vec::new());
        for line in inner.text.lines().chain(cold.lines()).map(str::trim_start) {
            if pieces(line).any(|piece| self.is_private(piece)) {
                let (place, bits, register) = self.copy_for(line)?;
                outline.push(format!("add.s64 %copy, %copies, {place};"), &mut row);
                outline.lines.push(format!("ld.local.b{bits} {register}, [%copy];"));
                continue;
            }
            let mut renamed = String::new();
            for piece in pieces(line) {
                let Some(bits) = self.bits_of(piece)? else {
                    renamed += piece;
                    continue;
                };
                let index = inputs.iter().position(|(known, _)| *known == piece).unwrap_or(inputs.len());
                inputs.extend((index == inputs.len()).then_some((piece, bits)));
                renamed += &format!("%input{index}");
            }
            outline.push(renamed, &mut row);
        }
        outline.inputs = inputs.iter().map(|(_, bits)| *bits).collect();
        Ok(self.call_outline(outline, row, &inputs))
    }

    fn call_outline(&mut self, outline: Outline, row: Vec<i64>, inputs: &[(&str, u32)]) -> Option<String> {
        let (Outlines { numbers, rows }, emitter) = (&mut self.whole.outlines, &mut self.emitter);
        let result = outline.has_result.then(|| emitter.narrow());
        let number = *numbers.entry(outline).or_insert(rows.len());
        rows.resize(numbers.len(), Vec::new());
        let copies = emitter.value(32, "mov.u32", if self.caller.copies.is_empty() { "0" } else { COPIES });
        let mut arguments = vec![emitter.value(32, "mov.u32", &rows[number].len().to_string()), copies];
        rows[number].push(row);
        arguments.extend(inputs.iter().map(|&(register, bits)| match bits {
            1 => emitter.value(32, "selp.b32", &format!("1, 0, {register}")),
            16 => emitter.copy(32, &format!("{{{register}, {register}}}")),
            _ => register.to_owned(),
        }));
        let returned = result.as_ref().map(|result| format!("({result}), ")).unwrap_or_default();
        emit!(emitter, "call {returned}{}, ({});", name_of(number), arguments.join(", "));
        result.map(|result| emitter.value(1, "setp.ne.u32", &format!("{result}, 0")))
    }

    /// Whether a name means something only in this function, and is no register.
    fn is_private(&self, name: &str) -> bool {
        let is_local = || name.rsplit_once('$').and_then(|(_, index)| self.locals.get(index.parse::<usize>().ok()?));
        name == CONTEXT
            || name == FRAME
            || (is_local().is_some_and(|it| it == name) && !self.caller.registers.contains_key(name))
    }

    /// Where the copy is of what a line puts into a register, with its bits and that register.
    fn copy_for<'l>(&mut self, line: &'l str) -> Result<(usize, u32, &'l str)> {
        let (opcode, operands) = line.trim_end_matches(';').split_once(' ').ok_or_else(cannot_outline)?;
        let (register, operand) = operands.split_once(", ").ok_or_else(cannot_outline)?;
        let bits = Emitter::inner().bits_of(register).filter(|bits| *bits > 1 && !operand.contains('%'));
        let (copy, copies) =
            ((bits.ok_or_else(cannot_outline)?, opcode.into(), operand.into()), &mut self.caller.copies);
        let (index, bits) = (copies.iter().position(|known| *known == copy).unwrap_or(copies.len()), copy.0);
        copies.extend((index == copies.len()).then_some(copy));
        Ok((8 * index, bits, register))
    }

    /// Nothing unless it names one of this function's registers.
    fn bits_of(&self, name: &str) -> Result<Option<u32>> {
        let Some(&register) = self.caller.registers.get(name) else { return Ok(self.emitter.bits_of(name)) };
        match self.body.bytes(register) {
            _ if self.body.registers[register.0].element == Type::Predicate => Ok(Some(1)),
            bytes @ (2 | 4 | 8) => Ok(Some(8 * bytes)),
            _ => Err(cannot_outline()),
        }
    }
}

fn cannot_outline() -> Unsupported {
    Unsupported("one of its accesses has no compact form".into())
}
