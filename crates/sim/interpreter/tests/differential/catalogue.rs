//! Every form that is compared with a GPU.

use super::form::{Accuracy, Form};
use super::operands::Kind::{self, Angle, Few, Small};
use super::operands::bits;
use std::collections::HashSet;

const INTEGERS: &str = "u16|s16|u32|s32|u64|s64";
const WORDS: &str = "u32|s32|u64|s64";
const ROUNDINGS: &str = "rn|rz|rm|rp";
const TO_WHOLE: &str = "rni|rzi|rmi|rpi";
const ORDERS: &str = "eq|ne|lt|le|gt|ge";
const FLOAT_ORDERS: &str = "eq|ne|lt|le|gt|ge|equ|neu|ltu|leu|gtu|geu|num|nan";

/// Expands each `<x|y>` in a pattern, in every combination.
fn expand(pattern: &str) -> Vec<String> {
    let Some((before, rest)) = pattern.split_once('<') else { return vec![pattern.into()] };
    let (choices, after) = rest.split_once('>').unwrap();
    choices.split('|').flat_map(|choice| expand(&format!("{before}{choice}{after}"))).collect()
}

fn size(ty: &str) -> String {
    if ty == "pred" { "p".into() } else { bits(ty).max(16).to_string() }
}

#[derive(Default)]
struct Catalogue(Vec<Form>);

impl Catalogue {
    /// In the pattern, `/` stands for the bar between two results.
    fn code(&mut self, pattern: &str, inputs: &[Kind]) {
        let form =
            |code: String| Form { code: code.replace('/', "|"), inputs: inputs.into(), accuracy: Accuracy::Exact };
        self.0.extend(expand(pattern).into_iter().map(form));
    }

    /// Single instructions. In the signature, the result comes first, `T` is the opcode's last type, `S` the one before
    /// it, `W` twice as wide as `T`, and `n` a small number.
    fn plain(&mut self, opcodes: &str, signature: &str) {
        for opcode in expand(opcodes) {
            let words: Vec<_> = opcode.rsplit('.').collect();
            let types: Vec<_> = signature
                .split(' ')
                .map(|ty| match ty {
                    "T" => words[0].into(),
                    "S" => words[1].into(),
                    "W" => format!("b{}", 2 * bits(words[0])),
                    _ => String::from(ty),
                })
                .collect();
            let operands = ["r", "a", "b", "c", "d"]
                .iter()
                .zip(&types)
                .map(|(name, ty)| format!("{name}{}", size(if ty == "n" { "u32" } else { ty })));
            let inputs: Vec<_> = types[1..].iter().map(|ty| if ty == "n" { Small } else { Kind::of(ty) }).collect();
            self.code(&format!("{opcode} {}", operands.collect::<Vec<_>>().join(", ")), &inputs);
        }
    }

    fn with(&mut self, accuracy: Accuracy, add: impl FnOnce(&mut Self)) {
        let first = self.0.len();
        add(self);
        self.0[first..].iter_mut().for_each(|form| form.accuracy = accuracy);
    }
}

pub fn forms() -> Vec<Form> {
    let mut catalogue = Catalogue::default();
    for family in [
        integers,
        bit_fields,
        video,
        floats,
        approximations,
        halves,
        comparisons,
        conversions,
        memory,
        atomics,
        warps,
        blocks,
    ] {
        family(&mut catalogue);
    }
    let mut seen = HashSet::new();
    catalogue.0.retain(|form| seen.insert(form.code.clone()));
    catalogue.0
}

