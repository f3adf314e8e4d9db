//! Gathers. Each is a `take_along_axis` of operands reshaped to broadcast.

use super::{Kind, Term};
use crate::axes::resolve;
use crate::program::Operation;
use crate::shape::Dims;
use crate::{Axis, Element, Error, Expr, Integer, Shape, Site};
use std::iter::repeat_n;

impl Term {
    /// `take_along_axis`, with a fill for bad indices if there is a third input.
    fn gather(site: Site, axis: i128, inputs: Vec<Self>) -> Self {
        Self::build(site, inputs[0].dtype, inputs, |node| {
            let (source, indices) = (node.inputs[0].shape(), node.inputs[1].shape());
            let axis = resolve(site, axis, source)?;
            if indices.len() != source.len() {
                let (given, expected) = (indices.len(), source.len());
                return Err(Error::Rank {
                    site,
                    given,
                    expected,
                    shape: source.to_vec(),
                }
                .into());
            }
            let both = source.with(axis, 1).broadcast(indices);
            let both = both.ok_or_else(|| Error::Broadcast {
                site,
                left: source.to_vec(),
                right: indices.to_vec(),
            })?;
            node.shape = Shape::new(site, &both)?;
            node.set_kind(Kind::Apply(Operation::Gather(axis as u8)));
            Ok(())
        })
    }

    /// NumPy's `take`, with a fill for bad indices if one is given.
    fn take(&self, site: Site, axis: i128, indices: &Self, fill: Option<Self>) -> Self {
        self.derive(|source| {
            let picks = indices.check()?.shape();
            let axis = resolve(site, axis, source)?;
            let (before, after) = (&source[..axis], &source[axis + 1..]);
            let shape = Shape::new(site, &[before, picks, after].concat())?;
            // The axis becomes as many as the indices have, and at least one.
            let ones = |count| repeat_n(1, count);
            let mut spread = Dims::from(&source[..]);
            spread.splice(axis + 1..axis + 1, ones(picks.len().saturating_sub(1)));
            let padding = spread.len() - axis - picks.len();
            let padded =
                Shape::trusted(ones(axis).chain(picks.iter().copied()).chain(ones(padding)));
            let mut inputs = vec![
                self.reshaped(site, Shape::new(site, &spread)?),
                indices.reshaped(site, padded),
            ];
            if let Some(fill) = fill {
                fill.check()?.shape().check_broadcasts_to(site, &shape)?;
                let mut dims: Dims = ones(shape.len() - fill.shape().len())
                    .chain(fill.shape().iter().copied())
                    .collect();
                dims.splice(axis..axis, ones(spread.len() - shape.len()));
                inputs.push(if fill.shape().is_empty() {
                    fill
                } else {
                    fill.reshaped(site, Shape::trusted(dims))
                });
            }
            Ok(Self::gather(site, axis as i128, inputs).reshaped(site, shape))
        })
    }
}

/// Gathers. They fuse into what follows, reductions included.
///
/// ```
/// # use evenkeel::{Array, Device};
/// let device = Device::best()?;
/// let table = Array::from_slice(&device, &[10f32, 11., 20., 21.], [2, 2])?;
/// let rows = Array::from_slice(&device, &[1, 5], [2])?;
/// assert_eq!(table.take_or(0, &rows, 0.0).to_vec()?, [20., 21., 0., 0.]);
/// assert!(table.take(0, &rows).eval().unwrap_err().to_string().contains("index 5"));
/// # Ok::<(), evenkeel::Error>(())
/// ```
impl<T: Element> Expr<T> {
    /// The positions `indices` along an axis, which the indices' own axes replace.
    ///
    /// A negative or too large index is an error even if its value goes unused, so evaluating this
    /// waits for the device.
    #[track_caller]
    pub fn take<I: Integer>(&self, axis: impl Axis, indices: impl Into<Expr<I>>) -> Self {
        Self::new(
            self.term
                .take(Site::new("take"), axis.value(), &indices.into().term, None),
        )
    }

    /// [`take`](Self::take), with `fill` for a bad index. It does not wait for the device.
    #[track_caller]
    pub fn take_or<I: Integer>(
        &self,
        axis: impl Axis,
        indices: impl Into<Expr<I>>,
        fill: impl Into<Self>,
    ) -> Self {
        let fill = Some(fill.into().term);
        Self::new(self.term.take(
            Site::new("take_or"),
            axis.value(),
            &indices.into().term,
            fill,
        ))
    }

    /// For each of `indices`, the element at that position along `axis` and at the index's own
    /// position along the others, which broadcast. Bad indices are errors, as for [`take`](Self::take).
    #[track_caller]
    pub fn take_along_axis<I: Integer>(
        &self,
        axis: impl Axis,
        indices: impl Into<Expr<I>>,
    ) -> Self {
        let inputs = [self.term.clone(), indices.into().term].into();
        Self::new(Term::gather(
            Site::new("take_along_axis"),
            axis.value(),
            inputs,
        ))
    }
}
