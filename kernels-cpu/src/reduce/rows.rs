//! The loop that reduces each row.

#[cfg(doc)]
use super::Loops;
use super::batch::Batch;
use super::tree::LANES;
use super::{Matrix, is_f32, short_rows};
use core::mem::MaybeUninit;
use core::slice;
use evenkeel_kernels::reduce::{Reducer, Term};

/// `B` items are a batch.
///
/// # Safety
/// The contract of [`Loops`].
pub(super) unsafe fn rows<R: Reducer<T>, T: Term, const B: usize>(matrix: &Matrix) {
    // SAFETY: the caller guarantees the contract of `Loops`; `short_rows` gets only a matrix of `f32`
    // that fits it; and `each_batch` passes what `Batch::new` requires.
    unsafe {
        // The `if const` spares the compiler a loop.
        #[allow(clippy::collapsible_if)]
        if const { R::COMBINES.is_some() && is_f32::<T>() } {
            if short_rows::fits(matrix)
                && vectorized!(simd => short_rows::rows::<R, T>(matrix, simd), else false)
            {
                return;
            }
        }
        vectorized!(
            simd => each_batch::<R, T, B>(matrix, #[cfg_attr(optimized, inline(always))] |padded, len| {
                let batch = Batch::new(padded, len, matrix.prefetch, simd);
                if const { R::HAS_FAST_PATH } {
                    match R::fast_path(batch) {
                        Some(state) => state,
                        None => slow_path::<R, T>(padded, len),
                    }
                } else {
                    R::summarize(batch)
                }
            }),
            else each_batch::<R, T, B>(matrix, |padded, len| {
                let batch = super::scalar::Row(&padded[padded.len() - len..]);
                R::fast_path(batch).unwrap_or_else(|| R::summarize(batch))
            })
        )
    }
}

/// Merges `reduce(padded, len)` for each batch, which is the last `len` of at least [`LANES`] items.
///
/// # Safety
/// The contract of [`Loops`].
#[cfg_attr(optimized, inline(always))]
unsafe fn each_batch<R: Reducer<T>, T: Term, const B: usize>(
    matrix: &Matrix,
    reduce: impl Fn(&[T], usize) -> R::State,
) {
    let &Matrix {
        rows,
        width,
        pitch,
        start,
        fresh,
        ..
    } = matrix;
    let mut buffer = MaybeUninit::uninit();
    for row in 0..rows {
        // SAFETY: the caller guarantees that the matrix has this row and its accumulator, which is
        // initialised unless fresh. Each `end` is within the row, or within its padded copy.
        unsafe {
            let first = matrix.items.cast::<T>().offset(row as isize * pitch);
            let accumulator = matrix.accumulators.cast::<R::State>().add(row);
            let mut items = slice::from_raw_parts(first, width);
            if width < LANES {
                items = padded(items, &mut buffer);
            }
            let (mut total, mut done) = (if fresh { R::IDENTITY } else { *accumulator }, 0);
            loop {
                let len = B.min(width - done);
                let end = items.len() - (width - done - len);
                let state = reduce(items.get_unchecked(..end), len);
                let state = R::renumber(state, |at| (start + done as i64).wrapping_add(at));
                total = match fresh && done == 0 {
                    true => state,
                    false => R::merge(total, state),
                };
                done += len;
                if done == width {
                    break accumulator.write(total);
                }
            }
        }
    }
}

/// A row that is shorter than a vector, after enough other items to fill one.
#[inline(never)]
fn padded<'a, T: Term>(items: &[T], buffer: &'a mut MaybeUninit<[T; LANES]>) -> &'a [T] {
    let padded = buffer.write([T::EMPTY_SUM; LANES]);
    padded[LANES - items.len()..].copy_from_slice(items);
    padded
}

/// Reduces a batch for which the fast path is not valid.
///
/// # Safety
/// As for [`Batch::new`].
#[cold]
unsafe fn slow_path<R: Reducer<T>, T: Term>(padded: &[T], len: usize) -> R::State {
    vectorized!(
        // SAFETY: the caller guarantees that `padded` holds the batch and a whole vector.
        simd => R::summarize(unsafe { Batch::new(padded, len, 0, simd) }),
        else unreachable!("the baseline level has its own slow path")
    )
}
