//! Reductions and softmax over one lane. `wobble` is how far each value may be from the one given.

use std::cmp::Ordering::{self, Greater, Less};

use super::accuracy;
use crate::model::allowed::Allowed::{self, *};
use crate::model::op::Reduce::{self, *};
use crate::model::value::{Dtype, Value, exponent, power_of_two};

pub fn reduce(how: Reduce, operand: Dtype, values: &[Value], wobble: f64) -> Allowed {
    let dtype = how.result(operand);
    let mut values = values.to_vec();
    match how {
        Nansum | Nanmean | Nanmin | Nanmax | Nanvar(_) | Nanstd(_) => {
            values.retain(|x| !x.is_nan())
        }
        MinOr(initial) | MaxOr(initial) => values.push(initial),
        _ => {}
    }
    let floats: Vec<_> = values.iter().map(|x| x.float()).collect();
    let extreme = |order| match first_extreme(&values, order).map(|at| values[at]) {
        None => Allowed::NAN,
        Some(Value::Float(x)) => Allowed::near(dtype, x, wobble),
        Some(integer) => Exactly(integer),
    };
    let position = |order| {
        let at = first_extreme(&values, order).expect("the lane is not empty");
        Exactly(Value::Int(at as i64))
    };
    match how {
        Argmin | Argmax | Any | All if wobble > 0.0 => Anything,
        Argmin => position(Less),
        Argmax => position(Greater),
        Any => Exactly(values.iter().any(|x| x.is_true()).into()),
        All => Exactly(values.iter().all(|x| x.is_true()).into()),
        Min | MinOr(_) | Nanmin => extreme(Less),
        Max | MaxOr(_) | Nanmax => extreme(Greater),
        Sum if !operand.is_float() => Exactly(wrapping_sum(&values)),
        Sum | Nansum => sum(dtype, &floats, accuracy(dtype), wobble),
        Mean | Nanmean => mean(dtype, &floats, wobble),
        Nanvar(ddof) | Nanstd(ddof) if floats.len() <= ddof => Allowed::NAN,
        Var(ddof) | Std(ddof) if !operand.is_float() => {
            // An `f64` would drop the low bits of large integers, but not of their differences.
            let offset = |x: &Value| (i128::from(x.int()) - i128::from(values[0].int())) as f64;
            let offsets: Vec<_> = values.iter().map(offset).collect();
            spread(dtype, &offsets, ddof, wobble, matches!(how, Std(_)))
        }
        Var(ddof) | Nanvar(ddof) => spread(dtype, &floats, ddof, wobble, false),
        Std(ddof) | Nanstd(ddof) => spread(dtype, &floats, ddof, wobble, true),
        Logsumexp => {
            let (peak, log_total) = exponentials(&floats);
            let truth = if peak.is_finite() {
                peak + log_total
            } else {
                peak
            };
            Allowed::near(dtype, truth, accuracy(dtype) * (2.0 + truth.abs()) + wobble)
        }
    }
}

/// What `scatter_add` leaves in a bin: floats add in `f64` and round once.
pub fn bin_total(dtype: Dtype, values: &[Value], wobble: f64) -> Allowed {
    if dtype.is_float() {
        let floats: Vec<_> = values.iter().map(|x| x.float()).collect();
        sum(dtype, &floats, f64::EPSILON * values.len() as f64, wobble)
    } else if wobble > 0.0 {
        Anything
    } else {
        Exactly(dtype.cast(wrapping_sum(values)))
    }
}

pub fn softmax(log: bool, dtype: Dtype, values: &[Value], wobble: f64) -> Vec<Allowed> {
    let floats: Vec<_> = values.iter().map(|x| x.float()).collect();
    let (peak, log_total) = exponentials(&floats);
    let element = |x: &f64| {
        let logarithm = (x - peak) - log_total;
        let error = accuracy(dtype) * (2.0 + logarithm.abs() / 4.0) + 2.0 * wobble;
        if peak == f64::INFINITY {
            Anything
        } else if !peak.is_finite() {
            Allowed::NAN
        } else if log {
            Allowed::near(dtype, logarithm, error)
        } else if logarithm == f64::NEG_INFINITY {
            Between(0.0, 0.0)
        } else {
            let tiny = 2.0 * dtype.ulp(0.0);
            let (low, high) = (
                (logarithm - error).exp() - tiny,
                (logarithm + error).exp() + tiny,
            );
            Between(dtype.round(low.max(0.0)), dtype.round(high))
        }
    };
    floats.iter().map(element).collect()
}

/// The position of the first NaN, else of the first value that no other is `beyond`.
fn first_extreme(values: &[Value], beyond: Ordering) -> Option<usize> {
    let better = |best: usize, at: usize| {
        if values[at].compare(values[best]) == Some(beyond) {
            at
        } else {
            best
        }
    };
    values
        .iter()
        .position(|x| x.is_nan())
        .or_else(|| (0..values.len()).reduce(better))
}

