//! Element-wise methods, most of them made from the list in `evenkeel-kernels`.

use super::{Kind, Term};
use crate::program::Operation;
use crate::{Element, Error, Expr, Float, Integer, Number, Shape, Site};
use evenkeel_ir::{DType, Op};

impl Term {
    /// An element-wise operation, whose inputs broadcast. It takes them, and leaves them to be dropped.
    pub(crate) fn elementwise(
        site: Site,
        operation: Operation,
        dtype: DType,
        inputs: &mut [Self],
    ) -> Self {
        #[inline(never)]
        fn broadcast(site: &Site, shape: &mut Shape, other: &Shape) -> Result<(), Box<Error>> {
            *shape = shape.checked_broadcast(*site, other)?;
            Ok(())
        }
        Self::build(
            site,
            dtype,
            inputs.iter_mut().map(Self::move_out),
            #[inline(always)]
            |node| {
                let mut shapes = node
                    .inputs
                    .iter()
                    .map(Self::shape)
                    .filter(|shape| !shape.is_empty());
                node.shape = *shapes.next().unwrap_or(&Shape::SCALAR);
                for other in shapes {
                    if *other != node.shape {
                        broadcast(&node.site, &mut node.shape, other)?;
                    }
                }
                node.set_kind(Kind::Apply(operation));
                Ok(())
            },
        )
    }

    pub(crate) fn cast(&self, site: Site, dtype: DType) -> Self {
        if self.dtype == dtype {
            return self.clone();
        }
        Self::elementwise(site, Operation::Cast, dtype, &mut [self.clone()])
    }
}

impl<T: Element> Expr<T> {
    #[track_caller]
    #[inline]
    pub(crate) fn map<const N: usize>(op: Op, mut inputs: [Term; N]) -> Self {
        Self::new(Term::elementwise(
            Site::new(op.name()),
            Operation::Map(op),
            T::DTYPE,
            &mut inputs,
        ))
    }

    /// Converts each element as Rust's `as` does, rounding once: floats saturate into integers, with
    /// NaN going to 0. A cast to `bool` is `!= 0`.
    ///
    /// ```
    /// # use evenkeel::{Array, Device};
    /// let x = Array::from_slice(&Device::best()?, &[f32::NAN, 1e20, -2.7], [3])?;
    /// assert_eq!(x.cast::<i32>().to_vec()?, [0, i32::MAX, -2]);
    /// assert_eq!(x.nan_to_num(0.0, 1.0, -1.0).clip(-1.0, 4.0).abs().sqrt().to_vec()?, [0., 2., 1.]);
    /// # Ok::<(), evenkeel::Error>(())
    /// ```
    #[track_caller]
    pub fn cast<U: Element>(&self) -> Expr<U> {
        Expr::new(self.term.cast(Site::new("cast"), U::DTYPE))
    }
}

macro_rules! define_methods {
    (@internal $($entry:tt)*) => {};
    (@method $(#[$doc:meta])* $name:ident($this:ident $(, $operand:ident)*) $class:ident $output:ident) => {
        impl<T: $class> Expr<T> {
            $(#[$doc])*
            #[track_caller]
            #[inline]
            pub fn $name(&self $(, $operand: impl Into<Expr<T>>)*) -> Expr<$output> {
                Expr::map(Op::$name, [self.term.clone() $(, $operand.into().term)*])
            }
        }
    };
    ($($(#[$doc:meta])* $kind:ident $name:ident($($operand:ident),*): $class:ident -> $output:ident, $cost:literal;)*) => {
        $(define_methods!(@$kind $(#[$doc])* $name($($operand),*) $class $output);)*
    };
}
evenkeel_kernels::operations!(define_methods);

/// `a` where `mask` is set, else `b`. All three broadcast.
///
/// It selects, so a NaN or an infinity in the branch not taken never reaches the result.
///
/// ```
/// # use evenkeel::{Array, Device, where_};
/// let x = Array::from_slice(&Device::best()?, &[-1f32, 0., 1., 9.], [4])?;
/// let logs = where_(x.greater(0.0) & !x.equal(9.0), x.log(), -1.0);
/// assert_eq!(logs.to_vec()?, [-1., -1., 0., -1.]);
/// # Ok::<(), evenkeel::Error>(())
/// ```
#[track_caller]
pub fn where_<T: Element>(
    mask: impl Into<Expr<bool>>,
    a: impl Into<Expr<T>>,
    b: impl Into<Expr<T>>,
) -> Expr<T> {
    let inputs = &mut [mask.into().term, a.into().term, b.into().term];
    Expr::new(Term::elementwise(
        Site::new("where_"),
        Operation::Select,
        T::DTYPE,
        inputs,
    ))
}
