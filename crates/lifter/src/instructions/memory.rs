//! Loads, stores, atomics, asynchronous copies and fences.

use crate::Result;
use crate::architecture::Window;
use crate::attributes::Note;
use crate::code::INSTRUCTION_BYTES;
use crate::graph::{Form, Op, Type, Value};
use crate::machine::Machine;
use crate::syntax::{Kind, Operand, Register};
use culprit_check_abi::lifted;

/// These only say how to cache.
const HINTS: [&str; 13] =
    ["EF", "EL", "LU", "EU", "NA", "LTC64B", "LTC128B", "LTC256B", "ENL2", "EFL2", "ELL2", "U", "PRIVATE"];
const SCOPES: [(&str, &str); 4] = [("CTA", ".cta"), ("SM", ".cta"), ("GPU", ".gpu"), ("SYS", ".sys")];
/// The bits of an instruction that name the scoreboard which counts its results.
const SCOREBOARD_AT: u32 = 110;

#[derive(Clone, Copy)]
pub struct Size {
    pub element: &'static str,
    pub count: u8,
}

impl Size {
    pub const WORD: Self = Self { element: "b32", count: 1 };

    /// Of an element.
    pub fn bits(self) -> u32 {
        self.element[1..].parse().unwrap_or(32)
    }
}

impl<'a> Machine<'a> {
    pub(super) fn size(&self) -> Size {
        let element = self.choose(&[("U8", "u8"), ("S8", "s8"), ("U16", "u16"), ("S16", "s16")]).unwrap_or("b32");
        Size { element, count: self.choose(&[("32", 1), ("64", 2), ("128", 4), ("256", 8)]).unwrap_or(1) }
    }

