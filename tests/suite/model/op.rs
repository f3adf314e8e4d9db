//! The library's operations as data, with the types that each takes and gives.

use super::value::{Dtype, Value};

/// An element-wise operation whose operands all have one type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Map {
    Add,
    Sub,
    Mul,
    Neg,
    Abs,
    Square,
    Floor,
    Ceil,
    Round,
    Maximum,
    Minimum,
    Clip,
    Div,
    SafeDiv,
    SafeDivOr,
    /// `nan_to_num(1, 2, -3)`.
    NanToNum,
    Sqrt,
    IsNan,
    IsInfinite,
    IsFinite,
    Exp,
    Expm1,
    Log,
    Log1p,
    Tanh,
    Sigmoid,
    LogSigmoid,
    Softplus,
    Pow,
    Xlogy,
    Logaddexp,
    SafeDivTrunc,
    SafeRem,
    Shl,
    Shr,
    And,
    Or,
    Xor,
    Not,
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
}

impl Map {
    pub const ARITHMETIC: &[Map] = {
        use Map::*;
        &[
            Add, Sub, Mul, Neg, Abs, Square, Floor, Ceil, Round, Maximum, Minimum, Clip,
        ]
    };
    /// The correctly rounded operations that only floats have.
    pub const FLOAT_ARITHMETIC: &[Map] = {
        use Map::*;
        &[
            Div, SafeDiv, SafeDivOr, NanToNum, Sqrt, IsNan, IsInfinite, IsFinite,
        ]
    };
    /// The operations that are promised within a bound, not to the bit.
    pub const FUNCTIONS: &[Map] = {
        use Map::*;
        &[
            Exp, Expm1, Log, Log1p, Tanh, Sigmoid, LogSigmoid, Softplus, Pow, Xlogy, Logaddexp,
        ]
    };
    pub const INTEGER_ARITHMETIC: &[Map] = &[Map::SafeDivTrunc, Map::SafeRem, Map::Shl, Map::Shr];
    pub const LOGIC: &[Map] = &[Map::And, Map::Or, Map::Xor, Map::Not];
    pub const COMPARISONS: &[Map] = {
        use Map::*;
        &[Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual]
    };

    /// The groups of operations that `dtype` has.
    pub fn groups(dtype: Dtype) -> &'static [&'static [Map]] {
        match dtype {
            Dtype::Bool => &[Map::LOGIC, Map::COMPARISONS],
            _ if dtype.is_float() => &[
                Map::ARITHMETIC,
                Map::FLOAT_ARITHMETIC,
                Map::FUNCTIONS,
                Map::COMPARISONS,
            ],
            _ => &[
                Map::ARITHMETIC,
                Map::INTEGER_ARITHMETIC,
                Map::LOGIC,
                Map::COMPARISONS,
            ],
        }
    }

    pub fn arity(self) -> usize {
        use Map::*;
        match self {
            Neg | Abs | Square | Floor | Ceil | Round | NanToNum | Sqrt | IsNan | IsInfinite
            | IsFinite | Exp | Expm1 | Log | Log1p | Tanh | Sigmoid | LogSigmoid | Softplus
            | Not => 1,
            Clip | SafeDivOr => 3,
            _ => 2,
        }
    }

    pub fn result(self, operand: Dtype) -> Dtype {
        let tests = [Map::IsNan, Map::IsInfinite, Map::IsFinite];
        if tests.contains(&self) || Map::COMPARISONS.contains(&self) {
            Dtype::Bool
        } else {
            operand
        }
    }
}

/// A reduction, with its `ddof` or initial value.
#[derive(Clone, Copy, Debug)]
pub enum Reduce {
    Sum,
    Mean,
    Min,
    Max,
    Argmin,
    Argmax,
    Any,
    All,
    Var(usize),
    Std(usize),
    MinOr(Value),
    MaxOr(Value),
    Logsumexp,
    Nansum,
    Nanmean,
    Nanmin,
    Nanmax,
    Nanvar(usize),
    Nanstd(usize),
}

