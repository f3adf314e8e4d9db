//! Handles to devices, and to memory on them.

mod buffer;
mod gpu;

pub(crate) use buffer::Buffer;

use crate::runtime::{Backend, Stats};
use crate::{Error, Result};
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
    Cuda(std::sync::Arc<crate::runtime::Runtime<crate::cuda::Cuda>>),
}

/// Evaluates `$body` with `$runtime` bound to the runtime of a device.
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
pub(crate) use on_runtime;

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

    /// Sets the most bytes of freed memory that the device keeps for reuse.
    ///
    /// `None` restores the default: the pool and the live arrays together take at most twice what has
    /// been live since the last [`trim`](Self::trim), and the pool at most half of the memory left.
    pub fn set_pool_limit(&self, bytes: impl Into<Option<usize>>) {
        on_runtime!(self, runtime => runtime.pool.set_limit(&runtime.backend, bytes.into()))
    }

    /// Whether to fill each recycled buffer with `0xFF` bytes, which make NaNs, before reusing it.
    ///
    /// Results never depend on this. It is how tests show that they do not.
    #[doc(hidden)]
    pub fn set_poison(&self, poison: bool) {
        on_runtime!(self, runtime => runtime.pool.set_poison(poison))
    }

    /// Fails if the device's stream is being captured into a graph. A replay of an evaluation would
    /// write to memory that the pool has since given to another array.
    #[inline]
    pub(crate) fn refuse_capture(&self) -> Result<(), Box<Error>> {
        match on_runtime!(self, runtime => runtime.backend.is_capturing())? {
            true => Err(Error::Capturing.into()),
            false => Ok(()),
        }
    }

    /// A number that no other device has, and that is not 0.
    #[inline]
    pub(crate) fn id(&self) -> usize {
        on_runtime!(self, runtime => *runtime.id)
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
