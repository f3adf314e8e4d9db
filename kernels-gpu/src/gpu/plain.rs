//! Values as sequences of registers, so that one routine can shuffle, store or pass any of them.

use crate::half::{Bf16, F16};

/// Does something with each register of a value in order, and gives its replacement.
pub trait Registers {
    /// With one of 32 bits.
    fn b32(&mut self, value: u32) -> u32;
    /// With one of 64 bits.
    fn b64(&mut self, value: u64) -> u64;
}

/// A number, or a tuple or array of them.
pub trait Plain: Copy {
    /// All zeros.
    const BLANK: Self;

    /// Replaces each register.
    fn map(self, registers: &mut impl Registers) -> Self;
}

macro_rules! impl_plain {
    ($($type:ty = $blank:expr, $method:ident, |$value:ident| $encode:expr, |$bits:ident| $decode:expr;)*) => {$(
        impl Plain for $type {
            const BLANK: Self = $blank;

            #[inline(always)]
            fn map(self, registers: &mut impl Registers) -> Self {
                let $value = self;
                let $bits = registers.$method($encode);
                $decode
            }
        }
    )*};
}

impl_plain! {
    bool = false, b32, |value| value.into(), |bits| bits != 0;
    u8 = 0, b32, |value| value.into(), |bits| bits as u8;
    F16 = F16(0), b32, |value| value.0.into(), |bits| F16(bits as u16);
    Bf16 = Bf16(0), b32, |value| value.0.into(), |bits| Bf16(bits as u16);
    u32 = 0, b32, |value| value, |bits| bits;
    i32 = 0, b32, |value| value as u32, |bits| bits as i32;
    f32 = 0.0, b32, |value| value.to_bits(), |bits| f32::from_bits(bits);
    u64 = 0, b64, |value| value, |bits| bits;
    i64 = 0, b64, |value| value as u64, |bits| bits as i64;
    f64 = 0.0, b64, |value| value.to_bits(), |bits| f64::from_bits(bits);
}

macro_rules! impl_tuple {
    ($(($($type:ident $index:tt),*))*) => {$(
        impl<$($type: Plain),*> Plain for ($($type,)*) {
            const BLANK: Self = ($($type::BLANK,)*);

            #[inline(always)]
            #[allow(unused_variables, clippy::unused_unit)]
            fn map(self, registers: &mut impl Registers) -> Self {
                ($(self.$index.map(registers),)*)
            }
        }
    )*};
}
impl_tuple!(() (A 0, B 1) (A 0, B 1, C 2));

/// Runs `$body` for each `$index` below `$count`, at most 16, with no loop: an array that is indexed
/// by a variable would go to local memory.
macro_rules! unrolled {
    ($index:ident in $count:expr => $body:expr) => {
        unrolled!(@each $index, $count, $body; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    (@each $index:ident, $count:expr, $body:expr; $($value:literal)*) => {{$(
        if const { $value < $count } {
            let $index: usize = core::convert::identity($value);
            $body;
        }
    )*}};
}
#[cfg(feature = "templates")]
pub(super) use unrolled;

impl<T: Plain, const N: usize> Plain for [T; N] {
    const BLANK: Self = [T::BLANK; N];

    #[inline(always)]
    fn map(mut self, registers: &mut impl Registers) -> Self {
        const { assert!(N <= 16) };
        unrolled!(index in N => self[index] = self[index].map(registers));
        self
    }
}
