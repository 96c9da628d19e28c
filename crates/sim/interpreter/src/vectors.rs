//! The few lane operations that the optimiser does not find by itself, for each family of processors.
//!
//! A hot handler is generic over [`Isa`], and [`vectorised!`] compiles it once for each.

use crate::code::{Handler, LANES, Lanes};

/// The vector instructions that lane loops use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Vectors {
    Portable,
    Avx2,
    Avx512,
}

impl Vectors {
    /// The widest that this processor has.
    pub fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2") && has!("fma") && has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("popcnt") {
                let wide = has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
                return if wide && has!("avx512cd") { Self::Avx512 } else { Self::Avx2 };
            }
        }
        Self::Portable
    }
}

/// One handler in each of its builds, by [`Vectors`].
#[derive(Clone, Copy)]
pub(crate) struct Handlers(pub [Handler; 3]);

impl Handlers {
    /// For a handler that gains nothing from vectors.
    pub const fn plain(handler: Handler) -> Self {
        Self([handler; 3])
    }
}

/// Builds a handler for each [`Isa`]. In the argument, `I` is the one being built for.
macro_rules! vectorised {
    ($handler:expr) => {{
        use $crate::code::{Op, Step};
        use $crate::machine::{Context, Warp};
        fn portable(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
            type I = $crate::vectors::Portable;
            $handler(warp, op, context)
        }
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
        fn avx2(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
            type I = $crate::vectors::x86::Avx2;
            $handler(warp, op, context)
        }
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt,avx512f,avx512bw,avx512dq,avx512vl,avx512cd")]
        fn avx512(warp: &mut Warp, op: &Op, context: &mut Context) -> Step {
            type I = $crate::vectors::x86::Avx512;
            $handler(warp, op, context)
        }
        #[cfg(not(target_arch = "x86_64"))]
        use {portable as avx2, portable as avx512};
        $crate::vectors::Handlers([portable, avx2, avx512])
    }};
}
pub(crate) use vectorised;

/// Fills an array lane by lane. Unlike a closure, the body is sure to be compiled with its handler's target features.
macro_rules! per_lane {
    (|$lane:ident| $value:expr) => {{
        let mut lanes = [Default::default(); $crate::code::LANES];
        let mut $lane = 0;
        while $lane < $crate::code::LANES {
            lanes[$lane] = $value;
            $lane += 1;
        }
        lanes
    }};
}
pub(crate) use per_lane;

/// The mask of the lanes for which a condition holds, where `I` is in scope.
macro_rules! lanes_where {
    (|$lane:ident| $condition:expr) => {
        I::mask($crate::vectors::per_lane!(|$lane| 0u8.wrapping_sub(u8::from($condition))))
    };
}
pub(crate) use lanes_where;

/// What one lane of a register can hold: 4 or 8 bytes, of which any pattern is valid.
pub(crate) trait Element: Copy + Default {}

impl Element for u32 {}
impl Element for i32 {}
impl Element for f32 {}
impl Element for u64 {}
impl Element for i64 {}
impl Element for f64 {}

pub(crate) trait Isa {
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

