//! The loops of each element-wise function.

use crate::rows::{Form, ScalarFunction, block_sizes, run};
use crate::{Bases, HAS_JIT, Place};
use core::marker::PhantomData;
use evenkeel_ir::DType::{Bf16, Bool, F16, F32, F64, I32, I64, U8, U32};
use evenkeel_ir::{Function, Op};
use evenkeel_kernels::cast::Cast;
use evenkeel_kernels::real::Real;
use evenkeel_kernels::{DType, Typed, half, random, scalar};

/// The most places that a loop has.
pub const PLACES: usize = 10;

/// The operands of a [`Loop`]: its results, and then its inputs in order.
#[derive(Clone, Copy)]
pub struct Operands {
    /// Where each starts. Those past the function's arity are not read, but must name a valid base.
    pub places: [Place; PLACES],
    /// The bytes from one row of each to the next.
    pub pitches: [isize; PLACES],
    /// The number of rows.
    pub rows: usize,
    /// The elements in a row, which are contiguous. It is not 0.
    pub width: usize,
}

/// Applies a scalar function to each element.
///
/// # Safety
/// Each row of each place is aligned and valid for its elements, or for one if it is a splat, at the
/// function's types. The inputs are initialised, and the results overlap none of them.
pub type Loop = unsafe fn(&Operands, Bases);

/// A function's loops. Each comes with the bit set of its splats: the inputs that it reads one value
/// of for each row, and keeps in a register. Those with more splats come later.
pub type Loops = &'static [(u8, Loop)];

/// The greatest cost of a function with a short body. Unrolling and splats pay only in those.
const SHORT: u32 = 10;

/// Whether generated code normally runs in place of a function's loops. This only chooses their
/// form: every function has loops, and a test in the JIT checks that this is never optimistic.
pub const fn is_generated(function: Function) -> bool {
    HAS_JIT
        && match function {
            Function::Listed(
                Op::pow | Op::shl | Op::shr | Op::safe_div_trunc | Op::safe_rem,
                _,
            )
            | Function::Uniform(_)
            | Function::Normal(_) => false,
            Function::Listed(_, dtype) | Function::Select(dtype) => dtype.size() >= 4,
            Function::Cast(from, to) => matches!(
                (from, to),
                (F32 | F64 | I32 | I64 | U32, Bool)
                    | (I32 | U8, F32 | F64 | I32 | I64)
                    | (I32 | U32, U8 | I64)
                    | (F32, F64 | F16 | Bf16)
                    | (F64 | F16 | Bf16, F32)
            ),
        }
}

const fn form(function: Function) -> Form {
    let is_long = match function {
        // These take many instructions without AVX-512.
        Function::Cast(from, to) => {
            matches!((from, to), (F16, _) | (_, F16 | Bf16))
                || from.is_float() != to.is_float() && (from.is_float() || from.size() == 8)
        }
        _ => function.cost() > SHORT,
    };
    Form {
        is_unrolled: !is_long,
        is_fallback: is_generated(function),
    }
}

/// A function that gives the same bits as another, so that the two can share their loops.
const fn shared(function: Function) -> Function {
    use Function::{Cast, Listed};
    match function {
        // Wrapping arithmetic and equality ignore the sign.
        Listed(op @ (Op::add | Op::sub | Op::mul | Op::neg | Op::square), U32)
        | Listed(op @ (Op::and | Op::or | Op::xor | Op::not | Op::equal | Op::not_equal), U32) => {
            Listed(op, I32)
        }
        Listed(Op::floor | Op::ceil | Op::round, dtype) if !dtype.is_float() => {
            shared(Cast(dtype, dtype))
        }
        // A `bool` is a byte that is 0 or 1.
        Listed(op, Bool) if !matches!(op, Op::not) => Listed(op, U8),
        Cast(Bool, to) if !matches!(to, F16 | Bf16) => shared(Cast(U8, to)),
        Cast(U32, to @ (I32 | U32 | U8 | Bool)) => shared(Cast(I32, to)),
        Cast(from, U32) if !from.is_float() => Cast(from, I32),
        other => other,
    }
}

/// Whether a function has loops of its own, which it does unless [`shared`] gives another.
const fn is_own(function: Function) -> bool {
    match (function, shared(function)) {
        (Function::Listed(_, a), Function::Listed(_, b)) => a as u8 == b as u8,
        (Function::Cast(a, c), Function::Cast(b, d)) => a as u8 == b as u8 && c as u8 == d as u8,
        _ => false,
    }
}

/// The [`Loops`] of a [`ScalarFunction`], for each of some sets of splats.
macro_rules! loops {
    ($function:ty, [$($splats:literal)*]) => {{
        const SIZES: (usize, usize) = block_sizes::<$function>();
        &[$(($splats, run::<$function, $splats, { SIZES.0 }, { SIZES.1 }>)),*]
    }};
}

/// The same if the function is unrolled, and otherwise one loop with no splats.
macro_rules! loops_by_form {
    ($function:ty, $splats:tt) => {
        if const { <$function>::FORM.is_unrolled } {
            loops!($function, $splats)
        } else {
            loops!($function, [0])
        }
    };
}

