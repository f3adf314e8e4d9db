//! Cuts a step into tasks, for threads, and those into tiles, for the cache.
//!
//! The sizes follow the step's code, within what the [`Order`] of its reductions allows.

use super::extents::{Extents, POINT, grow, inner_first, size, smaller};
use super::jit::REGISTER_TILE;
use super::memory::STREAMED;
use super::order::{Order, TASK_RESULTS, TASKS, WIDE};
use super::prepared::Prepared;
use super::threads;
use crate::plan::{Action, DimSet, Step, limits};
use arrayvec::ArrayVec;
use evenkeel_kernels::reduce::BATCH;
use evenkeel_simd::reduce::BATCH_ROWS;

/// The bytes of a tile's widest value.
const TILE_BYTES: usize = 4096;
/// The same when one loop does all the work, and nothing need stay in the cache. If a task has
/// more, a tile grows as far as the second size, or for a reduction, the third.
const LONE_TILE_BYTES: [usize; 3] = [64 << 10, 256 << 10, 4 << 20];
/// The same with non-temporal stores, as short rows of them wait in scratch.
const STREAMED_TILE_BYTES: usize = 128 << 10;
/// The most elements that a reduction's tile grows to, in order to transpose an operand.
const TRANSPOSED_TILE: usize = 128 << 10;
/// The fewest elements in a row that a cheap loop takes in an iteration of its own.
pub(super) const SHORTEST_ROW: usize = 16;
/// A task's elements times their [`Prepared::cost`]: enough to be worth handing to a thread.
const TASK_WORK: usize = 3 << 18;
/// An operand of this many bytes is likely not in the last cache, and one of this many not in L2.
pub(super) const BEYOND_L3: usize = 8 << 20;
pub(super) const BEYOND_L2: usize = 1 << 20;
/// The tiles that share a costly broadcast operand.
const SHARING: usize = 64;
/// The rows of a transposed operand that a task copies into the cache at once, if the operand is
/// likely in the last cache and if not: memory wants longer reads.
const STAGED_ROWS: [usize; 2] = [32, 128];
/// The elements of a transposed operand that is likely not.
const LONG_READS: usize = 1 << 21;

pub(super) struct Tiling {
    pub order: Order,
    /// The points in the step.
    pub points: usize,
    /// Whether stores that cover the whole step are non-temporal.
    pub streams: bool,
    /// Whether each thread has a copy of a scatter's target.
    pub privatizes: bool,
    pub tile: Extents,
    pub task: Extents,
    /// Whether a task accumulates its results over several tiles.
    pub accumulates: bool,
    /// The dimensions that a task loops over outside the others.
    pub outer_loops: DimSet,
    /// The loads that each task first transposes into its scratch.
    pub staged: ArrayVec<u8, { 2 * limits::ACCESSES }>,
    /// The dimension that those are contiguous along, if their copies have gaps between rows.
    pub padded: Option<usize>,
}

/// About how many elements a task should have. Each task costs a trip between cores, so their
/// number grows more slowly than the work; and a power of two of them shares out evenly.
pub(super) fn task_elements(prepared: &Prepared, points: usize) -> usize {
    let least = (TASK_WORK / prepared.cost).max(1);
    if points < 2 * least {
        return least;
    }
    points.div_ceil(TASKS.min(1 << (2 * (points / least).ilog2()).div_ceil(3)))
}

impl Tiling {
    pub fn new(prepared: &Prepared, step: &Step) -> Self {
        let (all, dims) = (step.all(), &step.dims[..]);
        let points = size(dims, all);
        let wanted = task_elements(prepared, points);
        let tasks = step.operand.is_none().then(|| points.div_ceil(wanted));
        let mut tiling = Self {
            order: Order::new(step, tasks),
            points,
            streams: points.saturating_mul(prepared.widest_store) >= STREAMED,
            privatizes: prepared.scatter.is_some()
                && step.scatter_len <= points / (2 * threads::count()),
            tile: POINT,
            task: POINT,
            accumulates: false,
            outer_loops: 0,
            staged: ArrayVec::new(),
            padded: None,
        };
        if tiling.transposes_in_registers(prepared, step) {
            let width = dims[1].min(TILE_BYTES);
            let rows = dims[0].min((TILE_BYTES / width).next_multiple_of(REGISTER_TILE));
            tiling.tile[..2].copy_from_slice(&[rows, width]);
            tiling.task = tiling.tile;
            // Its tiles are large, so only small tasks share out evenly.
            grow(&mut tiling.task, dims, all, wanted / 2 / (rows * width));
            return tiling;
        }
        tiling.choose_tile(prepared, step, wanted);
        tiling.task = tiling.tile;
        if smaller(&tiling.tile, dims, all) == 0 {
            return tiling;
        }
        match prepared.scatter {
            // Tasks that differed only along these could add to the same element.
            Some(scatter) if !tiling.privatizes => {
                let shared = all & !step.accesses[scatter.access].varies();
                inner_first(shared).for_each(|dim| tiling.task[dim] = dims[dim]);
            }
            _ if tiling.order.by_rows => tiling.fit_transposed_loads(step),
            _ => {}
        }
        tiling.accumulates = smaller(&tiling.tile, dims, step.reduced) != 0;
        if tiling.staged.is_empty() {
            tiling.grow_task(step, wanted);
        }
        tiling
    }

