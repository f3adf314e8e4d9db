//! The set of values that the library's promises allow for one element.

use super::value::{Dtype, Value};

#[derive(Clone, Copy, Debug)]
pub enum Allowed {
    /// These bits, or any NaN for a NaN.
    Exactly(Value),
    /// A closed interval of floats, in which the sign of a zero is free.
    Between(f64, f64),
    /// Nothing is promised.
    Anything,
}

use Allowed::*;

impl Allowed {
    pub const NAN: Allowed = Exactly(Value::Float(f64::NAN));

    /// What is within `error` of `truth` before it is rounded to `dtype`.
    pub fn near(dtype: Dtype, truth: f64, error: f64) -> Allowed {
        if truth.is_finite() {
            Between(dtype.round(truth - error), dtype.round(truth + error))
        } else {
            Exactly(Value::Float(truth))
        }
    }

    pub fn admits(self, value: Value) -> bool {
        match self {
            Exactly(only) => only.bits() == value.bits(),
            Between(low, high) => (low..=high).contains(&value.float()),
            Anything => true,
        }
    }

    /// The least and greatest allowed floats, if they are ordered.
    pub fn ends(self) -> Option<(f64, f64)> {
        match self {
            Exactly(Value::Float(x)) if !x.is_nan() => Some((x, x)),
            Between(low, high) => Some((low, high)),
            _ => None,
        }
    }

    /// The smallest set that holds both.
    pub fn hull(self, other: Allowed) -> Allowed {
        match (self, other, self.ends(), other.ends()) {
            (Exactly(a), Exactly(b), ..) if a.bits() == b.bits() => self,
            (.., Some(a), Some(b)) => Between(a.0.min(b.0), a.1.max(b.1)),
            _ => Anything,
        }
    }

    /// How far apart two allowed values can be.
    pub fn width(self) -> f64 {
        match self {
            Exactly(_) => 0.0,
            Between(low, high) if low == high => 0.0,
            Between(low, high) => high - low,
            Anything => f64::INFINITY,
        }
    }
}
