//! Stream capture: the user's, on the device's stream or on another, and evenkeel's own.

use std::ptr::null_mut;
use std::sync::Arc;
use std::thread;

use evenkeel::{Array, Device, Error};

use crate::harness::{assert_fails, assert_values, counting, vector};
use crate::raw::{Opaque, check, in_primary_context, new_stream};
use crate::simulator::gpu;

/// A graph that the user has captured and instantiated.
struct Graph {
    executable: Opaque,
    stream: Opaque,
}

impl Graph {
    /// Captures a stream in global mode, the strictest, during `work`. The capture must stay valid.
    fn capture(stream: Opaque, work: impl FnOnce()) -> Self {
        let [mut graph, mut executable, null]: [Opaque; 3] = [null_mut(); 3];
        // SAFETY: the stream is live, and each handle is written through a valid pointer.
        in_primary_context(|| unsafe {
            check(cu!(cuStreamBeginCapture_v2(stream, 0)));
            work();
            check(cu!(cuStreamEndCapture(stream, &raw mut graph)));
            let to = &raw mut executable;
            check(cu!(cuGraphInstantiate_v2(to, graph, null, null, 0usize)));
        });
        Self { executable, stream }
    }

    /// Launches the graph on the stream that it was captured from, and waits.
    fn replay(&self) {
        // SAFETY: the tests keep the stream, and the arrays that the graph uses, alive.
        in_primary_context(|| unsafe {
            check(cu!(cuGraphLaunch(self.executable, self.stream)));
            check(cu!(cuStreamSynchronize(self.stream)));
        });
    }
}

/// Enqueues a write of a value to the first element of an array, which outlives that.
fn set_first(address: u64, value: f32, stream: Opaque) {
    // SAFETY: the tests pass the address of an array of `f32`, and a live stream.
    check(unsafe { cu!(cuMemsetD32Async(address, value.to_bits(), 1usize, stream)) });
}

on_gpu! {
    fn copies_and_waits_during_a_capture_are_errors_that_leave_it_valid() {
        let device = gpu();
        let (mut x, host) = (counting(&device, &[3]), counting(&Device::cpu(), &[3]));
        let (address, stream) = (x.device_ptr_mut()?, device.raw_stream()?.cast());
        assert_eq!(x.sum(..).item()?, 3.0);
        let graph = Graph::capture(stream, || {
            for result in [
                device.synchronize(),
                device.trim(),
                Array::from_slice(&device, &[1f32], [1]).map(drop),
                host.to_device(&device).map(drop),
                x.copy_from_slice(&[7.; 3]),
                x.copy_to_slice(&mut [0.; 3]),
                x.sum(..).item().map(drop),
                x.clone().device_ptr_mut().map(drop),
            ] {
                assert_eq!(result, Err(Error::Capturing));
            }
            set_first(address, 9.0, stream);
        });
        assert_values(&x, &[0., 1., 2.]);
        graph.replay();
        assert_values(&x, &[9., 1., 2.]);
    }

    fn an_owner_dropped_during_a_capture_is_kept_until_the_next_wait() {
        let device = gpu();
        let owner = Arc::new(counting(&device, &[3]));
        // SAFETY: the owner has those elements, on the same stream.
        let x = unsafe { Array::<f32>::from_device_ptr(&device, owner.device_ptr()?, [3], owner.clone())? };
        let doubled = (&x * 2.0).eval()?;
        Graph::capture(device.raw_stream()?.cast(), || drop(x));
        assert_eq!(Arc::strong_count(&owner), 2);
        device.synchronize()?;
        assert_eq!(Arc::strong_count(&owner), 1);
        assert_values(&doubled, &[0., 2., 4.]);
    }

    fn another_threads_capture_in_global_mode_and_evenkeel_both_work() {
        let mut target = vector(&gpu(), &[0f32]);
        let (address, stream) = (target.device_ptr_mut()?, new_stream());
        // Opens a device, allocates, compiles, copies, waits and frees.
        let use_the_gpu = || {
            // SAFETY: the stream is never destroyed.
            let device = unsafe { Device::cuda_on_stream(0, new_stream().cast()) }.unwrap();
            let x = counting(&device, &[2000]);
            assert_eq!(x.max(..).item(), Ok(1999.0));
            assert_eq!((&x + 1.0).to_vec().unwrap()[1999], 2000.0);
            assert_fails(x.take(0, 2000).eval(), &["index 2000"]);
            drop(x);
            device.trim().unwrap();
        };
        let graph = Graph::capture(stream, || {
            thread::spawn(use_the_gpu).join().unwrap();
            use_the_gpu();
            set_first(address, 5.0, stream);
        });
        graph.replay();
        assert_values(&target, &[5.]);
    }
}
