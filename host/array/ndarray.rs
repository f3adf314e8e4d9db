//! Conversions to and from `ndarray`.

use crate::{Array, Device, Element, Expr, Result};
use ndarray::{ArrayD, ArrayRef, Dimension};

impl<T: Element> Array<T> {
    /// Copies an `ndarray` array or view, of any memory order, to a device.
    ///
    /// ```
    /// # use evenkeel::{Array, Device};
    /// let table = ndarray::array![[1f32, 2.], [3., 4.]];
    /// let x = Array::from_ndarray(&Device::best()?, &table.t())?;
    /// assert_eq!(x.to_ndarray()?, table.t().into_dyn());
    /// # Ok::<(), evenkeel::Error>(())
    /// ```
    #[track_caller]
    pub fn from_ndarray<D: Dimension>(device: &Device, array: &ArrayRef<T, D>) -> Result<Self> {
        if let Some(values) = array.as_slice() {
            return Self::from_slice(device, values, array.shape());
        }
        let reversed = array.t();
        if let Some(values) = reversed.as_slice() {
            return Self::from_slice(device, values, reversed.shape())?
                .transpose()
                .eval();
        }
        let mut values = crate::cpu::memory::vec_with_capacity(array.len())?;
        array.iter().for_each(|&value| values.push(value));
        Self::from_slice(device, &values, array.shape())
    }
}

impl<T: Element> Expr<T> {
    /// Computes the values, and gives them as a row-major `ndarray` array.
    pub fn to_ndarray(&self) -> Result<ArrayD<T>> {
        let array = ArrayD::from_shape_vec(&*self.infer_shape()?, self.to_vec()?);
        Ok(array.expect("there is a value for each element of the shape"))
    }
}
