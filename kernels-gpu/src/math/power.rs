//! `pow`, as `exp(y log x)` with the exponent carried in two words.
//!
//! The exponential magnifies the error of `log x` by up to 745, hence the second word. It also
//! makes a power that is representable, such as `10^2`, come out exactly.

use super::clamp;
use super::coefficients::{ATANH_TAIL, EXP_TAIL};
use super::constants::{by_precision, ln_2_parts};
use super::exponential::{nearest_power, saturation};
use super::logarithm::{Split, or_log_limit};
use crate::real::Real;

/// `a + b` and its rounding error, where `a` is 0 or the larger in magnitude.
#[inline(always)]
fn exact_sum<T: Real>(a: T, b: T) -> (T, T) {
    let sum = a + b;
    (sum, (a - sum) + b)
}

/// `a * b` and its rounding error.
#[inline(always)]
fn exact_product<T: Real>(a: T, b: T) -> (T, T) {
    let product = a * b;
    (product, a.fma(b, -product))
}

/// `log x` as a high and a low word, for a positive finite `x`.
#[inline(always)]
fn log_two_words<T: Real>(x: T) -> (T, T) {
    let split = Split::of(x);
    let (exponent, mantissa) = (split.exponent(), split.mantissa());
    let (half, quarter) = (T::from_f64(0.5), T::from_f64(0.25));

    // `log(mantissa) = 2 atanh(u / 2) = u + u^3 / 12 + ...` for `u = f / (1 + f / 2)`.
    let f = mantissa - T::ONE;
    let inverse = T::ONE.div_normal(f.fma(half, T::ONE));
    let u = f * inverse;
    let u_low = (-u).fma(f * half, f - u) * inverse;

    let (square, square_low) = exact_product(u, u);
    let (cube, cube_low) = exact_product(square, u);
    let twelfth = T::from_f64(1.0 / 12.0);
    let twelfth_low = by_precision(-2.483526865641276e-9, 4.625929269271485e-18);
    let (cubic, cubic_low) = exact_product(cube, twelfth);
    let tail = ATANH_TAIL
        .scaled_at(quarter * quarter, quarter, square)
        .fma(square, twelfth_low);
    // The derivative of the series, which carries `u_low` through it.
    let slope = square.fma(quarter * quarter, quarter).fma(square, T::ONE);
    let low = square_low
        .fma(u, cube_low)
        .fma(twelfth, u_low.fma(slope, cubic_low));

    let (ln_2, ln_2_low) = ln_2_parts::<T>();
    let (sum, first_error) = exact_sum(exponent * ln_2, u);
    let (sum, second_error) = exact_sum(sum, cubic);
    let low = exponent.fma(ln_2_low, low + (first_error + second_error));
    exact_sum(sum, cube.fma(tail, low))
}

/// `e^(high + low)`. `low` is ignored where `high` alone decides the result.
#[inline(always)]
fn exp_two_words<T: Real>(high: T, low: T) -> T {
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
    let (sum, error) = exact_sum(T::ONE, r_high);
    (sum + (r * r).fma(EXP_TAIL.at(r), error + r_low)) * first_scale * second_scale
}

/// `x` to the power `y`, with the special cases of IEEE 754's `pow`.
#[inline(always)]
pub fn pow<T: Real>(x: T, y: T) -> T {
    let base = x.abs();
    let (log, log_low) = log_two_words(base);
    let (product, product_low) = exact_product(y, or_log_limit(log, base));
    let magnitude = exp_two_words(product, y.fma(log_low, product_low));
    let is_one = (y == T::ZERO) | (x == T::ONE) | ((base == T::ONE) & !y.is_nan());
    let magnitude = if is_one { T::ONE } else { magnitude };

    let half = y * T::from_f64(0.5);
    let is_integer = y.floor() == y;
    let is_odd = is_integer & (half.floor() != half);
    let signed = if is_odd {
        magnitude.copysign(x)
    } else {
        magnitude
    };
    let is_complex = (x < T::ZERO) & (x > -T::INFINITY) & !is_integer;
    if is_complex { T::NAN } else { signed }
}
