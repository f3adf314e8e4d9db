//! A small shape in one word, which compares and broadcasts in a few instructions.

/// A field for each axis, with the last axis lowest. Its highest bit says that the axis exists, and
/// the rest is its size with the lowest bit flipped, so that a size of 1 is 0, as a missing axis is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Packed(u64);

/// The bits of a field. They are few enough that no product of the sizes overflows 64 bits.
const BITS: u32 = 16;
const EXISTS: u64 = 1 << (BITS - 1);
/// The lowest bit of each field, the highest, and all but the highest.
const ONES: u64 = u64::MAX / ((1 << BITS) - 1);
const AXES: u64 = EXISTS * ONES;
const SIZES: u64 = !AXES;

impl Packed {
    /// The most axes.
    pub const RANK: usize = (u64::BITS / BITS) as usize;
    pub const SCALAR: Self = Self(0);
    /// That of every shape that has no word of its own.
    pub const NONE: Self = Self(u64::MAX);

    #[inline(always)]
    pub fn word(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub fn is_none(self) -> bool {
        self == Self::NONE
    }

    /// With one more axis, as the last.
    #[inline(always)]
    pub fn followed_by(self, size: usize) -> Self {
        if self.0.cast_signed() < 0 || size as u64 >= EXISTS || usize::BITS < 64 {
            std::hint::cold_path();
            return Self::NONE;
        }
        Self(self.0 << BITS | size as u64 ^ (EXISTS | 1))
    }

    /// Without the axis that has so many after it.
    #[inline(always)]
    pub fn without(self, later: usize) -> Self {
        let kept = (1 << (later as u32 * BITS)) - 1;
        Self(self.0 >> BITS & !kept | self.0 & kept)
    }

    /// With an axis of size 1 that has so many after it. There has to be room.
    #[inline(always)]
    pub fn with_one(self, later: usize) -> Self {
        let first = 1 << (later as u32 * BITS);
        let kept = first - 1;
        Self((self.0 & !kept) << BITS | (first * EXISTS) | self.0 & kept)
    }

    /// What two broadcast to, or [`NONE`](Self::NONE) if either is that, or they do not.
    #[inline(always)]
    pub fn broadcast(self, other: Self) -> Self {
        // The highest bit of each field says whether the rest is not 0.
        let is_set = |word: u64| (word & SIZES) + SIZES;
        if is_set(self.0) & is_set(other.0) & is_set(self.0 ^ other.0) & AXES != 0 {
            std::hint::cold_path();
            return Self::NONE;
        }
        Self(self.0 | other.0)
    }

    #[inline(always)]
    pub fn rank(self) -> usize {
        ((self.0 | 1).ilog2() as usize + 1) / BITS as usize
    }

    /// The size of each axis, and then numbers that mean nothing.
    #[inline(always)]
    pub fn sizes(self) -> [usize; Self::RANK] {
        let fields = ((self.0 ^ ONES) & SIZES).rotate_right(self.rank() as u32 * BITS);
        std::array::from_fn(|axis| {
            usize::from((fields >> ((Self::RANK - 1 - axis) as u32 * BITS)) as u16)
        })
    }
}
