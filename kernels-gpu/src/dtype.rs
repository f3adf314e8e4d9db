//! The element types as run-time values, and the classes of them that operations accept.

/// An element type, as a value.
#[allow(missing_docs, reason = "each variant is the type it names")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    F32,
    F64,
    F16,
    Bf16,
    I32,
    I64,
    U32,
    U8,
    Bool,
}

impl DType {
    /// Bytes per element.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::Bool => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    /// Whether the type has NaNs.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::F16 | Self::Bf16)
    }

    /// The type that arithmetic on this one is done in.
    #[inline]
    pub const fn computed_as(self) -> Self {
        match self {
            Self::F16 | Self::Bf16 => Self::F32,
            other => other,
        }
    }
}

/// A Rust type that has a [`DType`].
pub trait Typed: Copy + 'static {
    /// This type, as a value.
    const DTYPE: DType;
}

/// Calls `$callback!(arguments; Variant type, ..)` with each type of a class.
///
/// Only `Stored` has the half types: they are cast to `f32` for everything else.
#[macro_export]
#[doc(hidden)]
macro_rules! with_class {
    (Float, $callback:ident!($($argument:tt)*)) => {
        $callback! { $($argument)*; F32 f32, F64 f64 }
    };
    (Integer, $callback:ident!($($argument:tt)*)) => {
        $callback! { $($argument)*; I32 i32, I64 i64, U32 u32, U8 u8 }
    };
    (Bits, $callback:ident!($($argument:tt)*)) => {
        $callback! { $($argument)*; I32 i32, I64 i64, U32 u32, U8 u8, Bool bool }
    };
    (Number, $callback:ident!($($argument:tt)*)) => {
        $callback! { $($argument)*; F32 f32, F64 f64, I32 i32, I64 i64, U32 u32, U8 u8 }
    };
    (Element, $callback:ident!($($argument:tt)*)) => {
        $callback! { $($argument)*; F32 f32, F64 f64, I32 i32, I64 i64, U32 u32, U8 u8, Bool bool }
    };
    (Stored, $callback:ident!($($argument:tt)*)) => {
        $callback! {
            $($argument)*;
            F32 f32, F64 f64, F16 $crate::half::F16, Bf16 $crate::half::Bf16,
            I32 i32, I64 i64, U32 u32, U8 u8, Bool bool
        }
    };
}

macro_rules! impl_typed {
    (; $($variant:ident $type:ty),*) => {$(
        impl Typed for $type {
            const DTYPE: DType = DType::$variant;
        }
    )*};
}
with_class!(Stored, impl_typed!());
