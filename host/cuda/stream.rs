//! A stream: waiting for it, capturing it, and keeping things alive until its work has run.

use super::context::Context;
use super::driver::*;
use crate::{Error, Result, Site};
use parking_lot::Mutex;
use std::mem;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const NON_BLOCKING: u32 = 1;
/// `CU_STREAM_PER_THREAD`, which names a different stream on each thread.
const PER_THREAD: usize = 2;

/// Modules and owners of memory that enqueued work may still use.
pub(super) type Retired = Mutex<Vec<Box<dyn Send>>>;

pub(super) struct Stream {
    pub context: &'static Context,
    pub raw: CUstream,
    pub is_owned: bool,
    /// Whether the user has the handle, and so can capture the stream.
    is_exposed: AtomicBool,
    /// What [`synchronize`](Self::synchronize) drops.
    pub retired: Arc<Retired>,
}

// SAFETY: any thread may use a stream, with its context current.
unsafe impl Send for Stream {}
// SAFETY: the driver's calls are thread-safe.
unsafe impl Sync for Stream {}

impl Stream {
    fn new(context: &'static Context, raw: CUstream, is_owned: bool) -> Self {
        Self {
            context,
            raw,
            is_owned,
            is_exposed: AtomicBool::new(!is_owned),
            retired: Arc::default(),
        }
    }

    pub fn create(context: &'static Context) -> Result<Self> {
        // SAFETY: it writes a handle through a valid pointer.
        let create = || unsafe { output(|stream| cuStreamCreate(stream, NON_BLOCKING)) };
        Ok(Self::new(context, context.enter_relaxed(create)?, true))
    }

    /// # Safety
    /// `raw` is a valid stream, and outlives the result.
    pub unsafe fn borrow(context: &'static Context, raw: CUstream, site: Site) -> Result<Self> {
        // SAFETY: the caller guarantees that the stream is valid.
        let owner = || unsafe { output(|owner| cuStreamGetCtx(raw, owner)) };
        if raw.addr() == PER_THREAD || context.enter(owner)? != context.raw {
            let problem = "the stream is not one stream of that GPU's primary context";
            return Err(Error::Sharing { site, problem });
        }
        Ok(Self::new(context, raw, false))
    }

    /// The handle, for the user.
    pub fn expose(&self) -> CUstream {
        self.is_exposed.store(true, Relaxed);
        self.raw
    }

    #[inline]
    pub fn is_capturing(&self) -> Result<bool> {
        if !self.is_exposed.load(Relaxed) {
            return Ok(false);
        }
        // SAFETY: the stream is live, and the status is written through a valid pointer.
        let query = || unsafe { output(|status| cuStreamIsCapturing(self.raw, status)) };
        match self.context.enter(query) {
            // Using the legacy default stream would invalidate the capture of a blocking stream.
            Err(Error::Driver { code, .. }) if code == STREAM_CAPTURE_IMPLICIT => Ok(true),
            status => Ok(status? != 0),
        }
    }

    /// Fails during a capture, and leaves the capture valid.
    pub fn refuse_capture(&self) -> Result<()> {
        match self.is_capturing()? {
            true => Err(Error::Capturing),
            false => Ok(()),
        }
    }

    /// Has `enqueue` add work, and waits for the stream. The work may borrow the host's memory, so
    /// the wait is made even if `enqueue` fails, and made again if the wait does.
    pub fn run<E: From<Error>>(&self, enqueue: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        // SAFETY: the stream is live.
        let wait = || unsafe { cuStreamSynchronize(self.raw) };
        let wait = || self.context.enter_relaxed(wait);
        self.refuse_capture()?;
        let (enqueued, waited) = (enqueue(), wait().inspect_err(|_| release(wait)));
        enqueued.and(waited.map_err(E::from))
    }

    /// Waits for the stream, and drops what was retired before.
    pub fn synchronize(&self) -> Result<()> {
        let mut retired = Vec::new();
        let waited = self.run(|| {
            retired = mem::take(&mut *self.retired.lock());
            Ok(())
        });
        // If every wait failed, the GPU runs nothing more. An owner may need the context to free its memory.
        if !retired.is_empty() {
            let mut clear = || {
                retired.clear();
                Ok(())
            };
            release(|| self.context.enter_relaxed(&mut clear));
        }
        waited
    }

    /// Records what `record` enqueues as a graph, and launches that on this stream `times` times.
    ///
    /// `record` gets a private stream, with the context current, so no other thread's work is recorded.
    pub fn replay(&self, times: usize, record: impl FnOnce(CUstream) -> Result<()>) -> Result<()> {
        self.refuse_capture()?;
        let private = Self::create(self.context)?;
        // SAFETY: both streams are live, and each handle is destroyed once, after its last use. The
        // driver keeps an executable graph that is destroyed in flight until its launches have run.
        self.context.enter_relaxed(|| unsafe {
            let end = || output(|graph| cuStreamEndCapture(private.raw, graph));
            cuStreamBeginCapture_v2(private.raw, CAPTURE_MODE_RELAXED)?;
            let (recorded, graph) = (record(private.raw), end()?);
            let _graph = OnDrop(|| cuGraphDestroy(graph));
            recorded?;
            let executable =
                output(|to| cuGraphInstantiate_v2(to, graph, null_mut(), null_mut(), 0))?;
            let _executable = OnDrop(|| cuGraphExecDestroy(executable));
            (0..times).try_for_each(|_| cuGraphLaunch(executable, self.raw))
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // What no wait has released may still be in use.
        mem::forget(mem::take(&mut *self.retired.lock()));
        if self.is_owned {
            // SAFETY: `create` made the stream, and nothing is left to use it.
            let destroy = || unsafe { cuStreamDestroy_v2(self.raw) };
            release(|| self.context.enter_relaxed(destroy));
        }
    }
}
