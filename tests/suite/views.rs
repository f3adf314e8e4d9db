//! Views, alone and stacked, on arrays and on unevaluated expressions.

use evenkeel::{Device, Expr, Result, concat, s};

use crate::harness::{assert_values, counting, vector};
use crate::model::{Cut, Dtype, Fill, Map, Op, Reduce, Rng, Term, check};

on_each_device!(
    slices_follow_numpy_for_every_bound_and_step,
    the_slice_macro_takes_every_spelling,
    reshape_takes_every_spelling,
    repeat_repeats_each_element,
    every_pair_of_views_stacks,
    views_apply_to_unevaluated_expressions,
    a_reduction_may_be_reshaped_against_its_grain,
    concat_joins_uneven_and_empty_parts,
    concat_takes_many_parts,
    rank_0_and_size_0_pass_through_every_view,
);

fn slices_follow_numpy_for_every_bound_and_step(device: &Device) {
    let x = Rng::new(1).input(Dtype::I32, Fill::Smooth, &[4]);
    let bounds = || (-6..=6).map(Some).chain([None]);
    for step in [1, 2, 5, -1, -3] {
        for (start, stop) in bounds().flat_map(|start| bounds().map(move |stop| (start, stop))) {
            check(device, &x.slice(&[Cut::Range(start, stop, step)]));
        }
    }
    for at in -4..4 {
        check(device, &x.slice(&[Cut::At(at)]));
    }
}

fn the_slice_macro_takes_every_spelling(device: &Device) -> Result<()> {
    let x = counting(device, &[7]);
    let (two, minus_two) = (2usize, -2isize);
    assert_values(&x.slice(s![5..]), &[5.0, 6.0]);
    assert_values(&x.slice(s![..two]), &[0.0, 1.0]);
    assert_values(&x.slice(s![minus_two..]), &[5.0, 6.0]);
    assert_values(&x.slice(s![1..-4]), &[1.0, 2.0]);
    assert_values(&x.slice(s![..;3]), &[0.0, 3.0, 6.0]);
    assert_values(&x.slice(s![5..1;-1]), &[5.0, 4.0, 3.0, 2.0]);
    assert_values(&x.slice(s![6..100]), &[6.0]);
    assert_values(&x.slice(s![6..usize::MAX]), &[6.0]);
    assert_values(&x.slice(s![..;isize::MAX]), &[0.0]);
    assert_values(&x.slice(s![..;isize::MIN]), &[6.0]);

    let cube = counting(device, &[2, 3, 2]);
    assert_eq!(cube.slice(s![1]).eval()?.shape(), [3, 2]);
    assert_values(&cube.slice(s![1.., ..;2, -1]), &[7.0, 11.0]);
    Ok(())
}

fn reshape_takes_every_spelling(device: &Device) -> Result<()> {
    let (x, like) = (counting(device, &[2, 3]), counting(device, &[6, 1]));
    let n = x.len();
    let spellings = [
        x.reshape([n, 1]),
        x.reshape([-1, 1]),
        x.reshape([6, -1]),
        x.reshape(like.shape()),
    ];
    for column in spellings {
        assert_eq!(*column.infer_shape()?, [6, 1]);
        assert_values(&column, &like.to_vec()?);
    }
    assert_values(
        &x.transpose().reshape([-1]),
        &[0.0, 3.0, 1.0, 4.0, 2.0, 5.0],
    );
    Ok(())
}

fn repeat_repeats_each_element(device: &Device) {
    let x = counting(device, &[2, 2]);
    assert_values(&x.repeat(2, 0), &[0.0, 1.0, 0.0, 1.0, 2.0, 3.0, 2.0, 3.0]);
    assert_values(&x.repeat(2, -1), &[0.0, 0.0, 1.0, 1.0, 2.0, 2.0, 3.0, 3.0]);
    assert_values(&x.repeat(0, 1), &[]);
}

