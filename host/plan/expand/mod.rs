//! Rewrites the user's operations as primitives.

mod builders;
mod indexing;
mod reductions;

use super::graph::{Graph, Id, Primitive};
use super::layout::Layout;
use super::{Param, Shape, Size, Target, View};
use crate::program::{Instruction, Operation, Program, Source};
use crate::shape::Extent;
use evenkeel_ir::DType::{self, F16, I64};
use evenkeel_ir::{Function, Op};
use smallvec::SmallVec;
use std::rc::Rc;

/// The graph of a program, and the value of each of its results.
pub(super) fn expand(program: &Program, target: Target) -> (Graph, Vec<Id>) {
    let mut graph = Graph::new(target);
    let (mut sizes, mut scalars) = ((0..).map(Size::argument), 0);
    // The value of each instruction and its layout, and the instructions whose values are on the stack.
    let (mut values, mut stack) = (Vec::<(Id, Layout)>::new(), Vec::<usize>::new());
    for (origin, &instruction) in program.instructions().iter().enumerate() {
        graph.origin = origin;
        let mut shape = |rank: u8| Shape::trusted(sizes.by_ref().take(rank.into()));
        let mut pop = |count: usize| -> SmallVec<&(Id, Layout), 4> {
            stack
                .drain(stack.len() - count..)
                .map(|at| &values[at])
                .collect()
        };
        let value = match instruction {
            Instruction::Scalar(dtype) => {
                let param = Primitive::Param(Param::Scalar(scalars));
                scalars += 1;
                (
                    graph.add(param, &[], Shape::SCALAR, dtype),
                    Layout::default(),
                )
            }
            Instruction::Input { slot, dtype, rank } => {
                let (slot, shape) = (slot as usize, shape(rank));
                graph.inputs = graph.inputs.max(slot + 1);
                (
                    graph.add(Primitive::Input(slot), &[], shape, dtype),
                    Layout::of_array(&shape, dtype),
                )
            }
            Instruction::Repeat(earlier) => values[earlier as usize].clone(),
            Instruction::View { rank, axes } => {
                let (shape, numbers) = (shape(rank), 1 + 2 * usize::from(axes));
                let numbers: SmallVec<Size, 9> = sizes.by_ref().take(numbers).collect();
                let axes = numbers[1..].as_chunks().0.iter().map(|&axis| axis.into());
                let view = View {
                    offset: numbers[0],
                    axes: axes.collect(),
                };
                let &(operand, ref below) = pop(1)[0];
                let layout = match program.instructions()[origin - 1] {
                    // An input under a view has the view's shape, and not its array's.
                    Instruction::Input { dtype, .. } => Layout::of_view(view.clone(), dtype),
                    _ => below.viewed(&view),
                };
                (
                    graph.add(
                        Primitive::View(view),
                        &[operand],
                        shape,
                        graph[operand].dtype,
                    ),
                    layout,
                )
            }
            Instruction::Apply {
                operation,
                operands,
                dtype,
                rank,
            } => {
                let operands = pop(operands as usize);
                let inputs: SmallVec<Id, 4> = operands.iter().map(|operand| operand.0).collect();
                let shape = match operation.is_elementwise() {
                    true => graph.broadcast_shape(&inputs),
                    false => shape(rank),
                };
                graph.order = operation.reduced_axes().and_then(|axes| {
                    let (items, layout) = (graph[inputs[0]].shape, &operands[0].1);
                    (items.size() != 0).then(|| Rc::new(layout.order(&items, axes)))
                });
                let layout = graph.layout(operation, &operands, &shape, dtype);
                let value = graph.operation(operation, &inputs, shape, dtype);
                let value = graph.cast(value, dtype);
                (graph.reshape(value, shape), layout)
            }
        };
        values.push(value);
        stack.push(origin);
    }
    (
        graph,
        stack.into_iter().map(|root| values[root].0).collect(),
    )
}

impl Graph {
    /// The value of an operation, which may still be of a wider type, and have axes of size 1.
    fn operation(&mut self, operation: Operation, inputs: &[Id], shape: Shape, dtype: DType) -> Id {
        match operation {
            Operation::Source(source) => self.source(source, inputs, shape, dtype),
            Operation::Map(op) => {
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
            Operation::Select => self.select(inputs[0], inputs[1], inputs[2]),
            Operation::Cast | Operation::Reshape => inputs[0],
            Operation::Reduce(reduction, axes) => self.reduction(reduction, axes, inputs),
            Operation::Softmax { axis, log } => self.softmax(inputs[0], 1 << axis, log),
            Operation::Concat(axis) => {
                self.add(Primitive::Concat(axis.into()), inputs, shape, dtype)
            }
            Operation::Gather(axis) => self.gather(axis.into(), inputs, shape),
            Operation::ScatterAdd { axis, in_place } => {
                self.scatter_add(axis.into(), inputs, in_place)
            }
            Operation::Write => self.add(Primitive::Write, inputs, shape, dtype),
        }
    }

    fn layout(
        &self,
        operation: Operation,
        operands: &[&(Id, Layout)],
        shape: &Shape,
        dtype: DType,
    ) -> Layout {
        let broadcast = |first: usize| {
            let mut layout = Layout::default();
            for &&(id, ref operand) in &operands[first..] {
                layout.add_operand(operand, &self[id].shape, shape);
            }
            layout
        };
        match operation {
            Operation::Source(_) | Operation::Map(_) | Operation::Select | Operation::Cast => {
                broadcast(0)
            }
            Operation::Reshape => operands[0].1.clone(),
            Operation::Gather(axis) => {
                let (mut layout, &(source, ref rows)) = (broadcast(1), operands[0]);
                let mut starts = View::of(&self[source].shape);
                starts.axes[usize::from(axis)] = (Size::ONE, Size::ZERO);
                if self[source].shape.size() != 0 {
                    layout.add_operand(&rows.viewed(&starts.broadcast(shape)), shape, shape);
                }
                layout
            }
            Operation::Reduce(..)
            | Operation::Softmax { .. }
            | Operation::Concat(_)
            | Operation::ScatterAdd { .. }
            | Operation::Write => Layout::of_array(shape, dtype),
        }
    }

    fn source(&mut self, source: Source, inputs: &[Id], shape: Shape, dtype: DType) -> Id {
        let (index, wide) = (
            self.add(Primitive::Iota, &[], shape, I64),
            dtype.computed_as(),
        );
        match source {
            Source::Fill => self.broadcast(inputs[0], shape),
            // Few processors convert vectors of `i64` to floats.
            Source::Arange if dtype.is_float() && shape.size() <= i32::MAX as usize => {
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
}
