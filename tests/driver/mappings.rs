//! Reductions at the edges of each thread mapping: their bits, and the memory that they need.

use evenkeel::{Array, Device, Expr, Float, Result, eval, f16, normal};

use crate::harness::{array, assert_close};
use crate::simulator::{Trace, gpu};

fn bits<T: Float>(x: &Expr<T>) -> Vec<u64> {
    let values = x.cast::<f64>().to_vec().unwrap();
    values.into_iter().map(f64::to_bits).collect()
}

/// Asserts that a variance has the same bits alone, in a row that stays on chip, and in a step so
/// heavy that it computes its tile in parts and stores what it reads.
fn assert_one_order<T: Float>(device: &Device, shape: [usize; 2], axis: usize) -> Result<()> {
    let x = normal::<f64>(device, 1, shape).cast::<T>().eval()?;
    let variance = || x.cast::<f64>().var(axis, 0);
    let alone = variance().eval()?;
    // Threads past the end of a row or column have empty batches, which must add nothing.
    assert!(alone.to_vec()?.iter().all(|&it| it > 0.0), "{shape:?}");
    let centred = |by: Expr<f64>| bits(&(x.cast::<f64>() - by.expand_dims(axis)));
    let resident = centred(variance());
    assert!(resident == centred(alone.clone().into()), "{shape:?}");
    let heavy = x.cast::<f64>().exp().tanh();
    let (beside, ..) = eval((variance(), heavy.sum(axis), x.argmax(axis), heavy))?;
    assert!(bits(&beside) == bits(&alone), "{shape:?}");
    Ok(())
}

on_gpu! {
    fn a_reductions_order_does_not_depend_on_its_step() {
        let device = gpu();
        for shape in [[9, 7], [5, 100], [3, 751], [2, 4099], [2, 16_384], [2, 20_001]] {
            assert_one_order::<f32>(&device, shape, 1)?;
        }
        for shape in [[23, 40], [700, 3], [300, 132], [300, 257]] {
            assert_one_order::<f32>(&device, shape, 0)?;
        }
        assert_one_order::<f16>(&device, [3, 601], 1)?;
        assert_one_order::<f16>(&device, [300, 257], 0)?;
        assert_one_order::<f64>(&device, [3, 1501], 1)?;
    }
}

simulated! {
    with ("CUDASIM_SMS", "132");
    with ("EVENKEEL_TUNING", "reduce_elements=4");
    fn many_column_variances_fit_in_shared_memory_and_get_more_scratch() {
        const SHAPE: [usize; 2] = [66, 20_480];
        let device = gpu();
        // Each column alternates between 0 and twice its number, which is then its deviation.
        let value = |at: usize| (at / SHAPE[1] % 2 * 2 * (at % SHAPE[1])) as f32;
        let values: Vec<f32> = (0..SHAPE[0] * SHAPE[1]).map(value).collect();
        let x = array(&device, &values, &SHAPE);
        let scaled = |by: f64| (x.cast::<f64>() * by).var(0, 0);
        let all = (scaled(1.), scaled(2.), scaled(3.), scaled(4.), scaled(5.), scaled(6.));
        let (all, trace) = Trace::of(&device, || eval(all))?;
        assert!(trace.count("launch") <= 2 && trace.total("alloc", "bytes") > 8 << 20, "{trace:?}");
        let all: [Array<f64>; 6] = all.into();
        for (variances, by) in all.iter().zip(1..) {
            for (column, variance) in variances.to_vec()?.into_iter().enumerate() {
                assert_close(variance, (by * column).pow(2) as f64, 1e-12);
            }
        }
    }

    fn gathered_rows_are_read_in_packs() {
        let device = gpu();
        let table = array(&device, &(0..640).map(|at| at as f32).collect::<Vec<_>>(), &[10, 64]);
        let picks = array(&device, &[7, 0, 7, 3], &[4]);
        let (sums, trace) = Trace::of(&device, || table.take_or(0, &picks, 0.0).sum(1).eval())?;
        assert_eq!(sums.to_vec()?, [7, 0, 7, 3].map(|row| (row * 64 * 64 + 63 * 32) as f32));
        // Eight sectors a row, and one for each warp's indices.
        assert!(trace.total("launch", "sectors_read") <= 4 * 9, "{trace:?}");
    }
}
