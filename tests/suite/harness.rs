//! Stamps a test body out for each device, and the helpers that test bodies share.

use std::fmt::Debug;
use std::io::Write;
use std::process::{Command, ExitCode, Termination};

use evenkeel::{Array, Device, Element, Error, Expr, Result};

/// Makes the tests `name::cpu` and `name::cuda` from each `fn name(&Device)`.
///
/// A device's statistics cover the whole process, so tests that read them are listed after
/// `alone:` and each runs in a process of its own.
macro_rules! on_each_device {
    (alone: $($tests:tt)*) => { on_each_device!(@through run_alone; $($tests)*); };
    (@through $run:ident; $($(#[$attribute:meta])* $name:ident),* $(,)?) => {$(
        #[allow(unused_attributes, reason = "a test may be ignored for two reasons")]
        mod $name {
            #[test]
            $(#[$attribute])*
            fn cpu() -> std::process::ExitCode {
                $crate::harness::$run(concat!(module_path!(), "::cpu"), super::$name)
            }

            #[test]
            $(#[$attribute])*
            fn cuda() -> std::process::ExitCode {
                $crate::harness::$run(concat!(module_path!(), "::cuda"), super::$name)
            }
        }
    )*};
    ($($tests:tt)*) => { on_each_device!(@through run; $($tests)*); };
}

/// Prints past the capture of a test's output, so that a skip is never taken for a pass.
pub fn announce(line: &str) {
    let line = format!("{line}\n");
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// GPU 0. Where there is none, this says that `test` is skipped, or panics if
/// `EVENKEEL_TEST_NEEDS_GPU` is set.
pub fn gpu_or_skip(test: &str) -> Option<Device> {
    let may_skip = std::env::var_os("EVENKEEL_TEST_NEEDS_GPU").is_none();
    let missing = match Device::cuda(0) {
        Ok(device) => return Some(device),
        Err(Error::CudaDisabled) if may_skip => "the `cuda` feature is off",
        Err(Error::NoDriver { .. }) if may_skip => "there is no NVIDIA driver",
        Err(Error::NoGpu { .. }) if may_skip => "there is no GPU",
        Err(error) => panic!("this test needs a GPU: {error}"),
    };
    announce(&format!("SKIPPED {test}: {missing}"));
    None
}

/// Runs a test body on the device that its path ends in, with recycled buffers poisoned.
pub fn run<R: Termination>(path: &str, body: fn(&Device) -> R) -> ExitCode {
    let mut device = Device::cpu();
    device.set_poison(true);
    if path.ends_with("::cuda") {
        let Some(gpu) = gpu_or_skip(path) else {
            return ExitCode::SUCCESS;
        };
        device = gpu;
        device.set_poison(true);
    }
    body(&device).report()
}

/// As [`run`], in a process that runs no other test.
pub fn run_alone<R: Termination>(path: &str, body: fn(&Device) -> R) -> ExitCode {
    const MARK: &str = "EVENKEEL_TEST_ALONE";
    if std::env::var_os(MARK).is_some() {
        return run(path, body);
    }
    run_child(path, &[(MARK, "1")]);
    ExitCode::SUCCESS
}

/// Runs the test at `path` in a new process and returns what it printed. Panics if it fails.
pub fn run_child(path: &str, environment: &[(&str, &str)]) -> String {
    let (_crate, name) = path.split_once("::").expect("a path starts with the crate");
    let output = Command::new(std::env::current_exe().expect("the test binary has a path"))
        .args([name, "--exact", "--include-ignored", "--nocapture"])
        .envs(environment.iter().copied())
        .output()
        .expect("the test binary starts");
    let [printed, errors] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    let passed = output.status.success() && printed.contains(" 1 passed");
    assert!(
        passed,
        "{name} with {environment:?}: {}\n{printed}{errors}",
        output.status
    );
    let skips = errors.lines().filter(|line| line.starts_with("SKIPPED"));
    skips.for_each(announce);
    format!("{printed}{errors}")
}

/// 0, 1, and each side of every pack, warp, block and tile boundary.
pub fn boundary_sizes() -> Vec<usize> {
    let boundaries = [2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 16_000];
    let mut sizes = vec![0];
    sizes.extend(
        boundaries
            .into_iter()
            .flat_map(|size| [size - 1, size, size + 1]),
    );
    sizes.dedup();
    sizes
}

pub fn array<T: Element>(device: &Device, values: &[T], shape: &[usize]) -> Array<T> {
    Array::from_slice(device, values, shape).expect("the values fit the shape")
}

pub fn vector<T: Element>(device: &Device, values: &[T]) -> Array<T> {
    array(device, values, &[values.len()])
}

/// `0, 1, 2, ...` in the given shape.
pub fn counting(device: &Device, shape: &[usize]) -> Array<f32> {
    let values: Vec<_> = (0..shape.iter().product())
        .map(|at: usize| at as f32)
        .collect();
    array(device, &values, shape)
}

/// Asserts the exact values: NaN equals NaN, and 0 differs from -0.
#[track_caller]
pub fn assert_values<T: Element + Debug>(actual: &Expr<T>, expected: &[T]) {
    match actual.to_vec() {
        Ok(actual) => assert_eq!(format!("{actual:?}"), format!("{expected:?}")),
        Err(error) => panic!("{error}"),
    }
}

/// Asserts a relative error of at most `tolerance`. A NaN fails.
#[track_caller]
pub fn assert_close(actual: impl Into<f64>, expected: f64, tolerance: f64) {
    let actual = actual.into();
    let close = actual == expected || (actual / expected - 1.0).abs() <= tolerance;
    assert!(
        close,
        "{actual:?} is not within {tolerance:e} of {expected:?}"
    );
}

/// Asserts a failure whose message has each of `facts`.
#[track_caller]
pub fn assert_fails<T>(result: Result<T>, facts: &[&str]) {
    let Err(error) = result else {
        panic!("no error, but expected one with {facts:?}")
    };
    let message = error.to_string();
    for fact in facts {
        assert!(message.contains(fact), "{message:?} lacks {fact:?}");
    }
}

/// What a piece of work took from a device.
#[derive(Debug)]
pub struct Cost {
    pub launches: u64,
    pub compilations: u64,
    pub bytes: usize,
}

/// Runs `work` and measures it. Only for tests that run alone.
pub fn cost<T>(device: &Device, work: impl FnOnce() -> Result<T>) -> Result<(T, Cost)> {
    let before = device.stats();
    let result = work()?;
    let after = device.stats();
    let cost = Cost {
        launches: after.launches - before.launches,
        compilations: after.compilations - before.compilations,
        bytes: (after.bytes_allocated - before.bytes_allocated) as usize,
    };
    Ok((result, cost))
}
