//! `explain_nan` names the operation, the line, the element and the operands.

use evenkeel::{
    Array, Cause, Device, Expr, Float, NanReport, Origin, Result, arange, concat, f16, keep, s,
    where_,
};

use crate::harness::{array, assert_fails, cost, counting, vector};

on_each_device!(
    it_names_the_operation_line_index_and_operands,
    a_result_without_nan_has_no_report,
    a_deferred_error_is_returned,
    it_names_the_input_that_held_the_nan,
    it_names_a_nan_scalar,
    a_discarded_nan_is_not_blamed,
    a_replacement_that_is_nan_is_blamed,
    it_follows_gathers_and_their_fills,
    it_says_where_each_infinity_came_from,
    a_cast_or_a_sum_can_overflow,
    a_reduction_can_make_nan_from_infinities,
    a_reduction_can_have_too_few_values,
    a_reduction_that_skips_nan_is_blamed_only_for_its_own,
    a_fully_masked_softmax_row_is_traced_to_the_mask,
    a_negative_variance_is_found_despite_rounding,
    the_element_blamed_is_one_that_reaches_the_result,
);
on_each_device!(
    alone: a_long_chain_costs_a_few_evaluations,
    many_reductions_cost_a_few_evaluations,
    a_stencil_is_not_redone_element_by_element,
);

const NAN: f32 = f32::NAN;
const INF: f32 = f32::INFINITY;

#[track_caller]
fn explain<T: Float>(x: &Expr<T>) -> NanReport {
    x.explain_nan().unwrap().expect("there is a NaN")
}

#[track_caller]
fn assert_origin(origin: &Origin, op: &str, cause: Cause, index: &[usize], operands: &[f32]) {
    let found: Vec<f32> = origin.operands.iter().map(|&x| x as f32).collect();
    assert_eq!(
        (origin.site.op, origin.cause, &origin.index[..], &found[..]),
        (op, cause, index, operands),
        "{origin}"
    );
}

#[track_caller]
fn assert_input(origin: &Origin, index: &[usize]) {
    assert_origin(origin, "from_slice", Cause::Input, index, &[]);
}

/// The message, without its files, lines and columns.
fn message(report: &NanReport) -> String {
    let origins = report.infinities.iter().chain([&report.nan]);
    let sites = origins.map(|origin| origin.site).chain(report.unskipped_by);
    sites.fold(report.to_string(), |text, site| {
        text.replace(&site.to_string(), site.op)
    })
}

fn it_names_the_operation_line_index_and_operands(device: &Device) {
    let a = array(device, &[1f32, 2., 0., 4.], &[2, 2]);
    let b = vector(device, &[0f32, 1.]);
    let (line, ratio) = (line!(), &a / &b);
    let report = explain(&ratio.sigmoid().transpose().sum(1));
    let made = format!("div at {}:{line}:35 made NaN at [1, 0] from 0 / 0", file!());
    assert_eq!(report.to_string(), made);
    assert_eq!(
        (report.result_index, report.nan.shape),
        (vec![0], vec![2, 2])
    );

    let logs = (0.1 - &a).cast::<f64>().slice(s![0]).cast::<f32>().log();
    let made = "log made NaN at [0] from log(-0.9)";
    assert_eq!(message(&explain(&logs)), made);
}

fn a_result_without_nan_has_no_report(device: &Device) -> Result<()> {
    let x = vector(device, &[NAN, INF, -1.]);
    for clean in [
        x.slice(s![1..]),
        x.slice(s![..0]),
        x.nanmax(..),
        x.pow(0.0),
        x.cast::<i32>().cast(),
        where_(x.greater(0.0), x.sqrt(), 0.0),
        Expr::from(1.0),
    ] {
        assert!(clean.explain_nan()?.is_none());
    }
    Ok(())
}

fn a_deferred_error_is_returned(device: &Device) {
    let x = vector(device, &[NAN, 1.]);
    let wide = &x + counting(device, &[3]);
    assert_fails(wide.explain_nan(), &["cannot broadcast [2] with [3]"]);
    let picked = x.take(0, vector(device, &[0, 2]));
    assert_fails(picked.explain_nan(), &["index 2"]);
    let planned = Expr::<f32>::placeholder([0]);
    assert_fails(planned.explain_nan(), &["placeholder"]);
}

