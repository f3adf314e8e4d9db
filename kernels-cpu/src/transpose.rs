//! Transposes a plane in vector registers.

use crate::copy::Axis;
use crate::memory::{LINE, prefetch};
use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u8x32, u16x8, u16x16, u32x4, u32x8, u64x2, u64x4};

/// An element whose square blocks are transposed two at a time, in the halves of 32-byte vectors.
pub(crate) trait Block: Copy {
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
pub(crate) unsafe fn transpose<T: Block>(
    from: *const u8,
    to: *mut u8,
    &[rows, columns]: &[Axis; 2],
) {
    let (from, to) = (from.cast::<T>(), to.cast::<T>());
    // SAFETY: each block is in the plane, and `lines` runs only with AVX-512.
    vectorized!(simd => unsafe {
        // Only there does a block of whole lines fit in the registers.
        #[cfg(target_arch = "x86_64")]
        if const { size_of::<T>() >= 4 }
            && let fearless_simd::Level::Avx512(_) = simd.level()
            && rows.extent.min(columns.extent) >= LINE / size_of::<T>()
        {
            return each_block((from, to), [rows, columns], [LINE / size_of::<T>(); 2], #[inline(always)] |from, to| {
                lines((from, columns.from), (to, rows.to))
            });
        }
        each_block((from, to), [rows, columns], [T::SIDE, 2 * T::SIDE], #[inline(always)] |from, to| {
            T::transpose(simd, (from, columns.from), (to, rows.to))
        })
    })
}

/// Calls `copy` with the start of each block of so many rows and columns, in the source and the destination.
#[inline(always)]
fn each_block<T>(
    (from, to): (*const T, *mut T),
    [rows, columns]: [Axis; 2],
    [height, band]: [usize; 2],
    copy: impl Fn(*const T, *mut T),
) {
    /// Columns this long are likely from memory, where the processor is slow to follow so many.
    const FETCHED: usize = 4 * LINE;
    let source = |row: usize, column: usize| {
        from.wrapping_add(row)
            .wrapping_offset(column as isize * columns.from)
    };
    for column in (0..columns.extent).step_by(band) {
        let column = column.min(columns.extent - band);
        if rows.extent * size_of::<T>() >= FETCHED {
            for ahead in column + 32..column + 32 + band {
                (0..rows.extent)
                    .step_by(LINE / size_of::<T>())
                    .for_each(|row| prefetch(source(row, ahead).cast()));
            }
        }
        for row in (0..rows.extent).step_by(height) {
            let row = row.min(rows.extent - height);
            copy(
                source(row, column),
                to.wrapping_offset(row as isize * rows.to)
                    .wrapping_add(column),
            );
        }
    }
}

/// Transposes a square whose rows are lines: first within each 16 bytes, which is quicker, and then across.
///
/// # Safety
/// There is AVX-512, `T` has 4 or 8 bytes, and at their pitches both pointers reach such a square.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn lines<T: Block>(from: (*const T, isize), to: (*mut T, isize)) {
    use core::arch::x86_64::*;
    // SAFETY: the caller's promise.
    unsafe {
        // Each quarter of the rows, with each of its squares of 16 bytes a side transposed.
        let mut quarters = [[_mm512_setzero_ps(); 4]; 4];
        for (quarter, rows) in quarters.iter_mut().enumerate() {
            let row = |row: usize| from.0.offset((quarter * T::SIDE + row) as isize * from.1);
            let (a, b) = (
                _mm512_loadu_ps(row(0).cast()),
                _mm512_loadu_ps(row(1).cast()),
            );
            if const { T::SIDE == 2 } {
                (rows[0], rows[1]) = (
                    _mm512_shuffle_ps::<0x44>(a, b),
                    _mm512_shuffle_ps::<0xee>(a, b),
                );
                continue;
            }
            let (c, d) = (
                _mm512_loadu_ps(row(2).cast()),
                _mm512_loadu_ps(row(3).cast()),
            );
            let (a, b) = (_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
            let (c, d) = (_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
            (rows[0], rows[1]) = (
                _mm512_shuffle_ps::<0x44>(a, c),
                _mm512_shuffle_ps::<0xee>(a, c),
            );
            (rows[2], rows[3]) = (
                _mm512_shuffle_ps::<0x44>(b, d),
                _mm512_shuffle_ps::<0xee>(b, d),
            );
        }
        let [first, second, third, fourth] = quarters;
        for row in 0..T::SIDE {
            let (a, b, c, d) = (first[row], second[row], third[row], fourth[row]);
            let (a, b) = (
                _mm512_shuffle_f32x4::<0x88>(a, b),
                _mm512_shuffle_f32x4::<0xdd>(a, b),
            );
            let (c, d) = (
                _mm512_shuffle_f32x4::<0x88>(c, d),
                _mm512_shuffle_f32x4::<0xdd>(c, d),
            );
            let place = |quarter: usize| {
                to.0.offset((quarter * T::SIDE + row) as isize * to.1)
                    .cast()
            };
            _mm512_storeu_ps(place(0), _mm512_shuffle_f32x4::<0x88>(a, c));
            _mm512_storeu_ps(place(1), _mm512_shuffle_f32x4::<0x88>(b, d));
            _mm512_storeu_ps(place(2), _mm512_shuffle_f32x4::<0xdd>(a, c));
            _mm512_storeu_ps(place(3), _mm512_shuffle_f32x4::<0xdd>(b, d));
        }
    }
}
