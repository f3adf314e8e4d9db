//! Data and shapes on each side of the CPU's quick paths, against plain loops.

use evenkeel::{Array, Device, Expr, Result, s, where_};

use crate::harness::{array, assert_close, assert_fails, assert_values, vector};
use crate::model::broadcast;

on_each_device!(
    broadcast_rows_of_any_width,
    paired_operations_round_one_by_one,
    a_select_keeps_the_sign_of_its_zero,
    counts_do_not_carry,
    columns_of_any_width_and_height,
    short_rows_of_any_width,
    long_and_many_axes_broadcast,
    a_sum_of_negative_zeros_is_zero,
    no_order_of_ties_breaks_the_bound_on_sums,
    one_column_may_overflow_on_the_way,
    a_large_mean_does_not_spoil_a_variance,
    a_bad_index_is_found_at_any_turn,
    one_row_may_have_a_nan_or_both_infinities,
    many_values_crowd_into_few_bins,
    a_long_row_has_its_first_extreme_in_either_half,
);

const WIDTHS: [usize; 14] = [3, 7, 8, 15, 16, 17, 31, 32, 33, 95, 96, 97, 129, 161];

/// Distinct values whose products are not exact.
pub fn values(len: usize, seed: usize) -> Vec<f32> {
    let value = |at: usize| ((at * 37 + seed * 11) % 101) as f32 / 7.0 - 6.0;
    (0..len).map(value).collect()
}

fn broadcast_rows_of_any_width(device: &Device) {
    for width in WIDTHS {
        let (column, row) = (values(5, 1), values(width, 2));
        let (c, r) = (array(device, &column, &[5, 1]), vector(device, &row));
        let pairs = || (column.iter()).flat_map(|&c| row.iter().map(move |&r| (c, r)));
        let differences: Vec<_> = pairs().map(|(c, r)| c - r).collect();
        assert_values(&(&c - &r), &differences);
        let less: Vec<_> = differences.iter().map(|&gap| gap < 0.0).collect();
        assert_values(&c.less(&r), &less);
        assert_values(&c.cast::<f64>().less(r.cast()), &less);
        let count = |row: &[bool]| row.iter().filter(|&&set| set).count() as i64;
        let counts: Vec<_> = less.chunks(width).map(count).collect();
        assert_values(&c.less(&r).sum(1), &counts);
    }
}

fn paired_operations_round_one_by_one(device: &Device) {
    let data = [1, 2, 3].map(|seed| values(67, seed));
    let [a, b, c] = data.each_ref().map(|values| vector(device, values));
    macro_rules! check {
        ($(|$x:ident, $y:ident, $z:ident| $body:expr),* $(,)?) => {$(
            let expected: Vec<f32> = (0..67).map(|at| {
                #[allow(unused_variables)]
                let [$x, $y, $z] = data.each_ref().map(|values| values[at]);
                $body
            }).collect();
            #[allow(unused_variables)]
            let [$x, $y, $z] = [&a, &b, &c];
            assert_values(&$body, &expected);
        )*};
    }
    check!(
        |x, y, z| x * y + z,
        |x, y, z| z + 0.3f32 * y,
        |x, y, z| x * y - z,
        |x, y, z| z - x * y,
        |x, y, z| x * 0.3f32 - 0.7f32,
        |x, y, z| x + (y + z),
        |x, y, z| z * (0.3f32 - y),
        |x, y, z| (x - 0.3f32) * 0.7f32,
        |x, y, z| (0.3f32 + y) * z,
        |x, y, z| (x - y) * (x - y),
    );
    let squares: Vec<_> = data[0].iter().map(|x| (0.3 - x).powi(2)).collect();
    assert_values(&(0.3f32 - &a).square(), &squares);
}

