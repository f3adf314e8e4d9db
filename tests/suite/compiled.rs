//! Compiled functions and printed plans.

use evenkeel::{Array, Device, Error, Expr, Result, compile, concat, eval, keep, normal, s};

use crate::harness::{array, assert_fails, assert_values, cost, counting, vector};

on_each_device!(
    a_call_takes_new_arrays_and_scalars,
    a_call_has_the_bits_of_eval,
    results_may_be_arguments_or_captured_arrays,
    another_shape_or_device_is_an_error,
    a_target_that_is_still_read_keeps_its_old_values_for_the_reader,
    a_bad_index_is_named_and_leaves_the_target_whole,
    iterating_matches_a_plain_loop,
    iterating_needs_results_like_the_arguments,
    a_bad_index_in_a_late_iteration_is_named,
    an_argument_has_no_values_outside_its_function,
    threads_share_a_compiled_function,
    a_plan_names_each_temporary_and_its_reason,
);
on_each_device!(alone: calling_into_a_target_allocates_nothing, a_plan_has_a_line_for_each_launch);

fn a_call_takes_new_arrays_and_scalars(device: &Device) -> Result<()> {
    let (a, b) = (vector(device, &[1, 2, 3]), vector(device, &[10, 20, 30]));
    // One array given twice must not make the two arguments one.
    let f = compile((&a, &a, 0), |(x, y, k)| {
        x.slice(s![1..]) * &k - y.slice(s![..2]) + &k + 100
    })?;
    assert_values(&*f.call((&a, &b, 2))?, &[96, 88]);
    assert_values(&*f.call((&b, &a, -1))?, &[78, 67]);
    assert_values(&*f.call((b.clone(), &b, 0))?, &[90, 80]);
    let empty = vector::<i32>(device, &[]);
    assert_values(&*compile(&empty, |x| x.sum(..))?.call(&empty)?, &[0]);
    assert_values(&*compile(0.0f64, |x| x.sqrt())?.call(9.0)?, &[3.0]);
    Ok(())
}

fn a_call_has_the_bits_of_eval(device: &Device) -> Result<()> {
    let both = |x: &Expr<f32>| {
        (
            (x - x.mean(keep(0))).softmax(1).var(0, 1),
            x.transpose().argmax(1),
        )
    };
    let [x, y] = [1, 2].map(|seed| normal::<f32>(device, seed, [70, 45]).eval());
    let (spread, best) = compile(&x?, |x| both(&x))?.call(y.as_ref().map_err(Error::clone)?)?;
    let expected = eval(both(&*y?))?;
    assert_values(&spread, &expected.0.to_vec()?);
    assert_values(&best, &expected.1.to_vec()?);
    Ok(())
}

fn results_may_be_arguments_or_captured_arrays(device: &Device) -> Result<()> {
    let (x, mut captured) = (vector(device, &[1, 2]), vector(device, &[5, 6]));
    let f = compile(&x, |x| {
        vec![x.clone(), (&captured).into(), &x + &captured, x]
    })?;
    captured.assign(s![..], 0)?;
    let results = f.call(&vector(device, &[3, 4]))?;
    for (result, expected) in results.iter().zip([[3, 4], [5, 6], [8, 10], [3, 4]]) {
        assert_values(result, &expected);
    }
    assert_fails(
        f.call_into(&x, &mut results[..3].to_vec()),
        &["target 3 is not an array"],
    );
    Ok(())
}

