//! Loops whose addresses come from the data: gathers and scatters.

use core::mem::MaybeUninit;
use core::slice;
use evenkeel_kernels::DType;
use evenkeel_kernels::number::Arithmetic;
use evenkeel_kernels::scalar::{add, is_valid, select};

/// The unroll factor of a loop over single elements. A slot is a position in one unrolled iteration.
const UNROLL: usize = 4;

/// The most elements in an array that a scatter privatises, with a copy for each slot.
const COPIED: usize = 1024;
/// The most in an array so small that every index is hot, and twice as many copies stay in L1.
const FEW: usize = 128;
/// The elements between copies: a line, which keeps them out of one cache set.
const GAP: usize = 8;

/// Runs of elements, each at a place that an index chooses. One outside `0..size` chooses none.
pub struct Runs {
    /// The array indexed.
    pub array: *mut u8,
    /// Elements of the array per unit of index.
    pub stride: isize,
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
/// Every element that a valid index can choose is in the array, and no other thread writes it or,
/// unless this only reads, reads it. The other pointers are valid for their lengths.
pub type Loop = unsafe fn(&Runs) -> bool;

/// Calls `visit(slot, element of the array if any, value)` on each element, and says if any had none.
/// Neighbouring runs have different slots, which are below `N`.
///
/// # Safety
/// The contract of [`Loop`].
#[cfg_attr(optimized, inline(always))]
unsafe fn each<T, V, const N: usize>(
    runs: &Runs,
    visit: impl Fn(usize, Option<*mut T>, *mut V),
) -> bool {
    let Runs {
        stride,
        size,
        starts,
        len,
        ..
    } = *runs;
    let (array, values) = (runs.array.cast::<T>(), runs.values.cast::<V>());
    // SAFETY: there is an index for each run.
    let indices = unsafe { slice::from_raw_parts(runs.indices, runs.count) };
    macro_rules! visit_runs {
        ($len:expr, $stride:expr, $start:expr, $unrolled:literal) => {{
            let whole = |slot: usize, run: usize, index: i64| {
                let first = array.wrapping_offset($start(run) + index as isize * $stride);
                for at in 0..$len {
                    visit(
                        slot,
                        Some(first.wrapping_add(at)),
                        values.wrapping_add(run * $len + at),
                    );
                }
            };
            let (mut run, mut missed) = (0, false);
            // Leaving the loop for a bad index keeps all that it needs in registers.
            'valid: for unrolled in indices.as_chunks::<N>().0.iter().filter(|_| $unrolled) {
                for (slot, &index) in unrolled.iter().enumerate() {
                    if !is_valid(index, size) {
                        run += slot;
                        break 'valid;
                    }
                    whole(slot, run + slot, index);
                }
                run += N;
            }
            for (run, &index) in indices.iter().enumerate().skip(run) {
                if is_valid(index, size) {
                    whole(0, run, index);
                } else {
                    (0..$len).for_each(|at| visit(0, None, values.wrapping_add(run * $len + at)));
                    missed = true;
                }
            }
            missed
        }};
    }
    // SAFETY: there is a start for each run, if there are any.
    let start = |run: usize| unsafe { *starts.add(run) };
    match (len, stride, starts.is_null()) {
        (1, 1, true) => visit_runs!(1, 1, |_| 0, true),
        (1, _, true) => visit_runs!(1, stride, |_| 0, true),
        (1, _, false) => visit_runs!(1, stride, start, true),
        // Single elements gain nothing from wider vectors, so only this is compiled for each level.
        (.., none) => {
            vectorized!(visit_runs!(
                len,
                stride,
                |run| if none { 0 } else { start(run) },
                false
            ))
        }
    }
}

/// Reads the runs into the values, with zeros for an index that is not valid.
pub fn gather(size: usize) -> Loop {
    // SAFETY: `each` passes only pointers that `Loop`'s caller guarantees.
    by_size!(size, T => |runs| unsafe {
        each::<T, T, UNROLL>(runs, |_, element, value| *value = element.map_or(0, |element| *element))
    })
}

/// Writes the values to the runs.
pub fn put(size: usize) -> Loop {
    // SAFETY: `each` passes only pointers that `Loop`'s caller guarantees.
    by_size!(size, T => |runs| unsafe {
        each::<T, T, UNROLL>(runs, |_, element, value| if let Some(element) = element { *element = *value })
    })
}

/// Adds values to runs of `f64` or `i64`, if there is a loop that widens them to that.
#[inline(never)] // Or the loops would be compiled in the caller's crate, perhaps unoptimised.
pub fn scatter_add(values: DType, totals: DType) -> Option<Loop> {
    Some(match (values, totals) {
        (DType::F32, DType::F64) => scatter::<f32, f64>,
        (DType::F64, DType::F64) => scatter::<f64, f64>,
        (DType::I32, DType::I64) => scatter::<i32, i64>,
        (DType::I64, DType::I64) => scatter::<i64, i64>,
        _ => return None,
    })
}

