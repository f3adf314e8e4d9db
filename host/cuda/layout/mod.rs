//! Chooses how threads walk a step: the class of its layout, and the launch's geometry.

mod maps;
mod reductions;

use super::tuning::Tuning;
use crate::plan::PACK_BYTES;
use crate::plan::{Access, Action, DimSet, Instruction, Step};
use evenkeel_kernels::walk::{self, BLOCK, Divisor, Partials};

const THREADS: usize = BLOCK as usize;
pub(super) const WARP: usize = 32;
/// The warps in a block.
pub(super) const WARPS: usize = THREADS / WARP;
pub(super) const SECTOR: usize = walk::SECTOR as usize;
/// The most threads that hold a row in their registers.
pub(super) const RESIDENT_THREADS: usize = 512;
/// The most bytes of shared memory in a block.
const SHARED_BYTES: usize = 48 << 10;
/// The most bins in that, whose first word is not one.
pub(super) const BINS: usize = SHARED_BYTES / 8 - 1;
/// The most bytes that a reducer's state takes in memory.
const STATE_BYTES: usize = 24;
/// The room that a device has for partial results, and its number of tickets.
pub(super) const PARTIAL_BYTES: usize = 4 << 20;
pub(super) const TICKETS: usize = 8192;

/// All that a kernel's text depends on. It holds no size and no scalar.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Recipe {
    pub code: Vec<Instruction>,
    pub rank: usize,
    pub all: DimSet,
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
    /// A flat scatter through shared memory, which has room for so many bins. `start` is the access
    /// of the target's old values.
    Bins {
        room: usize,
        start: usize,
    },
    /// Rectangles of the last dimension and this one.
    Tiles {
        down: usize,
    },
    /// If `shifted`, packs are aligned in the whole array, rather than in each row. One that
    /// `prefetches` asks the cache for a later block's rows.
    Rows {
        resident: bool,
        prefetches: bool,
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
    /// Read along the other side of a rectangle.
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
    /// The address of the totals that the blocks of a scatter share.
    pub totals: u64,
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
                self.step.is_flat(access, packed)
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
        let (code, accesses) = (
            step.code.to_vec(),
            step.accesses.iter().map(touch).collect(),
        );
        let (rank, reduced, params) = (step.dims.len(), step.reduced, step.params.len());
        (
            Recipe {
                code,
                rank,
                all: step.all(),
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
        let ragged = may_be_ragged
            && streams
                .clone()
                .all(|access| self.step.is_flat(access, dims));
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
}
