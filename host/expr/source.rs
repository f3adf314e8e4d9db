//! Expressions that need no data.

use super::node::{Kind, Source, Term, Terms};
use crate::{Device, Element, Expr, Float, Number, Site};

#[inline(always)]
fn source<T: Element>(
    site: Site,
    source: Source,
    device: &Device,
    shape: &[usize],
    inputs: impl Terms,
) -> Expr<T> {
    Expr::new(Term::build_in_place(
        site,
        T::DTYPE,
        inputs,
        |_, result, &site| {
            result.set(site, shape.len(), |axis| shape[axis])?;
            Ok(Kind::Source(source, device.clone()))
        },
    ))
}

#[inline]
pub(crate) fn filled<T: Element>(
    site: Site,
    device: &Device,
    value: T,
    shape: &[usize],
) -> Expr<T> {
    source(site, Source::Fill, device, shape, [Term::scalar(value)])
}

/// 0, 1, .. `len - 1`, each cast to `T`.
#[track_caller]
pub fn arange<T: Number>(device: &Device, len: usize) -> Expr<T> {
    source(Site::new("arange"), Source::Arange, device, &[len], [])
}

/// Random values in `[0, 1)`. Each depends only on the seed and its position, on every device.
///
/// ```
/// # use evenkeel::{Device, normal, uniform};
/// let device = Device::best()?;
/// assert!((uniform::<f32>(&device, 7, [100, 100]).mean(..).item()? - 0.5).abs() < 0.02);
/// assert!((normal::<f64>(&device, 7, [100, 100]).std(.., 0).item()? - 1.0).abs() < 0.05);
/// # Ok::<(), evenkeel::Error>(())
/// ```
#[track_caller]
pub fn uniform<T: Float>(device: &Device, seed: u64, shape: impl AsRef<[usize]>) -> Expr<T> {
    let seed = [Term::scalar(seed as i64)];
    source(
        Site::new("uniform"),
        Source::Uniform,
        device,
        shape.as_ref(),
        seed,
    )
}

/// Random values of mean 0 and variance 1. Each depends only on the seed and its position.
#[track_caller]
pub fn normal<T: Float>(device: &Device, seed: u64, shape: impl AsRef<[usize]>) -> Expr<T> {
    let seed = [Term::scalar(seed as i64)];
    source(
        Site::new("normal"),
        Source::Normal,
        device,
        shape.as_ref(),
        seed,
    )
}
