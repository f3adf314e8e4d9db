//! Expressions that press on the limits of the CPU's compiled loops, against plain loops.

use evenkeel::{Array, Device, Element, Expr, Result, bf16, concat, f16, keep, s, uniform, where_};

use crate::harness::{array, assert_values, run_child, vector};
use crate::shortcuts::values;

on_each_device!(
    mixed_types_at_every_width,
    more_live_values_than_registers,
    more_live_masks_than_registers,
    more_scalars_and_columns_than_places,
    short_patterns_repeat_along_rows,
    a_loop_sums_its_own_results,
    a_loop_that_sums_may_overflow_on_the_way,
    a_loop_transposes_one_operand,
);

fn each<T>(len: usize, value: impl Fn(usize) -> T) -> Vec<T> {
    (0..len).map(value).collect()
}

fn mixed_types_at_every_width(device: &Device) {
    let widths = (1..=70).chain([127, 128, 129, 193]);
    for len in widths.step_by(if device.is_cuda() { 19 } else { 1 }) {
        let (a, b) = (values(len, 1), each(len, |at| (at * 53) as u8));
        let set = each(len, |at| at % 3 == 0);
        let (x, y, mask) = (vector(device, &a), vector(device, &b), vector(device, &set));
        let wide = |at: usize| f64::from(a[at]) * f64::from(b[at].wrapping_add(200));
        let product = x.cast::<f64>() * (&y + 200).cast();
        let picked = each(len, |at| if set[at] { wide(at) as f32 } else { -a[at] });
        let pick = where_(&mask, product.cast::<f32>(), -&x);
        assert_values(&pick, &picked);
        assert_values(&pick.cast(), &each(len, |at| f16::from_f32(picked[at])));
        assert_values(&pick.cast(), &each(len, |at| bf16::from_f32(picked[at])));
        let either = (product.less(0.0) & x.greater(-3.0)) ^ !&mask;
        let expected = each(len, |at| (wide(at) < 0.0 && a[at] > -3.0) ^ !set[at]);
        assert_values(&either, &expected);
        let byte = |at: usize| {
            if expected[at] {
                (u32::from(b[at]) * 3) as u8
            } else {
                b[at]
            }
        };
        assert_values(
            &where_(either, (y.cast::<u32>() * 3).cast(), &y),
            &each(len, byte),
        );
    }
}

/// Each term is used on the way out and again on the way back. They are more than AVX2 has registers,
/// and few enough for one step.
fn more_live_values_than_registers(device: &Device) {
    const TERMS: usize = 20;
    for len in [3, 100] {
        let data = values(len, 2);
        let x = Expr::from(vector(device, &data));
        let terms: Vec<_> = std::iter::successors(Some(x.square()), |term| Some(&x - term))
            .take(TERMS)
            .collect();
        let back = terms.iter().rev().fold(-&x, |total, term| term - total);
        let expected = each(len, |at| {
            let x = data[at];
            let terms: Vec<_> = std::iter::successors(Some(x * x), |term| Some(x - term))
                .take(TERMS)
                .collect();
            terms.iter().rev().fold(-x, |total, term| term - total)
        });
        assert_values(&back, &expected);
    }
}

fn more_live_masks_than_registers(device: &Device) {
    const MASKS: usize = 15;
    let (a, b) = (values(100, 3), values(100, 4));
    let (x, y) = (vector(device, &a), vector(device, &b));
    let (mut level, mut masks) = (Expr::from(&y), Vec::new());
    for _ in 0..MASKS {
        masks.push(x.less(&level));
        level = where_(&masks[masks.len() - 1], &level - &y, &level + &x);
    }
    let result = (masks.iter().rev()).fold(level, |total, mask| where_(mask, &total + &y, -&total));
    let expected = each(100, |at| {
        let (x, y, mut level) = (a[at], b[at], b[at]);
        let masks = [(); MASKS].map(|()| {
            let mask = x < level;
            level = if mask { level - y } else { level + x };
            mask
        });
        (masks.iter().rev()).fold(level, |total, &mask| if mask { total + y } else { -total })
    });
    assert_values(&result, &expected);
}

fn more_scalars_and_columns_than_places(device: &Device) {
    let (data, columns) = (values(5 * 41, 5), each(9, |seed| values(5, seed)));
    let mut result = Expr::from(array(device, &data, &[5, 41]));
    for (turn, column) in columns.iter().enumerate() {
        result = result * (0.3 + turn as f32) - array(device, column, &[5, 1]);
    }
    let step = |at: usize| {
        move |x: f32, (turn, column): (usize, &Vec<f32>)| x * (0.3 + turn as f32) - column[at / 41]
    };
    assert_values(
        &result,
        &each(5 * 41, |at| {
            columns.iter().enumerate().fold(data[at], step(at))
        }),
    );
}

