//! The driver's calls, and the only place that sees its status codes.
//!
//! `cust` links the driver, but its status type is CUDA 11.4's enum, and a newer code is undefined
//! behaviour to receive. So the calls are declared again here, returning integers.

use crate::{Error, Result};
use cust::sys::{
    CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUfunction, CUjit_option, CUmodule,
    CUpointer_attribute, CUstream,
};
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

pub(super) const OUT_OF_MEMORY: u32 = 2;
pub(super) const NO_DEVICE: u32 = 100;

macro_rules! calls {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        /// # Safety
        /// As the driver's manual requires.
        #[allow(non_snake_case, clippy::too_many_arguments)]
        #[inline]
        pub(super) unsafe fn $name($($argument: $type),*) -> Result<()> {
            unsafe extern "C" {
                fn $name($($argument: $type),*) -> u32;
            }
            // SAFETY: the caller's promise.
            match unsafe { $name($($argument),*) } {
                0 => Ok(()),
                code => Err(failure(stringify!($name), code)),
            }
        }
    )*};
}

calls! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, len: c_int, device: CUdevice);
    cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxPopCurrent_v2(context: *mut CUcontext);
    cuCtxSynchronize();
    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
    cuMemFreeHost(address: *mut c_void);
    cuMemsetD8Async(address: CUdeviceptr, value: u8, bytes: usize, stream: CUstream);
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuPointerGetAttribute(value: *mut c_void, attribute: CUpointer_attribute, address: CUdeviceptr);
    cuModuleLoadDataEx(module: *mut CUmodule, image: *const c_void, count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuModuleUnload(module: CUmodule);
    cuLaunchKernel(
        function: CUfunction,
        blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint,
        threads_x: c_uint, threads_y: c_uint, threads_z: c_uint,
        shared_bytes: c_uint, stream: CUstream, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
}

#[cold]
pub(super) fn failure(call: &'static str, code: u32) -> Error {
    unsafe extern "C" {
        fn cuGetErrorName(code: u32, text: *mut *const c_char) -> u32;
        fn cuGetErrorString(code: u32, text: *mut *const c_char) -> u32;
    }
    let [name, detail] = [cuGetErrorName, cuGetErrorString].map(|describe| {
        let mut text = std::ptr::null();
        // SAFETY: on success the driver gives a static string.
        unsafe {
            (describe(code, &mut text) == 0)
                .then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        }
        .unwrap_or_else(|| "an unknown error".into())
    });
    Error::Driver {
        call: call.trim_end_matches("_v2"),
        code,
        name,
        detail,
    }
}

/// The value that a call writes through its first argument.
///
/// # Safety
/// All zeros is a valid `T`.
pub(super) unsafe fn output<T>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    // SAFETY: the caller's promise.
    let mut value = unsafe { std::mem::zeroed() };
    call(&mut value).map(|()| value)
}

/// The text that the driver left in a buffer.
pub(super) fn text(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer)
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// Releases something where no error can be reported. A failure can only be tried again.
pub(super) fn release(mut call: impl FnMut() -> Result<()>) {
    let _ = call().or_else(|_| call());
}
