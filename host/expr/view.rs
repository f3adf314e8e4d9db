//! Operations that rearrange elements without computing.

use super::{Kind, Term};
use crate::axes::{no_axis, position, resolve, set_of};
use crate::program::Operation;
use crate::shape::{Dims, View};
use crate::{Axis, Element, Error, Expr, Result, Shape, Site, Sizes, Slice, slice};
use smallvec::SmallVec;

impl Term {
    /// The same elements in the same order, in a shape of the same size.
    pub(crate) fn reshaped(&self, site: Site, shape: Shape) -> Self {
        if *self.shape() == shape {
            return self.clone();
        }
        let kind = Kind::Apply(Operation::Reshape);
        Self::derived(site, kind, self.dtype, &shape, [self.flat().clone()])
    }

    /// The elements that `view` picks, in a shape of that size.
    pub(crate) fn viewed_as(&self, site: Site, view: &View, shape: &Shape) -> Self {
        let view = view.merged();
        if shape.size() == self.shape().size() && view.is_contiguous() {
            return self.reshaped(site, *shape);
        }
        Self::derived(
            site,
            Kind::View(view),
            self.dtype,
            shape,
            [self.flat().clone()],
        )
    }

    /// The view that `pick` makes from this term's shape.
    fn viewed(&self, site: Site, pick: impl FnOnce(&Shape) -> Result<View>) -> Self {
        self.derive(|shape| {
            let view = pick(shape)?;
            let shape = Shape::trusted(view.axes.iter().map(|axis| axis.0));
            Ok(self.viewed_as(site, &view, &shape))
        })
    }
}

/// The sizes with any -1 worked out, if they hold `size` elements.
fn complete(sizes: &[i128], size: usize) -> Option<Dims> {
    let mut known = sizes.iter().filter(|&&size| size != -1);
    let unknown = sizes.len() - known.clone().count();
    let product = known.try_fold(1usize, |product, &size| {
        product.checked_mul(size.try_into().ok()?)
    })?;
    let missing = match unknown {
        0 if product == size => 0,
        1 if product != 0 && size.is_multiple_of(product) => size / product,
        _ => return None,
    };
    Some(
        sizes
            .iter()
            .map(|&size| size.try_into().unwrap_or(missing))
            .collect(),
    )
}

/// Views. They apply to any expression, and fuse into what follows.
///
/// ```
/// # use evenkeel::{Device, arange, s};
/// let x = arange::<i32>(&Device::best()?, 6).reshape([2, -1]);
/// assert_eq!(x.transpose().to_vec()?, [0, 3, 1, 4, 2, 5]);
/// assert_eq!(x.slice(s![-1, ..;2]).repeat(2, 0).to_vec()?, [3, 3, 5, 5]);
/// # Ok::<(), evenkeel::Error>(())
/// ```
impl<T: Element> Expr<T> {
    /// The same elements, in row-major order, in another shape. One size may be -1.
    #[track_caller]
    pub fn reshape(&self, sizes: impl Sizes) -> Self {
        let site = Site::new("reshape");
        let sizes: SmallVec<i128, 8> = sizes.values().collect();
        Self::new(
            self.term
                .derive(|from| match complete(&sizes, from.size()) {
                    Some(dims) => Ok(self.term.reshaped(site, Shape::new(site, &dims)?)),
                    None => Err(Error::Reshape {
                        site,
                        from: from.to_vec(),
                        to: sizes.to_vec(),
                    }),
                }),
        )
    }

    /// Adds an axis of size 1, which is `axis` of the result.
    #[track_caller]
    pub fn expand_dims(&self, axis: impl Axis) -> Self {
        let (site, axis) = (Site::new("expand_dims"), axis.value());
        Self::new(self.term.derive(|shape| {
            let at = position(axis, shape.len() + 1).ok_or_else(|| no_axis(site, axis, shape))?;
            let mut sizes = Dims::from(&shape[..]);
            sizes.insert(at, 1);
            Ok(self.term.reshaped(site, Shape::new(site, &sizes)?))
        }))
    }

