//! Natural logarithms.

use core::f64::consts::{FRAC_1_SQRT_2, LN_2};

use super::coefficients::{ATANH_CENTRED, ATANH_UNIT, LOG_CENTRED, LOG_UNIT};
use super::constants::power_of_two;
use super::polynomial::Polynomial;
use crate::real::Real;

/// A positive finite value as `2^exponent * mantissa`, with the mantissa in `[sqrt 1/2, sqrt 2)`.
#[derive(Clone, Copy)]
pub(super) struct Split<T: Real> {
    /// The encoding less that of `sqrt 1/2`, which puts the exponent in the exponent field.
    offset: T::Bits,
}

impl<T: Real> Split<T> {
    #[inline(always)]
    fn of_normal(x: T) -> Self {
        Self {
            offset: x.encode() - T::from_f64(FRAC_1_SQRT_2).encode(),
        }
    }

    #[inline(always)]
    pub fn of(x: T) -> Self {
        let boost = power_of_two::<T>(T::FRACTION_BITS as i32);
        let boosted = Self::of_normal(x * boost).offset - (boost.encode() - T::ONE.encode());
        let plain = Self::of_normal(x).offset;
        Self {
            offset: if x < T::MIN_POSITIVE { boosted } else { plain },
        }
    }

    #[inline(always)]
    pub fn exponent(self) -> T {
        T::from_small_integer(self.offset >> T::FRACTION_BITS)
    }

    /// What scaling by `2^exponent` adds to an encoding.
    #[inline(always)]
    fn exponent_field(self) -> T::Bits {
        self.offset & (-T::INFINITY).encode()
    }

    #[inline(always)]
    pub fn mantissa(self) -> T {
        T::decode(self.offset - self.exponent_field() + T::from_f64(FRAC_1_SQRT_2).encode())
    }
}

/// `addend + log1p(f)`: directly for `f32`, and as `2 atanh(f / (2 + f))` for `f64`, where a
/// division costs less than the terms it saves.
#[inline(always)]
fn add_log1p<T: Real, const DIRECT: usize, const SINGLE: usize, const DOUBLE: usize>(
    addend: T,
    f: T,
    direct: Polynomial<DIRECT, 0>,
    atanh: Polynomial<SINGLE, DOUBLE>,
) -> T {
    if T::IS_DOUBLE {
        // `2 s = f - s f`, so the leading term is exact and the error of `s` is damped.
        let s = f.div_normal(f + T::from_f64(2.0));
        let square = s * s;
        s.fma(square.fma(atanh.at(square), -f), f) + addend
    } else {
        f.fma(direct.at(f), addend)
    }
}

/// `addend + log1p(f)` for `0 <= f <= 1`.
#[inline(always)]
pub(super) fn add_log1p_unit<T: Real>(addend: T, f: T) -> T {
    add_log1p(addend, f, LOG_UNIT, ATANH_UNIT)
}

/// `exponent * ln 2 + log1p(f)` for `1 + f` in the range of a mantissa.
#[inline(always)]
fn assemble<T: Real>(exponent: T, f: T) -> T {
    add_log1p(exponent * T::from_f64(LN_2), f, LOG_CENTRED, ATANH_CENTRED)
}

/// `value` where `x` is positive and finite, and `log(x)` elsewhere.
#[inline(always)]
pub(super) fn or_log_limit<T: Real>(value: T, x: T) -> T {
    let value = if x < T::INFINITY { value } else { x };
    let value = if x == T::ZERO { -T::INFINITY } else { value };
    // This NaN has every bit set, so that the select is one `or` with the comparison's mask.
    let nan = T::decode((-T::ZERO).encode() >> if T::IS_DOUBLE { 63 } else { 31 });
    if x < T::ZERO { nan } else { value }
}

/// A cheaper [`log`] for a positive normal `x`.
#[inline(always)]
pub(crate) fn log_of_normal<T: Real>(x: T) -> T {
    let split = Split::of_normal(x);
    assemble(split.exponent(), split.mantissa() - T::ONE)
}

/// The natural logarithm.
#[inline(always)]
pub fn log<T: Real>(x: T) -> T {
    let split = Split::of(x);
    assemble(or_log_limit(split.exponent(), x), split.mantissa() - T::ONE)
}

/// `log(1 + x)`, accurate near 0.
#[inline(always)]
pub fn log1p<T: Real>(x: T) -> T {
    let sum = T::ONE + x;
    let field = Split::of_normal(sum).exponent_field();
    // `(1 + x) / 2^exponent - 1` from the unrounded parts. `4 / 2^exponent` is always normal.
    let scaled_x = T::decode(x.encode() - field);
    let scaled_four = T::decode(T::from_f64(4.0).encode() - field);
    let f = scaled_x - scaled_four.fma(T::from_f64(-0.25), T::ONE);
    // Negated twice, an exponent of 0 is -0, which keeps a zero's sign.
    let exponent = -T::from_small_integer((T::ZERO.encode() - field) >> T::FRACTION_BITS);
    or_log_limit(assemble(exponent, f), sum)
}

/// `x * log(y)`, and 0 where `x` is 0 and `y` is not NaN.
#[inline(always)]
pub fn xlogy<T: Real>(x: T, y: T) -> T {
    let product = x * log(y);
    if (x == T::ZERO) & !y.is_nan() {
        T::ZERO
    } else {
        product
    }
}
