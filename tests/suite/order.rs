//! A reduction's bits depend on its own operand and axes, and not on what is evaluated with it.

use evenkeel::{Array, Device, Expr, Float, Result, eval, keep, normal, s, uniform, where_};

use crate::harness::{assert_values, vector};

on_each_device!(
    a_mean_is_never_below_its_own_minimum,
    some_mean_equals_its_own_maximum,
    f32_reductions_have_the_same_bits_in_any_company,
    f64_reductions_have_the_same_bits_in_any_company,
    transposed_and_sliced_operands_have_the_same_bits_in_any_company,
    an_overflow_changes_no_other_row_or_column,
    a_zero_extreme_has_the_same_sign_in_any_order,
);

fn seeds(device: &Device) -> std::ops::Range<u64> {
    0..if device.is_cuda() { 3 } else { 100 }
}

fn a_mean_is_never_below_its_own_minimum(device: &Device) -> Result<()> {
    for seed in seeds(device) {
        let x = normal::<f32>(device, seed, [100, 100]).eval()?;
        let mean = x.mean(0);
        let score = (&mean - mean.min(..)).sqrt() * x.std(0, 0);
        assert!(!score.to_vec()?.iter().any(|x| x.is_nan()), "seed {seed}");
    }
    Ok(())
}

fn some_mean_equals_its_own_maximum(device: &Device) -> Result<()> {
    for seed in seeds(device) {
        let x = normal::<f64>(device, seed, [1000, 16]).eval()?;
        let mean = x.mean(0);
        // In the same evaluation, and from an earlier one.
        for greatest in [mean.max(..), mean.max(..).item()?.into()] {
            let selected = where_(mean.equal(greatest), x.std(0, 0), 0.0).to_vec()?;
            let count = selected.iter().filter(|&&std| std > 0.0).count();
            assert_eq!(count, 1, "seed {seed}");
        }
    }
    Ok(())
}

/// Shapes and axes on each side of the sizes at which a device changes how it reduces.
const GEOMETRIES: &[(&[usize], &[usize])] = &[
    (&[9, 700], &[1]),
    (&[1100, 3], &[0]),
    (&[300, 70], &[0]),
    (&[40_000], &[0]),
    // The rest are for the CPU alone, as each makes many kernels for a GPU to compile.
    (&[7], &[0]),
    (&[531, 5], &[1]),
    (&[131, 16], &[1]),
    (&[67, 50], &[1]),
    (&[35, 80], &[1]),
    (&[7, 2048], &[1]),
    (&[3, 5125], &[1]),
    (&[3, 16_384], &[1]),
    (&[2, 70_001], &[1]),
    (&[300_007], &[0]),
    (&[13, 1031], &[0]),
    (&[31, 9], &[0]),
    (&[70, 20], &[0]),
    (&[701, 301], &[0]),
    (&[70_001, 2], &[0]),
    (&[5, 150, 7], &[1]),
    (&[3, 600, 40], &[1]),
    (&[90, 5, 37], &[0, 2]),
    (&[40, 3, 1500], &[0, 2]),
    (&[400, 35, 3], &[0, 2]),
    (&[33, 2, 41, 3], &[0, 2]),
];

fn geometries(device: &Device) -> &'static [(&'static [usize], &'static [usize])] {
    &GEOMETRIES[..if device.is_cuda() {
        4
    } else {
        GEOMETRIES.len()
    }]
}

/// Values of both signs and many magnitudes, so that their sum depends on the order of addition.
fn rough<T: Float>(device: &Device, seed: u64, shape: &[usize]) -> Result<Array<T>> {
    let magnitudes = (uniform::<f64>(device, seed + 1, shape) * 6.0).exp();
    (normal::<f64>(device, seed, shape) * magnitudes / 400.0)
        .cast()
        .eval()
}

fn bits<T: Float>(x: &Expr<T>) -> Result<Vec<u64>> {
    let values = x.eval()?.cast::<f64>().to_vec()?;
    Ok(values.into_iter().map(f64::to_bits).collect())
}

