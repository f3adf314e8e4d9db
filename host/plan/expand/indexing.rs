//! Gathers and scatters as primitives.

use crate::plan::graph::{Graph, Id, Primitive};
use crate::plan::{Shape, Size};
use evenkeel_ir::DType::I64;
use evenkeel_ir::{Op, ReducerKind};

/// A scatter keeps a total for every position of its axis, unless it has so many times fewer
/// indices. It then keeps one for each slot of a hash table of those.
const SPARSE: usize = 8;

impl Graph {
    /// Each index if it is below `size`, else -1.
    fn bound(&mut self, index: Id, size: Size, checked: bool) -> Id {
        let inputs = [self.cast(index, I64), self.size(size, I64)];
        self.add(
            Primitive::Bound { checked },
            &inputs,
            self[index].shape,
            I64,
        )
    }

    pub(super) fn gather(&mut self, axis: usize, inputs: &[Id], shape: Shape) -> Id {
        let (source, fill) = (inputs[0], inputs.get(2));
        let (size, dtype) = (self[source].shape[axis], self[source].dtype);
        let index = self.bound(inputs[1], size, fill.is_none());
        let taken = if size == 0 {
            let zero = self.number(0.0, dtype);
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

    pub(super) fn scatter_add(&mut self, axis: usize, inputs: &[Id], in_place: bool) -> Id {
        let (target, values) = (inputs[0], inputs[2]);
        let (shape, dtype, count) = (
            self[target].shape,
            self[target].dtype,
            self[inputs[1]].shape[0],
        );
        let indices = self.reshape(inputs[1], shape.along(axis, count));
        let indices = self.bound(indices, shape[axis], true);
        if count >= shape[axis] / SPARSE {
            return self.totals(axis, target, indices, values);
        }
        let mut len = 1;
        while count * 2 > len {
            len *= 2;
        }
        let (len, slots) = (Size::from(len), self.constant(len as i64));
        let slots = self.add(
            Primitive::HashInsert,
            &[indices, slots],
            self[indices].shape,
            I64,
        );
        let keys = self.add(Primitive::Table, &[slots], shape.along(axis, len), I64);
        let old = self.add(
            Primitive::Gather(axis),
            &[target, keys],
            shape.with(axis, len),
            dtype,
        );
        let new = self.totals(axis, old, slots, values);
        let inputs = [target, keys, self.cast(new, dtype)];
        self.add(Primitive::Put { axis, in_place }, &inputs, shape, dtype)
    }

    /// `start` with `values` added at `indices`, in a wider type unless the device keeps the totals.
    fn totals(&mut self, axis: usize, start: Id, indices: Id, values: Id) -> Id {
        let (shape, dtype) = (self[start].shape, self[start].dtype);
        let wide = ReducerKind::Sum.output(dtype);
        let stored = if self.is_binned(&shape) { dtype } else { wide };
        let inputs = [self.cast(start, stored), indices, self.cast(values, wide)];
        self.add(Primitive::Scatter(axis), &inputs, shape, stored)
    }
}