    /// Reverses the order of the axes.
    #[track_caller]
    pub fn transpose(&self) -> Self {
        let reversed = |shape: &Shape| Ok(View::new(View::of(shape).axes.into_iter().rev()));
        Self::new(self.term.viewed(Site::new("transpose"), reversed))
    }

    /// Reorders the axes: axis `i` of the result is axis `axes[i]` of this.
    #[track_caller]
    pub fn permute(&self, axes: impl Sizes) -> Self {
        let site = Site::new("permute");
        Self::new(self.term.viewed(site, |shape| {
            let given = set_of(site, axes.values(), shape)?.count_ones() as usize;
            if given != shape.len() {
                return Err(Error::Rank {
                    site,
                    given,
                    expected: shape.len(),
                    shape: shape.to_vec(),
                });
            }
            let whole = View::of(shape);
            let axes = axes
                .values()
                .map(|axis| Ok(whole.axes[resolve(site, axis, shape)?]));
            Ok(View {
                offset: 0,
                axes: axes.collect::<Result<_>>()?,
            })
        }))
    }

    /// The part that [`s!`](crate::s) describes.
    #[track_caller]
    pub fn slice(&self, slices: impl AsRef<[Slice]>) -> Self {
        let site = Site::new("slice");
        Self::new(
            self.term
                .viewed(site, |shape| slice::view(site, shape, slices.as_ref())),
        )
    }

    /// Repeats the elements along new leading axes, and along those of size 1.
    #[track_caller]
    pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Self {
        let site = Site::new("broadcast_to");
        Self::new(self.term.viewed(site, |from| {
            let to = Shape::new(site, shape.as_ref())?;
            from.check_broadcasts_to(site, &to)?;
            Ok(View::of(from).broadcast(&to))
        }))
    }

    /// Repeats each element `n` times along an axis, as NumPy's `repeat` does.
    #[track_caller]
    pub fn repeat(&self, n: usize, axis: impl Axis) -> Self {
        let site = Site::new("repeat");
        Self::new(self.term.derive(|shape| {
            let axis = resolve(site, axis.value(), shape)?;
            let longer = Shape::new(site, &shape.with(axis, shape[axis].saturating_mul(n)))?;
            let mut view = View::of(shape);
            view.axes.insert(axis + 1, (n.min(longer[axis]), 0));
            Ok(self.term.viewed_as(site, &view, &longer))
        }))
    }
}

/// Joins parts along an axis. Their other sizes must agree.
///
/// ```
/// # use evenkeel::{Device, arange, concat};
/// let x = arange::<i32>(&Device::best()?, 2);
/// assert_eq!(concat([&x, &(&x + 10)], 0).to_vec()?, [0, 1, 10, 11]);
/// # Ok::<(), evenkeel::Error>(())
/// ```
#[track_caller]
pub fn concat<T: Element>(
    parts: impl IntoIterator<Item: Into<Expr<T>>>,
    axis: impl Axis,
) -> Expr<T> {
    let site = Site::new("concat");
    let parts = parts.into_iter().map(|part| part.into().term);
    Expr::new(Term::build(site, T::DTYPE, parts, |node| {
        let parts = &node.inputs;
        let first = parts.first().ok_or(Error::NoParts { site })?.shape();
        let axis = resolve(site, axis.value(), first)?;
        let mut total = 0usize;
        for shape in parts.iter().map(Term::shape) {
            if shape.len() != first.len() || shape.with(axis, first[axis]) != *first {
                return Err(Error::Concat {
                    site,
                    left: first.to_vec(),
                    right: shape.to_vec(),
                    axis,
                }
                .into());
            }
            total = total.saturating_add(shape[axis]);
        }
        node.shape = Shape::new(site, &first.with(axis, total))?;
        node.set_kind(Kind::Apply(Operation::Concat(axis as u8)));
        Ok(())
    }))
}
