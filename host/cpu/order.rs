//! The order in which a reduction combines its items. It follows from the sizes of the reduced and
//! kept dimensions alone, so nothing that is fused with a reduction changes its bits.
//!
//! The items of a result are cut into *parts*, which threads may take, and those into *segments*. A
//! reducer's loop cuts each segment into batches. A part's accumulator takes its batches in order, and
//! the parts are then merged in order. A tile may be any whole number of batches.

use super::extents::{Extents, POINT, grow, inner_first, inner_run, size};
use crate::plan::{DimSet, Step};
use evenkeel_kernels::reduce::BATCH;
use evenkeel_simd::reduce::{BATCH_ROWS, tree::LANES};
use std::ops::Range;

/// The fewest items in a part of a row, and in a part of a column, where each has an accumulator.
const PART_OF_ROW: usize = 16 * BATCH;
const PART_OF_COLUMN: usize = 128;
/// The most tasks in a step, roughly.
pub(super) const TASKS: usize = 128;
/// The most results that a task accumulates.
pub(super) const TASK_RESULTS: usize = 4096;
/// The fewest columns that make good use of vectors.
pub(super) const WIDE: usize = 2 * LANES;

pub(super) struct Order {
    /// Whether vectors lie along the reduced dimensions. Otherwise they lie across `columns`.
    pub by_rows: bool,
    /// The kept dimensions that a tile covers first, in a reduction of columns.
    pub columns: DimSet,
    /// How many accumulators each result has within a part, which take its items in rotation. That
    /// lets a few narrow rows fill whole vectors side by side.
    pub phases: usize,
    /// The least box of items that a tile can take.
    pub unit: Extents,
    pub part: Extents,
    pub segments: Spans,
    pub parts: Spans,
}

/// Ranges of positions along the reduced dimensions: each `period` is cut into ranges of `len`.
#[derive(Clone, Copy)]
pub(super) struct Spans {
    period: usize,
    pub len: usize,
}

impl Spans {
    /// Those of boxes that are whole along their inner dimensions, up to one that they cut.
    fn of(step: &Step, extents: &Extents) -> Self {
        let cut = inner_first(step.reduced).find(|&dim| extents[dim] < step.dims[dim]);
        Self {
            period: size(&step.dims, step.reduced & !0 << cut.unwrap_or(0)),
            len: size(extents, step.reduced),
        }
    }

    /// The range that has a position.
    pub fn around(self, at: usize) -> Range<usize> {
        let within = at % self.period;
        let start = at - within % self.len;
        start..(start + self.len).min(at - within + self.period)
    }
}

impl Order {
    /// A step with only exact reductions can ask for any number of `tasks`.
    pub fn new(step: &Step, tasks: Option<usize>) -> Self {
        let (all, kept, reduced, dims) = (step.all(), step.kept(), step.reduced, &step.dims[..]);
        let by_rows = reduced == 0 || kept == 0 || size(dims, inner_run(reduced, all)) >= LANES;
        let columns = match inner_run(kept, all) {
            _ if by_rows => 0,
            0 => kept,
            run => run,
        };
        let (items, width) = (size(dims, reduced), size(dims, columns));
        let phases = match items / BATCH_ROWS {
            batches @ 8.. if !by_rows && width < WIDE => {
                1 << batches.min(8 * WIDE / width).min(WIDE).ilog2()
            }
            _ => 1,
        };

        // A long innermost dimension is a segment. Short ones are joined, up to about a batch.
        let batch = if by_rows { BATCH } else { BATCH_ROWS * phases };
        let (mut unit, mut segment) = (POINT, POINT);
        match inner_first(reduced).next() {
            Some(dim) if dims[dim] >= batch || reduced == 1 << dim => {
                (unit[dim], segment[dim]) = (batch.min(dims[dim]), dims[dim]);
            }
            _ => {
                grow(&mut unit, dims, reduced, batch);
                segment = unit;
            }
        }

        let most = match by_rows {
            true => items / PART_OF_ROW,
            false => (items - 1) / PART_OF_COLUMN,
        };
        let mut part = unit;
        match part_count(step, most, width, tasks) {
            1 => inner_first(reduced).for_each(|dim| part[dim] = dims[dim]),
            parts => {
                let units = items.div_ceil(parts).div_ceil(size(&unit, reduced));
                grow(&mut part, dims, reduced, units);
            }
        }
        Self {
            by_rows,
            columns,
            phases,
            segments: Spans::of(step, &segment),
            parts: Spans::of(step, &part),
            unit,
            part,
        }
    }
}

/// How many parts to cut each result's items into, if a task takes up to `width` results at once.
fn part_count(step: &Step, most: usize, width: usize, tasks: Option<usize>) -> usize {
    if most < 2 {
        return 1;
    }
    // Each task costs a trip between cores, so their number grows more slowly than the work.
    let doublings = (size(&step.dims, step.all()) / PART_OF_ROW).max(1).ilog2();
    let tasks = tasks.unwrap_or(TASKS.min(1 << doublings.min(doublings / 2 + 1)));
    let independent = size(&step.dims, step.kept()).div_ceil(width.min(TASK_RESULTS));
    // A power of two of them shares out evenly.
    1 << tasks.div_ceil(independent).min(most).ilog2()
}
