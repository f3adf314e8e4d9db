//! Maps a step to threads: chooses its kernel's key, and the grid that launches it.

mod maps;
mod reductions;

use super::tuning::Tuning;
use crate::Result;
use crate::plan::{Access, Action, DimSet, Instruction, Operand, PACK_BYTES, Step};
use evenkeel_kernels::mapping::{self, BLOCK, Divisor};
use std::sync::Arc;

pub(super) const THREADS: usize = BLOCK as usize;
pub(super) const WARP: usize = 32;
/// The warps in a block.
pub(super) const WARPS: usize = THREADS / WARP;
pub(super) const SECTOR: usize = mapping::SECTOR as usize;
/// The most bytes of shared memory in a block.
const SHARED_BYTES: usize = 48 << 10;
/// The most bins in shared memory, whose first word is not a bin.
pub(super) const BINS: usize = SHARED_BYTES / 8 - 1;
/// The counters that tell which of the blocks that share a result is the last to finish.
pub(super) const TICKETS: usize = 16384;

/// All that a kernel's PTX depends on. It holds no size and no scalar.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct KernelKey {
    pub code: Arc<[Instruction]>,
    pub rank: usize,
    pub all: DimSet,
    pub reduced: DimSet,
    pub accesses: Vec<AccessKey>,
    pub params: usize,
    pub index_bits: u32,
    /// The launch bound.
    pub max_threads: usize,
    pub mapping: Mapping,
    pub tile: Tile,
}

/// How threads map to the iteration space. Each mapping has a skeleton.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Mapping {
    /// If `periodic`, a thread keeps its position in all but the outermost dimension.
    Flat { periodic: bool },
    /// A flat scatter through up to `capacity` bins in shared memory. `start` is the access of the
    /// target's old values.
    Bins { capacity: usize, start: usize },
    /// A transpose through shared memory, of the last dimension and `down`.
    Transpose { down: usize },
    /// A group of threads reduces each row, `batch` elements a thread at a time. A `resident` row
    /// stays in registers. Rows that are `peeled` for alignment start inside a pack.
    Rows {
        resident: bool,
        prefetches: bool,
        peeled: bool,
        batch: usize,
    },
    /// A block reduces adjacent columns.
    Columns { peeled: bool },
}

/// A thread's work in one iteration of its loop.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Tile {
    /// Elements in a pack, the vector that one instruction loads or stores.
    pub pack_len: usize,
    /// Whether a pack can cross the end of the last dimension.
    pub partial: bool,
    /// Packs in each row.
    pub packs: usize,
    pub rows: usize,
    /// The most packs whose loads are in flight together.
    pub in_flight: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct AccessKey {
    pub size: usize,
    pub varies: DimSet,
    pub mode: Mode,
}

/// How a kernel makes an access.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Mode {
    Element,
    /// So many elements at a time: a whole pack, or part of one if the elements are wide.
    Pack(usize),
    /// A partial pack's first and last elements, as it spans two rows at most and each has one value.
    Ends,
    /// Read along the other dimension of a transpose.
    Transposed,
}

pub(super) struct Grid {
    pub blocks: usize,
    pub threads: usize,
    /// The skeleton's parameters.
    pub words: Vec<u64>,
}

/// What a mapping is chosen from.
pub(super) struct Mapper<'a> {
    pub step: &'a Step,
    pub aligned: &'a dyn Fn(usize) -> bool,
    pub tuning: &'a Tuning,
    pub multiprocessors: usize,
    /// The bytes of one result's accumulators, over all the step's reductions.
    pub accumulator_bytes: usize,
    /// The addresses of the tickets, and of the totals that the blocks of a scatter share.
    pub tickets: u64,
    pub totals: u64,
    /// Gives the address of so many bytes for blocks' partial results.
    pub scratch: &'a dyn Fn(usize) -> Result<usize>,
}

fn grid(blocks: usize, threads: usize, parameters: impl bytemuck::Pod) -> Grid {
    Grid {
        blocks,
        threads,
        words: bytemuck::cast_slice(&[parameters]).to_vec(),
    }
}

/// A divisor of a block's index, which has 32 bits in every kernel.
fn of_blocks(value: usize) -> Divisor {
    Divisor::new(value as u64, 32)
}

fn floor_power_of_two(number: usize) -> usize {
    1 << number.max(1).ilog2()
}

/// Elements in the tile of a light program, from the tuning's `base`: twice as many if they are narrow.
fn light_tile_len(base: usize, operand: Operand) -> usize {
    let narrow = matches!(operand.element_bytes, 1 | 2);
    (base << usize::from(narrow)).min(32)
}

/// The elements in a pack of an operand, up to `most`. Packs must divide each contiguous `run`,
/// unless the operand is dense and they may cross from one run to the next.
///
/// It does not look at addresses, so that an array's offset cannot change a reduction's bits.
fn pack_len(operand: Operand, most: usize, run: usize, may_cross: bool) -> usize {
    let len = (PACK_BYTES.checked_div(operand.element_bytes)).map_or(1, |len| len.min(most));
    let fits = operand.dense && may_cross || operand.unit_stride && run.is_multiple_of(len);
    if fits { len } else { 1 }
}

/// Whether each row of an access is contiguous, and starts a whole number of packs from the first.
fn has_whole_packs(access: &Access, pack_len: usize) -> bool {
    let divides = |stride: &isize| stride % pack_len as isize == 0;
    matches!(access.strides.split_last(), Some((1, outer)) if outer.iter().all(divides))
        && divides(&access.gather_stride)
}