    /// The state space that the last letter of the instruction's name stands for.
    fn space(&self) -> &'static str {
        match self.general_name().chars().last() {
            Some('G') => ".global",
            Some('S') => ".shared",
            Some('L') => ".local",
            _ if self.general_name() == "RED" => ".global",
            _ => "",
        }
    }

    pub(super) fn address(&self, operand: &Operand<'a>, space: &str) -> Result<Value> {
        let (Kind::Address(terms), true) = (&operand.kind, operand.is_plain()) else { return self.unknown() };
        let is_wide = matches!(space, "" | ".global");
        let term = |term: &Operand<'a>| {
            let bare = Operand { suffix: "", ..term.clone() };
            match (is_wide, term.suffix) {
                (true, "" | "64") => self.wide(term),
                (true, "U32") => Ok(self.extend(self.bits(&bare)?, false)),
                (false, "") if space == ".shared" => Ok(self.within_shared_window(self.bits(term)?)),
                (false, "") => self.bits(term),
                (false, scale @ ("X4" | "X8" | "X16")) => {
                    Ok(self.multiply(self.bits(&bare)?, self.word(scale[1..].parse().unwrap_or(1))))
                }
                _ => self.unknown(),
            }
        };
        let mut terms = terms.iter().map(term).collect::<Result<Vec<_>>>()?;
        self.require(!is_wide || self.take("E"))?;
        if space == ".shared" {
            terms.push(
                self.offset(self.name(Type::B32, lifted::SHARED), -i64::from(self.kernel.architecture.shared_start)),
            );
        }
        Ok(self.sum(if is_wide { Type::B64 } else { Type::B32 }, &terms, 0))
    }

    /// Once older code has found a generic pointer to be of shared memory, it keeps only the low bits. That relies on the
    /// window's alignment, which the lifted kernel's array need not have.
    fn within_shared_window(&self, offset: Value) -> Value {
        let is_tested = self.holding.iter().any(|it| self.node(*it).op == Op::Ptx("isspacep.shared".into()));
        let mask = self.word(0x00ff_ffff);
        match self.made_by::<2>(offset, Op::And) {
            Some([a, b]) if is_tested && self.kernel.architecture.shared_start == 0 && (a == mask || b == mask) => {
                let window = self.low(self.make(Op::Window(Window::Shared), Type::B64, &[]));
                self.and(self.add(if a == mask { b } else { a }, self.negate(window)), mask)
            }
            _ => offset,
        }
    }

    /// PTX's words for how strong an access is.
    fn order(&self) -> String {
        while self.take_any(&HINTS).is_some() {}
        match (self.take("STRONG"), self.choose(&SCOPES)) {
            (true, scope) => format!(".relaxed{}", scope.unwrap_or(".sys")),
            // Turing names a scope for a weak access too.
            (false, _) => String::new(),
        }
    }

    pub(super) fn load(&self, operands: &[Operand<'a>]) -> Result<()> {
        let (space, Size { element, count }, order) = (self.space(), self.size(), self.order());
        let Some((address, results)) = operands.split_last() else { return self.unknown() };
        self.require(results.len() == usize::from(count).div_ceil(4))?;
        let opcode = format!("ld{order}{space}{}", if space == ".global" { self.spell("CONSTANT", ".nc") } else { "" });
        let (address, count) = (self.address(address, space)?, count.min(4));
        let used = if let Some(Note::Widened(used)) = self.kernel.notes.get(&self.at) { Some(*used) } else { None };
        // Of 256 bits, the upper half comes first.
        for (half, result) in (0..).zip(results.iter().rev()) {
            let used = used.map(|used| used >> (16 * half) & 0xffff);
            let form = Form::Load { opcode: opcode.clone(), element, count, used };
            let load = self.effect(form, &[self.offset(address, 16 * half)], !order.is_empty(), None);
            self.set_words(result, &Vec::from_iter((0..count.into()).map(|word| self.result(load, word, Type::B32))))?;
        }
        Ok(())
    }

    pub(super) fn store(&self, operands: &[Operand<'a>]) -> Result<()> {
        let (space, size, order) = (self.space(), self.size(), self.order());
        let Some((address, sources)) = operands.split_first() else { return self.unknown() };
        self.require(sources.len() == usize::from(size.count).div_ceil(4))?;
        let address = self.address(address, space)?;
        for (half, source) in (0..).zip(sources) {
            let mut arguments = self.words(source, size.count.min(4).into())?;
            let is_function =
                |word: &Value| self.node(*word).arguments.iter().any(|it| matches!(self.node(*it).op, Op::Function(_)));
            if arguments.iter().any(is_function) {
                refuse!("a pointer to one of the driver's functions");
            }
            if size.bits() == 16 {
                arguments[0] = self.narrow(arguments[0]);
            }
            arguments.insert(0, self.offset(address, 16 * half));
            let element = if size.bits() == 8 { "b8" } else { "" };
            self.effect(Form::Store { opcode: format!("st{order}{space}"), element }, &arguments, true, None);
        }
        Ok(())
    }

    pub(super) fn atomic(&self, operands: &[Operand<'a>]) -> Result<()> {
        let Some(place) = operands.iter().position(|it| matches!(it.kind, Kind::Address(_))) else {
            return self.unknown();
        };
        let (results, sources) = (&operands[..place], &operands[place + 1..]);
        let (space, order) = (self.space(), self.order());
        let address = self.address(&operands[place], space)?;
        if self.take("POPC") {
            // Each lane adds one.
            self.require(
                self.take("INC") && self.take("32") && sources.is_empty() && results.iter().all(Operand::is_zero),
            )?;
            return self.require(self.text("red.shared.add.u32 @0, 1", &[address], &[]).is_empty());
        }
        let operations = ["ADD", "MIN", "MAX", "INC", "DEC", "AND", "OR", "XOR", "EXCH", "CAS", "CAST"];
        let Some(operation) = self.take_any(&operations).map(str::to_lowercase) else { return self.unknown() };
        let types = [("S32", "s32"), ("64", "u64"), ("S64", "s64"), ("F32", "f32"), ("F64", "f64")];
        let halves = [("F16x2", "noftz.f16x2"), ("BF16x2", "noftz.bf16x2")];
        let ty = self.choose(&types).or_else(|| self.choose(&halves)).unwrap_or("u32");
        let (is_float, is_wide) = (ty.contains('f'), ty.ends_with("64"));
        self.require(!is_float || (self.take("RN") && self.take("FTZ") == (ty == "f32")))?;
        // It gives whether it has swapped, and may fail for no reason. Its caller tries again.
        let tells_success = operation == "cast" && self.take("SPIN");
        let (operation, ty) = match &*operation {
            "cas" | "cast" => ("cas", if is_wide { "b64" } else { "b32" }),
            "and" | "or" | "xor" | "exch" => (&*operation, if is_wide { "b64" } else { "b32" }),
            _ => (&*operation, ty),
        };
        self.require(sources.len() == 1 + usize::from(operation == "cas"))?;
        let mut arguments = vec![address];
        for source in sources {
            let words = self.words(source, 1 + usize::from(is_wide))?;
            arguments.push(if let [low, high] = words[..] { self.pack(low, high, is_float) } else { words[0] });
        }
        let (flag, result) =
            (results.iter().find(|it| it.is_predicate()), results.iter().find(|it| !it.is_predicate()));
        let flag = flag.filter(|flag| flag.truth().is_none());
        // Some atomics work only on global memory. They say whether they did, and the code goes on to try the others.
        let is_done = flag.filter(|_| !tells_success).map(|_| self.ptx("isspacep.global", Type::Predicate, &[address]));
        self.require(is_done.is_none() || space.is_empty())?;
        let data = if operation == "cas" { "$1, $2" } else { "$1" };
        let is_silent = result.is_none_or(Operand::is_zero) && !matches!(operation, "cas" | "exch");
        let (size, how) = (self.ty(arguments[1]), format!("{order}{space}.{operation}.{ty}"));
        let form = match is_silent {
            true => Form::Text(format!("red{how} @0, {data}"), Vec::new()),
            false => Form::Text(format!("atom{how} #0, @0, {data}"), vec![size]),
        };
        let old = self.result(self.effect(form, &arguments, true, is_done), 0, size);
        let succeeded = if tells_success { Some(self.compare("eq", false, old, arguments[1])) } else { is_done };
        flag.zip(succeeded).map_or(Ok(()), |(flag, succeeded)| self.set(flag, succeeded))?;
        let value = succeeded
            .filter(|_| tells_success)
            .map_or(old, |succeeded| self.select(succeeded, self.constant(size, 1), self.constant(size, 0)));
        result.map_or(Ok(()), |result| self.set(result, value))
    }

    /// The scoreboard that counts groups of asynchronous copies, if there are any.
    fn copies_scoreboard(&self) -> Option<u128> {
        let at = self.instructions.iter().position(|instruction| instruction.name() == "LDGDEPBAR")?;
        Some(u128::from_le_bytes(self.kernel.bytes.as_chunks::<INSTRUCTION_BYTES>().0[at]) >> SCOREBOARD_AT & 7)
    }

    pub(super) fn asynchronous_copy(&self, operands: &[Operand<'a>]) -> Result<()> {
        match (self.general_name(), operands) {
            ("LDGDEPBAR", []) => _ = self.text("cp.async.commit_group", &[], &[]),
            ("DEPBAR", [Operand { kind: Kind::Name(scoreboard), .. }, count, ..]) if self.take("LE") => {
                if self.copies_scoreboard().is_some_and(|own| *scoreboard == format!("SB{own}")) {
                    self.text(format!("cp.async.wait_group {}", self.immediate(count)?), &[], &[]);
                }
            }
            ("LDGSTS", [to, from, reads @ ..]) if reads.len() < 2 => {
                let (to, from) = (self.address(to, ".shared")?, self.address(from, ".global")?);
                let (bytes, cache) = (4 * u32::from(self.size().count), if self.take("BYPASS") { "cg" } else { "ca" });
                let reads = reads.first().map_or(Ok(self.truth(true)), |reads| self.predicate(reads))?;
                self.require(self.order().is_empty())?;
                // The address's lowest bits say how many bytes are to be zeros.
                let zeros =
                    if self.take("ZFILL") { self.and(self.low(from), self.word(bytes - 1)) } else { self.word(0) };
                let from = self.add(from, self.negate(self.extend(zeros, false)));
                let read = self.select(reads, self.offset(self.negate(zeros), bytes.into()), self.word(0));
                let rest = if self.known(read) == Some(bytes.into()) { "" } else { ", $2" };
                self.text(format!("cp.async.{cache}.shared.global @0, @1, {bytes}{rest}"), &[to, from, read], &[]);
            }
            _ => return self.unknown(),
        }
        Ok(())
    }

    pub(super) fn fence(&self, operands: &[Operand<'a>]) -> Result<()> {
        let last = self.last_effect.get().map(|last| self.node(last));
        let follows_fence = last.is_some_and(|last| {
            let is_fence = |form: &Form| matches!(form, Form::Text(text, _) if text.starts_with("fence") && !text.ends_with("cta"));
            matches!(&last.op, Op::Effect(effect) if is_fence(&effect.form) && effect.guard == self.guard)
        });
        match (self.general_name(), operands) {
            ("MEMBAR", [])
                if let Some(order) = self.choose(&[("SC", "sc"), ("ALL", "acq_rel")])
                    && let Some(scope) = self.choose(&SCOPES) =>
            {
                self.text(format!("fence.{order}{scope}"), &[], &[]);
            }
            // It empties the nearest cache, as the end of a fence or of a load that acquires.
            ("CCTL", []) if self.take("IVALL") => {
                _ = (!follows_fence).then(|| self.text("fence.acq_rel.gpu", &[], &[]))
            }
            // A prefetch changes nothing.
            ("CCTL", [_]) if self.take("E") && self.take_any(&["PF1", "PF2"]).is_some() => {}
            _ => return self.unknown(),
        }
        Ok(())
    }

    pub(super) fn query_space(&self, operands: &[Operand<'a>]) -> Result<()> {
        let space = self.choose(&[("S", "shared"), ("L", "local"), ("G", "global")]);
        let (Some(space), [flag, Operand { kind: Kind::Register(Register { number: None, .. }), .. }, address]) =
            (space, operands)
        else {
            return self.unknown();
        };
        self.set(flag, self.ptx(&format!("isspacep.{space}"), Type::Predicate, &[self.address(address, "")?]))
    }
}
