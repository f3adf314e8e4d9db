//! `pow`, as `exp(y log x)` with the exponent carried as a double word.
//!
//! The exponential magnifies the error of `log x` by up to 745, hence the low word. It also
//! makes a power that is representable, such as `10^2`, come out exactly.

use super::double_word::{exp_double_word, log_double_word, two_product};
use super::logarithm::or_log_limit;
use crate::real::Real;

/// `x` to the power `y`, with the special cases of IEEE 754's `pow`.
#[inline(always)]
pub fn pow<T: Real>(x: T, y: T) -> T {
    let base = x.abs();
    let (log, log_low) = log_double_word(base);
    let (product, product_low) = two_product(y, or_log_limit(log, base));
    let magnitude = exp_double_word(product, y.fma(log_low, product_low));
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
