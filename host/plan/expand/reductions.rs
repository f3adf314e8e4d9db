//! How each public reduction is made from reducers.

use crate::plan::View;
use crate::plan::graph::{Graph, Id, Primitive};
use crate::plan::space::{fits_on_chip, is_trailing};
use crate::program::Reduction;
use evenkeel_ir::DType::{F64, I64};
use evenkeel_ir::Op;
use evenkeel_ir::ReducerKind;

/// Whether the order of its items can change a reducer's result for floats.
fn rounds(reducer: ReducerKind) -> bool {
    match reducer {
        ReducerKind::Sum
        | ReducerKind::NanSum
        | ReducerKind::NanMean
        | ReducerKind::SumExp
        | ReducerKind::Deviations
        | ReducerKind::NanDeviations => true,
        ReducerKind::Min
        | ReducerKind::Max
        | ReducerKind::NanMin
        | ReducerKind::NanMax
        | ReducerKind::ArgMin
        | ReducerKind::ArgMax => false,
    }
}

impl Graph {
    /// One reducer, leaving its axes as size 1.
    pub(in crate::plan) fn apply_reducer(
        &mut self,
        reducer: ReducerKind,
        items: Id,
        axes: u8,
    ) -> Id {
        let (shape, dtype) = (
            self[items].shape.reduced(axes, true),
            reducer.output(self[items].dtype),
        );
        let count = self[items].shape.reduced_size(axes);
        if count > 1 {
            let order = self
                .order
                .clone()
                .filter(|_| self[items].dtype.is_float() && rounds(reducer));
            return self.add(
                Primitive::Reduce(reducer, axes, order),
                &[items],
                shape,
                dtype,
            );
        }
        let constant = match (usize::from(count == 1), reducer) {
            (1, ReducerKind::SumExp) => 0.0,
            (0, ReducerKind::SumExp) => -1.0,
            (1, ReducerKind::Deviations | ReducerKind::NanDeviations) => {
                let zero_or_nan = self.op(Op::sub, &[items, items]);
                return self.cast(zero_or_nan, dtype);
            }
            (1, ReducerKind::Sum | ReducerKind::NanSum | ReducerKind::NanMean) if dtype == F64 => {
                let item = if reducer == ReducerKind::NanSum {
                    self.nans_zeroed(items)
                } else {
                    items
                };
                let wide = self.cast(item, dtype);
                // A sum starts from 0, so it is never -0.
                return self.with(Op::add, wide, 0.0);
            }
            (0, ReducerKind::NanMean) => f64::NAN,
            (1, ReducerKind::ArgMin | ReducerKind::ArgMax) => 0.0,
            (1.., _) => return self.cast(items, dtype),
            (0, ReducerKind::Min) => f64::INFINITY,
            (0, ReducerKind::Max) => f64::NEG_INFINITY,
            (0, _) => 0.0,
        };
        let constant = self.number(constant, dtype);
        self.broadcast(constant, shape)
    }

