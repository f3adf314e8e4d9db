//! Sharing GPU memory and streams with other libraries, without copies.

use super::context::Context;
use super::driver::*;
use crate::array::check_length;
use crate::device::{Buffer, Handle};
use crate::{Array, Device, Element, Error, Number, Result, Shape, Site};
use cust::memory::{DeviceBuffer, DeviceCopy};
use cust::sys::{CUcontext, CUpointer_attribute, CUstream};
use std::sync::Arc;

/// An owner that is dropped with its context current, as it may free memory.
struct Owner<O> {
    owner: Option<O>,
    context: Arc<Context>,
}

impl<O> Drop for Owner<O> {
    fn drop(&mut self) {
        release(|| {
            self.context.bound(|| {
                self.owner = None;
                Ok(())
            })
        });
    }
}

impl Device {
    fn context(&self, site: Site) -> Result<&Arc<Context>> {
        match &self.0 {
            Handle::Cuda(runtime) => Ok(&runtime.backend.context),
            Handle::Cpu => Err(Error::Sharing {
                site,
                problem: "the device is the CPU, not a GPU",
            }),
        }
    }

    /// A GPU whose work goes on a stream of yours, so that it is ordered with your own.
    ///
    /// It is a different device from [`Device::cuda`] of that ordinal, with its own pool.
    ///
    /// # Safety
    /// `stream` is a valid stream, or null for the legacy default one, and outlives the device and
    /// its arrays. It is not being captured into a graph.
    #[track_caller]
    pub unsafe fn cuda_on_stream(ordinal: usize, stream: CUstream) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { super::device(ordinal, Some((stream, Site::new("cuda_on_stream")))) }
    }

    /// The stream that all this GPU's work goes on, in the primary context. It lasts as long as the
    /// device does, and does not wait for the default stream.
    #[track_caller]
    pub fn raw_stream(&self) -> Result<CUstream> {
        Ok(self.context(Site::new("raw_stream"))?.stream)
    }
}

/// Sharing GPU memory. Work on [`Device::raw_stream`] is ordered with evenkeel's; order any other
/// stream with events, or with [`Device::synchronize`].
///
/// ```
/// # use evenkeel::{Array, Device, cust};
/// # let Ok(device) = Device::cuda(0) else { return Ok(eprintln!("skipped: there is no GPU")) };
/// let _context = cust::quick_init()?;
/// let buffer = cust::memory::DeviceBuffer::from_slice(&[1f32, 2., 3.])?;
/// let address = buffer.as_device_ptr().as_raw();
/// let x = Array::from_device_buffer(&device, buffer, [3])?;
/// assert_eq!((x.device_ptr()?, x.sum(..).item()?), (address, 6.0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
impl<T: Element> Array<T> {
    /// An array over GPU memory that `owner` keeps alive.
    ///
    /// Writes to the array go to that memory, unless a clone or an expression still reads it. `owner`
    /// is dropped after the last of those, once the work enqueued has run.
    ///
    /// # Safety
    /// Until then, `ptr` is valid on the device for the shape's elements, in row-major order. They
    /// are initialised (a `bool` to 0 or 1), and any other use of them is ordered with evenkeel's.
    #[track_caller]
    pub unsafe fn from_device_ptr(
        device: &Device,
        ptr: u64,
        shape: impl AsRef<[usize]>,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        let site = Site::new("from_device_ptr");
        let owner = Owner {
            owner: Some(owner),
            context: device.context(site)?.clone(),
        };
        // SAFETY: the caller's promise.
        unsafe { Self::adopt(site, device, ptr, Shape::new(site, shape.as_ref())?, owner) }
    }

    /// # Safety
    /// As for [`from_device_ptr`](Self::from_device_ptr).
    unsafe fn adopt(
        site: Site,
        device: &Device,
        ptr: u64,
        shape: Shape,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        let bytes =
            shape
                .size()
                .checked_mul(size_of::<T>())
                .ok_or_else(|| Error::SizeOverflow {
                    site,
                    shape: shape.to_vec(),
                })?;
        if bytes != 0 && (ptr == 0 || !ptr.is_multiple_of(size_of::<T>() as u64)) {
            return Err(Error::Sharing {
                site,
                problem: "the pointer is null, or is not aligned for the element type",
            });
        }
        // SAFETY: the caller's promise.
        let buffer = unsafe { Buffer::foreign(device, ptr as usize, bytes, Box::new(owner)) };
        Ok(Self::from_buffer(site, buffer, shape))
    }

    /// The address of the values, to read. It is valid until this array is changed or dropped, and
    /// for work enqueued on the device's stream before then.
    #[track_caller]
    pub fn device_ptr(&self) -> Result<u64> {
        self.device()
            .context(Site::new("device_ptr"))
            .map(|_| self.buffer().address() as u64)
    }

    /// The address of the values, to write, as long as [`device_ptr`](Self::device_ptr)'s and until
    /// the array is next cloned or used. It copies them first if anything else reads them.
    #[track_caller]
    pub fn device_ptr_mut(&mut self) -> Result<u64> {
        self.device_ptr()?;
        self.make_unique(Site::new("device_ptr_mut"))?;
        self.device_ptr()
    }
}

impl<T: Number + DeviceCopy> Array<T> {
    /// Takes over a `cust` buffer of the GPU's primary context, once all work in that has run.
    #[track_caller]
    pub fn from_device_buffer(
        device: &Device,
        buffer: DeviceBuffer<T>,
        shape: impl AsRef<[usize]>,
    ) -> Result<Self> {
        use CUpointer_attribute::{
            CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        };
        let site = Site::new("from_device_buffer");
        let (context, ptr, len) = (
            device.context(site)?,
            buffer.as_device_ptr().as_raw(),
            buffer.len(),
        );
        let owner = Owner {
            owner: Some(buffer),
            context: context.clone(),
        };
        let shape = Shape::new(site, shape.as_ref())?;
        check_length(site, &shape, len)?;
        // SAFETY: each query writes a value of the type given, and waiting has no precondition.
        let ours = context.bound(|| unsafe {
            let home = || {
                output(|home: *mut CUcontext| {
                    cuPointerGetAttribute(home.cast(), CU_POINTER_ATTRIBUTE_CONTEXT, ptr)
                })
            };
            let gpu = || {
                output(|gpu: *mut i32| {
                    cuPointerGetAttribute(gpu.cast(), CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, ptr)
                })
            };
            cuCtxSynchronize()?;
            // Stream-ordered memory has no context.
            Ok(len == 0
                || [std::ptr::null_mut(), context.raw].contains(&home()?)
                    && gpu()? as usize == context.ordinal)
        })?;
        if !ours {
            return Err(Error::Sharing {
                site,
                problem: "the buffer is not in that GPU's primary context",
            });
        }
        // SAFETY: the buffer is of that many elements on this GPU, any bytes of which are a number.
        // Its pending work has run, and nothing else can reach it now.
        unsafe { Self::adopt(site, device, ptr, shape, owner) }
    }
}