/// One view of each kind that applies to `x`, whose rank is at least 2.
fn views_of(x: &Term) -> Vec<Term> {
    let rotated = (1..x.rank()).chain([0]).collect();
    let views = [
        Op::Transpose,
        Op::Permute(rotated),
        Op::Reshape(vec![x.size() / x.shape[0], x.shape[0]]),
        Op::ExpandDims(1),
        Op::Slice(vec![Cut::every(-1), Cut::Range(Some(-3), None, 2)]),
        Op::BroadcastTo([&[2], &x.shape[..]].concat()),
        Op::Repeat { times: 3, axis: 1 },
    ];
    views.into_iter().map(|view| x.then(view)).collect()
}

fn every_pair_of_views_stacks(device: &Device) {
    for first in views_of(&Rng::new(2).input(Dtype::I32, Fill::Smooth, &[4, 6, 5])) {
        views_of(&first)
            .iter()
            .for_each(|second| check(device, second));
    }
}

fn views_apply_to_unevaluated_expressions(device: &Device) {
    let mut rng = Rng::new(3);
    let [a, b] = [[4, 1, 5], [1, 6, 5]].map(|shape| rng.input(Dtype::I32, Fill::Smooth, &shape));
    let difference = a.map(Map::Sub, &[&b]);
    let counted = Term::source(Op::Arange, Dtype::I32, &[24]).then(Op::Reshape(vec![4, 6]));
    for x in [difference.reduce(Reduce::Max, &[2]), difference, counted] {
        views_of(&x).iter().for_each(|view| check(device, view));
    }
}

fn a_reduction_may_be_reshaped_against_its_grain(device: &Device) {
    // No one iteration space serves both the reduction's [35, 3] and the broadcast's [15, 7].
    let mut rng = Rng::new(5);
    let sums = rng
        .input(Dtype::I64, Fill::Smooth, &[35, 2, 3])
        .reduce(Reduce::Sum, &[1]);
    let column = rng.input(Dtype::I64, Fill::Smooth, &[15, 1]);
    check(
        device,
        &sums
            .then(Op::Reshape(vec![15, 7]))
            .map(Map::Sub, &[&column]),
    );
}

fn concat_joins_uneven_and_empty_parts(device: &Device) {
    let mut rng = Rng::new(4);
    for dtype in [Dtype::Bool, Dtype::Bf16, Dtype::F32, Dtype::I64] {
        for axis in 0..3 {
            let [a, b, c] = [3, 0, 18].map(|len| {
                let mut shape = [2, 5, 7];
                shape[axis] = len;
                rng.input(dtype, Fill::Special, &shape)
            });
            check(
                device,
                &a.with(Op::Concat(axis as isize - 3), &[&b, &c, &a]),
            );
        }
    }
}

fn concat_takes_many_parts(device: &Device) -> Result<()> {
    let expected: Vec<i32> = (0..300).collect();
    let parts: Vec<_> = expected
        .iter()
        .map(|&value| vector(device, &[value]))
        .collect();
    assert_values(&concat(&parts, 0), &expected);
    assert_values(&concat([&parts[7]], 0), &[7]);
    Ok(())
}

fn rank_0_and_size_0_pass_through_every_view(device: &Device) -> Result<()> {
    let shape_of = |x: Expr<f32>| Ok::<_, evenkeel::Error>(x.eval()?.shape().to_vec());
    let lone = counting(device, &[]) + 2.0;
    assert_eq!(shape_of(lone.transpose())?, [0usize; 0]);
    assert_eq!(shape_of(lone.expand_dims(-1))?, [1]);
    assert_eq!(shape_of(lone.broadcast_to([3, 0]))?, [3, 0]);
    assert_values(&lone.reshape([-1, 1]).repeat(2, 0), &[2.0, 2.0]);

    let empty = counting(device, &[2, 0, 3]);
    assert_eq!(shape_of(empty.transpose())?, [3, 0, 2]);
    assert_eq!(shape_of(empty.reshape([5, -1]))?, [5, 0]);
    assert_eq!(shape_of(empty.slice(s![1, ..;-1]))?, [0, 3]);
    assert_eq!(shape_of(concat([&empty, &empty], 2))?, [2, 0, 6]);
    Ok(())
}
