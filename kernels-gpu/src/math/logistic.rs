//! The logistic function and its relatives, in forms that cannot overflow.

use super::coefficients::EXP_COARSE;
use super::constants::{by_precision, power_of_two};
use super::double_word::{
    add_double_word, exp_double_word, log_double_word, log1p_double_word, two_sum,
};
use super::exponential::{Reduced, exp_nonpositive, headroom, reduce, saturation};
use super::logarithm::add_log1p_unit;
use super::{at_least, clamp};
use crate::real::Real;

/// `1 / (1 + e^-x)`.
#[inline(always)]
pub fn sigmoid<T: Real>(x: T) -> T {
    // Numerator and denominator are both scaled down, so `e^-x` stays finite for as long as the
    // result is above 0.
    let unit = power_of_two::<T>(-headroom::<T>());
    let x = clamp(x, -saturation::<T>(), T::from_f64(40.0));
    let Reduced { remainder, scale } = reduce(x, -1.0, -headroom::<T>());
    let exp = EXP_COARSE
        .scaled_at(-T::ONE, -T::ONE, remainder)
        .fma(remainder, T::ONE);
    // A CPU's division stalls when it underflows, which a numerator of 0 spares it.
    let vanishes = cfg!(not(target_arch = "nvptx64")) && x < by_precision(-104.0, -746.0);
    (if vanishes { T::ZERO } else { unit }).div_normal(exp.fma(scale, unit))
}

/// `log(1 + e^x)`.
#[inline(always)]
pub fn softplus<T: Real>(x: T) -> T {
    add_log1p_unit(at_least(x, T::ZERO), exp_nonpositive(-x.abs()))
}

/// `log(sigmoid(x))`.
#[inline(always)]
pub fn log_sigmoid<T: Real>(x: T) -> T {
    -softplus(-x)
}

/// `log(e^x + e^y)`.
#[inline(always)]
pub fn logaddexp<T: Real>(x: T, y: T) -> T {
    // The two terms of the result may cancel, so each step keeps its rounding error.
    let (larger, smaller) = if x < y { (y, x) } else { (x, y) };
    let (gap, gap_low) = two_sum(smaller, -larger);
    let sum = add_double_word(larger, log1p_double_word(exp_double_word(gap, gap_low)));
    let decided = !larger.is_finite() & !smaller.is_nan();
    if decided { larger } else { sum }
}

/// `max + log1p(rest)`, rounded once: the last step of a logsumexp whose other terms sum to `rest`.
#[doc(hidden)]
#[inline(always)]
pub fn finish_logsumexp<T: Real>(max: T, rest: T) -> T {
    let (total, total_low) = two_sum(T::ONE, rest);
    let (log, log_low) = log_double_word(total);
    let sum = add_double_word(max, (log, log_low + total_low.div_normal(total)));
    if max.is_finite() { sum } else { max }
}
