//! The host's memory. Running out of it is an error, not an abort.

use super::{Cpu, RUNTIME, threads};
use crate::{Error, Result};
use evenkeel_simd::memory::{LINE, end_streaming, stream};
use std::alloc::{self, Layout};

/// A result of this many bytes would not stay in the last-level cache, so its stores are non-temporal.
pub(super) const STREAMED: usize = 16 << 20;

/// The size of a huge page.
const HUGE: usize = 2 << 20;

/// A block that can fill a huge page starts one.
fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.max(1), if bytes < HUGE { LINE } else { HUGE }).ok()
}

pub(super) fn allocate(bytes: usize) -> Option<usize> {
    let layout = layout(bytes)?;
    // SAFETY: the size is not 0.
    let address = unsafe { alloc::alloc(layout) } as usize;
    (address != 0)
        .then(|| advise_huge_pages(address, bytes))
        .map(|()| address)
}

/// # Safety
/// `allocate` gave this address for these bytes, and nothing will use it.
pub(super) unsafe fn free(address: usize, bytes: usize) {
    // SAFETY: that is the layout it was allocated with.
    unsafe { alloc::dealloc(address as *mut u8, layout(bytes).unwrap_unchecked()) };
}

/// An empty vector for the user. If memory is short, the pool gives its own back first.
pub(crate) fn vec_with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let mut values: Vec<T> = Vec::new();
    let exhausted = |_| Error::OutOfMemory {
        device: Cpu.to_string(),
        bytes: len as u128 * size_of::<T>() as u128,
    };
    if values.try_reserve_exact(len).is_err() {
        RUNTIME.pool.trim(&Cpu)?;
        values.try_reserve_exact(len).map_err(exhausted)?;
    }
    advise_huge_pages(values.as_ptr().addr(), len * size_of::<T>());
    Ok(values)
}

/// Huge pages spare a large array most of its page faults and TLB misses.
fn advise_huge_pages(address: usize, bytes: usize) {
    let (start, end) = (
        address.next_multiple_of(HUGE),
        (address + bytes) / HUGE * HUGE,
    );
    if start < end {
        #[cfg(all(target_os = "linux", not(miri)))]
        // SAFETY: the range is inside the allocation, and the advice changes none of its contents.
        unsafe {
            libc::madvise(start as *mut _, end - start, libc::MADV_HUGEPAGE);
        }
    }
}

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
pub(super) unsafe fn copy(from: usize, to: usize, bytes: usize) {
    const PART: usize = 256 << 10;
    if bytes <= PART {
        // SAFETY: the caller guarantees that both ranges are valid and disjoint.
        return unsafe { (from as *const u8).copy_to_nonoverlapping(to as *mut u8, bytes) };
    }
    let part = |_, index: usize| {
        let (start, len) = (index * PART, PART.min(bytes - index * PART));
        let (from, to) = ((from + start) as *const u8, (to + start) as *mut u8);
        // SAFETY: the parts are disjoint, and within the caller's ranges.
        unsafe {
            if bytes < STREAMED {
                return from.copy_to_nonoverlapping(to, len);
            }
            stream(from, to, len);
        }
        end_streaming();
    };
    threads::run(bytes.div_ceil(PART), [from, to], &part);
}
