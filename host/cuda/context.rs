//! A GPU's primary context and a stream in it, which everything else on that GPU holds on to.

use super::driver::{self, *};
use super::splice::VERSION;
use crate::{Error, Result, Site};
use cust::sys::{CUcontext, CUdevice, CUdevice_attribute, CUjit_option, CUstream};
use cust::sys::{CUfunction, CUmodule};
use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::Arc;

/// The oldest CUDA that `cust` runs on.
const CUST_NEEDS: i32 = 11020;
const NON_BLOCKING: u32 = 1;

pub(super) struct Context {
    pub ordinal: usize,
    pub name: String,
    pub multiprocessors: usize,
    pub memory: usize,
    /// Whether kernels can wait for the launch before their own.
    pub takes_turns: bool,
    pub raw: CUcontext,
    pub stream: CUstream,
    device: CUdevice,
    pub owns_stream: bool,
}

// SAFETY: the driver's handles can be used from any thread, with their context current there.
unsafe impl Send for Context {}
// SAFETY: as above, and the driver's calls are thread-safe.
unsafe impl Sync for Context {}

fn check_driver(found: i32) -> Result<()> {
    // PTX 7.x came with CUDA 11.x, and so on.
    let needed = CUST_NEEDS.max((VERSION.0 + 4) * 1000 + VERSION.1 * 10);
    if found < needed {
        Err(Error::OldDriver { found, needed })
    } else {
        Ok(())
    }
}

fn check_gpu(name: &str, major: i32, minor: i32) -> Result<()> {
    if (major, minor) < (7, 5) {
        Err(Error::OldGpu {
            name: name.into(),
            major,
            minor,
        })
    } else {
        Ok(())
    }
}

impl Context {
    /// # Safety
    /// A stream given is valid, and outlives this.
    pub unsafe fn open(ordinal: usize, stream: Option<(CUstream, Site)>) -> Result<Self> {
        use CUdevice_attribute::*;
        // SAFETY: each call writes an integer or a handle through a valid pointer, or fills `name`.
        unsafe {
            let count = match cuInit(0) {
                Err(Error::Driver {
                    code: NO_DEVICE, ..
                }) => 0,
                other => other.and_then(|()| output(|count| cuDeviceGetCount(count)))? as usize,
            };
            if ordinal >= count {
                return Err(Error::NoGpu { ordinal, count });
            }
            let version = output(|version| cuDriverGetVersion(version))?;
            check_driver(version)?;
            let (device, mut name) = (
                output(|device| cuDeviceGet(device, ordinal as i32))?,
                [0u8; 256],
            );
            cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device)?;
            let (name, attribute) = (driver::text(&name), |which| {
                output(|value| cuDeviceGetAttribute(value, which, device))
            });
            let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            check_gpu(
                &name,
                major,
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            )?;
            let multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;
            let memory = output(|bytes| cuDeviceTotalMem_v2(bytes, device))?;
            let raw = output(|context| cuDevicePrimaryCtxRetain(context, device))?;

            let mut context = Self {
                ordinal,
                name,
                multiprocessors,
                memory,
                takes_turns: major >= 9 && version >= 11080,
                raw,
                stream: null_mut(),
                device,
                owns_stream: false,
            };
            context.stream = context.bound(|| match stream {
                None => output(|stream| cuStreamCreate(stream, NON_BLOCKING)),
                // CUDA's handle for "this thread's stream" would name a different one on each thread.
                Some((stream, site))
                    if stream.addr() == 2
                        || output(|owner| cuStreamGetCtx(stream, owner))? != raw =>
                {
                    Err(Error::Sharing {
                        site,
                        problem: "the stream is not one stream of that GPU's primary context",
                    })
                }
                Some((stream, _)) => Ok(stream),
            })?;
            context.owns_stream = stream.is_none();
            Ok(context)
        }
    }

    /// Runs `body` with this context current, and then puts back whichever was.
    #[inline]
    pub fn bound<R>(&self, body: impl FnOnce() -> Result<R>) -> Result<R> {
        struct Pop;
        impl Drop for Pop {
            #[inline]
            fn drop(&mut self) {
                // SAFETY: it pops the context that `bound` pushed.
                release(|| unsafe { output(|context| cuCtxPopCurrent_v2(context)).map(drop) });
            }
        }
        // SAFETY: the context is retained.
        unsafe { cuCtxPushCurrent_v2(self.raw)? };
        let _pop = Pop;
        body()
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live, and its context is current.
        self.bound(|| unsafe { cuStreamSynchronize(self.stream) })
    }

    /// The same, for work on the host's memory, which must end even if the wait fails.
    pub fn finish(&self) -> Result<()> {
        (self.synchronize()).inspect_err(|_| release(|| self.synchronize()))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.owns_stream {
            // SAFETY: the stream is this one's own, and nothing is left to use it.
            release(|| self.bound(|| unsafe { cuStreamDestroy_v2(self.stream) }));
        }
        // SAFETY: `open` retained it.
        release(|| unsafe { cuDevicePrimaryCtxRelease_v2(self.device) });
    }
}

/// A compiled kernel.
pub(super) struct Module {
    context: Arc<Context>,
    raw: CUmodule,
    pub function: CUfunction,
}

// SAFETY: as for `Context`.
unsafe impl Send for Module {}
// SAFETY: as for `Context`.
unsafe impl Sync for Module {}

impl Module {
    pub fn load(context: &Arc<Context>, ptx: String, entry: &str) -> Result<Self> {
        let [ptx, entry] =
            [ptx, entry.into()].map(|text| CString::new(text).expect("PTX has no NUL"));
        let mut log = [0u8; 4096];
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [
            log.as_mut_ptr().cast(),
            std::ptr::without_provenance_mut(log.len()),
        ];
        // SAFETY: the text ends in NUL, and each option has its value.
        let loaded = context.bound(|| unsafe {
            output(|module| {
                cuModuleLoadDataEx(
                    module,
                    ptx.as_ptr().cast(),
                    2,
                    options.as_mut_ptr(),
                    values.as_mut_ptr(),
                )
            })
        });
        let raw = loaded.map_err(|mut error| {
            if let Error::Driver { detail, .. } = &mut error {
                *detail = format!("{detail}\n{}", driver::text(&log))
                    .trim_end()
                    .into();
            }
            error
        })?;
        let mut module = Self {
            context: context.clone(),
            raw,
            function: null_mut(),
        };
        // SAFETY: the module is loaded, and the name ends in NUL.
        module.function = context.bound(|| unsafe {
            output(|function| cuModuleGetFunction(function, raw, entry.as_ptr()))
        })?;
        Ok(module)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        release(|| self.context.synchronize());
        // SAFETY: its launches have run, and nothing is left to make another.
        release(|| self.context.bound(|| unsafe { cuModuleUnload(self.raw) }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_driver_or_card_is_named_with_what_to_do() {
        let driver = check_driver(10020).unwrap_err().to_string();
        assert!(
            driver.contains("CUDA 10.2") && driver.contains("Update the driver"),
            "{driver}"
        );
        let card = check_gpu("Tesla V100", 7, 0).unwrap_err().to_string();
        assert!(
            card.contains("Tesla V100 has compute capability 7.0") && card.contains("Turing"),
            "{card}"
        );
        assert_eq!(
            (
                check_driver(13000),
                check_gpu("T4", 7, 5),
                check_gpu("A100", 8, 0)
            ),
            (Ok(()), Ok(()), Ok(()))
        );
    }
}
