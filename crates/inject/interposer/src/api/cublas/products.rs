//! What the arguments of each of cuBLAS's products mean.

use culprit_journal::host_checks::Extent;
use std::ffi::c_int;

pub const WORDS: usize = 23;

pub struct Function {
    pub symbol: &'static str,
    /// Their names, as in cuBLAS's manual.
    parameters: &'static str,
    /// Zero where each matrix comes with its type.
    element_bytes: u64,
}

const GEMM: &str = "handle transa transb m n k alpha A lda B ldb beta C ldc";
const GEMM_EX: &str = "handle transa transb m n k alpha A Atype lda B Btype ldb beta C Ctype ldc";
const STRIDED: &str = "handle transa transb m n k alpha A lda strideA B ldb strideB beta C ldc strideC batchCount";
const STRIDED_EX: &str =
    "handle transa transb m n k alpha A Atype lda strideA B Btype ldb strideB beta C Ctype ldc strideC batchCount";
const GEMV: &str = "handle trans m n alpha A lda x incx beta y incy";
const MATMUL: &str = "handle computeDesc alpha A Adesc B Bdesc beta C Cdesc D Ddesc";

const fn function(symbol: &'static str, parameters: &'static str, element_bytes: u64) -> Function {
    Function { symbol, parameters, element_bytes }
}

pub const FUNCTIONS: [Function; 18] = [
    function("cublasHgemm", GEMM, 2),
    function("cublasSgemm_v2", GEMM, 4),
    function("cublasDgemm_v2", GEMM, 8),
    function("cublasCgemm_v2", GEMM, 8),
    function("cublasZgemm_v2", GEMM, 16),
    function("cublasSgemmEx", GEMM_EX, 0),
    function("cublasGemmEx", GEMM_EX, 0),
    function("cublasHgemmStridedBatched", STRIDED, 2),
    function("cublasSgemmStridedBatched", STRIDED, 4),
    function("cublasDgemmStridedBatched", STRIDED, 8),
    function("cublasCgemmStridedBatched", STRIDED, 8),
    function("cublasZgemmStridedBatched", STRIDED, 16),
    function("cublasGemmStridedBatchedEx", STRIDED_EX, 0),
    function("cublasSgemv_v2", GEMV, 4),
    function("cublasDgemv_v2", GEMV, 8),
    function("cublasCgemv_v2", GEMV, 8),
    function("cublasZgemv_v2", GEMV, 16),
    function("cublasLtMatmul", MATMUL, 0),
];

/// The sizes of the values of `cudaDataType`. Those of less than a byte are left out.
const TYPE_BYTES: [(u64, &[i64]); 5] = [
    (1, &[3, 8, 28, 29]),
    (2, &[2, 7, 9, 14, 20, 22]),
    (4, &[0, 6, 10, 12, 15, 21, 23]),
    (8, &[1, 4, 11, 13, 24, 26]),
    (16, &[5]),
];

/// It is in columns, of which each starts `leading` elements after the last.
struct Matrix {
    name: char,
    /// Each with the name of the parameter that gives it.
    rows: (&'static str, i64),
    columns: (&'static str, i64),
    leading: (String, i64),
    element_bytes: u64,
    batches: i64,
    stride: i64,
}

pub struct Call {
    pub function: &'static Function,
    pub words: [u64; WORDS],
    /// The address of `cublasLtMatrixLayoutGetAttribute`, or zero.
    pub get_layout: usize,
}

impl Function {
    /// As the program spells it.
    pub fn name(&self) -> &'static str {
        self.symbol.trim_end_matches("_v2")
    }
}

fn type_bytes(ty: i64) -> Option<u64> {
    TYPE_BYTES.iter().find(|(_, types)| types.contains(&ty)).map(|(bytes, _)| *bytes)
}

impl Call {
    fn word(&self, name: &str) -> Option<u64> {
        Some(self.words[self.function.parameters.split(' ').position(|own| own == name)?])
    }

    fn int(&self, name: &str) -> Option<i64> {
        Some((self.word(name)? as c_int).into())
    }

