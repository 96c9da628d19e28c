//! Declarations of variables, registers and parameters.

use crate::OperandKind;
use crate::scanner::{Result, Scanner, Span};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Linkage {
    #[default]
    Internal,
    Visible,
    Weak,
    Common,
    Extern,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateSpace {
    Register,
    Global,
    Constant,
    Shared,
    Local,
    Parameter,
    Texture,
}

/// A type that a declaration can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Predicate,
    /// `.bN`, `.uN`, `.sN` or a packed pair, of this many bytes.
    Bits(u8),
    /// `.fN` of this many bytes.
    Float(u8),
    /// A texture, sampler or surface reference.
    Opaque,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    pub name: Span,
    pub linkage: Linkage,
    pub space: StateSpace,
    pub element: Type,
    /// The N of `.vN`, or 1.
    pub vector: u8,
    /// `.align`, a power of two.
    pub align: Option<u32>,
    /// An array's extents, outermost first, with 0 for `[]`.
    pub dimensions: Vec<u64>,
    /// The N of `%r<N>`, which declares `%r0` and its successors.
    pub count: Option<u32>,
    pub managed: bool,
    /// The text after `=`.
    pub initialiser: Option<Span>,
}

/// The initial value of one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Datum {
    Integer(i64),
    F32(u32),
    F64(u64),
    /// The address of a variable or function. With a mask, as in `0xff00(name)`, only those bits, shifted down.
    Address {
        name: Span,
        offset: i64,
        generic: bool,
        mask: Option<u64>,
    },
}

/// Takes an element's index in the flattened array, and its value.
type Sink<'a> = dyn FnMut(u64, Datum) + 'a;

impl Linkage {
    pub(crate) fn named(directive: &str) -> Option<Self> {
        Some(match directive {
            "visible" => Self::Visible,
            "weak" => Self::Weak,
            "common" => Self::Common,
            "extern" => Self::Extern,
            _ => return None,
        })
    }
}

impl StateSpace {
    pub(crate) fn named(directive: &str) -> Option<Self> {
        Some(match directive {
            "reg" => Self::Register,
            "global" => Self::Global,
            "const" => Self::Constant,
            "shared" => Self::Shared,
            "local" => Self::Local,
            "param" => Self::Parameter,
            "tex" => Self::Texture,
            _ => return None,
        })
    }
}

impl Type {
    fn named(directive: &str) -> Option<Self> {
        Some(match directive {
            "pred" => Self::Predicate,
            "b8" | "u8" | "s8" => Self::Bits(1),
            "b16" | "u16" | "s16" | "bf16" => Self::Bits(2),
            "b32" | "u32" | "s32" | "f16x2" | "bf16x2" => Self::Bits(4),
            "b64" | "u64" | "s64" => Self::Bits(8),
            "b128" => Self::Bits(16),
            "f16" => Self::Float(2),
            "f32" => Self::Float(4),
            "f64" => Self::Float(8),
            "texref" | "samplerref" | "surfref" => Self::Opaque,
            _ => return None,
        })
    }

    pub fn bytes(self) -> u32 {
        match self {
            Self::Predicate => 1,
            Self::Bits(bytes) | Self::Float(bytes) => bytes.into(),
            Self::Opaque => 8,
        }
    }
}

impl Variable {
    /// Zero for an array of unstated length. It saturates.
    pub fn bytes(&self) -> u64 {
        let element = u64::from(self.element.bytes()) * u64::from(self.vector);
        self.dimensions.iter().fold(element, |bytes, &extent| bytes.saturating_mul(extent))
    }

    pub fn alignment(&self) -> u32 {
        self.align.unwrap_or(self.element.bytes() * u32::from(self.vector))
    }

    /// Gives `each` every element that the initialiser names, with its index in the flattened array.
    pub fn initial_values(&self, text: &str, mut each: impl FnMut(u64, Datum)) -> Result<()> {
        let Some(span) = self.initialiser.filter(|_| self.element != Type::Opaque) else { return Ok(()) };
        let mut extents = self.dimensions.clone();
        if self.vector > 1 {
            extents.push(self.vector.into());
        }
        Scanner::new(text, span).initial_values(&extents, 0, 0, &mut each)
    }
}

