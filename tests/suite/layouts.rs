//! Every way of walking memory, at the sizes where a pack, warp, block or tile ends.

use evenkeel::{Device, Result, s};

use crate::harness::{boundary_sizes, vector};
use crate::model::{Cut, Dtype, Fill, Map, Op, Reduce, Rng, Term, check, check_together};

on_each_device!(
    contiguous_maps_cover_their_tails,
    maps_between_widths_cover_their_tails,
    misaligned_slices_load_the_right_elements,
    misaligned_targets_keep_their_neighbours,
    broadcast_operands_carry_across_rows,
    transposed_operands_cover_partial_tiles,
    strided_and_reversed_operands_step_correctly,
    rank_8_walks_every_axis,
    whole_reductions_count_each_element_once,
    row_reductions_count_each_element_once,
    column_reductions_count_each_element_once,
    skinny_reductions_keep_their_columns_apart,
    every_subset_of_axes_reduces,
    reductions_read_through_views,
    rows_are_mapped_by_their_own_reduction,
    work_split_among_threads_has_no_seams,
    results_beyond_the_cache_are_written_whole,
);

/// One type of each width.
const WIDTHS: [Dtype; 4] = [Dtype::U8, Dtype::F16, Dtype::F32, Dtype::I64];

/// Odd and even sides, below and above a pack, a warp and a block.
const MATRICES: [[usize; 2]; 14] = [
    [1, 1],
    [1, 37],
    [37, 1],
    [2, 2],
    [3, 5],
    [31, 33],
    [32, 32],
    [33, 31],
    [64, 48],
    [65, 129],
    [3, 1025],
    [1025, 3],
    [4, 1024],
    [257, 16],
];

fn input(dtype: Dtype, shape: &[usize]) -> Term {
    let seed = shape.iter().fold(7, |seed, &side| seed * 31 + side as u64);
    Rng::new(seed).input(dtype, Fill::Smooth, shape)
}

fn difference(a: &Term, b: &Term) -> Term {
    a.map(Map::Sub, &[b])
}

/// An exact sum, a rounded one, and a reduction that carries positions and meets ties.
fn check_reductions(device: &Device, shape: &[usize], axes: &[isize], view: impl Fn(Term) -> Term) {
    check(
        device,
        &view(input(Dtype::I32, shape)).reduce(Reduce::Sum, axes),
    );
    check(
        device,
        &view(input(Dtype::F32, shape)).reduce(Reduce::Sum, axes),
    );
    if !shape.contains(&0) {
        check(
            device,
            &view(input(Dtype::U8, shape)).reduce(Reduce::Argmax, axes),
        );
    }
}

fn contiguous_maps_cover_their_tails(device: &Device) {
    for dtype in WIDTHS {
        for size in boundary_sizes() {
            let other = Rng::new(1).input(dtype, Fill::Smooth, &[size]);
            check(device, &difference(&input(dtype, &[size]), &other));
        }
    }
}

fn maps_between_widths_cover_their_tails(device: &Device) {
    for size in boundary_sizes() {
        let (wide, narrow) = (input(Dtype::F64, &[size]), input(Dtype::U8, &[size]));
        let mask = wide.map(Map::Less, &[&Term::scalar(Dtype::F64, Dtype::F64.of(1.0))]);
        check_together(
            device,
            &[mask, difference(&wide, &narrow.then(Op::Cast(Dtype::F64)))],
        );
    }
}

fn misaligned_slices_load_the_right_elements(device: &Device) {
    for dtype in WIDTHS {
        let x = input(dtype, &[1100]);
        for offset in 0..=128 / dtype.bits() as usize {
            for len in [2, 16, 1059] {
                let part = x.slice(&[Cut::span(offset, len)]);
                check(device, &difference(&part, &x.slice(&[Cut::span(0, len)])));
                check(device, &part.reduce(Reduce::Sum, &[0]));
            }
            let rows = input(dtype, &[9, 51]).slice(&[Cut::WHOLE, Cut::span(offset, 32)]);
            check(device, &difference(&rows, &input(dtype, &[9, 32])));
            check(device, &rows.reduce(Reduce::Sum, &[1]));
        }
    }
}

fn misaligned_targets_keep_their_neighbours(device: &Device) {
    for dtype in WIDTHS {
        for offset in 0..=128 / dtype.bits() as usize {
            for len in [1, 16, 1059] {
                let assign = Op::Assign(vec![Cut::span(offset, len)]);
                check(
                    device,
                    &input(dtype, &[1100]).with(assign, &[&input(dtype, &[len])]),
                );
            }
            let assign = Op::Assign(vec![Cut::WHOLE, Cut::span(offset, 32)]);
            check(
                device,
                &input(dtype, &[9, 51]).with(assign, &[&input(dtype, &[9, 32])]),
            );
        }
    }
}

fn broadcast_operands_carry_across_rows(device: &Device) {
    for dtype in WIDTHS {
        for [rows, columns] in MATRICES {
            let (row, column) = (input(dtype, &[columns]), input(dtype, &[rows, 1]));
            let matrix = input(dtype, &[rows, columns]);
            for (a, b) in [(&matrix, &row), (&matrix, &column), (&column, &row)] {
                check(device, &difference(a, b));
            }
        }
    }
    for (n, width) in [(1, 2), (20, 2), (33, 2), (33, 3), (32, 4)] {
        let [a, b] = [[n, 1, width], [1, n, width]].map(|shape| input(Dtype::F32, &shape));
        check(device, &difference(&a, &b));
    }
}

