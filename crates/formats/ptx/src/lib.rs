//! PTX syntax, read as generic statements with byte spans. What an instruction means is left to the reader.
//!
//! [`Module::parse`] reads a text's declarations and only skips over function bodies and initialisers, which are most
//! of its bytes. [`Function::statements`] and [`Variable::initial_values`] read those when they are wanted.
//!
//! Nothing here borrows the text: a name is a [`Span`], and `&text[span]` is its spelling.

#![forbid(unsafe_code)]

mod declaration;
mod module;
mod operand;
mod scanner;
mod scopes;
mod statement;

pub use declaration::{Datum, Linkage, StateSpace, Type, Variable};
pub use module::{Function, Module, Section, Tuning, quoted};
pub use operand::{Operand, OperandKind};
pub use scanner::{Error, Span};
pub use scopes::Scopes;
pub use statement::{Guard, Instruction, Location, Position, Statement, StatementKind, Statements};
