//! Expressions that press on the limits of the CPU's compiled loops, against plain loops.

use evenkeel::{Array, Device, Element, Expr, Result, bf16, concat, f16, s, uniform, where_};

use crate::harness::{array, assert_values, run_child, vector};
use crate::shortcuts::values;

on_each_device!(
    mixed_types_at_every_width,
    more_live_values_than_registers,
    more_live_masks_than_registers,
    more_scalars_and_columns_than_places,
    short_patterns_repeat_along_rows,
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
        return Ok(());
    }
    let [baseline, best] = ["baseline", "avx512"].map(|level| {
        let test = concat!(
            module_path!(),
            "::no_level_changes_the_order_of_a_fused_sum"
        );
        let printed = run_child(test, &[(MARK, "1"), ("EVENKEEL_SIMD", level)]);
        let sums = printed.lines().filter(|line| line.contains("sums ["));
        sums.map(str::to_owned).collect::<Vec<_>>()
    });
    assert!(baseline.len() == 3 && baseline == best);
    Ok(())
}
