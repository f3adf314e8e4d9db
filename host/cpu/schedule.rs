//! The tasks of a step that is more than one small tile, and a program for each shape of tile.

use super::compile::{Accumulators, Compiler};
use super::extents::{Extents, inner_first, size, smaller};
use super::kernel::unit;
use super::prepared::Prepared;
use super::program::TileProgram;
use super::tiling::{Tiling, task_elements};
use crate::plan::{Access, DimSet, Step, limits};
use arrayvec::ArrayVec;
use evenkeel_simd::memory::LINE;
use smallvec::SmallVec;

/// A number for each of a schedule's [`Cut`]s.
pub(super) type Point = [usize; limits::DIMS];

/// A dimension that one tile does not cover.
pub(super) struct Cut {
    pub dim: usize,
    pub size: usize,
    pub tile: usize,
    pub task: usize,
    /// What a task's number is divided by, to give its place along this dimension.
    pub period: usize,
    /// The bytes that each access moves by, per position.
    pub strides: SmallVec<isize, 6>,
    /// The stride of positions along the reduced dimensions. 0 for a kept dimension.
    pub items: usize,
}

/// A program for each shape that a box can have: it may be cut short by its task or by the step.
#[derive(Default)]
pub(super) struct Shapes {
    /// The cuts along which boxes differ, and their extents along each, with the full one first.
    edges: SmallVec<(usize, ArrayVec<usize, 3>), 2>,
    pub programs: SmallVec<TileProgram, 2>,
}

impl Shapes {
    fn new(cuts: &[Cut], full: &Extents, mut compile: impl FnMut(&Extents) -> TileProgram) -> Self {
        let mut shapes = Self::default();
        for (index, cut) in cuts.iter().enumerate() {
            let extent = full[cut.dim];
            let mut extents = ArrayVec::from_iter([extent]);
            for short in [cut.task % extent, cut.size % cut.task % extent] {
                if short != 0 && !extents.contains(&short) {
                    extents.push(short);
                }
            }
            if extents.len() > 1 {
                shapes.edges.push((index, extents));
            }
        }
        for mut choice in 0..shapes.edges.iter().map(|each| each.1.len()).product() {
            let mut shape = *full;
            for (cut, extents) in shapes.edges.iter().rev() {
                shape[cuts[*cut].dim] = extents[choice % extents.len()];
                choice /= extents.len();
            }
            shapes.programs.push(compile(&shape));
        }
        shapes
    }

    /// Which program is for the box at a point, in a task with that end.
    #[inline]
    pub fn choose(&self, at: &Point, end: &Point) -> usize {
        self.edges.iter().fold(0, |choice, (cut, extents)| {
            let extent = extents[0].min(end[*cut] - at[*cut]);
            choice * extents.len() + extents.iter().take_while(|&&each| each != extent).count()
        })
    }
}

/// An operand that each task first copies to its scratch.
pub(super) struct Staged {
    pub access: usize,
    pub source: Access,
    pub offset: usize,
}

pub(super) struct Schedule {
    pub step: Step,
    /// In the order that a task loops over them.
    pub cuts: SmallVec<Cut, 2>,
    pub body: Shapes,
    /// What turns a task's accumulators into results.
    pub tail: Shapes,
    pub accumulators: Vec<Accumulators>,
    pub staged: Vec<Staged>,
    pub tasks: usize,
    /// The tasks, numbered consecutively, that take the parts of the same results.
    pub parts: usize,
    /// The consecutive tasks that a thread takes at once.
    pub bundle: usize,
    /// A thread's scratch has its staged operands, a task's accumulators, and then the registers.
    pub staged_bytes: usize,
    pub accumulator_bytes: usize,
    pub scratch: usize,
    pub streams: bool,
    /// The access of a scatter, if each thread adds to a copy of its own.
    pub private: Option<usize>,
}

