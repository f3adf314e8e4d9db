//! Strided copies, which broadcast, reverse, interleave and transpose.

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, u8x16, u16x8, u32x4, u64x2};
use std::vec::Vec;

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

/// A copy of a box of elements, with the loop that suits its strides.
#[derive(Clone)]
pub struct Copier {
    outer: Vec<Axis>,
    inner: [Axis; 2],
    plane: Plane,
    size: usize,
}

/// Drops axes of one position, and joins neighbours that step as one.
pub fn merged(axes: impl IntoIterator<Item = Axis>) -> Vec<Axis> {
    let mut merged: Vec<Axis> = Vec::new();
    for axis in axes.into_iter().filter(|axis| axis.extent != 1) {
        let span = |stride: isize| stride * axis.extent as isize;
        match merged.last_mut() {
            Some(last) if last.from == span(axis.from) && last.to == span(axis.to) => {
                *last = Axis {
                    extent: last.extent * axis.extent,
                    ..axis
                };
            }
            _ => merged.push(axis),
        }
    }
    merged
}

impl Copier {
    /// Plans a copy of elements of `size` bytes.
    pub fn new(axes: impl IntoIterator<Item = Axis>, size: usize) -> Self {
        let mut outer = merged(axes);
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
            (..32, _) if dense && rows.from == 0 && rows.extent > 8 => replicate::<T>,
            (..8, _) if rows.extent > columns.extent => {
                inner = [columns, rows];
                strided::<T>
            }
            _ if columns.to != 1 => strided::<T>,
            (_, 1) => stepped::<T, 1>,
            (_, 0) => stepped::<T, 0>,
            (_, -1) => stepped::<T, -1>,
            (_, 2) => stepped::<T, 2>,
            (_, 3) => stepped::<T, 3>,
            (_, 4) => stepped::<T, 4>,
            _ if rows.from == 1 => transpose::<T>,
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
        // SAFETY: the caller's promise.
        unsafe {
            if self.outer.is_empty() {
                (self.plane)(from, to, &self.inner);
            } else {
                self.run_outer(&self.outer, from, to);
            }
        }
    }

    unsafe fn run_outer(&self, outer: &[Axis], from: *const u8, to: *mut u8) {
        // SAFETY: each plane is part of the box that `run`'s caller vouches for.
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
#[inline(always)]
fn each_row<T>(from: *const u8, to: *mut u8, rows: Axis, copy: impl Fn(*const T, *mut T)) {
    for row in 0..rows.extent as isize {
        let from = from.cast::<T>().wrapping_offset(row * rows.from);
        copy(from, to.cast::<T>().wrapping_offset(row * rows.to));
    }
}

unsafe fn strided<T: Copy>(from: *const u8, to: *mut u8, &[rows, columns]: &[Axis; 2]) {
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
    #[inline(always)]
    unsafe fn row<T: Copy, const STEP: isize>(
        from: *const T,
        to: &mut [core::mem::MaybeUninit<T>],
    ) {
        for (column, element) in to.iter_mut().enumerate() {
            // SAFETY: the element is in the plane.
            element.write(unsafe { *from.offset(column as isize * STEP) });
        }
    }
    vectorized!(each_row::<T>(
        from,
        to,
        axes[0],
        #[inline(always)]
        // SAFETY: the row is in the plane, and is contiguous in the destination.
        |from, to| unsafe {
            row::<T, STEP>(
                from,
                core::slice::from_raw_parts_mut(to.cast(), axes[1].extent),
            );
        }
    ))
}

/// A dense destination of `N` columns, each contiguous in the source.
unsafe fn interleave<T: Copy, const N: usize>(from: *const u8, to: *mut u8, axes: &[Axis; 2]) {
    #[inline(always)]
    unsafe fn rows<T: Copy, const N: usize>(
        from: *const T,
        stride: isize,
        to: &mut [core::mem::MaybeUninit<[T; N]>],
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
    })
}

/// A dense destination whose rows are all the same.
unsafe fn replicate<T: Copy>(from: *const u8, to: *mut u8, &[rows, columns]: &[Axis; 2]) {
    let (mut done, total) = (columns.extent, rows.extent * columns.extent);
    // SAFETY: the first row is in the plane, and each doubling copies written elements to later ones.
    unsafe {
        strided::<T>(from, to, &[UNIT, columns]);
        let to = to.cast::<T>();
        while done < total {
            to.copy_to_nonoverlapping(to.add(done), done.min(total - done));
            done *= 2;
        }
    }
}

/// An element whose square blocks are transposed in 16-byte vectors.
trait Block: Copy {
    const SIDE: usize = 16 / size_of::<Self>();