    #[inline(always)]
    fn select<T: Element>(mask: u32, set: Lanes<T>, clear: Lanes<T>) -> Lanes<T> {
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
unsafe fn store_each<T: Copy>(target: *mut T, values: Lanes<T>, mask: u32) {
    for lane in crate::code::each_lane(mask) {
        // SAFETY: the caller's promise.
        unsafe { target.wrapping_add(lane).write_volatile(values[lane]) }
    }
}

pub(crate) struct Portable;

impl Isa for Portable {}

/// Only [`vectorised!`] names these types, inside functions that are chosen after [`Vectors::best`] has found their
/// instructions. That is what makes the intrinsics here safe to call.
#[cfg(target_arch = "x86_64")]
pub(crate) mod x86 {
    use super::{Element, Isa, Lanes, store_each};
    use std::arch::x86_64::*;
    use std::mem::transmute;

    pub struct Avx2;
    pub struct Avx512;

    impl Isa for Avx2 {
        const GROUP: usize = 8;

        #[inline(always)]
        unsafe fn pick(windows: [*const u8; 4], indices: Lanes<u32>) -> Lanes<u32> {
            // SAFETY: the processor has AVX2, the caller vouches for the windows, and both types are 128 plain bytes.
            unsafe {
                let mut groups = transmute::<Lanes<u32>, [__m256i; 4]>(indices);
                for (group, window) in groups.iter_mut().zip(windows) {
                    let [low, high] = window.cast::<[__m256; 2]>().read_unaligned();
                    let (low, high) = (_mm256_permutevar8x32_ps(low, *group), _mm256_permutevar8x32_ps(high, *group));
                    let upper = _mm256_castsi256_ps(_mm256_slli_epi32::<28>(*group));
                    *group = _mm256_castps_si256(_mm256_blendv_ps(low, high, upper));
                }
                transmute(groups)
            }
        }

        #[inline(always)]
        fn prefetch(address: *const u8) {
            // SAFETY: a prefetch never faults.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        }

        #[inline(always)]
        fn mask(flags: Lanes<u8>) -> u32 {
            // SAFETY: the processor has AVX2, and both types are 32 plain bytes.
            unsafe { _mm256_movemask_epi8(transmute::<Lanes<u8>, __m256i>(flags)) as u32 }
        }

        #[inline(always)]
        fn select<T: Element>(mask: u32, set: Lanes<T>, mut clear: Lanes<T>) -> Lanes<T> {
            let (from, to) = (set.as_ptr().cast::<__m256>(), clear.as_mut_ptr().cast::<__m256>());
            for part in 0..size_of::<T>() {
                // SAFETY: the processor has AVX2, and 32 lanes make as many vectors as a lane has bytes.
                unsafe {
                    let shifts = match size_of::<T>() {
                        4 => _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24),
                        _ => _mm256_setr_epi32(31, 31, 30, 30, 29, 29, 28, 28),
                    };
                    let shifts = _mm256_sub_epi32(shifts, _mm256_set1_epi32((part * 32 / size_of::<T>()) as i32));
                    let signs = _mm256_castsi256_ps(_mm256_sllv_epi32(_mm256_set1_epi32(mask as i32), shifts));
                    let (from, to) = (from.add(part), to.add(part));
                    to.write_unaligned(_mm256_blendv_ps(to.read_unaligned(), from.read_unaligned(), signs));
                }
            }
            clear
        }
    }

    impl Isa for Avx512 {
        const GROUP: usize = 16;

        #[inline(always)]
        unsafe fn pick(windows: [*const u8; 4], indices: Lanes<u32>) -> Lanes<u32> {
            // SAFETY: the processor has AVX-512, the caller vouches for the windows, and both types are plain bytes.
            unsafe {
                let mut groups = transmute::<Lanes<u32>, [__m512i; 2]>(indices);
                for (group, window) in groups.iter_mut().zip(windows) {
                    let [low, high] = window.cast::<[__m512i; 2]>().read_unaligned();
                    *group = _mm512_permutex2var_epi32(low, *group, high);
                }
                transmute(groups)
            }
        }

        #[inline(always)]
        fn prefetch(address: *const u8) {
            Avx2::prefetch(address);
        }

        #[inline(always)]
        fn mask(flags: Lanes<u8>) -> u32 {
            // SAFETY: the processor has AVX-512, and both types are 32 plain bytes.
            unsafe { _mm256_movepi8_mask(transmute::<Lanes<u8>, __m256i>(flags)) }
        }

        #[inline(always)]
        fn select<T: Element>(mask: u32, set: Lanes<T>, mut clear: Lanes<T>) -> Lanes<T> {
            let (from, to) = (set.as_ptr().cast::<__m512i>(), clear.as_mut_ptr().cast::<__m512i>());
            for part in 0..size_of::<T>() / 2 {
                let mask = mask >> (part * 64 / size_of::<T>());
                // SAFETY: the processor has AVX-512, and 32 lanes make half as many vectors as a lane has bytes.
                unsafe {
                    let (set, clear) = (from.add(part).read_unaligned(), to.add(part).read_unaligned());
                    to.add(part).write_unaligned(match size_of::<T>() {
                        4 => _mm512_mask_blend_epi32(mask as u16, clear, set),
                        _ => _mm512_mask_blend_epi64(mask as u8, clear, set),
                    });
                }
            }
            clear
        }

        #[inline(always)]
        fn permute(table: Lanes<u32>, indices: Lanes<u32>) -> Lanes<u32> {
            // SAFETY: the processor has AVX-512, and both types are 128 plain bytes.
            unsafe {
                let [low, high] = transmute::<Lanes<u32>, [__m512i; 2]>(table);
                let [first, second] = transmute::<Lanes<u32>, [__m512i; 2]>(indices);
                transmute([_mm512_permutex2var_epi32(low, first, high), _mm512_permutex2var_epi32(low, second, high)])
            }
        }

        #[inline(always)]
        unsafe fn store<T: Copy>(target: *mut T, values: Lanes<T>, mask: u32) {
            // SAFETY: the processor has AVX-512, whose masked stores touch only the lanes that the caller vouches for.
            unsafe {
                if !matches!(size_of::<T>(), 4 | 8) {
                    return store_each(target, values, mask);
                }
                for part in 0..size_of::<T>() / 2 {
                    let lane = part * 64 / size_of::<T>();
                    let vector = values.as_ptr().add(lane).cast::<__m512i>().read_unaligned();
                    match size_of::<T>() {
                        4 => _mm512_mask_storeu_epi32(target.wrapping_add(lane).cast(), (mask >> lane) as u16, vector),
                        _ => _mm512_mask_storeu_epi64(target.wrapping_add(lane).cast(), (mask >> lane) as u8, vector),
                    }
                }
            }
        }
    }
}
