//! The walks for steps that reduce nothing.

use super::{Chooser, Class, Geometry, THREADS, Tile, WARP, geometry, of_blocks};
use crate::plan::{Access, Action};
use evenkeel_kernels::walk::{self, SIDE, SQUARES};

impl Chooser<'_> {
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
        let plain = step.reduced == 0
            && !step
                .code
                .iter()
                .any(|i| matches!(i.action, Action::ScatterAdd(_)));
        step.each(step.all())
            .next_back()
            .filter(|last| plain && long(last))?;
        step.each(step.all())
            .filter(long)
            .find(|&down| loads.clone().any(|access| self.crosses(access, down)))
    }

    pub(super) fn tiles(&self, down: usize) -> (Class, Tile, Geometry) {
        let (step, last) = (self.step, self.step.dims.len() - 1);
        let (side, squares) = (SIDE as usize, SQUARES as usize);
        let (across, rows) = (
            step.dims[last].div_ceil(squares * side),
            step.dims[down].div_ceil(side),
        );
        let matrices = step.size(step.all() & !(1 << last | 1 << down));
        let walk = walk::Tiles {
            across: of_blocks(across),
            down: of_blocks(rows),
        };
        let tile = Tile {
            lanes: 1,
            ragged: false,
            packs: side * side / THREADS,
            rows: squares,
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
        let scatters = step
            .code
            .iter()
            .any(|i| matches!(i.action, Action::ScatterAdd(_)));
        let packs = if step.dims.is_empty() {
            1
        } else {
            (elements / lanes).min(8)
        };
        let (points, inner, block) = (step.size(all), step.size(all & !1), THREADS * lanes);

        // The shortest period of whole rows that is also whole sectors, then a few blocks of those.
        let sector = (2 * lanes).max(8);
        let base = inner.saturating_mul(sector >> inner.trailing_zeros().min(sector.ilog2()));
        let period = base * (4 * block / base).max(1);
        let periodic = step.dims.len() > 1 && !scatters && points / period >= packs;
        let period = if periodic { period } else { block };
        let (across, periods) = (period.div_ceil(block), points.div_ceil(period));
        let spare = across * periods / packs / (8 * self.multiprocessors);
        let per_block = packs
            * if periodic {
                spare.clamp(1, self.tuning.broadcast_turns)
            } else {
                1
            };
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
        (
            Class::Flat { periodic },
            tile,
            geometry(across * periods.div_ceil(per_block), THREADS, walk),
        )
    }
}
