//! Constants whose value depends on the precision. All fold at compile time.

use crate::real::Real;

/// `single` for `f32` and `double` for `f64`.
#[inline(always)]
pub(super) fn by_precision<T: Real>(single: f64, double: f64) -> T {
    T::from_f64(if T::IS_DOUBLE { double } else { single })
}

/// `2^exponent`, for a normal result.
#[inline(always)]
pub(super) fn power_of_two<T: Real>(exponent: i32) -> T {
    T::from_f64(f64::from_bits(((exponent + 1023) as u64) << 52))
}

/// `ln 2` as a sum of two positive parts. The first is short enough that its product with any
/// exponent is exact.
#[inline(always)]
pub(super) fn ln_2_parts<T: Real>() -> (T, T) {
    (
        by_precision(0.693145751953125, 0.6931471805598903),
        by_precision(1.4286068203094173e-6, 5.497923018708371e-14),
    )
}
