//! The 16-bit floats, as storage: arithmetic on them goes through `f32`.

/// An IEEE 754 binary16 value, by its bits.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct F16(pub u16);

/// A bfloat16 value, by its bits: the upper half of an `f32`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Bf16(pub u16);

#[cfg(not(target_arch = "nvptx64"))]
impl F16 {
    /// The `f32` encoding of the smallest normal `F16`, 2^-14.
    const MIN_NORMAL: u32 = (127 - 14) << 23;
    /// How many more fraction bits an `f32` has.
    const EXTRA_BITS: u32 = 13;

    /// The nearest value, ties to even.
    #[inline(always)]
    pub fn from_f32(value: f32) -> Self {
        const OVERFLOW: u32 = 65536f32.to_bits();
        let magnitude = value.abs().to_bits().min(OVERFLOW);
        let binade = (magnitude & f32::INFINITY.to_bits()).max(Self::MIN_NORMAL);
        // Adding a number whose ulp is the result's does the rounding, subnormals included.
        let rounder = binade + (Self::EXTRA_BITS << 23);
        let significand = (f32::from_bits(magnitude) + f32::from_bits(rounder)).to_bits() - rounder;
        let exponent = (binade - Self::MIN_NORMAL) >> Self::EXTRA_BITS;
        let quiet = if value.is_nan() { 0x200 } else { 0 };
        let sign = (value.to_bits() >> 16) & 0x8000;
        Self(((exponent + significand) | quiet | sign) as u16)
    }

    /// The same value as an `f32`.
    #[inline(always)]
    pub fn to_f32(self) -> f32 {
        const REBIAS: u32 = (127 - 15) << 23;
        let extended = self.0 as i16 as u32;
        let shifted = (extended & 0x7fff) << Self::EXTRA_BITS;
        let special = shifted as i32 >= 0x7c00 << Self::EXTRA_BITS;
        let normal = shifted + if special { 2 * REBIAS } else { REBIAS };
        let subnormal =
            f32::from_bits(shifted + Self::MIN_NORMAL) - f32::from_bits(Self::MIN_NORMAL);
        let is_subnormal = (shifted as i32) < 1 << 23;
        let magnitude = if is_subnormal {
            subnormal.to_bits()
        } else {
            normal
        };
        f32::from_bits(magnitude | (extended & 0x8000_0000))
    }
}

#[cfg(target_arch = "nvptx64")]
impl F16 {
    /// The nearest value, ties to even.
    #[inline(always)]
    pub fn from_f32(value: f32) -> Self {
        let bits;
        // SAFETY: the instruction reads one register and writes another.
        unsafe {
            core::arch::asm!(
                "cvt.rn.f16.f32 {}, {};",
                out(reg16) bits,
                in(reg32) value,
                options(pure, nomem, nostack),
            );
        }
        Self(bits)
    }

    /// The same value as an `f32`.
    #[inline(always)]
    pub fn to_f32(self) -> f32 {
        let value;
        // SAFETY: the instruction reads one register and writes another.
        unsafe {
            core::arch::asm!(
                "cvt.f32.f16 {}, {};",
                out(reg32) value,
                in(reg16) self.0,
                options(pure, nomem, nostack),
            );
        }
        value
    }
}

impl Bf16 {
    /// The nearest value, ties to even.
    #[inline(always)]
    pub fn from_f32(value: f32) -> Self {
        let bits = value.to_bits();
        let rounded = bits.wrapping_add(0x7fff + ((bits >> 16) & 1));
        let chosen = if value.is_nan() {
            f32::NAN.to_bits()
        } else {
            rounded
        };
        Self((chosen >> 16) as u16)
    }

    /// The same value as an `f32`.
    #[inline(always)]
    pub fn to_f32(self) -> f32 {
        f32::from_bits((self.0 as u32) << 16)
    }
}