fn integers(c: &mut Catalogue) {
    c.plain(&format!("<add|sub|mul.lo|mul.hi|div|rem|min|max>.<{INTEGERS}>"), "T T T");
    c.plain("<add|min|max>.<u16x2|s16x2>", "T T T");
    c.plain("<min|max>.relu.<s32|s16x2>", "T T T");
    c.plain("<add|sub>.sat.s32", "T T T");
    c.plain(&format!("<mad.lo|mad.hi|sad>.<{INTEGERS}>"), "T T T T");
    c.plain("mul.wide.<u16|s16|u32|s32>", "W T T");
    c.plain("mad.wide.<u16|s16|u32|s32>", "W T T W");
    c.plain("<mad|mad24>.hi.sat.s32", "T T T T");
    c.plain("mul24.<lo|hi>.<u32|s32>", "T T T");
    c.plain("mad24.<lo|hi>.<u32|s32>", "T T T T");
    c.plain("<abs|neg>.<s16|s32|s64>", "T T");
    c.plain("<dp4a|dp2a.lo|dp2a.hi>.<u32|s32>.<u32|s32>", "T T T T");
    for n in [32, 64] {
        let inputs = [Kind::Integer(n); 4];
        for (start, next) in [("add", "addc"), ("sub", "subc"), ("add", "subc"), ("sub", "addc")] {
            c.code(&format!("{start}.cc.u{n} r{n}, a{n}, b{n}; {next}.u{n} s{n}, c{n}, d{n}"), &inputs);
            c.code(
                &format!("{start}.cc.s{n} t{n}, c{n}, d{n}; {next}.cc.s{n} r{n}, a{n}, b{n}; {next}.s{n} s{n}, 0, 0"),
                &inputs,
            );
        }
        c.code(&format!("mad.<lo|hi>.cc.<u|s>{n} r{n}, a{n}, b{n}, c{n}; addc.u{n} s{n}, 0, 0"), &inputs);
        c.code(&format!("add.cc.u{n} t{n}, c{n}, d{n}; madc.<lo|hi>.cc.<u|s>{n} r{n}, a{n}, b{n}, c{n}; madc.hi.u{n} s{n}, a{n}, d{n}, 0"), &inputs);
    }
    let inputs = [Kind::Integer(64); 3];
    c.code("mul.wide.<s32|u32> t64, a32, <4|-12>; add.s64 r64, b64, t64", &inputs);
    c.code("shl.b64 t64, a64, <0|3|63|64>; add.s64 r64, t64, b64", &inputs);
    c.code("add.s32 r32, a32, <-1|0x7fffffff|010|0b101|(3 + 4) * 2 - ~1>; add.s16 s16, b16, -3", &inputs);
}

fn bit_fields(c: &mut Catalogue) {
    c.plain("<and|or|xor>.<pred|b16|b32|b64>", "T T T");
    c.plain("<not|mov>.<pred|b16|b32|b64>", "T T");
    c.plain("cnot.<b16|b32|b64>", "T T");
    c.plain("<shl|shr>.<b16|b32|b64>", "T T n");
    c.plain(&format!("shr.<{INTEGERS}>"), "T T n");
    c.plain("shf.<l|r>.<clamp|wrap>.b32", "T T T n");
    c.plain("<popc|clz>.<b32|b64>", "u32 T");
    c.plain("brev.<b32|b64>", "T T");
    c.plain(&format!("bfind<|.shiftamt>.<{WORDS}>"), "u32 T");
    c.plain("szext.<clamp|wrap>.<u32|s32>", "T T n");
    c.plain("bmsk.<clamp|wrap>.b32", "T n n");
    c.plain("prmt.b32", "T T T T");
    let inputs = [Kind::Integer(64), Small, Small, Kind::Integer(64)];
    // PTX restricts these operands to a byte, and `fns` its base to a bit's position.
    let bytes = "and.b32 b32, b32, 255; and.b32 c32, c32, 255";
    for n in [32, 64] {
        c.code(&format!("{bytes}; bfe.<u|s>{n} r{n}, a{n}, b32, c32"), &inputs);
        c.code(&format!("{bytes}; bfi.b{n} r{n}, a{n}, d{n}, b32, c32"), &inputs);
    }
    c.code("and.b32 b32, b32, 31; and.b32 c32, c32, 31; sub.s32 c32, c32, 16; fns.b32 r32, a32, b32, c32", &inputs);
    let inputs = [Kind::Integer(64); 4];
    c.code("prmt.b32.<f4e|b4e|rc8|ecl|ecr|rc16> r32, a32, b32, c32", &inputs);
    c.code("lop3.b32 r32, a32, b32, c32, <0x00|0x1e|0x80|0x96|0xca|0xe8|0xfe>", &inputs);
    c.code("lop3.<and|or>.b32 r32/sp, a32, b32, c32, 0x80, dp", &inputs);
    c.code("mov.b32 r32, {a16, b16}; mov.b64 s64, {a32, b32}", &inputs);
    c.code("mov.b64 r64, {a16, b16, c16, d16}; mov.b64 {_, s32}, a64", &inputs);
    c.code("mov.b64 {t16, r16, u16, s16}, a64", &inputs);
    c.code(".reg .b8 w, x, y, z; mov.b32 {w, x, y, z}, a32; mov.b32 r32, {z, x, w, y}; cvt.s32.s8 s32, y", &inputs);
    c.code(".reg .b128 q, p; mov.b128 q, {a64, b64}; mov.b128 p, q; mov.b128 {s64, r64}, p", &inputs);
    c.code(".reg .v2 .b32 v; mov.v2.b32 v, {a32, b32}; sub.u32 r32, v.y, v.x", &inputs);
}

