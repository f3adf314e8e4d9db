//! Folds eight short rows of `f32` at once, so that they share the work of combining their lanes.

use super::fold::Matrix;
use super::stretch::NARROW;
use super::vectors::combined_numbers;
use crate::reduce::Combine;
use fearless_simd::f32x8;
use fearless_simd::prelude::*;

/// The rows that are folded at once.
pub(super) const ROWS: usize = 8;

/// The fold of each row from `first` on, in a tree as deep as a short `Stretch`'s, if no row has a NaN.
/// If one has, some lane of the second result is NaN. So may it be for opposite infinities.
///
/// # Safety
/// Those rows are in the matrix, whose items are `f32`, and at least [`NARROW`] to a row.
#[inline(always)]
pub(super) unsafe fn of_rows<S: Simd>(
    simd: S,
    how: Combine,
    matrix: &Matrix,
    first: usize,
) -> ([f32; ROWS], f32x8<S>) {
    let (width, pitch) = (matrix.width, matrix.pitch);
    let items = matrix
        .items
        .cast::<f32>()
        .wrapping_offset(first as isize * pitch);
    // SAFETY: each vector asked for is within its row.
    let read =
        |row: usize, at: usize| unsafe { *items.offset(row as isize * pitch).add(at).cast() };
    // The last vector goes back over items that the one before has.
    let lanes = f32x8::load_array(simd, [0., 1., 2., 3., 4., 5., 6., 7.]);
    let counted = lanes.simd_ge((width.wrapping_neg() % NARROW) as f32);
    let nothing = f32x8::splat(simd, how.identity());
    let (mut totals, mut sums) = ([nothing; ROWS], [f32x8::splat(simd, 0.0); 4]);
    for (row, total) in totals.iter_mut().enumerate() {
        let items = f32x8::load_array(simd, read(row, width - NARROW));
        // Only a sum minds an item that comes twice.
        *total = if how == Combine::Add {
            counted.select(items, nothing)
        } else {
            items
        };
        sums[row % 4] += items;
    }
    for vector in 0..(width - 1) / NARROW {
        for (row, total) in totals.iter_mut().enumerate() {
            let items = f32x8::load_array(simd, read(row, vector * NARROW));
            *total = combined_numbers(how, *total, items);
            sums[row % 4] += items;
        }
    }
    for count in [4, 2, 1] {
        for pair in 0..count {
            let (a, b) = (totals[2 * pair], totals[2 * pair + 1]);
            totals[pair] = combined_numbers(how, a.unzip_low(b), a.unzip_high(b));
        }
    }
    let witness = if how == Combine::Add {
        totals[0]
    } else {
        (sums[0] + sums[1]) + (sums[2] + sums[3])
    };
    (*totals[0], witness)
}
