//! Moves, choices, and operations on bits.

use crate::Result;
use crate::graph::{Op, Type, Value};
use crate::machine::Machine;
use crate::syntax::{Kind, Operand, Register};

impl<'a> Machine<'a> {
    pub(super) fn copy(&self, operands: &[Operand<'a>]) -> Result<()> {
        if let [flag, result, _] = operands
            && result.is_zero()
            && self.general_name() == "R2UR"
        {
            return self.set(flag, self.uniformity());
        }
        let [result, source] = operands else { return self.unknown() };
        self.set_words(result, &self.words(source, 1 + usize::from(self.take("64")))?)
    }

    pub(super) fn choose_integer(&self, operands: &[Operand<'a>]) -> Result<()> {
        let [result, a, b, condition] = operands else { return self.unknown() };
        let (count, condition) = (1 + usize::from(self.take("64")), self.predicate(condition)?);
        let pairs = self.words(a, count)?.into_iter().zip(self.words(b, count)?);
        self.set_words(result, &Vec::from_iter(pairs.map(|(a, b)| self.select(condition, a, b))))
    }

    /// It can also set a predicate, if the result is not zero.
    pub(super) fn bitwise_table(&self, operands: &[Operand<'a>]) -> Result<()> {
        let (flag, operands) = operands.split_at(operands.first().is_some_and(Operand::is_predicate).into());
        let ([result, a, b, c, table, with], true) = (operands, self.take("LUT")) else { return self.unknown() };
        let value = self.truth_table([self.bits(a)?, self.bits(b)?, self.bits(c)?], self.immediate(table)? as u8);
        let (how, with) = (if self.take("PAND") { Op::And } else { Op::Or }, self.predicate(with)?);
        flag.first().map_or(Ok(()), |flag| self.set(flag, self.bitwise(how, self.is_nonzero(value), with)))?;
        self.set(result, value)
    }

    pub(super) fn predicate_table(&self, operands: &[Operand<'a>]) -> Result<()> {
        let ([first, second, a, b, c, table, other], true) = (operands, self.take("LUT")) else {
            return self.unknown();
        };
        let inputs = [self.predicate(a)?, self.predicate(b)?, self.predicate(c)?];
        self.set(first, self.truth_table(inputs, self.immediate(table)? as u8))?;
        self.set(second, self.truth_table(inputs, self.immediate(other)? as u8))
    }

    /// The predicates that a mask picks out of `PR` or `UPR`, each with its number.
    fn picked(&self, all: &Operand<'a>, mask: &Operand<'a>) -> Result<Vec<(u32, Operand<'a>)>> {
        let (Kind::Name(name @ ("PR" | "UPR")), mask @ ..0x80) = (&all.kind, self.immediate(mask)?) else {
            return self.unknown();
        };
        let predicate = |number| Kind::Predicate(Register { is_uniform: *name == "UPR", number: Some(number as u8) });
        Ok((0..7).filter(|bit| mask >> bit & 1 != 0).map(|bit| (bit, Operand::plain(predicate(bit)))).collect())
    }

    /// The first bit of the byte that a suffix or a modifier names.
    pub(super) fn byte_start(&self, name: &str) -> Result<u32> {
        let index = ["", "B1", "B2", "B3"].iter().position(|known| *known == name);
        index.map(|index| 8 * index as u32).ok_or_else(|| self.not_understood())
    }

    pub(super) fn predicates_to_bits(&self, operands: &[Operand<'a>]) -> Result<()> {
        let [result, all, rest, mask] = operands else { return self.unknown() };
        let start = self.byte_start(self.take_any(&["B1", "B2", "B3"]).unwrap_or_default())?;
        let mut value = self.and(self.bits(rest)?, self.word(!(self.immediate(mask)? << start)));
        for (bit, predicate) in self.picked(all, mask)? {
            value =
                self.or(value, self.select(self.predicate(&predicate)?, self.word(1 << (start + bit)), self.word(0)));
        }
        self.set(result, value)
    }

    pub(super) fn bits_to_predicates(&self, operands: &[Operand<'a>]) -> Result<()> {
        let [all, source, mask] = operands else { return self.unknown() };
        let (start, value) = (self.byte_start(source.suffix)?, self.bits(&Operand { suffix: "", ..source.clone() })?);
        let test = |bit: u32| self.is_nonzero(self.and(value, self.word(1 << (start + bit))));
        self.picked(all, mask)?.iter().try_for_each(|(bit, predicate)| self.set(predicate, test(*bit)))
    }

    /// Shifts two words as one, and keeps one of them.
    pub(super) fn funnel_shift(&self, operands: &[Operand<'a>]) -> Result<()> {
        let (Some(direction), Some(ty), [result, low, count, high]) =
            (self.take_any(&["L", "R"]), self.take_any(&["U32", "S32", "U64", "S64"]), operands)
        else {
            return self.unknown();
        };
        let (low, mut count, high) = (self.bits(low)?, self.bits(count)?, self.bits(high)?);
        let (is_signed, bits) = (ty.starts_with('S'), if ty.ends_with("64") { 64 } else { 32 });
        let wraps = self.take("W");
        if wraps {
            count = self.and(count, self.word(bits - 1));
        }
        let is_funnel = bits == 32 && (wraps || self.known(count).is_none_or(|count| count > 32));
        let both = || self.pack(low, high, false);
        let value = match (direction, self.take("HI")) {
            ("L", false) => self.shift_left(low, count),
            ("R", true) => self.shift_right(high, count, is_signed),
            ("L", true) if is_funnel => self.ptx("shf.l.clamp.b32", Type::B32, &[low, high, count]),
            ("L", true) => self.high(self.shift_left(both(), count)),
            _ if is_funnel => self.ptx("shf.r.clamp.b32", Type::B32, &[low, high, count]),
            _ => self.low(self.shift_right(both(), count, is_signed)),
        };
        self.set(result, value)
    }

    pub(super) fn permute(&self, operands: &[Operand<'a>]) -> Result<()> {
        /// It puts a block's rank in the top byte of a shared address.
        const RANK_ON_TOP: u64 = 0x654;
        let [result, a, selector, b] = operands else { return self.unknown() };
        let (a, selector, b) = (self.bits(a)?, self.bits(selector)?, self.bits(b)?);
        let value = match self.take_any(&["F4E", "B4E", "RC8", "ECL", "ECR", "RC16"]) {
            Some(mode) => self.ptx(&format!("prmt.b32.{}", mode.to_lowercase()), Type::B32, &[a, b, selector]),
            None if self.is_rank(a) && self.known(selector) == Some(RANK_ON_TOP) => self.and(b, self.word(0xff_ffff)),
            None => self.permuted(a, b, selector),
        };
        self.set(result, value)
    }

    /// Each of the selector's four lowest digits picks one of the eight bytes, or with its top bit that byte's sign.
    pub(super) fn permuted(&self, a: Value, b: Value, selector: Value) -> Value {
        match (self.known(a), self.known(b), self.known(selector)) {
            (Some(a), Some(b), Some(selector)) => {
                let byte = |digit: u64| {
                    let byte = ((b << 32 | a) >> (8 * (digit & 7))) as u8;
                    if digit & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
                };
                self.word(u32::from_le_bytes([0, 4, 8, 12].map(|shift| byte(selector >> shift))))
            }
            _ => self.ptx("prmt.b32", Type::B32, &[a, b, selector]),
        }
    }

    pub(super) fn other_bits(&self, operands: &[Operand<'a>]) -> Result<()> {
        let Some((result, sources)) = operands.split_first() else { return self.unknown() };
        let sources = Vec::from_iter(sources.iter().filter(|source| source.truth() != Some(true)));
        let sign = || if self.take("U32") { "u32" } else { "s32" };
        let edge = || if self.take("W") { "wrap" } else { "clamp" };
        let opcode = match (self.general_name(), sources.len()) {
            ("POPC", 1) => "popc.b32".to_owned(),
            ("BREV", 1) => "brev.b32".into(),
            ("FLO", 1) => format!("bfind{}.{}", self.spell("SH", ".shiftamt"), sign()),
            ("BMSK", 2) => format!("bmsk.{}.b32", edge()),
            ("SGXT", 2) => format!("szext.{}.{}", edge(), sign()),
            _ => return self.unknown(),
        };
        self.require(sources.iter().all(|source| !source.is_negated))?;
        let sources = sources.into_iter().map(|source| self.integer(source)).collect::<Result<Vec<_>>>()?;
        self.set(result, self.ptx(&opcode, Type::B32, &sources))
    }
}
