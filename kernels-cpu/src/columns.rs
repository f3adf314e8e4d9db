//! Reduction loops down columns, which share the lanes of a vector.

use crate::column_sums;
#[cfg(doc)]
use crate::fold::Loops;
use crate::fold::{LANES, Matrix, reset, sums_f32};
use crate::stretch::WIDE;
use core::mem::MaybeUninit;
use core::{array, slice};
use evenkeel_kernels::reduce::{Combine, Items, Reducer, Term};

/// A few items of one column.
#[derive(Clone, Copy)]
pub(crate) struct Column<T, const N: usize>(pub [T; N]);

impl<T: Copy, const N: usize> Items<T> for Column<T, N> {
    const LOCKSTEP: bool = true;

    #[inline(always)]
    fn fold<A: Term>(self, how: Combine, term: impl Fn(T, i32) -> A) -> A {
        let mut total = term(self.0[0], 0);
        // Written out: the loop over columns vectorises only if it is the innermost.
        macro_rules! items {
            ($($row:literal)*) => {$(
                if let Some(&item) = self.0.get($row) {
                    total = how.apply(total, term(item, $row));
                }
            )*};
        }
        items!(1 2 3 4 5 6 7);
        total
    }
}

/// Merges `N` rows at a time into `states`, starting at `*row`, while that many remain.
///
/// # Safety
/// `matrix`'s items are as [`Loops`] requires, with rows as wide as `states`.
#[inline(always)]
unsafe fn descend<R: Reducer<T>, T: Term, const N: usize>(
    states: &mut [R::State],
    matrix: &Matrix,
    row: &mut usize,
    step: i64,
) {
    let (items, pitch) = (matrix.items.cast::<T>(), matrix.pitch);
    while *row + N <= matrix.rows {
        let first = items.wrapping_offset(*row as isize * pitch);
        let start = matrix.start + *row as i64 * step;
        // SAFETY: `row + N` rows exist, and each has a column for every state.
        let item = |column, below| unsafe { *first.offset(below as isize * pitch).add(column) };
        let items = |column: usize| Column::<T, N>(array::from_fn(|below| item(column, below)));
        let position = |at: i64| start.wrapping_add(i64::from(at as i32) * step);
        let mut all_sound = true;
        for (column, state) in states.iter_mut().enumerate() {
            // Attempts pay only on whole batches.
            let (summary, sound) = match N == 8 && !sums_f32::<R, T>() {
                true => R::attempt(items(column)),
                false => (R::summarize(items(column)), true),
            };
            *state = R::merge(*state, R::renumber(summary, position));
            all_sound &= sound;
        }
        if !all_sound {
            for (column, state) in states.iter_mut().enumerate() {
                let summary = R::renumber(R::summarize(items(column)), position);
                let merged = R::merge(*state, summary);
                *state = if R::attempt(items(column)).1 {
                    *state
                } else {
                    merged
                };
            }
        }
        *row += N;
    }
}

/// Merges each column into its state. Rows are `step` positions apart.
///
/// # Safety
/// The contract of [`Loops`].
unsafe fn wide_columns<R: Reducer<T>, T: Term>(matrix: &Matrix, step: i64) {
    if const { !sums_f32::<R, T>() } {
        // SAFETY: the caller's promise.
        return unsafe { in_batches::<R, T>(matrix, step) };
    }
    for row in (0..matrix.rows).step_by(column_sums::ROWS) {
        for column in (0..matrix.width).step_by(column_sums::COLUMNS) {
            let first = (row as isize * matrix.pitch + column as isize) * size_of::<T>() as isize;
            let part = &Matrix {
                items: matrix.items.wrapping_offset(first),
                rows: column_sums::ROWS.min(matrix.rows - row),
                width: column_sums::COLUMNS.min(matrix.width - column),
                states: matrix.states.wrapping_add(column * size_of::<R::State>()),
                fresh: false,
                ..*matrix
            };
            // SAFETY: that is part of the matrix, with a state for each column.
            unsafe {
                if part.width < WIDE || !vectorized!(simd => column_sums::wide(part, simd)) {
                    in_batches::<R, T>(part, step);
                }
            }
        }
    }
}

