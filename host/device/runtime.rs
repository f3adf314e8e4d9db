//! Runs plans on a back end, and caches them by the expression's structure.

use super::pool::Pool;
use super::{Buffer, Device, Stats};
use crate::expr::node::Term;
use crate::plan::{Plan, Step};
use crate::tape::{PACK_BYTES, Tape};
use crate::{Result, Site};
use lru::LruCache;
use parking_lot::Mutex;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The most plans that a device keeps.
const PLANS: usize = 1024;
/// The most words that their keys have in all, not counting the newest plan's.
const PLAN_WORDS: usize = 1 << 18;

/// What a kind of device provides. Work runs in the order it is asked for.
///
/// # Safety
/// For each unsafe method: every address is of enough live memory on this device, what is read is
/// initialised, and nothing else is using what is written.
pub(crate) trait Backend: std::fmt::Display {
    /// A step, ready to run.
    type Kernel;
    /// Whether it can write straight to the host's memory.
    const IS_HOST: bool;

    /// `aligned` says whether a slot's address is a multiple of [`PACK_BYTES`].
    fn compile(&self, step: Step, aligned: &dyn Fn(usize) -> bool) -> Result<Self::Kernel>;
    unsafe fn launch(&self, kernel: &Self::Kernel, slots: &[usize], scalars: &[u64]) -> Result<()>;
    fn synchronize(&self) -> Result<()>;

    /// An address aligned to [`PACK_BYTES`], or `None` if memory is short.
    fn allocate(&self, bytes: usize) -> Result<Option<usize>>;
    unsafe fn free(&self, address: usize, bytes: usize) -> Result<()>;
    /// The most bytes that its pool keeps.
    fn pool_limit(&self) -> usize;

    unsafe fn fill(&self, address: usize, bytes: usize, value: u8) -> Result<()>;
    unsafe fn copy(&self, from: usize, to: usize, bytes: usize) -> Result<()>;
    /// Returns once it has finished with `from`.
    unsafe fn upload(&self, from: &[u8], to: usize) -> Result<()>;
    /// Returns once it has finished with `to`.
    unsafe fn download(&self, from: usize, to: &mut [MaybeUninit<u8>]) -> Result<()>;

    /// Kernels compiled so far, and how many are cached.
    fn compiled(&self) -> (u64, usize) {
        (0, 0)
    }
}

