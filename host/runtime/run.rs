//! Runs an executable: gives it its temporaries and its flags, and launches its steps.

use super::backend::Launch;
use super::{Backend, Executable, RECEIVED_BYTES, Runtime};
use crate::Error;
use smallvec::SmallVec;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// Why a run gave no result.
pub(crate) enum Stop {
    /// An index was out of range. This is the first of the program's instructions that had one.
    BadIndex(usize),
    Failed(Box<Error>),
}

impl From<Error> for Stop {
    #[cold]
    fn from(error: Error) -> Self {
        Self::Failed(Box::new(error))
    }
}

impl From<Box<Error>> for Stop {
    fn from(error: Box<Error>) -> Self {
        Self::Failed(error)
    }
}

/// Where a run's temporaries are.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Temporaries {
    /// Each is taken from the pool for the steps that use it.
    Pooled,
    /// Their slots are set.
    Given,
}

/// The address of each of an executable's slots, or 0 for one that has none yet.
pub(crate) struct Slots<'a> {
    executable: &'a Executable,
    addresses: &'a mut [usize],
}

impl<'a> Slots<'a> {
    /// `addresses` has those of the inputs, and then a zero for each of the plan's buffers.
    #[inline]
    pub fn new(executable: &'a Executable, addresses: &'a mut [usize]) -> Self {
        assert_eq!(
            addresses.len(),
            executable.plan.inputs + executable.bytes.len()
        );
        Self {
            executable,
            addresses,
        }
    }

    /// The slot of each result, or `None` if that is written in place.
    #[inline]
    pub fn outputs(&self) -> &'a [Option<usize>] {
        &self.executable.plan.outputs
    }

    /// Gives a result or a temporary its memory, once it has checked that the plan fills exactly that.
    #[inline]
    pub fn set(&mut self, slot: usize, address: usize, bytes: usize) {
        assert_eq!(
            bytes as u128,
            self.executable.bytes(slot),
            "a buffer is not of its plan's size"
        );
        self.addresses[slot] = address;
    }
}

impl<B: Backend> Runtime<B> {
    /// Runs an executable's steps. If they check indices, it waits for their verdict, and then runs
    /// any step that writes to an input.
    ///
    /// # Safety
    /// The inputs are initialised, live and of the layouts that the executable was compiled for, and
    /// nothing else refers to one that it writes. Each result has memory of its own, as does each
    /// temporary while it is in use if they are `Given`. `scalars` are the program's.
    #[inline]
    pub unsafe fn run(
        &self,
        slots: &mut Slots,
        scalars: &[u64],
        temporaries: Temporaries,
    ) -> Result<(), Stop> {
        let executable = slots.executable;
        let mut run = Run {
            runtime: self,
            slots,
            scalars,
            temporaries,
            pooled: 0,
        };
        let mut unchecked = 0..executable.plan.stages.len();
        if let Some(checks) = &executable.plan.checks {
            self.check(executable, |flags| {
                run.slots.addresses[checks.slot] = flags;
                // SAFETY: the caller guarantees the other slots, and the flags have their words.
                unsafe { run.stages(0..checks.stages) }
            })?;
            unchecked.start = checks.stages;
        }
        // SAFETY: the caller guarantees the slots, and these steps use no flag.
        unsafe { run.stages(unchecked) }
    }

    /// [`run`](Self::run), with the one result going to the host.
    ///
    /// # Safety
    /// As for `run`, but that the result has no memory yet. `result` is aligned for its elements.
    #[inline]
    pub unsafe fn run_to_host(
        &self,
        slots: &mut Slots,
        scalars: &[u64],
        result: &mut [MaybeUninit<u8>],
    ) -> Result<(), Stop> {
        let (plan, bytes) = (&*slots.executable.plan, result.len());
        let slot = plan.outputs[0].expect("only a write has no result");
        let mut work = |address| {
            slots.set(slot, address, bytes);
            // SAFETY: the caller guarantees the inputs, and the result now has its memory.
            unsafe { self.run(slots, scalars, Temporaries::Pooled) }
        };
        match () {
            () if B::IS_HOST => work(result.as_mut_ptr() as usize),
            // Only plain stores go to the host, as a later step's loads would be slow there.
            () if plan.buffers.len() == 1 && plan.stages.len() == 1 && bytes <= RECEIVED_BYTES => {
                self.receive(result, work)
            }
            () => self.download(result, work),
        }
    }

