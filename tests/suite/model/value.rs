//! Element types and their values, with rounding and casts written from their definitions.

use std::fmt;

/// One of the library's element types.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dtype {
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

use Dtype::*;

/// A value of any element type, held exactly. A `bool` is the integer 0 or 1.
#[derive(Clone, Copy)]
pub enum Value {
    Int(i64),
    Float(f64),
}

impl Dtype {
    pub const ALL: [Dtype; 9] = [F32, F64, F16, Bf16, I32, I64, U32, U8, Bool];
    pub const FLOATS: [Dtype; 4] = [F32, F64, F16, Bf16];
    pub const INTEGERS: [Dtype; 4] = [I32, I64, U32, U8];

    pub fn is_float(self) -> bool {
        Self::FLOATS.contains(&self)
    }

    pub fn bits(self) -> i64 {
        match self {
            F64 | I64 => 64,
            F32 | I32 | U32 => 32,
            F16 | Bf16 => 16,
            U8 | Bool => 8,
        }
    }

    /// The least and greatest values of an integer type.
    pub fn range(self) -> (i64, i64) {
        match self {
            I32 => (i32::MIN.into(), i32::MAX.into()),
            I64 => (i64::MIN, i64::MAX),
            U32 => (0, u32::MAX.into()),
            U8 => (0, 255),
            Bool => (0, 1),
            _ => panic!("{self:?} is not an integer type"),
        }
    }

    /// The fraction bits and the greatest exponent of a float type.
    pub fn format(self) -> (i32, i32) {
        match self {
            F64 => (52, 1023),
            F32 => (23, 127),
            F16 => (10, 15),
            Bf16 => (7, 127),
            _ => panic!("{self:?} is not a float type"),
        }
    }

    /// The greatest finite value of a float type.
    pub fn largest(self) -> f64 {
        let (fraction, top) = self.format();
        (2.0 - power_of_two(-fraction)) * power_of_two(top)
    }

    /// The distance between neighbouring values of a float type at the magnitude of `x`.
    pub fn ulp(self, x: f64) -> f64 {
        let (fraction, top) = self.format();
        power_of_two(exponent(x).clamp(1 - top, top) - fraction)
    }

    /// The nearest value of a float type, ties to even.
    pub fn round(self, x: f64) -> f64 {
        match self {
            F64 => x,
            F32 => f64::from(x as f32),
            _ => {
                let ulp = self.ulp(x);
                let nearest = (x / ulp).round_ties_even() * ulp;
                if nearest.abs() > self.largest() {
                    f64::INFINITY.copysign(x)
                } else {
                    nearest
                }
            }
        }
    }

    /// Rust's `as`, rounded once; `!= 0` for `bool`.
    pub fn cast(self, value: Value) -> Value {
        match (self, value) {
            (Bool, _) => Value::from(value.is_true()),
            (F64, _) => Value::Float(value.float()),
            (F32 | F16 | Bf16, Value::Float(x)) => Value::Float(self.round(x)),
            (F32 | F16 | Bf16, Value::Int(i)) => Value::Float(self.round(with_sticky_bit(i))),
            (_, Value::Float(x)) => Value::Int((x as i64).clamp(self.range().0, self.range().1)),
            (I32, Value::Int(i)) => Value::Int((i as i32).into()),
            (U32, Value::Int(i)) => Value::Int((i as u32).into()),
            (U8, Value::Int(i)) => Value::Int((i as u8).into()),
            (I64, Value::Int(_)) => value,
        }
    }

    /// The value of this type that `x` casts to.
    pub fn of(self, x: f64) -> Value {
        self.cast(Value::Float(x))
    }
}

/// The power of two at or below `|x|`; -1023 for zero and subnormals.
pub fn exponent(x: f64) -> i32 {
    (x.to_bits() >> 52 & 0x7ff) as i32 - 1023
}

/// Two to the `n`, subnormal results included.
pub fn power_of_two(n: i32) -> f64 {
    if n < -1022 {
        f64::from_bits(1 << (n + 1074))
    } else {
        f64::from_bits(((n + 1023) as u64) << 52)
    }
}

/// An `f64` that rounds to any narrower float as `i` itself would.
fn with_sticky_bit(i: i64) -> f64 {
    let size = i.unsigned_abs();
    let kept = if size >> 53 == 0 || size & 0x7ff == 0 {
        size
    } else {
        size & !0x7ff | 0x800
    };
    (kept as f64).copysign(i as f64)
}

impl Value {
    pub fn float(self) -> f64 {
        match self {
            Value::Int(i) => i as f64,
            Value::Float(x) => x,
        }
    }

    pub fn int(self) -> i64 {
        match self {
            Value::Int(i) => i,
            Value::Float(x) => panic!("{x} is not of an integer type"),
        }
    }

    pub fn is_true(self) -> bool {
        self.float() != 0.0
    }

    pub fn is_nan(self) -> bool {
        self.float().is_nan()
    }

    /// The bits, with every NaN made the same.
    pub fn bits(self) -> u64 {
        match self {
            Value::Int(i) => i as u64,
            Value::Float(x) if x.is_nan() => f64::NAN.to_bits(),
            Value::Float(x) => x.to_bits(),
        }
    }

    /// The numerical order; `None` if either is NaN.
    pub fn compare(self, other: Value) -> Option<std::cmp::Ordering> {
        match (self, other) {
            (Value::Int(a), Value::Int(b)) => Some(a.cmp(&b)),
            _ => self.float().partial_cmp(&other.float()),
        }
    }
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Value::Int(truth.into())
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Value::Int(i) => write!(f, "{i}"),
            Value::Float(x) => write!(f, "{x:?}"),
        }
    }
}
