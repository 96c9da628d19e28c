//! A warp's registers, and its view of the other banks.
//!
//! All the unsafety here rests on one invariant: a slot comes from an op of the routine that was last bound, and is
//! used as its own class. Emission sizes each bank to hold every slot of the routine.

use crate::code::{Bank, Class, Lanes, Routine, Row, Slot, ThreadRow, each_lane};
use crate::vectors::{Element, Isa};

/// By [`Bank`]. A power of two of them needs no bounds check.
type Bases = [*mut Row; 8];

pub struct Registers {
    bases: Bases,
    /// The lanes that are running, and so the only ones that a write changes.
    pub mask: u32,
    narrow: Vec<Row>,
    wide: Vec<Row>,
    predicates: Vec<u32>,
    thread: Vec<Row>,
}

/// Where a frame's registers start, by [`Class`].
pub type Offsets = [u32; 3];

/// The banks of a frame that is not the bound one. It is good until the next [`Registers::reserve`].
#[derive(Clone, Copy)]
pub struct View(Bases);

impl Default for Registers {
    fn default() -> Self {
        let mut thread = vec![Row::default(); ThreadRow::Count as usize];
        let mut bases = [std::ptr::null_mut(); 8];
        bases[Bank::Thread as usize] = thread.as_mut_ptr();
        Self { bases, mask: 0, narrow: Vec::new(), wide: Vec::new(), predicates: Vec::new(), thread }
    }
}

impl Registers {
    pub fn set_thread_row(&mut self, row: usize, values: Lanes<u32>) {
        self.thread[row] = Row(values);
        self.bases[Bank::Thread as usize] = self.thread.as_mut_ptr();
    }

    pub fn thread_row(&self, row: usize) -> &Lanes<u32> {
        &self.thread[row].0
    }

    /// The rows must stay where they are while the warp runs, and hold the kernel's arguments.
    pub fn bind_block(&mut self, rows: &[Row]) {
        self.bases[Bank::Block as usize] = rows.as_ptr().cast_mut();
    }

    /// Makes room for a frame. It may move the registers, so a frame must be bound afterwards.
    pub fn reserve(&mut self, routine: &Routine, offsets: Offsets) {
        fn grow<T: Clone + Default>(bank: &mut Vec<T>, length: u32) {
            if bank.len() < length as usize {
                bank.resize(length as usize, T::default());
            }
        }
        grow(&mut self.narrow, offsets[0] + routine.registers[0]);
        grow(&mut self.wide, offsets[1] + routine.registers[1]);
        grow(&mut self.predicates, offsets[2] + routine.registers[2]);
    }

    /// Points the banks at a frame that has been reserved.
    #[inline]
    pub fn bind(&mut self, routine: &Routine, offsets: Offsets) {
        self.bases[Bank::Narrow as usize] = self.narrow.as_mut_ptr().wrapping_add(offsets[0] as usize);
        self.bases[Bank::Wide as usize] = self.wide.as_mut_ptr().wrapping_add(offsets[1] as usize);
        self.bases[Bank::Predicate as usize] = self.predicates.as_mut_ptr().wrapping_add(offsets[2] as usize).cast();
        self.bases[Bank::Constant as usize] = routine.constants.as_ptr().cast_mut();
    }

    pub fn view(&self) -> View {
        View(self.bases)
    }

    #[inline(always)]
    pub fn lanes<T: Element>(&self, slot: Slot) -> &Lanes<T> {
        // SAFETY: the module's invariant.
        unsafe { &*row(&self.bases, slot) }
    }

    /// For writing the running lanes one by one.
    #[inline(always)]
    pub fn lanes_mut<T: Element>(&mut self, slot: Slot) -> &mut Lanes<T> {
        // SAFETY: the module's invariant. An output is never in one of the banks that warps share.
        unsafe { &mut *row(&self.bases, slot) }
    }

    #[inline(always)]
    pub fn write<I: Isa, T: Element>(&mut self, slot: Slot, values: Lanes<T>) {
        let mask = self.mask;
        let target = self.lanes_mut(slot);
        if mask == u32::MAX {
            *target = values;
        } else {
            *target = I::select(mask, values, *target);
        }
    }

    #[inline(always)]
    pub fn predicate(&self, slot: Slot) -> u32 {
        // SAFETY: the module's invariant.
        unsafe { *word(&self.bases, slot) }
    }

    #[inline(always)]
    pub fn write_predicate(&mut self, slot: Slot, bits: u32) {
        // SAFETY: the module's invariant. An output is never in one of the banks that warps share.
        let target = unsafe { &mut *word(&self.bases, slot) };
        *target = bits & self.mask | *target & !self.mask;
    }

    /// One lane of a slot of any class.
    #[inline(always)]
    pub fn get(&self, slot: Slot, lane: usize) -> u64 {
        match slot.class {
            Class::Narrow => self.lanes::<u32>(slot)[lane].into(),
            Class::Wide => self.lanes::<u64>(slot)[lane],
            Class::Predicate => (self.predicate(slot) >> lane & 1).into(),
        }
    }

    /// Writes the running lanes of a slot of any class.
    #[inline]
    pub fn set_each(&mut self, slot: Slot, values: &Lanes<u64>) {
        let lanes = each_lane(self.mask);
        match slot.class {
            Class::Narrow => lanes.for_each(|lane| self.lanes_mut(slot)[lane] = values[lane] as u32),
            Class::Wide => lanes.for_each(|lane| self.lanes_mut(slot)[lane] = values[lane]),
            Class::Predicate => {
                self.write_predicate(slot, lanes.fold(0, |bits, lane| bits | u32::from(values[lane] != 0) << lane));
            }
        }
    }

    /// Copies from another frame into the bound one. The classes differ only under a mistyped function pointer.
    #[inline(always)]
    pub fn receive<I: Isa>(&mut self, target: Slot, View(bases): &View, source: Slot) {
        // SAFETY: the module's invariant holds for `source` in the view, and each is read as its own class.
        unsafe {
            match (target.class, source.class) {
                (Class::Narrow, Class::Narrow) => self.write::<I, u32>(target, *row(bases, source)),
                (Class::Wide, Class::Wide) => self.write::<I, u64>(target, *row(bases, source)),
                (_, Class::Narrow) => self.set_each(target, &(*row::<u32>(bases, source)).map(u64::from)),
                (_, Class::Wide) => self.set_each(target, &row(bases, source).read()),
                (_, Class::Predicate) => {
                    let bits = *word(bases, source);
                    self.set_each(target, &std::array::from_fn(|lane| (bits >> lane & 1).into()));
                }
            }
        }
    }
}

#[inline(always)]
fn row<T: Element>(bases: &Bases, slot: Slot) -> *mut Lanes<T> {
    debug_assert_eq!(slot.class, if size_of::<T>() == 4 { Class::Narrow } else { Class::Wide });
    bases[slot.bank as usize % 8].wrapping_add(slot.index.into()).cast()
}

#[inline(always)]
fn word(bases: &Bases, slot: Slot) -> *mut u32 {
    debug_assert_eq!(slot.class, Class::Predicate);
    bases[slot.bank as usize % 8].cast::<u32>().wrapping_add(slot.index.into())
}