/// The loops of a listed operation, with the splats that are common for its number of operands.
macro_rules! listed_loops {
    ($function:ty, $x:ident) => { loops!($function, [0]) };
    ($function:ty, $x:ident $y:ident) => { loops_by_form!($function, [0 0b01 0b10]) };
    ($function:ty, $x:ident $y:ident $z:ident) => { loops_by_form!($function, [0 0b100 0b110]) };
    ($function:ty, $($operand:ident)*) => { loops_by_form!($function, [0 0b1110]) };
}

/// The listed operation whose discriminant is `OP`, on operands of type `T`.
struct Listed<const OP: usize, T>(PhantomData<T>);

macro_rules! impl_listed {
    ($name:ident $inputs:tt $output:ident; $($variant:ident $type:ty),*) => {
        $(impl_listed!(@one $name $inputs $output $variant $type);)*
    };
    (@one $name:ident ($($input:ident),*) $output:ident $variant:ident $type:ty) => {
        const _: () = {
            type T = $type;
            impl ScalarFunction for Listed<{ Op::$name as usize }, T> {
                type Inputs = ($(impl_listed!(@type $input),)*);
                type Output = $output;
                const FORM: Form = form(Function::Listed(Op::$name, $variant));

                #[cfg_attr(optimized, inline(always))]
                fn apply(($($input,)*): Self::Inputs) -> $output {
                    scalar::$name($($input),*)
                }
            }
        };
    };
    (@type $input:ident) => { T };
}

macro_rules! define_listed {
    ($($(#[$doc:meta])* $kind:ident $name:ident($($input:ident),*): $class:ident -> $output:ident, $cost:literal;)*) => {
        $(evenkeel_kernels::with_class!($class, impl_listed!($name ($($input),*) $output));)*

        fn listed(op: Op, dtype: DType) -> Loops {
            match op {
                $(Op::$name => by_type!($class, dtype, T => {
                    if const { !is_own(Function::Listed(Op::$name, T::DTYPE)) } {
                        return of(shared(Function::Listed(op, dtype)));
                    }
                    listed_loops!(Listed<{ Op::$name as usize }, T>, $($input)*)
                })),*
            }
        }
    };
}
evenkeel_kernels::operations!(define_listed);

/// Defines a [`ScalarFunction`] that is not in the list of operations.
macro_rules! scalar_functions {
    ($($name:ident<$($generic:ident),*> [$($bounds:tt)*] $form:expr, |$($input:ident: $type:ty),*| -> $output:ty $body:block)*) => {$(
        struct $name<$($generic),*>(PhantomData<($($generic,)*)>);

        impl<$($generic: Typed),*> ScalarFunction for $name<$($generic),*> where $($bounds)* {
            type Inputs = ($($type,)*);
            type Output = $output;
            const FORM: Form = $form;

            #[cfg_attr(optimized, inline(always))]
            fn apply(($($input,)*): Self::Inputs) -> $output $body
        }
    )*};
}
scalar_functions! {
    Select<T> [] form(Function::Select(T::DTYPE)),
        |mask: u8, x: T, y: T| -> T { scalar::select(mask != 0, x, y) }
    Convert<T, U> [T: Cast<U>] form(Function::Cast(T::DTYPE, U::DTYPE)),
        |x: T| -> U { Cast::cast(x) }
    Uniform<T> [T: Real] form(Function::Uniform(T::DTYPE)),
        |index: i64, seed: i64| -> T { random::uniform(index, seed) }
    Normal<T> [T: Real] form(Function::Normal(T::DTYPE)),
        |index: i64, seed: i64| -> T { random::normal(index, seed) }
    Bound<> [] Form { is_unrolled: true, is_fallback: false },
        |index: i64, size: i64| -> i64 { scalar::bound(index, size) }
}

/// The loops of a function.
pub fn of(function: Function) -> Loops {
    match function {
        Function::Listed(op, dtype) => listed(op, dtype),
        Function::Select(dtype) => match dtype.size() {
            1 => loops_by_form!(Select<u8>, [0 0b010 0b100 0b110]),
            2 => loops_by_form!(Select<half::F16>, [0 0b010 0b100 0b110]),
            4 => loops_by_form!(Select<i32>, [0 0b010 0b100 0b110]),
            8 => loops_by_form!(Select<i64>, [0 0b010 0b100 0b110]),
            size => unreachable!("no element has {size} bytes"),
        },
        Function::Cast(from, to) => by_type!(Stored, from, T => by_type!(Stored, to, U => {
            if const { !is_own(Function::Cast(T::DTYPE, U::DTYPE)) } {
                return of(shared(function));
            }
            loops!(Convert<T, U>, [0])
        })),
        Function::Uniform(dtype) => by_type!(Float, dtype, T => loops!(Uniform<T>, [0b10])),
        Function::Normal(dtype) => by_type!(Float, dtype, T => loops!(Normal<T>, [0b10])),
    }
}

/// The loops of [`scalar::bound`].
pub fn bound() -> Loops {
    loops!(Bound, [0b10])
}
