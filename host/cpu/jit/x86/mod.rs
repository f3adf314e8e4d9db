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
use super::{Output, Recipe};

fn is_avx512() -> bool {
    evenkeel_simd::x86_vector_bytes() == Some(64)
}

/// The loop that computes a node of a recipe's graph. `None` if it sums or transposes, and would
/// have too few lanes or registers.
pub(super) fn assemble(recipe: &Recipe, graph: &Graph, result: Id) -> Option<Image> {
    if matches!(recipe.output, Output::Summed { .. }) && recipe.row.lanes != sum::LANES {
        return None;
    }
    function::assemble(recipe, &lower::Body::new(recipe, graph, result))
}