/// [`wide_columns`], a few rows at a time.
///
/// # Safety
/// The contract of [`Loops`].
unsafe fn in_batches<R: Reducer<T>, T: Term>(matrix: &Matrix, step: i64) {
    // SAFETY: there is a state for each column.
    vectorized!(unsafe {
        let states = slice::from_raw_parts_mut(matrix.states.cast(), matrix.width);
        let row = &mut 0;
        descend::<R, T, 8>(states, matrix, row, step);
        descend::<R, T, 3>(states, matrix, row, step);
        descend::<R, T, 2>(states, matrix, row, step);
        descend::<R, T, 1>(states, matrix, row, step);
    })
}

/// # Safety
/// The contract of [`Loops`].
pub(crate) unsafe fn columns<R: Reducer<T>, T: Term>(matrix: &Matrix) {
    // SAFETY: the caller's promise, and each quick loop gets only what it takes.
    unsafe {
        let is_done = if const { !sums_f32::<R, T>() } {
            false
        } else if column_sums::is_narrow(matrix) {
            vectorized!(simd => column_sums::narrow(matrix, simd))
        } else {
            column_sums::is_skinny(matrix) && vectorized!(simd => column_sums::skinny(matrix, simd))
        };
        if !is_done {
            any_columns::<R, T>(matrix);
        }
    }
}

/// It is out of line, so that a few sums need no stack frame.
///
/// # Safety
/// The contract of [`Loops`].
#[inline(never)]
unsafe fn any_columns<R: Reducer<T>, T: Term>(matrix: &Matrix) {
    let width = matrix.width;
    if matrix.fresh {
        // SAFETY: there is a state for each column.
        unsafe { reset::<R, T>(matrix.states, width) };
    }
    // A few narrow rows side by side fill whole vectors. More pay, if there are many.
    let abreast = match (matrix.rows, width) {
        (1024.., ..=8) => 32,
        (_, ..4) => 16,
        _ => 8,
    };
    if width >= LANES || matrix.pitch != width as isize || matrix.rows < 8 * abreast {
        // SAFETY: the caller's promise, and the states are set.
        return unsafe { wide_columns::<R, T>(matrix, 1) };
    }
    let mut phases = [MaybeUninit::<R::State>::uninit(); 8 * LANES];
    let wide = Matrix {
        rows: matrix.rows / abreast,
        width: width * abreast,
        pitch: (width * abreast) as isize,
        states: phases[..width * abreast].as_mut_ptr().cast(),
        ..*matrix
    };
    let done = wide.rows * abreast;
    let rest = Matrix {
        items: matrix.items.wrapping_add(done * width * size_of::<T>()),
        rows: usize::from(done < matrix.rows),
        width: (matrix.rows - done) * width,
        start: matrix.start + done as i64,
        ..wide
    };
    // SAFETY: `wide` and `rest` are the items of `matrix`, with a phase for each of their columns.
    unsafe {
        reset::<R, T>(wide.states, wide.width);
        wide_columns::<R, T>(&wide, abreast as i64);
        wide_columns::<R, T>(&rest, abreast as i64);
        let phases = slice::from_raw_parts_mut(wide.states.cast(), wide.width);
        let states = slice::from_raw_parts_mut(matrix.states.cast(), width);
        vectorized!(join::<R, T>(phases, states))
    }
}

/// Merges rows of states, a power of two of them and one position apart, into one more row.
#[inline(always)]
fn join<R: Reducer<T>, T>(mut phases: &mut [R::State], states: &mut [R::State]) {
    let mut rows = (phases.len() / states.len()) as i64;
    while rows > 1 {
        let later;
        (phases, later) = phases.split_at_mut(phases.len() / 2);
        rows /= 2;
        for (phase, &later) in phases.iter_mut().zip(&*later) {
            *phase = R::merge(*phase, R::renumber(later, |at| at.wrapping_add(rows)));
        }
    }
    for (state, &phase) in states.iter_mut().zip(&*phases) {
        *state = R::merge(*state, phase);
    }
}
