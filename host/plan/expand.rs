//! Rewrites the user's operations as primitives. The numerical recipes are here.

use super::Param;
use super::graph::{Graph, Id, Primitive};
use super::space::{fits_on_chip, is_trailing};
use crate::element::word_of;
use crate::expr::node::{Kind, Node, Reduction, Source, Term};
use crate::shape::View;
use crate::tape::{Event, Tape, walk};
use crate::{Element, Shape};
use evenkeel_kernels::DType::{self, Bool, F16, F32, F64, I64};
use evenkeel_kernels::reduce::Fold;
use evenkeel_kernels::{Function, Op};
use smallvec::SmallVec;

/// The graph of the roots, and the value of each.
pub(super) fn expand(roots: &[&Term], tape: &Tape) -> (Graph, Vec<Id>) {
    let mut graph = Graph::default();
    let (mut stack, mut nodes) = (Vec::new(), Vec::new());
    let (mut inputs, mut scalars) = (0, 0);
    walk(roots, |event| {
        let id = match event {
            Event::Scalar(dtype, _) => {
                scalars += 1;
                graph.add(
                    Primitive::Param(Param::Scalar(scalars - 1)),
                    &[],
                    Shape::SCALAR,
                    dtype,
                )
            }
            Event::Input { node, view, .. } => {
                inputs += 1;
                let data = graph.add(
                    Primitive::Input(tape.inputs[inputs - 1]),
                    &[],
                    node.shape,
                    node.dtype,
                );
                let view = view.map(|view| {
                    Primitive::View(View {
                        offset: 0,
                        ..view.clone()
                    })
                });
                view.map_or(data, |view| {
                    graph.add(view, &[data], node.shape, node.dtype)
                })
            }
            Event::Repeat(number) => nodes[number],
            Event::Node(node) => {
                let inputs: SmallVec<[Id; 4]> =
                    stack.drain(stack.len() - node.inputs.len()..).collect();
                nodes.push(graph.node(node, &inputs));
                nodes[nodes.len() - 1]
            }
        };
        stack.push(id);
    });
    (graph, stack)
}

impl Graph {
    fn node(&mut self, node: &Node, inputs: &[Id]) -> Id {
        let Node { shape, dtype, .. } = *node;
        let value = match node.kind {
            Kind::Data(_) | Kind::Placeholder => {
                unreachable!("data is an input, and a placeholder an error")
            }
            Kind::Source(source, _) => self.source(source, inputs, shape, dtype),
            Kind::Map(op) => {
                let wide: SmallVec<[Id; 4]> =
                    inputs.iter().map(|&input| self.widened(input)).collect();
                let function = Function::Listed(op, self[wide[0]].dtype);
                self.add(
                    Primitive::Apply(function),
                    &wide,
                    shape,
                    dtype.computed_as(),
                )
            }
            Kind::Select => self.select(inputs[0], inputs[1], inputs[2]),
            Kind::Cast => inputs[0],
            Kind::Reduce(reduction, axes) => self.reduction(reduction, axes, inputs),
            Kind::Softmax { axis, log } => self.softmax(inputs[0], 1 << axis, log),
            Kind::Reshape => inputs[0],
            Kind::View(ref view) => {
                self.add(Primitive::View(View::clone(view)), inputs, shape, dtype)
            }
            Kind::Concat(axis) => self.add(Primitive::Concat(axis.into()), inputs, shape, dtype),
            Kind::Gather(axis) => self.gather(axis.into(), inputs, shape),
            Kind::Claim(_) => {
                let key = self.bound(inputs[1], inputs[2], true);
                let slots = self.constant(self[inputs[0]].shape.size() as i64);
                self.add(Primitive::Claim, &[inputs[0], key, slots], shape, dtype)
            }
            Kind::Scatter(axis) => {
                let size = self.constant(shape[usize::from(axis)] as i64);
                let index = self.bound(inputs[1], size, true);
                self.add(
                    Primitive::Scatter(axis.into()),
                    &[inputs[0], index, inputs[2]],
                    shape,
                    dtype,
                )
            }
            Kind::Put(axis) => self.add(Primitive::Put(axis.into()), inputs, shape, dtype),
            Kind::Write => self.add(Primitive::Write, inputs, shape, dtype),
        };
        let value = self.cast(value, dtype);
        if self[value].shape == shape {
            value
        } else {
            self.add(Primitive::Reshape, &[value], shape, dtype)
        }
    }

