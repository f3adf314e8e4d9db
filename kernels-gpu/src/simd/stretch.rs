//! Folds along a stretch of a row, in a fixed order, so that every SIMD level gives the same bits.

use crate::reduce::{Combine, Items, Term};
use core::mem::transmute_copy;
use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f64x4};

/// The most lanes that a fold has.
pub const LANES: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Stretch<'a, T, S> {
    pub items: &'a [T],
    /// Its last items, after any others of the right type if it is shorter than this.
    pub window: &'a [T; LANES],
    pub simd: S,
}

impl<T: Copy, S: Simd> Items<T> for Stretch<'_, T, S> {
    #[inline(always)]
    fn fold<A: Term>(self, how: Combine, term: impl Fn(T, i32) -> A) -> A {
        match size_of::<A>() {
            4 if A::IS_FLOAT => self.by_vectors::<A, f32x8<S>, 8>(how, term),
            8 if A::IS_FLOAT => self.by_vectors::<A, f64x4<S>, 4>(how, term),
            // The order cannot matter, so the compiler chooses its own.
            _ => {
                let mut total = how.identity();
                for position in 0..self.items.len() {
                    total = how.apply(total, term(self.items[position], position as i32));
                }
                total
            }
        }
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

impl<T: Copy, S: Simd> Stretch<'_, T, S> {
    /// For a batch of `f32`, the depth is 9 in a block, 4 across blocks, and 3 across lanes.
    #[inline(always)]
    fn by_vectors<A: Term, V: SimdFloat<S>, const N: usize>(
        self,
        how: Combine,
        term: impl Fn(T, i32) -> A,
    ) -> A {
        let identity: A = how.identity();
        macro_rules! vector {
            ($lane:ident => $value:expr) => {{
                let mut lanes = [identity; N];
                for $lane in 0..N {
                    lanes[$lane] = $value;
                }
                // SAFETY: `fold` picks a `V` whose array is `N` of `A`.
                V::load_array(self.simd, unsafe { transmute_copy(&lanes) })
            }};
        }
        macro_rules! add {
            ($total:ident, $items:expr, $vector:expr) => {
                $total = combined(how, $total, vector!(lane => term($items[lane], ($vector * N + lane) as i32)))
            };
        }
        let (vectors, rest) = self.items.as_chunks::<N>();
        let (fours, singles) = vectors.as_chunks::<4>();
        let nothing = vector!(_lane => identity);
        let mut total = nothing;
        if !rest.is_empty() {
            let (start, skipped) = (self.items.len() as i32 - N as i32, (N - rest.len()) as u8);
            let terms = vector!(lane => term(self.window[LANES - N + lane], start + lane as i32));
            let counted =
                vector!(lane => A::small(lane as u8)).simd_ge(vector!(_lane => A::small(skipped)));
            total = counted.select(terms, nothing);
        }
        for (index, items) in singles.iter().enumerate() {
            add!(total, items, fours.len() * 4 + index);
        }
        for (outer, block) in fours.chunks(8).enumerate() {
            let [mut a, mut b, mut c, mut d] = [nothing; 4];
            for (inner, four) in block.iter().enumerate() {
                let first = (outer * 8 + inner) * 4;
                add!(a, four[0], first);
                add!(b, four[1], first + 1);
                add!(c, four[2], first + 2);
                add!(d, four[3], first + 3);
            }
            total = combined(
                how,
                total,
                combined(how, combined(how, a, b), combined(how, c, d)),
            );
        }
        if N == 8 {
            total = combined(how, total, total.rotate_elements_left::<4>());
        }
        total = combined(how, total, total.rotate_elements_left::<2>());
        total = combined(how, total, total.rotate_elements_left::<1>());
        // SAFETY: as above.
        unsafe { transmute_copy(&total[0]) }
    }
}
