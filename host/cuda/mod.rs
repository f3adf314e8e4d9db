//! The CUDA back end. Each step is one launch of a kernel spliced from compiled Rust.
//!
//! `layout` maps a step to threads, which gives a kernel key with no sizes. `kernel` turns the key
//! into PTX, and `module` has the driver compile that.

mod accumulators;
mod context;
mod driver;
mod emit;
mod kernel;
mod layout;
mod module;
mod parameters;
mod pinned;
mod splice;
mod stream;
mod tuning;

pub use driver::CUstream;

use crate::plan::Step;
use crate::runtime::{Backend, backend::Launch};
use crate::{Error, Result, Site};
use context::Context;
use driver::*;
use evenkeel_kernels::mapping::EMPTY;
use layout::{BINS, Mapper, TICKETS};
use module::Module;
use parameters::Parameters;
use parking_lot::Mutex;
use pinned::PinnedBuffers;
use std::fmt;
use std::mem::MaybeUninit;
use std::sync::{Arc, Weak};
use stream::{Retired, Stream};

const TICKET_BYTES: usize = TICKETS * size_of::<u32>();
/// The tickets and a scatter's totals, which each launch leaves as it found them.
const KEPT_BYTES: usize = TICKET_BYTES + BINS.next_power_of_two() * size_of::<u64>();
/// The scratch memory that a device starts with, which is enough for all but large accumulators.
const SCRATCH_BYTES: usize = 4 << 20;
/// With this many modules of evicted plans retired, the next new plan waits to release them.
const MOST_RETIRED: usize = 4096;
/// A loop is unrolled into a graph of up to this many kernels. One with fewer in all gets no graph.
const GRAPH_KERNELS: usize = 32;
/// Building a graph costs several launches a kernel, so it has to be replayed this often to pay.
const FEWEST_REPLAYS: usize = 8;

/// A GPU and a stream.
pub(crate) struct Cuda {
    context: &'static Context,
    stream: Stream,
    pinned: PinnedBuffers,
    /// The tickets, the totals, then scratch memory for blocks' partial results. The stream orders the
    /// launches that use them.
    workspace: usize,
    /// The address and the bytes of each larger scratch buffer that a kernel has needed.
    more_scratch: Mutex<Vec<(usize, usize)>>,
}

/// A kernel with its grid and its parameters, for one step at one size.
pub(crate) struct ConfiguredKernel {
    module: Arc<Module>,
    /// Or the step's elements, if they need too many blocks. That error waits for the launch, so that
    /// a result that no memory could hold is reported as such.
    blocks: Result<u32, usize>,
    threads: u32,
    parameters: Parameters,
    retired: Weak<Retired>,
}

impl ConfiguredKernel {
    /// # Safety
    /// The kernel's context is current, `stream` is live, and `slots` are as [`Backend`] requires.
    #[inline]
    unsafe fn launch(&self, stream: CUstream, slots: &[usize], scalars: &[u64]) -> Result<()> {
        let blocks = (self.blocks).map_err(|elements| Error::TooLarge { elements })?;
        let mut words = self.parameters.filled(slots, scalars);
        // SAFETY: the words are laid out for this kernel, and the caller guarantees their addresses.
        unsafe { self.module.launch(stream, blocks, self.threads, &mut words) }
    }
}

impl Drop for ConfiguredKernel {
    /// Its launches may not have run. It does not wait, as it can outlive a user's stream.
    fn drop(&mut self) {
        if let Some(retired) = self.retired.upgrade() {
            retired.lock().push(Box::new(self.module.clone()));
        }
    }
}

impl Cuda {
    /// A GPU, on the user's stream or else a new one.
    ///
    /// # Safety
    /// A stream given is valid, and outlives the result.
    pub unsafe fn open(ordinal: usize, stream: Option<(CUstream, Site)>) -> Result<Self> {
        let context = Context::of(ordinal)?;
        let stream = match stream {
            // SAFETY: the caller guarantees that the stream is valid for as long.
            Some((raw, site)) => unsafe { Stream::borrow(context, raw, site)? },
            None => Stream::create(context)?,
        };
        stream.refuse_capture()?;
        let mut cuda = Self {
            context,
            stream,
            pinned: PinnedBuffers::default(),
            workspace: 0,
            more_scratch: Mutex::default(),
        };
        cuda.workspace = cuda.allocate_or_fail(KEPT_BYTES + SCRATCH_BYTES)?;
        let mut kept = vec![EMPTY; KEPT_BYTES / 8];
        kept[..TICKET_BYTES / 8].fill(0);
        // SAFETY: the new allocation is longer than `kept`.
        unsafe { cuda.upload(bytemuck::cast_slice(&kept), cuda.workspace)? };
        Ok(cuda)
    }