/// # Safety
/// The contract of [`Loop`].
unsafe fn scatter<V: Copy + Into<T>, T: Arithmetic>(runs: &Runs) -> bool {
    let is_plain = runs.len == 1 && runs.stride == 1 && runs.starts.is_null();
    let is_small = is_plain && runs.size as usize <= (runs.count / 16).min(COPIED);
    // SAFETY: the caller guarantees valid runs, and `is_small` is what `scatter_to_copies` adds to that.
    unsafe {
        if is_small && runs.size as usize <= FEW {
            return scatter_to_copies::<V, T, { 2 * UNROLL }, { FEW + GAP }>(runs);
        }
        if is_small && hot_index(runs).is_some() {
            return scatter_to_copies::<V, T, UNROLL, { COPIED + GAP }>(runs);
        }
    }
    // SAFETY: `each` passes only pointers that the caller guarantees, `hot` is the element of a
    // valid index, and `lanes` is local.
    unsafe {
        let add_to = |element: *mut T, value: T| *element = add(*element, value);
        let Some(hot) = hot_index(runs) else {
            return each::<T, V, UNROLL>(runs, |_, element, value| {
                element
                    .into_iter()
                    .for_each(|element| add_to(element, (*value).into()))
            });
        };
        // Each addition there would wait for the last, so those values go to separate accumulators.
        let hot = runs.array.cast::<T>().offset(hot as isize * runs.stride);
        let mut lanes = [T::default().negated(); UNROLL];
        // Without `black_box` the compiler would keep the lanes in registers, and branch to reach them.
        let private = core::hint::black_box(lanes.as_mut_ptr());
        let missed = each::<T, V, UNROLL>(runs, |slot, element, value| {
            let place = |element| select(element == hot, private.add(slot), element);
            element
                .into_iter()
                .for_each(|element| add_to(place(element), (*value).into()));
        });
        lanes.into_iter().for_each(|lane| add_to(hot, lane));
        missed
    }
}

/// Each of `N` slots adds to a copy of the array, so that an addition seldom waits on store forwarding.
///
/// # Safety
/// The contract of [`Loop`], for single values and a contiguous array of at most `PITCH` elements.
#[inline(never)]
unsafe fn scatter_to_copies<
    V: Copy + Into<T>,
    T: Arithmetic,
    const N: usize,
    const PITCH: usize,
>(
    runs: &Runs,
) -> bool {
    let mut copies = MaybeUninit::<[[T; PITCH]; N]>::uninit();
    let (copies, size) = (copies.as_mut_ptr().cast::<T>(), runs.size as usize);
    // SAFETY: the caller guarantees valid runs, and `size <= PITCH`. The first `size` elements of each copy are set, then used.
    unsafe {
        for at in 0..size {
            (0..N).for_each(|slot| copies.add(slot * PITCH + at).write(T::default().negated()));
        }
        let private = Runs {
            array: copies.cast(),
            stride: 1,
            starts: core::ptr::null(),
            len: 1,
            ..*runs
        };
        let missed = each::<T, V, N>(&private, |slot, element, value| {
            if let Some(element) = element.map(|element| element.add(slot * PITCH)) {
                *element = add(*element, (*value).into());
            }
        });
        for (at, total) in slice::from_raw_parts_mut(runs.array.cast::<T>(), size)
            .iter_mut()
            .enumerate()
        {
            *total = (0..N).fold(*total, |total, slot| {
                add(total, *copies.add(slot * PITCH + at))
            });
        }
        missed
    }
}

/// A valid index that a quarter of a sample of single values go to.
///
/// # Safety
/// The contract of [`Loop`].
#[inline(never)]
unsafe fn hot_index(runs: &Runs) -> Option<i64> {
    const SAMPLE: usize = 32;
    // SAFETY: there is an index for each run.
    let indices = unsafe { slice::from_raw_parts(runs.indices, runs.count) };
    let sample = indices
        .first_chunk::<SAMPLE>()
        .filter(|_| runs.len == 1 && runs.starts.is_null())?;
    // More candidates pay only where there are many values.
    let candidates = &sample[..if indices.len() < 4096 { 4 } else { 12 }];
    vectorized!({
        for &index in candidates {
            let mut count = 0;
            for &other in sample {
                count += usize::from(other == index);
            }
            if count >= SAMPLE / 4 && is_valid(index, runs.size) {
                return Some(index);
            }
        }
        None
    })
}
