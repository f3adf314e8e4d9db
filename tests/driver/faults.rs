//! Whatever the driver refuses is an error that names it, and never a panic, a leak or a wrong value.

use std::ptr::null_mut;

use evenkeel::cust::memory::DeviceBuffer;
use evenkeel::cust::sys::{self, CUcontext, CUresult, cudaError_enum::CUDA_SUCCESS};
use evenkeel::{Array, Device, Error, Result, s};
use rayon::prelude::*;

use crate::contexts::current;
use crate::harness::{assert_fails, assert_values, vector};
use crate::simulator::{self, announce, check, gpu};

/// The driver calls that the library declares.
fn driver_calls() -> Vec<&'static str> {
    let source = include_str!("../../host/cuda/driver.rs");
    let declared = source
        .lines()
        .filter_map(|line| line.strip_prefix("    ")?.split_once('('));
    declared
        .map(|(name, _)| name)
        .filter(|name| name.starts_with("cu"))
        .collect()
}

/// The fault that this process was started with.
struct Fault {
    call: String,
    /// Whether every later call fails too.
    lasting: bool,
}

impl Fault {
    /// Runs `work`, and once more if that fails, unless the fault lasts.
    fn survive<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        work().or_else(|error| {
            match &error {
                Error::Driver { call, name, .. } => {
                    assert!(
                        self.call.starts_with(call) && name.starts_with("CUDA_ERROR_"),
                        "{error}"
                    );
                }
                Error::OutOfMemory { .. } => assert!(self.call.contains("Alloc")),
                _ => panic!("{error}"),
            }
            if self.lasting { Err(error) } else { work() }
        })
    }

    /// Makes every kind of call. No write can be repeated unseen, so a failed one must change nothing.
    fn exercise(&self, primary: Option<CUcontext>) -> Result<()> {
        let device = self.survive(|| Device::cuda(0))?;
        let mut x = self.survive(|| Array::from_slice(&device, &[1f32; 20], [20]))?;
        let picks = self.survive(|| Array::from_slice(&device, &[3, 3], [2]))?;
        let old = x.clone();
        self.survive(|| x.assign(s![..2], 5.0))?;
        self.survive(|| x.assign(s![1..3], x.slice(s![..2]) + 1.0))?;
        self.survive(|| x.scatter_add(0, &picks, 0.5))?;
        assert_eq!(self.survive(|| x.to_vec())?[..5], [5., 6., 6., 2., 1.]);
        assert_eq!(self.survive(|| (&x - &old).sum(..).item())?, 15.0);
        device.set_poison(true);
        let mut few = self.survive(|| Array::<f32>::zeros(&device, [4]))?;
        self.survive(|| few.scatter_add(0, &picks, 0.5))?;
        assert_eq!(self.survive(|| few.to_vec())?, [0., 0., 0., 1.]);
        drop(few);
        self.survive(|| device.trim())?;

        // `cust` does not try again when its own allocation or release fails.
        if let Some(primary) = primary.filter(|_| !self.call.starts_with("cuMem")) {
            let adopted = self.survive(|| {
                let buffer = within(primary, || DeviceBuffer::from_slice(&[7u8]).unwrap());
                Array::from_device_buffer(&device, buffer, [1])
            })?;
            assert_eq!(self.survive(|| adopted.to_vec())?, [7]);
        }
        // SAFETY: null is the default stream, which lasts.
        self.survive(|| unsafe { Device::cuda_on_stream(0, null_mut()) })?;
        drop((x, old, picks));
        assert_eq!(device.stats().bytes_held, 0);
        Ok(())
    }
}

/// Makes one of the test's own calls, which the fault may hit too.
#[track_caller]
fn insist(mut call: impl FnMut() -> CUresult) {
    if call() != CUDA_SUCCESS {
        check(call());
    }
}

fn within<T>(context: CUcontext, work: impl FnOnce() -> T) -> T {
    // SAFETY: the context is retained.
    check(unsafe { sys::cuCtxSetCurrent(context) });
    let result = work();
    // SAFETY: null is no context.
    check(unsafe { sys::cuCtxSetCurrent(null_mut()) });
    result
}

/// Runs `work` with the primary context retained, so that its release cannot hide a leak.
fn assert_no_leak(work: impl FnOnce(CUcontext)) {
    let (mut primary, mut flags, mut active) = (null_mut(), 0, 1);
    // SAFETY: each call writes through valid pointers, and the context is retained while it is used.
    unsafe {
        insist(|| sys::cuInit(0));
        insist(|| sys::cuDevicePrimaryCtxRetain(&mut primary, 0));
        work(primary);
        assert!(current().is_null(), "a context was left current");
        let (mut free, mut total) = (0, 1);
        within(primary, || {
            check(sys::cuMemGetInfo_v2(&mut free, &mut total))
        });
        assert_eq!(free, total, "memory leaked");
        insist(|| sys::cuDevicePrimaryCtxRelease_v2(0));
        check(sys::cuDevicePrimaryCtxGetState(0, &mut flags, &mut active));
    }
    assert_eq!(active, 0, "the context leaked");
}