impl Scanner<'_> {
    /// What follows the state space, up to and including the first name.
    pub(crate) fn variable(&mut self, linkage: Linkage, space: StateSpace) -> Result<Variable> {
        let (mut element, mut vector, mut align, mut managed, mut pointer) = (None, 1, None, false, false);
        while let Some(directive) = self.directive() {
            match directive {
                "align" => {
                    let bytes: u32 = self.unsigned()?;
                    if !bytes.is_power_of_two() {
                        return Err(self.error("an alignment must be a power of two"));
                    }
                    // After `.ptr` it describes the target, and not the parameter.
                    if !pointer {
                        align = Some(bytes);
                    }
                }
                "attribute" => managed |= self.attributes()?.contains(".managed"),
                "ptr" => pointer = true,
                "v2" => vector = 2,
                "v4" => vector = 4,
                "v8" => vector = 8,
                _ if pointer && StateSpace::named(directive).is_some() => {}
                _ => match Type::named(directive) {
                    Some(named) => element = Some(named),
                    None => return Err(self.error(format!("`.{directive}` is no type"))),
                },
            }
        }
        let element = element.ok_or_else(|| self.error("expected a type"))?;
        // The declarator fills these in.
        let (name, dimensions, count, initialiser) = Default::default();
        let like = Variable { name, linkage, space, element, vector, align, dimensions, count, managed, initialiser };
        self.declarator(&like)
    }

    /// What follows the state space, up to and including the semicolon.
    pub(crate) fn variables(&mut self, linkage: Linkage, space: StateSpace) -> Result<Vec<Variable>> {
        let mut variables = vec![self.variable(linkage, space)?];
        while self.eat(b',') {
            variables.push(self.declarator(&variables[0])?);
        }
        self.expect(b';')?;
        Ok(variables)
    }

    /// The parenthesised text after `.attribute`.
    pub(crate) fn attributes(&mut self) -> Result<&str> {
        let start = self.mark();
        self.expect(b'(')?;
        let mut depth = 1usize;
        while depth > 0 {
            match self.peek() {
                0 => return Err(self.error("a `(` is not closed")),
                b'(' => depth += 1,
                b')' => depth -= 1,
                _ => {}
            }
            self.advance(1);
        }
        Ok(&self.text[self.since(start)])
    }

    fn declarator(&mut self, like: &Variable) -> Result<Variable> {
        let mut variable =
            Variable { name: self.name()?, dimensions: Vec::new(), count: None, initialiser: None, ..*like };
        if self.eat(b'<') {
            variable.count = Some(self.unsigned()?);
            self.expect(b'>')?;
        }
        while self.eat(b'[') {
            let extent = if self.peek() == b']' { OperandKind::Integer(0) } else { self.expression(0, 0)? };
            let OperandKind::Integer(extent @ 0..) = extent else { return Err(self.error("expected a length")) };
            variable.dimensions.push(extent as u64);
            self.expect(b']')?;
        }
        if self.eat(b'=') {
            let start = self.mark();
            if self.peek() == b'{' {
                self.braces()?;
            } else {
                self.datum(0)?;
            }
            variable.initialiser = Some(self.since(start));
            if variable.dimensions.first() == Some(&0) {
                let row = variable.dimensions[1..].iter().fold(variable.vector.into(), |a, &b| b.saturating_mul(a));
                let mut rows = 0;
                variable.initial_values(self.text, |index, _| rows = (index / row.max(1)).saturating_add(1))?;
                variable.dimensions[0] = rows;
            }
        }
        Ok(variable)
    }

    fn initial_values(&mut self, extents: &[u64], mut index: u64, depth: usize, each: &mut Sink) -> Result<()> {
        self.check_depth(depth)?;
        if !self.eat(b'{') {
            each(index, self.datum(0)?);
            return Ok(());
        }
        let inner = extents.get(1..).unwrap_or_default();
        let stride = inner.iter().fold(1, |stride, &extent| extent.saturating_mul(stride));
        while !self.eat(b'}') {
            let step = if self.peek() == b'{' { stride } else { 1 };
            self.initial_values(inner, index, depth + 1, each)?;
            index = index.saturating_add(step);
            if self.peek() != b'}' {
                self.expect(b',')?;
            }
        }
        Ok(())
    }

    fn datum(&mut self, depth: usize) -> Result<Datum> {
        self.check_depth(depth)?;
        let value = self.expression(0, depth)?;
        if !self.eat(b'(') {
            return match value {
                OperandKind::Integer(value) => Ok(Datum::Integer(value)),
                OperandKind::F32(bits) => Ok(Datum::F32(bits)),
                OperandKind::F64(bits) => Ok(Datum::F64(bits)),
                OperandKind::Name { name, offset } => Ok(Datum::Address { name, offset, generic: false, mask: None }),
                _ => Err(self.error("expected an initial value")),
            };
        }
        let inside = self.datum(depth + 1)?;
        self.expect(b')')?;
        match (value, inside) {
            (OperandKind::Integer(mask), Datum::Integer(value)) => {
                Ok(Datum::Integer(((value & mask) as u64).wrapping_shr(mask.trailing_zeros()) as i64))
            }
            (OperandKind::Integer(mask), Datum::Address { name, offset, generic, .. }) => {
                Ok(Datum::Address { name, offset, generic, mask: Some(mask as u64) })
            }
            (OperandKind::Name { name: operator, .. }, Datum::Address { name, mut offset, mask, .. })
                if &self.text[operator] == "generic" =>
            {
                if matches!(self.peek(), b'+' | b'-') {
                    let OperandKind::Integer(more) = self.expression(0, depth)? else {
                        return Err(self.error("expected an offset"));
                    };
                    offset = offset.wrapping_add(more);
                }
                Ok(Datum::Address { name, offset, generic: true, mask })
            }
            _ => Err(self.error("expected an initial value")),
        }
    }
}
