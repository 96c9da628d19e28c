//! Executes loads and stores.
//!
//! A warp's addresses are checked together against one region, and then moved as a row if they are consecutive.
//! Anything unusual, every fault included, falls to a loop that takes one lane at a time.
//!
//! Kernels may race on memory, as they may on a GPU. It is only ever touched through raw pointers, and whatever a
//! racing read gives is plain bits that are checked like any others.

use crate::address::LOCAL_WINDOW;
use crate::code::{Class, LANES, Lanes, Op, Slot, Step, each_lane, first_lane};
use crate::machine::{Context, Region, Via, Warp, read_quadword, write_quadword};
use crate::vectors::{Element, Handlers, Isa, lanes_where, per_lane, vectorised};

/// What a register that holds addresses is made of.
trait Pointer: Element + PartialOrd + Into<u64> + 'static {
    fn wrap(value: u64) -> Self;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    /// Each lane's number times a power of two up to 16.
    fn ramp(step: usize) -> &'static Lanes<Self>;
    /// Whether any of these bits is set.
    fn has(self, bits: Self) -> bool;
}

/// What one lane moves.
trait Unit: Copy + Default {
    const BYTES: usize = size_of::<Self>();
    /// The registers that it takes.
    const SLOTS: usize = Self::BYTES.div_ceil(8);

    fn get(warp: &Warp, slots: &[Slot]) -> Lanes<Self>;
    fn put<I: Isa>(warp: &mut Warp, slots: &[Slot], values: Lanes<Self>);

    /// # Safety
    /// The unit is readable and aligned.
    #[inline(always)]
    unsafe fn read(host: *const u8) -> Self {
        // SAFETY: the caller's promise.
        unsafe { host.cast::<Self>().read_volatile() }
    }

    /// # Safety
    /// The unit is writable and aligned.
    #[inline(always)]
    unsafe fn write(self, host: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { host.cast::<Self>().write_volatile(self) }
    }
}

macro_rules! pointers {
    ($($type:ty),+) => {$(
        impl Pointer for $type {
            #[inline(always)]
            fn wrap(value: u64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }

            #[inline(always)]
            fn ramp(step: usize) -> &'static Lanes<Self> {
                static RAMPS: [Lanes<$type>; 5] = {
                    let (mut ramps, mut index) = ([[0; LANES]; 5], 0);
                    while index < 5 * LANES {
                        ramps[index / LANES][index % LANES] = ((index % LANES) << (index / LANES)) as $type;
                        index += 1;
                    }
                    ramps
                };
                // Given the values, the optimiser treats a few lanes specially and shuffles the rest into place.
                std::hint::black_box(&RAMPS[step.ilog2() as usize])
            }

            #[inline(always)]
            fn has(self, bits: Self) -> bool {
                self & bits != 0
            }
        }
    )+};
}
pointers!(u32, u64);

macro_rules! units {
    ($($type:ty: $register:ty),+) => {$(
        impl Unit for $type {
            #[inline(always)]
            fn get(warp: &Warp, slots: &[Slot]) -> Lanes<Self> {
                let values = warp.registers.lanes::<$register>(slots[0]);
                per_lane!(|lane| values[lane] as Self)
            }

            #[inline(always)]
            fn put<I: Isa>(warp: &mut Warp, slots: &[Slot], values: Lanes<Self>) {
                warp.registers.write::<I, $register>(slots[0], per_lane!(|lane| values[lane].into()));
            }
        }
    )+};
}
units!(u8: u32, u16: u32, u32: u32, u64: u64);

impl Unit for [u64; 2] {
    #[inline(always)]
    fn get(warp: &Warp, slots: &[Slot]) -> Lanes<Self> {
        let (low, high) = (warp.registers.lanes(slots[0]), warp.registers.lanes(slots[1]));
        per_lane!(|lane| [low[lane], high[lane]])
    }

    #[inline(always)]
    fn put<I: Isa>(warp: &mut Warp, slots: &[Slot], values: Lanes<Self>) {
        warp.registers.write::<I, u64>(slots[0], per_lane!(|lane| values[lane][0]));
        warp.registers.write::<I, u64>(slots[1], per_lane!(|lane| values[lane][1]));
    }

    #[inline(always)]
    unsafe fn read(host: *const u8) -> Self {
        // SAFETY: the caller's promise.
        let whole = unsafe { read_quadword(host) };
        [whole as u64, (whole >> 64) as u64]
    }

    #[inline(always)]
    unsafe fn write(self, host: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { write_quadword(host, u128::from(self[0]) | u128::from(self[1]) << 64) }
    }
}

