//! Double-word (double-double) arithmetic on unevaluated sums `high + low`, for results that
//! magnify the error of a step.

use super::clamp;
use super::coefficients::{ATANH_TAIL, ATANH_UNIT, EXP_TAIL};
use super::constants::{by_precision, ln_2_parts};
use super::exponential::{nearest_power, saturation};
use super::logarithm::Split;
use crate::real::Real;

/// Dekker's Fast2Sum: `a + b` and its rounding error, where `a` is 0 or the larger in magnitude.
#[inline(always)]
fn fast_two_sum<T: Real>(a: T, b: T) -> (T, T) {
    let sum = a + b;
    (sum, (a - sum) + b)
}

/// Knuth's TwoSum: `a + b` and its rounding error.
#[inline(always)]
pub(super) fn two_sum<T: Real>(a: T, b: T) -> (T, T) {
    let sum = a + b;
    let b_part = sum - a;
    (sum, (a - (sum - b_part)) + (b - b_part))
}

/// `a + high + low`, with one rounding that matters.
#[inline(always)]
pub(super) fn add_double_word<T: Real>(a: T, (high, low): (T, T)) -> T {
    let (sum, error) = two_sum(a, high);
    sum + (error + low)
}

/// TwoProduct: `a * b` and its rounding error.
#[inline(always)]
pub(super) fn two_product<T: Real>(a: T, b: T) -> (T, T) {
    let product = a * b;
    (product, a.fma(b, -product))
}

/// `u = f / (1 + f / 2)`, for which `log1p(f) = 2 atanh(u / 2) = u + u^3 / 12 + ...`.
#[inline(always)]
fn atanh_argument<T: Real>(f: T) -> (T, T) {
    let half = f * T::from_f64(0.5);
    let inverse = T::ONE.div_normal(T::ONE + half);
    let u = f * inverse;
    (u, (-u).fma(half, f - u) * inverse)
}

/// `log1p(f)` for `0 <= f <= 1`, as a sum whose second term is under a twentieth of the first.
#[inline(always)]
pub(super) fn log1p_double_word<T: Real>(f: T) -> (T, T) {
    let (u, u_low) = atanh_argument(f);
    let square = u * u;
    let series = ATANH_UNIT.scaled_at(T::from_f64(0.125), T::from_f64(0.25), square);
    (u, (square * u).fma(series, u_low))
}

/// `log x` as a high and a low word, for a positive finite `x`.
#[inline(always)]
pub(super) fn log_double_word<T: Real>(x: T) -> (T, T) {
    let split = Split::of(x);
    let (exponent, mantissa) = (split.exponent(), split.mantissa());
    let quarter = T::from_f64(0.25);
    let (u, u_low) = atanh_argument(mantissa - T::ONE);
    let (square, square_low) = two_product(u, u);
    let (cube, cube_low) = two_product(square, u);
    let twelfth = T::from_f64(1.0 / 12.0);
    let twelfth_low = by_precision(-2.483526865641276e-9, 4.625929269271485e-18);
    let (cubic, cubic_low) = two_product(cube, twelfth);
    let tail = ATANH_TAIL
        .scaled_at(quarter * quarter, quarter, square)
        .fma(square, twelfth_low);
    // The derivative of the series, which carries `u_low` through it.
    let slope = square.fma(quarter * quarter, quarter).fma(square, T::ONE);
    let low = square_low
        .fma(u, cube_low)
        .fma(twelfth, u_low.fma(slope, cubic_low));

    let (ln_2, ln_2_low) = ln_2_parts::<T>();
    let (sum, first_error) = fast_two_sum(exponent * ln_2, u);
    let (sum, second_error) = fast_two_sum(sum, cubic);
    let low = exponent.fma(ln_2_low, low + (first_error + second_error));
    fast_two_sum(sum, cube.fma(tail, low))
}

/// `e^(high + low)`. `low` is ignored where `high` alone decides the result.
#[inline(always)]
pub(super) fn exp_double_word<T: Real>(high: T, low: T) -> T {
    let limited = clamp(high, -saturation::<T>(), saturation());
    let low = if limited == high { low } else { T::ZERO };
    // `2^n` may be out of range, so it is applied as two factors of about `2^(n / 2)`.
    let (first_n, first_scale) = nearest_power(limited, 2.0, 0);
    let (ln_2, ln_2_low) = ln_2_parts::<T>();
    let rest = first_n.fma(-ln_2, limited);
    let (second_n, second_scale) = nearest_power(rest, 1.0, 0);
    let r_high = second_n.fma(-ln_2, rest);
    let r_low = (first_n + second_n).fma(-ln_2_low, low);

    let r = r_high + r_low;
    let (sum, error) = fast_two_sum(T::ONE, r_high);
    (sum + (r * r).fma(EXP_TAIL.at(r), error + r_low)) * first_scale * second_scale
}
