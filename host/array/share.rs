//! Sharing GPU memory with other libraries, without copies.

use crate::device::Buffer;
use crate::{Array, Device, Element, Error, Result, Shape, Site};

/// Keeps another library's memory alive until the GPU's work on it has run.
struct Owner {
    value: Option<Box<dyn Send + Sync>>,
    device: Device,
    site: Site,
}

impl Owner {
    fn new(site: Site, device: &Device, value: impl Send + Sync + 'static) -> Result<Self> {
        device.gpu(site)?;
        Ok(Self {
            value: Some(Box::new(value)),
            device: device.clone(),
            site,
        })
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if let (Ok(gpu), Some(value)) = (self.device.gpu(self.site), self.value.take()) {
            gpu.drop_after_work(value);
        }
    }
}

/// Sharing GPU memory. Work on [`Device::raw_stream`] is ordered with evenkeel's; order any other
/// stream with events, or with [`Device::synchronize`].
impl<T: Element> Array<T> {
    /// An array over GPU memory that `owner` keeps alive.
    ///
    /// Every write to the array goes to that memory. While a clone or an expression still reads the
    /// array, a write is an [`Error::Sharing`]: evaluate or drop the reader first. `owner` is dropped
    /// after the last of them, once the work enqueued has run.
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
        let owner = Owner::new(site, device, owner)?;
        // SAFETY: the caller guarantees that the memory is valid and initialised while `owner` lives.
        unsafe { Self::adopt(ptr, Shape::new(site, shape.as_ref())?, owner) }
    }

    /// # Safety
    /// As for [`from_device_ptr`](Self::from_device_ptr).
    unsafe fn adopt(ptr: u64, shape: Shape, owner: Owner) -> Result<Self> {
        let (site, device) = (owner.site, owner.device.clone());
        let Some(bytes) = shape.size().checked_mul(size_of::<T>()) else {
            let shape = shape.to_vec();
            return Err(Error::SizeOverflow { site, shape });
        };
        if bytes != 0 && (ptr == 0 || !ptr.is_multiple_of(size_of::<T>() as u64)) {
            let problem = "the pointer is null, or is not aligned for the element type";
            return Err(Error::Sharing { site, problem });
        }
        // SAFETY: the caller guarantees that those bytes are valid and initialised while `owner` lives.
        let buffer = unsafe { Buffer::foreign(&device, ptr as usize, bytes, Box::new(owner)) };
        Ok(Self::from_buffer(site, buffer, shape))
    }

    /// The address of the values, to read. It is valid until this array is changed or dropped, and
    /// for work enqueued on the device's stream before then.
    #[track_caller]
    pub fn device_ptr(&self) -> Result<u64> {
        self.device().gpu(Site::new("device_ptr"))?;
        Ok(self.buffer().address() as u64)
    }

    /// The address of the values, to write, as long as [`device_ptr`](Self::device_ptr)'s and until
    /// the array is next cloned or used. If anything else reads the values they are copied first,
    /// unless another library owns them, which is an [`Error::Sharing`].
    #[track_caller]
    pub fn device_ptr_mut(&mut self) -> Result<u64> {
        self.device_ptr()?;
        self.make_unique(Site::new("device_ptr_mut"))?;
        self.device_ptr()
    }
}

#[cfg(feature = "cust")]
impl<T: crate::Number + cust::memory::DeviceCopy> Array<T> {
    /// Takes over a `cust` buffer of the GPU's primary context, once all work in that has run. CUDA
    /// allows no such wait while a stream of the context is being captured.
    ///
    /// Writes behave as for [`from_device_ptr`](Self::from_device_ptr).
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
    #[track_caller]
    pub fn from_device_buffer(
        device: &Device,
        buffer: cust::memory::DeviceBuffer<T>,
        shape: impl AsRef<[usize]>,
    ) -> Result<Self> {
        let site = Site::new("from_device_buffer");
        let (ptr, len) = (buffer.as_device_ptr().as_raw(), buffer.len());
        let owner = Owner::new(site, device, buffer)?;
        let shape = Shape::new(site, shape.as_ref())?;
        super::check_length(site, &shape, len)?;
        if !(device.gpu(site)?).synchronize_and_find((len != 0).then_some(ptr))? {
            let problem = "the buffer is not in that GPU's primary context";
            return Err(Error::Sharing { site, problem });
        }
        // SAFETY: the buffer is of that many elements on this GPU, any bytes of which are a number.
        // Its pending work has run, and nothing else can reach it now.
        unsafe { Self::adopt(ptr, shape, owner) }
    }
}