fn transposed_operands_cover_partial_tiles(device: &Device) {
    for dtype in WIDTHS {
        for [rows, columns] in MATRICES {
            let transposed = input(dtype, &[columns, rows]).then(Op::Transpose);
            check(
                device,
                &difference(&input(dtype, &[rows, columns]), &transposed),
            );
        }
    }
    for order in [[0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        for shape in [[3, 33, 65], [34, 2, 40]] {
            let permuted = input(Dtype::F32, &shape).then(Op::Permute(order.to_vec()));
            check(
                device,
                &difference(&permuted, &input(Dtype::F32, &permuted.shape)),
            );
        }
    }
}

fn strided_and_reversed_operands_step_correctly(device: &Device) {
    for dtype in [Dtype::U8, Dtype::F32] {
        for steps in [[1, -1], [-1, 1], [-1, -1], [2, 1], [1, 2], [-3, 2]] {
            for shape in MATRICES {
                let view = input(dtype, &shape).slice(&steps.map(Cut::every));
                check(device, &difference(&view, &input(dtype, &view.shape)));
            }
        }
    }
}

fn rank_8_walks_every_axis(device: &Device) {
    let x = input(Dtype::I32, &[2, 3, 2, 3, 2, 3, 2, 3]);
    let sum = difference(
        &x.then(Op::Transpose),
        &input(Dtype::I32, &[3, 1, 3, 1, 3, 1, 3, 1]),
    );
    check(device, &sum);
    check(device, &sum.reduce(Reduce::Sum, &[0, 2, 4, 6]));
    check(device, &sum.reduce(Reduce::Argmin, &[1, 3, 5, 7]));
}

fn whole_reductions_count_each_element_once(device: &Device) {
    for size in boundary_sizes().into_iter().chain([65_535, 65_536, 65_537]) {
        check_reductions(device, &[size], &[0], |x| x);
        check(
            device,
            &input(Dtype::Bool, &[size]).reduce(Reduce::Sum, &[0]),
        );
    }
}

fn row_reductions_count_each_element_once(device: &Device) {
    let long = boundary_sizes().into_iter().map(|len| [3, len]);
    for shape in long.chain(MATRICES).chain([[2, 70_001], [0, 5], [700, 33]]) {
        check_reductions(device, &shape, &[1], |x| x);
    }
}

fn column_reductions_count_each_element_once(device: &Device) {
    let wide = boundary_sizes().into_iter().map(|len| [3, len]);
    let tall = boundary_sizes()
        .into_iter()
        .filter(|&len| len < 1100)
        .map(|len| [len, 33]);
    for shape in wide
        .chain(tall)
        .chain(MATRICES)
        .chain([[2049, 64], [300, 260]])
    {
        check_reductions(device, &shape, &[0], |x| x);
    }
}

fn skinny_reductions_keep_their_columns_apart(device: &Device) {
    for width in [2, 3, 4, 5, 7, 8, 17] {
        for rows in [1, 85, 256, 1365, 4097] {
            check_reductions(device, &[rows, width], &[0], |x| x);
            check_reductions(device, &[rows, width], &[1], |x| x);
        }
    }
}

fn every_subset_of_axes_reduces(device: &Device) {
    for shape in [[3, 4, 5, 2], [2, 33, 3, 40]] {
        for subset in 0..16 {
            let axes: Vec<_> = (0..4).filter(|axis| subset >> axis & 1 == 1).collect();
            check_reductions(device, &shape, &axes, |x| x);
        }
    }
}

fn reductions_read_through_views(device: &Device) {
    let views = [
        Op::Transpose,
        Op::Slice(vec![Cut::every(-1), Cut::every(-2)]),
        Op::Slice(vec![Cut::span(1, 60), Cut::span(3, 65)]),
        Op::BroadcastTo(vec![3, 65, 70]),
    ];
    for view in views {
        for axes in [&[0][..], &[-1], &[0, 1]] {
            check_reductions(device, &[65, 70], axes, |x| x.then(view.clone()));
        }
    }
}

fn rows_are_mapped_by_their_own_reduction(device: &Device) {
    for shape in boundary_sizes()
        .into_iter()
        .map(|len| [3, len])
        .chain(MATRICES)
    {
        let x = input(Dtype::F32, &shape);
        check(device, &x.then(Op::Softmax(-1)));
        check(
            device,
            &difference(&x, &x.reduce_keeping(Reduce::Mean, &[-1])),
        );
    }
    for shape in MATRICES {
        let x = input(Dtype::F32, &shape);
        check(device, &x.then(Op::Softmax(0)));
        check(
            device,
            &difference(&x, &x.reduce_keeping(Reduce::Max, &[0])),
        );
    }
}

fn work_split_among_threads_has_no_seams(device: &Device) {
    let x = input(Dtype::I32, &[521, 515]);
    check(device, &difference(&x, &input(Dtype::I32, &[515])));
    check(
        device,
        &difference(&x, &input(Dtype::I32, &[515, 521]).then(Op::Transpose)),
    );
    check(
        device,
        &x.then(Op::Cast(Dtype::F32)).then(Op::LogSoftmax(1)),
    );
    for axes in [&[0][..], &[1], &[0, 1]] {
        check_reductions(device, &x.shape, axes, |x| x);
    }
}

/// A result this large may be written past the cache, with stores that must be aligned.
fn results_beyond_the_cache_are_written_whole(device: &Device) -> Result<()> {
    let (rows, columns) = (1451, 1453);
    let values: Vec<i64> = (0..rows * columns).collect();
    let x = vector(device, &values).reshape([rows, columns]);
    let mut result = (&x + 1).eval()?;
    assert!(result.to_vec()?.into_iter().eq(1..=rows * columns));
    result.assign(s![.., 1..], x.slice(s![.., 1..]) * 2)?;
    let expected = values
        .iter()
        .map(|at| if at % columns == 0 { at + 1 } else { at * 2 });
    assert!(result.to_vec()?.into_iter().eq(expected));
    Ok(())
}
