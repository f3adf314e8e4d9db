//! Folds along a stretch of a row, in a fixed order, so that every SIMD level gives the same bits.

use crate::reduce::{BATCH, Combine, Items, Term};
use core::mem::transmute_copy;
use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f64x4};

/// The most lanes that a fold has.
pub const LANES: usize = 8;

/// The most items that one total can take in turn: with the lanes, its tree is then 14 deep.
pub const SHORT: usize = 96;

/// A batch of a row. If `IS_SHORT`, it has from [`LANES`] to [`SHORT`] items.
#[derive(Clone, Copy)]
pub(super) struct Stretch<'a, T, S, const IS_SHORT: bool> {
    pub items: &'a [T],
    /// Its last items, after any others of the right type if it is shorter than this.
    pub window: &'a [T; LANES],
    pub simd: S,
}

impl<T: Copy, S: Simd, const IS_SHORT: bool> Items<T> for Stretch<'_, T, S, IS_SHORT> {
    #[inline(always)]
    fn fold<A: Term>(self, how: Combine, term: impl Fn(T, i32) -> A) -> A {
        self.folds(
            how,
            #[inline(always)]
            |item, position| [term(item, position); 2],
        )[0]
    }

    #[inline(always)]
    fn sums<A: Term>(self, terms: impl Fn(T) -> [A; 2]) -> [A; 2] {
        self.folds(
            Combine::Add,
            #[inline(always)]
            |item, _| terms(item),
        )
    }

    #[inline(always)]
    fn moments(self, term: impl Fn(T) -> f64) -> [f64; 2] {
        self.by_vectors::<f64, f64x4<S>, 4, true>(
            Combine::Add,
            #[inline(always)]
            |item, _| [term(item); 2],
        )
    }

    /// Eight to a word. A batch has too few words for one byte's count to carry into the next.
    #[inline(always)]
    fn count(self, test: impl Fn(T) -> bool) -> u16 {
        const { assert!(BATCH / 8 < 256) };
        const EVEN_BYTES: u64 = 0x00ff_00ff_00ff_00ff;
        let word = |items: &[T; 8]| u64::from_le_bytes(items.map(|item| test(item).into()));
        let (words, rest) = self.items.as_chunks::<8>();
        let mut bytes = (word(self.window) >> 8) >> (56 - 8 * rest.len());
        for items in words {
            bytes += word(items);
        }
        let pairs = (bytes & EVEN_BYTES) + (bytes >> 8 & EVEN_BYTES);
        (pairs.wrapping_mul(0x0001_0001_0001_0001) >> 48) as u16
    }
}

/// [`Combine::apply`] on each lane. The compiler does not keep a scalar one's totals in vectors.
#[inline(always)]
fn combined<S: Simd, V: SimdFloat<S>>(how: Combine, a: V, b: V) -> V {
    let (greater, lesser) = (a.simd_gt(b).select(a, b), a.simd_lt(b).select(a, b));
    match how {
        Combine::Add => a + b,
        Combine::Max => a.simd_eq(a).select(greater, a),
        Combine::Min => a.simd_eq(a).select(lesser, a),
        Combine::NanMax => b.simd_eq(b).select(greater, a),
        Combine::NanMin => b.simd_eq(b).select(lesser, a),
    }
}

