//! Sums columns of `f32` in that type first. That fills whole vectors with items, and spreads the
//! cost of the `f64` states over many rows.
//!
//! Each loop here merges every column into its state; or else changes nothing, and says so.

#[cfg(doc)]
use crate::fold::Loops;
use crate::fold::Matrix;
use crate::stretch::WIDE;
use crate::vectors::from_fn;
use core::mem::MaybeUninit;
use fearless_simd::{f32x16, f64x8, prelude::*};

/// The most rows that are summed in `f32`, in a tree that is then at most 14 deep.
pub(crate) const ROWS: usize = 64;
/// The most columns that [`wide`] takes, and that [`narrow`] does.
pub(crate) const COLUMNS: usize = 1024;
const NARROW_COLUMNS: usize = 128;

/// The rows that are added to each other before they are added to a sum.
const GROUP: usize = 8;

/// The states in a vector.
const STATES: usize = WIDE / 2;

/// A vector of columns: its first items, and the elements from one row to the next.
#[derive(Clone, Copy)]
struct Strip<S> {
    items: *const f32,
    pitch: isize,
    simd: S,
}

impl<S: Simd> Strip<S> {
    /// One of a matrix's. The last goes back over others.
    #[inline(always)]
    fn of(matrix: &Matrix, vector: usize, simd: S) -> Self {
        let column = (vector * WIDE).min(matrix.width - WIDE);
        let (items, pitch) = (
            matrix.items.cast::<f32>().wrapping_add(column),
            matrix.pitch,
        );
        Self { items, pitch, simd }
    }

    /// # Safety
    /// It has that row.
    #[inline(always)]
    unsafe fn row(self, row: usize) -> f32x16<S> {
        // SAFETY: the caller's promise.
        f32x16::load_array(self.simd, unsafe {
            *self.items.offset(row as isize * self.pitch).cast()
        })
    }

    /// The sum of a group of rows.
    ///
    /// # Safety
    /// It has those rows.
    #[inline(always)]
    unsafe fn group(self, first: usize) -> f32x16<S> {
        macro_rules! four {
            ($row:expr) => {
                (self.row($row) + self.row($row + 1)) + (self.row($row + 2) + self.row($row + 3))
            };
        }
        // SAFETY: the caller's promise.
        unsafe { four!(first) + four!(first + 4) }
    }

    /// `sum`, and those of so many rows that are in no whole group.
    ///
    /// # Safety
    /// It has that many rows.
    #[inline(always)]
    unsafe fn ungrouped(self, rows: usize, mut sum: f32x16<S>) -> f32x16<S> {
        for row in 0..rows % GROUP {
            // SAFETY: the caller's promise.
            sum += unsafe { self.row(rows / GROUP * GROUP + row) };
        }
        sum
    }

    /// `sum`, and so many rows.
    ///
    /// # Safety
    /// It has that many, which are at most [`ROWS`].
    #[inline(always)]
    unsafe fn sum(self, rows: usize, sum: f32x16<S>) -> f32x16<S> {
        // SAFETY: the caller's promise.
        unsafe {
            let mut sum = self.ungrouped(rows, sum);
            for group in 0..rows / GROUP {
                sum += self.group(group * GROUP);
            }
            sum
        }
    }
}

/// NaN in each lane that is not finite, and 0 in the others.
#[inline(always)]
#[allow(clippy::eq_op, reason = "an infinity less itself is NaN")]
fn doubt<S: Simd>(sum: f32x16<S>) -> f32x16<S> {
    sum - sum
}

/// The states of some sums.
///
/// # Safety
/// There are [`STATES`] of them.
#[inline(always)]
unsafe fn widened<S: Simd>(simd: S, sums: *const f32) -> f64x8<S> {
    // SAFETY: the caller's promise, and the vector is that many of `f64`.
    unsafe {
        from_fn::<S, _, f64, STATES>(
            simd,
            #[inline(always)]
            |lane| (*sums.add(lane)).into(),
        )
    }
}

/// Merges the sums of a matrix's strips into its states, unless their `doubts` have a NaN.
///
/// # Safety
/// As for [`wide`], with a sum for each strip.
#[inline(always)]
unsafe fn merge<S: Simd>(
    matrix: &Matrix,
    sums: *const f32x16<S>,
    doubts: f32x16<S>,
    simd: S,
) -> bool {
    if !doubts.simd_eq(doubts).all_true() {
        return false;
    }
    let (states, width, fresh) = (matrix.states.cast::<f64>(), matrix.width, matrix.fresh);
    let last = (width - 1) / WIDE;
    // SAFETY: the caller's promise. Each strip's columns have states, which are set unless fresh.
    unsafe {
        let states = |column: usize| states.add(column).cast::<[[f64; STATES]; 2]>();
        macro_rules! merged {
            ($vector:expr, $column:expr) => {
                [merged!($vector, $column, 0), merged!($vector, $column, 1)]
            };
            ($vector:expr, $column:expr, $half:literal) => {{
                let sums = widened(simd, sums.add($vector).cast::<f32>().add($half * STATES));
                match fresh {
                    true => *sums,
                    false => *(f64x8::load_array(simd, (*states($column))[$half]) + sums),
                }
            }};
        }
        // This reads the states that it shares with the strip before, while they are as they were.
        let overlapping = merged!(last, width - WIDE);
        for vector in 0..last {
            states(vector * WIDE).write(merged!(vector, vector * WIDE));
        }
        states(width - WIDE).write(overlapping);
    }
    true
}

