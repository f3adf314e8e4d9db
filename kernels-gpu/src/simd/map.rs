//! Element-wise loops.

use super::f16c::{self, Work};
use crate::cast::Cast;
use crate::half::{Bf16, F16};
use crate::{DType, Function, Op, random, scalar};
use core::mem::MaybeUninit;
use core::slice;

/// The operands of a [`Loop`].
pub struct Operands {
    /// Where the results go.
    pub output: *mut u8,
    /// The operands in order. Those past the function's arity are ignored.
    pub inputs: [*const u8; 4],
    /// The number of elements, which is not 0.
    pub len: usize,
}

/// Applies a scalar function to each element.
///
/// # Safety
/// Every pointer is aligned and valid for its elements, or for one if it is a splat, at the
/// function's types. The inputs are initialised, and the output overlaps none of them.
pub type Loop = unsafe fn(&Operands);

/// A function's loops. Each comes with the bit set of its splats: the operands that it reads one
/// value of, and keeps in a register. Those with more splats come later.
pub type Loops = &'static [(u8, Loop)];

/// The [`Loops`] of `$body` for some sets of splats, with a name and a type for each operand.
macro_rules! tile_loops {
    ([$($splats:literal)*] |$($operand:ident: $type:ty),*| -> $output:ty { $body:expr }) => {{
        /// Each operand is its elements, or else its one value.
        #[inline(always)]
        fn stretch(output: &mut [MaybeUninit<$output>], $($operand: Result<&[$type], $type>),*) {
            for index in 0..output.len() {
                // SAFETY: the one caller makes every slice as long as the output. A check here would
                // leave the last vector of each stretch to a scalar loop.
                $(let $operand = $operand.map_or_else(|one| one, |all| unsafe { *all.get_unchecked(index) });)*
                output[index].write($body);
            }
        }

        unsafe fn run<const SPLATS: u8>(operands: &Operands) {
            vectorized!(for (start, len) in stretches(operands.len) {
                let mut position = 0;
                // SAFETY: the stretch is within the elements that `Loop`'s caller vouches for.
                unsafe {
                    let output = operands.output.cast::<MaybeUninit<$output>>().add(start);
                    stretch(slice::from_raw_parts_mut(output, len), $({
                        let first = operands.inputs[position].cast::<$type>();
                        position += 1;
                        match SPLATS >> (position - 1) & 1 {
                            0 => Ok(slice::from_raw_parts(first.add(start), len)),
                            _ => Err(*first),
                        }
                    }),*);
                }
            })
        }
        const LOOPS: Loops = &[$(($splats, run::<$splats>)),*];
        LOOPS
    }};
}

/// The start and length of each part of a loop. Each is whole vectors, so that no scalar loop has to
/// finish it: the last goes back over some elements instead.
#[inline(always)]
fn stretches(len: usize) -> impl Iterator<Item = (usize, usize)> {
    const VECTORS: usize = 32;
    let mut next = Some((
        0,
        if len < VECTORS {
            len
        } else {
            len / VECTORS * VECTORS
        },
    ));
    core::iter::from_fn(move || {
        let (start, count) = next?;
        next = (start + count < len).then_some((len.wrapping_sub(VECTORS), VECTORS));
        Some((start, count))
    })
}

/// The loops of a listed operation. Splats pay only where loads are much of the work.
macro_rules! listed_loops {
    ($name:ident($x:ident) -> $output:ident, $cost:literal) => {
        listed_loops!([0] $name($x) -> $output)
    };
    ($name:ident($x:ident, $y:ident) -> $output:ident, $cost:literal) => {
        if const { $cost <= 10 } {
            listed_loops!([0 0b01 0b10] $name($x, $y) -> $output)
        } else {
            listed_loops!([0] $name($x, $y) -> $output)
        }
    };
    ($name:ident($x:ident, $y:ident, $z:ident) -> $output:ident, $cost:literal) => {
        listed_loops!([0 0b100 0b110] $name($x, $y, $z) -> $output)
    };
    ($name:ident($($operand:ident),*) -> $output:ident, $cost:literal) => {
        listed_loops!([0 0b1110] $name($($operand),*) -> $output)
    };
    ($splats:tt $name:ident($($operand:ident),*) -> $output:ident) => {
        tile_loops!($splats |$($operand: T),*| -> $output { scalar::$name($($operand),*) })
    };
}

macro_rules! define_listed {
    ($($(#[$doc:meta])* $kind:ident $name:ident($($operand:ident),*): $class:ident -> $output:ident, $cost:literal;)*) => {
        fn listed(op: Op, dtype: DType) -> Loops {
            match op {
                $(Op::$name => by_type!($class, dtype, T => listed_loops!($name($($operand),*) -> $output, $cost))),*
            }
        }
    };
}
operations!(define_listed);

/// The loops of a function.
pub fn of(function: Function) -> Loops {
    match function {
        Function::Listed(op, dtype) => listed(op, dtype),
        Function::Select(dtype) => by_size!(dtype.size(), T => {
            tile_loops!([0 0b010 0b100 0b110] |mask: u8, x: T, y: T| -> T { scalar::select(mask != 0, x, y) })
        }),
        Function::Cast(from, to) => {
            let native = match (from, to) {
                (DType::F16, DType::F32) => f16c::loops(Work::Widen),
                (DType::F32, DType::F16) => f16c::loops(Work::Narrow),
                _ => None,
            };
            native.unwrap_or(by_type!(Stored, from, T => by_type!(Stored, to, U => {
                tile_loops!([0] |x: T| -> U { Cast::<U>::cast(x) })
            })))
        }
        Function::Uniform(dtype) => by_type!(Float, dtype, T => {
            tile_loops!([0b10] |index: i64, seed: i64| -> T { random::uniform(index, seed) })
        }),
        Function::Normal(dtype) => by_type!(Float, dtype, T => {
            tile_loops!([0b10] |index: i64, seed: i64| -> T { random::normal(index, seed) })
        }),
    }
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
        (@loops $name:ident, $compared:ty, $value:ty) => {
            Some(tile_loops!([0 0b0010 0b1000 0b0110 0b1001 0b1010 0b1101 0b1110]
                |a: $compared, b: $compared, x: $value, y: $value| -> $value {
                    scalar::select(scalar::$name(a, b), x, y)
                }
            ))
        };
    }
    fused!(equal less greater)
}

/// The loops of a cast from `f32` to a half type and back.
pub fn round_to(half: DType) -> Loops {
    match half {
        DType::F16 => f16c::loops(Work::Round)
            .unwrap_or(tile_loops!([0] |x: f32| -> f32 { Cast::<F16>::cast(x).cast() })),
        _ => tile_loops!([0] |x: f32| -> f32 { Cast::<Bf16>::cast(x).cast() }),
    }
}

/// The loops of an operation on two `f16`, with its casts to and from `f32`, if there are such.
pub fn on_halves(op: Op) -> Option<Loops> {
    f16c::loops(Work::Binary(op))
}

/// The loops of [`scalar::bound`].
pub fn bound() -> Loops {
    tile_loops!([0b10] |index: i64, size: i64| -> i64 { scalar::bound(index, size) })
}
