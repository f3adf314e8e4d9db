//! Transposes a plane in vector registers.

use super::copy::Axis;
use super::memory::{LINE, prefetch};
use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u8x32, u16x8, u16x16, u32x4, u32x8, u64x2, u64x4};

/// An element whose square blocks are transposed two at a time, in the halves of 32-byte vectors.
pub(super) trait Block: Copy {
    const SIDE: usize = 16 / size_of::<Self>();

    /// # Safety
    /// At their pitches, `from` reaches `2 * SIDE` rows of `SIDE` elements, and `to` their transpose.
    unsafe fn transpose(simd: impl Simd, from: (*const Self, isize), to: (*mut Self, isize));
}

macro_rules! impl_block {
    ($($type:ty: $half:ident $whole:ident $low:ident $high:ident),*) => {$(
        impl Block for $type {
            #[inline(always)]
            unsafe fn transpose(simd: impl Simd, from: (*const Self, isize), to: (*mut Self, isize)) {
                const SIDE: usize = <$type>::SIDE;
                // SAFETY: the caller's promise.
                let load = |row: usize| $half::load_array(simd, unsafe { *from.0.offset(row as isize * from.1).cast() });
                let mut rows = [$whole::splat(simd, 0); SIDE];
                for (index, row) in rows.iter_mut().enumerate() {
                    *row = load(index).combine(load(index + SIDE));
                }
                for _ in 0..SIDE.ilog2() {
                    let before = rows;
                    for pair in 0..SIDE / 2 {
                        let (first, second) = (before[pair], before[pair + SIDE / 2]);
                        let ((a, b), (c, d)) = (first.split(), second.split());
                        (rows[2 * pair], rows[2 * pair + 1]) = match simd.level() {
                            // The compiler does not join the halves' shuffles into these.
                            #[cfg(target_arch = "x86_64")]
                            // SAFETY: these levels have AVX2.
                            fearless_simd::Level::Avx2(_) | fearless_simd::Level::Avx512(_) => unsafe {
                                let (a, b) = (first.into(), second.into());
                                (core::arch::x86_64::$low(a, b).simd_into(simd), core::arch::x86_64::$high(a, b).simd_into(simd))
                            },
                            _ => (a.zip_low(c).combine(b.zip_low(d)), a.zip_high(c).combine(b.zip_high(d))),
                        };
                    }
                }
                for (index, row) in rows.into_iter().enumerate() {
                    // SAFETY: the caller's promise.
                    unsafe { to.0.offset(index as isize * to.1).cast::<[Self; 2 * SIDE]>().write(*row) };
                }
            }
        }
    )*};
}
impl_block! {
    u8: u8x16 u8x32 _mm256_unpacklo_epi8 _mm256_unpackhi_epi8,
    u16: u16x8 u16x16 _mm256_unpacklo_epi16 _mm256_unpackhi_epi16,
    u32: u32x4 u32x8 _mm256_unpacklo_epi32 _mm256_unpackhi_epi32,
    u64: u64x2 u64x4 _mm256_unpacklo_epi64 _mm256_unpackhi_epi64
}

/// Rows that are contiguous in the destination, and columns that are in the source. There are at
/// least a block's rows and two blocks' columns, and the last block along each goes back over others.
pub(super) unsafe fn transpose<T: Block>(
    from: *const u8,
    to: *mut u8,
    &[rows, columns]: &[Axis; 2],
) {
    /// Columns this long are likely from memory, where the processor is slow to follow so many.
    const FETCHED: usize = 4 * LINE;
    let (band, line) = (2 * T::SIDE, LINE / size_of::<T>());
    let source = move |row: usize, column: usize| {
        (from.cast::<T>().wrapping_add(row)).wrapping_offset(column as isize * columns.from)
    };
    vectorized!(simd => for column in (0..columns.extent).step_by(band) {
        let column = column.min(columns.extent - band);
        if rows.extent * size_of::<T>() >= FETCHED {
            for ahead in column + 2 * band..column + 3 * band {
                (0..rows.extent).step_by(line).for_each(|row| prefetch(source(row, ahead).cast()));
            }
        }
        for row in (0..rows.extent).step_by(T::SIDE) {
            let row = row.min(rows.extent - T::SIDE);
            // SAFETY: the blocks are in the plane.
            unsafe {
                let to = to.cast::<T>().offset(row as isize * rows.to).add(column);
                T::transpose(simd, (source(row, column), columns.from), (to, rows.to));
            }
        }
    })
}
