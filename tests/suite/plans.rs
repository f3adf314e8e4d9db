//! Expressions that look alike must not be given one another's plans.

use evenkeel::{Array, Device, Expr, Result, concat, s};

use crate::harness::{assert_values, counting, vector};

on_each_device!(
    one_array_twice_is_not_two_arrays,
    a_shared_node_is_not_its_lookalike,
    views_of_one_shape_keep_their_strides,
    long_and_many_axes_keep_their_sizes,
    depth_and_breadth_change_no_result,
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

/// On each side of the sizes and ranks that fit in one word.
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