#[test]
fn each_driver_call_fails_in_turn() {
    let path = concat!(module_path!(), "::each_driver_call_fails_in_turn");
    if simulator::is_child() {
        let rule = std::env::var("CUDASIM_FAIL").unwrap();
        let fault = Fault {
            call: rule.split(':').next().unwrap().into(),
            lasting: rule.ends_with('+'),
        };
        match fault.lasting {
            true => drop(fault.exercise(None)),
            false => assert_no_leak(|primary| fault.exercise(Some(primary)).unwrap()),
        }
    } else if simulator::is_present(path) {
        let strikes = |rule: String| {
            let settings = [("CUDASIM_FAIL", &*rule), ("CUDASIM_PTXAS", "")];
            simulator::run(path, &settings).contains("as CUDASIM_FAIL asks")
        };
        let sweep = |call: &&str| {
            let once = (1..).take_while(|n| strikes(format!("{call}:{n}"))).count();
            assert!(once > 0, "the exercise never calls {call}");
            let starts = (1..=once).step_by(once.div_ceil(5));
            once + starts.filter(|n| strikes(format!("{call}:{n}+"))).count()
        };
        let calls = driver_calls();
        assert!(calls.contains(&"cuLaunchKernel"));
        let faults: usize = calls.par_iter().map(sweep).sum();
        announce(&format!(
            "{faults} faults were injected into {} driver calls",
            calls.len()
        ));
    }
}

const MIB: usize = 1 << 20;

simulated! {
    with ("CUDASIM_MEMORY", "134217728");
    fn running_out_of_memory_empties_the_pool_and_harms_nothing() {
        let device = gpu();
        let upload = |mib: usize| Array::from_slice(&device, &vec![7u8; mib * MIB], [mib * MIB]);
        let (mut small, large) = (vector(&device, &[1f32, 2.]), upload(64)?);
        drop(upload(30)?);
        assert!(device.stats().bytes_pooled >= 30 * MIB);
        let fits_once_the_pool_is_empty = upload(40)?;
        assert_eq!(device.stats().bytes_pooled, 0);

        let held = device.stats().bytes_held;
        assert_fails(upload(40), &["out of memory on cuda:0", "41943040 bytes"]);
        let mut copy = large.clone();
        assert_fails(copy.assign(s![0], 1), &["out of memory"]);
        let doubled = evenkeel::concat([&large, &large], 0);
        assert_fails(small.assign(s![..], doubled.slice(s![..2]).cast()), &["out of memory"]);
        assert_eq!(device.stats().bytes_held, held);

        assert_values(&copy.slice(s![..2]), &[7, 7]);
        assert_values(&(small * 2.0), &[2., 4.]);
        drop(fits_once_the_pool_is_empty);
        assert_values(&upload(48)?.slice(s![-1]), &[7]);
    }

    fn after_a_fatal_kernel_fault_every_call_says_so() {
        let device = gpu();
        let (mut x, host) = (vector(&device, &[1f32; 4]), vector(&Device::cpu(), &[1f32]));
        let (picks, owner) = (vector(&device, &[0]), vector(&device, &[0f32; 16]));
        // Warm plans and pooled buffers must not get past the fault.
        let warm = |x: &Array<f32>| (x + 1.0).eval();
        warm(&x)?;
        // SAFETY: the size is wrong on purpose, and the simulator stops the access.
        let wild = unsafe { Array::<f32>::from_device_ptr(&device, owner.device_ptr()?, [4096], owner)? };
        for result in [
            wild.sum(..).item().map(drop),
            device.synchronize(),
            warm(&x).map(drop),
            x.exp().eval().map(drop),
            x.to_vec().map(drop),
            x.explain_nan().map(drop),
            x.assign(s![0], 2.0),
            x.scatter_add(0, &picks, 1.0),
            x.copy_from_slice(&[0.; 4]),
            x.to_device(&Device::cpu()).map(drop),
            host.to_device(&device).map(drop),
            Array::<f32>::zeros(&device, [1000]).map(drop),
            device.trim(),
        ] {
            assert_fails(result, &["CUDA_ERROR_ILLEGAL_ADDRESS"]);
        }
        assert!(x.to_string().contains("CUDA_ERROR_ILLEGAL_ADDRESS"));
        assert_values(&(host + 1.0), &[2.]);
    }

    with ("CUDASIM_DEVICES", "0");
    fn without_a_gpu_the_error_says_what_to_do_and_best_is_the_cpu() {
        assert_fails(Device::cuda(0), &["no CUDA GPU 0", "nvidia-smi", "Device::cpu()"]);
        assert_eq!(Device::best()?, Device::cpu());
    }

    with ("CUDASIM_FAIL", "cuDevicePrimaryCtxRetain:1+:214");
    fn a_broken_gpu_is_not_a_silent_fallback() {
        assert_fails(Device::best(), &["cuDevicePrimaryCtxRetain", "ECC_UNCORRECTABLE"]);
    }
}
