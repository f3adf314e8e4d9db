//! What an evaluation costs: launches, temporaries and compilations.

use evenkeel::{Array, Device, Expr, Result, eval, keep, s, where_};

use crate::harness::{assert_values, cost, counting, vector};

on_each_device!(
    alone: building_and_inferring_run_nothing,
    a_chain_into_a_reduction_is_one_launch,
    views_and_broadcasts_make_no_temporary,
    a_row_that_fits_is_reduced_and_mapped_in_one_launch,
    a_gather_fuses_into_a_reduction,
    several_outputs_share_one_launch,
    new_scalars_compile_nothing,
    new_sizes_compile_only_a_few_layouts,
    freed_memory_is_pooled_until_trimmed,
);

/// Asserts one launch that allocates the result and little else, next to an `[200, 300]` input.
#[track_caller]
fn assert_fused(device: &Device, x: &Expr<f32>) {
    const SCRATCH: usize = 200 * 300;
    let (result, cost) = cost(device, || x.eval()).unwrap();
    assert_eq!(cost.launches, 1, "{cost:?}");
    assert!(cost.bytes < 4 * result.len() + SCRATCH, "{cost:?}");
}

fn building_and_inferring_run_nothing(device: &Device) -> Result<()> {
    let x = counting(device, &[200, 300]);
    let (shape, cost) = cost(device, || {
        (x.softmax(0).transpose() + x.sum(1)).infer_shape()
    })?;
    assert_eq!(*shape, [300, 200]);
    assert_eq!((cost.launches, cost.compilations, cost.bytes), (0, 0, 0));
    Ok(())
}

fn a_chain_into_a_reduction_is_one_launch(device: &Device) {
    let (a, b) = (counting(device, &[200, 300]), counting(device, &[200, 300]));
    let chain = a.safe_div(&b).sigmoid();
    assert_fused(device, &chain.mean(..));
    assert_fused(device, &chain.sum(0));
    assert_fused(device, &chain.max(1));
    assert_fused(device, &chain.var(.., 0));
    assert_fused(device, &chain.nanmean(1));
    assert_fused(device, &chain.logsumexp(1));
}

fn views_and_broadcasts_make_no_temporary(device: &Device) {
    let (a, b) = (counting(device, &[200, 300]), counting(device, &[300, 200]));
    let (row, column) = (counting(device, &[300]), counting(device, &[200, 1]));
    assert_fused(device, &(&a + b.transpose()));
    assert_fused(device, &where_(column.less(&row), &a, -1.0));
    assert_fused(device, &(&a * 2.0).slice(s![..;-1, 1..]).transpose().sum(0));
    assert_fused(device, &((&a + 1.0).reshape([300, 200]) * &b));
    assert_fused(device, &(&column - &row).abs().min(1));
}

fn a_row_that_fits_is_reduced_and_mapped_in_one_launch(device: &Device) {
    for shape in [[20_000, 3], [200, 300], [4, 16_000]] {
        let x = counting(device, &shape);
        assert_fused(device, &x.softmax(-1));
        assert_fused(device, &(&x * 0.5).log_softmax(-1));
        assert_fused(
            device,
            &(&x - x.mean(keep(-1))).safe_div(x.std(keep(-1), 0)),
        );
    }
}

fn a_gather_fuses_into_a_reduction(device: &Device) {
    let (table, indices) = (counting(device, &[10, 300]), vector(device, &[3; 200]));
    assert_fused(device, &table.take(0, &indices).square().sum(1));
    assert_fused(device, &table.take_or(0, &indices, 0.0).sum(0));
}

fn several_outputs_share_one_launch(device: &Device) -> Result<()> {
    let x = counting(device, &[4]);
    let shared = &x * 2.0;
    let ((plus, large, whole), maps) = cost(device, || {
        eval((
            &(&shared + 1.0),
            &shared.greater(3.0),
            &shared.cast::<i64>(),
        ))
    })?;
    assert_values(&plus, &[1.0, 3.0, 5.0, 7.0]);
    assert_values(&large, &[false, false, true, true]);
    assert_values(&whole, &[0, 2, 4, 6]);

    let ((low, high, total), reductions) = cost(device, || {
        eval((&shared.min(..), &shared.argmax(..), &shared.sum(..)))
    })?;
    assert_eq!((low.item()?, high.item()?, total.item()?), (0.0, 3, 12.0));
    assert_eq!((maps.launches, reductions.launches), (1, 1));
    Ok(())
}

fn new_scalars_compile_nothing(device: &Device) -> Result<()> {
    let x = counting(device, &[3]);
    let line = |slope: f32, offset: f32| (&x * slope + offset).to_vec();
    line(2.0, 3.0)?;
    for (slope, offset) in [(0.0, 0.0), (1.0, 1.0), (1.0, 0.0), (-7.5, 2.0)] {
        let (values, cost) = cost(device, || line(slope, offset))?;
        assert_eq!(values, [offset, slope + offset, 2.0 * slope + offset]);
        assert_eq!(cost.compilations, 0);
    }
    Ok(())
}

fn new_sizes_compile_only_a_few_layouts(device: &Device) -> Result<()> {
    let sweep = || {
        (1..150).try_for_each(|n| {
            let total = (counting(device, &[n]) + 1.0).sum(..).item()?;
            assert_eq!(total, (n * (n + 1) / 2) as f32);
            let x = counting(device, &[n, 151 - n]) - counting(device, &[151 - n]);
            x.eval().map(drop)
        })
    };
    let (first, second) = (cost(device, sweep)?.1, cost(device, sweep)?.1);
    assert!(first.compilations <= 12, "{first:?}");
    assert_eq!(second.compilations, 0);
    Ok(())
}

fn freed_memory_is_pooled_until_trimmed(device: &Device) -> Result<()> {
    let bytes = 1 << 20;
    let x = Array::<u8>::zeros(device, [bytes])?;
    let clone = x.clone();
    assert!((bytes..2 * bytes).contains(&device.stats().bytes_held));
    drop((x, clone));
    assert_eq!(device.stats().bytes_held, 0);
    assert!(device.stats().bytes_pooled >= bytes);
    device.trim()?;
    assert_eq!(device.stats().bytes_pooled, 0);
    Ok(())
}
