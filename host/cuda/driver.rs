//! The driver API, looked up at run time. No other file sees a raw status code.
//!
//! A status is a plain integer, as receiving a newer driver's code in an enum is undefined behaviour.

use crate::{Error, Result};
use libloading::Library;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::{LazyLock, OnceLock};

const LIBRARY: &str = if cfg!(windows) {
    "nvcuda.dll"
} else {
    "libcuda.so.1"
};

pub(super) const OUT_OF_MEMORY: u32 = 2;
const STUB_LIBRARY: u32 = 34;
const NO_DEVICE: u32 = 100;
const NOT_FOUND: u32 = 500;
pub(super) const STREAM_CAPTURE_IMPLICIT: u32 = 906;
pub(super) const CAPTURE_MODE_RELAXED: c_uint = 2;

/// What a stream handle points to. The `cust` feature replaces it with `cust`'s type of this name.
#[cfg(not(feature = "cust"))]
#[repr(C)]
pub struct CUstream_st([u8; 0]);
#[cfg(feature = "cust")]
use cust::sys::CUstream_st;

/// A CUDA stream handle. With the `cust` feature it is `cust`'s `CUstream`; `.cast()` converts it
/// to and from any other library's.
pub type CUstream = *mut CUstream_st;
/// A context, module, function or graph.
pub(super) type Opaque = *mut c_void;

/// The driver's `CUlaunchConfig`.
#[repr(C)]
pub(super) struct CUlaunchConfig {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub stream: CUstream,
    pub attributes: *const CUlaunchAttribute,
    pub attribute_count: c_uint,
}

/// The driver's `CUlaunchAttribute`.
#[repr(C)]
pub(super) struct CUlaunchAttribute {
    pub id: u64,
    pub value: [u64; 8],
}

macro_rules! calls {
    ($($(#[$attribute:meta])* $name:ident($($argument:ident: $type:ty),*);)*) => {
        /// The library's entry points. An old driver lacks some.
        #[allow(non_snake_case)]
        struct Driver {
            $($(#[$attribute])* $name: Option<unsafe extern "system" fn($($type),*) -> u32>,)*
            library: Library,
        }

        impl Driver {
            fn new(library: Library) -> Self {
                Self {
                    $($(#[$attribute])*
                    // SAFETY: the type is the one in `cuda.h`, and `library` stays loaded beside it.
                    $name: unsafe { library.get(stringify!($name)) }.ok().map(|symbol| *symbol),)*
                    library,
                }
            }
        }

        $(
            /// # Safety
            /// The arguments, and the current context, are as the driver API's manual requires.
            #[allow(non_snake_case, clippy::too_many_arguments)]
            #[inline]
            $(#[$attribute])*
            pub(super) unsafe fn $name($($argument: $type),*) -> Result<()> {
                let driver = DRIVER.as_ref().map_err(Error::clone)?;
                // SAFETY: the caller guarantees the arguments that the manual requires.
                match driver.$name.map_or(NOT_FOUND, |call| unsafe { call($($argument),*) }) {
                    0 => Ok(()),
                    code => Err(driver.failure(stringify!($name), code)),
                }
            }
        )*
    };
}

calls! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut c_int, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, len: c_int, device: c_int);
    cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: c_int);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: c_int);
    cuDevicePrimaryCtxRetain(context: *mut Opaque, device: c_int);
    cuCtxPushCurrent_v2(context: Opaque);
    cuCtxPopCurrent_v2(context: *mut Opaque);
    #[cfg(feature = "cust")]
    cuCtxSynchronize();
    #[cfg(feature = "cust")]
    cuPointerGetAttribute(value: *mut c_void, attribute: c_uint, address: u64);
    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamGetCtx(stream: CUstream, context: *mut Opaque);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuStreamIsCapturing(stream: CUstream, status: *mut c_uint);
    cuStreamBeginCapture_v2(stream: CUstream, mode: c_uint);
    cuStreamEndCapture(stream: CUstream, graph: *mut Opaque);
    cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);
    cuGraphInstantiate_v2(executable: *mut Opaque, graph: Opaque, bad_node: *mut Opaque, log: *mut c_char, log_bytes: usize);
    cuGraphLaunch(executable: Opaque, stream: CUstream);
    cuGraphExecDestroy(executable: Opaque);
    cuGraphDestroy(graph: Opaque);
    cuMemAlloc_v2(address: *mut u64, bytes: usize);
    cuMemFree_v2(address: u64);
    cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
    cuMemFreeHost(address: *mut c_void);
    cuMemsetD8Async(address: u64, value: u8, bytes: usize, stream: CUstream);
    cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: CUstream);
    cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: CUstream);
    cuModuleLoadDataEx(module: *mut Opaque, image: *const c_void, count: c_uint, options: *mut c_uint, values: *mut *mut c_void);
    cuModuleGetFunction(function: *mut Opaque, module: Opaque, name: *const c_char);
    cuModuleUnload(module: Opaque);
    cuLaunchKernel(
        function: Opaque,
        grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint,
        shared_bytes: c_uint, stream: CUstream, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
    cuLaunchKernelEx(config: *const CUlaunchConfig, function: Opaque, parameters: *mut *mut c_void, extra: *mut *mut c_void);
}

