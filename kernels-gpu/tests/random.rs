//! The distributions of the random streams, and their independence.

use evenkeel_kernels::random::{normal, uniform};
use evenkeel_kernels::real::Real;

const COUNT: i64 = 100_000;

/// Asserts that `COUNT` draws fill `cells` equally likely cells neither too unevenly nor too evenly.
fn assert_even(cells: usize, cell_of: impl Fn(i64) -> usize) {
    let mut counts = vec![0.0; cells];
    (0..COUNT).for_each(|index| counts[cell_of(index)] += 1.0);
    let expected = COUNT as f64 / cells as f64;
    let chi_square: f64 = counts
        .iter()
        .map(|count| (count - expected).powi(2) / expected)
        .sum();
    let freedom = cells as f64 - 1.0;
    let sigmas = (chi_square - freedom) / (2.0 * freedom).sqrt();
    assert!(
        sigmas.abs() < 5.0,
        "chi-square is {sigmas} deviations from its mean"
    );
}

/// The standard normal distribution function, by its series.
fn normal_cdf(x: f64) -> f64 {
    let (mut sum, mut term, mut odd) = (0.0, x, 1.0);
    while sum + term != sum {
        sum += term;
        odd += 2.0;
        term *= x * x / odd;
    }
    0.5 + sum * (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt()
}

/// A stream by index and seed, mapped to be uniform on `[0, 1)`.
type Stream = fn(i64, i64) -> f64;

const STREAMS: [Stream; 4] = [
    |index, seed| uniform::<f32>(index, seed).into(),
    uniform::<f64>,
    |index, seed| normal_cdf(normal::<f32>(index, seed).into()),
    |index, seed| normal_cdf(normal(index, seed)),
];

fn assert_independent(first: impl Fn(i64) -> f64, second: impl Fn(i64) -> f64) {
    assert_even(1024, |i| {
        (first(i) * 32.0) as usize * 32 + (second(i) * 32.0) as usize
    });
}

#[test]
fn values_follow_their_distribution() {
    for stream in STREAMS {
        assert_even(1024, |i| (stream(i, 0) * 1024.0) as usize);
        assert_even(1024, |seed| (stream(0, seed) * 1024.0) as usize);
    }
}

#[test]
fn the_lowest_bits_are_random() {
    assert_even(256, |i| {
        (uniform::<f32>(i, 1) * (1 << 24) as f32) as usize % 256
    });
    assert_even(256, |i| {
        ((uniform::<f64>(i, 1) * (1u64 << 52) as f64) as u64 % 256) as usize
    });
}

#[test]
fn near_and_far_indices_are_independent() {
    for stream in STREAMS {
        for lag in [1, 1 << 32] {
            assert_independent(|i| stream(2 * i, 7), |i| stream(2 * i + lag, 7));
        }
    }
}

#[test]
fn related_seeds_give_unrelated_streams() {
    for stream in &STREAMS[..2] {
        for (seed, shift) in [
            (1, 0),
            (1, 1),
            (1, -1),
            (1 << 32, 0),
            (i64::MIN, 0),
            (-1, 0),
        ] {
            assert_independent(|i| stream(i, 0), |i| stream(i + shift, seed));
        }
    }
}

#[test]
fn uniform_and_normal_are_independent_under_one_seed() {
    assert_independent(|i| STREAMS[0](i, 3), |i| STREAMS[2](i, 3));
    assert_independent(|i| STREAMS[1](i, 3), |i| STREAMS[3](i, 3));
}

#[test]
fn normal_has_its_tails_and_stays_finite() {
    fn check<T: Real>() {
        let draws = 1_000_000;
        let values = (0..draws).map(|index| normal::<T>(index, 5).to_f64());
        let beyond = values
            .inspect(|x| assert!(x.abs() < 8.6))
            .filter(|x| x.abs() > 3.5)
            .count();
        let expected = 2.0 * normal_cdf(-3.5) * draws as f64;
        assert!(
            (beyond as f64 - expected).abs() < 5.0 * expected.sqrt(),
            "{beyond}"
        );
    }
    check::<f32>();
    check::<f64>();
}
