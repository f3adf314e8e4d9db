//! Loops whose addresses come from the data: gathers and scatters.

use crate::DType;
use crate::scalar::add;
use core::slice;

/// Runs of elements, each at a place that an index chooses. A negative index chooses none.
pub struct Runs {
    /// The array indexed.
    pub array: *mut u8,
    /// Elements of the array per unit of index.
    pub jump: isize,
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

/// Moves values between runs and an array.
///
/// # Safety
/// Every element that a non-negative index chooses is in the array, and no other thread writes
/// it or, unless this only reads, reads it. The other pointers are valid for their lengths.
pub type Loop = unsafe fn(&Runs);

/// Calls `visit(element of the array, if any; value)` on each pair.
#[inline(always)]
unsafe fn each<T>(runs: &Runs, visit: impl Fn(Option<*mut T>, *mut T)) {
    let Runs {
        jump, starts, len, ..
    } = *runs;
    let (array, values) = (runs.array.cast::<T>(), runs.values.cast::<T>());
    // SAFETY: the contract of `Loop`.
    let indices = unsafe { slice::from_raw_parts(runs.indices, runs.count) };
    let place = |index: i64, start| {
        (index >= 0).then(|| array.wrapping_offset(start + index as isize * jump))
    };
    if starts.is_null() && len == 1 {
        for (run, &index) in indices.iter().enumerate() {
            visit(place(index, 0), values.wrapping_add(run));
        }
        return;
    }
    for (run, &index) in indices.iter().enumerate() {
        // SAFETY: there is a start for each run.
        let start = if starts.is_null() {
            0
        } else {
            unsafe { *starts.add(run) }
        };
        let values = values.wrapping_add(run * len);
        match place(index, start) {
            first if len == 1 => visit(first, values),
            Some(first) => {
                (0..len).for_each(|at| visit(Some(first.wrapping_add(at)), values.wrapping_add(at)))
            }
            None => (0..len).for_each(|at| visit(None, values.wrapping_add(at))),
        }
    }
}

/// Reads the runs into the values, with zeros for a negative index.
pub fn gather(size: usize) -> Loop {
    // SAFETY: `each` passes only pointers that `Loop`'s caller vouches for.
    by_size!(size, T => |runs| vectorized!(unsafe {
        each::<T>(runs, |element, value| *value = element.map_or(0, |element| *element))
    }))
}

/// Writes the values to the runs.
pub fn put(size: usize) -> Loop {
    // SAFETY: as in `gather`.
    by_size!(size, T => |runs| vectorized!(unsafe {
        each::<T>(runs, |element, value| if let Some(element) = element { *element = *value })
    }))
}

/// Adds the values, `f64` or `i64`, to the runs.
pub fn scatter_add(dtype: DType) -> Loop {
    unsafe fn scatter<T: crate::number::Arithmetic>(runs: &Runs) {
        // SAFETY: as in `gather`.
        vectorized!(unsafe {
            each::<T>(runs, |element, value| {
                if let Some(element) = element {
                    *element = add(*element, *value);
                }
            })
        })
    }
    if dtype.is_float() {
        scatter::<f64>
    } else {
        scatter::<i64>
    }
}
