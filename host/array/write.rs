//! Changing an array. The one step that writes to it runs last, after all that can fail.

use super::check_length;
use crate::axes::resolve;
use crate::device::Outputs;
use crate::eval::run;
use crate::expr::filled;
use crate::expr::node::{Inputs, Kind, Term};
use crate::{
    Array, Axis, Element, Error, Expr, Integer, Number, Result, Shape, Site, Slice, slice,
};
use evenkeel_ir::DType;
use evenkeel_kernels::claim::VACANT;

/// A scatter keeps a total for every position of its axis, unless a table of the positions it
/// touches would be this many times smaller.
const SPARSE: usize = 4;

/// `value` without the leading axes of size 1 that `shape` lacks, if it then broadcasts to `shape`.
#[inline]
fn fitted(site: Site, value: Term, shape: &Shape) -> Result<Term> {
    let from = value.check()?.shape();
    if from.is(shape) || from.is_empty() {
        return Ok(value);
    }
    let (extra, rest) = from.split_at(from.len().saturating_sub(shape.len()));
    let squeezed = if extra.iter().all(|&size| size == 1) {
        Shape::trusted(rest.iter().copied())
    } else {
        *from
    };
    squeezed.check_broadcasts_to(site, shape)?;
    Ok(value.reshaped(site, squeezed))
}

fn node(site: Site, kind: Kind, dtype: DType, shape: Shape, inputs: Inputs) -> Term {
    Term::build(site, dtype, inputs, |_| Ok((kind, shape)))
}

/// Writes. One that reads its own target sees the old values, and one that fails changes nothing.
///
/// ```
/// # use evenkeel::{Array, Device, s};
/// let device = Device::best()?;
/// let mut x = Array::<f32>::zeros(&device, [4])?;
/// x.assign(s![1..], 1.0)?;
/// x.update(|x| x + x.slice(s![..;-1]))?;
/// x.scatter_add(0, Array::from_slice(&device, &[3, 3, 0], [3])?, 10.0)?;
/// assert_eq!(x.to_vec()?, [11., 2., 2., 21.]);
/// # Ok::<(), evenkeel::Error>(())
/// ```
impl<T: Element> Array<T> {
    /// Stores `value`, broadcast, in the part that [`s!`](crate::s) describes.
    #[track_caller]
    pub fn assign(&mut self, slices: impl AsRef<[Slice]>, value: impl Into<Expr<T>>) -> Result<()> {
        self.store(Site::new("assign"), slices.as_ref(), value.into().term)
    }

    /// Replaces the values with a function of them, which must broadcast to the same shape.
    #[track_caller]
    pub fn update<V: Into<Expr<T>>>(&mut self, function: impl FnOnce(&Expr<T>) -> V) -> Result<()> {
        let value = function(self).into().term;
        self.store(Site::new("update"), &[], value)
    }

    /// Replaces the values with row-major ones from a slice of the same length.
    #[track_caller]
    pub fn copy_from_slice(&mut self, values: &[T]) -> Result<()> {
        let (site, shape) = (Site::new("copy_from_slice"), *self.term.shape());
        check_length(site, &shape, values.len())?;
        let bytes = bytemuck::cast_slice(values);
        if self.expr.term.is_unique() {
            // SAFETY: nothing else refers to the buffer, which is as long as `bytes`.
            return unsafe { self.buffer().write(bytes) };
        }
        self.expr.term = self
            .device()
            .upload(bytes)?
            .into_term(site, T::DTYPE, shape);
        Ok(())
    }

    /// Copies the values if anything else refers to them.
    pub(crate) fn make_unique(&mut self, site: Site) -> Result<()> {
        if !self.expr.term.is_unique() {
            let copy = self.buffer().copy_to(self.device())?;
            self.expr.term = copy.into_term(site, T::DTYPE, *self.term.shape());
        }
        Ok(())
    }

