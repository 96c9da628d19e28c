//! Loads, stores and atomics.

use super::instruction::{ALWAYS, Instruction, Operand, Register, UNIFORM, ZERO};

/// What an access does to memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AccessKind {
    #[default]
    Read,
    Write,
    /// A read and a write in one.
    Atomic,
}

/// The address space that an instruction names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Space {
    #[default]
    Global,
    /// Global, shared or local, depending on the address. Code built with `-G` uses it for nearly everything.
    Generic,
    Shared,
    Local,
    Constant,
}

/// One thread's registers.
#[derive(Clone, Debug, Default)]
pub struct Registers {
    /// R0 upwards.
    pub general: Vec<u32>,
    /// The warp's UR0 upwards.
    pub uniform: Vec<u32>,
    /// P0 upwards, each zero or not.
    pub predicates: Vec<u32>,
}

/// A decoded memory instruction.
#[derive(Clone, Copy, Debug)]
pub struct MemoryAccess {
    /// Read, write or atomic.
    pub kind: AccessKind,
    /// The address space.
    pub space: Space,
    /// Bytes per thread.
    pub bytes: u32,
    guard: u32,
    /// `None` for a way of addressing that is not known.
    address: Option<Address>,
}

/// `base * scale + uniform + displacement`.
#[derive(Clone, Copy, Debug)]
struct Address {
    base: Operand,
    base_is_wide: bool,
    scale: u64,
    /// It has 64 bits in the global and generic spaces.
    uniform: Operand,
    displacement: i64,
}

const COPY_TO_SHARED: u32 = 0x1ae;
/// Blackwell's accesses of 256 bits.
pub(super) const WIDE_LOAD: u32 = 0x17e;
pub(super) const WIDE_STORE: u32 = 0x17f;
const WIDE_BYTES: u32 = 32;

impl Instruction {
    pub(super) fn is_wide_access(self) -> bool {
        self.sm >= 100 && matches!(self.operation(), WIDE_LOAD | WIDE_STORE)
    }

    pub(super) fn atomic_bytes(self) -> Option<u32> {
        const UNKNOWN: u32 = 0;
        let sizes: &[u32] = match self.operation() {
            0x18c | 0x18d => return [4, 4, 8].get(self.bits(73, 2) as usize).copied(),
            // Vectors of halves, of bfloats, and of floats with and without denormals, then one double
            0x1a2 | 0x1a3 | 0x1a6 => {
                let sizes = [4, 8, 16, 4, 8, 16, UNKNOWN, UNKNOWN, UNKNOWN, 4, 8, 16, 4, 8, 16, 8];
                return Some(sizes[self.bits(73, 4) as usize]).filter(|&bytes| bytes != UNKNOWN);
            }
            _ if self.sm >= 90 => &[4, 4, 8, 8, 16],
            _ => &[4, 4, 8, 4, 4, 8, 8],
        };
        sizes.get(self.bits(73, 3) as usize).copied()
    }

    fn global_address(self, kind: AccessKind) -> Option<Address> {
        let base = self.register(24);
        let plain =
            Address { base, base_is_wide: true, scale: 1, uniform: ZERO, displacement: self.signed_bits(40, 24) };
        if self.operation() == COPY_TO_SHARED {
            return self.bit(76).then_some(Address { displacement: self.signed_bits(32, 12), ..plain });
        }
        if self.is_wide_access() {
            // The displacement counts whole accesses.
            let displacement =
                self.signed_bits(40, if kind == AccessKind::Read { 17 } else { 19 }) * i64::from(WIDE_BYTES);
            return (self.bit(75) && self.bit(76)).then_some(Address { displacement, ..plain });
        }
        let is_reduction = matches!(self.operation(), 0x18e | 0x1a6);
        let returns_old_value = kind == AccessKind::Atomic && !is_reduction;
        match (self.bit(72), self.bit(91)) {
            (false, _) => None,
            (_, false) if matches!(self.operation(), 0x180 | 0x185) => {
                Some(Address { displacement: self.signed_bits(32, 32), ..plain })
            }
            (_, false) => Some(plain),
            // Up to sm_75 the uniform register is part of the address.
            _ if self.sm < 80 => {
                let uniform = self.uniform_register(if kind == AccessKind::Read { 32 } else { 64 });
                Some(Address { uniform, base_is_wide: self.bit(if returns_old_value { 70 } else { 90 }), ..plain })
            }
            // Later it names a cache policy instead, when two flags say so and that the base has 64 bits.
            _ if kind != AccessKind::Atomic => (self.bit(76) && self.bit(90)).then_some(plain),
            _ if self.sm < 100 => (self.bit(71) && self.bit(if is_reduction { 90 } else { 70 })).then_some(plain),
            _ if is_reduction => (self.bit(81) && self.bit(90)).then_some(plain),
            _ => {
                // In an atomic on floats, bit 76 is part of the type.
                let flag = if matches!(self.operation(), 0x1a2 | 0x1a3) { 90 } else { 76 };
                (self.bit(63) && self.bit(flag)).then_some(Address { displacement: self.signed_bits(40, 23), ..plain })
            }
        }
    }