fn video(c: &mut Catalogue) {
    let inputs = [Kind::Integer(32); 3];
    let signs = "u32.u32.u32|s32.s32.s32|u32.s32.u32";
    c.code(&format!("<vadd|vsub|vavrg|vabsdiff|vmin|vmax><2|4>.<{signs}><|.sat|.add> r32, a32, b32, c32"), &inputs);
    c.code(&format!("vset<2|4>.<u32.u32|s32.s32>.<{ORDERS}> r32, a32, b32, c32"), &inputs);
    c.code(
        "vsub4.s32.s32.s32.sat r32.b20, a32.b0426, b32.b7711, c32; vmax2.u32.u32.u32.add s32.h1, a32.h21, b32.h03, c32",
        &inputs,
    );
    c.code("<vsub|vabsdiff|vmin|vmax>.<u32.u32.u32|s32.s32.s32><|.sat> r32, a32, b32", &inputs);
    c.code("vadd.<u32.u32.u32|s32.s32.s32|s32.s32.s32.sat> r32, a32, b32", &inputs);
    c.code("<vadd|vabsdiff|vmin|vmax>.s32.s32.u32.<add|min|max> r32, a32.b1, b32.h1, c32", &inputs);
    c.code("vadd.s32.s32.s32 r32.<b2|h0>, a32.h0, b32.b3, c32", &inputs);
    c.code(&format!("vset.s32.u32.<{ORDERS}> r32, a32, b32"), &inputs);
    c.code("<vshl|vshr>.<u32.u32|s32.s32>.u32.<clamp|wrap>.add r32, a32, b32, c32", &[inputs[0], Small, inputs[0]]);
}

fn floats(c: &mut Catalogue) {
    c.plain(&format!("<add|sub|mul>.<{ROUNDINGS}><|.ftz><|.sat>.f32"), "T T T");
    c.plain(&format!("fma.<{ROUNDINGS}><|.ftz><|.sat>.f32"), "T T T T");
    c.plain(&format!("div.<{ROUNDINGS}>.<f32|ftz.f32|f64>"), "T T T");
    c.plain(&format!("<rcp|sqrt>.<{ROUNDINGS}>.<f32|ftz.f32|f64>"), "T T");
    c.plain(&format!("<add|sub|mul>.<{ROUNDINGS}>.f64"), "T T T");
    c.plain(&format!("fma.<{ROUNDINGS}>.f64"), "T T T T");
    c.plain("mad.rn.<f32|f64>", "T T T T");
    c.plain("<add|sub|mul|min|max|copysign>.<f32|f64>", "T T T");
    c.plain("<min|max><|.ftz><|.NaN><|.xorsign.abs>.f32", "T T T");
    c.plain("<abs|neg>.<f32|ftz.f32|f64>", "T T");
    c.plain("testp.<finite|infinite|number|notanumber|normal|subnormal>.<f32|f64>", "pred T");
    // Results just below the least normal number show when `.ftz` looks at them.
    let (inputs, near) =
        ([Kind::Integer(32); 3], "and.b32 a32, a32, 7; and.b32 b32, b32, 7; and.b32 c32, c32, 0x80000000");
    let factors = format!("{near}; sub.u32 a32, 0x3f800000, a32; add.u32 b32, b32, 0x800000");
    c.code(&format!("{factors}; mul.<{ROUNDINGS}>.ftz.f32 r32, a32, b32"), &inputs);
    c.code(&format!("{factors}; fma.<{ROUNDINGS}>.ftz.f32 r32, a32, b32, c32"), &inputs);
    c.code(
        &format!(
            "{near}; sub.u32 a32, 0x1000003, a32; sub.u32 b32, 0x40000003, b32; div.<{ROUNDINGS}>.ftz.f32 r32, a32, b32"
        ),
        &inputs,
    );
    c.code(&format!("{near}; add.u32 a32, a32, 0x7e800000; rcp.<{ROUNDINGS}>.ftz.f32 r32, a32"), &inputs);
    c.code(&format!("sub.u64 a64, 0x3810000000000000, a64; cvt.<{ROUNDINGS}>.ftz.f32.f64 r32, a64"), &inputs);
    c.code("and.b16 a16, a16, 7; and.b16 b16, b16, 7; sub.u16 a16, 0x3c00, a16; add.u16 b16, b16, 0x400; mul.ftz.f16 r16, a16, b16", &inputs);
    c.code(
        "add.f32 r32, a32, <0f3fc00000|1.5e-3|-2.0>; mul.f64 s64, b64, 0d4008000000000000",
        &[Kind::of("f32"), Kind::of("f64")],
    );
}

