//! One array built in two ways: from views, and by filling a new array in a loop.
//!
//! The loop multiplies the new array by 0, which gives NaNs wherever a library hands out
//! uninitialised memory. Here the two always agree.

use evenkeel::{Array, Device, Expr, Result, concat, s, uniform};

/// For point sets of shape `[batch, n, 2]`, the array whose row `n * i + j` is `p[i] - d[i]`.
pub fn from_views(p: &Array<f32>, d: &Array<f32>) -> Expr<f32> {
    let n = p.shape()[1];
    let (p, d) = (p.permute([1, 0, 2]), d.permute([1, 0, 2]));
    let blocks = (0..n).map(|i| (p.slice(s![i..i + 1]) - d.slice(s![i..i + 1])).repeat(n, 0));
    concat(blocks, 0).permute([1, 0, 2])
}

/// The same array, written `n` rows at a time.
pub fn by_filling(p: &Array<f32>, d: &Array<f32>) -> Result<Array<f32>> {
    let (batch, n) = (p.shape()[0], p.shape()[1]);
    let mut result = Array::<f32>::zeros(p.device(), [batch, n * n, 2])?;
    for i in 0..n {
        let (rows, point) = (s![.., n * i..n * (i + 1)], s![.., i..i + 1]);
        let ones = result.slice(rows) * 0.0 + 1.0;
        result.assign(rows, ones * (p.slice(point) - d.slice(point)))?;
    }
    Ok(result)
}

fn main() -> Result<()> {
    let device = Device::best()?;
    let p = uniform::<f32>(&device, 1, [2, 3, 2]).eval()?;
    let d = uniform::<f32>(&device, 2, [2, 3, 2]).eval()?;
    let filled = by_filling(&p, &d)?;
    println!("{filled}");
    println!(
        "the two agree: {}",
        from_views(&p, &d).equal(&filled).all(..).item()?
    );
    Ok(())
}
