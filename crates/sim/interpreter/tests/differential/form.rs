//! One form of an instruction, as a kernel, and how its answers are compared.

use super::operands::{self, CASES, Kind};
use crate::common::{Device, line};
use culprit_sim_interpreter::Vectors;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::Duration;

pub const THREADS: u32 = 128;
const PATIENCE: Duration = Duration::from_secs(20);

/// Each case gives this many 64-bit answers.
pub const OUTPUTS: usize = 2;

pub struct Form {
    /// PTX that reads `a`, `b`, `c` and `d` and writes `r` and `s`. Each comes in the sizes `16`, `32` and `64`, and as
    /// a predicate `p`. `cell` and `slot` are the addresses of 16 global and 16 shared bytes of the thread's own.
    pub code: String,
    pub inputs: Vec<Kind>,
    pub accuracy: Accuracy,
}

#[derive(Clone, Copy)]
pub enum Accuracy {
    Exact,
    /// The manual allows an error in results of this type: relative, plus absolute.
    Within(&'static str, f64, f64),
}

const PROLOGUE: &str = "
    .reg .b64 a64, b64, c64, d64, r64, s64, t64, u64, cell, in, out;
    .reg .b32 a32, b32, c32, d32, r32, s32, t32, u32, slot, lane, thread;
    .reg .b16 a16, b16, c16, d16, r16, s16, t16, u16;
    .reg .pred ap, bp, cp, dp, rp, sp, tp;
    .shared .align 16 .b8 slots[2048];
    .local .align 16 .b8 frame[64];
    mov.u32 thread, %tid.x;
    mov.u32 lane, %laneid;
    mov.u32 slot, slots;
    mad.lo.u32 slot, thread, 16, slot;
    mov.u32 t32, %ctaid.x;
    mad.lo.u32 t32, t32, 128, thread;
    ld.param.u64 in, [inputs];
    ld.param.u64 out, [outputs];
    mad.wide.u32 in, t32, 32, in;
    mad.wide.u32 cell, t32, 16, out;
    ld.global.v2.u64 {a64, b64}, [in];
    ld.global.v2.u64 {c64, d64}, [in+16];
";

/// The operands are short for a table's sake, and this makes them registers.
fn registers(code: &str) -> String {
    let mut output = String::new();
    for piece in code.split_inclusive(|letter: char| !letter.is_alphanumeric() && !"._:%".contains(letter)) {
        let word = piece.split(|letter: char| !letter.is_alphanumeric()).next().unwrap_or("");
        if word.starts_with(['a', 'b', 'c', 'd', 'r', 's', 't', 'u'])
            && matches!(&word[1..], "16" | "32" | "64" | "p")
            && !piece.starts_with("cp.")
        {
            output.push('%');
        }
        output.push_str(piece);
    }
    output
}

impl Form {
    pub fn ptx(&self, name: &str) -> String {
        let mut body = String::from(PROLOGUE);
        for v in ["a", "b", "c", "d"] {
            body += &format!(
                "cvt.u32.u64 {v}32, {v}64; cvt.u16.u64 {v}16, {v}64; and.b32 t32, {v}32, 1; setp.ne.u32 {v}p, t32, 0;\n"
            );
        }
        for v in ["r", "s"] {
            body += &format!("mov.b64 {v}64, 0; mov.b32 {v}32, 0; mov.b16 {v}16, 0; setp.ne.u32 {v}p, 0, 0;\n");
        }
        body += &format!("{{ {}; }}\n", self.code);
        for v in ["r", "s"] {
            body += &format!(
                "cvt.u64.u32 t64, {v}32; xor.b64 {v}64, {v}64, t64; cvt.u64.u16 t64, {v}16; xor.b64 {v}64, {v}64, t64;\n"
            );
            body += &format!("selp.b64 t64, 1, 0, {v}p; xor.b64 {v}64, {v}64, t64;\n");
        }
        body += "st.global.v2.u64 [cell], {r64, s64};";
        format!(".visible .entry {name}(.param .u64 inputs, .param .u64 outputs)\n{{{}\nret;\n}}\n", registers(&body))
    }

    pub fn module(&self) -> String {
        format!("{HEADER}{}", self.ptx("form"))
    }

    pub fn operands(&self) -> Vec<u64> {
        operands::operands(&self.inputs)
    }

    pub fn simulate(&self, vectors: Vectors) -> Result<Vec<u64>, String> {
        self.simulate_as(&self.module(), "form", vectors)
    }

    /// Runs its operands through a kernel that should do the same.
    pub fn simulate_as(&self, ptx: &str, kernel: &str, vectors: Vectors) -> Result<Vec<u64>, String> {
        let device = Device::default();
        let mut module = device.load(&[ptx]);
        module.limit_vectors(vectors);
        let (inputs, outputs) = (device.upload(&self.operands()), device.zeroed(8 * OUTPUTS * CASES));
        let outcome = std::thread::scope(|scope| {
            // A loop that was lifted wrongly may never end.
            let ((_running, ended), cancel) = (mpsc::channel::<()>(), &device.cancel);
            scope.spawn(move || {
                cancel.store(ended.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout), Relaxed)
            });
            device.run(&module, kernel, line(CASES as u32 / THREADS, THREADS), &[inputs, outputs])
        });
        outcome.map(|()| device.read(outputs, OUTPUTS * CASES)).map_err(|stop| format!("{stop:?}"))
    }

    /// What the recording keeps of a form's answers: a hash, or the first cases' values if they are approximate.
    pub fn digest(&self, answers: &[u64]) -> Vec<u64> {
        if let Accuracy::Within(..) = self.accuracy {
            let step = if self.inputs.len() == 1 { 1 } else { 3 };
            return answers.iter().step_by(OUTPUTS * step).take(640).copied().collect();
        }
        let mix = |hash: u64, &answer: &u64| (hash.rotate_left(23) ^ answer).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        vec![answers.iter().fold(1, mix)]
    }

    pub fn digests_agree(&self, ours: &[u64], theirs: &[u64]) -> bool {
        match self.accuracy {
            Accuracy::Within(..) => {
                ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(&a, &b)| self.agree(a, b))
            }
            _ => ours == theirs,
        }
    }

    pub fn agree(&self, ours: u64, theirs: u64) -> bool {
        let Accuracy::Within(ty, relative, absolute) = self.accuracy else {
            return ours == theirs;
        };
        numbers(ty, ours).into_iter().zip(numbers(ty, theirs)).all(|(ours, theirs)| {
            let close = theirs.is_finite() && (ours - theirs).abs() <= relative * theirs.abs() + absolute;
            close || ours == theirs || ours.is_nan() && theirs.is_nan()
        })
    }
}

pub const HEADER: &str = ".version 8.7\n.target sm_90\n.address_size 64\n";

fn numbers(ty: &str, bits: u64) -> Vec<f64> {
    match Kind::of(ty) {
        Kind::Pair(half) => [numbers(half, bits & 0xffff), numbers(half, bits >> 16)].concat(),
        Kind::Float(5, _) => {
            let (field, fraction) = (bits >> 10 & 31, (bits & 1023) as f64);
            let magnitude = match field {
                0 => fraction * 2f64.powi(-24),
                31 if fraction == 0.0 => f64::INFINITY,
                31 => f64::NAN,
                _ => (1024.0 + fraction) * 2f64.powi(field as i32 - 25),
            };
            vec![if bits >> 15 & 1 == 1 { -magnitude } else { magnitude }]
        }
        Kind::Float(8, fraction) => vec![f32::from_bits((bits as u32) << (23 - fraction)).into()],
        _ => vec![f64::from_bits(bits)],
    }
}
