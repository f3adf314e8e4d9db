//! Lazy expressions. The function that builds a node infers its shape and checks its operands.
#![forbid(unsafe_code)]

mod elementwise;
mod flatten;
mod gather;
mod node;
mod reduce;
mod source;
mod term;
mod view;

pub use elementwise::where_;
pub(crate) use flatten::{Flat, Hole, nodes_of};
pub(crate) use node::{Kind, Node, Term};
pub(crate) use source::filled;
pub use source::{arange, normal, uniform};
pub(crate) use term::check_together;
pub use view::concat;

use crate::{Element, Result, Shape, Site};
use std::fmt;
use std::marker::PhantomData;

/// A lazy expression over arrays.
///
/// Nothing runs until [`eval`](Self::eval), [`to_vec`](Self::to_vec) or [`item`](Self::item), which
/// fuse it into as few passes over memory as they can. Clones are cheap. An operand can be a
/// scalar, an [`Array`](crate::Array) or an `Expr`, owned or borrowed, and operands broadcast as in NumPy.
#[must_use = "an expression does nothing until it is evaluated"]
#[derive(Clone)]
pub struct Expr<T> {
    pub(crate) term: Term,
    element: PhantomData<T>,
}

impl<T: Element> Expr<T> {
    #[inline]
    pub(crate) fn new(term: Term) -> Self {
        Self {
            term,
            element: PhantomData,
        }
    }

    /// An expression with a shape and no data, to check a computation before allocating.
    ///
    /// ```
    /// # use evenkeel::Expr;
    /// let ids = Expr::<i32>::placeholder([20]).reshape([-1, 1]);
    /// assert_eq!(ids.equal(ids.transpose()).infer_shape()?, [20, 20]);
    /// # Ok::<(), evenkeel::Error>(())
    /// ```
    #[track_caller]
    pub fn placeholder(shape: impl AsRef<[usize]>) -> Self {
        let site = Site::new("placeholder");
        let shape = Shape::new(site, shape.as_ref());
        let placeholder =
            |shape| Term::derived(site, Kind::Placeholder(None), T::DTYPE, &shape, []);
        Self::new(shape.map_or_else(Term::from, placeholder))
    }

    /// The shape of the result, or the first error in the expression. Runs nothing.
    pub fn infer_shape(&self) -> Result<Shape> {
        Ok(*self.term.check()?.shape())
    }
}

impl<T: Element> fmt::Debug for Expr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Expr<{}>(", std::any::type_name::<T>())?;
        match self.infer_shape() {
            Ok(shape) => write!(f, "{shape})"),
            Err(error) => write!(f, "{error})"),
        }
    }
}

impl<T: Element> From<T> for Expr<T> {
    #[inline]
    fn from(value: T) -> Self {
        Self::new(Term::scalar(value))
    }
}

impl<T: Element> From<&Self> for Expr<T> {
    #[inline]
    fn from(operand: &Self) -> Self {
        operand.clone()
    }
}

impl<T: Element> From<&&Self> for Expr<T> {
    #[inline]
    fn from(operand: &&Self) -> Self {
        Self::clone(operand)
    }
}