macro_rules! by_size {
    ($handler:ident, $class:expr, $bytes:expr) => {
        match $class {
            Class::Wide => by_size!(@ $handler, u64, $bytes),
            _ => by_size!(@ $handler, u32, $bytes),
        }
    };
    (@ $handler:ident, $pointer:ty, $bytes:expr) => {
        match $bytes {
            1 => vectorised!($handler::<I, $pointer, u8>),
            2 => vectorised!($handler::<I, $pointer, u16>),
            4 => vectorised!($handler::<I, $pointer, u32>),
            8 => vectorised!($handler::<I, $pointer, u64>),
            _ => vectorised!($handler::<I, $pointer, [u64; 2]>),
        }
    };
}

/// The op's slots are the values, and then an address of this class.
pub fn loader(address: Class, bytes: u32) -> Handlers {
    by_size!(load, address, bytes)
}

/// The op's slots are an address of this class, and then the values.
pub fn storer(address: Class, bytes: u32) -> Handlers {
    by_size!(store, address, bytes)
}

/// How far ahead of a row the next warps are likely to read. The processor cannot see that far past the interpreter.
const PREFETCH_BYTES: usize = 1024;

/// The running lanes' addresses, seen from the region that the op used last.
struct Access<P> {
    region: Region,
    offsets: Lanes<P>,
    mask: u32,
    /// The first running lane's address, and its offset.
    address: P,
    first: P,
}

impl<P: Pointer> Access<P> {
    #[inline(always)]
    fn new(warp: &Warp, op: &Op, context: &Context, slot: Slot) -> Self {
        let (addresses, mask, region) = (warp.registers.lanes::<P>(slot), warp.registers.mask, *context.cached(op));
        let bias = P::wrap((op.immediate as u64).wrapping_sub(region.start));
        let first = addresses[first_lane(mask)].plus(bias);
        let offsets = per_lane!(|lane| addresses[lane].plus(bias));
        Self { region, offsets, mask, address: first.plus(P::wrap(region.start)), first }
    }

    #[inline(always)]
    fn host(&self, offset: P) -> *mut u8 {
        self.region.host.wrapping_add(offset.into() as usize)
    }

    /// Whether the region holds a number of aligned units from an offset.
    #[inline(always)]
    fn holds<U: Unit>(&self, offset: P, units: usize) -> bool {
        let fits = self.region.bytes.checked_sub((units * U::BYTES) as u64).is_some_and(|last| offset.into() <= last);
        fits && self.host(offset).addr().is_multiple_of(U::BYTES)
    }

    /// The lanes whose unit is their own in a row that starts at an offset.
    #[inline(always)]
    fn in_row<I: Isa, U: Unit>(&self, start: P) -> u32 {
        let ramp = P::ramp(U::BYTES);
        lanes_where!(|lane| self.offsets[lane].minus(ramp[lane]) == start)
    }

    /// Where a row starts if this lane's unit is its own in it.
    #[inline(always)]
    fn row_start<U: Unit>(warp: &Warp, slot: Slot, lane: usize, bias: P) -> P {
        warp.registers.lanes::<P>(slot)[lane].plus(bias).minus(P::wrap((lane * U::BYTES) as u64))
    }

    /// Whether each running lane's unit is aligned and inside the region.
    #[inline(always)]
    fn valid<I: Isa, U: Unit>(&self) -> bool {
        let Some(last) = self.region.bytes.checked_sub(U::BYTES as u64) else { return false };
        let (last, low_bits) = (P::wrap(last), P::wrap(U::BYTES as u64 - 1));
        let bad = lanes_where!(|lane| (self.offsets[lane] > last) | self.offsets[lane].has(low_bits));
        bad & self.mask == 0 && self.region.host.addr().is_multiple_of(U::BYTES)
    }

    #[inline(always)]
    fn uniform<I: Isa>(&self) -> bool {
        lanes_where!(|lane| self.offsets[lane] != self.first) & self.mask == 0
    }

    /// The local address, if all the running lanes use the same good one.
    #[inline(always)]
    fn common_local<I: Isa, U: Unit>(&self, warp: &Warp, op: &Op, context: &Context) -> Option<u32> {
        let address = match Via::of(op) {
            Via::Local => self.address.into(),
            Via::Generic => self.address.into().wrapping_sub(LOCAL_WINDOW),
            _ => return None,
        };
        let good = warp.local.reaches(address) && address >= context.stack_floor(warp).into();
        (good && address.is_multiple_of(U::BYTES as u64) && self.uniform::<I>()).then_some(address as u32)
    }

