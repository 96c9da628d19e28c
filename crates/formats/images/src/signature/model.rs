//! The types of a kernel's parameters.

/// One parameter of a kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parameter {
    /// The type as the demangler spells it: `float const*`.
    pub text: String,
    /// What kind of value it is.
    pub class: Class,
}

/// What kind of value a parameter is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Class {
    /// A pointer to data.
    Pointer {
        /// What it points to.
        to: Element,
        /// Whether that is `const`.
        is_const: bool,
    },
    /// A number, vector or complex number passed by value.
    Scalar(Element),
    /// A struct, enum, lambda, reference or function pointer.
    #[default]
    Other,
}

/// The type of a value, or of what a pointer points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    /// One number.
    Number(Number),
    /// A CUDA vector type such as `float3`, with its lane count.
    Vector(Number, u8),
    /// A real and an imaginary part.
    Complex(Number),
    /// Another pointer.
    Pointer,
    /// `void`.
    Void,
    /// A type whose layout the name does not give.
    Unknown,
}

/// A built-in numeric type. `long` has 64 bits and plain `char` is signed, as on x86-64 Linux.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    Bf16,
    F32,
    F64,
}

impl Number {
    /// Its size in bytes.
    pub fn bytes(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }
}

impl Element {
    /// Its size in bytes, where the name gives it.
    pub fn bytes(self) -> Option<usize> {
        match self {
            Self::Number(number) => Some(number.bytes()),
            Self::Vector(number, lanes) => Some(number.bytes() * usize::from(lanes)),
            Self::Complex(number) => Some(number.bytes() * 2),
            Self::Pointer => Some(8),
            Self::Void | Self::Unknown => None,
        }
    }
}
