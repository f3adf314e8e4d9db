//! A batch of a row, as vectors.

use super::tree::LANES;
use super::vectors::{self, CHECKED, DOUBLE, SINGLE, SQUARES};
use crate::memory::{LINE, prefetch};
use evenkeel_kernels::reduce::{Combine, Items, Term};
use evenkeel_kernels::scalar::is_nan;
use fearless_simd::prelude::*;
use fearless_simd::u8x64;

/// The most items that are counted at once. Each byte of a vector then counts under 256 of them.
pub(super) const LONGEST_COUNT: usize = 8192;

#[derive(Clone, Copy)]
pub(super) struct Batch<'a, T, S> {
    /// The items, after enough others to make up [`LANES`] if they are fewer.
    padded: &'a [T],
    len: usize,
    /// How many bytes ahead to prefetch, or 0.
    prefetch: usize,
    simd: S,
}

impl<'a, T: Copy, S: Simd> Batch<'a, T, S> {
    /// The last `len` of `padded`.
    ///
    /// # Safety
    /// `padded` has that many items, and at least [`LANES`]. `len` is not 0.
    #[cfg_attr(optimized, inline(always))]
    pub unsafe fn new(padded: &'a [T], len: usize, prefetch: usize, simd: S) -> Self {
        // SAFETY: the caller guarantees each of these.
        unsafe { core::hint::assert_unchecked(0 < len && len.max(LANES) <= padded.len()) };
        Self {
            padded,
            len,
            prefetch,
            simd,
        }
    }

    #[cfg_attr(optimized, inline(always))]
    fn items(self) -> &'a [T] {
        &self.padded[self.padded.len() - self.len..]
    }

    /// Combines two terms of each item, as `MODE` says.
    #[cfg_attr(optimized, inline(always))]
    fn folds<A: Term, const MODE: u8>(
        self,
        how: Combine,
        terms: impl Fn(T, i32) -> [A; 2],
    ) -> [A; 2] {
        // Each `if const` spares the compiler the other branch.
        if const { A::IS_FLOAT } {
            let first = (self.padded.as_ptr()).wrapping_add(self.padded.len() - self.len);
            vectors::fold::<S, A, MODE>(
                self.simd,
                how,
                self.len,
                #[cfg_attr(optimized, inline(always))]
                |at, len| {
                    let ahead = first.wrapping_offset(at).wrapping_byte_add(self.prefetch);
                    if self.prefetch > 0 {
                        for line in 0..len * size_of::<T>() / LINE {
                            prefetch(ahead.wrapping_byte_add(line * LINE).cast());
                        }
                    }
                },
                #[cfg_attr(optimized, inline(always))]
                |at, lane| {
                    // SAFETY: `fold` asks only for the items and the last `LANES`, which are all in `padded`.
                    let item = unsafe { *first.offset(at).add(lane) };
                    terms(item, at as i32 + lane as i32)
                },
            )
        } else {
            // The order cannot matter, so the compiler chooses its own.
            let (items, [mut first, mut second]) = (self.items(), [how.identity(); 2]);
            #[allow(
                clippy::needless_range_loop,
                reason = "with an iterator, a constant term stays a loop"
            )]
            for position in 0..items.len() {
                let terms = terms(items[position], position as i32);
                (first, second) = (how.apply(first, terms[0]), how.apply(second, terms[1]));
            }
            [first, second]
        }
    }

    /// How many items pass a test in each lane. The `last` vector overlaps the one before.
    #[cfg_attr(optimized, inline(always))]
    fn count_in_lanes(self, last: &[T; 64], test: impl Fn(T) -> bool) -> [u8; 64] {
        macro_rules! bytes {
            ($lane:ident => $value:expr) => {{
                let mut lanes = [0; 64];
                for ($lane, each) in lanes.iter_mut().enumerate() {
                    *each = $value;
                }
                u8x64::load_array(self.simd, lanes)
            }};
            ($items:ident) => {
                bytes!(lane => test($items[lane]).into())
            };
        }
        let is_new = bytes!(lane => lane as u8).simd_ge((self.len.wrapping_neg() % 64) as u8);
        let mut counts = [u8x64::splat(self.simd, 0); 4];
        counts[0] = is_new.select(bytes!(last), counts[0]);
        let vectors = self.items()[..self.len - 1].as_chunks::<64>().0;
        let (blocks, rest) = vectors.as_chunks::<4>();
        for block in blocks {
            for (count, items) in counts.iter_mut().zip(block) {
                *count += bytes!(items);
            }
        }
        for (vector, count) in counts.iter_mut().enumerate().take(3) {
            if let Some(items) = rest.get(vector) {
                *count += bytes!(items);
            }
        }
        *((counts[0] + counts[1]) + (counts[2] + counts[3]))
    }
}

impl<T: Copy, S: Simd> Items<T> for Batch<'_, T, S> {
    #[cfg_attr(optimized, inline(always))]
    fn fold<A: Term>(self, how: Combine, term: impl Fn(T, i32) -> A) -> A {
        self.folds::<A, SINGLE>(
            how,
            #[cfg_attr(optimized, inline(always))]
            |item, position| [term(item, position); 2],
        )[0]
    }

    /// It is quicker without care for NaN, and a sum beside it shows if there may have been one.
    #[cfg_attr(optimized, inline(always))]
    fn extreme(self, how: Combine) -> T
    where
        T: Term,
    {
        if const { T::IS_FLOAT } {
            let [extreme, sum] = self.folds::<T, CHECKED>(how, |item, _| [item; 2]);
            let has_nan = is_nan(sum) && has_nan(self.items());
            if has_nan { T::MISSING } else { extreme }
        } else {
            self.fold(how, |item, _| item)
        }
    }

    #[cfg_attr(optimized, inline(always))]
    fn sums<A: Term>(self, terms: impl Fn(T) -> [A; 2]) -> [A; 2] {
        self.folds::<A, DOUBLE>(
            Combine::Add,
            #[cfg_attr(optimized, inline(always))]
            |item, _| terms(item),
        )
    }

    #[cfg_attr(optimized, inline(always))]
    fn moments(self, term: impl Fn(T) -> f64) -> [f64; 2] {
        self.folds::<f64, SQUARES>(
            Combine::Add,
            #[cfg_attr(optimized, inline(always))]
            |item, _| [term(item); 2],
        )
    }

    /// In the bytes of a vector, or for a few items, those of a word.
    #[cfg_attr(optimized, inline(always))]
    fn count(self, test: impl Fn(T) -> bool) -> u16 {
        const EVEN_BYTES: u64 = 0x00ff_00ff_00ff_00ff;
        let paired = |bytes: u64| (bytes & EVEN_BYTES) + (bytes >> 8 & EVEN_BYTES);
        let pairs = if let Some(last) = self.items().last_chunk() {
            let bytes = self.count_in_lanes(last, test);
            let words = bytes.as_chunks::<8>().0.iter();
            words.map(|&word| paired(u64::from_le_bytes(word))).sum()
        } else {
            let word = |items: &[T; 8]| u64::from_le_bytes(items.map(|item| test(item).into()));
            let (words, rest) = self.items().as_chunks::<8>();
            let last = self.padded.last_chunk().map_or(0, word);
            let rest = (last >> 8) >> (56 - 8 * rest.len());
            paired(words.iter().take(7).map(word).sum::<u64>() + rest)
        };
        (pairs.wrapping_mul(0x0001_0001_0001_0001) >> 48) as u16
    }
}

#[cold]
fn has_nan<T: Term>(items: &[T]) -> bool {
    vectorized!(items.iter().fold(false, |any, &item| any | is_nan(item)))
}
