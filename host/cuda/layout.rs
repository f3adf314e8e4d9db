//! Chooses how threads walk a step: the class of its layout, and the launch's geometry.

use super::tuning::Tuning;
use crate::plan::{Access, Action, DimSet, Instruction, Step};
use crate::tape::PACK_BYTES;
use evenkeel_kernels::walk::{self, BLOCK, Divisor, Partials, SIDE, SQUARES};

const THREADS: usize = BLOCK as usize;
const WARP: usize = 32;
/// The most threads that hold a row in their registers.
pub(super) const RESIDENT_THREADS: usize = 512;
/// The most bytes of shared memory in a block.
const SHARED_BYTES: usize = 48 << 10;
/// The most bytes that a reducer's state takes in memory.
const STATE_BYTES: usize = 24;
/// The room that a device has for partial results, and its number of tickets.
pub(super) const PARTIAL_BYTES: usize = 4 << 20;
pub(super) const TICKETS: usize = 8192;

/// All that a kernel's text depends on. It holds no size and no scalar.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Recipe {
    pub code: Vec<Instruction>,
    pub rank: usize,
    pub reduced: DimSet,
    pub accesses: Vec<Touch>,
    pub params: usize,
    /// Bits of index arithmetic.
    pub bits: u32,
    pub class: Class,
    pub tile: Tile,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Class {
    /// If `periodic`, a thread keeps its place in all but the outermost dimension.
    Flat {
        periodic: bool,
    },
    /// Squares of the last dimension and this one.
    Tiles {
        down: usize,
    },
    /// If `shifted`, packs are aligned in the whole array, rather than in each row.
    Rows {
        resident: bool,
        shifted: bool,
    },
    Columns {
        shifted: bool,
    },
}

/// A thread's work for one turn of its loop.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Tile {
    /// Elements in a pack.
    pub lanes: usize,
    /// Whether a pack can cross the end of the last dimension.
    pub ragged: bool,
    /// Packs in each row.
    pub packs: usize,
    pub rows: usize,
}

/// How a kernel makes an access.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Touch {
    pub size: usize,
    pub varies: DimSet,
    pub mode: Mode,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Mode {
    Element,
    /// So many lanes at a time: a whole pack, or part of one if its elements are wide.
    Pack(usize),
    /// A ragged pack's first and last lanes, as it spans two rows at most and each has one value.
    Ends,
    /// Read along the other side of a square.
    Transposed,
}

pub(super) struct Geometry {
    pub blocks: usize,
    pub threads: usize,
    /// The skeleton's parameters.
    pub walk: Vec<u64>,
}

/// What a walk is chosen from.
pub(super) struct Chooser<'a> {
    pub step: &'a Step,
    pub aligned: &'a dyn Fn(usize) -> bool,
    pub tuning: &'a Tuning,
    pub multiprocessors: usize,
    pub partials: Partials,
}

fn geometry(blocks: usize, threads: usize, walk: impl bytemuck::Pod) -> Geometry {
    Geometry {
        blocks,
        threads,
        walk: bytemuck::cast_slice(&[walk]).to_vec(),
    }
}

/// A divisor of a block's index, which has 32 bits in every kernel.
fn of_blocks(value: usize) -> Divisor {
    Divisor::new(value as u64, 32)
}

fn floor_power_of_two(number: usize) -> usize {
    1 << number.max(1).ilog2()
}

