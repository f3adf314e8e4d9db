//! The numerical recipes: how each public reduction is made from reducers.

use crate::plan::graph::{Graph, Id, Primitive};
use crate::plan::space::{fits_on_chip, is_trailing};
use crate::program::Reduction;
use evenkeel_ir::DType::{F64, I64};
use evenkeel_ir::Fold;
use evenkeel_ir::Op;

/// Whether the order of its items can change a reducer's result for floats.
fn rounds(fold: Fold) -> bool {
    match fold {
        Fold::Sum
        | Fold::NanSum
        | Fold::NanMean
        | Fold::SumExp
        | Fold::Deviations
        | Fold::NanDeviations => true,
        Fold::Min | Fold::Max | Fold::NanMin | Fold::NanMax | Fold::ArgMin | Fold::ArgMax => false,
    }
}

impl Graph {
    /// One reducer, leaving its axes as size 1.
    pub(in crate::plan) fn fold(&mut self, fold: Fold, items: Id, axes: u8) -> Id {
        let (shape, dtype) = (
            self[items].shape.reduced(axes, true),
            fold.output(self[items].dtype),
        );
        let count = self[items].shape.reduced_size(axes);
        if count > 1 {
            let order = self
                .order
                .clone()
                .filter(|_| self[items].dtype.is_float() && rounds(fold));
            return self.add(Primitive::Reduce(fold, axes, order), &[items], shape, dtype);
        }
        let constant = match (usize::from(count == 1), fold) {
            (1, Fold::SumExp) => 0.0,
            (0, Fold::SumExp) => -1.0,
            (1, Fold::Deviations | Fold::NanDeviations) => {
                let zero_or_nan = self.op(Op::sub, &[items, items]);
                return self.cast(zero_or_nan, dtype);
            }
            (1, Fold::Sum | Fold::NanSum | Fold::NanMean) if dtype == F64 => {
                let item = if fold == Fold::NanSum {
                    self.nans_zeroed(items)
                } else {
                    items
                };
                let wide = self.cast(item, dtype);
                // A sum starts from 0, so it is never -0.
                return self.with(Op::add, wide, 0.0);
            }
            (0, Fold::NanMean) => f64::NAN,
            (1, Fold::ArgMin | Fold::ArgMax) => 0.0,
            (1.., _) => return self.cast(items, dtype),
            (0, Fold::Min) => f64::INFINITY,
            (0, Fold::Max) => f64::NEG_INFINITY,
            (0, _) => 0.0,
        };
        let constant = self.number(constant, dtype);
        self.broadcast(constant, shape)
    }

    pub(super) fn reduction(&mut self, reduction: Reduction, axes: u8, inputs: &[Id]) -> Id {
        let x = self.widened(inputs[0]);
        let count = self[x].shape.reduced_size(axes);
        match reduction {
            Reduction::Sum => self.fold(Fold::Sum, x, axes),
            Reduction::Min => self.fold(Fold::Min, x, axes),
            Reduction::Max => self.fold(Fold::Max, x, axes),
            Reduction::NanMin => self.fold(Fold::NanMin, x, axes),
            Reduction::NanMax => self.fold(Fold::NanMax, x, axes),
            Reduction::ArgMin => self.fold(Fold::ArgMin, x, axes),
            Reduction::ArgMax => self.fold(Fold::ArgMax, x, axes),
            Reduction::NanSum => self.fold(Fold::NanSum, x, axes),
            Reduction::Mean => {
                // A sum of integers that could wrap is taken in `f64`.
                let wraps =
                    self[x].dtype == I64 || !self[x].dtype.is_float() && count > i32::MAX as usize;
                let items = if wraps { self.cast(x, F64) } else { x };
                let count = self.size(count, F64);
                self.mean(items, self[x].dtype == F64, |graph, items| {
                    let sum = graph.fold(Fold::Sum, items, axes);
                    let sum = graph.cast(sum, F64);
                    graph.op(Op::div, &[sum, count])
                })
            }
            Reduction::NanMean => self.mean(x, self[x].dtype == F64, |graph, items| {
                graph.fold(Fold::NanMean, items, axes)
            }),
            Reduction::LogSumExp => {
                let (max, sum) = (
                    self.fold(Fold::Max, x, axes),
                    self.fold(Fold::SumExp, x, axes),
                );
                if self[x].dtype == F64 {
                    return self.op(Op::finish_logsumexp, &[max, sum]);
                }
                // Plain `f64` is wide enough for the narrower types.
                let (max, log) = (self.cast(max, F64), self.op(Op::log1p, &[sum]));
                self.op(Op::add, &[max, log])
            }
            Reduction::Var | Reduction::Std => {
                let count = self.size(count, F64);
                let freedom = self.op(Op::sub, &[count, inputs[1]]);
                let freedom = self.with(Op::maximum, freedom, 0.0);
                self.variance(
                    Fold::Deviations,
                    x,
                    axes,
                    freedom,
                    reduction == Reduction::Std,
                )
            }
            Reduction::NanVar | Reduction::NanStd => {
                let count = self.count_numbers(x, axes);
                let freedom = self.op(Op::sub, &[count, inputs[1]]);
                let (zero, nan) = (self.constant(0.0), self.constant(f64::NAN));
                let enough = self.test(Op::greater, &[freedom, zero]);
                let freedom = self.select(enough, freedom, nan);
                self.variance(
                    Fold::NanDeviations,
                    x,
                    axes,
                    freedom,
                    reduction == Reduction::NanStd,
                )
            }
        }
    }

