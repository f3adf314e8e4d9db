//! Strided copies, which broadcast, reverse, interleave and transpose.

use crate::transpose::{Block, transpose};
use core::mem::MaybeUninit;

/// One axis of a copy, with strides in elements.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    /// The number of positions.
    pub extent: usize,
    /// The stride of the source.
    pub from: isize,
    /// The stride of the destination.
    pub to: isize,
}

const UNIT: Axis = Axis {
    extent: 1,
    from: 0,
    to: 0,
};

/// Copies a plane of `(from, to, rows, columns)`; safe where [`Copier::run`] is.
type Plane = unsafe fn(*const u8, *mut u8, &[Axis; 2]);

/// A copy of a strided block of elements, with the loop that suits its strides.
#[derive(Clone)]
pub struct Copier {
    outer: Vec<Axis>,
    inner: [Axis; 2],
    plane: Plane,
    size: usize,
}

impl Copier {
    /// Plans a copy of elements of `size` bytes. It is quickest if the axes are merged.
    pub fn new(axes: Vec<Axis>, size: usize) -> Self {
        let mut outer = axes;
        outer.sort_by_key(|axis| core::cmp::Reverse(axis.to.unsigned_abs()));
        let columns = outer.pop().unwrap_or(Axis {
            to: 1,
            from: 1,
            ..UNIT
        });
        let across = outer
            .iter()
            .position(|axis| axis.from == 1 && columns.from.abs() > 1);
        let rows = across
            .map(|at| outer.remove(at))
            .or_else(|| outer.pop())
            .unwrap_or(UNIT);
        let dense = columns.to == 1 && rows.to == columns.extent as isize;
        let mut inner = [rows, columns];
        let plane: Plane = by_size!(size, T => match (columns.extent, columns.from) {
            (2, _) if dense && rows.from == 1 => interleave::<T, 2>,
            (3, _) if dense && rows.from == 1 => interleave::<T, 3>,
            (4, _) if dense && rows.from == 1 => interleave::<T, 4>,
            (extent @ 2..=4, 1) if dense && rows.from == 0 => {
                inner = [outer.pop().unwrap_or(UNIT), rows];
                [replicate::<T, 2>, replicate::<T, 3>, replicate::<T, 4>][extent - 2]
            }
            (..8, _) if rows.extent > columns.extent => {
                inner = [columns, rows];
                strided::<T>
            }
            _ if columns.to != 1 => strided::<T>,
            (extent, 0) if extent * size >= 32 => blocks::<T, { 32 / size_of::<T>() }, 0>,
            (extent, 1) if (32..=1024).contains(&(extent * size)) => blocks::<T, { 32 / size_of::<T>() }, 1>,
            (_, 1) => stepped::<T, 1>,
            (_, 0) => stepped::<T, 0>,
            (_, -1) => stepped::<T, -1>,
            (_, 2) => stepped::<T, 2>,
            (_, 3) => stepped::<T, 3>,
            (_, 4) => stepped::<T, 4>,
            (extent, _) if rows.from == 1 && (extent / 2).min(rows.extent) >= T::SIDE => transpose::<T>,
            _ => strided::<T>,
        });
        Self {
            outer,
            inner,
            plane,
            size,
        }
    }

    /// Makes the copy.
    ///
    /// # Safety
    /// Every element that the axes reach from each pointer is aligned and valid, and initialised in
    /// the source. No element of the destination is reached twice, or is in the source.
    #[inline]
    pub unsafe fn run(&self, from: *const u8, to: *mut u8) {
        // SAFETY: the caller guarantees that every element of every plane is valid.
        unsafe {
            if self.outer.is_empty() {
                (self.plane)(from, to, &self.inner);
            } else {
                self.run_outer(&self.outer, from, to);
            }
        }
    }

    unsafe fn run_outer(&self, outer: &[Axis], from: *const u8, to: *mut u8) {
        // SAFETY: each plane is among the elements that `run`'s caller guarantees.
        unsafe {
            let [axis, rest @ ..] = outer else {
                return (self.plane)(from, to, &self.inner);
            };
            for index in 0..axis.extent as isize {
                let bytes = index * self.size as isize;
                self.run_outer(
                    rest,
                    from.offset(bytes * axis.from),
                    to.offset(bytes * axis.to),
                );
            }
        }
    }
}

/// Calls `copy` with the start of each row in the source and the destination.
#[cfg_attr(optimized, inline(always))]
fn each_row<T>(from: *const u8, to: *mut u8, rows: Axis, copy: impl Fn(*const T, *mut T)) {
    for row in 0..rows.extent as isize {
        let from = from.cast::<T>().wrapping_offset(row * rows.from);
        copy(from, to.cast::<T>().wrapping_offset(row * rows.to));
    }
}

