//! Reduction loops: along rows, and down columns.

use super::stretch::Stretch;
use crate::DType;
use crate::reduce::{BATCH, Combine, Fold, Items, Reducer, Term};
use core::{array, slice};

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
    /// Turns `(states, results, count)` into results.
    pub finish: unsafe fn(*const u8, *mut u8, usize),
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

fn loops<R: Reducer<T>, T: Copy>() -> Loops {
    Loops {
        state_size: size_of::<R::State>(),
        reset: |states, count| {
            vectorized!(for index in 0..count {
                // SAFETY: the contract of `Loops`.
                unsafe { states.cast::<R::State>().add(index).write(R::IDENTITY) };
            })
        },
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
        finish: |states, results, count| {
            vectorized!(for index in 0..count {
                // SAFETY: the contract of `Loops`.
                unsafe {
                    let result = R::finish(*states.cast::<R::State>().add(index));
                    results.cast::<R::Output>().add(index).write(result);
                }
            })
        },
    }
}

/// # Safety
/// The contract of [`Loops`].
unsafe fn rows<R: Reducer<T>, T: Copy>(matrix: &Matrix) {
    fearless_simd::dispatch!(*super::LEVEL, simd => for row in 0..matrix.rows {
        // SAFETY: the row and its state are in the matrix.
        let (items, state) = unsafe {
            let first = matrix.items.cast::<T>().offset(row as isize * matrix.pitch);
            let state = &mut *matrix.states.cast::<R::State>().add(row);
            (slice::from_raw_parts(first, matrix.width), state)
        };
        for (index, batch) in items.chunks(BATCH).enumerate() {
            let padded;
            let window = match items[..index * BATCH + batch.len()].last_chunk() {
                Some(window) => window,
                None => {
                    padded = array::from_fn(|lane| {
                        batch[(lane + batch.len()).saturating_sub(super::stretch::LANES)]
                    });
                    &padded
                }
            };
            let summary = R::summarize(Stretch {
                items: batch, window, simd
            });
            let start = matrix.start + (index * BATCH) as i64;
            *state = R::merge(*state, R::renumber(summary, |at| start.wrapping_add(at)));
        }
    })
}

/// A few items of one column.
#[derive(Clone, Copy)]
struct Column<T, const N: usize>([T; N]);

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
unsafe fn descend<R: Reducer<T>, T: Copy, const N: usize>(
    states: &mut [R::State],
    matrix: &Matrix,
    row: &mut usize,
    step: i64,
) {
    let (items, pitch) = (matrix.items.cast::<T>(), matrix.pitch);
    while *row + N <= matrix.rows {
        let first = items.wrapping_offset(*row as isize * pitch);
        let start = matrix.start + *row as i64 * step;
        for (column, state) in states.iter_mut().enumerate() {
            // SAFETY: `row + N` rows exist, and each has this column.
            let item = |below| unsafe { *first.offset(below as isize * pitch).add(column) };
            let summary = R::summarize(Column::<T, N>(array::from_fn(item)));
            let position = |at: i64| start.wrapping_add(i64::from(at as i32) * step);
            *state = R::merge(*state, R::renumber(summary, position));
        }
        *row += N;
    }
}

/// Merges each column into its state. Rows are `step` positions apart.
///
/// # Safety
/// The contract of [`Loops`].
unsafe fn wide_columns<R: Reducer<T>, T: Copy>(matrix: &Matrix, step: i64) {
    // SAFETY: there is a state for each column.
    vectorized!(unsafe {
        let states = slice::from_raw_parts_mut(matrix.states.cast(), matrix.width);
        let row = &mut 0;
        descend::<R, T, 8>(states, matrix, row, step);
        descend::<R, T, 3>(states, matrix, row, step);
        descend::<R, T, 1>(states, matrix, row, step);
    })
}

/// # Safety
/// The contract of [`Loops`].
unsafe fn columns<R: Reducer<T>, T: Copy>(matrix: &Matrix) {
    let width = matrix.width;
    // A few narrow rows side by side fill whole vectors.
    let abreast = 8 * 4usize.div_ceil(width);
    let mut rest = Matrix { ..*matrix };
    if width < LANES && matrix.pitch == width as isize && matrix.rows >= 8 * abreast {
        let mut phases = [R::IDENTITY; 8 * LANES];
        let wide = Matrix {
            rows: matrix.rows / abreast,
            width: width * abreast,
            pitch: (width * abreast) as isize,
            states: phases.as_mut_ptr().cast(),
            ..*matrix
        };
        // SAFETY: `wide` is the leading items of `matrix`, and no wider than `phases`.
        unsafe { wide_columns::<R, T>(&wide, abreast as i64) };
        // SAFETY: there is a state for each column.
        let states = unsafe { slice::from_raw_parts_mut(matrix.states.cast(), width) };
        for (phase, summaries) in phases[..wide.width].chunks(width).enumerate() {
            for (state, &summary) in states.iter_mut().zip(summaries) {
                *state = R::merge(
                    *state,
                    R::renumber(summary, |at| at.wrapping_add(phase as i64)),
                );
            }
        }
        let done = wide.rows * abreast;
        rest.items = matrix.items.wrapping_add(done * width * size_of::<T>());
        rest.rows -= done;
        rest.start += done as i64;
    }
    // SAFETY: `rest` is the rows of `matrix` not yet merged.
    unsafe { wide_columns::<R, T>(&rest, 1) }
}
