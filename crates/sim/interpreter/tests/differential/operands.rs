//! The operands that each form is run on: every pair of edge values, and then seeded random ones.

pub const CASES: usize = 2048;

/// Each case has this many 64-bit inputs, of which a form uses the low bits of some.
pub const INPUTS: usize = 4;

const EDGES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Integer(u32),
    /// A shift, a position or a length.
    Small,
    /// Few distinct values, so that lanes often agree.
    Few,
    /// The widths of the exponent and the fraction.
    Float(u32, u32),
    /// Two 16-bit values, each of the kind for that type.
    Pair(&'static str),
    /// An `f32` from -π to π.
    Angle,
}

impl Kind {
    pub fn of(ty: &str) -> Self {
        match ty {
            "f16" => Self::Float(5, 10),
            "bf16" => Self::Float(8, 7),
            "f32" => Self::Float(8, 23),
            "f64" => Self::Float(11, 52),
            "f16x2" => Self::Pair("f16"),
            "bf16x2" => Self::Pair("bf16"),
            "u16x2" | "s16x2" => Self::Pair("u16"),
            "pred" => Self::Integer(32),
            _ => Self::Integer(bits(ty)),
        }
    }

    fn edge(self, index: usize) -> u64 {
        match self {
            Self::Integer(bits) => {
                let (all, top) = (u64::MAX >> (64 - bits), 1u64 << (bits - 1));
                let half = 1 << (bits / 2);
                let values: [u64; EDGES / 2] = [
                    0,
                    1,
                    2,
                    7,
                    0x7f,
                    0x80,
                    0xff,
                    0x7fff,
                    0x8000,
                    0x80_0000,
                    0x100_0001,
                    half,
                    half - 1,
                    top - 1,
                    top - 2,
                    all / 3,
                ];
                (if index.is_multiple_of(2) { values[index / 2] } else { !values[index / 2] }) & all
            }
            Self::Small => [
                0,
                1,
                2,
                3,
                4,
                5,
                7,
                8,
                9,
                15,
                16,
                17,
                23,
                24,
                30,
                31,
                32,
                33,
                40,
                48,
                62,
                63,
                64,
                65,
                127,
                255,
                256,
                257,
                0x1_0003,
                0x8000_0000,
                0xffff_fffe,
                0xffff_ffff,
            ][index],
            Self::Float(exponent, fraction) => {
                let (unit, one) = (1u64 << fraction, ((1u64 << (exponent - 1)) - 1) << fraction);
                let infinity = ((1 << exponent) - 1) * unit;
                let power = |power: u64| (one + power * unit).min(infinity - unit);
                let values: [u64; EDGES / 2] = [
                    0,
                    1,
                    unit - 1,
                    unit,
                    one - unit,
                    one - 1,
                    one,
                    one + 1,
                    one + unit / 2,
                    power(1) + unit / 4,
                    power(31),
                    power(63),
                    infinity - 1,
                    infinity,
                    infinity + 5,
                    infinity + unit / 2 + 0x12,
                ];
                values[index / 2] | (index as u64 % 2) << (exponent + fraction)
            }
            Self::Pair(ty) => Self::of(ty).edge(index) | Self::of(ty).edge((index * 7 + 3) % EDGES) << 16,
            Self::Few | Self::Angle => self.random(&mut Random(index as u64)),
        }
    }

    fn random(self, random: &mut Random) -> u64 {
        match self {
            Self::Integer(bits) => {
                let value = random.next() >> (64 - bits);
                let value = [value, value >> random.below(bits.into()), !(value >> random.below(bits.into()))]
                    [random.below(3) as usize];
                value & u64::MAX >> (64 - bits)
            }
            Self::Small => random.below(70),
            Self::Few => random.below(3) << (32 * random.below(2)),
            Self::Float(exponent, fraction) => {
                let (bias, top) = ((1i64 << (exponent - 1)) - 1, (1i64 << exponent) - 2);
                // Most are near 1, where sums cancel, or near the limits of the narrower types.
                let (centre, spread) =
                    [(0, 2), (0, 9), (0, 26), (32, 34), (-135, 18), (-bias, 3), (0, bias)][random.below(7) as usize];
                let field = (bias + centre + random.below(2 * spread as u64 + 1) as i64 - spread).clamp(0, top) as u64;
                // Clearing low bits makes ties.
                let cleared = random.below(2) * random.below(fraction.into());
                (random.below(2) << exponent | field) << fraction | random.below(1 << fraction) >> cleared << cleared
            }
            Self::Pair(ty) => Self::of(ty).random(random) | Self::of(ty).random(random) << 16,
            Self::Angle => ((random.below(2001) as f32 / 1000.0 - 1.0) * std::f32::consts::PI).to_bits().into(),
        }
    }
}

pub fn bits(ty: &str) -> u32 {
    match ty {
        "pred" => 1,
        "e4m3x2" | "e5m2x2" => 16,
        _ if ty.ends_with("x2") => 32,
        _ => ty.trim_start_matches(char::is_alphabetic).parse().unwrap(),
    }
}

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.next() % limit
    }
}

/// [`INPUTS`] values for each case. A form with one input spends no cases on pairs.
pub fn operands(kinds: &[Kind]) -> Vec<u64> {
    let mut random = Random(2026);
    let edge_cases = if kinds.len() == 1 { EDGES } else { EDGES * EDGES };
    let value = |index: usize| match (index / INPUTS, index % INPUTS, kinds.get(index % INPUTS)) {
        (_, _, None) => 0,
        (case, _, Some(kind)) if case >= edge_cases => kind.random(&mut random),
        (case, 0, Some(kind)) => kind.edge(case % EDGES),
        (case, 1, Some(kind)) => kind.edge(case / EDGES),
        (_, _, Some(kind)) => kind.edge(random.below(EDGES as u64) as usize),
    };
    (0..CASES * INPUTS).map(value).collect()
}
