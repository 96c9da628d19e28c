//! The few operations on a warp's lanes that the optimiser does not find by itself. Each processor has its own.

pub const LANES: usize = 32;
pub type Lanes<T> = [T; LANES];

/// The vector instructions that lane loops use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Vectors {
    Portable,
    Bits256,
    Bits512,
}

impl Vectors {
    /// The widest that this processor has.
    pub fn best() -> Self {
        crate::arch::vectors::widest()
    }
}

/// Fills an array lane by lane. Unlike a closure, the body is sure to be compiled with its handler's target features.
#[macro_export]
macro_rules! per_lane {
    (|$lane:ident| $value:expr) => {{
        let mut lanes = [Default::default(); $crate::vectors::LANES];
        let mut $lane = 0;
        while $lane < $crate::vectors::LANES {
            lanes[$lane] = $value;
            $lane += 1;
        }
        lanes
    }};
}

#[inline(always)]
pub fn first_lane(mask: u32) -> usize {
    mask.trailing_zeros() as usize % LANES
}

/// The set bits of a lane mask, lowest first.
#[inline]
pub fn each_lane(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| first_lane(mask))?;
        mask &= mask - 1;
        Some(lane)
    })
}

pub trait Isa {
    /// The words in one vector, or zero if [`Isa::pick`] is no better than loading lane by lane.
    const GROUP: usize = 0;

    /// For each group of lanes, words from a window two groups long. Only the bits of an index that fit count.
    ///
    /// # Safety
    /// The window of each group is readable.
    #[inline(always)]
    unsafe fn pick(_windows: [*const u8; 4], _indices: Lanes<u32>) -> Lanes<u32> {
        unreachable!("there are no groups")
    }

    /// A hint that memory will be read soon. The address need not be valid.
    #[inline(always)]
    fn prefetch(_address: *const u8) {}

    /// Gathers flags that are 0 or 255 into a mask.
    #[inline(always)]
    fn mask(flags: Lanes<u8>) -> u32 {
        let (groups, _) = flags.as_chunks::<8>();
        let gather =
            |group: &[u8; 8]| (u64::from_le_bytes(*group) & 0x8040_2010_0804_0201).wrapping_mul(!0 / 255) >> 56;
        groups.iter().rev().fold(0, |mask, group| mask << 8 | gather(group) as u32)
    }

    /// `T` has 4 or 8 bytes.
    #[inline(always)]
    fn select<T: Copy + Default>(mask: u32, set: Lanes<T>, clear: Lanes<T>) -> Lanes<T> {
        per_lane!(|lane| std::hint::select_unpredictable(mask & 1 << lane != 0, set[lane], clear[lane]))
    }

    /// Only the low five bits of an index count.
    #[inline(always)]
    fn permute(table: Lanes<u32>, indices: Lanes<u32>) -> Lanes<u32> {
        per_lane!(|lane| table[indices[lane] as usize % LANES])
    }

    /// Writes the lanes of `mask`, and leaves the others to whichever thread owns them.
    ///
    /// # Safety
    /// Those lanes of `target` are writable and aligned.
    #[inline(always)]
    unsafe fn store<T: Copy>(target: *mut T, values: Lanes<T>, mask: u32) {
        // SAFETY: the caller's promise.
        unsafe { store_each(target, values, mask) }
    }
}

/// # Safety
/// As for [`Isa::store`].
#[inline(always)]
pub(crate) unsafe fn store_each<T: Copy>(target: *mut T, values: Lanes<T>, mask: u32) {
    for lane in each_lane(mask) {
        // SAFETY: the caller's promise.
        unsafe { target.wrapping_add(lane).write_volatile(values[lane]) }
    }
}

pub struct Portable;

impl Isa for Portable {}
