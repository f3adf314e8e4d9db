//! `assign`, `update` and `scatter_add`.

use evenkeel::{Array, Device, Expr, Result, keep, s};

use crate::harness::{assert_fails, assert_values, boundary_sizes, cost, counting, vector};
use crate::model::{Cut, Dtype, Fill, Op, Rng, check};

on_each_device!(
    assign_broadcasts_into_any_slice,
    assigning_to_an_empty_slice_changes_nothing,
    clones_and_pending_expressions_keep_the_old_values,
    an_overlapping_shift_reads_the_old_values,
    update_reads_the_old_values_through_any_view,
    an_evaluated_view_is_a_value_of_its_own,
    a_failed_assignment_leaves_the_target_whole,
    scatter_add_works_on_every_number_type,
    scatter_add_combines_equal_indices_at_every_size,
    scatter_add_works_along_every_axis,
    scatter_add_rounds_once_and_keeps_subnormals,
    scatter_add_reads_the_old_values,
    a_bad_scatter_index_changes_nothing,
);
on_each_device!(alone: a_small_write_does_not_copy_a_large_target);

fn assign_broadcasts_into_any_slice(device: &Device) {
    let mut rng = Rng::new(1);
    let slices = [
        vec![],
        vec![Cut::At(-1)],
        vec![Cut::WHOLE, Cut::At(2)],
        vec![Cut::At(1), Cut::At(2)],
        vec![Cut::every(-2), Cut::Range(Some(30), Some(1), -3)],
        vec![Cut::span(2, 0)],
    ];
    for dtype in [Dtype::Bool, Dtype::F32] {
        let x = rng.input(dtype, Fill::Smooth, &[6, 35]);
        for cuts in &slices {
            let shape = x.slice(cuts).shape.clone();
            for dropped in 0..=shape.len() {
                let value = rng.input(dtype, Fill::Special, &shape[dropped..]);
                check(device, &x.with(Op::Assign(cuts.clone()), &[&value]));
            }
        }
    }
}

fn assigning_to_an_empty_slice_changes_nothing(device: &Device) -> Result<()> {
    let mut x = counting(device, &[1]);
    x.assign(s![..0], &x + 1.0)?;
    assert_values(&x, &[0.0]);
    Ok(())
}

fn clones_and_pending_expressions_keep_the_old_values(device: &Device) -> Result<()> {
    type Change = fn(&mut Array<f32>) -> Result<()>;
    let changes: [Change; 4] = [
        |x| x.assign(s![1], 9.0),
        |x| x.update(|old| old * 9.0),
        |x| x.scatter_add(0, vector(x.device(), &[1]), 8.0),
        |x| x.copy_from_slice(&[0.0, 9.0]),
    ];
    for change in changes {
        let mut x = counting(device, &[2]);
        let clone = x.clone();
        change(&mut x)?;
        assert_values(&x, &[0.0, 9.0]);
        assert_values(&clone, &[0.0, 1.0]);

        let mut x = counting(device, &[2]);
        let pending = &x + 1.0;
        change(&mut x)?;
        assert_values(&pending, &[1.0, 2.0]);

        // The expression being assigned is itself still held.
        let mut x = counting(device, &[2]);
        let doubled = &x * 2.0;
        x.assign(s![..], &doubled)?;
        assert_values(&doubled, &[0.0, 2.0]);
    }
    Ok(())
}

fn an_overlapping_shift_reads_the_old_values(device: &Device) -> Result<()> {
    for len in [2, 40, 70_000] {
        let mut x = counting(device, &[len]);
        let old = x.to_vec()?;
        x.assign(s![1..], x.slice(s![..-1]))?;
        assert_eq!(x.to_vec()?, [&old[..1], &old[..len - 1]].concat());

        let mut x = counting(device, &[len]);
        x.assign(s![..-1], x.slice(s![1..]))?;
        assert_eq!(x.to_vec()?, [&old[1..], &old[len - 1..]].concat());
    }
    Ok(())
}

