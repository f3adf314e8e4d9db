//! Shapes, and strided views of a row-major array.

use crate::packed::Packed;
use crate::{Error, Result, Site};
use smallvec::SmallVec;
use std::cell::Cell;
use std::fmt;
use std::mem::MaybeUninit;
use std::ops::Deref;

/// The most axes an array can have.
pub const MAX_RANK: usize = 8;

/// The size of each axis. Dereferences to `[usize]`.
#[derive(Clone, Copy)]
pub struct Shape {
    /// The first `rank` are initialised.
    dims: [MaybeUninit<usize>; MAX_RANK],
    rank: usize,
    packed: Packed,
}

impl Eq for Shape {}

/// Sizes that are not yet known to make a [`Shape`].
pub(crate) type Dims = SmallVec<usize, MAX_RANK>;

impl Shape {
    pub(crate) const SCALAR: Self = Self {
        dims: [MaybeUninit::uninit(); _],
        rank: 0,
        packed: Packed::SCALAR,
    };

    /// Checks the rank, and that no product of the sizes overflows `isize`.
    #[inline]
    pub(crate) fn new(site: Site, dims: &[usize]) -> Result<Self> {
        let mut shape = Self::SCALAR;
        shape.set(site, dims.len(), |axis| dims[axis])?;
        Ok(shape)
    }

    /// [`new`](Self::new), in place, from the size of each axis.
    #[inline(always)]
    pub(crate) fn set(
        &mut self,
        site: Site,
        rank: usize,
        size: impl Fn(usize) -> usize,
    ) -> Result<()> {
        if rank > MAX_RANK {
            let shape = (0..rank).map(size).collect();
            return Err(Error::RankTooHigh { site, shape });
        }
        self.set_trusted((0..rank).map(size));
        if self.overflows() {
            let shape = self.to_vec();
            return Err(Error::SizeOverflow { site, shape });
        }
        Ok(())
    }

    /// The shape of sizes that are already known to make one.
    #[inline]
    pub(crate) fn trusted(sizes: impl IntoIterator<Item = usize>) -> Self {
        let mut shape = Self::SCALAR;
        shape.set_trusted(sizes);
        shape
    }

    #[inline(always)]
    pub(crate) fn set_trusted(&mut self, sizes: impl IntoIterator<Item = usize>) {
        let (mut rank, mut packed) = (0, Packed::SCALAR);
        sizes.into_iter().for_each(|size| {
            self.dims[rank].write(size);
            (rank, packed) = (rank + 1, packed.followed_by(size));
        });
        (self.rank, self.packed) = (rank, packed);
    }

    #[inline(always)]
    fn overflows(&self) -> bool {
        let times = |size: isize, &dim: &usize| size.checked_mul(dim.max(1).try_into().ok()?);
        self.packed.is_none() && self.iter().try_fold(1, times).is_none()
    }

    #[inline(always)]
    pub(crate) fn rank(&self) -> usize {
        self.rank
    }

    #[inline(always)]
    pub(crate) fn packed(&self) -> Packed {
        self.packed
    }

