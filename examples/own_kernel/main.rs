//! A kernel of your own, launched with `cust` between two expressions, with no copy and no wait.
//!
//! The kernel is the Rust crate in `kernel/`. Run with `--features cust`.

use evenkeel::cust::{self, launch, module::Module, stream::Stream, stream::StreamFlags};
use evenkeel::{Array, Device, Expr, normal};
use std::error::Error;

/// The kernel's PTX.
pub const PTX: &str = include_str!("kernel.ptx");
const BLOCK: u32 = 128;

/// Standardises each column of `[steps, channels]`, smooths it with the kernel, and scales the whole
/// to a mean square of 1. `series` is on a device that runs on `stream`, so the three are in order.
pub fn smooth(
    series: &Expr<f32>,
    module: &Module,
    stream: &Stream,
) -> Result<Array<f32>, Box<dyn Error>> {
    let mut x = (series - series.mean(0))
        .safe_div(series.std(0, 0))
        .eval()?;
    let mut energy = Array::<f64>::zeros(x.device(), [])?;

    let &[steps, channels] = x.shape() else {
        return Err("a series has two axes".into());
    };
    assert_eq!(x.device().raw_stream()?, stream.as_inner());
    let blocks = u32::try_from(channels)?.div_ceil(BLOCK);
    let (values, total) = (x.device_ptr_mut()?, energy.device_ptr_mut()?);
    // SAFETY: the arrays have the sizes passed, and evenkeel's work on them is on the same stream.
    unsafe {
        launch!(module.smooth<<<blocks, BLOCK, 0, stream>>>(values, steps as u64, channels as u64, total))?
    };

    let scale = (energy / x.len() as f64).sqrt().cast::<f32>();
    Ok(x.safe_div(scale).eval()?)
}

/// The same steps in plain `f64`.
pub fn reference(series: &[f32], channels: usize) -> Vec<f64> {
    let mut x: Vec<f64> = series.iter().map(|&value| value.into()).collect();
    let steps = (x.len() / channels) as f64;
    for channel in 0..channels {
        let column = || x.iter().skip(channel).step_by(channels);
        let mean = column().sum::<f64>() / steps;
        let spread = (column().map(|value| (value - mean).powi(2)).sum::<f64>() / steps).sqrt();
        let mut state = 0.0;
        for value in x.iter_mut().skip(channel).step_by(channels) {
            let score = if spread == 0.0 {
                0.0
            } else {
                (*value - mean) / spread
            };
            state += (score - state) / (1.0 + (-score).exp());
            *value = state;
        }
    }
    let scale = (x.iter().map(|value| value * value).sum::<f64>() / x.len() as f64).sqrt();
    x.iter().map(|value| value / scale).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    let _context = cust::quick_init()?;
    let module = Module::from_ptx(PTX, &[])?;
    let stream = Stream::new(StreamFlags::DEFAULT, None)?;
    // SAFETY: the stream is dropped after the device and its arrays.
    let device = unsafe { Device::cuda_on_stream(0, stream.as_inner())? };

    let (steps, channels) = (50, 300);
    let series = (normal::<f32>(&device, 1, [steps, channels]) * 3.0 + 10.0).eval()?;
    let result = smooth(&series, &module, &stream)?;
    println!("{result}");

    let expected = reference(&series.to_vec()?, channels);
    let expected = Array::from_slice(&device, &expected, [steps, channels])?;
    let error = (result.cast::<f64>() - expected).abs().max(..).item()?;
    println!("on {device}, the largest difference from the f64 reference is {error:.1e}");
    assert!(error < 1e-5);
    Ok(())
}
