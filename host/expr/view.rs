//! Operations that rearrange elements without computing.

use super::node::{Inputs, Kind, Term};
use crate::axes::{no_axis, position, resolve, set_of};
use crate::shape::{Dims, View};
use crate::{Axis, Element, Error, Expr, Result, Shape, Site, Sizes, Slice, slice};
use smallvec::SmallVec;

impl Term {
    /// The same elements in the same order, in a shape of the same size.
    #[inline]
    pub(crate) fn reshaped(&self, site: Site, shape: Shape) -> Self {
        if self.shape().is(&shape) {
            return self.clone();
        }
        Self::build(site, self.dtype(), [self.flat().clone()], |_| {
            Ok((Kind::Reshape, shape))
        })
    }

    /// The elements that `view` picks, in a shape of that size.
    pub(crate) fn viewed_as(&self, site: Site, view: &View, shape: &Shape) -> Self {
        self.through(site, view.merged(), shape)
    }

    /// [`viewed_as`](Self::viewed_as), for a view that is merged.
    #[inline(always)]
    fn through(&self, site: Site, view: View, shape: &Shape) -> Self {
        if matches!(view.axes[..], [] | [(_, 1)]) && shape.size() == self.shape().size() {
            return self.reshaped(site, *shape);
        }
        Self::build_in_place(
            site,
            self.dtype(),
            [self.flat().clone()],
            #[inline(always)]
            |_, result, _| {
                result.set_like(shape);
                Ok(Kind::View(view))
            },
        )
    }

    /// The view that `pick` makes from this term's shape.
    #[inline]
    pub(crate) fn viewed(&self, site: Site, pick: impl FnOnce(&Shape) -> Result<View>) -> Self {
        self.derive(|shape| {
            let view = pick(shape)?;
            let mut shape = Shape::SCALAR;
            shape.set_trusted(view.axes.iter().map(|axis| axis.0));
            Ok(self.viewed_as(site, &view, &shape))
        })
    }

    /// A term with the same elements in the same order, which is not a reshape.
    #[inline]
    fn flat(&self) -> &Self {
        match self.node() {
            Some(node) if matches!(node.kind, Kind::Reshape) => &node.inputs[0],
            _ => self,
        }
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
        let (shape, inputs) = (self.term.shape(), [self.term.flat().clone()]);
        Self::new(Term::build_in_place(
            site,
            T::DTYPE,
            inputs,
            #[inline(always)]
            |_, result, site| {
                let Some(at) = position(axis, shape.len() + 1) else {
                    return Err(no_axis(*site, axis, shape).into());
                };
                result.set_expanded(site, shape, at)?;
                Ok(Kind::Reshape)
            },
        ))
    }

    /// Reverses the order of the axes.
    #[track_caller]
    pub fn transpose(&self) -> Self {
        let site = Site::new("transpose");
        Self::new(self.term.derive(|shape| {
            let (sizes, mut stride) = (shape.iter().rev().copied(), 1);
            let axes = sizes.clone().map(|size| {
                let outer = stride * size.max(1) as isize;
                (size, std::mem::replace(&mut stride, outer))
            });
            let (view, shape) = (View::merging(0, axes), Shape::trusted(sizes));
            Ok(self.term.through(site, view, &shape))
        }))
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
    let parts: Inputs = parts.into_iter().map(|part| part.into().term).collect();
    Expr::new(Term::build(site, T::DTYPE, parts, |parts| {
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
                });
            }
            total = total.saturating_add(shape[axis]);
        }
        Ok((
            Kind::Concat(axis as u8),
            Shape::new(site, &first.with(axis, total))?,
        ))
    }))
}
