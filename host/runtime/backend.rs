//! The interface that each kind of device implements.

use crate::plan::Step;
use crate::{Error, Result};
use std::mem::MaybeUninit;

/// The most bytes that a kernel writes straight to host memory; see [`Backend::receive`].
pub(crate) const RECEIVED_BYTES: usize = 4096;

/// A kernel and its arguments.
pub(crate) struct Launch<'a, K> {
    pub kernel: &'a K,
    pub slots: &'a [usize],
    pub scalars: &'a [u64],
}

/// What a kind of device provides. Work runs in the order it is enqueued.
///
/// # Safety
/// The caller of each unsafe method guarantees that every address refers to enough live memory on
/// this device, that what is read is initialised, and that nothing else is using what is written.
pub(crate) trait Backend: std::fmt::Display + 'static {
    /// What the back end derives from a step's code once, and reuses at every size.
    type Prepared: Send + Sync;
    /// A step at one size, ready to launch.
    type Kernel: Send + Sync;
    /// Whether its addresses are the host's.
    const IS_HOST: bool;
    /// The most totals of a scatter that it keeps itself; see [`Step::scatter_start`].
    const BINS: usize = 0;

    /// Analyses a step. The result serves every step that differs from it only in the sizes of its
    /// dimensions, in its offsets, in its strides other than 0, and in its constants that are sizes.
    fn prepare(&self, step: &Step) -> Self::Prepared;
    /// `aligned` says whether a slot's address is a multiple of [`PACK_BYTES`](crate::plan::PACK_BYTES).
    fn compile(
        &self,
        prepared: &Self::Prepared,
        step: Step,
        aligned: &dyn Fn(usize) -> bool,
    ) -> Result<Self::Kernel>;
    unsafe fn launch(&self, kernel: &Self::Kernel, slots: &[usize], scalars: &[u64]) -> Result<()>;
    /// Enqueues the sequence `launches`, `times` times over.
    unsafe fn repeat(&self, launches: &[Launch<Self::Kernel>], times: usize) -> Result<()> {
        for each in std::iter::repeat_n(launches, times).flatten() {
            // SAFETY: the caller guarantees that the slots of each launch are valid for its kernel.
            unsafe { self.launch(each.kernel, each.slots, each.scalars)? };
        }
        Ok(())
    }
    fn synchronize(&self) -> Result<()>;
    /// Whether its stream is being captured into a graph, so that launches are recorded and not run.
    fn is_capturing(&self) -> Result<bool> {
        Ok(false)
    }

    /// An address aligned to [`PACK_BYTES`](crate::plan::PACK_BYTES), or `None` if memory is short.
    fn allocate(&self, bytes: usize) -> Result<Option<usize>>;
    unsafe fn free(&self, address: usize, bytes: usize) -> Result<()>;
    /// The most bytes that this process can have on the device.
    fn capacity(&self) -> usize;

    unsafe fn fill(&self, address: usize, bytes: usize, value: u8) -> Result<()>;
    unsafe fn copy(&self, from: usize, to: usize, bytes: usize) -> Result<()>;
    /// Returns once it has finished with `from`.
    unsafe fn upload(&self, from: &[u8], to: usize) -> Result<()>;
    /// Returns once it has finished with `to`.
    unsafe fn download(&self, from: usize, to: &mut [MaybeUninit<u8>]) -> Result<()>;
    /// Has `work` launch steps that write at most [`RECEIVED_BYTES`] to the address that it is given,
    /// where they find zeros, and returns once those bytes are in `to`.
    #[inline(always)]
    fn receive<E: From<Error>>(
        &self,
        to: &mut [MaybeUninit<u8>],
        work: impl FnOnce(usize) -> Result<(), E>,
    ) -> Result<(), E> {
        const { assert!(Self::IS_HOST) };
        to.fill(MaybeUninit::new(0));
        work(to.as_mut_ptr() as usize)
    }

    /// Kernels compiled so far, and how many are cached.
    fn compiled(&self) -> (u64, usize) {
        (0, 0)
    }
}
