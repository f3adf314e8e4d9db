//! Rust's operators, for every mix of scalars, arrays and expressions.

use crate::element::with_elements;
use crate::{Array, Bits, Expr, Float, Integer, Number};
use evenkeel_ir::Op;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Shl, Shr, Sub};

/// Calls `$callback!` with each type that holds an expression of `$element`.
macro_rules! for_each_holder {
    ($element:ty, $callback:ident!($($argument:tt)*)) => {
        $callback!($($argument)*, Expr<$element>);
        $callback!($($argument)*, &Expr<$element>);
        $callback!($($argument)*, &&Expr<$element>);
        $callback!($($argument)*, Array<$element>);
        $callback!($($argument)*, &Array<$element>);
    };
}

macro_rules! operator {
    (impl[$($generics:tt)*] $trait:ty, $method:ident($($other:ident: $right:ty)?) $op:ident, $element:ty, $left:ty) => {
        impl<$($generics)*> $trait for $left {
            type Output = Expr<$element>;

            #[track_caller]
            #[inline]
            fn $method(self $(, $other: $right)?) -> Expr<$element> {
                let term = |operand: Expr<$element>| operand.term;
                Expr::map(Op::$op, [term(self.into()) $(, term($other.into()))?])
            }
        }
    };
}

macro_rules! scalar_on_the_left {
    ($trait:ident $method:ident $op:ident, $scalar:ty, $right:ty) => {
        operator!(impl[] $trait<$right>, $method(other: $right) $op, $scalar, $scalar);
    };
}

macro_rules! binary {
    ($class:ident $scalars:tt $($trait:ident $method:ident $op:ident),*) => {$(
        for_each_holder!(T, operator!(impl[T: $class, R: Into<Expr<T>>] $trait<R>, $method(other: R) $op, T));
        binary!(@scalars $scalars $trait $method $op);
    )*};
    (@scalars [$($scalar:ty),*] $trait:ident $method:ident $op:ident) => {
        $(for_each_holder!($scalar, scalar_on_the_left!($trait $method $op, $scalar));)*
    };
}

with_elements!(Number, binary!(Add add add, Sub sub sub, Mul mul mul));
with_elements!(Float, binary!(Div div div));
with_elements!(
    Bits,
    binary!(BitAnd bitand and, BitOr bitor or, BitXor bitxor xor)
);
with_elements!(Integer, binary!(Shl shl shl, Shr shr shr));
for_each_holder!(T, operator!(impl[T: Number] Neg, neg() neg, T));
for_each_holder!(T, operator!(impl[T: Bits] Not, not() not, T));
