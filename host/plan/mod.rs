//! The planner, which cuts expressions into a few fused steps. It knows no device.
//!
//! `expand` rewrites the user's operations as a `graph` of primitives. `schedule` decides which
//! values go to memory, and has `fuse` build the [`Step`] that computes each, over a `space`.

mod expand;
mod fuse;
mod graph;
mod schedule;
mod space;
mod step;

#[cfg(feature = "cuda")]
pub(crate) use step::dims_in;
pub(crate) use step::{Access, Action, DimSet, Instruction, Param, Step};

use crate::expr::node::Term;
use crate::tape::Tape;

/// The alignment that lets a device use its widest loads.
pub(crate) const PACK_BYTES: usize = 16;

/// Fusion stops at these limits, and the rest of the expression goes to earlier steps.
pub(crate) mod limits {
    /// Instructions in a step.
    pub const INSTRUCTIONS: usize = 128;
    /// Arrays that a step reads or writes.
    pub const ACCESSES: usize = 24;
    /// Reductions in a step.
    pub const REDUCTIONS: usize = 6;
    /// Dimensions that a step walks.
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
    /// The same in a reduction, whose walks share a broadcast operand among several rows.
    pub const COSTLY_IN_REDUCTION: u32 = 64;
    /// With fewer elements than this, computing it again is cheaper than a launch.
    pub const COSTLY_FROM: usize = 1 << 15;
}

/// Steps to run in order. Slots number the tape's inputs first, and then `buffers`.
pub(crate) struct Plan {
    pub steps: Vec<Step>,
    /// The size in bytes of each buffer that the steps fill.
    pub buffers: Vec<u128>,
    /// The slot of each root that does not write to an input.
    pub outputs: Vec<usize>,
    /// The slot of a word, zero at the start, that a bad index sets.
    pub flag: Option<usize>,
}

impl Plan {
    /// The device keeps the totals of a scatter to at most `bins` elements, which is then one step.
    pub fn new(roots: &[&Term], tape: &Tape, bins: usize) -> Self {
        let (graph, roots) = expand::expand(roots, tape, bins);
        schedule::schedule(graph, &roots, tape.addresses.len())
    }
}