/// Each bound is the manual's, plus a last place for the engine's own rounding.
fn approximations(c: &mut Catalogue) {
    let power = |exponent: f64| exponent.exp2();
    let (ulp, least) = (power(-23.0), power(-149.0));
    c.with(Accuracy::Within("f32", 3.0 * ulp, 2.0 * least), |c| {
        c.plain("div.<approx|full><|.ftz>.f32", "T T T");
        c.plain("<rcp|sqrt|rsqrt|ex2>.approx<|.ftz>.f32", "T T");
    });
    c.with(Accuracy::Within("f32", 3.0 * ulp, power(-22.0)), |c| c.plain("lg2.approx<|.ftz>.f32", "T T"));
    c.with(Accuracy::Within("f32", 0.0, power(-20.5)), |c| c.code("<sin|cos>.approx<|.ftz>.f32 r32, a32", &[Angle]));
    c.with(Accuracy::Within("f32", power(-11.0), 0.0), |c| c.plain("tanh.approx.f32", "T T"));
    c.with(Accuracy::Within("f64", power(-19.0), 0.0), |c| c.plain("<rcp|rsqrt>.approx.ftz.f64", "T T"));
    c.with(Accuracy::Within("f64", power(-51.0), 0.0), |c| c.plain("rsqrt.approx.f64", "T T"));
    for ty in ["f16", "f16x2"] {
        c.with(Accuracy::Within(ty, power(-9.9), power(-24.0)), |c| c.plain(&format!("ex2.approx.{ty}"), "T T"));
        c.with(Accuracy::Within(ty, 0.0, power(-10.987)), |c| c.plain(&format!("tanh.approx.{ty}"), "T T"));
    }
    for ty in ["bf16", "bf16x2"] {
        c.with(Accuracy::Within(ty, power(-7.0), 0.0), |c| c.plain(&format!("ex2.approx.ftz.{ty}"), "T T"));
        c.with(Accuracy::Within(ty, 0.0, power(-8.0)), |c| c.plain(&format!("tanh.approx.{ty}"), "T T"));
    }
}

fn halves(c: &mut Catalogue) {
    c.plain("<add|sub|mul>.rn<|.ftz><|.sat>.<f16|f16x2>", "T T T");
    c.plain("fma.rn<|.ftz><|.sat|.relu>.<f16|f16x2>", "T T T T");
    c.plain("<add|sub|mul>.rn.<bf16|bf16x2>", "T T T");
    c.plain("fma.rn<|.relu>.<bf16|bf16x2>", "T T T T");
    c.plain("<abs|neg>.<f16|f16x2|ftz.f16|ftz.f16x2|bf16|bf16x2>", "T T");
    c.plain("<min|max><|.ftz><|.NaN><|.xorsign.abs>.<f16|f16x2>", "T T T");
    c.plain("<min|max><|.NaN><|.xorsign.abs>.<bf16|bf16x2>", "T T T");
}

