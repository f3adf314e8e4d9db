//! The element types, and the classes of them that operations accept.

use evenkeel_ir::DType;
use evenkeel_kernels::cast::Cast;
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

/// Calls `$callback!(Class [type, ..] arguments)` with the element types that implement `$class`,
/// which is `Number`, `Float`, `Bits` or `Integer`.
macro_rules! with_elements {
    ($class:ident, $callback:ident!$arguments:tt) => {
        evenkeel_kernels::element_types! { [$crate::element::with_elements] @table $class $callback $arguments }
    };
    (@table $class:ident $callback:ident $arguments:tt
        floats [$($_float:ident $float:ty,)*] halves [$($_half:ident $half:ident,)*]
        integers [$($_integer:ident $integer:ty,)*] masks [$($_mask:ident $mask:ty,)*]
    ) => {
        $crate::element::with_elements! {
            @pick $class $callback $arguments [$($float,)* $(::half::$half),*] [$($integer),*] [$($mask),*]
        }
    };
    (@pick Float $callback:ident ($($argument:tt)*) $floats:tt $integers:tt $masks:tt) => {
        $callback! { Float $floats $($argument)* }
    };
    (@pick Integer $callback:ident ($($argument:tt)*) $floats:tt $integers:tt $masks:tt) => {
        $callback! { Integer $integers $($argument)* }
    };
    (@pick Number $callback:ident ($($argument:tt)*) [$($floats:tt)*] [$($integers:tt)*] $masks:tt) => {
        $callback! { Number [$($floats)*, $($integers)*] $($argument)* }
    };
    (@pick Bits $callback:ident ($($argument:tt)*) $floats:tt [$($integers:tt)*] [$($masks:tt)*]) => {
        $callback! { Bits [$($integers)*, $($masks)*] $($argument)* }
    };
}
pub(crate) use with_elements;

macro_rules! impl_class {
    ($class:ident [$($type:ty),*]) => { $(impl $class for $type {})* };
}
with_elements!(Number, impl_class!());
with_elements!(Bits, impl_class!());
with_elements!(Integer, impl_class!());

macro_rules! impl_elements {
    (
        floats [$($float_dtype:ident $float:ty,)*] halves [$($half_dtype:ident $half:ty,)*]
        integers [$($integers:tt)*] masks [$($masks:tt)*]
    ) => {
        impl_elements!(Self, Self; $($float_dtype $float,)* $($half_dtype $half,)*);
        impl_elements!(i64, f64; $($integers)* $($masks)*);

        $(impl Float for $float {
            fn from_f64(value: f64) -> Self {
                value as Self
            }

            fn to_f64(self) -> f64 {
                self.into()
            }
        })*

        $(impl Float for $half {
            fn from_f64(value: f64) -> Self {
                Self::from_bits(Cast::<evenkeel_kernels::half::$half_dtype>::cast(value).0)
            }

            fn to_f64(self) -> f64 {
                self.into()
            }
        })*
    };
    ($sum:ty, $mean:ty; $($dtype:ident $type:ty,)*) => {$(
        impl sealed::Sealed for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl Element for $type {
            type Sum = $sum;
            type Mean = $mean;
        }
    )*};
}
evenkeel_kernels::element_types!([impl_elements]);

/// An element's bytes, at the start of a word that is otherwise zero.
#[inline]
pub(crate) fn word_of<T: Element>(value: T) -> u64 {
    let mut word = 0u64;
    bytemuck::bytes_of_mut(&mut word)[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    word
}
