//! Prints values and effects, as much like a compiler's PTX as can be, since that is what the checks know best.

use super::STACK;
use super::blocks::{Printer, TYPES};
use crate::Result;
use crate::architecture::Window;
use crate::graph::{Effect, Form, Node, Op, Type, Value};
use crate::instructions::{STACK_TOP, parameter_name};
use culprit_check_abi::lifted;

fn sign(is_signed: bool) -> char {
    if is_signed { 's' } else { 'u' }
}

impl Printer<'_> {
    /// A new register with the result of an instruction.
    pub fn compute(&mut self, opcode: &str, ty: Type, operands: &str) -> String {
        let register = self.fresh(ty);
        self.computed.insert(self.text.len(), register.clone());
        self.line(&format!("{opcode} {register}, {operands}"));
        register
    }

    fn constant(&self, value: Value) -> Option<u64> {
        match self.graph.node(value).op {
            Op::Constant(known) => Some(known),
            // The address of one of the driver's functions is only left over in a register, since no store takes it.
            Op::Undefined | Op::Function(_) => Some(0),
            Op::NeedsSlowDivision => Some(1),
            _ => None,
        }
    }

    /// Prints a value unless that has been done. Those that it needs go first.
    pub fn value(&mut self, value: Value) -> Result<()> {
        let mut pending = vec![value];
        while let Some(&last) = pending.last() {
            let is_due = |value: &Value| !self.registers.contains_key(value) && self.constant(*value).is_none();
            let node = self.graph.node(last);

            match node.inputs().find(is_due).filter(|_| is_due(&last)) {
                Some(input) => pending.push(input),
                None if is_due(&last) => {
                    self.locate(self.graph.place(last).instruction);
                    let register = self.instruction(last, &node)?;
                    self.registers.insert(last, register);
                }
                None => _ = pending.pop(),
            }
        }
        Ok(())
    }

    fn register(&mut self, value: Value) -> Result<String> {
        let ty = self.graph.ty(value);
        Ok(match self.constant(value) {
            Some(known) => self.compute(&format!("mov.{}", TYPES[ty as usize].1), ty, &ty.signed(known).to_string()),
            None => self.value(value).map(|()| self.registers[&value].clone())?,
        })
    }

    /// A register, or a number as an operand of the PTX type `ty`.
    fn operand(&mut self, value: Value, ty: &str) -> Result<String> {
        Ok(match (self.constant(value), ty, self.graph.ty(value)) {
            (Some(known), "f32", Type::B32) => format!("0f{known:08X}"),
            (Some(known), "f64", Type::B64) => format!("0d{known:016X}"),
            (Some(known), _, size @ (Type::B16 | Type::B32 | Type::B64)) if !ty.contains(['f', 'x']) => {
                size.signed(known).to_string()
            }
            _ => self.register(value)?,
        })
    }

    fn operands(&mut self, values: &[Value], ty: &str) -> Result<String> {
        Ok(values.iter().map(|value| self.operand(*value, ty)).collect::<Result<Vec<_>>>()?.join(", "))
    }

    /// The PTX type with which to move a value. It is a float's only if arithmetic has made the value.
    fn kind(&self, value: Value, depth: usize) -> &'static str {
        let node = self.graph.node(value);
        let (bits, float) = (TYPES[node.ty as usize].1, if node.ty == Type::B64 { "f64" } else { "f32" });
        let is_float = match &node.op {
            Op::Ptx(opcode) => {
                opcode.split('.').find(|it| {
                    it.ends_with(|c: char| c.is_ascii_digit()) && it.len() > 2 && *it != "ex2" && *it != "lg2"
                }) == Some(float)
            }
            Op::Select | Op::Phi => {
                depth > 0 && node.arguments.iter().take(4).any(|it| self.kind(*it, depth - 1) == float)
            }
            _ => false,
        };
        if is_float && matches!(node.ty, Type::B32 | Type::B64) { float } else { bits }
    }

    /// The type and the operand of a move into a phi.
    pub fn moved(&mut self, phi: Value, source: Value) -> Result<(&'static str, String)> {
        let ty = self.kind(phi, 2);
        Ok((ty, self.operand(source, ty)?))
    }

    /// The prefix for an instruction that runs if the predicate holds, or with `is_opposite` if it does not.
    pub fn guard(&mut self, predicate: Value, is_opposite: bool) -> Result<String> {
        match self.graph.made_by(predicate, Op::Not) {
            Some([inner]) => self.guard(inner, !is_opposite),
            None => Ok(format!("@{}{} ", if is_opposite { "!" } else { "" }, self.register(predicate)?)),
        }
    }

    fn address(&mut self, address: Value) -> Result<String> {
        let node = self.graph.node(address);
        Ok(match (&node.op, &node.arguments[..]) {
            (Op::Add(offset), [base]) if let Ok(offset) = i32::try_from(node.ty.signed(*offset)) => {
                format!("[{}+{offset}]", self.register(*base)?)
            }
            _ => format!("[{}]", self.register(address)?),
        })
    }

    fn named(&mut self, name: &str, ty: Type) -> String {
        self.names.insert(name.into());
        self.compute(&format!("mov.u{}", ty.bits()), ty, name)
    }

    /// Gives the register that has the value.
    fn instruction(&mut self, value: Value, node: &Node) -> Result<String> {
        let (ty, arguments) = (node.ty, &node.arguments[..]);
        let (bits, plain) = (ty.bits(), TYPES[ty as usize].1);
        let opcode = match (&node.op, arguments) {
            (Op::Effect(effect), _) => return self.effect(value, effect, arguments).map(|()| String::new()),
            (Op::Unprintable(what), _) => refuse!("{what}"),

            (Op::Parameter(offset), _) => {
                let parameters = &self.kernel.parameters;
                let index = parameters.iter().rposition(|parameter| parameter.offset <= *offset).unwrap_or_default();
                let place = format!("[{}+{}]", parameter_name(index), offset - parameters[index].offset);
                return Ok(self.compute(&format!("ld.param.u{bits}"), ty, &place));
            }
            (Op::Name(name), _) if &**name == STACK_TOP => {
                let (start, bytes) = (self.named(STACK, ty), self.body.needs.stack_bytes);
                return Ok(self.compute("add.s32", ty, &format!("{start}, {bytes}")));
            }
            (Op::Name(name), _) => return Ok(self.named(name, ty)),
            (Op::Window(Window::Shared), _) => {
                let start = self.named(lifted::SHARED, ty);
                let start = self.compute("cvta.shared.u64", ty, &start);
                return Ok(self.compute(
                    "add.s64",
                    ty,
                    &format!("{start}, -{}", self.kernel.architecture.shared_start),
                ));
            }
            (Op::Window(_), _) => {
                let zero = self.compute("mov.u64", ty, "0");
                return Ok(self.compute("cvta.local.u64", ty, &zero));
            }
            (Op::Add(constant), _) => return self.sum(arguments, ty.signed(*constant), ty),
            (&Op::Carry { constant, negated, above }, _) => {
                let mut total = (constant + u64::from(negated.count_ones())).to_string();
                for (index, term) in arguments.iter().enumerate() {
                    let mut term = self.register(*term)?;
                    if negated >> index & 1 != 0 {
                        term = self.compute("not.b32", Type::B32, &term);
                    }
                    term = self.compute("cvt.u64.u32", Type::B64, &term);
                    total = self.compute("add.s64", Type::B64, &format!("{term}, {total}"));
                }
                return Ok(self.compute("setp.ge.u64", ty, &format!("{total}, {}", (u64::from(above) + 1) << 32)));
            }
            (Op::High, [whole]) => {
                let (low, high, whole) = (self.fresh(ty), self.fresh(ty), self.register(*whole)?);
                self.line(&format!("mov.b64 {{{low}, {high}}}, {whole}"));
                return Ok(high);
            }
            (Op::Pack { .. }, [low, high]) => {
                let halves = format!("{{{}, {}}}", self.register(*low)?, self.register(*high)?);
                return Ok(self.compute("mov.b64", ty, &halves));
            }
            (Op::Select, &[condition, a, b]) if ty == Type::Predicate => {
                let (condition, a, b) = (self.register(condition)?, self.register(a)?, self.register(b)?);
                let opposite = self.compute("not.pred", ty, &condition);
                let first = self.compute("and.pred", ty, &format!("{condition}, {a}"));
                let second = self.compute("and.pred", ty, &format!("{opposite}, {b}"));
                return Ok(self.compute("or.pred", ty, &format!("{first}, {second}")));
            }
            (Op::Select, &[condition, a, b]) => {
                let kind = self.kind(value, 2);
                let operands = self.operands(&[a, b, condition], kind)?;
                return Ok(self.compute(&format!("selp.{kind}"), ty, &operands));
            }
            (Op::Bit, [predicate]) => {
                let operands = format!("1, 0, {}", self.register(*predicate)?);
                return Ok(self.compute("selp.u32", ty, &operands));
            }
            (Op::Negate, _) => format!("neg.s{bits}"),
            (Op::Multiply, _) => "mul.lo.s32".into(),
            (Op::MultiplyWide { is_signed }, _) => format!("mul.wide.{}32", sign(*is_signed)),
            (Op::Not, _) => format!("not.{plain}"),
            (Op::And, _) => format!("and.{plain}"),
            (Op::Or, _) => format!("or.{plain}"),
            (Op::Xor, _) => format!("xor.{plain}"),
            (Op::ShiftLeft, _) => format!("shl.{plain}"),
            (Op::ShiftRight { is_signed }, _) => format!("shr.{}{bits}", sign(*is_signed)),
            (Op::Extend { is_signed }, _) => format!("cvt.{0}64.{0}32", sign(*is_signed)),
            (Op::Low, _) => "cvt.u32.u64".into(),
            (Op::Compare { test, is_signed }, [first, _]) => {
                format!("setp.{test}.{}{}", sign(*is_signed), self.graph.ty(*first).bits())
            }
            (Op::Ptx(opcode), _) => opcode.to_string(),
            _ => refuse!("a value that is used before it is made"),
        };
        let is_strict = ["cvt", "isspacep", "vabsdiff"].iter().any(|name| opcode.starts_with(name));
        let operands =
            self.operands(arguments, if is_strict { "x" } else { opcode.rsplit('.').next().unwrap_or_default() })?;
        Ok(self.compute(&opcode, ty, &operands))
    }

    fn sum(&mut self, terms: &[Value], constant: i64, ty: Type) -> Result<String> {
        let graph = self.graph;
        let signed =
            terms.iter().map(|term| graph.made_by(*term, Op::Negate).map_or(("add", *term), |[it]| ("sub", it)));
        let mut signed = Vec::from_iter(signed);
        signed.sort_by_key(|(opcode, _)| *opcode);
        let mut total = self.register(if signed[0].0 == "add" { signed[0].1 } else { terms[0] })?;
        for (opcode, term) in &signed[1..] {
            let operands = format!("{total}, {}", self.register(*term)?);
            total = self.compute(&format!("{opcode}.s{}", ty.bits()), ty, &operands);
        }
        Ok(match constant {
            0 => total,
            _ => self.compute(&format!("add.s{}", ty.bits()), ty, &format!("{total}, {constant}")),
        })
    }

    /// The register for one of an effect's results.
    fn result(&mut self, value: Value, effect: &Effect, index: usize, ty: Type) -> Result<String> {
        let (graph, register) = (self.graph, self.fresh(ty));
        let is_it = |result: &&Value| (&graph.node(**result).op, graph.ty(**result)) == (&Op::Result(index as u8), ty);
        let Some(&result) = self.results.get(&value).and_then(|all| all.iter().find(is_it)) else {
            return Ok(register);
        };
        self.registers.insert(result, register.clone());
        let Some(guard) = effect.guard else { return Ok(register) };
        // What the register held before stays there if the guard fails, as it does on the machine.
        let merge = self.merges.get(&result).copied().filter(|merge| graph.place(*merge).block == self.block);
        let is_ready = |old: &Value| self.registers.contains_key(old) || self.constant(*old).is_some();
        let old =
            merge.filter(|merge| graph.given(*merge, guard) == result).map(|it| graph.given(it, graph.not(guard)));
        let old = old.filter(is_ready);
        let plain = TYPES[ty as usize].1;
        let before = self.operand(old.unwrap_or_else(|| graph.constant(ty, 0)), plain)?;
        self.line(&format!("mov.{plain} {register}, {before}"));
        self.registers.extend(old.and(merge).map(|merge| (merge, register.clone())));
        Ok(register)
    }

    fn effect(&mut self, value: Value, effect: &Effect, arguments: &[Value]) -> Result<()> {
        let vector = |all: Vec<String>| match &all[..] {
            [only] => (String::new(), only.clone()),
            _ => (format!(".v{}", all.len()), format!("{{{}}}", all.join(", "))),
        };
        let mut pragma = None;
        let text = match &effect.form {
            Form::Load { opcode, element, count, used } => {
                let is_wide =
                    self.results.get(&value).is_some_and(|all| all.iter().any(|it| self.graph.ty(*it) == Type::B64));
                let (ty, element) = if is_wide { (Type::B64, "b64") } else { (Type::B32, *element) };
                let words = (0..usize::from(*count)).step_by(1 + usize::from(is_wide));
                let (lanes, data) =
                    vector(words.map(|word| self.result(value, effect, word, ty)).collect::<Result<_>>()?);
                pragma = used.map(|used| format!(".pragma \"used_bytes_mask {used:#x}\""));
                format!("{opcode}{lanes}.{element} {data}, {}", self.address(arguments[0])?)
            }
            Form::Store { opcode, element } => {
                let data = &arguments[1..];
                let kinds = Vec::from_iter(data.iter().map(|value| self.kind(*value, 2)));
                let plain = TYPES[self.graph.ty(data[0]) as usize].1;
                let kind = if kinds.iter().all(|kind| *kind == kinds[0]) { kinds[0] } else { plain };
                let (lanes, data) = vector(data.iter().map(|value| self.register(*value)).collect::<Result<_>>()?);
                let element = if element.is_empty() { kind } else { element };
                format!("{opcode}{lanes}.{element} {}, {data}", self.address(arguments[0])?)
            }
            Form::Text(text, types) => {
                let results = types.iter().enumerate().map(|(index, ty)| self.result(value, effect, index, *ty));
                let results = results.collect::<Result<Vec<_>>>()?;
                self.filled(text, arguments, &results)?
            }
        };
        let Some(guard) = effect.guard.filter(|_| text.starts_with('{')) else {
            let guard = effect.guard.map_or(Ok(String::new()), |guard| self.guard(guard, false))?;
            pragma.iter().for_each(|pragma| self.line(pragma));
            self.text += &format!("\t{guard}{text}{}\n", if text.starts_with('{') { "" } else { ";" });
            return Ok(());
        };
        let skip = self.guard(guard, true)?;
        self.text += &format!("\t{skip}bra $L_{0};\n\t{text}\n$L_{0}:\n", value.0);
        Ok(())
    }

    /// A [`Form::Text`] with its operands.
    fn filled(&mut self, mut text: &str, arguments: &[Value], results: &[String]) -> Result<String> {
        let mut filled = String::new();
        while let Some(at) = text.find(['#', '$', '?', '@']) {
            let (before, rest) = (&text[..at], &text[at + 1..]);
            let digits = rest.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(rest.len());
            let index: usize = rest[..digits].parse().unwrap_or_default();
            filled += before;
            filled += &match &text[at..=at] {
                "#" => results[index].clone(),
                "$" => self.register(arguments[index])?,
                "?" => self.operand(arguments[index], "b32")?,
                _ => self.address(arguments[index])?,
            };
            text = &rest[digits..];
        }
        Ok(filled + text)
    }
}
