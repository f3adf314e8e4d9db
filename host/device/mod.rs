//! Devices, and what they have in common: buffers, a pool of them, and a cache of plans.

mod buffer;
mod evaluate;
mod execute;
mod gpu;
pub(crate) mod runtime;

use crate::runtime::{Backend, Runtime};
pub(crate) use buffer::Buffer;
pub(crate) use evaluate::{evaluate, evaluate_again};
pub(crate) use execute::{Outputs, Stop};

use crate::Result;
use std::fmt;

/// A cheap handle to the CPU or to a GPU.
///
/// ```
/// # use evenkeel::{Array, Device};
/// let device = Device::best()?;
/// let x = Array::full(&device, 1f32, [256])?;
/// device.synchronize()?;
/// assert!(device.stats().bytes_held >= 1024);
/// drop(x);
/// device.trim()?;
/// assert_eq!(device.stats().bytes_pooled, 0);
/// # Ok::<(), evenkeel::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(pub(crate) Handle);

#[derive(Clone)]
pub(crate) enum Handle {
    Cpu,
    #[cfg(feature = "cuda")]
    Cuda(std::sync::Arc<Runtime<crate::cuda::Cuda>>),
}

/// Evaluates `$body` with `$runtime` bound to the [`Runtime`] of a device.
macro_rules! on_runtime {
    ($device:expr, $runtime:ident => $body:expr) => {
        match &$device.0 {
            $crate::device::Handle::Cpu => {
                let $runtime = &$crate::cpu::RUNTIME;
                $body
            }
            #[cfg(feature = "cuda")]
            $crate::device::Handle::Cuda($runtime) => $body,
        }
    };
}
use on_runtime;

/// What a device has done and holds, summed over all its handles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Fused steps run. On a GPU each is a kernel launch.
    pub launches: u64,
    /// GPU kernels compiled. It is 0 on the CPU.
    pub compilations: u64,
    /// Bytes in live arrays, with each size rounded up by at most an eighth, or to 64.
    pub bytes_held: usize,
    /// Bytes freed and kept for reuse.
    pub bytes_pooled: usize,
    /// All the bytes ever handed out, to temporaries too.
    pub bytes_allocated: u64,
    /// Plans in the cache.
    pub plans: usize,
    /// Compiled GPU kernels in the cache.
    pub modules: usize,
}

impl Device {
    pub(crate) const CPU: Self = Self(Handle::Cpu);

    /// The CPU.
    pub fn cpu() -> Self {
        Self::CPU
    }

    /// Whether this is a GPU.
    pub fn is_cuda(&self) -> bool {
        !matches!(self.0, Handle::Cpu)
    }

    /// Waits for all the work enqueued, and reports any fault in it.
    pub fn synchronize(&self) -> Result<()> {
        on_runtime!(self, runtime => runtime.backend.synchronize())
    }

    /// What the device has done and holds.
    pub fn stats(&self) -> Stats {
        on_runtime!(self, runtime => runtime.stats())
    }

    /// Gives the pooled memory back to the system.
    pub fn trim(&self) -> Result<()> {
        on_runtime!(self, runtime => runtime.pool.trim(&runtime.backend))
    }

    /// Whether to fill each recycled buffer with `0xFF` bytes, which make NaNs, before reusing it.
    ///
    /// Results never depend on this. It is how tests show that they do not.
    pub fn set_poison(&self, poison: bool) {
        on_runtime!(self, runtime => runtime.pool.set_poison(poison))
    }

    /// A number that no other live device has, and that is not 0.
    #[inline]
    pub(crate) fn id(&self) -> usize {
        match &self.0 {
            Handle::Cpu => 1,
            #[cfg(feature = "cuda")]
            Handle::Cuda(runtime) => std::sync::Arc::as_ptr(runtime).addr(),
        }
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        on_runtime!(self, runtime => fmt::Display::fmt(&runtime.backend, f))
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
