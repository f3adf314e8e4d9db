//! A step, cut into tasks and tiles, with a program for each shape of tile.

use super::compile::{Accumulator, Context};
use super::memory::STREAMED;
use super::program::{Program, SMALL_SLOTS, base};
use super::threads;
use super::tiling::Tiling;
use crate::plan::{Access, Action, DimSet, Param, Step, limits};
use evenkeel_simd::fold;
use evenkeel_simd::memory::LINE;

/// The most scratch of a small step, which takes it from the stack.
pub(super) const SMALL_SCRATCH: usize = 16 << 10;

/// A number for each of a kernel's [`Cut`]s.
pub(super) type Point = [usize; limits::DIMS];

/// A dimension that one tile does not cover.
pub(super) struct Cut {
    pub(super) dim: usize,
    pub(super) size: usize,
    pub(super) tile: usize,
    pub(super) task: usize,
    /// What a task's number is divided by, to give its place along this dimension.
    pub(super) period: usize,
    /// The bytes that each access moves by, per position.
    pub(super) strides: Vec<isize>,
    /// The stride of positions along the reduced dimensions. 0 for a kept dimension.
    pub(super) items: usize,
}

/// A program for each shape that a box can have: full, or cut short along some dimensions.
#[derive(Default)]
pub(super) struct Shapes {
    /// The cuts along which the last box is short, and where that one starts.
    pub(super) short: Vec<(usize, usize)>,
    pub(super) programs: Vec<Program>,
}

/// An operand that each task first copies to its scratch.
pub(super) struct Staged {
    pub(super) access: usize,
    pub(super) source: Access,
    pub(super) offset: usize,
}

/// Where an access starts: some bytes into a slot, or at a position that is in none.
pub(super) struct Origin(usize, isize);

impl Origin {
    pub fn of(access: &Access) -> Self {
        Self(
            access.slot.unwrap_or(usize::MAX),
            access.offset.wrapping_mul(unit(access)),
        )
    }

    #[inline(always)]
    pub fn among(&self, slots: &[usize]) -> usize {
        debug_assert!(self.0 < slots.len() || self.0 == usize::MAX);
        (slots.get(self.0).unwrap_or(&0)).wrapping_add_signed(self.1)
    }
}

/// What an access's base moves by, per element.
fn unit(access: &Access) -> isize {
    access.slot.map_or(1, |_| access.dtype.size() as isize)
}

/// The program of a step that is one tile and needs little scratch. Its bases are the slots themselves.
pub(super) struct Small {
    pub(super) program: Program,
    /// How many of the first slots that takes.
    pub(super) slots: usize,
}

impl Small {
    fn new(mut program: Program, origins: &[Origin], slots: usize) -> Self {
        for place in (program.loops.iter_mut()).flat_map(|each| &mut each.operands.places) {
            if let Some(access) = place.base.checked_sub(base::ACCESSES) {
                let Origin(slot, offset) = origins[access];
                place.base = if slot < slots {
                    base::ACCESSES + slot
                } else {
                    base::ZERO
                };
                place.offset = place.offset.wrapping_add_signed(offset);
            }
        }
        Self { program, slots }
    }
}

pub(crate) struct Kernel {
    pub(super) step: Step,
    pub(super) origins: Vec<Origin>,
    pub(super) tiling: Tiling,
    /// In the order that a task loops over them.
    pub(super) cuts: Vec<Cut>,
    /// In place of `body`.
    pub(super) small: Option<Small>,
    pub(super) body: Shapes,
    pub(super) tail: Shapes,
    pub(super) constants: Vec<u64>,
    pub(super) accumulators: Vec<Accumulator>,
    pub(super) staged: Vec<Staged>,
    pub(super) tasks: usize,
    /// The tasks, numbered consecutively, that share the same results.
    pub(super) splits: usize,
    /// The bytes of a task's states, and where they are in its scratch if it is alone with them.
    pub(super) states: (usize, usize),
    pub(super) scratch: usize,
    pub(super) streams: bool,
    /// The access of a scatter, and its elements, if each thread adds to a copy of its own.
    pub(super) private: Option<(usize, usize)>,
}

impl Shapes {
    fn new(cuts: &[Cut], full: &[usize], compile: impl Fn(&[usize]) -> Program) -> Self {
        let last = |cut: &Cut| cut.size / full[cut.dim] * full[cut.dim];
        let short: Vec<_> = cuts
            .iter()
            .map(last)
            .enumerate()
            .filter(|&(cut, last)| last < cuts[cut].size)
            .collect();
        let program = |choice: usize| {
            let mut extents = full.to_vec();
            for (_, &(cut, last)) in short
                .iter()
                .enumerate()
                .filter(|(bit, _)| choice >> bit & 1 == 1)
            {
                extents[cuts[cut].dim] = cuts[cut].size - last;
            }
            compile(&extents)
        };
        Self {
            programs: (0..1 << short.len()).map(program).collect(),
            short,
        }
    }

    #[inline]
    pub fn choose(&self, at: &Point) -> usize {
        self.short.iter().rev().fold(0, |choice, &(cut, last)| {
            choice << 1 | usize::from(at[cut] == last)
        })
    }
}

/// What follows from the code of a step, whatever its sizes.
pub(crate) struct Prepared;

impl Prepared {
    pub fn new(_: &Step) -> Self {
        Self
    }
}

