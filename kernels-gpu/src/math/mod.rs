//! Elementary functions, within 4 ulp over the whole range of `f32` and `f64`.
//!
//! Each is straight-line code with selects, so a loop over it vectorises and a warp never diverges.
//! Products are fused only where `fma` is written, so every CPU gives the same bits.

pub(crate) mod coefficients;
mod constants;
mod double_word;
mod exponential;
pub(crate) mod logarithm;
mod logistic;
pub(crate) mod polynomial;
mod power;

pub use exponential::{exp, exp_nonpositive, expf, expm1, tanh};
pub use logarithm::{log, log1p, xlogy};
pub use logistic::{finish_logsumexp, log_sigmoid, logaddexp, sigmoid, softplus};
pub use power::pow;

use crate::real::Real;

/// `x`, or `low` where `x` is below it. NaN stays NaN.
#[inline(always)]
fn at_least<T: Real>(x: T, low: T) -> T {
    if x < low { low } else { x }
}

/// `x` limited to `low..=high`. NaN stays NaN.
#[inline(always)]
fn clamp<T: Real>(x: T, low: T, high: T) -> T {
    let raised = at_least(x, low);
    if raised > high { high } else { raised }
}
