//! Memory stays bounded, grows linearly with the graph, and runs out as an error.

use std::time::Instant;

use evenkeel::{Array, Device, Error, Expr, Result, arange, concat, keep, s};

use crate::harness::{assert_close, assert_values, cost, counting, vector};
use crate::heap;

on_each_device!(
    alone: an_impossible_allocation_is_an_error,
    changing_shapes_and_expressions_stay_within_the_limits,
    #[ignore = "long on a simulated GPU"]
    so_do_100_000_evaluations,
    memory_grows_linearly_with_the_graph,
    a_long_sum_keeps_a_few_terms_at_a_time,
    the_pool_follows_what_has_been_live,
    the_pool_keeps_to_a_limit_that_is_set,
    finding_a_bad_index_takes_linear_work,
    #[ignore = "prints a measurement"]
    growth_from_10_000_to_100_000_nodes,
);

const PLANS: usize = 1024;
const MODULES: usize = 512;

fn an_impossible_allocation_is_an_error(device: &Device) -> Result<()> {
    let mut x = vector(device, &[1f64, 2.]);
    let held = device.stats().bytes_held;
    // Beyond any address space, just within `isize` bytes, and beyond `usize` bytes.
    for len in [1 << 56, (1 << 60) - 2, 1 << 62] {
        let huge = x.broadcast_to([len / 2, 2]);
        let needs_a_temporary = concat([&huge, &x.reshape([1, 2])], 0).slice(s![0]);
        for error in [
            Array::<f64>::zeros(device, [len]).err(),
            (&huge + 1.0).eval().err(),
            huge.to_vec().err(),
            huge.explain_nan().err(),
            x.assign(s![..], needs_a_temporary).err(),
        ] {
            let Some(Error::OutOfMemory { bytes, .. }) = error else {
                panic!("{error:?} for {len} elements")
            };
            assert!(bytes >= 8 * len as u128);
        }
    }
    assert_values(&(&x * 2.0), &[2., 4.]);
    assert_eq!(device.stats().bytes_held, held);
    Ok(())
}

/// Evaluates expressions of changing shape and of `structures` kinds, and checks the caches.
fn churn(device: &Device, evaluations: usize, structures: usize) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    let source = counting(device, &[70 * 70]);
    let mut halfway = 0;
    for evaluation in 0..evaluations {
        let (rows, columns) = (rng.usize(1..70), rng.usize(1..70));
        let mut x = source.slice(s![..rows * columns]).reshape([rows, columns]);
        let (mut last, mut structure) = ((rows * columns - 1) as f32, rng.usize(1..=structures));
        while structure > 1 {
            (x, last) = match structure % 2 {
                0 => (x + 3.0, last + 3.0),
                _ => (x * 2.0, last * 2.0),
            };
            structure /= 2;
        }
        assert_eq!(x.eval()?.max(..).item()?, last);

        let stats = device.stats();
        assert!(
            stats.plans <= 2 * PLANS && stats.modules <= MODULES,
            "{stats:?}"
        );
        assert!(stats.bytes_pooled < 1 << 20, "{stats:?}");
        if evaluation == evaluations / 2 {
            halfway = heap::live();
        }
    }
    let end = heap::live();
    println!(
        "{:?}; heap {halfway} halfway, {end} at the end",
        device.stats()
    );
    assert!(end < halfway + halfway / 4, "{halfway} grew to {end}");
    drop(source);
    assert_eq!(device.stats().bytes_held, 0);
    Ok(())
}

fn changing_shapes_and_expressions_stay_within_the_limits(device: &Device) -> Result<()> {
    let (evaluations, structures) = if device.is_cuda() {
        (1600, 4)
    } else {
        (5000, 4096)
    };
    churn(device, evaluations, structures)
}

fn so_do_100_000_evaluations(device: &Device) -> Result<()> {
    churn(device, 100_000, 2 * MODULES)
}

fn a_long_sum_keeps_a_few_terms_at_a_time(device: &Device) -> Result<()> {
    type Term = fn(&Expr<f32>) -> Expr<f32>;
    let (side, terms) = if device.is_cuda() {
        (192, 30)
    } else {
        (256, 400)
    };
    let x = Array::full(device, 1f32, [side, side])?;
    let share = 1.0 / side as f32;
    let kinds: [(Term, f32); 3] = [
        (|x| x.softmax(0), share),
        (|x| x.softmax(1), share),
        (
            |x| {
                concat([x.slice(s![..1]), x.slice(s![1..])], 0)
                    .is_finite()
                    .cast()
            },
            1.0,
        ),
    ];
    for ((term, value), total_first) in kinds
        .into_iter()
        .flat_map(|kind| [(kind, true), (kind, false)])
    {
        let total = (0..terms).fold(Expr::from(0f32), |total, i| match term(&(&x * i as f32)) {
            term if total_first => total + term,
            term => term + total,
        });
        device.trim()?;
        device.set_pool_limit(usize::MAX);
        let first = total.eval()?.slice(s![0, 0]).item()?;
        assert_close(first, f64::from(terms) * f64::from(value), 1e-5);
        // With no limit, the pool ends up with as many blocks as were ever live together.
        let arrays = device.stats().bytes_pooled / (4 * x.len());
        assert!(arrays <= 6, "{arrays} arrays at once");
    }
    Ok(())
}

