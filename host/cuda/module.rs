//! Kernels that the driver has compiled, and a GPU's cache of them.

use super::context::Context;
use super::driver::{self, *};
use super::kernel;
use super::layout::KernelKey;
use crate::{Error, Result};
use lru::LruCache;
use parking_lot::Mutex;
use std::ffi::CString;
use std::num::NonZero;
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The most kernels that a GPU keeps for plans yet to come. Cached plans keep their own.
const CACHED: NonZero<usize> = NonZero::new(512).unwrap();

// Values of `CUjit_option`.
const ERROR_LOG_BUFFER: u32 = 5;
const ERROR_LOG_BUFFER_SIZE_BYTES: u32 = 6;
/// A value of `CUlaunchAttributeID`.
const PROGRAMMATIC_STREAM_SERIALIZATION: u64 = 6;

/// A loaded module of one kernel. Whoever launches it keeps it until the launch has run.
pub(super) struct Module {
    context: &'static Context,
    raw: Opaque,
    function: Opaque,
}

// SAFETY: any thread may use a module's handles, with their context current.
unsafe impl Send for Module {}
// SAFETY: the driver's calls are thread-safe.
unsafe impl Sync for Module {}

impl Module {
    fn load(context: &'static Context, source: [String; 2]) -> Result<Self> {
        let [entry, ptx] = source.map(|text| CString::new(text).expect("PTX has no NUL"));
        let mut log = [0u8; 4096];
        let mut options = [ERROR_LOG_BUFFER, ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), without_provenance_mut(log.len())];
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        // SAFETY: both strings end in NUL, and each of the two options has its value.
        let mut loaded = context.enter_relaxed(|| unsafe {
            let raw = output(|to| cuModuleLoadDataEx(to, ptx.as_ptr().cast(), 2, options, values))?;
            let mut module = Self {
                context,
                raw,
                function: null_mut(),
            };
            cuModuleGetFunction(&mut module.function, raw, entry.as_ptr())?;
            Ok(module)
        });
        if let Err(Error::Driver { detail, .. }) = &mut loaded {
            *detail = (format!("{detail}\n{}", driver::text(&log)).trim_end()).into();
        }
        loaded
    }

    /// # Safety
    /// The module's context is current, and `stream` is a live stream in it. `words` is the kernel's
    /// parameter block, whose addresses are valid for what the kernel does with them.
    #[inline]
    pub unsafe fn launch(
        &self,
        stream: CUstream,
        blocks: u32,
        threads: u32,
        words: &mut [u64],
    ) -> Result<()> {
        let mut parameters = [words.as_mut_ptr().cast()];
        let (function, parameters, extra) = (self.function, parameters.as_mut_ptr(), null_mut());
        if !self.context.overlaps {
            // SAFETY: the caller guarantees the stream and the parameters, which the driver copies.
            return unsafe {
                cuLaunchKernel(
                    function, blocks, 1, 1, threads, 1, 1, 0, stream, parameters, extra,
                )
            };
        }
        let attribute = CUlaunchAttribute {
            id: PROGRAMMATIC_STREAM_SERIALIZATION,
            value: [1, 0, 0, 0, 0, 0, 0, 0],
        };
        let config = CUlaunchConfig {
            grid: [blocks, 1, 1],
            block: [threads, 1, 1],
            shared_bytes: 0,
            stream,
            attributes: &attribute,
            attribute_count: 1,
        };
        // SAFETY: as above. The kernel waits for the launch before it ahead of any global access.
        unsafe { cuLaunchKernelEx(&config, function, parameters, extra) }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: its launches have run, as whoever made them has let go of it.
        let unload = || unsafe { cuModuleUnload(self.raw) };
        release(|| self.context.enter_relaxed(unload));
    }
}

/// A cache entry, which is locked while its kernel compiles.
type Entry = Arc<Mutex<Option<Arc<Module>>>>;

pub(super) struct ModuleCache {
    entries: Mutex<LruCache<KernelKey, Entry>>,
    compilations: AtomicU64,
}

impl ModuleCache {
    pub fn new() -> Self {
        Self {
            entries: Mutex::new(LruCache::sparse(CACHED)),
            compilations: AtomicU64::new(0),
        }
    }

    /// Finds or compiles a kernel. Only threads that want the same kernel wait for the compiler.
    pub fn get(&self, context: &'static Context, key: KernelKey) -> Result<Arc<Module>> {
        let mut entries = self.entries.lock();
        let cached = entries.get(&key).cloned();
        let entry = cached.clone().unwrap_or_default();
        let evicted = (cached.is_none()).then(|| entries.push(key.clone(), entry.clone()));
        drop((entries, evicted));

        let mut entry = entry.lock();
        if let Some(module) = &*entry {
            return Ok(module.clone());
        }
        let module = Module::load(context, kernel::source(&key, context.overlaps))?;
        self.compilations.fetch_add(1, Relaxed);
        Ok(entry.insert(Arc::new(module)).clone())
    }

    /// Kernels compiled so far, and how many are cached.
    pub fn counts(&self) -> (u64, usize) {
        (self.compilations.load(Relaxed), self.entries.lock().len())
    }
}