fn comparisons(c: &mut Catalogue) {
    c.plain(&format!("setp.<{ORDERS}>.<{INTEGERS}>"), "pred T T");
    c.plain("setp.<lo|ls|hi|hs>.<u16|u32|u64>", "pred T T");
    c.plain("setp.<eq|ne>.<b16|b32|b64>", "pred T T");
    c.plain(&format!("setp.<{FLOAT_ORDERS}>.<f32|ftz.f32|f64|f16|ftz.f16|bf16>"), "pred T T");
    c.plain("set.<lt|neu>.<u32|s32|f32|f16|bf16>.<f32|f64>", "S T T");
    c.plain("set.<lt|neu>.<u32|f16|bf16>.f16", "S T T");
    c.plain("set.ge.<u32|f32>.<s16|u32|s64>", "S T T");
    c.plain("set.ge.xor.<u32|f32>.<s16|u32|s64>", "S T T pred");
    c.plain("set.<eq|gtu>.<f16x2.f16x2|u32.f16x2|bf16x2.bf16x2|s32.bf16x2|u16.f16|s16.bf16>", "S T T");
    c.plain("selp.<b16|u32|f32|s64|f64>", "T T T pred");
    c.plain("slct.<b16|u32|f64>.<s32|f32>", "S S S T");
    c.plain("slct.ftz.u32.f32", "S S S T");
    for opcode in expand("setp.le.<and|or|xor>.<s32|f32|f16x2|bf16x2>") {
        let kind = Kind::of(opcode.rsplit('.').next().unwrap());
        c.code(&format!("{opcode} rp/sp, a32, b32, !cp"), &[kind, kind, Small]);
    }
}

fn conversions(c: &mut Catalogue) {
    let all = format!("u8|s8|{INTEGERS}");
    c.plain(&format!("cvt.<{all}>.<{all}>"), "S T");
    for (to, from) in all.split('|').flat_map(|to| all.split('|').map(move |from| (to, from))) {
        // `.sat` is an error where it could change nothing.
        let holds =
            if to[..1] == from[..1] { bits(to) >= bits(from) } else { to.starts_with('s') && bits(to) > bits(from) };
        if !holds {
            c.plain(&format!("cvt.sat.{to}.{from}"), "S T");
        }
    }
    c.code("cvt.<s8|u8|s16|u16>.<s32|u16> r32, a32; cvt.s32.s8 s64, b64", &[Kind::Integer(64); 2]);
    c.plain(&format!("cvt.<{ROUNDINGS}>.<f16|f32|f64>.<{all}>"), "S T");
    c.plain(&format!("cvt.<{ROUNDINGS}>.bf16.<{INTEGERS}>"), "S T");
    c.plain("cvt.rn.sat.<f16|f32|f64>.s32", "S T");
    c.plain(&format!("cvt.<{TO_WHOLE}>.<{all}>.<f16|f32|f64>"), "S T");
    c.plain(&format!("cvt.<{TO_WHOLE}>.<{INTEGERS}>.bf16"), "S T");
    c.plain(&format!("cvt.<{TO_WHOLE}>.ftz.<s32|u64>.f32"), "S T");
    c.plain(&format!("cvt.<{TO_WHOLE}>.<f16.f16|bf16.bf16|f32.f32|ftz.f32.f32|sat.f32.f32|f64.f64>"), "S T");
    c.plain("cvt<|.ftz><|.sat>.<f32.f32|f64.f32|f32.f16>", "S T");
    c.plain("cvt.<f64.f16|f32.bf16|ftz.f32.bf16|f64.bf16|sat.f64.f64|sat.f16.f16>", "S T");
    c.plain(&format!("cvt.<{ROUNDINGS}><|.ftz><|.sat>.<f32.f64|f16.f32>"), "S T");
    c.plain(&format!("cvt.<{ROUNDINGS}>.<f16.f64|bf16.f32|bf16.f64|bf16.f16|f16.bf16>"), "S T");
    c.plain("cvt.<rn|rz><|.relu><|.satfinite>.<f16|bf16>.f32", "S T");
    c.plain("cvt.<rn|rz><|.relu><|.satfinite>.<f16x2|bf16x2>.f32", "S T T");
    c.plain("cvt.<rna|rna.satfinite|rn|rz|rn.relu|rz.relu>.tf32.f32", "S T");
    c.plain("cvt.rn.satfinite<|.relu>.<e4m3x2|e5m2x2>.f32", "S T T");
    c.plain("cvt.rn.satfinite<|.relu>.<e4m3x2|e5m2x2>.f16x2", "S T");
    c.plain("cvt.rn<|.relu>.f16x2.<e4m3x2|e5m2x2>", "S T");
    c.plain("cvt.pack.sat.<u16|s16>.s32", "T T T");
    c.plain("cvt.pack.sat.<u8|s8|u4|s4|u2|s2>.s32.b32", "T T T T");
}

