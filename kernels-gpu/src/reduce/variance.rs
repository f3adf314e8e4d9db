//! The reducer of variances: two passes over each batch, and Chan's formula between batches.

use super::{Combine, Items, Reducer};
use crate::real::Real;
use crate::scalar::{is_nan, maximum, select};

/// The sum of squared deviations from the mean, in one pass. Equal items give exactly 0.
pub struct Deviations<const SKIP_NAN: bool>;

impl<const SKIP_NAN: bool> Deviations<SKIP_NAN> {
    /// The number of items that are not skipped.
    #[inline(always)]
    fn count<T: Copy + Into<f64>>(items: impl Items<T>) -> f64 {
        let counts = |x: T, _| i32::from(!(SKIP_NAN & is_nan(x.into())));
        items.fold(Combine::Add, counts).into()
    }

    /// `term`, or 0 if `x` is skipped.
    #[inline(always)]
    fn unless_skipped(x: f64, term: f64) -> f64 {
        select(SKIP_NAN & is_nan(x), 0.0, term)
    }

    /// The count, the mean and the sum of squared deviations of `value(item)`.
    #[inline(always)]
    fn two_passes<T: Copy + Into<f64>>(items: impl Items<T>, value: impl Fn(T) -> f64) -> [f64; 3] {
        let count = Self::count(items);
        let sum = items.fold(
            Combine::Add,
            #[inline(always)]
            |x, _| Self::unless_skipped(x.into(), value(x)),
        );
        let mean = sum / maximum(count, 1.0);
        let squares = items.fold(
            Combine::Add,
            #[inline(always)]
            |x, _| Self::unless_skipped(x.into(), (value(x) - mean) * (value(x) - mean)),
        );
        [count, mean, squares]
    }
}

/// Chan's formula. Given two counts and the `gap` from the first mean to the second, it returns how
/// far the first mean moves, and what the gap adds to the sum of squared deviations.
#[inline(always)]
fn chan(first_count: f64, second_count: f64, gap: f64) -> (f64, f64) {
    let shift = gap * (second_count / maximum(first_count + second_count, 1.0));
    (shift, shift * first_count * gap)
}

/// Plain `f64` has 29 bits to spare, and holds the square of any `f32`.
impl<const SKIP_NAN: bool> Reducer<f32> for Deviations<SKIP_NAN> {
    /// The count, the mean, and the sum of squared deviations.
    type State = [f64; 3];
    type Output = f64;
    const IDENTITY: [f64; 3] = [0.0; 3];
    const HAS_FAST_PATH: bool = true;

    #[inline(always)]
    fn summarize(items: impl Items<f32>) -> [f64; 3] {
        Self::two_passes(items, f64::from)
    }

    /// One pass that sums the items and their squares, which is valid unless 20 bits then cancel.
    #[inline(always)]
    fn fast_path(items: impl Items<f32>) -> Option<[f64; 3]> {
        let count = Self::count(items);
        let [sum, squares] = items.moments(
            #[inline(always)]
            |x| select(SKIP_NAN & is_nan(x), 0.0, x).into(),
        );
        let mean = sum / count;
        let deviations = squares - sum * mean;
        let is_valid = (deviations * f64::from(1 << 20) >= squares) & (squares < f64::INFINITY);
        is_valid.then_some([count, mean, deviations])
    }

    #[inline(always)]
    fn merge(a: [f64; 3], b: [f64; 3]) -> [f64; 3] {
        let (shift, between) = chan(a[0], b[0], b[1] - a[1]);
        [a[0] + b[0], a[1] + shift, a[2] + b[2] + between]
    }

    #[inline(always)]
    fn finish([.., squares]: [f64; 3]) -> f64 {
        squares
    }
}

const fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

/// `1 / power`, for a normal power of two whose reciprocal is normal.
#[inline(always)]
fn reciprocal(power: f64) -> f64 {
    f64::from_bits((2 * 1f64.to_bits()).wrapping_sub(power.to_bits()))
}

/// A batch whose greatest magnitude is between these is not scaled: the square of its last bit is
/// normal, and the sum of any number of its squares is finite.
const UNSCALED: [f64; 2] = [power_of_two(-400), power_of_two(400)];
/// The factors that bring a batch below or above that range into it, near enough.
const SCALES: [f64; 2] = [power_of_two(600), power_of_two(-600)];

