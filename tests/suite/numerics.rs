//! The numerical promises that no single operation's test shows.

use evenkeel::{Array, Device, Expr, Result, bf16, f16, normal, s, where_};
use f256::f256;

use crate::harness::{array, assert_close, assert_values, vector};
use crate::model::{Dtype, Fill, Map, Reduce, Rng, Term, Value, check};

on_each_device!(
    a_product_and_a_sum_are_not_contracted,
    narrow_floats_round_after_every_fused_step,
    no_algebra_hides_a_nan_or_a_sign,
    subnormals_are_not_flushed,
    safe_div_never_hides_a_nan,
    small_terms_survive_a_large_first_one,
    narrow_floats_accumulate_wide,
    means_of_huge_values_are_finite,
    a_sum_may_pass_through_overflow,
    variance_survives_a_large_mean,
    variance_of_huge_values_is_finite,
    variance_keeps_the_low_bits_of_a_large_mean,
    variance_of_large_integers_is_accurate,
    deviations_survive_underflow_and_overflow,
    log_softmax_is_accurate_near_zero,
    log_domain_functions_do_not_overflow,
    masked_softmax_ignores_whole_blocks_of_minus_infinity,
    sums_have_the_same_bits_at_every_offset,
);

fn a_product_and_a_sum_are_not_contracted(device: &Device) {
    // The square is 1 + 2e + e^2, and only a fused multiply-add would keep the last term.
    let x = vector(device, &[1.0 + f32::EPSILON; 40]);
    assert_values(&(&x * &x - (1.0 + 2.0 * f32::EPSILON)), &[0.0; 40]);
    let x = vector(device, &[1.0 + f64::EPSILON; 40]);
    assert_values(&(x.square() - (1.0 + 2.0 * f64::EPSILON)), &[0.0; 40]);
}

fn narrow_floats_round_after_every_fused_step(device: &Device) {
    for dtype in [Dtype::F16, Dtype::Bf16] {
        let mut rng = Rng::new(1);
        let [a, b, c] = [(); 3].map(|()| rng.input(dtype, Fill::Smooth, &[1000]));
        let chain = a
            .map(Map::Mul, &[&b])
            .map(Map::Add, &[&c])
            .map(Map::Exp, &[]);
        check(device, &chain.map(Map::Div, &[&a]).map(Map::Sub, &[&b]));
    }
    let x = vector(device, &[f16::MAX]);
    assert_values(&(&x + &x - &x), &[f16::INFINITY]);
    assert_values(
        &vector(device, &[2049f32]).cast::<f16>().cast::<f32>(),
        &[2048.0],
    );
}

fn no_algebra_hides_a_nan_or_a_sign(device: &Device) {
    const NAN: f32 = f32::NAN;
    let x = vector(device, &[NAN, f32::INFINITY, -0.0, -2.0]);
    let same = x.clone();
    assert_values(&(&x * 0.0), &[NAN, NAN, -0.0, -0.0]);
    assert_values(&(&x + 0.0), &[NAN, f32::INFINITY, 0.0, -2.0]);
    assert_values(&(0.0 - &x), &[NAN, f32::NEG_INFINITY, 0.0, 2.0]);
    assert_values(&(&x - &same), &[NAN, NAN, 0.0, 0.0]);
    assert_values(&(&x / &same), &[NAN, NAN, NAN, 1.0]);
    assert_values(&x.equal(&same), &[false, true, true, true]);
    assert_values(&!x.less(0.0), &[true, true, true, false]);
}

fn subnormals_are_not_flushed(device: &Device) -> Result<()> {
    let tiny = f32::from_bits;
    let x = Array::full(device, tiny(3), [70_000])?;
    assert_values(&x.sum(..), &[tiny(210_000)]);
    assert_values(&x.mean(..), &[tiny(3)]);
    assert_values(&x.max(..), &[tiny(3)]);
    assert_values(&x.all(..), &[true]);
    assert_values(&x.slice(s![0]).safe_div(tiny(1)), &[3.0]);
    Ok(())
}

fn safe_div_never_hides_a_nan(device: &Device) {
    const NAN: f32 = f32::NAN;
    let a = vector(device, &[NAN, 1.0, -1.0, f32::INFINITY, 1.0, f32::INFINITY]);
    let b = vector(device, &[0.0, -0.0, 0.0, 0.0, NAN, f32::INFINITY]);
    assert_values(&a.safe_div(&b), &[NAN, 0.0, 0.0, 0.0, NAN, NAN]);
    assert_values(&a.safe_div_or(&b, 7.0), &[NAN, 7.0, 7.0, 7.0, NAN, NAN]);
}