impl Kernel {
    pub fn new(_: &Prepared, mut step: Step) -> Self {
        let points = step.size(step.all());
        let streams = step.code.iter().any(|i| {
            matches!(i.action, Action::Store(_))
                && i.varies == step.all()
                && points.saturating_mul(i.dtype.size()) >= STREAMED
        });
        let scatter = step.code.iter().find_map(|i| {
            if let Action::ScatterAdd(access) = i.action {
                Some(access)
            } else {
                None
            }
        });
        let private = scatter
            .map(|access| (access, step.scatter_len))
            .filter(|target| target.1 <= points / (2 * threads::count()));
        // Tasks that differed only along these could add to the same element.
        let undivided = scatter
            .filter(|_| private.is_none())
            .map_or(0, |access| step.all() & !step.accesses[access].varies());
        let tiling = Tiling::new(&step, undivided, streams);

        let (staged, staged_bytes) = stage(&mut step, &tiling);
        let (accumulators, state_bytes) = accumulators(&step, &tiling);
        let (cuts, tasks, splits) = cuts(&step, &tiling);
        let context = Context {
            step: &step,
            tiling: &tiling,
            accumulators: &accumulators,
            streams,
        };
        let mut body = Shapes::new(&cuts, &tiling.tile, |extents| context.body(extents));
        let mut results = tiling.task.clone();
        step.each(step.reduced).for_each(|dim| results[dim] = 1);
        let tail = if accumulators.is_empty() {
            Shapes::default()
        } else {
            Shapes::new(&cuts, &results, |extents| context.tail(extents))
        };
        let registers = body
            .programs
            .iter()
            .chain(&tail.programs)
            .map(|program| program.scratch)
            .max()
            .unwrap_or(0);
        let constants = step
            .params
            .iter()
            .map(|param| {
                if let Param::Constant(bits) | Param::Size(bits) = *param {
                    bits
                } else {
                    0
                }
            })
            .collect();
        let (states, scratch) = (
            (state_bytes, staged_bytes),
            staged_bytes + state_bytes + registers,
        );
        let private = private.filter(|_| tasks > 1);
        let origins: Vec<_> = step.accesses.iter().map(Origin::of).collect();
        let slots = step.accesses.iter().filter_map(|access| access.slot);
        let slots = slots.max().map_or(0, |last| last + 1);
        let is_small =
            cuts.is_empty() && scratch <= SMALL_SCRATCH && !streams && slots <= SMALL_SLOTS;
        let small = (body.programs.pop_if(|_| is_small))
            .map(|program| Small::new(program, &origins, slots));
        Self {
            origins,
            step,
            tiling,
            cuts,
            small,
            body,
            tail,
            constants,
            accumulators,
            staged,
            tasks,
            splits,
            states,
            scratch,
            streams,
            private,
        }
    }
}

/// Points the staged accesses at the task's scratch, and gives the bytes of that they take.
fn stage(step: &mut Step, tiling: &Tiling) -> (Vec<Staged>, usize) {
    let (mut staged, mut bytes) = (Vec::new(), 0);
    for &(index, across) in &tiling.staged {
        let access = &mut step.accesses[index];
        staged.push(Staged {
            access: index,
            source: access.clone(),
            offset: bytes,
        });
        let (size, mut stride) = (access.dtype.size(), 1);
        for &dim in tiling.layout.iter().rev() {
            if access.strides[dim] != 0 {
                // An odd number of lines keeps the rows being written aligned, and out of one cache set.
                if dim == across && tiling.pads_rows {
                    stride = ((stride * size).div_ceil(LINE) | 1) * LINE / size;
                }
                access.strides[dim] = stride as isize;
                stride *= tiling.task[dim];
            }
        }
        bytes += (stride * size).next_multiple_of(LINE);
    }
    (staged, bytes)
}

/// The reductions that tasks accumulate, and the bytes of a task's states.
fn accumulators(step: &Step, tiling: &Tiling) -> (Vec<Accumulator>, usize) {
    let results: usize = step.each(step.kept()).map(|dim| tiling.task[dim]).product();
    let (mut accumulators, mut bytes) = (Vec::new(), 0);
    for (instruction, each) in step
        .code
        .iter()
        .enumerate()
        .filter(|_| !tiling.is_whole(step))
    {
        if let Action::Reduce(reducer) = each.action {
            let loops = fold::of(reducer, step.code[each.args[0]].dtype);
            accumulators.push(Accumulator {
                instruction,
                loops,
                offset: bytes,
            });
            bytes += (results * loops.state_size).next_multiple_of(LINE);
        }
    }
    (accumulators, bytes)
}

/// The cuts, the number of tasks, and how many of those share their results.
fn cuts(step: &Step, tiling: &Tiling) -> (Vec<Cut>, usize, usize) {
    let tasks = |dims: DimSet| {
        step.each(dims)
            .map(|dim| step.dims[dim].div_ceil(tiling.task[dim]))
            .product::<usize>()
    };
    let cut = |&dim: &usize| {
        let (inside, reduced) = (step.all() & !0 << (dim + 1), step.reduced >> dim & 1 == 1);
        Cut {
            dim,
            size: step.dims[dim],
            tile: tiling.tile[dim],
            task: tiling.task[dim],
            period: tasks(if reduced {
                inside & step.reduced
            } else {
                inside | step.reduced
            }),
            strides: step
                .accesses
                .iter()
                .map(|access| access.strides[dim] * unit(access))
                .collect(),
            items: if reduced {
                step.size(inside & step.reduced)
            } else {
                0
            },
        }
    };
    let cuts = tiling
        .order
        .iter()
        .filter(|&&dim| tiling.tile[dim] < step.dims[dim])
        .map(cut)
        .collect();
    (cuts, tasks(step.all()), tasks(step.reduced))
}
