//! The operations that `f32` and `f64` share, so that each function is written once.

use core::num::Wrapping;
use core::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Shl, Shr, Sub};

/// `f32` or `f64`.
pub trait Real:
    crate::Sealed
    + Copy
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    /// The encoding, as a signed integer that wraps.
    type Bits: Copy
        + Add<Output = Self::Bits>
        + Sub<Output = Self::Bits>
        + BitAnd<Output = Self::Bits>
        + BitOr<Output = Self::Bits>
        + Shl<usize, Output = Self::Bits>
        + Shr<usize, Output = Self::Bits>;

    /// 0.
    const ZERO: Self;
    /// 1.
    const ONE: Self;
    /// Positive infinity.
    const INFINITY: Self;
    /// A quiet NaN.
    const NAN: Self;
    /// The smallest positive normal value.
    const MIN_POSITIVE: Self;
    /// The number of stored fraction bits.
    const FRACTION_BITS: usize;
    /// The exponent field of 1.
    const EXPONENT_BIAS: i32;
    /// Whether this is `f64`.
    const IS_DOUBLE: bool;

    /// The nearest value.
    fn from_f64(value: f64) -> Self;
    /// The same value as an `f64`.
    fn to_f64(self) -> f64;
    /// The value nearest to an integer that fits in an `i32`.
    fn from_small_integer(integer: Self::Bits) -> Self;
    /// The encoding.
    fn encode(self) -> Self::Bits;
    /// The value with this encoding.
    fn decode(bits: Self::Bits) -> Self;
    /// `self * b + c`, rounded once.
    fn fma(self, b: Self, c: Self) -> Self;
    /// The correctly rounded square root.
    fn sqrt(self) -> Self;
    /// The largest integer not above `self`.
    fn floor(self) -> Self;
    /// The smallest integer not below `self`.
    fn ceil(self) -> Self;
    /// The nearest integer, ties to even.
    fn round_even(self) -> Self;
    /// The magnitude.
    fn abs(self) -> Self;
    /// The magnitude of `self` with the sign of `sign`.
    fn copysign(self, sign: Self) -> Self;
    /// Whether `self` is NaN.
    fn is_nan(self) -> bool;
    /// Whether `self` is neither infinite nor NaN.
    fn is_finite(self) -> bool;

    /// `self / divisor` for a finite `self` and a positive normal `divisor` with a normal
    /// reciprocal. A GPU computes it without the branches of a full division, and may round a near
    /// tie the other way.
    #[inline(always)]
    fn div_normal(self, divisor: Self) -> Self {
        #[cfg(target_arch = "nvptx64")]
        if !Self::IS_DOUBLE {
            let estimate = approximate_reciprocal(divisor.to_f64() as f32);
            let reciprocal = Self::from_f64(estimate as f64);
            let quotient = self * reciprocal;
            // The excess is subtracted, rather than a shortfall added, so that -0 stays -0.
            let excess = quotient.fma(divisor, -self);
            return (-excess).fma(reciprocal, quotient);
        }
        self / divisor
    }
}

/// `1 / x` within 1 ulp, for normal operands and results.
#[cfg(target_arch = "nvptx64")]
#[inline(always)]
fn approximate_reciprocal(x: f32) -> f32 {
    let reciprocal;
    // SAFETY: the instruction reads one register and writes another.
    unsafe {
        core::arch::asm!(
            "rcp.approx.ftz.f32 {}, {};",
            out(reg32) reciprocal,
            in(reg32) x,
            options(pure, nomem, nostack),
        );
    }
    reciprocal
}

/// Calls a float function that lives in `std` on the host and in `core` on the GPU.
macro_rules! primitive {
    ($float:ident::$name:ident($($argument:expr),*)) => {{
        #[cfg(target_arch = "nvptx64")]
        let result = core::$float::math::$name($($argument),*);
        #[cfg(not(target_arch = "nvptx64"))]
        let result = $float::$name($($argument),*);
        result
    }};
}

macro_rules! impl_real {
    ($float:ident, $integer:ident) => {
        impl Real for $float {
            type Bits = Wrapping<$integer>;

            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const INFINITY: Self = $float::INFINITY;
            const NAN: Self = $float::NAN;
            const MIN_POSITIVE: Self = $float::MIN_POSITIVE;
            const FRACTION_BITS: usize = $float::MANTISSA_DIGITS as usize - 1;
            const EXPONENT_BIAS: i32 = $float::MAX_EXP - 1;
            const IS_DOUBLE: bool = $integer::BITS == 64;

            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value as Self
            }
            #[inline(always)]
            fn to_f64(self) -> f64 {
                self as f64
            }
            #[inline(always)]
            fn from_small_integer(integer: Self::Bits) -> Self {
                integer.0 as i32 as Self
            }
            #[inline(always)]
            fn encode(self) -> Self::Bits {
                Wrapping(self.to_bits() as $integer)
            }
            #[inline(always)]
            fn decode(bits: Self::Bits) -> Self {
                $float::from_bits(bits.0 as _)
            }
            #[inline(always)]
            fn fma(self, b: Self, c: Self) -> Self {
                primitive!($float::mul_add(self, b, c))
            }
            #[inline(always)]
            fn sqrt(self) -> Self {
                primitive!($float::sqrt(self))
            }
            #[inline(always)]
            fn floor(self) -> Self {
                primitive!($float::floor(self))
            }
            #[inline(always)]
            fn ceil(self) -> Self {
                primitive!($float::ceil(self))
            }
            #[inline(always)]
            fn round_even(self) -> Self {
                primitive!($float::round_ties_even(self))
            }
            #[inline(always)]
            fn abs(self) -> Self {
                $float::abs(self)
            }
            #[inline(always)]
            fn copysign(self, sign: Self) -> Self {
                $float::copysign(self, sign)
            }
            #[inline(always)]
            fn is_nan(self) -> bool {
                $float::is_nan(self)
            }
            #[inline(always)]
            fn is_finite(self) -> bool {
                $float::is_finite(self)
            }
        }
    };
}

impl_real!(f32, i32);
impl_real!(f64, i64);
