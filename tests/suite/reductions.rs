//! Every reduction on every type, and the rules for NaNs, ties and nothing.

use evenkeel::{Array, Device, Result, keep};

use crate::harness::{array, assert_fails, assert_values, counting, vector};
use crate::model::{Dtype, Fill, Op, Reduce, Rng, Term, Value, check, special_values};

on_each_device!(
    every_float_reduction_handles_every_pair_of_special_values,
    every_integer_reduction_handles_every_pair_of_special_values,
    partial_results_merge_for_every_reduction,
    softmax_handles_special_values,
    a_lone_extreme_is_found_wherever_it_is,
    the_first_nan_beats_the_first_extreme,
    positions_over_several_axes_are_row_major,
    reducing_nothing_gives_the_identity,
    extremes_of_nothing_are_errors,
    nan_reductions_of_only_nans_are_nan,
    integer_sums_widen_before_adding,
    too_few_elements_for_ddof_divide_by_zero,
    axes_may_be_spelled_in_every_way,
);

/// Every ordered pair of special values, one a row.
fn special_pairs(dtype: Dtype) -> Term {
    let special = special_values(dtype);
    let pairs = special
        .iter()
        .flat_map(|&a| special.iter().flat_map(move |&b| [a, b]));
    Term::input(dtype, pairs.collect(), &[special.len().pow(2), 2])
}

fn check_every_reduction(device: &Device, x: &Term, axes: &[isize]) {
    for how in Reduce::every(x.dtype, 1, x.dtype.of(1.0)) {
        check(device, &x.reduce(how, axes));
    }
}

fn every_float_reduction_handles_every_pair_of_special_values(device: &Device) {
    for dtype in Dtype::FLOATS {
        check_every_reduction(device, &special_pairs(dtype), &[1]);
    }
}

fn every_integer_reduction_handles_every_pair_of_special_values(device: &Device) {
    for dtype in Dtype::ALL.into_iter().filter(|dtype| !dtype.is_float()) {
        check_every_reduction(device, &special_pairs(dtype), &[1]);
    }
}

fn partial_results_merge_for_every_reduction(device: &Device) {
    for dtype in [Dtype::F32, Dtype::F64, Dtype::I32] {
        let mut rng = Rng::new(5);
        check_every_reduction(
            device,
            &rng.input(dtype, Fill::Sprinkled, &[3, 20_011]),
            &[1],
        );
        check_every_reduction(device, &rng.input(dtype, Fill::Sprinkled, &[601, 37]), &[0]);
    }
}

fn softmax_handles_special_values(device: &Device) {
    for dtype in Dtype::FLOATS {
        for x in [
            special_pairs(dtype),
            Rng::new(6).input(dtype, Fill::Sprinkled, &[5, 1100]),
        ] {
            check(device, &x.then(Op::Softmax(1)));
            check(device, &x.then(Op::LogSoftmax(1)));
        }
    }
}

fn a_lone_extreme_is_found_wherever_it_is(device: &Device) {
    const SIDE: usize = 67;
    for odd_one in [f64::NAN, 1.0] {
        let on_diagonal = |at| Value::Float(if at % (SIDE + 1) == 0 { odd_one } else { 0.0 });
        let x = Term::input(
            Dtype::F32,
            (0..SIDE * SIDE).map(on_diagonal).collect(),
            &[SIDE, SIDE],
        );
        for how in [Reduce::Max, Reduce::Argmax, Reduce::Any] {
            check(device, &x.reduce(how, &[0]));
            check(device, &x.reduce(how, &[1]));
        }
    }
}

fn the_first_nan_beats_the_first_extreme(device: &Device) {
    let mut values = vec![0f32; 70_000];
    for (at, value) in [
        (4100, 9.0),
        (4101, 9.0),
        (69_999, 9.0),
        (300, -9.0),
        (66_000, -9.0),
    ] {
        values[at] = value;
    }
    assert_values(&vector(device, &values).argmax(..), &[4100]);
    assert_values(&vector(device, &values).argmin(..), &[300]);
    (values[33_333], values[33_334], values[68_000]) = (f32::NAN, f32::NAN, f32::NAN);
    assert_values(&vector(device, &values).argmax(..), &[33_333]);
    assert_values(&vector(device, &values).argmin(..), &[33_333]);
    assert_values(&vector(device, &[f32::NEG_INFINITY; 300]).argmax(..), &[0]);
    assert_values(&vector(device, &[-0f32, 0.0]).argmax(..), &[0]);
}

fn positions_over_several_axes_are_row_major(device: &Device) {
    let x = array(device, &[0, 0, 7, 7, 0, 0], &[2, 3]);
    assert_values(&x.argmax(..), &[2]);
    assert_values(&x.argmax([1, 0]), &[2]);
    assert_values(&x.transpose().argmax(..), &[1]);
}

