//! The numerical promises that no single operation's test shows.

use evenkeel::{Array, Device, Expr, Result, bf16, f16, s};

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
    assert_close((&x + 1e9).var(.., 0).item()?, 2.0 / 3.0, 1e-7);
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
