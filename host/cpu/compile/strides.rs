//! Strides within a tile.

use super::Compiler;
use crate::cpu::extents::{copier, size};
use crate::plan::{Action, DimSet, limits};
use evenkeel_simd::copy::Copier;

/// The stride of a value along each dimension, in elements.
pub(super) type Strides = [isize; limits::DIMS];

impl Compiler<'_> {
    /// The wide dimensions among `dims`, outermost first.
    pub(super) fn each(&self, dims: DimSet) -> impl DoubleEndedIterator<Item = usize> {
        (self.layout.iter().copied()).filter(move |dim| dims >> dim & 1 == 1)
    }

    /// The last of those, as a set.
    pub(super) fn innermost(&self, dims: DimSet) -> DimSet {
        self.each(dims).next_back().map_or(0, |dim| 1 << dim)
    }

    pub(super) fn len(&self, dims: DimSet) -> usize {
        size(self.extents, dims & self.wide)
    }

    pub(super) fn strides(&self, value: usize) -> Strides {
        let Action::Load(access) = self.step.code[value].action else {
            return self.dense_strides(self.step.code[value].varies);
        };
        let mut strides = Strides::default();
        for &dim in &self.layout {
            strides[dim] = self.step.accesses[access].strides[dim];
        }
        strides
    }

    pub(super) fn dense_strides(&self, dims: DimSet) -> Strides {
        let (mut strides, mut stride) = (Strides::default(), 1);
        for dim in self.each(dims).rev() {
            strides[dim] = stride;
            stride *= self.extents[dim] as isize;
        }
        strides
    }

    pub(super) fn copier(&self, dims: DimSet, from: &[isize], to: &[isize], size: usize) -> Copier {
        let axis = |dim: usize| (self.extents[dim], [from[dim], to[dim]]);
        copier(self.each(dims).map(axis), size)
    }

    /// Whether the points along `dims` are evenly spaced, `stride` apart.
    fn is_even(&self, strides: &[isize], dims: DimSet, stride: isize) -> bool {
        let deepen = |stride: isize, dim: usize| {
            (strides[dim] == stride).then(|| stride.wrapping_mul(self.extents[dim] as isize))
        };
        self.each(dims).try_rfold(stride, deepen).is_some()
    }

    pub(super) fn is_dense(&self, strides: &[isize], dims: DimSet) -> bool {
        self.is_even(strides, dims, 1)
    }

    /// The pitch of `strides` as a matrix, if they are contiguous along `inner` and even along `outer`.
    pub(super) fn pitch(&self, strides: &[isize], outer: DimSet, inner: DimSet) -> Option<isize> {
        let pitch = self.each(outer).next_back().map_or(0, |dim| strides[dim]);
        (self.is_dense(strides, inner) && self.is_even(strides, outer, pitch)).then_some(pitch)
    }

    /// The offset of each point along `dims`.
    pub(super) fn offsets(&self, strides: &[isize], dims: DimSet) -> Box<[isize]> {
        let mut offsets = Vec::with_capacity(self.len(dims));
        offsets.push(0);
        for dim in self.each(dims).rev() {
            let inner = offsets.len();
            for at in 0..inner * (self.extents[dim] - 1) {
                offsets.push(offsets[at] + strides[dim]);
            }
        }
        offsets.into()
    }
}