fn memory(c: &mut Catalogue) {
    let inputs = [Kind::Integer(64); 4];
    let generic = |space: &str, address: &str| {
        format!("cvt.u64.u32 u64, slot; mov.u64 t64, frame; cvta.{space}.u64 u64, {address}; ")
    };
    let places = [
        (String::new(), ".global", "cell"),
        (String::new(), ".shared", "slot"),
        (String::new(), ".local", "frame"),
        ("and.b64 u64, d64, 48; mov.u64 t64, frame; add.u64 u64, u64, t64; ".into(), ".local", "u64"),
        (generic("shared", "u64"), "", "u64"),
        (generic("local", "t64"), "", "u64"),
    ];
    for (setup, space, at) in places {
        let fill = format!("{setup}st{space}.v2.u64 [{at}], {{a64, b64}}");
        c.code(&format!("{fill}; ld{space}.<u8|s8|u16|s16|s32> r64, [{at}+4]; ld{space}.s8 s16, [{at}+11]"), &inputs);
        c.code(
            &format!("{fill}; @cp st{space}.<u8|u16|u32> [{at}+12], c64; ld{space}.v2.u64 {{r64, s64}}, [{at}]"),
            &inputs,
        );
        c.code(&format!("{fill}; ld{space}.v4.<s8|u16|b32> {{t32, r32, u32, s32}}, [{at}]"), &inputs);
        c.code(&format!("{fill}; st{space}.<v4.u8|v4.u16> [{at}+8], {{c16, d16, a16, 7}}; ld{space}.v2.u32 {{r32, s32}}, [{at}+8]"), &inputs);
    }
    c.code("st.shared.u32 [slot], a32; bar.sync 0; and.b32 t32, b32, <0|48|112|2032>; mov.u32 u32, slots; add.u32 t32, t32, u32; ld.volatile.shared.u32 r32, [t32]", &inputs);
    c.code(
        ".reg .b128 q; ld.global.b128 q, [in+16]; st.shared.b128 [slot], q; ld.shared.v2.u64 {s64, r64}, [slot]",
        &inputs,
    );
    c.code("<ld.global.nc|ld.relaxed.gpu|ld.acquire.sys.global|ld.global.cv|ld.global.L1::no_allocate.L2::128B>.u32 r32, [in+12]", &inputs);
    let stage = "st.shared.v2.u64 [slot], {c64, d64}";
    let collect = "cp.async.wait_all; ld.shared.v2.u64 {r64, s64}, [slot]";
    c.code(&format!("{stage}; cp.async.ca.shared.global [slot], [in], <4|8|16|8, dp>; {collect}"), &inputs);
    c.code(
        &format!("{stage}; and.b32 t32, d32, 15; cp.async.cg.shared.global [slot], [in], 16, t32; {collect}"),
        &inputs,
    );
    c.code("stacksave.u64 t64; and.b64 u64, a64, 56; add.u64 u64, u64, 8; alloca.u64 u64, u64, 16; st.local.u64 [u64], b64; ld.local.u32 r32, [u64+4]; stackrestore.u64 t64", &inputs);
    c.code("cvt.u64.u32 t64, slot; cvta.shared.u64 t64, t64; mov.u64 u64, frame; cvta.local.u64 u64, u64; selp.b64 t64, t64, u64, ap; selp.b64 t64, t64, cell, bp; isspacep.<global|shared|local|const> rp, t64", &inputs);
}