fn update_reads_the_old_values_through_any_view(device: &Device) -> Result<()> {
    const SIDE: usize = 130;
    type Change = fn(&Expr<f32>) -> Expr<f32>;
    type Expected = fn(usize, usize) -> usize;
    let cases: [(Change, Expected); 6] = [
        (|x| x + x, |i, j| 2 * (SIDE * i + j)),
        (|x| x.transpose(), |i, j| SIDE * j + i),
        (|x| x.slice(s![..;-1]), |i, j| SIDE * (SIDE - 1 - i) + j),
        (|x| x + x.slice(s![1]), |i, j| SIDE * (i + 1) + 2 * j),
        (|x| x.max(keep(1)) - x, |_, j| SIDE - 1 - j),
        (
            |x| x.take(0, x.slice(s![0, ..;-1]).cast::<i32>()),
            |i, j| SIDE * (SIDE - 1 - i) + j,
        ),
    ];
    for (change, element) in cases {
        let mut x = counting(device, &[SIDE, SIDE]);
        x.update(change)?;
        let expected: Vec<_> = (0..SIDE * SIDE)
            .map(|at| element(at / SIDE, at % SIDE) as f32)
            .collect();
        assert_eq!(x.to_vec()?, expected);
    }
    Ok(())
}

fn an_evaluated_view_is_a_value_of_its_own(device: &Device) -> Result<()> {
    let x = counting(device, &[2]);
    let mut stretched = x.broadcast_to([2, 2]).eval()?;
    stretched.assign(s![0, 0], 9.0)?;
    assert_values(&stretched, &[9.0, 1.0, 0.0, 1.0]);
    let mut reshaped = x.reshape([2, 1]).eval()?;
    reshaped.assign(s![1], 7.0)?;
    assert_values(&reshaped, &[0.0, 7.0]);
    assert_values(&x, &[0.0, 1.0]);
    Ok(())
}

fn a_failed_assignment_leaves_the_target_whole(device: &Device) {
    let (mut x, other) = (counting(device, &[3]), counting(device, &[4]) + 5.0);
    let bad_gather = || other.take(0, vector(device, &[0, 1, 8]));
    assert_fails(
        x.assign(s![..], &other),
        &["assign at ", file!(), "[3]", "[4]"],
    );
    assert_fails(x.assign(s![3], 1.0), &["assign at ", "3"]);
    assert_fails(x.assign(s![..], bad_gather()), &["index 8 "]);
    assert_fails(
        x.assign(s![1..], bad_gather().slice(s![1..])),
        &["index 8 "],
    );
    assert_fails(x.update(|old| old + bad_gather()), &["index 8 "]);
    assert_fails(x.update(|old| old.broadcast_to([2, 3])), &["[2, 3]", "[3]"]);
    assert_fails(
        x.scatter_add(0, vector(device, &[0, 1, 2]), bad_gather()),
        &["index 8 "],
    );
    assert_values(&x, &[0.0, 1.0, 2.0]);
}

fn check_scatter(device: &Device, dtype: Dtype, shape: &[usize], axis: usize, count: usize) {
    let mut rng = Rng::new(count as u64);
    let mut full = shape.to_vec();
    full[axis] = count;
    let index = Dtype::INTEGERS[shape.len() % 4];
    let indices = rng.integers(index, 0, shape[axis] as isize - 1, &[count]);
    let (target, values) = (
        rng.input(dtype, Fill::Smooth, shape),
        rng.input(dtype, Fill::Sprinkled, &full),
    );
    check(
        device,
        &target.with(Op::ScatterAdd(axis as isize), &[&indices, &values]),
    );
}

