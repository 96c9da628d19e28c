//! Which memory a product reads and writes. That depends on its scalars, and in cuBLASLt on its epilogue.

use super::functions::{MATMUL, float_of, scalar_bytes, type_bytes};
use super::products::{Call, Matrix};
use super::{Getter, attribute};
use crate::checks::Checker;
use crate::checks::products::Operand;
use culprit_check_abi::Float;
use culprit_stream_order::Usage;
use std::ffi::c_int;

/// Values of `cublasLtMatmulDescAttributes_t`, each with its size.
const SCALE_TYPE: (c_int, usize) = (1, 4);
const POINTER_MODE: (c_int, usize) = (2, 4);
const EPILOGUE: (c_int, usize) = (7, 4);
const BIAS_POINTER: (c_int, usize) = (8, 8);
const BIAS_STRIDE: (c_int, usize) = (10, 8);
const BIAS_TYPE: (c_int, usize) = (26, 4);
/// Bits of `cublasLtEpilogue_t`. The gradients of activations also read what the forward pass kept.
const ADDS_BIAS: i64 = 4;
const READS_MORE: i64 = 8 | 64;

impl Call {
    fn setting(&self, (which, bytes): (c_int, usize)) -> Option<i64> {
        attribute(Getter::Product, self.word("computeDesc")?, which, bytes)
    }

    /// Absent if it is on the GPU.
    fn scalar(&self, checker: &Checker, name: &str, result: &Matrix) -> Option<Vec<u8>> {
        let size = match (self.function.data_type, self.function.parameters) {
            (Some(own), _) => type_bytes(own),
            (None, MATMUL) => type_bytes(self.setting(SCALE_TYPE)?).filter(|_| self.setting(POINTER_MODE) == Some(0)),
            (None, _) => scalar_bytes(self.int("computeType")?, result.data_type),
        };
        let (address, mut bytes) = (self.word(name)?, vec![0; size? as usize]);
        (checker.is_plain_host_memory(address) && culprit_os::pages::read(address, &mut bytes)).then_some(bytes)
    }

    /// With factors of a byte or less, its type has rules of its own.
    fn bias(&self, factor: &Matrix, result: &Matrix) -> Option<Matrix> {
        float_of(factor.data_type).filter(|_| result.rows.0 == "rows")?;
        Some(Matrix {
            name: "bias",
            address: self.setting(BIAS_POINTER)? as u64,
            columns: ("1", 1),
            leading: (String::new(), 0),
            data_type: self.setting(BIAS_TYPE).filter(|own| *own as c_int >= 0).unwrap_or(result.data_type),
            stride: self.setting(BIAS_STRIDE)?,
            ..*result
        })
    }

    /// What it is sure to touch. If that is all that goes into its result, also whether a scalar is a NaN, and an Inf.
    pub fn operands(
        &self,
        checker: &Checker,
        [a, b, result]: [&Matrix; 3],
    ) -> Option<(Vec<Operand>, Option<[bool; 2]>)> {
        let operand = |it: &Matrix, usage| {
            Some(Operand { name: it.name, extent: it.extent()?, usage, float: float_of(it.data_type) })
        };
        let [alpha, beta] = ["alpha", "beta"].map(|name| self.scalar(checker, name, result));
        // A zero may have a sign.
        let is_zero = |bytes: &Vec<u8>| bytes.iter().all(|byte| byte & 0x7f == 0);
        let (mut read, epilogue) = (Vec::new(), self.setting(EPILOGUE).unwrap_or_default());
        if !alpha.as_ref().is_some_and(is_zero) {
            read.extend([operand(a, Usage::Read), operand(b, Usage::Read)]);
        }
        if beta.as_ref().is_some_and(|beta| !is_zero(beta)) {
            read.push(match self.function.parameters {
                MATMUL => self.laid_out("C").and_then(|c| operand(&c, Usage::Read)),
                _ => operand(result, Usage::Read),
            });
        }
        if epilogue & ADDS_BIAS != 0 {
            read.push(self.bias(a, result).and_then(|bias| operand(&bias, Usage::Read)));
        }
        let is_all = epilogue & READS_MORE == 0 && read.iter().all(Option::is_some);
        let given = alpha.zip(beta).filter(|_| is_all).map(|(alpha, beta)| {
            let [alpha, beta] = [alpha, beta].map(|scalar| Float::special_values_in(&scalar));
            [alpha[0] || beta[0], alpha[1] || beta[1]]
        });
        Some((read.into_iter().flatten().chain([operand(result, Usage::Write)?]).collect(), given))
    }
}
