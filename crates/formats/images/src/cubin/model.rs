//! What a cubin says, as plain data.

/// One level of a device call stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The mangled name. Empty if unknown.
    pub function: String,
    /// The source file, if the code was built with line tables.
    pub file: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
    /// Whether this function was inlined into the next frame.
    pub inlined: bool,
}

impl Frame {
    /// About how much memory it takes.
    pub(crate) fn weight(&self) -> usize {
        size_of::<Self>() + self.function.len() + self.file.as_ref().map_or(0, String::len)
    }
}

/// Where one kernel parameter lies in the parameter block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parameter {
    /// Bytes from the start of the block.
    pub offset: u32,
    /// Its size in bytes.
    pub size: u32,
}

/// A kernel's parameter block.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ParameterLayout {
    /// Where the block starts in constant bank 0.
    pub base: u32,
    /// The parameters in declaration order.
    pub parameters: Vec<Parameter>,
}

/// A kernel or device function.
#[derive(Clone, Copy, Debug)]
pub struct Function<'a> {
    /// The mangled name.
    pub name: &'a str,
    /// The address of its first instruction.
    pub address: u64,
    /// Its machine code. A kernel's includes the device functions that were compiled into its section.
    pub code: &'a [u8],
    /// Whether the host can launch it.
    pub is_kernel: bool,
    pub(crate) section: u32,
    pub(crate) symbol: u32,
}

impl Function<'_> {
    /// Whether an address is in its code.
    pub fn contains(&self, address: u64) -> bool {
        address.checked_sub(self.address).is_some_and(|offset| offset < self.code.len() as u64)
    }
}