    /// Loads words if each group of lanes stays near its first running lane, as it does in a tile or a broadcast.
    #[inline(always)]
    fn nearby_words<I: Isa>(&self, addresses: &Lanes<P>, bias: P) -> Option<Lanes<u32>> {
        let (mut starts, mut windows) = ([self.first; 4], [std::ptr::null(); 4]);
        for group in 0..LANES / I::GROUP {
            let from_here = self.mask & u32::MAX << (group * I::GROUP);
            if from_here != 0 {
                starts[group] = addresses[first_lane(from_here)].plus(bias);
            }
            windows[group] = self.host(starts[group]).cast_const();
        }
        let distances: Lanes<P> = per_lane!(|lane| self.offsets[lane].minus(starts[lane / I::GROUP]));
        let beyond = P::wrap(!(8 * I::GROUP as u64 - 4));
        let mut near = lanes_where!(|lane| distances[lane].has(beyond)) & self.mask == 0;
        for &start in &starts[..LANES / I::GROUP] {
            near = near && self.holds::<u32>(start, 2 * I::GROUP);
        }
        // SAFETY: the region holds each window.
        if near { Some(unsafe { I::pick(windows, per_lane!(|lane| distances[lane].into() as u32 / 4)) }) } else { None }
    }
}

/// Every call out of this is its last act, so the usual paths save no registers.
#[inline(always)]
fn load<I: Isa, P: Pointer, U: Unit>(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    let slot = op.slots[U::SLOTS];
    let access = Access::<P>::new(warp, op, context, slot);
    if access.first.into() >= access.region.bytes {
        return match access.common_local::<I, U>(warp, op, context) {
            Some(address) => load_local::<I>(warp, op, address, U::BYTES),
            None => miss(warp, op, context, access.address.into(), U::BYTES as u32, load_each),
        };
    }
    let bias = P::wrap((op.immediate as u64).wrapping_sub(access.region.start));
    if I::GROUP > 0
        && U::BYTES == 4
        && let Some(words) = access.nearby_words::<I>(warp.registers.lanes(slot), bias)
    {
        if size_of::<P>() == 8 {
            I::prefetch(access.host(access.first).wrapping_add(PREFETCH_BYTES));
            I::prefetch(access.host(access.first).wrapping_add(PREFETCH_BYTES + 64));
        }
        u32::put::<I>(warp, &op.slots, words);
        return Step::NEXT;
    }
    let start = Access::row_start::<U>(warp, slot, first_lane(access.mask), bias);
    // Sixteen-byte units must each move in one piece, which a copy of the row does not promise.
    if U::BYTES < 16 && !access.in_row::<I, U>(start) & access.mask == 0 && access.holds::<U>(start, LANES) {
        // SAFETY: the region holds the whole row.
        U::put::<I>(warp, &op.slots, unsafe { access.host(start).cast::<Lanes<U>>().read_unaligned() });
    } else if !access.valid::<I, U>() {
        return load_each(warp, op, context, U::BYTES as u32);
    } else if access.uniform::<I>() {
        // SAFETY: the first running lane's unit is valid.
        U::put::<I>(warp, &op.slots, [unsafe { U::read(access.host(access.first)) }; LANES]);
    } else {
        // Lanes that are not running repeat the first one's read, which keeps branches out of the loop. Taking the
        // offsets from memory is quicker than taking them out of vectors.
        let offsets = I::select(access.mask, access.offsets, [access.first; LANES]);
        let offsets = std::hint::black_box(&offsets);
        // SAFETY: each running lane's unit is valid.
        U::put::<I>(warp, &op.slots, per_lane!(|lane| unsafe { U::read(access.host(offsets[lane])) }));
    }
    Step::NEXT
}

#[inline(always)]
fn store<I: Isa, P: Pointer, U: Unit>(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
    let access = Access::<P>::new(warp, op, context, op.slots[0]);
    if access.first.into() >= access.region.bytes {
        return match access.common_local::<I, U>(warp, op, context) {
            Some(address) => store_local::<I>(warp, op, address, U::BYTES),
            None => miss(warp, op, context, access.address.into(), U::BYTES as u32, store_each),
        };
    }
    if !access.region.writable {
        return store_each(warp, op, context, U::BYTES as u32);
    }
    let values = U::get(warp, &op.slots[1..]);
    if U::BYTES < 16 {
        // A warp of a block that is 16 threads wide writes two rows.
        let bias = P::wrap((op.immediate as u64).wrapping_sub(access.region.start));
        let start = Access::row_start::<U>(warp, op.slots[0], first_lane(access.mask), bias);
        let rest = access.mask & !access.in_row::<I, U>(start);
        let second = Access::row_start::<U>(warp, op.slots[0], first_lane(rest), bias);
        let two = rest == 0 || rest & !access.in_row::<I, U>(second) == 0 && access.holds::<U>(second, LANES);
        if two && access.holds::<U>(start, LANES) {
            // SAFETY: the region is writable and holds the rows, which are aligned.
            unsafe {
                if rest != 0 {
                    I::store(access.host(second).cast(), values, rest);
                }
                match access.mask & !rest {
                    u32::MAX => access.host(start).cast::<Lanes<U>>().write_unaligned(values),
                    lanes => I::store(access.host(start).cast(), values, lanes),
                }
            }
            return Step::NEXT;
        }
    }
    if !access.valid::<I, U>() {
        return store_each(warp, op, context, U::BYTES as u32);
    }
    // Of lanes that write to one place, a GPU mostly lets the lowest win.
    let mut left = access.mask.reverse_bits();
    while left != 0 {
        let lane = LANES - 1 - first_lane(left);
        left &= left - 1;
        // SAFETY: the region is writable, and each running lane's unit is valid.
        unsafe { values[lane].write(access.host(access.offsets[lane])) }
    }
    Step::NEXT
}

