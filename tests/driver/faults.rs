//! Whatever the driver refuses is an error that names it, and never a panic, a leak or a wrong value.

use std::ptr::null_mut;

use evenkeel::{Array, Device, Error, Result, s};
use rayon::prelude::*;

use crate::harness::{announce, assert_fails, assert_values, vector};
use crate::raw::{Opaque, check, current, within};
use crate::simulator::{self, gpu};

/// The driver calls that the library declares, less those behind a feature that is off.
fn driver_calls() -> Vec<&'static str> {
    let lines: Vec<&str> = include_str!("../../host/cuda/driver.rs").lines().collect();
    let built = |pair: &&[&str]| cfg!(feature = "cust") || !pair[0].contains("\"cust\"");
    let declared = lines.windows(2).filter(built);
    declared
        .filter_map(|pair| Some(pair[1].strip_prefix("    ")?.split_once('(')?.0))
        .filter(|name| name.starts_with("cu"))
        .collect()
}

const FAILING_CALL: &str = "EVENKEEL_TEST_FAILING_CALL";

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
                        self.call.trim_end_matches("_v2") == *call
                            && name.starts_with("CUDA_ERROR_"),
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
    #[cfg_attr(not(feature = "cust"), expect(unused_variables))]
    fn exercise(&self, primary: Option<Opaque>) -> Result<()> {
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
        let step = self.survive(|| evenkeel::compile(&few, |few| few + 1.0))?;
        let last = self.survive(|| step.iterate(34, &few))?;
        assert_eq!(self.survive(|| last.to_vec())?, [34., 34., 34., 35.]);
        drop((few, step, last));
        self.survive(|| device.trim())?;

        // `cust` does not try again when its own allocation or release fails.
        #[cfg(feature = "cust")]
        if let Some(primary) = primary.filter(|_| !self.call.starts_with("cuMem")) {
            use evenkeel::cust::memory::DeviceBuffer;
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
fn insist(mut call: impl FnMut() -> u32) {
    if call() != 0 {
        check(call());
    }
}

/// Runs `work` with the primary context, and asserts that it leaves nothing allocated or current.
fn assert_no_leak(work: impl FnOnce(Opaque)) {
    let (mut primary, mut free, mut total) = (null_mut(), 0usize, 1usize);
    // SAFETY: each call writes through valid pointers, and the context stays retained.
    unsafe {
        insist(|| cu!(cuInit(0)));
        insist(|| cu!(cuDevicePrimaryCtxRetain(&raw mut primary, 0)));
        work(primary);
        assert!(current().is_null(), "a context was left current");
        check(within(primary, || {
            cu!(cuMemGetInfo_v2(&raw mut free, &raw mut total))
        }));
    }
    assert_eq!(free, total, "memory leaked");
}

#[test]
fn each_driver_call_fails_in_turn() {
    let path = concat!(module_path!(), "::each_driver_call_fails_in_turn");
    if simulator::is_child() {
        let rule = std::env::var("CUDASIM_FAIL").unwrap();
        let fault = Fault {
            call: std::env::var(FAILING_CALL).unwrap(),
            lasting: rule.ends_with('+'),
        };
        match fault.lasting {
            true => drop(fault.exercise(None)),
            false => assert_no_leak(|primary| fault.exercise(Some(primary)).unwrap()),
        }
    } else if simulator::is_present(path) {
        let sweep = |&call: &&str| {
            // Only an overlapped launch makes that call, which the simulator counts as a plain one.
            let (counted, tuning) = match call {
                "cuLaunchKernelEx" => ("cuLaunchKernel", "overlap=1"),
                _ => (call, ""),
            };
            let strikes = |when: String| {
                let settings = [
                    (FAILING_CALL, call),
                    ("CUDASIM_FAIL", &format!("{counted}:{when}")),
                    ("CUDASIM_PTXAS", ""),
                    ("EVENKEEL_TUNING", tuning),
                ];
                simulator::run(path, &settings).contains("as CUDASIM_FAIL asks")
            };
            let once = (1..).take_while(|n| strikes(format!("{n}"))).count();
            assert!(once > 0, "the exercise never calls {call}");
            let starts = (1..=once).step_by(once.div_ceil(5));
            once + starts.filter(|n| strikes(format!("{n}+"))).count()
        };
        let mut calls = driver_calls();
        // That takes an eviction, which has a test of its own in `contexts`.
        calls.retain(|&call| call != "cuModuleUnload");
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

    with ("CUDASIM_FAIL", "cuInit:1:34");
    fn with_nvidias_stub_library_best_is_the_cpu_and_asks_only_once() {
        // The simulator would answer a second `cuInit` with a GPU.
        assert_eq!([Device::best()?, Device::best()?], [Device::cpu(), Device::cpu()]);
        assert_fails(Device::cuda(0), &["no NVIDIA driver", "stub", "Device::cpu()"]);
    }

    with ("CUDASIM_FAIL", "cuDevicePrimaryCtxRetain:1+:214");
    fn a_broken_gpu_is_not_a_silent_fallback() {
        assert_fails(Device::best(), &["cuDevicePrimaryCtxRetain", "ECC_UNCORRECTABLE"]);
    }
}

// A program that links `cust` does not start without the driver.
#[cfg(not(feature = "cust"))]
on_gpu! {
    @if |_| true;
    with ("LD_LIBRARY_PATH", "");
    fn without_a_driver_best_is_the_cpu() {
        if crate::raw::DRIVER.is_ok() {
            announce("SKIPPED without_a_driver_best_is_the_cpu: the system has a driver");
            return Ok(());
        }
        assert_fails(Device::cuda(0), &["no NVIDIA driver", "Device::cpu()"]);
        let device = Device::best()?;
        assert_eq!(device, Device::cpu());
        assert_values(&vector(&device, &[1f32, 2.]).sum(..), &[3.]);
    }
}
