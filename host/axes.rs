//! The ways to name axes and sizes.

use crate::{Error, Result, Shape, Site};
use std::ops::RangeFull;

/// An integer that names an axis, a size or a position. Negative axes count from the end.
///
/// This trait, like every other that an argument implements, is sealed:
///
/// ```compile_fail,E0277
/// struct Beyond;
/// impl evenkeel::Axes for Beyond {}
/// ```
pub trait Axis: sealed::Axis {}
impl<A: sealed::Axis> Axis for A {}

/// A list of [`Axis`] values: an array, slice, `Vec` or [`Shape`], or a reference to one.
pub trait Sizes: sealed::Sizes {}
impl<S: sealed::Sizes + ?Sized> Sizes for S {}

/// The axes of a reduction: `..` for all, `1`, `-1`, `[0, 2]`, or any of those in [`keep`].
pub trait Axes: sealed::Axes {}
impl<A: sealed::Axes + ?Sized> Axes for A {}

/// Memory safety rests on these methods, so users cannot implement them.
pub(crate) mod sealed {
    use crate::{Result, Site};

    pub trait Axis: Copy {
        fn value(self) -> i128;
    }

    pub trait Sizes {
        fn values(&self) -> impl Iterator<Item = i128>;
    }

    pub trait Axes {
        const KEEP: bool = false;

        /// The axes as a bit set, all of which `shape` has.
        fn set(&self, site: Site, shape: &[usize]) -> Result<u8>;
    }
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

#[cold]
pub(crate) fn no_axis(site: Site, axis: i128, shape: &[usize]) -> Error {
    let shape = shape.to_vec();
    Error::Axis { site, axis, shape }
}

#[inline]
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
        impl sealed::Axis for $type {
            #[inline]
            fn value(self) -> i128 {
                self as i128
            }
        }

        impl sealed::Axes for $type {
            #[inline]
            fn set(&self, site: Site, shape: &[usize]) -> Result<u8> {
                Ok(1 << resolve(site, *self as i128, shape)?)
            }
        }
    )*};
}
impl_axis!(usize, isize, i32, i64, u32);

macro_rules! impl_list {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> sealed::Sizes for $type {
            fn values(&self) -> impl Iterator<Item = i128> {
                self.iter().map(|axis| sealed::Axis::value(*axis))
            }
        }

        impl<$($generics)*> sealed::Axes for $type {
            fn set(&self, site: Site, shape: &[usize]) -> Result<u8> {
                set_of(site, sealed::Sizes::values(self), shape)
            }
        }
    )*};
}
impl_list!([A: Axis, const N: usize] [A; N], [A: Axis] [A], [A: Axis] Vec<A>, [] Shape);

impl<S: Sizes + ?Sized> sealed::Sizes for &S {
    fn values(&self) -> impl Iterator<Item = i128> {
        (**self).values()
    }
}

impl<A: Axes + ?Sized> sealed::Axes for &A {
    const KEEP: bool = A::KEEP;

    fn set(&self, site: Site, shape: &[usize]) -> Result<u8> {
        (**self).set(site, shape)
    }
}

impl<A: Axes> sealed::Axes for Keep<A> {
    const KEEP: bool = true;

    fn set(&self, site: Site, shape: &[usize]) -> Result<u8> {
        self.0.set(site, shape)
    }
}

impl sealed::Axes for RangeFull {
    #[inline]
    fn set(&self, _: Site, shape: &[usize]) -> Result<u8> {
        Ok(((1u16 << shape.len()) - 1) as u8)
    }
}