fn small_terms_survive_a_large_first_one(device: &Device) {
    // Each small term is below half an ulp of the first, so an `f32` running sum drops them all.
    for (shape, axis) in [
        ([1, 60_000], 1),
        ([60_000, 1], 0),
        ([30_000, 3], 0),
        ([500, 70], 0),
        ([70, 500], 1),
    ] {
        let first = |at: usize| {
            if axis == 0 {
                at < shape[1]
            } else {
                at.is_multiple_of(shape[1])
            }
        };
        let value = |at| Dtype::F32.of(if first(at) { 1.0 } else { 5.9e-8 });
        let x = Term::input(
            Dtype::F32,
            (0..shape[0] * shape[1]).map(value).collect(),
            &shape,
        );
        for how in [Reduce::Sum, Reduce::Mean, Reduce::Nansum] {
            check(device, &x.reduce(how, &[axis]));
        }
    }
}

fn narrow_floats_accumulate_wide(device: &Device) -> Result<()> {
    assert_values(
        &Array::full(device, bf16::ONE, [1024])?.sum(..),
        &[bf16::from_f32(1024.0)],
    );
    assert_values(
        &Array::full(device, f16::MAX, [1000])?.mean(..),
        &[f16::MAX],
    );
    assert_values(
        &vector(device, &[f16::MAX, f16::MAX, f16::MIN]).sum(..),
        &[f16::MAX],
    );
    Ok(())
}

fn means_of_huge_values_are_finite(device: &Device) {
    for dtype in Dtype::FLOATS {
        let x = Term::input(dtype, vec![Value::Float(dtype.largest()); 6000], &[100, 60]);
        for axes in [&[0][..], &[1], &[0, 1]] {
            check(device, &x.reduce(Reduce::Mean, axes));
        }
        check(device, &x.reduce(Reduce::Nanmean, &[0, 1]));
    }
}

fn a_sum_may_pass_through_overflow(device: &Device) -> Result<()> {
    for run in [2, 8, 64, 1024] {
        let mut values = [vec![3e38f32; run], vec![-3e38; run]].concat();
        values.push(3e38);
        assert_close(
            vector(device, &values).sum(..).item()?,
            3e38,
            1e-6 * values.len() as f64,
        );
    }
    Ok(())
}

fn variance_survives_a_large_mean(device: &Device) -> Result<()> {
    let steps = (0..30_000).map(|at| f64::from(at % 3));
    let x = vector(device, &steps.collect::<Vec<_>>());
    let single = (&x + 1e7).cast::<f32>().eval()?;
    assert_close(single.var(.., 0).item()?, 2.0 / 3.0, 1e-6);
    assert_close(single.nanstd(.., 0).item()?, (2f64 / 3.0).sqrt(), 1e-6);
    assert_close((&x + 1e9).var(.., 0).item()?, 2.0 / 3.0, 1e-14);
    assert_values(&single.reshape([-1, 3]).var(0, 1), &[0.0; 3]);
    assert_values(&Array::full(device, 0.1f32, [7777])?.var(.., 0), &[0.0]);
    assert_values(&Array::full(device, 0.1f64, [7777])?.var(.., 0), &[0.0]);
    Ok(())
}

fn variance_of_huge_values_is_finite(device: &Device) -> Result<()> {
    assert_values(&vector(device, &[f32::MAX; 40]).var(.., 0), &[0.0]);
    assert_values(&vector(device, &[f64::MAX; 40]).var(.., 0), &[0.0]);
    assert_close(
        vector(device, &[1.5e19f32, -1.5e19].repeat(20))
            .var(.., 0)
            .item()?,
        2.25e38,
        1e-6,
    );
    assert_close(
        vector(device, &[1e154f64, -1e154].repeat(20))
            .var(.., 0)
            .item()?,
        1e308,
        1e-13,
    );
    Ok(())
}

/// The variance of the numbers among some values, by two passes in 237-bit arithmetic.
fn true_variance(values: impl Iterator<Item = f256>, ddof: usize) -> f256 {
    let numbers: Vec<f256> = values.filter(|x| !x.is_nan()).collect();
    let count = |less: usize| f256::from((numbers.len() - less) as u64);
    let mean = numbers.iter().fold(f256::ZERO, |sum, x| sum + x) / count(0);
    let add_square = |sum, x: &f256| sum + (x - mean) * (x - mean);
    numbers.iter().fold(f256::ZERO, add_square) / count(ddof)
}

/// Asserts a relative error of at most `tolerance`, or that the truth is beyond the range of `f64`.
#[track_caller]
fn assert_near(actual: f64, truth: f256, tolerance: f64, context: &str) {
    let allowed = truth.abs() * f256::from(tolerance) + f256::from(f64::from_bits(1));
    let is_near = (f256::from(actual) - truth).abs() <= allowed;
    let overflows = actual == f64::INFINITY && truth > f256::from(f64::MAX);
    assert!(
        is_near || overflows,
        "{context}: {actual:e} is not {truth:e}"
    );
}