fn atomics(c: &mut Catalogue) {
    let operations = "add.<u32|s32|u64|f32|f64> <min|max>.<u32|s32|u64|s64> <and|or|xor|exch>.<b32|b64> <inc|dec>.u32 add.noftz.<f16|f16x2|bf16|bf16x2> cas.<b16|b32|b64>";
    for (space, at) in [("global", "cell"), ("shared", "slot")] {
        for operation in operations.split(' ').flat_map(expand) {
            let ty = operation.rsplit('.').next().unwrap();
            // Given an operand that was cut from a 64-bit register, the recording driver's compiler loses its upper
            // half in these. They are tested below with one that is loaded.
            if space == "shared" && ty.ends_with("x2") {
                continue;
            }
            let (n, inputs) = (bits(ty), [Kind::of(ty); 3]);
            let swap = if operation.starts_with("cas") { format!(", c{n}") } else { String::new() };
            let around =
                |atomic: String| format!("st.{space}.u64 [{at}], a64; {atomic}; ld.volatile.{space}.u64 s64, [{at}]");
            c.code(&around(format!("atom.{space}.{operation} r{n}, [{at}], b{n}{swap}")), &inputs);
            if !operation.starts_with("cas") && !operation.starts_with("exch") {
                c.code(&around(format!("red.{space}.{operation} [{at}], b{n}")), &inputs);
            }
        }
    }
    for (register, add) in [("f16x2", "add.noftz.f16x2"), ("b32", "add.noftz.bf16x2")] {
        let load = format!(".reg .{register} x; ld.volatile.global.b32 x, [in+8]; st.shared.u64 [slot], a64");
        c.code(
            &format!("{load}; atom.shared.{add} r32, [slot], x; ld.volatile.shared.u64 s64, [slot]"),
            &[Kind::of(&add[10..]); 3],
        );
    }
    let generic = "cvt.u64.u32 t64, slot; cvta.shared.u64 t64, t64; selp.b64 t64, t64, cell, cp";
    c.code(
        &format!("{generic}; st.u64 [t64], a64; atom.add.f32 r32, [t64], b32; ld.volatile.u64 s64, [t64]"),
        &[Kind::of("f32"); 3],
    );
    let fill = "st.global.v2.u64 [cell], {a64, b64}";
    c.code(
        &format!(
            "{fill}; atom.global.add.v2.f32 {{r32, t32}}, [cell], {{b32, c32}}; ld.volatile.global.u64 s64, [cell]"
        ),
        &[Kind::of("f32"); 3],
    );
    for ty in ["f16x2", "bf16x2"] {
        c.code(&format!("{fill}; red.global.<add|min|max>.noftz.v2.{ty} [cell], {{b32, c32}}; ld.volatile.global.u64 s64, [cell]"), &[Kind::of(ty); 3]);
    }
    let quads = ".reg .b128 x, y, z; mov.b128 x, {a64, c64}; mov.b128 y, {d64, 9}";
    c.code(&format!("{quads}; {fill}; atom.global.<exch.b128 z, [cell], y|cas.b128 z, [cell], x, y>; mov.b128 {{t64, r64}}, z; ld.volatile.global.u64 s64, [cell+8]"), &[Few; 4]);
    // A block's threads contend for eight words, with operations whose order does not matter.
    let word = "st.shared.u32 [slot], 0; bar.sync 0; and.b32 t32, b32, 112; mov.u32 u32, slots; add.u32 t32, t32, u32";
    c.code(
        &format!("{word}; red.shared.<add.u32|max.s32|xor.b32> [t32], a32; bar.sync 0; ld.shared.u32 r32, [t32]"),
        &[Kind::Integer(32); 2],
    );
    let word = "st.global.u32 [cell], 0; bar.sync 0; and.b32 t32, b32, 7; sub.s32 t32, t32, thread; mad.wide.s32 t64, t32, 16, cell";
    c.code(
        &format!(
            "{word}; red.global.<add.u32|min.s32|or.b32> [t64], a32; bar.sync 0; ld.global.u32 r32, [t64]; bar.sync 0"
        ),
        &[Kind::Integer(32); 2],
    );
}

