//! Cuts a step into tasks, for threads, and those into tiles, for the cache.
//!
//! A reduction's cuts depend on the step alone, so neither the threads nor the processor change its bits.

use super::compile::{fits_one_loop, is_absorbed, stores_directly, walks_squares};
use super::jit;
use crate::plan::{Access, Action, DimSet, Instruction, Step};
use evenkeel_ir::Fold;
use evenkeel_ir::{DType, Function};
use evenkeel_kernels::reduce::BATCH;
use evenkeel_simd::fold::LANES;

/// The bytes of a tile's widest value.
const TILE_BYTES: usize = 4096;
/// The same when one loop does all the work, and nothing need stay in the cache. If a task has
/// more, a tile grows as far as the second size, or for a fold, the third.
const LONE_TILE_BYTES: [usize; 3] = [64 << 10, 256 << 10, 4 << 20];
/// The same when the results bypass the cache, as short rows of them wait in scratch.
const STREAMED_TILE_BYTES: usize = 128 << 10;
/// The fewest elements in a row that a cheap loop takes in a turn of its own.
pub(super) const SHORTEST_ROW: usize = 16;
/// A task's elements times their cost: enough to be worth handing to a thread.
const TASK_WORK: usize = 3 << 16;
/// Tasks grow so that there are about this many at most.
const TASKS: usize = 128;
/// An operand of this many bytes is likely not in the last cache, and one of this many not in L2.
const FETCHED_BYTES: usize = 8 << 20;
const FAR_BYTES: usize = 1 << 20;
/// The rows that a column reduction takes at a time.
const COLUMN_ROWS: usize = 8;
/// The most results that a task accumulates.
const TASK_RESULTS: usize = 4096;
/// The fewest items of each of them that it takes, so that partial results stay few.
const TASK_ITEMS: usize = 128;
/// The tiles that share a costly broadcast operand.
const SHARING: usize = 64;
/// The rows of a transposed operand that a task copies into the cache at once, if the operand is
/// likely in the last cache and if not: memory wants longer reads.
const STAGED_ROWS: [usize; 2] = [32, 128];
/// The elements of a transposed operand that is likely not.
const LONG_READS: usize = 1 << 21;

pub(super) struct Tiling {
    /// The dimensions of a tile's values, outermost first.
    pub layout: Vec<usize>,
    /// Whether the reduced dimensions come last in `layout`. Otherwise they come first.
    pub by_rows: bool,
    /// The dimensions in the order that a task loops over them.
    pub order: Vec<usize>,
    pub tile: Vec<usize>,
    /// Along each dimension, a multiple of `tile` or the whole.
    pub task: Vec<usize>,
    /// The accesses that each task first transposes, and the dimension they are contiguous along.
    pub staged: Vec<(usize, usize)>,
    /// Whether those copies have gaps between their rows.
    pub pads_rows: bool,
    /// The accesses that are read in order from beyond L2, and whether from beyond the last cache.
    pub fetched: Vec<(usize, bool)>,
}

/// Multiplies a box's extents along `dims`, innermost first, until it has grown about `factor` times.
fn grow(step: &Step, extents: &mut [usize], dims: DimSet, mut factor: usize) {
    for dim in step.each(dims).rev() {
        let needed = step.dims[dim].div_ceil(extents[dim]);
        if needed > factor + factor / 4 {
            // Parts of equal size share out evenly, but a tile's size stays round.
            let even = needed.div_ceil(needed.div_ceil(factor.max(1)));
            let times = if extents[dim] == 1 && factor >= COLUMN_ROWS {
                factor / COLUMN_ROWS * COLUMN_ROWS
            } else {
                even
            };
            extents[dim] *= times;
            return;
        }
        extents[dim] = step.dims[dim];
        factor /= needed;
    }
}

fn size(step: &Step, extents: &[usize], dims: DimSet) -> usize {
    step.each(dims).map(|dim| extents[dim]).product()
}

