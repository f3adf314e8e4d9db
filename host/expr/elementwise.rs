//! Element-wise methods, most of them made from the list in `evenkeel-kernels`.

use super::node::{Kind, Term, Terms};
use crate::packed::Packed;
use crate::{Element, Error, Expr, Float, Integer, Number, Shape, Site};
use evenkeel_ir::{DType, Op};

/// Sets the shape that some terms broadcast to.
#[cold]
fn broadcast(site: &Site, terms: &[Term], shape: &mut Shape) -> Result<(), Box<Error>> {
    *shape = Shape::SCALAR;
    for term in terms {
        if term.shape().rank() > 0 && !shape.is(term.shape()) {
            shape.set_broadcast(*site, &{ *shape }, term.shape())?;
        }
    }
    Ok(())
}

impl Term {
    /// A node whose inputs broadcast. Its kind is made last, so that it never leaves registers.
    #[inline(always)]
    pub(crate) fn elementwise(
        site: Site,
        kind: impl FnOnce() -> Kind,
        dtype: DType,
        inputs: impl Terms,
    ) -> Self {
        Self::build_in_place(
            site,
            dtype,
            inputs,
            #[inline(always)]
            |inputs, shape, site| {
                let mut packed = Packed::SCALAR;
                for input in inputs {
                    let own = input.node().map_or(packed, |node| node.shape.packed());
                    if packed == Packed::SCALAR || packed == own {
                        packed = own;
                    } else {
                        packed = packed.broadcast(own);
                    }
                }
                match packed {
                    Packed::NONE => broadcast(site, inputs, shape)?,
                    _ => shape.set_packed(packed),
                }
                Ok(kind())
            },
        )
    }

    #[inline(always)]
    pub(crate) fn cast(&self, site: Site, dtype: DType) -> Self {
        if self.dtype() == dtype {
            return self.clone();
        }
        Self::elementwise(site, || Kind::Cast, dtype, [self.clone()])
    }
}

impl<T: Element> Expr<T> {
    #[track_caller]
    #[inline(always)]
    pub(super) fn map<const N: usize>(op: Op, inputs: [Term; N]) -> Self {
        Self::new(Term::elementwise(
            Site::new(op.name()),
            || Kind::Map(op),
            T::DTYPE,
            inputs,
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
    let inputs = [mask.into().term, a.into().term, b.into().term];
    Expr::new(Term::elementwise(
        Site::new("where_"),
        || Kind::Select,
        T::DTYPE,
        inputs,
    ))
}
