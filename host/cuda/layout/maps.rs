//! The walks for steps that reduce nothing.

use super::{BINS, SECTOR, THREADS, WARP, WARPS};
use super::{Chooser, Class, Geometry, Tile, floor_power_of_two, geometry, of_blocks};
use crate::plan::{Access, Action};
use evenkeel_kernels::walk;

/// The side of a block's rectangle, for a transposed operand. A run of so many 4-byte elements, from
/// any address, touches 1.11 times the sectors that it fills.
const SIDE: usize = 2 * WARP;
/// The room for bins that serves most targets, and lets six blocks share a multiprocessor.
const FEW_BINS: usize = 4224;

impl Chooser<'_> {
    fn scatters(&self) -> bool {
        let mut code = self.step.code.iter();
        code.any(|i| matches!(i.action, Action::ScatterAdd(_)))
    }

    pub(super) fn crosses(&self, access: &Access, down: usize) -> bool {
        access.strides[down] == 1 && access.strides.last().is_some_and(|stride| stride.abs() > 1)
    }

    /// A dimension that a map's operand is contiguous along, if its output is along another.
    pub(super) fn crossing(&self) -> Option<usize> {
        let step = self.step;
        let loads = step.code.iter().filter_map(|i| {
            if let Action::Load(access) = i.action {
                Some(&step.accesses[access])
            } else {
                None
            }
        });
        let long = |dim: &usize| step.dims[*dim] >= WARP / 2;
        let plain = step.reduced == 0 && !self.scatters();
        step.each(step.all())
            .next_back()
            .filter(|last| plain && long(last))?;
        step.each(step.all())
            .filter(long)
            .find(|&down| loads.clone().any(|access| self.crosses(access, down)))
    }

    pub(super) fn tiles(&self, down: usize) -> (Class, Tile, Geometry) {
        let (step, last) = (self.step, self.step.dims.len() - 1);
        // A heavy program has no registers for a whole square.
        let light = self.elements(self.tuning.map_elements) >= 8;
        let height = if light && step.dims[down] > WARP {
            SIDE
        } else {
            WARP
        };
        let (across, rows) = (
            step.dims[last].div_ceil(SIDE),
            step.dims[down].div_ceil(height),
        );
        let matrices = step.size(step.all() & !(1 << last | 1 << down));
        let walk = walk::Tiles {
            across: of_blocks(across),
            down: of_blocks(rows),
            width: SIDE as u64,
            height: height as u64,
        };
        let tile = Tile {
            lanes: 1,
            ragged: false,
            packs: height / WARPS,
            rows: SIDE / WARP,
        };
        (
            Class::Tiles { down },
            tile,
            geometry(across * rows * matrices, THREADS, walk),
        )
    }

    pub(super) fn flat(&self) -> (Class, Tile, Geometry) {
        let (step, all) = (self.step, self.step.all());
        let elements = self.elements(self.tuning.map_elements);
        let (lanes, ragged) = Some(self.packing(all, elements, true))
            .filter(|&(lanes, _)| {
                self.moving(all)
                    .all(|access| self.is_aligned(access, lanes))
            })
            .unwrap_or((1, false));
        let packs = if step.dims.is_empty() {
            1
        } else {
            (elements / lanes).min(if self.scatters() { 4 } else { 8 })
        };
        let (points, inner, block) = (step.size(all), step.size(all & !1), THREADS * lanes);

        // The shortest period of whole rows that is also whole sectors, then a few blocks of those.
        // Those of the narrowest operand, if there are rows enough, or else of the widest.
        let period_for = |sector: usize| {
            let base = inner.saturating_mul(sector >> inner.trailing_zeros().min(sector.ilog2()));
            base * (4 * block / base).max(1)
        };
        let widest = (2 * lanes).max(8);
        let sectors = self.moving(all).map(|access| SECTOR / access.dtype.size());
        let period = [sectors.fold(widest, usize::max), widest]
            .map(period_for)
            .into_iter()
            .find(|period| step.dims.len() > 1 && !self.scatters() && points / period >= packs);
        let (periodic, period) = (period.is_some(), period.unwrap_or(block));
        let (across, periods) = (period.div_ceil(block), points.div_ceil(period));
        let spare = across * periods / packs / (8 * self.multiprocessors);
        let turns = match step.scatter_start {
            Some(_) => {
                (periods.div_ceil(packs)).div_ceil(self.multiprocessors * self.tuning.bin_blocks)
            }
            None if periodic => spare.clamp(1, self.tuning.broadcast_turns),
            None => 1,
        };
        let per_block = packs * turns;
        let walk = walk::Flat {
            across: of_blocks(across),
            lanes: lanes as u64,
            period: period as u64,
            periods: periods as u64,
            per_block: per_block as u64,
            per_tile: packs as u64,
            advance: (period / inner) as u64,
        };
        let tile = Tile {
            lanes,
            ragged,
            packs,
            rows: 1,
        };
        let blocks = across * periods.div_ceil(per_block);
        match step.scatter_start {
            Some(start) => {
                let (room, walk) = self.bins(walk, (per_block * period).min(points));
                (
                    Class::Bins { room, start },
                    tile,
                    geometry(blocks, THREADS, walk),
                )
            }
            None => (
                Class::Flat { periodic },
                tile,
                geometry(blocks, THREADS, walk),
            ),
        }
    }

    /// The room for bins and their walk, for blocks that take so many items each.
    fn bins(&self, flat: walk::Flat, items: usize) -> (usize, walk::Bins) {
        // An odd pitch puts a bin's copies in different banks.
        let (len, pitch) = (self.step.scatter_len, self.step.scatter_len | 1);
        let room = if pitch <= FEW_BINS { FEW_BINS } else { BINS };
        let copies = (room / pitch).min(items / (len * self.tuning.bin_items));
        let walk = walk::Bins {
            flat,
            len: len as u64,
            copies: floor_power_of_two(copies).min(WARP) as u64,
            pitch: pitch as u64,
            totals: self.totals,
            ticket: self.partials.tickets,
        };
        (room, walk)
    }
}
