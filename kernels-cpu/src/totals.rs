//! Folds eight short rows of `f32` at once, so that they share the work of combining their lanes.

use crate::fold::Matrix;
use crate::stretch::NARROW;
use crate::vectors::{combined_numbers, from_fn};
use evenkeel_kernels::reduce::Combine;
use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f32x16};

/// The rows that are folded at once.
pub(crate) const ROWS: usize = 8;

/// The fold of each row from `first` on, in a tree as deep as a short `Stretch`'s, and whether no row
/// has a NaN. If one has, the folds mean nothing. Opposite infinities may count as one.
///
/// # Safety
/// Those rows are in the matrix, whose items are `f32`, and at least `W` to a row. That is
/// [`NARROW`] or twice as many.
#[inline(always)]
pub(crate) unsafe fn of_rows<S: Simd, const W: usize>(
    simd: S,
    how: Combine,
    matrix: &Matrix,
    first: usize,
) -> ([f32; ROWS], bool) {
    // SAFETY: the caller's promise, and each vector has `W` lanes.
    unsafe {
        if const { W == NARROW } {
            by_vectors::<S, f32x8<S>, W>(simd, how, matrix, first)
        } else {
            by_vectors::<S, f32x16<S>, W>(simd, how, matrix, first)
        }
    }
}

/// # Safety
/// As for [`of_rows`], and `V` has `W` lanes.
#[inline(always)]
unsafe fn by_vectors<S: Simd, V: SimdFloat<S, Element = f32>, const W: usize>(
    simd: S,
    how: Combine,
    matrix: &Matrix,
    first: usize,
) -> ([f32; ROWS], bool) {
    let (width, pitch) = (matrix.width, matrix.pitch);
    let items = matrix
        .items
        .cast::<f32>()
        .wrapping_offset(first as isize * pitch);
    macro_rules! read {
        ($row:expr, $at:expr) => {
            // SAFETY: each vector asked for is within its row.
            V::load_array(simd, unsafe {
                items
                    .offset($row as isize * pitch)
                    .add($at)
                    .cast::<V::Array>()
                    .read()
            })
        };
    }
    // SAFETY: the caller's promise.
    let lanes = unsafe { from_fn::<S, V, f32, W>(simd, |lane| lane as f32) };
    // The last vector goes back over items that the one before has.
    let counted = lanes.simd_ge(V::splat(simd, (width.wrapping_neg() % W) as f32));
    let nothing = V::splat(simd, how.identity());
    let (mut totals, mut sums) = ([nothing; ROWS], [V::splat(simd, 0.0); 4]);
    for (row, total) in totals.iter_mut().enumerate() {
        let items = read!(row, width - W);
        // Only a sum minds an item that comes twice.
        *total = if how == Combine::Add {
            counted.select(items, nothing)
        } else {
            items
        };
        sums[row % 4] = if row < 4 {
            items
        } else {
            sums[row % 4] + items
        };
    }
    for vector in 0..(width - 1) / W {
        for (row, total) in totals.iter_mut().enumerate() {
            let items = read!(row, vector * W);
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
    let mut total = totals[0];
    if W > ROWS {
        total = combined_numbers(how, total.unzip_low(total), total.unzip_high(total));
    }
    let witness = if how == Combine::Add {
        total
    } else {
        (sums[0] + sums[1]) + (sums[2] + sums[3])
    };
    let totals = core::array::from_fn(|row| total.as_slice()[row]);
    (totals, witness.simd_eq(witness).all_true())
}
