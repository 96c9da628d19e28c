//! Instructions, as `nvdisasm` prints them.

use crate::code::INSTRUCTION_BYTES;
use crate::{Listing, Result};

pub struct Instruction<'a> {
    /// With its modifiers.
    pub opcode: &'a str,
    pub guard: Option<Operand<'a>>,
    pub operands: Vec<Operand<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Operand<'a> {
    pub kind: Kind<'a>,
    /// A `-` in front.
    pub is_negated: bool,
    /// A `~` or a `!` in front.
    pub is_inverted: bool,
    /// Between bars.
    pub is_absolute: bool,
    /// After a dot, such as `H0_H0` or `64`.
    pub suffix: &'a str,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind<'a> {
    Register(Register),
    Predicate(Register),
    Integer(i64),
    /// A float's value, and the 32 bits that encode it. Only those have a NaN's payload, or a pair of halves.
    Float(f64, u32),
    /// The bank, and the terms of the offset.
    Constant(u32, Vec<Operand<'a>>),
    /// The terms of an address.
    Address(Vec<Operand<'a>>),
    /// Such as a special register.
    Name(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Register {
    /// It is one for the whole warp.
    pub is_uniform: bool,
    /// Absent for the one that is always zero, or always true.
    pub number: Option<u8>,
}

impl<'a> Instruction<'a> {
    pub fn name(&self) -> &'a str {
        self.opcode.split('.').next().unwrap_or_default()
    }

    pub fn modifiers(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.opcode.split('.').skip(1)
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers().any(|own| own == modifier)
    }

    pub fn never_runs(&self) -> bool {
        self.guard.as_ref().is_some_and(|guard| guard.truth() == Some(false))
    }
}

impl<'a> Operand<'a> {
    pub fn plain(kind: Kind<'a>) -> Self {
        Self { kind, is_negated: false, is_inverted: false, is_absolute: false, suffix: "" }
    }

    pub fn is_plain(&self) -> bool {
        !self.is_negated && !self.is_inverted && !self.is_absolute && self.suffix.is_empty()
    }

    pub fn is_predicate(&self) -> bool {
        matches!(self.kind, Kind::Predicate(_))
    }

    /// The value of a predicate that has always the same.
    pub fn truth(&self) -> Option<bool> {
        matches!(self.kind, Kind::Predicate(Register { number: None, .. })).then_some(!self.is_inverted)
    }

    /// Whether it is the register that reads as zero, and drops what is written.
    pub fn is_zero(&self) -> bool {
        matches!(self.kind, Kind::Register(Register { number: None, .. }))
    }

    pub fn integer(&self) -> Option<i64> {
        if let Kind::Integer(value) = self.kind { Some(value) } else { None }
    }
}

pub fn parse<'a>(listing: &'a Listing, bytes: &[u8]) -> Result<Vec<Instruction<'a>>> {
    if listing.lines.len() * INSTRUCTION_BYTES != bytes.len() {
        refuse!("another length than its listing");
    }
    let immediates = bytes.as_chunks::<INSTRUCTION_BYTES>().0.iter().map(|it| (u128::from_le_bytes(*it) >> 32) as u32);
    let mut all =
        Vec::from_iter(listing.lines.iter().zip(immediates).map(|(text, immediate)| instruction(text, immediate)));
    for jump in all.iter_mut().filter(|it| it.name() == "BRA" || it.opcode.starts_with("CALL.REL")) {
        if let Some(Operand { kind: Kind::Integer(target), .. }) = jump.operands.last_mut() {
            *target = target.wrapping_sub(listing.start as i64);
        }
    }
    Ok(all)
}

fn instruction(text: &str, immediate: u32) -> Instruction<'_> {
    let (guard, text) = match text.strip_prefix('@').and_then(|rest| rest.split_once(' ')) {
        Some((guard, rest)) => (Some(operand(guard, 0)), rest.trim_start()),
        None => (None, text),
    };
    let (opcode, rest) = text.split_once(' ').unwrap_or((text, ""));
    // A jump has a space between its register and its offset.
    let separators: &[char] = if opcode.starts_with("BRX") || opcode.starts_with("RET") { &[',', ' '] } else { &[','] };
    let pieces = rest.split(separators).map(str::trim).filter(|piece| !piece.is_empty());
    let mut operands = Vec::from_iter(pieces.map(|piece| operand(piece, immediate)));
    // A pair of halves is printed as two numbers.
    operands.dedup_by(|a, b| matches!((&a.kind, &b.kind), (Kind::Float(..), Kind::Float(..))));
    Instruction { opcode, guard, operands }
}

