//! Every cast against Rust's `as`, or against a search for the nearest 16-bit float.

use std::fmt::Debug;

use evenkeel_kernels::cast::Cast;
use evenkeel_kernels::half::{Bf16, F16};

/// A value of any element type, without rounding.
#[derive(Clone, Copy, Debug)]
enum Exact {
    Float(f64),
    Integer(i64),
}

trait Element: Copy + Debug {
    fn exact(self) -> Exact;
    fn expected(value: Exact) -> Self;
}

macro_rules! primitives {
    ($variant:ident: $($type:ty),*) => {$(
        impl Element for $type {
            fn exact(self) -> Exact {
                Exact::$variant(self.into())
            }
            fn expected(value: Exact) -> Self {
                match value {
                    Exact::Float(x) => x as Self,
                    Exact::Integer(x) => x as Self,
                }
            }
        }
    )*};
}

primitives!(Float: f32, f64);
primitives!(Integer: i32, i64, u32, u8);

impl Element for bool {
    fn exact(self) -> Exact {
        Exact::Integer(self.into())
    }
    fn expected(value: Exact) -> Self {
        f64::expected(value) != 0.0
    }
}

/// A 16-bit float format, by its number of fraction bits.
#[derive(Clone, Copy)]
struct Layout(i32);

impl Layout {
    fn infinity(self) -> u16 {
        0x7fff >> self.0 << self.0
    }

    /// The value of an unsigned encoding, taking infinity's as the next power of two.
    fn magnitude(self, bits: u16) -> f64 {
        let (field, fraction) = (i32::from(bits >> self.0), bits & ((1 << self.0) - 1));
        let significand = fraction + if field == 0 { 0 } else { 1 << self.0 };
        let exponent = field.max(1) - ((1 << (14 - self.0)) - 1) - self.0;
        f64::from(significand) * f64::from_bits(((exponent + 1023) as u64) << 52)
    }

    /// The tie between an encoding and the next.
    fn midpoint(self, bits: u16) -> f64 {
        self.magnitude(bits).midpoint(self.magnitude(bits + 1))
    }

    fn decode(self, bits: u16) -> f64 {
        let magnitude = match bits & 0x7fff {
            low if low < self.infinity() => self.magnitude(low),
            low if low == self.infinity() => f64::INFINITY,
            _ => f64::NAN,
        };
        if bits >> 15 == 1 {
            -magnitude
        } else {
            magnitude
        }
    }

    /// Bisects for the first encoding that the value does not round past.
    fn nearest(self, value: Exact) -> u16 {
        let rough = f64::expected(value);
        if rough.is_nan() {
            return 0x7fff;
        }
        let (mut low, mut high) = (0, self.infinity());
        while low < high {
            let middle = low.midpoint(high);
            let tie = self.midpoint(middle);
            let order = match value {
                Exact::Integer(x) if tie.fract() == 0.0 => {
                    u128::from(x.unsigned_abs()).cmp(&(tie as u128))
                }
                _ => rough.abs().total_cmp(&tie),
            };
            if order.is_gt() || (order.is_eq() && middle % 2 == 1) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low | u16::from(rough.is_sign_negative()) << 15
    }
}

macro_rules! halves {
    ($($type:ident: $layout:expr),*) => {$(
        impl Element for $type {
            fn exact(self) -> Exact {
                Exact::Float($layout.decode(self.0))
            }
            fn expected(value: Exact) -> Self {
                Self($layout.nearest(value))
            }
        }
    )*};
}

const LAYOUTS: [Layout; 2] = [Layout(10), Layout(7)];
halves!(F16: LAYOUTS[0], Bf16: LAYOUTS[1]);

fn check<T: Element + Cast<U>, U: Element>(values: &[T]) {
    for &value in values {
        let (result, expected): (U, U) = (value.cast(), U::expected(value.exact()));
        let same = match (result.exact(), expected.exact()) {
            (Exact::Float(a), Exact::Float(b)) => {
                a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
            }
            (Exact::Integer(a), Exact::Integer(b)) => a == b,
            _ => unreachable!("both come from one type"),
        };
        assert!(same, "{value:?} gave {result:?}, not {expected:?}");
    }
}

/// Ties of both 16-bit formats, with 0 and the limits of the integer types.
fn boundaries() -> impl Iterator<Item = f64> {
    let ties = LAYOUTS.into_iter().flat_map(|layout| {
        let last = layout.infinity() - 1;
        (0..last)
            .step_by(13)
            .chain([last])
            .map(move |bits| layout.midpoint(bits))
    });
    let limits = [0, 7, 8, 24, 31, 32, 53, 63, 64].map(|bits| (1u128 << bits) as f64);
    ties.chain(
        limits
            .into_iter()
            .flat_map(|limit| [limit - 1.0, limit - 0.5, limit]),
    )
    .chain([f64::MAX, f32::MAX.into(), f64::INFINITY, f64::NAN])
    .flat_map(|value| [value, -value])
}

/// Each boundary with its neighbours, which a second rounding would merge with it, then random bits.
macro_rules! floats {
    ($type:ty) => {
        boundaries()
            .map(|value| value as $type)
            .flat_map(|value| [value.next_down(), value, value.next_up()])
            .chain(random_bits().map(|bits| <$type>::from_bits(bits as _)))
    };
}

fn random_bits() -> impl Iterator<Item = u64> {
    let mut generator = fastrand::Rng::with_seed(0);
    (0..5000).map(move |_| generator.u64(..))
}

fn integers() -> impl Iterator<Item = i64> {
    boundaries()
        .flat_map(|value| [-1, 0, 1].map(|step| (value as i64).wrapping_add(step)))
        .chain(random_bits().map(|bits| bits as i64 >> (bits % 64)))
}

macro_rules! sources {
    ($($test:ident: $values:expr;)*) => {$(
        #[test]
        fn $test() {
            let values = Vec::from_iter($values);
            check::<_, f32>(&values);
            check::<_, f64>(&values);
            check::<_, F16>(&values);
            check::<_, Bf16>(&values);
            check::<_, i32>(&values);
            check::<_, i64>(&values);
            check::<_, u32>(&values);
            check::<_, u8>(&values);
            check::<_, bool>(&values);
        }
    )*};
}

sources! {
    from_f32: floats!(f32);
    from_f64: floats!(f64);
    from_f16: (0..=u16::MAX).map(F16);
    from_bf16: (0..=u16::MAX).map(Bf16);
    from_i32: integers().map(|value| value as i32);
    from_i64: integers();
    from_u32: integers().map(|value| value as u32);
    from_u8: 0..=u8::MAX;
    from_bool: [false, true];
}
