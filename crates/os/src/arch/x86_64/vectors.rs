//! AVX2 and AVX-512.
//!
//! Only [`for_each_isa!`](crate::for_each_isa) names these types, inside functions that are chosen after [`widest`] has
//! found their instructions. That is what makes the intrinsics here safe to call.

use crate::vectors::{Isa, Lanes, Vectors, store_each};
use std::arch::is_x86_feature_detected as has;
use std::arch::x86_64::*;
use std::mem::transmute;

pub(crate) fn widest() -> Vectors {
    let has_256 = has!("avx2") && has!("fma") && has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("popcnt");
    let has_512 = has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl") && has!("avx512cd");
    match (has_256, has_512) {
        (true, true) => Vectors::Bits512,
        (true, false) => Vectors::Bits256,
        _ => Vectors::Portable,
    }
}

/// An array of a function's builds, by [`Vectors`]. In its body, `$isa` is the [`Isa`] that it is being built for.
#[macro_export]
macro_rules! for_each_isa {
    ($isa:ident => fn $parameters:tt -> $result:ty $body:block) => {{
        fn portable $parameters -> $result {
            type $isa = $crate::vectors::Portable;
            $body
        }
        #[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
        fn avx2 $parameters -> $result {
            type $isa = $crate::arch::vectors::Avx2;
            $body
        }
        #[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt,avx512f,avx512bw,avx512dq,avx512vl,avx512cd")]
        fn avx512 $parameters -> $result {
            type $isa = $crate::arch::vectors::Avx512;
            $body
        }
        [portable, avx2, avx512]
    }};
}

pub struct Avx2;
pub struct Avx512;

impl Isa for Avx2 {
    const GROUP: usize = 8;

    #[inline(always)]
    unsafe fn pick(windows: [*const u8; 4], indices: Lanes<u32>) -> Lanes<u32> {
        // SAFETY: the processor has AVX2, the caller answers for the windows, and both types are 128 plain bytes.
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
    fn select<T: Copy + Default>(mask: u32, set: Lanes<T>, mut clear: Lanes<T>) -> Lanes<T> {
        const { assert!(matches!(size_of::<T>(), 4 | 8)) };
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
        // SAFETY: the processor has AVX-512, the caller answers for the windows, and both types are plain bytes.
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
    fn select<T: Copy + Default>(mask: u32, set: Lanes<T>, mut clear: Lanes<T>) -> Lanes<T> {
        const { assert!(matches!(size_of::<T>(), 4 | 8)) };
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
        // SAFETY: the processor has AVX-512, whose masked stores touch only the lanes that the caller answers for.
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