fn wrapping_sum(values: &[Value]) -> Value {
    Value::Int(
        values
            .iter()
            .fold(0, |total, x| total.wrapping_add(x.int())),
    )
}

/// Neumaier's compensated sum.
fn total(values: impl Iterator<Item = f64>) -> f64 {
    let (mut sum, mut lost) = (0.0f64, 0.0);
    for x in values {
        let next = sum + x;
        lost += if sum.abs() >= x.abs() {
            (sum - next) + x
        } else {
            (x - next) + sum
        };
        sum = next;
    }
    sum + lost
}

/// The sum of the NaNs and infinities, if there are any.
fn not_finite(values: &[f64]) -> Option<f64> {
    values
        .iter()
        .copied()
        .filter(|x| !x.is_finite())
        .reduce(|a, b| a + b)
}

/// A power of two near the greatest magnitude, by which to keep `f64` from overflowing.
fn scale(values: &[f64]) -> f64 {
    power_of_two(values.iter().map(|&x| exponent(x)).max().unwrap_or(0))
}

fn sum(dtype: Dtype, values: &[f64], accuracy: f64, wobble: f64) -> Allowed {
    let magnitude: f64 = values
        .iter()
        .filter(|x| x.is_finite())
        .map(|x| x.abs())
        .sum();
    if (magnitude * (1.0 + accuracy)).is_infinite() {
        // Whether a partial sum of `f64` overflows depends on the order.
        return Anything;
    }
    let exact_in_any_order = magnitude < 1e6 && values.iter().all(|x| (x * 8.0).fract() == 0.0);
    let error = if exact_in_any_order && wobble == 0.0 {
        0.0
    } else {
        accuracy * magnitude
    };
    let truth = not_finite(values).unwrap_or_else(|| total(values.iter().copied()));
    Allowed::near(dtype, truth, error + wobble * values.len() as f64)
}

fn mean(dtype: Dtype, values: &[f64], wobble: f64) -> Allowed {
    let (count, scale) = (values.len() as f64, scale(values));
    let average = |of: fn(f64) -> f64| total(values.iter().map(|x| of(x / scale))) / count * scale;
    let truth = not_finite(values).unwrap_or_else(|| average(|x| x));
    let error = accuracy(dtype) * average(f64::abs) + Dtype::F64.ulp(0.0) + wobble;
    match Allowed::near(dtype, truth, error) {
        Between(low, high) => Between(low.max(-dtype.largest()), high.min(dtype.largest())),
        not_finite => not_finite,
    }
}

/// The variance, or with `root` the standard deviation.
fn spread(dtype: Dtype, values: &[f64], ddof: usize, wobble: f64, root: bool) -> Allowed {
    if values.is_empty() || not_finite(values).is_some() {
        return Allowed::NAN;
    }
    let (count, scale) = (values.len() as f64, scale(values));
    let centre = total(values.iter().map(|x| x / scale)) / count;
    let deviation = (total(values.iter().map(|x| (x / scale - centre).powi(2))) / count).sqrt();
    let error = 2.0 * accuracy(dtype) * deviation + 8.0 * f64::EPSILON + wobble / scale;
    if values.len() <= ddof {
        let constant = values.iter().all(|&x| x == values[0]) && wobble == 0.0;
        let clearly_spread = deviation > error && ((deviation - error) * scale).powi(2) > 1e-300;
        return match (constant, clearly_spread) {
            (true, _) => Allowed::NAN,
            (_, true) => Exactly(Value::Float(f64::INFINITY)),
            _ => Anything,
        };
    }
    let correction = (count / (count - ddof as f64)).sqrt();
    let low = (deviation - error).max(0.0) * correction * scale;
    let high = (deviation + error) * correction * scale;
    let tiny = 4.0 * Dtype::F64.ulp(0.0);
    let (least, most) = ((low * low - tiny).max(0.0), high * high + tiny);
    if root {
        // The root may be taken of a variance that has overflowed or underflowed `f64`.
        Between(
            dtype.round(low.min(least.sqrt())),
            dtype.round(high.max(most.sqrt())),
        )
    } else {
        Between(dtype.round(least), dtype.round(most))
    }
}

/// The greatest value (NaN if any is), and the logarithm of the sum of `exp(x - greatest)`.
fn exponentials(values: &[f64]) -> (f64, f64) {
    if values.iter().any(|x| x.is_nan()) {
        return (f64::NAN, f64::NAN);
    }
    let peak = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    (peak, total(values.iter().map(|x| (x - peak).exp())).ln())
}
