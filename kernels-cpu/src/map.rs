//! The loops of each element-wise function.

use crate::{Bases, Place};
use evenkeel_ir::{Function, Op};
use evenkeel_kernels::cast::Cast;
use evenkeel_kernels::{DType, Typed, random, scalar};

/// The most places that a loop has.
pub const PLACES: usize = 10;

/// The operands of a [`Loop`]: its results, and then its inputs in order.
#[derive(Clone, Copy)]
pub struct Operands {
    /// Where each starts. Those past the function's arity are ignored.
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

impl Operands {
    /// Calls `row` with the start of each row of the first `N` places.
    ///
    /// # Safety
    /// `bases` has the base of each of those.
    #[inline(always)]
    pub(crate) unsafe fn each_row<const N: usize>(&self, bases: Bases, row: impl Fn([*mut u8; N])) {
        let (mut starts, pitches) = ([core::ptr::null_mut(); N], self.pitches);
        for (start, place) in starts.iter_mut().zip(&self.places) {
            // SAFETY: the caller's promise.
            *start = unsafe { place.address(bases) };
        }
        for _ in 0..self.rows {
            row(starts);
            for index in 0..N {
                starts[index] = starts[index].wrapping_offset(pitches[index]);
            }
        }
    }
}

/// The greatest cost of a function whose loops have a short body. Splats pay only in those.
const SHORT: u32 = 10;

/// The loops of a listed operation.
macro_rules! listed_loops {
    ($name:ident($x:ident) -> $output:ident, $cost:literal) => {
        listed_loops!([0] $name($x) -> $output, $cost)
    };
    ($name:ident($x:ident, $y:ident) -> $output:ident, $cost:literal) => {
        if const { $cost <= SHORT } {
            listed_loops!([0 0b01 0b10] $name($x, $y) -> $output, $cost)
        } else {
            listed_loops!([0] $name($x, $y) -> $output, $cost)
        }
    };
    ($name:ident($x:ident, $y:ident, $z:ident) -> $output:ident, $cost:literal) => {
        listed_loops!([0 0b100 0b110] $name($x, $y, $z) -> $output, $cost)
    };
    ($name:ident($($input:ident),*) -> $output:ident, $cost:literal) => {
        listed_loops!([0 0b1110] $name($($input),*) -> $output, $cost)
    };
    ($splats:tt $name:ident($($input:ident),*) -> $output:ident, $cost:literal) => {
        tile_loops!($splats long: $cost > SHORT, |$($input: T),*| -> $output { scalar::$name($($input),*) })
    };
}

macro_rules! define_listed {
    ($($(#[$doc:meta])* $kind:ident $name:ident($($input:ident),*): $class:ident -> $output:ident, $cost:literal;)*) => {
        fn listed(op: Op, dtype: DType) -> Loops {
            match op {
                $(Op::$name => by_type!($class, dtype, T => listed_loops!($name($($input),*) -> $output, $cost))),*
            }
        }
    };
}
evenkeel_kernels::operations!(define_listed);

/// Whether a cast takes many instructions without AVX-512.
const fn is_long_cast(from: DType, to: DType) -> bool {
    matches!((from, to), (DType::F16, _) | (_, DType::F16 | DType::Bf16))
        || from.is_float() != to.is_float() && (from.is_float() || from.size() == 8)
}

/// The loops of a function.
pub fn of(function: Function) -> Loops {
    match function {
        Function::Listed(op, dtype) => listed(op, dtype),
        Function::Select(dtype) => by_size!(dtype.size(), T => {
            tile_loops!([0 0b010 0b100 0b110] |mask: u8, x: T, y: T| -> T { scalar::select(mask != 0, x, y) })
        }),
        Function::Cast(from, to) => by_type!(Stored, from, T => by_type!(Stored, to, U => {
            tile_loops!([0] long: is_long_cast(T::DTYPE, U::DTYPE), |x: T| -> U { Cast::<U>::cast(x) })
        })),
        Function::Uniform(dtype) => by_type!(Float, dtype, T => {
            tile_loops!([0b10] long: true, |index: i64, seed: i64| -> T { random::uniform(index, seed) })
        }),
        Function::Normal(dtype) => by_type!(Float, dtype, T => {
            tile_loops!([0b10] long: true, |index: i64, seed: i64| -> T { random::normal(index, seed) })
        }),
    }
}

/// The loops of [`scalar::bound`].
pub fn bound() -> Loops {
    tile_loops!([0b10] |index: i64, size: i64| -> i64 { scalar::bound(index, size) })
}