fn a_select_keeps_the_sign_of_its_zero(device: &Device) {
    let data = values(3 * 40, 1);
    let x = array(device, &data, &[3, 40]);
    let by_row = [0.0, -0.0, 5.0];
    let fills: [(Expr<f32>, [f32; 3]); 3] = [
        (0.0.into(), [0.0; 3]),
        ((-0.0).into(), [-0.0; 3]),
        (array(device, &by_row, &[3, 1]).into(), by_row),
    ];
    for (fill, rows) in fills {
        let pick = |(at, &x): (usize, &f32)| if x > 1.0 { x } else { rows[at / 40] };
        let expected: Vec<_> = data.iter().enumerate().map(pick).collect();
        assert_values(&where_(x.greater(1.0), &x, fill), &expected);
    }
}

fn counts_do_not_carry(device: &Device) -> Result<()> {
    for len in [5, 8, 9, 97, 255, 256, 1023, 1025, 8192, 8193, 8255, 16_449] {
        let set: Vec<_> = (0..len).map(|at| at * at % 7 < 2).collect();
        let count = set.iter().filter(|&&set| set).count() as i64;
        assert_values(&vector(device, &set).sum(..), &[count]);
        assert_eq!(
            Array::full(device, true, [len])?.sum(..).item()?,
            len as i64
        );
    }
    Ok(())
}

fn columns_of_any_width_and_height(device: &Device) {
    let widths = [2, 3, 7, 8, 9, 15, 16, 17, 33, 128, 129, 1030];
    for width in widths
        .into_iter()
        .step_by(if device.is_cuda() { 5 } else { 1 })
    {
        for rows in [2, 15, 16, 17, 64, 65, 341, 1024, 1025] {
            let item = |at: usize| (at * 37 % 101) as f32 - 40.0;
            let x = array(
                device,
                &(0..rows * width).map(item).collect::<Vec<_>>(),
                &[rows, width],
            );
            let sum = |column| (0..rows).fold(0.0, |sum, row| sum + item(row * width + column));
            let sums: Vec<_> = (0..width).map(sum).collect();
            assert_values(&x.sum(0), &sums);
            // Several tiles add to the same states.
            assert_values(&(&x * 1.0).sum(0), &sums);
            assert_values(&x.slice(s![.., 1..]).sum(0), &sums[1..]);
        }
    }
}

fn short_rows_of_any_width(device: &Device) {
    for width in (8..=97).step_by(if device.is_cuda() { 44 } else { 1 }) {
        let data: Vec<_> = (0..11 * width)
            .map(|at| (at * 37 % 101) as f32 - 40.0)
            .collect();
        let x = array(device, &data, &[11, width]);
        let folded = |how: fn(f32, f32) -> f32| -> Vec<f32> {
            (data.chunks(width))
                .flat_map(|row| row.iter().copied().reduce(how))
                .collect()
        };
        assert_values(&x.sum(1), &folded(|a, b| a + b));
        assert_values(&x.max(1), &folded(f32::max));
        assert_values(&x.nanmin(1), &folded(f32::min));
    }
}

fn long_and_many_axes_broadcast(_: &Device) -> Result<()> {
    const SIZES: [usize; 6] = [0, 1, 2, 32766, 32767, 32768];
    let mut rng = fastrand::Rng::with_seed(1);
    let mut shapes: Vec<Vec<usize>> = vec![vec![32766; 4], vec![1; 4]];
    for rank in (0..150).map(|at| at % 6) {
        // A fifth long axis could overflow.
        shapes.push(
            (0..rank)
                .map(|axis| SIZES[rng.usize(..if axis == 4 { 3 } else { 6 })])
                .collect(),
        );
    }
    for a in &shapes {
        let x = Expr::<f32>::placeholder(a);
        for axis in 0..=a.len() {
            let expanded = [&a[..axis], &[1], &a[axis..]].concat();
            assert_eq!(x.expand_dims(axis).infer_shape()?, expanded);
            assert_eq!(x.expand_dims(axis).sum(axis).infer_shape()?, *a);
            if axis < a.len() {
                assert_eq!(
                    x.sum(axis).infer_shape()?,
                    [&a[..axis], &a[axis + 1..]].concat()
                );
            }
        }
        for b in &shapes {
            let fits = |shape: &Vec<usize>| {
                let times = |size: isize, &dim: &usize| size.checked_mul(dim.max(1) as isize);
                shape.iter().try_fold(1, times).is_some()
            };
            let shape = (&x + Expr::placeholder(b)).infer_shape();
            assert_eq!(
                shape.ok().map(|shape| shape.to_vec()),
                broadcast(a, b).filter(fits)
            );
        }
    }
    Ok(())
}

