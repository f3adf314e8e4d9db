//! Fused array kernels for CUDA and SIMD CPUs that prevent or explain NaNs.
//!
//! ```
//! use evenkeel::{Array, Device, where_};
//!
//! let device = Device::best()?;
//! let a = Array::from_slice(&device, &[0f32, 1., 2., 3., -4., 5.], [2, 3])?;
//! let b = Array::from_slice(&device, &[0f32, 1., 0.], [3])?;
//!
//! let ratio = a.safe_div(&b); // lazy: nothing has run
//! let score = where_(a.greater(0.0), ratio.sigmoid(), 0.0).mean(..);
//! assert!((score.item()? - 0.371843).abs() < 1e-6); // one launch, no temporaries
//! # Ok::<(), evenkeel::Error>(())
//! ```
//!
//! An [`Array`] holds values on a [`Device`]. Every operation is a method of [`Expr`], to which an
//! array dereferences. Building an expression never panics: an error travels with it, and comes
//! out of [`Expr::eval`] as an [`Error`] that names the line that made it.
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/guide.md")]
struct Guide;

mod array;
mod axes;
mod compiled;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod device;
mod element;
mod error;
mod eval;
mod explain;
mod expr;
mod operators;
mod plan;
mod program;
mod runtime;
mod shape;
mod slice;

pub use array::{Array, Expressions, eval};
pub use axes::{Axes, Axis, Keep, Sizes, keep};
pub use compiled::{Arguments, Compiled, compile};
#[cfg(feature = "cuda")]
pub use cuda::CUstream;
#[cfg(feature = "cust")]
pub use cust;
pub use device::Device;
pub use element::{Bits, Element, Float, Integer, Number};
pub use error::{Error, Result, Site};
pub use explain::{Cause, NanReport, Origin};
pub use expr::{Expr, arange, concat, normal, uniform, where_};
pub use half::{bf16, f16};
pub use plan::PlanReport;
pub use runtime::Stats;
pub use shape::{MAX_RANK, Shape};
pub use slice::{Slice, SliceRange};
