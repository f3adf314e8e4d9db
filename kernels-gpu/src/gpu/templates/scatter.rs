//! Adding at addresses that come from the data, with as few atomics as equal addresses allow.

use crate::gpu::collective::{FromLane, WARP};
use crate::gpu::compiler::thread_index;
use crate::gpu::hardware::{AtomicAdd, ballot, compare_and_swap, match_any, store};
use crate::hash_table::{self, VACANT};
use crate::number::Arithmetic;
use crate::scalar::{bound, select};

/// Sums the values of the threads that have one address, and has the first of them add the sum
/// there. 0 is nowhere.
///
/// # Safety
/// The whole warp calls it.
#[inline(always)]
unsafe fn add_by_warp<T: AtomicAdd>(address: u64, mut value: T) {
    let (lane, somewhere) = (thread_index() % WARP, address != 0);
    // SAFETY: the caller guarantees that the whole warp is here. Every branch around a collective is on a ballot.
    unsafe {
        let active = ballot(somewhere.into());
        if active == 0 {
            return;
        }
        let peers = match_any(address) & active;
        let mut rank = (peers & !(u32::MAX << lane)).count_ones();
        let (is_leader, mut above) = (somewhere && rank == 0, peers & (!1 << lane));
        // Each round, every other peer hands its value down and drops out.
        while ballot(above) != 0 {
            let next = FromLane::get(value, above.trailing_zeros());
            value = select(above != 0, value.plus(next), value);
            above &= ballot(!rank & 1);
            rank >>= 1;
        }
        if is_leader {
            value.add_to(address as *mut T);
        }
    }
}

// Takes a thread's next update. It joins the run so far if it has the same address, and else the run
// is added to memory and a new one starts. The whole warp calls it.
macro_rules! scatter {
    ($($variant:ident $type:ty),*) => {$(
        snippet!([scatter_ $variant] (run: (u64, $type), address: u64, predicate: bool, value: $type) {
            let address = select(predicate, address, 0);
            let joins = address == run.0;
            add_by_warp(select(joins, 0, run.0), run.1);
            (address, select(joins, run.1.plus(value), value))
        });
    )*};
}
scatter!(F64 f64, I64 i64);

// `bound`, which also sets a flag if an active index is out of range.
snippet!([check] (index: i64, size: i64, flag: u64, predicate: bool) {
    let index = bound(index, size);
    if predicate & (index < 0) {
        store(flag, 4, [1; 4]);
    }
    index
});

snippet!([hash_insert] (table: u64, key: i64, slots: i64, predicate: bool) {
    hash_table::insert(select(predicate, key, -1), slots, |slot| compare_and_swap(table + slot as u64 * 8, VACANT, key))
});