/// The innermost dimensions, as far as they are all in `dims`.
fn inner_run(step: &Step, dims: DimSet) -> DimSet {
    step.each(step.all())
        .rev()
        .take_while(|dim| dims >> dim & 1 == 1)
        .fold(0, |set, dim| set | 1 << dim)
}

fn fetched(step: &Step) -> Vec<(usize, bool)> {
    let load = |instruction: &Instruction| match instruction.action {
        Action::Load(access) if step.is_flat(&step.accesses[access], step.all()) => {
            let bytes = step
                .size(step.all())
                .saturating_mul(instruction.dtype.size());
            (bytes >= FAR_BYTES).then_some((access, bytes >= FETCHED_BYTES))
        }
        _ => None,
    };
    step.code.iter().filter_map(load).collect()
}

/// About how many elements a task should have. Each task costs a trip between cores, so their
/// number grows more slowly than the work; and a power of two of them shares out evenly.
fn task_elements(step: &Step) -> usize {
    let each_point = (step.code.iter())
        .filter(|i| i.varies == step.all() || matches!(i.action, Action::Reduce(_)));
    let cost: usize = each_point.clone().map(|i| i.cost() as usize).sum();
    // A vector holds four times as many bytes as wider values.
    let is_narrow =
        |i: &Instruction| i.dtype.size() == 1 || matches!(i.action, Action::Reduce(Fold::Sum));
    let least = TASK_WORK
        * if each_point.into_iter().all(is_narrow) {
            4
        } else {
            1
        }
        / cost.max(1);
    let elements = step.size(step.all());
    let doublings = (elements / least.max(1)).max(1).ilog2();
    match doublings {
        0 => least,
        _ => elements.div_ceil(TASKS.min(1 << (2 * doublings).div_ceil(3))),
    }
}

impl Tiling {
    /// Each task covers the `undivided` dimensions whole. `streams` says if stores bypass the cache.
    pub fn new(step: &Step, undivided: DimSet, streams: bool) -> Self {
        let (kept, reduced) = (step.kept(), step.reduced);
        let by_rows =
            reduced == 0 || kept == 0 || step.size(inner_run(step, reduced)) >= SHORTEST_ROW;
        let (outer, inner) = if by_rows {
            (kept, reduced)
        } else {
            (reduced, kept)
        };
        let layout: Vec<usize> = step.each(outer).chain(step.each(inner)).collect();
        let by_squares = !streams && step.size(step.all()) < LONG_READS && walks_squares(step);
        let tile = match step.dims[..] {
            [rows, width] if by_squares => {
                let width = width.min(TILE_BYTES);
                vec![
                    rows.min((TILE_BYTES / width).next_multiple_of(jit::SQUARE)),
                    width,
                ]
            }
            _ => tile(step, by_rows, streams),
        };
        let mut tiling = Self {
            order: step.each(step.all()).collect(),
            layout,
            by_rows,
            task: tile.clone(),
            tile,
            staged: Vec::new(),
            pads_rows: false,
            fetched: if by_rows { fetched(step) } else { Vec::new() },
        };
        step.each(undivided)
            .for_each(|dim| tiling.task[dim] = step.dims[dim]);
        if undivided == 0 && by_rows && !by_squares {
            tiling.stage(step);
        }
        if by_squares {
            // Its tiles are large, so only small tasks share out evenly.
            let tiles = task_elements(step) / 2 / size(step, &tiling.tile, step.all());
            grow(step, &mut tiling.task, step.all(), tiles);
        } else if tiling.staged.is_empty() {
            tiling.grow_task(step);
        }
        tiling
    }

    /// Whether each tile holds all the items of its results.
    pub fn is_whole(&self, step: &Step) -> bool {
        size(step, &self.tile, step.reduced) == step.size(step.reduced)
    }

