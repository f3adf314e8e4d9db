//! The CUDA device. Each step is one launch of a kernel spliced from compiled Rust.
//!
//! `layout` turns a step into a recipe, which holds no sizes, and `kernel` turns that into PTX.

mod accumulators;
mod context;
mod driver;
mod kernel;
mod layout;
mod mailboxes;
mod overlap;
mod parameters;
mod share;
mod splice;
mod tuning;
mod wiring;

use crate::device::Handle;
use crate::plan::Step;
use crate::runtime::{Backend, Runtime};
use crate::{Device, Error, Result, Site};
use context::{Context, Module};
use cust::sys::CUstream;
use driver::*;
use evenkeel_kernels::walk::{EMPTY, Partials};
use layout::{BINS, Chooser, PARTIAL_BYTES, Recipe, TICKETS};
use lru::LruCache;
use mailboxes::Mailboxes;
use overlap::Overlapped;
use parameters::Parameters;
use parking_lot::Mutex;
use std::fmt;
use std::mem::MaybeUninit;
use std::num::NonZero;
use std::ptr::null_mut;
use std::sync::{Arc, Weak};
use tuning::Tuning;

/// The most kernels that a device keeps for plans yet to come. Cached plans keep their own.
const MODULES: NonZero<usize> = NonZero::new(512).unwrap();
const TICKET_BYTES: usize = TICKETS * size_of::<u32>();
/// The tickets and a scatter's totals, which each launch leaves as it found them.
const KEPT_BYTES: usize = TICKET_BYTES + BINS.next_power_of_two() * size_of::<u64>();

pub(crate) struct Cuda {
    context: Arc<Context>,
    tuning: Tuning,
    overlapped: Option<Overlapped>,
    mailboxes: Mailboxes,
    /// The tickets, the totals, then the partial results. Launches on one stream take turns with it.
    workspace: usize,
    modules: Mutex<Modules>,
}

struct Modules {
    /// Each kernel, and the bytes of the states that its skeleton merges.
    cache: LruCache<Recipe, (Arc<Module>, usize)>,
    compiled: u64,
}

pub(crate) struct Kernel {
    module: Arc<Module>,
    /// Or the step's elements, if they need too many. That waits for the launch, so that a result
    /// that no memory could hold is reported as such.
    blocks: Result<u32, usize>,
    threads: u32,
    parameters: Parameters,
}

/// The device for a GPU and a stream, which lasts as long as its handles and arrays do.
///
/// # Safety
/// A stream given is valid, and outlives the device.
pub(crate) unsafe fn device(ordinal: usize, stream: Option<(CUstream, Site)>) -> Result<Device> {
    type Key = (usize, Option<usize>);
    static OPEN: Mutex<Vec<(Key, Weak<Runtime<Cuda>>)>> = Mutex::new(Vec::new());

    let (key, mut open) = ((ordinal, stream.map(|stream| stream.0.addr())), OPEN.lock());
    open.retain(|entry| entry.1.strong_count() > 0);
    if let Some(runtime) = open
        .iter()
        .find_map(|entry| entry.1.upgrade().filter(|_| entry.0 == key))
    {
        return Ok(Device(Handle::Cuda(runtime)));
    }
    // SAFETY: the caller's promise.
    let runtime = Arc::new(Runtime::new(Cuda::new(unsafe {
        Context::open(ordinal, stream)
    }?)?));
    open.push((key, Arc::downgrade(&runtime)));
    Ok(Device(Handle::Cuda(runtime)))
}

impl Cuda {
    fn new(context: Context) -> Result<Self> {
        let modules = Mutex::new(Modules {
            cache: LruCache::sparse(MODULES),
            compiled: 0,
        });
        let (context, tuning) = (Arc::new(context), Tuning::from_environment()?);
        let mut cuda = Self {
            overlapped: Overlapped::find().filter(|_| context.takes_turns && tuning.overlap == 1),
            mailboxes: Mailboxes::new(context.clone()),
            context,
            tuning,
            workspace: 0,
            modules,
        };
        let bytes = KEPT_BYTES + PARTIAL_BYTES;
        cuda.workspace = cuda.allocate(bytes)?.ok_or_else(|| Error::OutOfMemory {
            device: cuda.to_string(),
            bytes: bytes as u128,
        })?;
        let mut kept = vec![EMPTY; KEPT_BYTES / 8];
        kept[..TICKET_BYTES / 8].fill(0);
        // SAFETY: those are the start of the new allocation.
        unsafe { cuda.upload(bytemuck::cast_slice(&kept), cuda.workspace)? };
        Ok(cuda)
    }

    /// Makes a copy that involves the host's memory, and waits for it.
    fn transfer(&self, bytes: usize, copy: impl FnOnce(CUstream) -> Result<()>) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        self.context.bound(|| {
            copy(self.context.stream)?;
            self.context.finish()
        })
    }
}

impl Backend for Cuda {
    type Prepared = ();
    type Kernel = Kernel;
    const IS_HOST: bool = false;
    const BINS: usize = BINS;

    fn prepare(&self, _: &Step) {}

