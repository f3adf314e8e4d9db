//! The elementary functions against a higher-precision reference.

mod oracle;

use std::fmt::Debug;

use evenkeel_kernels::math;
use evenkeel_kernels::real::Real;
use oracle::{Format, Inputs, PROMISED_ULP, Reference};

trait Tested: Real + Format + Debug {}
impl<T: Real + Format + Debug> Tested for T {}

/// Both signs of the values where functions change regime, in either format.
fn edges<T: Tested>() -> Vec<T> {
    let ordinary = [
        0.0,
        0.5,
        1.0,
        1.5,
        2.0,
        3.0,
        17.0,
        37.0,
        f64::INFINITY,
        f64::NAN,
    ];
    let exp_limits = [
        87.4, 88.72, 88.73, 103.9, 104.0, 708.5, 709.78, 709.79, 745.1, 745.2,
    ];
    let last_odd_integers = [16777215.0, 9007199254740991.0];
    let extremes = [
        f32::MAX.into(),
        f64::MAX,
        T::MIN_POSITIVE.into(),
        T::ulp(0.0),
    ];
    let around_one = [1.0 - T::ulp(0.5), 1.0 + T::ulp(1.0)];
    [
        &ordinary[..],
        &exp_limits,
        &last_odd_integers,
        &extremes,
        &around_one,
    ]
    .concat()
    .into_iter()
    .flat_map(|value| [T::nearest(value), T::nearest(-value)])
    .collect()
}

fn edge_pairs<T: Tested>() -> impl Iterator<Item = (T, T)> {
    edges()
        .into_iter()
        .flat_map(|x| edges().into_iter().map(move |y| (x, y)))
}

fn samples<T: Tested>() -> impl Iterator<Item = (T, T)> {
    let mut inputs = Inputs::default();
    let count = if T::NEEDS_OCTUPLE { 400 } else { 100_000 };
    (0..count).map(move |_| inputs.pair())
}

fn assert_close<T: Tested>(reference: Reference, x: T, y: T, result: T) {
    let error = reference.error(x, y, result);
    assert!(
        error <= PROMISED_ULP,
        "({x:?}, {y:?}) gave {result:?}: {error} ulp"
    );
    let (expected, result) = (reference.value(x.into(), y.into()), result.to_f64());
    let same_sign = expected.is_sign_negative() == result.is_sign_negative();
    assert!(
        same_sign || expected.is_nan(),
        "({x:?}, {y:?}) gave {result:?}, not {expected:?}"
    );
}

fn check_unary<T: Tested>(reference: Reference, function: fn(T) -> T) {
    for x in edges().into_iter().chain(samples().map(|(x, _)| x)) {
        assert_close(reference, x, T::ZERO, function(x));
    }
}

fn check_binary<T: Tested>(reference: Reference, function: fn(T, T) -> T) {
    for (x, y) in edge_pairs().chain(samples()) {
        assert_close(reference, x, y, function(x, y));
    }
}

/// Runs a generic check in each precision.
macro_rules! in_both {
    ($($test:ident: $check:ident($($argument:expr),*);)*) => {$(
        #[test]
        fn $test() {
            $check::<f32>($($argument),*);
            $check::<f64>($($argument),*);
        }
    )*};
}

in_both! {
    exp_is_accurate: check_unary(oracle::EXP, math::exp);
    expm1_is_accurate: check_unary(oracle::EXPM1, math::expm1);
    log_is_accurate: check_unary(oracle::LOG, math::log);
    log1p_is_accurate: check_unary(oracle::LOG1P, math::log1p);
    sqrt_is_accurate: check_unary(oracle::SQRT, Real::sqrt);
    tanh_is_accurate: check_unary(oracle::TANH, math::tanh);
    sigmoid_is_accurate: check_unary(oracle::SIGMOID, math::sigmoid);
    softplus_is_accurate: check_unary(oracle::SOFTPLUS, math::softplus);
    log_sigmoid_is_accurate: check_unary(oracle::LOG_SIGMOID, math::log_sigmoid);
    exp_nonpositive_is_accurate: check_exp_nonpositive();
    pow_is_accurate_and_has_the_ieee_special_cases: check_binary(oracle::POW, math::pow);
    representable_powers_are_exact: check_exact_powers();
    xlogy_is_accurate_and_zero_where_x_is: check_binary(oracle::XLOGY, math::xlogy);
    logaddexp_is_accurate_and_never_overflows: check_logaddexp();
    finish_logsumexp_keeps_a_tiny_rest: check_finish_logsumexp();
    limits_are_reached_exactly: check_limits();
}

