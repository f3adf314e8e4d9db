//! The types that a compiled function's arguments can have.
#![allow(
    private_bounds,
    private_interfaces,
    reason = "private types keep users from calling the sealed methods"
)]

use crate::array::for_each_tuple;
use crate::element::word_of;
use crate::expr::Term;
use crate::{Array, Element, Expr};
use smallvec::SmallVec;

/// What a compiled function takes: an array, a scalar, or a tuple of up to eight of those. An array
/// can be owned or borrowed.
pub trait Arguments: sealed::Arguments {
    /// The same without borrows, such as `(Array<f32>, f32)`.
    type Signature;
    /// An [`Expr`] for each.
    type Exprs: sealed::Exprs;
}

/// One argument, without its type.
#[derive(Clone, Copy)]
pub(super) enum Argument<'a> {
    Array(&'a Term),
    Scalar(evenkeel_ir::DType, u64),
}

/// Memory safety rests on these matching the signature, so users cannot implement them.
pub(super) mod sealed {
    use super::{Argument, SmallVec, Term};

    pub trait Arguments {
        fn each(&self) -> SmallVec<Argument<'_>, 8>;
    }

    pub trait Exprs {
        fn from_terms(terms: &mut impl Iterator<Item = Term>) -> Self;
    }

    /// An array or a scalar.
    pub trait One {
        type Signature;
        type Element: crate::Element;
        fn argument(&self) -> Argument<'_>;
    }
}
use sealed::One;

impl<T: Element> One for T {
    type Signature = T;
    type Element = T;

    #[inline]
    fn argument(&self) -> Argument<'_> {
        Argument::Scalar(T::DTYPE, word_of(*self))
    }
}

macro_rules! impl_array {
    ($($type:ty),*) => {$(
        impl<T: Element> One for $type {
            type Signature = Array<T>;
            type Element = T;

            #[inline]
            fn argument(&self) -> Argument<'_> {
                Argument::Array(&self.term)
            }
        }
    )*};
}
impl_array!(Array<T>, &Array<T>, &&Array<T>, &mut Array<T>);

impl<A: One> Arguments for A {
    type Signature = A::Signature;
    type Exprs = Expr<A::Element>;
}

impl<A: One> sealed::Arguments for A {
    #[inline]
    fn each(&self) -> SmallVec<Argument<'_>, 8> {
        SmallVec::inline([self.argument()])
    }
}

impl<T: Element> sealed::Exprs for Expr<T> {
    fn from_terms(terms: &mut impl Iterator<Item = Term>) -> Self {
        Self::new(terms.next().expect("there is a term for each argument"))
    }
}

macro_rules! impl_tuple {
    ($($type:ident)*) => {
        impl<$($type: One),*> Arguments for ($($type,)*) {
            type Signature = ($($type::Signature,)*);
            type Exprs = ($(Expr<$type::Element>,)*);
        }

        #[allow(non_snake_case)]
        impl<$($type: One),*> sealed::Arguments for ($($type,)*) {
            #[inline]
            fn each(&self) -> SmallVec<Argument<'_>, 8> {
                let ($($type,)*) = self;
                SmallVec::inline([$($type.argument()),*])
            }
        }

        impl<$($type: Element),*> sealed::Exprs for ($(Expr<$type>,)*) {
            fn from_terms(terms: &mut impl Iterator<Item = Term>) -> Self {
                ($(Expr::<$type>::from_terms(terms),)*)
            }
        }
    };
}
for_each_tuple!(impl_tuple);
