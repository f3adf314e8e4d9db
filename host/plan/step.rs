//! A step: one fused program, run once for each point of an iteration space.

use crate::shape::{Extent, product};
use evenkeel_ir::ReducerKind;
use evenkeel_ir::{DType, Function};
use smallvec::SmallVec;
use std::sync::Arc;

/// A set of a step's dimensions, as bits.
pub(crate) type DimSet = u16;

/// The dimensions in a set, outermost first.
pub(crate) fn dims_in(set: DimSet) -> impl DoubleEndedIterator<Item = usize> + Clone {
    (0..(DimSet::BITS - set.leading_zeros()) as usize).filter(move |dim| set >> dim & 1 == 1)
}

/// One launch. No dimension has size 0 or 1, and the last is the innermost.
#[derive(Debug)]
pub(crate) struct Step<N: Extent = usize> {
    pub dims: Vec<N>,
    /// The dimensions that every [`Action::Reduce`] reduces.
    pub reduced: DimSet,
    pub accesses: Vec<Access<N>>,
    /// What the order of its reductions may depend on, if any of them rounds.
    pub operand: Option<Operand>,
    pub params: Vec<Param>,
    /// The elements of the array that an [`Action::ScatterAdd`] adds to.
    pub scatter_len: N,
    /// If the device keeps the totals, the access of the elements to which they are added in the end.
    /// The scatter's own array, of the same type, then only receives those sums.
    pub scatter_start: Option<usize>,
    /// Holds no size and no scalar's value. Each instruction follows its arguments.
    pub code: Arc<[Instruction]>,
}

/// How the items of a rounding reduction lie in memory, going by its own operand alone.
///
/// A reduction has the same bits whatever is fused with it. So a back end derives the order in
/// which it combines items from only these: the reducer and its item type; this description; the
/// size of each reduced dimension; and the product of each run of adjacent kept dimensions. The
/// planner makes them the same in every step that computes the reduction. The step's code and
/// accesses, and the way that its kept dimensions are split, do vary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Operand {
    /// The widest element of the arrays that have an element for each item, or 0 if there are none.
    pub element_bytes: usize,
    /// Whether there are such arrays, and each has stride 1 along the step's last dimension.
    pub unit_stride: bool,
    /// Whether there are such arrays, and each is row-major along all the step's dimensions.
    pub dense: bool,
}

/// Where each point of a step is in an array, in elements.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Access<N: Extent = usize> {
    /// `None` for positions that are not in memory.
    pub slot: Option<usize>,
    pub dtype: DType,
    pub offset: N::Stride,
    pub strides: SmallVec<N::Stride, 6>,
    /// The stride of an index that comes from the data.
    pub gather_stride: N::Stride,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Param {
    /// One of the program's scalars.
    Scalar(usize),
    Constant(u64),
    /// The bits of a constant that follows the sizes, such as the count of a mean.
    Size(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Instruction {
    pub action: Action,
    pub args: SmallVec<usize, 4>,
    /// The type of the value made or stored.
    pub dtype: DType,
    /// The dimensions along which it can change.
    pub varies: DimSet,
}

/// A `usize` names one of the step's accesses, except in `Param`. Indices are `i64`, and -1 is none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Action {
    Param(usize),
    Load(usize),
    /// The position itself.
    Iota(usize),
    Apply(Function),
    Reduce(ReducerKind),
    /// `(index, size)`: the index if it is in range, else -1, which also sets the flag if there is one.
    Bound(Option<usize>),
    /// `(index)`: the element there, or 0.
    Gather(usize),
    /// `(index, slots)`: its slot in a table.
    HashInsert(usize),
    /// `(value)`.
    Store(usize),
    /// `(index, value)`.
    Put(usize),
    /// `(index, value)`, with a value of `f64` or `i64`. No step has both this and a `Reduce`.
    ScatterAdd(usize),
}

impl<N: Extent> Access<N> {
    pub fn varies(&self) -> DimSet {
        self.strides.iter().rev().fold(0, |set, &stride| {
            set << 1 | DimSet::from(stride != N::ZERO.signed())
        })
    }
}

impl Instruction {
    /// Whether it is there for what it writes.
    pub fn is_sink(&self) -> bool {
        matches!(
            self.action,
            Action::Store(_) | Action::Put(_) | Action::ScatterAdd(_)
        )
    }

    /// A rough count of machine instructions.
    pub fn cost(&self) -> u32 {
        match self.action {
            Action::Param(_) => 0,
            Action::Apply(function) => function.cost(),
            Action::Reduce(reducer) => reducer.cost(),
            Action::Load(_) | Action::Store(_) | Action::Iota(_) | Action::Bound(_) => 2,
            Action::Gather(_) | Action::Put(_) => 10,
            Action::ScatterAdd(_) | Action::HashInsert(_) => 30,
        }
    }
}

impl<N: Extent> Step<N> {
    pub fn all(&self) -> DimSet {
        (1 << self.dims.len()) - 1
    }

    pub fn kept(&self) -> DimSet {
        self.all() & !self.reduced
    }

    /// Those of its dimensions that are in a set, outermost first.
    pub fn each(&self, set: DimSet) -> impl DoubleEndedIterator<Item = usize> + Clone + use<N> {
        dims_in(set & self.all())
    }

    /// The number of points along a set of dimensions.
    pub fn size(&self, set: DimSet) -> N {
        product(self.each(set).map(|dim| self.dims[dim]))
    }
}

impl Step {
    /// Whether an access is row-major along these dimensions, and moves along no other.
    pub fn is_flat(&self, access: &Access, dims: DimSet) -> bool {
        let inside = |dim: usize| self.size(dims & !0 << (dim + 1)) as isize;
        access.varies() == dims
            && self
                .each(dims)
                .all(|dim| access.strides[dim] == inside(dim))
    }

    /// Whether the result of a reduction is used along the dimensions that it folded.
    pub fn reuses_rows(&self) -> bool {
        let mut follows = Vec::with_capacity(self.code.len());
        self.code.iter().any(|instruction| {
            let reduces = matches!(instruction.action, Action::Reduce(_));
            let after = instruction.args.iter().any(|&arg| follows[arg]);
            follows.push(after || reduces);
            after && (reduces || instruction.varies & self.reduced != 0)
        })
    }
}