fn it_names_the_input_that_held_the_nan(device: &Device) -> Result<()> {
    let clean = Array::from_slice(device, &[1f32; 6], [2, 3])?;
    let line = line!() + 1;
    let dirty = Array::from_slice(device, &[1f32, 2., 3., 4., NAN, 6.], [2, 3])?;
    let joined = concat([&clean, &clean, &dirty], 1).transpose();
    let report = explain(&(joined.reshape([3, 6]).slice(s![..;-1]) * 2.0));
    assert_eq!(report.nan.site.location.line(), line);
    assert_eq!(report.result_index, [0, 3]);
    let held = "the [2, 3] input made by from_slice already held NaN at [1, 1]";
    assert_eq!(message(&report), held);
    assert_input(&explain(&dirty).nan, &[1, 1]);
    Ok(())
}

fn it_names_a_nan_scalar(device: &Device) {
    let x = counting(device, &[3]);
    let report = explain(&where_(x.less(2.0), &x, NAN).exp().max(..));
    assert_origin(&report.nan, "where_", Cause::Scalar, &[2], &[]);
    assert_eq!(message(&report), "where_ was given the scalar NaN");
    assert_eq!(explain(&x.max_or(.., NAN)).nan.site.op, "max_or");
    assert_eq!(explain(&Expr::from(NAN)).nan.cause, Cause::Scalar);
}

fn a_discarded_nan_is_not_blamed(device: &Device) {
    let x = vector(device, &[-1f32, 4.]);
    let (decoy, real) = (x.sqrt(), x.log());
    for result in [
        where_(x.less(0.0), &real, &decoy),
        where_(x.greater(0.0), &decoy, &real).sum(..),
        decoy.nan_to_num(0.0, 0.0, 0.0) + &real,
        decoy.pow(0.0) * &real,
        decoy.nansum(..) + &real,
        decoy.is_nan().cast::<f32>() + &real,
        decoy.argmax(..).cast::<f32>() + &real,
        x.safe_div_or(2.0, &decoy) + &real,
        concat([decoy.slice(s![1..]), real.clone()], 0),
    ] {
        let report = explain(&result);
        assert_origin(&report.nan, "log", Cause::Operation, &[0], &[-1.]);
    }
}

fn a_replacement_that_is_nan_is_blamed(device: &Device) {
    let minus = vector(device, &[-1f32]);
    let (decoy, real) = (minus.sqrt(), minus.log());
    for result in [
        decoy.nan_to_num(&real, &decoy, &decoy),
        (&minus * -INF).nan_to_num(&decoy, &real, &decoy),
        (&minus * INF).nan_to_num(&decoy, &decoy, &real),
        minus.safe_div_or(-0.0, &real),
        real.safe_div_or(0.0, &decoy),
        minus.clip(0.0, &real),
    ] {
        assert_eq!(explain(&result).nan.site.op, "log");
    }
    let quotient = (&minus * INF).safe_div_or(INF, &decoy);
    assert_eq!(explain(&quotient).nan.site.op, "safe_div_or");
}

fn it_follows_gathers_and_their_fills(device: &Device) {
    let table = array(device, &[NAN, 1., 2., 3., 4., NAN], &[3, 2]);
    let rows = array(device, &[1u8, 1, 1, 2], &[2, 2]);
    let report = explain(&table.take(0, &rows));
    assert_eq!(report.result_index, [1, 1, 1]);
    assert_input(&report.nan, &[2, 1]);

    let columns = array(device, &[1i64, 0, 1], &[3, 1]);
    let picked = table.take_along_axis(1, &columns).sum(..);
    assert_input(&explain(&picked).nan, &[2, 1]);

    let fill = vector(device, &[1f32, -1.]).sqrt();
    for bad in [-1, 3] {
        let report = explain(&table.take_or(0, vector(device, &[1, bad]), &fill));
        assert_origin(&report.nan, "sqrt", Cause::Operation, &[1], &[-1.]);
    }
}

