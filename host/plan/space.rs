//! The iteration space of a step, and linear maps from it into arrays.
//!
//! A space starts as one flat dimension. Seeing a map through a view splits dimensions until the
//! result is linear, so a step has no more of them than its views need.

use super::{Shape, Size, View, limits};
use crate::shape::{Extent, product};
use smallvec::SmallVec;

/// The row-major position, in some value, of each point of the space.
#[derive(Clone, PartialEq)]
pub(super) struct Map {
    pub offset: Size,
    pub strides: SmallVec<Size, 6>,
}

/// A map of a space. Equal maps have one id, which stays valid as the space splits.
pub(super) type MapId = usize;

#[derive(Clone, Default)]
pub(super) struct Space {
    pub dims: Vec<Size>,
    /// The dimensions that this map moves along cannot be split.
    pub frozen: Option<MapId>,
    maps: Vec<Map>,
}

/// Why a map through a view is not linear.
enum Obstacle {
    /// It may be, once this dimension is split so as to have an inner one of this size.
    Split(usize, Size),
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
    View::of(shape).only(axes).is_contiguous()
}

impl std::ops::Index<MapId> for Space {
    type Output = Map;

    fn index(&self, map: MapId) -> &Map {
        &self.maps[map]
    }
}

impl Space {
    /// Adds a dimension, unless of size 1, and gives the map that counts along it.
    pub fn extend(&mut self, size: Size) -> MapId {
        let first = self.dims.len();
        if size != 1 {
            self.dims.push(size);
            self.maps
                .iter_mut()
                .for_each(|map| map.strides.push(Size::ZERO));
        }
        self.counting(|dim| dim == first)
    }

    /// The map that counts in row-major order along the chosen dimensions.
    pub fn counting(&mut self, chosen: impl Fn(usize) -> bool) -> MapId {
        let (mut strides, mut stride) =
            (smallvec::from_elem(Size::ZERO, self.dims.len()), Size::ONE);
        for dim in (0..self.dims.len()).rev().filter(|&dim| chosen(dim)) {
            strides[dim] = stride;
            stride = stride * self.dims[dim];
        }
        self.intern(Map {
            offset: Size::ZERO,
            strides,
        })
    }

    pub fn sum(&mut self, a: MapId, b: MapId) -> MapId {
        let strides = self[a]
            .strides
            .iter()
            .zip(&self[b].strides)
            .map(|(&a, &b)| a + b)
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
    pub fn reach(&self, map: MapId) -> Size {
        let moving = self
            .dims
            .iter()
            .zip(&self[map].strides)
            .filter(|(_, stride)| **stride != 0);
        product(moving.map(|(&size, _)| size))
    }

    /// The number of points, saturating.
    pub fn size(&self) -> Size {
        product(self.dims.iter().copied())
    }

    /// A map as a view, with an axis for each dimension.
    pub fn view(&self, map: MapId) -> View {
        let Map { offset, strides } = &self[map];
        let axes = self.dims.iter().copied().zip(strides.iter().copied());
        View {
            offset: *offset,
            axes: axes.collect(),
        }
    }

    /// Turns a map into a view's elements into one into the array viewed, if that can be linear.
    pub fn through(&mut self, map: MapId, view: &View) -> Option<MapId> {
        self.through_each_axis(map, &view.merged())
    }

    /// [`through`](Self::through), for the row-major map of a space that only views of the same shape
    /// have split.
    pub fn through_flat(&mut self, flat: MapId, view: &View) -> MapId {
        self.through(flat, view)
            .expect("a flat space splits into any one shape")
    }

    /// [`through`](Self::through), after which no dimension moves along two of the view's axes.
    pub fn through_each_axis(&mut self, map: MapId, view: &View) -> Option<MapId> {
        loop {
            let can_split = |dim: usize| {
                self.dims.len() < limits::DIMS
                    && self
                        .frozen
                        .is_none_or(|frozen| self[frozen].strides[dim] == 0)
            };
            match compose(&self.dims, &self[map], view) {
                Ok(map) => return Some(self.intern(map)),
                Err(Obstacle::Split(dim, inner)) if can_split(dim) => self.split(dim, inner),
                Err(_) => return None,
            }
        }
    }

    fn split(&mut self, dim: usize, inner: Size) {
        self.dims[dim] = self.dims[dim] / inner;
        self.dims.insert(dim + 1, inner);
        for map in &mut self.maps {
            map.strides.insert(dim, map.strides[dim] * inner);
        }
    }
}

/// `outer` seen through `inner`, with the same axes as `outer`, if strides can express that.
pub(super) fn stacked(outer: &View, inner: &View) -> Option<View> {
    let dims: Vec<Size> = outer.axes.iter().map(|axis| axis.0).collect();
    let strides = outer
        .axes
        .iter()
        .map(|&(size, stride)| if size == 1 { Size::ZERO } else { stride })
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
fn compose(dims: &[Size], map: &Map, view: &View) -> Result<Map, Obstacle> {
    let mut result = Map {
        offset: view.offset,
        strides: smallvec::from_elem(Size::ZERO, dims.len()),
    };
    let mut rest = map.clone();
    for &(size, stride) in view.axes.iter().rev() {
        let start = rest.offset % size;
        let (mut low, mut high) = (start, start);
        for (dim, &extent) in dims.iter().enumerate() {
            let digit = rest.strides[dim] % size;
            let span = digit * (extent - 1);
            if span.abs() >= size {
                let inner = size / digit.abs();
                return Err(match size % digit == 0 && extent % inner == 0 {
                    true => Obstacle::Split(dim, inner),
                    false => Obstacle::Hopeless,
                });
            }
            *if span < 0 { &mut low } else { &mut high } += span;
            result.strides[dim] += digit * stride;
            rest.strides[dim] = rest.strides[dim] / size;
        }
        if low < 0 || high >= size {
            return Err(Obstacle::Hopeless);
        }
        result.offset += start * stride;
        rest.offset = rest.offset / size;
    }
    Ok(result)
}
