//! The fixed cost of a call: compiled, warm, and at sizes never seen before.
//!
//! It prints a table. With `--serve` it instead times each case that it reads the name of, so that
//! `compare.py` can take turns between it and the peers.

use evenkeel::{Array, Device, Expr, Result, compile, s, uniform, where_};
use std::hint::black_box;
use std::time::Instant;

const CASES: [&str; 9] = [
    "call_into_1",
    "call_into_1000",
    "call_1",
    "call_1000",
    "eval_1",
    "eval_1000",
    "new_sum",
    "new_softmax",
    "new_iou",
];

/// Two arrays, three scalars and seven operations.
fn dozen(a: &Expr<f32>, b: &Expr<f32>) -> Expr<f32> {
    where_(a.greater(b), (a * 2.0 + b).abs(), a - 1.0) * 0.5
}

/// The intersection over union of each box of `a` with each of `b`. A box is `[x0, y0, x1, y1]`.
fn iou(a: &Expr<f32>, b: &Expr<f32>) -> Expr<f32> {
    let [ax0, ay0, ax1, ay1] = [0, 1, 2, 3].map(|at| a.slice(s![.., at]).expand_dims(1));
    let [bx0, by0, bx1, by1] = [0, 1, 2, 3].map(|at| b.slice(s![.., at]));
    let width = (ax1.minimum(&bx1) - ax0.maximum(&bx0)).maximum(0.0);
    let height = (ay1.minimum(&by1) - ay0.maximum(&by0)).maximum(0.0);
    let shared = width * height;
    let areas = (ax1 - ax0) * (ay1 - ay0) + (bx1 - bx0) * (by1 - by0);
    shared.safe_div(areas - &shared)
}

/// The mean nanoseconds of a call on each item.
fn time<T, R>(
    items: impl ExactSizeIterator<Item = T>,
    mut call: impl FnMut(T) -> Result<R>,
) -> Result<f64> {
    let (count, start) = (items.len(), Instant::now());
    for item in items {
        black_box(call(item)?);
    }
    Ok(start.elapsed().as_nanos() as f64 / count as f64)
}

fn run(device: &Device, case: &str) -> Result<f64> {
    let random = |seed, shape: &[usize]| uniform::<f32>(device, seed, shape).eval();
    let (kind, size) = case.rsplit_once('_').expect("a case's name has two parts");
    if let Ok(len) = size.parse() {
        let (a, b, calls) = (random(1, &[len])?, random(2, &[len])?, 0..20_000);
        let compiled = compile((&a, &b), |(a, b)| dozen(&a, &b))?;
        let mut target = Array::zeros(device, [len])?;
        return match kind {
            "call_into" => time(calls, |_| compiled.call_into((&a, &b), &mut target)),
            "call" => time(calls, |_| compiled.call((&a, &b))),
            _ => time(calls, |_| dozen(&a, &b).eval()),
        };
    }
    // Each round has far more sizes than a thread remembers, so none is found in a cache.
    match size {
        "sum" => {
            let x = random(1, &[3000])?;
            time(1000..3000, |len| x.slice(s![..len]).sum(..).item())
        }
        "softmax" => {
            let x = random(1, &[8, 1100])?;
            time(100..1100, |len| x.slice(s![.., ..len]).softmax(-1).eval())
        }
        _ => {
            let boxes: Vec<_> = (10..=60)
                .map(|count| random(count as u64, &[count, 4]))
                .collect::<Result<_>>()?;
            let pairs = 0..boxes.len() * boxes.len();
            time(pairs, |at| {
                iou(&boxes[at / boxes.len()], &boxes[at % boxes.len()]).eval()
            })
        }
    }
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let device = Device::best()?;
    // Many programs have a second thread, so nothing may rely on there being one alone.
    std::thread::scope(|scope| scope.spawn(|| run(&device, "eval_1")).join())
        .expect("it does not panic")?;
    if std::env::args().any(|argument| argument == "--serve") {
        for case in std::io::stdin().lines() {
            println!("{}", run(&device, &case?)?);
        }
        return Ok(());
    }
    for case in CASES {
        let mut times = (0..15)
            .map(|_| run(&device, case))
            .collect::<Result<Vec<_>>>()?;
        times.sort_by(f64::total_cmp);
        println!(
            "{case:16} median {:8.0} ns, least {:8.0}",
            times[times.len() / 2],
            times[0]
        );
    }
    Ok(())
}
