//! Changing an array. The one step that writes to it runs last, after all that can fail.

use super::check_length;
use crate::axes::resolve;
use crate::device::Buffer;
use crate::eval::evaluate_with;
use crate::expr::{Kind, Node, Term, nodes_of};
use crate::program::Operation;
use crate::{
    Array, Axis, Element, Error, Expr, Integer, Number, Result, Shape, Site, Slice, slice,
};

/// `value` without the leading axes of size 1 that `shape` lacks, if it then broadcasts to `shape`.
fn fitted(site: Site, value: Term, shape: &Shape) -> Result<Term> {
    let from = value.check()?.shape();
    if from == shape || from.is_empty() {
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

/// Whether an array's term must get a buffer of its own before a write, as something else reads it.
/// Another library's memory cannot be left behind like that, as its owner would miss the write.
pub(crate) fn must_detach(site: Site, array: &mut Term) -> Result<bool> {
    let is_shared = !array.is_unique();
    if is_shared && array.buffer().is_some_and(Buffer::is_foreign) {
        let problem = "the array is another library's memory, which a clone or an expression still reads: \
                       evaluate or drop those before writing to it";
        return Err(Error::Sharing { site, problem });
    }
    Ok(is_shared)
}

/// Whether an expression that is not itself an array reads an array's buffer.
fn reads(expression: &Term, array: &Term) -> bool {
    let data = array.flat().id();
    let is_read =
        |node: &Node| node.id() == data || node.inputs.iter().any(|input| input.id() == data);
    expression.buffer().is_none()
        && nodes_of(std::slice::from_ref(expression))
            .into_iter()
            .flatten()
            .any(is_read)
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
        store(
            Site::new("assign"),
            &mut self.expr.term,
            slices.as_ref(),
            value.into().term,
        )
    }

    /// Replaces the values with a function of them, which must broadcast to the same shape.
    #[track_caller]
    pub fn update<V: Into<Expr<T>>>(&mut self, function: impl FnOnce(&Expr<T>) -> V) -> Result<()> {
        let value = function(self).into().term;
        store(Site::new("update"), &mut self.expr.term, &[], value)
    }

    /// Replaces the values with row-major ones from a slice of the same length.
    #[track_caller]
    pub fn copy_from_slice(&mut self, values: &[T]) -> Result<()> {
        let (site, shape) = (Site::new("copy_from_slice"), *self.term.shape());
        check_length(site, &shape, values.len())?;
        let bytes = bytemuck::cast_slice(values);
        if !must_detach(site, &mut self.expr.term)? {
            // SAFETY: nothing else refers to the buffer, which is as long as `bytes`.
            return unsafe { self.buffer().write(bytes) };
        }
        *self = Self::from_buffer(site, self.device().upload(bytes)?, shape);
        Ok(())
    }

    /// Copies the values if anything else refers to them.
    #[cfg(feature = "cuda")]
    pub(crate) fn make_unique(&mut self, site: Site) -> Result<()> {
        make_unique(site, &mut self.expr.term)
    }
}

fn make_unique(site: Site, array: &mut Term) -> Result<()> {
    if must_detach(site, array)?
        && let Some(buffer) = array.buffer()
    {
        let copy = buffer.copy_to(buffer.device())?;
        *array = Term::data(site, copy, array.dtype, array.shape());
    }
    Ok(())
}

fn store(site: Site, array: &mut Term, slices: &[Slice], value: Term) -> Result<()> {
    let (shape, dtype) = (*array.shape(), array.dtype);
    let view = slice::view(site, &shape, slices)?;
    let part = Shape::trusted(view.axes.iter().map(|axis| axis.0));
    let mut value = fitted(site, value, &part)?;
    let write = |array: &Term, value| {
        let inputs = [array.viewed_as(site, &view, &part), value];
        Term::derived(site, Kind::Apply(Operation::Write), dtype, &part, inputs)
    };
    write(array, value.clone()).check()?;
    // The value may read the target, or hold a bad index.
    if (value.checks_indices || !array.is_unique()) && value.device_id != 0 {
        let lazy = value.buffer().is_none();
        value = value.evaluated(site)?;
        let whole =
            [value.shape().size(), part.size()] == [shape.size(); 2] && view.is_contiguous();
        if lazy && whole && !array.buffer().is_some_and(Buffer::is_foreign) {
            *array = value.reshaped(site, shape);
            return Ok(());
        }
    }
    make_unique(site, array)?;
    // SAFETY: nothing else refers to the array, so the value does not read it.
    unsafe { evaluate_with(site, &[write(array, value)], &[]).map(drop) }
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
        let (site, operands) = (
            Site::new("scatter_add"),
            [indices.into().term, values.into().term],
        );
        scatter_add(site, &mut self.expr.term, axis.value(), operands)
    }
}

fn scatter_add(
    site: Site,
    array: &mut Term,
    axis: i128,
    [indices, values]: [Term; 2],
) -> Result<()> {
    let (shape, dtype) = (*array.shape(), array.dtype);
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
    let values = fitted(site, values, &Shape::new(site, &shape.with(axis, count))?)?;
    let mut operands = [indices, values];
    // An operand that reads the target would keep it from being written in place.
    for operand in &mut operands {
        if !array.is_unique() && reads(operand, array) {
            *operand = operand.evaluated(site)?;
        }
    }
    let (axis, in_place) = (axis as u8, array.is_unique());
    let kind = Kind::Apply(Operation::ScatterAdd { axis, in_place });
    let scatter = Term::derived(
        site,
        kind,
        dtype,
        &shape,
        [array.clone()].into_iter().chain(operands),
    );
    // SAFETY: it writes in place only if nothing else referred to the array.
    let sums = unsafe { evaluate_with(site, std::slice::from_ref(scatter.check()?), &[])? }.pop();
    drop(scatter);
    match sums {
        Some(sums) if array.buffer().is_some_and(Buffer::is_foreign) => {
            return store(site, array, &[], sums);
        }
        Some(sums) => *array = sums,
        None => {}
    }
    Ok(())
}
