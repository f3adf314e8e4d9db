//! Three answers to a division by zero.

use evenkeel::{Array, Device, Result, eval};

/// The IEEE quotient, the safe one, and the IEEE one with its NaNs and infinities replaced.
pub fn quotients(device: &Device) -> Result<(Array<f32>, Array<f32>, Array<f32>)> {
    let a = Array::from_slice(device, &[0f32, 1., 2., 3., -4., 5.], [2, 3])?;
    let b = Array::from_slice(device, &[0f32, 1., 0., 1., 0., 1.], [2, 3])?;
    let plain = &a / &b;
    eval((
        &plain,
        &a.safe_div(&b),
        &plain.nan_to_num(0.0, -999.0, 999.0),
    ))
}

fn main() -> Result<()> {
    let (plain, safe, replaced) = quotients(&Device::best()?)?;
    println!("a / b\n{plain}\n");
    println!("a.safe_div(b)\n{safe}\n");
    println!("(a / b).nan_to_num(0, -999, 999)\n{replaced}");
    Ok(())
}
