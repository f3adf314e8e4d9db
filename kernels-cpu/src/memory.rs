//! Hardware primitives that no plain loop compiles to: prefetches and non-temporal stores.

#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::*;

/// The size of a cache line.
pub const LINE: usize = 64;

/// Prefetches the cache line at any address, valid or not.
#[cfg_attr(optimized, inline(always))]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    let _ = address;
}

/// Copies bytes with non-temporal stores, which do not read the destination into the cache.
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
