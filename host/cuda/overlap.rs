//! Launches that start while the one before is still running, on Hopper and later.
//!
//! Such a kernel waits for that one before it touches global memory, so all that overlaps is the cost
//! of starting. The call came with CUDA 11.8, so it is looked up: older drivers could not link it.

use super::driver::failure;
use crate::Result;
use cust::sys::{CUfunction, CUstream};
use libloading::Library;
use std::ffi::c_void;
use std::ptr::null_mut;

const DRIVER: &str = if cfg!(windows) {
    "nvcuda.dll"
} else {
    "libcuda.so.1"
};
const PROGRAMMATIC_STREAM_SERIALIZATION: u64 = 6;

/// The driver's `CUlaunchConfig`.
#[repr(C)]
struct Config<'a> {
    blocks: [u32; 3],
    threads: [u32; 3],
    shared_bytes: u32,
    stream: CUstream,
    attributes: &'a Attribute,
    count: u32,
}

/// The driver's `CUlaunchAttribute`.
#[repr(C)]
struct Attribute {
    id: u64,
    value: [u64; 8],
}

type Call = unsafe extern "C" fn(&Config, CUfunction, *mut *mut c_void, *mut *mut c_void) -> u32;

/// `cuLaunchKernelEx`.
#[derive(Clone, Copy)]
pub(super) struct Overlapped(Call);

impl Overlapped {
    pub fn find() -> Option<Self> {
        // SAFETY: the program links the driver, so that is loaded and stays so. The type is the manual's.
        unsafe {
            Some(Self(
                *Library::new(DRIVER).ok()?.get("cuLaunchKernelEx").ok()?,
            ))
        }
    }

    /// # Safety
    /// As for `cuLaunchKernel`, and the kernel takes its turn before it touches global memory.
    #[inline]
    pub unsafe fn launch(
        self,
        function: CUfunction,
        (blocks, threads): (u32, u32),
        stream: CUstream,
        parameters: *mut *mut c_void,
    ) -> Result<()> {
        let config = Config {
            blocks: [blocks, 1, 1],
            threads: [threads, 1, 1],
            shared_bytes: 0,
            stream,
            attributes: &Attribute {
                id: PROGRAMMATIC_STREAM_SERIALIZATION,
                value: [1, 0, 0, 0, 0, 0, 0, 0],
            },
            count: 1,
        };
        // SAFETY: the caller's promise.
        match unsafe { self.0(&config, function, parameters, null_mut()) } {
            0 => Ok(()),
            code => Err(failure("cuLaunchKernelEx", code)),
        }
    }
}
