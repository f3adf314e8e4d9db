//! Reduces eight short rows of `f32` at once, so that they share the work of combining their lanes.
//! A short row is all rest and no blocks, and has the bits that a [`Tree`] gives it alone.

use super::Matrix;
use super::columns::Column;
use super::tree::{BLOCK, LANES};
use super::vectors::{combined_numbers, from_fn};
#[cfg(doc)]
use super::{Loops, tree::Tree};
use core::mem::transmute_copy;
use evenkeel_kernels::reduce::{Combine, Reducer, Term};
use fearless_simd::f32x16;
use fearless_simd::prelude::*;

/// The most items in a short row.
pub const SHORT_ROW: usize = BLOCK * LANES;
/// The rows that are reduced at once.
const ROWS: usize = 8;

pub(super) fn fits(matrix: &Matrix) -> bool {
    matrix.fresh && matrix.rows >= ROWS && (LANES..=SHORT_ROW).contains(&matrix.width)
}

/// Reduces each row, and returns whether that is valid for all of them.
///
/// # Safety
/// The contract of [`Loops`], for a matrix that [`fits`]. `T` is `f32`.
#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn rows<R: Reducer<T>, T: Term>(matrix: &Matrix, simd: impl Simd) -> bool {
    let Some(how) = R::COMBINES else { return false };
    let mut all_valid = true;
    for first in (0..matrix.rows).step_by(ROWS) {
        // The last group overlaps the one before.
        let first = first.min(matrix.rows - ROWS);
        // SAFETY: the matrix has these rows and their accumulators, and `T` is `f32`.
        unsafe {
            let (totals, is_valid) = totals(simd, how, matrix, first);
            all_valid &= is_valid;
            let accumulators = matrix.accumulators.cast::<R::State>().add(first);
            for row in 0..ROWS {
                let total = Column([transmute_copy::<f32, T>(&totals[row])]);
                accumulators.add(row).write(R::summarize(total));
            }
        }
    }
    all_valid
}

/// A vector whose first lanes are the totals of the rows from `first` on, and whether those are
/// valid: finite if they are sums, and otherwise not zero and from rows with no NaN.
///
/// # Safety
/// The matrix [`fits`], its items are `f32`, and it has those rows.
#[cfg_attr(optimized, inline(always))]
unsafe fn totals<S: Simd>(
    simd: S,
    how: Combine,
    matrix: &Matrix,
    first: usize,
) -> (f32x16<S>, bool) {
    let &Matrix { width, pitch, .. } = matrix;
    let items = (matrix.items.cast::<f32>()).wrapping_offset(first as isize * pitch);
    let identity = match how {
        Combine::Add => 0.0,
        Combine::Max | Combine::NanMax => f32::NEG_INFINITY,
        Combine::Min | Combine::NanMin => f32::INFINITY,
    };
    let (zero, identity) = (f32x16::splat(simd, 0.0), f32x16::splat(simd, identity));
    let (mut totals, mut nan_checks) = ([identity; ROWS], [zero; 4]);
    macro_rules! push {
        ($at:expr, $vector:ident => $kept:expr) => {
            for row in 0..ROWS {
                // SAFETY: the matrix has this row, and the vector ends within it.
                let $vector = unsafe { *items.offset(row as isize * pitch).add($at).cast() };
                let $vector = f32x16::load_array(simd, $vector);
                totals[row] = combined_numbers(how, totals[row], $kept);
                nan_checks[row % 4] += $vector;
            }
        };
    }
    for whole in 0..(width - 1) / LANES {
        push!(whole * LANES, vector => vector);
    }
    let numbers = from_fn::<S, f32x16<S>, f32, LANES>(simd, |lane| lane as f32);
    let is_new = numbers.simd_ge((width.wrapping_neg() % LANES) as f32);
    // Only a sum minds an item that comes twice.
    push!(width - LANES, vector => match how {
        Combine::Add => is_new.select(vector, zero),
        _ => vector,
    });
    // Each round halves every row's lanes, and interleaves the rows of two vectors.
    for count in [4, 2, 1] {
        for row in 0..count {
            let (a, b) = (totals[row], totals[row + count]);
            totals[row] = combined_numbers(how, a.zip_low(b), a.zip_high(b));
        }
    }
    let total = combined_numbers(how, totals[0], totals[0].rotate_elements_left::<ROWS>());
    let is_valid = if how == Combine::Add {
        total.abs().simd_lt(f32::INFINITY)
    } else {
        let nan_check = (nan_checks[0] + nan_checks[1]) + (nan_checks[2] + nan_checks[3]);
        nan_check.simd_eq(nan_check) & !total.simd_eq(zero)
    };
    (total, is_valid.all_true())
}
