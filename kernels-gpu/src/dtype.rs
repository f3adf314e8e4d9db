//! The one table of element types, and the classes of them that operations accept.

/// Calls the macro in brackets with the arguments and then every element type, as `Variant type`, by kind.
///
/// A half is only stored, and is computed as `f32`. Here its type is `half::Variant`; the table
/// has its name in the `half` crate, which is the type that users see.
#[macro_export]
#[doc(hidden)]
macro_rules! element_types {
    ([$($callback:tt)*] $($argument:tt)*) => {
        $($callback)*! {
            $($argument)*
            floats [
                F32 f32,
                F64 f64,
            ]
            halves [
                F16 f16,
                Bf16 bf16,
            ]
            integers [
                I32 i32,
                I64 i64,
                U32 u32,
                U8 u8,
            ]
            masks [
                Bool bool,
            ]
        }
    };
}

/// Calls `$callback!(arguments; Variant type, ..)` with each type of a class.
///
/// Only `Stored` has the half types: they are cast to `f32` for everything else.
#[macro_export]
#[doc(hidden)]
macro_rules! with_class {
    ($class:ident, $callback:ident!$arguments:tt) => {
        $crate::element_types! { [$crate::with_class] @table $class $callback $arguments }
    };
    (@table $class:ident $callback:ident $arguments:tt
        floats $floats:tt halves [$($half:ident $_name:ident,)*] integers $integers:tt masks $masks:tt
    ) => {
        $crate::with_class! {
            @pick $class $callback $arguments $floats [$($half $crate::half::$half,)*] $integers $masks
        }
    };
    (@pick Float $callback:ident $arguments:tt $floats:tt $halves:tt $integers:tt $masks:tt) => {
        $crate::with_class! { @call $callback $arguments $floats }
    };
    (@pick Integer $callback:ident $arguments:tt $floats:tt $halves:tt $integers:tt $masks:tt) => {
        $crate::with_class! { @call $callback $arguments $integers }
    };
    (@pick Bits $callback:ident $arguments:tt $floats:tt $halves:tt $integers:tt $masks:tt) => {
        $crate::with_class! { @call $callback $arguments $integers $masks }
    };
    (@pick Number $callback:ident $arguments:tt $floats:tt $halves:tt $integers:tt $masks:tt) => {
        $crate::with_class! { @call $callback $arguments $floats $integers }
    };
    (@pick Element $callback:ident $arguments:tt $floats:tt $halves:tt $integers:tt $masks:tt) => {
        $crate::with_class! { @call $callback $arguments $floats $integers $masks }
    };
    (@pick Stored $callback:ident $arguments:tt $($kinds:tt)*) => {
        $crate::with_class! { @call $callback $arguments $($kinds)* }
    };
    (@call $callback:ident ($($argument:tt)*) $([$($variant:ident $type:ty,)*])*) => {
        $callback! { $($argument)*; $($($variant $type),*),* }
    };
}

/// A Rust type that has a [`DType`].
pub trait Typed: Copy + 'static {
    /// This type, as a value.
    const DTYPE: DType;
}

macro_rules! define_dtype {
    (; $($variant:ident $type:ty),*) => {
        /// An element type, as a value.
        #[allow(missing_docs, reason = "each variant is the type it names")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum DType {
            $($variant),*
        }

        impl DType {
            /// Every element type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Bytes per element.
            #[inline]
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$type>()),*
                }
            }
        }

        $(impl Typed for $type {
            const DTYPE: DType = DType::$variant;
        })*
    };
}
with_class!(Stored, define_dtype!());

macro_rules! define_kinds {
    (floats [$($float:ident $_float:ty,)*] halves [$($half:ident $_half:ty,)*] $($others:tt)*) => {
        impl DType {
            /// Whether the type has NaNs.
            #[inline]
            pub const fn is_float(self) -> bool {
                matches!(self, $(Self::$float)|* | $(Self::$half)|*)
            }

            /// The type that arithmetic on this one is done in.
            #[inline]
            pub const fn computed_as(self) -> Self {
                if matches!(self, $(Self::$half)|*) { Self::F32 } else { self }
            }
        }
    };
}
element_types!([define_kinds]);
