//! The few ways in which a reduction combines its terms.

use crate::number::Ordered;
use crate::scalar::{is_nan, maximum, minimum, select};

/// A type that items are combined in.
pub trait Term: Ordered {
    /// Whether the order of combining can change the result.
    const IS_FLOAT: bool;
    /// The identity of a sum.
    const EMPTY_SUM: Self;
    /// -0, if the type has one.
    const NEGATIVE_ZERO: Self;
    /// NaN, if the type has one.
    const MISSING: Self;
    /// The sum, which wraps.
    fn sum(self, other: Self) -> Self;
    /// A small whole number.
    fn small(number: u8) -> Self;
    /// An integer with the sign bit of a float, which tells -0 from 0. For other types it is 0.
    fn sign_bits(self) -> i32;
}

macro_rules! impl_term {
    ($($($type:ty),*: $float:literal, $zero:expr, $negative_zero:expr, $missing:expr, |$a:ident, $b:ident| $sum:expr, |$number:ident| $small:expr, |$x:pat_param| $sign:expr;)*) => {$($(
        impl Term for $type {
            const IS_FLOAT: bool = $float;
            const EMPTY_SUM: Self = $zero;
            const NEGATIVE_ZERO: Self = $negative_zero;
            const MISSING: Self = $missing;

            #[inline(always)]
            fn sum(self, $b: Self) -> Self {
                let $a = self;
                $sum
            }

            #[inline(always)]
            fn small($number: u8) -> Self {
                $small
            }

            #[inline(always)]
            fn sign_bits(self) -> i32 {
                let $x = self;
                $sign
            }
        }
    )*)*};
}

impl_term! {
    f32, f64: true, 0.0, -0.0, Self::NAN, |a, b| a + b, |number| number.into(), |x| (x.to_bits() >> (8 * size_of::<Self>() - 32)) as i32;
    i32, i64, u32, u16, u8: false, 0, 0, 0, |a, b| a.wrapping_add(b), |number| number as Self, |_| 0;
    bool: false, false, false, false, |a, b| a ^ b, |number| number != 0, |_| 0;
}

/// A way to combine two terms.
#[derive(Clone, Copy, PartialEq)]
pub enum Combine {
    /// Their sum.
    Add,
    /// The greater, or NaN if either is.
    Max,
    /// The lesser, or NaN if either is.
    Min,
    /// The greater of those that are not NaN.
    NanMax,
    /// The lesser of those that are not NaN.
    NanMin,
}

impl Combine {
    /// The term that changes no other.
    #[inline(always)]
    pub const fn identity<A: Term>(self) -> A {
        match self {
            Self::Add => A::EMPTY_SUM,
            Self::Max => A::LOWEST,
            Self::Min => A::HIGHEST,
            Self::NanMax | Self::NanMin => A::MISSING,
        }
    }

    /// Combines two terms.
    #[inline(always)]
    pub fn apply<A: Term>(self, a: A, b: A) -> A {
        match self {
            Self::Add => a.sum(b),
            Self::Max => maximum(a, b),
            Self::Min => minimum(a, b),
            Self::NanMax => select(is_nan(b), a, select(a > b, a, b)),
            Self::NanMin => select(is_nan(b), a, select(a < b, a, b)),
        }
    }
}
