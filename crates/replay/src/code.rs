//! A kernel's PTX: what it depends on, and the few changes that a replay makes to it.

use anyhow::{Context, Result};
use culprit_instrument::{KernelNeeds, KernelSlice, Program};
use culprit_ptx::{Function, Instruction, Module, Operand, OperandKind, Span, StatementKind};
use culprit_report::Site;
use std::collections::HashMap;

pub struct Code {
    /// The texts that are linked into the module.
    units: Vec<(Box<str>, Module)>,
    symbol: String,
}

impl Code {
    pub fn new(texts: Vec<String>, symbol: &str) -> Result<Self> {
        let parse = |text: String| Module::parse(&text).map(|module| (text.into_boxed_str(), module));
        let units = texts.into_iter().map(parse).collect::<Result<_, _>>().context("its PTX cannot be read")?;
        let code = Self { units, symbol: symbol.into() };
        code.kernel().context("the PTX does not hold the kernel")?;
        Ok(code)
    }

    fn kernel(&self) -> Option<(usize, &Function)> {
        self.units.iter().enumerate().find_map(|(unit, (text, module))| {
            let is_it = |it: &&Function| it.is_kernel && it.body.is_some() && text[it.name] == self.symbol;
            Some((unit, module.functions.iter().find(is_it)?))
        })
    }

    pub fn is_lifted(&self) -> bool {
        self.units.iter().any(|(text, _)| culprit_check_abi::lifted::is_lifted(text))
    }

    fn program(&self) -> Option<Program> {
        Program::parse(self.units.iter().map(|(text, _)| text.to_string()).collect()).ok()
    }

    /// A kernel that cannot be rewritten needs nothing, since a replay cannot check it either.
    pub fn needs(&self) -> KernelNeeds {
        self.program().and_then(|program| program.needs(&self.symbol).ok()).unwrap_or_default()
    }

    pub(crate) fn slice(&self, variable: impl Fn(&str) -> Option<u64>) -> Option<KernelSlice> {
        self.program()?.slice(&self.symbol, variable).ok()
    }

    /// The symbols of the variables that the kernel reads, and whose values the program may have changed.
    pub fn variables(&self) -> Vec<String> {
        let units: Vec<_> = self.units.iter().map(|(text, module)| (&**text, module)).collect();
        let own = super::variables::of_units(&units).into_iter().filter(|(kernel, _)| *kernel == self.symbol);
        own.flat_map(|(_, uses)| uses).filter(|it| it.reads).map(|it| it.symbol).collect()
    }

    /// The texts to load. With `block`, every other block returns at once, and the grid's size stays what it was.
    pub fn texts(&self, block: Option<[u32; 3]>) -> Vec<String> {
        let mut texts: Vec<String> = self.units.iter().map(|(text, _)| text.to_string()).collect();
        let Some((unit, body)) = self.kernel().and_then(|(unit, kernel)| Some((unit, kernel.body?))) else {
            return texts;
        };
        let module = &self.units[unit].1;
        let mut insertions = Vec::new();
        if module.files.is_empty() {
            insertions.push((module.header_end, format!("\n.file 1 \"{}\"\n", Site::ACCESSES)));
        }
        if let Some(block) = block {
            let test = |(axis, index)| {
                format!("mov.u32 %__own, %ctaid.{axis};\nsetp.ne.u32 %__other, %__own, {index};\n@%__other ret;\n")
            };
            let tests: String = ['x', 'y', 'z'].into_iter().zip(block).map(test).collect();
            insertions.push((body.start, format!("\n{{\n.reg .u32 %__own;\n.reg .pred %__other;\n{tests}}}\n")));
        }
        if module.files.is_empty() {
            let number = |(line, (span, _)): (u32, &(Span, _))| (span.start, format!("\n.loc 1 {line} 0\n"));
            insertions.extend((1..).zip(&self.instructions()).filter(|(_, (_, it))| address(it).is_some()).map(number));
        }
        // A damaged text may have part of its header after the kernel.
        insertions.sort_by_key(|(at, _)| *at);
        let (text, mut copied, mut spliced) = (&self.units[unit].0, 0, String::new());
        for (at, insertion) in insertions {
            spliced.extend([&text[copied..at as usize], &insertion]);
            copied = at as usize;
        }
        texts[unit] = spliced + &text[copied..];
        texts
    }