fn a_sum_of_negative_zeros_is_zero(device: &Device) -> Result<()> {
    for len in [1, 7, 8, 16, 96, 104, 1024] {
        let x = Array::full(device, -0f32, [len])?;
        for total in [
            x.sum(..),
            x.mean(..),
            x.nansum(..),
            x.nanmean(..),
            x.broadcast_to([9, len]).eval()?.sum(1).max(..),
            x.cast::<f64>().sum(..).cast(),
        ] {
            assert_values(&total, &[0.0]);
        }
    }
    Ok(())
}

/// Beside a 1, each half ulp that is added alone is lost. This looks for the most that can be, by
/// keeping each that leaves the sum at 1.
fn no_order_of_ties_breaks_the_bound_on_sums(device: &Device) -> Result<()> {
    const HALF_ULP: f32 = f32::EPSILON / 2.0;
    for (len, width, one) in [
        (1025, 1, 0),
        (1025, 1, 768),
        (1025, 1, 992),
        (127, 32, 64),
        (127, 32, 120),
    ] {
        let mut items = vec![0f32; len];
        items[one] = 1.0;
        let mut lost = 0.0;
        for at in (0..len).filter(|&at| at != one && (width > 1 || at % 16 == 0 || at < 16)) {
            items[at] = HALF_ULP;
            let x = array(device, &items, &[len, 1]).broadcast_to([len, width]);
            match x.eval()?.sum(0).to_vec()?[0] {
                1.0 => lost += HALF_ULP,
                _ => items[at] = 0.0,
            }
        }
        assert!(lost < 1e-6, "{lost} of {len} by {width}");
    }
    Ok(())
}

fn one_column_may_overflow_on_the_way(device: &Device) -> Result<()> {
    for (rows, width) in [(4, 3), (40, 40), (72, 40), (340, 3), (1100, 3)] {
        let mut data = vec![1f32; rows * width];
        for row in 0..rows {
            data[row * width + 1] = if row < rows / 2 { f32::MAX } else { -f32::MAX };
        }
        data[2] = f32::NAN;
        let x = array(device, &data, &[rows, width]);
        let sums = x.sum(0).to_vec()?;
        assert!(sums[0] == rows as f32 && sums[1] == 0.0 && sums[2].is_nan());
        assert_eq!(x.nansum(0).to_vec()?[1..3], [0.0, rows as f32 - 1.0]);
        assert_eq!(x.abs().nanmean(0).to_vec()?[1..3], [f32::MAX, 1.0]);
        let by_rows = x.transpose().eval()?.abs().nanmean(1);
        assert_eq!(by_rows.to_vec()?[1..3], [f32::MAX, 1.0]);
    }
    Ok(())
}

fn a_large_mean_does_not_spoil_a_variance(device: &Device) -> Result<()> {
    const LEN: usize = 9000;
    for mean in [0.0, 1e3, 4e3, 1e5, 1e7] {
        let data: Vec<f32> = values(LEN, 1).iter().map(|x| x + mean).collect();
        let centre = data.iter().map(|&x| f64::from(x)).sum::<f64>() / LEN as f64;
        let square = |&x: &f32| (f64::from(x) - centre).powi(2);
        let expected = data.iter().map(square).sum::<f64>() / LEN as f64;
        let x = vector(device, &data);
        assert_close(x.var(.., 0).item()?, expected, 7e-8);
        let columns = x.expand_dims(1).broadcast_to([LEN, 9]).eval()?;
        assert_close(columns.nanvar(0, 0).to_vec()?[8], expected, 7e-8);
    }
    Ok(())
}