    fn matrix(&self, name: char, sizes: [&'static str; 2], transposed: Option<&str>) -> Option<Matrix> {
        let [rows, columns] =
            if transposed.is_some_and(|it| self.int(it) != Some(0)) { [sizes[1], sizes[0]] } else { sizes };
        let leading = format!("ld{}", name.to_ascii_lowercase());
        Some(Matrix {
            name,
            rows: (rows, self.int(rows)?),
            columns: (columns, self.int(columns)?),
            element_bytes: self.int(&format!("{name}type")).map_or(Some(self.function.element_bytes), type_bytes)?,
            batches: self.int("batchCount").unwrap_or(1),
            stride: self.word(&format!("stride{name}")).unwrap_or(0) as i64,
            leading: (leading.clone(), self.int(&leading)?),
        })
    }

    /// A vector is a matrix of one row.
    fn vector(&self, name: char, lengths: [&'static str; 2]) -> Option<Matrix> {
        let (length, step) = (lengths[usize::from(self.int("trans")? != 0)], format!("inc{name}"));
        let (columns, element_bytes) = ((length, self.int(length)?), self.function.element_bytes);
        Some(Matrix {
            name,
            rows: ("1", 1),
            columns,
            leading: (step.clone(), self.int(&step)?.abs()),
            element_bytes,
            batches: 1,
            stride: 0,
        })
    }

    /// One that has a `cublasLtMatrixLayout_t`, if that is of plain rows or columns.
    fn laid_out(&self, name: char) -> Option<Matrix> {
        type Get = unsafe extern "C" fn(u64, c_int, *mut i64, usize, *mut usize) -> c_int;
        const BATCH_MODE: c_int = 8;
        let layout = self.word(&format!("{name}desc")).filter(|layout| *layout != 0 && self.get_layout != 0)?;
        let get = |attribute, bytes| {
            let mut value = 0;
            // SAFETY: the function has this signature, the program is about to pass it this layout, and the value has the room.
            let status = unsafe {
                std::mem::transmute::<usize, Get>(self.get_layout)(layout, attribute, &mut value, bytes, &mut 0)
            };
            (status == 0).then_some(value)
        };
        let [ty, order, rows, columns, leading, batches, stride, planes] =
            [(0, 4), (1, 4), (2, 8), (3, 8), (4, 8), (5, 4), (6, 8), (7, 8)]
                .map(|(attribute, bytes)| get(attribute, bytes));
        // A batch may also be an array of pointers, and complex numbers may be in two planes.
        (order? < 2 && planes? == 0 && get(BATCH_MODE, 4).is_none_or(|mode| mode == 0)).then_some(())?;
        let mut sizes = [("rows", rows?), ("cols", columns?)];
        sizes.rotate_left(order? as usize);
        let ([rows, columns], element_bytes) = (sizes, type_bytes(ty?)?);
        Some(Matrix {
            name,
            rows,
            columns,
            leading: ("ld".into(), leading?),
            element_bytes,
            batches: batches?,
            stride: stride?,
        })
    }

    fn matrices(&self) -> Vec<Matrix> {
        let all = match self.function.parameters {
            // C is not read if beta is zero, and beta may be on the GPU.
            MATMUL => ['A', 'B', 'D'].map(|name| self.laid_out(name)),
            GEMV => [self.matrix('A', ["m", "n"], None), self.vector('x', ["n", "m"]), self.vector('y', ["m", "n"])],
            _ => [
                self.matrix('A', ["m", "k"], Some("transa")),
                self.matrix('B', ["k", "n"], Some("transb")),
                self.matrix('C', ["m", "n"], None),
            ],
        };
        all.into_iter().flatten().collect()
    }

    /// What is wrong with the first parameter for which cuBLAS must refuse the call.
    pub fn fault(&self) -> Option<String> {
        let negative = ["m", "n", "k", "batchCount"].into_iter().find(|name| self.int(name).is_some_and(|it| it < 0));
        let negative =
            negative.map(|name| format!("`{name}` is {}, and may not be negative", self.int(name).unwrap_or(0)));
        let too_short = |Matrix { name, rows: (size, rows), leading: (leading, given), .. }: Matrix| match size {
            "1" => (given == 0).then(|| format!("`{leading}` is 0")),
            _ => (given < rows.max(1)).then(|| {
                format!("`{leading}` is {given}, but `{name}` as it is stored needs at least `{size}` = {rows}")
            }),
        };
        negative.or_else(|| self.matrices().into_iter().find_map(too_short))
    }

    /// Nothing if the call is to be refused, or has nothing to do.
    pub fn extents(&self) -> Vec<Extent> {
        let all = self.matrices();
        if self.fault().is_some() || all.iter().any(|it| it.rows.1 == 0 || it.columns.1 == 0 || it.batches == 0) {
            return Vec::new();
        }
        let extent = |Matrix {
                          name,
                          rows: (_, rows),
                          columns: (_, columns),
                          leading,
                          element_bytes,
                          batches,
                          stride,
                      }: Matrix| {
            let elements = (columns - 1)
                .checked_mul(leading.1)?
                .checked_add(rows)?
                .checked_add((batches - 1).checked_mul(stride)?)?;
            let batch =
                if batches > 1 { format!(", {batches} times with a stride of {stride}") } else { String::new() };
            (stride >= 0).then_some(Extent {
                call: self.function.name().into(),
                what: format!("`{name}`"),
                shape: format!("{rows} × {columns} elements with `{}` = {}{batch}", leading.0, leading.1),
                address: self.word(&name.to_string())?,
                bytes: u64::try_from(elements).ok()?.checked_mul(element_bytes)?,
            })
        };
        all.into_iter().filter_map(extent).collect()
    }
}
