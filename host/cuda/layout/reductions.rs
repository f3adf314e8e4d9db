//! The walks for steps that reduce.

use super::{Chooser, Class, Geometry, Tile, floor_power_of_two, geometry, of_blocks};
use super::{
    PARTIAL_BYTES, RESIDENT_THREADS, SECTOR, SHARED_BYTES, STATE_BYTES, THREADS, TICKETS, WARP,
};
use crate::plan::Action;
use evenkeel_kernels::walk;

impl Chooser<'_> {
    fn last_is_kept(&self) -> bool {
        self.step.reduced >> (self.step.dims.len() - 1) == 0
    }

    /// The adjacent columns: the points inside the last reduced dimension.
    fn run(&self) -> usize {
        let step = self.step;
        step.size(step.all() & !0 << (step.reduced.ilog2() + 1))
    }

    /// The element sizes of the operands in which a run is not whole sectors.
    fn uneven(&self) -> impl Iterator<Item = usize> {
        let sizes = self
            .moving(self.step.all())
            .map(|access| access.dtype.size());
        sizes.filter(|size| !(self.run() * size).is_multiple_of(SECTOR))
    }

    /// Whether the results lie across memory, and a thread each would not fill the GPU or would read
    /// many rows that start inside a sector.
    pub(super) fn is_columns(&self) -> bool {
        let (results, items) = (
            self.step.size(self.step.kept()),
            self.step.size(self.step.reduced),
        );
        let fills = results >= self.multiprocessors * 4 * THREADS;
        let short = items <= WARP || items <= THREADS && fills && self.uneven().next().is_none();
        self.last_is_kept() && !short && !self.step.reuses_rows()
    }

    fn reductions(&self) -> usize {
        self.step
            .code
            .iter()
            .filter(|i| matches!(i.action, Action::Reduce(_)))
            .count()
    }

    /// Among how many blocks to split each of `sets` reductions of `tiles`, which leave `slots` states each.
    fn splits(&self, sets: usize, tiles: usize, slots: usize) -> usize {
        let room = PARTIAL_BYTES / (slots * self.reductions() * STATE_BYTES);
        let blocks = (self.multiprocessors * self.tuning.reduce_blocks)
            .min(room)
            .min(TICKETS);
        (blocks / sets).clamp(1, tiles)
    }

    pub(super) fn rows(&self) -> (Class, Tile, Geometry) {
        let (step, resident) = (self.step, self.step.reuses_rows());
        let (results, items) = (step.size(step.kept()), step.size(step.reduced));
        let elements = self.elements(self.tuning.reduce_elements);
        // With no operand of its own, each row reads the same ones.
        let shifted = self.moving(step.all()).next().is_some();
        let alone = results > 1
            && if self.last_is_kept() {
                items <= THREADS && (!resident || items <= WARP)
            } else {
                items < 8
            };
        let trailing = step.kept() < 1 << step.reduced.trailing_zeros();
        let (lanes, ragged) = match shifted {
            _ if alone || self.last_is_kept() => (1, false),
            true => self.packing(step.all(), elements, trailing),
            false => self.packing(step.reduced, elements, trailing),
        };
        let shifted = shifted && ragged && results > 1;
        let end = items + if shifted { lanes - 1 } else { 0 };
        let (count, full) = (end.div_ceil(lanes), (elements / lanes).min(8));

        let (group, packs) = if alone {
            (
                1,
                if resident {
                    items.next_power_of_two().max(4)
                } else {
                    4
                },
            )
        } else if results > 1 && count <= WARP {
            (count.next_power_of_two(), 1)
        } else if resident {
            let group = (count * lanes)
                .div_ceil(self.tuning.row_elements)
                .next_power_of_two()
                .clamp(WARP, RESIDENT_THREADS);
            let packs = count.div_ceil(group);
            // A row that has a block to itself needs no warp that would hold none of it.
            match group {
                THREADS.. => (count.div_ceil(packs).next_multiple_of(WARP), packs),
                _ => (group, packs),
            }
        } else {
            let enough = floor_power_of_two(count / (2 * full)).clamp(WARP, THREADS);
            let starved = results * enough < self.multiprocessors * 4 * THREADS;
            let most = count
                .div_ceil(full)
                .next_power_of_two()
                .clamp(WARP, THREADS);
            let shares = results > 1 && self.moving(step.all()).next().is_none();
            (
                if starved { most } else { enough },
                if shares { full.div_ceil(2) } else { full },
            )
        };
        let shares = !resident && self.moving(step.all()).next().is_none();
        let rows = if results == 1 {
            1
        } else {
            (elements * if shares { 2 } else { 1 } / (packs * lanes)).clamp(1, 4)
        };
        let threads = if results == 1 || !group.is_power_of_two() {
            group
        } else {
            group.max(THREADS)
        };
        let (groups, per_tile) = (threads / group, group * lanes * packs);
        let sets = results.div_ceil(groups * rows);
        let splits = if group == THREADS && !resident {
            self.splits(sets, end.div_ceil(per_tile), rows)
        } else {
            1
        };
        let ahead = self.multiprocessors * self.tuning.blocks_ahead;
        let prefetches = resident && ahead > 0 && sets > 4 * ahead;
        let walk = walk::Rows {
            splits: of_blocks(splits),
            group: group as u64,
            groups: groups as u64,
            per_block: (groups * rows) as u64,
            lanes: lanes as u64,
            pitch: (group * lanes) as u64,
            per_tile: per_tile as u64,
            ahead: (groups * rows * ahead) as u64,
            end: end as u64,
            partials: self.partials,
        };
        (
            Class::Rows {
                resident,
                prefetches,
                shifted,
            },
            Tile {
                lanes,
                ragged,
                packs,
                rows,
            },
            geometry(sets * splits, threads, walk),
        )
    }

    pub(super) fn columns(&self) -> (Class, Tile, Geometry) {
        let step = self.step;
        let (results, items) = (step.size(step.kept()), step.size(step.reduced));
        let elements = self.elements(self.tuning.reduce_elements);
        let leading = step.reduced < 1 << step.kept().trailing_zeros();
        let stores = step
            .code
            .iter()
            .any(|i| i.is_sink() && i.varies & step.reduced != 0);
        let most = floor_power_of_two(SHARED_BYTES / (THREADS * self.reductions() * STATE_BYTES))
            .min(elements);
        let (lanes, ragged) = self.packing(step.all(), most, leading && !stores);

        // A narrow run of columns is taken whole. Few columns get narrow blocks, which leave the
        // last block fewer partial results, unless rows that start inside a sector would then add
        // more than an eighth to the sectors read.
        let (run, half, full) = (self.run(), (lanes * WARP / 2).max(WARP), lanes * WARP);
        let excess = |size: usize| run.div_ceil(half - lanes) * (SECTOR - size);
        let straddles = self.uneven().any(|size| excess(size) * 8 > run * size);
        let wide = results >= 1024 || straddles;
        let narrow = run <= 2 * WARP || straddles && run <= full;
        let pitch = match () {
            () if narrow => run,
            () if wide => full,
            () => half,
        };
        let shifted = ragged && !narrow;
        let width = if shifted { pitch - lanes } else { pitch };
        let depth = THREADS * lanes / pitch;
        let depth = if depth > 8 { depth / 8 * 8 } else { depth };
        let packs = (elements / lanes).clamp(4, 8);
        let sets = results.div_ceil(width);
        let width = match shifted {
            true => results.div_ceil(sets).next_multiple_of(lanes),
            false => width,
        };
        // The last block reads the partial results a few rows at a time, which should take no longer
        // than a block's own tiles do.
        let tiles = items.div_ceil(depth * packs);
        let balanced = (8 * (THREADS / width) * tiles).isqrt();
        let splits = self.splits(sets, tiles.div_ceil(2).min(balanced), width);
        let walk = walk::Columns {
            across: of_blocks(sets),
            pitch: self.divisor(pitch),
            splits: splits as u64,
            width: width as u64,
            depth: depth as u64,
            lanes: lanes as u64,
            per_tile: (depth * packs) as u64,
            end: items as u64,
            partials: self.partials,
        };
        (
            Class::Columns { shifted },
            Tile {
                lanes,
                ragged,
                packs,
                rows: 1,
            },
            geometry(sets * splits, THREADS, walk),
        )
    }
}
