//! Adding at addresses that come from the data, with as few atomics as equal addresses allow.

use super::cell;
use crate::claim::{VACANT, claim};
use crate::gpu::collective::{FromLane, WARP};
use crate::gpu::hardware::{
    AtomicAdd, add_shared_f64, add_shared_i64, load_shared_64, store_shared_64,
};
use crate::gpu::hardware::{ballot, exchange, matching, matching_word, store};
use crate::gpu::seam::thread_index;
use crate::scalar::{bound, select};

/// Where an item is added: a global address, or a bin's in shared memory. 0 is nowhere.
trait Place: Copy + PartialEq + Default {
    /// The threads of the warp, which all call this, that have the same place.
    unsafe fn peers(self) -> u32;
}

impl Place for u64 {
    #[inline(always)]
    unsafe fn peers(self) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { matching(self) }
    }
}

impl Place for u32 {
    #[inline(always)]
    unsafe fn peers(self) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { matching_word(self) }
    }
}

/// Sums the values of the threads that have one place, and has the first of them `add` the sum.
///
/// # Safety
/// The whole warp calls it.
#[inline(always)]
unsafe fn add_by_warp<P: Place, T: AtomicAdd>(place: P, mut value: T, add: impl FnOnce(P, T)) {
    let (lane, somewhere) = (thread_index() % WARP, place != P::default());
    // SAFETY: the caller's promise. Every branch around a collective is on a ballot.
    unsafe {
        let live = ballot(somewhere.into());
        if live == 0 {
            return;
        }
        let peers = place.peers() & live;
        let mut rank = (peers & !(u32::MAX << lane)).count_ones();
        let (leads, mut above) = (somewhere && rank == 0, peers & (!1 << lane));
        // Each round, every other peer hands its value down and drops out.
        while ballot(above) != 0 {
            let next = FromLane::get(value, above.trailing_zeros());
            value = select(above != 0, value.plus(next), value);
            above &= ballot(!rank & 1);
            rank >>= 1;
        }
        if leads {
            add(place, value);
        }
    }
}

/// Takes a thread's next item. It joins the run so far if it has the same place, and else the run
/// is added to memory and a new one starts.
///
/// # Safety
/// The whole warp calls it.
#[inline(always)]
unsafe fn extend<P: Place, T: AtomicAdd>(
    run: (P, T),
    (place, value): (P, T),
    add: impl FnOnce(P, T),
) -> (P, T) {
    let joins = place == run.0;
    // SAFETY: the caller's promise.
    unsafe { add_by_warp(select(joins, P::default(), run.0), run.1, add) };
    (place, select(joins, run.1.plus(value), value))
}

/// The address of a bin. The first word of shared memory is none, as its address may be 0.
#[inline(always)]
fn bin_at(index: u32) -> u32 {
    cell::<u64>(index + 1)
}

// What to add to the low half of an address in the target, to get that of its bin.
snippet!([to_bins] (target: u64) { bin_at(0).wrapping_sub(target as u32) });

macro_rules! scatter {
    ($($variant:ident $type:ty: $add_shared:ident, $empty:expr;)*) => {$(
        snippet!([scatter_ $variant] (run: (u64, $type), address: u64, live: bool, value: $type) {
            extend(run, (select(live, address, 0), value), |address, sum| sum.add_to(address as *mut $type))
        });
        // The same, into the bin that stands for that address of the target.
        snippet!([bin_ $variant] (run: (u32, $type), address: u64, live: bool, value: $type, to_bins: u32) {
            let bin = (address as u32).wrapping_add(to_bins);
            extend(run, (select(live, bin, 0), value), |bin, sum| $add_shared(bin, sum))
        });
        snippet!([clear_ $variant] (index: u64) { store_shared_64(bin_at(index as u32), $empty) });
        snippet!([flush_ $variant] (index: u64, target: u64) {
            let bits = load_shared_64(bin_at(index as u32));
            if bits != $empty {
                <$type>::from_ne_bytes(bits.to_ne_bytes()).add_to((target as *mut $type).add(index as usize));
            }
        });
    )*};
}

// An empty bin has the bits of the number that changes no other, which among floats is -0.
scatter! {
    F64 f64: add_shared_f64, (-0f64).to_bits();
    I64 i64: add_shared_i64, 0;
}

// `bound`, which also sets a flag if a live index is out of range.
snippet!([check] (index: i64, size: i64, flag: u64, live: bool) {
    let index = bound(index, size);
    if live & (index < 0) {
        store(flag, 4, [1; 4]);
    }
    index
});

snippet!([claim] (table: u64, key: i64, slots: i64, live: bool) {
    claim(select(live, key, -1), slots, |slot| exchange(table + slot as u64 * 8, VACANT, key))
});
