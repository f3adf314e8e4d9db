//! The element-wise operations, in `f64` and `i64` from the standard library.
//!
//! Rounding an `f64` sum, product, quotient or root to a type of at most 24 bits gives the
//! correctly rounded result, so `f64` serves as the oracle for all four float types.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use super::{Expected, Known, accuracy};
use crate::model::allowed::Allowed::{self, *};
use crate::model::op::{Map, Op};
use crate::model::term::Term;
use crate::model::value::{Dtype, Value};

/// One element of a map or cast.
pub fn expect(term: &Term, operands: &[Known]) -> Expected {
    let mut values = [Value::Int(0); 3];
    values
        .iter_mut()
        .zip(operands)
        .for_each(|(value, operand)| *value = operand.value);
    let settled = operands.iter().all(Known::is_settled);
    Expected {
        alone: apply(term, values),
        fused: (!settled).then(|| over_intervals(term, operands, values)),
    }
}

/// The results over every value that the operands may have. The operations change course only
/// at 0, 1, -1 and the infinities, so those points and the ends bound them.
fn over_intervals(term: &Term, operands: &[Known], values: [Value; 3]) -> Allowed {
    let dtype = term.operands[0].dtype;
    let ends = |operand: usize| operands[operand].fused.ends();
    let not_monotonic = match term.op {
        Op::Map(Map::Equal | Map::NotEqual) => ends(0)
            .zip(ends(1))
            .is_some_and(|(a, b)| a.0 <= b.1 && b.0 <= a.1),
        Op::Map(Map::Pow) => !operands[1].is_settled() && ends(0).is_some_and(|base| base.0 <= 0.0),
        _ => false,
    };
    if not_monotonic {
        return Anything;
    }
    let mut corners = vec![values];
    for (at, operand) in operands.iter().enumerate() {
        let (low, high) = match operand.fused {
            Exactly(_) => continue,
            Between(low, high) => (low, high),
            Anything => return Anything,
        };
        let (tiny, huge) = (dtype.ulp(0.0), dtype.largest());
        let points = [low, high, 0.0, -0.0, tiny, -tiny, 1.0, -1.0, huge, -huge];
        let inside = points
            .into_iter()
            .filter(|point| (low..=high).contains(point));
        let moved = |point| {
            corners.iter().copied().map(move |mut corner: [Value; 3]| {
                corner[at] = Value::Float(point);
                corner
            })
        };
        corners = inside.flat_map(moved).collect();
    }
    let results = corners.into_iter().map(|corner| apply(term, corner));
    results.reduce(Allowed::hull).expect("an interval has ends")
}

fn apply(term: &Term, values: [Value; 3]) -> Allowed {
    let dtype = term.operands[0].dtype;
    let Op::Map(map) = term.op else {
        return Exactly(term.dtype.cast(values[0]));
    };
    if let Some(truth) = test(map, values) {
        Exactly(truth.into())
    } else if !dtype.is_float() {
        Exactly(dtype.cast(Value::Int(integer(map, dtype, values.map(Value::int)))))
    } else if Map::FUNCTIONS.contains(&map) {
        function(map, dtype, values[0].float(), values[1].float())
    } else {
        arithmetic(map, dtype, values.map(Value::float))
    }
}

fn test(map: Map, [a, b, _]: [Value; 3]) -> Option<bool> {
    let is = |wanted: &[Ordering]| a.compare(b).is_some_and(|order| wanted.contains(&order));
    Some(match map {
        Map::Equal => is(&[Equal]),
        Map::NotEqual => !is(&[Equal]),
        Map::Less => is(&[Less]),
        Map::LessEqual => is(&[Less, Equal]),
        Map::Greater => is(&[Greater]),
        Map::GreaterEqual => is(&[Greater, Equal]),
        Map::IsNan => a.is_nan(),
        Map::IsInfinite => a.float().is_infinite(),
        Map::IsFinite => a.float().is_finite(),
        _ => return None,
    })
}

