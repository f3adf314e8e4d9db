//! Runs a test in a child process with settings for `cudasim`, and reads what that traced.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs, process, thread};

use evenkeel::{Device, Result};
use serde_json::Value;

use crate::harness::{announce, gpu_or_skip, run_child};

const CHILD: &str = "EVENKEEL_TEST_CHILD";

/// Makes tests that each run in a process of their own, on any GPU, with the settings given.
macro_rules! on_gpu {
    (@if $can_run:expr; $($(with $setting:expr;)* fn $name:ident() $body:block)*) => {$(
        #[test]
        fn $name() -> std::result::Result<(), Box<dyn std::error::Error>> {
            let path = concat!(module_path!(), "::", stringify!($name));
            if $crate::simulator::is_child() {
                $body
            } else if $can_run(path) {
                $crate::simulator::run(path, &[$($setting),*]);
            }
            Ok(())
        }
    )*};
    ($($tests:tt)*) => {
        on_gpu!(@if |path| $crate::harness::gpu_or_skip(path).is_some(); $($tests)*);
    };
}

/// The same, for tests that need `cudasim`.
macro_rules! simulated {
    ($($tests:tt)*) => { on_gpu!(@if $crate::simulator::is_present; $($tests)*); };
}

/// Whether this process is such a child. One that is ends itself if it hangs.
pub fn is_child() -> bool {
    let is_child = env::var_os(CHILD).is_some();
    if is_child {
        thread::spawn(|| {
            thread::sleep(Duration::from_secs(300));
            eprintln!("the test hangs");
            process::abort();
        });
    }
    is_child
}

pub fn gpu() -> Device {
    Device::cuda(0).unwrap_or_else(|error| panic!("this test needs a GPU: {error}"))
}

/// Whether the driver is `cudasim`. If not, it says that the test is skipped.
pub fn is_present(test: &str) -> bool {
    let Some(device) = gpu_or_skip(test) else {
        return false;
    };
    let present = device.to_string().contains("cudasim");
    if !present {
        announce(&format!("SKIPPED {test}: it needs cudasim, not {device}"));
    }
    present
}

/// Runs the test at `path` in a child that must pass, and gives what it printed.
pub fn run(path: &str, settings: &[(&str, &str)]) -> String {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let name = format!("evenkeel-{}-{}", process::id(), RUNS.fetch_add(1, Relaxed));
    let folder = env::temp_dir().join(name);
    fs::create_dir(&folder).unwrap();
    let [dump, trace] = ["", "trace"].map(|name| folder.join(name).display().to_string());
    let traced = [
        (CHILD, "1"),
        ("CUDASIM_DUMP", &dump),
        ("CUDASIM_TRACE", &trace),
    ];
    let printed = run_child(path, &[&traced, settings].concat());
    fs::remove_dir_all(folder).unwrap();
    printed
}

/// The PTX file of each module loaded so far.
pub fn modules() -> Vec<PathBuf> {
    let files = fs::read_dir(env::var("CUDASIM_DUMP").unwrap()).unwrap();
    let paths = files.map(|file| file.unwrap().path());
    paths
        .filter(|path| path.extension() == Some("ptx".as_ref()))
        .collect()
}

/// What the driver did for a piece of work.
#[derive(Debug)]
pub struct Trace(Vec<Value>);

impl Trace {
    /// The pool is emptied first, so that every buffer is an allocation.
    pub fn of<T>(device: &Device, work: impl FnOnce() -> Result<T>) -> Result<(T, Self)> {
        let read = || fs::read_to_string(env::var("CUDASIM_TRACE").unwrap()).unwrap();
        device.trim()?;
        let start = read().len();
        let result = work()?;
        device.synchronize()?;
        let events = read()[start..]
            .lines()
            .map(|line| line.parse().unwrap())
            .collect();
        Ok((result, Self(events)))
    }

    pub fn events(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |event| event["event"] == kind)
    }

    pub fn count(&self, kind: &str) -> usize {
        self.events(kind).count()
    }

    /// The sum of a field over the events of a kind.
    pub fn total(&self, kind: &str, field: &str) -> usize {
        self.events(kind).map(|event| number(&event[field])).sum()
    }

    /// The blocks of all the launches.
    pub fn blocks(&self) -> usize {
        let blocks = |launch: &Value| {
            (0..3)
                .map(|axis| number(&launch["grid"][axis]))
                .product::<usize>()
        };
        self.events("launch").map(blocks).sum()
    }
}

fn number(value: &Value) -> usize {
    value.as_u64().expect("the field is a number") as usize
}