static DRIVER: LazyLock<Result<Driver>> = LazyLock::new(|| {
    if cfg!(miri) {
        return Err(no_driver("Miri loads no library"));
    }
    // SAFETY: NVIDIA's library may be loaded at any time, and a static is never dropped to unload it.
    let library = unsafe { Library::new(LIBRARY) };
    library
        .map(Driver::new)
        .map_err(|error| no_driver(std::error::Error::source(&error).unwrap_or(&error)))
});

fn no_driver(reason: impl ToString) -> Error {
    let detail = reason.to_string();
    Error::NoDriver { detail }
}

impl Driver {
    #[cold]
    fn failure(&self, call: &'static str, code: u32) -> Error {
        type Describe = unsafe extern "system" fn(u32, *mut *const c_char) -> u32;
        let describe = |symbol: &str| {
            let mut text = std::ptr::null();
            // SAFETY: both calls have that type in `cuda.h`, and on success give a static string.
            unsafe {
                (self.library.get::<Describe>(symbol).ok()?(code, &mut text) == 0)
                    .then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
            }
        };
        let [name, detail] = ["cuGetErrorName", "cuGetErrorString"]
            .map(|symbol| describe(symbol).unwrap_or_else(|| "an unknown error".into()));
        Error::Driver {
            call: call.trim_end_matches("_v2"),
            code,
            name,
            detail,
        }
    }
}

/// Initialises the driver and counts its GPUs. Any answer but a driver's failure is remembered.
pub(super) fn gpu_count() -> Result<usize> {
    static COUNT: OnceLock<Result<usize>> = OnceLock::new();
    if let Some(count) = COUNT.get() {
        return count.clone();
    }
    // SAFETY: the flags must be 0, and the count is written through a valid pointer.
    let count = match unsafe { cuInit(0).and_then(|()| output(|count| cuDeviceGetCount(count))) } {
        Err(error @ Error::Driver { code, .. }) => match code {
            NO_DEVICE => Ok(0),
            STUB_LIBRARY => Err(no_driver(format!("{LIBRARY} is the CUDA toolkit's stub"))),
            _ => return Err(error),
        },
        other => other.map(|count| count as usize),
    };
    COUNT.get_or_init(|| count).clone()
}

/// The value that a call writes through its pointer argument.
pub(super) fn output<T: Default>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

/// The C string that the driver left in a buffer.
pub(super) fn text(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer)
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// Makes a call from a destructor, which can report no error and so tries twice.
pub(super) fn release(mut call: impl FnMut() -> Result<()>) {
    let _ = call().or_else(|_| call());
}

/// Makes a call by [`release`] when dropped.
pub(super) struct OnDrop<F: FnMut() -> Result<()>>(pub F);

impl<F: FnMut() -> Result<()>> Drop for OnDrop<F> {
    #[inline]
    fn drop(&mut self) {
        release(&mut self.0);
    }
}
