//! Which registers an instruction writes, and with what.

use super::instruction::{ALWAYS, Instruction, Operand, REGISTER_COUNT, Register, Source, UNIFORM, ZERO};
use super::memory::{WIDE_LOAD, WIDE_STORE};
use std::ops::Range;

pub(super) struct Effect {
    pub writes: Range<Register>,
    pub with: Computation,
}

#[derive(Clone, Copy)]
pub(super) enum Computation {
    /// The lower and upper halves of a copy.
    Copy([Operand; 2]),
    Select(Operand, Operand),
    LoadConstant {
        bank: u32,
        offset: i64,
        index: Operand,
    },
    /// A sum of 32 or 64 bits.
    Add {
        terms: [Source; 3],
        carry: bool,
    },
    /// `a * b + c`, where `c` and the result have 32 or 64 bits.
    MultiplyAdd {
        terms: [Source; 3],
        carry: bool,
    },
    /// Some bits of a scaled index, or its sign, plus this.
    IndexPlus(Source),
    Opaque,
}

const NOTHING: Source = Source { operand: ZERO, negated: false };

impl Instruction {
    pub fn effect(self) -> Effect {
        self.known_effect().unwrap_or(Effect { writes: 0..REGISTER_COUNT, with: Computation::Opaque })
    }

    /// Whether this may overwrite the predicate that `other` runs under.
    pub fn may_change_guard_of(self, other: Self) -> bool {
        let predicate = other.guard() & 7;
        // MOV, SEL, SHF, plain float arithmetic, VIADD, S2R, LDC, stores, EXIT.
        let writes_none = matches!(
            self.operation(),
            0x002 | 0x007 | 0x019 | 0x020 | 0x021 | 0x023 | 0x036 | 0x119 | 0x182 | 0x185..=0x188 | 0x14d | WIDE_STORE
        );
        // R2P writes any of them.
        let writes_any = self.operation() == 0x004 || self.known_effect().is_none();
        let named = [81, 84].into_iter().any(|at| self.bits(at, 3) == predicate);
        predicate != ALWAYS && (writes_any || named && !writes_none && !self.is_uniform())
    }

    fn known_effect(self) -> Option<Effect> {
        if self.is_wide_access() {
            return Some(Effect { writes: self.wide_results(), with: Computation::Opaque });
        }
        let (count, with) = self.arithmetic().or_else(|| Some((self.opaque_width()?, Computation::Opaque)))?;
        // R2UR and REDUX read the threads' registers and write a uniform one.
        let to_uniform = self.is_uniform() || matches!(self.operation(), 0x0ca | 0x1c2 | 0x1c4);
        let writes = match if to_uniform { self.uniform_register(16) } else { self.register(16) } {
            // A wide result starts at an even register.
            Operand::Register(first) if first % 2 == 1 => first..first + count.min(1),
            Operand::Register(first) => first..(first + count).min(if to_uniform { REGISTER_COUNT } else { UNIFORM }),
            _ => 0..0,
        };
        Some(Effect { writes, with })
    }

    /// A load of 256 bits writes two groups of four registers, which usually lie side by side.
    fn wide_results(self) -> Range<Register> {
        let first = |at| match self.register(at) {
            Operand::Register(first) if self.operation() == WIDE_LOAD => Some(first),
            _ => None,
        };
        let groups = [16, 64].into_iter().filter_map(first).map(|first| first..(first + 4).min(UNIFORM));
        groups.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
    }