type Reduction<T> = (&'static str, fn(&Expr<T>, &[usize]) -> Expr<T>);

macro_rules! reductions {
    () => {
        [
            ("sum", |x, axes| x.sum(keep(axes))),
            ("var", |x, axes| x.var(keep(axes), 0)),
            ("mean", |x, axes| x.mean(keep(axes))),
            ("nanmean", |x, axes| x.nanmean(keep(axes))),
            ("nanstd", |x, axes| x.nanstd(keep(axes), 1)),
            ("logsumexp", |x, axes| x.logsumexp(keep(axes))),
        ]
    };
}

/// Compares each reduction of `x` that has siblings or consumers with the same one evaluated alone.
fn check_company<T: Float>(x: &Expr<T>, axes: &[usize], reductions: &[Reduction<T>]) -> Result<()> {
    let shape = x.infer_shape()?;
    for (name, reduce) in reductions {
        let (lazy, alone) = (reduce(x, axes), reduce(x, axes).eval()?);
        let expected = bits(&alone)?;
        let context = |company: &str| format!("{name} of {shape:?} over {axes:?}, {company}");
        let siblings = [
            ("beside a maximum", x.max(keep(axes))),
            ("beside a variance", x.abs().var(keep(axes), 0)),
            ("beside a costly sum", x.tanh().softplus().sum(keep(axes))),
            ("beside a map", x.sigmoid()),
        ];
        for (company, sibling) in siblings {
            let (together, _) = eval((&lazy, &sibling))?;
            assert!(bits(&together)? == expected, "{}", context(company));
        }
        type Consumer<T> = fn(&Expr<T>, &Expr<T>, &[usize]) -> Expr<T>;
        let consumers: [(&str, Consumer<T>); 3] = [
            ("then mapped", |x, r, axes| r.maximum(x.min(keep(axes)))),
            ("subtracted from its items", |x, r, _| x - r),
            ("reduced again", |x, r, axes| (x - r).abs().max(keep(axes))),
        ];
        for (company, consume) in consumers {
            let [fused, apart] = [&lazy, &alone].map(|result| consume(x, result, axes));
            assert!(bits(&fused)? == bits(&apart)?, "{}", context(company));
        }
    }
    Ok(())
}

fn check_geometries<T: Float>(device: &Device, reductions: &[Reduction<T>]) -> Result<()> {
    let reductions = &reductions[..if device.is_cuda() {
        2
    } else {
        reductions.len()
    }];
    for &(shape, axes) in geometries(device) {
        let x = rough::<T>(device, 1, shape)?;
        check_company(&x, axes, reductions)?;
        // A generated loop can sum what it computes.
        check_company(&(&x * x.abs()), axes, &reductions[..1])?;
    }
    Ok(())
}

fn f32_reductions_have_the_same_bits_in_any_company(device: &Device) -> Result<()> {
    check_geometries::<f32>(device, &reductions!())
}

fn f64_reductions_have_the_same_bits_in_any_company(device: &Device) -> Result<()> {
    check_geometries::<f64>(device, &reductions!())
}

fn transposed_and_sliced_operands_have_the_same_bits_in_any_company(device: &Device) -> Result<()> {
    let reductions: [Reduction<f32>; 6] = reductions!();
    let shapes = [[600, 45], [3000, 5], [37, 1100], [260, 270]];
    for [rows, columns] in shapes
        .into_iter()
        .take(if device.is_cuda() { 1 } else { 4 })
    {
        let x = rough::<f32>(device, 3, &[rows, columns])?;
        let y = rough::<f32>(device, 5, &[columns, rows])?;
        for operand in [x.transpose(), x.slice(s![.., 1..]), &x + y.transpose()] {
            for axes in [&[0][..], &[1], &[0, 1]] {
                check_company(
                    &operand,
                    axes,
                    &reductions[..if device.is_cuda() { 1 } else { 2 }],
                )?;
            }
        }
    }
    Ok(())
}

fn an_overflow_changes_no_other_row_or_column(device: &Device) -> Result<()> {
    let reductions: [Reduction<f32>; 6] = reductions!();
    let matrices = geometries(device).iter().filter(|each| each.0.len() == 2);
    for &(shape, axes) in matrices {
        let x = rough::<f32>(device, 7, shape)?;
        for huge in [3e38, f32::INFINITY, f32::NAN] {
            let mut spoiled = x.clone();
            spoiled.assign(if axes == [0] { s![.., 0] } else { s![0, ..] }, huge)?;
            for (name, reduce) in &reductions[..if device.is_cuda() { 2 } else { 6 }] {
                for operand in [|x: &Expr<f32>| x.clone(), |x: &Expr<f32>| -x] {
                    let [clean, spoiled] = [&x, &spoiled].map(|x| bits(&reduce(&operand(x), axes)));
                    assert!(
                        clean?[1..] == spoiled?[1..],
                        "{name} of {shape:?} over {axes:?}, beside {huge}"
                    );
                }
            }
        }
    }
    Ok(())
}

fn a_zero_extreme_has_the_same_sign_in_any_order(device: &Device) {
    for len in [2, 40, 3000] {
        for at in [0, len / 2, len - 1] {
            let mut values = vec![-0f32; len];
            values[at] = 0.0;
            let rows = vector(device, &values.repeat(9)).reshape([9, -1]);
            let columns = rows.transpose().eval().expect("it fits");
            for (x, axis) in [(&rows, 1), (&columns, 0)] {
                assert_values(&x.max(axis), &[0.0; 9]);
                assert_values(&x.nanmin(axis), &[-0.0; 9]);
                assert_values(&(-x).cast::<f64>().min(axis), &[-0.0; 9]);
                assert_values(&(-x.abs()).max(axis), &[-0.0; 9]);
            }
        }
    }
}
