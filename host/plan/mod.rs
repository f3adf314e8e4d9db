//! The planner, which cuts a [`Program`] into a few fused steps. It knows no device.
//!
//! `expand` rewrites the user's operations as a `graph` of primitives. `schedule` decides which
//! values go to memory, and has `fuse` build the [`Step`] that computes each, over an iteration
//! `space`. `lifetimes` orders the steps. All of them compute with `symbolic` sizes.
#![forbid(unsafe_code)]

mod expand;
mod fuse;
mod graph;
mod layout;
mod lifetimes;
mod report;
mod schedule;
mod space;
mod step;
mod symbolic;

pub use report::PlanReport;
pub(crate) use step::{Access, Action, DimSet, Instruction, Param, Step};
#[cfg(feature = "cuda")]
pub(crate) use step::{Operand, dims_in};
pub(crate) use symbolic::Binding;

use crate::program::Program;
use evenkeel_ir::DType;
use symbolic::{Size, Trace};

type Shape = crate::Shape<Size>;
type View = crate::shape::View<Size>;

/// The alignment that lets a device use its widest loads.
pub(crate) const PACK_BYTES: usize = 16;

/// Fusion stops at these limits, and the rest of the expression goes to earlier steps.
pub(crate) mod limits {
    /// Instructions in a step.
    pub const INSTRUCTIONS: usize = 128;
    /// Arrays that a step reads or writes.
    pub const ACCESSES: usize = 24;
    /// Large temporaries that a step is the first to need, which are all in memory at once.
    pub const TEMPORARIES: usize = 3;
    /// Reductions in a step.
    pub const REDUCTIONS: usize = 6;
    /// Dimensions of a step's iteration space.
    pub const DIMS: usize = 10;
    /// Values, each through one view, that a step looks at.
    pub const DEMANDS: usize = 1024;
    /// Steps that may each compute the same value again.
    pub const RECOMPUTATIONS: u8 = 6;
    /// The longest contiguous row that stays on chip between being reduced and being mapped.
    pub const ROW_ON_CHIP: usize = 1 << 14;
    /// The longest such row that is not along the last axes.
    pub const COLUMN_ON_CHIP: usize = 32;
    /// A broadcast operand that costs this many instructions is computed once, by its own step.
    pub const COSTLY: u32 = 16;
    /// The same in a reduction, where the back ends share a broadcast operand among several rows.
    pub const COSTLY_IN_REDUCTION: u32 = 64;
    /// With fewer elements than this, saving a launch matters more than saving work or memory.
    pub const LARGE: usize = 1 << 15;
}

/// What the planner needs to know about a device.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    /// It keeps the totals of a scatter to at most so many elements, which is then one step.
    pub bins: usize,
}

/// Steps to run in order, for every set of sizes that [`bind`](Self::bind) accepts.
///
/// A *slot* is the position of an address in the list that a launch is given. The program's inputs
/// come first, and then `buffers`.
pub(crate) struct Plan {
    pub stages: Vec<Stage>,
    pub inputs: usize,
    pub buffers: Vec<Buffer>,
    /// The slot of each result, or `None` if that is written to an input.
    pub outputs: Vec<Option<usize>>,
    pub checks: Option<Checks>,
    trace: Trace,
}

/// A step, and the temporaries around it.
pub(crate) struct Stage {
    step: Step<Size>,
    /// The value and type of each [`Param::Size`], in order.
    size_params: Vec<(Size, DType)>,
    /// The program's instructions that it computes, and the shape of what it reads from each slot.
    origins: Vec<usize>,
    reads: Vec<(usize, Shape, DType)>,
    /// The slots of the temporaries that it is the first to use, and the last.
    pub allocates: Vec<usize>,
    pub frees: Vec<usize>,
}

/// Memory that steps fill.
pub(crate) struct Buffer {
    shape: Shape,
    dtype: DType,
    /// The program's instruction whose value it holds, or is a part of.
    origin: usize,
    reason: Reason,
}

/// Why a value is in memory.
#[derive(Clone, Copy, PartialEq)]
enum Reason {
    Result,
    Reduction,
    Concat,
    GatherSource,
    NotStrided,
    CostlyBroadcast,
    Reused,
    Limit,
    Scatter,
    IndexCheck,
}

/// How a plan reports bad indices.
pub(crate) struct Checks {
    /// The slot of the flags: a word for each check, zero at the start, that a bad index sets.
    pub slot: usize,
    /// The program's instruction that each check is for.
    pub origins: Vec<usize>,
    /// How many of the first stages include every check. None of those writes to an input.
    pub stages: usize,
}

impl Plan {
    pub fn new(program: &Program, sizes: &[isize], target: Target) -> Self {
        let (mut plan, trace) = Trace::record(sizes, || {
            let (graph, roots) = expand::expand(program, target);
            schedule::schedule(graph, &roots)
        });
        lifetimes::order_stages(&mut plan);
        lifetimes::place_temporaries(&mut plan);
        Self { trace, ..plan }
    }

    /// The values of its symbols for the sizes of a program's arguments, if it suits those.
    pub fn bind(&self, sizes: &[isize]) -> Option<Binding> {
        self.trace.replay(sizes)
    }
}

impl Buffer {
    pub fn bytes(&self, binding: &Binding) -> u128 {
        let sizes = self.shape.iter().map(|&size| binding.get(size) as u128);
        sizes.product::<u128>() * self.dtype.size() as u128
    }
}

impl Stage {
    pub fn step(&self, binding: &Binding) -> Step {
        let step = &self.step;
        let access = |access: &Access<Size>| Access {
            slot: access.slot,
            dtype: access.dtype,
            offset: binding.signed(access.offset),
            strides: (access.strides.iter())
                .map(|&stride| binding.signed(stride))
                .collect(),
            gather_stride: binding.signed(access.gather_stride),
        };
        let mut params = step.params.clone();
        let size_params = params
            .iter_mut()
            .filter(|param| matches!(param, Param::Size(_)));
        for (param, &(size, dtype)) in size_params.zip(&self.size_params) {
            *param = Param::Size(match dtype.is_float() {
                true => (binding.get(size) as f64).to_bits(),
                false => binding.get(size) as u64,
            });
        }
        Step {
            dims: step.dims.iter().map(|&size| binding.get(size)).collect(),
            reduced: step.reduced,
            accesses: step.accesses.iter().map(access).collect(),
            operand: step.operand,
            params,
            scatter_len: binding.get(step.scatter_len),
            scatter_start: step.scatter_start,
            code: step.code.clone(),
        }
    }
}