    fn store(&mut self, site: Site, slices: &[Slice], value: Term) -> Result<()> {
        let shape = *self.term.shape();
        let view = slice::view(site, &shape, slices)?;
        let part = Shape::trusted(view.axes.iter().map(|axis| axis.0));
        let mut value = fitted(site, value, &part)?;
        let write = |array: &Self, value| {
            node(
                site,
                Kind::Write,
                T::DTYPE,
                part,
                [array.term.viewed_as(site, &view, &part), value].into(),
            )
        };
        write(self, value.clone()).check()?;
        // The value may read the target, or hold a bad index.
        if value
            .node()
            .is_some_and(|node| node.checked || !self.expr.term.is_unique())
            && value.device().is_some()
        {
            let lazy = value.buffer().is_none();
            value = value.evaluated(site)?;
            let whole = [value.shape().size(), part.size()] == [shape.size(); 2]
                && matches!(view.merged().axes[..], [] | [(_, 1)]);
            if lazy && whole && !self.buffer().is_foreign() {
                self.expr.term = value.reshaped(site, shape);
                return Ok(());
            }
        }
        self.make_unique(site)?;
        run(&[&write(self, value)], Outputs::None)
    }
}

impl<T: Number> Array<T> {
    /// Adds slice `i` of `values` to slice `indices[i]` of this array, along an axis.
    ///
    /// `indices` has one axis, and may repeat. `values` broadcasts to this array's shape with that
    /// axis as long as `indices`. Floats are added in `f64`, in any order, and rounded once. A bad
    /// index is an error, so this waits for the device.
    #[track_caller]
    pub fn scatter_add<I: Integer>(
        &mut self,
        axis: impl Axis,
        indices: impl Into<Expr<I>>,
        values: impl Into<Expr<T>>,
    ) -> Result<()> {
        self.scatter(
            Site::new("scatter_add"),
            axis.value(),
            indices.into().term,
            values.into().term,
        )
    }

    #[inline]
    fn scatter(&mut self, site: Site, axis: i128, indices: Term, values: Term) -> Result<()> {
        let shape = *self.term.shape();
        let axis = resolve(site, axis, &shape)?;
        let &[count] = &indices.check()?.shape()[..] else {
            let shape = indices.shape().to_vec();
            return Err(Error::Rank {
                site,
                given: shape.len(),
                expected: 1,
                shape,
            });
        };
        let mut slices = Shape::SCALAR;
        slices.set(site, shape.len(), |at| {
            if at == axis { count } else { shape[at] }
        })?;
        let values = fitted(site, values, &slices)?;
        let totals = |start: Term, indices: Term, values: Term| {
            let inputs = [start, indices, values];
            let sums = Term::build_in_place(site, T::DTYPE, inputs, |inputs, shape, _| {
                *shape = *inputs[0].shape();
                Ok(Kind::Scatter(axis as u8))
            });
            sums.evaluated(site)
        };
        if count >= shape[axis] / (2 * SPARSE) {
            let sums = totals(self.term.clone(), indices, values)?;
            if self.buffer().is_foreign() {
                return self.store(site, &[], sums);
            }
            self.expr.term = sums;
            return Ok(());
        }
        let table = filled(
            site,
            self.device(),
            VACANT,
            &[(2 * count).next_power_of_two()],
        )
        .term
        .evaluated(site)?;
        let inputs = [table.clone(), indices, Term::scalar(shape[axis] as i64)].into();
        let slots = node(
            site,
            Kind::Claim(axis as u8),
            DType::I64,
            Shape::trusted([count]),
            inputs,
        )
        .evaluated(site)?;
        let keys = table.reshaped(site, shape.along(axis, table.shape().size()));
        let start = Term::gather(
            site,
            axis as i128,
            [self.term.clone(), keys.clone(), Term::scalar(T::default())].into(),
        );
        let sums = totals(start, slots, values)?;
        self.make_unique(site)?;
        let inputs = [self.term.clone(), keys, sums].into();
        run(
            &[&node(site, Kind::Put(axis as u8), T::DTYPE, shape, inputs)],
            Outputs::None,
        )
    }
}
