//! Folds along a stretch of a row, in a fixed order, so that every SIMD level gives the same bits.

use super::memory::{LINE, prefetch};
use super::vectors::{combined, combined_numbers, from_fn};
use crate::reduce::{BATCH, Combine, Items, Term};
use crate::scalar::is_nan;
use core::mem::transmute_copy;
use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f32x16, f64x4, f64x8};

/// The lanes of `f32` in a short row's vectors, and in a long one's.
pub const NARROW: usize = 8;
pub const WIDE: usize = 16;

/// The most items in a short row. Taking its vectors in turn then makes a tree 14 deep.
pub const SHORT_ROW: usize = 96;

/// The vectors that are combined among themselves before they join a total.
const ROUND: usize = 8;

/// How two terms are folded: both alike; or with the second squared, which must be exact, as some
/// levels fuse it and some do not; or the first as if it had no NaN, and the second to its sum.
const PLAIN: u8 = 0;
const SQUARES: u8 = 1;
const CHECKED: u8 = 2;

/// A batch of a row, which is short if `W` is [`NARROW`].
#[derive(Clone, Copy)]
pub(super) struct Stretch<'a, T, S, const W: usize> {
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
        // An extreme is quicker without care for NaN, and a sum beside it shows if there was one.
        if A::IS_FLOAT && W == WIDE && matches!(how, Combine::Max | Combine::Min) {
            let terms = |item, position| [term(item, position); 2];
            let [extreme, sum] = self.folds::<A, CHECKED>(how, terms);
            if !is_nan(sum) {
                return extreme;
            }
        }
        self.folds::<A, PLAIN>(
            how,
            #[inline(always)]
            |item, position| [term(item, position); 2],
        )[0]
    }

    #[inline(always)]
    fn sums<A: Term>(self, terms: impl Fn(T) -> [A; 2]) -> [A; 2] {
        self.folds::<A, PLAIN>(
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
        match W {
            NARROW => moments!(f64x4, 4),
            _ => moments!(f64x8, 8),
        }
    }

    /// Eight to a word. A batch has too few words for one byte's count to carry into the next.
    #[inline(always)]
    fn count(self, test: impl Fn(T) -> bool) -> u16 {
        const { assert!(BATCH / 8 < 256) };
        const EVEN_BYTES: u64 = 0x00ff_00ff_00ff_00ff;
        let word = |items: &[T; 8]| u64::from_le_bytes(items.map(|item| test(item).into()));
        let (words, rest) = self.items.as_chunks::<8>();
        let last = &self.window.as_chunks::<8>().0[W / 8 - 1];
        let mut bytes = (word(last) >> 8) >> (56 - 8 * rest.len());
        for items in words {
            bytes += word(items);
        }
        let pairs = (bytes & EVEN_BYTES) + (bytes >> 8 & EVEN_BYTES);
        (pairs.wrapping_mul(0x0001_0001_0001_0001) >> 48) as u16
    }
}

