//! Shorthands for adding primitives to a graph.

use crate::Element;
use crate::element::word_of;
use crate::plan::graph::{Graph, Id, Primitive};
use crate::plan::{Param, Shape, Size, View};
use evenkeel_ir::DType::{self, Bool};
use evenkeel_ir::{Function, Op};

impl Graph {
    pub(super) fn reshape(&mut self, value: Id, shape: Shape) -> Id {
        if self[value].shape == shape {
            return value;
        }
        self.add(Primitive::Reshape, &[value], shape, self[value].dtype)
    }

    pub(super) fn constant<T: Element>(&mut self, value: T) -> Id {
        self.add(
            Primitive::Param(Param::Constant(word_of(value))),
            &[],
            Shape::SCALAR,
            T::DTYPE,
        )
    }

    /// A size, as an `i64` or an `f64`.
    pub(super) fn size(&mut self, size: Size, dtype: DType) -> Id {
        self.add(Primitive::Size(size), &[], Shape::SCALAR, dtype)
    }

    /// A constant of any type. Infinities saturate, and only a positive number is `true`.
    pub(super) fn number(&mut self, value: f64, dtype: DType) -> Id {
        let bits = match dtype {
            DType::F32 => word_of(value as f32),
            DType::F64 => word_of(value),
            DType::F16 => word_of(half::f16::from_f64(value)),
            DType::Bf16 => word_of(half::bf16::from_f64(value)),
            DType::I32 => word_of(value as i32),
            DType::I64 => word_of(value as i64),
            DType::U32 => word_of(value as u32),
            DType::U8 => word_of(value as u8),
            DType::Bool => word_of(value > 0.0),
        };
        self.add(
            Primitive::Param(Param::Constant(bits)),
            &[],
            Shape::SCALAR,
            dtype,
        )
    }

    pub(super) fn broadcast(&mut self, value: Id, shape: Shape) -> Id {
        let view = View::of(&self[value].shape).broadcast(&shape);
        self.add(Primitive::View(view), &[value], shape, self[value].dtype)
    }

    pub(super) fn apply(&mut self, function: Function, inputs: &[Id], dtype: DType) -> Id {
        self.add(
            Primitive::Apply(function),
            inputs,
            self.broadcast_shape(inputs),
            dtype,
        )
    }

    pub(super) fn broadcast_shape(&self, inputs: &[Id]) -> Shape {
        let both = |shape: Shape, &input: &Id| shape.broadcast(&self[input].shape);
        (inputs.iter().try_fold(Shape::SCALAR, both)).expect("an expression's operands broadcast")
    }

    pub(super) fn op(&mut self, op: Op, inputs: &[Id]) -> Id {
        let dtype = self[inputs[0]].dtype;
        self.apply(Function::Listed(op, dtype), inputs, dtype)
    }

    /// An operation on a value and a constant.
    pub(super) fn with(&mut self, op: Op, value: Id, constant: f64) -> Id {
        let constant = self.number(constant, self[value].dtype);
        self.op(op, &[value, constant])
    }

    pub(super) fn test(&mut self, op: Op, inputs: &[Id]) -> Id {
        self.apply(Function::Listed(op, self[inputs[0]].dtype), inputs, Bool)
    }

    pub(super) fn select(&mut self, mask: Id, a: Id, b: Id) -> Id {
        self.apply(
            Function::Select(self[a].dtype),
            &[mask, a, b],
            self[a].dtype,
        )
    }

    pub(super) fn cast(&mut self, value: Id, to: DType) -> Id {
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

    pub(super) fn widened(&mut self, value: Id) -> Id {
        self.cast(value, self[value].dtype.computed_as())
    }
}
