//! A GPU's primary context and its compiled kernels, which last as long as the process.

use super::driver::{self, *};
use super::module::ModuleCache;
use super::splice::VERSION;
use super::tuning::Tuning;
use crate::{Error, Result};
use parking_lot::Mutex;

/// CUDA 11.2, the oldest driver supported.
const OLDEST_DRIVER: i32 = 11020;
/// CUDA 12.3, the first driver that can capture a programmatic dependent launch in a graph.
const OVERLAPPING_DRIVER: i32 = 12030;

// Values of `CUdevice_attribute`.
const MULTIPROCESSOR_COUNT: u32 = 16;
const COMPUTE_CAPABILITY_MAJOR: u32 = 75;
const COMPUTE_CAPABILITY_MINOR: u32 = 76;

pub(super) struct Context {
    pub ordinal: usize,
    pub name: String,
    pub multiprocessors: usize,
    pub memory: usize,
    pub tuning: Tuning,
    /// Whether kernels use programmatic dependent launch.
    pub overlaps: bool,
    pub modules: ModuleCache,
    pub raw: Opaque,
}

// SAFETY: any thread may make a context current, and the driver's calls are thread-safe.
unsafe impl Sync for Context {}

fn check_driver(found: i32) -> Result<()> {
    // PTX 7.x came with CUDA 11.x, and so on.
    let needed = OLDEST_DRIVER.max((VERSION.0 + 4) * 1000 + VERSION.1 * 10);
    if found < needed {
        return Err(Error::OldDriver { found, needed });
    }
    Ok(())
}

fn check_gpu(name: &str, major: i32, minor: i32) -> Result<()> {
    if (major, minor) < (7, 5) {
        let name = name.into();
        return Err(Error::OldGpu { name, major, minor });
    }
    Ok(())
}

impl Context {
    /// The context of a GPU, which the first call retains.
    pub fn of(ordinal: usize) -> Result<&'static Self> {
        static RETAINED: Mutex<Vec<&Context>> = Mutex::new(Vec::new());
        let count = gpu_count()?;
        if ordinal >= count {
            return Err(Error::NoGpu { ordinal, count });
        }
        let mut retained = RETAINED.lock();
        match retained.iter().find(|context| context.ordinal == ordinal) {
            Some(context) => Ok(context),
            None => Ok(retained.push_mut(Box::leak(Box::new(Self::retain(ordinal)?)))),
        }
    }

    fn retain(ordinal: usize) -> Result<Self> {
        let (tuning, mut name) = (Tuning::from_environment()?, [0u8; 256]);
        // SAFETY: each call writes an integer or a handle through a valid pointer, or fills `name`.
        unsafe {
            let version = output(|version| cuDriverGetVersion(version))?;
            check_driver(version)?;
            let device = output(|device| cuDeviceGet(device, ordinal as i32))?;
            cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device)?;
            let attribute = |which| output(|value| cuDeviceGetAttribute(value, which, device));
            let (name, major) = (driver::text(&name), attribute(COMPUTE_CAPABILITY_MAJOR)?);
            check_gpu(&name, major, attribute(COMPUTE_CAPABILITY_MINOR)?)?;
            Ok(Self {
                ordinal,
                name,
                multiprocessors: attribute(MULTIPROCESSOR_COUNT)? as usize,
                memory: output(|bytes| cuDeviceTotalMem_v2(bytes, device))?,
                overlaps: tuning.overlap == 1 && major >= 9 && version >= OVERLAPPING_DRIVER,
                tuning,
                modules: ModuleCache::new(),
                raw: output(|context| cuDevicePrimaryCtxRetain(context, device))?,
            })
        }
    }

    /// Runs `body` with this context current, and then restores the thread's own.
    #[inline]
    pub fn enter<R>(&self, body: impl FnOnce() -> Result<R>) -> Result<R> {
        // SAFETY: the context is retained for good.
        unsafe { cuCtxPushCurrent_v2(self.raw)? };
        // SAFETY: this pops the context just pushed, and writes it through a valid pointer.
        let _pop = OnDrop(|| unsafe { output(|context| cuCtxPopCurrent_v2(context)).map(drop) });
        body()
    }

    /// [`enter`](Self::enter), for calls that allocate, free or wait. Outside relaxed capture mode,
    /// such a call fails while any thread captures a graph in global mode, and invalidates that graph.
    pub fn enter_relaxed<R>(&self, body: impl FnOnce() -> Result<R>) -> Result<R> {
        let mut mode = CAPTURE_MODE_RELAXED;
        // SAFETY: `mode` holds a capture mode: first that one, and then the thread's own.
        let mut exchange = || unsafe { cuThreadExchangeStreamCaptureMode(&mut mode) };
        self.enter(|| {
            exchange()?;
            let _restore = OnDrop(exchange);
            body()
        })
    }

    /// Waits for all the context's work, and tells whether `address`, if any, is its memory.
    #[cfg(feature = "cust")]
    pub fn synchronize_and_find(&self, address: Option<u64>) -> Result<bool> {
        // Values of `CUpointer_attribute`.
        const CONTEXT: u32 = 1;
        const DEVICE_ORDINAL: u32 = 9;
        // SAFETY: waiting has no precondition, and each query writes a value of the type given.
        self.enter_relaxed(|| unsafe {
            cuCtxSynchronize()?;
            let Some(at) = address else { return Ok(true) };
            let context = output::<Opaque>(|to| cuPointerGetAttribute(to.cast(), CONTEXT, at))?;
            let ordinal = output::<i32>(|to| cuPointerGetAttribute(to.cast(), DEVICE_ORDINAL, at))?;
            // Stream-ordered memory has no context.
            Ok((context.is_null() || context == self.raw) && ordinal as usize == self.ordinal)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_driver_or_card_is_named_with_what_to_do() {
        let driver = check_driver(10020).unwrap_err().to_string();
        assert!(
            driver.contains("CUDA 10.2") && driver.contains("Update the driver"),
            "{driver}"
        );
        let card = check_gpu("Tesla V100", 7, 0).unwrap_err().to_string();
        assert!(
            card.contains("Tesla V100 has compute capability 7.0") && card.contains("Turing"),
            "{card}"
        );
        assert_eq!(
            (
                check_driver(13000),
                check_gpu("T4", 7, 5),
                check_gpu("A100", 8, 0)
            ),
            (Ok(()), Ok(()), Ok(()))
        );
    }
}