    /// The instructions that addresses and call arguments are built with, and how many registers each writes.
    fn arithmetic(self) -> Option<(Register, Computation)> {
        use Computation::{Add, Copy, IndexPlus, LoadConstant, MultiplyAdd, Opaque, Select};
        let terms @ [a, b, c] = self.sources();
        let (carry, upper, blackwell) = (self.bit(74), self.bit(80), self.sm >= 100);
        let constant = |offset, index| (self.load_width(), LoadConstant { bank: self.bits(54, 5), offset, index });
        let whole_words = self.bits(73, 3) >= 4;
        // Uniform arithmetic has the same numbers as the threads' own, plus 0x80.
        Some(match self.operation() {
            // MOV
            0x002 | 0x082 if self.form() == 2 => (2, Copy([24, 56].map(|at| Operand::Number(self.bits(at, 32))))),
            0x002 | 0x082 => (if blackwell && upper { 2 } else { 1 }, Copy([b.operand, b.operand.upper()])),
            // CS2R of the zero register
            0x005 if self.bits(72, 8) == 255 => (if upper { 2 } else { 1 }, Copy([ZERO; 2])),
            // SEL
            0x007 | 0x087 if matches!(self.form(), 1 | 4 | 6) || !blackwell => (1, Select(a.operand, b.operand)),
            // IADD3
            0x010 | 0x090 => (1, Add { terms, carry }),
            0x097 if blackwell && self.form() != 2 => (2, Add { terms, carry }),
            // LEA. With no shift, the first input is added as it is.
            0x011 | 0x091 if self.bits(75, 5) != 0 => (1, IndexPlus(b)),
            // SHF: a left shift scales an index, and a signed right shift by 31 extends its sign.
            0x019 | 0x099 => match (b.operand, self.bit(76)) {
                (Operand::Number(1..32), false) => (1, IndexPlus(NOTHING)),
                (Operand::Number(31), true) if upper && self.bits(73, 2) == 2 => (1, IndexPlus(NOTHING)),
                _ => (1, Opaque),
            },
            // IMAD and IMAD.WIDE
            0x024 | 0x0a4 => (1, MultiplyAdd { terms, carry }),
            0x025 | 0x0a5 => (2, MultiplyAdd { terms, carry }),
            // IADD, which took over the number of HFMA2.MMA
            0x035 if blackwell && self.form() != 2 => {
                (if self.bit(73) { 2 } else { 1 }, Add { terms: [a, b, NOTHING], carry })
            }
            0x035 if blackwell => (2, Opaque),
            // HFMA2 of two zeros and an immediate is how the compiler loads a constant when the integer unit is busy.
            0x031 | 0x035 if self.form() == 2 && [a.operand, b.operand] == [ZERO; 2] => (1, Copy([c.operand; 2])),
            // VIADD
            0x036 if !self.bit(73) => (1, Add { terms: [a, b, NOTHING], carry: false }),
            // R2UR
            0x0ca | 0x1c2 => (1, Copy([self.register(24); 2])),
            // ULDC, ULDC with an index, LDC and LDCU
            0x0b9 if whole_words && !self.bit(91) => constant(self.bits(38, 16).into(), ZERO),
            0x0bb if whole_words => constant(self.signed_bits(38, 16), self.uniform_register(24)),
            0x182 if whole_words && !self.bit(91) => constant(self.signed_bits(38, 16), self.register(24)),
            0x1ac if whole_words && self.form() == 3 => constant(self.signed_bits(37, 17), self.uniform_register(24)),
            _ => return None,
        })
    }

    fn load_width(self) -> Register {
        match self.bits(73, 3) {
            0..=4 => 1,
            5 => 2,
            _ => 4,
        }
    }

    /// At most how many registers a known instruction writes, whose result does not matter.
    fn opaque_width(self) -> Option<Register> {
        Some(match self.operation() {
            // Comparisons and logic on predicates
            0x004 | 0x00b | 0x00c | 0x01c | 0x02a | 0x034 | 0x08c | 0x09c | 0x102 => 0,
            // NOP, barriers, fences and cache control
            0x118 | 0x11a | 0x11b | 0x11d | 0x18f | 0x192 | 0x1ab | 0x1af => 0,
            // Control flow
            0x141..=0x149 | 0x14d | 0x150 | 0x156 | 0x158 | 0x15c | 0x15d => 0,
            // Stores, reductions and LDGSTS
            0x185..=0x188 | 0x18e | 0x1a6 | 0x1ae => 0,
            // 32-bit integer arithmetic and logic
            0x003 | 0x006 | 0x00f | 0x011..=0x016 | 0x01a | 0x01b | 0x026 | 0x027 | 0x036 | 0x046 | 0x048 => 1,
            0x04a | 0x086 | 0x091 | 0x092 | 0x096 | 0x09a | 0x09b | 0x0bd..=0x0bf => 1,
            // Single and half precision, and conversions of up to 32 bits
            0x008..=0x00a | 0x020..=0x023 | 0x030..=0x033 | 0x035 | 0x03e | 0x045 | 0x100 | 0x101 | 0x104..=0x109 => 1,
            // S2R, B2R, BMOV, SHFL, MATCH, QSPC, S2UR, REDUX
            0x119 | 0x11c | 0x155 | 0x189 | 0x1a1 | 0x1aa | 0x1c3 | 0x1c4 => 1,
            // IMNMX
            0x017 if self.sm < 100 => 1,
            // CS2R, LEPC, double precision, and whatever else may have 64 bits
            0x005 | 0x007 | 0x017 | 0x028 | 0x029 | 0x02b | 0x085 | 0x087 | 0x110..=0x113 | 0x14e => 2,
            // Loads
            0x0b9 | 0x0bb | 0x180..=0x184 | 0x1ac => self.load_width(),
            // Atomics
            0x18a..=0x18d | 0x1a2 | 0x1a3 | 0x1a8 | 0x1a9 => {
                self.atomic_bytes().map_or(4, |bytes| bytes.div_ceil(4) as Register)
            }
            // IMMA, LDSM, HMMA
            0x037 | 0x03b | 0x03c => 4,
            _ => return None,
        })
    }
}
