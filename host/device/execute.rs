//! Runs a plan: allocates its buffers, and launches its steps.

use super::runtime::{Compiled, Stage};
use super::{Backend, Device, Runtime};
use crate::expr::node::Term;
use crate::runtime::RECEIVED_BYTES;
use crate::tape::Tape;
use crate::{Error, Site};
use std::mem::MaybeUninit;

/// Where the values of the roots go.
pub(crate) enum Outputs<'a> {
    /// The root writes to an input.
    None,
    /// Each root's place here gets a term, made at that site, with a buffer. If the run stops,
    /// their values may be uninitialised, and the caller must only drop them.
    Arrays(Site, &'a mut [Term]),
    /// The one root's bytes, aligned for its elements.
    Host(&'a mut [MaybeUninit<u8>]),
}

/// Why a run gave no output. It is small, so that a run that gives one copies no large result.
pub(crate) enum Stop {
    /// A checked index was out of range.
    BadIndex,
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

impl<B: Backend> Runtime<B> {
    /// Finds the plan of some roots, and runs it on `device`, whose runtime this is.
    ///
    /// # Safety
    /// `tape` has recorded the roots.
    #[inline(never)]
    pub(super) unsafe fn evaluate(
        &self,
        device: &Device,
        (roots, tape): (&[&Term], &mut Tape),
        outputs: Outputs,
    ) -> Result<(), Stop> {
        let plan = self.plan(roots, tape)?;
        // SAFETY: the caller's promise.
        unsafe { self.execute(device, &plan, (roots, tape), outputs) }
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
        outputs: Outputs,
    ) -> Result<(), Stop> {
        // Most plans are simple, and small ones take less time than the general case's loops.
        let address = match (plan.simple, outputs, roots) {
            (Some(bytes), Outputs::Arrays(site, [term]), [root]) => {
                let address;
                (*term, address) = Term::allocated(site, device, bytes, root)?;
                address
            }
            (Some(_), Outputs::Host(bytes), _) if B::IS_HOST => bytes.as_mut_ptr() as usize,
            (_, outputs, _) => {
                // SAFETY: the caller's promise.
                return unsafe { self.execute_any(device, plan, (roots, tape), outputs) };
            }
        };
        tape.addresses.push(address);
        // SAFETY: as in `execute_any`.
        unsafe { self.launch(&plan.steps[0], &tape.addresses, &tape.scalars) }
    }

    /// # Safety
    /// As for [`execute`](Self::execute).
    #[inline(never)]
    unsafe fn execute_any(
        &self,
        device: &Device,
        plan: &Compiled<B::Kernel>,
        (roots, tape): (&[&Term], &mut Tape),
        outputs: Outputs,
    ) -> Result<(), Stop> {
        let inputs = tape.addresses.len();
        plan.buffers.iter().for_each(|_| tape.addresses.push(0));
        let (slots, scalars) = (&mut tape.addresses[..], &tape.scalars[..]);
        let mut download = None;
        match outputs {
            Outputs::None => {}
            Outputs::Arrays(site, terms) => {
                for (index, (term, root)) in terms.iter_mut().zip(roots).enumerate() {
                    let buffer = plan.outputs[index];
                    (*term, slots[inputs + buffer]) =
                        Term::allocated(site, device, plan.buffers[buffer], root)?;
                }
            }
            Outputs::Host(bytes) if B::IS_HOST => {
                slots[inputs + plan.outputs[0]] = bytes.as_mut_ptr() as usize
            }
            Outputs::Host(bytes) if plan.simple.is_some() && bytes.len() <= RECEIVED_BYTES => {
                return self.backend.receive(bytes, |address| {
                    slots[inputs] = address;
                    // SAFETY: as below.
                    unsafe { self.launch(&plan.steps[0], slots, scalars) }
                });
            }
            Outputs::Host(bytes) => {
                let buffer = device.allocate(bytes.len() as u128)?;
                slots[inputs + plan.outputs[0]] = buffer.address();
                download = Some((buffer, bytes));
            }
        }
        // SAFETY: the key matched, so the inputs, which `roots` keeps alive, have the layouts that
        // the plan was made for; and the outputs have their slots. A plan fills a buffer before
        // reading it, and writes to an input only if its caller holds the one reference to that.
        unsafe { self.run_checked(plan, slots, scalars)? };
        if let Some((buffer, bytes)) = download {
            buffer.read(bytes)?;
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Backend::launch`].
    #[inline(always)]
    unsafe fn launch(
        &self,
        step: &Stage<B::Kernel>,
        slots: &[usize],
        scalars: &[u64],
    ) -> Result<(), Stop> {
        // SAFETY: the caller's promise.
        unsafe { self.backend.launch(&step.kernel, slots, scalars)? };
        self.launches.add(1);
        Ok(())
    }

    /// Runs a plan's steps, and if they check indices, waits for their verdict.
    ///
    /// # Safety
    /// The slots of its inputs and its outputs are as [`Backend::launch`] requires.
    #[inline(always)]
    pub(super) unsafe fn run_checked(
        &self,
        plan: &Compiled<B::Kernel>,
        slots: &mut [usize],
        scalars: &[u64],
    ) -> Result<(), Stop> {
        let Some(flag) = plan.flag else {
            // SAFETY: the caller's promise.
            return unsafe { self.run_steps(plan, slots, scalars) };
        };
        let mut word = 0u64;
        // SAFETY: they are the word's bytes, and `receive` leaves them initialised.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut((&raw mut word).cast(), size_of::<u64>()) };
        self.backend.receive(bytes, |address| {
            slots[slots.len() - plan.buffers.len() + flag] = address;
            // SAFETY: the caller's promise, and the flag has its word.
            unsafe { self.run_steps(plan, slots, scalars) }
        })?;
        if word == 0 {
            Ok(())
        } else {
            Err(Stop::BadIndex)
        }
    }

    /// Runs a plan's steps, each with its temporaries.
    ///
    /// # Safety
    /// The slots of its inputs, its outputs and its flag are as [`Backend::launch`] requires.
    unsafe fn run_steps(
        &self,
        plan: &Compiled<B::Kernel>,
        slots: &mut [usize],
        scalars: &[u64],
    ) -> Result<(), Stop> {
        let mut temporaries = Temporaries {
            runtime: self,
            plan,
            slots,
            live: 0,
        };
        for step in &plan.steps {
            temporaries.enter(step)?;
            // SAFETY: the caller's promise, and each temporary that the step uses is allocated.
            unsafe { self.launch(step, temporaries.slots, scalars)? };
            temporaries.leave(step);
        }
        Ok(())
    }
}

/// The temporaries of a running plan. A slot is 0 unless its buffer is allocated.
struct Temporaries<'a, B: Backend> {
    runtime: &'a Runtime<B>,
    plan: &'a Compiled<B::Kernel>,
    slots: &'a mut [usize],
    live: usize,
}

impl<B: Backend> Temporaries<'_, B> {
    fn slot(&mut self, buffer: usize) -> &mut usize {
        &mut self.slots[self.slots.len() - self.plan.buffers.len() + buffer]
    }

    /// Allocates those that a step is the first to use.
    #[inline(always)]
    fn enter(&mut self, step: &Stage<B::Kernel>) -> Result<(), Stop> {
        let Runtime { pool, backend, .. } = self.runtime;
        for &buffer in &step.first {
            *self.slot(buffer) = pool.take(backend, self.plan.buffers[buffer])?;
            self.live += 1;
        }
        Ok(())
    }

    /// Frees those that a step is the last to use, once it is enqueued or will never be.
    #[inline(always)]
    fn leave(&mut self, step: &Stage<B::Kernel>) {
        let Runtime { pool, backend, .. } = self.runtime;
        for &buffer in &step.last {
            if let address @ 1.. = std::mem::take(self.slot(buffer)) {
                // SAFETY: `enter` had it from the pool, and no later step uses it.
                unsafe { pool.give(backend, address, self.plan.buffers[buffer] as usize) };
                self.live -= 1;
            }
        }
    }
}

impl<B: Backend> Drop for Temporaries<'_, B> {
    #[inline]
    fn drop(&mut self) {
        if self.live > 0 {
            self.plan.steps.iter().for_each(|step| self.leave(step));
        }
    }
}