fn warps(c: &mut Catalogue) {
    let inputs = [Kind::Integer(32), Small, Kind::Integer(32), Few];
    let mut add = |pattern: &str| c.code(pattern, &inputs);
    add("shfl.sync.<up|down|bfly|idx>.b32 r32/sp, a32, b32, <0|31|0x1800|0x181f|0x1007|c32>, -1");
    add("shfl.sync.<up|down|bfly|idx>.b32 r32, a32, 3, 31, -1");
    // With the whole warp, with two groups at once, and with only the lanes that a branch lets through.
    let groups = [
        "mov.b32 u32, -1; setp.eq.u32 tp, 0, 0",
        "setp.lt.u32 tp, lane, 12; selp.b32 u32, 0xfff, 0xfffff000, tp; setp.eq.u32 tp, 0, 0",
        "vote.sync.ballot.b32 u32, cp, -1; mov.pred tp, cp",
    ];
    for group in groups {
        add(&format!("{group}; @tp vote.sync.<all|any|uni>.pred rp, <dp|!dp|cp>, u32"));
        add(&format!("{group}; @tp vote.sync.ballot.b32 r32, ap, u32"));
        add(&format!("{group}; @tp match.any.sync.<b32 r32, d32|b64 r32, d64>, u32"));
        add(&format!("{group}; @tp match.all.sync.<b32 r32/sp, b32|b64 r32/sp, b64>, u32"));
        add(&format!(
            "{group}; @tp redux.sync.<add.u32|add.s32|min.u32|min.s32|max.u32|max.s32|and.b32|or.b32|xor.b32> r32, a32, u32"
        ));
        add(&format!("{group}; bfind.u32 t32, u32; @tp shfl.sync.idx.b32 r32, a32, t32, 31, u32"));
    }
    add("elect.sync r32/sp, -1");
    add("activemask.b32 r32");
    add(
        "@cp bra other; shfl.sync.bfly.b32 r32, a32, 1, 31, -1; bra done; other: add.u32 t32, a32, 5; shfl.sync.bfly.b32 s32, t32, 2, 31, -1; done: bar.warp.sync -1",
    );
    add(
        "mov.u32 r32, <%lanemask_eq|%lanemask_lt|%lanemask_le|%lanemask_gt|%lanemask_ge|%ntid.x|%ntid.z|%nctaid.x|%ctaid.y|%dynamic_smem_size|%cluster_nctarank|%clusterid.x|WARP_SZ>",
    );
    add(
        "rem.u32 t32, a32, 3; table: .branchtargets zero, one, two; brx.idx t32, table; zero: add.u32 r32, r32, 1; one: add.u32 r32, r32, 10; two: add.u32 r32, r32, 100",
    );
}

fn blocks(c: &mut Catalogue) {
    let inputs = [Kind::Integer(32), Small];
    c.code("<bar|barrier>.red.popc.u32 r32, 1, <ap|!bp>", &inputs);
    c.code("bar.red.<and|or>.pred rp, 0, <ap|bp>", &inputs);
    c.code("shr.u32 t32, thread, 6; add.u32 t32, t32, 1; barrier.red.popc.u32 r32, t32, 64, ap", &inputs);
    c.code("st.shared.u32 [slot], a32; setp.lt.u32 tp, thread, 64; @tp bar.arrive 3, 128; @!tp bar.sync 3, 128; @!tp ld.shared.u32 r32, [slot+-1024]", &inputs);
    let start =
        "setp.eq.u32 tp, thread, 0; @tp mbarrier.init.shared.b64 [slots+8], 128; bar.sync 0; st.shared.u32 [slot], a32";
    let finish = "@!tp bra again; mov.u32 t32, slots; ld.shared.u32 r32, [t32+2032]";
    c.code(&format!("{start}; mbarrier.arrive.shared.b64 t64, [slots+8]; again: mbarrier.<test_wait|try_wait>.shared.b64 tp, [slots+8], t64; {finish}"), &inputs);
    c.code(&format!("{start}; @tp mbarrier.arrive.shared.b64 _, [slots+8]; @!tp mbarrier.<arrive|arrive_drop>.shared.b64 _, [slots+8]; again: mbarrier.try_wait.parity.shared.b64 tp, [slots+8], 0; {finish}"), &inputs);
    let copy = "@tp mbarrier.arrive.expect_tx.shared.b64 _, [full], 2048; @tp cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [slots], [in], 2048, [full]";
    let start = ".shared .align 8 .b64 full; setp.eq.u32 tp, thread, 0; @tp mbarrier.init.shared.b64 [full], 1; fence.proxy.async; bar.sync 0";
    c.code(&format!("{start}; {copy}; again: mbarrier.try_wait.parity.shared.b64 tp, [full], 0; @!tp bra again; ld.shared.v2.u64 {{r64, s64}}, [slot]"), &inputs);
    let own = "mbarrier.init.shared.b64 [slot], 5; mbarrier.arrive.noComplete.shared.b64 t64, [slot], 2";
    c.code(&format!("{own}; mbarrier.arrive.noComplete.shared.b64 t64, [slot], 1; mbarrier.pending_count.b64 r32, t64; mbarrier.test_wait.parity.shared.b64 sp, [slot], <0|1>"), &inputs);
}