fn another_shape_or_device_is_an_error(device: &Device) -> Result<()> {
    let x = counting(device, &[2, 3]);
    let f = compile((&x, 0f32), |(x, k)| x.sum(0) * k)?;
    let facts = [
        "call at tests/suite/compiled.rs",
        "argument 0",
        "[3, 2]",
        "[2, 3]",
    ];
    assert_fails(f.call((&counting(device, &[3, 2]), 1.0)), &facts);
    assert_fails(
        f.call_into((&x, 1.0), &mut counting(device, &[2])),
        &["target 0", "[2]", "[3]"],
    );
    if device.is_cuda() {
        assert_fails(
            f.call((&x.to_device(&Device::cpu())?, 1.0)),
            &["cpu", "cuda"],
        );
    }
    assert_fails(
        compile(&x, |x| &x + x.transpose()),
        &["cannot broadcast [2, 3] with [3, 2]"],
    );
    Ok(())
}

fn a_target_that_is_still_read_keeps_its_old_values_for_the_reader(device: &Device) -> Result<()> {
    let mut x = vector(device, &[1, 2, 3]);
    let reversed = compile(&x, |x| x.slice(s![..;-1]))?;
    let (old, sum) = (x.clone(), &x + 1);
    reversed.call_into(&old, &mut x)?;
    assert_values(&x, &[3, 2, 1]);
    assert_values(&old, &[1, 2, 3]);
    assert_values(&sum, &[2, 3, 4]);
    Ok(())
}

fn calling_into_a_target_allocates_nothing(device: &Device) -> Result<()> {
    let x = array(device, &[1f32, 2., 3., 4., 5., 9.], &[3, 2]);
    let f = compile((&x, 0f32), |(x, k)| {
        let twice = concat([&x, &(&x * k)], 0);
        (twice.sum(0), (&twice - twice.max(..)).min(..))
    })?;
    let mut targets = f.call((&x, 0.0))?;
    f.call_into((&x, 1.0), &mut targets)?;
    let ((), cost) = cost(device, || f.call_into((&x, 2.0), &mut targets))?;
    assert_eq!(
        (cost.bytes, cost.launches as usize),
        (0, f.plan().launches())
    );
    assert_values(&targets.0, &[27., 45.]);
    assert_values(&targets.1, &[-17.]);
    drop((f, x, targets));
    assert_eq!(device.stats().bytes_held, 0);
    Ok(())
}

fn a_bad_index_is_named_and_leaves_the_target_whole(device: &Device) -> Result<()> {
    let (table, mut target) = (vector(device, &[10, 20, 30]), vector(device, &[7, 7]));
    let picks = vector(device, &[0, 1]);
    let f = compile((&picks, 0), |(picks, shift)| table.take(0, picks + shift))?;
    assert_fails(
        f.call_into((&picks, 2), &mut target),
        &["take at", "index 3"],
    );
    assert_values(&target, &[7, 7]);
    f.call_into((&picks, 1), &mut target)?;
    assert_values(&target, &[20, 30]);
    Ok(())
}

fn iterating_matches_a_plain_loop(device: &Device) -> Result<()> {
    let (a, b) = (vector(device, &[0i64, 2]), vector(device, &[1i64, 1]));
    let weights = vector(device, &[1i64, 3]);
    let step = compile((&a, &b, &weights, 0i64), |(a, b, weights, k)| {
        let sum = concat([&a, &b], 0).sum(..);
        (b.clone(), a + b * weights + sum * k)
    })?;
    let mut expected = ([0i64, 2], [1i64, 1]);
    for times in 0..40 {
        let last = step.iterate(times, (&a, &b, &weights, -1i64))?;
        assert_values(&last.0, &expected.0);
        assert_values(&last.1, &expected.1);
        let (a, b) = expected;
        let sum = a[0] + a[1] + b[0] + b[1];
        expected = (b, [a[0] + b[0] - sum, a[1] + 3 * b[1] - sum]);
    }
    assert_values(&a, &[0, 2]);
    Ok(())
}

fn iterating_needs_results_like_the_arguments(device: &Device) -> Result<()> {
    let x = counting(device, &[4]);
    assert_fails(
        compile(&x, |x| x.sum(..))?.iterate(0, &x),
        &["iterate at", "f32[4]", "f32[]"],
    );
    assert_fails(
        compile(&x, |x| x.cast::<u8>())?.iterate(2, &x),
        &["f32[4]", "u8[4]"],
    );
    let two = compile((&x, 0f32), |(x, k)| (x, k + 1.0))?;
    assert_fails(two.iterate(2, (&x, 0.0)), &["argument 1 is not an array"]);
    Ok(())
}