fn short_patterns_repeat_along_rows(device: &Device) {
    fn of<T: Element + From<u8> + std::fmt::Debug>(device: &Device) {
        for (period, points) in [(2, 9), (2, 45), (3, 9), (4, 4), (4, 21)] {
            let data = each(points * period, |at| (at * 29 % 127) as u8);
            let x = array(
                device,
                &each(data.len(), |at| T::from(data[at])),
                &[points, period],
            );
            let gap = |at: usize| {
                f64::from(data[at / data.len() * period + at % period])
                    - f64::from(data[at % data.len()])
            };
            let equal = each(points * data.len(), |at| gap(at) == 0.0);
            assert_values(&x.expand_dims(1).equal(&x), &equal);
            let wide = x.cast::<f64>();
            assert_values(&(wide.expand_dims(1) - &wide), &each(equal.len(), gap));
        }
    }
    of::<u8>(device);
    of::<f16>(device);
    of::<f32>(device);
    of::<i64>(device);
}

/// Small whole numbers, whose sums are exact in any order.
fn whole(len: usize, seed: usize) -> Vec<f32> {
    each(len, |at| ((at * 37 + seed * 11) % 23) as f32 - 9.0)
}

/// Widths with each number of vectors after the blocks, and rows of one batch and of several.
fn a_loop_sums_its_own_results(device: &Device) -> Result<()> {
    let widths = [
        97, 112, 113, 128, 129, 160, 191, 515, 1024, 1025, 2048, 5001,
    ];
    for width in widths
        .into_iter()
        .step_by(if device.is_cuda() { 5 } else { 1 })
    {
        for rows in [1, 3, 45] {
            let (a, row, column) = (whole(rows * width, 1), whole(width, 2), whole(rows, 3));
            let (x, r) = (array(device, &a, &[rows, width]), vector(device, &row));
            let c = array(device, &column, &[rows, 1]);
            let check = |items: Expr<f32>, item: &dyn Fn(usize, usize) -> f32| {
                let sums = each(rows, |i| (0..width).fold(0.0, |sum, j| sum + item(i, j)));
                assert_values(&items.sum(1), &sums);
                assert_values(&items.sum(..), &[sums.iter().fold(0.0, |a, b| a + b)]);
                let rest = each(rows * width, |at| {
                    item(at / width, at % width) - sums[at / width]
                });
                assert_values(&(&items - items.sum(keep(1))), &rest);
            };
            check(&x * 2.0 + 1.0, &|i, j| a[i * width + j] * 2.0 + 1.0);
            check(&x - &r + &c, &|i, j| a[i * width + j] - row[j] + column[i]);
            check(where_(c.less(&r), &r, 0.0) + &c, &|i, j| {
                column[i] + if column[i] < row[j] { row[j] } else { 0.0 }
            });
        }
    }
    Ok(())
}

fn a_loop_that_sums_may_overflow_on_the_way(device: &Device) {
    for (rows, width) in [(1, 3072), (5, 200)] {
        let mut data = vec![0f32; rows * width];
        let last = &mut data[(rows - 1) * width..];
        (last[width - 40], last[width - 24]) = (f32::MAX, f32::MAX);
        (last[width - 39], last[width - 23]) = (-f32::MAX, -f32::MAX / 2.0);
        let mut sums = vec![0.0; rows];
        sums[rows - 1] = f32::MAX / 2.0;
        let items = array(device, &data, &[rows, width]) * 1.0;
        assert_values(&items.sum(1), &sums);
        let shares = each(data.len(), |at| data[at] / sums[at / width]);
        assert_values(&(&items / items.sum(keep(1))), &shares);
    }
}

/// Sides that are whole squares, that overlap, and that are too short for one.
fn a_loop_transposes_one_operand(device: &Device) -> Result<()> {
    let sides = [
        (16, 16),
        (32, 48),
        (31, 47),
        (15, 64),
        (61, 300),
        (301, 90),
        (35, 5000),
    ];
    for (rows, width) in sides
        .into_iter()
        .step_by(if device.is_cuda() { 3 } else { 1 })
    {
        let len = rows * width;
        let (a, b) = (each(len, |at| at as f32), values(len, 2));
        let (row, column) = (values(width, 3), values(rows, 4));
        let (x, y) = (
            array(device, &a, &[width, rows]),
            array(device, &b, &[rows, width]),
        );
        let (r, c) = (vector(device, &row), array(device, &column, &[rows, 1]));
        let (t, across) = (x.transpose(), |at: usize| a[at % width * rows + at / width]);
        assert_values(&(&y - &t), &each(len, |at| b[at] - across(at)));
        let mixed =
            |at: usize| (across(at) * row[at % width] - column[at / width]) * across(at) + 0.5;
        assert_values(&((&t * &r - &c) * &t + 0.5), &each(len, mixed));
        assert_values(
            &(&t * 0.01).less(&y),
            &each(len, |at| across(at) * 0.01 < b[at]),
        );
        assert_values(&t.cast(), &each(len, |at| f16::from_f32(across(at))));
        let reversed = x.slice(s![..;-1]).transpose();
        let expected = each(len, |at| {
            b[at] + across(at / width * width + width - 1 - at % width)
        });
        assert_values(&(&y + reversed), &expected);
        let mut target = Array::full(device, 7f32, [rows, width + 3])?;
        target.assign(s![.., 3..], &y - &t)?;
        let stored = |at: usize| match at % (width + 3) {
            ..3 => 7.0,
            _ => b[at - 3 * (at / (width + 3) + 1)] - across(at - 3 * (at / (width + 3) + 1)),
        };
        assert_values(&target, &each(rows * (width + 3), stored));
    }
    Ok(())
}

