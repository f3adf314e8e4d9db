//! Loops that do two common functions in one pass. Each function still rounds as it would alone.

use super::Bases;
use super::f16c::{self, Work};
use super::map::{Loops, Operands};
use crate::cast::Cast;
use crate::half::{Bf16, F16};
use crate::{DType, Function, Op, scalar};

/// The loops of `outer(inner(x, y), z)` on floats, or of `outer(inner(x, y))`, if there are such.
pub fn arithmetic(inner: Op, outer: Op, dtype: DType) -> Option<Loops> {
    macro_rules! pairs {
        ($($inner:ident $outer:ident),*) => {
            by_type!(Float, dtype, T => Some(match (inner, outer) {
                $((Op::$inner, Op::$outer) => tile_loops!([0 0b010 0b100 0b110] |x: T, y: T, z: T| -> T {
                    scalar::$outer(scalar::$inner(x, y), z)
                }),)*
                (Op::sub, Op::square) => tile_loops!([0 0b10] |x: T, y: T| -> T {
                    scalar::square(scalar::sub(x, y))
                }),
                // The middle of a softmax.
                (Op::sub, Op::exp_nonpositive) => tile_loops!([0 0b10] long: true, |x: T, y: T| -> T {
                    scalar::exp_nonpositive(scalar::sub(x, y))
                }),
                _ => return None,
            }))
        };
    }
    pairs!(mul add, mul sub, add add, sub mul, add mul)
}

/// The loops of `select(compare(a, b), x, y)`, for common comparisons of types of `x`'s size.
pub fn compare_and_select(compare: Function, size: usize) -> Option<Loops> {
    macro_rules! fused {
        ($($name:ident)*) => {
            match compare {
                $(
                    Function::Listed(Op::$name, DType::F32) if size == 4 => fused!(@loops $name, f32, u32),
                    Function::Listed(Op::$name, DType::I32) if size == 4 => fused!(@loops $name, i32, u32),
                    Function::Listed(Op::$name, DType::F64) if size == 8 => fused!(@loops $name, f64, u64),
                )*
                _ => None,
            }
        };
        (@loops $name:ident, $compared:ty, $value:ty) => {{
            const ANY: Loops = tile_loops!([0 0b0010 0b1000 0b0110 0b1001 0b1010 0b1101 0b1110]
                |a: $compared, b: $compared, x: $value, y: $value| -> $value {
                    scalar::select(scalar::$name(a, b), x, y)
                }
            );
            const OR_ZERO: Loops = tile_loops!([0b001 0b010 0b101 0b110]
                |a: $compared, b: $compared, x: $value| -> $value {
                    scalar::select(scalar::$name(a, b), x, 0)
                }
            );
            /// Where `y` is one value and that is 0, as it often is, a mask stands in for a blend.
            unsafe fn either<const AT: usize>(operands: &Operands, bases: Bases) {
                // SAFETY: the contract of `Loop`, with `y` a splat. Both loops read the others alike.
                unsafe {
                    let y = operands.places[4].address(bases).cast::<$value>();
                    let run = if operands.pitches[4] == 0 && *y == 0 { OR_ZERO[AT] } else { ANY[4 + AT] };
                    run.1(operands, bases)
                }
            }
            const LOOPS: Loops = &[
                ANY[0], ANY[1], ANY[2], ANY[3],
                (ANY[4].0, either::<0>), (ANY[5].0, either::<1>), (ANY[6].0, either::<2>), (ANY[7].0, either::<3>),
            ];
            Some(LOOPS)
        }};
    }
    fused!(equal less greater)
}

/// The loops of a cast from `f32` to a half type and back.
pub fn round_to(half: DType) -> Loops {
    match half {
        DType::F16 => f16c::loops(Work::Round).unwrap_or(
            tile_loops!([0] long: true, |x: f32| -> f32 { Cast::<F16>::cast(x).cast() }),
        ),
        _ => tile_loops!([0] long: true, |x: f32| -> f32 { Cast::<Bf16>::cast(x).cast() }),
    }
}

/// The loops of an operation on two `f16`, with its casts to and from `f32`, if there are such.
pub fn on_halves(op: Op) -> Option<Loops> {
    f16c::loops(Work::Binary(op))
}
