//! Runs a reducer's loops over a tile, in the step's [`Order`](super::order::Order).

use super::jit::Code;
use super::order::Spans;
use super::program::Cursor;
use evenkeel_kernels::reduce::{Reducer, Sum};
use evenkeel_simd::map::{Operands, PLACES};
use evenkeel_simd::reduce::{Loops, Matrix};
use std::mem::MaybeUninit;

/// A reducer's loops, and the parts of their [`Matrix`] that are the same for each tile.
#[derive(Clone, Copy)]
pub(super) struct Reduction {
    pub loops: &'static Loops,
    pub by_rows: bool,
    /// The results in a tile, and its items for each.
    pub results: usize,
    pub items: usize,
    pub pitch: isize,
    pub prefetch: usize,
}

impl Reduction {
    /// The tile's own accumulators, among the task's.
    #[inline(always)]
    fn own(&self, accumulators: *mut u8, cursor: &Cursor) -> *mut u8 {
        accumulators.wrapping_add(cursor.result * self.loops.accumulator_size)
    }

    /// The whole tile.
    #[inline(always)]
    fn matrix(&self, accumulators: *mut u8, items: *const u8, cursor: &Cursor) -> Matrix {
        let (rows, width) = match self.by_rows {
            true => (self.results, self.items),
            false => (self.items, self.results),
        };
        Matrix {
            items,
            rows,
            width,
            pitch: self.pitch,
            start: cursor.item as i64,
            step: 1,
            accumulators: self.own(accumulators, cursor),
            fresh: cursor.item == cursor.first_item,
            prefetch: self.prefetch,
        }
    }

    #[inline(always)]
    fn reduce(&self) -> unsafe fn(&Matrix) {
        match self.by_rows {
            true => self.loops.rows,
            false => self.loops.columns,
        }
    }

    /// Reduces a tile that is within one segment and one part, and has one phase.
    ///
    /// # Safety
    /// `items` is the tile's. `accumulators` is the task's, which has taken every earlier tile.
    #[inline(always)]
    pub unsafe fn run(&self, accumulators: *mut u8, items: *const u8, cursor: &Cursor) {
        // SAFETY: the items are valid, and the accumulators are initialised unless these are their first.
        unsafe { self.reduce()(&self.matrix(accumulators, items, cursor)) }
    }
}

/// A reduction whose tile has several segments, parts or phases.
pub(super) struct Segmented {
    pub reduction: Reduction,
    pub item_size: usize,
    pub phases: usize,
    pub segments: Spans,
    pub parts: Spans,
}

impl Segmented {
    /// # Safety
    /// As for [`Reduction::run`]. `partials` has room for an accumulator for each phase of each of
    /// the tile's results, and holds what the last tile left if this one continues its part. With
    /// several phases, the rows of items have no gaps.
    pub unsafe fn run(
        &self,
        accumulators: *mut u8,
        items: *const u8,
        partials: *mut u8,
        cursor: &Cursor,
    ) {
        let Reduction { loops, results, .. } = self.reduction;
        let tile = self.reduction.matrix(accumulators, items, cursor);
        let stride = self.item_size as isize
            * if self.reduction.by_rows {
                1
            } else {
                tile.pitch
            };
        let (mut at, tile_end) = (cursor.item, cursor.item + self.reduction.items);
        while at < tile_end {
            let part = self.parts.around(at);
            let end = self.segments.around(at).end.min(part.end).min(tile_end);
            let is_first = part.start == cursor.first_item;
            let is_direct = is_first && self.phases == 1;
            let segment = Matrix {
                items: items.wrapping_offset((at - cursor.item) as isize * stride),
                start: at as i64,
                accumulators: if is_direct {
                    tile.accumulators
                } else {
                    partials
                },
                fresh: at == part.start,
                ..tile
            };
            // SAFETY: the segment is within the tile. Its accumulators have room for every phase, and
            // the part's first segment initialised them, as the task's first part did the tile's.
            unsafe {
                self.reduce_segment(segment, end - at);
                if end == part.end && !is_direct {
                    self.join_phases(partials);
                    let bytes = results * loops.accumulator_size;
                    match is_first {
                        true => partials.copy_to_nonoverlapping(tile.accumulators, bytes),
                        false => (loops.merge)(partials, tile.accumulators, results, 0),
                    }
                }
            }
            at = end;
        }
    }