type Fallback = fn(&mut Warp, &Op, &mut Context, u32) -> Step;

/// Runs the op again once the region of its first address is cached, or else lane by lane.
#[inline(never)]
fn miss(warp: &mut Warp, op: &Op, context: &mut Context, address: u64, bytes: u32, each: Fallback) -> Step {
    context.region(op, Via::of(op), address);
    if context.cached(op).holds(address) { Step(0) } else { each(warp, op, context, bytes) }
}

#[inline(always)]
fn load_local<I: Isa>(warp: &mut Warp, op: &Op, address: u32, bytes: usize) -> Step {
    if bytes <= 4 {
        let (words, unused) = (*warp.local.row(address), 32 - 8 * bytes as u32);
        u32::put::<I>(warp, &op.slots, per_lane!(|lane| words[lane] >> (address % 4 * 8) << unused >> unused));
    }
    for part in 0..bytes / 8 {
        let address = address + 8 * part as u32;
        let (low, high) = (*warp.local.row(address), *warp.local.row(address + 4));
        u64::put::<I>(warp, &op.slots[part..], per_lane!(|lane| u64::from(low[lane]) | u64::from(high[lane]) << 32));
    }
    Step::NEXT
}

#[inline(always)]
fn store_local<I: Isa>(warp: &mut Warp, op: &Op, address: u32, bytes: usize) -> Step {
    let mask = warp.registers.mask;
    if bytes <= 4 {
        let (values, words) = (warp.registers.lanes::<u32>(op.slots[1]), warp.local.row(address));
        let shift = if bytes == 4 { 0 } else { address % 4 * 8 };
        let field = u32::MAX >> (32 - 8 * bytes) << shift;
        *words = I::select(mask, per_lane!(|lane| words[lane] & !field | values[lane] << shift & field), *words);
    }
    for word in 0..bytes / 8 * 2 {
        let (values, words) =
            (warp.registers.lanes::<u64>(op.slots[1 + word / 2]), warp.local.row(address + 4 * word as u32));
        *words = I::select(mask, per_lane!(|lane| (values[lane] >> (word % 2 * 32)) as u32), *words);
    }
    Step::NEXT
}

/// The address in one lane of a slot, with the op's offset.
#[inline(always)]
pub fn address(warp: &Warp, op: &Op, slot: Slot, lane: usize) -> (Via, u64) {
    (Via::of(op), warp.registers.get(slot, lane).wrapping_add_signed(op.immediate))
}

#[inline(never)]
fn load_each(warp: &mut Warp, op: &Op, context: &mut Context, bytes: u32) -> Step {
    let [low, high, _, ..] = op.slots;
    for lane in each_lane(warp.registers.mask) {
        let address = address(warp, op, op.slots[bytes.div_ceil(8) as usize], lane);
        let Some(value) = context.read(warp, op, lane, address, bytes) else { return Step::LEAVE };
        match bytes {
            ..=4 => warp.registers.lanes_mut(low)[lane] = value as u32,
            _ => warp.registers.lanes_mut(low)[lane] = value as u64,
        }
        if bytes == 16 {
            warp.registers.lanes_mut(high)[lane] = (value >> 64) as u64;
        }
    }
    Step::NEXT
}

#[inline(never)]
fn store_each(warp: &mut Warp, op: &Op, context: &mut Context, bytes: u32) -> Step {
    for lane in each_lane(warp.registers.mask) {
        let [low, high] = [1, 2].map(|slot| u128::from(warp.registers.get(op.slots[slot], lane)));
        if context.write(warp, op, lane, address(warp, op, op.slots[0], lane), bytes, low | high << 64).is_none() {
            return Step::LEAVE;
        }
    }
    Step::NEXT
}
