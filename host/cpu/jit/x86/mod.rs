//! The back end for AVX2 and AVX-512.
//!
//! `lower` selects instructions for a graph, `registers` allocates their registers, and `function`
//! puts the loops around them, with its values where `frame` says.

mod assembler;
mod frame;
mod function;
mod lower;
mod registers;
mod sum;
mod transpose;

pub(super) use lower::supports;

use super::code::Image;
use super::graph::{Graph, Id};
use super::{LoopKey, Output};

fn is_avx512() -> bool {
    evenkeel_simd::x86_vector_bytes() == Some(64)
}

/// The loop that computes a node of a traced graph. `None` if it sums or transposes, and would
/// have too few lanes or registers.
pub(super) fn assemble(key: &LoopKey, graph: &Graph, result: Id) -> Option<Image> {
    if matches!(key.output, Output::Summed { .. }) && key.row.lanes != sum::LANES {
        return None;
    }
    function::assemble(key, &lower::Body::new(key, graph, result))
}
