//! What the scalar functions need of integers and floats alike.
#![allow(missing_docs, reason = "the methods are the operations they name")]

use crate::real::Real;
use crate::scalar::select;

/// A type that compares.
pub trait Ordered: crate::Sealed + Copy + PartialOrd + Default {
    const LOWEST: Self;
    const HIGHEST: Self;
}

/// A type with arithmetic that never panics: integers wrap.
pub trait Arithmetic: Ordered {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn negated(self) -> Self;
    fn magnitude(self) -> Self;
    fn rounded_down(self) -> Self;
    fn rounded_up(self) -> Self;
    fn rounded(self) -> Self;
}

/// An integer. A shift by a count outside `0..BITS` moves every bit out.
pub trait Whole: Arithmetic {
    fn quotient_or_zero(self, divisor: Self) -> Self;
    fn shifted_left(self, count: Self) -> Self;
    fn shifted_right(self, count: Self) -> Self;
}

impl Ordered for bool {
    const LOWEST: Self = false;
    const HIGHEST: Self = true;
}

impl Ordered for u16 {
    const LOWEST: Self = Self::MIN;
    const HIGHEST: Self = Self::MAX;
}

/// Defines methods from `Self` to `Self`, each by an expression.
macro_rules! methods {
    ($($name:ident($this:ident $(, $other:ident)?) = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name($this $(, $other: Self)?) -> Self {
            $body
        }
    )*};
}

macro_rules! impl_float {
    (; $($variant:ident $type:ty),*) => {$(
        impl Ordered for $type {
            const LOWEST: Self = Self::NEG_INFINITY;
            const HIGHEST: Self = Self::INFINITY;
        }

        impl Arithmetic for $type {
            methods! {
                plus(self, other) = self + other;
                minus(self, other) = self - other;
                times(self, other) = self * other;
                negated(self) = -self;
                magnitude(self) = Real::abs(self);
                rounded_down(self) = Real::floor(self);
                rounded_up(self) = Real::ceil(self);
                rounded(self) = Real::round_even(self);
            }
        }
    )*};
}
with_class!(Float, impl_float!());

macro_rules! impl_integer {
    (; $($variant:ident $type:ty),*) => {$(
        impl Ordered for $type {
            const LOWEST: Self = Self::MIN;
            const HIGHEST: Self = Self::MAX;
        }

        impl Arithmetic for $type {
            methods! {
                plus(self, other) = self.wrapping_add(other);
                minus(self, other) = self.wrapping_sub(other);
                times(self, other) = self.wrapping_mul(other);
                negated(self) = self.wrapping_neg();
                magnitude(self) = select(self > 0, self, select(Self::MIN == 0, self, self.negated()));
                rounded_down(self) = self;
                rounded_up(self) = self;
                rounded(self) = self;
            }
        }

        impl Whole for $type {
            methods! {
                quotient_or_zero(self, divisor) = {
                    let nonzero = select(divisor == 0, 1, divisor);
                    let quotient = if Self::BITS <= 32 && !cfg!(target_arch = "nvptx64") {
                        // CPUs have no vector division of integers. `f64` truncates to the same
                        // quotient, and adding 1.5 * 2^52 leaves that in the low bits.
                        let whole = Real::floor(Real::abs(self as f64 / nonzero as f64));
                        let low = (whole + (3u64 << 51) as f64).to_bits() as Self;
                        select((self as i64 ^ nonzero as i64) < 0, low.negated(), low)
                    } else {
                        self.wrapping_div(nonzero)
                    };
                    select(divisor == 0, 0, quotient)
                };
                shifted_left(self, count) = {
                    let inside = (0..Self::BITS as Self).contains(&count);
                    select(inside, self.wrapping_shl(count as u32), 0)
                };
                shifted_right(self, count) = {
                    let inside = (0..Self::BITS as Self).contains(&count);
                    select(inside, self.wrapping_shr(count as u32), self >> (Self::BITS - 1) >> 1)
                };
            }
        }
    )*};
}
with_class!(Integer, impl_integer!());