/// Results this large bypass the cache. Their rows start at each place in a line.
#[test]
fn large_results_with_ragged_rows() -> Result<()> {
    const SIDE: usize = 4099;
    let cpu = Device::cpu();
    cpu.set_poison(true);
    let ids = each(SIDE, |at| (at * 7 % 13) as i32);
    let x = vector(&cpu, &ids);
    let less = each(SIDE * SIDE, |at| ids[at / SIDE] < ids[at % SIDE]);
    assert!(x.expand_dims(1).less(&x).eval()?.to_vec()? == less);
    assert!(x.expand_dims(1).less(&x).to_vec()? == less);

    const POINTS: usize = 1451;
    let points = x.slice(s![..2 * POINTS]).reshape([POINTS, 2]).eval()?;
    let len = 2 * POINTS * POINTS;
    let gaps = each(len, |at| {
        ids[at / (2 * POINTS) * 2 + at % 2] - ids[at % (2 * POINTS)]
    });
    for offset in [0, 1, 6] {
        let mut target = Array::full(&cpu, 99, [len + 8])?;
        target.assign(
            s![offset..offset + len],
            (points.expand_dims(1) - &points).reshape([len]),
        )?;
        let mut expected = vec![99; len + 8];
        expected[offset..offset + len].copy_from_slice(&gaps);
        assert!(target.to_vec()? == expected, "at offset {offset}");
    }
    Ok(())
}

/// The tests above use the best level that the processor has.
#[test]
fn all_of_that_with_avx2() {
    for test in [
        "mixed_types_at_every_width::cpu",
        "more_live_values_than_registers::cpu",
        "more_live_masks_than_registers::cpu",
        "more_scalars_and_columns_than_places::cpu",
        "short_patterns_repeat_along_rows::cpu",
        "a_loop_sums_its_own_results::cpu",
        "a_loop_transposes_one_operand::cpu",
        "large_results_with_ragged_rows",
    ] {
        run_child(
            &format!("{}::{test}", module_path!()),
            &[("EVENKEEL_SIMD", "avx2")],
        );
    }
}

/// How much shares a loop depends on the level. The order of a sum must not.
#[test]
fn no_level_changes_the_order_of_a_fused_sum() -> Result<()> {
    const MARK: &str = "EVENKEEL_TEST_DIGESTS";
    if std::env::var_os(MARK).is_some() {
        for (rows, columns) in [(1, 70_001), (3001, 40), (40, 3001)] {
            let x = uniform::<f64>(&Device::cpu(), 1, [rows, columns]).eval()?;
            let y = (((&x * 3.1).exp() - 0.7).square() + &x).sqrt() / 1.3;
            let sums = concat([y.sum(0), y.sum(1), y.sum(..).reshape([1])], 0);
            println!("sums {:?}", sums.to_vec()?);
        }
        let widths = (97..=161)
            .step_by(8)
            .chain([3, 12, 20, 33, 515, 1024, 2048, 5001]);
        for (rows, width) in widths.map(|width| (45, width)).chain([(1, 70_001)]) {
            let x = (uniform::<f32>(&Device::cpu(), 1, [rows, width]) - 0.5).eval()?;
            let (row, column) = (x.slice(s![0]), x.slice(s![.., ..1]));
            let (y, outer) = (x.sigmoid() - 0.5, (row * column).eval()?);
            let (whole, across) = (
                y.sum(..).reshape([1]),
                (x.slice(s![0]) * x.slice(s![.., ..1])).sum(1),
            );
            let sums = [y.sum(1), y.sum(0), whole, across, outer.sum(0), x.var(1, 0)];
            let sums: Result<Vec<_>> = sums.iter().map(Expr::to_vec).collect();
            println!("sums {:?} {:?}", sums?, x.softmax(1).to_vec()?);
        }
        return Ok(());
    }
    let [baseline, avx2, best] = ["baseline", "avx2", "avx512"].map(|level| {
        let test = concat!(
            module_path!(),
            "::no_level_changes_the_order_of_a_fused_sum"
        );
        let printed = run_child(test, &[(MARK, "1"), ("EVENKEEL_SIMD", level)]);
        let sums = printed.lines().filter(|line| line.contains("sums ["));
        sums.map(str::to_owned).collect::<Vec<_>>()
    });
    assert!(baseline.len() == 21 && baseline == avx2 && baseline == best);
    Ok(())
}