/// What cannot be parsed becomes a name, which no instruction knows.
fn operand(text: &str, immediate: u32) -> Operand<'_> {
    let number = integer(text).map(Kind::Integer).or_else(|| float(text).map(|value| Kind::Float(value, immediate)));
    number.map(Operand::plain).or_else(|| modified(text)).unwrap_or(Operand::plain(Kind::Name(text)))
}

fn integer(text: &str) -> Option<i64> {
    let (digits, sign) = text.strip_prefix('-').map_or((text, 1), |digits| (digits, -1));
    Some((u64::from_str_radix(digits.strip_prefix("0x")?, 16).ok()? as i64).wrapping_mul(sign))
}

fn float(text: &str) -> Option<f64> {
    if text.ends_with("NAN") && text.len() <= "+QNAN".len() { Some(f64::NAN) } else { text.parse().ok() }
}

fn modified(text: &str) -> Option<Operand<'_>> {
    let (is_negated, is_inverted) = (text.starts_with('-'), text.starts_with(['~', '!']));
    let text = &text[usize::from(is_negated || is_inverted)..];
    let (text, outside) = text
        .strip_prefix('|')
        .map_or(Some((text, None)), |inner| inner.split_once('|').map(|(inside, outside)| (inside, Some(outside))))?;
    let end = text.rfind(']').map_or_else(|| text.find('.').unwrap_or(text.len()), |last| last + 1);
    let (core, inside) = text.split_at(end);
    let mut suffixes = inside.split('.').chain(outside.unwrap_or_default().split('.'));
    let mut next_suffix = || suffixes.find(|it| !matches!(*it, "" | "reuse"));
    let suffix = next_suffix().unwrap_or_default();
    next_suffix().is_none().then_some(())?;
    Some(Operand { kind: kind(core)?, is_negated, is_inverted, is_absolute: outside.is_some(), suffix })
}

fn kind(text: &str) -> Option<Kind<'_>> {
    fn terms(text: &str) -> Option<Vec<Operand<'_>>> {
        let inside = text.trim_start().strip_prefix('[')?.strip_suffix(']').filter(|it| !it.contains('['))?;
        Some(inside.split('+').map(|term| operand(term, 0)).collect())
    }
    if let Some((bank, offset)) = text.strip_prefix("c[").and_then(|rest| rest.split_once(']')) {
        return Some(Kind::Constant(integer(bank)?.try_into().ok()?, terms(offset)?));
    } else if text.ends_with(']') {
        // A descriptor only says how to cache.
        let address = text.strip_prefix("desc[").and_then(|rest| rest.split_once(']')).map_or(text, |it| it.1);
        return terms(address).map(Kind::Address);
    }
    let (is_uniform, name) = text.strip_prefix('U').map_or((false, text), |name| (true, name));
    let register = |number| Register { is_uniform, number };
    Some(match name.split_at_checked(1)? {
        ("R", "Z") => Kind::Register(register(None)),
        ("P", "T") => Kind::Predicate(register(None)),
        ("R", digits) => Kind::Register(register(Some(digits.parse().ok()?))),
        ("P", "R") => Kind::Name(text),
        ("P", digits) => Kind::Predicate(register(Some(digits.parse().ok().filter(|number| *number < 7)?))),
        _ => return None,
    })
}