    fn allocate_or_fail(&self, bytes: usize) -> Result<usize> {
        self.allocate(bytes)?.ok_or_else(|| Error::OutOfMemory {
            device: self.to_string(),
            bytes: bytes as u128,
        })
    }

    /// The address of so many bytes of scratch memory, which last as long as the device.
    fn scratch(&self, bytes: usize) -> Result<usize> {
        if bytes <= SCRATCH_BYTES {
            return Ok(self.workspace + KEPT_BYTES);
        }
        let (mut more, bytes) = (self.more_scratch.lock(), bytes.next_power_of_two());
        match more.iter().find(|buffer| buffer.1 >= bytes) {
            Some(buffer) => Ok(buffer.0),
            None => Ok(more.push_mut((self.allocate_or_fail(bytes)?, bytes)).0),
        }
    }

    pub fn raw_stream(&self) -> CUstream {
        self.stream.expose()
    }

    /// Drops `owner`, with the context current, once the work enqueued has run. During a capture
    /// that is left to the next [`synchronize`](Backend::synchronize).
    pub fn drop_after_work(&self, owner: Box<dyn Send>) {
        self.stream.retired.lock().push(owner);
        release(|| self.synchronize());
    }

    /// Waits for all the context's work, and tells whether `address`, if any, is its memory.
    #[cfg(feature = "cust")]
    pub fn synchronize_and_find(&self, address: Option<u64>) -> Result<bool> {
        self.stream.refuse_capture()?;
        self.context.synchronize_and_find(address)
    }

    /// Makes a copy to or from pageable memory, and waits for it.
    fn transfer(&self, bytes: usize, copy: impl FnOnce(CUstream) -> Result<()>) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        (self.stream).run(|| self.context.enter_relaxed(|| copy(self.stream.raw)))
    }
}

impl Backend for Cuda {
    /// The bytes of one result's accumulators.
    type Prepared = usize;
    type Kernel = ConfiguredKernel;
    const IS_HOST: bool = false;
    const BINS: usize = BINS;

    fn prepare(&self, step: &Step) -> usize {
        accumulators::bytes_per_result(&step.code)
    }

    fn compile(
        &self,
        &accumulator_bytes: &usize,
        step: Step,
        aligned: &dyn Fn(usize) -> bool,
    ) -> Result<Self::Kernel> {
        if self.stream.retired.lock().len() >= MOST_RETIRED && !self.is_capturing()? {
            self.synchronize()?;
        }
        let mapper = Mapper {
            step: &step,
            aligned,
            tuning: &self.context.tuning,
            multiprocessors: self.context.multiprocessors,
            accumulator_bytes,
            tickets: self.workspace as u64,
            totals: (self.workspace + TICKET_BYTES) as u64,
            scratch: &|bytes| self.scratch(bytes),
        };
        let (key, grid) = mapper.choose()?;
        Ok(ConfiguredKernel {
            module: self.context.modules.get(self.context, key)?,
            blocks: i32::try_from(grid.blocks)
                .map(i32::cast_unsigned)
                .map_err(|_| step.size(step.all())),
            threads: grid.threads as u32,
            parameters: Parameters::new(&mapper, grid.words),
            retired: Arc::downgrade(&self.stream.retired),
        })
    }

    unsafe fn launch(&self, kernel: &Self::Kernel, slots: &[usize], scalars: &[u64]) -> Result<()> {
        // SAFETY: the stream is live, and the caller guarantees that the slots suit the kernel.
        (self.context).enter(|| unsafe { kernel.launch(self.stream.raw, slots, scalars) })
    }

