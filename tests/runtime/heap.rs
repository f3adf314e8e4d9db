//! Counts what the process takes from the heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);
static TOTAL: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static HEAP: Counting = Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller guarantees that the layout's size is not zero.
        let block = unsafe { System.alloc(layout) };
        if !block.is_null() {
            TOTAL.fetch_add(layout.size(), Relaxed);
            let live = LIVE.fetch_add(layout.size(), Relaxed) + layout.size();
            PEAK.fetch_max(live, Relaxed);
        }
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller guarantees that `alloc` gave this block for this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

/// The bytes in use.
pub fn live() -> usize {
    LIVE.load(Relaxed)
}

/// The most bytes that `work` holds at once, and all that it allocates. Only for tests that run alone.
pub fn measure(work: impl FnOnce()) -> [usize; 2] {
    let (start, total) = (live(), TOTAL.load(Relaxed));
    PEAK.store(start, Relaxed);
    work();
    [PEAK.load(Relaxed) - start, TOTAL.load(Relaxed) - total]
}