fn the_pool_follows_what_has_been_live(device: &Device) -> Result<()> {
    let (bytes, parts) = if device.is_cuda() {
        (12 << 20, 12)
    } else {
        (64 << 20, 256)
    };
    let part = Array::<i64>::zeros(device, [bytes / parts / 8])?;
    let mut grown = part.clone();
    for _ in 1..parts {
        grown = concat([&grown, &part], 0).eval()?;
        // The old array and the new one are live together.
        let stats = device.stats();
        assert!(
            stats.bytes_held + stats.bytes_pooled <= 2 * 2 * bytes + bytes / 2,
            "{stats:?}"
        );
    }
    Ok(())
}

fn the_pool_keeps_to_a_limit_that_is_set(device: &Device) -> Result<()> {
    let churn = || (1..6).try_for_each(|len| Array::<u8>::zeros(device, [len << 10]).map(drop));
    churn()?;
    assert_eq!(device.stats().bytes_pooled, 15 << 10);
    device.set_pool_limit(6 << 10);
    assert_eq!(device.stats().bytes_pooled, 5 << 10);
    device.set_pool_limit(0);
    churn()?;
    assert_eq!(device.stats().bytes_pooled, 0);
    device.set_pool_limit(None);
    churn()?;
    assert_eq!(device.stats().bytes_pooled, 15 << 10);
    Ok(())
}

fn finding_a_bad_index_takes_linear_work(device: &Device) -> Result<()> {
    const TAKES: i32 = 1000;
    let next = vector(device, &(1..TAKES).collect::<Vec<_>>());
    let end = (0..TAKES).fold(Expr::from(vector(device, &[0, 0])), |at, _| {
        next.take(0, at)
    });
    let (error, failing) = cost(device, || Ok(end.eval().unwrap_err()))?;
    assert!(
        matches!(
            error,
            Error::Index {
                index: 999,
                size: 999,
                ..
            }
        ),
        "{error}"
    );
    let launches = end.plan()?.launches() as u64;
    assert!(
        failing.launches < 4 * launches,
        "{failing:?} for a plan of {launches}"
    );
    Ok(())
}

/// Builds a graph of about so many nodes over an array, whose first element stays NaN.
type Graph = fn(Expr<f32>, usize) -> Expr<f32>;

const GRAPHS: [(&str, Graph); 6] = [
    ("chain", |x, nodes| (0..nodes).fold(x, |x, _| x + 1.0)),
    ("shared", |x, nodes| {
        let step = |(a, b): (Expr<f32>, Expr<f32>), _| (&a + &b, a * b);
        (0..nodes / 2).fold((x.clone(), x), step).0
    }),
    ("views", |x, nodes| {
        (0..nodes / 2).fold(x, |x, _| x.transpose() + &x)
    }),
    ("reductions", |x, nodes| {
        (0..nodes / 2).fold(x, |x, _| x.mean(keep(1)) - x)
    }),
    ("inputs", |x, nodes| {
        let device = x.eval().unwrap().device().clone();
        (0..nodes / 2).fold(x, |x, _| x + counting(&device, &[2]))
    }),
    ("concat", |x, nodes| {
        concat((0..nodes).map(|part| &x + part as f32), 0)
    }),
];

/// The peak bytes, total bytes and microseconds of building a graph, using it and dropping it.
fn growth(device: &Device, graph: Graph, nodes: usize, explain: bool) -> [usize; 3] {
    let x = (arange::<f32>(device, 4).reshape([2, 2]) - 1.0).sqrt();
    let (x, start) = (x.eval().unwrap(), Instant::now());
    let [peak, total] = heap::measure(|| {
        let result = graph(x.into(), nodes);
        assert!(match explain {
            true => result.explain_nan().unwrap().is_some(),
            false => result.to_vec().unwrap()[0].is_nan(),
        });
    });
    [peak, total, start.elapsed().as_micros() as usize]
}

/// Checks that ten times the nodes take at most 20 times the memory: tables grow by doubling.
fn compare_growth(device: &Device, nodes: usize, explain: bool) {
    for (name, graph) in GRAPHS {
        let [small, large] = [nodes, 10 * nodes].map(|nodes| growth(device, graph, nodes, explain));
        println!("{name}, explained {explain}: [peak, total, us] {small:?} -> {large:?}");
        assert!(
            large[0] < 20 * small[0] && large[1] < 20 * small[1],
            "{name}"
        );
    }
}

fn memory_grows_linearly_with_the_graph(device: &Device) {
    compare_growth(device, if device.is_cuda() { 300 } else { 1000 }, false);
}

fn growth_from_10_000_to_100_000_nodes(device: &Device) {
    compare_growth(device, 10_000, false);
    compare_growth(device, 10_000, true);
}