    /// Reduces the first `len` items of each result in a matrix.
    ///
    /// # Safety
    /// The matrix has that many, and an accumulator for each phase of each result.
    unsafe fn reduce_segment(&self, mut matrix: Matrix, len: usize) {
        let (reduce, loops, phases) = (self.reduction.reduce(), self.reduction.loops, self.phases);
        // SAFETY: each matrix covers some of those items. Rows side by side are contiguous.
        unsafe {
            if self.reduction.by_rows {
                return reduce(&Matrix {
                    width: len,
                    ..matrix
                });
            }
            if phases == 1 {
                return reduce(&Matrix {
                    rows: len,
                    ..matrix
                });
            }
            let (results, width) = (matrix.width, matrix.width * phases);
            if std::mem::take(&mut matrix.fresh) {
                (loops.reset)(matrix.accumulators, width);
            }
            let (rows, rest) = (len / phases, len % phases);
            (matrix.pitch, matrix.step) = (width as isize, phases as i64);
            if rows > 0 {
                reduce(&Matrix {
                    rows,
                    width,
                    ..matrix
                });
            }
            if rest > 0 {
                reduce(&Matrix {
                    items: matrix.items.add(rows * width * self.item_size),
                    rows: 1,
                    width: rest * results,
                    start: matrix.start + (rows * phases) as i64,
                    ..matrix
                });
            }
        }
    }

    /// Merges every phase into the first, halves first.
    ///
    /// # Safety
    /// `partials` has an initialised accumulator for each phase of each result.
    unsafe fn join_phases(&self, partials: *mut u8) {
        let Reduction { loops, results, .. } = self.reduction;
        for phases in (0..self.phases.ilog2()).rev().map(|level| 1 << level) {
            let count = phases * results;
            let later = partials.wrapping_add(count * loops.accumulator_size);
            // SAFETY: those are the two halves of the phases that are left.
            unsafe { (loops.merge)(later, partials, count, phases as i64) };
        }
    }
}

/// A generated loop that sums its own `f32` results. Each of its rows is a batch of the reduction.
pub(super) struct Summing {
    pub code: Code,
    /// Stores the results for the slow path, if `code` does not.
    pub storing: Option<Code>,
    /// It has one result, or one for each of the loop's rows.
    pub reduction: Reduction,
}

impl Summing {
    /// The most rows that the loop has.
    pub const ROWS: usize = 64;
    /// Which of the loop's places has the accumulators.
    pub const ACCUMULATORS: usize = PLACES - 1;

    /// # Safety
    /// As for [`Code::run`] and [`Reduction::run`].
    pub unsafe fn run(&self, operands: &Operands, cursor: &Cursor) {
        let (bases, mut sums) = (cursor.bases(), [MaybeUninit::<f32>::uninit(); Self::ROWS]);
        // SAFETY: the loop writes a sum for each of its rows, which `sums` has room for. The
        // accumulators are `f64`, and are initialised unless these are their first items.
        unsafe {
            (self.code).run_summing(operands, bases, sums.as_mut_ptr().cast());
            // One by one: a wider load would stall on store forwarding.
            let sum = |row: usize| sums.as_ptr().add(row).cast::<f32>().read_volatile();
            let accumulators = operands.places[Self::ACCUMULATORS].address(bases);
            if !(0..operands.rows).all(|row| sum(row).is_finite()) {
                (self.storing.iter()).for_each(|code| code.run(operands, bases));
                let items = operands.places[0].address(bases);
                return self.reduction.run(accumulators, items, cursor);
            }
            let totals = self.reduction.own(accumulators, cursor).cast::<f64>();
            let fresh = cursor.item == cursor.first_item;
            let before = |result: usize| if fresh { 0.0 } else { *totals.add(result) };
            let add = |total: f64, row: usize| <Sum as Reducer<f32>>::merge(total, sum(row).into());
            match self.reduction.results {
                1 => totals.write((0..operands.rows).fold(before(0), add)),
                rows => (0..rows).for_each(|row| totals.add(row).write(add(before(row), row))),
            }
        }
    }
}
