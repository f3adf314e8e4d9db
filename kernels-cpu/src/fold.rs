//! The loops of each reducer, and those along rows.

use crate::columns::{Column, columns};
use crate::stretch::{COUNTED, NARROW, SHORT_ROW, Stretch, WIDE};
use crate::totals;
use core::mem::transmute_copy;
use core::{array, slice};
use evenkeel_ir::Fold;
use evenkeel_kernels::reduce::{BATCH, Combine, Items, Reducer, Term};
use evenkeel_kernels::{DType, Typed};
use fearless_simd::prelude::*;

/// The fewest items in a row, or columns in a matrix, that make good use of vectors.
pub const LANES: usize = 32;

/// A row of more items than this is likely read from memory.
const ALTERNATED: usize = 96 * BATCH;

const fn is_f32<T: Term>() -> bool {
    T::IS_FLOAT && size_of::<T>() == 4
}

/// Whether it is the sum of `f32`, whose state is an `f64`.
pub(crate) const fn sums_f32<R: Reducer<T>, T: Term>() -> bool {
    matches!(R::COMBINES, Some(Combine::Add)) && is_f32::<T>()
}

/// Whether rows this wide are summed batch after batch, each as a long `Stretch`.
pub fn sums_in_order(width: usize) -> bool {
    (SHORT_ROW + 1..=ALTERNATED).contains(&width)
}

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
    /// How many bytes ahead along a row to ask for memory, or 0.
    pub ahead: usize,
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

/// The items in a batch of a row. Combining the lanes takes as long as a third of a [`BATCH`], so
/// reducers that lose nothing by it take more: a count, and sums of `f32` that are taken in `f64`.
const fn batch(fold: Fold, dtype: DType) -> usize {
    match (fold, dtype) {
        (Fold::Sum, DType::Bool) => COUNTED,
        (Fold::Deviations | Fold::NanDeviations, DType::F32) => 4 * BATCH,
        _ => BATCH,
    }
}

macro_rules! define_of {
    ($($name:ident: $reducer:ty, $class:ident;)*) => {
        /// The loops of a reducer, for items of type `dtype`.
        pub fn of(fold: Fold, dtype: DType) -> Loops {
            // Extremes of `bool` vectorise only as those of its bytes.
            let dtype = if dtype == DType::Bool && fold != Fold::Sum { DType::U8 } else { dtype };
            match fold {
                $(Fold::$name => by_type!($class, dtype, T => loops::<$reducer, T, { batch(Fold::$name, T::DTYPE) }>())),*
            }
        }
    };
}
evenkeel_kernels::reducers!(define_of);

