//! The tensor cores.

use crate::Result;
use crate::graph::{Type, Value};
use crate::machine::Machine;
use crate::syntax::Operand;
use std::ops::Range;

/// The machine's name for each shape, and its sizes.
const SHAPES: [(&str, [usize; 3]); 11] = [
    ("884", [8, 8, 4]),
    ("8x8x4", [8, 8, 4]),
    ("8816", [8, 8, 16]),
    ("8832", [8, 8, 32]),
    ("1684", [16, 8, 4]),
    ("1688", [16, 8, 8]),
    ("16816", [16, 8, 16]),
    ("16832", [16, 8, 32]),
    ("16864", [16, 8, 64]),
    ("16x8x4", [16, 8, 4]),
    ("16x8x8", [16, 8, 8]),
];

/// A vector of a text's arguments or results.
fn vector(sigil: char, range: Range<usize>) -> String {
    format!("{{{}}}", Vec::from_iter(range.map(|index| format!("{sigil}{index}"))).join(", "))
}

impl<'a> Machine<'a> {
    pub(super) fn matrix_product(&self, operands: &[Operand<'a>]) -> Result<()> {
        let (Some([m, n, k]), [result, a, b, c, sparsity @ ..]) = (self.choose(&SHAPES), operands) else {
            return self.unknown();
        };
        let integer = || self.choose(&[("S8", ("s8", 8)), ("U8", ("u8", 8)), ("S4", ("s4", 4)), ("U4", ("u4", 4))]);
        let (sum, factors) = match self.general_name() {
            "DMMA" => (("f64", 64), [("f64", 64); 2]),
            "IMMA" if let (Some(a), Some(b)) = (integer(), integer()) => (("s32", 32), [a, b]),
            "HMMA"
                if m == 16
                    && let Some(sum) = self.choose(&[("F32", ("f32", 32)), ("F16", ("f16", 16))]) =>
            {
                (sum, [self.choose(&[("BF16", ("bf16", 16)), ("TF32", ("tf32", 32))]).unwrap_or(("f16", 16)); 2])
            }
            _ => return self.unknown(),
        };
        // A sparse matrix has half of its elements, and a word that says which.
        let is_sparse = self.take("SP");
        self.require(sparsity.len() == if is_sparse { 2 } else { 0 })?;
        let ty = if sum.1 == 64 { Type::B64 } else { Type::B32 };
        let (mut arguments, mut vectors) = (Vec::<Value>::new(), Vec::new());
        for (operand, layout, bits) in [
            (a, "ROW", (m * k * factors[0].1) >> u8::from(is_sparse)),
            (b, "COL", k * n * factors[1].1),
            (c, "", m * n * sum.1),
        ] {
            self.require(["", layout].contains(&operand.suffix))?;
            let (words, first) =
                (self.words(&Operand { suffix: "", ..operand.clone() }, bits / 32 / 32)?, arguments.len());
            match ty {
                Type::B64 => {
                    arguments.extend(words.as_chunks().0.iter().map(|[low, high]| self.pack(*low, *high, true)))
                }
                _ => arguments.extend(words),
            }
            vectors.push(vector('$', first..arguments.len()));
        }
        if let [places, lanes] = sparsity {
            vectors.push(format!("${}, {}", arguments.len(), self.immediate(lanes)?));
            arguments.push(self.bits(places)?);
        }
        let sparse = if is_sparse { ".sp" } else { "" };
        let count = m * n * sum.1 / 32 / ty.bits() as usize;
        let types =
            format!("{}.{}.{}.{}.{}", self.spell("SAT", ".satfinite"), sum.0, factors[0].0, factors[1].0, sum.0);
        let text = format!(
            "mma{sparse}.sync.aligned.m{m}n{n}k{k}.row.col{types} {}, {}",
            vector('#', 0..count),
            vectors.join(", ")
        );
        let halves = |value| if ty == Type::B64 { vec![self.low(value), self.high(value)] } else { vec![value] };
        self.set_words(
            result,
            &Vec::from_iter(self.text(text, &arguments, &vec![ty; count]).into_iter().flat_map(halves)),
        )
    }

    pub(super) fn move_matrix(&self, operands: &[Operand<'a>]) -> Result<()> {
        let turn = self.choose(&[("M88", ""), ("MT88", ".trans")]).filter(|_| self.take("16"));
        let (Some(turn), [first, second]) = (turn, operands) else { return self.unknown() };
        let count = self.choose(&[("2", 2), ("4", 4)]).unwrap_or(1);
        let how = format!("sync.aligned.m8n8.x{count}{turn}.shared.b16");
        match (self.general_name(), turn, count) {
            ("LDSM", ..) => {
                let text = format!("ldmatrix.{how} {}, @0", vector('#', 0..count));
                self.set_words(first, &self.text(text, &[self.address(second, ".shared")?], &vec![Type::B32; count]))
            }
            ("STSM", ..) => {
                let arguments = [vec![self.address(first, ".shared")?], self.words(second, count)?].concat();
                self.require(
                    self.text(format!("stmatrix.{how} @0, {}", vector('$', 1..count + 1)), &arguments, &[]).is_empty(),
                )
            }
            (_, ".trans", 1) => {
                let text = "movmatrix.sync.aligned.m8n8.trans.b16 #0, $0";
                self.set(first, self.text(text, &[self.bits(second)?], &[Type::B32])[0])
            }
            _ => self.unknown(),
        }
    }
}