impl<T: Copy, S: Simd, const IS_SHORT: bool> Stretch<'_, T, S, IS_SHORT> {
    /// The folds of two terms. The compiler drops one that is not used.
    #[inline(always)]
    fn folds<A: Term>(self, how: Combine, terms: impl Fn(T, i32) -> [A; 2]) -> [A; 2] {
        match size_of::<A>() {
            4 if A::IS_FLOAT => self.by_vectors::<A, f32x8<S>, 8, false>(how, terms),
            8 if A::IS_FLOAT => self.by_vectors::<A, f64x4<S>, 4, false>(how, terms),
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

    /// For a batch of `f32`, the depth is 9 in a block, 3 across blocks, and 3 across lanes. The last
    /// of four blocks is short of a round, and the odd vectors join it.
    /// If `SQUARES`, the second term is squared, which must be exact: some levels fuse it and some do not.
    #[inline(always)]
    fn by_vectors<A: Term, V: SimdFloat<S>, const N: usize, const SQUARES: bool>(
        self,
        how: Combine,
        terms: impl Fn(T, i32) -> [A; 2],
    ) -> [A; 2] {
        let identity: A = how.identity();
        macro_rules! vector {
            ($lane:ident => $value:expr) => {{
                let mut lanes = [identity; N];
                for $lane in 0..N {
                    lanes[$lane] = $value;
                }
                // SAFETY: `folds` picks a `V` whose array is `N` of `A`.
                V::load_array(self.simd, unsafe { transmute_copy(&lanes) })
            }};
        }
        /// The pair of an expression for each term. An array would not stay in vector registers.
        macro_rules! both {
            ($term:ident, |$($pair:ident),*| $value:expr) => {(
                { let ($term, $($pair),*) = (0, $($pair.0),*); $value },
                { let ($term, $($pair),*) = (1, $($pair.1),*); $value },
            )};
        }
        macro_rules! add {
            ($totals:ident, $items:expr, $vector:expr) => {
                $totals = both!(term, |$totals| {
                    let items = vector!(lane => terms($items[lane], ($vector * N + lane) as i32)[term]);
                    match SQUARES && term == 1 {
                        true => items.mul_add(items, $totals),
                        false => combined(how, $totals, items),
                    }
                })
            };
        }
        // The last vector is taken from the window, less any items that the one before has.
        let len = self.items.len();
        let vectors = self.items[..len.saturating_sub(1)].as_chunks::<N>().0;
        let nothing = vector!(_lane => identity);
        let (start, skipped) = (len as i32 - N as i32, (len.wrapping_neg() % N) as u8);
        let counted =
            vector!(lane => A::small(lane as u8)).simd_ge(vector!(_lane => A::small(skipped)));
        let nothing = (nothing, nothing);
        let is_short = IS_SHORT && (N == 8 || SQUARES);
        let (fours, singles) = match is_short {
            true => (&[][..], vectors),
            false => vectors.as_chunks::<4>(),
        };
        // All is read in order: a jump would stop the processor from fetching ahead.
        let (mut totals, mut latest, mut first) = (nothing, nothing, 0);
        for block in fours.chunks(8) {
            let (mut a, mut b, mut c, mut d) = (nothing, nothing, nothing, nothing);
            for four in block {
                add!(a, four[0], first);
                add!(b, four[1], first + 1);
                add!(c, four[2], first + 2);
                add!(d, four[3], first + 3);
                first += 4;
            }
            totals = both!(_term, |totals, latest| combined(how, totals, latest));
            latest = both!(_term, |a, b, c, d| combined(
                how,
                combined(how, a, b),
                combined(how, c, d)
            ));
        }
        let mut odd = nothing;
        for items in singles {
            add!(odd, items, first);
            first += 1;
        }
        let totals = both!(term, |totals, latest, odd, nothing| {
            let last =
                vector!(lane => terms(self.window[LANES - N + lane], start + lane as i32)[term]);
            let last = if SQUARES && term == 1 {
                last * last
            } else {
                last
            };
            let odd = combined(how, odd, counted.select(last, nothing));
            match is_short {
                true => odd,
                false => combined(how, totals, combined(how, latest, odd)),
            }
        });
        <[A; 2]>::from(both!(_term, |totals| {
            let mut total = totals;
            if N == 8 {
                total = combined(how, total, total.rotate_elements_left::<4>());
            }
            total = combined(how, total, total.rotate_elements_left::<2>());
            total = combined(how, total, total.rotate_elements_left::<1>());
            // SAFETY: as above.
            unsafe { transmute_copy::<_, A>(&total[0]) }
        }))
    }
}