impl Chooser<'_> {
    pub fn choose(&self) -> (Recipe, Geometry) {
        let step = self.step;
        let (class, tile, geometry) = match self.crossing() {
            Some(down) => self.tiles(down),
            None if step.reduced == 0 => self.flat(),
            None if self.is_columns() => self.columns(),
            None => self.rows(),
        };
        let packed = match class {
            Class::Rows { shifted: false, .. } => step.reduced,
            _ => step.all(),
        };
        let touch = |access: &Access| {
            let lanes = if tile.ragged {
                tile.lanes
            } else {
                tile.lanes.min(PACK_BYTES / access.dtype.size())
            };
            let fits = if tile.ragged {
                self.is_flat(access, packed)
            } else {
                self.is_even(access, lanes)
            };
            let per_row = access.varies() != 0
                && access.strides.last() == Some(&0)
                && step.dims.last() >= Some(&lanes);
            let mode = match class {
                Class::Tiles { down } if self.crosses(access, down) => Mode::Transposed,
                Class::Flat { periodic: true } if tile.ragged && per_row => Mode::Ends,
                _ if lanes > 1 && fits && self.is_aligned(access, lanes) => Mode::Pack(lanes),
                _ => Mode::Element,
            };
            Touch {
                size: access.dtype.size(),
                varies: access.varies(),
                mode,
            }
        };
        let (code, accesses) = (step.code.clone(), step.accesses.iter().map(touch).collect());
        let (rank, reduced, params) = (step.dims.len(), step.reduced, step.params.len());
        (
            Recipe {
                code,
                rank,
                reduced,
                accesses,
                params,
                bits: self.bits(),
                class,
                tile,
            },
            geometry,
        )
    }

    /// 32 if every position and offset fits, with room for the threads that overshoot.
    fn bits(&self) -> u32 {
        let step = self.step;
        let span = |access: &Access| -> usize {
            access
                .strides
                .iter()
                .zip(&step.dims)
                .map(|(stride, size)| stride.unsigned_abs() * (size - 1))
                .sum()
        };
        let small = step.size(step.all()) < 1 << 30
            && step.accesses.iter().all(|access| span(access) < 1 << 31);
        if small {
            self.tuning.index_bits as u32
        } else {
            64
        }
    }

    pub fn divisor(&self, value: usize) -> Divisor {
        Divisor::new(value as u64, self.bits())
    }

    /// The loads and stores that move along exactly these dimensions.
    fn moving(&self, dims: DimSet) -> impl Iterator<Item = &Access> + Clone {
        let direct = |instruction: &Instruction| match instruction.action {
            Action::Load(access) | Action::Store(access) => Some(&self.step.accesses[access]),
            _ => None,
        };
        self.step
            .code
            .iter()
            .filter_map(direct)
            .filter(move |access| access.varies() == dims)
    }

    fn is_aligned(&self, access: &Access, lanes: usize) -> bool {
        lanes * access.dtype.size() <= PACK_BYTES
            && access.offset % lanes as isize == 0
            && access.slot.is_some_and(self.aligned)
    }

    /// Whether each row is contiguous, and starts a whole number of packs from the first.
    fn is_even(&self, access: &Access, lanes: usize) -> bool {
        matches!(access.strides.split_last(), Some((1, outer)) if outer.iter().all(|stride| stride % lanes as isize == 0))
    }

    /// Whether it is row-major along these dimensions, and moves along no other.
    fn is_flat(&self, access: &Access, dims: DimSet) -> bool {
        let inside = |dim: usize| self.step.size(dims & !0 << (dim + 1)) as isize;
        access.varies() == dims
            && self
                .step
                .each(dims)
                .all(|dim| access.strides[dim] == inside(dim))
    }

    /// The lanes of a pack that suit the accesses along `dims`, and whether it is ragged.
    ///
    /// It does not look at addresses, so that an array's offset cannot change a reduction's bits.
    fn packing(&self, dims: DimSet, most: usize, may_be_ragged: bool) -> (usize, bool) {
        let (step, streams) = (self.step, self.moving(dims));
        let widest = streams.clone().map(|access| access.dtype.size()).max();
        let lanes = widest.map_or(1, |widest| PACK_BYTES / widest).min(most);
        // Adjacent threads should take adjacent elements of a gathered or scattered row.
        let indexed = step
            .code
            .iter()
            .any(|instruction| match instruction.action {
                Action::Gather(access) | Action::Put(access) | Action::ScatterAdd(access) => {
                    step.accesses[access].strides.last() == Some(&1)
                }
                _ => false,
            });
        let ragged = may_be_ragged && streams.clone().all(|access| self.is_flat(access, dims));
        let even = step.dims.last().is_some_and(|size| size % lanes == 0)
            && streams.clone().all(|access| self.is_even(access, lanes));
        match () {
            () if indexed || lanes == 1 || step.dims.is_empty() => (1, false),
            // One kernel then serves every length.
            () if ragged && (step.dims.len() == 1 || !even) => (lanes, true),
            () if even => (lanes, false),
            () => (1, false),
        }
    }

    /// Elements in a thread's tile: fewer than `light` for much code or many operands, and more
    /// for narrow ones.
    fn elements(&self, light: usize) -> usize {
        let step = self.step;
        let cost: usize = step
            .code
            .iter()
            .map(|i| i.cost() as usize * i.dtype.size().div_ceil(4))
            .sum();
        let loads = step
            .code
            .iter()
            .filter(|i| matches!(i.action, Action::Load(_) | Action::Gather(_)) && i.varies != 0);
        let loaded: usize = loads.map(|load| load.dtype.size()).sum();
        let widest = self
            .moving(step.all())
            .map(|access| access.dtype.size())
            .max()
            .unwrap_or(4);
        let wanted = if widest <= 2 { light * 2 } else { light };
        floor_power_of_two(
            wanted
                .min(light * 96 / cost.max(1))
                .min(light * 16 / loaded.max(1)),
        )
        .clamp(4, 32)
    }

    fn crosses(&self, access: &Access, down: usize) -> bool {
        access.strides[down] == 1 && access.strides.last().is_some_and(|stride| stride.abs() > 1)
    }

    /// A dimension that a map's operand is contiguous along, if its output is along another.
    fn crossing(&self) -> Option<usize> {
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

    fn tiles(&self, down: usize) -> (Class, Tile, Geometry) {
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

    fn flat(&self) -> (Class, Tile, Geometry) {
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

    fn last_is_kept(&self) -> bool {
        self.step.reduced >> (self.step.dims.len() - 1) == 0
    }

    /// Whether the results lie across memory, and are too few for a thread each to fill the GPU.
    fn is_columns(&self) -> bool {
        let (results, items) = (
            self.step.size(self.step.kept()),
            self.step.size(self.step.reduced),
        );
        let short =
            items <= WARP || items <= THREADS && results >= self.multiprocessors * 4 * THREADS;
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

    fn rows(&self) -> (Class, Tile, Geometry) {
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
                .div_ceil(16)
                .next_power_of_two()
                .clamp(WARP, RESIDENT_THREADS);
            (group, count.div_ceil(group))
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
        let threads = if results == 1 {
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
        let walk = walk::Rows {
            splits: of_blocks(splits),
            group: group as u64,
            groups: groups as u64,
            per_block: (groups * rows) as u64,
            lanes: lanes as u64,
            pitch: (group * lanes) as u64,
            per_tile: per_tile as u64,
            end: end as u64,
            partials: self.partials,
        };
        (
            Class::Rows { resident, shifted },
            Tile {
                lanes,
                ragged,
                packs,
                rows,
            },
            geometry(sets * splits, threads, walk),
        )
    }

    fn columns(&self) -> (Class, Tile, Geometry) {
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
        // last block fewer partial results.
        let run = step.size(step.all() & !0 << (step.reduced.ilog2() + 1));
        let narrow = run <= 2 * WARP;
        let pitch = if narrow {
            run
        } else {
            (lanes * if results >= 1024 { WARP } else { WARP / 2 }).max(WARP)
        };
        let shifted = ragged && !narrow;
        let width = if shifted { pitch - lanes } else { pitch };
        let depth = THREADS * lanes / pitch;
        let depth = if depth > 8 { depth / 8 * 8 } else { depth };
        let packs = (elements / lanes).clamp(4, 8);
        let sets = results.div_ceil(width);
        let splits = self.splits(sets, items.div_ceil(2 * depth * packs), width);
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
