//! Opening a GPU, and sharing its stream.

use super::Device;
use crate::{Error, Result};
#[cfg(feature = "cuda")]
use {
    super::Handle,
    crate::Site,
    crate::cuda::{CUstream, Cuda},
    crate::runtime::Runtime,
    parking_lot::Mutex,
    std::sync::{Arc, Weak},
};

impl Device {
    /// A GPU. Every handle to one ordinal is the same device.
    ///
    /// It needs NVIDIA's driver, which is found at run time, and a Turing or later card.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        cfg_select! {
            // SAFETY: no stream is given.
            feature = "cuda" => unsafe { Self::open(ordinal, None) },
            _ => Err((Error::CudaDisabled, ordinal).0),
        }
    }

    /// GPU 0 if there is a driver and a GPU, else the CPU.
    ///
    /// A GPU that is present but cannot be used is an error.
    pub fn best() -> Result<Self> {
        match Self::cuda(0) {
            Err(Error::CudaDisabled | Error::NoDriver { .. } | Error::NoGpu { .. }) => {
                Ok(Self::cpu())
            }
            found => found,
        }
    }
}

#[cfg(feature = "cuda")]
impl Device {
    /// The device for a GPU and a stream, which lasts as long as its handles and arrays do.
    ///
    /// # Safety
    /// A stream given is valid, and outlives the device.
    unsafe fn open(ordinal: usize, stream: Option<(CUstream, Site)>) -> Result<Self> {
        type OrdinalAndStream = (usize, Option<usize>);
        static OPEN: Mutex<Vec<(OrdinalAndStream, Weak<Runtime<Cuda>>)>> = Mutex::new(Vec::new());

        let (wanted, mut open) = ((ordinal, stream.map(|(raw, _)| raw.addr())), OPEN.lock());
        open.retain(|(_, runtime)| runtime.strong_count() > 0);
        let found = open.iter().find(|(key, _)| *key == wanted);
        if let Some(runtime) = found.and_then(|(_, runtime)| runtime.upgrade()) {
            return Ok(Self(Handle::Cuda(runtime)));
        }
        open.retain(|(key, _)| *key != wanted);
        // SAFETY: the caller guarantees that the stream outlives the device, which holds this.
        let runtime = Arc::new(Runtime::new(unsafe { Cuda::open(ordinal, stream)? }));
        open.push((wanted, Arc::downgrade(&runtime)));
        Ok(Self(Handle::Cuda(runtime)))
    }

    /// The back end, if this is a GPU.
    pub(crate) fn gpu(&self, site: Site) -> Result<&Cuda> {
        let problem = "the device is the CPU, not a GPU";
        match &self.0 {
            Handle::Cuda(runtime) => Ok(&runtime.backend),
            Handle::Cpu => Err(Error::Sharing { site, problem }),
        }
    }

    /// A GPU whose work goes on a stream of yours, so that it is ordered with your own.
    ///
    /// It is a different device from [`Device::cuda`] of that ordinal, with its own pool. With the
    /// `cust` feature, `stream` is `cust`'s `CUstream`; `.cast()` converts any other library's.
    ///
    /// # Safety
    /// `stream` is a valid stream, or null for the legacy default one, and outlives the device and
    /// its arrays, expressions and compiled functions.
    #[track_caller]
    pub unsafe fn cuda_on_stream(ordinal: usize, stream: CUstream) -> Result<Self> {
        // SAFETY: the caller guarantees that the stream is valid and outlives the device.
        unsafe { Self::open(ordinal, Some((stream, Site::new("cuda_on_stream")))) }
    }

    /// The stream that all this GPU's work goes on, in the primary context. It lasts as long as the
    /// device does, and does not wait for the default stream.
    ///
    /// While you capture it into a CUDA graph, a call that could not be replayed is an
    /// [`Error::Capturing`], which leaves the capture valid.
    #[track_caller]
    pub fn raw_stream(&self) -> Result<CUstream> {
        Ok(self.gpu(Site::new("raw_stream"))?.raw_stream())
    }
}
