//! Adding to bins in a block's shared memory.
//!
//! An atomic of 64 bits there is a loop, which iterates once for each thread that has the same bin. So a
//! warp keeps its hottest bin in registers, and its threads take different copies of the others.

use super::cell;
use crate::gpu::collective::{FromLane, WARP};
use crate::gpu::compiler::thread_index;
use crate::gpu::hardware::{AtomicAdd, add_shared_f64, add_shared_i64, ballot};
use crate::gpu::hardware::{keep_rolled, load_shared_64};
use crate::mapping::EMPTY;
use crate::number::Arithmetic;
use crate::scalar::select;

/// How many more threads another bin needs, to take the place of a warp's hot bin.
const MARGIN: u32 = 3;

/// The address of a bin. The first word of shared memory is none, as its address may be 0.
#[inline(always)]
pub(super) fn bin_at(index: u32) -> u32 {
    cell::<u64>(index + 1)
}

/// What a scatter adds in.
trait Total: AtomicAdd {
    /// The number that changes no other.
    const NOTHING: Self;

    /// The sum of what was added to a bin, which started as [`EMPTY`].
    fn of_bin(bits: u64) -> Self;
    fn bits(self) -> u64;
    /// # Safety
    /// Nothing but atomics touches the bin meanwhile.
    unsafe fn add_to_bin(self, bin: u32);
}

macro_rules! total {
    ($($type:ty: $nothing:expr, $add:ident;)*) => {$(
        impl Total for $type {
            const NOTHING: Self = $nothing;

            #[inline(always)]
            fn of_bin(bits: u64) -> Self {
                Self::from_ne_bytes((bits ^ EMPTY ^ Self::NOTHING.bits()).to_ne_bytes())
            }

            #[inline(always)]
            fn bits(self) -> u64 {
                u64::from_ne_bytes(self.to_ne_bytes())
            }

            #[inline(always)]
            unsafe fn add_to_bin(self, bin: u32) {
                // SAFETY: the caller guarantees that only atomics touch the bin.
                unsafe { $add(bin, self) }
            }
        }
    )*};
}

total! {
    f64: -0.0, add_shared_f64;
    i64: 0, add_shared_i64;
}

/// The bin that a warp keeps in registers, or 0, and this thread's sum for it.
type HotBin<T> = (u32, T);

/// Adds a warp's sums to its hot bin.
///
/// # Safety
/// The whole warp calls it.
#[inline(always)]
unsafe fn drain<T: Total>((bin, mut sum): HotBin<T>) {
    let (lane, mut width) = (thread_index() % WARP, WARP);
    // SAFETY: the caller guarantees that the whole warp is here, and the warp agrees on the bin.
    unsafe {
        while bin != 0 && width > 1 {
            width /= 2;
            sum = sum.plus(FromLane::get(sum, lane ^ width));
        }
        if bin != 0 && lane == 0 {
            sum.add_to_bin(bin);
        }
    }
}

/// Makes the bin of lane `probe` the hot one, if clearly more lanes have it.
///
/// # Safety
/// The whole warp calls it, with one `probe`.
#[inline(always)]
unsafe fn choose_hot_bin<T: Total>(hot: HotBin<T>, bin: u32, probe: u32) -> HotBin<T> {
    // SAFETY: the caller guarantees that the whole warp is here. The branch around a collective is on ballots.
    unsafe {
        let crowd = |other: u32| ballot((bin == other).into()).count_ones();
        let rival = FromLane::get(bin, probe % WARP);
        if crowd(rival) <= crowd(hot.0) + MARGIN {
            return hot;
        }
        drain(hot);
        (rival, T::NOTHING)
    }
}

/// The sum of a bin's copies, which are `pitch` words apart.
///
/// # Safety
/// The block's atomics on them are done.
#[inline(always)]
unsafe fn sum_copies<T: Total>(mut index: u32, pitch: u32, mut copies: u32) -> T {
    let mut sum = T::NOTHING;
    while copies > 0 {
        // SAFETY: the caller guarantees that the atomics are done, and each copy is in shared memory.
        unsafe {
            keep_rolled();
            sum = sum.plus(T::of_bin(load_shared_64(bin_at(index))));
        }
        (index, copies) = (index + pitch, copies - 1);
    }
    sum
}

// The bin for an address in a target, whose elements are 8 / `scale` bytes, or else 0.
snippet!([bin] (address: u64, predicate: bool, target: u64, scale: u32) {
    let first = bin_at(0).wrapping_sub((target as u32).wrapping_mul(scale));
    select(predicate, (address as u32).wrapping_mul(scale).wrapping_add(first), 0)
});

macro_rules! bins {
    ($($variant:ident $type:ty),*) => {$(
        snippet!([no_hot_bin_ $variant] () { (0u32, <$type>::NOTHING) });
        snippet!([choose_hot_bin_ $variant] (hot: HotBin<$type>, bin: u32, probe: u32) { choose_hot_bin(hot, bin, probe) });
        // Takes an update for a bin, or for 0. The thread's copy of the bins is `copy` words past the first.
        snippet!([add_to_bin_ $variant] (hot: HotBin<$type>, bin: u32, value: $type, copy: u64) {
            if bin != hot.0 && bin != 0 {
                value.add_to_bin(bin + copy as u32 * 8);
            }
            (hot.0, select(bin == hot.0, hot.1.plus(value), hot.1))
        });
        snippet!([drain_ $variant] (hot: HotBin<$type>) { drain(hot) });
        // Adds a block's bin to the total that all blocks share.
        snippet!([flush_ $variant] (index: u64, pitch: u32, copies: u32, totals: u64) {
            let sum: $type = sum_copies(index as u32, pitch, copies);
            if sum.bits() != <$type>::NOTHING.bits() {
                sum.add_to((totals as *mut $type).add(index as usize));
            }
        });
        // A bin's sum: from that total if blocks share one, and else from this block's copies.
        snippet!([total_ $variant] (index: u32, predicate: bool, pitch: u32, copies: u32, split: u64, total: u64) {
            if split != 0 { <$type>::of_bin(total) } else { sum_copies(index, pitch, select(predicate, copies, 0)) }
        });
    )*};
}
bins!(F64 f64, I64 i64);
