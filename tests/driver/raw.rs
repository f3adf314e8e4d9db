//! The driver API, as another library in the process would call it.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::LazyLock;

use libloading::Library;

/// A context, stream or graph.
pub type Opaque = *mut c_void;

pub static DRIVER: LazyLock<Result<Library, libloading::Error>> = LazyLock::new(|| {
    let name = ["libcuda.so.1", "nvcuda.dll"][usize::from(cfg!(windows))];
    // SAFETY: NVIDIA's library may be loaded at any time.
    unsafe { Library::new(name) }
});

/// Calls the driver, with the types of the arguments given, and gives its status. It is unsafe.
macro_rules! cu {
    (@type $argument:expr) => { _ };
    ($name:ident($($argument:expr),*)) => {{
        let driver = $crate::raw::DRIVER.as_ref().unwrap();
        let call = driver.get::<unsafe extern "system" fn($(cu!(@type $argument)),*) -> u32>(stringify!($name));
        call.unwrap()($($argument),*)
    }};
}

/// Asserts that a call succeeded.
#[track_caller]
pub fn check(status: u32) {
    assert_eq!(status, 0);
}

pub fn current() -> Opaque {
    let mut context: Opaque = null_mut();
    // SAFETY: it writes a handle through a valid pointer.
    check(unsafe { cu!(cuCtxGetCurrent(&raw mut context)) });
    context
}

/// Runs `work` with a retained context current.
pub fn within<T>(context: Opaque, work: impl FnOnce() -> T) -> T {
    let before = current();
    // SAFETY: the context is retained.
    check(unsafe { cu!(cuCtxSetCurrent(context)) });
    let result = work();
    // SAFETY: the thread's own context, or null, is as valid as it was.
    check(unsafe { cu!(cuCtxSetCurrent(before)) });
    result
}

/// Runs `work` with GPU 0's primary context current.
pub fn in_primary_context<T>(work: impl FnOnce() -> T) -> T {
    let mut primary: Opaque = null_mut();
    // SAFETY: the flags are 0, and the handle is written through a valid pointer.
    unsafe {
        check(cu!(cuInit(0)));
        check(cu!(cuDevicePrimaryCtxRetain(&raw mut primary, 0)));
    }
    within(primary, work)
}

/// Runs `work` with a new context, which is not the primary one, current.
pub fn in_foreign_context<T>(work: impl FnOnce(Opaque) -> T) -> T {
    let mut context: Opaque = null_mut();
    // SAFETY: the context is this function's own, and is not used after it is destroyed.
    unsafe {
        check(cu!(cuInit(0)));
        check(cu!(cuCtxCreate_v2(&raw mut context, 0, 0)));
        let result = work(context);
        check(cu!(cuCtxDestroy_v2(context)));
        result
    }
}

/// A blocking stream in the primary context.
pub fn new_stream() -> Opaque {
    let mut stream: Opaque = null_mut();
    // SAFETY: it writes a handle through a valid pointer.
    check(in_primary_context(|| unsafe {
        cu!(cuStreamCreate(&raw mut stream, 0))
    }));
    stream
}
