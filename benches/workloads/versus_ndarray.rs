//! Two expressions beside the same steps in ndarray, one array per step.

use crate::common;
use crate::inputs::{Inputs, Size, VALUES, WITH_ZEROS};
use criterion::{BenchmarkId, Criterion};
use evenkeel::{Array, Device, Result, where_};
use ndarray::{Array1, Zip};
use std::cell::LazyCell;

const TINY: Size = Size {
    name: "tiny",
    rows: 4,
    columns: 4,
};
const SIXTEEN_MILLION: Size = Size {
    name: "16M",
    rows: 4096,
    columns: 4096,
};

/// A dividend and a divisor.
fn operands(device: &Device, size: Size) -> [Array<f32>; 2] {
    let mut inputs = Inputs::new(device, size);
    [VALUES, WITH_ZEROS].map(|source| inputs.matrix(source))
}

fn chain(a: &Array<f32>, b: &Array<f32>) -> Result<Array<f32>> {
    a.safe_div(b).sigmoid().mean(..).eval()
}

fn chain_in_ndarray(a: &Array1<f32>, b: &Array1<f32>) -> Array1<f32> {
    let quotient = Zip::from(a)
        .and(b)
        .map_collect(|&a, &b| if b == 0.0 { 0.0 } else { a / b });
    let squashed = quotient.mapv_into(|x| 1.0 / (1.0 + (-x).exp()));
    Array1::from_iter(squashed.mean())
}

/// Two arrays, three scalars and seven operations.
fn dozen_nodes(a: &Array<f32>, b: &Array<f32>) -> Result<Array<f32>> {
    (where_(a.greater(b), (a * 2f32 + b).abs(), a - 1f32) * 0.5f32).eval()
}

fn dozen_nodes_in_ndarray(a: &Array1<f32>, b: &Array1<f32>) -> Array1<f32> {
    let mask = Zip::from(a).and(b).map_collect(|a, b| a > b);
    let (above, below) = ((a * 2.0 + b).mapv_into(f32::abs), a - 1.0);
    let branches = Zip::from(&mask).and(&above).and(&below);
    branches.map_collect(|&set, &above, &below| if set { above } else { below }) * 0.5
}

fn compare(
    criterion: &mut Criterion,
    name: &str,
    size: Size,
    ours: fn(&Array<f32>, &Array<f32>) -> Result<Array<f32>>,
    theirs: fn(&Array1<f32>, &Array1<f32>) -> Array1<f32>,
) -> Result<()> {
    let mut group = criterion.benchmark_group("versus_ndarray");
    group.sampling_mode(criterion::SamplingMode::Flat);
    let function = format!("{name}_{}", size.name);
    for device in common::devices()? {
        let operands = LazyCell::new(|| operands(&device, size));
        let id = BenchmarkId::new(&function, common::label(&device));
        group.bench_function(id, |bencher| {
            let [a, b] = &*operands;
            common::time(bencher, &device, || ours(a, b));
        });
    }
    let operands = LazyCell::new(|| {
        operands(&Device::cpu(), size)
            .map(|array| Array1::from(array.to_vec().expect("the input is read")))
    });
    group.bench_function(BenchmarkId::new(&function, "ndarray"), |bencher| {
        let [a, b] = &*operands;
        bencher.iter(|| theirs(a, b));
    });
    Ok(())
}

pub fn benchmark(criterion: &mut Criterion) -> Result<()> {
    compare(criterion, "chain", SIXTEEN_MILLION, chain, chain_in_ndarray)?;
    compare(
        criterion,
        "dozen_nodes",
        TINY,
        dozen_nodes,
        dozen_nodes_in_ndarray,
    )
}
