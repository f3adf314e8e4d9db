//! Shapes, and strided views of a row-major array. Both are generic over the type of a size, so that
//! the planner applies the same rules to symbolic sizes.
#![forbid(unsafe_code)]

mod view;

pub(crate) use view::{View, merge_axes};

use crate::{Error, Result, Site};
use smallvec::SmallVec;
use std::fmt::{self, Debug};
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Mul};

/// The most axes an array can have.
pub const MAX_RANK: usize = 8;

/// The size of an axis: a `usize`, or the planner's symbolic size.
pub trait Extent: Copy + Eq + Hash + Debug + Mul<Output = Self> {
    /// A signed number of elements.
    type Stride: Copy + Eq + Hash + Debug;
    const ZERO: Self;
    const ONE: Self;

    fn signed(self) -> Self::Stride;
    /// `self` steps of `stride`, saturating.
    fn steps(self, stride: Self::Stride) -> Self::Stride;
}

impl Extent for usize {
    type Stride = isize;
    const ZERO: Self = 0;
    const ONE: Self = 1;

    fn signed(self) -> isize {
        self as isize
    }

    fn steps(self, stride: isize) -> isize {
        stride.saturating_mul(self as isize)
    }
}

pub(crate) fn product<N: Extent>(sizes: impl IntoIterator<Item = N>) -> N {
    (sizes.into_iter()).fold(N::ONE, |product, size| product * size)
}

/// The size of each axis. Dereferences to `[usize]`.
#[derive(Clone, Copy)]
pub struct Shape<N = usize> {
    sizes: [N; MAX_RANK],
    rank: usize,
}

/// Sizes that are not yet known to make a [`Shape`].
pub(crate) type Dims = SmallVec<usize, MAX_RANK>;

impl Shape {
    /// Checks the rank, and that no product of the sizes overflows `isize`.
    pub(crate) fn new(site: Site, sizes: &[usize]) -> Result<Self> {
        let times =
            |product: isize, &size: &usize| product.checked_mul(size.max(1).try_into().ok()?);
        let shape = || sizes.to_vec();
        if sizes.len() > MAX_RANK {
            return Err(Error::RankTooHigh {
                site,
                shape: shape(),
            });
        }
        if sizes.iter().try_fold(1, times).is_none() {
            return Err(Error::SizeOverflow {
                site,
                shape: shape(),
            });
        }
        Ok(Self::trusted(sizes.iter().copied()))
    }

    /// The shape that this and another broadcast to.
    pub(crate) fn checked_broadcast(&self, site: Site, other: &Self) -> Result<Self> {
        let shape = self.broadcast(other).ok_or_else(|| Error::Broadcast {
            site,
            left: self.to_vec(),
            right: other.to_vec(),
        })?;
        Self::new(site, &shape)
    }

    /// Checks that this broadcasts to exactly `to`.
    pub(crate) fn check_broadcasts_to(&self, site: Site, to: &Self) -> Result<()> {
        if self.broadcast(to).is_some_and(|both| both == *to) {
            return Ok(());
        }
        Err(Error::BroadcastTo {
            site,
            from: self.to_vec(),
            to: to.to_vec(),
        })
    }

    /// The index on each axis of the element at a row-major position.
    pub(crate) fn unravel(&self, position: usize) -> Vec<usize> {
        let index = |&(size, stride): &(usize, isize)| position / stride as usize % size;
        View::of(self).axes.iter().map(index).collect()
    }
}

impl<N: Extent> Shape<N> {
    pub(crate) const SCALAR: Self = Self {
        sizes: [N::ZERO; _],
        rank: 0,
    };

    /// The shape of sizes that are already known to make one.
    pub(crate) fn trusted(sizes: impl IntoIterator<Item = N>) -> Self {
        let mut shape = Self::SCALAR;
        for size in sizes {
            shape.sizes[shape.rank] = size;
            shape.rank += 1;
        }
        shape
    }

    /// The number of elements.
    pub fn size(&self) -> N {
        product(self.iter().copied())
    }

    /// NumPy's rule: shapes line up at their last axes, and a size of 1 stretches to any other.
    pub(crate) fn broadcast(&self, other: &Self) -> Option<Self> {
        let (mut shape, shorter) = match self.rank < other.rank {
            true => (*other, self),
            false => (*self, other),
        };
        let trailing = shape.sizes[..shape.rank].iter_mut().rev();
        for (size, &other) in trailing.zip(shorter.iter().rev()) {
            if *size == N::ONE {
                *size = other;
            } else if other != N::ONE && other != *size {
                return None;
            }
        }
        Some(shape)
    }

    /// The shape left by reducing the axes in the bit set, which stay as size 1 if `keep`.
    pub(crate) fn reduced(&self, axes: u8, keep: bool) -> Self {
        let remains = |(axis, &size)| match axes >> axis & 1 {
            0u8 => Some(size),
            _ => keep.then_some(N::ONE),
        };
        Self::trusted(self.iter().enumerate().filter_map(remains))
    }

    /// The number of elements that reducing the axes in the bit set turns into one.
    pub(crate) fn reduced_size(&self, axes: u8) -> N {
        self.reduced(!axes, false).size()
    }

    /// A shape of this rank whose sizes are 1, but for one.
    pub(crate) fn along(&self, axis: usize, size: N) -> Self {
        self.reduced(u8::MAX, true).with(axis, size)
    }

    /// This shape with one size changed. [`Shape::new`] says whether a larger size still fits.
    pub(crate) fn with(mut self, axis: usize, size: N) -> Self {
        self.sizes[axis] = size;
        self
    }
}

impl<N> Deref for Shape<N> {
    type Target = [N];

    #[inline]
    fn deref(&self) -> &[N] {
        &self.sizes[..self.rank]
    }
}

impl<N> AsRef<[N]> for Shape<N> {
    #[inline]
    fn as_ref(&self) -> &[N] {
        self
    }
}

impl<N: PartialEq, T: AsRef<[N]> + ?Sized> PartialEq<T> for Shape<N> {
    #[inline]
    fn eq(&self, other: &T) -> bool {
        self.iter().eq(other.as_ref())
    }
}

impl<N: Eq> Eq for Shape<N> {}

impl<N: Hash> Hash for Shape<N> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl<N: Debug> Debug for Shape<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}