    fn nans_zeroed(&mut self, x: Id) -> Id {
        let (number, zero) = (
            self.test(Op::equal, &[x, x]),
            self.number(0.0, self[x].dtype),
        );
        self.select(number, x, zero)
    }

    fn count_numbers(&mut self, x: Id, axes: u8) -> Id {
        let number = self.test(Op::equal, &[x, x]);
        let count = self.fold(Fold::Sum, number, axes);
        self.cast(count, F64)
    }

    /// `value` where `witness` is finite.
    fn if_finite(&mut self, witness: Id, value: Id, otherwise: Id) -> Id {
        let finite = self.test(Op::is_finite, &[witness]);
        self.select(finite, value, otherwise)
    }

    /// If the sum `overflows`, a sum of the items scaled down stands in for it.
    fn mean(&mut self, items: Id, overflows: bool, mean_of: impl Fn(&mut Self, Id) -> Id) -> Id {
        let scale = 2f64.powi(64);
        let mean = mean_of(self, items);
        if !overflows {
            return mean;
        }
        let scaled = self.with(Op::mul, items, 1.0 / scale);
        let small = mean_of(self, scaled);
        let large = self.with(Op::mul, small, scale);
        let (low, high) = (self.constant(f64::MIN), self.constant(f64::MAX));
        let clipped = self.op(Op::clip, &[large, low, high]);
        let rescued = self.if_finite(small, clipped, small);
        self.if_finite(mean, mean, rescued)
    }

    /// If squares of `f64` overflow, those of the items scaled down stand in for them.
    fn variance(&mut self, fold: Fold, x: Id, axes: u8, freedom: Id, root: bool) -> Id {
        let scale = 2f64.powi(600);
        let spread_of = |graph: &mut Self, items| {
            let squares = graph.fold(fold, items, axes);
            let variance = graph.op(Op::div, &[squares, freedom]);
            let spread = if root {
                graph.op(Op::sqrt, &[variance])
            } else {
                variance
            };
            (squares, spread)
        };
        let items = if self[x].dtype.is_float() {
            x
        } else {
            self.cast(x, F64)
        };
        let (squares, spread) = spread_of(self, items);
        if self[x].dtype != F64 {
            return spread;
        }
        let scaled = self.with(Op::mul, x, 1.0 / scale);
        let (_, small) = spread_of(self, scaled);
        let large = self.with(Op::mul, small, scale);
        let large = if root {
            large
        } else {
            self.with(Op::mul, large, scale)
        };
        self.if_finite(squares, spread, large)
    }

    pub(super) fn softmax(&mut self, x: Id, axes: u8, log: bool) -> Id {
        let x = self.widened(x);
        let max = self.fold(Fold::Max, x, axes);
        let below = self.op(Op::sub, &[x, max]);
        let exp = self.op(Op::exp_nonpositive, &[below]);
        // Down columns a batch is a few items, too few to pay for rescaling a running sum.
        let sum = if fits_on_chip(&self[x].shape, axes) || !is_trailing(&self[x].shape, axes) {
            self.fold(Fold::Sum, exp, axes)
        } else {
            // In the pass that finds the greatest, and NaN as above if that is infinite.
            let (sum, wide) = (self.fold(Fold::SumExp, x, axes), self.cast(max, F64));
            let zero_or_nan = self.op(Op::sub, &[wide, wide]);
            let one_or_nan = self.with(Op::add, zero_or_nan, 1.0);
            self.op(Op::add, &[sum, one_or_nan])
        };
        let sum = self.cast(sum, self[x].dtype);
        if log {
            let log = self.op(Op::log, &[sum]);
            return self.op(Op::sub, &[below, log]);
        }
        let one = self.number(1.0, self[x].dtype);
        let share = self.op(Op::div, &[one, sum]);
        self.op(Op::mul, &[exp, share])
    }
}
