//! A safe division, a sigmoid, a select and a mean, fused into one pass.

use evenkeel::{Array, Device, Result, where_};

/// The mean of `sigmoid(a / b)` with the places where `a` is not positive counted as 0.
pub fn score(device: &Device) -> Result<f32> {
    let a = Array::from_slice(device, &[0f32, 1., 2., 3., -4., 5.], [2, 3])?;
    let b = Array::from_slice(device, &[0f32, 1., 0.], [3])?;

    let ratio = a.safe_div(&b); // lazy: nothing has run
    let score = where_(a.greater(0.0), ratio.sigmoid(), 0.0).mean(..);
    score.item() // one launch, no temporaries
}

fn main() -> Result<()> {
    let device = Device::best()?;
    println!("device: {device}");
    println!("score: {}", score(&device)?);
    println!("launches: {}", device.stats().launches);
    Ok(())
}
