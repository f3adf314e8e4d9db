//! The mappings of steps that reduce.
//!
//! A reduction has the same bits whatever is fused with it. So all that decides which elements a
//! thread takes, how they form batches and how accumulators merge comes from only what a step's
//! `operand` allows. The step's code decides only a tile's `rows` and `in_flight`, and how each access is made.

use super::{Grid, Mapper, Mapping, Operand, Tile, floor_power_of_two, grid, of_blocks};
use super::{SECTOR, SHARED_BYTES, THREADS, TICKETS, WARP, light_tile_len, pack_len};
use crate::Result;
use crate::cuda::splice::{BATCH, LARGEST_ACCUMULATOR};
use crate::plan::limits::ROW_ON_CHIP;
use evenkeel_kernels::mapping;

/// The most threads that share a row on chip.
const LARGEST_GROUP: usize = 512;
/// The most rows in a thread's tile.
const TILE_ROWS: usize = 4;
/// How to pack rows that stream no array. They usually read broadcast vectors of 4-byte elements.
const BROADCAST: Operand = Operand {
    element_bytes: 4,
    unit_stride: true,
    dense: true,
};

impl Mapper<'_> {
    /// The number of results, and of elements in each.
    fn results_and_len(&self) -> (usize, usize) {
        let step = self.step;
        (step.size(step.kept()), step.size(step.reduced))
    }

    fn last_is_kept(&self) -> bool {
        self.step.reduced >> (self.step.dims.len() - 1) == 0
    }

    pub(super) fn reduces_leading_dims(&self) -> bool {
        self.step.reduced < 1 << self.step.kept().trailing_zeros()
    }

    /// The adjacent columns: the points inside the last reduced dimension.
    fn run(&self) -> usize {
        let step = self.step;
        step.size(step.all() & !0 << (step.reduced.ilog2() + 1))
    }

    fn runs_split_sectors(&self, operand: Operand) -> bool {
        !(self.run() * operand.element_bytes).is_multiple_of(SECTOR)
    }

    fn fills_gpu(&self, threads: usize) -> bool {
        threads >= self.multiprocessors * 4 * THREADS
    }

    /// Whether the results lie across memory, and a thread each would not fill the GPU or would read
    /// many rows that start inside a sector.
    ///
    /// A resident column keeps its order only up to a warp's length. A longer one is mapped as a row.
    pub(super) fn is_columns(&self, operand: Operand) -> bool {
        let (results, len) = self.results_and_len();
        let is_short = len <= WARP
            || len <= THREADS && self.fills_gpu(results) && !self.runs_split_sectors(operand);
        self.last_is_kept() && !is_short && !self.step.reuses_rows()
    }

    /// Among how many blocks to split each of `sets` reductions of so many tiles.
    fn splits(&self, sets: usize, tiles: usize) -> usize {
        let blocks = (self.multiprocessors * self.tuning.reduce_blocks).min(TICKETS / TILE_ROWS);
        (blocks / sets).clamp(1, tiles)
    }

    /// The workspace in which `splits` blocks leave their parts of each of so many results.
    fn workspace(&self, splits: usize, results: usize) -> Result<mapping::Workspace> {
        let slots = if splits > 1 { splits * results } else { 0 };
        Ok(mapping::Workspace {
            tickets: self.tickets,
            slots: (self.scratch)(slots * self.accumulator_bytes)? as u64,
        })
    }

    /// The threads that share a row of `count` packs that could stay on chip, and the packs of each.
    fn on_chip_group(&self, count: usize, pack_len: usize, batch_packs: usize) -> (usize, usize) {
        let group_for = |packs: usize| count.div_ceil(packs).next_power_of_two();
        // Wide or unpacked elements take twice the registers, and few rows need more threads.
        let mut most = self.tuning.row_elements / pack_len / if pack_len <= 2 { 2 } else { 1 };
        if !self.fills_gpu(self.results_and_len().0 * group_for(most)) {
            most = most.div_ceil(2);
        }
        let group = group_for(most).clamp(WARP, LARGEST_GROUP);
        let packs = count.div_ceil(group);
        if group < THREADS {
            return (group, packs);
        }
        // A row that has a block to itself can have any number of warps, and so whole batches.
        let packs = packs.next_multiple_of(batch_packs).min(most.max(packs));
        (count.div_ceil(packs).next_multiple_of(WARP), packs)
    }

    pub(super) fn rows(&self, operand: Operand) -> Result<(Mapping, Tile, Grid)> {
        let (step, resident) = (self.step, self.step.reuses_rows());
        let (results, len) = self.results_and_len();
        let light_len = light_tile_len(self.tuning.reduce_elements, operand);
        // Rows that stream no array all read the same operands, which a tile of several rows shares.
        let shares_operands = operand.element_bytes == 0;
        let is_serial = results > 1
            && match self.last_is_kept() {
                true => len <= if resident { WARP } else { THREADS },
                false => len < 8,
            };
        let last = step.dims[step.dims.len() - 1];
        let is_trailing = step.kept() < 1 << step.reduced.trailing_zeros();
        let pack_len = match shares_operands {
            _ if is_serial || self.last_is_kept() => 1,
            true => pack_len(BROADCAST, light_len, last, true),
            false => pack_len(operand, light_len, last, is_trailing),
        };
        let partial = self.is_partial(pack_len);
        let peeled = partial && !shares_operands && results > 1;
        let count = (len + if peeled { pack_len - 1 } else { 0 }).div_ceil(pack_len);
        let full = (light_len / pack_len).min(8);
        let full = full.div_ceil(if shares_operands && results > 1 { 2 } else { 1 });
        let batch_packs = full.min(BATCH / pack_len);

        // The threads that share a row, the packs of each in all, and its packs in one iteration. A
        // row that could be resident takes a batch at a time, so it has the same batches either way.
        let is_on_chip = len <= ROW_ON_CHIP || resident;
        let (group, row_packs, loop_packs) = if is_serial {
            (1, len.next_multiple_of(4), len.next_multiple_of(4).min(8))
        } else if results > 1 && count <= WARP {
            (count.next_power_of_two(), 1, 1)
        } else if is_on_chip {
            let (group, packs) = self.on_chip_group(count, pack_len, batch_packs);
            (group, packs, batch_packs)
        } else {
            (THREADS, count.div_ceil(THREADS), full)
        };
        let packs = if resident { row_packs } else { loop_packs };
        let (per_tile, tiles) = (group * packs * pack_len, row_packs.div_ceil(packs));

        let sharing = if shares_operands && !resident { 2 } else { 1 };
        let rows_for = |tile_len: usize| match results {
            1 => 1,
            _ => (tile_len * sharing / (packs * pack_len)).clamp(1, TILE_ROWS),
        };
        let tile_len = self.tile_len(self.tuning.reduce_elements, operand);
        let rows = rows_for(tile_len);
        let threads = match results > 1 && group.is_power_of_two() {
            true => group.max(THREADS),
            false => group,
        };
        let per_block = threads / group * rows;
        let sets = results.div_ceil(per_block);
        let splits = match is_on_chip {
            true => 1,
            false => self.splits(results.div_ceil(rows_for(light_len)), tiles),
        };
        let ahead = self.multiprocessors * self.tuning.blocks_ahead;
        let parameters = mapping::Rows {
            splits: of_blocks(splits),
            group: group as u64,
            groups: (threads / group) as u64,
            per_block: per_block as u64,
            pack_len: pack_len as u64,
            pitch: (group * pack_len) as u64,
            per_tile: per_tile as u64,
            ahead: (per_block * ahead) as u64,
            // Every thread merges as many batches as it would if resident, even empty ones.
            end: (tiles * per_tile) as u64,
            accumulator_bytes: (rows * self.accumulator_bytes) as u64,
            workspace: self.workspace(splits, sets * rows)?,
        };
        let mapping = Mapping::Rows {
            resident,
            prefetches: resident && ahead > 0 && sets > 4 * ahead,
            peeled,
            batch: (loop_packs * pack_len).min(BATCH),
        };
        let tile = Tile {
            pack_len,
            partial,
            packs,
            rows,
            in_flight: (tile_len * sharing / pack_len).clamp(1, packs * rows),
        };
        Ok((mapping, tile, grid(sets * splits, threads, parameters)))
    }

    pub(super) fn columns(&self, operand: Operand) -> Result<(Mapping, Tile, Grid)> {
        let ((results, len), run) = (self.results_and_len(), self.run());
        let light_len = light_tile_len(self.tuning.reduce_elements, operand);
        // Shared memory holds an accumulator for each element of every thread's pack, one reduction
        // at a time. One that does not round has at most three words.
        let largest = self.step.operand.map_or(24, |_| LARGEST_ACCUMULATOR);
        let most = floor_power_of_two(SHARED_BYTES / (THREADS * largest)).min(light_len);
        let pack_len = pack_len(operand, most, run, self.reduces_leading_dims());

        // A narrow run of columns is taken whole. Few columns get narrow blocks, which leave the
        // last block fewer partial results, unless rows that start inside a sector would then add
        // more than an eighth to the sectors read.
        let (half, full) = ((pack_len * WARP / 2).max(WARP), pack_len * WARP);
        let excess = run.div_ceil(half - pack_len) * (SECTOR - operand.element_bytes);
        let wastes_sectors =
            self.runs_split_sectors(operand) && excess * 8 > run * operand.element_bytes;
        let is_narrow = run <= 2 * WARP || wastes_sectors && run <= full;
        let pitch = match results >= 1024 || wastes_sectors {
            _ if is_narrow => run,
            true => full,
            false => half,
        };
        let peeled = !run.is_multiple_of(pack_len) && !is_narrow;
        let sets = results.div_ceil(if peeled { pitch - pack_len } else { pitch });
        let width = match peeled {
            true => results.div_ceil(sets).next_multiple_of(pack_len),
            false => pitch,
        };
        let depth = THREADS * pack_len / pitch;
        let depth = if depth > 8 { depth / 8 * 8 } else { depth };
        let packs = (light_len / pack_len).clamp(4, 8);
        // The last block reads the partial results a few rows at a time, which should take no longer
        // than a block's own tiles do.
        let tiles = len.div_ceil(depth * packs);
        let balanced = (8 * (THREADS / width) * tiles).isqrt();
        let splits = self.splits(sets, tiles.div_ceil(2).min(balanced));
        let parameters = mapping::Columns {
            across: of_blocks(sets),
            pitch: self.divisor(pitch),
            splits: splits as u64,
            width: width as u64,
            depth: depth as u64,
            pack_len: pack_len as u64,
            per_tile: (depth * packs) as u64,
            end: len as u64,
            accumulator_bytes: self.accumulator_bytes as u64,
            workspace: self.workspace(splits, sets * width)?,
        };
        let tile_len = self.tile_len(self.tuning.reduce_elements, operand);
        let tile = Tile {
            pack_len,
            partial: self.is_partial(pack_len),
            packs,
            rows: 1,
            in_flight: (tile_len / pack_len).clamp(1, packs),
        };
        let grid = grid(sets * splits, THREADS, parameters);
        Ok((Mapping::Columns { peeled }, tile, grid))
    }
}
