//! Values on a device.

mod display;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(feature = "cuda")]
mod share;
mod together;
mod write;

pub(crate) use crate::eval::check_length;
pub use together::{Expressions, eval};
pub(crate) use together::{for_each_tuple, sealed::Arrays};
pub(crate) use write::must_detach;

use crate::device::Buffer;
use crate::expr::{Term, filled};
use crate::{Device, Element, Expr, Result, Shape, Site};
use std::ops::Deref;

/// Values on a device, in row-major order. Dereferences to [`Expr`], which has the operations.
///
/// Clones are cheap and behave as values: writing to an array copies it first if a clone or an
/// expression still reads it. No safe call gives uninitialised memory.
///
/// ```
/// # use evenkeel::{Array, Device};
/// let x = Array::from_slice(&Device::best()?, &[1i32, 2, 3, 40], [2, 2])?;
/// assert_eq!(x.to_string(), "[[ 1  2]\n [ 3 40]]");
/// assert_eq!((1 - &x * 2).to_vec()?, [-1, -3, -5, -79]);
/// # Ok::<(), evenkeel::Error>(())
/// ```
#[derive(Clone)]
pub struct Array<T> {
    /// Always has a buffer.
    expr: Expr<T>,
}

impl<T: Element> Array<T> {
    #[inline]
    pub(crate) fn new(term: Term) -> Self {
        Self {
            expr: Expr::new(term),
        }
    }

    /// The array whose row-major values fill an initialised buffer.
    pub(crate) fn from_buffer(site: Site, buffer: Buffer, shape: Shape) -> Self {
        Self::new(Term::data(site, buffer, T::DTYPE, &shape))
    }

    pub(crate) fn buffer(&self) -> &Buffer {
        self.term.buffer().expect("an array has a buffer")
    }

    /// Copies row-major values to a device.
    #[track_caller]
    pub fn from_slice(device: &Device, data: &[T], shape: impl AsRef<[usize]>) -> Result<Self> {
        let site = Site::new("from_slice");
        let shape = Shape::new(site, shape.as_ref())?;
        check_length(site, &shape, data.len())?;
        let buffer = device.upload(bytemuck::cast_slice(data))?;
        Ok(Self::from_buffer(site, buffer, shape))
    }

    /// An array of zeros, or of `false`.
    #[track_caller]
    pub fn zeros(device: &Device, shape: impl AsRef<[usize]>) -> Result<Self> {
        let site = Site::new("zeros");
        filled(site, device, Term::scalar(T::default()), shape.as_ref())
            .evaluated(site)
            .map(Self::new)
    }

    /// An array of one value.
    #[track_caller]
    pub fn full(device: &Device, value: T, shape: impl AsRef<[usize]>) -> Result<Self> {
        let site = Site::new("full");
        filled(site, device, Term::scalar(value), shape.as_ref())
            .evaluated(site)
            .map(Self::new)
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.term.shape()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.term.shape().size()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The device that holds the values.
    pub fn device(&self) -> &Device {
        self.buffer().device()
    }

    /// The same values on a device. If they are there already, this is a clone.
    #[track_caller]
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        if device == self.device() {
            return Ok(self.clone());
        }
        let buffer = self.buffer().copy_to(device)?;
        Ok(Self::from_buffer(
            Site::new("to_device"),
            buffer,
            *self.term.shape(),
        ))
    }

    /// Copies the values, in row-major order, to a slice of the same length.
    #[track_caller]
    pub fn copy_to_slice(&self, values: &mut [T]) -> Result<()> {
        check_length(Site::new("copy_to_slice"), self.term.shape(), values.len())?;
        // SAFETY: the bytes are those of `values`, and `read` writes only elements of type `T`.
        let bytes = unsafe {
            std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values))
        };
        self.buffer().read(bytes)
    }
}

impl<T> Deref for Array<T> {
    type Target = Expr<T>;

    #[inline]
    fn deref(&self) -> &Expr<T> {
        &self.expr
    }
}

impl<T> From<Array<T>> for Expr<T> {
    #[inline]
    fn from(array: Array<T>) -> Self {
        array.expr
    }
}

impl<T: Element> From<&Array<T>> for Expr<T> {
    #[inline]
    fn from(array: &Array<T>) -> Self {
        array.expr.clone()
    }
}

impl<T: Element> From<&&Array<T>> for Expr<T> {
    #[inline]
    fn from(array: &&Array<T>) -> Self {
        array.expr.clone()
    }
}
