//! Times the exported cases in one Rust peer: `rust-peers ndarray|candle FOLDER`.
//!
//! Prints the same JSON lines, from the same timing rule, as `benches/compare/worker.py`.

mod case;
mod with_candle;
mod with_ndarray;

use anyhow::{Result, bail};
use case::{Case, Variant};
use std::time::Instant;

const WARM_UP_SECONDS: f64 = 0.03;
const BATCH_SECONDS: f64 = 0.01;
const BUDGET_SECONDS: f64 = 0.2;
const MIN_BATCHES: usize = 3;
const MAX_BATCHES: usize = 10;

/// The median over batches of the seconds that one call takes.
fn seconds_per_call(variant: &dyn Variant) -> f64 {
    let batch = |calls: usize| {
        let start = Instant::now();
        (0..calls).for_each(|_| variant.run());
        start.elapsed().as_secs_f64() / calls as f64
    };
    let mut calls = 1;
    let mut estimate = batch(calls);
    while estimate * (calls as f64) < WARM_UP_SECONDS {
        calls *= 2;
        estimate = batch(calls);
    }
    let calls = (BATCH_SECONDS / estimate).ceil() as usize;
    let batches = ((BUDGET_SECONDS / estimate) as usize).clamp(MIN_BATCHES, MAX_BATCHES);
    let mut times: Vec<f64> = (0..batches).map(|_| batch(calls)).collect();
    times.sort_by(f64::total_cmp);
    (times[batches / 2] + times[(batches - 1) / 2]) / 2.0
}

fn version(package: &str) -> Option<&'static str> {
    let entry = format!("name = \"{package}\"\nversion = \"");
    let (_, rest) = include_str!("../Cargo.lock").split_once(&entry)?;
    rest.split('"').next()
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [peer, folder] = arguments.as_slice() else {
        bail!("usage: rust-peers ndarray|candle FOLDER");
    };
    let (variants, package): (fn(&Case) -> _, _) = match peer.as_str() {
        "ndarray" => (with_ndarray::variants, "ndarray"),
        "candle" => (with_candle::variants, "candle-core"),
        _ => bail!("unknown peer {peer}"),
    };
    println!("{}", serde_json::json!({ "version": version(package) }));
    std::env::set_current_dir(folder)?;
    let cases: Vec<Case> = serde_json::from_slice(&std::fs::read("cases.json")?)?;
    for case in &cases {
        for variant in variants(case)? {
            let line = serde_json::json!({
                "case": case.name,
                "sample": variant.sample(case.stride)?,
                "seconds": seconds_per_call(&*variant),
            });
            println!("{line}");
        }
    }
    Ok(())
}
