//! Loops whose addresses come from the data: gathers and scatters.

use crate::DType;
use crate::number::Arithmetic;
use crate::scalar::{add, is_valid, select};
use core::slice;

/// Runs of elements, each at a place that an index chooses. One outside `0..size` chooses none.
pub struct Runs {
    /// The array indexed.
    pub array: *mut u8,
    /// Elements of the array per unit of index.
    pub jump: isize,
    /// The number of valid indices.
    pub size: i64,
    /// An index for each run.
    pub indices: *const i64,
    /// Where each run starts if its index is 0, or null if all start at `array`.
    pub starts: *const isize,
    /// The number of runs.
    pub count: usize,
    /// The elements in a run, which are contiguous.
    pub len: usize,
    /// The values of every run, one after another.
    pub values: *mut u8,
}

/// Moves values between runs and an array, and says whether any index was not valid.
///
/// # Safety
/// Every element that a valid index chooses is in the array, and no other thread writes it or,
/// unless this only reads, reads it. The other pointers are valid for their lengths.
pub type Loop = unsafe fn(&Runs) -> bool;

/// Calls `visit(run, element of the array if any, value)` on each element, and says if any had none.
///
/// # Safety
/// The contract of [`Loop`].
#[inline(always)]
unsafe fn each<T>(runs: &Runs, visit: impl Fn(usize, Option<*mut T>, *mut T)) -> bool {
    let Runs {
        jump,
        size,
        starts,
        len,
        ..
    } = *runs;
    let (array, values) = (runs.array.cast::<T>(), runs.values.cast::<T>());
    // SAFETY: there is an index for each run.
    let indices = unsafe { slice::from_raw_parts(runs.indices, runs.count) };
    macro_rules! visit_runs {
        ($len:expr, $start:expr) => {{
            let (mut run, mut missed) = (0, false);
            loop {
                // Leaving the loop for a bad index keeps all that it needs in registers.
                while let Some(&index) = indices.get(run).filter(|&&index| is_valid(index, size)) {
                    let first = array.wrapping_offset($start(run) + index as isize * jump);
                    (0..$len).for_each(|at| {
                        visit(
                            run,
                            Some(first.wrapping_add(at)),
                            values.wrapping_add(run * $len + at),
                        )
                    });
                    run += 1;
                }
                if run == indices.len() {
                    break missed;
                }
                (0..$len).for_each(|at| visit(run, None, values.wrapping_add(run * $len + at)));
                (run, missed) = (run + 1, true);
            }
        }};
    }
    // SAFETY: there is a start for each run, if there are any.
    let starts = (!starts.is_null()).then(|| unsafe { slice::from_raw_parts(starts, runs.count) });
    match (len, starts) {
        (1, None) => visit_runs!(1, |_| 0),
        (1, Some(starts)) => visit_runs!(1, |run| starts[run]),
        _ => visit_runs!(len, |run| starts.map_or(0, |starts| starts[run])),
    }
}

/// Reads the runs into the values, with zeros for an index that is not valid.
pub fn gather(size: usize) -> Loop {
    // SAFETY: `each` passes only pointers that `Loop`'s caller vouches for.
    by_size!(size, T => |runs| vectorized!(unsafe {
        each::<T>(runs, |_, element, value| *value = element.map_or(0, |element| *element))
    }))
}

/// Writes the values to the runs.
pub fn put(size: usize) -> Loop {
    // SAFETY: as in `gather`.
    by_size!(size, T => |runs| vectorized!(unsafe {
        each::<T>(runs, |_, element, value| if let Some(element) = element { *element = *value })
    }))
}

/// Adds the values, `f64` or `i64`, to the runs.
pub fn scatter_add(dtype: DType) -> Loop {
    if dtype.is_float() {
        scatter::<f64>
    } else {
        scatter::<i64>
    }
}

/// # Safety
/// The contract of [`Loop`].
unsafe fn scatter<T: Arithmetic>(runs: &Runs) -> bool {
    // SAFETY: as in `gather`; `crowded` is one such pointer, and `lanes` are this call's own.
    vectorized!(unsafe {
        let add_to = |element: *mut T, value: T| *element = add(*element, value);
        let Some(crowded) = crowded_index(runs) else {
            return each::<T>(runs, |_, element, value| {
                element
                    .into_iter()
                    .for_each(|element| add_to(element, *value))
            });
        };
        // Each addition there would wait for the last, so those values are summed apart, in lanes.
        let crowded = runs.array.cast::<T>().offset(crowded as isize * runs.jump);
        let mut lanes = [T::default().negated(); 8];
        let apart = lanes.as_mut_ptr();
        let missed = each::<T>(runs, |run, element, value| {
            let place = |element| select(element == crowded, apart.add(run % 8), element);
            element
                .into_iter()
                .for_each(|element| add_to(place(element), *value));
        });
        lanes.into_iter().for_each(|lane| add_to(crowded, lane));
        missed
    })
}

/// A valid index that a quarter of a sample of single values go to.
///
/// # Safety
/// The contract of [`Loop`].
#[inline(always)]
unsafe fn crowded_index(runs: &Runs) -> Option<i64> {
    const SAMPLE: usize = 32;
    // SAFETY: there is an index for each run.
    let indices = unsafe { slice::from_raw_parts(runs.indices, runs.count) };
    let sample = indices
        .first_chunk::<SAMPLE>()
        .filter(|_| runs.len == 1 && runs.starts.is_null())?;
    for &index in &sample[..4] {
        let mut count = 0;
        for &other in sample {
            count += usize::from(other == index);
        }
        if count >= SAMPLE / 4 && is_valid(index, runs.size) {
            return Some(index);
        }
    }
    None
}