    fn constant<T: Element>(&mut self, value: T) -> Id {
        self.add(
            Primitive::Param(Param::Constant(word_of(value))),
            &[],
            Shape::SCALAR,
            T::DTYPE,
        )
    }

    /// A constant of a type other than the half ones. Infinities saturate.
    fn number(&mut self, value: f64, dtype: DType) -> Id {
        match dtype {
            F32 => self.constant(value as f32),
            F64 => self.constant(value),
            DType::I32 => self.constant(value as i32),
            I64 => self.constant(value as i64),
            DType::U32 => self.constant(value as u32),
            DType::U8 => self.constant(value as u8),
            _ => self.constant(value > 0.0),
        }
    }

    fn broadcast(&mut self, value: Id, shape: Shape) -> Id {
        let view = View::of(&self[value].shape).broadcast(&shape);
        self.add(Primitive::View(view), &[value], shape, self[value].dtype)
    }

    fn apply(&mut self, function: Function, inputs: &[Id], dtype: DType) -> Id {
        let rank = inputs
            .iter()
            .map(|&input| self[input].shape.len())
            .max()
            .unwrap_or(0);
        let size = |from_end| {
            let mut sizes = inputs
                .iter()
                .filter_map(|&input| self[input].shape.iter().nth_back(from_end));
            sizes.find(|&&size| size != 1).map_or(1, |&size| size)
        };
        self.add(
            Primitive::Apply(function),
            inputs,
            Shape::trusted((0..rank).rev().map(size)),
            dtype,
        )
    }

    fn op(&mut self, op: Op, inputs: &[Id]) -> Id {
        let dtype = self[inputs[0]].dtype;
        self.apply(Function::Listed(op, dtype), inputs, dtype)
    }

    /// An operation on a value and a constant.
    fn with(&mut self, op: Op, value: Id, constant: f64) -> Id {
        let constant = self.number(constant, self[value].dtype);
        self.op(op, &[value, constant])
    }

    fn test(&mut self, op: Op, inputs: &[Id]) -> Id {
        self.apply(Function::Listed(op, self[inputs[0]].dtype), inputs, Bool)
    }

    fn select(&mut self, mask: Id, a: Id, b: Id) -> Id {
        self.apply(
            Function::Select(self[a].dtype),
            &[mask, a, b],
            self[a].dtype,
        )
    }

    fn cast(&mut self, value: Id, to: DType) -> Id {
        match self[value].dtype {
            from if from == to => value,
            // A select can share a loop with the comparison that made its mask.
            Bool if to.size() >= 4 => {
                let [zero, one] = [0.0, 1.0].map(|number| self.number(number, to));
                self.select(value, one, zero)
            }
            from => self.apply(Function::Cast(from, to), &[value], to),
        }
    }

    fn widened(&mut self, value: Id) -> Id {
        self.cast(value, self[value].dtype.computed_as())
    }

    fn source(&mut self, source: Source, inputs: &[Id], shape: Shape, dtype: DType) -> Id {
        let (index, wide) = (
            self.add(Primitive::Iota, &[], shape, I64),
            dtype.computed_as(),
        );
        match source {
            Source::Fill => self.broadcast(inputs[0], shape),
            // Few processors convert vectors of `i64` to floats.
            Source::Arange if dtype.is_float() && i32::try_from(shape.size()).is_ok() => {
                self.cast(index, DType::I32)
            }
            Source::Arange => index,
            Source::Normal => self.apply(Function::Normal(wide), &[index, inputs[0]], wide),
            Source::Uniform => {
                let value = self.apply(Function::Uniform(wide), &[index, inputs[0]], wide);
                if wide == dtype {
                    return value;
                }
                // Rounding to nearest could give 1.
                let steps = if dtype == F16 { 2048.0 } else { 256.0 };
                let scaled = self.with(Op::mul, value, steps);
                let whole = self.op(Op::floor, &[scaled]);
                self.with(Op::mul, whole, 1.0 / steps)
            }
        }
    }

