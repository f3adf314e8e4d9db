//! Folds along a stretch of a row, in a fixed order, so that every SIMD level gives the same bits.

use crate::memory::{LINE, prefetch};
use crate::vectors::{combined, combined_numbers, from_fn};
use core::mem::transmute_copy;
use evenkeel_kernels::reduce::{Combine, Items, Term};
use evenkeel_kernels::scalar::is_nan;
use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f32x16, f64x4, f64x8, u8x64};

/// The lanes of `f32` in a short row's vectors, and in a long one's.
pub const NARROW: usize = 8;
pub const WIDE: usize = 16;

/// The most items in a short row. Taking its vectors in turn then makes a tree 14 deep.
pub const SHORT_ROW: usize = 96;

/// The most items that are counted at once. Each byte of a vector then counts under 256 of them.
pub const COUNTED: usize = 8192;

/// What is folded: one term; two alike; two, with the second squared, which must be exact, as some
/// levels fuse it and some do not; or the first as if it had no NaN, and the second to its sum.
const SINGLE: u8 = 0;
const DOUBLE: u8 = 1;
const SQUARES: u8 = 2;
const CHECKED: u8 = 3;

/// A batch of a row, which is short if `W` is [`NARROW`].
#[derive(Clone, Copy)]
pub(crate) struct Stretch<'a, T, S, const W: usize> {
    pub items: &'a [T],
    /// Its last items, after any others of the right type if it is shorter than this.
    pub window: &'a [T; W],
    /// How many bytes ahead to ask for memory, or 0.
    pub ahead: usize,
    pub simd: S,
}

impl<T: Copy, S: Simd, const W: usize> Items<T> for Stretch<'_, T, S, W> {
    #[inline(always)]
    fn fold<A: Term>(self, how: Combine, term: impl Fn(T, i32) -> A) -> A {
        self.folds::<A, SINGLE>(
            how,
            #[inline(always)]
            |item, position| [term(item, position); 2],
        )[0]
    }

    /// It is quicker without care for NaN, and a sum beside it shows if there was one.
    #[inline(always)]
    fn extreme(self, how: Combine) -> T
    where
        T: Term,
    {
        if const { T::IS_FLOAT && W == WIDE } {
            let [extreme, sum] = self.folds::<T, CHECKED>(how, |item, _| [item; 2]);
            if !is_nan(sum) {
                return extreme;
            }
        }
        self.fold(how, |item, _| item)
    }

    #[inline(always)]
    fn sums<A: Term>(self, terms: impl Fn(T) -> [A; 2]) -> [A; 2] {
        self.folds::<A, DOUBLE>(
            Combine::Add,
            #[inline(always)]
            |item, _| terms(item),
        )
    }

    #[inline(always)]
    fn moments(self, term: impl Fn(T) -> f64) -> [f64; 2] {
        macro_rules! moments {
            ($vector:ident, $lanes:literal) => {
                self.by_vectors::<f64, $vector<S>, $lanes, SQUARES>(
                    Combine::Add,
                    #[inline(always)]
                    |item, _| [term(item); 2],
                )
            };
        }
        if const { W == NARROW } {
            moments!(f64x4, 4)
        } else {
            moments!(f64x8, 8)
        }
    }

    /// In the bytes of a vector, or for a few items, those of a word.
    #[inline(always)]
    fn count(self, test: impl Fn(T) -> bool) -> u16 {
        const EVEN_BYTES: u64 = 0x00ff_00ff_00ff_00ff;
        let paired = |bytes: u64| (bytes & EVEN_BYTES) + (bytes >> 8 & EVEN_BYTES);
        let pairs = if const { W == WIDE }
            && let Some(last) = self.items.last_chunk()
        {
            let bytes = self.count_in_lanes(last, test);
            let words = bytes.as_chunks::<8>().0.iter();
            words.map(|&word| paired(u64::from_le_bytes(word))).sum()
        } else {
            let word = |items: &[T; 8]| u64::from_le_bytes(items.map(|item| test(item).into()));
            let (words, rest) = self.items.as_chunks::<8>();
            let last = &self.window.as_chunks::<8>().0[W / 8 - 1];
            let mut bytes = (word(last) >> 8) >> (56 - 8 * rest.len());
            for items in words.iter().take(SHORT_ROW / 8) {
                bytes += word(items);
            }
            paired(bytes)
        };
        (pairs.wrapping_mul(0x0001_0001_0001_0001) >> 48) as u16
    }
}

