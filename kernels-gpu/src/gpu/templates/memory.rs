//! Loads and stores, of elements and of packs. An element under 4 bytes takes a whole register.

use super::cell;
use crate::gpu::hardware::{halves, join, load, prefetch, store, take_turn};
use crate::gpu::hardware::{load_shared_32, load_shared_64, store_shared_32, store_shared_64};
use crate::gpu::plain::{Plain, unrolled};
use crate::gpu::seam::barrier;

/// The register that holds an element.
trait Lane: Plain {
    /// Element `lane` of a pack of elements of `size` bytes.
    fn from_pack(words: [u32; 4], size: usize, lane: usize) -> Self;
    /// Puts this in a pack, after the lanes before it. Its unused bits are zero.
    fn into_pack(self, words: &mut [u32; 4], size: usize, lane: usize);
}

impl Lane for u32 {
    #[inline(always)]
    fn from_pack(words: [u32; 4], size: usize, lane: usize) -> Self {
        words[lane * size / 4] >> (lane * size % 4 * 8) & (u32::MAX >> (32 - 8 * size))
    }

    #[inline(always)]
    fn into_pack(self, words: &mut [u32; 4], size: usize, lane: usize) {
        let (word, shift) = (&mut words[lane * size / 4], lane * size % 4 * 8);
        *word = if shift == 0 {
            self
        } else {
            *word | self << shift
        };
    }
}

impl Lane for u64 {
    #[inline(always)]
    fn from_pack(words: [u32; 4], _: usize, lane: usize) -> Self {
        // SAFETY: it only moves registers.
        unsafe { join(words[2 * lane], words[2 * lane + 1]) }
    }

    #[inline(always)]
    fn into_pack(self, words: &mut [u32; 4], _: usize, lane: usize) {
        [words[2 * lane], words[2 * lane + 1]] = halves(self);
    }
}

#[inline(always)]
unsafe fn load_if(live: bool, address: u64, bytes: usize) -> [u32; 4] {
    if live {
        // SAFETY: the address is valid if it is live.
        unsafe { load(address, bytes) }
    } else {
        [0; 4]
    }
}

#[inline(always)]
unsafe fn store_one<L: Lane>(address: u64, size: usize, value: L) {
    let mut words = [0; 4];
    value.into_pack(&mut words, size, 0);
    // SAFETY: the caller's promise that the address is valid.
    unsafe { store(address, size, words) };
}

/// Completes a pack that was not loaded, and so is zeros, as the array ends `room` lanes into it.
#[inline(always)]
unsafe fn mend<L: Lane, const N: usize>(
    mut words: [u32; 4],
    address: u64,
    size: usize,
    room: i32,
) -> [u32; 4] {
    if 0 < room && room < N as i32 {
        unrolled!(lane in N - 1 => if (lane as i32) < room {
            // SAFETY: the lane is before the end of the array.
            let element = unsafe { load(address + (lane * size) as u64, size) };
            L::from_pack(element, size, 0).into_pack(&mut words, size, lane);
        });
    }
    words
}

/// The same words, which the compiler cannot trace back to the lanes and so keep those alive.
#[inline(always)]
fn opaque(mut words: [u32; 4]) -> [u32; 4] {
    // SAFETY: it only moves a register.
    unrolled!(word in 4 => unsafe { core::arch::asm!("mov.b32 {0}, {0};", inout(reg32) words[word], options(pure, nomem, nostack)) });
    words
}

/// Stores the lanes of a pack that are in `start..end`.
#[inline(always)]
unsafe fn close<L: Lane, const N: usize>(
    lanes: [L; N],
    address: u64,
    size: usize,
    start: i32,
    end: i32,
) {
    let mut words = [0; 4];
    unrolled!(lane in N => lanes[lane].into_pack(&mut words, size, lane));
    // SAFETY: the addresses of those lanes are valid, and the pack's is aligned.
    unsafe {
        if start <= 0 && end >= N as i32 {
            store(address, size * N, words);
        } else if end > 0 {
            unrolled!(lane in N => if (start..end).contains(&(lane as i32)) {
                store_one(address + (lane * size) as u64, size, L::from_pack(opaque(words), size, lane));
            });
        }
    }
}

macro_rules! elements {
    ($($size:tt $lane:ty: [$($count:tt)*];)*) => {$(
        snippet!([load_ $size] (address: u64, live: bool) { <$lane>::from_pack(load_if(live, address, $size), $size, 0) });
        snippet!([store_ $size] (address: u64, live: bool, value: $lane) { if live { store_one(address, $size, value) } });
        $(
            snippet!([fetch_ $size x $count] (address: u64, live: bool, room: i32) { load_if(live & (room >= $count), address, $size * $count) });
            snippet!([mend_ $size x $count] (words: [u32; 4], address: u64, room: i32) {
                mend::<$lane, $count>(words, address, $size, room)
            });
            snippet!([open_ $size x $count] (words: [u32; 4]) {
                let mut lanes = [<$lane>::BLANK; $count];
                unrolled!(lane in $count => lanes[lane] = <$lane>::from_pack(words, $size, lane));
                lanes
            });
            snippet!([close_ $size x $count] (lanes: [$lane; $count], address: u64, live: bool, start: i32, end: i32) {
                if live { close(lanes, address, $size, start, end) }
            });
        )*
    )*};
}

elements! {
    1 u32: [2 4 8 16];
    2 u32: [2 4 8];
    4 u32: [2 4];
    8 u64: [2];
}

macro_rules! cells {
    ($($bits:tt $lane:ty: $store:ident $load:ident;)*) => {$(
        // A cell of shared memory, and a store and a load so many cells past it.
        snippet!([cell_ $bits] (index: u32) { cell::<$lane>(index) });
        snippet!([stage_ $bits] (cell: u32, past: u32, value: $lane) { $store(cell + past * ($bits / 8), value) });
        snippet!([unstage_ $bits] (cell: u32, past: u32) { $load(cell + past * ($bits / 8)) });
    )*};
}

cells! {
    32 u32: store_shared_32 load_shared_32;
    64 u64: store_shared_64 load_shared_64;
}

snippet!([prefetch] (address: u64, live: bool) { if live { prefetch(address) } });
snippet!([barrier] () { barrier() });
snippet!([take_turn] () { take_turn() });
