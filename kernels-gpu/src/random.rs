//! Counter-based random numbers: each value is a function of its index and the seed alone.
//!
//! The bits are those of SplitMix64 (Steele, Lea and Flood) at position `index`. The seed is hashed
//! to choose where in the period of 2^64 a stream starts, so close seeds give unrelated streams.

use crate::math::coefficients::SINE;
use crate::math::logarithm::log_of_normal;
use crate::real::Real;

/// 2^64 over the golden ratio: the generator's increment.
const INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline(always)]
fn mix(state: u64) -> u64 {
    let state = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ (state >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ (state >> 31)
}

/// 64 random bits.
#[inline(always)]
fn draw(index: i64, seed: i64) -> u64 {
    let start = mix((seed as u64).wrapping_add(INCREMENT));
    mix((index as u64).wrapping_mul(INCREMENT).wrapping_add(start))
}

/// The top `count` bits, at most 31, as a fraction of 1.
#[inline(always)]
fn short_fraction<T: Real>(bits: u64, count: u32) -> T {
    T::from_f64((bits >> (64 - count)) as i32 as f64) * T::from_f64(1.0 / (1u32 << count) as f64)
}

/// The top 24 (`f32`) or 52 (`f64`) bits as a fraction in `[0, 1)`.
#[inline(always)]
fn fraction<T: Real>(bits: u64) -> T {
    if T::IS_DOUBLE {
        T::from_f64(f64::from_bits(1f64.to_bits() | (bits >> 12)) - 1.0)
    } else {
        short_fraction(bits, 24)
    }
}

/// Element `index` of the stream `seed`, uniform on `[0, 1)`. Every device gives the same bits.
#[inline(always)]
pub fn uniform<T: Real>(index: i64, seed: i64) -> T {
    fraction(draw(index, seed))
}

/// Element `index` of the stream `seed`, from the standard normal distribution.
///
/// The Box-Muller transform. The magnitude is below 6.7 for `f32` and 8.6 for `f64`.
#[inline(always)]
pub fn normal<T: Real>(index: i64, seed: i64) -> T {
    // A stream apart from `uniform`'s, so that the two are independent under one seed.
    let bits = draw(index ^ i64::MIN, seed);
    // Half a step keeps the area above 0 and the angle symmetric.
    let (area, angle): (T, T) = if T::IS_DOUBLE {
        let half_step = T::from_f64(f64::EPSILON / 2.0);
        let turn: T = fraction(mix(bits.wrapping_add(INCREMENT)));
        (
            fraction::<T>(bits) + half_step,
            turn - (T::from_f64(0.5) - half_step),
        )
    } else {
        let area = short_fraction::<T>(bits, 31) + T::from_f64(1.0 / (1u64 << 32) as f64);
        let half_step = T::from_f64(f32::EPSILON as f64 / 4.0);
        (
            area,
            fraction::<T>(bits << 32) - (T::from_f64(0.5) - half_step),
        )
    };
    let radius = (log_of_normal(area) * T::from_f64(-2.0)).sqrt();
    radius * angle * SINE.at(angle * angle)
}
