//! Opening a GPU.

use super::Device;
use crate::Result;

impl Device {
    /// A GPU. Every handle to one ordinal is the same device.
    ///
    /// It needs the `cuda` feature, and a Turing or later card.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        #[cfg(feature = "cuda")]
        // SAFETY: no stream is given.
        return unsafe { crate::cuda::device(ordinal, None) };
        #[cfg(not(feature = "cuda"))]
        return Err((crate::Error::CudaDisabled, ordinal).0);
    }

    /// GPU 0 if the `cuda` feature is on and there is a GPU, else the CPU.
    ///
    /// A GPU that is present but cannot be used is an error.
    pub fn best() -> Result<Self> {
        match Self::cuda(0) {
            Err(crate::Error::CudaDisabled | crate::Error::NoGpu { .. }) => Ok(Self::cpu()),
            found => found,
        }
    }
}
