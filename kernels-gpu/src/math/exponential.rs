//! `exp` and the functions made from `expm1`.

use core::f64::consts::{LN_2, LOG2_E};

use super::coefficients::{EXP_NARROW, EXP_WIDE};
use super::constants::{by_precision, ln_2_parts, power_of_two};
use super::{at_least, clamp};
use crate::real::Real;

/// An argument split as `x = n * step * ln 2 + remainder`, with `n` the nearest integer.
pub(super) struct Reduced<T> {
    pub remainder: T,
    /// `2^(n + offset)`, which the caller keeps in the normal range.
    pub scale: T,
}

/// `n` and `2^(n + offset)`, for the integer `n` nearest to `x / (step * ln 2)`.
#[inline(always)]
pub(super) fn nearest_power<T: Real>(x: T, step: f64, offset: i32) -> (T, T) {
    // A sum of this size has an ulp of 1, so its low bits are the exponent field wanted.
    let rounder =
        T::from_f64(((3i64 << (T::FRACTION_BITS - 1)) + (T::EXPONENT_BIAS + offset) as i64) as f64);
    let sum = x.fma(T::from_f64(LOG2_E / step), rounder);
    (sum - rounder, T::decode(sum.encode() << T::FRACTION_BITS))
}

/// Splits `x` by a `step` that is a power of two, of either sign.
#[inline(always)]
pub(super) fn reduce<T: Real>(x: T, step: f64, offset: i32) -> Reduced<T> {
    let (n, scale) = nearest_power(x, step, offset);
    let (high, low) = ln_2_parts::<T>();
    let back = T::from_f64(-step);
    let remainder = n.fma(low * back, n.fma(high * back, x));
    Reduced { remainder, scale }
}

/// A magnitude at which `exp` has long since overflowed or underflowed.
#[inline(always)]
pub(super) fn saturation<T: Real>() -> T {
    by_precision(120.0, 780.0)
}

/// A shift of exponent that brings `exp(saturation())` and its reciprocal into the normal range.
#[inline(always)]
pub(super) fn headroom<T: Real>() -> i32 {
    if T::IS_DOUBLE { 128 } else { 64 }
}

/// `e^x`.
#[inline(always)]
pub fn exp<T: Real>(x: T) -> T {
    // Reducing by `2 ln 2` gives the square root of the scale, which is normal even where the
    // result is subnormal or infinite.
    let Reduced { remainder, scale } = reduce(clamp(x, -saturation::<T>(), saturation()), 2.0, 0);
    (remainder * scale).fma(EXP_WIDE.at(remainder), scale) * scale
}

/// [`exp`] for `f32`.
#[inline(always)]
pub fn expf(x: f32) -> f32 {
    exp(x)
}

/// A cheaper [`exp`] for `x <= 0`, `-inf` and NaN. Other arguments give an unspecified value.
#[doc(hidden)]
#[inline(always)]
pub fn exp_nonpositive<T: Real>(x: T) -> T {
    let Reduced { remainder, scale } =
        reduce(at_least(x, -saturation::<T>()), 1.0, headroom::<T>());
    let unit = power_of_two(-headroom::<T>());
    EXP_NARROW
        .scaled_at(unit, T::ONE, remainder)
        .fma(remainder, unit)
        * scale
}

/// `e^x - 1`, accurate near 0.
#[inline(always)]
pub fn expm1<T: Real>(x: T) -> T {
    let Reduced { remainder, scale } = reduce(clamp(x, T::from_f64(-64.0), saturation()), 2.0, 0);
    let inverse = T::decode(T::ONE.encode() + T::ONE.encode() - scale.encode());
    // `scale^2 e^r - 1`. The negated difference is -0 where the scale is 1, which keeps a zero's sign.
    (remainder * scale).fma(EXP_WIDE.at(remainder), -(inverse - scale)) * scale
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh<T: Real>(x: T) -> T {
    let (half, limit) = (T::from_f64(0.5), T::from_f64(20.0));
    let x = clamp(x, -limit, limit);
    let (n, scale) = nearest_power(x, 0.5, 0);
    // One part of `ln 2` is enough: its error grows with `n`, but the slope of tanh falls faster.
    let remainder = n.fma(T::from_f64(-LN_2 / 2.0), x);
    let slope = EXP_NARROW.scaled_at(T::ONE, T::from_f64(2.0), remainder);
    let half_expm1 = (remainder * scale).fma(slope, -scale.fma(-half, half));
    half_expm1.div_normal(half_expm1 + T::ONE)
}
