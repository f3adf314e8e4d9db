//! Prints the worst error, in ulp, of each elementary function on the best device.
//!
//! `cargo run --release --example ulp_sweep [STRIDE]` tries every `STRIDE`th `f32` in the functions
//! of one argument: by default all 2^32 on the CPU, and four million on a GPU. `f64` and the
//! functions of two arguments are sampled. It fails if an error is above the promised bound.

#[path = "../kernels-gpu/tests/oracle/mod.rs"]
mod oracle;

use std::fmt::{self, LowerExp};
use std::process::ExitCode;

use evenkeel::{Array, Device, Expr, Float, Result};
use oracle::{Format, Inputs, PROMISED_ULP, Reference};

const GPU_STRIDE: usize = 1021;
const BATCH: usize = 1 << 16;

/// A function under test. One of one argument ignores the second.
struct Function<T: Float> {
    name: &'static str,
    reference: Reference,
    apply: fn(&Expr<T>, &Expr<T>) -> Expr<T>,
}

macro_rules! functions {
    ($($name:ident $(($y:ident))?: $reference:ident),*) => {
        vec![$(Function {
            name: stringify!($name),
            reference: oracle::$reference,
            apply: |x, _second| {
                $(let $y = _second;)?
                x.$name($($y)?)
            },
        }),*]
    };
}

fn unary<T: Float>() -> Vec<Function<T>> {
    functions!(
        exp: EXP, expm1: EXPM1, log: LOG, log1p: LOG1P, sqrt: SQRT, tanh: TANH, sigmoid: SIGMOID,
        log_sigmoid: LOG_SIGMOID, softplus: SOFTPLUS
    )
}

fn binary<T: Float>() -> Vec<Function<T>> {
    functions!(pow(y): POW, xlogy(y): XLOGY)
}

impl<T: Float + Format> Function<T> {
    fn evaluate(&self, device: &Device, xs: &[T], ys: &[T]) -> Result<Vec<T>> {
        let upload = |values: &[T]| Array::from_slice(device, values, [values.len()]);
        (self.apply)(&*upload(xs)?, &*upload(ys)?).to_vec()
    }
}

/// The largest error so far, and the arguments that gave it.
#[derive(Default)]
struct Worst {
    ulp: f64,
    arguments: String,
}

impl Worst {
    fn note<T: LowerExp>(&mut self, ulp: f64, arguments: &[T]) {
        if ulp > self.ulp {
            let printed: Vec<_> = arguments.iter().map(|value| format!("{value:e}")).collect();
            *self = Self {
                ulp,
                arguments: printed.join(", "),
            };
        }
    }
}

impl fmt::Display for Worst {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.3} ulp at {}", self.ulp, self.arguments)
    }
}

/// Tries every `stride`th `f32`.
fn sweep(device: &Device, function: &Function<f32>, stride: usize) -> Result<Worst> {
    let mut worst = Worst::default();
    let count = (1usize << 32).div_ceil(stride);
    for start in (0..count).step_by(BATCH) {
        let indices = start..count.min(start + BATCH);
        let xs: Vec<_> = indices
            .map(|i| f32::from_bits((i * stride) as u32))
            .collect();
        let results = function.evaluate(device, &xs, &[])?;
        let mut first = 0;
        // Each function is monotonic, so a run of equal results errs most at one of its ends.
        for run in results.chunk_by(|a, b| a == b || (a.is_nan() && b.is_nan())) {
            let mut check = |x| worst.note(function.reference.error(x, 0.0, run[0]), &[x]);
            check(xs[first]);
            if run.len() > 1 {
                check(xs[first + run.len() - 1]);
            }
            first += run.len();
        }
    }
    Ok(worst)
}

/// Tries `batches` batches of random arguments.
fn sample<T>(device: &Device, function: &Function<T>, arity: usize, batches: usize) -> Result<Worst>
where
    T: Float + Format + LowerExp,
{
    let mut inputs = Inputs::default();
    let mut worst = Worst::default();
    for _ in 0..batches {
        let (xs, ys): (Vec<T>, Vec<T>) = (0..BATCH).map(|_| inputs.pair::<T>()).unzip();
        let results = function.evaluate(device, &xs, &ys)?;
        for ((x, y), result) in xs.into_iter().zip(ys).zip(results) {
            worst.note(function.reference.error(x, y, result), &[x, y][..arity]);
        }
    }
    Ok(worst)
}

fn main() -> std::result::Result<ExitCode, Box<dyn std::error::Error>> {
    let device = Device::best()?;
    let stride = match std::env::args().nth(1) {
        Some(text) => text.parse::<std::num::NonZeroUsize>()?.get(),
        None if device.is_cuda() => GPU_STRIDE,
        None => 1,
    };
    let (single_batches, double_batches) = if stride == 1 { (512, 4) } else { (32, 1) };
    println!(
        "{device}: every f32 with stride {stride}, {} f32 pairs, {} f64 samples",
        single_batches * BATCH,
        double_batches * BATCH
    );

    let mut kept = true;
    let mut report = |name: &str, format: &str, worst: Worst| {
        println!("{name:<12} {format}  {worst}");
        kept &= worst.ulp <= PROMISED_ULP;
    };
    for (single, double) in unary().iter().zip(&unary::<f64>()) {
        report(single.name, "f32", sweep(&device, single, stride)?);
        report(
            double.name,
            "f64",
            sample(&device, double, 1, double_batches)?,
        );
    }
    for (single, double) in binary::<f32>().iter().zip(&binary::<f64>()) {
        report(
            single.name,
            "f32",
            sample(&device, single, 2, single_batches)?,
        );
        report(
            double.name,
            "f64",
            sample(&device, double, 2, double_batches)?,
        );
    }
    Ok(if kept {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
