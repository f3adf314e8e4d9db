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
            #[cfg_attr(optimized, inline(always))]
            unsafe fn transpose(simd: impl Simd, from: (*const Self, isize), to: (*mut Self, isize)) {
                const SIDE: usize = <$type>::SIDE;
                // SAFETY: the caller guarantees that `from` has `2 * SIDE` rows.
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
                    // SAFETY: the caller guarantees that `to` has `SIDE` rows.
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
/// least a block's rows and two blocks' columns, and the last block along each overlaps earlier ones.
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
            return each_block((from, to), [rows, columns], [LINE / size_of::<T>(); 2], #[cfg_attr(optimized, inline(always))] |from, to| {
                match const { size_of::<T>() == 4 } {
                    true => lines::<T, 16>((from, columns.from), (to, rows.to)),
                    false => lines::<T, 8>((from, columns.from), (to, rows.to)),
                }
            });
        }
        each_block((from, to), [rows, columns], [T::SIDE, 2 * T::SIDE], #[cfg_attr(optimized, inline(always))] |from, to| {
            T::transpose(simd, (from, columns.from), (to, rows.to))
        })
    },
    // SAFETY: `strided` has this function's contract, for any strides.
    else unsafe { crate::copy::strided::<T>(from.cast(), to.cast(), &[rows, columns]) })
}

/// Calls `copy` with the start of each block of so many rows and columns, in the source and the destination.
#[cfg_attr(optimized, inline(always))]
fn each_block<T>(
    (from, to): (*const T, *mut T),
    [rows, columns]: [Axis; 2],
    [height, band]: [usize; 2],
    copy: impl Fn(*const T, *mut T),
) {
    /// Columns this long are likely from memory, and are too many streams for the hardware prefetcher.
    const PREFETCHED: usize = 4 * LINE;
    let source = |row: usize, column: usize| {
        from.wrapping_add(row)
            .wrapping_offset(column as isize * columns.from)
    };
    for column in (0..columns.extent).step_by(band) {
        let column = column.min(columns.extent - band);
        if rows.extent * size_of::<T>() >= PREFETCHED {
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

/// A pair of AVX-512 shuffles, which mix two registers into two.
#[derive(Clone, Copy)]
pub enum Shuffle {
    /// `vunpcklps` and `vunpckhps`: interleaves 4-byte elements, within each 16-byte lane.
    Unpack32,
    /// `vunpcklpd` and `vunpckhpd`: the same for 8-byte elements.
    Unpack64,
    /// `vshuff32x4` with [`EVEN_LANES`] and with [`ODD_LANES`].
    Lanes,
}

/// The immediate of `vshuff32x4` that takes the even 16-byte lanes of both operands.
pub const EVEN_LANES: i32 = 0x88;
/// The one that takes the odd lanes.
pub const ODD_LANES: i32 = 0xdd;

/// The shuffle network that transposes a tile of 16 or 8 rows, each a 64-byte register.
///
/// `R` is a vector for the loops here, and a register's name for generated code.
#[cfg_attr(optimized, inline(always))]
pub fn register_tile<R: Copy, const N: usize>(
    mut rows: [R; N],
    mut shuffle: impl FnMut(Shuffle, R, R) -> (R, R),
) -> [R; N] {
    let mut round = {
        #[cfg_attr(optimized, inline(always))]
        |kind: Shuffle, distance: usize| {
            for pair in 0..N / 2 {
                let row = pair / distance * 2 * distance + pair % distance;
                (rows[row], rows[row + distance]) = shuffle(kind, rows[row], rows[row + distance]);
            }
        }
    };
    if N == 16 {
        round(Shuffle::Unpack32, 1);
    }
    round(Shuffle::Unpack64, N / 8);
    round(Shuffle::Lanes, N / 4);
    round(Shuffle::Lanes, N / 2);
    if N == 16 {
        // The two unpacking rounds leave the middle two of every four rows exchanged.
        for group in 0..N / 4 {
            rows.swap(4 * group + 1, 4 * group + 2);
        }
    }
    rows
}

/// Transposes a tile of `N` rows that are each a cache line.
///
/// # Safety
/// The processor has AVX-512, and at their pitches both pointers reach such a tile.
#[cfg(target_arch = "x86_64")]
#[cfg_attr(optimized, inline(always))]
unsafe fn lines<T, const N: usize>(from: (*const T, isize), to: (*mut T, isize)) {
    use core::arch::x86_64::*;
    // SAFETY: the caller guarantees AVX-512, and `N` rows of 64 bytes at each pointer.
    unsafe {
        let mut rows = [_mm512_setzero_ps(); N];
        for (index, row) in rows.iter_mut().enumerate() {
            *row = _mm512_loadu_ps(from.0.offset(index as isize * from.1).cast());
        }
        let rows = register_tile(
            rows,
            #[cfg_attr(optimized, inline(always))]
            |kind, a, b| match kind {
                Shuffle::Unpack32 => (_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b)),
                Shuffle::Unpack64 => (
                    _mm512_shuffle_ps::<0x44>(a, b),
                    _mm512_shuffle_ps::<0xee>(a, b),
                ),
                Shuffle::Lanes => (
                    _mm512_shuffle_f32x4::<EVEN_LANES>(a, b),
                    _mm512_shuffle_f32x4::<ODD_LANES>(a, b),
                ),
            },
        );
        for (index, row) in rows.iter().enumerate() {
            _mm512_storeu_ps(to.0.offset(index as isize * to.1).cast(), *row);
        }
    }
}