/// The accumulator of `f64` items, each multiplied by a scale, as three pairs:
///
/// - the count and the scale;
/// - the mean as a double-double, since a large mean's low bits are the deviations' high bits;
/// - the sum of squared deviations and its Kahan compensation, so that long runs of merges lose nothing.
type Scaled = ((f64, f64), (f64, f64), (f64, f64));

/// The same accumulator at a scale that is no greater. What underflows is negligible beside the
/// larger items that called for that scale.
#[inline(always)]
fn rescaled(((count, own), mean, squares): Scaled, scale: f64) -> Scaled {
    let factor = scale * reciprocal(own);
    (
        (count, scale),
        (mean.0 * factor, mean.1 * factor),
        (squares.0 * factor * factor, squares.1 * factor * factor),
    )
}

/// `large + small` and, if `small` is the smaller, its rounding error (Fast2Sum).
#[inline(always)]
fn renormalized(large: f64, small: f64) -> (f64, f64) {
    let sum = large + small;
    (sum, small - (sum - large))
}

/// A sum of squares that had to be scaled may not be representable. The result is then negative
/// instead: it is minus the root mean square of the deviations, which always is.
impl<const SKIP_NAN: bool> Reducer<f64> for Deviations<SKIP_NAN> {
    type State = Scaled;
    type Output = f64;
    const IDENTITY: Scaled = ((0.0, SCALES[0]), (0.0, 0.0), (0.0, 0.0));
    const HAS_FAST_PATH: bool = true;

    #[inline(always)]
    fn summarize(items: impl Items<f64>) -> Scaled {
        let [least, greatest] = if const { SKIP_NAN } {
            [
                items.fold(Combine::NanMin, |x, _| x),
                items.fold(Combine::NanMax, |x, _| x),
            ]
        } else {
            [items.extreme(Combine::Min), items.extreme(Combine::Max)]
        };
        let reaches = |bound: f64| (greatest >= bound) | (least <= -bound);
        let scale = select(reaches(UNSCALED[0]), 1.0, SCALES[0]);
        let scale = select(reaches(UNSCALED[1]), SCALES[1], scale);
        // Measuring from one of the items keeps a large mean out of the sums.
        let origin = Self::unless_skipped(greatest, greatest * scale);
        let [count, mean, squares] = Self::two_passes(
            items,
            #[inline(always)]
            |x| x * scale - origin,
        );
        ((count, scale), (origin, mean), (squares, 0.0))
    }

    /// Deviations from a rough mean, which are valid unless they cancel or need a scale.
    #[inline(always)]
    fn fast_path(items: impl Items<f64>) -> Option<Scaled> {
        let count = Self::count(items);
        let origin = items.fold(Combine::Add, |x, _| Self::unless_skipped(x, x)) / count;
        let [sum, squares] = items.sums(
            #[inline(always)]
            |x| {
                let offset = Self::unless_skipped(x, x - origin);
                [offset, offset * offset]
            },
        );
        let mean = sum / count;
        let deviations = squares - sum * mean;
        let [least, most] = UNSCALED.map(|bound| bound * bound);
        let is_valid = (deviations * 1.001 >= squares) & (least..most).contains(&squares);
        is_valid.then_some(((count, 1.0), (origin, mean), (deviations, 0.0)))
    }

    #[inline(always)]
    fn merge(a: Scaled, b: Scaled) -> Scaled {
        let scale = select(a.0.1 < b.0.1, a.0.1, b.0.1);
        let ((a_count, _), a_mean, a_squares) = rescaled(a, scale);
        let ((b_count, _), b_mean, b_squares) = rescaled(b, scale);
        let origin = select(a_count == 0.0, b_mean.0, a_mean.0);
        let gap = (b_mean.0 - origin) + (b_mean.1 - a_mean.1);
        let (shift, between) = chan(a_count, b_count, gap);
        let added = (b_squares.0 + between) + (a_squares.1 + b_squares.1);
        (
            (a_count + b_count, scale),
            renormalized(origin, a_mean.1 + shift),
            renormalized(a_squares.0, added),
        )
    }

    #[inline(always)]
    fn finish(((count, scale), _, (squares, _)): Scaled) -> f64 {
        let deviation = Real::sqrt(squares / count) * reciprocal(scale);
        select((scale != 1.0) & (squares > 0.0), -deviation, squares)
    }
}
