//! The products that are wrapped, and the types of their matrices.

use culprit_check_abi::Float;
use std::sync::LazyLock;

/// The most parameters that one has.
pub const WORDS: usize = 23;

pub struct Function {
    pub symbol: &'static str,
    /// Their names, as in cuBLAS's manual.
    pub parameters: &'static str,
    /// The `cudaDataType` of its scalars, and of each matrix that does not come with its own.
    pub data_type: Option<i64>,
}

const GEMM: &str = "handle transa transb m n k alpha A lda B ldb beta C ldc";
const GEMM_EX: &str = "handle transa transb m n k alpha A Atype lda B Btype ldb beta C Ctype ldc computeType";
const STRIDED: &str = "handle transa transb m n k alpha A lda strideA B ldb strideB beta C ldc strideC batchCount";
const STRIDED_EX: &str = "handle transa transb m n k alpha A Atype lda strideA B Btype ldb strideB beta C Ctype ldc strideC \
    batchCount computeType";
pub const GEMV: &str = "handle trans m n alpha A lda x incx beta y incy";
pub const MATMUL: &str =
    "handle computeDesc alpha A Adesc B Bdesc beta C Cdesc D Ddesc algo workspace workspaceSize stream";

const H: Option<i64> = Some(2);
const S: Option<i64> = Some(0);
const D: Option<i64> = Some(1);
const C: Option<i64> = Some(4);
const Z: Option<i64> = Some(5);

const fn function(symbol: &'static str, parameters: &'static str, data_type: Option<i64>) -> Function {
    Function { symbol, parameters, data_type }
}

/// Each but the last also has a form with sizes of 64 bits, whose symbol ends in `_64`.
pub const FUNCTIONS: [Function; 18] = [
    function("cublasHgemm", GEMM, H),
    function("cublasSgemm_v2", GEMM, S),
    function("cublasDgemm_v2", GEMM, D),
    function("cublasCgemm_v2", GEMM, C),
    function("cublasZgemm_v2", GEMM, Z),
    function("cublasSgemmEx", GEMM_EX, S),
    function("cublasGemmEx", GEMM_EX, None),
    function("cublasHgemmStridedBatched", STRIDED, H),
    function("cublasSgemmStridedBatched", STRIDED, S),
    function("cublasDgemmStridedBatched", STRIDED, D),
    function("cublasCgemmStridedBatched", STRIDED, C),
    function("cublasZgemmStridedBatched", STRIDED, Z),
    function("cublasGemmStridedBatchedEx", STRIDED_EX, None),
    function("cublasSgemv_v2", GEMV, S),
    function("cublasDgemv_v2", GEMV, D),
    function("cublasCgemv_v2", GEMV, C),
    function("cublasZgemv_v2", GEMV, Z),
    function("cublasLtMatmul", MATMUL, None),
];

/// The sizes of the values of `cudaDataType`. Those of less than a byte are left out.
const TYPE_BYTES: [(u64, &[i64]); 5] = [
    (1, &[3, 8, 28, 29]),
    (2, &[2, 7, 9, 14, 20, 22]),
    (4, &[0, 6, 10, 12, 15, 21, 23]),
    (8, &[1, 4, 11, 13, 24, 26]),
    (16, &[5]),
];
/// Each float's real type and its complex one.
const FLOATS: [(Float, [i64; 2]); 4] =
    [(Float::F16, [2, 6]), (Float::Bf16, [14, 15]), (Float::F32, [0, 4]), (Float::F64, [1, 5])];
/// The sizes of the real scalars that go with the values of `cublasComputeType_t`.
const COMPUTE_BYTES: [(u64, &[i64]); 3] = [(2, &[64, 65]), (4, &[68, 69, 72, 73, 74, 75, 77, 78]), (8, &[70, 71, 79])];

/// The names of each function's parameters, one by one.
pub static PARAMETERS: LazyLock<[Vec<&str>; FUNCTIONS.len()]> =
    LazyLock::new(|| FUNCTIONS.map(|function| function.parameters.split(' ').collect()));

pub fn type_bytes(data_type: i64) -> Option<u64> {
    TYPE_BYTES.iter().find(|(_, types)| types.contains(&data_type)).map(|(bytes, _)| *bytes)
}

pub fn float_of(data_type: i64) -> Option<Float> {
    FLOATS.iter().find(|(_, types)| types.contains(&data_type)).map(|(float, _)| *float)
}

/// The size of `alpha` and of `beta`, for a result of this type.
pub fn scalar_bytes(compute_type: i64, data_type: i64) -> Option<u64> {
    let is_complex = FLOATS.iter().any(|(_, [_, complex])| *complex == data_type);
    COMPUTE_BYTES
        .iter()
        .find(|(_, types)| types.contains(&compute_type))
        .map(|(bytes, _)| bytes << u8::from(is_complex))
}
