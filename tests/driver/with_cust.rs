//! Memory and streams shared with `cust`.
//!
//! `cudasim` runs work as late as it may, so a missing wait shows there as a wrong value.

use std::sync::Arc;
use std::thread;

use evenkeel::cust::memory::{CopyDestination, DeviceBuffer};
use evenkeel::cust::module::Module;
use evenkeel::cust::stream::{Stream, StreamFlags};
use evenkeel::cust::{self, context::Context, sys};
use evenkeel::{Array, Device, normal, s, where_};

use crate::harness::{assert_fails, assert_values, counting, vector};
use crate::raw::{check, in_foreign_context};
use crate::simulator::{Trace, gpu};

#[path = "../../examples/own_kernel/main.rs"]
#[allow(dead_code, reason = "the example has a `main`")]
mod own_kernel;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The primary context, made current. `cust::quick_init` also sets flags, which a live one may refuse.
fn primary() -> Context {
    cust::init(cust::CudaFlags::empty()).unwrap();
    Context::new(cust::device::Device::get_device(0).unwrap()).unwrap()
}

fn new_stream() -> Stream {
    Stream::new(StreamFlags::DEFAULT, None).unwrap()
}

/// Enqueues a write of `len` copies of a value.
///
/// # Safety
/// The address is valid for that, and the stream is live.
unsafe fn fill(address: u64, value: f32, len: usize, stream: sys::CUstream) {
    // SAFETY: the caller guarantees that the address has `len` elements and that the stream is live.
    check(unsafe { sys::cuMemsetD32Async(address, value.to_bits(), len, stream) } as u32);
}

/// Runs `work` with the example's kernel, and a device on a new stream.
fn with_own_kernel(work: impl FnOnce(&Device, &Module, &Stream) -> Result) -> Result {
    let (_context, stream) = (primary(), new_stream());
    let module = Module::from_ptx(own_kernel::PTX, &[])?;
    // SAFETY: the stream outlives the device.
    let device = unsafe { Device::cuda_on_stream(0, stream.as_inner())? };
    work(&device, &module, &stream)
}

