//! The mappings of steps that reduce nothing.

use super::{BINS, SECTOR, THREADS, WARP, WARPS};
use super::{Grid, Mapper, Mapping, Operand, Tile, floor_power_of_two, grid, of_blocks, pack_len};
use crate::plan::{Access, Action};
use evenkeel_kernels::mapping;

/// The side of the square that a block transposes. A run of so many 4-byte elements, from any
/// address, touches 1.11 times the sectors that it fills.
const SIDE: usize = 2 * WARP;
/// A number of bins that serves most targets, and lets six blocks share a multiprocessor.
const FEW_BINS: usize = 4224;

/// Whether an access is contiguous along `down`, and strided along the last dimension.
pub(super) fn is_transposed(access: &Access, down: usize) -> bool {
    access.strides[down] == 1 && access.strides.last().is_some_and(|stride| stride.abs() > 1)
}

impl Mapper<'_> {
    fn scatters(&self) -> bool {
        let mut code = self.step.code.iter();
        code.any(|i| matches!(i.action, Action::ScatterAdd(_)))
    }

    /// A dimension that a map's operand is contiguous along, if its output is along another.
    pub(super) fn transposed_dim(&self) -> Option<usize> {
        let step = self.step;
        let is_long = |size: usize| size >= WARP / 2;
        if step.reduced != 0 || self.scatters() || !is_long(*step.dims.last()?) {
            return None;
        }
        (0..step.dims.len()).find(|&down| {
            let transposes = |action| matches!(action, Action::Load(access) if is_transposed(&step.accesses[access], down));
            is_long(step.dims[down]) && step.code.iter().any(|i| transposes(i.action))
        })
    }

    pub(super) fn transpose(&self, operand: Operand, down: usize) -> (Mapping, Tile, Grid) {
        let (step, last) = (self.step, self.step.dims.len() - 1);
        // A heavy program has no registers for a whole square.
        let is_light = self.tile_len(self.tuning.map_elements, operand) >= 8;
        let height = match is_light && step.dims[down] > WARP {
            true => SIDE,
            false => WARP,
        };
        let blocks_across = step.dims[last].div_ceil(SIDE);
        let blocks_down = step.dims[down].div_ceil(height);
        let blocks = blocks_across * blocks_down * step.size(step.all() & !(1 << last | 1 << down));
        let parameters = mapping::Transpose {
            across: of_blocks(blocks_across),
            down: of_blocks(blocks_down),
            width: SIDE as u64,
            height: height as u64,
        };
        let tile = Tile {
            pack_len: 1,
            partial: false,
            packs: height / WARPS,
            rows: SIDE / WARP,
            in_flight: height * SIDE / THREADS,
        };
        let grid = grid(blocks, THREADS, parameters);
        (Mapping::Transpose { down }, tile, grid)
    }

    pub(super) fn flat(&self, operand: Operand) -> (Mapping, Tile, Grid) {
        let (step, all) = (self.step, self.step.all());
        let tile_len = self.tile_len(self.tuning.map_elements, operand);
        let last = step.dims.last().map_or(1, |&size| size);
        let pack_len = Some(pack_len(operand, tile_len, last, true))
            .filter(|&len| self.streams().all(|access| self.is_aligned(access, len)))
            .unwrap_or(1);
        let packs = match step.dims.len() {
            0 => 1,
            _ => (tile_len / pack_len).min(if self.scatters() { 4 } else { 8 }),
        };
        let (points, inner, block) = (step.size(all), step.size(all & !1), THREADS * pack_len);

        // The period is a few blocks of whole rows that are also whole sectors: of the narrowest
        // operand if there are rows enough, or else of the widest.
        let period_for = |sector: usize| {
            let base = inner.saturating_mul(sector >> inner.trailing_zeros().min(sector.ilog2()));
            base * (4 * block / base).max(1)
        };
        let widest = (2 * pack_len).max(8);
        let sectors = self.streams().map(|access| SECTOR / access.dtype.size());
        let period = [sectors.fold(widest, usize::max), widest]
            .map(period_for)
            .into_iter()
            .find(|period| step.dims.len() > 1 && !self.scatters() && points / period >= packs);
        let (periodic, period) = (period.is_some(), period.unwrap_or(block));
        let (across, periods) = (period.div_ceil(block), points.div_ceil(period));
        let waves = across * periods / packs / (8 * self.multiprocessors);
        let bin_blocks = self.multiprocessors * self.tuning.bin_blocks;
        let iterations = match step.scatter_start {
            Some(_) => periods.div_ceil(packs).div_ceil(bin_blocks),
            None if periodic => waves.clamp(1, self.tuning.broadcast_iterations),
            None => 1,
        };
        let per_block = packs * iterations;
        let flat = mapping::Flat {
            across: of_blocks(across),
            pack_len: pack_len as u64,
            period: period as u64,
            periods: periods as u64,
            per_block: per_block as u64,
            per_tile: packs as u64,
            advance: (period / inner) as u64,
        };
        let tile = Tile {
            pack_len,
            partial: self.is_partial(pack_len),
            packs,
            rows: 1,
            in_flight: packs,
        };
        let blocks = across * periods.div_ceil(per_block);
        let Some(start) = step.scatter_start else {
            let grid = grid(blocks, THREADS, flat);
            return (Mapping::Flat { periodic }, tile, grid);
        };

        // An odd pitch puts a bin's copies in different banks.
        let (len, pitch) = (step.scatter_len, step.scatter_len | 1);
        let capacity = if pitch <= FEW_BINS { FEW_BINS } else { BINS };
        let updates = (per_block * period).min(points);
        let copies = (capacity / pitch).min(updates / (len * self.tuning.bin_items));
        let bins = mapping::Bins {
            flat,
            len: len as u64,
            copies: floor_power_of_two(copies).min(WARP) as u64,
            pitch: pitch as u64,
            totals: self.totals,
            ticket: self.tickets,
        };
        let grid = grid(blocks, THREADS, bins);
        (Mapping::Bins { capacity, start }, tile, grid)
    }
}