/// Where the values of the roots go.
pub(crate) enum Outputs<'a> {
    /// The root writes to an input.
    None,
    /// Each root's place here gets a term, made at that site, with a buffer.
    Arrays(Site, &'a mut [Term]),
    /// The one root's bytes, aligned for its elements.
    Host(&'a mut [MaybeUninit<u8>]),
}

pub(crate) enum Outcome {
    Done,
    /// A checked index was out of range, and no output was given.
    BadIndex,
}

pub(crate) struct Runtime<B: Backend> {
    plans: Mutex<Plans<B::Kernel>>,
    launches: AtomicU64,
    pub pool: Pool,
    pub backend: B,
}

struct Plans<K> {
    cache: LruCache<Arc<[u64]>, Arc<Compiled<K>>>,
    words: usize,
}

/// A [`Plan`] for one device. Buffers are numbered from 0 here.
pub(super) struct Compiled<K> {
    pub key: Arc<[u64]>,
    steps: Vec<Stage<K>>,
    buffers: Vec<u128>,
    outputs: Vec<usize>,
    flag: Option<usize>,
}

struct Stage<K> {
    kernel: K,
    /// The temporaries that this step is the first to use, and the last.
    first: Vec<usize>,
    last: Vec<usize>,
}

impl<B: Backend> Runtime<B> {
    pub fn new(backend: B) -> Self {
        let plans = Mutex::new(Plans {
            cache: LruCache::unbounded(),
            words: 0,
        });
        Self {
            plans,
            launches: AtomicU64::new(0),
            pool: Pool::default(),
            backend,
        }
    }

    pub fn stats(&self) -> Stats {
        let (compilations, modules) = self.backend.compiled();
        let (launches, plans) = (self.launches.load(Relaxed), self.plans.lock().cache.len());
        Stats {
            launches,
            compilations,
            plans,
            modules,
            ..self.pool.stats()
        }
    }

    #[cold]
    fn compile(&self, roots: &[&Term], tape: &Tape) -> Result<Arc<Compiled<B::Kernel>>> {
        let plan = Plan::new(roots, tape);
        let inputs = tape.addresses.len();
        let mut lives = vec![None; plan.buffers.len()];
        let aligned = |slot: usize| {
            tape.addresses
                .get(slot)
                .is_none_or(|address| address.is_multiple_of(PACK_BYTES))
        };
        let mut steps = Vec::with_capacity(plan.steps.len());
        for (index, step) in plan.steps.into_iter().enumerate() {
            for buffer in step
                .accesses
                .iter()
                .filter_map(|access| access.slot?.checked_sub(inputs))
            {
                lives[buffer].get_or_insert((index, index)).1 = index;
            }
            steps.push(Stage {
                kernel: self.backend.compile(step, &aligned)?,
                first: Vec::new(),
                last: Vec::new(),
            });
        }
        let outputs: Vec<usize> = plan.outputs.iter().map(|slot| slot - inputs).collect();
        let flag = plan.flag.map(|slot| slot - inputs);
        outputs
            .iter()
            .chain(&flag)
            .for_each(|&buffer| lives[buffer] = None);
        for (buffer, (first, last)) in lives
            .iter()
            .enumerate()
            .filter_map(|(buffer, life)| Some((buffer, (*life)?)))
        {
            steps[first].first.push(buffer);
            steps[last].last.push(buffer);
        }
        let compiled = Arc::new(Compiled {
            key: tape.key[..].into(),
            steps,
            buffers: plan.buffers,
            outputs,
            flag,
        });

        let mut plans = self.plans.lock();
        while (plans.cache.len() >= PLANS || plans.words > PLAN_WORDS)
            && let Some((key, _)) = plans.cache.pop_lru()
        {
            plans.words -= key.len();
        }
        if plans
            .cache
            .put(compiled.key.clone(), compiled.clone())
            .is_none()
        {
            plans.words += tape.key.len();
        }
        Ok(compiled)
    }

    /// The plan of the roots that `tape` has recorded.
    #[inline(never)]
    pub(super) fn plan(&self, roots: &[&Term], tape: &Tape) -> Result<Arc<Compiled<B::Kernel>>> {
        let cached = self.plans.lock().cache.get(&tape.key[..]).cloned();
        cached.map_or_else(|| self.compile(roots, tape), Ok)
    }

    /// Runs a plan on `device`, whose runtime this is.
    ///
    /// # Safety
    /// `tape` has recorded the roots, and its key is the plan's.
    #[inline(always)]
    pub(super) unsafe fn execute(
        &self,
        device: &Device,
        plan: &Compiled<B::Kernel>,
        (roots, tape): (&[&Term], &mut Tape),
        mut outputs: Outputs,
    ) -> Result<Outcome> {
        let inputs = tape.addresses.len();
        plan.buffers.iter().for_each(|_| tape.addresses.push(NONE));
        let mut slots = Slots {
            runtime: self,
            addresses: &mut tape.addresses,
            inputs,
            sizes: &plan.buffers,
            held: 0,
            lent: NONE,
        };
        match &mut outputs {
            Outputs::Host(bytes) if B::IS_HOST => {
                slots.lent = bytes.as_mut_ptr() as usize;
                slots.addresses[inputs + plan.outputs[0]] = slots.lent;
            }
            _ => {
                for &buffer in &plan.outputs {
                    slots.allocate(buffer)?;
                }
            }
        }
        if let Some(flag) = plan.flag {
            let flag = slots.allocate(flag)?;
            // SAFETY: the flag is a new buffer of one word.
            unsafe { self.backend.fill(flag, size_of::<u64>(), 0)? };
        }
        for step in &plan.steps {
            for &buffer in &step.first {
                slots.allocate(buffer)?;
            }
            // SAFETY: the key matched, so the inputs, which `roots` keeps alive, have the layouts
            // that the plan was made for. A plan fills a buffer before reading it, and writes to an
            // input only if its caller holds the one reference to that.
            unsafe {
                self.backend
                    .launch(&step.kernel, slots.addresses, &tape.scalars)?
            };
            self.launches.fetch_add(1, Relaxed);
            for &buffer in &step.last {
                drop(slots.take(device, buffer));
            }
        }

        if let Some(flag) = plan.flag {
            let mut word = [MaybeUninit::new(0); size_of::<u64>()];
            slots.take(device, flag).read(&mut word)?;
            // SAFETY: the bytes were initialised, before and by the read.
            if word.iter().any(|byte| unsafe { byte.assume_init() } != 0) {
                return Ok(Outcome::BadIndex);
            }
        }
        match outputs {
            Outputs::Arrays(site, terms) => {
                for ((term, root), &buffer) in terms.iter_mut().zip(roots).zip(&plan.outputs) {
                    let buffer = slots.take(device, buffer);
                    *term = buffer.into_term(site, root.dtype(), *root.shape());
                }
            }
            Outputs::Host(bytes) if !B::IS_HOST => {
                slots.take(device, plan.outputs[0]).read(bytes)?
            }
            _ => {}
        }
        Ok(Outcome::Done)
    }
}

/// The address of a buffer that is not allocated.
const NONE: usize = 0;

/// The addresses that a running plan uses. Those of its buffers go back to the pool with it.
struct Slots<'a, B: Backend> {
    runtime: &'a Runtime<B>,
    /// The inputs', and then the buffers'.
    addresses: &'a mut [usize],
    inputs: usize,
    sizes: &'a [u128],
    /// How many of the buffers are from the pool.
    held: usize,
    /// The address of one that is the caller's memory instead.
    lent: usize,
}

impl<B: Backend> Slots<'_, B> {
    #[inline(always)]
    fn allocate(&mut self, buffer: usize) -> Result<usize> {
        let Runtime { pool, backend, .. } = self.runtime;
        let address = pool.take(backend, self.sizes[buffer])?;
        self.addresses[self.inputs + buffer] = address;
        self.held += 1;
        Ok(address)
    }

    /// Hands over an allocated buffer. `device` is the runtime's.
    #[inline(always)]
    fn take(&mut self, device: &Device, buffer: usize) -> Buffer {
        let address = std::mem::replace(&mut self.addresses[self.inputs + buffer], NONE);
        assert!(address != NONE, "a plan gives each buffer up once");
        self.held -= 1;
        // SAFETY: `allocate` had that address from the pool, and it is no longer among these.
        unsafe { Buffer::pooled(device, address, self.sizes[buffer] as usize) }
    }
}

impl<B: Backend> Drop for Slots<'_, B> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.held == 0 {
            return;
        }
        let Runtime { pool, backend, .. } = self.runtime;
        for (&address, &bytes) in self.addresses[self.inputs..].iter().zip(self.sizes) {
            if address != NONE && address != self.lent {
                // SAFETY: `allocate` had it from the pool, and every use of it is already enqueued.
                unsafe { pool.give(backend, address, bytes as usize) };
            }
        }
    }
}

impl<B: Backend> Drop for Runtime<B> {
    fn drop(&mut self) {
        // No array is left to care, so a failure can only be tried again.
        let _ = self
            .pool
            .trim(&self.backend)
            .or_else(|_| self.pool.trim(&self.backend));
    }
}
