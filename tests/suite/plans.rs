//! Expressions that look alike must not be given one another's plans.

use evenkeel::{Array, Device, Expr, Result, concat, keep, s};

use crate::harness::{assert_values, counting, vector};

on_each_device!(
    one_array_twice_is_not_two_arrays,
    a_shared_node_is_not_its_lookalike,
    views_of_one_shape_keep_their_strides,
    long_and_many_axes_keep_their_sizes,
    depth_and_breadth_change_no_result,
    a_plan_is_reused_only_at_sizes_that_it_suits,
);

fn one_array_twice_is_not_two_arrays(device: &Device) {
    let [a, b] = [[1, 2], [10, 30]].map(|values| vector(device, &values));
    for _ in 0..2 {
        assert_values(&(&a * &a - &b), &[-9, -26]);
        assert_values(&(&a * &b - &a), &[9, 58]);
        assert_values(&(&a * &b - &b), &[0, 30]);
        assert_values(&(&a * &a - &a), &[0, 2]);
    }
}

fn a_shared_node_is_not_its_lookalike(device: &Device) {
    let x = vector(device, &[1, 2]);
    let (p, q) = (&x + 1, &x + 100);
    for _ in 0..2 {
        assert_values(&(&p * &q - &p), &[200, 303]);
        assert_values(&(&p * &q - &q), &[101, 204]);
        assert_values(&(&p * &q - (&x + 7)), &[194, 297]);
    }
}

fn views_of_one_shape_keep_their_strides(device: &Device) {
    let x = counting(device, &[6]);
    for _ in 0..2 {
        for source in [Expr::from(&x), &x * 1.0] {
            assert_values(&(source.slice(s![..2]) + 1.0), &[1., 2.]);
            assert_values(&(source.slice(s![4..]) + 1.0), &[5., 6.]);
            assert_values(&(source.slice(s![..;3]) + 1.0), &[1., 4.]);
            assert_values(&(source.slice(s![..;-3]) + 1.0), &[6., 3.]);
        }
    }
}

fn long_and_many_axes_keep_their_sizes(device: &Device) -> Result<()> {
    let shapes: [&[usize]; 9] = [
        &[1, 32767],
        &[1, 32768],
        &[2, 0],
        &[0, 32769],
        &[1, 1],
        &[2, 1, 1, 3],
        &[2, 1, 1, 1, 3],
        &[3, 1, 1, 1, 2],
        &[1, 1, 1, 1, 2],
    ];
    for shape in shapes {
        let (ones, last) = (Array::full(device, 1, shape)?, shape[shape.len() - 1]);
        let rows = shape[..shape.len() - 1].iter().product();
        assert_values(&ones.sum(-1), &vec![last as i64; rows]);
    }
    let long = Array::full(device, 1, [1, 32768])?;
    assert!(
        (&long + Array::full(device, 1, [1, 32769])?)
            .eval()
            .is_err()
    );
    Ok(())
}

fn depth_and_breadth_change_no_result(device: &Device) {
    for count in [31, 33, 34, 64, 65, 66] {
        let arrays: Vec<_> = (0..count).map(|at| vector(device, &[at])).collect();
        let deep = (arrays.iter()).fold(Expr::from(0), |total, _| total + &arrays[1]);
        assert_values(&deep, &[count]);
        let doubled: Vec<_> = arrays.iter().map(|array| array * 2).collect();
        let broad = concat(doubled.iter().chain(&doubled), 0);
        let expected: Vec<_> = (0..2 * count).map(|at| at % count * 2).collect();
        assert_values(&broad, &expected);
    }
}

/// Sizes are drawn from a few, so that they are often 0, 1, equal or multiples of one another.
fn a_plan_is_reused_only_at_sizes_that_it_suits(device: &Device) -> Result<()> {
    const SIZES: [usize; 9] = [0, 1, 2, 3, 4, 6, 12, 33, 40];
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..if device.is_cuda() { 25 } else { 3000 } {
        let [rows, columns, skipped] = [(); 3].map(|()| SIZES[rng.usize(..SIZES.len())]);
        let (step, x) = (rng.usize(1..4), counting(device, &[rows, columns]));
        // Element `at` of the transpose, in row-major order.
        let transposed = |at: usize| (at % rows * columns + at / rows) as f32;

        let picked = (x.transpose() + 1.0)
            .reshape([rows * columns])
            .slice(s![skipped..;step]);
        let expected = (skipped..rows * columns)
            .step_by(step)
            .map(|at| transposed(at) + 1.0);
        assert_values(&picked, &expected.collect::<Vec<_>>());

        let regrouped = x.transpose().reshape([rows, columns]);
        let centred = (&regrouped - regrouped.sum(keep(1))).sum(0);
        let total = |row: usize| {
            (0..columns)
                .map(|at| transposed(row * columns + at))
                .sum::<f32>()
        };
        let column = |at: usize| {
            (0..rows).fold(0.0, |sum, row| {
                sum + f64::from(transposed(row * columns + at) - total(row))
            })
        };
        let expected: Vec<f32> = (0..columns).map(|at| column(at) as f32).collect();
        assert_values(&centred, &expected);

        let mean = x.cast::<i32>().mean(..);
        assert_values(
            &mean,
            &[if x.is_empty() {
                f64::NAN
            } else {
                (x.len() - 1) as f64 / 2.0
            }],
        );
    }
    Ok(())
}
