//! Exact arithmetic with one final rounding, in any mode and to any format. The processor does only round-to-nearest.

/// In the order of `.rn`, `.rz`, `.rm`, `.rp` and `.rna`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    Zero,
    Down,
    Up,
    NearestAway,
}

impl Rounding {
    /// From the low three bits.
    pub fn of(mode: u32) -> Self {
        [Self::Nearest, Self::Zero, Self::Down, Self::Up, Self::NearestAway][(mode as usize & 7).min(4)]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    pub exponent_bits: u32,
    pub fraction_bits: u32,
}

pub const F64: Format = Format { exponent_bits: 11, fraction_bits: 52 };
pub const F32: Format = Format { exponent_bits: 8, fraction_bits: 23 };
pub const TF32: Format = Format { exponent_bits: 8, fraction_bits: 10 };
pub const BF16: Format = Format { exponent_bits: 8, fraction_bits: 7 };
pub const F16: Format = Format { exponent_bits: 5, fraction_bits: 10 };
pub const E5M2: Format = Format { exponent_bits: 5, fraction_bits: 2 };
/// It has no infinity, and its top exponent holds numbers too: all ones alone is NaN.
pub const E4M3: Format = Format { exponent_bits: 4, fraction_bits: 3 };

/// `mantissa` times two to the `exponent`. An inexact value has its lowest bit set, far below any that is kept.
#[derive(Clone, Copy)]
pub struct Exact {
    pub negative: bool,
    pub mantissa: u128,
    pub exponent: i32,
}

impl Format {
    pub fn sign(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// The first pattern past the largest finite number.
    pub fn infinity(self) -> u64 {
        if self == E4M3 { 0x7f } else { self.sign() - (1 << self.fraction_bits) }
    }

    /// The exponent of a subnormal's last bit.
    fn least_exponent(self) -> i32 {
        2 - (1 << (self.exponent_bits - 1)) - self.fraction_bits as i32
    }

    /// A NaN gives some NaN.
    pub fn widen(self, bits: u64) -> f64 {
        let magnitude = match bits & (self.sign() - 1) {
            finite if finite < self.infinity() => f64::from_bits(self.split(finite).round(F64, Rounding::Nearest)),
            infinite if infinite == self.infinity() && self != E4M3 => f64::INFINITY,
            _ => f64::NAN,
        };
        if bits & self.sign() == 0 { magnitude } else { -magnitude }
    }

    /// A NaN gives all ones without the sign, as most GPU instructions do.
    pub fn narrow(self, value: f64, rounding: Rounding) -> u64 {
        match value {
            _ if value.is_nan() => self.sign() - 1,
            f64::INFINITY => self.infinity(),
            f64::NEG_INFINITY => self.sign() | self.infinity(),
            _ => Exact::of(value).round(self, rounding),
        }
    }

    fn split(self, bits: u64) -> Exact {
        let field = (bits & (self.sign() - 1)) >> self.fraction_bits;
        let mantissa = bits & ((1 << self.fraction_bits) - 1) | u64::from(field != 0) << self.fraction_bits;
        let exponent = self.least_exponent() + field.max(1) as i32 - 1;
        Exact { negative: bits & self.sign() != 0, mantissa: mantissa.into(), exponent }
    }
}

impl Exact {
    fn of(finite: f64) -> Self {
        F64.split(finite.to_bits())
    }

    /// Moves the leading one of a mantissa that is not zero up to bit `top`.
    fn normalised(self, top: u32) -> Self {
        let shift = top - self.mantissa.ilog2();
        Self { mantissa: self.mantissa << shift, exponent: self.exponent - shift as i32, ..self }
    }

    pub fn round(self, format: Format, rounding: Rounding) -> u64 {
        let sign = if self.negative { format.sign() } else { 0 };
        if self.mantissa == 0 {
            return sign;
        }
        let leading = self.exponent + self.mantissa.ilog2() as i32;
        let last = (leading - format.fraction_bits as i32).max(format.least_exponent());
        // Two more bits are kept: the half, and whether anything is below it.
        let extended = match last - 2 - self.exponent {
            excess @ 0.. => shift_sticky(self.mantissa, excess as u32),
            room => self.mantissa << -room,
        } as u64;
        let outward = rounding == if self.negative { Rounding::Down } else { Rounding::Up };
        let increment = match rounding {
            Rounding::Nearest => 1 + (extended >> 2 & 1),
            Rounding::NearestAway => 2,
            _ => 3 * u64::from(outward),
        };
        let field = ((last - format.least_exponent()) as u64).min(1 << format.exponent_bits);
        let magnitude = (field << format.fraction_bits) + ((extended + increment) >> 2);
        let stays_finite = !outward && !matches!(rounding, Rounding::Nearest | Rounding::NearestAway);
        sign | magnitude.min(format.infinity() - u64::from(stays_finite))
    }
}

fn shift_sticky(value: u128, shift: u32) -> u128 {
    let kept = value.unbounded_shr(shift);
    kept | u128::from(kept.unbounded_shl(shift) != value)
}

pub fn fma(a: f64, b: f64, c: f64, format: Format, rounding: Rounding) -> u64 {
    if !(a.is_finite() && b.is_finite() && c.is_finite()) {
        return format.narrow(a.mul_add(b, c), rounding);
    }
    let (a, b, addend) = (Exact::of(a), Exact::of(b), Exact::of(c));
    let product = Exact {
        negative: a.negative != b.negative,
        mantissa: a.mantissa * b.mantissa,
        exponent: a.exponent + b.exponent,
    };
    let mut sum = match (product.mantissa, addend.mantissa) {
        (0, _) => addend,
        (_, 0) => product,
        _ => {
            let (x, y) = (product.normalised(125), addend.normalised(125));
            let (large, small) = if (x.exponent, x.mantissa) >= (y.exponent, y.mantissa) { (x, y) } else { (y, x) };
            let aligned = shift_sticky(small.mantissa, (large.exponent - small.exponent) as u32);
            let same = large.negative == small.negative;
            Exact { mantissa: if same { large.mantissa + aligned } else { large.mantissa - aligned }, ..large }
        }
    };
    if sum.mantissa == 0 && product.negative != addend.negative {
        sum.negative = rounding == Rounding::Down;
    }
    sum.round(format, rounding)
}

pub fn divide(a: f64, b: f64, format: Format, rounding: Rounding) -> u64 {
    if a == 0.0 || b == 0.0 || !a.is_finite() || !b.is_finite() {
        return format.narrow(a / b, rounding);
    }
    let (a, b) = (Exact::of(a).normalised(126), Exact::of(b).normalised(52));
    let mantissa = (a.mantissa / b.mantissa) | u128::from(a.mantissa % b.mantissa != 0);
    Exact { negative: a.negative != b.negative, mantissa, exponent: a.exponent - b.exponent }.round(format, rounding)
}

pub fn square_root(a: f64, format: Format, rounding: Rounding) -> u64 {
    if a <= 0.0 || !a.is_finite() {
        return format.narrow(a.sqrt(), rounding);
    }
    let a = Exact::of(a).normalised(124);
    let a = a.normalised(124 + (a.exponent & 1) as u32);
    let root = a.mantissa.isqrt();
    Exact { negative: false, mantissa: root | u128::from(root * root != a.mantissa), exponent: a.exponent / 2 }
        .round(format, rounding)
}