    pub(super) fn reduction(&mut self, reduction: Reduction, axes: u8, inputs: &[Id]) -> Id {
        let x = self.widened(inputs[0]);
        let count = self[x].shape.reduced_size(axes);
        match reduction {
            Reduction::Sum => self.apply_reducer(ReducerKind::Sum, x, axes),
            Reduction::Min => self.apply_reducer(ReducerKind::Min, x, axes),
            Reduction::Max => self.apply_reducer(ReducerKind::Max, x, axes),
            Reduction::NanMin => self.apply_reducer(ReducerKind::NanMin, x, axes),
            Reduction::NanMax => self.apply_reducer(ReducerKind::NanMax, x, axes),
            Reduction::ArgMin => self.apply_reducer(ReducerKind::ArgMin, x, axes),
            Reduction::ArgMax => self.apply_reducer(ReducerKind::ArgMax, x, axes),
            Reduction::NanSum => self.apply_reducer(ReducerKind::NanSum, x, axes),
            Reduction::Mean => {
                // A sum of integers that could wrap is taken in `f64`.
                let wraps =
                    self[x].dtype == I64 || !self[x].dtype.is_float() && count > i32::MAX as usize;
                let items = if wraps { self.cast(x, F64) } else { x };
                let count = self.size(count, F64);
                self.mean(items, self[x].dtype == F64, |graph, items| {
                    let sum = graph.apply_reducer(ReducerKind::Sum, items, axes);
                    let sum = graph.cast(sum, F64);
                    graph.op(Op::div, &[sum, count])
                })
            }
            Reduction::NanMean => self.mean(x, self[x].dtype == F64, |graph, items| {
                graph.apply_reducer(ReducerKind::NanMean, items, axes)
            }),
            Reduction::LogSumExp => {
                let (max, sum) = (
                    self.apply_reducer(ReducerKind::Max, x, axes),
                    self.apply_reducer(ReducerKind::SumExp, x, axes),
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
                let items = self.deviating_like(x, axes);
                let squares = self.apply_reducer(ReducerKind::Deviations, items, axes);
                self.variance(
                    items,
                    squares,
                    [count, freedom],
                    reduction == Reduction::Std,
                )
            }
            Reduction::NanVar | Reduction::NanStd => {
                let count = self.count_numbers(x, axes);
                let freedom = self.op(Op::sub, &[count, inputs[1]]);
                let (zero, nan) = (self.constant(0.0), self.constant(f64::NAN));
                let enough = self.test(Op::greater, &[freedom, zero]);
                let freedom = self.select(enough, freedom, nan);
                let squares = self.apply_reducer(ReducerKind::NanDeviations, x, axes);
                self.variance(x, squares, [count, freedom], reduction == Reduction::NanStd)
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
        let count = self.apply_reducer(ReducerKind::Sum, number, axes);
        self.cast(count, F64)
    }

    /// `value` where `checked` is finite.
    fn if_finite(&mut self, checked: Id, value: Id, otherwise: Id) -> Id {
        let finite = self.test(Op::is_finite, &[checked]);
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

    /// Floats that deviate from their mean as `x` does from its own.
    fn deviating_like(&mut self, x: Id, axes: u8) -> Id {
        let (shape, dtype) = (self[x].shape, self[x].dtype);
        if dtype.is_float() {
            return x;
        }
        let rounded = self.cast(x, F64);
        if dtype != I64 || shape.size() == 0 {
            return rounded;
        }
        // An `f64` would drop the low bits of a large `i64`, so each is measured from the first.
        let firsts = shape.reduced(axes, true);
        let strides = View::of(&shape).axes.into_iter().map(|axis| axis.1);
        let view = View::new(firsts.iter().copied().zip(strides));
        let first = self.add(Primitive::View(view), &[x], firsts, I64);
        let (wrapping, first) = (self.op(Op::sub, &[x, first]), self.cast(first, F64));
        let (exact, rough) = (
            self.cast(wrapping, F64),
            self.op(Op::sub, &[rounded, first]),
        );
        let (distance, limit) = (self.op(Op::abs, &[rough]), self.constant(2f64.powi(62)));
        let fits = self.test(Op::less, &[distance, limit]);
        self.select(fits, exact, rough)
    }

    /// The variance or its `root`, given what `Deviations` made of some items.
    fn variance(&mut self, items: Id, squares: Id, [count, freedom]: [Id; 2], root: bool) -> Id {
        let spread_of = |graph: &mut Self, squares| {
            let variance = graph.op(Op::div, &[squares, freedom]);
            match root {
                true => graph.op(Op::sqrt, &[variance]),
                false => variance,
            }
        };
        if self[items].dtype != F64 {
            return spread_of(self, squares);
        }
        // A negative result is minus a unit, in whose square the sum of squares is the count.
        let (zero, one) = (self.constant(0.0), self.constant(1.0));
        let is_scaled = self.test(Op::less, &[squares, zero]);
        let magnitude = self.op(Op::abs, &[squares]);
        let unit = self.select(is_scaled, magnitude, one);
        let squares = self.select(is_scaled, count, magnitude);
        let spread = spread_of(self, squares);
        let spread = self.op(Op::mul, &[spread, unit]);
        match root {
            true => spread,
            false => self.op(Op::mul, &[spread, unit]),
        }
    }

    pub(super) fn softmax(&mut self, x: Id, axes: u8, log: bool) -> Id {
        let x = self.widened(x);
        let max = self.apply_reducer(ReducerKind::Max, x, axes);
        let below = self.op(Op::sub, &[x, max]);
        let exp = self.op(Op::exp_nonpositive, &[below]);
        // The sum of `exp`. A logarithm wants it less the greatest term, which is 1 and would absorb
        // the low bits of the others.
        let omitted = f64::from(u8::from(log));
        // Down columns a batch is a few items, too few to pay for rescaling a running sum.
        let sum = if !fits_on_chip(&self[x].shape, axes) && is_trailing(&self[x].shape, axes) {
            // In the pass that finds the greatest, and NaN like `exp` if that is infinite.
            let (rest, wide) = (
                self.apply_reducer(ReducerKind::SumExp, x, axes),
                self.cast(max, F64),
            );
            let zero_or_nan = self.op(Op::sub, &[wide, wide]);
            let greatest = self.with(Op::add, zero_or_nan, 1.0 - omitted);
            self.op(Op::add, &[rest, greatest])
        } else if log {
            let ones = self.op(Op::floor, &[exp]);
            let fractions = self.op(Op::sub, &[exp, ones]);
            let [fractions, ones] =
                [fractions, ones].map(|it| self.apply_reducer(ReducerKind::Sum, it, axes));
            let ties = self.with(Op::sub, ones, omitted);
            self.op(Op::add, &[fractions, ties])
        } else {
            self.apply_reducer(ReducerKind::Sum, exp, axes)
        };
        let sum = self.cast(sum, self[x].dtype);
        if log {
            let log = self.op(Op::log1p, &[sum]);
            return self.op(Op::sub, &[below, log]);
        }
        let one = self.number(1.0, self[x].dtype);
        let share = self.op(Op::div, &[one, sum]);
        self.op(Op::mul, &[exp, share])
    }
}