    /// Finds loads that cross a tile's rows, where tiles have too few rows to use the lines read.
    fn stage(&mut self, step: &Step) {
        let Some(&inner) = self.layout.last() else {
            return;
        };
        for instruction in step.code.iter() {
            let Action::Load(access) = instruction.action else {
                continue;
            };
            let strides = &step.accesses[access].strides;
            let starved =
                |&dim: &usize| strides[dim] == 1 && self.tile[dim] < step.dims[dim].min(16);
            if let Some(dim) = step.each(step.all()).find(starved)
                && strides[inner].abs() > 4
                && self.staged.first().is_none_or(|first| first.1 == dim)
            {
                // Long rows can be padded in the copy, if a loop takes them one at a time.
                self.pads_rows = self.tile[inner] >= 4 * LANES && !step.reuses_rows();
                if self.pads_rows && step.reduced != 0 {
                    self.tile[dim] = 1;
                }
                let rows = STAGED_ROWS[usize::from(step.size(step.all()) >= LONG_READS)];
                self.task[dim] = rows.next_multiple_of(self.tile[dim]).min(step.dims[dim]);
                self.staged.push((access, dim));
            }
        }
    }

    fn grow_task(&mut self, step: &Step) {
        let (all, kept, reduced) = (step.all(), step.kept(), step.reduced);
        let wanted = task_elements(step);

        let partial = step
            .code
            .iter()
            .filter(|i| matches!(i.action, Action::Apply(_)) && i.varies & reduced == reduced);
        let chunked = step
            .each(all)
            .filter(|&dim| self.tile[dim] < step.dims[dim])
            .fold(0, |set, dim| set | 1 << dim);
        let shared = partial
            .filter(|i| i.varies & chunked != 0 && !i.varies & chunked != 0)
            .max_by_key(|i| i.cost());
        if let Some(shared) = shared.filter(|shared| shared.cost() >= 8) {
            self.order.sort_by_key(|dim| shared.varies >> dim & 1 == 0);
            grow(step, &mut self.task, all & !shared.varies, SHARING);
        }

        let whole = self.is_whole(step);
        let mut enlarge = |dims: DimSet, over: DimSet, goal: usize| {
            let factor = goal / size(step, &self.task, over);
            grow(step, &mut self.task, dims, factor);
        };
        if whole {
            return enlarge(kept, all, wanted);
        }
        if !self.by_rows {
            enlarge(inner_run(step, kept), kept, TASK_RESULTS);
            enlarge(reduced, reduced, TASK_ITEMS);
        }
        enlarge(reduced, all, wanted);
        enlarge(kept, kept, (wanted / step.size(reduced)).min(TASK_RESULTS));
    }
}

/// Whether no operand varies along all the dimensions.
fn broadcasts_all(step: &Step) -> bool {
    (step.accesses.iter()).all(|access| access.varies() != step.all())
}

/// Whether it reduces many rows that have all their operands in common. A tile then takes one batch
/// of several rows, so that those operands stay in L1.
fn shares_operands(step: &Step) -> bool {
    step.reduced != 0 && step.size(step.kept()) >= COLUMN_ROWS && broadcasts_all(step)
}

