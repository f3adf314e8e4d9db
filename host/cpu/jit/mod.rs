//! Machine code for a run of element-wise instructions, so that their values stay in registers.
//!
//! The scalar functions are not written again here: `trace` runs each on `symbols` to record a
//! `graph`, and a back end, so far only `x86`, turns that into `code`. Where no code is generated,
//! each instruction runs its precompiled loop, which gives the same bits.

cfg_select! {
    target_arch = "x86_64" => {
        mod code;
        mod compiler;
        mod graph;
        mod symbols;
        mod trace;
        mod x86;
        pub(super) use code::Code;
        pub(super) use compiler::{compile, lanes, supports};
    }
    _ => {
        mod elsewhere;
        pub(super) use elsewhere::{Code, compile, lanes, supports};
    }
}

use evenkeel_ir::{DType, Function};
use evenkeel_simd::map::PLACES;
use smallvec::SmallVec;

/// The most inputs of a loop. Its places are its results, its inputs, and room for spilled values.
pub(super) const INPUTS: usize = PLACES - 2;
/// The side of the register tiles that a loop transposes.
pub(super) const REGISTER_TILE: usize = 16;
/// The vectors in one iteration of a loop.
const BLOCK: usize = 4;

/// A loop's cache key: all that its code depends on, which is no size and no scalar's value.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct LoopKey {
    pub inputs: Vec<(DType, Role)>,
    /// Each follows its arguments, and the last is the result.
    pub values: Vec<(Value, DType)>,
    pub row: Row,
    pub output: Output,
}

/// What a loop does with its results.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Output {
    Stored,
    /// Written by non-temporal stores. Each row is whole cache lines.
    NonTemporal,
    /// Each row, a long batch of `f32`, is summed in the order of the reduction's fast path. It is `stored` too, or not.
    Summed {
        stored: bool,
    },
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Value {
    Input(usize),
    Constant(u64),
    Apply(Function, SmallVec<usize, 4>),
}

/// How an input lies along a row.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Role {
    /// Contiguous. It is prefetched so many bytes ahead, unless that is 0. Each row has
    /// other elements, unless `fixed`.
    Dense { ahead: usize, fixed: bool },
    /// The same `period` elements over and over: other ones in each row, unless `fixed`.
    Repeated { period: usize, fixed: bool },
    /// Its columns are contiguous, and its pitch is from one of those to the next. A loop has at most
    /// one such input, of 4 bytes, and then has at least [`REGISTER_TILE`] rows and columns, and that many lanes.
    Transposed,
}

/// How a row is cut into vectors. The last overlaps the one before, so that none is partial.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Row {
    pub lanes: usize,
    /// Whether a loop over blocks comes first.
    has_blocks: bool,
    /// The vectors after those blocks: from one to a block.
    rest: usize,
}

impl Row {
    /// A row of `width` elements, with at most `lanes` to a vector.
    pub fn new(width: usize, lanes: usize) -> Self {
        let lanes = lanes.min(1 << width.ilog2());
        let vectors = width.div_ceil(lanes);
        Self {
            lanes,
            has_blocks: vectors > BLOCK,
            rest: (vectors - 1) % BLOCK + 1,
        }
    }
}