impl Mapper<'_> {
    pub fn choose(&self) -> Result<(KernelKey, Grid)> {
        let step = self.step;
        let operand = self.operand();
        let (mapping, tile, grid) = match self.transposed_dim() {
            Some(down) => self.transpose(operand, down),
            None if step.reduced == 0 => self.flat(operand),
            None if self.is_columns(operand) => self.columns(operand)?,
            None => self.rows(operand)?,
        };
        let access_key = |(index, access): (usize, &Access)| AccessKey {
            size: access.dtype.size(),
            varies: access.varies(),
            mode: self.mode(index, mapping, tile),
        };
        let key = KernelKey {
            code: step.code.clone(),
            rank: step.dims.len(),
            all: step.all(),
            reduced: step.reduced,
            accesses: step.accesses.iter().enumerate().map(access_key).collect(),
            params: step.params.len(),
            index_bits: self.index_bits(),
            max_threads: grid.threads.next_multiple_of(4 * WARP).max(THREADS),
            mapping,
            tile,
        };
        Ok((key, grid))
    }

    fn mode(&self, index: usize, mapping: Mapping, tile: Tile) -> Mode {
        let (step, access) = (self.step, &self.step.accesses[index]);
        let len = match tile.partial {
            true => tile.pack_len,
            false => tile.pack_len.min(PACK_BYTES / access.dtype.size()),
        };
        // A partial pack is addressed by its offset in a flat array.
        let is_packed = match mapping {
            _ if !tile.partial => has_whole_packs(access, len),
            Mapping::Rows { peeled: false, .. } => step.is_flat(access, step.reduced),
            Mapping::Columns { .. } => {
                let is_stored = step.code.iter().any(|i| i.action == Action::Store(index));
                self.reduces_leading_dims() && !is_stored && step.is_flat(access, step.all())
            }
            _ => step.is_flat(access, step.all()),
        };
        let is_per_row = access.varies() != 0
            && access.strides.last() == Some(&0)
            && step.dims.last() >= Some(&len);
        match mapping {
            Mapping::Transpose { down } if maps::is_transposed(access, down) => Mode::Transposed,
            Mapping::Flat { periodic: true } if tile.partial && is_per_row => Mode::Ends,
            _ if len > 1 && is_packed && self.is_aligned(access, len) => Mode::Pack(len),
            _ => Mode::Element,
        }
    }

    /// 32 if every position and offset fits, with a margin for the threads that overshoot.
    fn index_bits(&self) -> u32 {
        let step = self.step;
        let span = |access: &Access| -> usize {
            let along = |(stride, size): (&isize, &usize)| stride.unsigned_abs() * (size - 1);
            access.strides.iter().zip(&step.dims).map(along).sum()
        };
        let small = step.size(step.all()) < 1 << 30
            && step.accesses.iter().all(|access| span(access) < 1 << 31);
        match small {
            true => self.tuning.index_bits as u32,
            false => 64,
        }
    }

    pub fn divisor(&self, value: usize) -> Divisor {
        Divisor::new(value as u64, self.index_bits())
    }

    /// The loads and stores that have an element for each point of the step.
    fn streams(&self) -> impl Iterator<Item = &Access> {
        let direct = self.step.code.iter().filter_map(|i| match i.action {
            Action::Load(access) | Action::Store(access) => Some(&self.step.accesses[access]),
            _ => None,
        });
        direct.filter(|access| access.varies() == self.step.all())
    }

    /// The layout of a rounding reduction's operand, or else of all those streams.
    fn operand(&self) -> Operand {
        let step = self.step;
        if let Some(operand) = step.operand {
            return operand;
        }
        let widest = self.streams().map(|access| access.dtype.size()).max();
        // Adjacent threads should take adjacent elements of a gathered or scattered row.
        let indexes_rows = step.code.iter().any(|i| match i.action {
            Action::Gather(access) | Action::Put(access) | Action::ScatterAdd(access) => {
                step.accesses[access].strides.last() == Some(&1)
            }
            _ => false,
        });
        let packed = widest.filter(|_| !indexes_rows && !step.dims.is_empty());
        let all = |test: &dyn Fn(&Access, usize) -> bool| {
            packed.is_some_and(|bytes| self.streams().all(|it| test(it, PACK_BYTES / bytes)))
        };
        Operand {
            element_bytes: widest.unwrap_or(0),
            unit_stride: all(&has_whole_packs),
            dense: all(&|access, _| step.is_flat(access, step.all())),
        }
    }

    fn is_aligned(&self, access: &Access, pack_len: usize) -> bool {
        pack_len * access.dtype.size() <= PACK_BYTES
            && access.offset % pack_len as isize == 0
            && access.slot.is_some_and(self.aligned)
    }

    /// Whether packs of this length can be partial. In one dimension they always can, so that one
    /// kernel serves every length.
    fn is_partial(&self, pack_len: usize) -> bool {
        let dims = &self.step.dims;
        pack_len > 1 && (dims.len() == 1 || !dims[dims.len() - 1].is_multiple_of(pack_len))
    }

    /// Elements that a thread has the registers to compute at once: [`light_tile_len`], or fewer for
    /// much code or many operands.
    fn tile_len(&self, base: usize, operand: Operand) -> usize {
        let code = self.step.code.iter();
        let cost = |i: &Instruction| i.cost() as usize * i.dtype.size().div_ceil(4);
        let loaded = |i: &Instruction| match i.action {
            Action::Load(_) | Action::Gather(_) if i.varies != 0 => i.dtype.size(),
            _ => 0,
        };
        let by_cost = base * 96 / code.clone().map(cost).sum::<usize>().max(1);
        let by_loads = base * 16 / code.map(loaded).sum::<usize>().max(1);
        floor_power_of_two(by_cost.min(by_loads)).clamp(4, light_tile_len(base, operand))
    }
}
