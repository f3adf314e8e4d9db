//! The element types, and the classes of them that operations accept.

use evenkeel_ir::DType;
use half::{bf16, f16};
use std::fmt::{Debug, Display};

pub(crate) mod sealed {
    /// What the crate needs of an element, and users cannot implement.
    pub trait Sealed: bytemuck::NoUninit + bytemuck::Zeroable {
        const DTYPE: super::DType;
    }
}

/// A type that arrays hold: `f32`, `f64`, [`f16`](struct@f16), [`bf16`], `i32`, `i64`, `u32`, `u8` or `bool`.
pub trait Element: sealed::Sealed + Default + PartialOrd + Debug + Display + Send + Sync {
    /// The type of a sum: itself for a float, else `i64`.
    type Sum: Number;
    /// The type of a mean or a variance: itself for a float, else `f64`.
    type Mean: Float;
}

/// An element with arithmetic: any but `bool`.
pub trait Number: Element {}

/// An element with `&`, `|`, `^` and `!`: an integer or `bool`.
///
/// ```compile_fail
/// let x = evenkeel::Expr::from(1f32);
/// let _ = &x & &x;
/// ```
pub trait Bits: Element<Sum = i64, Mean = f64> {}

/// `i32`, `i64`, `u32` or `u8`. Only these can be indices.
///
/// ```compile_fail
/// let x = evenkeel::Expr::<f32>::placeholder([3]);
/// let _ = x.take(0, &x);
/// ```
pub trait Integer: Number + Bits {}

/// `f32`, `f64`, [`f16`](struct@f16) or [`bf16`].
pub trait Float: Number + Element<Sum = Self, Mean = Self> {
    /// The nearest value, rounded once.
    fn from_f64(value: f64) -> Self;
    /// The same value as an `f64`.
    fn to_f64(self) -> f64;
}

macro_rules! impl_element {
    ($($type:ty: $dtype:ident, $sum:ty, $mean:ty $(, $class:ident)*;)*) => {$(
        impl sealed::Sealed for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl Element for $type {
            type Sum = $sum;
            type Mean = $mean;
        }

        $(impl $class for $type {})*
    )*};
}

impl_element! {
    f32: F32, f32, f32, Number;
    f64: F64, f64, f64, Number;
    f16: F16, f16, f16, Number;
    bf16: Bf16, bf16, bf16, Number;
    i32: I32, i64, f64, Number, Bits, Integer;
    i64: I64, i64, f64, Number, Bits, Integer;
    u32: U32, i64, f64, Number, Bits, Integer;
    u8: U8, i64, f64, Number, Bits, Integer;
    bool: Bool, i64, f64, Bits;
}

macro_rules! impl_float {
    ($($type:ty: |$value:ident| $rounded:expr;)*) => {$(
        impl Float for $type {
            fn from_f64($value: f64) -> Self {
                $rounded
            }

            fn to_f64(self) -> f64 {
                self.into()
            }
        }
    )*};
}

use evenkeel_kernels::cast::Cast;
use evenkeel_kernels::half::{Bf16, F16};
impl_float! {
    f32: |value| value as f32;
    f64: |value| value;
    f16: |value| f16::from_bits(Cast::<F16>::cast(value).0);
    bf16: |value| bf16::from_bits(Cast::<Bf16>::cast(value).0);
}

/// An element's bytes, at the start of a word that is otherwise zero.
#[inline]
pub(crate) fn word_of<T: Element>(value: T) -> u64 {
    let mut word = 0u64;
    bytemuck::bytes_of_mut(&mut word)[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    word
}
