//! The loops of each reducer.
//!
//! A result's bits depend only on its own items and on where its batches start: not on the SIMD
//! level, the pitch, or the other rows or columns of the matrix.

mod batch;
mod column_sums;
mod columns;
mod rows;
#[cfg(target_arch = "x86_64")]
mod scalar;
mod short_rows;
pub mod tree;
mod vectors;

pub use columns::BATCH_ROWS;
pub use short_rows::SHORT_ROW;

use evenkeel_ir::ReducerKind;
use evenkeel_kernels::reduce::{BATCH, Combine, Reducer, Term};
use evenkeel_kernels::{DType, Typed};

/// A matrix of items whose rows are contiguous, and the accumulators that it is merged into.
#[derive(Clone, Copy)]
pub struct Matrix {
    /// The first item.
    pub items: *const u8,
    /// The number of rows, which is not 0.
    pub rows: usize,
    /// The items in a row, which is not 0.
    pub width: usize,
    /// Items from one row to the next.
    pub pitch: isize,
    /// The position, along the reduced axes, of the first item.
    pub start: i64,
    /// The positions from one row to the next, in a reduction of columns.
    pub step: i64,
    /// An accumulator for each row, or for each column.
    pub accumulators: *mut u8,
    /// Whether the accumulators are uninitialised, and these are their first items.
    pub fresh: bool,
    /// How many bytes ahead along a row to prefetch, or 0.
    pub prefetch: usize,
}

/// The loops of one reducer at one type.
///
/// # Safety
/// Pointers are aligned and valid for the items, accumulators and results named, and do not overlap.
/// Whatever is read is initialised.
pub struct Loops {
    /// The size of an accumulator. Its alignment is at most 8.
    pub accumulator_size: usize,
    /// The items in a batch of a row: a power of two, and at least [`BATCH`].
    pub batch: usize,
    /// Sets `(accumulators, count)` to the identity.
    pub reset: unsafe fn(*mut u8, usize),
    /// Merges each row into its accumulator, batch after batch.
    pub rows: unsafe fn(&Matrix),
    /// Merges each column into its accumulator, [`BATCH_ROWS`] rows after [`BATCH_ROWS`] rows.
    pub columns: unsafe fn(&Matrix),
    /// Merges `(from, into, count, offset)`, and adds the offset to the positions in `from`.
    pub merge: unsafe fn(*const u8, *mut u8, usize, i64),
    /// Turns `(accumulators, results, count)` into results, unless they are the results already.
    pub finish: Option<unsafe fn(*const u8, *mut u8, usize)>,
}

/// Combining the lanes takes as long as a third of a [`BATCH`], so reducers that lose no accuracy
/// by it take more: a count, and sums of `f32` that are taken in `f64`.
const fn batch(reducer: ReducerKind, dtype: DType) -> usize {
    match (reducer, dtype) {
        (ReducerKind::Sum, DType::Bool) => batch::LONGEST_COUNT,
        (ReducerKind::Deviations | ReducerKind::NanDeviations, DType::F32) => 4 * BATCH,
        _ => BATCH,
    }
}

macro_rules! define_of {
    ($($name:ident: $reducer:ty, $class:ident;)*) => {
        /// The loops of a reducer, for items of type `dtype`.
        #[inline(never)]
        pub fn of(reducer: ReducerKind, dtype: DType) -> &'static Loops {
            match reducer {
                $(ReducerKind::$name => by_type!($class, dtype, T => {
                    // Extremes of `bool` vectorise only as those of its bytes.
                    if const { matches!(T::DTYPE, DType::Bool) && !matches!(ReducerKind::$name, ReducerKind::Sum) } {
                        of(reducer, DType::U8)
                    } else {
                        &const { loops::<$reducer, T, { batch(ReducerKind::$name, T::DTYPE) }>() }
                    }
                })),*
            }
        }
    };
}
evenkeel_kernels::reducers!(define_of);

const fn is_f32<T: Term>() -> bool {
    T::IS_FLOAT && size_of::<T>() == 4
}

const fn loops<R: Reducer<T>, T: Term, const B: usize>() -> Loops {
    Loops {
        accumulator_size: size_of::<R::State>(),
        batch: B,
        reset: reset::<R, T>,
        rows: rows::rows::<R, T, B>,
        columns: match R::COMBINES {
            Some(Combine::Add) if is_f32::<T>() => column_sums::columns,
            _ => columns::columns::<R, T>,
        },
        merge: merge::<R, T>,
        finish: match R::STATE_IS_OUTPUT {
            true => None,
            false => Some(finish::<R, T>),
        },
    }
}

/// # Safety
/// The contract of [`Loops`].
#[inline(never)]
unsafe fn reset<R: Reducer<T>, T>(accumulators: *mut u8, count: usize) {
    for index in 0..count {
        // SAFETY: the caller guarantees room for `count` accumulators.
        unsafe { (accumulators.cast::<R::State>().add(index)).write(R::IDENTITY) };
    }
}

/// # Safety
/// The contract of [`Loops`].
unsafe fn merge<R: Reducer<T>, T>(from: *const u8, into: *mut u8, count: usize, offset: i64) {
    // SAFETY: the caller guarantees `count` initialised accumulators at each, with no overlap.
    let (from, into) = unsafe {
        (
            core::slice::from_raw_parts(from.cast::<R::State>(), count),
            core::slice::from_raw_parts_mut(into.cast::<R::State>(), count),
        )
    };
    vectorized!(
        merge_slices::<R, T>(from, into, offset, |index| index),
        else merge_slices::<R, T>(from, into, offset, core::hint::black_box)
    )
}

/// An `opaque` index keeps the compiler from spending time on vectorising the loop.
#[cfg_attr(optimized, inline(always))]
fn merge_slices<R: Reducer<T>, T>(
    from: &[R::State],
    into: &mut [R::State],
    offset: i64,
    opaque: impl Fn(usize) -> usize,
) {
    for index in (0..into.len().min(from.len())).map(opaque) {
        let later = R::renumber(from[index], |at| at.wrapping_add(offset));
        into[index] = R::merge(into[index], later);
    }
}

/// # Safety
/// The contract of [`Loops`].
unsafe fn finish<R: Reducer<T>, T>(accumulators: *const u8, results: *mut u8, count: usize) {
    for index in 0..count {
        // SAFETY: the caller guarantees `count` initialised accumulators, and room for their results.
        unsafe {
            let result = R::finish(*accumulators.cast::<R::State>().add(index));
            results.cast::<R::Output>().add(index).write(result);
        }
    }
}
