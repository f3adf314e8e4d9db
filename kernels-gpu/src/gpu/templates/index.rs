//! Index arithmetic, in 32 bits and in 64. It wraps, and an offset is signed.

use crate::gpu::hardware::multiply_high;
use crate::mapping::{Divisor, SECTOR};

/// `u32` or `u64`.
pub trait Index: Copy + PartialOrd + core::ops::AddAssign + From<u32> + Into<u64> {
    fn truncated(value: u64) -> Self;
    /// `self * scale + offset`.
    fn mad(self, scale: Self, offset: Self) -> Self;
    /// The quotient and remainder, by the three words of a [`Divisor`].
    fn divided(self, value: Self, multiplier: Self, shift: Self) -> (Self, Self);

    #[inline(always)]
    fn split(self, by: Divisor) -> (Self, Self) {
        self.divided(
            Self::truncated(by.value),
            Self::truncated(by.multiplier),
            Self::truncated(by.shift),
        )
    }
}

macro_rules! index {
    ($bits:tt, $type:ty, $signed:ty, |$a:ident, $b:ident| $high:expr) => {
        impl Index for $type {
            #[inline(always)]
            fn truncated(value: u64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn mad(self, scale: Self, offset: Self) -> Self {
                self.wrapping_mul(scale).wrapping_add(offset)
            }

            #[inline(always)]
            fn divided(self, value: Self, multiplier: Self, shift: Self) -> (Self, Self) {
                let ($a, $b) = (self, multiplier);
                let quotient = self.wrapping_add($high).wrapping_shr(shift as u32);
                (quotient, self.wrapping_sub(quotient.wrapping_mul(value)))
            }
        }

        snippet!([truncate_ $bits] (value: u64) { <$type>::truncated(value) });
        snippet!([low_ $bits] (value: $type) { Into::<u64>::into(value) as u32 });
        snippet!([extend_ $bits] (value: $type) { value as $signed as i64 });
        snippet!([mad_ $bits] (value: $type, scale: $type, offset: $type) { value.mad(scale, offset) });
        snippet!([divide_ $bits] (value: $type, by: $type, multiplier: $type, shift: $type) {
            value.divided(by, multiplier, shift)
        });
        snippet!([below_ $bits] (value: $type, limit: $type) { value < limit });
        snippet!([address_ $bits] (base: u64, offset: $type, size: i32) {
            base.wrapping_add_signed(offset as $signed as i64 * size as i64)
        });
        // The start of the aligned pack that holds a position, as an offset from that position.
        snippet!([align_ $bits] (position: $type, pack_len: $type) { (position & (pack_len - 1)).wrapping_neg() });
        // A position in a run of `len` elements at `start`, moved back by as many as precede the run
        // in its sector, and wrapped round. `len` and the elements' size are powers of two.
        snippet!([rotate_ $bits] (position: $type, len: $type, start: u64, size: u32) {
            let before = (start as u32 % SECTOR).wrapping_shr(size.trailing_zeros());
            position.wrapping_sub(before.into()) & len.wrapping_sub(1)
        });
        // How many elements of a pack at `start` come before `end`, or some number past either of its ends.
        snippet!([remaining_ $bits] (start: $type, end: $type, predicate: bool) {
            let remaining = end.wrapping_sub(start) as $signed;
            if !predicate { 0 } else if $bits == 32 { remaining as i32 } else { remaining.clamp(-64, 64) as i32 }
        });
    };
}

index!(32, u32, i32, |a, b| ((u64::from(a) * u64::from(b)) >> 32)
    as u32);
index!(64, u64, i64, |a, b| {
    // SAFETY: it only computes.
    unsafe { multiply_high(a, b) }
});

// The address that an index from the data chooses, and whether there is one.
snippet!([locate] (base: u64, index: i64, gather_stride: i64, predicate: bool) {
    (base.wrapping_add_signed(index.wrapping_mul(gather_stride)), predicate & (index >= 0))
});
