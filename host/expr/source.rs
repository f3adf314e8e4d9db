//! Expressions that need no data.

use super::{Kind, Term};
use crate::program::Source;
use crate::{Device, Element, Expr, Float, Number, Shape, Site};
use evenkeel_ir::DType;

impl Term {
    fn source(site: Site, kind: Kind, dtype: DType, sizes: &[usize], input: Option<Self>) -> Self {
        Self::build(site, dtype, input, |node| {
            node.shape = Shape::new(site, sizes)?;
            node.set_kind(kind);
            Ok(())
        })
    }
}

pub(crate) fn filled(site: Site, device: &Device, value: Term, shape: &[usize]) -> Term {
    let kind = Kind::Source(Source::Fill, device.clone());
    Term::source(site, kind, value.dtype, shape, Some(value))
}

fn source<T: Element>(
    site: Site,
    source: Source,
    device: &Device,
    shape: &[usize],
    seed: Option<u64>,
) -> Expr<T> {
    let kind = Kind::Source(source, device.clone());
    let seed = seed.map(|seed| Term::scalar(seed as i64));
    Expr::new(Term::source(site, kind, T::DTYPE, shape, seed))
}

/// 0, 1, .. `len - 1`, each cast to `T`.
#[track_caller]
pub fn arange<T: Number>(device: &Device, len: usize) -> Expr<T> {
    source(Site::new("arange"), Source::Arange, device, &[len], None)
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
    source(
        Site::new("uniform"),
        Source::Uniform,
        device,
        shape.as_ref(),
        Some(seed),
    )
}

/// Random values of mean 0 and variance 1. Each depends only on the seed and its position.
#[track_caller]
pub fn normal<T: Float>(device: &Device, seed: u64, shape: impl AsRef<[usize]>) -> Expr<T> {
    source(
        Site::new("normal"),
        Source::Normal,
        device,
        shape.as_ref(),
        Some(seed),
    )
}