    fn compile(&self, (): &(), step: Step, aligned: &dyn Fn(usize) -> bool) -> Result<Kernel> {
        let (tickets, states) = (self.workspace as u64, (self.workspace + KEPT_BYTES) as u64);
        let (multiprocessors, partials) = (
            self.context.multiprocessors,
            Partials {
                size: 0,
                tickets,
                states,
            },
        );
        let chooser = Chooser {
            step: &step,
            aligned,
            tuning: &self.tuning,
            multiprocessors,
            partials,
            totals: (self.workspace + TICKET_BYTES) as u64,
        };
        let (recipe, mut geometry) = chooser.choose();
        let blocks = i32::try_from(geometry.blocks)
            .map(i32::cast_unsigned)
            .map_err(|_| step.size(step.all()));

        let mut modules = self.modules.lock();
        let (module, state_bytes) = match modules.cache.get(&recipe) {
            Some(found) => found.clone(),
            None => {
                let source = kernel::source(&recipe, self.context.takes_turns);
                let found = (
                    Arc::new(Module::load(&self.context, source.ptx, &source.entry)?),
                    source.state_bytes,
                );
                modules.compiled += 1;
                modules.cache.put(recipe, found.clone());
                found
            }
        };
        if let Some(size) = geometry.walk.last_mut().filter(|_| step.reduced != 0) {
            *size = state_bytes as u64;
        }
        Ok(Kernel {
            module,
            blocks,
            threads: geometry.threads as u32,
            parameters: Parameters::new(&chooser, geometry.walk),
        })
    }

    unsafe fn launch(&self, kernel: &Kernel, slots: &[usize], scalars: &[u64]) -> Result<()> {
        let mut words = kernel.parameters.filled(slots, scalars);
        let (
            mut block,
            Kernel {
                module,
                blocks,
                threads,
                ..
            },
        ) = ([words.as_mut_ptr().cast()], kernel);
        let blocks = blocks.map_err(|elements| Error::TooLarge { elements })?;
        // SAFETY: the kernel has one parameter of that many words, which the driver copies. The
        // addresses in them are valid by the contract of `Backend`. It takes its turn if launches overlap.
        self.context.bound(|| unsafe {
            if let Some(overlapped) = self.overlapped {
                let (size, stream) = ((blocks, *threads), self.context.stream);
                return overlapped.launch(module.function, size, stream, block.as_mut_ptr());
            }
            cuLaunchKernel(
                module.function,
                blocks,
                1,
                1,
                *threads,
                1,
                1,
                0,
                self.context.stream,
                block.as_mut_ptr(),
                null_mut(),
            )
        })
    }

    fn synchronize(&self) -> Result<()> {
        self.context.synchronize()
    }

    fn allocate(&self, bytes: usize) -> Result<Option<usize>> {
        // SAFETY: it writes an address through a valid pointer.
        let allocate = || unsafe { output(|address| cuMemAlloc_v2(address, bytes)) };
        match self.context.bound(allocate) {
            Err(Error::Driver {
                code: OUT_OF_MEMORY,
                ..
            }) => Ok(None),
            other => other.map(|address| Some(address as usize)),
        }
    }

    unsafe fn free(&self, address: usize, _: usize) -> Result<()> {
        self.synchronize()?;
        // SAFETY: the contract of `Backend`, and the work that used it has run.
        self.context
            .bound(|| unsafe { cuMemFree_v2(address as u64) })
    }

    fn capacity(&self) -> usize {
        self.context.memory
    }

    unsafe fn fill(&self, address: usize, bytes: usize, value: u8) -> Result<()> {
        // SAFETY: the contract of `Backend`.
        self.context
            .bound(|| unsafe { cuMemsetD8Async(address as u64, value, bytes, self.context.stream) })
    }

    unsafe fn copy(&self, from: usize, to: usize, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the contract of `Backend`.
        self.context.bound(|| unsafe {
            cuMemcpyDtoDAsync_v2(to as u64, from as u64, bytes, self.context.stream)
        })
    }

    unsafe fn upload(&self, from: &[u8], to: usize) -> Result<()> {
        // SAFETY: the contract of `Backend`; `transfer` waits while `from` is borrowed.
        self.transfer(from.len(), |stream| unsafe {
            cuMemcpyHtoDAsync_v2(to as u64, from.as_ptr().cast(), from.len(), stream)
        })
    }

    unsafe fn download(&self, from: usize, to: &mut [MaybeUninit<u8>]) -> Result<()> {
        // SAFETY: the contract of `Backend`; `transfer` waits while `to` is borrowed.
        self.transfer(to.len(), |stream| unsafe {
            cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from as u64, to.len(), stream)
        })
    }

    fn receive<E: From<Error>>(
        &self,
        to: &mut [MaybeUninit<u8>],
        work: impl FnOnce(usize) -> Result<(), E>,
    ) -> Result<(), E> {
        self.mailboxes.receive(to, work)
    }

    fn compiled(&self) -> (u64, usize) {
        let modules = self.modules.lock();
        (modules.compiled, modules.cache.len())
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        if self.workspace != 0 {
            // SAFETY: `new` allocated it, and nothing is left to launch.
            release(|| unsafe { self.free(self.workspace, KEPT_BYTES + PARTIAL_BYTES) });
        }
    }
}

impl fmt::Display for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cuda:{} ({})", self.context.ordinal, self.context.name)?;
        match self.context.owns_stream {
            true => Ok(()),
            false => write!(f, " on stream {:p}", self.context.stream),
        }
    }
}