impl Schedule {
    /// `whole` is the program of a step that is one tile, if that has been compiled.
    pub fn new(
        prepared: &Prepared,
        mut step: Step,
        tiling: &Tiling,
        mut whole: Option<TileProgram>,
    ) -> Self {
        let (staged, staged_bytes) = stage(&mut step, tiling);
        let (accumulators, accumulator_bytes) = accumulators(prepared, &step, tiling);
        let tasks = |dims: DimSet| -> usize {
            let along = |dim: usize| step.dims[dim].div_ceil(tiling.task[dim]);
            inner_first(dims).map(along).product()
        };
        let cut = |dim: usize| {
            let (inside, is_reduced) = (step.all() & !1 << dim, step.reduced >> dim & 1 == 1);
            let stride = |access: &Access| access.strides[dim] * unit(access);
            Cut {
                dim,
                size: step.dims[dim],
                tile: tiling.tile[dim],
                task: tiling.task[dim],
                period: tasks(match is_reduced {
                    true => inside & step.reduced,
                    false => inside | step.reduced,
                }),
                strides: step.accesses.iter().map(stride).collect(),
                items: usize::from(is_reduced) * size(&step.dims, inside & step.reduced),
            }
        };
        let is_cut = smaller(&tiling.tile, &step.dims, step.all());
        let cut_dims = tiling
            .loop_order(&step)
            .filter(|dim| is_cut >> dim & 1 == 1);
        let cuts: SmallVec<Cut, 2> = cut_dims.map(cut).collect();

        let body = Shapes::new(&cuts, &tiling.tile, |extents| {
            let compile = || Compiler::new(prepared, &step, tiling, &accumulators, extents).body();
            whole.take().unwrap_or_else(compile)
        });
        let mut tail = Shapes::default();
        if tiling.accumulates {
            let mut results = tiling.task;
            inner_first(step.reduced).for_each(|dim| results[dim] = 1);
            tail = Shapes::new(&cuts, &results, |extents| {
                Compiler::new(prepared, &step, tiling, &accumulators, extents).tail()
            });
        }
        let programs = body.programs.iter().chain(&tail.programs);
        let registers = programs.map(|program| program.scratch).max().unwrap_or(0);
        let (tasks, parts) = (tasks(step.all()), tasks(step.reduced));
        let task_size = size(&tiling.task, step.all());
        let bundle = (task_elements(prepared, tiling.points) + task_size / 2) / task_size;
        let scatter = prepared.scatter.filter(|_| tiling.privatizes && tasks > 1);
        Self {
            cuts,
            body,
            tail,
            accumulators,
            staged,
            tasks,
            parts,
            bundle: if parts > 1 { bundle.max(1) } else { 1 },
            staged_bytes,
            accumulator_bytes,
            scratch: staged_bytes + accumulator_bytes + registers,
            streams: tiling.streams,
            private: scatter.map(|scatter| scatter.access),
            step,
        }
    }
}

/// Points the staged accesses at the task's scratch, and returns the bytes that they take there.
fn stage(step: &mut Step, tiling: &Tiling) -> (Vec<Staged>, usize) {
    let (mut staged, mut bytes, all) = (Vec::new(), 0, step.all());
    for index in tiling.staged.iter().map(|&index| usize::from(index)) {
        let access = &mut step.accesses[index];
        staged.push(Staged {
            access: index,
            source: access.clone(),
            offset: bytes,
        });
        let (size, mut stride) = (access.dtype.size(), 1);
        for dim in inner_first(all & access.varies()) {
            // An odd number of lines keeps the rows being written aligned, and out of one cache set.
            if tiling.padded == Some(dim) {
                stride = ((stride * size).div_ceil(LINE) | 1) * LINE / size;
            }
            access.strides[dim] = stride as isize;
            stride *= tiling.task[dim];
        }
        bytes += (stride * size).next_multiple_of(LINE);
    }
    (staged, bytes)
}

/// The accumulators that a task keeps from tile to tile, and their bytes.
fn accumulators(prepared: &Prepared, step: &Step, tiling: &Tiling) -> (Vec<Accumulators>, usize) {
    let (mut accumulators, mut bytes) = (Vec::new(), 0);
    let partials = match tiling.order.phases {
        1 => 0,
        phases => phases * size(&tiling.tile, step.kept()),
    };
    for &(instruction, loops) in prepared.reductions.iter().filter(|_| tiling.accumulates) {
        let [offset, partials] = [size(&tiling.task, step.kept()), partials].map(|count| {
            let offset = bytes;
            bytes += (count * loops.accumulator_size).next_multiple_of(LINE);
            offset
        });
        accumulators.push(Accumulators {
            instruction,
            loops,
            offset,
            partials,
        });
    }
    (accumulators, bytes)
}
