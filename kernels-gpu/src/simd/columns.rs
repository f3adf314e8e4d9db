//! Reduction loops down columns, which share the lanes of a vector.

#[cfg(doc)]
use super::fold::Loops;
use super::fold::{LANES, Matrix, reset};
use crate::reduce::{Combine, Items, Reducer, Term};
use core::mem::MaybeUninit;
use core::{array, slice};

/// The most rows and columns that [`add_first`] takes. Its tree is then at most 13 deep.
const SUMMED: (usize, usize) = (64, 1024);

/// A few items of one column.
#[derive(Clone, Copy)]
pub(super) struct Column<T, const N: usize>(pub [T; N]);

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

const fn adds_first<R: Reducer<T>, T>() -> bool {
    matches!(R::COMBINES, Some(Combine::Add))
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
            let (summary, sound) = match N == 8 && !adds_first::<R, T>() {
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

/// Merges the sum of each column, taken in `T`, into its state; or else changes nothing, and says so.
/// That fills whole vectors with items, and spreads the cost of the wider states over many rows.
///
/// # Safety
/// `matrix`'s items are as [`Loops`] requires, with at most [`SUMMED`] rows, as wide as `states`.
#[inline(always)]
unsafe fn add_first<R: Reducer<T>, T: Term>(states: &mut [R::State], matrix: &Matrix) -> bool {
    let mut sums = [MaybeUninit::uninit(); SUMMED.1];
    let sums = &mut sums[..states.len()];
    sums.fill(MaybeUninit::new(T::NOTHING));
    // SAFETY: they were just filled.
    let sums = unsafe { sums.assume_init_mut() };
    let (items, pitch) = (matrix.items.cast::<T>(), matrix.pitch);
    // SAFETY: only rows and columns of the matrix are asked for.
    let item =
        |row: usize, column: usize| unsafe { *items.offset(row as isize * pitch).add(column) };
    for row in matrix.rows / 8 * 8..matrix.rows {
        for (column, sum) in sums.iter_mut().enumerate() {
            *sum = sum.sum(item(row, column));
        }
    }
    for row in (0..matrix.rows / 8).map(|eights| 8 * eights) {
        for (column, sum) in sums.iter_mut().enumerate() {
            let pair = |below: usize| item(row + below, column).sum(item(row + below + 1, column));
            *sum = sum.sum(pair(0).sum(pair(2)).sum(pair(4).sum(pair(6))));
        }
    }
    let mut all_sound = true;
    for &sum in &*sums {
        all_sound &= R::attempt(Column([sum])).1;
    }
    if all_sound {
        for (state, &sum) in states.iter_mut().zip(&*sums) {
            *state = R::merge(*state, R::summarize(Column([sum])));
        }
    }
    all_sound
}

/// Merges each column into its state. Rows are `step` positions apart.
///
/// # Safety
/// The contract of [`Loops`].
unsafe fn wide_columns<R: Reducer<T>, T: Term>(matrix: &Matrix, step: i64) {
    if !adds_first::<R, T>() {
        // SAFETY: the caller's promise.
        return unsafe { in_batches::<R, T>(matrix, step) };
    }
    for row in (0..matrix.rows).step_by(SUMMED.0) {
        for column in (0..matrix.width).step_by(SUMMED.1) {
            let first = (row as isize * matrix.pitch + column as isize) * size_of::<T>() as isize;
            let part = &Matrix {
                items: matrix.items.wrapping_offset(first),
                rows: SUMMED.0.min(matrix.rows - row),
                width: SUMMED.1.min(matrix.width - column),
                states: matrix.states.wrapping_add(column * size_of::<R::State>()),
                ..*matrix
            };
            // SAFETY: that is part of the matrix, with a state for each column.
            unsafe {
                let states = || slice::from_raw_parts_mut(part.states.cast(), part.width);
                if !vectorized!(add_first::<R, T>(states(), part)) {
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
pub(super) unsafe fn columns<R: Reducer<T>, T: Term>(matrix: &Matrix) {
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
