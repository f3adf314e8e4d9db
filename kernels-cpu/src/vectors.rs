//! What the folds along rows do with vectors of floats.

use core::mem::transmute_copy;
use evenkeel_kernels::reduce::{Combine, Term};
use fearless_simd::prelude::*;

/// The vector whose lanes are `lane(0)` and on.
///
/// # Safety
/// `V`'s array is `N` of `A`.
#[inline(always)]
pub(crate) unsafe fn from_fn<S: Simd, V: SimdFloat<S>, A: Term, const N: usize>(
    simd: S,
    lane: impl Fn(usize) -> A,
) -> V {
    let mut lanes = [A::NOTHING; N];
    for (index, each) in lanes.iter_mut().enumerate() {
        *each = lane(index);
    }
    // SAFETY: the caller's promise.
    V::load_array(simd, unsafe { transmute_copy(&lanes) })
}

/// [`Combine::apply`] on each lane. The compiler does not keep a scalar one's totals in vectors.
#[inline(always)]
pub(crate) fn combined<S: Simd, V: SimdFloat<S>>(how: Combine, a: V, b: V) -> V {
    let (greater, lesser) = (a.simd_gt(b).select(a, b), a.simd_lt(b).select(a, b));
    match how {
        Combine::Add => a + b,
        Combine::Max => a.simd_eq(a).select(greater, a),
        Combine::Min => a.simd_eq(a).select(lesser, a),
        Combine::NanMax => b.simd_eq(b).select(greater, a),
        Combine::NanMin => b.simd_eq(b).select(lesser, a),
    }
}

/// [`combined`] for lanes that are not NaN, in one instruction.
#[inline(always)]
pub(crate) fn combined_numbers<S: Simd, V: SimdFloat<S>>(how: Combine, a: V, b: V) -> V {
    match how {
        Combine::Add => a + b,
        Combine::Max | Combine::NanMax => a.max(b),
        Combine::Min | Combine::NanMin => a.min(b),
    }
}
