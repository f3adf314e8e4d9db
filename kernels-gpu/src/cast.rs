//! Conversions between the element types, each rounded once.

use crate::half::{Bf16, F16};

/// Rust's `as`, extended to the 16-bit floats and to `bool`.
///
/// Floats round to nearest even, and convert to integers by truncating and saturating, with NaN as
/// 0. Integers wrap. Everything converts to `bool` as `!= 0`.
pub trait Cast<U> {
    /// The converted value.
    fn cast(self) -> U;
}

/// Implements each cast from a type on the left to a type on the right. The body can name them
/// `Self` and `Target`.
macro_rules! casts {
    ($($from:ty),+ => $targets:tt, |$x:ident| $body:expr) => {
        $(casts!(@from $from => $targets, |$x| $body);)+
    };
    (@from $from:ty => [$($to:ty),+], |$x:ident| $body:expr) => {
        $(const _: () = {
            type Target = $to;
            impl Cast<Target> for $from {
                #[inline(always)]
                fn cast(self) -> Target {
                    let $x = self;
                    $body
                }
            }
        };)+
    };
}

macro_rules! casts_of_table {
    (
        floats [$($_float:ident $float:ty,)*] halves [$($half:ident $_half:ty,)*]
        integers [$($_integer:ident $integer:ty,)*] masks $masks:tt
    ) => {
        casts!($($integer),* => [$($float,)* $($integer),*], |x| x as Target);
        casts!($($float),* => [$($float),*], |x| x as Target);
        casts!($($float,)* $($integer),* => [bool], |x| x != 0 as Self);

        // `as` would saturate on a CPU, but one lane at a time, and NVVM's does not saturate at all.
        casts!($($float),* => [$($integer),*], |x| {
            let (low, high) = (Target::MIN as Self, Target::MAX as Self);
            let number = if x.is_nan() { 0.0 } else { x };
            let raised = if number > low { number } else { low };
            let overflows = x >= high;
            let inside = if overflows { 0.0 } else { raised };
            // SAFETY: `inside` lies in `low..high`. `low` is exact and `high` is `MAX` or `MAX + 1`.
            let truncated: Target = unsafe { inside.to_int_unchecked() };
            if overflows { Target::MAX } else { truncated }
        });

        // An integer that `f32` rounds is far beyond the range of `F16`.
        casts!($($integer),* => [F16], |x| Target::from_f32(x as f32));
        casts!($($half),* => [$($float,)* $($integer),*], |x| Cast::cast(x.to_f32()));
        casts!(bool => [$($float,)* $($half,)* $($integer),*], |x| {
            if x { Cast::cast(1u8) } else { Cast::cast(0u8) }
        });
    };
}
element_types!([casts_of_table]);

// Each of these has its own way to avoid rounding twice.
casts!(f32 => [F16, Bf16], |x| Target::from_f32(x));
casts!(f64 => [F16, Bf16], |x| Target::from_f32(narrow_to_odd(x)));
casts!(u8 => [Bf16], |x| Target::from_f32(x as f32));
casts!(i32, u32 => [Bf16], |x| Cast::cast(x as f64));
casts!(i64 => [Bf16], |x| Cast::cast(to_f64_odd(x)));

casts!(F16, Bf16 => [bool], |x| x.0 & 0x7fff != 0);
casts!(F16 => [F16], |x| x);
casts!(F16 => [Bf16], |x| Cast::cast(x.to_f32()));
casts!(Bf16 => [F16], |x| Cast::cast(x.to_f32()));
casts!(Bf16 => [Bf16], |x| x);
casts!(bool => [bool], |x| x);

/// Rounds to whichever neighbour is odd, so that a later, coarser rounding still sees which side of
/// a tie the value was on.
#[inline(always)]
fn narrow_to_odd(x: f64) -> f32 {
    let nearest = x as f32;
    let (exact, rounded) = (x.abs(), (nearest as f64).abs());
    let toward_zero = nearest.to_bits() - (rounded > exact) as u32;
    f32::from_bits(toward_zero | (rounded != exact) as u32)
}

/// As [`narrow_to_odd`], for an integer: the bits that `f64` may lack fold into the one above them.
#[inline(always)]
fn to_f64_odd(x: i64) -> f64 {
    const LOW: i64 = 0x7ff;
    let folded = (x | ((x & LOW) + LOW)) & !LOW;
    (if x.unsigned_abs() < 1 << 53 {
        x
    } else {
        folded
    }) as f64
}