fn it_says_where_each_infinity_came_from(device: &Device) {
    let (x, y) = (vector(device, &[1f32, 100.]), vector(device, &[0f32, -INF]));
    let report = explain(&((x.exp() * 2.0).maximum(&y) - (-&y).max(..)));
    assert_eq!(
        message(&report),
        "sub made NaN at [1] from inf - inf; exp made inf at [1] from exp(100); \
         the [2] input made by from_slice already held -inf at [1]"
    );

    let p = vector(device, &[0.5f32, 0.]);
    assert_eq!(
        message(&explain(&(&p * p.log()).sum(..))),
        "mul made NaN at [1] from 0 * -inf; log made -inf at [1] from log(0)"
    );
    let huge = 3e38 * &x;
    assert_eq!(
        message(&explain(&(huge.clone() - huge))),
        "sub made NaN at [1] from inf - inf; mul made inf at [1] from 3e38 * 100"
    );
}

fn a_cast_or_a_sum_can_overflow(device: &Device) {
    let halves = vector(device, &[1, 70_000]).cast::<f16>();
    let report = explain(&(halves * f16::ZERO));
    let cast = &report.infinities[0];
    assert_origin(cast, "cast", Cause::Operation, &[1], &[70_000.]);

    let x = array(device, &[1f32, 2., 3e38, 2e38], &[2, 2]);
    let report = explain(&(x.sum(1) * 0.0));
    assert_eq!(
        report.infinities[0]
            .to_string()
            .split_once(" made ")
            .unwrap()
            .1,
        "inf at [1] from an overflow of values between 2e38 and 3e38"
    );
}

fn a_reduction_can_make_nan_from_infinities(device: &Device) {
    let x = array(device, &[1f32, 1., 1., 1., 0., -0., 1., 1.], &[2, 2, 2]);
    let inverse = 1.0 / x;
    for result in [
        inverse.sum([0, 2]),
        inverse.mean([0, 2]),
        inverse.var([0, 2], 0),
    ] {
        let report = explain(&result);
        let op = report.nan.site.op;
        assert!(["sum", "mean", "var"].contains(&op));
        assert_origin(&report.nan, op, Cause::InfiniteItems, &[0], &[-INF, INF]);
        let [low, high] = &report.infinities[..] else {
            panic!("{report}")
        };
        assert_origin(low, "div", Cause::Operation, &[1, 0, 1], &[1., -0.]);
        assert_origin(high, "div", Cause::Operation, &[1, 0, 0], &[1., 0.]);
    }
    let report = explain(&vector(device, &[INF]).std(.., 0));
    assert_origin(&report.nan, "std", Cause::InfiniteItems, &[], &[INF]);
}

fn a_reduction_can_have_too_few_values(device: &Device) {
    let (empty, single) = (counting(device, &[2, 0]), counting(device, &[1]));
    let none = "mean made NaN at [0] from no values";
    assert_eq!(message(&explain(&empty.mean(1))), none);
    assert_eq!(message(&explain(&empty.cast::<u8>().mean(1))), none);
    assert_eq!(
        message(&explain(&single.var(.., 1))),
        "var made NaN at [] from only 1 of the 2 values that it needs"
    );
    assert_eq!(
        message(&explain(&(empty.logsumexp(1) * 0.0))),
        "mul made NaN at [0] from -inf * 0; logsumexp made -inf at [0] from no values"
    );
}