/// About how many elements a tile should have.
fn tile_elements(step: &Step, by_rows: bool, streams: bool) -> usize {
    let (all, reduced) = (step.all(), step.reduced);
    let per_item = |varies: DimSet| varies != 0 && (reduced == 0 || varies & reduced != 0);
    let values = step.code.iter().filter(|i| per_item(i.varies));
    let widest = values.map(|i| i.dtype.size()).max().unwrap_or(1);
    let is_in_place = |access: &Access| match (&step.dims[..], &access.strides[..]) {
        ([_], [1]) => true,
        (&[_, width], [_, 0 | 1]) if reduced == 0 => width >= SHORTEST_ROW,
        ([_, _], &[pitch, 1]) => pitch != 0,
        _ => false,
    };
    // A reduction's bits follow its tiles, so those must not follow what this processor can compile.
    let can_share = |function| reduced != 0 || jit::supports(function);
    let has_loop = |&index: &usize| match step.code[index].action {
        Action::Load(access) | Action::Store(access) => !is_in_place(&step.accesses[access]),
        // These share the loop of what they feed.
        Action::Reduce(_) | Action::Bound(_) => false,
        Action::Apply(Function::Cast(DType::F32 | DType::I32, _)) if step.scatter_len > 0 => false,
        _ => !is_absorbed(step, index, can_share),
    };
    let loops: Vec<DimSet> = (0..step.code.len())
        .filter(has_loop)
        .map(|index| step.code[index].varies)
        .filter(|&varies| per_item(varies))
        .collect();
    let is_fold = |i: &&Instruction| matches!(i.action, Action::Reduce(_));
    let (folds, items) = (step.code.iter().filter(is_fold).count(), step.size(reduced));
    let is_broadcast =
        broadcasts_all(step) && loops.iter().filter(|&&varies| varies == all).count() <= 1;
    let bytes = match (loops.len(), folds) {
        _ if reduced != 0 && items < LANES => TILE_BYTES,
        (1, 0) if !fits_one_loop(step) => TILE_BYTES,
        (1, 0) if streams && stores_directly(step) => STREAMED_TILE_BYTES,
        _ if streams => TILE_BYTES,
        (0 | 1, 0) | (0, 1) => {
            // These keep a table of offsets that is as long as a tile.
            let has_table = |i: &Instruction| {
                matches!(
                    i.action,
                    Action::Iota(_) | Action::Gather(_) | Action::Put(_)
                )
            };
            let has_table =
                step.code.iter().any(has_table) || step.scatter_len > 0 && step.dims.len() > 1;
            let most = LONE_TILE_BYTES[if has_table { 0 } else { 1 + folds }];
            (task_elements(step)
                .saturating_mul(widest)
                .clamp(LONE_TILE_BYTES[0], most))
            .next_multiple_of(BATCH * widest)
        }
        // Folds that read in place need no registers, so the items can fill L1.
        (0, _) => 4 * TILE_BYTES,
        // Few values leave room for more of each, unless the operands push them out.
        _ if is_broadcast && by_rows && (items <= BATCH || shares_operands(step)) => 4 * TILE_BYTES,
        _ if is_broadcast && by_rows => 2 * TILE_BYTES,
        (..=4, _) if step.size(all).saturating_mul(widest) < FETCHED_BYTES => 2 * TILE_BYTES,
        _ => TILE_BYTES,
    };
    bytes / widest
}

fn tile(step: &Step, by_rows: bool, streams: bool) -> Vec<usize> {
    let (kept, reduced) = (step.kept(), step.reduced);
    let (elements, items) = (tile_elements(step, by_rows, streams), step.size(reduced));
    let mut tile = vec![1; step.dims.len()];
    let whole = step.reuses_rows() || items <= LANES;
    if whole {
        grow(step, &mut tile, reduced, items);
    }
    // Each result is a few values of up to 8 bytes.
    let results = if reduced == 0 {
        elements
    } else {
        TILE_BYTES / 8
    };
    if by_rows {
        let shares = shares_operands(step);
        let width = if shares {
            elements.min(BATCH)
        } else {
            elements
        };
        grow(step, &mut tile, reduced, width);
        let items = if shares {
            size(step, &tile, reduced)
        } else {
            items
        };
        grow(step, &mut tile, kept, (elements / items).min(results));
    } else if whole {
        grow(
            step,
            &mut tile,
            kept,
            (2 * elements / items).clamp(2 * LANES, results),
        );
    } else {
        let across = Some(inner_run(step, kept))
            .filter(|&run| run != 0)
            .unwrap_or(kept);
        grow(step, &mut tile, across, 2 * elements / COLUMN_ROWS);
        let rows = (elements / size(step, &tile, kept)).max(COLUMN_ROWS);
        grow(
            step,
            &mut tile,
            reduced,
            rows.next_multiple_of(if rows > 4 * LANES { LANES } else { COLUMN_ROWS }),
        );
    }
    tile
}