fn check_exp_nonpositive<T: Tested>() {
    for x in edges::<T>().into_iter().chain(samples().map(|(x, _)| x)) {
        assert_close(
            oracle::EXP,
            -x.abs(),
            T::ZERO,
            math::exp_nonpositive(-x.abs()),
        );
    }
}

fn check_exact_powers<T: Tested>() {
    let of = |integer: i128| T::nearest(integer as f64);
    for base in -300..=300i128 {
        for exponent in 0..12 {
            let power = base.pow(exponent);
            if of(power).to_f64() as i128 == power {
                assert_eq!(math::pow(of(base), of(exponent.into())), of(power));
            }
        }
        assert_eq!(math::pow(of(base * base), T::nearest(0.5)), of(base.abs()));
    }
}

fn check_logaddexp<T: Tested>() {
    for (x, y) in edge_pairs::<T>().chain(samples()) {
        let result = math::logaddexp(x, y).to_f64();
        let (x, y) = (x.to_f64(), y.to_f64());
        let larger = x.max(y);
        if x.is_nan() || y.is_nan() {
            assert!(result.is_nan(), "({x}, {y}) gave {result}");
        } else if larger.is_infinite() {
            assert_eq!(result, larger);
        } else {
            // The terms may cancel, so the error is relative to their sizes and not to their sum.
            let gap = (x - y).abs();
            let excess = (-gap).exp().ln_1p();
            let reference_error = excess * f64::ulp(gap.min(T::LOG_RANGE));
            let tolerance = 2.0 * T::ulp(larger.abs() + excess) + reference_error;
            assert!(
                (result - (larger + excess)).abs() <= tolerance,
                "({x}, {y}) gave {result}"
            );
        }
    }
}

fn check_finish_logsumexp<T: Tested>() {
    for rest in samples::<T>()
        .map(|(x, _)| x.abs())
        .filter(|x| x.to_f64() < 1e19)
    {
        assert_close(
            oracle::LOG1P,
            rest,
            T::ZERO,
            math::finish_logsumexp(T::ZERO, rest),
        );
    }
    for max in [T::INFINITY, -T::INFINITY, T::nearest(1e30)] {
        assert_eq!(math::finish_logsumexp(max, T::ONE), max);
    }
}

fn check_limits<T: Tested>() {
    let (zero, one, infinity) = (T::ZERO, T::ONE, T::INFINITY);
    assert_eq!(
        [zero, -infinity, infinity].map(math::exp),
        [one, zero, infinity]
    );
    assert_eq!([zero, -infinity].map(math::exp_nonpositive), [one, zero]);
    assert_eq!([zero, -infinity].map(math::expm1), [zero, -one]);
    assert_eq!([math::log(one), math::log1p(zero)], [zero; 2]);
    assert_eq!(
        [zero, -infinity, infinity].map(math::tanh),
        [zero, -one, one]
    );
    let large = [89.0, 3212.5, -1662.7, 0.0].map(T::nearest);
    assert_eq!(large.map(math::sigmoid), [one, one, zero, T::nearest(0.5)]);
    let linear = [40.0, 50.0, 100.0].map(T::nearest);
    assert_eq!(linear.map(math::softplus), linear);
    assert_eq!(math::softplus(-infinity), zero);
    assert_eq!(math::logaddexp(-infinity, one), one);
}

#[test]
fn bounded_functions_stay_in_range() {
    for x in (0..1 << 16).map(|i| i as f32 / 1024.0 - 32.0) {
        assert!((0.0..=1.0).contains(&math::sigmoid(x)), "{x}");
        assert!((-1.0..=1.0).contains(&math::tanh(x)), "{x}");
        assert!(math::expm1(x) >= -1.0, "{x}");
        assert!(math::softplus(x) >= x.max(0.0), "{x}");
    }
}
