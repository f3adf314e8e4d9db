//! Making arrays, moving their values, and the ways of writing an operand.

use std::fmt::Debug;

use evenkeel::{
    Array, Device, Element, Error, Expr, Float, Result, bf16, eval, f16, keep, s, where_,
};

use crate::harness::{assert_values, boundary_sizes, counting, vector};

on_each_device!(
    every_type_is_made_and_copied_at_every_size,
    arrays_know_their_shape_and_device,
    operands_may_be_owned_borrowed_or_scalar,
    scalars_follow_the_device_of_the_arrays_they_meet,
    generic_code_needs_only_the_float_bound,
    outputs_may_repeat_or_be_plain_inputs,
);

#[cfg(feature = "ndarray")]
on_each_device!(ndarray_converts_in_any_memory_order);

fn round_trips<T: Element + Debug + PartialEq>(device: &Device, zero: T, other: T) -> Result<()> {
    for size in boundary_sizes() {
        assert_eq!(
            Array::full(device, other, [size])?.to_vec()?,
            vec![other; size]
        );
        let mut x = Array::<T>::zeros(device, [size])?;
        assert_eq!(x.to_vec()?, vec![zero; size]);

        let values: Vec<_> = (0..size)
            .map(|at| if at % 3 == 0 { zero } else { other })
            .collect();
        x.copy_from_slice(&values)?;
        let mut copied = vec![other; size];
        x.to_device(&Device::cpu())?
            .to_device(device)?
            .copy_to_slice(&mut copied)?;
        assert_eq!(copied, values);
    }
    Ok(())
}

fn every_type_is_made_and_copied_at_every_size(device: &Device) -> Result<()> {
    round_trips(device, 0f32, -0.1)?;
    round_trips(device, 0f64, -0.1)?;
    round_trips(device, f16::ZERO, f16::PI)?;
    round_trips(device, bf16::ZERO, bf16::PI)?;
    round_trips(device, 0i32, -0x0102_0304)?;
    round_trips(device, 0i64, -0x0102_0304_0506_0708)?;
    round_trips(device, 0u32, 0xf102_0304)?;
    round_trips(device, 0u8, 0xf1)?;
    round_trips(device, false, true)
}

fn arrays_know_their_shape_and_device(device: &Device) -> Result<()> {
    let x = (counting(device, &[2, 3]) + 1.0).eval()?;
    device.synchronize()?;
    assert_eq!((x.shape(), x.len(), x.device()), (&[2, 3][..], 6, device));
    let again = if device.is_cuda() {
        Device::cuda(0)?
    } else {
        Device::cpu()
    };
    assert_values(&(&x - counting(&again, &[2, 3])), &[1.0; 6]);
    Ok(())
}

fn operands_may_be_owned_borrowed_or_scalar(device: &Device) {
    let array = || vector(device, &[6f32, 3.0]);
    let expr = || array() * 0.5;
    for half in [
        array() - expr(),
        &array() - &expr(),
        array() - &expr(),
        &array() - expr(),
    ] {
        assert_values(&half, &[3.0, 1.5]);
    }
    assert_values(&(12.0 / &array()), &[2.0, 4.0]);
    assert_values(&(1.0 - expr()), &[-2.0, -0.5]);
    assert_values(&-array(), &[-6.0, -3.0]);
    assert_values(&(1 << vector(device, &[3, 4])), &[8, 16]);
    assert_values(&(true ^ !&vector(device, &[true, false])), &[true, false]);
    assert_values(
        &(f16::ONE + array().cast::<f16>()).cast::<f32>(),
        &[7.0, 4.0],
    );
}

fn scalars_follow_the_device_of_the_arrays_they_meet(device: &Device) -> Result<()> {
    let six = Expr::from(2f32).broadcast_to([3]).sum(..);
    assert_eq!(six.eval()?.device(), &Device::cpu());
    let mixed = (where_(true, &six, 0.0) + counting(device, &[2])).eval()?;
    assert_eq!(mixed.device(), device);
    assert_values(&mixed, &[6.0, 7.0]);
    Ok(())
}

fn generic_code_needs_only_the_float_bound(device: &Device) -> Result<()> {
    fn first_share<T: Float>(device: &Device) -> Result<String> {
        let x = Array::from_slice(device, &[1.0, 3.0].map(T::from_f64), [2])?;
        let shares: Expr<T> = x.safe_div(x.sum(keep(0))) * T::from_f64(2.0) - x.mean(..);
        Ok(shares.slice(s![0]).item()?.to_string())
    }
    for share in [
        first_share::<f32>,
        first_share::<f64>,
        first_share::<f16>,
        first_share::<bf16>,
    ] {
        assert_eq!(share(device)?, "-1.5");
    }
    Ok(())
}

fn outputs_may_repeat_or_be_plain_inputs(device: &Device) -> Result<()> {
    let x = counting(device, &[2]);
    let doubled = &x * 2.0;
    let (mut first, second, input, total) = eval((&doubled, &doubled, &x, &doubled.sum(..)))?;
    first.assign(s![0], 9.0)?;
    assert_values(&first, &[9.0, 2.0]);
    assert_values(&second, &[0.0, 2.0]);
    assert_values(&input, &[0.0, 1.0]);
    assert_values(&total, &[2.0]);

    let many: Vec<_> = (0..40u8).map(|k| &x + f32::from(k)).collect();
    for (k, result) in eval(&many[..])?.iter().enumerate() {
        assert_values(result, &[k as f32, k as f32 + 1.0]);
    }
    Ok(())
}

#[cfg(feature = "ndarray")]
fn ndarray_converts_in_any_memory_order(device: &Device) -> Result<()> {
    let cube = ndarray::Array::from_shape_fn((3, 4, 5), |(i, j, k)| (100 * i + 10 * j + k) as i32);
    let views = [
        cube.view().into_dyn(),
        cube.t().into_dyn(),
        cube.view().permuted_axes([1, 0, 2]).into_dyn(),
        cube.slice(ndarray::s![..;-1, 1.., ..;2]).into_dyn(),
        cube.slice(ndarray::s![.., ..0, ..]).into_dyn(),
        cube.slice(ndarray::s![1, 2, 3]).into_dyn(),
        cube.broadcast((2, 3, 4, 5)).unwrap().into_dyn(),
    ];
    for view in views {
        let x = Array::from_ndarray(device, &view)?;
        assert_values(&x, &view.iter().copied().collect::<Vec<_>>());
        assert_eq!(x.transpose().to_ndarray()?, view.t());
    }
    Ok(())
}

/// Fails to compile unless the public types can be shared between threads.
const _: fn() = || {
    fn shareable<T: Send + Sync + 'static>() {}
    shareable::<(Device, Array<f16>, Expr<bool>, Error)>();
};
