//! A function in the form that is executed.

use crate::machine::{Context, Warp};
use crate::program::FunctionId;
pub use culprit_os::vectors::{LANES, Lanes, each_lane, first_lane};

/// The storage of a 32-bit register. A 64-bit register takes two in a row.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct Row(pub Lanes<u32>);

/// A 16-bit or 8-bit value is narrow, and its upper bits mean nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    Narrow,
    Wide,
    /// One bit for each lane, in a single word.
    Predicate,
}

/// Where an operand lives.
///
/// Each class of register has a stack of its own. Lane `i` of one register then never overlaps lane `j` of another,
/// so lanes that have diverged, even into different functions, can reuse storage without minding each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Bank {
    Narrow,
    Wide,
    Predicate,
    /// The routine's immediates. The first row is all zeros and the second all ones.
    Constant,
    /// See [`BlockRow`].
    Block,
    /// See [`ThreadRow`].
    Thread,
}

/// The rows that are the same in all of a block's lanes. The kernel's [`Routine::arguments`] follow them.
#[derive(Clone, Copy)]
pub enum BlockRow {
    Index = 0,
    Extent = 3,
    GridExtent = 6,
    Multiprocessor = 9,
    Multiprocessors,
    DynamicShared,
    TotalShared,
    WorkspaceHigh,
    WorkspaceLow,
    GridId,
    Arguments,
}

#[derive(Clone, Copy)]
pub enum ThreadRow {
    Index = 0,
    Lane = 3,
    Warp,
    /// The only one that code writes.
    StackPointer,
    Count,
}

/// An operand. Its index counts rows, or words for a predicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub bank: Bank,
    pub class: Class,
    pub index: u16,
}

impl Slot {
    pub const ZERO: Self = Self { bank: Bank::Constant, class: Class::Narrow, index: 0 };
}

/// The distance in bytes to the op that runs next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Step(pub isize);

impl Step {
    pub const NEXT: Self = Self(size_of::<Op>() as isize);
    /// The handler has put the running lanes wherever they belong. It steps past any address that an op can have.
    pub const LEAVE: Self = Self(1 << 62);
}

/// Executes an op for the running lanes. It is unsafe to call only on a processor without the vectors it was built for.
pub type Handler = unsafe fn(&mut Warp, &Op, &mut Context) -> Step;

/// One lane's result from its inputs and the op's `mode`, for instructions too rare to deserve a loop of their own.
pub type Scalar = fn([u64; 4], u32) -> u64;

/// An operation on a warp. The meaning of the fields is the handler's business.
#[derive(Clone, Copy)]
pub struct Op {
    pub run: Handler,
    /// Outputs, then inputs, then [`Slot::ZERO`].
    pub slots: [Slot; 6],
    pub immediate: i64,
    pub mode: u32,
    /// Which of the worker's cached regions a memory access uses.
    pub cache: u8,
    pub scalar: Scalar,
}

/// The operands of a call, a return or a function's entry, of which there can be any number.
pub struct Transfer {
    pub outputs: Vec<Slot>,
    pub inputs: Vec<Slot>,
    /// An estimate of what a GPU would keep on the stack across this call.
    pub saved_bytes: u32,
}

/// A piece of the kernel's argument bytes that is spread over a row once for each launch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Argument {
    pub offset: u32,
    pub bytes: u32,
    pub row: u16,
}

/// Ops are ordered so that running the lowest waiting one first brings diverged lanes together again.
/// The last never steps to the next.
#[derive(Default)]
pub struct Routine {
    pub function: FunctionId,
    pub ops: Vec<Op>,
    /// For each op, where its statement starts in the text.
    pub origins: Vec<u32>,
    pub constants: Vec<Row>,
    /// The rows or words that a frame takes, by [`Class`].
    pub registers: [u32; 3],
    pub local_bytes: u32,
    pub parameters: Vec<Slot>,
    pub transfers: Vec<Transfer>,
    /// The targets of each indirect branch.
    pub tables: Vec<Vec<Step>>,
    /// What each unsupported op stands for.
    pub limits: Vec<String>,
    pub arguments: Vec<Argument>,
}
