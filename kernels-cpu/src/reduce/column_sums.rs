//! Sums each column of `f32`. A batch is summed in `f32`, which fills whole vectors with items, and
//! again in `f64` only for a column whose sum is then not finite.

#[cfg(doc)]
use super::Loops;
use super::tree::LANES;
use super::vectors::from_fn;
use super::{BATCH_ROWS, Matrix};
use core::ops::Add;
use fearless_simd::{f32x16, f64x8, prelude::*};

/// The accumulators of a strip: a vector's worth of adjacent columns.
type Sums = [[f64; LANES / 2]; 2];

/// # Safety
/// The contract of [`Loops`], for a sum of `f32`.
pub(super) unsafe fn columns(matrix: &Matrix) {
    if matrix.width < LANES {
        // SAFETY: the caller guarantees that the matrix is valid.
        return unsafe { narrow(matrix) };
    }
    let (matrix, last) = (*matrix, matrix.width - LANES);
    vectorized!(simd => for row in (0..matrix.rows).step_by(BATCH_ROWS) {
        let (height, fresh) = (BATCH_ROWS.min(matrix.rows - row), matrix.fresh && row == 0);
        let items = matrix.items.cast::<f32>().wrapping_offset(row as isize * matrix.pitch);
        let sums = |column| matrix.accumulators.cast::<f64>().wrapping_add(column).cast::<Sums>();
        macro_rules! added {
            ($column:expr) => {{
                let before = if fresh { Sums::default() } else { *sums($column) };
                added(simd, before, items.add($column), matrix.pitch, height)
            }};
        }
        // SAFETY: each strip ends within the matrix, and its accumulators are initialised unless fresh.
        unsafe {
            // The last strip overlaps the one before, so it reads their accumulators first.
            let (before, mut column) = (if fresh { Sums::default() } else { *sums(last) }, 0);
            while column < last {
                sums(column).write(added!(column));
                column += LANES;
            }
            sums(last).write(added(simd, before, items.add(last), matrix.pitch, height));
        }
    })
}

/// [`columns`] on copies that are padded to a whole strip.
///
/// # Safety
/// As for [`columns`], with fewer than [`LANES`] columns.
unsafe fn narrow(matrix: &Matrix) {
    let (mut items, mut sums) = ([[0f32; LANES]; BATCH_ROWS], [0f64; LANES]);
    let (accumulators, width) = (matrix.accumulators.cast::<f64>(), matrix.width);
    // SAFETY: each copy is one row of the matrix or its accumulators, and fits the padded array.
    unsafe {
        if !matrix.fresh {
            accumulators.copy_to_nonoverlapping(sums.as_mut_ptr(), width);
        }
        for first in (0..matrix.rows).step_by(BATCH_ROWS) {
            for (row, padded) in (first..matrix.rows).zip(&mut items) {
                let row = (matrix.items.cast::<f32>()).offset(row as isize * matrix.pitch);
                row.copy_to_nonoverlapping(padded.as_mut_ptr(), width);
            }
            columns(&Matrix {
                items: items.as_ptr().cast(),
                rows: BATCH_ROWS.min(matrix.rows - first),
                width: LANES,
                pitch: LANES as isize,
                accumulators: sums.as_mut_ptr().cast(),
                fresh: false,
                ..*matrix
            });
        }
        accumulators.copy_from_nonoverlapping(sums.as_ptr(), width);
    }
}

/// The sum of a batch of rows.
#[cfg_attr(optimized, inline(always))]
fn sum<V: Add<Output = V>>(height: usize, row: impl Fn(isize) -> V) -> V {
    if height == BATCH_ROWS {
        return ((row(0) + row(1)) + (row(2) + row(3))) + ((row(4) + row(5)) + (row(6) + row(7)));
    }
    let mut sum = row(0);
    for below in 1..height as isize {
        sum = sum + row(below);
    }
    sum
}

#[cfg_attr(optimized, inline(always))]
fn widened<S: Simd>(simd: S, items: &[f32; LANES], half: usize) -> f64x8<S> {
    from_fn::<S, _, f64, { LANES / 2 }>(
        simd,
        #[cfg_attr(optimized, inline(always))]
        |lane| items[half * LANES / 2 + lane].into(),
    )
}

/// A strip's sums, with a batch added.
///
/// # Safety
/// There are `height` rows of [`LANES`] initialised items, `pitch` apart.
#[cfg_attr(optimized, inline(always))]
unsafe fn added<S: Simd>(
    simd: S,
    before: Sums,
    items: *const f32,
    pitch: isize,
    height: usize,
) -> Sums {
    // SAFETY: `sum` asks only for rows below `height`.
    let row = |below: isize| unsafe { &*items.offset(below * pitch).cast::<[f32; LANES]>() };
    let narrow = sum(
        height,
        #[cfg_attr(optimized, inline(always))]
        |below| f32x16::load_array_ref(simd, row(below)),
    );
    let is_valid = narrow.abs().simd_lt(f32::INFINITY).all_true();
    macro_rules! half {
        ($half:literal) => {{
            let mut batch = widened(simd, &narrow, $half);
            if !is_valid {
                core::hint::cold_path();
                let wide = sum(
                    height,
                    #[cfg_attr(optimized, inline(always))]
                    |below| widened(simd, row(below), $half),
                );
                batch = batch.abs().simd_lt(f64::INFINITY).select(batch, wide);
            }
            *(f64x8::load_array(simd, before[$half]) + batch)
        }};
    }
    [half!(0), half!(1)]
}
