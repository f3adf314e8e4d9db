//! Conversions to and from `ndarray`, for every memory order.

use evenkeel::{Array, Device, Result};
use ndarray::{Array3, ShapeBuilder, arr0, s};

on_each_device!(
    every_memory_order_converts_both_ways,
    rank_0_and_rank_9_are_handled
);

fn every_memory_order_converts_both_ways(device: &Device) -> Result<()> {
    let number = |(i, j, k)| (100 * i + 10 * j + k) as i32;
    let rows = Array3::from_shape_fn((3, 4, 5), number);
    let columns = Array3::from_shape_fn((3, 4, 5).f(), number);
    let plane = rows.slice(s![.., 1..2, ..]);
    for view in [
        rows.view(),
        columns.view(),
        rows.view().permuted_axes([1, 0, 2]),
        rows.slice(s![..;-1, ..;-1, ..;-1]),
        columns.slice(s![1.., ..;2, ..;-2]),
        rows.slice(s![.., ..0, ..]),
        plane.broadcast((3, 7, 5)).unwrap(),
    ] {
        let x = Array::from_ndarray(device, &view)?;
        assert_eq!(x.shape(), view.shape());
        assert_eq!(x.to_vec()?, view.iter().copied().collect::<Vec<_>>());
        assert_eq!(
            (x.transpose() + 1).to_ndarray()?,
            (&view.t() + 1).into_dyn()
        );
    }
    Ok(())
}

fn rank_0_and_rank_9_are_handled(device: &Device) -> Result<()> {
    let flag = Array::from_ndarray(device, &arr0(true))?;
    assert_eq!((!flag).to_ndarray()?, arr0(false).into_dyn());
    let deep = ndarray::ArrayD::<f32>::zeros(vec![1; 9]);
    crate::harness::assert_fails(Array::from_ndarray(device, &deep), &["rank 9", file!()]);
    Ok(())
}