fn scatter_add_works_on_every_number_type(device: &Device) {
    for dtype in Dtype::FLOATS.into_iter().chain(Dtype::INTEGERS) {
        check_scatter(device, dtype, &[7], 0, 600);
        check_scatter(device, dtype, &[5001], 0, 90);
        // Several blocks of a GPU share these, in shared memory and then without it.
        check_scatter(device, dtype, &[1100], 0, 9000);
        check_scatter(device, dtype, &[6500], 0, 3000);
    }
}

fn scatter_add_combines_equal_indices_at_every_size(device: &Device) {
    for count in boundary_sizes() {
        for bins in [1, 3, 1000, 6144] {
            check_scatter(device, Dtype::I32, &[bins], 0, count);
            check_scatter(device, Dtype::F32, &[bins], 0, count);
        }
    }
}

fn scatter_add_works_along_every_axis(device: &Device) {
    for shape in [&[9, 33][..], &[3, 4, 5], &[300, 2], &[70, 90]] {
        for axis in 0..shape.len() {
            check_scatter(device, Dtype::F32, shape, axis, 21);
        }
    }
    check_scatter(device, Dtype::F32, &[4, 0], 0, 3);
}

fn scatter_add_rounds_once_and_keeps_subnormals(device: &Device) -> Result<()> {
    let tiny = f32::from_bits(1);
    let mut x = vector(device, &[16_777_216.0, tiny, -0.0]);
    let indices = vector(device, &[0, 1].repeat(500));
    x.scatter_add(0, indices, vector(device, &[0.5, tiny].repeat(500)))?;
    assert_values(&x, &[16_777_466.0, f32::from_bits(501), -0.0]);
    Ok(())
}

fn scatter_add_reads_the_old_values(device: &Device) -> Result<()> {
    let mut x = vector(
        device,
        &(0..3000).map(|at| (at + 1) % 3000).collect::<Vec<i32>>(),
    );
    // Each element is added to the next, which it also names.
    x.scatter_add(0, x.clone(), x.clone())?;
    assert_values(
        &x,
        &(0..3000).map(|at| (at + 1) % 3000 + at).collect::<Vec<_>>(),
    );
    Ok(())
}

fn a_bad_scatter_index_changes_nothing(device: &Device) -> Result<()> {
    for bad in [3i64, -1, 1 << 32] {
        let mut indices = vec![1; 5000];
        indices[4999] = bad;
        let (indices, named) = (vector(device, &indices), format!("index {bad} "));
        let (mut floats, mut counts) = (counting(device, &[3]), vector(device, &[0, 1, 2]));
        assert_fails(
            floats.scatter_add(0, &indices, 1.0),
            &["scatter_add at ", file!(), &named],
        );
        assert_fails(counts.scatter_add(0, &indices, 1), &[&named]);
        assert_fails(
            counting(device, &[3, 0]).scatter_add(0, &indices, 1.0),
            &[&named],
        );
        assert_values(&floats, &[0.0, 1.0, 2.0]);
        assert_values(&counts, &[0, 1, 2]);
    }
    Ok(())
}

fn a_small_write_does_not_copy_a_large_target(device: &Device) -> Result<()> {
    let mut x = Array::<f32>::zeros(device, [1000, 1000])?;
    let (indices, row) = (vector(device, &[5, 7, 5]), counting(device, &[1000]));
    let small = x.len() / 10;
    let (_, plain) = cost(device, || x.assign(s![3], &row))?;
    let (_, reading) = cost(device, || {
        x.assign(s![4], x.slice(s![3]) + x.slice(s![4]) + 1.0)
    })?;
    let (_, scatter) = cost(device, || x.scatter_add(0, &indices, &row))?;
    let (_, reading_scatter) = cost(device, || x.scatter_add(0, &indices, x.slice(s![3])))?;
    for cost in [plain, reading, scatter, reading_scatter] {
        assert!(cost.bytes < small, "{cost:?}");
    }
    assert_values(
        &x.slice(s![2..9, 10]),
        &[0.0, 10.0, 11.0, 40.0, 0.0, 20.0, 0.0],
    );
    Ok(())
}
