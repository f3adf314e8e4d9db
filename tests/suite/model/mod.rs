//! Expressions as plain data, and a scalar reference that shares no code with the kernels.
//!
//! A test describes a computation as a [`Term`] and hands it to [`check`], which runs it one
//! operation at a time against the reference and then fused. Types are run-time values here, so
//! one compiled test body covers all nine.

mod allowed;
mod check;
mod data;
mod generate;
mod library;
mod op;
mod reference;
mod shrink;
mod term;
mod value;

pub use check::{check, check_together, verify, verify_bad_index};
pub use data::{Fill, Rng, special_values};
pub use generate::random_graph;
pub use op::{Cut, Map, Op, Reduce};
pub use term::{Term, broadcast};
pub use value::{Dtype, Value};