    /// # Safety
    /// Both pointers reach `SIDE` rows of `SIDE` elements, at their pitch.
    unsafe fn transpose(simd: impl Simd, from: (*const Self, isize), to: (*mut Self, isize));
}

macro_rules! impl_block {
    ($($type:ty: $vector:ident),*) => {$(
        impl Block for $type {
            #[inline(always)]
            unsafe fn transpose(simd: impl Simd, from: (*const Self, isize), to: (*mut Self, isize)) {
                const SIDE: usize = <$type>::SIDE;
                let mut rows = [$vector::splat(simd, 0); SIDE];
                for (index, row) in rows.iter_mut().enumerate() {
                    // SAFETY: the caller's promise.
                    *row = $vector::load_array(simd, unsafe { *from.0.offset(index as isize * from.1).cast() });
                }
                for _ in 0..SIDE.ilog2() {
                    let before = rows;
                    for pair in 0..SIDE / 2 {
                        rows[2 * pair] = before[pair].zip_low(before[pair + SIDE / 2]);
                        rows[2 * pair + 1] = before[pair].zip_high(before[pair + SIDE / 2]);
                    }
                }
                for (index, row) in rows.into_iter().enumerate() {
                    // SAFETY: the caller's promise.
                    unsafe { to.0.offset(index as isize * to.1).cast::<[Self; SIDE]>().write(*row) };
                }
            }
        }
    )*};
}
impl_block!(u8: u8x16, u16: u16x8, u32: u32x4, u64: u64x2);

/// Rows that are contiguous in the destination, and columns that are in the source.
unsafe fn transpose<T: Block>(from: *const u8, to: *mut u8, &[rows, columns]: &[Axis; 2]) {
    let (from, to) = (from.cast::<T>(), to.cast::<T>());
    let source = |row: usize, column: usize| {
        from.wrapping_add(row)
            .wrapping_offset(column as isize * columns.from)
    };
    let target = |row: usize, column| {
        to.wrapping_offset(row as isize * rows.to)
            .wrapping_add(column)
    };
    let (height, width) = (
        rows.extent / T::SIDE * T::SIDE,
        columns.extent / T::SIDE * T::SIDE,
    );
    let line = super::memory::LINE / size_of::<T>();
    // A band of columns fills whole lines of the destination, while the next band is fetched.
    dispatch!(*super::LEVEL, simd => for band in (0..width).step_by(line) {
        for row in (0..height).step_by(T::SIDE) {
            for column in (band..width.min(band + line)).step_by(T::SIDE) {
                let ahead = column + line + row / T::SIDE % T::SIDE;
                super::memory::prefetch(source(row / line * line, ahead).cast());
                // SAFETY: the block is in the plane.
                unsafe {
                    T::transpose(simd, (source(row, column), columns.from), (target(row, column), rows.to));
                }
            }
        }
    });
    let part = |axis: Axis, extent| Axis { extent, ..axis };
    let below = [part(rows, rows.extent - height), columns];
    let beside = [part(columns, columns.extent - width), part(rows, height)];
    // SAFETY: these are the elements of the plane that no block covered.
    unsafe {
        strided::<T>(source(height, 0).cast(), target(height, 0).cast(), &below);
        strided::<T>(source(0, width).cast(), target(0, width).cast(), &beside);
    }
}
