//! Evaluating expressions to arrays, alone or several together.
#![allow(
    private_bounds,
    private_interfaces,
    reason = "private types keep users from calling the sealed methods"
)]

use crate::eval::{Terms, evaluate_all};
use crate::expr::Term;
use crate::{Array, Element, Expr, Result, Site};
use smallvec::SmallVec;

/// What [`eval`] takes: an expression, a tuple of up to eight, or an array, slice or `Vec` of one type.
pub trait Expressions: sealed::Expressions {
    /// An [`Array`] for each.
    type Arrays: sealed::Arrays;
}

/// Memory safety rests on the types that these give to untyped terms, so users cannot implement them.
pub(crate) mod sealed {
    use super::{Element, Expr, SmallVec, Term, Terms};

    pub trait Expressions {
        fn into_terms(self) -> Terms;
    }

    pub trait Arrays {
        /// Takes a term with a buffer, and of the right type, for each array.
        fn from_terms(terms: &mut impl Iterator<Item = Term>) -> Self;
        fn terms_mut(&mut self) -> SmallVec<&mut Term, 8>;
    }

    /// An expression or an array, owned or borrowed.
    pub trait Typed: Into<Expr<Self::Element>> {
        type Element: Element;
    }
}
use sealed::{Arrays, Typed};

impl<T: Element> Expr<T> {
    /// Computes the values. On a GPU it returns once the work is enqueued.
    #[track_caller]
    #[inline]
    pub fn eval(&self) -> Result<Array<T>> {
        self.term.evaluated(Site::new("eval")).map(Array::new)
    }
}

/// Evaluates several expressions together, so that they share work and read their inputs once.
///
/// ```
/// # use evenkeel::{Device, arange, eval};
/// let x = arange::<f32>(&Device::best()?, 5).eval()?;
/// let (total, peak, doubled) = eval((x.sum(..), x.argmax(..), &x * 2.0))?; // one launch
/// assert_eq!((total.item()?, peak.item()?, doubled.len()), (10.0, 4, 5));
/// # Ok::<(), evenkeel::Error>(())
/// ```
#[track_caller]
pub fn eval<E: Expressions>(expressions: E) -> Result<E::Arrays> {
    let mut terms = expressions.into_terms();
    evaluate_all(Site::new("eval"), &mut terms)?;
    Ok(Arrays::from_terms(&mut terms.into_iter()))
}

macro_rules! impl_typed {
    ($($type:ty),*) => {$(
        impl<T: Element> Typed for $type {
            type Element = T;
        }
    )*};
}
impl_typed!(
    Expr<T>,
    &Expr<T>,
    &&Expr<T>,
    Array<T>,
    &Array<T>,
    &&Array<T>
);

/// Implements [`Expressions`] for a type, from its arrays' type and an iterator over its terms.
macro_rules! impl_expressions {
    ($([$($generics:tt)*] $type:ty => $arrays:ty, |$this:pat_param| $terms:expr;)*) => {$(
        impl<$($generics)*> Expressions for $type {
            type Arrays = $arrays;
        }

        #[allow(non_snake_case)]
        impl<$($generics)*> sealed::Expressions for $type {
            fn into_terms(self) -> Terms {
                let $this = self;
                $terms.into_iter().collect()
            }
        }
    )*};
}

fn term(expression: impl Typed) -> Term {
    expression.into().term
}

impl_expressions! {
    [E: Typed] E => Array<E::Element>, |one| [term(one)];
    [E: Typed, const N: usize] [E; N] => [Array<E::Element>; N], |all| all.map(term);
    [E: Typed] Vec<E> => Vec<Array<E::Element>>, |all| all.into_iter().map(term);
    [E: Typed + Clone] &[E] => Vec<Array<E::Element>>, |all| all.iter().cloned().map(term);
    [E: Typed + Clone] &Vec<E> => Vec<Array<E::Element>>, |all| all.iter().cloned().map(term);
}

/// Implements [`Arrays`] for a type, from a way to make it and an iterator over its terms.
macro_rules! impl_arrays {
    ($([$($generics:tt)*] $type:ty, |$terms:ident| $make:expr, |$this:pat_param| $each:expr;)*) => {$(
        #[allow(non_snake_case)]
        impl<$($generics)*> Arrays for $type {
            #[inline]
            fn from_terms($terms: &mut impl Iterator<Item = Term>) -> Self {
                $make
            }

            #[inline]
            fn terms_mut(&mut self) -> SmallVec<&mut Term, 8> {
                let ($this, mut terms) = (self, SmallVec::new());
                $each.into_iter().for_each(|term| terms.push(term));
                terms
            }
        }
    )*};
}

impl_arrays! {
    [T: Element] Array<T>,
        |terms| Self::new(terms.next().expect("there is a term for each array")),
        |one| [&mut one.expr.term];
    [T: Element, const N: usize] [Array<T>; N],
        |terms| std::array::from_fn(|_| Array::from_terms(terms)),
        |all| all.iter_mut().map(|array| &mut array.expr.term);
    [T: Element] Vec<Array<T>>,
        |terms| terms.map(Array::new).collect(),
        |all| all.iter_mut().map(|array| &mut array.expr.term);
}

/// Calls `$callback!` with the type parameters of each length of tuple.
macro_rules! for_each_tuple {
    ($callback:ident) => {
        $crate::array::for_each_tuple!($callback: A B C D E F G H);
    };
    ($callback:ident:) => {};
    ($callback:ident: $first:ident $($rest:ident)*) => {
        $callback!($first $($rest)*);
        $crate::array::for_each_tuple!($callback: $($rest)*);
    };
}
pub(crate) use for_each_tuple;

macro_rules! impl_tuple {
    ($($type:ident)*) => {
        impl_expressions! {
            [$($type: Typed),*] ($($type,)*) => ($(Array<$type::Element>,)*), |($($type,)*)| [$(term($type)),*];
        }
        impl_arrays! {
            [$($type: Element),*] ($(Array<$type>,)*),
                |terms| ($(Array::<$type>::from_terms(terms),)*),
                |($($type,)*)| [$(&mut $type.expr.term),*];
        }
    };
}
for_each_tuple!(impl_tuple);