    /// Enqueues the executable on each of `runs` in order, `times` times over, and checks the
    /// indices of all of them at the end.
    ///
    /// # Safety
    /// As for [`run`](Self::run) on each, with temporaries that are `Given`. It writes to no input.
    pub unsafe fn repeat(
        &self,
        runs: &mut [Slots],
        scalars: &[u64],
        times: usize,
    ) -> Result<(), Stop> {
        let executable = runs[0].executable;
        let kernels = executable.kernels(self);
        let work = |runs: &[Slots]| {
            let launches = runs.iter().flat_map(|run| {
                let slots = &run.addresses[..];
                kernels.iter().map(move |kernel| Launch {
                    kernel,
                    slots,
                    scalars,
                })
            });
            let launches: Vec<_> = launches.collect();
            // SAFETY: the caller guarantees every slot but that of the flags, which is set below.
            unsafe { self.backend.repeat(&launches, times)? };
            self.launches
                .fetch_add((launches.len() * times) as u64, Relaxed);
            Ok(())
        };
        let Some(checks) = &executable.plan.checks else {
            return work(runs);
        };
        self.check(executable, |flags| {
            runs.iter_mut()
                .for_each(|run| run.addresses[checks.slot] = flags);
            work(runs)
        })
    }

    /// Gives `work` the address of an executable's flags, and waits to see whether it sets any.
    #[inline(never)]
    fn check(
        &self,
        executable: &Executable,
        work: impl FnOnce(usize) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let origins = executable
            .plan
            .checks
            .as_ref()
            .map_or(&[][..], |checks| &checks.origins);
        let mut flags: SmallVec<u64, 4> = smallvec::from_elem(0, origins.len());
        // SAFETY: these are the bytes of the flags, and `receive` writes only initialised ones.
        let bytes = unsafe {
            std::slice::from_raw_parts_mut(flags.as_mut_ptr().cast(), size_of_val(&flags[..]))
        };
        self.receive(bytes, work)?;
        let bad = origins.iter().zip(flags).filter(|check| check.1 != 0);
        bad.map(|check| *check.0)
            .min()
            .map_or(Ok(()), |origin| Err(Stop::BadIndex(origin)))
    }

    /// [`Backend::receive`], for any number of bytes.
    fn receive(
        &self,
        to: &mut [MaybeUninit<u8>],
        work: impl FnOnce(usize) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let bytes = to.len();
        if B::IS_HOST || bytes <= RECEIVED_BYTES {
            return self.backend.receive(to, work);
        }
        self.download(to, |address| {
            // SAFETY: `download` gives a block of that many bytes, which nothing else has.
            unsafe { self.backend.fill(address, bytes, 0)? };
            work(address)
        })
    }

    /// Has `work` fill a block of the device's memory, and copies that to the host.
    fn download(
        &self,
        to: &mut [MaybeUninit<u8>],
        work: impl FnOnce(usize) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let address = self.pool.take(&self.backend, to.len() as u128)?;
        // SAFETY: the block is as long as `to`, and `work` has filled it.
        let outcome =
            work(address).and_then(|()| Ok(unsafe { self.backend.download(address, to) }?));
        // SAFETY: the block is from the pool, and every use of it is enqueued.
        unsafe { self.pool.give(&self.backend, address, to.len()) };
        outcome
    }
}

/// A run in progress. Dropping it gives back the temporaries that a failure left.
struct Run<'a, 'e, B: Backend> {
    runtime: &'a Runtime<B>,
    slots: &'a mut Slots<'e>,
    scalars: &'a [u64],
    temporaries: Temporaries,
    /// How many temporaries it holds from the pool.
    pooled: usize,
}

impl<B: Backend> Run<'_, '_, B> {
    /// # Safety
    /// As for [`Runtime::run`], after the stages before these.
    #[inline(always)]
    unsafe fn stages(&mut self, range: Range<usize>) -> Result<(), Stop> {
        let (
            Runtime {
                pool,
                backend,
                launches,
                ..
            },
            executable,
        ) = (self.runtime, self.slots.executable);
        let kernels = &executable.kernels(self.runtime)[range.clone()];
        for (stage, kernel) in executable.plan.stages[range].iter().zip(kernels) {
            for &slot in stage
                .allocates
                .iter()
                .filter(|_| self.temporaries == Temporaries::Pooled)
            {
                self.slots.addresses[slot] = pool.take(backend, executable.bytes(slot))?;
                self.pooled += 1;
            }
            // SAFETY: the caller guarantees the inputs and the results, each temporary that the step
            // uses has memory, and a plan fills a buffer before it reads it.
            unsafe { backend.launch(kernel, self.slots.addresses, self.scalars)? };
            launches.fetch_add(1, Relaxed);
            if self.pooled > 0 {
                self.free(&stage.frees);
            }
        }
        Ok(())
    }

    /// Gives back those of some temporaries that it holds.
    fn free(&mut self, slots: &[usize]) {
        let (Runtime { pool, backend, .. }, executable) = (self.runtime, self.slots.executable);
        for &slot in slots {
            if let address @ 1.. = std::mem::take(&mut self.slots.addresses[slot]) {
                // SAFETY: the block is from the pool, and the last step that uses it is enqueued or
                // never will be.
                unsafe { pool.give(backend, address, executable.bytes(slot) as usize) };
                self.pooled -= 1;
            }
        }
    }
}

impl<B: Backend> Drop for Run<'_, '_, B> {
    #[inline]
    fn drop(&mut self) {
        if self.pooled > 0 {
            (self.slots.executable.plan.stages.iter()).for_each(|stage| self.free(&stage.frees));
        }
    }
}
