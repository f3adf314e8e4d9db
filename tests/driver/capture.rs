//! Stream capture: the user's, on the device's stream or on another, and evenkeel's own.

use std::ptr::null_mut;
use std::sync::Arc;
use std::thread;

use evenkeel::{Array, Device, Error, Expr, compile, s};

use crate::harness::{assert_fails, assert_values, counting, vector};
use crate::raw::{Opaque, check, in_primary_context, new_stream};
use crate::simulator::{Trace, gpu};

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

/// Two launches with a temporary between them: the vector reversed, plus its greatest element.
fn reverse_and_add_max(x: Expr<i32>) -> Expr<i32> {
    x.slice(s![..;-1]) + x.max(..)
}

/// The same, so many times over, in plain Rust.
fn reference(mut x: Vec<i32>, times: usize) -> Vec<i32> {
    for _ in 0..times {
        let max = *x.iter().max().unwrap();
        x = x.iter().rev().map(|x| x.wrapping_add(max)).collect();
    }
    x
}

/// Too many for one block to hold.
fn start() -> Vec<i32> {
    (0..17_000).map(|at| at * 7 % 1001 - 500).collect()
}

simulated! {
    fn iterate_replays_a_graph_unless_the_loop_is_short() {
        let device = gpu();
        let x = vector(&device, &start());
        let step = compile(&x, reverse_and_add_max)?;
        for (times, replays) in [(5, false), (19, true), (47, true)] {
            let (last, trace) = Trace::of(&device, || step.iterate(times, &x))?;
            assert_eq!(last.to_vec()?, reference(start(), times));
            assert_eq!((trace.count("launch"), trace.count("graph") > 0), (2 * times, replays));
            // All but the first two calls and a remainder.
            assert!(!replays || trace.total("graph", "nodes") > 2 * times * 3 / 4, "{trace:?}");
        }
    }
}

on_gpu! {
    fn a_graph_records_no_other_threads_work() {
        let device = gpu();
        let (x, mut count) = (vector(&device, &[0, 10]), vector(&device, &[0]));
        let step = compile(&x, |x| x.slice(s![..;-1]) + 1)?;
        thread::scope(|scope| {
            let iterating = scope.spawn(|| {
                (0..20).for_each(|_| assert_values(&step.iterate(101, &x).unwrap(), &[111, 101]));
            });
            let mut updates = 0;
            while updates < 20 || !iterating.is_finished() {
                count.update(|count| count + 1).unwrap();
                updates += 1;
                assert_values(&count, &[updates]);
            }
        });
    }

    fn a_captured_call_into_replays_with_temporaries_of_its_own() {
        let device = gpu();
        let (mut x, mut y) = (vector(&device, &start()), vector(&device, &start()));
        let step = compile(&x, reverse_and_add_max)?;
        let graph = Graph::capture(device.raw_stream()?.cast(), || {
            step.call_into(&x, &mut y).unwrap();
            step.call_into(&y, &mut x).unwrap();
        });
        // These would take any memory that the calls had given back to the pool.
        let others = [1, 1, 17_000].map(|len| Array::full(&device, 7, [len]).unwrap());
        (0..3).for_each(|_| graph.replay());
        assert_eq!(x.to_vec()?, reference(start(), 6));
        for other in others {
            assert_eq!(other.to_vec()?, vec![7; other.len()]);
        }
    }

    fn what_cannot_be_replayed_is_an_error_that_leaves_the_capture_valid() {
        let device = gpu();
        let (mut x, host) = (counting(&device, &[3]), counting(&Device::cpu(), &[3]));
        let (address, stream) = (x.device_ptr_mut()?, device.raw_stream()?.cast());
        let step = compile(&x, |x| x + 1.0)?;
        assert_eq!(((&x + 1.0).eval()?.len(), x.sum(..).item()?), (3, 3.0));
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
                (&x + 1.0).eval().map(drop),
                x.assign(s![1], 5.0),
                step.call(&x).map(drop),
                step.iterate(100, &x).map(drop),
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