    fn window_address(self, kind: AccessKind, space: Space) -> Address {
        let uniform_at = if kind == AccessKind::Read { 32 } else { 64 };
        let uniform = if self.bit(91) { self.uniform_register(uniform_at) } else { ZERO };
        let scale = if space == Space::Shared { [1, 4, 8, 16][self.bits(78, 2) as usize] } else { 1 };
        Address { base: self.register(24), base_is_wide: false, scale, uniform, displacement: self.signed_bits(40, 24) }
    }
}

impl MemoryAccess {
    pub(super) fn decode(instruction: Instruction) -> Option<Self> {
        use AccessKind::{Atomic, Read, Write};
        let (kind, space) = match instruction.operation() {
            WIDE_LOAD if instruction.is_wide_access() => (Read, Space::Global),
            WIDE_STORE if instruction.is_wide_access() => (Write, Space::Global),
            0x180 => (Read, Space::Generic),
            0x181 | COPY_TO_SHARED => (Read, Space::Global),
            0x182 => (Read, Space::Constant),
            0x183 => (Read, Space::Local),
            0x184 => (Read, Space::Shared),
            0x185 => (Write, Space::Generic),
            0x186 => (Write, Space::Global),
            0x187 => (Write, Space::Local),
            0x188 => (Write, Space::Shared),
            0x18a | 0x18b | 0x1a2 => (Atomic, Space::Generic),
            0x18c | 0x18d => (Atomic, Space::Shared),
            0x18e | 0x1a3 | 0x1a6 | 0x1a8 | 0x1a9 => (Atomic, Space::Global),
            _ => return None,
        };
        let bytes = match kind {
            Atomic => instruction.atomic_bytes()?,
            _ if instruction.is_wide_access() => WIDE_BYTES,
            _ if instruction.operation() == COPY_TO_SHARED && instruction.sm >= 100 => 4 << instruction.bits(74, 2),
            _ => [1, 1, 2, 2, 4, 8, 16, 16][instruction.bits(73, 3) as usize],
        };
        let address = match space {
            Space::Global | Space::Generic => instruction.global_address(kind),
            Space::Shared | Space::Local => Some(instruction.window_address(kind, space)),
            Space::Constant => None,
        };
        Some(Self { kind, space, bytes, guard: instruction.guard(), address })
    }

    fn is_wide(&self) -> bool {
        matches!(self.space, Space::Global | Space::Generic)
    }

    /// The halves of each term that is added to make the address.
    fn terms(&self) -> Option<[[Operand; 2]; 2]> {
        let halves = |lower: Operand, wide| [lower, if wide { lower.upper() } else { ZERO }];
        self.address
            .map(|address| [halves(address.base, address.base_is_wide), halves(address.uniform, self.is_wide())])
    }

    pub(super) fn upper_halves(&self) -> Option<[Operand; 2]> {
        self.terms().filter(|_| self.is_wide()).map(|terms| terms.map(|[_, upper]| upper))
    }

    pub(super) fn registers(&self) -> impl Iterator<Item = Register> {
        self.terms().into_iter().flatten().flatten().filter_map(|operand| match operand {
            Operand::Register(register) => Some(register),
            _ => None,
        })
    }

    /// Whether the address is a constant distance from the stack pointer, as when a function saves registers.
    pub fn is_in_stack_frame(&self) -> bool {
        let at_stack_pointer = |address: Address| address.base == Operand::Register(1) && address.uniform == ZERO;
        self.space == Space::Local && self.address.is_some_and(at_stack_pointer)
    }

    /// Whether it runs under a predicate.
    pub fn is_guarded(&self) -> bool {
        self.guard != ALWAYS
    }

    /// Whether a thread with these predicates makes the access.
    pub fn runs(&self, registers: &Registers) -> Option<bool> {
        let predicate = match self.guard & 7 {
            ALWAYS => true,
            number => *registers.predicates.get(number as usize)? != 0,
        };
        Some(predicate != (self.guard & 8 != 0))
    }

    /// The address that a thread with these registers accesses.
    pub fn address(&self, registers: &Registers) -> Option<u64> {
        let word = |operand| match operand {
            Operand::Register(uniform @ UNIFORM..) => registers.uniform.get(usize::from(uniform - UNIFORM)).copied(),
            Operand::Register(general) => registers.general.get(usize::from(general)).copied(),
            Operand::Number(number) => Some(number),
            _ => None,
        };
        let [base, uniform] =
            self.terms()?.map(|[lower, upper]| Some(u64::from(word(upper)?) << 32 | u64::from(word(lower)?)));
        let Address { scale, displacement, .. } = self.address?;
        let sum = base?.wrapping_mul(scale).wrapping_add(uniform?).wrapping_add_signed(displacement);
        Some(if self.is_wide() { sum } else { sum & u64::from(u32::MAX) })
    }
}
