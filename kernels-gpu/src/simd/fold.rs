//! The loops of each reducer, and those along rows.

use super::columns::columns;
use super::stretch::{self, Stretch};
use crate::DType;
use crate::reduce::{BATCH, Fold, Reducer, Term};
use core::{array, slice};
use fearless_simd::Simd;

/// The fewest items in a row, or columns in a matrix, that make good use of vectors.
pub const LANES: usize = 32;

/// A matrix of items whose rows are contiguous, and the states that it is merged into.
pub struct Matrix {
    /// The first item.
    pub items: *const u8,
    /// The number of rows.
    pub rows: usize,
    /// The items in a row.
    pub width: usize,
    /// Items from one row to the next.
    pub pitch: isize,
    /// The position, along the reduced axes, of the first item.
    pub start: i64,
    /// A state for each row, or for each column.
    pub states: *mut u8,
    /// Whether the states are uninitialised, and stand for no items.
    pub fresh: bool,
}

/// The loops of one reducer at one type.
///
/// # Safety
/// Pointers are aligned and valid for the items, states and results named, and do not overlap.
/// Whatever is read is initialised.
#[derive(Clone, Copy)]
pub struct Loops {
    /// The size of a state. Its alignment is at most 8.
    pub state_size: usize,
    /// Sets `(states, count)` to the summary of nothing.
    pub reset: unsafe fn(*mut u8, usize),
    /// Merges each row into its state.
    pub rows: unsafe fn(&Matrix),
    /// Merges each column into its state.
    pub columns: unsafe fn(&Matrix),
    /// Merges `(from, into, count)`.
    pub merge: unsafe fn(*const u8, *mut u8, usize),
    /// Turns `(states, results, count)` into results, unless they are those already.
    pub finish: Option<unsafe fn(*const u8, *mut u8, usize)>,
}

macro_rules! define_of {
    ($($name:ident: $reducer:ty, $class:ident;)*) => {
        /// The loops of a reducer, for items of type `dtype`.
        pub fn of(fold: Fold, dtype: DType) -> Loops {
            // Extremes of `bool` vectorise only as those of its bytes.
            let dtype = if dtype == DType::Bool && fold != Fold::Sum { DType::U8 } else { dtype };
            match fold {
                $(Fold::$name => by_type!($class, dtype, T => loops::<$reducer, T>())),*
            }
        }
    };
}
reducers!(define_of);

fn loops<R: Reducer<T>, T: Term>() -> Loops {
    Loops {
        state_size: size_of::<R::State>(),
        reset: reset::<R, T>,
        rows: rows::<R, T>,
        columns: columns::<R, T>,
        merge: |from, into, count| {
            vectorized!(for index in 0..count {
                // SAFETY: the contract of `Loops`.
                unsafe {
                    let into = into.cast::<R::State>().add(index);
                    *into = R::merge(*into, *from.cast::<R::State>().add(index));
                }
            })
        },
        finish: if R::STATE_IS_OUTPUT {
            None
        } else {
            Some(|states, results, count| {
                vectorized!(for index in 0..count {
                    // SAFETY: the contract of `Loops`.
                    unsafe {
                        let result = R::finish(*states.cast::<R::State>().add(index));
                        results.cast::<R::Output>().add(index).write(result);
                    }
                })
            })
        },
    }
}

/// # Safety
/// The contract of [`Loops`].
pub(super) unsafe fn reset<R: Reducer<T>, T>(states: *mut u8, count: usize) {
    vectorized!(for index in 0..count {
        // SAFETY: the caller's promise.
        unsafe { states.cast::<R::State>().add(index).write(R::IDENTITY) };
    })
}

/// # Safety
/// The contract of [`Loops`].
unsafe fn rows<R: Reducer<T>, T: Term>(matrix: &Matrix) {
    // SAFETY: the caller's promise.
    unsafe {
        match (matrix.rows, matrix.width) {
            (_, stretch::LANES..=stretch::SHORT) => {
                vectorized!(simd => each_row::<R, T, true, false>(matrix, simd))
            }
            // Setting up the loops would take as long as a simple reducer's one batch.
            (1, stretch::LANES..=BATCH) if R::STATE_IS_OUTPUT => {
                vectorized!(simd => each_row::<R, T, false, true>(matrix, simd))
            }
            _ => vectorized!(simd => each_row::<R, T, false, false>(matrix, simd)),
        }
    }
}

/// # Safety
/// The contract of [`Loops`]. `SHORT` is as for a [`Stretch`] of a whole row. If `ONE`, there is
/// one row, which fills a window and is at most a batch.
#[inline(always)]
unsafe fn each_row<R: Reducer<T>, T: Term, const SHORT: bool, const ONE: bool>(
    matrix: &Matrix,
    simd: impl Simd,
) {
    let Matrix { width, fresh, .. } = *matrix;
    let (mut first, states) = (matrix.items.cast::<T>(), matrix.states.cast::<R::State>());
    let (pitch, start) = (matrix.pitch, matrix.start);
    for row in 0..if ONE { 1 } else { matrix.rows } {
        // SAFETY: the row and its state are in the matrix, and a short row fills a window.
        unsafe {
            core::hint::assert_unchecked(
                !SHORT || (stretch::LANES..=stretch::SHORT).contains(&width),
            );
            core::hint::assert_unchecked(!ONE || (stretch::LANES..=BATCH).contains(&width));
            let (items, state) = (slice::from_raw_parts(first, width), states.add(row));
            let (mut total, mut done) = (if fresh { None } else { Some(*state) }, 0);
            loop {
                let end = if SHORT || ONE {
                    width
                } else {
                    width.min(done + BATCH)
                };
                let (before, batch) = (items.get_unchecked(..end), items.get_unchecked(done..end));
                let padded;
                let window = match before.last_chunk() {
                    Some(window) => window,
                    None => {
                        padded = padded_window(batch);
                        &padded
                    }
                };
                let summary = match R::attempt(Stretch::<T, _, SHORT> {
                    items: batch,
                    window,
                    simd,
                }) {
                    (summary, true) => summary,
                    _ => summarize::<R, T>(batch, window),
                };
                let summary = R::renumber(summary, |at| (start + done as i64).wrapping_add(at));
                let merged = total.map_or(
                    summary,
                    #[inline(always)]
                    |total| R::merge(total, summary),
                );
                (total, done) = (Some(merged), end);
                if done == width {
                    break state.write(merged);
                }
            }
        }
        first = first.wrapping_offset(pitch);
    }
}

/// The window of a row that is too short to fill one.
#[inline(always)]
fn padded_window<T: Copy>(items: &[T]) -> [T; stretch::LANES] {
    array::from_fn(|lane| items[(lane + items.len()).saturating_sub(stretch::LANES)])
}

/// For a batch that an attempt failed on.
#[cold]
fn summarize<R: Reducer<T>, T: Term>(items: &[T], window: &[T; stretch::LANES]) -> R::State {
    vectorized!(simd => R::summarize(Stretch::<T, _, false> { items, window, simd }))
}
