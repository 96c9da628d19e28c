//! What the arguments of each of cuBLAS's products mean.

use super::functions::{Function, GEMV, MATMUL, WORDS, type_bytes};
use super::{Getter, attribute};
use culprit_journal::host_checks::Description;
use culprit_stream_order::{Extent, Repeat};
use std::ffi::c_int;

/// The parameters that have 64 bits in the wide form of a function.
const SIZES: [&str; 9] = ["m", "n", "k", "lda", "ldb", "ldc", "incx", "incy", "batchCount"];

/// It is in columns, of which each starts `leading` elements after the last.
pub struct Matrix {
    pub name: &'static str,
    pub address: u64,
    /// Each with the name of the parameter that gives it.
    pub rows: (&'static str, i64),
    pub columns: (&'static str, i64),
    pub leading: (String, i64),
    pub data_type: i64,
    pub batches: i64,
    pub stride: i64,
}

pub struct Call {
    pub function: &'static Function,
    pub parameters: &'static [&'static str],
    pub is_wide: bool,
    pub words: [u64; WORDS],
}

impl Matrix {
    pub fn extent(&self) -> Option<Extent> {
        let (element, whole) = (type_bytes(self.data_type)?, |number| u64::try_from(number).ok());
        let repeat = |count, step| Some(Repeat { count: whole(count)?, pitch: whole(step)?.checked_mul(element)? });
        let repeats = [repeat(self.columns.1, self.leading.1)?, repeat(self.batches, self.stride)?];
        Some(Extent::repeated(self.address, whole(self.rows.1)?.checked_mul(element)?, repeats))
    }

    pub fn described(&self, call: &str) -> Description {
        let Self { name, rows: (_, rows), columns: (_, columns), leading, batches, stride, .. } = self;
        let batch = if *batches > 1 { format!(", {batches} times with a stride of {stride}") } else { String::new() };
        Description {
            call: call.into(),
            what: format!("`{name}`"),
            shape: format!("{rows} × {columns} elements with `{}` = {}{batch}", leading.0, leading.1),
        }
    }
}

impl Call {
    /// As the program spells it.
    pub fn name(&self) -> String {
        self.function.symbol.trim_end_matches("_v2").to_owned() + if self.is_wide { "_64" } else { "" }
    }

    pub fn word(&self, name: &str) -> Option<u64> {
        Some(self.words[self.parameters.iter().position(|own| *own == name)?])
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        let word = self.word(name)?;
        Some(if self.is_wide && SIZES.contains(&name) { word as i64 } else { (word as c_int).into() })
    }

    fn matrix(&self, name: &'static str, sizes: [&'static str; 2], transposed: Option<&str>) -> Option<Matrix> {
        let [rows, columns] =
            if transposed.is_some_and(|it| self.int(it) != Some(0)) { [sizes[1], sizes[0]] } else { sizes };
        let leading = format!("ld{}", name.to_ascii_lowercase());
        Some(Matrix {
            name,
            address: self.word(name)?,
            rows: (rows, self.int(rows)?),
            columns: (columns, self.int(columns)?),
            data_type: self.int(&format!("{name}type")).or(self.function.data_type)?,
            batches: self.int("batchCount").unwrap_or(1),
            stride: self.word(&format!("stride{name}")).unwrap_or(0) as i64,
            leading: (leading.clone(), self.int(&leading)?),
        })
    }

    /// A vector is a matrix of one row.
    fn vector(&self, name: &'static str, lengths: [&'static str; 2]) -> Option<Matrix> {
        let (length, step) = (lengths[usize::from(self.int("trans")? != 0)], format!("inc{name}"));
        Some(Matrix {
            name,
            address: self.word(name)?,
            rows: ("1", 1),
            columns: (length, self.int(length)?),
            leading: (step.clone(), self.int(&step)?.saturating_abs()),
            data_type: self.function.data_type?,
            batches: 1,
            stride: 0,
        })
    }

    /// One that has a `cublasLtMatrixLayout_t`, if that is of plain rows or columns.
    pub fn laid_out(&self, name: &'static str) -> Option<Matrix> {
        const BATCH_MODE: c_int = 8;
        let layout = self.word(&format!("{name}desc"))?;
        let get = |(which, bytes)| attribute(Getter::Layout, layout, which, bytes);
        let [data_type, order, rows, columns, leading, batches, stride, planes] =
            [(0, 4), (1, 4), (2, 8), (3, 8), (4, 8), (5, 4), (6, 8), (7, 8)].map(get);
        // A batch may also be an array of pointers, and complex numbers may be in two planes.
        (order? < 2 && planes? == 0 && get((BATCH_MODE, 4)).is_none_or(|mode| mode == 0)).then_some(())?;
        let mut sizes = [("rows", rows?), ("cols", columns?)];
        sizes.rotate_left(order? as usize);
        let ([rows, columns], address, leading) = (sizes, self.word(name)?, ("ld".into(), leading?));
        Some(Matrix {
            name,
            address,
            rows,
            columns,
            leading,
            data_type: data_type?,
            batches: batches?,
            stride: stride?,
        })
    }

    /// The two factors and the result.
    pub fn matrices(&self) -> [Option<Matrix>; 3] {
        match self.function.parameters {
            MATMUL => ["A", "B", "D"].map(|name| self.laid_out(name)),
            GEMV => [self.matrix("A", ["m", "n"], None), self.vector("x", ["n", "m"]), self.vector("y", ["m", "n"])],
            _ => [
                self.matrix("A", ["m", "k"], Some("transa")),
                self.matrix("B", ["k", "n"], Some("transb")),
                self.matrix("C", ["m", "n"], None),
            ],
        }
    }

    /// What is wrong with the first parameter for which cuBLAS must refuse the call.
    pub fn fault(&self, matrices: &[Option<Matrix>]) -> Option<String> {
        let negative = ["m", "n", "k", "batchCount"].into_iter().find(|name| self.int(name).is_some_and(|it| it < 0));
        let negative =
            negative.map(|name| format!("`{name}` is {}, and may not be negative", self.int(name).unwrap_or(0)));
        let too_short = |Matrix { name, rows: (size, rows), leading: (leading, given), .. }: &Matrix| match *size {
            "1" => (*given == 0).then(|| format!("`{leading}` is 0")),
            _ => (given < rows.max(&1)).then(|| {
                format!("`{leading}` is {given}, but `{name}` as it is stored needs at least `{size}` = {rows}")
            }),
        };
        negative.or_else(|| matrices.iter().flatten().find_map(too_short))
    }

    /// Whether it is to be accepted, and has something to multiply.
    pub fn does_work(&self, matrices: &[Option<Matrix>]) -> bool {
        self.fault(matrices).is_none()
            && matrices.iter().flatten().all(|it| it.rows.1 > 0 && it.columns.1 > 0 && it.batches > 0)
    }
}
