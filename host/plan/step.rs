//! A step: one fused program, run once for each point of a box.

use evenkeel_ir::Fold;
use evenkeel_ir::{DType, Function};
use smallvec::SmallVec;

/// A set of a step's dimensions, as bits.
pub(crate) type DimSet = u16;

/// The dimensions in a set, outermost first.
pub(crate) fn dims_in(set: DimSet) -> impl DoubleEndedIterator<Item = usize> + Clone {
    (0..(DimSet::BITS - set.leading_zeros()) as usize).filter(move |dim| set >> dim & 1 == 1)
}

/// One launch. No dimension has size 0 or 1, and the last is the one to walk fastest.
#[derive(Debug, Default)]
pub(crate) struct Step {
    pub dims: Vec<usize>,
    /// The dimensions that every [`Action::Reduce`] folds.
    pub reduced: DimSet,
    pub accesses: Vec<Access>,
    /// What the order of its reductions may depend on, if any of them rounds.
    pub operand: Option<Operand>,
    pub params: Vec<Param>,
    /// The elements of the array that an [`Action::ScatterAdd`] adds to.
    pub scatter_len: usize,
    /// If the device keeps the totals, the access of the elements to which they are added in the end.
    /// The scatter's own array, of the same type, then only receives those sums.
    pub scatter_start: Option<usize>,
    /// Holds no size and no scalar's value. Each instruction follows its arguments.
    pub code: Vec<Instruction>,
}

/// How the items of a rounding reduction lie in memory, going by its own operand alone.
///
/// A reduction has the same bits whatever is fused with it. So a back end derives the order in
/// which it combines items from only these: the reducer and its item type; this description; the
/// size of each reduced dimension; and the product of each run of adjacent kept dimensions. The
/// planner makes them the same in every step that computes the reduction. The step's code and
/// accesses, and the way that its kept dimensions are split, do vary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
pub(crate) struct Access {
    /// `None` for positions that are not in memory.
    pub slot: Option<usize>,
    pub dtype: DType,
    pub offset: isize,
    pub strides: SmallVec<isize, 6>,
    /// The stride of an index that comes from the data.
    pub jump: isize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Param {
    /// One of the tape's scalars.
    Scalar(usize),
    Constant(u64),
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
    Reduce(Fold),
    /// `(index, size)`: the index if it is in range, else -1, which also sets the flag if there is one.
    Bound(Option<usize>),
    /// `(index)`: the element there, or 0.
    Gather(usize),
    /// `(index, slots)`: its slot in a table.
    Claim(usize),
    /// `(value)`.
    Store(usize),
    /// `(index, value)`.
    Put(usize),
    /// `(index, value)`, with a value of `f64` or `i64`. No step has both this and a `Reduce`.
    ScatterAdd(usize),
}

impl Access {
    pub fn varies(&self) -> DimSet {
        self.strides
            .iter()
            .rev()
            .fold(0, |set, &stride| set << 1 | DimSet::from(stride != 0))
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
            Action::Reduce(fold) => fold.cost(),
            Action::Load(_) | Action::Store(_) | Action::Iota(_) | Action::Bound(_) => 2,
            Action::Gather(_) | Action::Put(_) => 10,
            Action::ScatterAdd(_) | Action::Claim(_) => 30,
        }
    }
}

impl Step {
    pub fn all(&self) -> DimSet {
        (1 << self.dims.len()) - 1
    }

    pub fn kept(&self) -> DimSet {
        self.all() & !self.reduced
    }

    /// Those of its dimensions that are in a set, outermost first.
    pub fn each(&self, set: DimSet) -> impl DoubleEndedIterator<Item = usize> + Clone + use<> {
        dims_in(set & self.all())
    }

    /// The number of points along a set of dimensions.
    pub fn size(&self, set: DimSet) -> usize {
        self.each(set).map(|dim| self.dims[dim]).product()
    }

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

    /// Orders the dimensions by decreasing `strides`, and joins neighbours that step as one.
    ///
    /// `None` keeps the order. Reduced dimensions keep theirs if a reduction reports positions.
    pub(super) fn arrange(&mut self, strides: Option<&[isize]>) {
        let mut order: Vec<usize> = self.each(self.all()).collect();
        if let Some(strides) = strides {
            order.sort_by_key(|&dim| std::cmp::Reverse(strides[dim].unsigned_abs()));
        }
        let positions =
            |i: &Instruction| matches!(i.action, Action::Reduce(Fold::ArgMin | Fold::ArgMax));
        if self.code.iter().any(positions) {
            let places = order
                .iter_mut()
                .filter(|dim| self.reduced >> **dim & 1 == 1);
            places
                .zip(self.each(self.reduced))
                .for_each(|(place, dim)| *place = dim);
        }
        // Each new dimension is its size, and the innermost old one that it joins.
        let mut joined: Vec<(usize, usize)> = Vec::new();
        for dim in order {
            let size = self.dims[dim];
            let continues = |outer: usize| {
                let steps = |access: &Access| {
                    access.strides[dim].checked_mul(size as isize) == Some(access.strides[outer])
                };
                (self.reduced >> outer ^ self.reduced >> dim) & 1 == 0
                    && self.accesses.iter().all(steps)
            };
            match joined.last_mut() {
                Some(last) if continues(last.1) => *last = (last.0 * size, dim),
                _ => joined.push((size, dim)),
            }
        }
        self.select(&joined);
    }

    /// Replaces the dimensions with `(size, old dimension)` pairs, and works out what varies.
    pub(super) fn select(&mut self, dims: &[(usize, usize)]) {
        self.dims = dims.iter().map(|dim| dim.0).collect();
        self.reduced = dims
            .iter()
            .rev()
            .fold(0, |set, dim| set << 1 | self.reduced >> dim.1 & 1);
        for access in &mut self.accesses {
            access.strides = dims.iter().map(|dim| access.strides[dim.1]).collect();
        }
        for index in 0..self.code.len() {
            let Instruction { action, args, .. } = &self.code[index];
            let inherited = args.iter().fold(0, |set, &arg| set | self.code[arg].varies);
            self.code[index].varies = match *action {
                Action::Param(_) | Action::Apply(_) | Action::Bound(_) | Action::Claim(_) => {
                    inherited
                }
                Action::Reduce(_) => self.kept(),
                Action::ScatterAdd(_) => self.all(),
                Action::Load(access)
                | Action::Iota(access)
                | Action::Gather(access)
                | Action::Store(access)
                | Action::Put(access) => inherited | self.accesses[access].varies(),
            };
        }
    }
}