#[inline(never)]
pub(crate) unsafe fn strided<T: Copy>(from: *const u8, to: *mut u8, &[rows, columns]: &[Axis; 2]) {
    each_row::<T>(from, to, rows, |from, to| {
        for column in 0..columns.extent as isize {
            // SAFETY: the element is in the plane.
            unsafe {
                to.offset(column * columns.to)
                    .write(*from.offset(column * columns.from))
            };
        }
    });
}

/// Rows that are contiguous in the destination, and step by `STEP` in the source.
unsafe fn stepped<T: Copy, const STEP: isize>(from: *const u8, to: *mut u8, axes: &[Axis; 2]) {
    #[cfg_attr(optimized, inline(always))]
    unsafe fn row<T: Copy, const STEP: isize>(from: *const T, to: &mut [MaybeUninit<T>]) {
        for (column, element) in to.iter_mut().enumerate() {
            // SAFETY: the element is in the plane.
            element.write(unsafe { *from.offset(column as isize * STEP) });
        }
    }
    vectorized!(each_row::<T>(
        from,
        to,
        axes[0],
        #[cfg_attr(optimized, inline(always))]
        // SAFETY: the row is in the plane, and is contiguous in the destination.
        |from, to| unsafe {
            row::<T, STEP>(
                from,
                core::slice::from_raw_parts_mut(to.cast(), axes[1].extent),
            );
        }
    ),
    // SAFETY: `strided` has this function's contract, for any strides.
    else unsafe { strided::<T>(from, to, axes) })
}

/// A dense destination of `N` columns, each contiguous in the source.
unsafe fn interleave<T: Copy, const N: usize>(from: *const u8, to: *mut u8, axes: &[Axis; 2]) {
    #[cfg_attr(optimized, inline(always))]
    unsafe fn rows<T: Copy, const N: usize>(
        from: *const T,
        stride: isize,
        to: &mut [MaybeUninit<[T; N]>],
    ) {
        for (row, elements) in to.iter_mut().enumerate() {
            // SAFETY: the element is in the plane.
            let element = |column| unsafe { *from.offset(column as isize * stride).add(row) };
            elements.write(core::array::from_fn(element));
        }
    }
    // SAFETY: the destination is dense.
    vectorized!(unsafe {
        let to = core::slice::from_raw_parts_mut(to.cast(), axes[0].extent);
        rows::<T, N>(from.cast(), axes[1].from, to);
    },
    // SAFETY: `strided` has this function's contract, for any strides.
    else unsafe { strided::<T>(from, to, axes) })
}

/// Rows that each repeat `N` elements, which are contiguous in the source, once for each column.
unsafe fn replicate<T: Copy, const N: usize>(
    from: *const u8,
    to: *mut u8,
    &[rows, columns]: &[Axis; 2],
) {
    vectorized!(each_row::<T>(
        from,
        to,
        rows,
        #[cfg_attr(optimized, inline(always))]
        // SAFETY: the row is in the plane, and is dense in the destination.
        |from, to| unsafe {
            let (unit, to) = (*from.cast::<[T; N]>(), to.cast::<[T; N]>());
            let Some(last) = columns.extent.checked_sub(8) else {
                return (0..columns.extent).for_each(|at| to.add(at).write(unit));
            };
            for at in (0..columns.extent).step_by(8) {
                to.add(at.min(last)).cast::<[[T; N]; 8]>().write([unit; 8]);
            }
        }
    ))
}

/// Rows of at least `N` elements that are contiguous in the destination, and step by `STEP`, 0 or 1,
/// in the source. The last `N` of a row overlap earlier ones, so that short rows need no scalar loop.
unsafe fn blocks<T: Copy, const N: usize, const STEP: usize>(
    from: *const u8,
    to: *mut u8,
    &[rows, columns]: &[Axis; 2],
) {
    vectorized!(each_row::<T>(
        from,
        to,
        rows,
        #[cfg_attr(optimized, inline(always))]
        |from, to| {
            // SAFETY: each block is in the row.
            unsafe {
                let splat = [*from; N];
                let block = |at: usize| {
                    *to.add(at).cast() = if STEP == 0 {
                        splat
                    } else {
                        *from.add(at).cast()
                    }
                };
                let mut at = 0;
                while at + 2 * N < columns.extent {
                    block(at);
                    block(at + N);
                    at += 2 * N;
                }
                block(at.min(columns.extent - N));
                block(columns.extent - N);
            }
        }
    ))
}
