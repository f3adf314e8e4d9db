//! What the criterion benchmarks share: the devices and the timing loop.

use criterion::{Bencher, BenchmarkGroup, Criterion, SamplingMode, measurement::WallTime};
use evenkeel::{Device, Result};
use std::hint::black_box;
use std::time::{Duration, Instant};

/// The CPU, and the GPU if there is one.
pub fn devices() -> Result<Vec<Device>> {
    let mut devices = vec![Device::cpu(), Device::best()?];
    devices.dedup();
    Ok(devices)
}

/// The first part of a benchmark's name.
pub fn label(device: &Device) -> &'static str {
    if device.is_cuda() { "cuda" } else { "cpu" }
}

/// Short defaults, as there are many cases. The command line overrides them.
pub fn criterion() -> Criterion {
    Criterion::default()
        .sample_size(10)
        .nresamples(2000)
        .warm_up_time(Duration::from_millis(30))
        .measurement_time(Duration::from_millis(150))
        .configure_from_args()
}

/// The group of a device's benchmarks.
pub fn group<'a>(criterion: &'a mut Criterion, device: &Device) -> BenchmarkGroup<'a, WallTime> {
    let mut group = criterion.benchmark_group(label(device));
    group.sampling_mode(SamplingMode::Flat);
    group
}

/// Times batches of `call`. Results are dropped, and the device done, inside the time.
pub fn time<R>(bencher: &mut Bencher, device: &Device, mut call: impl FnMut() -> Result<R>) {
    bencher.iter_custom(|calls| {
        let start = Instant::now();
        for _ in 0..calls {
            black_box(call().expect("the benchmark evaluates"));
        }
        device.synchronize().expect("the device finishes");
        start.elapsed()
    });
}