fn loops<R: Reducer<T>, T: Term, const B: usize>() -> Loops {
    Loops {
        state_size: size_of::<R::State>(),
        reset: reset::<R, T>,
        rows: rows::<R, T, B>,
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
pub(crate) unsafe fn reset<R: Reducer<T>, T>(states: *mut u8, count: usize) {
    vectorized!(for index in 0..count {
        // SAFETY: the caller's promise.
        unsafe { states.cast::<R::State>().add(index).write(R::IDENTITY) };
    })
}

/// `B` items are a batch.
///
/// # Safety
/// The contract of [`Loops`].
unsafe fn rows<R: Reducer<T>, T: Term, const B: usize>(matrix: &Matrix) {
    let Matrix {
        rows, width, fresh, ..
    } = *matrix;
    // SAFETY: the caller's promise, and each loop gets only what it takes.
    unsafe {
        // Each `if const` spares the compiler a loop.
        if const { R::COMBINES.is_some() && is_f32::<T>() } {
            let fits = fresh && rows >= totals::ROWS && (NARROW..=SHORT_ROW).contains(&width);
            let sound = fits
                && match width {
                    ..WIDE => vectorized!(simd => rows_abreast::<R, T, NARROW>(matrix, simd)),
                    _ => vectorized!(simd => rows_abreast::<R, T, WIDE>(matrix, simd)),
                };
            if sound {
                return;
            }
        }
        if width <= SHORT_ROW {
            return vectorized!(simd => each_row::<R, T, B, NARROW, false>(matrix, simd));
        }
        if const { R::STATE_IS_OUTPUT || is_f32::<T>() } {
            // Setting up the loops would take as long as one batch of a simple reducer, or of `f32`.
            if rows == 1 && width <= B && fresh {
                return vectorized!(simd => each_row::<R, T, B, WIDE, true>(matrix, simd));
            }
        }
        vectorized!(simd => each_row::<R, T, B, WIDE, false>(matrix, simd))
    }
}

/// Attempts each row, and says whether all were sound.
///
/// # Safety
/// The contract of [`Loops`], for fresh states and as many rows of `f32` as [`totals::of_rows`] needs.
#[inline(always)]
unsafe fn rows_abreast<R: Reducer<T>, T: Term, const W: usize>(
    matrix: &Matrix,
    simd: impl Simd,
) -> bool {
    let Some(how) = R::COMBINES else { return false };
    let (states, mut all_sound) = (matrix.states.cast::<R::State>(), true);
    for first in (0..matrix.rows).step_by(totals::ROWS) {
        let first = first.min(matrix.rows - totals::ROWS);
        // SAFETY: the caller's promise, and those rows are in the matrix.
        let (totals, has_no_nan) = unsafe { totals::of_rows::<_, W>(simd, how, matrix, first) };
        all_sound &= has_no_nan;
        let mut summaries = [R::IDENTITY; totals::ROWS];
        for (summary, total) in summaries.iter_mut().zip(&totals) {
            // SAFETY: `T` is `f32`.
            let attempt = R::attempt(Column([unsafe { transmute_copy::<f32, T>(total) }]));
            // The merge turns a sum of -0 into 0.
            *summary = R::merge(R::IDENTITY, attempt.0);
            all_sound &= attempt.1;
        }
        // SAFETY: each row has a state.
        unsafe {
            states
                .add(first)
                .cast::<[R::State; totals::ROWS]>()
                .write(summaries)
        };
    }
    all_sound
}

/// # Safety
/// The contract of [`Loops`]. `W` is [`NARROW`] if and only if the rows are short. If `ONE`, there
/// is one row, which is at most a batch, and its state is fresh.
#[inline(always)]
unsafe fn each_row<R: Reducer<T>, T: Term, const B: usize, const W: usize, const ONE: bool>(
    matrix: &Matrix,
    simd: impl Simd,
) {
    let (width, fresh) = (matrix.width, ONE || matrix.fresh);
    let (items, states) = (matrix.items.cast::<T>(), matrix.states.cast::<R::State>());
    let (pitch, start, ahead) = (
        matrix.pitch,
        matrix.start,
        if ONE { 0 } else { matrix.ahead },
    );
    let rows = if ONE { 1 } else { matrix.rows };
    let batches = if W == NARROW || ONE {
        1
    } else {
        width.div_ceil(B)
    };
    for row in 0..rows {
        let first = items.wrapping_offset(row as isize * pitch);
        // SAFETY: the row and its state are in the matrix.
        unsafe {
            core::hint::assert_unchecked(if W == NARROW {
                width <= SHORT_ROW
            } else {
                width > SHORT_ROW
            });
            core::hint::assert_unchecked(!ONE || width <= B);
            let (items, state) = (slice::from_raw_parts(first, width), states.add(row));
            let (mut total, mut turn) = (if fresh { None } else { Some(*state) }, 0);
            loop {
                let done = B * if !ONE && W == WIDE && width > ALTERNATED {
                    alternated(turn, batches)
                } else {
                    turn
                };
                let end = if W == NARROW || ONE {
                    width
                } else {
                    width.min(done + B)
                };
                let (before, items) = (items.get_unchecked(..end), items.get_unchecked(done..end));
                let padded;
                let window = match before.last_chunk::<W>() {
                    Some(window) => window,
                    None => {
                        core::hint::assert_unchecked(W == NARROW);
                        padded = padded_window(items);
                        &padded
                    }
                };
                let stretch = Stretch {
                    items,
                    window,
                    ahead,
                    simd,
                };
                let summary =
                    attempt::<R, T>(stretch).unwrap_or_else(|| summarize::<R, T, W>(items, window));
                let summary = R::renumber(summary, |at| (start + done as i64).wrapping_add(at));
                let merged = total.map_or(
                    summary,
                    #[inline(always)]
                    |total| R::merge(total, summary),
                );
                (total, turn) = (Some(merged), turn + 1);
                if turn == batches {
                    break state.write(merged);
                }
            }
        }
    }
}

/// A reducer's attempt, if that is sound.
#[inline(always)]
fn attempt<R: Reducer<T>, T: Term>(items: impl Items<T>) -> Option<R::State> {
    if const { sums_f32::<R, T>() } {
        // After the branch, the attempt need not wait to learn that it is sound.
        let sum = Column([items.fold(Combine::Add, |item, _| item)]);
        return R::attempt(sum).1.then(|| R::summarize(sum));
    }
    let (summary, sound) = R::attempt(items);
    sound.then_some(summary)
}

/// Which of `count` things to take in a turn: one from each half in turn. A core reads two places in
/// memory faster than one.
#[inline(always)]
fn alternated(turn: usize, count: usize) -> usize {
    turn / 2 + turn % 2 * count.div_ceil(2)
}

/// The window of a row that is too short to fill one.
#[inline(always)]
fn padded_window<T: Copy, const W: usize>(items: &[T]) -> [T; W] {
    array::from_fn(|lane| items[(lane + items.len()).saturating_sub(W)])
}

/// For a batch that an attempt failed on.
#[cold]
fn summarize<R: Reducer<T>, T: Term, const W: usize>(items: &[T], window: &[T; W]) -> R::State {
    vectorized!(simd => R::summarize(Stretch { items, window, ahead: 0, simd }))
}
