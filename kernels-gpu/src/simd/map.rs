//! Element-wise loops.

use crate::cast::Cast;
use crate::{Function, Op, random, scalar};
use core::mem::MaybeUninit;
use core::slice;

/// An operand that is one value throughout is given as this many copies of it, or `len` if fewer.
pub const SPLAT: usize = 256;

/// The operands of a [`Loop`].
pub struct Operands {
    /// Where the results go.
    pub output: *mut u8,
    /// The operands in order. Those past the function's arity are ignored.
    pub inputs: [*const u8; 4],
    /// The number of elements.
    pub len: usize,
    /// Bit `i` is set if operand `i` is one value; see [`SPLAT`].
    pub splats: u8,
}

/// Applies a scalar function to each element.
///
/// # Safety
/// Every pointer is aligned and valid for its elements, at the function's types; the inputs are
/// initialised, and the output overlaps none of them.
pub type Loop = unsafe fn(&Operands);

/// A [`Loop`] of `$body`, with a name and a type for each operand. A last one after `;` is always
/// one value, so that work on it alone is done once.
macro_rules! tile_loop {
    (|$($operand:ident: $type:ty),* $(; $fixed:ident: $fixed_type:ty)?| -> $output:ty { $body:expr }) => {{
        // Slices as parameters tell the compiler that the output overlaps no input.
        #[inline(always)]
        fn stretch(output: &mut [MaybeUninit<$output>], $($operand: &[$type]),* $(, $fixed: $fixed_type)?) {
            for index in 0..output.len() {
                // SAFETY: the one caller makes every slice as long as the output. A check here would
                // leave the last vector of each stretch to a scalar loop.
                $(let $operand = unsafe { *$operand.get_unchecked(index) };)*
                output[index].write($body);
            }
        }

        |operands: &Operands| vectorized!({
            let (mut start, mut len) = (0, 0);
            while operands.advance(&mut start, &mut len) {
                let mut positions = 0..;
                // SAFETY: `start..start + len` is within the elements that `Loop`'s caller vouches
                // for, and a splat has at least `len` copies.
                unsafe {
                    stretch(
                        slice::from_raw_parts_mut(operands.output.cast::<MaybeUninit<$output>>().add(start), len),
                        $(operands.input::<$type>(positions.next().unwrap_or(0), start, len)),*
                        $(, operands.input::<$fixed_type>(positions.next().unwrap_or(0), 0, 1)[0])?
                    );
                }
            }
        })
    }};
}

impl Operands {
    /// Moves on to the next stretch, if there is one. Each is whole vectors, so that no scalar loop
    /// has to finish it: the last goes back over some elements instead.
    #[inline(always)]
    fn advance(&self, start: &mut usize, len: &mut usize) -> bool {
        const VECTORS: usize = 32;
        let (done, most) = (
            *start + *len,
            if self.splats == 0 { usize::MAX } else { SPLAT },
        );
        (*start, *len) = match self.len - done {
            0 => return false,
            ..VECTORS => (self.len.saturating_sub(VECTORS), self.len.min(VECTORS)),
            left => (done, left.min(most) / VECTORS * VECTORS),
        };
        true
    }

    /// # Safety
    /// As for [`Loop`], with `start..start + len` inside `0..self.len`.
    #[inline(always)]
    unsafe fn input<T>(&self, position: usize, start: usize, len: usize) -> &[T] {
        let start = if self.splats >> position & 1 == 1 {
            0
        } else {
            start
        };
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts(self.inputs[position].cast::<T>().add(start), len) }
    }
}

macro_rules! define_listed {
    ($($(#[$doc:meta])* $kind:ident $name:ident($($operand:ident),*): $class:ident -> $output:ident, $cost:literal;)*) => {
        fn listed(op: Op, dtype: crate::DType) -> Loop {
            match op {
                $(Op::$name => by_type!($class, dtype, T => {
                    tile_loop!(|$($operand: T),*| -> $output { scalar::$name($($operand),*) })
                })),*
            }
        }
    };
}
operations!(define_listed);

/// The loop of a function.
pub fn of(function: Function) -> Loop {
    match function {
        Function::Listed(op, dtype) => listed(op, dtype),
        Function::Select(dtype) => by_size!(dtype.size(), T => {
            tile_loop!(|mask: u8, x: T, y: T| -> T { scalar::select(mask != 0, x, y) })
        }),
        Function::Cast(from, to) => super::f16c::cast(from, to).unwrap_or_else(|| {
            by_type!(Stored, from, T => by_type!(Stored, to, U => {
                tile_loop!(|x: T| -> U { Cast::<U>::cast(x) })
            }))
        }),
        Function::Uniform(dtype) => by_type!(Float, dtype, T => {
            tile_loop!(|index: i64; seed: i64| -> T { random::uniform(index, seed) })
        }),
        Function::Normal(dtype) => by_type!(Float, dtype, T => {
            tile_loop!(|index: i64; seed: i64| -> T { random::normal(index, seed) })
        }),
    }
}

/// One loop for `select(compare(a, b), x, y)`, if the comparison's type is `size` bytes as `x` is.
pub fn compare_and_select(compare: Function, size: usize) -> Option<Loop> {
    use crate::DType::{F32, F64, I32, I64};
    macro_rules! fused {
        ($($name:ident)*) => {
            match compare {
                $(
                    Function::Listed(Op::$name, F32) if size == 4 => fused!(@loop $name, f32, u32),
                    Function::Listed(Op::$name, I32) if size == 4 => fused!(@loop $name, i32, u32),
                    Function::Listed(Op::$name, F64) if size == 8 => fused!(@loop $name, f64, u64),
                    Function::Listed(Op::$name, I64) if size == 8 => fused!(@loop $name, i64, u64),
                )*
                _ => None,
            }
        };
        (@loop $name:ident, $compared:ty, $value:ty) => {
            Some(tile_loop!(|a: $compared, b: $compared, x: $value, y: $value| -> $value {
                scalar::select(scalar::$name(a, b), x, y)
            }))
        };
    }
    fused!(equal not_equal less less_equal greater greater_equal)
}

/// One loop for a cast from `f32` to a half type and back.
pub fn round_to(half: crate::DType) -> Loop {
    use crate::half::{Bf16, F16};
    match half {
        crate::DType::F16 => super::f16c::round()
            .unwrap_or(tile_loop!(|x: f32| -> f32 { Cast::<F16>::cast(x).cast() })),
        _ => tile_loop!(|x: f32| -> f32 { Cast::<Bf16>::cast(x).cast() }),
    }
}

/// The loop of [`scalar::bound`].
pub fn bound() -> Loop {
    tile_loop!(|index: i64, size: i64| -> i64 { scalar::bound(index, size) })
}
