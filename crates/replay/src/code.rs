//! A kernel's PTX: what it depends on, and the few changes that a replay makes to it.

use anyhow::{Context, Result};
use culprit_ptx::{Function, Instruction, Module, Operand, OperandKind, Span, StatementKind};
use culprit_report::Site;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

/// A kernel's signature, which names its parameters, may begin this many lines before its first instruction's.
const SIGNATURE_LINES: u32 = 12;
pub(crate) const ALLOCATORS: [&str; 3] = ["malloc", "_Znwm", "_Znam"];
const TEXTURE_INSTRUCTIONS: [&str; 7] = ["tex", "tld4", "txq", "suld", "sust", "sured", "suq"];

pub struct Code {
    /// The texts that are linked into the module.
    units: Vec<(Box<str>, Module)>,
    symbol: String,
}

/// What the kernel and the functions that it calls make use of.
#[derive(Default)]
pub struct Survey {
    /// The symbols of the variables that it reads, and whose values the program may have changed.
    pub variables: Vec<String>,

    pub uses_textures: bool,
    pub allocates: bool,
    /// The lines that call `malloc` or `new`.
    pub allocations: Vec<(String, u32)>,
    /// The lines that access nothing but what those gave, with no test for null.
    pub unguarded: Vec<(String, u32)>,
    /// Whether any access, on whatever line, is through such a result.
    pub has_unguarded: bool,
    pub lines: BTreeMap<String, BTreeSet<u32>>,
}

impl Code {
    pub fn new(texts: Vec<String>, symbol: &str) -> Result<Self> {
        let parse =
            |text: String| anyhow::Ok((Module::parse(&text).context("its PTX cannot be read")?, text.into_boxed_str()));
        let units = texts.into_iter().map(|text| parse(text).map(|(module, text)| (text, module)));
        let code = Self { units: units.collect::<Result<_>>()?, symbol: symbol.into() };
        code.kernel().context("the PTX does not hold the kernel")?;
        Ok(code)
    }

    fn function(&self, name: &str) -> Option<(usize, &Function)> {
        self.units.iter().enumerate().find_map(|(unit, (text, module))| {
            Some((unit, module.functions.iter().find(|it| it.body.is_some() && &text[it.name] == name)?))
        })
    }

    fn kernel(&self) -> Option<(usize, &Function)> {
        self.function(&self.symbol).filter(|(_, function)| function.is_kernel)
    }

    pub fn survey(&self) -> Survey {
        let functions: HashSet<&str> =
            self.units.iter().flat_map(|(text, module)| module.functions.iter().map(|it| &text[it.name])).collect();
        let (mut survey, mut waiting, mut seen) = (Survey::default(), vec![self.symbol.as_str()], HashSet::new());
        while let Some(name) = waiting.pop() {
            let Some((unit, function)) = self.function(name) else { continue };
            let ((text, module), mut places, mut first) = (&self.units[unit], Vec::new(), function.is_kernel);
            let (mut files, mut results) = (HashMap::new(), super::unguarded::Results::default());
            for statement in function.statements(text).flatten() {
                match statement.kind {
                    StatementKind::Location(location) => {
                        let chain = [Some(location.position), location.inlined_at].into_iter().flatten();
                        let mut file =
                            |number| files.entry(number).or_insert_with(|| module.file(text, number)).clone();
                        places =
                            chain.filter(|at| at.line > 0).filter_map(|at| Some((file(at.file)?, at.line))).collect();
                        for (file, line) in &places {
                            let around = if std::mem::take(&mut first) { SIGNATURE_LINES } else { 0 };
                            let lines = line.saturating_sub(around).max(1)..=line.saturating_add(around);
                            survey.lines.entry(file.clone()).or_default().extend(lines);
                        }
                    }
                    StatementKind::Instruction(instruction) => {
                        results.see(text, &instruction, &places);
                        let family = text[instruction.opcode].split('.').next().unwrap_or_default();
                        survey.uses_textures |= TEXTURE_INSTRUCTIONS.contains(&family);
                        for name in instruction.operands.iter().flat_map(names).map(|name| &text[name]) {
                            if ALLOCATORS.contains(&name) {
                                survey.allocates = true;
                                survey
                                    .allocations
                                    .extend(places.iter().find(|(file, _)| !file.contains("/include/c")).cloned());
                            }
                            if functions.contains(name) && seen.insert(name) {
                                waiting.push(name);
                            }
                        }
                    }
                    _ => {}
                }
            }
            survey.has_unguarded |= results.has_any();
            survey.unguarded.extend(results.lines());
        }
        let units: Vec<_> = self.units.iter().map(|(text, module)| (&**text, module)).collect();
        let own = super::variables::of_units(&units).into_iter().filter(|(kernel, _)| *kernel == self.symbol);
        survey.variables = own.flat_map(|(_, uses)| uses).filter(|it| it.reads).map(|it| it.symbol).collect();
        survey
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
        let Some((unit, kernel)) = self.kernel() else { return Vec::new() };
        let instruction = |it: culprit_ptx::Statement| match it.kind {
            StatementKind::Instruction(instruction) => Some((it.span, instruction)),
            _ => None,
        };
        kernel.statements(&self.units[unit].0).flatten().filter_map(instruction).collect()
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
        assert_eq!(Code::new(vec![PTX.into()], "k").unwrap().survey().variables, ["counter"]);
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