/// The result before it wraps to the width of `dtype`.
fn integer(map: Map, dtype: Dtype, [a, b, c]: [i64; 3]) -> i64 {
    let shift_fits = (0..dtype.bits()).contains(&b);
    match map {
        Map::Add => a.wrapping_add(b),
        Map::Sub => a.wrapping_sub(b),
        Map::Mul => a.wrapping_mul(b),
        Map::Neg => a.wrapping_neg(),
        Map::Abs => a.wrapping_abs(),
        Map::Square => a.wrapping_mul(a),
        Map::Floor | Map::Ceil | Map::Round => a,
        Map::Maximum => a.max(b),
        Map::Minimum => a.min(b),
        Map::Clip => a.max(b).min(c),
        Map::SafeDivTrunc | Map::SafeRem if b == 0 => 0,
        Map::SafeDivTrunc => a.wrapping_div(b),
        Map::SafeRem => a.wrapping_rem(b),
        Map::Shl if shift_fits => a << b,
        Map::Shl => 0,
        Map::Shr if shift_fits => a >> b,
        Map::Shr => a >> 63,
        Map::And => a & b,
        Map::Or => a | b,
        Map::Xor => a ^ b,
        Map::Not if dtype == Dtype::Bool => 1 - a,
        Map::Not => !a,
        _ => panic!("integers have no {map:?}"),
    }
}

fn arithmetic(map: Map, dtype: Dtype, [a, b, c]: [f64; 3]) -> Allowed {
    // Which of 0 and -0 is the greater is not promised.
    let chosen = |from: &[f64], choice: f64| {
        if from.iter().any(|x| x.is_nan()) {
            Allowed::NAN
        } else if from
            .iter()
            .any(|&x| x == choice && x.to_bits() != choice.to_bits())
        {
            Between(0.0, 0.0)
        } else {
            Exactly(Value::Float(choice))
        }
    };
    Exactly(dtype.of(match map {
        Map::Maximum => return chosen(&[a, b], a.max(b)),
        Map::Minimum => return chosen(&[a, b], a.min(b)),
        Map::Clip => return chosen(&[a, b, c], a.max(b).min(c)),
        Map::Add => a + b,
        Map::Sub => a - b,
        Map::Mul => a * b,
        Map::Neg => -a,
        Map::Abs => a.abs(),
        Map::Square => a * a,
        Map::Floor => a.floor(),
        Map::Ceil => a.ceil(),
        Map::Round => a.round_ties_even(),
        Map::SafeDiv if b == 0.0 && !a.is_nan() => 0.0,
        Map::SafeDivOr if b == 0.0 && !a.is_nan() => c,
        Map::Div | Map::SafeDiv | Map::SafeDivOr => a / b,
        Map::NanToNum if a.is_nan() => 1.0,
        Map::NanToNum if a == f64::INFINITY => 2.0,
        Map::NanToNum if a == f64::NEG_INFINITY => -3.0,
        Map::NanToNum => a,
        Map::Sqrt => a.sqrt(),
        _ => panic!("floats have no {map:?}"),
    }))
}

fn function(map: Map, dtype: Dtype, a: f64, b: f64) -> Allowed {
    let softplus = |x: f64| {
        if x > 0.0 {
            x + (-x).exp().ln_1p()
        } else {
            x.exp().ln_1p()
        }
    };
    let truth = match map {
        Map::Exp => a.exp(),
        Map::Expm1 => a.exp_m1(),
        Map::Log => a.ln(),
        Map::Log1p => a.ln_1p(),
        Map::Tanh => a.tanh(),
        Map::Sigmoid if a < 0.0 => a.exp() / (1.0 + a.exp()),
        Map::Sigmoid => 1.0 / (1.0 + (-a).exp()),
        Map::LogSigmoid => -softplus(-a),
        Map::Softplus => softplus(a),
        Map::Pow => a.powf(b),
        Map::Xlogy if a == 0.0 && !b.is_nan() => return Between(0.0, 0.0),
        Map::Xlogy => a * b.ln(),
        Map::Logaddexp => return logaddexp(dtype, a, b),
        _ => panic!("{map:?} is not a function"),
    };
    // The promised 4 ulp, and 2 of `f64` for this oracle's own error.
    Allowed::near(
        dtype,
        truth,
        4.0 * dtype.ulp(truth) + 2.0 * Dtype::F64.ulp(truth),
    )
}

fn logaddexp(dtype: Dtype, a: f64, b: f64) -> Allowed {
    if a.is_nan() || b.is_nan() {
        return Allowed::NAN;
    }
    let (larger, gap) = (a.max(b), if a == b { 0.0 } else { (a - b).abs() });
    let excess = (-gap).exp().ln_1p();
    // Rounding the gap costs the exponential a relative error that grows with the gap.
    let error = accuracy(dtype) * (larger.abs() + excess * (1.0 + gap.min(800.0) / 8.0));
    Allowed::near(dtype, larger + excess, error + 4.0 * dtype.ulp(0.0))
}
