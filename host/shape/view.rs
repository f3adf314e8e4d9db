//! Strided views of a row-major array.

use super::{Extent, product};
use smallvec::SmallVec;

/// Drops the axes of size 1, and joins each axis to the one outside it if `steps_as_one(outer, size,
/// inner)`. An axis is a size and whatever describes its strides, of which the inner one's is kept.
pub(crate) fn merge_axes<N: Extent, A: Copy>(
    axes: impl IntoIterator<Item = (N, A)>,
    steps_as_one: impl Fn(A, N, A) -> bool,
) -> SmallVec<(N, A), 4> {
    let mut merged = SmallVec::<(N, A), 4>::new();
    for (size, inner) in axes.into_iter().filter(|axis| axis.0 != N::ONE) {
        match merged.last_mut() {
            Some(outer) if steps_as_one(outer.1, size, inner) => *outer = (outer.0 * size, inner),
            _ => merged.push((size, inner)),
        }
    }
    merged
}

/// Elements of a row-major array, picked by an offset and a size and stride for each axis.
///
/// Only a stride of 0 picks an element twice.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct View<N: Extent = usize> {
    pub offset: N::Stride,
    pub axes: SmallVec<(N, N::Stride), 4>,
}

impl<N: Extent> View<N> {
    /// The view with these sizes and strides, from the array's first element.
    pub fn new(axes: impl IntoIterator<Item = (N, N::Stride)>) -> Self {
        Self {
            offset: N::ZERO.signed(),
            axes: axes.into_iter().collect(),
        }
    }

    /// The whole of an array, in order.
    pub fn of(shape: &[N]) -> Self {
        let mut stride = N::ONE.signed();
        let mut view = Self::new(shape.iter().map(|&size| (size, stride)));
        for axis in view.axes.iter_mut().rev() {
            axis.1 = stride;
            if axis.0 != N::ZERO {
                stride = axis.0.steps(stride);
            }
        }
        view
    }

    /// This view, repeated to fill a shape that it broadcasts to.
    pub fn broadcast(self, to: &[N]) -> Self {
        let extra = to.len() - self.axes.len();
        let axis = |(axis, &size): (usize, &N)| match self.axes.get(axis.wrapping_sub(extra)) {
            Some(&own) if own.0 == size => own,
            _ => (size, N::ZERO.signed()),
        };
        let axes = to.iter().enumerate().map(axis).collect();
        Self { axes, ..self }
    }

    /// The axes of this view that are in the bit set.
    pub fn only(&self, set: u8) -> Self {
        let chosen = (0..self.axes.len()).filter(|axis| set >> axis & 1 == 1);
        let axes = chosen.map(|axis| self.axes[axis]).collect();
        Self { axes, ..*self }
    }

    /// The same elements in the same order, over the fewest axes.
    pub fn merged(&self) -> Self {
        let steps_as_one = |outer, size: N, inner| size.steps(inner) == outer;
        let axes = merge_axes(self.axes.iter().copied(), steps_as_one);
        Self { axes, ..*self }
    }

    /// Whether it picks consecutive elements, in order.
    pub fn is_contiguous(&self) -> bool {
        match self.merged().axes[..] {
            [] => true,
            [(_, stride)] => stride == N::ONE.signed(),
            _ => false,
        }
    }

    /// The number of different elements picked.
    pub fn distinct(&self) -> N {
        let repeats = |&&(size, stride): &&(N, _)| stride == N::ZERO.signed() && size != N::ZERO;
        product(
            self.axes
                .iter()
                .filter(|axis| !repeats(axis))
                .map(|axis| axis.0),
        )
    }
}

impl View {
    /// The position in the array of the view's element at a row-major position.
    pub fn locate(&self, mut position: usize) -> usize {
        let mut place = self.offset;
        for &(size, stride) in self.axes.iter().rev() {
            place += (position % size) as isize * stride;
            position /= size;
        }
        place as usize
    }
}