/// Compares a result for each row or column of a matrix with the `truth` for its values.
#[track_caller]
fn check_lines(
    (x, axis): (&Expr<f64>, usize),
    results: Expr<f64>,
    tolerance: f64,
    truth: impl Fn(&mut dyn Iterator<Item = f256>) -> f256,
) -> Result<()> {
    let lines = if axis == 0 { x.transpose() } else { x.clone() };
    let (shape, values) = (lines.infer_shape()?, lines.to_vec()?);
    for (line, actual) in values.chunks(shape[1]).zip(results.to_vec()?).take(4) {
        let context = format!("lines of {shape:?} along {axis}, from {:e}", line[0]);
        let truth = truth(&mut line.iter().map(|&x| f256::from(x)));
        assert_near(actual, truth, tolerance, &context);
    }
    Ok(())
}

/// Matrices and axes whose lines take each way of merging partial results.
const LINES: [([usize; 2], usize); 6] = [
    ([100, 10], 1),
    ([100, 10], 0),
    ([4, 700], 1),
    ([1, 40_000], 1),
    ([3001, 33], 0),
    ([20_000, 2], 0),
];

fn variance_keeps_the_low_bits_of_a_large_mean(device: &Device) -> Result<()> {
    for (shape, axis) in LINES {
        let noise = normal::<f64>(device, 0, shape);
        for mean in [1e8, -3e14] {
            let x = (&noise + mean).eval()?;
            check_lines((&x, axis), x.var(axis, 0), 1e-14, |x| true_variance(x, 0))?;
            let x = where_(noise.greater(1.0), f64::NAN, &x).eval()?;
            check_lines((&x, axis), x.nanvar(axis, 1), 1e-14, |x| {
                true_variance(x, 1)
            })?;
        }
        for mean in [900.0, 5e6] {
            let x = (&noise + mean).cast::<f32>().eval()?;
            let results = x.var(axis, 0).cast();
            check_lines((&x.cast(), axis), results, 1e-7, |x| true_variance(x, 0))?;
        }
    }
    // Each merge adds the same amount, so that rounding errors would not cancel.
    let steps = vector(device, &[1e9 + 0.1, 1e9 + 0.4]).reshape([2, 1]);
    let rows = if device.is_cuda() { 500 } else { 500_000 };
    let x = steps.broadcast_to([rows, 2, 32]).reshape([-1, 32]);
    let truth = true_variance(steps.to_vec()?.into_iter().map(f256::from), 0);
    assert_near(x.var(0, 0).to_vec()?[0], truth, 2e-15, "two steps");
    Ok(())
}

fn variance_of_large_integers_is_accurate(device: &Device) -> Result<()> {
    let noise = (0..3000).map(|at: i64| at * at % 17);
    for mean in [0, 1 << 60, i64::MIN, i64::MAX - 17] {
        let values: Vec<i64> = noise.clone().map(|x| x + mean).collect();
        let truth = true_variance(values.iter().map(|&x| f256::from(x)), 0);
        let x = vector(device, &values);
        assert_near(x.var(.., 0).item()?, truth, 1e-14, "i64");
        let columns = x.expand_dims(1).broadcast_to([3000, 3]).eval()?;
        assert_near(columns.var(0, 0).to_vec()?[2], truth, 1e-14, "i64 columns");
    }
    let extremes = vector(device, &[i64::MIN, i64::MAX]);
    assert_values(&extremes.std(.., 0), &[2f64.powi(63)]);
    let values: Vec<u32> = noise.map(|x| u32::MAX - x as u32).collect();
    let truth = true_variance(values.iter().map(|&x| f256::from(x)), 1);
    assert_near(
        vector(device, &values).var(.., 1).item()?,
        truth,
        1e-14,
        "u32",
    );
    Ok(())
}

fn deviations_survive_underflow_and_overflow(device: &Device) -> Result<()> {
    assert_close(
        vector(device, &[1e-200f64, -1e-200]).std(.., 0).item()?,
        1e-200,
        1e-15,
    );
    assert_close(
        vector(device, &[1e-30f32, -1e-30]).std(.., 0).item()?,
        1e-30,
        1e-7,
    );
    assert_values(
        &vector(device, &[f64::MAX, f64::MIN]).std(.., 0),
        &[f64::MAX],
    );
    assert_values(&Array::full(device, 1e-300f64, [70])?.std(.., 0), &[0.0]);
    for (shape, axis) in &LINES[..5] {
        let (noise, axis) = (normal::<f64>(device, 1, shape), *axis);
        // Beside each bound on the magnitudes that are not scaled, batches differ in their scales.
        for size in [1e-315, 1e-200, 1e-158, 1.5e-121, 1e120, 1e153, 1e307] {
            let x = where_(noise.less(-0.5), 0.0, &noise * size).eval()?;
            let deviation = |x: &mut dyn Iterator<Item = f256>| true_variance(x, 1).sqrt();
            check_lines((&x, axis), x.std(axis, 1), 1e-14, deviation)?;
            check_lines((&x, axis), x.nanvar(axis, 0), 1e-14, |x| {
                true_variance(x, 0)
            })?;
        }
    }
    Ok(())
}

