//! `take`, `take_or` and `take_along_axis`.

use evenkeel::{Array, Device, Result, s, where_};

use crate::harness::{array, assert_fails, assert_values, boundary_sizes, counting, vector};
use crate::model::{Dtype, Fill, Op, Reduce, Rng, Term, check, special_values};

on_each_device!(
    every_type_is_gathered_by_every_index_type,
    indices_of_any_rank_replace_the_axis,
    gathers_cover_their_tails,
    take_or_fills_for_any_index_outside,
    take_along_axis_broadcasts_the_other_axes,
    gathers_nest_and_feed_reductions,
    a_bad_index_is_named,
    a_bad_index_is_an_error_even_if_unused,
    an_index_error_does_not_outlive_its_call,
);

fn every_type_is_gathered_by_every_index_type(device: &Device) {
    let mut rng = Rng::new(1);
    for (dtype, index) in Dtype::ALL
        .into_iter()
        .zip(Dtype::INTEGERS.into_iter().cycle())
    {
        let x = rng.input(dtype, Fill::Special, &[256]);
        check(
            device,
            &x.with(Op::Take(0), &[&rng.integers(index, 0, 255, &[700])]),
        );
    }
}

fn indices_of_any_rank_replace_the_axis(device: &Device) {
    let mut rng = Rng::new(2);
    let x = rng.input(Dtype::F32, Fill::Smooth, &[4, 5, 6]);
    for axis in [0, 1, -1] {
        for shape in [&[][..], &[0], &[7], &[2, 3], &[2, 1, 3]] {
            check(
                device,
                &x.with(Op::Take(axis), &[&rng.integers(Dtype::I64, 0, 3, shape)]),
            );
        }
    }
}

fn gathers_cover_their_tails(device: &Device) {
    let mut rng = Rng::new(3);
    for size in boundary_sizes() {
        let [flat, rows] =
            [&[50][..], &[5, size]].map(|shape| rng.input(Dtype::F32, Fill::Smooth, shape));
        check(
            device,
            &flat.with(Op::Take(0), &[&rng.integers(Dtype::I32, 0, 49, &[size])]),
        );
        check(
            device,
            &rows.with(Op::Take(0), &[&rng.integers(Dtype::I32, 0, 4, &[3])]),
        );
    }
}

fn take_or_fills_for_any_index_outside(device: &Device) {
    for index in Dtype::INTEGERS {
        let mut values = special_values(index);
        values.push(index.of(4294967297.0));
        let len = values.len();
        let indices = Term::input(index, values, &[len]);
        for rows in [0, 7] {
            let x = Rng::new(4).input(Dtype::F32, Fill::Smooth, &[rows, 3]);
            check(
                device,
                &x.with(Op::TakeOr(0, Dtype::F32.of(-9.0)), &[&indices]),
            );
        }
    }
}

fn take_along_axis_broadcasts_the_other_axes(device: &Device) {
    let mut rng = Rng::new(5);
    let x = rng.input(Dtype::F32, Fill::Smooth, &[4, 1, 6]);
    for (axis, shape) in [
        (0, [9, 1, 6]),
        (0, [1, 3, 1]),
        (2, [4, 1, 1]),
        (-1, [1, 2, 9]),
    ] {
        check(
            device,
            &x.with(
                Op::TakeAlongAxis(axis),
                &[&rng.integers(Dtype::U32, 0, 3, &shape)],
            ),
        );
    }
    check(
        device,
        &x.with(
            Op::TakeAlongAxis(2),
            &[&x.reduce_keeping(Reduce::Argmax, &[2])],
        ),
    );
}

fn gathers_nest_and_feed_reductions(device: &Device) {
    let mut rng = Rng::new(6);
    let table = rng
        .input(Dtype::F32, Fill::Smooth, &[33, 40])
        .then(Op::Transpose);
    let paths = rng.integers(Dtype::I32, 0, 39, &[20, 5]);
    let nodes = paths.with(Op::Take(0), &[&rng.integers(Dtype::U8, 0, 19, &[70])]);
    let gathered = table.with(Op::Take(0), &[&nodes]);
    for axes in [&[0][..], &[1], &[2], &[0, 1, 2]] {
        check(device, &gathered.reduce(Reduce::Sum, axes));
    }
}

fn a_bad_index_is_named(device: &Device) {
    let x = counting(device, &[5]);
    for bad in [5, -1, 1 << 32, i64::MIN, i64::MAX] {
        let mut indices = vec![0; 3000];
        indices[2777] = bad;
        let (indices, named) = (vector(device, &indices), format!("index {bad} "));
        assert_fails(x.take(0, &indices).eval(), &["take at ", file!(), &named]);
        assert_fails(
            x.take_along_axis(0, &indices).eval(),
            &["take_along_axis at ", &named],
        );
    }
    assert_fails(
        x.take(0, vector(device, &[u32::MAX])).eval(),
        &["index 4294967295 "],
    );
    assert_fails(
        counting(device, &[0]).take(0, vector(device, &[0])).eval(),
        &["index 0 "],
    );
}

fn a_bad_index_is_an_error_even_if_unused(device: &Device) -> Result<()> {
    let indices = vector(device, &[1, 77, 2]);
    let taken = counting(device, &[5]).take(0, &indices);
    let named = ["index 77 "];
    assert_fails(where_(indices.less(5), &taken, 0.0).eval(), &named);
    assert_fails(taken.slice(s![..;2]).eval(), &named);
    assert_fails(taken.slice(s![..0]).eval(), &named);
    let nowhere = vector::<i32>(device, &[]);
    assert_fails(
        counting(device, &[3, 2]).scatter_add(1, nowhere, taken.reshape([3, 1])),
        &named,
    );
    assert_fails(taken.slice(s![0]).sum(..).item(), &named);
    assert_fails(taken.take(0, vector(device, &[0])).eval(), &named);
    assert_fails(
        (&taken + Array::zeros(device, [0, 1])?).sum(..).eval(),
        &named,
    );
    assert_fails(
        array::<f32>(device, &[], &[5, 0]).take(0, &indices).eval(),
        &named,
    );
    Ok(())
}

fn an_index_error_does_not_outlive_its_call(device: &Device) {
    let x = counting(device, &[5]);
    assert_fails(x.take(0, vector(device, &[9, 0])).eval(), &["index 9 "]);
    assert_values(&x.take(0, vector(device, &[4, 0])), &[4.0, 0.0]);
    assert_fails(x.take(0, vector(device, &[0, 6])).eval(), &["index 6 "]);
}