fn a_reduction_that_skips_nan_is_blamed_only_for_its_own(device: &Device) {
    let x = array(device, &[NAN, 1., 2., NAN, NAN, NAN], &[2, 3]);
    for result in [x.nanmean(1), x.nanmin(1), x.nanmax(1), x.nanstd(1, 0)] {
        let report = explain(&result);
        assert_input(&report.nan, &[1, 0]);
        assert!(message(&report).ends_with(" was given nothing but NaN"));
    }
    let too_few = Cause::TooFewItems {
        count: 2,
        needed: 3,
    };
    assert_origin(&explain(&x.nanvar(1, 2)).nan, "nanvar", too_few, &[0], &[]);

    let y = vector(device, &[NAN, INF, NAN, -INF]);
    let report = explain(&y.nansum(..));
    assert_origin(
        &report.nan,
        "nansum",
        Cause::InfiniteItems,
        &[],
        &[-INF, INF],
    );
    let report = explain(&(y.slice(s![2..]).nanmax(..) * 0.0));
    assert_input(&report.infinities[0], &[3]);
}

fn a_fully_masked_softmax_row_is_traced_to_the_mask(device: &Device) {
    let scores = counting(device, &[2, 3]);
    let masked = where_(scores.less(2.0), &scores, -INF);
    assert_eq!(
        message(&explain(&masked.softmax(1).sum(0))),
        "softmax made NaN at [1, 0] from values that include -inf; where_ was given the scalar -inf"
    );
    let report = explain(&(masked.slice(s![0]).log_softmax(0) * 0.0));
    assert_origin(&report.infinities[0], "where_", Cause::Scalar, &[0, 2], &[]);

    let x = array(device, &[0., -INF, 0., INF, NAN, 0.], &[3, 2]);
    assert_input(&explain(&x.softmax(0)).nan, &[2, 0]);
    let report = explain(&x.log_softmax(0).slice(s![.., 1]));
    assert_origin(
        &report.nan,
        "log_softmax",
        Cause::InfiniteItems,
        &[0, 1],
        &[INF],
    );
    assert_input(&report.infinities[0], &[1, 1]);
}

/// Whether `mean(x^2) - mean(x)^2` of equal values is negative depends on the last bits of the sums.
fn a_negative_variance_is_found_despite_rounding(device: &Device) -> Result<()> {
    let mut explained = 0;
    for len in [7, 100, 3001] {
        let levels = arange::<f32>(device, 24) * 0.1 + 1000.1;
        let table = levels.broadcast_to([len, 24]).eval()?;
        for (x, axis) in [(table.transpose().eval()?, 1), (table, 0)] {
            let mean = x.mean(keep(axis));
            let spread = (x.square().mean(keep(axis)) - mean.square()).sqrt();
            let scores = (&x - mean).safe_div(spread);
            for result in [scores.mean(..), scores] {
                if result.to_vec()?.iter().any(|x| x.is_nan()) {
                    let report = explain(&result);
                    assert_eq!(report.nan.site.op, "sqrt", "{report}");
                    assert!(report.nan.operands[0] < 0.0);
                    explained += 1;
                }
            }
        }
    }
    assert!(explained >= 4);
    Ok(())
}

/// A random operation that keeps rank 2 and makes no NaN of its own.
fn random_step(device: &Device, rng: &mut fastrand::Rng, x: &Expr<f32>) -> Expr<f32> {
    let (shape, axis) = (x.infer_shape().unwrap(), rng.usize(..2));
    let mut picks =
        |len| -> Vec<i32> { (0..len).map(|_| rng.i32(-1..shape[axis] as i32)).collect() };
    let (few, all) = (
        vector(device, &picks(3)),
        array(device, &picks(shape.size()), &shape),
    );
    match rng.u8(..12) {
        0 => x.transpose(),
        1 => x.reshape([shape[1], shape[0]]),
        2 => x.slice(s![..;-1, ..;2]),
        3 => x.repeat(2, axis),
        4 => concat([&x.nan_to_num(0.0, 0.0, 0.0), &x.slice(s![..;-1]), x], axis),
        5 => where_(all.greater(0), x, x.nansum(keep(axis))),
        6 => x.take_or(axis, few, 0.0),
        7 => x.take_along_axis(axis, all.maximum(0)),
        8 => x.slice(s![..;-1]) - x.max(keep(axis)),
        9 => x.softmax(axis),
        10 => x.mean(keep(axis)),
        _ => x.cast::<f64>().tanh().cast(),
    }
}