    /// The dimensions in the order that a task loops over them, outermost first.
    pub fn loop_order(&self, step: &Step) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (step.each(self.outer_loops)).chain(step.each(!self.outer_loops))
    }

    /// Whether the step is one loop that transposes an operand in registers.
    fn transposes_in_registers(&self, prepared: &Prepared, step: &Step) -> bool {
        if let (&[sink], [_], [_, _]) = (&prepared.sinks[..], &prepared.loops[..], &step.dims[..])
            && matches!(step.code[sink].action, Action::Store(_))
            && (step.reduced == 0 && !self.streams && self.points < LONG_READS)
            && let Some(group) = prepared.group_of_store(step, &step.code[sink])
        {
            return group.transposes(step, [0, 1], &step.dims);
        }
        false
    }

    fn choose_tile(&mut self, prepared: &Prepared, step: &Step, wanted: usize) {
        let (kept, reduced, dims) = (step.kept(), step.reduced, &step.dims[..]);
        let items = size(dims, reduced);
        // When rows have all their operands in common, a tile takes one batch of several rows, so
        // that those operands stay in L1.
        let shares = reduced != 0 && prepared.broadcasts_all && self.points >= 8 * items;
        let elements = self.tile_bytes(prepared, step, wanted, shares) / prepared.widest;
        let (order, tile) = (&self.order, &mut self.tile);
        let is_whole = prepared.reuses_rows || items <= WIDE;
        if is_whole {
            inner_first(reduced).for_each(|dim| tile[dim] = dims[dim]);
        } else {
            *tile = order.unit;
        }
        let grow_items = |tile: &mut Extents, goal: usize| {
            if !is_whole {
                grow(tile, &order.part, reduced, goal / size(tile, reduced));
            }
        };
        // Each result is a few values of up to 8 bytes.
        let results = if reduced == 0 {
            elements
        } else {
            TILE_BYTES / 8
        };
        if order.by_rows {
            if let Some(dim) = inner_first(reduced).next() {
                tile[dim] = tile[dim].max(prepared.batch.min(order.part[dim]));
            }
            grow_items(tile, if shares { BATCH } else { elements });
            let row = if shares { size(tile, reduced) } else { items };
            grow(tile, dims, kept, (elements / row).min(results));
        } else if is_whole {
            let width = (2 * elements / items).clamp(2 * WIDE, results);
            grow(tile, dims, kept, width);
        } else {
            let width = (2 * elements / BATCH_ROWS).max(WIDE);
            grow(tile, dims, order.columns, width.min(TASK_RESULTS));
            let rows = elements / size(tile, kept);
            grow_items(tile, rows);
        }
    }

    /// About how many bytes a tile's widest value should have.
    fn tile_bytes(&self, prepared: &Prepared, step: &Step, wanted: usize, shares: bool) -> usize {
        let (all, reduced, widest) = (step.all(), step.reduced, prepared.widest);
        let is_copied =
            |access: &&usize| match (&step.dims[..], &step.accesses[**access].strides[..]) {
                ([_], [1]) => false,
                (&[_, width], [_, 0 | 1]) if reduced == 0 => width < SHORTEST_ROW,
                ([_, _], &[pitch, 1]) => pitch == 0,
                _ => true,
            };
        let loops = prepared.loops.len() + prepared.moved.iter().filter(is_copied).count();
        let stores_directly = |&sink: &usize| match step.code[sink].action {
            Action::Store(access) => {
                step.is_flat(&step.accesses[access], all)
                    && prepared.group_of_store(step, &step.code[sink]).is_some()
            }
            _ => true,
        };
        let full_loops = || prepared.loops.iter().filter(|&&dims| dims == all).count();
        let items = size(&step.dims, reduced);
        match (loops, prepared.reductions.len()) {
            (_, 1..) if items < WIDE => TILE_BYTES,
            (1, 0) if self.streams && prepared.sinks.iter().all(stores_directly) => {
                STREAMED_TILE_BYTES
            }
            _ if self.streams => TILE_BYTES,
            (0 | 1, reductions @ 0) | (0, reductions @ 1) => {
                let most = LONE_TILE_BYTES[if prepared.has_table {
                    0
                } else {
                    1 + reductions
                }];
                let bytes = wanted
                    .saturating_mul(widest)
                    .clamp(LONE_TILE_BYTES[0], most);
                bytes.next_multiple_of(BATCH * widest)
            }
            // Reductions that read in place need no registers, so the items can fill L1.
            (0, _) => 4 * TILE_BYTES,
            // Few values leave room for more of each, unless the operands push them out.
            _ if prepared.broadcasts_all && self.order.by_rows && full_loops() <= 1 => {
                TILE_BYTES * if items <= BATCH || shares { 4 } else { 2 }
            }
            (..=4, _) if self.points.saturating_mul(widest) < BEYOND_L3 => 2 * TILE_BYTES,
            _ => TILE_BYTES,
        }
    }

    /// Finds loads that cross a tile's rows, where tiles have too few rows to use the cache lines
    /// read. Each task stages those; or in a reduction, whose tasks are long, the tile grows.
    fn fit_transposed_loads(&mut self, step: &Step) {
        let (dims, inner, mut staged_dim) = (&step.dims[..], step.dims.len() - 1, None);
        for instruction in step.code.iter() {
            let Action::Load(access) = instruction.action else {
                continue;
            };
            let (strides, tile) = (&step.accesses[access].strides, &mut self.tile);
            let is_starved =
                |&dim: &usize| strides[dim] == 1 && tile[dim] < dims[dim].min(REGISTER_TILE);
            let dim = step.each(step.all()).find(is_starved);
            let Some(dim) = dim.filter(|_| strides[inner].abs() > 4) else {
                continue;
            };
            if step.reduced != 0 {
                let (along, limits) = match step.reduced >> dim & 1 {
                    0 => (step.kept(), dims),
                    _ => (step.reduced, &self.order.part[..]),
                };
                let factor =
                    (REGISTER_TILE * size(dims, along >> dim >> 1 << dim << 1)) / size(tile, along);
                if size(tile, step.all()).saturating_mul(factor) <= TRANSPOSED_TILE
                    && smaller(limits, tile, along) == 0
                {
                    grow(tile, limits, along, factor);
                    self.task = *tile;
                }
            } else if *staged_dim.get_or_insert(dim) == dim {
                // Long rows can be padded in the copy, as a loop takes them one at a time.
                self.padded = (tile[inner] >= 4 * WIDE).then_some(dim);
                let rows = STAGED_ROWS[usize::from(self.points >= LONG_READS)];
                self.task[dim] = rows.next_multiple_of(tile[dim]).min(dims[dim]);
                self.staged.push(access as u8);
            }
        }
    }

    fn grow_task(&mut self, step: &Step, wanted: usize) {
        let (all, kept, reduced, dims) = (step.all(), step.kept(), step.reduced, &step.dims[..]);
        let cut = smaller(&self.tile, dims, all);
        let partial = step.code.iter().filter(|each| {
            matches!(each.action, Action::Apply(_))
                && each.varies & reduced == reduced
                && each.varies & cut != 0
                && !each.varies & cut != 0
        });
        let shared = partial.max_by_key(|each| each.cost());
        let task = &mut self.task;
        if self.order.phases > 1 {
            // A task has one set of phases, so a tile's results take all their items consecutively.
            self.outer_loops = kept;
        } else if let Some(shared) = shared.filter(|shared| shared.cost() >= 8) {
            self.outer_loops = shared.varies;
            grow(task, dims, all & !shared.varies, SHARING);
        }
        if self.accumulates {
            inner_first(reduced).for_each(|dim| task[dim] = self.order.part[dim]);
            let results = (wanted / size(task, reduced)).min(TASK_RESULTS);
            let factor = results / size(task, kept);
            grow(task, dims, kept, factor);
        } else {
            let factor = wanted / size(task, all);
            grow(task, dims, kept, factor);
        }
    }
}
