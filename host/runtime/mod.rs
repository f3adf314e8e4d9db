//! Runs programs on a back end: finds their plans, compiles those, and launches their steps.

pub(crate) mod backend;
mod cache;
mod pool;
mod run;

pub(crate) use backend::{Backend, RECEIVED_BYTES};
pub(crate) use cache::{Executable, Recent};
pub(crate) use run::{Slots, Stop, Temporaries};

use cache::Templates;
use parking_lot::Mutex;
use pool::Pool;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// A back end, with its pool and its plans.
pub(crate) struct Runtime<B: Backend> {
    /// A number that is not 0, and that no other runtime of the process has had.
    pub id: LazyLock<usize>,
    templates: LazyLock<Mutex<Templates<B::Prepared>>>,
    launches: AtomicU64,
    pub pool: Pool,
    pub backend: B,
}

/// What a device has done and holds, summed over all its handles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Fused steps run. On a GPU each is a kernel launch.
    pub launches: u64,
    /// GPU kernels compiled. It is 0 on the CPU.
    pub compilations: u64,
    /// Bytes in live arrays, with each size rounded up by at most an eighth, or to 64.
    pub bytes_held: usize,
    /// Bytes freed and kept for reuse.
    pub bytes_pooled: usize,
    /// All the bytes ever handed out, to temporaries too.
    pub bytes_allocated: u64,
    /// Plans in the cache. One plan serves an expression at many sizes.
    pub plans: usize,
    /// Compiled GPU kernels in the cache.
    pub modules: usize,
}

impl<B: Backend> Runtime<B> {
    pub const fn new(backend: B) -> Self {
        static RUNTIMES: AtomicUsize = AtomicUsize::new(0);
        Self {
            id: LazyLock::new(|| RUNTIMES.fetch_add(1, Relaxed) + 1),
            templates: LazyLock::new(Mutex::default),
            launches: AtomicU64::new(0),
            pool: Pool::new(),
            backend,
        }
    }

    pub fn stats(&self) -> Stats {
        let (compilations, modules) = self.backend.compiled();
        Stats {
            launches: self.launches.load(Relaxed),
            compilations,
            plans: self.templates.lock().len(),
            modules,
            ..self.pool.stats()
        }
    }
}

impl<B: Backend> Drop for Runtime<B> {
    fn drop(&mut self) {
        // No array is left to report a failure to, so it can only be tried again.
        let _ = (self.pool.trim(&self.backend)).or_else(|_| self.pool.trim(&self.backend));
    }
}
