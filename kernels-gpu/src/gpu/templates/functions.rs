//! A snippet for each scalar function at each of its types.

use crate::cast::Cast;
use crate::{random, scalar};

macro_rules! listed_at {
    ($name:ident $operands:tt; $($variant:ident $type:ty),*) => {
        $(listed_at!(@one $name $operands $variant $type);)*
    };
    (@one $name:ident ($($operand:ident),*) $variant:ident $type:ty) => {
        snippet!([$name _ $variant] ($($operand: $type),*) { scalar::$name($($operand),*) });
    };
}

macro_rules! listed {
    ($($(#[$doc:meta])* $kind:ident $name:ident $operands:tt: $class:ident -> $output:ident, $cost:literal;)*) => {
        $(with_class!($class, listed_at!($name $operands));)*
    };
}
operations!(listed);

macro_rules! casts_from {
    ($from:ident $source:ty; $($to:ident $target:ty),*) => {
        $(snippet!([cast_ $from _ $to] (x: $source) { Cast::<$target>::cast(x) });)*
    };
}

macro_rules! casts {
    (; $($from:ident $source:ty),*) => {
        $(with_class!(Stored, casts_from!($from $source));)*
    };
}
with_class!(Stored, casts!());

macro_rules! random {
    (; $($variant:ident $type:ty),*) => {$(
        snippet!([uniform_ $variant] (index: i64, seed: i64) { random::uniform::<$type>(index, seed) });
        snippet!([normal_ $variant] (index: i64, seed: i64) { random::normal::<$type>(index, seed) });
    )*};
}
with_class!(Float, random!());

snippet!([select_32] (mask: bool, x: u32, y: u32) { scalar::select(mask, x, y) });
snippet!([select_64] (mask: bool, x: u64, y: u64) { scalar::select(mask, x, y) });
snippet!([bound] (index: i64, size: i64) { scalar::bound(index, size) });
