//! Conversions between types.

use crate::Result;
use crate::graph::{Type, Value};
use crate::machine::Machine;
use crate::syntax::Operand;

const FLOATS: [&str; 4] = ["F16", "BF16", "F32", "F64"];
const INTEGERS: [&str; 8] = ["U8", "S8", "U16", "S16", "U32", "S32", "U64", "S64"];

fn bits_of(ty: &str) -> u32 {
    ty.trim_start_matches(char::is_alphabetic).parse().unwrap_or(32)
}

/// A narrow integer fills its register.
fn register_for(ty: &str) -> Type {
    match (bits_of(ty), ty.contains('f')) {
        (64, _) => Type::B64,
        (16, true) => Type::B16,
        _ => Type::B32,
    }
}

impl<'a> Machine<'a> {
    fn type_among(&self, types: &[&str], usual: &str) -> String {
        self.take_any(types).unwrap_or(usual).to_lowercase()
    }

    /// A source of any type. A narrow integer is extended to a word.
    fn typed(&self, operand: &Operand<'a>, ty: &str) -> Result<Value> {
        match (bits_of(ty), ty.contains('f')) {
            (16, true) => self.half(operand, ty),
            (bits, true) => self.float(operand, bits == 64),
            (bits @ 32.., false) => self.sized(operand, bits == 64),
            (bits, false) => {
                let start = if (bits, operand.suffix) == (16, "H1") { 16 } else { self.byte_start(operand.suffix)? };
                self.require(start % bits == 0)?;
                Ok(self.field(self.bits(&Operand { suffix: "", ..operand.clone() })?, start, bits, ty.starts_with('s')))
            }
        }
    }

    pub(super) fn convert(&self, operands: &[Operand<'a>]) -> Result<()> {
        let [result, source] = operands else { return self.unknown() };
        let (float, integer) = (|| self.type_among(&FLOATS, "F32"), || self.type_among(&INTEGERS, "S32"));
        let to_whole = || self.choose(&[("TRUNC", ".rzi"), ("FLOOR", ".rmi"), ("CEIL", ".rpi")]).unwrap_or(".rni");
        let (to, from, how) = match self.general_name() {
            "F2F" => {
                let (to, from) = (float(), float());
                let is_exact = bits_of(&to) > bits_of(&from);
                (to, from, if is_exact { "" } else { self.rounding() })
            }
            "FRND" => {
                let ty = float();
                (ty.clone(), ty, to_whole())
            }
            "F2I" => {
                let (to, from) = (integer(), float());
                // A NaN becomes zero, but for 64 bits. PTX does just that.
                self.require(self.take("NTZ") == (bits_of(&to) < 64 && from != "f64"))?;
                (to, from, to_whole())
            }
            "I2I" if self.take("SAT") => (integer(), integer(), ".sat"),
            "I2I" => return self.unknown(),
            _ => (float(), integer(), self.rounding()),
        };
        let value = self.typed(source, &from)?;
        let from = if bits_of(&from) < 32 && !from.contains('f') { format!("{}32", &from[..1]) } else { from };
        let flush = if to == "f32" || from == "f32" { self.spell("FTZ", ".ftz") } else { "" };
        self.set(result, self.ptx(&format!("cvt{how}{flush}.{to}.{from}"), register_for(&to), &[value]))
    }

    pub(super) fn pack_floats(&self, operands: &[Operand<'a>]) -> Result<()> {
        let to = self.type_among(&["F16", "BF16", "TF32", "E4M3", "E5M2"], "F16");
        let from = self.type_among(&["F32", "F16", "E4M3", "E5M2"], "F32");
        let how =
            format!("{}{}{}", self.rounding(), self.spell("RELU", ".relu"), self.spell("SATFINITE", ".satfinite"));
        let float = |operand| self.float(operand, false);
        // The upper half of the result is the lower one of `rest`.
        let merge = |pair, rest| Ok(self.permuted(self.widen(pair), self.bits(rest)?, self.word(0x5410)));
        let layout =
            self.take_any(&["PACK_AB", "PACK_B", "PACK_AB_MERGE_C", "UNPACK_B", "UNPACK_B_MERGE_C", "MERGE_C"]);
        let value = match (layout.unwrap_or_default(), &*to, &*from, operands.get(1..).unwrap_or_default()) {
            ("PACK_AB", "f16" | "bf16", "f32", [high, low]) => {
                let one = |value| self.widen(self.ptx(&format!("cvt{how}.{to}.f32"), Type::B16, &[value]));
                let (high, low) = (float(high)?, float(low)?);
                match self.known(high) {
                    Some(0) => one(low),
                    _ if self.kernel.architecture.target < 80 => self.permuted(one(low), one(high), self.word(0x5410)),
                    _ => self.ptx(&format!("cvt{how}.{to}x2.f32"), Type::B32, &[high, low]),
                }
            }
            ("MERGE_C", "f16" | "bf16", "f32", [only, rest]) if rest.is_zero() => {
                self.ptx(&format!("cvt{how}.{to}.f32"), Type::B16, &[float(only)?])
            }
            ("PACK_B", "tf32", "f32", [only]) => self.ptx(&format!("cvt{how}.tf32.f32"), Type::B32, &[float(only)?]),
            ("PACK_AB_MERGE_C", "e4m3" | "e5m2", "f32", [high, low, rest]) => {
                merge(self.ptx(&format!("cvt{how}.{to}x2.f32"), Type::B16, &[float(high)?, float(low)?]), rest)?
            }
            ("UNPACK_B_MERGE_C", "e4m3" | "e5m2", "f16", [pair, rest]) => {
                merge(self.ptx(&format!("cvt{how}.{to}x2.f16x2"), Type::B16, &[self.bits(pair)?]), rest)?
            }
            ("UNPACK_B", "f16", "e4m3" | "e5m2", [pair]) if !pair.is_negated && !pair.is_absolute => {
                self.ptx(&format!("cvt{how}.f16x2.{from}x2"), Type::B32, &[self.half(pair, "f16")?])
            }
            _ => return self.unknown(),
        };
        self.set(&operands[0], value)
    }

    pub(super) fn pack_integers(&self, operands: &[Operand<'a>]) -> Result<()> {
        let to = self.take_any(&["U8", "S8", "U4", "S4", "U2", "S2"]).map(str::to_lowercase);
        let (Some(to), [result, a, b, rest], true) = (to, operands, self.take("S32") && self.take("SAT")) else {
            return self.unknown();
        };
        let sources = [self.bits(a)?, self.bits(b)?, self.bits(rest)?];
        self.set(result, self.ptx(&format!("cvt.pack.sat.{to}.s32.b32"), Type::B32, &sources))
    }
}