impl<T: Copy, S: Simd, const W: usize> Stretch<'_, T, S, W> {
    /// The folds of two terms. The compiler drops one that is not used.
    #[inline(always)]
    fn folds<A: Term, const MODE: u8>(
        self,
        how: Combine,
        terms: impl Fn(T, i32) -> [A; 2],
    ) -> [A; 2] {
        match (size_of::<A>(), W) {
            (4, NARROW) if A::IS_FLOAT => self.by_vectors::<A, f32x8<S>, 8, MODE>(how, terms),
            (4, _) if A::IS_FLOAT => self.by_vectors::<A, f32x16<S>, 16, MODE>(how, terms),
            (8, NARROW) if A::IS_FLOAT => self.by_vectors::<A, f64x4<S>, 4, MODE>(how, terms),
            (8, _) if A::IS_FLOAT => self.by_vectors::<A, f64x8<S>, 8, MODE>(how, terms),
            // The order cannot matter, so the compiler chooses its own.
            _ => {
                let [mut first, mut second] = [how.identity(); 2];
                for position in 0..self.items.len() {
                    let terms = terms(self.items[position], position as i32);
                    (first, second) = (how.apply(first, terms[0]), how.apply(second, terms[1]));
                }
                [first, second]
            }
        }
    }

    /// For a long batch of `f32`, the depth is 3 in a round, 6 across rounds, 1 to take in the odd
    /// vectors, which are no deeper, and 4 across lanes.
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
        /// The pair of an expression for each term. An array would not stay in vector registers.
        macro_rules! both {
            ($term:ident => $value:expr) => {
                ({ let $term = 0; $value }, { let $term = 1; $value })
            };
            ($term:ident, |$($pair:ident),*| $value:expr) => {(
                { let ($term, $($pair),*) = (0, $($pair.0),*); $value },
                { let ($term, $($pair),*) = (1, $($pair.1),*); $value },
            )};
        }
        /// The terms of a vector of items, which starts at a position.
        macro_rules! terms {
            ($items:expr, $start:expr) => {
                both!(term => vector!(lane => terms($items[lane], $start + lane as i32)[term]))
            };
        }
        macro_rules! combined {
            ($term:ident, $a:expr, $b:expr) => {
                match (MODE, $term) {
                    (CHECKED, 0) => combined_numbers(how, $a, $b),
                    (CHECKED, _) => $a + $b,
                    _ => combined(how, $a, $b),
                }
            };
        }
        macro_rules! join {
            ($a:expr, $b:expr) => {{
                let (a, b) = ($a, $b);
                both!(term, |a, b| combined!(term, a, b))
            }};
        }
        /// The totals of one vector's terms, or of those and earlier totals.
        macro_rules! totals {
            ($terms:expr) => {{
                let terms = $terms;
                both!(term, |terms| if MODE == SQUARES && term == 1 {
                    terms * terms
                } else {
                    terms
                })
            }};
            ($totals:expr, $terms:expr) => {{
                let (totals, terms) = ($totals, $terms);
                both!(term, |totals, terms| match MODE == SQUARES && term == 1 {
                    true => terms.mul_add(terms, totals),
                    false => combined!(term, totals, terms),
                })
            }};
        }
        // The last vector is taken from the window, less any items that the one before has.
        let len = self.items.len();
        let vectors = self.items[..len.saturating_sub(1)].as_chunks::<N>().0;
        let (rounds, mut singles) = match W {
            NARROW => (&[][..], vectors),
            _ => vectors.as_chunks::<ROUND>(),
        };
        let nothing = both!(term => vector!(_ => if MODE == CHECKED && term == 1 { A::NOTHING } else { how.identity() })
        );
        let (mut totals, mut odd, mut start) = (nothing, nothing, 0);
        /// The terms of the next vector, and the totals of the next two or four.
        macro_rules! next {
            ($items:expr) => {{
                start += N as i32;
                terms!($items, start - N as i32)
            }};
        }
        macro_rules! pair {
            ($vectors:expr) => {
                totals!(totals!(next!($vectors[0])), next!($vectors[1]))
            };
        }
        macro_rules! four {
            ($vectors:expr) => {
                join!(pair!($vectors), pair!($vectors[2..]))
            };
        }
        // All is read in order: a jump would stop the processor from fetching ahead.
        for round in rounds {
            if self.ahead > 0 {
                for line in (0..size_of_val(round)).step_by(LINE) {
                    prefetch(round.as_ptr().cast::<u8>().wrapping_add(self.ahead + line));
                }
            }
            let halves = (four!(round[..4]), four!(round[4..]));
            totals = join!(totals, join!(halves.0, halves.1));
        }
        if W == WIDE
            && let Some((four, rest)) = singles.split_first_chunk::<4>()
        {
            (odd, singles) = (four!(four), rest);
        }
        if W == WIDE
            && let Some((pair, rest)) = singles.split_first_chunk::<2>()
        {
            (odd, singles) = (join!(odd, pair!(pair)), rest);
        }
        for items in singles.iter().take(if W == WIDE { 1 } else { SHORT_ROW }) {
            odd = totals!(odd, next!(items));
        }
        let skipped = A::small((len.wrapping_neg() % N) as u8);
        let counted = vector!(lane => A::small(lane as u8)).simd_ge(vector!(_ => skipped));
        let last = terms!(self.window[W - N..], len as i32 - N as i32);
        odd = totals!(
            odd,
            both!(_term, |last, nothing| counted.select(last, nothing))
        );
        let totals = if W == NARROW { odd } else { join!(totals, odd) };
        <[A; 2]>::from(both!(term, |totals| {
            let mut total = totals;
            if N == 16 {
                total = combined!(term, total, total.rotate_elements_left::<8>());
            }
            if N >= 8 {
                total = combined!(term, total, total.rotate_elements_left::<4>());
            }
            total = combined!(term, total, total.rotate_elements_left::<2>());
            total = combined!(term, total, total.rotate_elements_left::<1>());
            // SAFETY: as above.
            unsafe { transmute_copy::<_, A>(&total[0]) }
        }))
    }
}