    fn instructions(&self) -> Vec<(Span, Instruction)> {
        self.kernel().map(|(unit, kernel)| instructions(&self.units[unit].0, kernel).collect()).unwrap_or_default()
    }

    /// The sum of the constants in the address of the access at this line of [`Site::ACCESSES`]. Where many arrays share a
    /// buffer, as Taichi's fields do, that is the place of the one that was meant.
    pub fn displacement(&self, line: u32) -> Option<i64> {
        let (text, instructions) = (&self.units[self.kernel()?.0].0, self.instructions());
        let mut constants: HashMap<&str, i64> = HashMap::new();
        for (_, instruction) in &instructions {
            let value = |operand: &Operand| match operand.kind {
                OperandKind::Integer(value) => value,
                OperandKind::Name { name, .. } => constants.get(&text[name]).copied().unwrap_or(0),
                _ => 0,
            };
            let sum = match (&text[instruction.opcode], &instruction.operands[..]) {
                ("add.s64" | "add.u64", [_, a, b]) => value(a).wrapping_add(value(b)),
                ("mad.wide.s32" | "mad.wide.u32" | "mad.lo.s64", [_, _, _, added]) => value(added),
                (opcode, [_, a]) if opcode.starts_with("cvta.") || matches!(opcode, "mov.u64" | "mov.b64") => value(a),
                _ => continue,
            };
            // A loop's later steps are part of the index.
            if let OperandKind::Name { name, .. } = instruction.operands[0].kind {
                constants.entry(&text[name]).or_insert(sum);
            }
        }
        let (base, offset) = address(&instructions.get(line.checked_sub(1)? as usize)?.1)?;
        Some(constants.get(&text[base]).copied().unwrap_or(0).wrapping_add(offset))
    }
}

pub(crate) fn instructions(text: &str, function: &Function) -> impl Iterator<Item = (Span, Instruction)> {
    function.statements(text).flatten().filter_map(|statement| match statement.kind {
        StatementKind::Instruction(instruction) => Some((statement.span, instruction)),
        _ => None,
    })
}

pub(crate) fn address(instruction: &Instruction) -> Option<(Span, i64)> {
    instruction.operands.iter().find_map(|operand| match operand.kind {
        OperandKind::Address { base, offset } => Some((base?, offset)),
        _ => None,
    })
}

pub(crate) fn names(operand: &Operand) -> Vec<Span> {
    match &operand.kind {
        OperandKind::Name { name, .. } | OperandKind::Element { name, .. } => vec![*name],
        OperandKind::Address { base, .. } => Vec::from_iter(*base),
        OperandKind::Vector(parts) | OperandKind::List(parts) => parts.iter().flat_map(names).collect(),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = ".version 7.0\n.target sm_70\n.address_size 64\n\
        .global .u32 counter;\n.global .u32 unused;\n.global .b8 $str[2] = {65};\n\
        .func bump() { .reg .u32 %r; ld.global.u32 %r, [counter]; ret; }\n\
        .entry k(.param .u64 p) { .reg .u64 %a<4>; ld.param.u64 %a0, [p]; mov.u64 %a3, $str; add.s64 %a1, %a0, 1024;\n\
        L: st.u32 [%a1+4], 0; add.s64 %a1, %a1, 8; call bump; bra L; }";

    #[test]
    fn only_the_variables_that_the_kernel_reaches_count() {
        assert_eq!(Code::new(vec![PTX.into()], "k").unwrap().variables(), ["counter"]);
        assert!(Code::new(vec![PTX.into()], "bump").is_err());
    }

    #[test]
    fn an_access_keeps_its_number_and_gives_its_constants() {
        let code = Code::new(vec![PTX.into()], "k").unwrap();
        let text = code.texts(Some([3, 0, 0])).remove(0);
        assert!(text.contains(".loc 1 4 0\nst.u32") && Module::parse(&text).is_ok(), "{text}");
        assert_eq!(code.displacement(4), Some(1028));
    }
}
