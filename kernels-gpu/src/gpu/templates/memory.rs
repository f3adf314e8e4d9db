//! Loads and stores, of elements and of packs. An element under 4 bytes takes a whole register.

use super::cell;
use crate::gpu::compiler::barrier;
use crate::gpu::hardware::{halves, join, load, prefetch, store, wait_for_prior_launch};
use crate::gpu::hardware::{load_shared_32, load_shared_64, store_shared_32, store_shared_64};
use crate::gpu::plain::{Plain, unrolled};

/// The register that holds one component of a pack.
trait Component: Plain {
    /// Element `component` of a pack of elements of `size` bytes.
    fn from_pack(words: [u32; 4], size: usize, component: usize) -> Self;
    /// Puts this in a pack, after the components before it. Its unused bits are zero.
    fn into_pack(self, words: &mut [u32; 4], size: usize, component: usize);
}

impl Component for u32 {
    #[inline(always)]
    fn from_pack(words: [u32; 4], size: usize, component: usize) -> Self {
        words[component * size / 4] >> (component * size % 4 * 8) & (u32::MAX >> (32 - 8 * size))
    }

    #[inline(always)]
    fn into_pack(self, words: &mut [u32; 4], size: usize, component: usize) {
        let (word, shift) = (&mut words[component * size / 4], component * size % 4 * 8);
        *word = if shift == 0 {
            self
        } else {
            *word | self << shift
        };
    }
}

impl Component for u64 {
    #[inline(always)]
    fn from_pack(words: [u32; 4], _: usize, component: usize) -> Self {
        // SAFETY: it only moves registers.
        unsafe { join(words[2 * component], words[2 * component + 1]) }
    }

    #[inline(always)]
    fn into_pack(self, words: &mut [u32; 4], _: usize, component: usize) {
        [words[2 * component], words[2 * component + 1]] = halves(self);
    }
}

#[inline(always)]
unsafe fn load_if(predicate: bool, address: u64, bytes: usize) -> [u32; 4] {
    if predicate {
        // SAFETY: the address is valid if the predicate holds.
        unsafe { load(address, bytes) }
    } else {
        [0; 4]
    }
}

#[inline(always)]
unsafe fn store_one<C: Component>(address: u64, size: usize, value: C) {
    let mut words = [0; 4];
    value.into_pack(&mut words, size, 0);
    // SAFETY: the caller guarantees that `address` is valid for `size` bytes.
    unsafe { store(address, size, words) };
}

/// The tail load: fills a pack, so far zeros, if the array ends `remaining` components into it.
#[inline(always)]
unsafe fn load_tail<C: Component, const N: usize>(
    mut words: [u32; 4],
    address: u64,
    size: usize,
    remaining: i32,
) -> [u32; 4] {
    if 0 < remaining && remaining < N as i32 {
        unrolled!(component in N - 1 => if (component as i32) < remaining {
            // SAFETY: the component is before the end of the array.
            let element = unsafe { load(address + (component * size) as u64, size) };
            C::from_pack(element, size, 0).into_pack(&mut words, size, component);
        });
    }
    words
}

/// The same words, which the compiler cannot trace back to the components and so keep those live.
#[inline(always)]
fn opaque(mut words: [u32; 4]) -> [u32; 4] {
    // SAFETY: it only moves a register.
    unrolled!(word in 4 => unsafe { core::arch::asm!("mov.b32 {0}, {0};", inout(reg32) words[word], options(pure, nomem, nostack)) });
    words
}

/// Stores the components of a pack that are in `start..end`.
#[inline(always)]
unsafe fn store_pack<C: Component, const N: usize>(
    components: [C; N],
    address: u64,
    size: usize,
    start: i32,
    end: i32,
) {
    let mut words = [0; 4];
    unrolled!(component in N => components[component].into_pack(&mut words, size, component));
    // SAFETY: the addresses of those components are valid, and the pack's is aligned.
    unsafe {
        if start <= 0 && end >= N as i32 {
            store(address, size * N, words);
        } else if end > 0 {
            unrolled!(component in N => if (start..end).contains(&(component as i32)) {
                store_one(address + (component * size) as u64, size, C::from_pack(opaque(words), size, component));
            });
        }
    }
}

macro_rules! elements {
    ($($size:tt $component:ty: [$($count:tt)*];)*) => {$(
        snippet!([load_ $size] (address: u64, predicate: bool) { <$component>::from_pack(load_if(predicate, address, $size), $size, 0) });
        snippet!([store_ $size] (address: u64, predicate: bool, value: $component) { if predicate { store_one(address, $size, value) } });
        $(
            snippet!([load_ $size x $count] (address: u64, predicate: bool, remaining: i32) { load_if(predicate & (remaining >= $count), address, $size * $count) });
            snippet!([load_tail_ $size x $count] (words: [u32; 4], address: u64, remaining: i32) {
                load_tail::<$component, $count>(words, address, $size, remaining)
            });
            snippet!([unpack_ $size x $count] (words: [u32; 4]) {
                let mut components = [<$component>::BLANK; $count];
                unrolled!(component in $count => components[component] = <$component>::from_pack(words, $size, component));
                components
            });
            snippet!([store_ $size x $count] (components: [$component; $count], address: u64, predicate: bool, start: i32, end: i32) {
                if predicate { store_pack(components, address, $size, start, end) }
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
    ($($bits:tt $component:ty: $store:ident $load:ident;)*) => {$(
        // A cell of shared memory, and a store and a load so many cells past it.
        snippet!([cell_ $bits] (index: u32) { cell::<$component>(index) });
        snippet!([stage_ $bits] (cell: u32, past: u32, value: $component) { $store(cell + past * ($bits / 8), value) });
        snippet!([unstage_ $bits] (cell: u32, past: u32) { $load(cell + past * ($bits / 8)) });
    )*};
}

cells! {
    32 u32: store_shared_32 load_shared_32;
    64 u64: store_shared_64 load_shared_64;
}

snippet!([prefetch] (address: u64, predicate: bool) { if predicate { prefetch(address) } });
snippet!([barrier] () { barrier() });
snippet!([wait_for_prior_launch] () { wait_for_prior_launch() });
