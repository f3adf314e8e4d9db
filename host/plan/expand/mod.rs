//! Rewrites the user's operations as primitives.

mod reductions;

use super::Param;
use super::graph::{Graph, Id, Primitive};
use crate::element::word_of;
use crate::expr::node::{Kind, Node, Source, Term};
use crate::expr::walk::{Event, walk};
use crate::shape::View;
use crate::tape::Tape;
use crate::{Element, Shape};
use evenkeel_ir::DType::{self, Bool, F16, F32, F64, I64};
use evenkeel_ir::Fold;
use evenkeel_ir::{Function, Op};
use foldhash::HashMap;
use smallvec::SmallVec;

/// The graph of the roots, and the value of each.
pub(super) fn expand(roots: &[&Term], tape: &Tape, bins: usize) -> (Graph, Vec<Id>) {
    let mut graph = Graph::default();
    graph.bins = bins;
    let (mut stack, mut nodes) = (Vec::new(), Vec::new());
    let slots: HashMap<usize, usize> = tape.addresses.iter().copied().zip(0..).collect();
    let mut scalars = 0;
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
            Event::Input(node, address) => {
                let data = graph.add(
                    Primitive::Input(slots[&address]),
                    &[],
                    node.shape,
                    node.dtype,
                );
                match &node.kind {
                    Kind::View(view) => {
                        let view = View {
                            offset: 0,
                            ..View::clone(view)
                        };
                        graph.add(Primitive::View(view), &[data], node.shape, node.dtype)
                    }
                    _ => data,
                }
            }
            Event::Repeat(number) => nodes[number],
            Event::Node(node) => {
                let inputs: SmallVec<Id, 4> =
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
            Kind::Data(_) | Kind::Placeholder | Kind::Failed(_) => {
                unreachable!("data is an input, and a placeholder an error")
            }
            Kind::Source(source, _) => self.source(source, inputs, shape, dtype),
            Kind::Map(op) => {
                let wide: SmallVec<Id, 4> =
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
                let (axis, wide) = (usize::from(axis), Fold::Sum.output(dtype));
                let along = shape.along(axis, self[inputs[1]].shape.size());
                let (indices, size) = (
                    self.reshape(inputs[1], along),
                    self.constant(shape[axis] as i64),
                );
                let index = self.bound(indices, size, true);
                let stored = if self.is_binned(&shape) { dtype } else { wide };
                let (start, values) = (self.cast(inputs[0], stored), self.cast(inputs[2], wide));
                self.add(
                    Primitive::Scatter(axis),
                    &[start, index, values],
                    shape,
                    stored,
                )
            }
            Kind::Put(axis) => self.add(Primitive::Put(axis.into()), inputs, shape, dtype),
            Kind::Write => self.add(Primitive::Write, inputs, shape, dtype),
        };
        let value = self.cast(value, dtype);
        self.reshape(value, shape)
    }

    fn reshape(&mut self, value: Id, shape: Shape) -> Id {
        if self[value].shape == shape {
            return value;
        }
        self.add(Primitive::Reshape, &[value], shape, self[value].dtype)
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
}
