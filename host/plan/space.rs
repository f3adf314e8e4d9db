//! The box that a step walks, and linear maps from it into arrays.
//!
//! A space starts as one flat dimension. Seeing a map through a view splits dimensions until the
//! result is linear, so a step has no more of them than its views need.

use super::limits;
use crate::Shape;
use crate::shape::View;
use smallvec::SmallVec;

/// The row-major position, in some value, of each point of the space.
#[derive(Clone, PartialEq)]
pub(super) struct Map {
    pub offset: isize,
    pub strides: SmallVec<isize, 6>,
}

/// A map of a space. Equal maps have one id, which stays valid as the space splits.
pub(super) type MapId = usize;

#[derive(Default)]
pub(super) struct Space {
    pub dims: Vec<usize>,
    maps: Vec<Map>,
}

/// Why a map through a view is not linear.
enum Obstacle {
    /// It may be, once this dimension is split so as to have an inner one of this size.
    Split(usize, usize),
    Hopeless,
}

/// Whether a device can hold a row along these axes, from reducing it until mapping it.
pub(super) fn fits_on_chip(shape: &Shape, axes: u8) -> bool {
    let limit = if is_trailing(shape, axes) {
        limits::ROW_ON_CHIP
    } else {
        limits::COLUMN_ON_CHIP
    };
    shape.reduced_size(axes) <= limit
}

pub(super) fn is_trailing(shape: &Shape, axes: u8) -> bool {
    matches!(View::of(shape).only(axes).merged().axes[..], [] | [(_, 1)])
}

impl std::ops::Index<MapId> for Space {
    type Output = Map;

    fn index(&self, map: MapId) -> &Map {
        &self.maps[map]
    }
}

impl Space {
    /// Adds a dimension, unless of size 1, and gives the map that counts along it.
    pub fn extend(&mut self, size: usize) -> MapId {
        let first = self.dims.len();
        if size != 1 {
            self.dims.push(size);
            self.maps.iter_mut().for_each(|map| map.strides.push(0));
        }
        self.counting(|dim| dim == first)
    }

    /// The map that counts in row-major order along the chosen dimensions.
    pub fn counting(&mut self, chosen: impl Fn(usize) -> bool) -> MapId {
        let (mut strides, mut stride): (SmallVec<_, 6>, _) =
            (smallvec::from_elem(0, self.dims.len()), 1);
        for dim in (0..self.dims.len()).rev().filter(|&dim| chosen(dim)) {
            strides[dim] = stride;
            stride *= self.dims[dim] as isize;
        }
        self.intern(Map { offset: 0, strides })
    }

    pub fn sum(&mut self, a: MapId, b: MapId) -> MapId {
        let strides = self[a]
            .strides
            .iter()
            .zip(&self[b].strides)
            .map(|(a, b)| a + b)
            .collect();
        self.intern(Map {
            offset: self[a].offset + self[b].offset,
            strides,
        })
    }

    fn intern(&mut self, map: Map) -> MapId {
        self.maps
            .iter()
            .position(|known| *known == map)
            .unwrap_or_else(|| {
                self.maps.push(map);
                self.maps.len() - 1
            })
    }

    /// The number of different positions that a map gives.
    pub fn reach(&self, map: MapId) -> usize {
        let moving = self
            .dims
            .iter()
            .zip(&self[map].strides)
            .filter(|(_, stride)| **stride != 0);
        moving.map(|(size, _)| size).product()
    }

    /// The number of points, saturating.
    pub fn size(&self) -> usize {
        self.dims
            .iter()
            .fold(1, |size, &dim| size.saturating_mul(dim))
    }

    /// Turns a map into a view's elements into one into the array viewed, if that can be linear.
    pub fn through(&mut self, map: MapId, view: &View) -> Option<MapId> {
        let view = view.merged();
        loop {
            match compose(&self.dims, &self[map], &view) {
                Ok(map) => return Some(self.intern(map)),
                Err(Obstacle::Split(dim, inner)) if self.dims.len() < limits::DIMS => {
                    self.split(dim, inner)
                }
                Err(_) => return None,
            }
        }
    }

    fn split(&mut self, dim: usize, inner: usize) {
        self.dims[dim] /= inner;
        self.dims.insert(dim + 1, inner);
        for map in &mut self.maps {
            map.strides.insert(dim, map.strides[dim] * inner as isize);
        }
    }
}

/// `outer` seen through `inner`, with the same axes as `outer`, if strides can express that.
pub(super) fn stacked(outer: &View, inner: &View) -> Option<View> {
    let dims: Vec<usize> = outer.axes.iter().map(|axis| axis.0).collect();
    let strides = outer
        .axes
        .iter()
        .map(|&(size, stride)| if size == 1 { 0 } else { stride })
        .collect();
    let map = compose(
        &dims,
        &Map {
            offset: outer.offset,
            strides,
        },
        &inner.merged(),
    )
    .ok()?;
    Some(View {
        offset: map.offset,
        axes: dims.into_iter().zip(map.strides).collect(),
    })
}

/// Writes the offset and each stride in the view's mixed radix, innermost digit first. The result
/// is linear if no digit ever carries.
fn compose(dims: &[usize], map: &Map, view: &View) -> Result<Map, Obstacle> {
    let mut result = Map {
        offset: view.offset,
        strides: smallvec::from_elem(0, dims.len()),
    };
    let mut rest = map.clone();
    for &(size, stride) in view.axes.iter().rev() {
        let size = size as isize;
        let start = rest.offset % size;
        let (mut low, mut high) = (start, start);
        for (dim, &extent) in dims.iter().enumerate() {
            let digit = rest.strides[dim] % size;
            let span = digit * (extent as isize - 1);
            if span.abs() >= size {
                let inner = (size / digit.abs()) as usize;
                let even = size % digit == 0 && extent.is_multiple_of(inner);
                return Err(if even {
                    Obstacle::Split(dim, inner)
                } else {
                    Obstacle::Hopeless
                });
            }
            low += span.min(0);
            high += span.max(0);
            result.strides[dim] += digit * stride;
            rest.strides[dim] /= size;
        }
        if low < 0 || high >= size {
            return Err(Obstacle::Hopeless);
        }
        result.offset += start * stride;
        rest.offset /= size;
    }
    Ok(result)
}
