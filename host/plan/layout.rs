//! The order of a rounding reduction, which follows from its own operand alone.
//!
//! The order is derived from the program, before anything is known about fusion. Every step that
//! computes the reduction then adopts it, so the reduction has the same bits in all of them.

use super::space::{MapId, Space};
use super::step::Operand;
use super::{Shape, Size, View};
use crate::shape::{Extent, merge_axes, product};
use evenkeel_ir::DType;
use smallvec::SmallVec;
use std::cmp::Reverse;

/// The most arrays that a layout follows.
const ARRAYS: usize = 8;

/// The different ways in which a value reads arrays: for each, a view from the value's elements to
/// the array's, and the bytes of the widest element read that way.
///
/// The result of a reduction counts as an array, so evaluating it first changes no later order.
#[derive(Clone, Default)]
pub(super) struct Layout(Vec<(View, usize)>);

/// The iteration space of a reduction's items.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Order {
    /// From an item's position in the reduction's operand to its position in the order. Its axes are
    /// the dimensions of the space, so they must not be merged.
    pub positions: View,
    /// How many of those are reduced, and whether they keep the operand's row-major order.
    pub reduced_dims: usize,
    pub is_row_major: bool,
    /// Whether the innermost dimension is kept, so that each result is a column in memory.
    pub is_columns: bool,
    pub operand: Operand,
}

impl Layout {
    /// That of a row-major array.
    pub fn of_array(shape: &Shape, dtype: DType) -> Self {
        Self::of_view(View::of(shape), dtype)
    }

    /// That of a view of a row-major array.
    pub fn of_view(view: View, dtype: DType) -> Self {
        let mut layout = Self::default();
        layout.add(view, dtype.size());
        layout
    }

    fn add(&mut self, view: View, bytes: usize) {
        let view = View::new(view.merged().axes);
        if view.axes.iter().all(|axis| axis.1 == 0) || view.distinct() == 0 {
            return;
        }
        match self.0.iter().position(|known| known.0 == view) {
            Some(known) => self.0[known].1 = self.0[known].1.max(bytes),
            None if self.0.len() < ARRAYS => self.0.push((view, bytes)),
            None => {}
        }
    }

    /// The layout of a view of a value with this one.
    pub fn viewed(&self, view: &View) -> Self {
        let (mut layout, size) = (
            Self::default(),
            product(view.axes.iter().map(|axis| axis.0)),
        );
        for (array, bytes) in self.0.iter().filter(|_| size != 0) {
            let mut space = Space::default();
            let flat = space.extend(size);
            // If strides cannot express both views, the value in between is stored.
            let Some(viewed) = space.through(flat, view) else {
                continue;
            };
            let map = space.through(viewed, array).unwrap_or(viewed);
            layout.add(space.view(map), *bytes);
        }
        layout
    }

    /// Adds the arrays of an operand of an element-wise operation, which broadcasts `from` one shape
    /// `to` another.
    pub fn add_operand(&mut self, operand: &Self, from: &Shape, to: &Shape) {
        let broadcast = (from != to && !operand.0.is_empty())
            .then(|| operand.viewed(&View::of(from).broadcast(to)));
        for (array, bytes) in &broadcast.as_ref().unwrap_or(operand).0 {
            self.add(array.clone(), *bytes);
        }
    }

    /// The order in which to reduce a value with this layout and a shape that is not empty. It is the
    /// memory order of the first array that has an element for each item, or else row-major.
    pub fn order(&self, shape: &Shape, axes: u8) -> Order {
        let mut space = Space::default();
        let items = space.extend(shape.size());
        let reduced = View::of(&shape.reduced(!axes, true)).broadcast(shape);
        let reduced = space.through_flat(items, &reduced);
        let mut arrays: SmallVec<(MapId, usize), ARRAYS> = (self.0.iter())
            .filter_map(|(array, bytes)| Some((space.through(items, array)?, *bytes)))
            .collect();
        arrays.retain(|array| space[array.0].strides.iter().all(|&stride| stride != 0));

        let is_reduced = |dim: usize| space[reduced].strides[dim] != 0;
        let leader = arrays.first().map_or(items, |array| array.0);
        let mut sorted: SmallVec<usize, 6> = (0..space.dims.len()).collect();
        sorted.sort_by_key(|&dim| Reverse(space[leader].strides[dim].abs()));
        let (mut positions, mut inside) = (space[items].strides.clone(), Size::ONE);
        for &dim in sorted.iter().rev() {
            (positions[dim], inside) = (inside, inside * space.dims[dim]);
        }
        let all = |test: &dyn Fn(&[Size]) -> bool| {
            !arrays.is_empty() && arrays.iter().all(|array| test(&space[array.0].strides))
        };
        // How the kept dimensions are split makes no difference to the order.
        let steps_as_one = |outer: usize, size: Size, inner: usize| {
            !is_reduced(outer) && !is_reduced(inner) && positions[inner] * size == positions[outer]
        };
        let dims = merge_axes(space.dims.iter().copied().zip(0..), steps_as_one);
        let reduced_dims = || sorted.iter().filter(|&&dim| is_reduced(dim));
        Order {
            positions: View::new(dims.iter().map(|&(size, dim)| (size, positions[dim]))),
            reduced_dims: reduced_dims().count(),
            is_row_major: reduced_dims().is_sorted(),
            is_columns: sorted.last().is_some_and(|&dim| !is_reduced(dim)),
            operand: Operand {
                element_bytes: arrays.iter().map(|array| array.1).max().unwrap_or(0),
                unit_stride: all(&|strides| sorted.last().is_some_and(|&dim| strides[dim] == 1)),
                dense: all(&|strides| *strides == positions[..]),
            },
        }
    }
}
