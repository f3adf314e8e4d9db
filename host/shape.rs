//! Shapes, and strided views of a row-major array.

use crate::{Error, Result, Site};
use smallvec::SmallVec;
use std::fmt;
use std::ops::Deref;

/// The most axes an array can have.
pub const MAX_RANK: usize = 8;

/// The size of each axis. Dereferences to `[usize]`.
#[derive(Clone, Copy, Eq)]
pub struct Shape {
    dims: [usize; MAX_RANK],
    rank: usize,
}

/// Sizes that are not yet known to make a [`Shape`].
pub(crate) type Dims = SmallVec<[usize; MAX_RANK]>;

impl Shape {
    pub(crate) const SCALAR: Self = Self {
        dims: [1; MAX_RANK],
        rank: 0,
    };

    /// Checks the rank, and that no product of the sizes overflows `isize`.
    pub(crate) fn new(site: Site, dims: &[usize]) -> Result<Self> {
        if dims.len() > MAX_RANK {
            return Err(Error::RankTooHigh {
                site,
                shape: dims.to_vec(),
            });
        }
        let times = |size: usize, &dim: &usize| size.checked_mul(dim.max(1));
        match dims.iter().try_fold(1, times) {
            Some(size) if isize::try_from(size).is_ok() => Ok(Self::trusted(dims.iter().copied())),
            _ => Err(Error::SizeOverflow {
                site,
                shape: dims.to_vec(),
            }),
        }
    }

    /// The sizes, followed by others that mean nothing.
    #[inline]
    pub(crate) fn padded(&self) -> &[usize; MAX_RANK] {
        &self.dims
    }

    /// The number of elements.
    #[inline]
    pub fn size(&self) -> usize {
        self.iter().product()
    }

    /// Becomes the shape that this and `other` broadcast to.
    #[inline]
    pub(crate) fn broadcast_with(&mut self, site: Site, other: &Self) -> Result<()> {
        if other.rank == 0 || self == other {
            return Ok(());
        }
        if self.rank == 0 {
            *self = *other;
            return Ok(());
        }
        let (mut wide, narrow) = if self.rank < other.rank {
            (*other, &*self)
        } else {
            (*self, other)
        };
        for (size, &with) in wide.dims[wide.rank - narrow.rank..]
            .iter_mut()
            .zip(narrow.iter())
        {
            if *size == 1 {
                *size = with;
            } else if with != 1 && with != *size {
                return Err(Error::Broadcast {
                    site,
                    left: self.to_vec(),
                    right: other.to_vec(),
                });
            }
        }
        *self = Self::new(site, &wide)?;
        Ok(())
    }

    /// Checks that this broadcasts to exactly `to`.
    pub(crate) fn check_broadcasts_to(&self, site: Site, to: &Self) -> Result<()> {
        let fits = |(&from, &to): (&usize, &usize)| from == to || from == 1;
        if self.rank <= to.rank && self.iter().rev().zip(to.iter().rev()).all(fits) {
            return Ok(());
        }
        Err(Error::BroadcastTo {
            site,
            from: self.to_vec(),
            to: to.to_vec(),
        })
    }

    /// The shape left by reducing the axes in the bit set, which stay as size 1 if `keep`.
    pub(crate) fn reduced(&self, axes: u8, keep: bool) -> Self {
        let remains = |(axis, &size)| {
            if axes >> axis & 1 == 0 {
                Some(size)
            } else {
                keep.then_some(1)
            }
        };
        Self::trusted(self.iter().enumerate().filter_map(remains))
    }

    /// The number of elements that reducing the axes in the bit set turns into one.
    pub(crate) fn reduced_size(&self, axes: u8) -> usize {
        self.reduced(!axes, false).size()
    }

    /// The index on each axis of the element at a row-major position.
    pub(crate) fn unravel(&self, position: usize) -> Vec<usize> {
        View::of(self)
            .axes
            .iter()
            .map(|&(size, stride)| position / stride as usize % size)
            .collect()
    }

    /// The shape of sizes that are already known to make one.
    #[inline]
    pub(crate) fn trusted(sizes: impl IntoIterator<Item = usize>) -> Self {
        let mut shape = Self::SCALAR;
        for size in sizes {
            shape.dims[shape.rank] = size;
            shape.rank += 1;
        }
        shape
    }

    /// This shape with one size changed. [`Shape::new`] says whether a larger size still fits.
    pub(crate) fn with(mut self, axis: usize, size: usize) -> Self {
        self.dims[axis] = size;
        self
    }
}

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.dims[..self.rank]
    }
}

impl AsRef<[usize]> for Shape {
    fn as_ref(&self) -> &[usize] {
        self
    }
}

impl<T: AsRef<[usize]> + ?Sized> PartialEq<T> for Shape {
    #[inline]
    fn eq(&self, other: &T) -> bool {
        self.iter().eq(other.as_ref())
    }
}

impl std::hash::Hash for Shape {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

/// Elements of a row-major array, picked by an offset and a size and stride for each axis.
///
/// Only a stride of 0 picks an element twice.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct View {
    pub offset: isize,
    pub axes: SmallVec<[(usize, isize); 4]>,
}

impl View {
    /// The whole of an array, in order.
    pub fn of(shape: &[usize]) -> Self {
        let mut axes: SmallVec<[(usize, isize); 4]> = shape.iter().map(|&size| (size, 0)).collect();
        let mut stride = 1;
        for axis in axes.iter_mut().rev() {
            axis.1 = stride;
            stride *= axis.0.max(1) as isize;
        }
        Self { offset: 0, axes }
    }

    /// This view, repeated to fill a shape that it broadcasts to.
    pub fn broadcast(mut self, to: &[usize]) -> Self {
        self.axes
            .insert_many(0, std::iter::repeat_n((1, 0), to.len() - self.axes.len()));
        for (axis, &size) in self.axes.iter_mut().zip(to) {
            *axis = (size, if axis.0 == size { axis.1 } else { 0 });
        }
        self
    }

    /// The axes of this view that are in the bit set.
    pub fn only(&self, axes: u8) -> Self {
        let chosen = self
            .axes
            .iter()
            .enumerate()
            .filter(|(axis, _)| axes >> axis & 1 == 1);
        Self {
            offset: self.offset,
            axes: chosen.map(|(_, &axis)| axis).collect(),
        }
    }

    /// The same elements in the same order, over the fewest axes.
    pub fn merged(&self) -> Self {
        let mut axes: SmallVec<[(usize, isize); 4]> = SmallVec::new();
        for &(size, stride) in self.axes.iter().filter(|axis| axis.0 != 1) {
            match axes.last_mut() {
                Some(last) if Some(last.1) == stride.checked_mul(size as isize) => {
                    *last = (last.0 * size, stride)
                }
                _ => axes.push((size, stride)),
            }
        }
        Self {
            offset: self.offset,
            axes,
        }
    }

    /// The number of different elements picked.
    pub fn distinct(&self) -> usize {
        self.axes
            .iter()
            .map(|&(size, stride)| if stride == 0 { size.min(1) } else { size })
            .product()
    }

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