/// The oracle: with the blamed NaN alone in the input, the element explained is still NaN.
fn the_element_blamed_is_one_that_reaches_the_result(device: &Device) -> Result<()> {
    let (cases, mut explained) = (if device.is_cuda() { 6 } else { 1000 }, 0);
    for seed in 0..cases {
        let build = |nans: &[usize]| {
            let values: Vec<f32> = (0..20)
                .map(|at| if nans.contains(&at) { -1. } else { 1. })
                .collect();
            let mut rng = fastrand::Rng::with_seed(seed);
            let start = array(device, &values, &[4, 5]).sqrt();
            (0..5).fold(start, |x, _| random_step(device, &mut rng, &x))
        };
        let nans = fastrand::Rng::with_seed(!seed).choose_multiple(0..20, 3);
        let result = build(&nans);
        let first = result.to_vec()?.iter().position(|x| x.is_nan());
        let report = result.explain_nan()?;
        assert_eq!(report.is_some(), first.is_some(), "seed {seed}");
        if let Some((report, first)) = report.zip(first) {
            let (width, index) = (result.infer_shape()?[1], &report.nan.index);
            assert_eq!(report.result_index, [first / width, first % width]);
            let blamed = 5 * index[0] + index[1];
            assert!(nans.contains(&blamed), "seed {seed}: {report}");
            assert!(
                build(&[blamed]).to_vec()?[first].is_nan(),
                "seed {seed}: {report}"
            );
            explained += 1;
        }
    }
    assert!(explained > cases / 2);
    Ok(())
}

fn a_long_chain_costs_a_few_evaluations(device: &Device) -> Result<()> {
    let start = vector(device, &[1f32, -1.]).log();
    let chain = (0..100_000).fold(start.clone(), |x, _| x + 1.0);
    let (shared, _) = (0..500).fold((start.clone(), start), |(a, b), _| (&a + &b, a * b));
    for result in [chain, shared] {
        let (_, evaluation) = cost(device, || result.eval())?;
        let (report, diagnosis) = cost(device, || result.explain_nan())?;
        assert_origin(&report.unwrap().nan, "log", Cause::Operation, &[1], &[-1.]);
        assert!(diagnosis.compilations <= 6, "{diagnosis:?}");
        // The CPU counts the steps that are redone on scalars.
        let few = diagnosis.launches <= evaluation.launches + 8;
        assert!(few || !device.is_cuda(), "{diagnosis:?}");
    }
    Ok(())
}

fn many_reductions_cost_a_few_evaluations(device: &Device) -> Result<()> {
    let diagnose = |steps| {
        let start = vector(device, &[1f32, -1., 2.]).log();
        let result = (0..steps).fold(start, |x, _| x.mean(..) + x);
        let (report, cost) = cost(device, || result.explain_nan())?;
        assert_origin(&report.unwrap().nan, "log", Cause::Operation, &[1], &[-1.]);
        Result::<_>::Ok(cost)
    };
    let (short, long) = (diagnose(40)?, diagnose(400)?);
    assert!(long.launches <= 12 * short.launches, "{short:?} {long:?}");
    assert!(
        long.compilations <= short.compilations,
        "{short:?} {long:?}"
    );
    Ok(())
}

fn a_stencil_is_not_redone_element_by_element(device: &Device) -> Result<()> {
    let diagnose = |steps: usize| {
        let side = steps + 1;
        let start = (counting(device, &[side, side]) - 1.0).abs().eval()?;
        let result = (0..steps).fold(start.clone() / start, |x, _| {
            x.slice(s![1.., 1..]) + x.slice(s![..-1, 1..]) + x.slice(s![1.., ..-1])
                - x.slice(s![..-1, ..-1])
        });
        let (report, cost) = cost(device, || result.explain_nan())?;
        assert_origin(
            &report.unwrap().nan,
            "div",
            Cause::Operation,
            &[0, 1],
            &[0., 0.],
        );
        Result::<_>::Ok(cost.launches)
    };
    let (short, long) = (diagnose(16)?, diagnose(64)?);
    assert!(long <= 8 * short, "{short} and {long} launches");
    Ok(())
}
