//! Reference values, and the inputs worth checking against them.
//!
//! An `f32` result is compared with `std`'s `f64` functions and an `f64` result with 237-bit
//! arithmetic. Neither shares code with the kernels.

use f256::f256;

/// The bound on every function.
pub const PROMISED_ULP: f64 = 4.0;

/// One function in both reference precisions. A function of one argument ignores the second.
#[derive(Clone, Copy)]
pub struct Reference {
    double: fn(f64, f64) -> f64,
    octuple: fn(f256, f256) -> f256,
}

/// Declares a reference whose formula reads the same in both precisions, given their `[0, 1]`.
macro_rules! reference {
    ($name:ident, |$x:ident, $y:pat_param, $constants:pat_param| $formula:expr) => {
        pub const $name: Reference = Reference {
            double: |$x, $y| {
                let $constants = [0f64, 1f64];
                $formula
            },
            octuple: |$x, $y| {
                let $constants = [f256::ZERO, f256::ONE];
                $formula
            },
        };
    };
}

reference!(EXP, |x, _, _| x.exp());
reference!(EXPM1, |x, _, _| x.exp_m1());
reference!(LOG, |x, _, _| x.ln());
reference!(SQRT, |x, _, _| x.sqrt());
reference!(TANH, |x, _, [_, one]| {
    let expm1 = (-x.abs() - x.abs()).exp_m1();
    (expm1 / (expm1 + one + one)).copysign(x)
});
reference!(SIGMOID, |x, _, [zero, one]| {
    x.min(zero).exp() / (one + (-x.abs()).exp())
});
reference!(SOFTPLUS, |x, _, [zero, _]| {
    x.max(zero) + (-x.abs()).exp().ln_1p()
});
reference!(LOG_SIGMOID, |x, _, [zero, _]| {
    -((-x).max(zero) + (-x.abs()).exp().ln_1p())
});
reference!(XLOGY, |x, y, [zero, _]| {
    if x == zero && !y.is_nan() {
        zero
    } else {
        x * y.ln()
    }
});

/// `f256::ln_1p` gives NaN for some negative arguments. `1 + x` is exact unless `x` is negligible.
pub const LOG1P: Reference = Reference {
    double: |x, _| x.ln_1p(),
    octuple: |x, _| {
        if x.abs() < f256::from(1e-30) {
            x
        } else {
            (f256::ONE + x).ln()
        }
    },
};

/// The sign of a power is left to the `f64` reference.
pub const POW: Reference = Reference {
    double: f64::powf,
    octuple: |x, y| (y * x.abs().ln()).exp(),
};

impl Reference {
    /// The value in `f64`: exact for the special cases, and the reference for `f32`.
    pub fn value(self, x: f64, y: f64) -> f64 {
        (self.double)(x, y)
    }

    /// The error of `result` in ulp of the true value. It is infinite for a misplaced NaN.
    pub fn error<T: Format>(self, x: T, y: T, result: T) -> f64 {
        let (x, y, result) = (x.into(), y.into(), result.into());
        let near = self.value(x, y);
        if near.is_nan() || result.is_nan() {
            return if near.is_nan() == result.is_nan() {
                0.0
            } else {
                f64::INFINITY
            };
        }
        if result.is_infinite() && T::nearest(near).into() == result {
            return 0.0;
        }
        let mut difference = (result - near) / T::ulp(near);
        let is_regular = |v: f64| v.is_finite() && v != 0.0;
        if T::NEEDS_OCTUPLE && is_regular(x) && y.is_finite() && is_regular(near) {
            let exact = (self.octuple)(x.into(), y.into()).copysign(near.into());
            difference -= narrow((exact - f256::from(near)) / f256::from(T::ulp(near)));
        }
        if difference.is_nan() {
            f64::INFINITY
        } else {
            difference.abs()
        }
    }
}

/// A small `f256` as an `f64`.
fn narrow(value: f256) -> f64 {
    format!("{value:.8e}").parse().unwrap()
}

/// A format under test.
pub trait Format: Copy + Into<f64> {
    /// Whether `f64` is too coarse to be its reference.
    const NEEDS_OCTUPLE: bool;
    /// The natural logarithm of the smallest subnormal, negated.
    const LOG_RANGE: f64;
    fn nearest(value: f64) -> Self;
    fn with_bits(bits: u64) -> Self;
    /// The spacing of the format at `value`.
    fn ulp(value: f64) -> f64;
}

macro_rules! impl_format {
    ($float:ident, $needs_octuple:expr, $log_range:expr) => {
        impl Format for $float {
            const NEEDS_OCTUPLE: bool = $needs_octuple;
            const LOG_RANGE: f64 = $log_range;
            fn nearest(value: f64) -> Self {
                value as Self
            }
            fn with_bits(bits: u64) -> Self {
                Self::from_bits(bits as _)
            }
            fn ulp(value: f64) -> f64 {
                let binade = f64::from_bits(value.to_bits() & f64::INFINITY.to_bits());
                binade.max(Self::MIN_POSITIVE.into()) * f64::from(Self::EPSILON)
            }
        }
    };
}

impl_format!(f32, false, 103.3);
impl_format!(f64, true, 744.5);

/// A repeatable source of inputs.
pub struct Inputs(fastrand::Rng);

impl Default for Inputs {
    fn default() -> Self {
        Self(fastrand::Rng::with_seed(0))
    }
}

impl Inputs {
    fn signed_unit(&mut self) -> f64 {
        2.0 * self.0.f64() - 1.0
    }

    /// Any encoding, the range of `exp`, moderate values, and values crowding toward 0 and +-1.
    pub fn argument<T: Format>(&mut self) -> T {
        let unit = self.signed_unit();
        let small = unit * (-40.0 * self.0.f64()).exp();
        T::nearest(match self.0.u8(..8) {
            0 | 1 => return T::with_bits(self.0.u64(..)),
            2 => unit * (T::LOG_RANGE + 2.0),
            3 => unit * 20.0,
            4 | 5 => unit * 2.0,
            6 => small,
            _ => self.signed_unit().signum() + small,
        })
    }

    /// Two arguments. Half the time the second puts `x^y` anywhere in the finite range.
    pub fn pair<T: Format>(&mut self) -> (T, T) {
        let x: T = self.argument();
        if self.0.bool() {
            return (x, self.argument());
        }
        let y = self.signed_unit() * T::LOG_RANGE / x.into().abs().ln();
        (x, T::nearest(if x.into() < 0.0 { y.round() } else { y }))
    }
}
