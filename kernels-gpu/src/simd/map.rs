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

/// A [`Loop`] of `$body`, with a name and a type for each operand.
macro_rules! tile_loop {
    (|$($operand:ident: $type:ty),*| -> $output:ty { $body:expr }) => {{
        // Slices as parameters tell the compiler that the output overlaps no input.
        #[inline(always)]
        fn stretch(output: &mut [MaybeUninit<$output>], $($operand: &[$type]),*) {
            $(let $operand = &$operand[..output.len()];)*
            for (index, result) in output.iter_mut().enumerate() {
                $(let $operand = $operand[index];)*
                result.write($body);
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
        let (done, most) = (*start + *len, if self.splats == 0 { usize::MAX } else { SPLAT });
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
        Function::Cast(from, to) => super::memory::half_conversion(from, to).unwrap_or_else(|| {
            by_type!(Stored, from, T => by_type!(Stored, to, U => {
                tile_loop!(|x: T| -> U { Cast::<U>::cast(x) })
            }))
        }),
        Function::Uniform(dtype) => by_type!(Float, dtype, T => {
            tile_loop!(|index: i64, seed: i64| -> T { random::uniform(index, seed) })
        }),
        Function::Normal(dtype) => by_type!(Float, dtype, T => {
            tile_loop!(|index: i64, seed: i64| -> T { random::normal(index, seed) })
        }),
    }
}

/// The loop of [`scalar::bound`].
pub fn bound() -> Loop {
    tile_loop!(|index: i64, size: i64| -> i64 { scalar::bound(index, size) })
}