    /// `==`, in fewer instructions.
    #[inline(always)]
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.packed == other.packed && (!self.packed.is_none() || self == other)
    }

    /// The number of elements.
    #[inline]
    pub fn size(&self) -> usize {
        self.iter().product()
    }

    /// Becomes the shape with a packed form that is not [`Packed::NONE`].
    #[inline(always)]
    pub(crate) fn set_packed(&mut self, packed: Packed) {
        if self.packed == packed {
            return;
        }
        (self.rank, self.packed) = (packed.rank(), packed);
        for (place, size) in self.dims.iter_mut().zip(packed.sizes()) {
            place.write(size);
        }
    }

    /// Becomes another. A copy would wait for the stores that have just made that.
    #[inline(always)]
    pub(crate) fn set_like(&mut self, other: &Self) {
        if other.packed.is_none() {
            std::hint::cold_path();
            return *self = *other;
        }
        self.set_packed(other.packed);
    }

    /// Becomes the shape that two broadcast to.
    #[inline(always)]
    pub(crate) fn set_broadcast(&mut self, site: Site, left: &Self, right: &Self) -> Result<()> {
        let (wide, narrow): (&[usize], &[usize]) = match left.rank < right.rank {
            true => (right, left),
            false => (left, right),
        };
        let (extra, fits) = (wide.len() - narrow.len(), Cell::new(true));
        let outcome = self.set(site, wide.len(), |axis| {
            match narrow.get(axis.wrapping_sub(extra)) {
                Some(&size) if wide[axis] == 1 => size,
                Some(&size) if size != 1 && size != wide[axis] => {
                    fits.set(false);
                    size
                }
                _ => wide[axis],
            }
        });
        if fits.get() {
            return outcome;
        }
        Err(Error::Broadcast {
            site,
            left: left.to_vec(),
            right: right.to_vec(),
        })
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
        let mut shape = Self::SCALAR;
        shape.set_reduced_any(self, axes, keep);
        shape
    }

    /// [`reduced`](Self::reduced), in place, for axes that `from` has.
    #[inline(always)]
    pub(crate) fn set_reduced(&mut self, from: &Self, axes: u8, keep: bool) {
        if !keep && u32::from(axes) + 1 == 1 << from.rank {
            return self.set_packed(Packed::SCALAR);
        }
        if !keep && axes.is_power_of_two() && !from.packed.is_none() {
            return self.set_packed(from.packed.without(from.rank - 1 - axes.ilog2() as usize));
        }
        self.set_reduced_any(from, axes, keep);
    }

    #[inline(never)]
    fn set_reduced_any(&mut self, from: &Self, axes: u8, keep: bool) {
        let remains = |(axis, &size)| {
            if axes >> axis & 1 == 0 {
                Some(size)
            } else {
                keep.then_some(1)
            }
        };
        self.set_trusted(from.iter().enumerate().filter_map(remains));
    }

    /// Becomes another, with an axis of size 1 before that one's `axis`, or at its end.
    #[inline(always)]
    pub(crate) fn set_expanded(
        &mut self,
        site: &Site,
        from: &Self,
        axis: usize,
    ) -> Result<(), Box<Error>> {
        if from.rank < Packed::RANK && !from.packed.is_none() {
            self.set_packed(from.packed.with_one(from.rank - axis));
            return Ok(());
        }
        self.set_expanded_any(site, from, axis)
    }

    #[inline(never)]
    fn set_expanded_any(
        &mut self,
        site: &Site,
        from: &Self,
        axis: usize,
    ) -> Result<(), Box<Error>> {
        let size = |at: usize| match at == axis {
            true => 1,
            false => from[at - usize::from(at > axis)],
        };
        Ok(self.set(*site, from.rank + 1, size)?)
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

    /// A shape of this rank whose sizes are 1, but for one.
    pub(crate) fn along(&self, axis: usize, size: usize) -> Self {
        Self::trusted((0..self.rank).map(|at| if at == axis { size } else { 1 }))
    }

    /// This shape with one size changed. [`Shape::new`] says whether a larger size still fits.
    pub(crate) fn with(mut self, axis: usize, size: usize) -> Self {
        self.dims[axis].write(size);
        Self::trusted(self.iter().copied())
    }
}

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        // SAFETY: whatever sets the rank keeps it within `dims`, and has written that many.
        unsafe { self.dims.get_unchecked(..self.rank).assume_init_ref() }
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
    pub axes: SmallVec<(usize, isize), 4>,
}

impl View {
    /// The whole of an array, in order.
    #[inline(always)]
    pub fn of(shape: &[usize]) -> Self {
        let mut axes = SmallVec::<(usize, isize), 4>::new();
        shape.iter().for_each(|&size| axes.push((size, 0)));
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
            .splice(..0, std::iter::repeat_n((1, 0), to.len() - self.axes.len()));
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
    #[inline(always)]
    pub fn merged(&self) -> Self {
        Self::merging(self.offset, self.axes.iter().copied())
    }

    /// The [`merged`](Self::merged) view of an offset and some axes.
    #[inline(always)]
    pub fn merging(offset: isize, axes: impl Iterator<Item = (usize, isize)>) -> Self {
        let mut view = Self {
            offset,
            axes: SmallVec::new(),
        };
        let mut axes = axes.filter(|axis| axis.0 != 1);
        let Some(mut last) = axes.next() else {
            return view;
        };
        for (size, stride) in axes {
            if Some(last.1) == stride.checked_mul(size as isize) {
                last = (last.0 * size, stride);
            } else {
                view.axes.push(std::mem::replace(&mut last, (size, stride)));
            }
        }
        view.axes.push(last);
        view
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
