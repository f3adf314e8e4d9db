//! The workloads that evenkeel is compared on, at each size and on each device.
//!
//! Besides criterion's own arguments, it takes two commands. A `CASE` is a benchmark's name, such
//! as `cpu/softmax/large`.
//!
//! - `export FOLDER CASE...` writes inputs and results for the peers, for `benches/compare`.
//! - `repeat CALLS CASE` evaluates once cold and `CALLS` times warm, for `benches/counts.py`.

#[path = "../common/mod.rs"]
mod common;
mod export;
mod inputs;
mod table;
mod versus_ndarray;

use criterion::{BenchmarkId, Throughput};
use evenkeel::Device;
use inputs::{Inputs, Size};
use std::cell::LazyCell;
use std::path::Path;
use table::{Job, WORKLOADS, Workload};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// One workload at one size on one device.
struct Case {
    device: Device,
    workload: &'static Workload,
    size: Size,
}

impl Case {
    fn all_on(device: &Device) -> impl Iterator<Item = Case> {
        WORKLOADS.iter().flat_map(|workload| {
            Size::all_on(device).map(|size| Case {
                device: device.clone(),
                workload,
                size,
            })
        })
    }

    fn named(name: &str) -> Outcome<Case> {
        let devices = common::devices()?;
        let mut cases = devices.iter().flat_map(Case::all_on);
        let found =
            cases.find(|case| name == format!("{}/{}", common::label(&case.device), case.name()));
        Ok(found.ok_or(format!("no case is named {name}"))?)
    }

    fn name(&self) -> String {
        format!("{}/{}", self.workload.0, self.size.name)
    }

    fn inputs(&self) -> Inputs {
        Inputs::new(&self.device, self.size)
    }

    fn job(&self, inputs: &mut Inputs) -> Box<dyn Job> {
        self.workload.1(inputs)
    }
}

fn benchmark() -> Outcome {
    let mut criterion = common::criterion();
    for device in common::devices()? {
        let mut group = common::group(&mut criterion, &device);
        for case in Case::all_on(&device) {
            let job = LazyCell::new(|| {
                let job = case.job(&mut case.inputs());
                job.run().expect("the first call compiles");
                device.synchronize().expect("the device finishes");
                job
            });
            group.throughput(Throughput::Elements(case.size.len() as u64));
            let id = BenchmarkId::new(case.workload.0, case.size.name);
            group.bench_function(id, |bencher| {
                let job = &*job;
                common::time(bencher, &device, || job.run());
            });
        }
    }
    versus_ndarray::benchmark(&mut criterion)?;
    criterion.final_summary();
    Ok(())
}

/// Kept out of line, so that callgrind can count inside it alone.
#[inline(never)]
fn warm_calls(job: &dyn Job, calls: u64) -> evenkeel::Result<()> {
    (0..calls).try_for_each(|_| job.run().map(drop))
}

fn repeat(calls: u64, case: &Case) -> Outcome {
    let job = case.job(&mut case.inputs());
    let result_bytes = job.run()?;
    let before = case.device.stats();
    warm_calls(&*job, calls)?;
    case.device.synchronize()?;
    let after = case.device.stats();
    let summary = serde_json::json!({
        "elements": case.size.len(),
        "result_bytes": result_bytes,
        "launches": (after.launches - before.launches) / calls,
        "allocated_bytes": (after.bytes_allocated - before.bytes_allocated) / calls,
    });
    println!("{summary}");
    Ok(())
}

fn main() -> Outcome {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match *arguments.iter().map(String::as_str).collect::<Vec<_>>() {
        ["export", folder, ref cases @ ..] => export::export(Path::new(folder), cases),
        ["repeat", calls, case] => repeat(calls.parse()?, &Case::named(case)?),
        _ => benchmark(),
    }
}