on_gpu! {
    fn a_cust_buffer_moves_in_once_its_pending_work_has_run() {
        let (_context, device, stream) = (primary(), gpu(), new_stream());
        let buffer = DeviceBuffer::from_slice(&[0f32; 6])?;
        let address = buffer.as_device_ptr().as_raw();
        // SAFETY: the buffer is that long.
        unsafe { fill(address, 2.0, 6, stream.as_inner()) };
        let mut x = Array::from_device_buffer(&device, buffer, [2, 3])?;
        assert_values(&x.sum(1), &[6., 6.]);
        x.update(|x| x * x.sum(..))?;
        assert_eq!(x.device_ptr()?, address);
        // No context is current on the thread that frees it.
        thread::spawn(move || assert_values(&x.max(..), &[24.]))
            .join()
            .unwrap();

        let empty = Array::from_device_buffer(&device, DeviceBuffer::<f32>::from_slice(&[])?, [0, 3])?;
        assert_values(&empty.sum(0), &[0.; 3]);
    }

    fn work_on_the_raw_stream_is_ordered_with_expressions() {
        let (_context, device) = (primary(), gpu());
        let mut x = (counting(&device, &[4]) + 1.0).eval()?;
        let (kept, lazy, stream) = (x.clone(), &x * 10.0, device.raw_stream()?);
        let copy = DeviceBuffer::from_slice(&[0f32; 4])?;
        // SAFETY: each address is of four elements, and is used only on the device's stream.
        unsafe {
            sys::cuCtxSynchronize();
            fill(x.device_ptr_mut()? + 4, -1.0, 2, stream);
            let doubled = (&x * 2.0).eval()?;
            let (to, from) = (copy.as_device_ptr().as_raw(), doubled.device_ptr()?);
            check(sys::cuMemcpyDtoDAsync_v2(to, from, 16, stream) as u32);
        }
        Array::full(&device, f32::NAN, [4])?;
        device.synchronize()?;
        assert_eq!(copy.as_host_vec()?, [2., -2., -2., 8.]);
        assert_values(&kept, &[1., 2., 3., 4.]);
        assert_values(&lazy, &[10., 20., 30., 40.]);
    }

    fn a_raw_pointer_is_written_in_place_and_its_owner_is_dropped_last() {
        let (_context, device) = (primary(), gpu());
        let owner = Arc::new(DeviceBuffer::from_slice(&[0f32; 40])?);
        cust::context::CurrentContext::synchronize()?;
        // One element in, so not aligned for a pack.
        let address = owner.as_device_ptr().as_raw() + 4;
        // SAFETY: the buffer has those elements, and is read only after a wait.
        let mut x = unsafe { Array::<f32>::from_device_ptr(&device, address, [37], owner.clone())? };
        x.update(|x| x + 1.0)?;
        x.scatter_add(0, vector(&device, &[0, 0]), 2.0)?;
        x.assign(s![-1], 9.0)?;
        let total = x.sum(..);
        drop(x);
        assert_eq!(Arc::strong_count(&owner), 2);
        let result = total.eval()?;
        drop(total);

        let mut values = [f32::NAN; 40];
        let buffer = Arc::into_inner(owner).ok_or("the owner is still held")?;
        buffer.copy_to(&mut values)?;
        drop(buffer);
        assert_eq!(
            (&values[..3], &values[36..]),
            (&[0., 5., 1.][..], &[1., 9., 0., 0.][..])
        );
        assert_values(&result, &[49.]);
    }

    fn a_device_on_the_callers_stream_is_ordered_with_it_and_leaves_it_alive() {
        let (_context, stream) = (primary(), new_stream());
        // SAFETY: the stream outlives the device, and orders every use of the array.
        unsafe {
            let device = Device::cuda_on_stream(0, stream.as_inner())?;
            assert_eq!(device.raw_stream()?, stream.as_inner());
            assert_eq!(device, Device::cuda_on_stream(0, stream.as_inner())?);
            let mut x = Array::full(&device, 1f32, [3])?;
            fill(x.device_ptr_mut()?, 5.0, 1, stream.as_inner());
            assert_values(&(&x + 1.0), &[6., 2., 2.]);
            assert_fails((&x + vector(&gpu(), &[1.])).eval(), &["different devices"]);
            assert_values(&x.to_device(&gpu())?.sum(..), &[7.]);
        }
        stream.synchronize()?;
    }

    fn what_cannot_be_shared_is_an_error() {
        let (_context, device, cpu) = (primary(), gpu(), Device::cpu());
        let buffer = || DeviceBuffer::from_slice(&[1f32; 4]).unwrap();
        assert_fails(cpu.raw_stream(), &["raw_stream", file!(), "CPU"]);
        assert_fails(vector(&cpu, &[1]).device_ptr_mut(), &["CPU"]);
        assert_fails(Array::from_device_buffer(&cpu, buffer(), [4]), &["CPU"]);
        assert_fails(
            Array::from_device_buffer(&device, buffer(), [5]),
            &["[5]", "not 4"],
        );
        for address in [0, vector(&device, &[1f32; 2]).device_ptr()? + 2] {
            // SAFETY: the address is refused before it is used.
            let refused = unsafe { Array::<f32>::from_device_ptr(&device, address, [1], ()) };
            assert_fails(refused, &["null, or is not aligned"]);
        }
        in_foreign_context(|_| {
            assert_fails(
                Array::from_device_buffer(&device, buffer(), [4]),
                &["primary context"],
            );
            let stream = new_stream();
            // SAFETY: the stream is live, and is refused.
            assert_fails(
                unsafe { Device::cuda_on_stream(0, stream.as_inner()) },
                &["primary context"],
            );
        });
    }

    fn a_users_own_kernel_matches_the_reference() {
        with_own_kernel(|device, module, stream| {
            for (steps, channels) in [(2, 3), (17, 128), (30, 301)] {
                let noise = normal::<f32>(device, 5, [steps, channels]);
                let series = where_(counting(device, &[channels]).equal(1.0), 4.0, noise);
                let expected = own_kernel::reference(&series.to_vec()?, channels);
                let found = own_kernel::smooth(&series, module, stream)?.to_vec()?;
                assert_eq!(found.len(), expected.len());
                for (found, expected) in found.into_iter().zip(expected) {
                    assert!(
                        (f64::from(found) - expected).abs() < 1e-5,
                        "{found} {expected}"
                    );
                }
            }
            Ok(())
        })?;
    }
}

simulated! {
    fn a_users_own_kernel_needs_no_copy_no_wait_and_one_atomic_per_block() {
        with_own_kernel(|device, module, stream| {
            let series = counting(device, &[10, 300]);
            let (_, trace) = Trace::of(device, || Ok(own_kernel::smooth(&series, module, stream).unwrap()))?;
            assert_eq!((trace.count("copy"), trace.count("sync")), (0, 1), "{trace:?}");
            let own = trace.events("launch").find(|launch| launch["kernel"] == "smooth");
            assert_eq!(own.unwrap()["global_atomics"], own.unwrap()["grid"][0]);
            Ok(())
        })
        .unwrap();
    }
}
