//! Questions about strides within a tile.

use super::{Compiler, Strides};
use crate::plan::DimSet;
use evenkeel_simd::copy::{Axis, merged};

impl Compiler<'_> {
    /// The wide dimensions among `dims`, outermost first.
    pub(super) fn each(&self, dims: DimSet) -> impl DoubleEndedIterator<Item = usize> {
        self.context
            .tiling
            .layout
            .iter()
            .copied()
            .filter(move |dim| (dims & self.wide) >> dim & 1 == 1)
    }

    pub(super) fn len(&self, dims: DimSet) -> usize {
        self.each(dims).map(|dim| self.extents[dim]).product()
    }

    pub(super) fn dense_strides(&self, dims: DimSet) -> Strides {
        let (mut strides, mut stride): (Strides, _) =
            (smallvec::from_elem(0, self.extents.len()), 1);
        for dim in self.each(dims).rev() {
            strides[dim] = stride;
            stride *= self.extents[dim] as isize;
        }
        strides
    }

    pub(super) fn axes(&self, dims: DimSet, from: &[isize], to: &[isize]) -> Vec<Axis> {
        merged(self.each(dims).map(|dim| Axis {
            extent: self.extents[dim],
            from: from[dim],
            to: to[dim],
        }))
    }

    pub(super) fn is_dense(&self, strides: &[isize], dims: DimSet) -> bool {
        matches!(
            self.axes(dims, strides, strides)[..],
            [] | [Axis { from: 1, .. }]
        )
    }

    /// `strides` as `(rows, width, pitch)`, if they are contiguous along `inner` and even along `outer`.
    pub(super) fn matrix(
        &self,
        strides: &[isize],
        outer: DimSet,
        inner: DimSet,
    ) -> Option<(usize, usize, isize)> {
        let pitch = match self.axes(outer, strides, strides)[..] {
            [] => 0,
            [rows] => rows.from,
            _ => return None,
        };
        self.is_dense(strides, inner)
            .then(|| (self.len(outer), self.len(inner), pitch))
    }

    /// The offset of each point along `dims`.
    pub(super) fn offsets(&self, strides: &[isize], dims: DimSet) -> Box<[isize]> {
        let deepen = |offsets: Vec<isize>, dim: usize| {
            let along =
                |offset| (0..self.extents[dim] as isize).map(move |at| offset + at * strides[dim]);
            offsets.into_iter().flat_map(along).collect()
        };
        self.each(dims).fold(vec![0], deepen).into()
    }
}
