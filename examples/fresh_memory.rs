//! A new array holds zeros, even when its memory last held NaNs.

use evenkeel::{Array, Device, Result};

/// Frees a 1000 x 1000 array of NaNs and takes the mean of the next array of that size.
pub fn mean_after_nans(device: &Device) -> Result<f32> {
    drop(Array::full(device, f32::NAN, [1000, 1000])?);
    Array::<f32>::zeros(device, [1000, 1000])?.mean(..).item()
}

fn main() -> Result<()> {
    let device = Device::best()?;
    for _ in 0..3 {
        println!("mean: {}", mean_after_nans(&device)?);
    }
    Ok(())
}
