//! Memory on a device.

use super::{Device, on_runtime};
use crate::runtime::Backend;
use crate::{Error, Result};
use std::mem::MaybeUninit;

/// Memory that goes back to its device's pool, or to its owner, when dropped.
///
/// One that is part of a term is initialised, at least once the work enqueued has run.
pub(crate) struct Buffer {
    address: usize,
    bytes: usize,
    device: Device,
    /// What keeps memory alive that is not from the pool.
    owner: Option<Box<dyn Send + Sync>>,
}

impl Device {
    /// An uninitialised buffer.
    #[inline]
    pub(crate) fn allocate(&self, bytes: u128) -> Result<Buffer, Box<Error>> {
        let address = on_runtime!(self, runtime => runtime.pool.take(&runtime.backend, bytes))?;
        Ok(Buffer {
            address,
            bytes: bytes as usize,
            device: self.clone(),
            owner: None,
        })
    }

    pub(crate) fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let buffer = self.allocate(bytes.len() as u128)?;
        // SAFETY: the buffer is new, and of that length.
        unsafe { buffer.write(bytes)? };
        Ok(buffer)
    }
}

impl Buffer {
    /// # Safety
    /// The memory is initialised, and is valid on the device until `owner` is dropped.
    #[cfg(feature = "cuda")]
    pub unsafe fn foreign(
        device: &Device,
        address: usize,
        bytes: usize,
        owner: Box<dyn Send + Sync>,
    ) -> Self {
        Self {
            address,
            bytes,
            device: device.clone(),
            owner: Some(owner),
        }
    }

    #[inline]
    pub fn address(&self) -> usize {
        self.address
    }

    #[inline]
    pub fn device(&self) -> &Device {
        &self.device
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_foreign(&self) -> bool {
        self.owner.is_some()
    }

    /// Copies the whole buffer to the host, once the work enqueued has run.
    pub fn read(&self, to: &mut [MaybeUninit<u8>]) -> Result<()> {
        assert_eq!(to.len(), self.bytes);
        // SAFETY: the buffer is that long.
        on_runtime!(self.device, runtime => unsafe { runtime.backend.download(self.address, to) })
    }

    /// # Safety
    /// `bytes` is as long as the buffer, and nothing else is reading or writing that.
    pub unsafe fn write(&self, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller guarantees that the buffer is that long, and is not in use.
        on_runtime!(self.device, runtime => unsafe { runtime.backend.upload(bytes, self.address) })
    }

    /// # Safety
    /// `other` is as long and on the same device, and nothing else is reading or writing this buffer.
    pub unsafe fn copy_from(&self, other: &Self) -> Result<()> {
        // SAFETY: the caller guarantees that both are that long, and that this one is not in use.
        on_runtime!(self.device, runtime => unsafe { runtime.backend.copy(other.address, self.address, self.bytes) })
    }

    pub fn copy_to(&self, device: &Device) -> Result<Self> {
        let (copy, bytes) = (device.allocate(self.bytes as u128)?, self.bytes);
        // SAFETY: both buffers are that long, and `copy` is new. The CPU's addresses are the host's.
        unsafe {
            if *device == self.device {
                copy.copy_from(self)?;
            } else if !device.is_cuda() {
                self.read(std::slice::from_raw_parts_mut(
                    copy.address as *mut _,
                    bytes,
                ))?;
            } else if !self.device.is_cuda() {
                copy.write(std::slice::from_raw_parts(self.address as *const u8, bytes))?;
            } else {
                return self.copy_to(&Device::CPU)?.copy_to(device);
            }
        }
        Ok(copy)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        on_runtime!(self.device, runtime => match self.owner {
            // SAFETY: the memory came from this pool, and every use of it is already enqueued.
            None => unsafe { runtime.pool.give(&runtime.backend, self.address, self.bytes) },
            // The owner may free it at once. If the wait fails twice, the device runs nothing more.
            Some(_) => drop(runtime.backend.synchronize().or_else(|_| runtime.backend.synchronize())),
        })
    }
}
