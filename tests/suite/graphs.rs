//! Random expression graphs: fused, step by step and the reference must agree.
//!
//! `EVENKEEL_TEST_GRAPHS` sets how many run and `EVENKEEL_TEST_SEED` the seed of the first:
//!
//! ```sh
//! EVENKEEL_TEST_GRAPHS=1000000 cargo test --release --test suite random_graphs_keep_every_promise::cpu -- --nocapture
//! ```

use evenkeel::Device;

use crate::harness::run_child;
use crate::model::{Rng, random_graph, verify, verify_bad_index};

on_each_device!(random_graphs_keep_every_promise);

/// A number from the environment variable `EVENKEEL_TEST_<name>`.
fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(format!("EVENKEEL_TEST_{name}")).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("EVENKEEL_TEST_{name} is not a number")),
    )
}

fn random_graphs_keep_every_promise(device: &Device) {
    const REPORTED: usize = 5;
    // Every graph compiles new kernels on a GPU.
    let count = setting("GRAPHS").unwrap_or(if device.is_cuda() { 60 } else { 3000 });
    let first = setting("SEED").unwrap_or(0);
    let large_odds = setting("LARGE_ODDS").unwrap_or(100);
    let print_digests = setting("DIGESTS").is_some();

    let (mut bounded, mut free, mut failures) = (0, 0, Vec::new());
    for seed in first..first + count {
        let graph = random_graph(seed, large_odds as usize);
        let spoiled = |tally| verify_bad_index(device, &graph, &mut Rng::new(seed)).map(|()| tally);
        match verify(device, &graph).and_then(spoiled) {
            Ok(tally) => {
                (bounded, free) = (bounded + tally.bounded, free + tally.free);
                if print_digests {
                    println!("seed {seed} has digest {:016x}", tally.digest);
                }
            }
            Err(report) => failures.push(format!("EVENKEEL_TEST_SEED={seed} {report}")),
        }
        if failures.len() == REPORTED {
            break;
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    println!("{count} graphs on {device}: {bounded} results checked, {free} with no promise");
}

/// Runs the same graphs under each setting of `variable` and compares the bits of their results.
fn assert_same_bits(variable: &str, values: &[&str], graphs: u64, large_odds: &str) {
    let graphs = setting("GRAPHS").unwrap_or(graphs);
    let digests = |value: &str| {
        let environment = [
            (variable, value),
            ("EVENKEEL_TEST_GRAPHS", &graphs.to_string()),
            ("EVENKEEL_TEST_LARGE_ODDS", large_odds),
            ("EVENKEEL_TEST_DIGESTS", "1"),
        ];
        let test = concat!(module_path!(), "::random_graphs_keep_every_promise::cpu");
        let printed = run_child(test, &environment);
        let lines = printed.lines().filter(|line| line.contains(" has digest "));
        lines.map(str::to_owned).collect::<Vec<_>>()
    };
    let first = digests(values[0]);
    assert_eq!(first.len() as u64, graphs);
    for value in &values[1..] {
        for (this, that) in digests(value).iter().zip(&first) {
            assert_eq!(
                this, that,
                "{variable}={value} against {}, with EVENKEEL_TEST_LARGE_ODDS={large_odds}",
                values[0]
            );
        }
    }
}

/// The setting is a cap, so a level that this CPU lacks repeats the best one it has.
#[test]
fn every_simd_level_gives_the_same_bits() {
    assert_same_bits("EVENKEEL_SIMD", &["baseline", "avx2", "avx512"], 800, "100");
}

#[test]
fn every_thread_count_gives_the_same_bits() {
    assert_same_bits("EVENKEEL_THREADS", &["1", "2", "7"], 40, "1");
}

/// Arrays large enough to need them would take too long, so a setting asks for them.
#[test]
fn cuda_kernels_with_64_bit_indices_keep_every_promise() {
    let test = concat!(module_path!(), "::random_graphs_keep_every_promise::cuda");
    run_child(
        test,
        &[
            ("EVENKEEL_TUNING", "index_bits=64"),
            ("EVENKEEL_TEST_LARGE_ODDS", "4"),
        ],
    );
}
