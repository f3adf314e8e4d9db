//! Hardware primitives that no plain loop compiles to: prefetches, streaming stores and F16C.

use super::map::Loop;
use crate::DType;
#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::*;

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

/// The processor's own conversion between `f16` and `f32`, if that is the cast and it has one.
pub(super) fn half_conversion(from: DType, to: DType) -> Option<Loop> {
    #[cfg(target_arch = "x86_64")]
    if super::LEVEL.as_avx2().is_some() {
        match (from, to) {
            (DType::F16, DType::F32) => return Some(f16c::widen),
            (DType::F32, DType::F16) => return Some(f16c::narrow),
            _ => {}
        }
    }
    let _ = (from, to);
    None
}

#[cfg(target_arch = "x86_64")]
mod f16c {
    use crate::cast::Cast;
    use crate::half::F16;
    use crate::simd::map::Operands;
    use core::arch::x86_64::*;

    /// # Safety
    /// As for a `Loop` from `T` to `U`; `eight` converts that many. A lone operand is no splat.
    #[inline(always)]
    unsafe fn convert<T: Cast<U> + Copy, U>(operands: &Operands, eight: impl Fn(*const T, *mut U)) {
        let (from, to) = (operands.inputs[0].cast::<T>(), operands.output.cast::<U>());
        let whole = operands.len / 8 * 8;
        // SAFETY: every index is below `len`.
        unsafe {
            for index in (0..whole).step_by(8) {
                eight(from.add(index), to.add(index));
            }
            for index in whole..operands.len {
                to.add(index).write(from.add(index).read().cast());
            }
        }
    }

    #[target_feature(enable = "avx2,f16c")]
    pub unsafe fn widen(operands: &Operands) {
        // SAFETY: `Loop`'s contract; each access is of eight elements.
        unsafe {
            convert::<F16, f32>(operands, |from, to| {
                _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128(from.cast())));
            });
        }
    }

    #[target_feature(enable = "avx2,f16c")]
    pub unsafe fn narrow(operands: &Operands) {
        // SAFETY: `Loop`'s contract; each access is of eight elements.
        unsafe {
            convert::<f32, F16>(operands, |from, to| {
                let halves = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_loadu_ps(from));
                _mm_storeu_si128(to.cast(), halves);
            });
        }
    }
}