fn reducing_nothing_gives_the_identity(device: &Device) -> Result<()> {
    let x = Array::<f32>::zeros(device, [2, 0])?;
    assert_values(&x.sum(1), &[0.0; 2]);
    assert_values(&x.nansum(1), &[0.0; 2]);
    assert_values(&x.logsumexp(1), &[f32::NEG_INFINITY; 2]);
    assert_values(&x.max_or(1, -7.0), &[-7.0; 2]);
    assert_values(&x.min_or(1, 7.0), &[7.0; 2]);
    assert_values(&x.any(1), &[false; 2]);
    assert_values(&x.all(1), &[true; 2]);
    for undefined in [
        x.mean(1),
        x.nanmean(1),
        x.var(1, 0),
        x.std(1, 1),
        x.nanvar(1, 0),
    ] {
        assert_values(&undefined, &[f32::NAN; 2]);
    }
    assert_values(&x.cast::<i32>().mean(..), &[f64::NAN]);
    assert_values(&x.max(0), &[]);
    assert_eq!(x.softmax(1).eval()?.shape(), [2, 0]);
    Ok(())
}

fn extremes_of_nothing_are_errors(device: &Device) -> Result<()> {
    let x = Array::<f32>::zeros(device, [2, 0])?;
    assert_fails(x.min(1).eval(), &["min at ", "[2, 0]"]);
    assert_fails(x.max(..).eval(), &["max at ", "[2, 0]"]);
    assert_fails(x.argmin(1).eval(), &["argmin at ", "[2, 0]"]);
    assert_fails(x.argmax(..).infer_shape(), &["argmax at ", "[2, 0]"]);
    Ok(())
}

fn nan_reductions_of_only_nans_are_nan(device: &Device) -> Result<()> {
    for len in [1, 5000] {
        let x = Array::full(device, f32::NAN, [len])?;
        assert_values(&x.nansum(..), &[0.0]);
        for result in [
            x.nanmean(..),
            x.nanmin(..),
            x.nanmax(..),
            x.nanvar(.., 0),
            x.nanstd(.., 0),
        ] {
            assert_values(&result, &[f32::NAN]);
        }
    }
    Ok(())
}

fn integer_sums_widen_before_adding(device: &Device) -> Result<()> {
    let len = 70_000;
    assert_values(&Array::full(device, true, [len])?.sum(..), &[70_000]);
    assert_values(&Array::full(device, 255u8, [len])?.sum(..), &[255 * 70_000]);
    assert_values(
        &Array::full(device, u32::MAX, [len])?.sum(..),
        &[0xffff_ffff * 70_000],
    );
    assert_values(
        &Array::full(device, i32::MIN, [len])?.sum(..),
        &[-0x8000_0000 * 70_000],
    );
    assert_values(&vector(device, &[i64::MAX, 1]).sum(..), &[i64::MIN]);
    assert_values(&vector(device, &[i64::MAX; 2]).mean(..), &[i64::MAX as f64]);
    assert_values(
        &vector(device, &[true, false, false, false]).mean(..),
        &[0.25],
    );
    Ok(())
}

fn too_few_elements_for_ddof_divide_by_zero(device: &Device) {
    let x = vector(device, &[1f32, 3.0]);
    assert_values(&x.var(.., 1), &[2.0]);
    assert_values(&x.var(.., 2), &[f32::INFINITY]);
    assert_values(&x.var(.., 3), &[f32::INFINITY]);
    assert_values(&x.cast::<f64>().std(.., 2), &[f64::INFINITY]);
    assert_values(&x.nanvar(.., 2), &[f32::NAN]);
}

fn axes_may_be_spelled_in_every_way(device: &Device) -> Result<()> {
    let x = counting(device, &[2, 1, 3]);
    for rows in [
        x.sum(2),
        x.sum(2usize),
        x.sum(-1),
        x.sum(-1isize),
        x.sum([2]),
        x.sum([-1, 1]),
    ] {
        assert_values(&rows, &[3.0, 12.0]);
    }
    assert_eq!(x.sum(..).eval()?.shape(), [0usize; 0]);
    assert_eq!(x.sum([0, 2]).eval()?.shape(), [1]);
    assert_eq!(x.sum(keep(0)).eval()?.shape(), [1, 1, 3]);
    assert_eq!(x.sum(keep([0, -1])).eval()?.shape(), [1, 1, 1]);
    assert_eq!(x.sum(keep(..)).eval()?.shape(), [1, 1, 1]);
    assert_values(&x.sum(..).sum(..), &[15.0]);
    Ok(())
}
