//! Boxes within a step's iteration space.

use crate::plan::{DimSet, limits};
use crate::shape::merge_axes;
use evenkeel_simd::copy::{Axis, Copier};

/// A box's size along each of a step's dimensions.
pub(super) type Extents = [usize; limits::DIMS];

/// A single point.
pub(super) const POINT: Extents = [1; limits::DIMS];

/// The dimensions in a set, innermost first.
pub(super) fn inner_first(mut dims: DimSet) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let dim = dims.checked_ilog2()?;
        dims ^= 1 << dim;
        Some(dim as usize)
    })
}

/// The points of a box along some dimensions.
pub(super) fn size(extents: &[usize], dims: DimSet) -> usize {
    inner_first(dims).map(|dim| extents[dim]).product()
}

/// The dimensions among `all` along which a box is smaller than another.
pub(super) fn smaller(extents: &[usize], other: &[usize], all: DimSet) -> DimSet {
    inner_first(all).fold(0, |set, dim| {
        set | DimSet::from(extents[dim] < other[dim]) << dim
    })
}

/// The innermost of `all` the dimensions, as far as they are in `dims`.
pub(super) fn inner_run(dims: DimSet, all: DimSet) -> DimSet {
    let outside = DimSet::BITS - (all & !dims).leading_zeros();
    dims >> outside << outside
}

/// Multiplies a box's extents along `dims`, innermost first and up to `limits`, until it has grown
/// about `factor` times.
pub(super) fn grow(extents: &mut Extents, limits: &[usize], dims: DimSet, mut factor: usize) {
    const ROUND: usize = 8;
    for dim in inner_first(dims) {
        let needed = limits[dim].div_ceil(extents[dim]);
        if needed > factor + factor / 4 {
            // Parts of equal size share out evenly, but a tile's size stays round.
            extents[dim] *= match extents[dim] == 1 && factor >= ROUND {
                true => factor / ROUND * ROUND,
                false => needed.div_ceil(needed.div_ceil(factor.max(1))),
            };
            return;
        }
        extents[dim] = limits[dim];
        factor /= needed;
    }
}

/// Plans the copy of a box of elements of `size` bytes. Each axis has its extent, and its strides in
/// the source and in the target.
pub(super) fn copier(axes: impl Iterator<Item = (usize, [isize; 2])>, size: usize) -> Copier {
    let steps_as_one = |outer, extent: usize, inner: [isize; 2]| {
        outer == inner.map(|stride| stride * extent as isize)
    };
    let axes = merge_axes(axes, steps_as_one).into_iter();
    Copier::new(
        axes.map(|(extent, [from, to])| Axis { extent, from, to })
            .collect(),
        size,
    )
}