/// Goes along a group of rows at a time.
///
/// # Safety
/// The contract of [`Loops`], for a sum of `f32` with at most [`ROWS`] rows, and from [`WIDE`] to
/// [`COLUMNS`] columns.
#[inline(always)]
pub(crate) unsafe fn wide<S: Simd>(matrix: &Matrix, simd: S) -> bool {
    let mut sums = MaybeUninit::<[f32x16<S>; COLUMNS / WIDE]>::uninit();
    let (sums, zero) = (
        sums.as_mut_ptr().cast::<f32x16<S>>(),
        f32x16::splat(simd, 0.0),
    );
    let (matrix, count, mut doubts) = (&Matrix { ..*matrix }, matrix.width.div_ceil(WIDE), zero);
    // SAFETY: the caller's promise. Each strip has a sum, which is set first.
    unsafe {
        for vector in 0..count {
            let strip = Strip::of(matrix, vector, simd);
            sums.add(vector).write(strip.ungrouped(matrix.rows, zero));
        }
        for row in (0..matrix.rows / GROUP).map(|group| group * GROUP) {
            for vector in 0..count {
                *sums.add(vector) += Strip::of(matrix, vector, simd).group(row);
            }
        }
        for vector in 0..count {
            doubts += doubt(*sums.add(vector));
        }
        merge(matrix, sums, doubts, simd)
    }
}

pub(crate) fn is_narrow(matrix: &Matrix) -> bool {
    matrix.rows <= ROWS && (WIDE..=NARROW_COLUMNS).contains(&matrix.width)
}

/// Goes down a strip at a time, with its sum in a register.
///
/// # Safety
/// The contract of [`Loops`], for a sum of `f32` whose matrix [`is_narrow`].
#[inline(always)]
pub(crate) unsafe fn narrow<S: Simd>(matrix: &Matrix, simd: S) -> bool {
    let mut sums = MaybeUninit::<[f32x16<S>; NARROW_COLUMNS / WIDE]>::uninit();
    let (sums, zero) = (
        sums.as_mut_ptr().cast::<f32x16<S>>(),
        f32x16::splat(simd, 0.0),
    );
    let mut doubts = zero;
    // SAFETY: the caller's promise, and each strip gets a sum.
    unsafe {
        for vector in 0..matrix.width.div_ceil(WIDE) {
            let sum = Strip::of(matrix, vector, simd).sum(matrix.rows, zero);
            sums.add(vector).write(sum);
            doubts += doubt(sum);
        }
        merge(matrix, sums, doubts, simd)
    }
}

pub(crate) fn is_skinny(matrix: &Matrix) -> bool {
    matrix.width < WIDE
        && matrix.pitch == matrix.width as isize
        && (WIDE..=ROWS * WIDE).contains(&matrix.rows)
}

/// Takes [`WIDE`] rows side by side as one, which is a vector for each column.
///
/// # Safety
/// The contract of [`Loops`], for a sum of `f32` whose matrix [`is_skinny`].
#[inline(always)]
pub(crate) unsafe fn skinny<S: Simd>(matrix: &Matrix, simd: S) -> bool {
    let mut sums = MaybeUninit::<[f32x16<S>; WIDE]>::uninit();
    let (sums, zero) = (
        sums.as_mut_ptr().cast::<f32x16<S>>(),
        f32x16::splat(simd, 0.0),
    );
    let (width, rows, mut doubts) = (matrix.width, matrix.rows, zero);
    let (items, pitch) = (matrix.items.cast::<f32>(), (width * WIDE) as isize);
    // The last long row goes back over items that the one before has.
    let lanes = f32x16::load_array(simd, core::array::from_fn(|lane| lane as f32));
    let mut past = lanes - (rows.wrapping_neg() % WIDE * width) as i32 as f32;
    // SAFETY: the caller's promise. Each long row is items of the matrix. The sums are `WIDE` rows of
    // its width and then a vector of zeros, which any `STATES` from one of those rows stay within.
    unsafe {
        for vector in 0..width {
            let strip = |row: usize| Strip {
                items: items.add(row * width + vector * WIDE),
                pitch,
                simd,
            };
            let last = past.simd_ge(zero).select(strip(rows - WIDE).row(0), zero);
            let sum = strip(0).sum((rows - 1) / WIDE, last);
            sums.add(vector).write(sum);
            (doubts, past) = (doubts + doubt(sum), past + WIDE as f32);
        }
        if !doubts.simd_eq(doubts).all_true() {
            return false;
        }
        sums.add(width).write(zero);
        for first in (0..width).step_by(STATES) {
            let mut totals = [f64x8::splat(simd, 0.0); 4];
            for row in 0..WIDE {
                totals[row % 4] += widened(simd, sums.cast::<f32>().add(row * width + first));
            }
            let totals = *((totals[0] + totals[1]) + (totals[2] + totals[3]));
            let states = matrix.states.cast::<f64>().add(first);
            for (column, total) in totals.into_iter().enumerate().take(width - first) {
                let before = if matrix.fresh {
                    0f64
                } else {
                    *states.add(column)
                };
                states.add(column).write(before + total);
            }
        }
    }
    true
}
