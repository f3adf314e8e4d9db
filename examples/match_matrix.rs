//! A tracker's match matrix, with its shape checked before anything is allocated.

use evenkeel::{Array, Device, Expr, Result, where_};

/// 1 where a track and a detection have the same id and 0 where not; -1 where `gate` is not set.
pub fn matches(tracks: &Expr<i32>, detections: &Expr<i32>, gate: &Expr<bool>) -> Expr<i32> {
    let same = tracks
        .reshape([-1, 1])
        .equal(detections.reshape([-1, 1]).transpose());
    where_(gate, same.cast::<i32>(), -1)
}

fn main() -> Result<()> {
    let ids = Expr::placeholder([20]);
    let planned = matches(&ids, &ids, &Expr::placeholder([20, 20])).infer_shape()?;
    println!("planned shape: {planned:?}");
    if let Err(mistake) = matches(&ids, &ids, &Expr::placeholder([20, 19])).infer_shape() {
        println!("with the wrong gate: {mistake}");
    }

    let device = Device::best()?;
    let tracks: Vec<i32> = (0..20).collect();
    let detections: Vec<i32> = (0..20).map(|id| id ^ 1).collect();
    let near: Vec<bool> = (0..400usize)
        .map(|at| (at / 20).abs_diff(at % 20) < 4)
        .collect();
    let tracks = Array::from_slice(&device, &tracks, [20])?;
    let detections = Array::from_slice(&device, &detections, [20])?;
    let gate = Array::from_slice(&device, &near, [20, 20])?;
    println!("{}", matches(&tracks, &detections, &gate).eval()?);
    Ok(())
}