    unsafe fn repeat(&self, launches: &[Launch<Self::Kernel>], times: usize) -> Result<()> {
        let enqueue = |stream: CUstream, times: usize| {
            let mut sequence = std::iter::repeat_n(launches, times).flatten();
            // SAFETY: it is called with the context current and a live stream, and the caller
            // guarantees that the slots of each launch suit its kernel.
            sequence.try_for_each(|it| unsafe { it.kernel.launch(stream, it.slots, it.scalars) })
        };
        let mut left = times;
        if times >= FEWEST_REPLAYS && times.saturating_mul(launches.len()) >= GRAPH_KERNELS {
            let unrolled = (GRAPH_KERNELS / launches.len()).clamp(1, times / FEWEST_REPLAYS);
            (self.stream).replay(times / unrolled, |private| enqueue(private, unrolled))?;
            left %= unrolled;
        }
        self.context.enter(|| enqueue(self.stream.raw, left))
    }

    fn synchronize(&self) -> Result<()> {
        self.stream.synchronize()
    }

    #[inline]
    fn is_capturing(&self) -> Result<bool> {
        self.stream.is_capturing()
    }

    fn allocate(&self, bytes: usize) -> Result<Option<usize>> {
        // SAFETY: it writes an address through a valid pointer.
        let allocate = || unsafe { output(|address| cuMemAlloc_v2(address, bytes)) };
        match self.context.enter_relaxed(allocate) {
            Err(Error::Driver { code, .. }) if code == OUT_OF_MEMORY => Ok(None),
            address => Ok(Some(address? as usize)),
        }
    }

    unsafe fn free(&self, address: usize, _: usize) -> Result<()> {
        // Not `synchronize`: a retired owner can be an array, and the caller may hold the pool's lock.
        self.stream.run(|| Ok::<_, Error>(()))?;
        // SAFETY: the caller guarantees that `allocate` gave the address, and its uses have now run.
        (self.context).enter_relaxed(|| unsafe { cuMemFree_v2(address as u64) })
    }

    fn capacity(&self) -> usize {
        self.context.memory
    }

    unsafe fn fill(&self, address: usize, bytes: usize, value: u8) -> Result<()> {
        // SAFETY: the caller guarantees that `address` is live for `bytes` bytes.
        let fill = || unsafe { cuMemsetD8Async(address as u64, value, bytes, self.stream.raw) };
        self.context.enter(fill)
    }

    unsafe fn copy(&self, from: usize, to: usize, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        self.stream.refuse_capture()?;
        // SAFETY: the caller guarantees that both addresses are live for `bytes` bytes.
        self.context.enter(|| unsafe {
            cuMemcpyDtoDAsync_v2(to as u64, from as u64, bytes, self.stream.raw)
        })
    }

    unsafe fn upload(&self, from: &[u8], to: usize) -> Result<()> {
        // SAFETY: the caller guarantees that `to` is as long as `from`, and `transfer` waits.
        self.transfer(from.len(), |stream| unsafe {
            cuMemcpyHtoDAsync_v2(to as u64, from.as_ptr().cast(), from.len(), stream)
        })
    }

    unsafe fn download(&self, from: usize, to: &mut [MaybeUninit<u8>]) -> Result<()> {
        // SAFETY: the caller guarantees that `from` is as long as `to`, and `transfer` waits.
        self.transfer(to.len(), |stream| unsafe {
            cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from as u64, to.len(), stream)
        })
    }

    fn receive<E: From<Error>>(
        &self,
        to: &mut [MaybeUninit<u8>],
        work: impl FnOnce(usize) -> Result<(), E>,
    ) -> Result<(), E> {
        self.pinned.receive(&self.stream, to, work)
    }

    fn compiled(&self) -> (u64, usize) {
        self.context.modules.counts()
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        release(|| self.synchronize());
        self.pinned.free(&self.stream);
        let scratch = self.more_scratch.lock();
        let addresses = scratch
            .iter()
            .map(|buffer| buffer.0)
            .chain([self.workspace]);
        for address in addresses.filter(|&address| address != 0) {
            // SAFETY: `allocate` gave the address, and nothing is left to launch.
            release(|| unsafe { self.free(address, 0) });
        }
    }
}

impl fmt::Display for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cuda:{} ({})", self.context.ordinal, self.context.name)?;
        match self.stream.is_owned {
            true => Ok(()),
            false => write!(f, " on stream {:p}", self.stream.raw),
        }
    }
}