fn a_bad_index_is_found_at_any_turn(device: &Device) -> Result<()> {
    let table = vector(device, &[10f32, 20., 30.]);
    for bad in 0..10 {
        let indices: Vec<i64> = (0..10)
            .map(|at| if at == bad { 3 } else { at % 3 })
            .collect();
        let expected: Vec<_> = indices
            .iter()
            .map(|&at| [10., 20., 30., -1.][at as usize])
            .collect();
        let indices = vector(device, &indices);
        assert_values(&table.take_or(0, &indices, -1.0), &expected);
        let mut target = table.clone();
        assert_fails(target.scatter_add(0, &indices, 1.0), &["index 3"]);
        assert_values(&target, &[10., 20., 30.]);
    }
    Ok(())
}

fn one_row_may_have_a_nan_or_both_infinities(device: &Device) {
    const INF: f32 = f32::INFINITY;
    let signalling = f32::from_bits(0x7f80_0001);
    for (width, at) in [
        (3, 0),
        (3, 2),
        (9, 0),
        (9, 8),
        (33, 17),
        (97, 96),
        (200, 70),
    ] {
        let mut data = vec![1f32; 11 * width];
        data[3 * width + at] = f32::NAN;
        data[4 * width + at] = signalling;
        (data[10 * width + 1], data[10 * width + at]) = (INF, -INF);
        let x = array(device, &data, &[11, width]);
        let rows = |plain, nan, last| {
            [
                plain, plain, plain, nan, nan, plain, plain, plain, plain, plain, last,
            ]
        };
        assert_values(&x.max(1), &rows(1.0, f32::NAN, INF));
        assert_values(&x.min(1), &rows(1.0, f32::NAN, -INF));
        assert_values(&x.nanmax(1), &rows(1.0, 1.0, INF));
        assert_values(&x.nanmin(1), &rows(1.0, 1.0, -INF));
        let columns = x.transpose().eval().unwrap();
        assert_values(&columns.nanmax(0), &rows(1.0, 1.0, INF));
        assert_values(
            &columns.cast::<f64>().nanmin(0).cast(),
            &rows(1.0, 1.0, -INF),
        );
        assert_values(&x.sum(1), &rows(width as f32, f32::NAN, f32::NAN));
    }
}

/// The CPU takes such a row from its two halves in turn.
fn a_long_row_has_its_first_extreme_in_either_half(device: &Device) -> Result<()> {
    let len = if device.is_cuda() {
        150_001
    } else {
        (1 << 24) + 5
    };
    for places in [[40_000, 70_000], [len - 1, len - 1], [65_000, 66_000]] {
        let mut data = vec![1f32; len];
        places.iter().for_each(|&at| data[at] = 3.0);
        let x = vector(device, &data);
        assert_eq!(x.argmax(..).item()?, places[0] as i64);
        let extra = if places[0] == places[1] { 2.0 } else { 4.0 };
        assert_eq!(x.sum(..).item()?, (len as f64 + extra) as f32);
    }
    Ok(())
}

fn many_values_crowd_into_few_bins(device: &Device) -> Result<()> {
    for (bins, count) in [(3, 50), (128, 2051), (1024, 16_387)] {
        // The last bin gets none, and keeps the sign of its zero.
        let mut indices: Vec<i64> = (0..count).map(|at| at % 2 * at % (bins - 1)).collect();
        let mut expected = vec![-0f32; bins as usize];
        (indices.iter().zip(0..)).for_each(|(&bin, at)| expected[bin as usize] += (at % 5) as f32);
        let values = vector(
            device,
            &(0..count).map(|at| (at % 5) as f32).collect::<Vec<_>>(),
        );
        let mut target = Array::full(device, -0f32, [bins as usize])?;
        target.scatter_add(0, vector(device, &indices), &values)?;
        assert_values(&target, &expected);
        indices[41] = bins;
        assert_fails(
            target.scatter_add(0, vector(device, &indices), &values),
            &[&format!("index {bins}")],
        );
        assert_values(&target, &expected);
    }
    Ok(())
}