impl<T: Copy, S: Simd, const W: usize> Stretch<'_, T, S, W> {
    /// How many items pass a test in each lane. The `last` vector goes back over others.
    #[inline(always)]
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
        let len = self.items.len();
        let counted = bytes!(lane => lane as u8).simd_ge((len.wrapping_neg() % 64) as u8);
        let mut counts = [u8x64::splat(self.simd, 0); 4];
        counts[0] = counted.select(bytes!(last), counts[0]);
        let (rounds, vectors) = self.items[..len - 1].as_chunks::<64>().0.as_chunks::<4>();
        for round in rounds {
            for (count, items) in counts.iter_mut().zip(round) {
                *count += bytes!(items);
            }
        }
        for (vector, count) in counts.iter_mut().enumerate().take(3) {
            if let Some(items) = vectors.get(vector) {
                *count += bytes!(items);
            }
        }
        *((counts[0] + counts[1]) + (counts[2] + counts[3]))
    }

    /// The folds of two terms. The compiler drops one that is not used.
    #[inline(always)]
    fn folds<A: Term, const MODE: u8>(
        self,
        how: Combine,
        terms: impl Fn(T, i32) -> [A; 2],
    ) -> [A; 2] {
        // Each `if const` spares the compiler the other branch.
        if const { !A::IS_FLOAT } {
            // The order cannot matter, so the compiler chooses its own.
            let [mut first, mut second] = [how.identity(); 2];
            for position in 0..self.items.len() {
                let terms = terms(self.items[position], position as i32);
                (first, second) = (how.apply(first, terms[0]), how.apply(second, terms[1]));
            }
            [first, second]
        } else if const { size_of::<A>() == 4 && W == NARROW } {
            self.by_vectors::<A, f32x8<S>, 8, MODE>(how, terms)
        } else if const { size_of::<A>() == 4 } {
            self.by_vectors::<A, f32x16<S>, 16, MODE>(how, terms)
        } else if const { W == NARROW } {
            self.by_vectors::<A, f64x4<S>, 4, MODE>(how, terms)
        } else {
            self.by_vectors::<A, f64x8<S>, 8, MODE>(how, terms)
        }
    }

    /// For a long batch of `f32`, the depth is 2 in a round of four vectors, 7 across the rounds of one
    /// of two totals, 1 across those, and 4 across lanes. The odd vectors count as a round.
    #[inline(always)]
    fn by_vectors<A: Term, V: SimdFloat<S>, const N: usize, const MODE: u8>(
        self,
        how: Combine,
        terms: impl Fn(T, i32) -> [A; 2],
    ) -> [A; 2] {
        macro_rules! vector {
            ($lane:pat => $value:expr) => {
                // SAFETY: each caller picks a `V` whose array is `N` of `A`.
                unsafe {
                    from_fn::<S, V, A, N>(
                        self.simd,
                        #[inline(always)]
                        |$lane| $value,
                    )
                }
            };
        }
        let unused = vector!(_ => A::NOTHING);
        /// The pair of an expression for each `TERM`. An array would not stay in vector registers.
        macro_rules! both {
            ($($pair:ident),* => $value:expr) => {(
                { #[allow(dead_code)] const TERM: usize = 0; $(let $pair = $pair.0;)* $value },
                if const { MODE == SINGLE } {
                    unused
                } else {
                    #[allow(dead_code)] const TERM: usize = 1; $(let $pair = $pair.1;)* $value
                },
            )};
        }
        macro_rules! combined {
            ($a:expr, $b:expr) => {
                if const { MODE == CHECKED && TERM == 0 } {
                    combined_numbers(how, $a, $b)
                } else if const { MODE != SINGLE } {
                    $a + $b
                } else {
                    combined(how, $a, $b)
                }
            };
        }
        macro_rules! join {
            ($a:expr, $b:expr) => {{
                let (a, b) = ($a, $b);
                both!(a, b => combined!(a, b))
            }};
        }
        /// The terms of a vector of items, which starts at a position.
        macro_rules! terms {
            ($items:expr, $start:expr) => {
                both!(=> vector!(lane => terms($items[lane], $start as i32 + lane as i32)[TERM]))
            };
        }
        /// The totals of one vector's terms, or of those and earlier totals.
        macro_rules! totals {
            ($terms:expr) => {{
                let terms = $terms;
                both!(terms => if const { MODE == SQUARES && TERM == 1 } { terms * terms } else { terms })
            }};
            ($totals:expr, $terms:expr) => {{
                let (totals, terms) = ($totals, $terms);
                both!(totals, terms => if const { MODE == SQUARES && TERM == 1 } {
                    terms.mul_add(terms, totals)
                } else {
                    combined!(totals, terms)
                })
            }};
        }
        let nothing = both!(=> if TERM == 0 { vector!(_ => how.identity()) } else { unused });
        // The last vector is taken from the window, less any items that the one before has.
        let len = self.items.len();
        let mut vectors = self.items[..len.saturating_sub(1)].as_chunks::<N>().0;
        let (mut next, mut other, mut odd, mut start) = (nothing, nothing, nothing, 0);
        if const { W == WIDE } {
            let mut fourth = nothing;
            let rounds;
            (rounds, vectors) = vectors.as_chunks::<4>();
            // All is read in order: a jump would stop the processor from fetching ahead.
            for round @ [a, b, c, d] in rounds {
                if self.ahead > 0 {
                    for line in (0..size_of_val(round)).step_by(LINE) {
                        prefetch(round.as_ptr().cast::<u8>().wrapping_add(self.ahead + line));
                    }
                }
                if const { MODE == SQUARES } {
                    // Sums in `f64` need no tree, and each square is then fused with its addition.
                    next = totals!(next, terms!(a, start));
                    other = totals!(other, terms!(b, start + N));
                    odd = totals!(odd, terms!(c, start + 2 * N));
                    fourth = totals!(fourth, terms!(d, start + 3 * N));
                } else {
                    let first = totals!(totals!(terms!(a, start)), terms!(b, start + N));
                    let second =
                        totals!(totals!(terms!(c, start + 2 * N)), terms!(d, start + 3 * N));
                    (next, other) = (other, join!(next, join!(first, second)));
                }
                start += 4 * N;
            }
            if const { MODE == SQUARES } {
                other = join!(other, fourth);
            }
        }
        for items in vectors {
            odd = totals!(odd, terms!(items, start));
            start += N;
        }
        let skipped = A::small((len.wrapping_neg() % N) as u8);
        let counted = vector!(lane => A::small(lane as u8)).simd_ge(vector!(_ => skipped));
        let last = terms!(self.window[W - N..], len.wrapping_sub(N));
        let mut totals = totals!(odd, both!(last, nothing => counted.select(last, nothing)));
        if const { W == WIDE } {
            totals = join!(join!(next, totals), other);
        }
        if const { N == 16 } {
            totals = join!(totals, both!(totals => totals.rotate_elements_left::<8>()));
        }
        if const { N >= 8 } {
            totals = join!(totals, both!(totals => totals.rotate_elements_left::<4>()));
        }
        totals = join!(totals, both!(totals => totals.rotate_elements_left::<2>()));
        totals = join!(totals, both!(totals => totals.rotate_elements_left::<1>()));
        // SAFETY: as above.
        unsafe { [transmute_copy(&totals.0[0]), transmute_copy(&totals.1[0])] }
    }
}
