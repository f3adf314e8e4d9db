//! The `s!` macro, and NumPy's rules for slices.

use crate::axes::position;
use crate::shape::View;
use crate::{Axis, Error, Result, Site};
use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

/// A [`Slice`] for each leading axis: `s![1.., ..;2, -1]`.
///
/// The rules are NumPy's. Negative positions count from the end, ranges are clamped to the axis,
/// and a negative step runs from the start down, so `5..1;-1` is 5, 4, 3, 2. A lone integer drops
/// its axis. Axes not mentioned stay whole.
#[macro_export]
macro_rules! s {
    (@one $range:expr; $step:expr) => { $crate::SliceRange::step($range, $step) };
    (@one $slice:expr) => { $crate::Slice::from($slice) };
    ($($slice:expr $(; $step:expr)?),* $(,)?) => {{
        #[allow(clippy::reversed_empty_ranges)]
        let slices = [$($crate::s!(@one $slice $(; $step)?)),*];
        slices
    }};
}

/// What to take from one axis; see [`s!`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice(Pick);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pick {
    Index(i128),
    Range {
        start: Option<i128>,
        end: Option<i128>,
        inclusive: bool,
        step: i128,
    },
}

/// A range of [`Axis`] values, of any of Rust's kinds.
pub trait SliceRange: sealed::Sealed {
    /// Every `step`th position of the range.
    fn step(self, step: impl Axis) -> Slice;
}

mod sealed {
    pub trait Sealed {}
}

impl<A: Axis> From<A> for Slice {
    fn from(index: A) -> Self {
        Self(Pick::Index(index.value()))
    }
}

macro_rules! impl_range {
    ($([$($generics:tt)*] $type:ty, |$range:pat_param| $start:expr, $end:expr, $inclusive:literal;)*) => {$(
        impl<$($generics)*> sealed::Sealed for $type {}

        impl<$($generics)*> SliceRange for $type {
            fn step(self, step: impl Axis) -> Slice {
                let $range = self;
                Slice(Pick::Range { start: $start, end: $end, inclusive: $inclusive, step: step.value() })
            }
        }

        impl<$($generics)*> From<$type> for Slice {
            fn from(range: $type) -> Self {
                range.step(1)
            }
        }
    )*};
}

impl_range! {
    [] RangeFull, |_| None, None, false;
    [A: Axis] Range<A>, |range| Some(range.start.value()), Some(range.end.value()), false;
    [A: Axis] RangeFrom<A>, |range| Some(range.start.value()), None, false;
    [A: Axis] RangeTo<A>, |range| None, Some(range.end.value()), false;
    [A: Axis] RangeInclusive<A>, |range| Some(range.start().value()), Some(range.end().value()), true;
    [A: Axis] RangeToInclusive<A>, |range| None, Some(range.end.value()), true;
}

/// The view that `slices` take of an array.
pub(crate) fn view(site: Site, shape: &[usize], slices: &[Slice]) -> Result<View> {
    if slices.len() > shape.len() {
        let (given, expected) = (slices.len(), shape.len());
        return Err(Error::Rank {
            site,
            given,
            expected,
            shape: shape.to_vec(),
        });
    }
    let mut view = View::of(shape);
    for (axis, (size, stride)) in std::mem::take(&mut view.axes).into_iter().enumerate() {
        let first = match slices.get(axis).copied().unwrap_or((..).into()).0 {
            Pick::Index(index) => position(index, size).ok_or(Error::Index {
                site,
                index,
                axis,
                size,
            })?,
            Pick::Range { step: 0, .. } => return Err(Error::ZeroStep { site, axis }),
            Pick::Range {
                start,
                end,
                inclusive,
                step,
            } => {
                let (size, sign) = (size as i128, step.signum());
                let (low, high) = if step > 0 { (0, size) } else { (-1, size - 1) };
                let place = |at: i128, past: i128| {
                    (at + if at < 0 { size } else { 0 } + past).clamp(low, high)
                };
                let start = start.map_or(if step > 0 { low } else { high }, |at| place(at, 0));
                let end = end.map_or(if step > 0 { high } else { low }, |at| {
                    place(at, sign * i128::from(inclusive))
                });
                let count =
                    (((end - start) * sign).max(0) as usize).div_ceil(step.unsigned_abs() as usize);
                view.axes.push((
                    count,
                    if count > 1 {
                        stride * step as isize
                    } else {
                        stride
                    },
                ));
                if count == 0 { 0 } else { start as usize }
            }
        };
        view.offset += first as isize * stride;
    }
    Ok(view)
}
