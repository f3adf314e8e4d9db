//! The loop that reduces each column. Adjacent columns share the lanes of a vector.

#[cfg(doc)]
use super::Loops;
use super::{Matrix, reset};
use core::slice;
use evenkeel_kernels::reduce::{Combine, Items, Reducer, Term};

/// The rows in a whole batch of a column.
pub const BATCH_ROWS: usize = 8;

/// A batch of one column.
#[derive(Clone, Copy)]
pub(super) struct Column<T, const N: usize>(pub [T; N]);

impl<T: Copy, const N: usize> Items<T> for Column<T, N> {
    const LOCKSTEP: bool = true;

    #[cfg_attr(optimized, inline(always))]
    fn fold<A: Term>(self, how: Combine, term: impl Fn(T, i32) -> A) -> A {
        let mut total = term(self.0[0], 0);
        // Written out: the loop over columns vectorises only if it is the innermost.
        macro_rules! items {
            ($($row:literal)*) => {$(
                if const { $row < N } {
                    total = how.apply(total, term(self.0[$row % N], $row));
                }
            )*};
        }
        items!(1 2 3 4 5 6 7);
        total
    }
}

/// The rows in the next batch, when so many are `left`. Each height is a loop to compile, and only
/// the merges of floats are costly enough to be worth a third.
const fn height<T: Term>(left: usize) -> usize {
    match left {
        BATCH_ROWS.. => BATCH_ROWS,
        3.. if T::IS_FLOAT => 3,
        _ => 1,
    }
}

/// # Safety
/// The contract of [`Loops`].
pub(super) unsafe fn columns<R: Reducer<T>, T: Term>(matrix: &Matrix) {
    // SAFETY: the caller guarantees an accumulator for each column, initialised unless fresh. Each
    // batch ends within the matrix.
    unsafe {
        if matrix.fresh {
            reset::<R, T>(matrix.accumulators, matrix.width);
        }
        let accumulators = slice::from_raw_parts_mut(matrix.accumulators.cast(), matrix.width);
        let mut row = 0;
        vectorized!(
            while row < matrix.rows {
                let height = height::<T>(matrix.rows - row);
                match height {
                    BATCH_ROWS => merge_batch::<R, T, BATCH_ROWS>(accumulators, matrix, row),
                    3 if const { T::IS_FLOAT } => merge_batch::<R, T, 3>(accumulators, matrix, row),
                    _ => merge_batch::<R, T, 1>(accumulators, matrix, row),
                }
                row += height;
            },
            else while row < matrix.rows {
                let mut items = [T::EMPTY_SUM; BATCH_ROWS];
                let items = &mut items[..height::<T>(matrix.rows - row)];
                for (column, accumulator) in accumulators.iter_mut().enumerate() {
                    read_column(matrix, row, column, items);
                    let state = R::summarize(super::scalar::Column(items));
                    *accumulator = merged::<R, T>(*accumulator, state, matrix, row);
                }
                row += items.len();
            }
        )
    }
}

/// Merges the accumulator of a batch that starts at a row.
#[cfg_attr(optimized, inline(always))]
fn merged<R: Reducer<T>, T>(
    total: R::State,
    state: R::State,
    matrix: &Matrix,
    row: usize,
) -> R::State {
    let (start, step) = (matrix.start + row as i64 * matrix.step, matrix.step as i32);
    let position = |at: i64| start.wrapping_add((at as i32).wrapping_mul(step).into());
    R::merge(total, R::renumber(state, position))
}

/// # Safety
/// The matrix is valid, and has `N` rows from `row` on and a column for each accumulator.
#[cfg_attr(optimized, inline(always))]
unsafe fn merge_batch<R: Reducer<T>, T: Term, const N: usize>(
    accumulators: &mut [R::State],
    matrix: &Matrix,
    row: usize,
) {
    let matrix = &{ *matrix };
    let first = (matrix.items.cast::<T>()).wrapping_offset(row as isize * matrix.pitch);
    for (column, accumulator) in accumulators.iter_mut().enumerate() {
        let mut items = [T::EMPTY_SUM; N];
        macro_rules! read {
            ($($below:literal)*) => {$(
                if const { $below < N } {
                    // SAFETY: the caller guarantees that the matrix has this row and column.
                    items[$below % N] = unsafe { *first.offset($below * matrix.pitch).add(column) };
                }
            )*};
        }
        read!(0 1 2 3 4 5 6 7);
        let state = R::summarize(Column(items));
        *accumulator = merged::<R, T>(*accumulator, state, matrix, row);
    }
}

/// # Safety
/// The matrix is valid, and has that column and a row for each of `items` from `row` on.
#[cfg(target_arch = "x86_64")]
#[inline(never)]
unsafe fn read_column<T: Copy>(matrix: &Matrix, row: usize, column: usize, items: &mut [T]) {
    for (row, item) in (row as isize..).zip(items) {
        // SAFETY: the caller guarantees that the matrix has this row and column.
        *item = unsafe { *(matrix.items.cast::<T>().offset(row * matrix.pitch)).add(column) };
    }
}
