//! Every way of walking memory, at the sizes where a pack, warp, block or tile ends.

use evenkeel::{Array, Device, Result, s};

use crate::harness::{array, assert_fails, assert_values, boundary_sizes, vector};
use crate::model::{Cut, Dtype, Fill, Map, Op, Reduce, Rng, Term, check, check_together};

on_each_device!(
    contiguous_maps_cover_their_tails,
    maps_between_widths_cover_their_tails,
    misaligned_slices_load_the_right_elements,
    misaligned_targets_keep_their_neighbours,
    broadcast_operands_carry_across_rows,
    transposed_operands_cover_partial_tiles,
    transposed_operands_start_anywhere_in_a_sector,
    strided_and_reversed_operands_step_correctly,
    rank_8_walks_every_axis,
    whole_reductions_count_each_element_once,
    row_reductions_count_each_element_once,
    bytes_are_summed_along_rows_that_start_anywhere,
    column_reductions_count_each_element_once,
    odd_columns_sum_to_the_same_bits_at_every_offset,
    skinny_reductions_keep_their_columns_apart,
    every_subset_of_axes_reduces,
    reductions_read_through_views,
    rows_are_mapped_by_their_own_reduction,
    many_items_scatter_into_few_elements,
    many_rows_scatter_along_either_axis,
    a_long_scatter_keeps_the_signs_of_zeros,
    a_long_scatter_with_a_bad_index_changes_nothing,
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

fn transposed_operands_start_anywhere_in_a_sector(device: &Device) {
    let part = |dtype, [rows, columns]: [usize; 2], offset| {
        input(dtype, &[rows, columns + 32]).slice(&[Cut::WHOLE, Cut::span(offset, columns)])
    };
    for dtype in WIDTHS {
        for (offset, [rows, columns]) in [(1, [129, 67]), (7, [64, 128]), (29, [17, 65])] {
            let transposed = part(dtype, [columns, rows], offset).then(Op::Transpose);
            check(
                device,
                &difference(&part(dtype, [rows, columns], 32 - offset), &transposed),
            );
        }
    }
    // Operands of two widths take turns with one buffer, and a heavy program has a smaller tile.
    let [narrow, wide] =
        [Dtype::U8, Dtype::F64].map(|dtype| part(dtype, [67, 131], 3).then(Op::Transpose));
    let mixed = difference(&narrow.then(Op::Cast(Dtype::F64)), &wide);
    let operands = (0..6).map(|offset| part(Dtype::F64, [131, 67], offset));
    check(device, &mixed);
    check(
        device,
        &operands.fold(mixed, |rest, x| difference(&rest, &x)),
    );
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

fn bytes_are_summed_along_rows_that_start_anywhere(device: &Device) {
    for shape in [
        [1, 20_003],
        [37, 9],
        [19, 17],
        [21, 48],
        [35, 751],
        [3, 20_001],
    ] {
        for dtype in [Dtype::U8, Dtype::Bool] {
            let x = input(dtype, &shape);
            check(device, &x.reduce(Reduce::Sum, &[1]));
            check(device, &x.reduce(Reduce::Sum, &[0, 1]));
        }
        let x = input(Dtype::U8, &shape);
        let sums = x.reduce_keeping(Reduce::Sum, &[1]);
        check(device, &difference(&x.then(Op::Cast(Dtype::I64)), &sums));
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
        .chain([[2049, 64], [300, 260], [37, 4099]])
        .chain([65, 68, 124, 127, 129, 249, 255, 257, 751].map(|len| [131, len]))
    {
        check_reductions(device, &shape, &[0], |x| x);
    }
}

fn odd_columns_sum_to_the_same_bits_at_every_offset(device: &Device) -> Result<()> {
    let mut rng = Rng::new(3);
    for columns in [101, 129, 751] {
        // Terms of many magnitudes make the result depend on the order of addition.
        let term = |_| (rng.signed_unit() * f64::from(1 << rng.below(30))) as f32;
        let values: Vec<f32> = (0..301 * columns).map(term).collect();
        let at_offset = |offset: usize| {
            let padded = vector(device, &[&vec![0.0; offset][..], &values].concat());
            padded.slice(s![offset..]).reshape([301, columns]).sum(0)
        };
        let aligned = at_offset(0).to_vec()?;
        for offset in [1, 2, 4, 7] {
            assert_values(&at_offset(offset), &aligned);
        }
    }
    Ok(())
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
        .chain([[1, 2500], [41, 2501], [11, 8195]])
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

/// The lengths lie on each side of those at which a GPU block's shared memory grows, and ends.
fn many_items_scatter_into_few_elements(device: &Device) -> Result<()> {
    let mut rng = Rng::new(4);
    for (len, count) in [
        (1, 5),
        (3, 4097),
        (257, 70_001),
        (1025, 70_001),
        (4223, 140_001),
        (4224, 140_001),
        (6143, 400_001),
        (6144, 400_001),
    ] {
        // Stretches of scattered indices, of the last alone, of runs, and of mostly the first.
        let index = |at: usize| match at / 1000 % 4 {
            0 => rng.below(len),
            1 => len - 1,
            2 => at / 3 % len,
            _ => rng.below(len) * rng.below(2),
        };
        let indices: Vec<u32> = (0..count).map(index).map(|index| index as u32).collect();
        // Small whole numbers add exactly, in any order.
        let values: Vec<i32> = (0..count).map(|_| rng.below(21) as i32 - 10).collect();
        let mut expected: Vec<i32> = (0..len as i32).collect();
        let mut whole = vector(device, &expected);
        let mut float = whole.cast::<f32>().eval()?;
        for (&index, value) in indices.iter().zip(&values) {
            expected[index as usize] += value;
        }
        let (indices, values) = (vector(device, &indices), vector(device, &values));
        whole.scatter_add(0, &indices, &values)?;
        float.scatter_add(0, &indices, values.cast::<f32>())?;
        assert_values(&whole, &expected);
        assert_values(
            &float,
            &expected.iter().map(|&sum| sum as f32).collect::<Vec<_>>(),
        );
    }
    Ok(())
}

fn many_rows_scatter_along_either_axis(device: &Device) -> Result<()> {
    let (len, width, count) = (13, 7, 3001);
    let indices: Vec<i64> = (0..count).map(|at| (at * at % len) as i64).collect();
    let values: Vec<i64> = (0..(count * width) as i64).collect();
    let mut expected = vec![0; len * width];
    for (at, value) in values.iter().enumerate() {
        expected[indices[at / width] as usize * width + at % width] += value;
    }
    let (indices, values) = (
        vector(device, &indices),
        array(device, &values, &[count, width]),
    );
    let mut rows = Array::<i64>::zeros(device, [len, width])?;
    let mut columns = Array::<i64>::zeros(device, [width, len])?;
    rows.scatter_add(0, &indices, &values)?;
    columns.scatter_add(1, &indices, values.transpose())?;
    assert_values(&rows, &expected);
    assert_values(&columns.transpose(), &expected);
    Ok(())
}

/// A sum is -0 only if every term is.
fn a_long_scatter_keeps_the_signs_of_zeros(device: &Device) -> Result<()> {
    const INFINITY: f64 = f64::INFINITY;
    let items = [
        (0, -0.0),
        (1, 0.0),
        (2, 1.0),
        (2, -1.0),
        (3, -0.0),
        (4, INFINITY),
        (4, -INFINITY),
    ];
    let (indices, values): (Vec<i32>, Vec<f64>) = items.repeat(2000).into_iter().unzip();
    let mut target = vector(device, &[-0.0, -0.0, -0.0, 0.0, 0.0, -0.0]);
    target.scatter_add(0, vector(device, &indices), vector(device, &values))?;
    assert_values(&target, &[-0.0, 0.0, 0.0, 0.0, f64::NAN, -0.0]);
    Ok(())
}

fn a_long_scatter_with_a_bad_index_changes_nothing(device: &Device) {
    let mut target = vector(device, &[1f32; 100]);
    for bad in [100, -1, 1 << 29, 1 << 32, i64::MIN] {
        let mut indices: Vec<i64> = (0..20_001).map(|at| at % 100).collect();
        indices[19_999] = bad;
        let scattered = target.scatter_add(0, vector(device, &indices), 1.0);
        assert_fails(scattered, &[&format!("index {bad} ")]);
        assert_values(&target, &[1.0; 100]);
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