impl Reduce {
    /// Every reduction that `dtype` has.
    pub fn every(dtype: Dtype, ddof: usize, initial: Value) -> Vec<Reduce> {
        use Reduce::*;
        let mut all = vec![Sum, Mean, Min, Max, Argmin, Argmax, Any, All];
        all.extend([Var(ddof), Std(ddof), MinOr(initial), MaxOr(initial)]);
        if dtype.is_float() {
            all.extend([
                Logsumexp,
                Nansum,
                Nanmean,
                Nanmin,
                Nanmax,
                Nanvar(ddof),
                Nanstd(ddof),
            ]);
        }
        all
    }

    /// Whether reducing nothing is an error.
    pub fn needs_elements(self) -> bool {
        use Reduce::*;
        matches!(self, Min | Max | Argmin | Argmax | Nanmin | Nanmax)
    }

    pub fn result(self, operand: Dtype) -> Dtype {
        use Reduce::*;
        match self {
            Argmin | Argmax => Dtype::I64,
            Any | All => Dtype::Bool,
            Sum if !operand.is_float() => Dtype::I64,
            Mean | Var(_) | Std(_) if !operand.is_float() => Dtype::F64,
            _ => operand,
        }
    }
}

/// One axis of a slice, as Python writes it.
#[derive(Clone, Copy, Debug)]
pub enum Cut {
    At(isize),
    Range(Option<isize>, Option<isize>, isize),
}

impl Cut {
    pub const WHOLE: Cut = Cut::every(1);

    pub const fn every(step: isize) -> Cut {
        Cut::Range(None, None, step)
    }

    pub fn span(start: usize, len: usize) -> Cut {
        Cut::Range(Some(start as isize), Some((start + len) as isize), 1)
    }

    /// The positions that this selects from an axis of `len`.
    pub fn positions(self, len: usize) -> Vec<usize> {
        let len = len as isize;
        let from_end = |at: isize| if at < 0 { at + len } else { at };
        match self {
            Cut::At(at) => vec![from_end(at) as usize],
            Cut::Range(start, stop, step) if step > 0 => {
                let (start, stop) = (start.map_or(0, from_end), stop.map_or(len, from_end));
                let inside = (0..len).filter(|at| (start..stop).contains(at));
                inside
                    .step_by(step as usize)
                    .map(|at| at as usize)
                    .collect()
            }
            Cut::Range(start, stop, step) => {
                let (start, stop) = (start.map_or(len, from_end), stop.map_or(-1, from_end));
                let inside = (0..len).rev().filter(|&at| stop < at && at <= start);
                inside
                    .step_by(step.unsigned_abs())
                    .map(|at| at as usize)
                    .collect()
            }
        }
    }
}

/// An operation with everything but its operands. Axes may be negative.
#[derive(Clone, Debug)]
pub enum Op {
    Input(Vec<Value>),
    Scalar(Value),
    Arange,
    Uniform(u64),
    Map(Map),
    Cast(Dtype),
    /// Operands: the value where true, the value where false, the mask.
    Where,
    Reduce {
        how: Reduce,
        axes: Vec<isize>,
        keep: bool,
    },
    Softmax(isize),
    LogSoftmax(isize),
    Reshape(Vec<usize>),
    ExpandDims(isize),
    Transpose,
    Permute(Vec<usize>),
    Slice(Vec<Cut>),
    BroadcastTo(Vec<usize>),
    Repeat {
        times: usize,
        axis: isize,
    },
    Concat(isize),
    /// Operands: the source, the indices.
    Take(isize),
    TakeOr(isize, Value),
    TakeAlongAxis(isize),
    /// Evaluates its operand and goes on from the array.
    Eval,
    /// Operands: the target, the value. Gives the changed copy.
    Assign(Vec<Cut>),
    /// Operands: the target, the indices, the values. Gives the changed copy.
    ScatterAdd(isize),
}

/// The position of a possibly negative axis.
pub fn resolve(axis: isize, rank: usize) -> usize {
    axis.rem_euclid(rank as isize) as usize
}