fn log_softmax_is_accurate_near_zero(device: &Device) -> Result<()> {
    let first = vector(device, &[17f32, 0.0]).log_softmax(0).to_vec()?[0];
    assert_close(first, -4.139_937_6e-8, 1e-6);
    for (len, axis) in [(2, 1), (300, 1), (20_000, 1), (5, 0), (300, 0)] {
        for (gap, ties) in [(17.0, 1), (40.0, 1), (70.0, 1), (17.0, 2)] {
            let mut logits = vec![0.25; len];
            logits[..ties].fill(0.25 + gap);
            let others = f256::from((len - ties) as u64) * f256::from(-gap).exp();
            let truth = -(f256::from(ties as u64) + others).ln();
            let rows = vector(device, &logits.repeat(2)).reshape([2, -1]);
            let x: Array<f64> = if axis == 0 { rows.transpose() } else { rows }.eval()?;
            let context = format!("{len} along {axis}, {gap} below {ties}");
            assert_near(x.log_softmax(axis).to_vec()?[0], truth, 1e-14, &context);
            let single = x.cast::<f32>().log_softmax(axis).to_vec()?[0];
            assert_near(single.into(), truth, 2e-6, &context);
        }
    }
    Ok(())
}

fn log_domain_functions_do_not_overflow(device: &Device) -> Result<()> {
    const INFINITY: f32 = f32::INFINITY;
    let x = array(device, &[3e38, 3e38, -3e38, -3e38, 3e38, -3e38], &[3, 2]);
    assert_values(&x.logsumexp(1), &[3e38, -3e38, 3e38]);
    assert_values(&x.softmax(1), &[0.5, 0.5, 0.5, 0.5, 1.0, 0.0]);
    assert_close(x.log_softmax(1).slice(s![0, 0]).item()?, 0.5f64.ln(), 1e-6);

    let a = vector(device, &[3e38, INFINITY, -INFINITY, -INFINITY]);
    let b = vector(device, &[3e38, INFINITY, -INFINITY, 2.0]);
    assert_values(&a.logaddexp(&b), &[3e38, INFINITY, -INFINITY, 2.0]);
    Ok(())
}

fn masked_softmax_ignores_whole_blocks_of_minus_infinity(device: &Device) -> Result<()> {
    for len in [3, 700, 40_000] {
        let mut logits = vec![f32::NEG_INFINITY; len];
        logits[len - 2] = 5.0;
        let x = vector(device, &logits);
        assert_values(&x.logsumexp(..), &[5.0]);
        let one_hot: Vec<_> = logits
            .iter()
            .map(|logit| f32::from(logit.is_finite()))
            .collect();
        assert_eq!(x.softmax(0).to_vec()?, one_hot);
    }
    Ok(())
}

fn sums_have_the_same_bits_at_every_offset(device: &Device) -> Result<()> {
    // Terms that cancel over many magnitudes make the result depend on the order of addition.
    let mut rng = Rng::new(2);
    let mut values: Vec<_> = (0..18_000)
        .map(|_| rng.signed_unit() * f64::from(1 << rng.below(30)))
        .collect();
    values.extend(values.clone().iter().map(|x| -x));
    let sums = |x: Expr<f64>| {
        let sums = [
            x.sum(..),
            x.reshape([9, -1]).sum(1),
            x.reshape([-1, 3]).sum(0),
            x.reshape([-1, 40]).sum(0),
        ];
        evenkeel::concat(sums.map(|sum| sum.reshape([-1])), 0).to_vec()
    };
    let narrow_sums = |x: Expr<f32>| {
        Ok::<_, evenkeel::Error>((x.sum(..).item()?, x.reshape([-1, 3]).sum(0).to_vec()?))
    };
    let at_offset = |offset: usize| {
        let padded = vector(device, &[&vec![0.0; offset][..], &values].concat());
        let narrow = padded.cast::<f32>().eval()?;
        Ok::<_, evenkeel::Error>((
            sums(padded.slice(s![offset..]))?,
            narrow_sums(narrow.slice(s![offset..]))?,
        ))
    };
    let aligned = at_offset(0)?;
    for offset in 1..=4 {
        assert_eq!(at_offset(offset)?, aligned, "at offset {offset}");
    }
    Ok(())
}
