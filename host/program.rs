//! The flat form of expressions, which is the key of the plan cache and the planner's only input.
#![forbid(unsafe_code)]

use evenkeel_ir::{DType, Op};
use rustc_hash::FxBuildHasher;
use std::hash::{BuildHasher, Hash, Hasher};

/// Expressions in postfix order. Each instruction pops its operands from a stack and pushes one
/// value, and the values left at the end are the results.
///
/// It holds no size, address or scalar. Those are its [`Arguments`].
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Program {
    /// A hash of the instructions. Made as they are pushed, it takes almost no time.
    hash: u64,
    instructions: Vec<Instruction>,
}

impl Program {
    #[inline]
    pub fn instructions(&self) -> &[Instruction] {
        &self.instructions
    }

    #[inline(always)]
    pub fn push(&mut self, instruction: Instruction) {
        // Any function of the instruction would do. This one is quick for the common ones.
        let digest = match instruction {
            Instruction::Scalar(dtype) => !(dtype as u64),
            Instruction::Input { slot, dtype, rank } => {
                u64::from(slot) << 16 | (dtype as u64) << 8 | u64::from(rank)
            }
            Instruction::Apply {
                operation: Operation::Map(op),
                ..
            } => op as u64 + 1,
            Instruction::Repeat(_) | Instruction::Apply { .. } | Instruction::View { .. } => {
                FxBuildHasher.hash_one(instruction)
            }
        };
        self.hash = (self.hash.rotate_left(26) ^ digest).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.instructions.push(instruction);
    }

    #[inline]
    pub fn clear(&mut self) {
        self.hash = 0;
        self.instructions.clear();
    }
}

impl Hash for Program {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}

/// What varies between evaluations of one [`Program`]. Its instructions read each list in order.
#[derive(Clone, Default)]
pub(crate) struct Arguments {
    /// The address of each slot that is an input. That of a slice includes its offset.
    pub addresses: Vec<usize>,
    /// The bits of each scalar.
    pub scalars: Vec<u64>,
    /// Sizes, strides and offsets, in elements.
    pub sizes: Vec<isize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Instruction {
    /// The next scalar.
    Scalar(DType),
    /// The array in a slot, whose shape is the next `rank` sizes.
    Input { slot: u32, dtype: DType, rank: u8 },
    /// The value of an earlier instruction.
    Repeat(u32),
    /// An operation on so many operands. Unless it [is element-wise](Operation::is_elementwise), its
    /// shape is the next `rank` sizes.
    Apply {
        operation: Operation,
        operands: u32,
        dtype: DType,
        rank: u8,
    },
    /// A strided view of one operand. Its shape is the next `rank` sizes. Its offset follows, and
    /// then a size and a stride for each of `axes`.
    View { rank: u8, axes: u8 },
}

/// An operation, as the user named it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(align(4))]
pub(crate) enum Operation {
    /// Values made from at most one scalar operand.
    Source(Source),
    Map(Op),
    Select,
    Cast,
    /// Over a bit set of axes. A second operand is a variance's `ddof`.
    Reduce(Reduction, u8),
    Softmax {
        axis: u8,
        log: bool,
    },
    Reshape,
    Concat(u8),
    /// `take_along_axis` of a source and indices. Without a third operand, a fill, they are checked.
    Gather(u8),
    /// The first operand, an input, with the third added at the checked indices of the second, which
    /// has one axis. If `in_place`, the plan may write to that input instead of giving a result.
    ScatterAdd {
        axis: u8,
        in_place: bool,
    },
    /// Stores the second operand in the first, which is an input or a view of one. It has no result.
    Write,
}

impl Operation {
    /// Whether its shape is the one that its operands broadcast to.
    pub fn is_elementwise(self) -> bool {
        matches!(self, Self::Map(_) | Self::Select | Self::Cast)
    }

    /// The axis along which it checks the indices in its second operand, if it does.
    pub fn checked_axis(self, operands: usize) -> Option<usize> {
        match self {
            Self::Gather(axis) => (operands == 2).then_some(axis.into()),
            Self::ScatterAdd { axis, .. } => Some(axis.into()),
            Self::Source(_)
            | Self::Map(_)
            | Self::Select
            | Self::Cast
            | Self::Reduce(..)
            | Self::Softmax { .. }
            | Self::Reshape
            | Self::Concat(_)
            | Self::Write => None,
        }
    }

    /// The axes along which it reads many elements for each of its own, as a bit set.
    pub fn reduced_axes(self) -> Option<u8> {
        match self {
            Self::Reduce(_, axes) => Some(axes),
            Self::Softmax { axis, .. } => Some(1 << axis),
            Self::Source(_)
            | Self::Map(_)
            | Self::Select
            | Self::Cast
            | Self::Reshape
            | Self::Concat(_)
            | Self::Gather(_)
            | Self::ScatterAdd { .. }
            | Self::Write => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Fill,
    Arange,
    Uniform,
    Normal,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Reduction {
    Sum,
    Mean,
    Min,
    Max,
    ArgMin,
    ArgMax,
    LogSumExp,
    Var,
    Std,
    NanSum,
    NanMean,
    NanMin,
    NanMax,
    NanVar,
    NanStd,
}