fn a_bad_index_in_a_late_iteration_is_named(device: &Device) -> Result<()> {
    let (next, at) = (
        vector(device, &(1..=20).collect::<Vec<i32>>()),
        vector(device, &[0, 3]),
    );
    let step = compile(&at, |at| next.take(0, at))?;
    assert_values(&*step.iterate(17, &at)?, &[17, 20]);
    assert_fails(step.iterate(30, &at), &["take at", "index 20"]);
    Ok(())
}

fn an_argument_has_no_values_outside_its_function(device: &Device) -> Result<()> {
    let (x, mut escaped) = (counting(device, &[2]), Vec::new());
    compile((&x, 0f32), |(x, k)| {
        escaped.extend([x.clone(), k]);
        x
    })?;
    for argument in escaped {
        assert_fails((&argument + 1.0).eval(), &["placeholder"]);
        assert_fails(compile(&x, |x| x + argument), &["placeholder"]);
    }
    Ok(())
}

fn threads_share_a_compiled_function(device: &Device) -> Result<()> {
    let x = vector(device, &[1, 2, 3]);
    let f = compile((&x, 0), |(x, k)| concat([&x * k, x], 0).max(..))?;
    std::thread::scope(|scope| {
        for k in 1..4 {
            let (f, x) = (&f, &x);
            scope.spawn(move || {
                let mut target = Array::zeros(device, [0; 0]).unwrap();
                for _ in 0..50 {
                    f.call_into((x, k), &mut target).unwrap();
                    assert_values(&target, &[3 * k]);
                }
            });
        }
    });
    Ok(())
}

fn a_plan_has_a_line_for_each_launch(device: &Device) -> Result<()> {
    let x = counting(device, &[100, 64]);
    for expr in [
        Expr::from(&x),
        x.softmax(1),
        x.softmax(0),
        concat([&x, &x], 1).sum(0),
        x.exp().take(0, vector(device, &[3, 1])).slice(s![0]),
    ] {
        let (plan, planning) = cost(device, || expr.plan())?;
        assert_eq!((planning.launches, planning.bytes), (0, 0));
        let (_, cost) = cost(device, || expr.eval())?;
        assert_eq!(
            plan.to_string().lines().count() as u64,
            cost.launches,
            "{plan}"
        );
    }
    Ok(())
}

fn a_plan_names_each_temporary_and_its_reason(device: &Device) -> Result<()> {
    let x = counting(device, &[100, 64]);
    let (mean, line) = (x.mean(0), line!());
    let plan = (&x - mean).abs().max(..).plan()?.to_string();
    let lines: Vec<&str> = plan.lines().collect();
    let temporary = format!("a temporary of 256 bytes: mean at tests/suite/compiled.rs:{line}:");
    assert!(
        lines[0].starts_with("1. mean: reads f32[100, 64]; writes t1 f32[64]"),
        "{plan}"
    );
    assert!(
        lines[0].contains(&temporary) && lines[0].contains("reduction"),
        "{plan}"
    );
    assert_eq!(
        lines[1],
        "2. sub, abs, max: reads f32[100, 64], t1 f32[64]; writes f32[]"
    );

    let source = Expr::<f32>::placeholder([9, 2]).exp();
    let plan = source
        .take_or(0, Expr::<i32>::placeholder([3]), 0.0)
        .plan()?
        .to_string();
    assert!(
        plan.contains("72 bytes: exp at") && plan.contains("source of a gather"),
        "{plan}"
    );
    assert_fails((&x + x.transpose()).plan(), &["cannot broadcast"]);
    Ok(())
}
