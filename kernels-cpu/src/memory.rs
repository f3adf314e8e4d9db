//! Hardware primitives that no plain loop compiles to: prefetches, and streaming and packing stores.

#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::*;

use core::mem::MaybeUninit;
use fearless_simd::Simd;

/// The size of a cache line.
pub const LINE: usize = 64;

/// Asks for the line at any address, valid or not.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    let _ = address;
}

/// Stores a block that was computed in lanes of `LANE` bytes.
///
/// # Safety
/// The block is initialised, and `to` is aligned and valid for it.
#[inline(always)]
pub(crate) unsafe fn store<T: 'static, const N: usize, const LANE: usize>(
    simd: impl Simd,
    block: [MaybeUninit<T>; N],
    to: *mut MaybeUninit<T>,
) {
    // The compiler would cross the vector's halves three times to pack masks, where once will do.
    #[cfg(target_arch = "x86_64")]
    if const { N == 32 && LANE == 4 && size_of::<T>() == 1 }
        && core::any::TypeId::of::<T>() == core::any::TypeId::of::<bool>()
        && let fearless_simd::Level::Avx2(_) = simd.level()
    {
        // SAFETY: the caller's promise, for 32 of `bool`; and the level says that there is AVX2.
        return unsafe {
            let mut masks = [0; 32];
            for (mask, set) in masks.iter_mut().zip(&block) {
                *mask = -i32::from(*set.as_ptr().cast::<bool>());
            }
            let [a, b, c, d] = core::mem::transmute::<[i32; 32], [__m256i; 4]>(masks);
            let bytes = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
            let bytes =
                _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
            _mm256_storeu_si256(to.cast(), _mm256_and_si256(bytes, _mm256_set1_epi8(1)));
        };
    }
    let _ = simd;
    // SAFETY: the caller's promise.
    unsafe { to.cast::<[MaybeUninit<T>; N]>().write(block) }
}

/// Copies bytes without first reading the destination into the cache.
///
/// # Safety
/// As for [`core::ptr::copy_nonoverlapping`], and this thread calls [`end_streaming`] before
/// anything else touches the destination.
pub unsafe fn stream(from: *const u8, to: *mut u8, bytes: usize) {
    let head = to.align_offset(LINE).min(bytes);
    let lines = if cfg!(target_arch = "x86_64") {
        (bytes - head) / LINE
    } else {
        0
    };
    let tail = head + lines * LINE;
    // SAFETY: the three parts tile `0..bytes`, and the middle one is aligned in the destination.
    unsafe {
        from.copy_to_nonoverlapping(to, head);
        #[cfg(target_arch = "x86_64")]
        for line in (head..tail).step_by(LINE) {
            for at in [line, line + 16, line + 32, line + 48] {
                _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
            }
        }
        from.add(tail)
            .copy_to_nonoverlapping(to.add(tail), bytes - tail);
    }
}

/// Orders this thread's [`stream`]s before its later stores.
pub fn end_streaming() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64.
    unsafe {
        _mm_sfence();
    }
}