    fn bound(&mut self, index: Id, size: Id, checked: bool) -> Id {
        let index = self.cast(index, I64);
        self.add(
            Primitive::Bound { checked },
            &[index, size],
            self[index].shape,
            I64,
        )
    }

    fn gather(&mut self, axis: usize, inputs: &[Id], shape: Shape) -> Id {
        let (source, fill) = (inputs[0], inputs.get(2));
        let (size, dtype) = (self[source].shape[axis], self[source].dtype);
        let limit = self.constant(size as i64);
        let index = self.bound(inputs[1], limit, fill.is_none());
        let taken = if size == 0 {
            let zero = self.add(
                Primitive::Param(Param::Constant(0)),
                &[],
                Shape::SCALAR,
                dtype,
            );
            self.broadcast(zero, shape)
        } else {
            self.add(Primitive::Gather(axis), &[source, index], shape, dtype)
        };
        fill.map_or(taken, |&fill| {
            let zero = self.constant(0i64);
            let missing = self.test(Op::less, &[index, zero]);
            self.select(missing, fill, taken)
        })
    }

    /// One reducer, leaving its axes as size 1.
    pub(super) fn fold(&mut self, fold: Fold, items: Id, axes: u8) -> Id {
        let (shape, dtype) = (
            self[items].shape.reduced(axes, true),
            fold.output(self[items].dtype),
        );
        let constant = match (self[items].shape.reduced_size(axes), fold) {
            (2.., _) => return self.add(Primitive::Reduce(fold, axes), &[items], shape, dtype),
            (1, Fold::SumExp) => 0.0,
            (0, Fold::SumExp) => -1.0,
            (1, Fold::Deviations | Fold::NanDeviations) => {
                let zero_or_nan = self.op(Op::sub, &[items, items]);
                return self.cast(zero_or_nan, dtype);
            }
            (1, Fold::ArgMin | Fold::ArgMax) => 0.0,
            (1, _) => return self.cast(items, dtype),
            (0, Fold::Min) => f64::INFINITY,
            (0, Fold::Max) => f64::NEG_INFINITY,
            (0, _) => 0.0,
        };
        let constant = self.number(constant, dtype);
        self.broadcast(constant, shape)
    }

    fn reduction(&mut self, reduction: Reduction, axes: u8, inputs: &[Id]) -> Id {
        let x = self.widened(inputs[0]);
        let count = self[x].shape.reduced_size(axes) as f64;
        match reduction {
            Reduction::Sum => self.fold(Fold::Sum, x, axes),
            Reduction::Min => self.fold(Fold::Min, x, axes),
            Reduction::Max => self.fold(Fold::Max, x, axes),
            Reduction::NanMin => self.fold(Fold::NanMin, x, axes),
            Reduction::NanMax => self.fold(Fold::NanMax, x, axes),
            Reduction::ArgMin => self.fold(Fold::ArgMin, x, axes),
            Reduction::ArgMax => self.fold(Fold::ArgMax, x, axes),
            Reduction::NanSum => {
                let numbers = self.nans_zeroed(x);
                self.fold(Fold::Sum, numbers, axes)
            }
            Reduction::Mean => {
                // A sum of integers that could wrap is taken in `f64`.
                let wraps = self[x].dtype == I64
                    || !self[x].dtype.is_float() && count > f64::from(i32::MAX);
                let items = if wraps { self.cast(x, F64) } else { x };
                let count = self.constant(count);
                self.mean(items, axes, count, self[x].dtype == F64)
            }
            Reduction::NanMean => {
                let (numbers, count) = (self.nans_zeroed(x), self.count_numbers(x, axes));
                self.mean(numbers, axes, count, self[x].dtype == F64)
            }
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
                let count = self.constant(count);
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
    fn mean(&mut self, items: Id, axes: u8, count: Id, overflows: bool) -> Id {
        let scale = 2f64.powi(64);
        let mean_of = |graph: &mut Self, items| {
            let sum = graph.fold(Fold::Sum, items, axes);
            let sum = graph.cast(sum, F64);
            graph.op(Op::div, &[sum, count])
        };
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

    fn softmax(&mut self, x: Id, axes: u8, log: bool) -> Id {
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
