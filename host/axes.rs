//! The ways to name axes and sizes.

use crate::{Error, Result, Shape, Site};
use std::ops::RangeFull;

/// An integer that names an axis, a size or a position. Negative axes count from the end.
pub trait Axis: Copy {
    #[doc(hidden)]
    fn value(self) -> i128;
}

/// A list of [`Axis`] values: an array, slice, `Vec` or [`Shape`], or a reference to one.
pub trait Sizes {
    #[doc(hidden)]
    fn values(&self) -> impl Iterator<Item = i128>;
}

/// The axes of a reduction: `..` for all, `1`, `-1`, `[0, 2]`, or any of those in [`keep`].
pub trait Axes {
    #[doc(hidden)]
    const KEEP: bool = false;

    /// The axes as a bit set.
    #[doc(hidden)]
    fn set(&self, site: Site, shape: &[usize]) -> Result<u8>;
}

/// Axes that a reduction leaves as size 1; see [`keep`].
#[derive(Clone, Copy, Debug)]
pub struct Keep<A>(A);

/// Leaves the reduced axes as size 1, so that the result broadcasts against its input.
pub fn keep<A: Axes>(axes: A) -> Keep<A> {
    Keep(axes)
}

/// The position that `index` names among `count`, counting from the end if it is negative.
#[inline]
pub(crate) fn position(index: i128, count: usize) -> Option<usize> {
    let index = if index < 0 {
        count.checked_add_signed(index.try_into().ok()?)?
    } else {
        index.try_into().ok()?
    };
    (index < count).then_some(index)
}

#[inline(always)]
pub(crate) fn no_axis(site: Site, axis: i128, shape: &[usize]) -> Error {
    std::hint::cold_path();
    let shape = shape.to_vec();
    Error::Axis { site, axis, shape }
}

#[inline(always)]
pub(crate) fn resolve(site: Site, axis: i128, shape: &[usize]) -> Result<usize> {
    match position(axis, shape.len()) {
        Some(axis) => Ok(axis),
        None => Err(no_axis(site, axis, shape)),
    }
}

/// The bit set of axes, none of which may be named twice.
pub(crate) fn set_of(
    site: Site,
    mut axes: impl Iterator<Item = i128>,
    shape: &[usize],
) -> Result<u8> {
    axes.try_fold(0u8, |set, axis| match resolve(site, axis, shape)? {
        axis if set >> axis & 1 == 1 => Err(Error::RepeatedAxis {
            site,
            axis,
            shape: shape.to_vec(),
        }),
        axis => Ok(set | 1 << axis),
    })
}

macro_rules! impl_axis {
    ($($type:ty),*) => {$(
        impl Axis for $type {
            #[inline]
            fn value(self) -> i128 {
                self as i128
            }
        }

        impl Axes for $type {
            #[inline]
            fn set(&self, site: Site, shape: &[usize]) -> Result<u8> {
                Ok(1 << resolve(site, self.value(), shape)?)
            }
        }
    )*};
}
impl_axis!(usize, isize, i32, i64, u32);

macro_rules! impl_list {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> Sizes for $type {
            fn values(&self) -> impl Iterator<Item = i128> {
                self.iter().map(|axis| axis.value())
            }
        }

        impl<$($generics)*> Axes for $type {
            fn set(&self, site: Site, shape: &[usize]) -> Result<u8> {
                set_of(site, self.values(), shape)
            }
        }
    )*};
}
impl_list!([A: Axis, const N: usize] [A; N], [A: Axis] [A], [A: Axis] Vec<A>, [] Shape);

impl<S: Sizes + ?Sized> Sizes for &S {
    fn values(&self) -> impl Iterator<Item = i128> {
        (**self).values()
    }
}

impl<A: Axes + ?Sized> Axes for &A {
    const KEEP: bool = A::KEEP;

    fn set(&self, site: Site, shape: &[usize]) -> Result<u8> {
        (**self).set(site, shape)
    }
}

impl<A: Axes> Axes for Keep<A> {
    const KEEP: bool = true;

    fn set(&self, site: Site, shape: &[usize]) -> Result<u8> {
        self.0.set(site, shape)
    }
}

impl Axes for RangeFull {
    #[inline]
    fn set(&self, _: Site, shape: &[usize]) -> Result<u8> {
        Ok(((1u16 << shape.len()) - 1) as u8)
    }
}
